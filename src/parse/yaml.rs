//! Reads YAML or JSON into plain values, remembering the line of every field.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

#[derive(Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub line: Option<u64>,
    pub message: String,
}

/// By the hash of each field's path, since the paths repeat all the keys above them.
type Lines = BTreeMap<u64, u64>;

pub struct Document {
    pub value: Value,
    lines: Lines,
}

impl Document {
    /// The line of a field such as `spec.roles[0].name`, or else of the nearest field around it.
    pub fn line(&self, mut field: &str) -> u64 {
        loop {
            if let Some(line) = self.lines.get(&Place::default().then(field).hasher.finish()) {
                return *line;
            }
            if field.is_empty() {
                return 1;
            }
            field = &field[..field.rfind(['.', '[']).unwrap_or(0)];
        }
    }
}

pub fn field(parent: &str, key: &str) -> String {
    if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") }
}

/// How deep maps and lists may nest. The parser recurses, with large frames.
const DEPTH_LIMIT: usize = 32;
/// The schemas of CRDs go much deeper than anything else.
const MANIFEST_DEPTH_LIMIT: usize = 100;
/// The most bytes in a field's path. Whatever reports or compares fields spells one out for each.
const PATH_LIMIT: usize = 4096;
/// How many values aliases may add to an input, however small it is.
const ALIASED_VALUES: usize = 250_000;

impl SyntaxError {
    pub fn new(error: &serde_saphyr::Error, text: &str) -> Self {
        // A no-break space cannot be seen, and the parser complains only of what follows from it.
        let has_one =
            |line: &str| line.contains(":\u{a0}") || line.trim_start_matches(' ').starts_with('\u{a0}');
        if let Some(index) = text.lines().position(has_one) {
            let message = "a no-break space is used where YAML needs an ordinary space".into();
            return Self { line: Some(index as u64 + 1), message };
        }
        let line = error.location().map(|location| location.line());
        if is_oversized(error) {
            let message = "its aliases repeat too much; write the values out, or split the file".into();
            return Self { line, message };
        }
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        // The caller gives the line, counted in the whole file.
        let what = message.rsplit_once(" at line ").map_or(&*message, |(what, _)| what);
        Self { line, message: what.to_owned() }
    }
}

fn is_oversized(error: &serde_saphyr::Error) -> bool {
    use serde_saphyr::Error::{AliasError, AliasReplayLimitExceeded, Budget};
    use serde_saphyr::budget::BudgetBreach::{Depth, Documents, SequenceUnbalanced};
    match error {
        AliasError { error, .. } => is_oversized(error),
        Budget { breach, .. } => !matches!(breach, Depth { .. } | Documents { .. } | SequenceUnbalanced),
        other => matches!(other, AliasReplayLimitExceeded { .. }),
    }
}

/// What a text of `length` bytes gets of the values that aliases may add to a `whole` input. Were each file or
/// document to have them all, many small ones would cost a thousand times their size.
pub fn share(length: usize, whole: usize) -> usize {
    ALIASED_VALUES.saturating_mul(length) / whole.max(length).max(1)
}

/// Parser settings for a text of `length` bytes, to which aliases may add `aliased` values.
pub fn options(length: usize, aliased: usize) -> serde_saphyr::Options {
    // No text without aliases has a value for each of its bytes. The parser's count of aliased ones starts anew with
    // each document, and this one does not.
    let most = length.saturating_add(aliased).saturating_add(16);
    let (most_events, most_bytes) = (most.saturating_mul(3), aliased.saturating_mul(16).saturating_add(most));
    let mut budget = serde_saphyr::Budget::default();
    budget.max_nodes = most;
    budget.max_aliases = most;
    budget.max_anchors = most;
    budget.max_merge_keys = most;
    budget.max_events = most_events;
    budget.max_recorded_anchor_events = most_events;
    budget.max_total_comment_bytes = most_bytes;
    budget.max_total_scalar_bytes = most_bytes;
    budget.max_recorded_anchor_bytes = most_bytes;
    budget.max_depth = DEPTH_LIMIT;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = aliased;
    // `no` and `on` are plausible label values.
    options.strict_booleans = true;
    // A snippet could quote a password from a neighbouring line.
    options.with_snippet = false;
    options
}

/// For documents that are kept whole. Aliases add no more than a plain text of that size might hold.
fn options_to_keep(text: &str, share: usize) -> serde_saphyr::Options {
    options(text.len(), share.max(text.len() / 4))
}

/// Every document in `bytes` that is not empty.
pub fn documents(bytes: &[u8]) -> Result<Vec<Document>, SyntaxError> {
    let text = decode(bytes);
    parse(&text, options_to_keep(&text, ALIASED_VALUES))
}

/// The same for Kubernetes objects, read as kubectl reads them: `0644` is octal, `yes` is true, and of two keys
/// the last wins. `whole` is the size of all the files that are read together.
pub fn manifests(bytes: &[u8], whole: usize) -> Result<Vec<Document>, SyntaxError> {
    const STACK: usize = 64 << 20;
    let read = || {
        let text = decode(bytes);
        let mut options = options_to_keep(&text, share(bytes.len(), whole));
        options.legacy_octal_numbers = true;
        options.strict_booleans = false;
        options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
        if let Some(budget) = &mut options.budget {
            budget.max_depth = MANIFEST_DEPTH_LIMIT;
            budget.max_documents = usize::MAX;
        }
        parse(&text, options)
    };
    let failed = |message: &str| SyntaxError { line: None, message: message.to_owned() };
    std::thread::scope(|scope| {
        let reader = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, read);
        reader.map_err(|error| failed(&error.to_string()))?.join().map_err(|_| failed("the parser failed"))?
    })
}

fn parse(text: &str, options: serde_saphyr::Options) -> Result<Vec<Document>, SyntaxError> {
    let nodes: Vec<Spanned<Node>> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| SyntaxError::new(&error, text))?;
    let mut documents = Vec::new();
    for node in nodes {
        let mut lines = BTreeMap::new();
        let value = node.value.into_value(Place::default(), node.referenced.line(), &mut lines)?;
        if !value.is_null() {
            documents.push(Document { value, lines });
        }
    }
    Ok(documents)
}

/// By its byte order mark; else UTF-16 if it looks so, UTF-8 if it is valid, and last what Excel calls ANSI.
/// A statistical detector takes short Windows-1252 text for another code page, and would change a password such as `£5`.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let guess = match bytes {
        [1..=255, 0, ..] => encoding_rs::UTF_16LE,
        [0, 1..=255, ..] => encoding_rs::UTF_16BE,
        _ if str::from_utf8(bytes).is_ok() => encoding_rs::UTF_8,
        _ => encoding_rs::WINDOWS_1252,
    };
    guess.decode(bytes).0
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

/// A field's path, as its length and its hash.
#[derive(Clone, Default)]
struct Place {
    length: usize,
    hasher: DefaultHasher,
}

impl Place {
    fn then(&self, text: &str) -> Self {
        let mut hasher = self.hasher.clone();
        // Only equal calls are sure to give equal hashes, however a path was put together.
        text.bytes().for_each(|byte| hasher.write_u8(byte));
        Self { length: self.length + text.len(), hasher }
    }
}

impl Node {
    fn into_value(self, place: Place, line: u64, lines: &mut Lines) -> Result<Value, SyntaxError> {
        if place.length > PATH_LIMIT {
            let message = format!("this key and those above it come to over {PATH_LIMIT} bytes; shorten it");
            return Err(SyntaxError { line: Some(line), message });
        }
        lines.entry(place.hasher.finish()).or_insert(line);
        match self {
            Self::Scalar(value) => Ok(value),
            Self::List(items) => {
                let read = |(index, item): (usize, Spanned<Node>)| {
                    item.value.into_value(place.then(&format!("[{index}]")), item.referenced.line(), lines)
                };
                items.into_iter().enumerate().map(read).collect()
            }
            Self::Map(entries) => {
                let above = place.then(if place.length == 0 { "" } else { "." });
                let read = |(key, node): (Spanned<String>, Node)| {
                    let value = node.into_value(above.then(&key.value), key.referenced.line(), lines)?;
                    Ok((key.value, value))
                };
                entries.into_iter().map(read).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

/// The methods of a serde visitor for all that is neither a list nor a map. `wrap` is given the JSON value.
macro_rules! visit_scalars {
    ($output:ty, $wrap:expr) => {
        visit_scalars!($output, $wrap, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

        fn visit_unit<E>(self) -> Result<$output, E> {
            Ok($wrap(serde_json::Value::Null))
        }

        fn visit_none<E>(self) -> Result<$output, E> {
            Ok($wrap(serde_json::Value::Null))
        }
    };
    ($output:ty, $wrap:expr, $($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, value: $kind) -> Result<$output, E> {
            Ok($wrap(serde_json::Value::from(value)))
        })*
    };
}
pub(crate) use visit_scalars;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    visit_scalars!(Node, Node::Scalar);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

/// A value in YAML's flow style, without quotes, for people to read.
pub fn flow(value: &Value) -> String {
    let entry = |(key, value)| format!("{key}: {}", flow(value));
    match value {
        Value::Object(map) => format!("{{{}}}", Vec::from_iter(map.iter().map(entry)).join(", ")),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::String(text) if !text.is_empty() => text.clone(),
        other => other.to_string(),
    }
}
