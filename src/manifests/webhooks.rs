//! The changes to a webhook configuration that must come first, since the live one could refuse everything else.

use serde_json::Value;

use crate::model::components::work::FieldChange;
use crate::parse::object::{items, remove_field, text};

/// The fields that decide whether a webhook is called, and whether its silence refuses a request.
const SCOPE: [&str; 5] = ["failurePolicy", "rules", "namespaceSelector", "objectSelector", "matchConditions"];

fn fails_closed(webhook: &Value) -> bool {
    webhook["failurePolicy"] != "Ignore"
}

pub fn can_block(live: &Value) -> bool {
    items(&live["webhooks"]).any(fails_closed)
}

/// The live webhooks, with only those of the planned `changes` that remove a fail-closed one or change its scope.
/// A new webhook, address or CA has to wait for its pods. `None` if there is no such change.
pub fn relaxed(live: &Value, wanted: &Value, changes: &[FieldChange]) -> Option<Vec<Value>> {
    let relax = |webhook: &Value| {
        let (path, mut webhook) = (format!("webhooks[{}]", text(&webhook["name"])), webhook.clone());
        if !fails_closed(&webhook) {
            return Some(webhook);
        }
        let Some(wanted) = items(&wanted["webhooks"]).find(|other| other["name"] == webhook["name"]) else {
            return changes.iter().all(|change| change.field != path).then_some(webhook);
        };
        for key in SCOPE {
            match &wanted[key] {
                _ if !changes.iter().any(|change| change.field.starts_with(&format!("{path}.{key}"))) => {}
                Value::Null => remove_field(&mut webhook, key),
                value => webhook[key] = value.clone(),
            }
        }
        Some(webhook)
    };
    let relaxed = Vec::from_iter(items(&live["webhooks"]).filter_map(relax));
    (!relaxed.iter().eq(items(&live["webhooks"]))).then_some(relaxed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_can_unblock_goes_first() {
        let hook =
            |name, policy, url| json!({"name": name, "failurePolicy": policy, "clientConfig": {"url": url}});
        let live = json!({"webhooks": [hook("eased", "Fail", "old"), hook("gone", "Fail", "old"), hook("theirs", "Fail", "old"), hook("tightened", "Ignore", "old")]});
        let wanted = json!({"webhooks": [hook("eased", "Ignore", "new"), hook("tightened", "Fail", "old"), hook("added", "Fail", "new")]});
        let fields = [
            "[eased].failurePolicy",
            "[gone]",
            "[eased].clientConfig.url",
            "[tightened].failurePolicy",
            "[added]",
        ];
        let changes =
            fields.map(|field| FieldChange { field: format!("webhooks{field}"), from: None, to: None });
        let expected = vec![
            hook("eased", "Ignore", "old"),
            hook("theirs", "Fail", "old"),
            hook("tightened", "Ignore", "old"),
        ];
        assert_eq!(relaxed(&live, &wanted, &changes), Some(expected));
        assert_eq!(relaxed(&live, &wanted, &changes[2..]), None);
    }
}
