//! What every stored Kubernetes object has, and the names that Quorate puts on its own.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::ids::Uid;

pub const API_VERSION: &str = "quorate.dev/v1alpha1";

/// On an object from a state export: the UID that it first had, which disks, claims and Secrets still name.
pub const ORIGINAL_UID: &str = "quorate.dev/original-uid";

/// A stored object that this version cannot parse. It is left alone.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{what} cannot be read: {cause}. If a newer Quorate wrote it, use that version")]
pub struct Unreadable {
    pub what: String,
    pub cause: String,
}

/// One of Kubernetes' own kinds, as its type. The error leaves out the parser's words, which could quote a secret.
pub fn typed<T: k8s_openapi::Resource + DeserializeOwned>(object: &Value) -> Result<T, Unreadable> {
    let cause = "it does not match Kubernetes' schema";
    T::deserialize(object)
        .map_err(|_| Unreadable { what: format!("{} {}", T::KIND, name_of(object)), cause: cause.into() })
}

/// The metadata of a new object, with at most one label.
pub fn metadata(name: &str, label: Option<(&str, &str)>) -> ObjectMeta {
    let labels = label.map(|(key, value)| [(key.into(), value.into())].into());
    ObjectMeta { name: Some(name.into()), labels, ..ObjectMeta::default() }
}

/// Empty unless the value is a string. Those below are as lenient about lists and maps.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn non_empty(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn texts(list: &Value) -> impl Iterator<Item = String> {
    items(list).filter_map(Value::as_str).map(str::to_owned)
}

pub fn fields_of(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn keys_of(map: &Value) -> impl Iterator<Item = &String> {
    fields_of(map).map(|(key, _)| key)
}

pub fn non_null(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    fields_of(map).filter(|(_, value)| !value.is_null())
}

pub fn remove_field(map: &mut Value, key: &str) {
    map.as_object_mut().and_then(|map| map.remove(key));
}

pub fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub fn namespace_and_name(object: &Value) -> (String, String) {
    (text(&object["metadata"]["namespace"]), name_of(object))
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The identity of a host or a cluster, which outlasts a move to another API.
pub fn uid(object: &Value) -> Uid {
    let metadata = &object["metadata"];
    Uid(non_empty(&metadata["annotations"][ORIGINAL_UID]).unwrap_or_else(|| text(&metadata["uid"])))
}

pub fn resource_version(object: &Value) -> String {
    text(&object["metadata"]["resourceVersion"])
}

/// In a file, base64 may be broken over lines.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(String::from_iter(text.split_whitespace())).ok()
}

/// One entry of a Secret, from an API or from a file.
pub fn entry(secret: &Value, key: &str) -> Option<Vec<u8>> {
    secret["stringData"][key].as_str().map(Vec::from).or_else(|| from_base64(secret["data"][key].as_str()?))
}

pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(_) => non_null(value).map(|(key, value)| (key, without_nulls(value))).collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}
