//! Compares an object with what is live, over the fields that Quorate sets or used to set.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::complete::{REVISION, TO_BE_ISSUED};
use super::fields::{self, Both};
use super::kinds;
use super::reading::LAST_APPLIED;
use super::release::HELMS_OWN;
use crate::model::components::ledger::{Applied, MADE_BY};
use crate::model::components::part::{ISSUED, Object};
use crate::model::components::work::FieldChange;
use crate::model::ids::Digest;
use crate::parse::object::{fields_of, items, text};
use crate::parse::redact::HIDDEN;
use crate::parse::yaml::{field, flow};

/// What stands for a workload's new revision among its changed fields.
pub const RESTART: &str = "pods";

/// The object as an approver is shown it.
pub fn manifest(object: &Object) -> String {
    let mut object = object.clone();
    for value in kinds::secret_values(&mut object).filter(|value| !text(value).starts_with(ISSUED)) {
        *value = HIDDEN.into();
    }
    serde_saphyr::to_string(&object.value).unwrap_or_else(|_| object.value.to_string())
}

pub fn checksum(sent: &Value) -> Digest {
    Digest::of(sent.to_string().as_bytes())
}

/// From what was sent, and what the server answered.
pub fn applied(sent: &Value, stored: &Value) -> Applied {
    Applied { sent: checksum(sent), respelt: differences(sent, stored).iter().map(mark).collect() }
}

fn mark(difference: &Difference) -> String {
    checksum(&json!(difference)).short()
}

fn differences(wanted: &Value, live: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    set("", wanted, live, &mut found);
    for entry in items(&live["metadata"]["managedFields"]) {
        dropped("", &entry["fieldsV1"], fields::is_ours(entry), wanted, live, &mut found);
    }
    // A controller fills in an aggregated role's rules.
    let is_aggregated = wanted["aggregationRule"].is_object();
    let mut seen = BTreeSet::new();
    found.retain(|(field, ..)| !(field.ends_with(MADE_BY) || (is_aggregated && field.starts_with("rules"))));
    found.retain(|(field, _, to)| {
        to.is_some() || !HELMS_OWN.iter().any(|key| field.starts_with("metadata.") && field.ends_with(key))
    });
    found.retain(|(field, ..)| seen.insert(field.clone()));
    found
}

/// Items side by side: by name if they have names, or else by position if the lists are equally long.
fn pairs<'a>(wanted: &'a [Value], live: &'a [Value]) -> Option<Vec<(String, &'a Value, &'a Value)>> {
    let name = |item: &'a Value| item["name"].as_str();
    let names: BTreeSet<&str> = wanted.iter().filter_map(name).collect();
    if !wanted.is_empty() && names.len() == wanted.len() {
        let twins: BTreeMap<_, _> = live.iter().rev().map(|other| (name(other), other)).collect();
        let twin = |item| twins.get(&name(item)).copied().unwrap_or(&Value::Null);
        return Some(wanted.iter().map(|item| (text(&item["name"]), item, twin(item))).collect());
    }
    let by_position =
        wanted.iter().zip(live).zip(0..).map(|((wanted, live), at)| (format!("{at}"), wanted, live));
    (wanted.len() == live.len()).then(|| by_position.collect())
}

/// Without the differences that the server itself made at the `last` apply.
pub fn changes(wanted: &Object, live: &Value, last: Option<&Applied>) -> Vec<FieldChange> {
    let mut found = differences(&wanted.value, live);
    let respelt: BTreeSet<&String> = last.iter().flat_map(|last| &last.respelt).collect();
    found.retain(|difference| !respelt.contains(&mark(difference)));
    let is_secret = kinds::is_secret(&wanted.id());
    let describe = |(field, from, to): Difference| {
        if field.ends_with(REVISION) {
            return FieldChange { field: RESTART.into(), from: None, to: Some("start again".into()) };
        }
        // kubectl repeats a Secret's values in its annotation.
        let is_hidden = is_secret && (field.starts_with("data") || field.ends_with(LAST_APPLIED));
        let shown = |value: Value| match value {
            _ if value == TO_BE_ISSUED => TO_BE_ISSUED.to_owned(),
            _ if is_hidden => HIDDEN.to_owned(),
            _ if field.ends_with("caBundle") => "(a certificate)".to_owned(),
            _ => flow(&unstamped(&value)),
        };
        FieldChange { from: from.map(shown), to: to.map(shown), field }
    };
    found.into_iter().map(describe).collect()
}

/// [`changes`], where the fields that are left to another manager stay as they are.
pub fn planned(
    wanted: &Object,
    live: &Value,
    last: Option<&Applied>,
    scale: Option<&str>,
) -> Vec<FieldChange> {
    let Some(handover) = fields::handover(&wanted.value, live, scale) else {
        return changes(wanted, live, last);
    };
    let mut live = live.clone();
    live["metadata"]["managedFields"] = handover.record;
    let (from, to) = (Some("set by Quorate".to_owned()), Some("left as it is".to_owned()));
    let handed =
        handover.fields.into_iter().map(|field| FieldChange { field, from: from.clone(), to: to.clone() });
    changes(wanted, &live, last).into_iter().chain(handed).collect()
}

/// Without the revision checksum, which depends on a salt that a first plan does not know.
fn unstamped(value: &Value) -> Value {
    let kept = fields_of(value).filter(|(key, _)| *key != REVISION);
    if value.is_object() { kept.map(|(key, value)| (key, unstamped(value))).collect() } else { value.clone() }
}

/// A field's path, its live value, and its wanted one.
type Difference = (String, Option<Value>, Option<Value>);

fn set(path: &str, wanted: &Value, live: &Value, found: &mut Vec<Difference>) {
    match (wanted, live) {
        (Value::Object(fields), _)
            if live.is_object() || (live.is_null() && !fields.is_empty() && !path.ends_with(']')) =>
        {
            for (key, wanted) in fields {
                set(&field(path, key), wanted, &live[key], found);
            }
        }
        (Value::Array(items), Value::Array(others)) if let Some(pairs) = pairs(items, others) => {
            for (key, wanted, live) in pairs {
                set(&format!("{path}[{key}]"), wanted, live, found);
            }
        }
        // A server stores a quantity as text.
        _ if wanted == live || (wanted.is_number() && *live == *wanted.to_string()) => {}
        _ => found.push((path.to_owned(), (!live.is_null()).then(|| live.clone()), Some(wanted.clone()))),
    }
}

/// Finds what an apply would remove: the fields that Quorate manages and no longer wants, and the extra entries of a
/// list or a map that is replaced whole.
fn dropped(
    path: &str,
    owned: &Value,
    is_ours: bool,
    wanted: &Value,
    live: &Value,
    found: &mut Vec<Difference>,
) {
    let mut both = Both::new(wanted, live);
    for (key, below) in fields_of(owned) {
        let Some((path, wanted, live)) = both.below(path, key) else { continue };
        let is_whole = fields::is_whole(below);
        if wanted.is_null() && (is_whole || key.starts_with("k:")) {
            if is_ours && !live.is_null() {
                found.push((path, Some(live.clone()), None));
            }
        } else if is_whole && *wanted != json!({}) {
            surplus(&path, wanted, live, found);
        } else {
            dropped(&path, below, is_ours, wanted, live, found);
        }
    }
}

fn surplus(path: &str, wanted: &Value, live: &Value, found: &mut Vec<Difference>) {
    match (wanted, live) {
        (Value::Null, _) if !live.is_null() => found.push((path.to_owned(), Some(live.clone()), None)),
        (Value::Object(_), Value::Object(fields)) => {
            for (key, live) in fields {
                surplus(&field(path, key), &wanted[key], live, found);
            }
        }
        (Value::Array(items), Value::Array(others)) => {
            let Some(pairs) = pairs(others, items) else {
                return found.push((path.to_owned(), Some(live.clone()), Some(wanted.clone())));
            };
            for (key, live, wanted) in pairs {
                surplus(&format!("{path}[{key}]"), wanted, live, found);
            }
        }
        _ => {}
    }
}
