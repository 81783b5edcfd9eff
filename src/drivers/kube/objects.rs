//! Objects of any kind, found through the server's own discovery.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::api::ListParams;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::{PING_DEADLINE, Verb};
use super::{Api, ApiError, Kind, Result};
use crate::manifests::fields::MANAGER;
use crate::manifests::kinds::{self, Class};
use crate::model::components::part::{Object, ObjectId};
use crate::parse::object::{items, text};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
/// Small, since one CRD can be a megabyte.
const PAGE: u32 = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

fn escaped(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

/// A kind as one server serves it.
#[derive(Clone, Debug)]
pub struct Resource {
    root: String,
    plural: String,
    pub namespaced: bool,
    can_be_scaled: bool,
}

impl Resource {
    pub fn collection(&self, namespace: &str) -> String {
        let is_scoped = self.namespaced && !namespace.is_empty();
        let scope = if is_scoped { format!("/namespaces/{}", escaped(namespace)) } else { String::new() };
        format!("{}{scope}/{}", self.root, escaped(&self.plural))
    }

    /// The name that its CRD has, if it has one.
    pub fn definition(&self, group: &str) -> String {
        format!("{}.{group}", self.plural)
    }

    pub fn path(&self, id: &ObjectId) -> String {
        format!("{}/{}", self.collection(&id.namespace), escaped(&id.name))
    }
}

/// An API with what it is known to serve. Only what is served is remembered, as a CRD may come at any time.
#[derive(Clone)]
pub struct Objects {
    pub api: Api,
    served: Arc<Mutex<BTreeMap<(String, String), Resource>>>,
}

/// Drops the advice about Quorate's roles, which exist only in the management API.
pub fn plainly(error: ApiError) -> ApiError {
    match error {
        ApiError::Forbidden(message) | ApiError::Denied(message) => ApiError::Rejected { code: 403, message },
        other => other,
    }
}

impl Objects {
    pub fn new(api: Api) -> Self {
        Self { api, served: Arc::default() }
    }

    async fn call(&self, path: &str, verb: Verb<'_>) -> Result<Value> {
        self.api.call(None, path, verb).await.map_err(plainly)
    }

    async fn discover(&self, path: &str) -> Result<Value> {
        match self.call(path, Verb::Get).await {
            Err(ApiError::Rejected { code: 404, .. } | ApiError::Gone(_)) => Ok(Value::Null),
            other => other,
        }
    }

    /// `None` only when the server says that it has no such kind.
    pub async fn resource(&self, api_version: &str, kind: &str) -> Result<Option<Resource>> {
        let (mut served, key) = (self.served.lock().await, (api_version.to_owned(), kind.to_owned()));
        if !served.contains_key(&key) {
            let root = match api_version.split_once('/') {
                Some((group, version)) => format!("/apis/{}/{}", escaped(group), escaped(version)),
                None => format!("/api/{}", escaped(api_version)),
            };
            let listed = self.discover(&root).await?;
            let names: BTreeSet<_> = items(&listed["resources"]).map(|found| text(&found["name"])).collect();
            for found in items(&listed["resources"]).filter(|found| !text(&found["name"]).contains('/')) {
                let resource = Resource {
                    root: root.clone(),
                    plural: text(&found["name"]),
                    namespaced: found["namespaced"] == true,
                    can_be_scaled: names.contains(&format!("{}/scale", text(&found["name"]))),
                };
                served.insert((api_version.to_owned(), text(&found["kind"])), resource);
            }
        }
        Ok(served.get(&key).cloned())
    }

    /// The major and minor version of Kubernetes.
    pub async fn release(&self) -> Result<Option<(u32, u32)>> {
        let version = self.call("/version", Verb::Get).await?;
        // Some vendors write 34+.
        let number = |key: &str| version[key].as_str()?.trim_end_matches('+').parse().ok();
        Ok(number("major").zip(number("minor")))
    }

    /// In whichever version has it.
    pub async fn resource_of(&self, id: &ObjectId) -> Result<Option<Resource>> {
        if id.group.is_empty() {
            return self.resource("v1", &id.kind).await;
        }
        let group = self.discover(&format!("/apis/{}", escaped(&id.group))).await?;
        for version in items(&group["versions"]) {
            if let Some(resource) = self.resource(&text(&version["groupVersion"]), &id.kind).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    pub async fn get(&self, resource: &Resource, id: &ObjectId) -> Result<Option<Value>> {
        match self.call(&resource.path(id), Verb::Get).await {
            Err(ApiError::Gone(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn has_any(&self, resource: &Resource) -> Result<bool> {
        let page = self.call(&format!("{}?limit=1", resource.collection("")), Verb::Get).await?;
        Ok(page["items"] != json!([]))
    }

    /// What `slim` makes of each object in a namespace, or with an empty one in all.
    pub async fn list<T>(
        &self,
        resource: &Resource,
        namespace: &str,
        slim: impl Fn(Value) -> T,
    ) -> Result<Vec<T>> {
        let params = ListParams::default().limit(PAGE);
        self.api.pages(None, &resource.collection(namespace), params, slim).await.map_err(plainly)
    }

    /// The version of its CRD that a custom object is written in. It is null if there is none, or it may not be read.
    pub async fn defining_version(&self, resource: &Resource, object: &Object) -> Result<Value> {
        let path = format!("{DEFINITIONS}/{}", escaped(&resource.definition(&object.id().group)));
        let crd = match self.discover(&path).await {
            Err(ApiError::Rejected { code: 403, .. }) => return Ok(Value::Null),
            other => other?,
        };
        let is_used = |version: &&Value| version["name"].as_str() == object.api_version().rsplit('/').next();
        Ok(items(&crd["spec"]["versions"]).find(is_used).cloned().unwrap_or_default())
    }

    /// The field, such as `spec.size`, that its CRD gives to whatever scales this object.
    pub async fn scale_field(&self, resource: &Resource, object: &Object) -> Result<Option<String>> {
        if !resource.can_be_scaled || kinds::class(&object.id()) != Class::Custom {
            return Ok(None);
        }
        let version = self.defining_version(resource, object).await?;
        let field = version["subresources"]["scale"]["specReplicasPath"].as_str();
        Ok(field.map(|field| field.trim_start_matches('.').to_owned()))
    }

    /// Sends a merge patch for an object which is still as it was `seen`.
    pub async fn merge(
        &self,
        resource: &Resource,
        id: &ObjectId,
        seen: &Value,
        mut patch: Value,
    ) -> Result<Value> {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        self.call(&resource.path(id), Verb::Merge(&patch)).await
    }

    /// The same for its metadata.
    pub async fn amend(
        &self,
        resource: &Resource,
        id: &ObjectId,
        seen: &Value,
        metadata: Value,
    ) -> Result<()> {
        self.merge(resource, id, seen, json!({"metadata": metadata})).await.map(drop)
    }

    /// Takes over the fields that others have changed, as the plan showed. A misspelt field is refused.
    pub async fn apply(
        &self,
        resource: &Resource,
        id: &ObjectId,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let query = format!("fieldManager={MANAGER}&force=true&fieldValidation=Strict{dry_run}");
        self.call(&format!("{}?{query}", resource.path(id)), Verb::Apply(object)).await
    }

    /// Deletes the object that was `seen`, and no later one of its name. Its pods go in the background.
    pub async fn delete(&self, resource: &Resource, id: &ObjectId, seen: &Value) -> Result<()> {
        let options =
            json!({"preconditions": {"uid": seen["metadata"]["uid"]}, "propagationPolicy": "Background"});
        match self.call(&resource.path(id), Verb::Delete(&options)).await {
            Err(ApiError::Gone(_)) => Ok(()),
            other => other.map(drop),
        }
    }

    /// If the caller may not read namespaces, it is assumed to exist.
    pub async fn ensure_namespace(&self, name: &str) -> Result<()> {
        let namespace = json!({"metadata": {"name": name}});
        match self.api.get(Kind::NAMESPACE, "", name).await {
            Ok(None) => self.api.create_if_absent(Kind::NAMESPACE, "", namespace).await.map(drop),
            Ok(Some(_)) | Err(ApiError::Forbidden(_)) => Ok(()),
            Err(error) => Err(error),
        }
        .map_err(plainly)
    }

    pub async fn log_tail(
        &self,
        namespace: &str,
        pod: &str,
        container: &str,
        previous: bool,
    ) -> Result<String> {
        let (pods, pod, container) = (Kind::POD.path(namespace), escaped(pod), escaped(container));
        let query = format!("container={container}&previous={previous}&tailLines=5&limitBytes=2000");
        self.api.text(&format!("{pods}/{pod}/log?{query}"), PING_DEADLINE).await
    }
}
