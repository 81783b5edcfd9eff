//! Kubernetes objects in YAML or JSON: single ones, several documents, arrays and Lists.
//!
//! Each item of a list is slimmed as soon as it is read, so a large dump is never held as parsed values.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::{Entry, Located, entry, k0sctl};
use crate::parse::yaml;

pub(super) fn read(text: &str) -> Result<Vec<Located>, String> {
    if text.trim_start().starts_with(['{', '[']) {
        let documents = serde_json::Deserializer::from_str(text).into_iter::<Objects<false>>();
        match documents.collect::<Result<Vec<_>, _>>() {
            Ok(documents) => {
                let place = |item: Option<u64>| item.map(|item| format!(" item {item}")).unwrap_or_default();
                let entries = documents.into_iter().flat_map(|objects| objects.0);
                return Ok(entries.map(|(item, entry)| (place(item), entry)).collect());
            }
            // It may be YAML in flow style, or JSON with comments or trailing commas, which YAML allows.
            Err(_) if text.len() < 1 << 22 => {}
            Err(error) => return Err(format!(":{}: is not valid JSON: {error}", error.line())),
        }
    }
    let (mut entries, parse) = (Vec::new(), |piece| parse(piece, text.len()));
    for document in documents(text) {
        match parse(document) {
            Ok(found) => entries.extend(found),
            Err(failure) => {
                // One item must not hide a whole List. If no item is at fault, the document's error is reported.
                let mut items: Vec<_> = items(document).into_iter().map(parse).collect();
                if items.iter().all(Result::is_ok) {
                    items.insert(0, Err(failure));
                }
                let problem =
                    |(at, why)| vec![(at, Entry::Problem(format!("this object is left out: {why}")))];
                entries.extend(items.into_iter().flat_map(|item| item.unwrap_or_else(problem)));
            }
        }
    }
    Ok(entries)
}

/// Some lines of a file, and how many come before them.
type Piece<'a> = (u64, &'a str);

/// The entries, or where the syntax is wrong and how.
fn parse((lines_before, text): Piece, whole: usize) -> Result<Vec<Located>, (String, String)> {
    let place = |line: u64| format!(":{}", lines_before + line);
    // A short line may take a whole host from a template, and only what is read of it is kept.
    let options = yaml::options(text.len(), yaml::share(text.len(), whole).max(text.len().saturating_mul(2)));
    let parsed: Vec<Spanned<Objects<true>>> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| {
            let error = yaml::SyntaxError::new(&error, text);
            (place(error.line.unwrap_or(1)), error.message)
        })?;
    let located = parsed.into_iter().flat_map(|objects| {
        let start = objects.referenced.line();
        objects.value.0.into_iter().map(move |(line, entry)| (place(line.unwrap_or(start)), entry))
    });
    Ok(located.collect())
}

/// Cuts before each line that `starts_a_piece`, which is also shown the piece so far.
fn split<'a>((lines_before, text): Piece<'a>, starts_a_piece: impl Fn(&str, &str) -> bool) -> Vec<Piece<'a>> {
    let (mut pieces, mut start, mut offset) = (Vec::new(), (lines_before, 0), 0);
    for (number, line) in (lines_before..).zip(text.split_inclusive('\n')) {
        if starts_a_piece(line, &text[start.1..offset]) {
            pieces.push((start.0, &text[start.1..offset]));
            start = (number, offset);
        }
        offset += line.len();
    }
    pieces.push((start.0, &text[start.1..]));
    pieces
}

/// Splits at `---`, so that a syntax error costs one document.
fn documents(text: &str) -> Vec<Piece<'_>> {
    split((0, text), |line, so_far| {
        let is_marker =
            line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        // A `%YAML` directive belongs to the marker that follows it.
        is_marker && !so_far.trim_end().lines().next_back().is_some_and(|last| last.starts_with('%'))
    })
}

/// The items of a List in block style, each as a list of one.
fn items(document: Piece<'_>) -> Vec<Piece<'_>> {
    let mut after_heading = document.1.lines().skip_while(|line| line.trim_end() != "items:");
    let first = after_heading.find(|line| line.trim_start_matches(' ').starts_with("- "));
    let Some(dash) = first.and_then(|line| line.split_inclusive("- ").next()) else { return Vec::new() };
    let pieces = split(document, |line, _| line.starts_with(dash) || line.starts_with(char::is_alphabetic));
    pieces.into_iter().filter(|(_, piece)| piece.starts_with(dash)).collect()
}

/// What one value holds. Each entry has its line in YAML, or its number in a JSON list.
struct Objects<const YAML: bool>(Vec<(Option<u64>, Entry)>);

impl<'de, const YAML: bool> Deserialize<'de> for Objects<YAML> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(Vec::new()))
    }
}

macro_rules! not_objects {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, _: $kind) -> Result<Self, E> {
            Ok(Self(vec![(None, entry(&Value::Null))]))
        }
    )*};
}

impl<'de, const YAML: bool> Visitor<'de> for Objects<YAML> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list of objects")
    }

    not_objects!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        for number in 1.. {
            let item = if YAML {
                items.next_element::<Spanned<Self>>()?.map(|item| (item.referenced.line(), item.value))
            } else {
                items.next_element::<Self>()?.map(|item| (number, item))
            };
            let Some((place, item)) = item else { break };
            self.0.extend(item.0.into_iter().map(|(inner, entry)| (inner.or(Some(place)), entry)));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let (mut object, mut items) = (Map::new(), None);
        while let Some(key) = fields.next_key::<String>()? {
            if key == "items" {
                items = Some(fields.next_value::<Self>()?);
            } else {
                object.insert(key, fields.next_value()?);
            }
        }
        let object = Value::Object(object);
        let entries =
            || if k0sctl::is_one(&object) { k0sctl::entries(&object) } else { vec![entry(&object)] };
        Ok(items.unwrap_or_else(|| Self(entries().into_iter().map(|entry| (None, entry)).collect())))
    }
}
