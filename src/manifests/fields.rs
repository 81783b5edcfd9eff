//! An API server's record of who manages which field.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::release;

use crate::model::components::ledger::MADE_BY;
use crate::parse::object::{items, keys_of};
use crate::parse::yaml::{field, flow};

/// The API server's name for whoever applied a field.
pub const MANAGER: &str = "quorate";

pub fn is_ours(entry: &Value) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

/// Helm's name there.
pub const HELM: &str = "helm";

/// The `managedFields` of `live`, with all that Helm and Quorate have set as one apply by `manager`.
/// Without server-side apply, Helm also manages the server's defaults. Only what its `manifest` has is taken of those.
pub fn united(live: &Value, manifest: &Value, manager: &str) -> Value {
    let is_either =
        |entry: &&Value| is_ours(entry) || (entry["manager"] == HELM && entry["subresource"].is_null());
    let (either, others): (Vec<_>, Vec<_>) = items(&live["metadata"]["managedFields"]).partition(is_either);
    let mut fields = json!({});
    for entry in &either {
        let mut own = entry["fieldsV1"].clone();
        if entry["operation"] != "Apply" {
            restrict(&mut own, manifest);
        }
        release::merge(&mut fields, &own);
    }
    let united = either.first().map(|first| {
        json!({"manager": manager, "operation": "Apply", "apiVersion": first["apiVersion"], "time": first["time"], "fieldsType": "FieldsV1", "fieldsV1": fields})
    });
    united.into_iter().chain(others.into_iter().cloned()).collect()
}

/// Whether two `managedFields` have the same entries.
pub fn is_same_record(one: &Value, other: &Value) -> bool {
    items(one).count() == items(other).count() && items(one).all(|entry| items(other).any(|it| it == entry))
}

fn restrict(owned: &mut Value, manifest: &Value) {
    let (Some(owned), mut both) = (owned.as_object_mut(), Both::new(manifest, manifest)) else { return };
    owned.retain(|key, below| match both.below("", key) {
        Some((_, given, _)) => {
            restrict(below, given);
            !given.is_null()
        }
        None => true,
    });
}

/// Fields that are no longer wanted, and must keep their values all the same. An apply would remove or reset them.
pub struct Handover {
    pub fields: Vec<String>,
    /// The object's `managedFields`, in which they are no longer Quorate's.
    pub record: Value,
}

/// The fields that are left to another manager: one that shares them already, whatever scales the object, an injector
/// of CA bundles, or the controller that aggregates roles. `scale` is the kind's own name for its replicas.
pub fn handover(wanted: &Value, live: &Value, scale: Option<&str>) -> Option<Handover> {
    let has_injector = keys_of(&wanted["metadata"]["annotations"]).any(|key| key.contains("/inject-"));
    let mut walk = Walk { left: vec![scale.unwrap_or("spec.replicas")], has_injector, fields: Vec::new() };
    if wanted["aggregationRule"].is_object() {
        walk.left.push("rules");
    }
    let before = &live["metadata"]["managedFields"];
    let others = Vec::from_iter(items(before).filter(|entry| !is_ours(entry)).map(|it| &it["fieldsV1"]));
    let mut record = before.clone();
    let ours = record.as_array_mut()?.iter_mut().find(|entry| is_ours(entry))?;
    walk.release("", ours.get_mut("fieldsV1")?, &others, wanted, live);
    (!walk.fields.is_empty()).then_some(Handover { fields: walk.fields, record })
}

struct Walk<'a> {
    left: Vec<&'a str>,
    has_injector: bool,
    fields: Vec<String>,
}

impl Walk<'_> {
    fn release(&mut self, path: &str, owned: &mut Value, others: &[&Value], wanted: &Value, live: &Value) {
        let Some(owned) = owned.as_object_mut() else { return };
        // A map that is no longer wanted is removed whole, as long as Quorate manages any of it.
        let map_stays = !wanted.is_null() || owned.len() == 1;
        let mut both = Both::new(wanted, live);
        owned.retain(|key, below| {
            let Some((path, wanted, live)) = both.below(path, key) else { return true };
            let others: Vec<_> = others.iter().filter_map(|theirs| theirs.get(key)).collect();
            if !is_whole(below) {
                if !(wanted.is_null() && key.starts_with("k:")) {
                    self.release(&path, below, &others, wanted, live);
                }
                return !is_whole(below);
            }
            let is_left = self.left.contains(&path.as_str()) || (self.has_injector && key == "f:caBundle");
            let is_dropped = wanted.is_null() && !live.is_null() && !path.ends_with(MADE_BY);
            let is_handed = is_dropped && (!others.is_empty() || (is_left && map_stays));
            self.fields.extend(is_handed.then_some(path));
            !is_handed
        });
    }
}

/// Whether a field is managed as one value.
pub fn is_whole(owned: &Value) -> bool {
    owned.as_object().is_none_or(Map::is_empty)
}

/// One place in an object, as it is wanted and as it is live.
pub struct Both<'a> {
    wanted: Keyed<'a>,
    live: Keyed<'a>,
}

impl<'a> Both<'a> {
    pub fn new(wanted: &'a Value, live: &'a Value) -> Self {
        let [wanted, live] = [wanted, live].map(|value| Keyed { value, indexes: BTreeMap::new() });
        Self { wanted, live }
    }

    /// The path of the field or item that a key of `managedFields` names, what is wanted there, and what is live.
    pub fn below(&mut self, path: &str, key: &str) -> Option<(String, &'a Value, &'a Value)> {
        match key.split_once(':')? {
            ("f", name) => Some((field(path, name), &self.wanted.value[name], &self.live.value[name])),
            ("k", keys) => {
                let keys: Map<String, Value> = serde_json::from_str(keys).unwrap_or_default();
                let path = format!("{path}[{}]", keys.values().map(flow).collect::<Vec<_>>().join(" "));
                Some((path, self.wanted.find(&keys), self.live.find(&keys)))
            }
            _ => None,
        }
    }
}

/// A list whose items `managedFields` names by their keys, as in `k:{"name":"web"}`.
struct Keyed<'a> {
    value: &'a Value,
    /// For the names of some keys: where the first item with each of their values is.
    indexes: BTreeMap<Vec<String>, BTreeMap<String, usize>>,
}

impl<'a> Keyed<'a> {
    /// Null if it has no such item.
    fn find(&mut self, keys: &Map<String, Value>) -> &'a Value {
        let index = self.indexes.entry(keys.keys().cloned().collect()).or_insert_with(|| {
            let mut index = BTreeMap::new();
            for (at, item) in items(self.value).enumerate() {
                let values: Value = keys.keys().map(|key| item[key].clone()).collect();
                index.entry(values.to_string()).or_insert(at);
            }
            index
        });
        // A key that the server filled in, such as a port's protocol, need not be given.
        let spellings = (0..1_u32 << keys.len().min(4)).map(|left_out| {
            let given = keys.values().zip(0..).map(|(value, bit)| {
                if bit < 4 && left_out >> bit & 1 == 1 { Value::Null } else { value.clone() }
            });
            given.collect::<Value>().to_string()
        });
        let first = spellings.filter_map(|values| index.get(&values).copied()).min();
        first.map_or(&Value::Null, |at| &self.value[at])
    }
}
