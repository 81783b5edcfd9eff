//! The JSON Schema of a type, in the plain form that the checker, the CRDs and editors all start from.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::Value;

/// Marks a schema that Quorate checks, and of which the CRD has only the type.
pub const QUORATE_ONLY: &str = "x-quorate-only";

pub fn of<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(simplify));
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator().into_root_schema_for::<T>().into()
}

fn simplify(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    // An API server would write a default into stored objects, and would keep a null where one is allowed.
    keywords.remove("default");
    keywords.remove("title");
    if let Some(Value::Array(types)) = keywords.get("type")
        && types.last().is_some_and(|last| last == "null")
    {
        keywords["type"] = types[0].clone();
    }
    if let Some(Value::Array(values)) = keywords.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    // The other formats are schemars' own, such as `uint16`.
    keywords.retain(|keyword, value| keyword != "format" || value == "date-time");
    if let Some(Value::String(description)) = keywords.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if keywords.contains_key("properties") {
        keywords.insert("additionalProperties".into(), false.into());
    }
}
