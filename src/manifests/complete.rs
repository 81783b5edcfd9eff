//! Completes an object before it is compared or applied. Issued certificates are filled in, and each workload gets a
//! checksum, so that its pods restart when what they mount changes.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::kinds;
use crate::model::components::part::{Bundle, ISSUED, Issue, Object, Part};
use crate::model::ids::Digest;
use crate::parse::object::{fields_of, items, remove_field};

/// On a pod template: a checksum of it and of what it mounts. It also tells this revision's pods from others.
pub const REVISION: &str = "quorate.dev/revision";
pub const TO_BE_ISSUED: &str = "(to be issued)";

/// The entries of each store of keys and certificates, by its name.
pub type Stores = BTreeMap<String, BTreeMap<String, String>>;

/// By kind, namespace and name.
type Mountable = BTreeMap<(String, String, String), Value>;

pub fn objects(part: &Part, bundle: &Bundle, stores: &Stores, salt: &str) -> Vec<Object> {
    let mountable = mountable(part, bundle, stores);
    let mut objects = Vec::from_iter(part.objects.iter().map(|object| fill(object, stores)));
    for object in objects.iter_mut().filter(|object| kinds::rolls(&object.id())) {
        let (namespace, mut mounted) = (object.id().namespace, Vec::new());
        let template = &mut object.value["spec"]["template"];
        for (kind, name, keys) in mounts(&template["spec"]) {
            let Some(all) = mountable.get(&(kind.into(), namespace.clone(), name.into())) else { continue };
            let taken =
                if keys.is_empty() { all.clone() } else { keys.iter().map(|key| all[key].clone()).collect() };
            mounted.push(taken);
        }
        let revision = Digest::of(json!([salt, template, mounted]).to_string().as_bytes());
        template["metadata"]["annotations"][REVISION] = revision.short().into();
    }
    objects
}

pub fn revision(workload: &Value) -> Option<&str> {
    workload["spec"]["template"]["metadata"]["annotations"][REVISION].as_str()
}

/// Takes these revisions off the workloads that have them.
pub fn unstamp(objects: &mut [Object], revisions: &BTreeSet<String>) {
    for Object { value, .. } in objects {
        if revision(value).is_some_and(|own| revisions.contains(own)) {
            let metadata = &mut value["spec"]["template"]["metadata"];
            remove_field(&mut metadata["annotations"], REVISION);
            if metadata["annotations"] == json!({}) {
                remove_field(metadata, "annotations");
            }
        }
    }
}

/// The entries of the Secrets and ConfigMaps that a part's pods may mount.
fn mountable(part: &Part, bundle: &Bundle, stores: &Stores) -> Mountable {
    let workloads = part.objects.iter().filter(|object| kinds::rolls(&object.id()));
    let mounted = workloads.flat_map(|object| mounts(&object.value["spec"]["template"]["spec"]));
    let used = BTreeSet::from_iter(mounted.map(|(kind, name, _)| (kind, name)));
    let mut mountable = Mountable::new();
    for part in if used.is_empty() { Vec::new() } else { bundle.needs(part) } {
        if let Some(Issue { store, .. }) = &part.issue {
            let key = ("Secret".into(), part.namespace.clone(), store.clone());
            mountable.insert(key, json!(stores.get(store)));
        }
        for (id, object) in part.objects.iter().map(|object| (object.id(), object)) {
            if !id.inner && used.contains(&(id.kind.as_str(), id.name.as_str())) {
                let value = fill(object, stores).value;
                let entries = fields_of(&value["data"]).chain(fields_of(&value["binaryData"]));
                let entries = entries.map(|(key, value)| (key, value.clone())).collect();
                mountable.insert((id.kind, id.namespace, id.name), entries);
            }
        }
    }
    mountable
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
    for value in kinds::secret_values(&mut object) {
        issued(value, false);
    }
    for client in kinds::clients(&object.value) {
        if let Some(place) = object.value.pointer_mut(&format!("{client}/caBundle")) {
            issued(place, true);
        }
    }
    object
}

/// The kind and name of each Secret and ConfigMap that a pod takes, with the keys if it takes only some.
pub fn mounts(pod: &Value) -> BTreeSet<(&'static str, &str, Vec<&str>)> {
    let volumes =
        items(&pod["volumes"]).flat_map(|volume| items(&volume["projected"]["sources"]).chain([volume]));
    let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
    let variables = containers.flat_map(|container| {
        items(&container["envFrom"]).chain(items(&container["env"]).map(|variable| &variable["valueFrom"]))
    });
    let mut found = BTreeSet::new();
    for source in volumes.chain(variables) {
        for (kind, stem) in [("Secret", "secret"), ("ConfigMap", "configMap")] {
            for reference in ["", "Ref", "KeyRef"].map(|suffix| &source[format!("{stem}{suffix}")]) {
                let keys =
                    items(&reference["items"]).chain([reference]).filter_map(|item| item["key"].as_str());
                if let Some(name) = reference["name"].as_str().or(reference["secretName"].as_str()) {
                    found.insert((kind, name, keys.collect()));
                }
            }
        }
    }
    found
}

/// Takes the values of these objects' Secrets out of a text that came from a server or a pod's log.
pub fn scrub<'a>(text: &str, objects: impl Iterator<Item = &'a Object>) -> String {
    // A shorter value is an everyday word, which could be guessed from where it is hidden.
    const SHORTEST: usize = 4;
    let mut values = Vec::new();
    for secret in objects.filter(|object| kinds::is_secret(&object.id())) {
        for encoded in fields_of(&secret.value["data"]).filter_map(|(_, value)| value.as_str()) {
            let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            let decoded = str::from_utf8(&bytes).unwrap_or_default();
            values.extend(decoded.lines().map(str::trim).chain([encoded]).map(str::to_owned));
        }
    }
    values.retain(|value| value.len() >= SHORTEST);
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    crate::parse::redact::values(text, &values)
}
