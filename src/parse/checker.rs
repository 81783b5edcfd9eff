//! Walks a document, and collects its mistakes with their paths.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::yaml::field;
use crate::model::components::spec::Source;
use crate::model::spec::MOST_HOSTS;
use crate::model::text::{abridged, closest};
use crate::parse::object::{items, keys_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mistake {
    pub field: String,
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str(&self.message),
            field => write!(f, "{field}: {}", self.message),
        }
    }
}

/// A field of a document. A null counts as absent, as it does for the API server.
pub struct Field<'a> {
    pub path: String,
    pub value: Option<&'a Value>,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { path: String::new(), value: Some(value) }
    }

    /// Null if it is absent.
    pub fn json(&self) -> &'a Value {
        self.value.unwrap_or(&Value::Null)
    }

    /// The value as text, even if YAML took it for a number.
    pub fn as_written(&self) -> Option<String> {
        self.value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    /// Empty unless the value is a map.
    pub fn keys(&self) -> Vec<&'a str> {
        keys_of(self.json()).map(String::as_str).collect()
    }

    pub fn child(&self, key: &str) -> Self {
        let value = self.value.and_then(|value| value.get(key)).filter(|value| !value.is_null());
        Self { path: field(&self.path, key), value }
    }
}

/// The strings in a JSON list.
pub fn strings(list: &Value) -> Vec<&str> {
    items(list).filter_map(Value::as_str).collect()
}

/// The numbers that the schema of an integer allows.
pub fn range(schema: &Value) -> RangeInclusive<u64> {
    schema["minimum"].as_u64().unwrap_or(0)..=schema["maximum"].as_u64().unwrap_or(MOST_HOSTS)
}

#[derive(Default)]
pub struct Checker {
    pub mistakes: Vec<Mistake>,
    /// Only the caller's own file may name other files.
    pub is_a_file: bool,
    pub sources: Vec<Source>,
}

impl Checker {
    pub fn wrong(&mut self, at: &Field, message: impl Into<String>) {
        self.mistakes.push(Mistake { field: at.path.clone(), message: message.into() });
    }

    /// Checks fields, types and ranges against a JSON Schema. Call it after the rules: a field that one of them has
    /// already reported is not reported again.
    pub fn conforms(&mut self, at: &Field, schema: &Value) {
        let mut found = Self::default();
        found.walk(at, schema, schema);
        let reported = BTreeSet::from_iter(self.mistakes.iter().map(|mistake| &mistake.field));
        found.mistakes.retain(|mistake| !reported.contains(&mistake.field));
        self.mistakes.append(&mut found.mistakes);
    }

    /// A field that may have several types is left to the rules.
    fn walk(&mut self, at: &Field, schema: &Value, root: &Value) {
        let referred = schema["$ref"].as_str().and_then(|to| root.pointer(to.trim_start_matches('#')));
        let schema = referred.unwrap_or(schema);
        match schema["type"].as_str() {
            Some("boolean") => _ = self.flag(at),
            Some("integer") => _ = self.number(at, range(schema)),
            Some("string") => {
                if let Some(text) = self.text(at)
                    && let all @ [others @ .., last] = &strings(&schema["enum"])[..]
                    && !all.contains(&text)
                {
                    self.wrong(at, format!("{:?} is not {} or {last}", abridged(text), others.join(", ")));
                }
            }
            Some("array") => {
                for item in self.items(at) {
                    self.walk(&item, &schema["items"], root);
                }
            }
            Some("object") => {
                let mut known = strings(&schema["propertyNames"]["enum"]);
                known.extend(Field::root(&schema["properties"]).keys());
                if known.is_empty() {
                    self.keys(at);
                } else {
                    self.fields(at, &known, &strings(&schema["required"]));
                }
                for key in at.keys().into_iter().filter(|key| known.is_empty() || known.contains(key)) {
                    let field = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                    self.walk(&at.child(key), field, root);
                }
            }
            _ => {}
        }
    }

    /// Checks that `at` is a map of `known` fields that has the `required` ones.
    pub fn fields(&mut self, at: &Field, known: &[&str], required: &[&str]) {
        let Some(map) = self.typed(at, "a map of fields", Value::as_object) else { return };
        let mut meant = Vec::new();
        for key in map.keys().filter(|key| !known.contains(&key.as_str())) {
            let guess = closest(key, known.iter().copied());
            let advice = match guess {
                Some(guess) => format!("did you mean {guess:?}?"),
                None => format!("the fields here are {}", known.join(", ")),
            };
            self.wrong(&at.child(key), format!("unknown field; {advice}"));
            meant.extend(guess);
        }
        // A misspelt field is one mistake, not also a missing one.
        for key in required.iter().filter(|key| !meant.contains(key)) {
            self.require(&at.child(key));
        }
    }

    /// Checks text without quoting it, since it may be a secret.
    pub fn text_that(&mut self, at: &Field, holds: impl Fn(&str) -> bool, wanted: &str) {
        if self.text(at).is_some_and(|text| !holds(text)) {
            self.wrong(at, format!("expected {wanted}"));
        }
    }

    /// The same, where the message quotes the text.
    pub fn quoted_that(&mut self, at: &Field, holds: impl Fn(&str) -> bool, wanted: &str) {
        if let Some(text) = self.text(at).filter(|text| !holds(text)) {
            self.wrong(at, format!("{text:?} is not {wanted}"));
        }
    }

    pub fn require(&mut self, at: &Field) {
        if at.value.is_none() {
            self.wrong(at, "required, but missing");
        }
    }

    pub fn text<'a>(&mut self, at: &Field<'a>) -> Option<&'a str> {
        self.typed(at, "text", Value::as_str)
    }

    pub fn typed<'a, T>(
        &mut self,
        at: &Field<'a>,
        wanted: &str,
        read: fn(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let value = at.value?;
        let found = read(value);
        if found.is_none() {
            let seen = match value {
                Value::Array(_) => "a list".to_owned(),
                Value::Object(_) => "a map".to_owned(),
                // To YAML a whole CSV file, a private key or a file with a password is one value.
                _ if at.path.is_empty() => "plain text".to_owned(),
                Value::String(text) if text.len() > 40 => "a long text".to_owned(),
                Value::Bool(_) | Value::Number(_) if wanted == "text" => format!("{value}; put it in quotes"),
                _ => value.to_string(),
            };
            self.wrong(at, format!("expected {wanted}, found {seen}"));
        }
        found
    }

    pub fn number(&mut self, at: &Field, allowed: RangeInclusive<u64>) -> Option<usize> {
        let number = self.integer(at)?;
        if !u64::try_from(number).is_ok_and(|number| allowed.contains(&number)) {
            self.wrong(at, format!("must be from {} to {}, not {number}", allowed.start(), allowed.end()));
            return None;
        }
        number.try_into().ok()
    }

    pub fn integer(&mut self, at: &Field) -> Option<i64> {
        self.typed(at, "a whole number", Value::as_i64)
    }

    /// For a map whose other fields are another program's to check: reports a key that looks like a typo for `key`.
    pub fn near_misses(&mut self, at: &Field, key: &str) {
        self.typed(at, "a map of fields", Value::as_object);
        let is_near =
            |other: &str| strsim::damerau_levenshtein(&other.to_lowercase(), &key.to_lowercase()) <= 2;
        for slip in at.keys().into_iter().filter(|other| *other != key && is_near(other)) {
            self.wrong(&at.child(slip), format!("unknown field; did you mean {key:?}?"));
        }
    }

    pub fn flag(&mut self, at: &Field) -> Option<bool> {
        self.typed(at, "true or false", Value::as_bool)
    }

    pub fn keys<'a>(&mut self, at: &Field<'a>) -> Vec<&'a str> {
        self.typed(at, "a map", Value::as_object);
        at.keys()
    }

    pub fn items<'a>(&mut self, at: &Field<'a>) -> Vec<Field<'a>> {
        let items = self.typed(at, "a list", Value::as_array).into_iter().flatten().enumerate();
        items.map(|(index, it)| Field { path: format!("{}[{index}]", at.path), value: Some(it) }).collect()
    }
}
