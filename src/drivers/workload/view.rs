//! What an API server shows of its cluster to real clients. One that says it is ready may still serve
//! another store, or take none of the credentials that are in use.

use std::collections::BTreeSet;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::ClusterClient;
use crate::drivers::kube::{ApiError, Kind};
use crate::drivers::pki::ADMIN_GROUP;
use crate::manifests::kinds::items;
use crate::parse::object::text;

const SYSTEM: &str = "kube-system";
/// An account with no rights, which every cluster has.
const ACCOUNT: &str = "/api/v1/namespaces/kube-system/serviceaccounts/default";
const AUTHENTICATION: &str = "authentication.k8s.io/v1";
const BUILT_IN_APIS: &str = "/apis/apiregistration.k8s.io/v1/apiservices?labelSelector=kube-aggregator.kubernetes.io%2Fautomanaged%3Donstart";

pub struct View {
    /// When `kube-system` was made, and its UID. They tell one store from another.
    pub origin: Option<(String, String)>,
    /// Whether an admin's certificate, which only RBAC empowers, reads the binding that empowers it.
    pub admits_admin: bool,
    pub reads_secrets: bool,
    /// A service account's token that it has just issued, and accepts.
    pub token: Option<SecretString>,
}

/// A resource and its API group.
pub type Resource = (String, String);

/// `None` for a definite refusal. What may pass stays an error.
fn granted<T>(answer: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match answer {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_transient() || matches!(error, ApiError::Fenced(_)) => Err(error),
        Err(_) => Ok(None),
    }
}

impl ClusterClient {
    /// `admin` is a client of the same server.
    pub async fn view(&self, admin: &Self) -> Result<View, ApiError> {
        let namespace = granted(self.api.get(Kind::NAMESPACE, "", SYSTEM).await)?.flatten();
        let origin = namespace.map(|found| found["metadata"].clone());
        let binding = granted(admin.api.get(Kind::CLUSTER_ROLE_BINDING, "", ADMIN_GROUP).await)?.flatten();
        let secrets = granted(self.api.read(&format!("{}?limit=1", Kind::SECRET.path(SYSTEM))).await)?;
        Ok(View {
            origin: origin.map(|metadata| (text(&metadata["creationTimestamp"]), text(&metadata["uid"]))),
            admits_admin: binding.is_some(),
            reads_secrets: secrets.is_some(),
            token: self.working_token().await?,
        })
    }

    async fn working_token(&self) -> Result<Option<SecretString>, ApiError> {
        if granted(self.api.read(ACCOUNT).await)?.is_none() {
            return Ok(None);
        }
        let request = json!({"apiVersion": AUTHENTICATION, "kind": "TokenRequest", "spec": {}});
        let Some(issued) = granted(self.api.ask(&format!("{ACCOUNT}/token"), &request).await)? else {
            return Ok(None);
        };
        let token = SecretString::from(text(&issued["status"]["token"]));
        Ok(self.accepts(&token).await?.then_some(token))
    }

    pub async fn accepts(&self, token: &SecretString) -> Result<bool, ApiError> {
        let spec = json!({"token": token.expose_secret()});
        let review = json!({"apiVersion": AUTHENTICATION, "kind": "TokenReview", "spec": spec});
        let answer = granted(self.api.ask(&format!("/apis/{AUTHENTICATION}/tokenreviews"), &review).await)?;
        Ok(answer.is_some_and(|answer| answer["status"]["authenticated"] == true))
    }

    /// The resources that can be listed in a version of an API group.
    async fn resources(&self, group_version: &str) -> Result<Vec<String>, ApiError> {
        let listed = granted(self.api.read(&format!("/apis/{group_version}")).await)?.unwrap_or_default();
        let lists = |resource: &&Value| items(&resource["verbs"]).any(|verb| verb == "list");
        Ok(items(&listed["resources"]).filter(lists).map(|resource| text(&resource["name"])).collect())
    }

    /// The built-in alpha and beta resources that have objects. A flag, a feature gate or an upgrade can take one away.
    pub async fn unstable_resources(&self) -> Result<BTreeSet<Resource>, ApiError> {
        let (apis, mut found) =
            (granted(self.api.read(BUILT_IN_APIS).await)?.unwrap_or_default(), BTreeSet::new());
        for api in items(&apis["items"]) {
            let (group, version) = (text(&api["spec"]["group"]), text(&api["spec"]["version"]));
            if !version.contains("alpha") && !version.contains("beta") {
                continue;
            }
            for resource in self.resources(&format!("{group}/{version}")).await? {
                let first = self.api.read(&format!("/apis/{group}/{version}/{resource}?limit=1")).await;
                if granted(first)?.is_some_and(|first| items(&first["items"]).next().is_some()) {
                    found.insert((resource, group.clone()));
                }
            }
        }
        Ok(found)
    }

    /// In any version. It asks only discovery, as a read would count as a use of a deprecated API.
    pub async fn serves(&self, (resource, group): &Resource) -> Result<bool, ApiError> {
        let known = granted(self.api.read(&format!("/apis/{group}")).await)?.unwrap_or_default();
        for version in items(&known["versions"]) {
            if self.resources(&text(&version["groupVersion"])).await?.contains(resource) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
