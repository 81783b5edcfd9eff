//! `quorate access`: who may use the embedded management API.

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::{self, note, say};
use super::session::Session;
use crate::drivers::kube::{Grant, Scope};
use crate::drivers::pki::random;
use crate::engine::{Engine, Error};
use crate::formats::table;
use crate::lab::ADMIN;
use crate::model::text::or_dash;

#[derive(Subcommand)]
pub enum AccessCommand {
    /// Give someone a role in a namespace, or with -A in all, and print their kubeconfig
    Add {
        #[arg(value_parser = user)]
        user: String,
        #[arg(long)]
        role: Role,
    },
    /// List who has access
    List,
    /// Take all of someone's rights away. Their kubeconfigs never work again
    Remove {
        #[arg(value_parser = user)]
        user: String,
    },
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Role {
    /// Sees hosts, clusters and plans
    Viewer,
    /// Also approves and rejects plans
    Approver,
    /// An approver who may also approve an urgent repair alone
    Emergency,
    /// Also proposes and runs them, and can read the clusters' keys
    Operator,
}

/// It has no colon, so it cannot be one of Kubernetes' own.
fn user(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b".-_@".contains(&b));
    match text {
        ADMIN => Err("admin is this machine's own user. Choose another name"),
        _ if is_plain && text.len() <= 64 && text.starts_with(char::is_alphanumeric) => Ok(text.to_owned()),
        _ => Err("use at most 64 lower-case letters, digits and . - _ @, starting with a letter or digit"),
    }
}

pub async fn run(session: &Session, command: AccessCommand) -> Result<Exit> {
    if !matches!(command, AccessCommand::List) {
        session.embedded_access().writable()?;
    }
    let embedded = session.only_embedded()?;
    embedded.endpoint()?;
    let engine = session.engine_for(&embedded.choice()).await?;
    let grants = engine.api.grants().await?;
    let held_by = |user: &str| grants.iter().filter(|grant| grant.user == user).collect::<Vec<_>>();
    match command {
        AccessCommand::Add { user, role } => add(session, &engine, &held_by(&user), user, role).await?,
        AccessCommand::Remove { user } => remove(session, &engine, &held_by(&user), &user).await?,
        AccessCommand::List if session.json() => {
            output::json(&json!({"access": grants.iter().map(document).collect::<Vec<_>>()}))
        }
        AccessCommand::List if grants.is_empty() => {
            note("Only this machine has access. Add someone with `quorate access add USER --role ROLE`.")
        }
        AccessCommand::List => {
            let rows = grants.iter().map(|grant| {
                [grant.user.clone(), grant.role.clone(), or_dash(namespace(grant).or(Some("(all)")))]
            });
            table::headed(["USER", "ROLE", "NAMESPACE"], rows).iter().for_each(say);
        }
    }
    Ok(Exit::Done)
}

fn namespace(grant: &Grant) -> Option<&str> {
    match &grant.scope {
        Scope::Namespace(namespace) => Some(namespace),
        Scope::All => None,
    }
}

fn document(grant: &Grant) -> Value {
    json!({"user": grant.user, "role": grant.role, "namespace": namespace(grant)})
}

async fn add(session: &Session, engine: &Engine, held: &[&Grant], user: String, role: Role) -> Result<()> {
    // Keeping the group keeps the kubeconfigs that they have already.
    let group = held
        .first()
        .map_or_else(|| format!("quorate:{}", hex::encode(random::<16>())), |grant| grant.group.clone());
    let grant = Grant { user, role: format!("{role:?}").to_lowercase(), scope: session.scope(engine), group };
    let embedded = session.embedded();
    let kubeconfig =
        embedded.issue(&grant.user, &grant.group, namespace(&grant).unwrap_or(&engine.api.namespace))?;
    if !held.contains(&&grant) {
        // A binding's role cannot be changed in place.
        if let Some(old) = held.iter().find(|old| old.scope == grant.scope) {
            engine.api.remove_grant(old).await?;
        }
        engine.api.add_grant(&grant).await?;
    }
    note(format!(
        "{} has the role {} {}. The kubeconfig lasts a year, and holds a key: hand it over privately.",
        grant.user,
        grant.role,
        grant.scope.describe()
    ));
    if let (endpoint, false) = embedded.endpoint()? {
        note(format!(
            "warning: only this machine can reach {endpoint}. For others, run `quorate init --embedded --listen ADDRESS`, then this command again"
        ));
    }
    if session.json() {
        let mut document = document(&grant);
        document["kubeconfig"] = kubeconfig.expose_secret().into();
        output::json(&document);
    } else {
        say(kubeconfig.expose_secret().trim_end());
    }
    Ok(())
}

async fn remove(session: &Session, engine: &Engine, held: &[&Grant], user: &str) -> Result<()> {
    if held.is_empty() {
        return Err(
            Error::BadInput(format!("{user} has no access. `quorate access list` shows who has")).into()
        );
    }
    for grant in held {
        engine.api.remove_grant(grant).await?;
    }
    session.tell(format!("{user} has no access now, and their kubeconfigs will never work again."));
    if held.iter().any(|grant| grant.role == "operator") {
        note(format!(
            "warning: {user} could read the clusters' keys, and any copy that they took still works"
        ));
    }
    if session.json() {
        output::json(&json!({"removed": held.iter().copied().map(document).collect::<Vec<_>>()}));
    }
    Ok(())
}
