//! The value of an extra flag.

use std::collections::BTreeMap;
use std::slice;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// One program's extra flags, by name.
pub type ProgramFlags = BTreeMap<String, FlagValue>;

/// Numbers and booleans are kept as the text that the program gets, so quoting one changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlagValue {
    text: String,
    /// `None` unless it was written as a list.
    items: Option<Vec<String>>,
}

impl FlagValue {
    /// A list has commas between its items.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn items(&self) -> &[String] {
        self.items.as_deref().unwrap_or(slice::from_ref(&self.text))
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}

impl Serialize for FlagValue {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.items {
            Some(items) => items.serialize(to),
            None => self.text.serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for FlagValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let read = match Value::deserialize(from)? {
            Value::Array(items) => {
                let items: Option<Vec<String>> = items.iter().map(scalar).collect();
                items.map(|items| Self { text: items.join(","), items: Some(items) })
            }
            one => scalar(&one).map(|text| Self { text, items: None }),
        };
        read.ok_or_else(|| D::Error::custom("expected text, a number, true or false, or a list of those"))
    }
}

/// The flags that founding, identity and addressing rest on.
const RESERVED: &str = "name data-dir wal-dir initial-cluster initial-cluster-state initial-cluster-token \
    initial-advertise-peer-urls force-new-cluster discovery discovery-srv listen-client-urls listen-peer-urls \
    advertise-client-urls advertise-address config config-file etcd-servers bind-address secure-port \
    service-cluster-ip-range cluster-cidr encryption-provider-config kubeconfig bootstrap-kubeconfig \
    hostname-override node-ip";

pub fn is_reserved(flag: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved == flag.replace('_', "-"))
}

/// These are the spellings that Go takes.
pub fn is_false(value: &str) -> bool {
    ["0", "f", "F", "false", "False", "FALSE"].contains(&value)
}
