//! Walks a document, and collects its mistakes with their places.

use std::fmt;
use std::ops::RangeInclusive;

use serde_json::Value;

use super::yaml::field;
use crate::model::components::spec::Source;
use crate::model::text::closest;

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

/// A place in a document. A null counts as absent, as it does for the API server.
pub struct Field<'a> {
    pub path: String,
    pub value: Option<&'a Value>,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self { path: String::new(), value: Some(value) }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The value as text, even if YAML took it for a number.
    pub fn as_written(&self) -> Option<String> {
        self.value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    pub fn child(&self, key: &str) -> Self {
        let value = self.value.and_then(|value| value.get(key)).filter(|value| !value.is_null());
        Self { path: field(&self.path, key), value }
    }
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
        for key in required.iter().filter(|key| at.child(key).value.is_none() && !meant.contains(key)) {
            self.wrong(&at.child(key), "required, but missing");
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
        let valid = u64::try_from(number)
            .ok()
            .filter(|number| allowed.contains(number))
            .and_then(|number| number.try_into().ok());
        if valid.is_none() {
            self.wrong(at, format!("must be from {} to {}, not {number}", allowed.start(), allowed.end()));
        }
        valid
    }

    pub fn integer(&mut self, at: &Field) -> Option<i64> {
        self.typed(at, "a whole number", Value::as_i64)
    }

    /// For a map whose other fields are someone else's to check: notes a key that looks like a slip for `key`.
    pub fn near_misses(&mut self, at: &Field, key: &str) {
        let others =
            self.typed(at, "a map of fields", Value::as_object).into_iter().flatten().map(|(other, _)| other);
        for slip in others.filter(|other| {
            *other != key && strsim::damerau_levenshtein(&other.to_lowercase(), &key.to_lowercase()) <= 2
        }) {
            self.wrong(&at.child(slip), format!("unknown field; did you mean {key:?}?"));
        }
    }

    pub fn flag(&mut self, at: &Field) -> Option<bool> {
        self.typed(at, "true or false", Value::as_bool)
    }

    pub fn keys<'a>(&mut self, at: &Field<'a>) -> Vec<&'a str> {
        self.typed(at, "a map", Value::as_object).into_iter().flatten().map(|(key, _)| key.as_str()).collect()
    }

    pub fn items<'a>(&mut self, at: &Field<'a>) -> Vec<Field<'a>> {
        let items = self.typed(at, "a list", Value::as_array).into_iter().flatten().enumerate();
        items
            .map(|(index, item)| Field { path: format!("{}[{index}]", at.path), value: Some(item) })
            .collect()
    }
}
