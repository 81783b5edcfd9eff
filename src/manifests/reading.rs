//! Reads Kubernetes objects from a person's files, or from what Helm printed.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use super::kinds::{self, items};
use crate::model::components::ledger::MADE_BY;
use crate::model::components::part::{ISSUED, Object, ObjectId};
use crate::model::ids::{is_dns_label, is_object_name};
use crate::parse::checker::Mistake;
use crate::parse::file_error::SpecFileError;
use crate::parse::yaml;

/// Hooks for these would run at the wrong time, and some delete things.
const INSTALL_HOOKS: [&str; 4] = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SERVERS_OWN: [&str; 6] =
    ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"];

/// Which object it is, or the field that is wrong and why. No message quotes a Secret's value.
pub fn identify(value: &Value) -> Result<ObjectId, (&'static str, &'static str)> {
    let (object, metadata) = (Object::from(value.clone()), &value["metadata"]);
    let id = object.id();
    let version = object.api_version().split_once('/').map_or(object.api_version(), |(_, version)| version);
    let is_map_of_text = |map: &Value| {
        map.is_null()
            || map
                .as_object()
                .is_some_and(|map| map.values().all(|value| value.is_string() || value.is_null()))
    };
    let is_base64 = |value: &Value| {
        let text = value.as_str().unwrap_or_default();
        text.starts_with(ISSUED)
            || BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).is_ok()
    };
    let template = kinds::pod_spec(&id).map(|spec| value.pointer(spec).unwrap_or(&Value::Null));
    let is_container = |container: &Value| {
        let is_words = |words: &Value| {
            words.is_null() || words.as_array().is_some_and(|all| all.iter().all(Value::is_string))
        };
        container.is_object() && is_words(&container["args"]) && is_words(&container["command"])
    };
    let pod = &value["spec"]["template"]["metadata"];
    let faults = [
        (!value.is_object(), "kind", "expected a Kubernetes object, with apiVersion, kind and metadata"),
        (
            !is_dns_label(version) || !(id.group.is_empty() || is_object_name(&id.group)),
            "apiVersion",
            "expected a version such as v1 or apps/v1",
        ),
        (
            id.kind.is_empty() || !id.kind.chars().all(|c| c.is_ascii_alphanumeric()),
            "kind",
            "expected a kind, such as Deployment",
        ),
        (
            id.name.is_empty(),
            "metadata.name",
            "every object needs a name, as text; generateName cannot be applied twice",
        ),
        (
            [".", ".."].contains(&id.name.as_str())
                || id.name.contains(|c: char| c.is_control() || "/%".contains(c)),
            "metadata.name",
            "no object can have this name",
        ),
        (
            !(metadata["namespace"].is_null() || metadata["namespace"] == "" || is_dns_label(&id.namespace)),
            "metadata.namespace",
            "no namespace can have this name",
        ),
        (
            !is_map_of_text(&metadata["labels"]),
            "metadata.labels",
            "expected a map of text; put numbers in quotes",
        ),
        (
            !is_map_of_text(&metadata["annotations"]),
            "metadata.annotations",
            "expected a map of text; put numbers in quotes",
        ),
        (
            kinds::is_secret(&id) && !is_map_of_text(&value["stringData"]),
            "stringData",
            "expected a map of text; put numbers in quotes",
        ),
        (
            kinds::is_secret(&id)
                && !(is_map_of_text(&value["data"])
                    && value["data"].as_object().into_iter().flat_map(Map::values).all(is_base64)),
            "data",
            "expected a map of base64; plain text goes under stringData",
        ),
        (
            template.is_some_and(|spec| !spec["containers"].is_array())
                || (kinds::rolls(&id)
                    && !((pod.is_null() || pod.is_object()) && is_map_of_text(&pod["annotations"]))),
            "spec",
            "expected a pod template with containers",
        ),
        (
            template.is_some_and(|spec| {
                !items(&spec["containers"]).chain(items(&spec["initContainers"])).all(is_container)
            }),
            "spec",
            "each container is a map, whose command and args are lists of text; put numbers in quotes",
        ),
    ];
    faults.into_iter().find(|(is_wrong, ..)| *is_wrong).map_or(Ok(id), |(_, field, why)| Err((field, why)))
}

/// Every object in a file, with all its mistakes reported together. `whole` is the size of all the component's files.
pub fn parse(file: &str, bytes: &[u8], whole: usize) -> Result<Vec<Value>, SpecFileError> {
    let documents =
        yaml::manifests(bytes, whole).map_err(|error| SpecFileError::at(file, error.line, error.message))?;
    let (mut objects, mut mistakes) = (Vec::new(), Vec::new());
    for document in documents.iter().filter(|document| document.value != Value::Object(Map::new())) {
        let root = &document.value;
        let listed: Vec<(String, &Value)> = match root["kind"].as_str() {
            Some(kind) if kind.ends_with("List") && root["metadata"]["name"].is_null() => {
                items(&root["items"])
                    .enumerate()
                    .map(|(index, item)| (format!("items[{index}]"), item))
                    .collect()
            }
            _ => vec![(String::new(), root)],
        };
        for (place, value) in listed {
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

/// Whether Helm would have run it only for a test, a rollback or a deletion.
pub fn is_other_hook(object: &Value) -> bool {
    let hooks = object["metadata"]["annotations"]["helm.sh/hook"].as_str();
    hooks.is_some_and(|hooks| !hooks.split(',').any(|hook| INSTALL_HOOKS.contains(&hook.trim())))
}

/// An identified object as it is applied: without what only a server writes, and with a Secret's values all in `data`.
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
        let mut entries =
            |key| fields.remove(key).and_then(|map| map.as_object().cloned()).into_iter().flatten();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let encoded = entries("data")
            .map(|(key, value)| (key, text(&value).split_whitespace().collect::<String>().into()));
        let given =
            entries("stringData").map(|(key, value)| (key, BASE64_STANDARD.encode(text(&value)).into()));
        fields.insert("data".into(), encoded.chain(given).collect::<Map<_, _>>().into());
    }
    object
}

/// Without nulls, and with whole numbers spelt as an API server gives them back.
pub fn plain(value: &Value) -> Value {
    match value {
        Value::Object(map) => map
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.clone(), plain(value)))
            .collect(),
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Number(number) => match number
            .as_f64()
            .filter(|float| number.is_f64() && float.fract() == 0.0 && float.abs() < 9e15)
        {
            Some(whole) => (whole as i64).into(),
            None => value.clone(),
        },
        scalar => scalar.clone(),
    }
}
