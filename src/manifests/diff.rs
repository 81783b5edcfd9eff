//! Compares an object with what is live, over the fields that Quorate sets or used to set.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::complete::{REVISION, TO_BE_ISSUED};
use super::fields::{self, Both};
use super::kinds::{self, items};
use super::reading::LAST_APPLIED;
use crate::model::components::ledger::{Applied, MADE_BY};
use crate::model::components::part::{ISSUED, Object};
use crate::model::components::work::FieldChange;
use crate::model::ids::Digest;
use crate::parse::yaml::{field, flow};

const HIDDEN: &str = "(hidden)";

/// The object as an approver is shown it.
pub fn manifest(object: &Object) -> String {
    let mut value = object.value.clone();
    if kinds::is_secret(&object.id()) {
        let entries = value.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten();
        for (_, value) in
            entries.filter(|(_, value)| !value.as_str().is_some_and(|text| text.starts_with(ISSUED)))
        {
            *value = HIDDEN.into();
        }
    }
    serde_saphyr::to_string(&value).unwrap_or_else(|_| value.to_string())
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
    found.retain(|(field, ..)| {
        !(field.ends_with(MADE_BY) || (is_aggregated && field.starts_with("rules")))
            && seen.insert(field.clone())
    });
    found
}

/// Items side by side: by name where they have names, else by place if there are as many.
fn pairs<'a>(wanted: &'a [Value], live: &'a [Value]) -> Option<Vec<(String, &'a Value, &'a Value)>> {
    let name = |item: &'a Value| item["name"].as_str();
    let names: BTreeSet<&str> = wanted.iter().filter_map(name).collect();
    if !wanted.is_empty() && names.len() == wanted.len() {
        let twins: BTreeMap<_, _> = live.iter().rev().map(|other| (name(other), other)).collect();
        let twin = |item| twins.get(&name(item)).copied().unwrap_or(&Value::Null);
        return Some(
            wanted.iter().map(|item| (name(item).unwrap_or_default().to_owned(), item, twin(item))).collect(),
        );
    }
    let by_place =
        wanted.iter().zip(live).enumerate().map(|(index, (wanted, live))| (index.to_string(), wanted, live));
    (wanted.len() == live.len()).then(|| by_place.collect())
}

/// Without the differences that the server itself made at the `last` apply.
pub fn changes(wanted: &Object, live: &Value, last: Option<&Applied>) -> Vec<FieldChange> {
    let mut found = differences(&wanted.value, live);
    let respelt: BTreeSet<&String> = last.iter().flat_map(|last| &last.respelt).collect();
    found.retain(|difference| !respelt.contains(&mark(difference)));
    let is_secret = kinds::is_secret(&wanted.id());
    let describe = |(field, from, to): Difference| {
        let shown = |value: Option<Value>| {
            value.map(|value| match () {
                () if value == TO_BE_ISSUED => TO_BE_ISSUED.to_owned(),
                () if is_secret && field.starts_with("data") => HIDDEN.to_owned(),
                // kubectl repeats the values there.
                () if is_secret && field.ends_with(LAST_APPLIED) => HIDDEN.to_owned(),
                () if field.ends_with("caBundle") => "(a certificate)".to_owned(),
                () => flow(&unstamped(value)),
            })
        };
        match field.ends_with(REVISION) {
            true => FieldChange { field: "pods".into(), from: None, to: Some("start again".into()) },
            false => FieldChange { from: shown(from), to: shown(to), field },
        }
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

/// The stamp rests on a salt that a first plan does not know.
fn unstamped(mut value: Value) -> Value {
    if let Some(map) = value.as_object_mut() {
        *map = std::mem::take(map)
            .into_iter()
            .filter(|(key, _)| key != REVISION)
            .map(|(key, value)| (key, unstamped(value)))
            .collect();
    }
    value
}

type Difference = (String, Option<Value>, Option<Value>);

fn set(path: &str, wanted: &Value, live: &Value, found: &mut Vec<Difference>) {
    match (wanted, live) {
        (Value::Object(fields), _)
            if live.is_object() || (live.is_null() && !fields.is_empty() && !path.ends_with(']')) =>
        {
            fields.iter().for_each(|(key, wanted)| set(&field(path, key), wanted, &live[key], found));
        }
        (Value::Array(items), Value::Array(others)) if let Some(pairs) = pairs(items, others) => {
            pairs
                .into_iter()
                .for_each(|(key, wanted, live)| set(&format!("{path}[{key}]"), wanted, live, found));
        }
        // A server makes text of a quantity.
        _ if wanted == live || (wanted.is_number() && *live == *wanted.to_string()) => {}
        _ => found.push((
            path.to_owned(),
            Some(live.clone()).filter(|live| !live.is_null()),
            Some(wanted.clone()),
        )),
    }
}

/// What is live and would go: the fields that the server has down as Quorate's and that are no longer wanted, and all that
/// is more in a list or a map that is replaced whole.
fn dropped(
    path: &str,
    owned: &Value,
    is_ours: bool,
    wanted: &Value,
    live: &Value,
    found: &mut Vec<Difference>,
) {
    let mut both = Both::new(wanted, live);
    for (key, below) in owned.as_object().into_iter().flatten() {
        let Some((path, wanted, live)) = both.below(path, key) else { continue };
        let is_whole = fields::is_whole(below);
        if wanted.is_null() && (is_whole || key.starts_with("k:")) {
            found.extend((is_ours && !live.is_null()).then(|| (path, Some(live.clone()), None)));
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
            fields.iter().for_each(|(key, live)| surplus(&field(path, key), &wanted[key], live, found));
        }
        (Value::Array(items), Value::Array(others)) => match pairs(others, items) {
            Some(pairs) => pairs
                .into_iter()
                .for_each(|(key, live, wanted)| surplus(&format!("{path}[{key}]"), wanted, live, found)),
            None => found.push((path.to_owned(), Some(live.clone()), Some(wanted.clone()))),
        },
        _ => {}
    }
}
