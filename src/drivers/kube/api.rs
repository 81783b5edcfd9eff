//! The verbs. There is no PUT: an object written whole from a partial model loses fields.

use std::time::Duration;

use http::{Method, header};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{ApiError, Kind};
use crate::drivers::access::{Access, Fence};
use crate::drivers::deadline;
use crate::parse::object::{namespace_and_name, resource_version};
use crate::spec::resources::check_format;

const DEADLINE: Duration = Duration::from_secs(15);
const PING_DEADLINE: Duration = Duration::from_secs(3);
const PAGE: u32 = 500;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    Namespace(String),
    #[default]
    All,
}

impl Scope {
    /// `in namespace fleet`.
    pub fn describe(&self) -> String {
        match self {
            Self::Namespace(namespace) => format!("in namespace {namespace}"),
            Self::All => "in any namespace".to_owned(),
        }
    }

    pub fn includes(&self, namespace: &str) -> bool {
        *self == Self::All || self.namespace() == namespace
    }

    pub(super) fn namespace(&self) -> &str {
        match self {
            Self::Namespace(namespace) => namespace,
            Self::All => "",
        }
    }
}

#[derive(Clone)]
pub struct Api {
    pub(super) client: kube::Client,
    pub server: String,
    pub context: String,
    /// The kubeconfig's default.
    pub namespace: String,
    pub(super) access: Access,
    /// What to try when the server does not answer.
    pub(super) advice: &'static str,
    pub(super) fence: Option<Fence>,
}

impl Api {
    #[cfg(test)]
    pub fn simulated(client: kube::Client) -> Self {
        let [server, context, namespace] = ["memory"; 3].map(str::to_owned);
        Self { client, server, context, namespace, access: Access::ReadWrite, advice: "Wait", fence: None }
    }

    pub fn access(&self) -> Access {
        self.access
    }

    /// The same API, refusing to write once `fence` has lapsed.
    pub fn fenced(&self, fence: &Fence) -> Self {
        Self { fence: Some(fence.clone()), ..self.clone() }
    }

    /// The same API, under the fence of `other`.
    pub fn fenced_like(self, other: &Self) -> Self {
        Self { fence: other.fence.clone(), ..self }
    }

    /// For an API that is reached through `outer`: its own address means nothing, and the same fence holds.
    pub fn standing_for(self, title: &str, outer: &Self) -> Self {
        Self {
            server: format!("the forwarded port of {title}"),
            advice: "Look at its pods",
            fence: outer.fence.clone(),
            ..self
        }
    }

    async fn send(
        &self,
        kind: Option<Kind>,
        request: http::Request<Vec<u8>>,
        limit: Duration,
    ) -> Result<String, ApiError> {
        if let Some(fence) = self.fence.as_ref().filter(|_| request.method() != Method::GET) {
            fence.check()?;
        }
        match tokio::time::timeout(limit, self.client.request_text(request)).await {
            Ok(reply) => reply.map_err(|error| self.explain(kind, error)),
            Err(_) => Err(self.too_slow(limit)),
        }
    }

    async fn call(
        &self,
        kind: Kind,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        self.call_path(Some(kind), method, path, body).await
    }

    pub(super) async fn text(&self, path: &str) -> Result<String, ApiError> {
        self.send(None, request(Method::GET, path, None)?, deadline::of(PING_DEADLINE)).await
    }

    pub(super) async fn call_path(
        &self,
        kind: Option<Kind>,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let text = self.send(kind, request(method, path, body)?, deadline::of(DEADLINE)).await?;
        let reply = serde_json::from_str(&text).ok().filter(Value::is_object);
        reply.ok_or_else(|| self.unreachable("its answer is not a Kubernetes object".to_owned()))
    }

    pub async fn read(&self, path: &str) -> Result<Value, ApiError> {
        self.call_path(None, Method::GET, path, None).await
    }

    /// Posts a request that is answered and not stored, as a review is.
    pub async fn ask(&self, path: &str, request: &Value) -> Result<Value, ApiError> {
        self.call_path(None, Method::POST, path, Some(("application/json", request))).await
    }

    /// What a node's kubelet says of its use of CPU and memory.
    pub async fn usage_on(&self, node: &str) -> Result<Value, ApiError> {
        let path = object_path(Kind::NODE, "", node) + "/proxy/stats/summary?only_cpu_and_memory=true";
        self.call_path(None, Method::GET, &path, None).await
    }

    pub async fn metrics(&self) -> Result<String, ApiError> {
        self.send(None, request(Method::GET, "/metrics", None)?, deadline::of(DEADLINE)).await
    }

    /// Succeeds if the server answers `path` promptly and with success.
    pub async fn ping(&self, path: &str) -> Result<(), ApiError> {
        self.send(None, request(Method::GET, path, None)?, deadline::of(PING_DEADLINE)).await.map(drop)
    }

    /// `None` only when the server says that this very object does not exist.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>, ApiError> {
        match self.call(kind, Method::GET, &object_path(kind, namespace, name), None).await {
            Err(ApiError::Gone(_)) => Ok(None),
            Err(error) => Err(error),
            Ok(object) => Ok(check_format(&object, kind.kind).map(|()| Some(object))?),
        }
    }

    /// Lists page by page, keeping only what `slim` makes of each object.
    pub async fn list<T>(
        &self,
        kind: Kind,
        scope: &Scope,
        labels: &str,
        slim: impl Fn(&Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        self.pages(kind, scope, ListParams::default().labels(labels), slim).await
    }

    pub async fn pods_on(&self, node: &str) -> Result<Vec<Value>, ApiError> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        self.pages(Kind::POD, &Scope::All, on_node, Value::clone).await
    }

    /// Asks for a pod to go, which its disruption budget may refuse.
    pub async fn evict(&self, pod: &Value) -> Result<(), ApiError> {
        let (namespace, name) = namespace_and_name(pod);
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        });
        let path = object_path(Kind::POD, &namespace, &name) + "/eviction";
        self.call(Kind::POD, Method::POST, &path, Some(("application/json", &eviction))).await.map(drop)
    }

    /// Deletes the very object that was `seen`, and no later one of its name. It is no error if it is gone.
    pub async fn delete(&self, kind: Kind, seen: &Value) -> Result<(), ApiError> {
        let (namespace, name) = namespace_and_name(seen);
        let options = json!({"preconditions": {"uid": seen["metadata"]["uid"]}});
        let path = object_path(kind, &namespace, &name);
        match self.call(kind, Method::DELETE, &path, Some(("application/json", &options))).await {
            Err(ApiError::Gone(_)) => Ok(()),
            other => other.map(drop),
        }
    }

    /// Asks whether the object could be deleted, and leaves it be.
    pub(super) async fn try_deleting(&self, kind: Kind, name: &str) -> Result<Value, ApiError> {
        let options = json!({"dryRun": ["All"]});
        self.call(kind, Method::DELETE, &object_path(kind, "", name), Some(("application/json", &options)))
            .await
    }

    async fn pages<T>(
        &self,
        kind: Kind,
        scope: &Scope,
        params: ListParams,
        slim: impl Fn(&Value) -> T,
    ) -> Result<Vec<T>, ApiError> {
        let mut params = params.limit(PAGE);
        let mut found = Vec::new();
        loop {
            let request =
                kube::core::Request::new(kind.path(scope.namespace())).list(&params).map_err(bad_request)?;
            let page = self.call(kind, Method::GET, &request.uri().to_string(), None).await?;
            let items = page["items"]
                .as_array()
                .ok_or_else(|| self.unreachable("its answer is not a list".to_owned()))?;
            found.extend(items.iter().map(&slim));
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(token),
                None => return Ok(found),
            }
        }
    }

    pub async fn create(&self, kind: Kind, namespace: &str, mut object: Value) -> Result<Value, ApiError> {
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.kind.into();
        self.call(kind, Method::POST, &kind.path(namespace), Some(("application/json", &object))).await
    }

    /// `None` if the name was taken, in which case nothing was written.
    pub async fn create_if_absent(
        &self,
        kind: Kind,
        namespace: &str,
        object: Value,
    ) -> Result<Option<Value>, ApiError> {
        match self.create(kind, namespace, object).await {
            Err(ApiError::Exists(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A merge patch that is applied only if the object is still as it was when `seen` was read.
    pub async fn patch(&self, kind: Kind, seen: &Value, patch: Value) -> Result<Value, ApiError> {
        self.merge(kind, seen, "", patch).await
    }

    pub async fn patch_status(&self, kind: Kind, seen: &Value, status: Value) -> Result<Value, ApiError> {
        self.merge(kind, seen, "/status", json!({"status": status})).await
    }

    pub async fn merge(
        &self,
        kind: Kind,
        seen: &Value,
        subresource: &str,
        mut patch: Value,
    ) -> Result<Value, ApiError> {
        let (namespace, name) = namespace_and_name(seen);
        patch["metadata"]["resourceVersion"] = resource_version(seen).into();
        let path = object_path(kind, &namespace, &name) + subresource;
        self.call(kind, Method::PATCH, &path, Some(("application/merge-patch+json", &patch))).await
    }

    /// Server-side apply, for objects that are wholly Quorate's.
    pub async fn apply(&self, kind: Kind, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let (namespace, name) = namespace_and_name(object);
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path =
            format!("{}?fieldManager=quorate&force=true{dry_run}", object_path(kind, &namespace, &name));
        self.call(kind, Method::PATCH, &path, Some(("application/apply-patch+yaml", object))).await
    }
}

/// Just enough of an object to patch it.
pub(super) fn as_seen(namespace: &str, name: &str, resource_version: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": resource_version}})
}

fn object_path(kind: Kind, namespace: &str, name: &str) -> String {
    format!("{}/{name}", kind.path(namespace))
}

fn request(
    method: Method,
    path: &str,
    body: Option<(&str, &Value)>,
) -> Result<http::Request<Vec<u8>>, ApiError> {
    let request = http::Request::builder().method(method).uri(path);
    match body {
        Some((media, body)) => {
            request.header(header::CONTENT_TYPE, media).body(body.to_string().into_bytes())
        }
        None => request.body(Vec::new()),
    }
    .map_err(bad_request)
}

pub(super) fn bad_request(error: impl std::error::Error) -> ApiError {
    ApiError::Config(format!("the request cannot be made: {error}"))
}
