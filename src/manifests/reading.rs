//! Reads Kubernetes objects from a person's files, or from what Helm printed.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use super::{kinds, release};
use crate::model::components::ledger::MADE_BY;
use crate::model::components::part::{ISSUED, Object, ObjectId};
use crate::model::ids::{is_dns_label, is_object_name};
use crate::parse::checker::Mistake;
use crate::parse::file_error::SpecFileError;
use crate::parse::object::{fields_of, from_base64, items, non_null, text};
use crate::parse::yaml;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SERVERS_OWN: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];
const QUOTE_NUMBERS: &str = "expected a map of text; put numbers in quotes";

fn is_map_of_text(map: &Value) -> bool {
    (map.is_null() || map.is_object()) && fields_of(map).all(|(_, it)| it.is_string() || it.is_null())
}

fn is_container(container: &Value) -> bool {
    let is_words =
        |words: &Value| words.is_null() || (words.is_array() && items(words).all(Value::is_string));
    container.is_object() && is_words(&container["args"]) && is_words(&container["command"])
}

/// Which object it is, or the field that is wrong and why. No message quotes a Secret's value.
pub fn identify(value: &Value) -> Result<ObjectId, (&'static str, &'static str)> {
    let (object, metadata) = (Object::from(value.clone()), &value["metadata"]);
    let id = object.id();
    let require = |is_valid, field, why| if is_valid { Ok(()) } else { Err((field, why)) };
    require(value.is_object(), "kind", "expected a Kubernetes object, with apiVersion, kind and metadata")?;
    let version = object.api_version().split_once('/').map_or(object.api_version(), |(_, version)| version);
    let is_version = is_dns_label(version) && (id.group.is_empty() || is_object_name(&id.group));
    require(is_version, "apiVersion", "expected a version such as v1 or apps/v1")?;
    let is_kind = !id.kind.is_empty() && id.kind.chars().all(|c| c.is_ascii_alphanumeric());
    require(is_kind, "kind", "expected a kind, such as Deployment")?;

    let unnamed = "every object needs a name, as text; generateName cannot be applied twice";
    let is_named_by_helm = release::is_hook(value) && !metadata["annotations"][release::TEMPLATE].is_null();
    require(!id.name.is_empty() || is_named_by_helm, "metadata.name", unnamed)?;
    let has_odd_character = id.name.contains(|c: char| c.is_control() || "/%".contains(c));
    let fits_a_path = !has_odd_character && id.name != "." && id.name != "..";
    require(fits_a_path, "metadata.name", "no object can have this name")?;
    let is_namespace =
        metadata["namespace"].is_null() || metadata["namespace"] == "" || is_dns_label(&id.namespace);
    require(is_namespace, "metadata.namespace", "no namespace can have this name")?;
    require(is_map_of_text(&metadata["labels"]), "metadata.labels", QUOTE_NUMBERS)?;
    require(is_map_of_text(&metadata["annotations"]), "metadata.annotations", QUOTE_NUMBERS)?;

    if kinds::is_secret(&id) {
        require(is_map_of_text(&value["stringData"]), "stringData", QUOTE_NUMBERS)?;
        let is_base64 = |text: String| text.starts_with(ISSUED) || from_base64(&text).is_some();
        let is_data =
            is_map_of_text(&value["data"]) && fields_of(&value["data"]).all(|(_, it)| is_base64(text(it)));
        require(is_data, "data", "expected a map of base64; plain text goes under stringData")?;
    }
    if let Some(pointer) = kinds::pod_spec(&id) {
        let (spec, pod) =
            (value.pointer(pointer).unwrap_or(&Value::Null), &value["spec"]["template"]["metadata"]);
        let takes_annotations = (pod.is_null() || pod.is_object()) && is_map_of_text(&pod["annotations"]);
        let is_template = spec["containers"].is_array() && (takes_annotations || !kinds::rolls(&id));
        require(is_template, "spec", "expected a pod template with containers")?;
        let why = "each container is a map, whose command and args are lists of text; put numbers in quotes";
        let mut containers = items(&spec["containers"]).chain(items(&spec["initContainers"]));
        require(containers.all(is_container), "spec", why)?;
    }
    Ok(id)
}

/// The document's object, or the items of a List, each with its place.
pub fn listed(document: &yaml::Document) -> Vec<(String, &Value)> {
    match &document.value {
        root if *root == Value::Object(Map::new()) => Vec::new(),
        root if text(&root["kind"]).ends_with("List") && root["metadata"]["name"].is_null() => {
            items(&root["items"]).enumerate().map(|(at, item)| (format!("items[{at}]"), item)).collect()
        }
        root => vec![(String::new(), root)],
    }
}

/// Every object in a file, with all its mistakes reported together. `whole` is the size of all the component's files.
pub fn parse(file: &str, bytes: &[u8], whole: usize) -> Result<Vec<Value>, SpecFileError> {
    let documents = yaml::manifests(bytes, whole).map_err(|error| error.in_file(file))?;
    let (mut objects, mut mistakes) = (Vec::new(), Vec::new());
    for document in &documents {
        for (place, value) in listed(document) {
            match identify(value) {
                Ok(_) => objects.push(tidy(value)),
                Err((field, why)) => {
                    let mistake = Mistake { field: yaml::field(&place, field), message: why.to_owned() };
                    mistakes.push((Some(document.line(&mistake.field)), mistake.to_string()));
                }
            }
        }
    }
    if mistakes.is_empty() { Ok(objects) } else { Err(SpecFileError::listing(file, mistakes)) }
}

/// An identified object as it is applied: without the fields that a server writes, and with a Secret's values all in `data`.
pub fn tidy(value: &Value) -> Value {
    let mut object = plain(value);
    let is_secret = kinds::is_secret(&Object::from(object.clone()).id());
    let Some(fields) = object.as_object_mut() else { return object };
    fields.remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|key, _| !SERVERS_OWN.contains(&key.as_str()));
        // It repeats the object, a Secret's values too.
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(LAST_APPLIED);
            // In an export from another cluster, it would let an object that Quorate did not make be deleted.
            annotations.remove(MADE_BY);
        }
    }
    if is_secret {
        let [data, given] = ["data", "stringData"].map(|key| fields.remove(key).unwrap_or_default());
        let data =
            fields_of(&data).map(|(key, value)| (key, text(value).split_whitespace().collect::<String>()));
        let given = fields_of(&given).map(|(key, value)| (key, BASE64_STANDARD.encode(text(value))));
        fields.insert("data".into(), data.chain(given).collect());
    }
    object
}

/// Without nulls, and with whole numbers written as an API server returns them.
pub fn plain(value: &Value) -> Value {
    let is_whole = |float: f64| value.is_f64() && float.fract() == 0.0 && float.abs() < 9e15;
    match (value, value.as_f64()) {
        (Value::Object(_), _) => non_null(value).map(|(key, value)| (key, plain(value))).collect(),
        (Value::Array(items), _) => items.iter().map(plain).collect(),
        (_, Some(float)) if is_whole(float) => (float as i64).into(),
        _ => value.clone(),
    }
}
