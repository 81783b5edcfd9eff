//! The last touches before an object is compared or applied: what was issued is filled in, and each workload is
//! stamped so that its pods start again when what they mount changes.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::kinds::{self, items};
use crate::model::components::part::{Bundle, ISSUED, Object, Part};
use crate::model::ids::Digest;

/// On a pod template: a checksum of it and of what it mounts. It also tells this revision's pods from others.
pub const REVISION: &str = "quorate.dev/revision";
pub const TO_BE_ISSUED: &str = "(to be issued)";

/// The entries of each store of keys and certificates, by its name.
pub type Stores = BTreeMap<String, BTreeMap<String, String>>;

pub fn objects(part: &Part, bundle: &Bundle, stores: &Stores, salt: &str) -> Vec<Object> {
    let pods = part.objects.iter().filter(|object| kinds::rolls(&object.id()));
    let used: BTreeSet<_> = pods
        .flat_map(|object| mounts(&object.value["spec"]["template"]["spec"]))
        .map(|(kind, name, _)| (kind, name))
        .collect();
    let is_used = |object: &&Object| {
        let key = object.value["kind"].as_str().zip(object.value["metadata"]["name"].as_str());
        key.is_some_and(|key| used.contains(&key))
    };
    let mut mountable = BTreeMap::new();
    for part in if used.is_empty() { Vec::new() } else { bundle.needs(part) } {
        if let Some(issue) = &part.issue {
            mountable.insert(
                ("Secret".into(), part.namespace.clone(), issue.store.clone()),
                json!(stores.get(&issue.store)),
            );
        }
        for object in part.objects.iter().filter(is_used) {
            let (id, mut value) = (object.id(), fill(object, stores).value);
            let entries = ["data", "binaryData"].map(|field| value[field].take().as_object().cloned());
            mountable.extend((!id.inner).then(|| {
                ((id.kind, id.namespace, id.name), entries.into_iter().flatten().flatten().collect())
            }));
        }
    }
    let complete = |object: &Object| {
        let (id, mut object) = (object.id(), fill(object, stores));
        if kinds::rolls(&id) {
            let template = &mut object.value["spec"]["template"];
            let mounted: Vec<Value> = mounts(&template["spec"])
                .into_iter()
                .filter_map(|(kind, name, keys)| {
                    let all: &Value =
                        mountable.get(&(kind.to_owned(), id.namespace.clone(), name.to_owned()))?;
                    Some(if keys.is_empty() {
                        all.clone()
                    } else {
                        keys.iter().map(|key| all[key].clone()).collect()
                    })
                })
                .collect();
            let revision = Digest::of(json!([salt, template, mounted]).to_string().as_bytes());
            template["metadata"]["annotations"][REVISION] = revision.short().into();
        }
        object
    };
    part.objects.iter().map(complete).collect()
}

fn fill(object: &Object, stores: &Stores) -> Object {
    let issued = |place: &mut Value, is_public: bool| {
        let named = place.as_str().and_then(|text| text.strip_prefix(ISSUED)?.split_once('/'));
        if let Some((store, entry)) = named.filter(|(_, entry)| !is_public || entry.ends_with(".crt")) {
            let pem = stores.get(store).and_then(|entries| entries.get(entry));
            *place = pem.map_or(TO_BE_ISSUED.into(), |pem| BASE64_STANDARD.encode(pem)).into();
        }
    };
    let mut object = object.clone();
    if kinds::is_secret(&object.id()) {
        let entries = object.value.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten();
        entries.for_each(|(_, value)| issued(value, false));
    }
    for client in kinds::clients(&object.value) {
        object
            .value
            .pointer_mut(&format!("{client}/caBundle"))
            .into_iter()
            .for_each(|place| issued(place, true));
    }
    object
}

/// The kind and name of each Secret and ConfigMap that a pod takes, with the keys if it takes only some.
fn mounts(pod: &Value) -> BTreeSet<(&'static str, &str, Vec<&str>)> {
    let volumes =
        items(&pod["volumes"]).flat_map(|volume| items(&volume["projected"]["sources"]).chain([volume]));
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    let variables = containers.flat_map(|container| {
        items(&container["envFrom"]).chain(items(&container["env"]).map(|variable| &variable["valueFrom"]))
    });
    let fields = [
        ("Secret", "secret"),
        ("Secret", "secretRef"),
        ("Secret", "secretKeyRef"),
        ("ConfigMap", "configMap"),
        ("ConfigMap", "configMapRef"),
        ("ConfigMap", "configMapKeyRef"),
    ];
    let references =
        volumes.chain(variables).flat_map(|source| fields.map(|(kind, field)| (kind, &source[field])));
    references
        .filter_map(|(kind, reference)| {
            let keys = items(&reference["items"]).chain([reference]).filter_map(|item| item["key"].as_str());
            Some((kind, reference["name"].as_str().or(reference["secretName"].as_str())?, keys.collect()))
        })
        .collect()
}

/// Takes the values of these objects' Secrets out of a text that came from a server or a pod's log.
pub fn scrub<'a>(text: &str, objects: impl Iterator<Item = &'a Object>) -> String {
    // Anything shorter is an everyday word, and would be told by its absence.
    const SHORTEST: usize = 4;
    let secrets = objects.filter(|object| kinds::is_secret(&object.id()));
    let encoded = secrets
        .filter_map(|secret| secret.value["data"].as_object())
        .flatten()
        .filter_map(|(_, value)| value.as_str());
    let mut values: Vec<String> = encoded
        .flat_map(|encoded| {
            let decoded =
                String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap_or_default()).unwrap_or_default();
            decoded.lines().map(str::trim).chain([encoded]).map(str::to_owned).collect::<Vec<_>>()
        })
        .filter(|value| value.len() >= SHORTEST)
        .collect();
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.iter().fold(text.to_owned(), |text, value| text.replace(value, "(hidden)"))
}
