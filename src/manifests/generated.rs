//! Keeps what a chart makes up, such as a password, from one render to the next.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::parse::object::text;
use crate::parse::yaml::field;

/// Where two renders differ, the `stored` value holds. Gives the places of those that it kept.
pub fn settle(first: &mut [Value], second: &[Value], stored: &[Value]) -> Vec<String> {
    let key = |object: &Value| {
        [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]].map(text)
    };
    // Of two that are called the same, the first is taken.
    let [second, stored] =
        [second, stored].map(|all| BTreeMap::from_iter(all.iter().rev().map(|object| (key(object), object))));
    let mut kept = Vec::new();
    for object in first {
        if let Some((again, before)) = second.get(&key(object)).zip(stored.get(&key(object))) {
            let name = format!("{} {}", text(&object["kind"]), text(&object["metadata"]["name"]));
            let fields = keep(object, again, before, "");
            kept.extend(fields.into_iter().map(|field| format!("{field} of {name}")));
        }
    }
    kept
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
            // A place in the list says nothing once items have come or gone.
            let is_as_long = before.len() == items.len();
            let mut labelled = BTreeMap::<_, Vec<_>>::new();
            before.iter().for_each(|item| labelled.entry(label(item)).or_default().push(item));
            let one = |(index, first): (usize, &mut Value)| {
                let twin = match label(first).filter(|own| label(&second[index]) == Some(own)) {
                    Some(own) => {
                        let is_namesake = |other: &&Value| label(other) == Some(own);
                        match labelled.get(&Some(own)).map(Vec::as_slice) {
                            Some([only]) => Some(*only),
                            _ => before.get(index).filter(is_namesake).filter(|_| is_as_long),
                        }
                    }
                    None => before.get(index).filter(|_| is_as_long),
                };
                keep(first, &second[index], twin.unwrap_or(&Value::Null), &format!("{at}[{index}]"))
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
