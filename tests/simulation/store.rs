//! A Kubernetes API: objects with versions, and the verbs that Quorate uses on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use percent_encoding::percent_decode_str;
use prost::bytes::Bytes;
use serde_json::{Value, json};

use crate::drivers::kube::Kind;
use crate::parse::object::{namespace_and_name, text};

const WITH_STATUS: [Kind; 4] = [Kind::HOST, Kind::CLUSTER, Kind::PLAN, Kind::NODE];
const DISCOVERED: [Kind; 2] = [Kind::CLUSTER_ROLE_BINDING, Kind::SECRET];
/// What etcd takes in one request.
const LARGEST: usize = 3 << 19;

/// A plural, a namespace and a name.
pub type Key = (String, String, String);
pub type Reply = (u16, Bytes);

pub fn key(kind: Kind, namespace: &str, name: &str) -> Key {
    (kind.plural.to_owned(), namespace.to_owned(), name.to_owned())
}

pub struct Request {
    pub method: Method,
    pub uri: http::Uri,
    pub key: Key,
    is_for_status: bool,
    body: Bytes,
}

impl Request {
    pub fn new(method: Method, uri: http::Uri, body: Bytes) -> Self {
        let root = if uri.path().starts_with("/apis/") { 4 } else { 3 };
        let parts = uri.path().split('/').skip(root);
        let mut parts =
            Vec::from_iter(parts.map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()));
        let is_namespaced = parts.len() > 2 && parts[0] == "namespaces";
        let namespace = if is_namespaced { parts.drain(..2).next_back().unwrap() } else { String::new() };
        let mut parts = parts.into_iter();
        let mut key = (parts.next().unwrap_or_default(), namespace, parts.next().unwrap_or_default());
        if method == Method::POST && !key.0.starts_with("selfsubject") {
            key.2 = text(&serde_json::from_slice::<Value>(&body).unwrap()["metadata"]["name"]);
        }
        Self { method, uri, key, is_for_status: parts.next().is_some(), body }
    }

    pub fn writes(&self) -> bool {
        self.method != Method::GET
            && !self.key.0.starts_with("selfsubject")
            && self.parameter("dryRun").is_none()
    }

    fn parameter(&self, name: &str) -> Option<String> {
        let value =
            self.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
    }
}

#[derive(Clone)]
struct Stored {
    object: Arc<Value>,
    text: Bytes,
    /// What a reader got before the last write.
    earlier: Option<Bytes>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub requests: usize,
    pub bytes: usize,
    pub largest_object: usize,
}

#[derive(Clone, Default)]
pub struct Store {
    objects: BTreeMap<Key, Stored>,
    revision: u64,
    pub traffic: Traffic,
}

fn answer(code: u16, object: &Value) -> Reply {
    (code, serde_json::to_vec(object).unwrap().into())
}

pub fn refusal(code: u16, reason: &str, (plural, _, name): &Key) -> Reply {
    let details = json!({"kind": plural, "name": name});
    answer(
        code,
        &json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason, "details": details}),
    )
}

/// RFC 7386. Says whether anything changed.
fn merge(target: &mut Value, patch: Value) -> bool {
    let Value::Object(fields) = patch else {
        let differs = *target != patch;
        *target = patch;
        return differs;
    };
    let mut changed = !target.is_object();
    if changed {
        *target = json!({});
    }
    let target = target.as_object_mut().unwrap();
    for (name, value) in fields {
        changed |= match value {
            Value::Null => target.remove(&name).is_some(),
            value => merge(target.entry(name).or_insert(Value::Null), value),
        };
    }
    changed
}

fn encode_string_data(object: &mut Value) {
    if let Some(Value::Object(entries)) = object.as_object_mut().unwrap().remove("stringData") {
        for (name, value) in entries {
            object["data"][name] = BASE64_STANDARD.encode(text(&value)).into();
        }
    }
}

fn has_finalizers(object: &Value) -> bool {
    !object["metadata"]["finalizers"][0].is_null()
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key).map(|stored| &*stored.object)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.from(key(kind, "", "")).map(|(_, stored)| &*stored.object)
    }

    fn from(&self, first: Key) -> impl Iterator<Item = (&Key, &Stored)> {
        let plural = first.0.clone();
        self.objects.range(first..).take_while(move |(key, _)| key.0 == plural)
    }

    /// Creates or patches, as some other controller would.
    pub fn put(&mut self, kind: Kind, object: Value) {
        let (namespace, name) = namespace_and_name(&object);
        let key = key(kind, &namespace, &name);
        if self.objects.contains_key(&key) {
            self.patch(&key, object)
        } else {
            self.create(&key, object)
        };
    }

    /// Someone else's write, which changes nothing that Quorate reads.
    pub fn touch(&mut self, key: &Key) {
        if self.objects.contains_key(key) {
            self.patch(key, json!({"metadata": {"annotations": {"touched": self.revision.to_string()}}}));
        }
    }

    /// Answers a read as it would have before the object's last write.
    pub fn serve_stale(&mut self, request: &Request) -> Reply {
        match self.objects.get(&request.key).filter(|_| request.method == Method::GET) {
            Some(Stored { earlier: Some(earlier), .. }) => (200, earlier.clone()),
            Some(_) => refusal(404, "NotFound", &request.key),
            None => self.serve(request),
        }
    }

    pub fn serve(&mut self, request: &Request) -> Reply {
        let reply = self.route(request);
        self.traffic.requests += 1;
        self.traffic.bytes += request.body.len() + reply.1.len();
        reply
    }

    fn route(&mut self, request: &Request) -> Reply {
        let (key, exists) = (&request.key, self.objects.contains_key(&request.key));
        let body = || {
            let mut body: Value = serde_json::from_slice(&request.body).unwrap();
            if WITH_STATUS.iter().any(|kind| kind.plural == key.0) {
                let keeps = |name: &String| name == "metadata" || (name == "status") == request.is_for_status;
                body.as_object_mut().unwrap().retain(|name, _| keeps(name));
            }
            body
        };
        let applies = request.parameter("fieldManager").is_some();
        match (&request.method, key.0.as_str()) {
            (_, "") => {
                let served = DISCOVERED.iter().filter(|kind| kind.path("").starts_with(request.uri.path()));
                let resource = |kind: &Kind| json!({"name": kind.plural, "kind": kind.kind, "namespaced": kind.group.is_empty()});
                answer(200, &json!({"resources": Vec::from_iter(served.map(resource))}))
            }
            (_, "selfsubjectreviews") => {
                answer(201, &json!({"status": {"userInfo": {"username": "operator"}}}))
            }
            (_, "selfsubjectaccessreviews") => answer(201, &json!({"status": {"allowed": true}})),
            _ if request.body.len() > LARGEST => refusal(413, "RequestEntityTooLarge", key),
            (&Method::GET, _) if key.2.is_empty() => self.list(request),
            (&Method::PATCH, _) if !request.writes() => answer(200, &body()),
            (&Method::POST, _) if exists => refusal(409, "AlreadyExists", key),
            (&Method::POST, _) if !request.writes() => answer(201, &body()),
            _ if !exists && (applies || request.method == Method::POST) => self.create(key, body()),
            _ if !exists => refusal(404, "NotFound", key),
            (&Method::GET, _) => (200, self.objects[key].text.clone()),
            (&Method::PATCH, _) => self.patch(key, body()),
            _ => self.delete(key, &body()),
        }
    }

    fn list(&self, request: &Request) -> Reply {
        let (plural, namespace, _) = &request.key;
        let selector = request.parameter("labelSelector").unwrap_or_default();
        let is_selected = |object: &Value| {
            let labels = &object["metadata"]["labels"];
            selector.split_terminator(',').all(|term| match term.split_once('=') {
                Some((label, value)) => labels[label] == value,
                None => !labels[term].is_null(),
            })
        };
        let token = request.parameter("continue").unwrap_or_default();
        let (first_namespace, first) = token.split_once('/').unwrap_or((namespace, ""));
        let mut found = self
            .from((plural.clone(), first_namespace.to_owned(), first.to_owned()))
            .take_while(|(key, _)| namespace.is_empty() || key.1 == *namespace)
            .filter(|(_, stored)| is_selected(&stored.object));
        let limit = request.parameter("limit").map_or(usize::MAX, |limit| limit.parse().unwrap());
        let items = Vec::from_iter(found.by_ref().take(limit).map(|(_, stored)| &*stored.text)).join(&b',');
        let next = found.next().map(|((_, namespace, name), _)| format!("{namespace}/{name}"));
        let head = format!(r#"{{"metadata":{},"items":["#, json!({"continue": next}));
        (200, [head.as_bytes(), &items, b"]}"].concat().into())
    }

    fn create(&mut self, key: &Key, mut object: Value) -> Reply {
        encode_string_data(&mut object);
        let namespace = Some(&key.1).filter(|namespace| !namespace.is_empty());
        let own = json!({"namespace": namespace, "uid": format!("uid-{}", self.revision), "generation": 1});
        merge(&mut object["metadata"], own);
        (201, self.keep(key, object.into(), None))
    }

    fn patch(&mut self, key: &Key, mut patch: Value) -> Reply {
        encode_string_data(&mut patch);
        let (now, seen) = (&self.objects[key].object, &patch["metadata"]["resourceVersion"]);
        if !seen.is_null() && *seen != now["metadata"]["resourceVersion"] {
            return refusal(409, "Conflict", key);
        }
        if now["immutable"] == true && !patch["data"].is_null() {
            return refusal(422, "Invalid", key);
        }
        let mut stored = self.objects.remove(key).unwrap();
        let object = Arc::make_mut(&mut stored.object);
        let spec = patch.as_object_mut().unwrap().remove("spec");
        let is_edited = spec.is_some_and(|spec| merge(&mut object["spec"], spec));
        if is_edited {
            object["metadata"]["generation"] =
                (object["metadata"]["generation"].as_u64().unwrap() + 1).into();
        }
        if !(merge(object, patch) || is_edited) {
            return (200, self.objects.entry(key.clone()).or_insert(stored).text.clone());
        }
        if !object["metadata"]["deletionTimestamp"].is_null() && !has_finalizers(object) {
            return answer(200, object);
        }
        (200, self.keep(key, stored.object, Some(stored.text)))
    }

    fn delete(&mut self, key: &Key, options: &Value) -> Reply {
        let (now, uid) = (&self.objects[key].object, &options["preconditions"]["uid"]);
        if !uid.is_null() && *uid != now["metadata"]["uid"] {
            return refusal(409, "Conflict", key);
        }
        if has_finalizers(now) {
            return self.patch(key, json!({"metadata": {"deletionTimestamp": "2000-01-01T00:00:00Z"}}));
        }
        (200, self.objects.remove(key).unwrap().text)
    }

    fn keep(&mut self, key: &Key, mut object: Arc<Value>, earlier: Option<Bytes>) -> Bytes {
        self.revision += 1;
        Arc::make_mut(&mut object)["metadata"]["resourceVersion"] = self.revision.to_string().into();
        let text = answer(200, &object).1;
        self.traffic.largest_object = self.traffic.largest_object.max(text.len());
        self.objects.insert(key.clone(), Stored { object, text: text.clone(), earlier });
        text
    }
}
