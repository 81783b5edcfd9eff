//! The Secrets in which components keep things: rendered objects, the ledger, and issued keys.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::components::ledger::Ledger;
use crate::model::components::part::{Issue, LeafRequest};
use crate::model::components::spec::Payload;
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{Digest, QueueId};
use crate::parse::object::{Unreadable, entry};

/// A Secret takes 1 MiB.
const PIECE_BYTES: usize = 512 << 10;
pub const LARGEST_PAYLOAD: u64 = 64 << 20;
/// The most that all the components of a spec may [`weigh`] together.
pub const HEAVIEST_SPEC: usize = 256 << 20;
const CONTENT: &str = "content.json.gz";
const PIECES: &str = "quorate.dev/pieces";
/// In a store of keys: what each leaf was issued for, and until when.
const RECORD: &str = "issued.json";

/// About what it takes in memory: its text, and 64 bytes for each value.
pub fn weigh(value: &Value) -> usize {
    64 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weigh).sum(),
        Value::Object(fields) => fields.iter().map(|(key, value)| key.len() + weigh(value)).sum(),
        _ => 0,
    }
}

fn pack(value: &impl Serialize) -> Vec<u8> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(json!(value).to_string().as_bytes()).and_then(|()| packer.finish()).unwrap_or_default()
}

fn unpack<T: DeserializeOwned>(bytes: &[u8], what: String) -> Result<T, Unreadable> {
    let mut json = Vec::new();
    let read = GzDecoder::new(bytes).take(HEAVIEST_SPEC as u64).read_to_end(&mut json).ok();
    // The parser's own words could quote a password.
    read.and_then(|_| serde_json::from_slice(&json).ok())
        .ok_or(Unreadable { what, cause: "its content is not as expected".into() })
}

pub fn checksum(payload: &Payload) -> Digest {
    Digest::of(json!(payload).to_string().as_bytes())
}

pub fn piece_name(queue: &QueueId, sum: Digest, index: usize) -> String {
    format!("{}.rendered-{}-{index}", queue.name, &sum.to_string()[..24])
}

pub fn pieces(queue: &QueueId, payload: &Payload) -> Vec<Value> {
    let (packed, sum) = (pack(payload), checksum(payload));
    let count = packed.len().div_ceil(PIECE_BYTES).to_string();
    let piece = |(index, bytes)| {
        let metadata = json!({"name": piece_name(queue, sum, index), "labels": {CLUSTER_LABEL: queue.name}, "annotations": {PIECES: count}});
        json!({"metadata": metadata, "type": "quorate.dev/rendered", "immutable": true, "data": {CONTENT: BASE64_STANDARD.encode(bytes)}})
    };
    packed.chunks(PIECE_BYTES).enumerate().map(piece).collect()
}

pub fn piece_count(piece: &Value) -> usize {
    piece["metadata"]["annotations"][PIECES].as_str().and_then(|count| count.parse().ok()).unwrap_or(1)
}

pub fn payload(pieces: &[Value], sum: Digest) -> Result<Payload, Unreadable> {
    let what = format!("the rendered component {}", sum.short());
    let bytes: Vec<u8> = pieces.iter().filter_map(|piece| entry(piece, CONTENT)).flatten().collect();
    let payload = unpack(&bytes, what.clone())?;
    if checksum(&payload) == sum {
        Ok(payload)
    } else {
        Err(Unreadable { what, cause: "it was altered".into() })
    }
}

pub fn ledger_name(owner: &str) -> String {
    format!("quorate-components.{}", owner.replace('/', "."))
}

pub fn ledger_secret(owner: &str, ledger: &Ledger) -> Value {
    json!({"metadata": {"name": ledger_name(owner)}, "type": "quorate.dev/ledger", "data": {CONTENT: BASE64_STANDARD.encode(pack(ledger))}})
}

pub fn ledger(secret: &Value) -> Result<Ledger, Unreadable> {
    let what = format!("Secret {}", secret["metadata"]["name"].as_str().unwrap_or_default());
    unpack(&entry(secret, CONTENT).unwrap_or_default(), what)
}

pub type Entries = BTreeMap<String, String>;

pub fn entries(secret: &Value) -> Entries {
    let keys = secret["data"].as_object().into_iter().flatten().map(|(key, _)| key);
    keys.filter_map(|key| Some((key.clone(), String::from_utf8(entry(secret, key)?).ok()?))).collect()
}

#[derive(Serialize, Deserialize)]
struct Issued {
    wish: Digest,
    renew: Timestamp,
}

fn record(entries: &Entries) -> BTreeMap<String, Issued> {
    entries.get(RECORD).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn request_sum(issue: &Issue, leaf: &LeafRequest) -> Digest {
    let servers: Vec<_> = issue.kubeconfigs.iter().filter(|config| config.leaf == leaf.name).collect();
    Digest::of(json!([leaf, issue.days, servers]).to_string().as_bytes())
}

pub fn note_issued(entries: &mut Entries, issue: &Issue, leaf: &LeafRequest, now: Timestamp) {
    let mut record = record(entries);
    let renew =
        now.saturating_add(SignedDuration::from_hours(i64::from(issue.days) * 24 * 2 / 3)).unwrap_or(now);
    record.insert(leaf.name.clone(), Issued { wish: request_sum(issue, leaf), renew });
    entries.insert(RECORD.into(), json!(record).to_string());
}

/// The entries that stay: all but those of leaves that are asked for differently, or have used two thirds of their
/// time. The error names an authority that has signed, and is gone.
pub fn still_good(issue: &Issue, mut entries: Entries, now: Timestamp) -> Result<Entries, String> {
    let record = record(&entries);
    let is_whole = |name: &str| {
        ["crt", "key"]
            .iter()
            .all(|end| entries.get(&format!("{name}.{end}")).is_some_and(|pem| !pem.is_empty()))
    };
    // A store is created with its first authority, so one without it has lost it.
    let has_signed =
        |name: &str| issue.leaves.iter().any(|leaf| leaf.signer == name && record.contains_key(&leaf.name));
    let mut authorities = issue.authorities.iter().enumerate();
    if let Some((_, lost)) =
        authorities.find(|(index, wish)| !is_whole(&wish.name) && (*index == 0 || has_signed(&wish.name)))
    {
        return Err(lost.name.clone());
    }
    let is_good = |leaf: &&LeafRequest| {
        is_whole(&leaf.name)
            && record
                .get(&leaf.name)
                .is_some_and(|issued| issued.wish == request_sum(issue, leaf) && now < issued.renew)
    };
    for leaf in issue.leaves.iter().filter(|leaf| !is_good(leaf)).collect::<Vec<_>>() {
        let configs = issue
            .kubeconfigs
            .iter()
            .filter(|config| config.leaf == leaf.name)
            .map(|config| config.entry.clone());
        configs
            .chain([format!("{}.crt", leaf.name), format!("{}.key", leaf.name)])
            .for_each(|key| drop(entries.remove(&key)));
    }
    Ok(entries)
}

pub fn lacks_any(issue: &Issue, entries: &Entries) -> bool {
    let pairs =
        issue.authorities.iter().map(|wish| &wish.name).chain(issue.leaves.iter().map(|leaf| &leaf.name));
    let keys = pairs.chain(&issue.signing_keys).map(|name| format!("{name}.key"));
    keys.chain(issue.kubeconfigs.iter().map(|config| config.entry.clone()))
        .any(|key| !entries.contains_key(&key))
}
