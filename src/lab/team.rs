//! Who may use the embedded management API.

use secrecy::SecretString;

use super::{ADMIN, Embedded};
use crate::drivers::kube::{Api, Grant, Scope};
use crate::drivers::pki::random;
use crate::engine::{Error, Result};
use crate::render::table;

/// Each stands for the ClusterRole `quorate-NAME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Viewer,
    Approver,
    Emergency,
    Operator,
}

/// It has no colon, so it cannot be one of Kubernetes' own.
pub fn user(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b".-_@".contains(&b));
    match text {
        ADMIN => Err("admin is this machine's own user. Choose another name"),
        _ if is_plain && text.len() <= 64 && text.starts_with(char::is_alphanumeric) => Ok(text.to_owned()),
        _ => Err("use at most 64 lower-case letters, digits and . - _ @, starting with a letter or digit"),
    }
}

pub fn namespace(grant: &Grant) -> Option<&str> {
    match &grant.scope {
        Scope::Namespace(namespace) => Some(namespace),
        Scope::All => None,
    }
}

pub fn listing(grants: &[Grant]) -> Vec<String> {
    let row =
        |grant: &Grant| [&grant.user, &grant.role, namespace(grant).unwrap_or("(all)")].map(str::to_owned);
    table::headed(["USER", "ROLE", "NAMESPACE"], grants.iter().map(row))
}

pub struct Added {
    pub grant: Grant,
    pub kubeconfig: SecretString,
    pub summary: String,
    pub warning: Option<String>,
}

pub struct Removed {
    pub grants: Vec<Grant>,
    pub summary: String,
    pub warning: Option<String>,
}

async fn grants_of(api: &Api, user: &str) -> Result<Vec<Grant>> {
    Ok(api.grants().await?.into_iter().filter(|grant| grant.user == user).collect())
}

pub async fn add(embedded: &Embedded, api: &Api, user: String, role: Role, scope: Scope) -> Result<Added> {
    let existing = grants_of(api, &user).await?;
    // Keeping the group keeps the kubeconfigs that they have already.
    let new_group = || format!("quorate:{}", hex::encode(random::<16>()));
    let group = existing.first().map_or_else(new_group, |grant| grant.group.clone());
    let grant = Grant { user, role: format!("{role:?}").to_lowercase(), scope, group };
    let kubeconfig =
        embedded.issue(&grant.user, &grant.group, namespace(&grant).unwrap_or(&api.namespace))?;
    if !existing.contains(&grant) {
        // A binding's role cannot be changed in place.
        if let Some(old) = existing.iter().find(|old| old.scope == grant.scope) {
            api.remove_grant(old).await?;
        }
        api.add_grant(&grant).await?;
    }
    let caution = "The kubeconfig lasts a year, and holds a key: hand it over privately.";
    let summary = format!("{} has the role {} {}. {caution}", grant.user, grant.role, grant.scope.describe());
    let (endpoint, is_reachable) = embedded.endpoint()?;
    let warning = (!is_reachable).then(|| {
        format!(
            "only this machine can reach {endpoint}. For others, run `quorate init --embedded --listen ADDRESS`, then this command again"
        )
    });
    Ok(Added { grant, kubeconfig, summary, warning })
}

pub async fn remove(api: &Api, user: &str) -> Result<Removed> {
    let grants = grants_of(api, user).await?;
    if grants.is_empty() {
        return Err(Error::BadInput(format!("{user} has no access. `quorate access list` shows who has")));
    }
    for grant in &grants {
        api.remove_grant(grant).await?;
    }
    let summary = format!("{user} has no access now, and their kubeconfigs will never work again.");
    let was_operator = grants.iter().any(|grant| grant.role == "operator");
    let warning = was_operator
        .then(|| format!("{user} could read the clusters' keys, and any copy that they took still works"));
    Ok(Removed { grants, summary, warning })
}
