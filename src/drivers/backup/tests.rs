use std::fs;

use futures::stream;
use prost::bytes::Bytes;

use super::*;
use crate::drivers::access::Access;
use crate::drivers::files::entries;
use crate::drivers::pki::Keys;
use crate::drivers::scratch::Scratch;
use crate::drivers::scratch::tests::abandon;
use crate::model::backup::Manifest;
use crate::model::backup::tests::manifest;

pub fn snapshot(length: usize) -> Vec<u8> {
    let database: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
    let checksum = hex::decode(Digest::of(&database).to_string()).unwrap();
    [database, checksum].concat()
}

pub fn draft(passphrase: Option<&str>) -> Draft {
    let keys = Keys::generate().unwrap();
    let manifest =
        Manifest { authority: Digest::of(keys.cluster_ca.certificate().as_bytes()), ..manifest("one") };
    let secret = serde_json::json!({"kind": "Secret", "stringData": {"word": "hunter2"}});
    let components = vec![Payload { salt: "salt".into(), objects: vec![secret], chart: None }];
    let attachments = Attachments { components, ..Attachments::default() };
    Draft { manifest, keys, attachments, passphrase: passphrase.map(Into::into) }
}

pub async fn write(store: &BackupStore, draft: Draft, snapshot: &[u8]) -> Result<Stored> {
    let pieces = stream::iter(snapshot.chunks(32 << 10).map(|piece| Ok(Bytes::copy_from_slice(piece))));
    store.write(Access::ReadWrite.writable().unwrap(), draft, pieces, &|_| {}).await
}

fn store() -> (tempfile::TempDir, BackupStore) {
    let dir = tempfile::tempdir().unwrap();
    let store = BackupStore::folder(dir.path().to_owned());
    (dir, store)
}

async fn complaint(store: &BackupStore, passphrase: Option<&str>) -> String {
    let entry = store.list(None, None).await.unwrap().remove(0);
    let verified = async { entry.stored?.verify(passphrase.map(Into::into).as_ref(), &|_| {}).await };
    verified.await.err().map(|fault| fault.to_string()).unwrap_or_default()
}

#[test]
fn the_checksum_is_found_however_the_stream_is_cut_up() {
    let whole = snapshot(100);
    let check = |bytes: &[u8], piece| {
        let mut checksum = Checksum::default();
        for piece in bytes.chunks(piece) {
            checksum.update(piece);
        }
        checksum.finish()
    };
    for piece in 1..=whole.len() {
        assert_eq!(check(&whole, piece), Some((132, Digest::of(&whole[..100]))));
        assert_eq!(check(&whole[..piece - 1], 7), None);
    }
}

#[tokio::test]
async fn it_opens_as_it_was_streamed_and_a_decrypted_copy_has_no_name() {
    for passphrase in [None, Some("right")] {
        let ((dir, store), data, draft) = (store(), snapshot(700_000), draft(passphrase));
        let stored = write(&store, draft.clone(), &data).await.unwrap();
        let open = stored.open(draft.passphrase.as_ref(), dir.path().join("scratch"), &|_| {}).await.unwrap();
        let path = open.snapshot.clone();
        assert!(fs::read(&path).unwrap() == data && open.keys.expose() == draft.keys.expose());
        assert!(open.attachments == draft.attachments);
        assert_eq!(entries(&dir.path().join("scratch")).unwrap().len(), 0);
        let files = entries(&dir.path().join("fleet/one")).unwrap();
        let tells = |file: &PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap()).contains("hunter2");
        assert_eq!((files.len(), files.iter().any(tells)), (4, passphrase.is_none()));
        stored.delete(Access::ReadWrite.writable().unwrap()).await.unwrap();
        assert_eq!(entries(&dir.path().join("fleet")).unwrap().len(), 0);
    }
}

#[tokio::test]
async fn a_stream_that_is_cut_or_wrong_leaves_nothing() {
    let ((dir, store), mut data) = (store(), snapshot(700_000));
    assert!(matches!(write(&store, draft(None), &data[..600_000]).await, Err(Fault::Source(_))));
    data[9] ^= 1;
    assert!(matches!(write(&store, draft(Some("right")), &data).await, Err(Fault::Source(_))));
    assert_eq!(entries(&dir.path().join("fleet")).unwrap().len(), 0);
}

#[tokio::test]
async fn no_folder_is_replaced_even_if_its_backup_is_unfinished() {
    let (dir, store) = store();
    let name = async || write(&store, draft(None), &snapshot(512)).await.unwrap().manifest.name.to_string();
    assert_eq!([name().await, name().await], ["one", "one-2"]);
    fs::remove_file(dir.path().join("fleet/one/backup.json")).unwrap();
    assert_eq!(store.list(None, None).await.unwrap().len(), 1);
    assert_eq!(name().await, "one-3");
}

#[tokio::test]
async fn damage_to_any_file_is_refused() {
    for passphrase in [None, Some("right")] {
        let (dir, store) = store();
        write(&store, draft(passphrase), &snapshot(700_000)).await.unwrap();
        for file in [KEYS, SNAPSHOT, ATTACHMENTS] {
            let path = dir.path().join("fleet/one").join(file_name(file, passphrase.is_some()));
            let whole = fs::read(&path).unwrap();
            let mut flipped = whole.clone();
            flipped[whole.len() / 2] ^= 1;
            for damaged in [&flipped, &whole[..whole.len() - 1], &[]] {
                fs::write(&path, damaged).unwrap();
                assert!(complaint(&store, passphrase).await.starts_with("is damaged"), "{path:?}");
            }
            fs::write(&path, whole).unwrap();
        }
        assert_eq!(complaint(&store, passphrase).await, "");
    }
}

#[tokio::test]
async fn encrypted_keys_take_their_passphrase_and_their_own_manifest() {
    let (dir, store) = store();
    write(&store, draft(Some("right")), &snapshot(512)).await.unwrap();
    assert!(complaint(&store, None).await.starts_with("is encrypted"));
    assert!(complaint(&store, Some("wrong")).await.starts_with("does not open"));
    let path = dir.path().join("fleet/one/backup.json");
    let text = fs::read_to_string(&path).unwrap();
    for (from, to, expected) in [
        ("\"revision\": 1", "\"revision\": 2", "its manifest is not the one"),
        ("\"format\": 1", "\"format\": 2", "is in format 2"),
        ("\"one\"", "\"two\"", "a folder named two"),
    ] {
        fs::write(&path, text.replace(from, to)).unwrap();
        assert!(complaint(&store, Some("right")).await.contains(expected), "{to}");
    }
}

#[tokio::test]
async fn the_next_backup_clears_what_a_killed_one_left_and_spares_one_under_way() {
    let (dir, store) = store();
    let begin = |name: &str| {
        let Some(store::Claim(Some(folder))) = store.0.claim(&format!("fleet/{name}"), KEYS).unwrap() else {
            panic!("{name} is taken")
        };
        store.0.put(&format!("fleet/{name}/{KEYS}"), b"secret").unwrap();
        folder
    };
    let (busy, _): (Scratch, _) = (begin("busy"), abandon(begin("killed")));
    let whole = abandon(begin("killed-at-the-end"));
    fs::write(whole.join(MANIFEST), "{}").unwrap();
    write(&store, draft(None), &snapshot(512)).await.unwrap();
    let expected = [busy.path().to_owned(), whole, dir.path().join("fleet/one")];
    assert_eq!(entries(&dir.path().join("fleet")).unwrap(), expected);
}
