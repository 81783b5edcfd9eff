//! An API server's record of who manages which field.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::kinds::items;

/// A list whose items `managedFields` names by their keys, as in `k:{"name":"web"}`.
pub struct Keyed<'a> {
    list: &'a Value,
    /// For the names of some keys: where the first item with each of their values is.
    indexes: BTreeMap<Vec<String>, BTreeMap<String, usize>>,
}

impl<'a> Keyed<'a> {
    pub fn new(list: &'a Value) -> Self {
        Self { list, indexes: BTreeMap::new() }
    }

    /// Null if it has no such item.
    pub fn find(&mut self, keys: &Map<String, Value>) -> &'a Value {
        self.position(keys).map_or(&Value::Null, |at| &self.list[at])
    }

    pub fn position(&mut self, keys: &Map<String, Value>) -> Option<usize> {
        let index = self.indexes.entry(keys.keys().cloned().collect()).or_insert_with(|| {
            let mut index = BTreeMap::new();
            for (at, item) in items(self.list).enumerate() {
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
        spellings.filter_map(|values| index.get(&values).copied()).min()
    }
}
