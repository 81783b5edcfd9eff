//! What every stored Kubernetes object has, and the names that Quorate puts on its own.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use crate::model::ids::Uid;

pub const API_VERSION: &str = "quorate.dev/v1alpha1";

/// On an object from a state export: the UID that it first had, which disks, claims and Secrets still name.
pub const ORIGINAL_UID: &str = "quorate.dev/original-uid";

/// A stored object that this version cannot make sense of. It is left alone.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{what} cannot be read: {cause}. If a newer Quorate wrote it, use that version")]
pub struct Unreadable {
    pub what: String,
    pub cause: String,
}

/// A string field, or nothing.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn namespace_and_name(object: &Value) -> (String, String) {
    (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// The identity of a host or a cluster, which outlasts a move to another API.
pub fn uid(object: &Value) -> Uid {
    let metadata = &object["metadata"];
    let original = metadata["annotations"][ORIGINAL_UID].as_str().filter(|uid| !uid.is_empty());
    Uid(original.map_or_else(|| text(&metadata["uid"]), str::to_owned))
}

pub fn resource_version(object: &Value) -> String {
    text(&object["metadata"]["resourceVersion"])
}

/// One entry. In a file it may be plain, or base64 broken over lines.
pub fn entry(secret: &Value, key: &str) -> Option<Vec<u8>> {
    match secret["stringData"][key].as_str() {
        Some(plain) => Some(plain.into()),
        None => {
            BASE64_STANDARD.decode(secret["data"][key].as_str()?.split_whitespace().collect::<String>()).ok()
        }
    }
}

pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(map) => {
            let present = map.iter().filter(|(_, value)| !value.is_null());
            present.map(|(key, value)| (key.clone(), without_nulls(value))).collect::<Map<_, _>>().into()
        }
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        scalar => scalar.clone(),
    }
}
