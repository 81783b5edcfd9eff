//! Checks the pieces of a pod that a Karmada resource embeds, against Kubernetes' own types.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::parse::checker::{Checker, Field};
use crate::parse::object::without_nulls;

/// Fields that hold a quantity, or a map of them.
const QUANTITIES: [&str; 4] = ["limits", "requests", "sizeLimit", "divisor"];
/// In the operator's schema, but newer than the types.
const NEWER: [&str; 1] = ["userAnnotations"];

pub fn check<T: DeserializeOwned + Serialize>(checker: &mut Checker, at: &Field, required: &[&str]) {
    let Some(value) = at.value else { return };
    if !value.is_object() {
        return checker.fields(at, &[], &[]);
    }
    for key in required {
        checker.require(&at.child(key));
    }
    let mut value = without_nulls(value);
    quote_quantities(&mut value, false);
    match serde_json::from_value::<T>(value).and_then(serde_json::to_value) {
        Ok(understood) => unknown_fields(checker, at, &understood),
        Err(error) => checker.wrong(at, format!("a field in here has an {error}")),
    }
}

/// `cpu: 1` is valid, but the types read only text.
fn quote_quantities(value: &mut Value, is_quantity: bool) {
    match value {
        Value::Number(number) if is_quantity => *value = number.to_string().into(),
        Value::Array(items) => {
            for item in items {
                quote_quantities(item, false);
            }
        }
        Value::Object(map) => {
            for (key, value) in map {
                quote_quantities(value, is_quantity || QUANTITIES.contains(&key.as_str()));
            }
        }
        _ => {}
    }
}

/// The types drop what they do not know, so that is what is missing after a round trip.
fn unknown_fields(checker: &mut Checker, at: &Field, understood: &Value) {
    for (key, child) in at.keys().into_iter().map(|key| (key, at.child(key))) {
        match understood.get(key) {
            Some(understood) => unknown_fields(checker, &child, understood),
            None if child.value.is_none() || NEWER.contains(&key) => {}
            None => checker.wrong(&child, "unknown field; `kubectl explain pod.spec` lists the known ones"),
        }
    }
    if at.json().is_array() {
        for (index, item) in checker.items(at).iter().enumerate() {
            unknown_fields(checker, item, &understood[index]);
        }
    }
}
