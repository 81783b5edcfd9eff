//! What must hold of each parser for any bytes at all. `tests/fuzz` searches for bytes that break one, and
//! [`seeded`] tries a few thousand on every run.

#![allow(clippy::unwrap_used, reason = "a panic is how a property fails")]

#[cfg(test)]
mod seeded;

use std::fs;
use std::sync::LazyLock;

use tokio::runtime::Runtime;

use crate::drivers::backup::BackupStore;
use crate::drivers::pki::Keys;
use crate::drivers::sealed::Sealed;
use crate::interop::inventory::Reader;
use crate::interop::metal3::network_data;
use crate::interop::volumes;
use crate::model::ids::{Digest, is_dns_label, is_object_name};
use crate::model::spec::selector::Selector;
use crate::planner::discovery;
use crate::spec::spec_file;

pub type Property = fn(&[u8]);

/// Each has a folder of this name in `tests/properties`, with inputs to start from.
pub const ALL: [(&str, Property); 6] = [
    ("selectors", a_selector_reads_back_as_it_prints),
    ("volumes", volume_labels_are_read_or_refused),
    ("inventories", only_hosts_with_valid_names_are_read),
    ("networks", network_data_is_read_or_refused),
    ("specs", a_spec_reads_back_as_it_is_stored),
    ("backups", a_backup_stays_in_its_folder),
];

fn a_selector_reads_back_as_it_prints(bytes: &[u8]) {
    if let Ok(selector) = String::from_utf8_lossy(bytes).parse::<Selector>() {
        let again: Selector = selector.to_string().parse().unwrap();
        assert_eq!(again.to_string(), selector.to_string());
    }
}

fn volume_labels_are_read_or_refused(bytes: &[u8]) {
    match volumes::parse("list", bytes) {
        Ok(disks) => drop(discovery::among_disks("edge.example", &disks)),
        Err(why) => assert!(why.starts_with("list is not")),
    }
}

/// A name becomes part of a URL, a file's name and a shell's word.
fn only_hosts_with_valid_names_are_read(bytes: &[u8]) {
    for file in ["hosts.csv", "-"] {
        let mut reader = Reader::default();
        let _ = reader.read(file, bytes);
        for (id, listed) in reader.finish("fleet").hosts {
            assert!(is_dns_label(&id.namespace) && is_object_name(&id.name), "{id}");
            assert_eq!(listed.to_import(true)["metadata"]["name"], id.name);
        }
    }
}

fn network_data_is_read_or_refused(bytes: &[u8]) {
    // It comes from a Secret, so a refusal may name a network and nothing more.
    if let Err(why) = network_data::addresses(bytes) {
        assert!(why.len() < 40 || why.starts_with("has a bad ip_address"), "{why}");
    }
}

fn a_spec_reads_back_as_it_is_stored(bytes: &[u8]) {
    let Ok(file) = spec_file::parse("spec", bytes) else { return };
    let written = file.written;
    if written.sip.is_none() && written.set.is_none() && written.sources.is_empty() {
        let stored = serde_json::json!({"spec": written.spec});
        assert_eq!(crate::spec::parse(&stored), Ok(written.spec));
    }
}

/// The bytes are a manifest, and then keys and a snapshot, with NULs between. Sound ones stand in for those that
/// are left out, and `$KEYS`, `$AUTHORITY` and `$SNAPSHOT` for their checksums, which no search would find.
fn a_backup_stays_in_its_folder(bytes: &[u8]) {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys::generate().unwrap());
    let _ = Sealed::read(bytes);
    let (keys, sum) = (serde_json::to_vec(&KEYS.expose()).unwrap(), Digest::of(b"database").to_string());
    let snapshot = [b"database".to_vec(), hex::decode(&sum).unwrap()].concat();
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    let manifest = String::from_utf8_lossy(parts.next().unwrap())
        .replace("$KEYS", &Digest::of(&keys).to_string())
        .replace("$AUTHORITY", &KEYS.fingerprint().to_string())
        .replace("$SNAPSHOT", &sum);

    let root = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (folder, scratch) = (root.path().join("fleet/one"), root.path().join("scratch"));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("backup.json"), manifest).unwrap();
    for (name, sound) in [("keys.json", &keys), ("snapshot.db", &snapshot)] {
        fs::write(folder.join(name), parts.next().unwrap_or(sound)).unwrap();
        fs::hard_link(folder.join(name), folder.join(format!("{name}.enc"))).unwrap();
    }
    RUNTIME.block_on(async {
        for entry in BackupStore::folder(root.path().into()).list(None, None).await.unwrap() {
            let Ok(stored) = entry.stored else { continue };
            if let Ok(open) = stored.open(Some(&"passphrase".into()), scratch.clone(), &|_| {}).await {
                assert_eq!(open.snapshot, folder.join("snapshot.db"));
                assert_eq!(open.keys.fingerprint(), stored.manifest.authority);
            }
        }
    });
    let beside = root.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(beside.filter(|path| *path != scratch).count(), 1);
}
