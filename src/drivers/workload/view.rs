//! What an API server shows of its cluster to real clients. One that says it is ready may still serve
//! another store, or refuse the credentials that are in use.

use std::collections::BTreeSet;

use k8s_openapi::api::authentication::v1::{TokenRequest, TokenReview};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::ClusterClient;
use crate::drivers::kube::{ApiError, Kind};
use crate::drivers::pki::ADMIN_GROUP;
use crate::parse::object::{items, text, typed};

const SYSTEM: &str = "kube-system";
/// An account with no rights, which every cluster has.
const ACCOUNT: &str = "/api/v1/namespaces/kube-system/serviceaccounts/default";
const AUTHENTICATION: &str = "authentication.k8s.io/v1";
const BUILT_IN_APIS: &str = "/apis/apiregistration.k8s.io/v1/apiservices?labelSelector=kube-aggregator.kubernetes.io%2Fautomanaged%3Donstart";

pub struct View {
    /// When `kube-system` was made, and its UID. They tell one store from another.
    pub origin: Option<(String, String)>,
    /// Whether an admin's certificate, whose rights come only from RBAC, can read its own binding.
    pub admits_admin: bool,
    pub reads_secrets: bool,
    /// A service account's token that it has just issued, and accepts.
    pub token: Option<SecretString>,
}

/// A resource and its API group.
pub type Resource = (String, String);

/// `None` for a definite refusal. A transient error stays an error.
fn granted<T>(answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_transient() || matches!(error, ApiError::Fenced(_)) => Err(error),
        Err(_) => Ok(None),
    }
}

impl ClusterClient {
    /// Null if the server refuses.
    async fn try_read(&self, path: &str) -> Result<Value, ApiError> {
        Ok(granted(self.api.read(path).await)?.unwrap_or_default())
    }

    /// `admin` is a client of the same server.
    pub async fn view(&self, admin: &Self) -> Result<View, ApiError> {
        let namespace = granted(self.api.get(Kind::NAMESPACE, "", SYSTEM).await)?.flatten();
        let origin = namespace.map(|found| found["metadata"].clone());
        let binding = granted(admin.api.get(Kind::CLUSTER_ROLE_BINDING, "", ADMIN_GROUP).await)?.flatten();
        let secrets = self.try_read(&format!("{}?limit=1", Kind::SECRET.path(SYSTEM))).await?;
        Ok(View {
            origin: origin.map(|metadata| (text(&metadata["creationTimestamp"]), text(&metadata["uid"]))),
            admits_admin: binding.is_some(),
            reads_secrets: !secrets.is_null(),
            token: self.working_token().await?,
        })
    }

    async fn working_token(&self) -> Result<Option<SecretString>, ApiError> {
        if self.try_read(ACCOUNT).await?.is_null() {
            return Ok(None);
        }
        let request = json!({"apiVersion": AUTHENTICATION, "kind": "TokenRequest", "spec": {}});
        let issued = granted(self.api.ask(&format!("{ACCOUNT}/token"), &request).await)?;
        let issued: Option<TokenRequest> = issued.as_ref().map(typed).transpose()?;
        let Some(status) = issued.and_then(|issued| issued.status) else { return Ok(None) };
        let token = SecretString::from(status.token);
        Ok(self.accepts(&token).await?.then_some(token))
    }

    pub async fn accepts(&self, token: &SecretString) -> Result<bool, ApiError> {
        let spec = json!({"token": token.expose_secret()});
        let review = json!({"apiVersion": AUTHENTICATION, "kind": "TokenReview", "spec": spec});
        let answer = granted(self.api.ask(&format!("/apis/{AUTHENTICATION}/tokenreviews"), &review).await)?;
        let review: Option<TokenReview> = answer.as_ref().map(typed).transpose()?;
        Ok(review.and_then(|review| review.status?.authenticated) == Some(true))
    }

    /// The resources that can be listed in a version of an API group.
    async fn resources(&self, group_version: &str) -> Result<Vec<String>, ApiError> {
        let listed = self.try_read(&format!("/apis/{group_version}")).await?;
        let lists = |resource: &&Value| items(&resource["verbs"]).any(|verb| verb == "list");
        Ok(items(&listed["resources"]).filter(lists).map(|resource| text(&resource["name"])).collect())
    }

    /// The built-in alpha and beta resources that have objects. A flag, a feature gate or an upgrade can take one away.
    pub async fn unstable_resources(&self) -> Result<BTreeSet<Resource>, ApiError> {
        let mut found = BTreeSet::new();
        for api in items(&self.try_read(BUILT_IN_APIS).await?["items"]) {
            let (group, version) = (text(&api["spec"]["group"]), text(&api["spec"]["version"]));
            if !version.contains("alpha") && !version.contains("beta") {
                continue;
            }
            for resource in self.resources(&format!("{group}/{version}")).await? {
                let first = self.try_read(&format!("/apis/{group}/{version}/{resource}?limit=1")).await?;
                if items(&first["items"]).next().is_some() {
                    found.insert((resource, group.clone()));
                }
            }
        }
        Ok(found)
    }

    /// In any version. It asks only discovery, as a read would count as a use of a deprecated API.
    pub async fn serves(&self, (resource, group): &Resource) -> Result<bool, ApiError> {
        for version in items(&self.try_read(&format!("/apis/{group}")).await?["versions"]) {
            if self.resources(&text(&version["groupVersion"])).await?.contains(resource) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
