//! Writes a backup as its snapshot arrives, and deletes one.

use std::io;
use std::num::NonZeroU32;
use std::pin::pin;

use futures::{Stream, StreamExt};
use prost::bytes::Bytes;
use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;
use tokio::sync::mpsc;

use super::cipher::{Cipher, Part, Sealer};
use super::pulse::{Heartbeat, Progress, watched};
use super::store::Claim;
use super::{
    ATTACHMENTS, Attachments, BackupStore, Checksum, Fault, KEYS, LARGEST_ATTACHMENTS, MANIFEST, Result,
    SNAPSHOT, Stored, file_name,
};
use crate::drivers::access::Writable;
use crate::drivers::pki::Keys;
use crate::drivers::sealed;
use crate::drivers::trace::Call;
use crate::model::backup::{Attached, Manifest};
use crate::model::ids::Digest;

const ROUNDS: NonZeroU32 = if cfg!(test) { NonZeroU32::MIN } else { sealed::ROUNDS };
/// etcd sends 32 KiB at a time, and waking the writer for each would cost more than writing it.
const BATCH_BYTES: usize = 512 << 10;
const BATCHES_WAITING: usize = 8;

type Batch = Result<Vec<Bytes>, String>;

#[derive(Clone)]
pub struct Draft {
    /// Its name may gain a suffix, and what describes the files is filled in.
    pub manifest: Manifest,
    pub keys: Keys,
    pub attachments: Attachments,
    pub passphrase: Option<SecretString>,
}

impl BackupStore {
    pub async fn write(
        &self,
        _: Writable,
        draft: Draft,
        snapshot: impl Stream<Item = Result<Bytes, String>>,
        progress: Progress<'_>,
    ) -> Result<Stored> {
        let store = self.clone();
        let (sender, batches) = mpsc::channel(BATCHES_WAITING);
        let call = Call::start("write backup", self);
        let mut writer = pin!(watched(call, progress, move |pulse| store.store(draft, batches, pulse)));
        tokio::select! {
            biased;
            ended = &mut writer => ended,
            _ = forward(snapshot, sender) => writer.await,
        }
    }

    fn store(&self, mut draft: Draft, batches: mpsc::Receiver<Batch>, pulse: &Heartbeat) -> Result<Stored> {
        let (folder, claim) = self.claim(&mut draft)?;
        let written =
            self.fill(&folder, draft, batches, pulse).and_then(|stored| Ok(claim.keep().map(|()| stored)?));
        // A local folder has gone with its claim.
        if written.is_err() && !self.is_local() {
            // The first error is the one to report.
            let _ = self.remove(&folder);
        }
        written
    }

    fn claim(&self, draft: &mut Draft) -> io::Result<(String, Claim)> {
        let (namespace, wanted) = (&draft.manifest.cluster.namespace, draft.manifest.name.clone());
        let keys_file = file_name(KEYS, draft.passphrase.is_some());
        for name in wanted.and_suffixed() {
            let folder = format!("{namespace}/{name}");
            if let Some(claim) = self.0.claim(&folder, &keys_file)? {
                draft.manifest.name = name;
                return Ok((folder, claim));
            }
        }
        Err(io::Error::other(format!("the name {wanted} is in use, with every suffix")))
    }

    fn fill(
        &self,
        folder: &str,
        Draft { mut manifest, keys, attachments, passphrase }: Draft,
        mut batches: mpsc::Receiver<Batch>,
        pulse: &Heartbeat,
    ) -> Result<Stored> {
        let cipher = passphrase.map(|passphrase| Cipher::new(&passphrase, ROUNDS)).transpose()?;
        let [keys_file, snapshot_file, attachments_file] = [KEYS, SNAPSHOT, ATTACHMENTS]
            .map(|file| format!("{folder}/{}", file_name(file, cipher.is_some())));
        let mut checksum = Checksum::default();
        let mut upload = self.0.upload(&snapshot_file)?;
        let mut writer = Sealer::new(cipher.as_ref(), Part::Snapshot, &[], &mut upload)?;
        while let Some(batch) = batches.blocking_recv() {
            for piece in batch.map_err(Fault::Source)? {
                checksum.update(&piece);
                writer.write(&piece)?;
                pulse.beat(piece.len())?;
            }
        }
        writer.finish_with(&[])?;
        let mismatch = || Fault::Source("the snapshot does not match etcd's checksum".into());
        (manifest.bytes, manifest.snapshot) = checksum.finish().ok_or_else(mismatch)?;
        upload.finish()?;

        if attachments != Attachments::default() {
            manifest.attachments = Some(self.attach(&attachments_file, &attachments, cipher.as_ref())?);
        }
        let keys = Zeroizing::new(serde_json::to_vec_pretty(&keys.expose()).map_err(io::Error::from)?);
        manifest.keys = Digest::of(&keys);
        manifest.encrypted = cipher.is_some();
        let text = serde_json::to_vec_pretty(&manifest).map_err(io::Error::from)?;
        let mut stored_keys = Zeroizing::new(Vec::new());
        Sealer::new(cipher.as_ref(), Part::Keys, &text, &mut *stored_keys)?.finish_with(&keys)?;
        self.0.put(&keys_file, &stored_keys)?;
        pulse.beat(0)?;
        self.0.put(&format!("{folder}/{MANIFEST}"), &text)?;
        Ok(Stored { manifest, store: self.clone(), folder: folder.to_owned(), text })
    }

    fn attach(&self, file: &str, attachments: &Attachments, cipher: Option<&Cipher>) -> io::Result<Attached> {
        let text = Zeroizing::new(serde_json::to_vec(attachments)?);
        if text.len() as u64 > LARGEST_ATTACHMENTS {
            return Err(io::Error::other("the rendered components are larger than 1 GiB"));
        }
        let mut upload = self.0.upload(file)?;
        Sealer::new(cipher, Part::Attachments, &[], &mut upload)?.finish_with(&text)?;
        upload.finish().map(|()| Attached { bytes: text.len() as u64, sha256: Digest::of(&text) })
    }
}

/// Ends early if the writer has gone, which then has its own error to give.
async fn forward(snapshot: impl Stream<Item = Result<Bytes, String>>, to: mpsc::Sender<Batch>) -> Option<()> {
    let mut snapshot = pin!(snapshot);
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some(piece) = snapshot.next().await {
        match piece {
            Ok(piece) => bytes += batch.push_mut(piece).len(),
            Err(why) => return to.send(Err(why)).await.ok(),
        }
        if bytes >= BATCH_BYTES {
            to.send(Ok(std::mem::take(&mut batch))).await.ok()?;
            bytes = 0;
        }
    }
    to.send(Ok(batch)).await.ok()
}

impl Stored {
    pub async fn delete(self, _: Writable) -> Result<()> {
        let call = Call::start("delete backup", self.place());
        watched(call, &|_| {}, move |_| Ok(self.store.remove(&self.folder)?)).await
    }
}
