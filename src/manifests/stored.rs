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
use crate::model::components::release::ReleaseId;
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{Digest, QueueId};
use crate::parse::object::{Unreadable, entry, keys_of, name_of};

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

pub fn checksum(payload: &impl Serialize) -> Digest {
    Digest::of(json!(payload).to_string().as_bytes())
}

pub fn piece_name(queue: &QueueId, sum: Digest, index: usize) -> String {
    format!("{}.rendered-{}-{index}", queue.name, &sum.to_string()[..24])
}

pub fn pieces(queue: &QueueId, payload: &impl Serialize) -> Vec<Value> {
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

pub fn payload<T: Serialize + DeserializeOwned>(pieces: &[Value], sum: Digest) -> Result<T, Unreadable> {
    let what = format!("the rendered component {}", sum.short());
    let bytes: Vec<u8> = pieces.iter().filter_map(|piece| entry(piece, CONTENT)).flatten().collect();
    let payload = unpack(&bytes, what.clone())?;
    (checksum(&payload) == sum).then_some(payload).ok_or(Unreadable { what, cause: "it was altered".into() })
}

pub fn ledger_name(owner: &str) -> String {
    format!("quorate-components.{}", owner.replace('/', "."))
}

/// What the renderings of a release are stored under, in the `namespace` of its owner's ledger.
pub fn release_queue(namespace: &str, owner: &str, release: &ReleaseId) -> QueueId {
    QueueId::new(namespace, format!("quorate-release.{}", checksum(&(owner, release)).short()))
}

pub fn ledger_secret(owner: &str, ledger: &Ledger) -> Value {
    json!({"metadata": {"name": ledger_name(owner)}, "type": "quorate.dev/ledger", "data": {CONTENT: BASE64_STANDARD.encode(pack(ledger))}})
}

pub fn ledger(secret: &Value) -> Result<Ledger, Unreadable> {
    unpack(&entry(secret, CONTENT).unwrap_or_default(), format!("Secret {}", name_of(secret)))
}

pub type Entries = BTreeMap<String, String>;

pub fn entries(secret: &Value) -> Entries {
    let read = |key: &String| Some((key.clone(), String::from_utf8(entry(secret, key)?).ok()?));
    keys_of(&secret["data"]).filter_map(read).collect()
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
    let two_thirds = SignedDuration::from_hours(i64::from(issue.days) * 24 * 2 / 3);
    let renew = now.saturating_add(two_thirds).unwrap_or(now);
    record.insert(leaf.name.clone(), Issued { wish: request_sum(issue, leaf), renew });
    entries.insert(RECORD.into(), json!(record).to_string());
}

/// The entries that are kept: all but those of leaves whose request has changed, or that have used two thirds of
/// their lifetime. The error names a CA that has signed a certificate and is gone.
pub fn still_good(issue: &Issue, entries: Entries, now: Timestamp) -> Result<Entries, String> {
    let (record, mut kept) = (record(&entries), entries.clone());
    let pair = |name: &str| [format!("{name}.crt"), format!("{name}.key")];
    let is_whole = |name| pair(name).iter().all(|key| entries.get(key).is_some_and(|pem| !pem.is_empty()));
    for (index, ca) in issue.authorities.iter().enumerate() {
        let has_signed = issue.leaves.iter().any(|it| it.signer == ca.name && record.contains_key(&it.name));
        // A store is created with its first CA, so one without it has lost it.
        if !is_whole(&ca.name) && (index == 0 || has_signed) {
            return Err(ca.name.clone());
        }
    }
    for leaf in &issue.leaves {
        let is_current = |issued: &Issued| issued.wish == request_sum(issue, leaf) && now < issued.renew;
        if !is_whole(&leaf.name) || !record.get(&leaf.name).is_some_and(is_current) {
            let configs = issue.kubeconfigs.iter().filter(|config| config.leaf == leaf.name);
            let stale = Vec::from_iter(configs.map(|config| config.entry.clone()).chain(pair(&leaf.name)));
            kept.retain(|key, _| !stale.contains(key));
        }
    }
    Ok(kept)
}

pub fn lacks_any(issue: &Issue, entries: &Entries) -> bool {
    let pairs = issue.authorities.iter().map(|ca| &ca.name).chain(issue.leaves.iter().map(|leaf| &leaf.name));
    let mut keys = pairs.chain(&issue.signing_keys).map(|name| format!("{name}.key"));
    keys.any(|key| !entries.contains_key(&key))
        || issue.kubeconfigs.iter().any(|config| !entries.contains_key(&config.entry))
}
