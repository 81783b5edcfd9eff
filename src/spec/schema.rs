//! A JSON Schema for editors, made from the CRDs so that the two cannot differ.

use serde_json::{Value, json};

use crate::parse::object::API_VERSION;

/// The kinds that people write.
const WRITTEN: [&str; 2] = ["QuorateCluster", "QuorateComponents"];

pub fn of(crds: &[Value]) -> Value {
    let case = |crd: &Value| {
        let kind = crd["spec"]["names"]["kind"].as_str().filter(|kind| WRITTEN.contains(kind))?;
        let mut schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
        tighten(&mut schema["properties"]["spec"]);
        Some(json!({"if": {"properties": {"kind": {"const": kind}}}, "then": schema}))
    };
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Quorate",
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": {"apiVersion": {"const": API_VERSION}, "kind": {"enum": WRITTEN}},
        "allOf": Vec::from_iter(crds.iter().filter_map(case)),
    })
}

/// An API server drops a field that it does not know. An editor should underline it.
fn tighten(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    if schema.remove("x-kubernetes-int-or-string").is_some() {
        schema.insert("type".into(), json!(["integer", "string"]));
    }
    schema.remove("x-kubernetes-preserve-unknown-fields");
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(tighten);
        schema.insert("additionalProperties".into(), false.into());
    }
    schema.get_mut("items").into_iter().for_each(tighten);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::parse::yaml;
    use crate::spec;

    /// `within` puts a value where `schema` applies. The parser lists its fields when it meets a strange one.
    fn compare(schema: &Value, within: &dyn Fn(Value) -> Value) -> usize {
        let Some(fields) = schema["properties"].as_object() else { return 0 };
        assert_eq!(schema["additionalProperties"], false);
        let mistakes = spec::parse(&within(json!({"zzzzzzzzzzzz": 1}))).unwrap_err();
        let known = mistakes.iter().find_map(|mistake| mistake.message.split_once("the fields here are "));
        assert_eq!(
            BTreeSet::from_iter(known.unwrap().1.split(", ")),
            BTreeSet::from_iter(fields.keys().map(String::as_str))
        );
        let each = fields.iter().map(|(name, field)| match field.get("items") {
            Some(item) => compare(item, &|value| within(json!({name: [value]}))),
            None => compare(field, &|value| within(json!({name: value}))),
        });
        1 + each.sum::<usize>()
    }

    #[test]
    fn the_schema_and_the_parser_know_the_same_fields() {
        let crds = yaml::documents(include_bytes!("../../assets/manifests/crds.yaml")).unwrap();
        let schema = of(&Vec::from_iter(crds.into_iter().map(|document| document.value)));
        let spec = &schema["allOf"][0]["then"]["properties"]["spec"];
        assert!(compare(spec, &|value| json!({"spec": value})) > 15);
        assert!(!schema["allOf"][1]["then"]["properties"]["spec"].to_string().contains("x-kubernetes"));
    }
}
