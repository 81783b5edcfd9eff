//! Keeps docs/reference/spec.md current.

use serde_json::Value;

use crate::parse::checker::{Field, range, strings};
use crate::parse::object::{API_VERSION, text};
use crate::spec::component_set::LONGEST_NAME;
use crate::spec::schema::{CLUSTER, SET, component};

fn type_of(schema: &Value) -> String {
    let choices = [strings(&schema["enum"]), strings(&schema["propertyNames"]["enum"])].concat().join("`, `");
    match schema["type"].as_str() {
        None => strings(&schema["type"]).join(" or ").replace("array", "list"),
        Some("integer") => format!("{}–{}", range(schema).start(), range(schema).end()),
        Some("string") if !choices.is_empty() => format!("`{choices}`"),
        Some("object") if !choices.is_empty() => format!("map of `{choices}`"),
        Some("array") if schema["items"]["type"] == "string" => "list of strings".into(),
        Some(other) => other.replace("array", "list").replace("object", "map"),
    }
}

/// A field that is among those `seen` gets a reference to the first of its kind.
fn rows<'a>(schema: &'a Value, above: &str, seen: &mut Vec<(&'a str, &'a Value, String)>, page: &mut String) {
    let required = strings(&schema["required"]);
    let mut names = Field::root(&schema["properties"]).keys();
    names.sort_by_key(|name| !required.contains(name));
    for name in names {
        let field = &schema["properties"][name];
        let path = format!("{above}{name}");
        let description = text(&field["description"]);
        assert!(!description.is_empty(), "{path} needs a doc comment");
        let (meaning, default) = description.split_once(" Default: ").unwrap_or((&description, ""));
        let default = if required.contains(&name) { "required" } else { default.trim_end_matches('.') };
        *page += &format!("|`{path}`|{}|{default}|", type_of(field));
        if let Some((_, _, first)) = seen.iter().find(|other| (other.0, other.1) == (name, field)) {
            *page += &format!("As `{first}`.|\n");
            continue;
        }
        *page += &format!("{meaning}|\n");
        rows(field, &format!("{path}."), seen, page);
        if field["items"] != *component() {
            rows(&field["items"], &format!("{path}[]."), seen, page);
        }
        seen.push((name, field, path));
    }
}

#[test]
fn the_reference_page_is_current() {
    let mut page = format!(
        "# Spec fields\n\n<!-- Generated: run `UPDATE_DOCS=1 cargo test --lib reference`. -->\n\n\
         These are the fields under `spec`, for `apiVersion: {API_VERSION}`. A range such as 1–7 means a whole number.\n"
    );
    let limit = format!(" Its name has at most {LONGEST_NAME} characters.");
    for (title, schema, note) in [
        ("QuorateCluster", &*CLUSTER, ""),
        ("QuorateComponents", &*SET, &limit),
        ("An item of `components` or `children`", component(), ""),
    ] {
        page += &format!("\n## {title}\n\n{}{note}\n\n", text(&schema["description"]));
        page += "|Field|Type|Default|Description|\n|-|-|-|-|\n";
        rows(schema, "", &mut Vec::new(), &mut page);
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/spec.md");
    if std::env::var("UPDATE_DOCS").is_ok_and(|value| value == "1") {
        std::fs::write(path, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == page;
    assert!(is_current, "{path} is out of date. Run this with UPDATE_DOCS=1");
}
