//! An object without the two lists that nothing reads, and that are most of a host's bytes.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::parse::yaml::visit_scalars;

/// Each field follows the name of its parent.
const UNREAD: [(&str, &str); 2] = [("metadata", "managedFields"), ("cpu", "flags")];

pub struct Pruned(pub Value);

impl<'de> Deserialize<'de> for Pruned {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Under("").deserialize(from).map(Self)
    }
}

/// Reads the value of the field of this name.
struct Under<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Under<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Under<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    visit_scalars!(Value, Value::from);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(Under("")).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = fields.next_key::<String>()? {
            if UNREAD.contains(&(self.0, &key)) {
                fields.next_value::<IgnoredAny>()?;
            } else {
                let value = fields.next_value_seed(Under(&key))?;
                object.insert(key, value);
            }
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_those_fields_go_and_a_label_of_the_same_name_stays() {
        let kept = json!({"metadata": {"labels": {"flags": "a", "managedFields": "b"}}, "cpu": {"count": [1, -1.5, null, true]}});
        let mut whole = kept.clone();
        whole["metadata"]["managedFields"] = json!([{}]);
        whole["cpu"]["flags"] = json!(["x"]);
        assert_eq!(serde_json::from_str::<super::Pruned>(&whole.to_string()).unwrap().0, kept);
    }
}
