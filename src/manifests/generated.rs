//! Keeps the values that a chart generates, such as a password, from one render to the next.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::ids::Digest;
use crate::parse::object::{namespace_and_name, text};
use crate::parse::yaml::field;

/// Where two renders differ, the `stored` value is kept. Returns the paths of the values that it kept.
pub fn settle(first: &mut [Value], second: &[Value], stored: &[Value]) -> Vec<String> {
    let key = |object: &Value| (text(&object["kind"]), namespace_and_name(object));
    // Of two objects with the same name, the first is used.
    let [second, stored] =
        [second, stored].map(|all| BTreeMap::from_iter(all.iter().rev().map(|object| (key(object), object))));
    let mut kept = Vec::new();
    for object in first {
        if let Some((again, before)) = second.get(&key(object)).zip(stored.get(&key(object))) {
            let (kind, (_, name)) = key(object);
            let fields = keep(object, again, before, "");
            kept.extend(fields.iter().map(|field| format!("{field} of {kind} {name}")));
        }
    }
    kept
}

/// A checksum of what two renders have in common.
pub fn fingerprint(first: &[Value], second: &[Value]) -> Digest {
    Digest::of(common(&first.into(), &second.into()).to_string().as_bytes())
}

fn common(first: &Value, second: &Value) -> Value {
    match (first, second) {
        _ if first == second => first.clone(),
        (Value::Object(fields), Value::Object(others)) if fields.keys().eq(others.keys()) => {
            fields.iter().map(|(key, first)| (key, common(first, &second[key]))).collect()
        }
        (Value::Array(items), Value::Array(others)) => {
            items.iter().zip(others).map(|(a, b)| common(a, b)).collect()
        }
        _ => Value::Null,
    }
}

fn keep(first: &mut Value, second: &Value, stored: &Value, at: &str) -> Vec<String> {
    match first {
        _ if first == second => Vec::new(),
        Value::Object(fields) => {
            let each = fields.iter_mut();
            each.flat_map(|(key, first)| keep(first, &second[key], &stored[key], &field(at, key))).collect()
        }
        Value::Array(items) => {
            let before = stored.as_array().map_or(&[][..], Vec::as_slice);
            let is_as_long = before.len() == items.len();
            let mut labelled = BTreeMap::<_, Vec<_>>::new();
            for item in before {
                labelled.entry(label(item)).or_default().push(item);
            }
            let one = |(index, first): (usize, &mut Value)| {
                // A position in the list means nothing once items have been added or removed.
                let by_position = if is_as_long { &before[index] } else { &Value::Null };
                let own = label(first).filter(|own| label(&second[index]) == Some(own));
                let twin = match labelled.get(&own).map(Vec::as_slice) {
                    Some([only]) if own.is_some() => *only,
                    _ if own.is_none() || label(by_position) == own => by_position,
                    _ => &Value::Null,
                };
                keep(first, &second[index], twin, &format!("{at}[{index}]"))
            };
            items.iter_mut().enumerate().flat_map(one).collect()
        }
        _ if stored.is_string() => {
            *first = stored.clone();
            vec![at.to_owned()]
        }
        _ => Vec::new(),
    }
}

/// What tells an item of a list from the others: its name, or the flag that it sets.
fn label(item: &Value) -> Option<&str> {
    item["name"].as_str().or_else(|| Some(item.as_str()?.split_once('=')?.0))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_made_up_value_follows_its_item_when_others_are_put_before_it() {
        let pod = |secret: &str, is_newer: bool| {
            let env =
                [json!({"name": "LEVEL", "value": "info"}), json!({"name": "PASSWORD", "value": secret})];
            let (args, words) = (["-v=1".to_owned(), format!("--token={secret}")], ["run", secret]);
            let from = usize::from(!is_newer);
            json!({"kind": "Pod", "metadata": {"name": "web"}, "env": env[from..], "args": args[from..], "words": words[from..]})
        };
        for was_newer in [false, true] {
            let mut first = [pod("one", !was_newer)];
            let mut kept = settle(&mut first, &[pod("two", !was_newer)], &[pod("old", was_newer)]);
            let mut expected = pod("old", !was_newer);
            // Nothing says which of these it was, and another's value would be worse than a new one.
            expected["words"] = pod("one", !was_newer)["words"].clone();
            assert_eq!(first, [expected]);
            let at = usize::from(!was_newer);
            kept.sort();
            assert_eq!(kept, [format!("args[{at}] of Pod web"), format!("env[{at}].value of Pod web")]);
        }
    }
}
