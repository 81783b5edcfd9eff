//! The verbs. There is no PUT: an object written whole from a partial model loses fields.

use std::time::Duration;

use http::{Method, header};
use k8s_openapi::api::policy::v1::Eviction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{DeleteOptions, ObjectMeta, Preconditions};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{ApiError, Kind, Result};
use crate::drivers::access::{Access, Fence};
use crate::drivers::deadline;
use crate::drivers::trace::Call;
use crate::parse::object::{metadata, namespace_and_name, resource_version};
use crate::spec::resources::check_format;

type Request = http::Request<Vec<u8>>;

/// What a request does, with its body.
pub(super) enum Verb<'a> {
    Get,
    Post(&'a Value),
    Delete(&'a Value),
    Merge(&'a Value),
    Apply(&'a Value),
}

const DEADLINE: Duration = Duration::from_secs(15);
pub(super) const PING_DEADLINE: Duration = Duration::from_secs(3);
const PAGE: u32 = 500;
pub(super) const APPLY: &str = "application/apply-patch+yaml";
const DRY_RUN: &str = "?dryRun=All";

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

    /// The same API, refusing to write once `fence` has expired.
    pub fn fenced(&self, fence: &Fence) -> Self {
        Self { fence: Some(fence.clone()), ..self.clone() }
    }

    /// The same API, under the fence of `other`.
    pub fn fenced_like(self, other: &Self) -> Self {
        Self { fence: other.fence.clone(), ..self }
    }

    /// For an API that is reached through `outer`. Its own address would mean nothing in a message.
    pub fn standing_for(self, title: &str, outer: &Self) -> Self {
        let server = format!("the forwarded port of {title}");
        Self { server, advice: "Check its pods", ..self.fenced_like(outer) }
    }

    /// Checks the fence, limits the time and traces the call. `client` makes the request itself.
    pub(super) async fn send<T, F: Future<Output = kube::Result<T>>>(
        &self,
        kind: Option<Kind>,
        request: Request,
        limit: Duration,
        client: impl FnOnce(Request) -> F,
    ) -> Result<T> {
        if request.method() != Method::GET {
            self.fence.as_ref().map_or(Ok(()), Fence::check)?;
        }
        let call = Call::start(describe(&request), &self.server);
        let reply = match tokio::time::timeout(limit, client(request)).await {
            Ok(reply) => reply.map_err(|error| self.explain(kind, error)),
            Err(_) => Err(self.too_slow(limit)),
        };
        let _ = call.end(reply.as_ref().map_err(ApiError::for_trace));
        reply
    }

    pub(super) async fn call(&self, kind: Option<Kind>, path: &str, verb: Verb<'_>) -> Result<Value> {
        let client = |request| self.client.request_text(request);
        let text = self.send(kind, request(path, verb)?, deadline::of(DEADLINE), client).await?;
        let reply = serde_json::from_str(&text).ok().filter(Value::is_object);
        reply.ok_or_else(|| self.unreachable("its answer is not a Kubernetes object"))
    }

    pub(super) async fn text(&self, path: &str, limit: Duration) -> Result<String> {
        let client = |request| self.client.request_text(request);
        self.send(None, request(path, Verb::Get)?, deadline::of(limit), client).await
    }

    pub async fn read(&self, path: &str) -> Result<Value> {
        self.call(None, path, Verb::Get).await
    }

    /// Posts a request that is answered and not stored, such as a TokenReview.
    pub async fn ask(&self, path: &str, request: &Value) -> Result<Value> {
        self.call(None, path, Verb::Post(request)).await
    }

    /// A node's use of CPU and memory, from its kubelet.
    pub async fn usage_on(&self, node: &str) -> Result<Value> {
        self.read(&format!("/api/v1/nodes/{node}/proxy/stats/summary?only_cpu_and_memory=true")).await
    }

    pub async fn metrics(&self) -> Result<String> {
        self.text("/metrics", DEADLINE).await
    }

    /// Succeeds if the server answers `path` promptly and with success.
    pub async fn ping(&self, path: &str) -> Result<()> {
        self.text(path, PING_DEADLINE).await.map(drop)
    }

    /// `None` only when the server says that this object, and not its type or namespace, does not exist.
    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        match self.call(Some(kind), &object_path(kind, namespace, name), Verb::Get).await {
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
    ) -> Result<Vec<T>> {
        let params = ListParams::default().labels(labels).limit(PAGE);
        self.pages(Some(kind), &kind.path(scope.namespace()), params, |object| slim(&object)).await
    }

    pub async fn pods_on(&self, node: &str) -> Result<Vec<Value>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}")).limit(PAGE);
        self.pages(Some(Kind::POD), &Kind::POD.path(""), on_node, |pod| pod).await
    }

    pub async fn events_of_node(&self, node: &str) -> Result<Vec<Value>> {
        let fields = format!("involvedObject.kind=Node,involvedObject.name={node}");
        let params = ListParams::default().fields(&fields).limit(PAGE);
        self.pages(Some(Kind::EVENT), &Kind::EVENT.path(""), params, |event| event).await
    }

    /// Evicts the pod with this metadata, unless its disruption budget refuses.
    pub async fn evict(&self, pod: ObjectMeta) -> Result<()> {
        let (namespace, name) = (pod.namespace.unwrap_or_default(), pod.name.unwrap_or_default());
        let preconditions = Some(Preconditions { uid: pod.uid, resource_version: None });
        let delete_options = Some(DeleteOptions { preconditions, ..Default::default() });
        let eviction = json!(Eviction { metadata: metadata(&name, None), delete_options });
        let path = object_path(Kind::POD, &namespace, &name) + "/eviction";
        self.call(Some(Kind::POD), &path, Verb::Post(&eviction)).await.map(drop)
    }

    /// Deletes the object that was `seen`, and no later one of its name. It is no error if it is gone.
    pub async fn delete(&self, kind: Kind, seen: &Value) -> Result<()> {
        self.delete_if(kind, seen, json!({"uid": seen["metadata"]["uid"]})).await
    }

    /// The same, but it is a conflict if the object has changed since.
    pub async fn delete_unchanged(&self, kind: Kind, seen: &Value) -> Result<()> {
        let metadata = &seen["metadata"];
        self.delete_if(
            kind,
            seen,
            json!({"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}),
        )
        .await
    }

    async fn delete_if(&self, kind: Kind, seen: &Value, preconditions: Value) -> Result<()> {
        let options = json!({"preconditions": preconditions});
        match self.call(Some(kind), &path_of(kind, seen), Verb::Delete(&options)).await {
            Err(ApiError::Gone(_)) => Ok(()),
            other => other.map(drop),
        }
    }

    pub(super) async fn pages<T>(
        &self,
        kind: Option<Kind>,
        collection: &str,
        mut params: ListParams,
        slim: impl Fn(Value) -> T,
    ) -> Result<Vec<T>> {
        let mut found = Vec::new();
        loop {
            let request = kube::core::Request::new(collection).list(&params).map_err(bad_request)?;
            let mut page = self.call(kind, &request.uri().to_string(), Verb::Get).await?;
            let Value::Array(items) = page["items"].take() else {
                return Err(self.unreachable("its answer is not a list"));
            };
            found.extend(items.into_iter().map(&slim));
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(token),
                None => return Ok(found),
            }
        }
    }

    pub async fn create(&self, kind: Kind, namespace: &str, object: Value) -> Result<Value> {
        self.post(kind, &kind.path(namespace), object).await
    }

    /// Has the server and its webhooks judge a creation, and stores nothing.
    pub async fn try_create(&self, kind: Kind, namespace: &str, object: Value) -> Result<()> {
        self.post(kind, &(kind.path(namespace) + DRY_RUN), object).await.map(drop)
    }

    async fn post(&self, kind: Kind, path: &str, mut object: Value) -> Result<Value> {
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.kind.into();
        self.call(Some(kind), path, Verb::Post(&object)).await
    }

    /// `None` if the name was taken, in which case nothing was written.
    pub async fn create_if_absent(
        &self,
        kind: Kind,
        namespace: &str,
        object: Value,
    ) -> Result<Option<Value>> {
        match self.create(kind, namespace, object).await {
            Err(ApiError::Exists(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// A merge patch that is applied only if the object is still as it was when `seen` was read.
    pub async fn patch(&self, kind: Kind, seen: &Value, patch: Value) -> Result<Value> {
        self.merge(kind, seen, "", patch).await
    }

    /// Has the server and its webhooks judge a merge patch, and stores nothing.
    pub async fn try_patch(&self, kind: Kind, object: &Value, patch: &Value) -> Result<()> {
        self.call(Some(kind), &(path_of(kind, object) + DRY_RUN), Verb::Merge(patch)).await.map(drop)
    }

    pub async fn patch_status(&self, kind: Kind, seen: &Value, status: Value) -> Result<Value> {
        self.merge(kind, seen, "/status", json!({"status": status})).await
    }

    pub async fn merge(
        &self,
        kind: Kind,
        seen: &Value,
        subresource: &str,
        mut patch: Value,
    ) -> Result<Value> {
        patch["metadata"]["resourceVersion"] = resource_version(seen).into();
        self.call(Some(kind), &(path_of(kind, seen) + subresource), Verb::Merge(&patch)).await
    }

    /// Server-side apply, for objects that are wholly Quorate's.
    pub async fn apply(&self, kind: Kind, object: &Value, dry_run: bool) -> Result<Value> {
        let dry_run = if dry_run { "&dryRun=All" } else { "" };
        let path = format!("{}?fieldManager=quorate&force=true{dry_run}", path_of(kind, object));
        self.call(Some(kind), &path, Verb::Apply(object)).await
    }
}

/// Just enough of an object to patch it.
pub(super) fn as_seen(namespace: &str, name: &str, resource_version: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": resource_version}})
}

fn object_path(kind: Kind, namespace: &str, name: &str) -> String {
    format!("{}/{name}", kind.path(namespace))
}

fn path_of(kind: Kind, object: &Value) -> String {
    let (namespace, name) = namespace_and_name(object);
    object_path(kind, &namespace, &name)
}

fn request(path: &str, verb: Verb) -> Result<Request> {
    let (method, media, body) = match verb {
        Verb::Get => return http::Request::get(path).body(Vec::new()).map_err(bad_request),
        Verb::Post(body) => (Method::POST, "application/json", body),
        Verb::Delete(body) => (Method::DELETE, "application/json", body),
        Verb::Merge(body) => (Method::PATCH, "application/merge-patch+json", body),
        Verb::Apply(body) => (Method::PATCH, APPLY, body),
    };
    let request = http::Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media);
    request.body(safe_as_yaml(&body.to_string())).map_err(bad_request)
}

/// The server reads the JSON of an apply as YAML, which refuses these characters or takes them for line breaks.
pub(super) fn safe_as_yaml(json: &str) -> Vec<u8> {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => {
                safe.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => safe.push(c),
        }
    }
    safe.into_bytes()
}

/// The verb, and the path with the kind and the name. The query is left out, since it can hold values.
fn describe(request: &Request) -> String {
    let query = request.uri().query().unwrap_or_default();
    let verb = if query.contains("watch=true") { "WATCH" } else { request.method().as_str() };
    let dry_run = if query.contains("dryRun=") { " (dry run)" } else { "" };
    format!("{verb} {}{dry_run}", request.uri().path())
}

pub(super) fn bad_request(error: impl std::error::Error) -> ApiError {
    ApiError::Config(format!("the request cannot be made: {error}"))
}
