//! Lists backups, and checks them. Whatever a store holds is outside input.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;
use serde::Deserialize;

use super::cipher::{CHUNK, Cipher, Part, sealed_len};
use super::pulse::{Heartbeat, Progress, watched};
use super::{
    ATTACHMENTS, Attachments, BackupStore, Checksum, Fault, KEYS, LARGEST_ATTACHMENTS, Location, MANIFEST,
    Result, SNAPSHOT, file_name,
};
use crate::drivers::files::{self, at};
use crate::drivers::pki::Keys;
use crate::drivers::trace::Call;
use crate::model::backup::{BackupName, FORMAT, Manifest};
use crate::model::ids::{Digest, is_dns_label};

/// A folder that has a manifest, valid or not.
pub struct Entry {
    pub name: BackupName,
    pub namespace: String,
    pub place: String,
    pub stored: Result<Stored>,
}

/// A backup whose manifest has been read, and nothing else yet.
#[derive(Clone)]
pub struct Stored {
    pub manifest: Manifest,
    pub store: BackupStore,
    pub(super) folder: String,
    /// The manifest byte for byte, which encrypted keys are bound to.
    pub(super) text: Vec<u8>,
}

/// A backup of which every byte has been verified.
pub struct OpenBackup {
    pub keys: Keys,
    pub attachments: Attachments,
    /// A local file as etcd streamed it, which lasts as long as this does.
    pub snapshot: PathBuf,
    _copy: Option<File>,
}

impl BackupStore {
    /// The backups of one namespace or of all, by one name or by any.
    pub async fn list(&self, namespace: Option<&str>, name: Option<&BackupName>) -> Result<Vec<Entry>> {
        let (store, namespace, name) = (self.clone(), namespace.map(str::to_owned), name.cloned());
        watched(Call::start("list backups", self), &|_| {}, move |pulse| {
            let mut entries = Vec::new();
            let namespaces = namespace.map_or_else(|| store.0.folders(""), |only| Ok(vec![only]))?;
            for namespace in namespaces.into_iter().filter(|folder| is_dns_label(folder)) {
                let names: Vec<BackupName> = match &name {
                    Some(only) => vec![only.clone()],
                    None => store.0.folders(&namespace)?.iter().flat_map(|folder| folder.parse()).collect(),
                };
                for names in names.chunks(64) {
                    entries.extend(store.entries(&namespace, names)?);
                    pulse.beat(1)?;
                }
            }
            Ok(entries)
        })
        .await
    }

    /// A read that fails makes the whole listing fail, since nothing may be concluded from the rest.
    fn entries(&self, namespace: &str, names: &[BackupName]) -> io::Result<Vec<Entry>> {
        let keys: Vec<String> = names.iter().map(|name| format!("{namespace}/{name}/{MANIFEST}")).collect();
        let mut entries = Vec::new();
        for (name, text) in names.iter().zip(self.0.read(&keys)) {
            let Some(text) = text? else { continue };
            let folder = format!("{namespace}/{name}");
            let place = format!("{self}/{folder}");
            let stored =
                parse(&text, name).map(|manifest| Stored { manifest, store: self.clone(), folder, text });
            entries.push(Entry { name: name.clone(), namespace: namespace.to_owned(), place, stored });
        }
        Ok(entries)
    }
}

fn parse(text: &[u8], name: &BackupName) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let unreadable = |error| Fault::damaged(format!("{MANIFEST} cannot be read: {error}"));
    match serde_json::from_slice::<Versioned>(text).map_err(unreadable)?.format {
        FORMAT => {}
        other => return Err(Fault::Format(other)),
    }
    let manifest: Manifest = serde_json::from_slice(text).map_err(unreadable)?;
    if manifest.name != *name {
        return Err(Fault::damaged(format!("its manifest is for a folder named {}", manifest.name)));
    }
    Ok(manifest)
}

impl Stored {
    pub fn place(&self) -> String {
        format!("{}/{}", self.store, self.folder)
    }

    /// Runs blocking work on this backup, once its keys have been read and checked.
    async fn unlocked<T: Send + 'static>(
        &self,
        what: &str,
        passphrase: Option<&SecretString>,
        progress: Progress<'_>,
        work: impl FnOnce(&Self, Keys, Option<Cipher>, &Heartbeat) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (stored, passphrase) = (self.clone(), passphrase.cloned());
        watched(Call::start(what, self.place()), progress, move |pulse| {
            let (keys, cipher) = stored.unlock(passphrase)?;
            work(&stored, keys, cipher, pulse)
        })
        .await
    }

    /// Checks what can be checked without reading the snapshot.
    pub async fn check(&self, passphrase: Option<&SecretString>) -> Result<()> {
        self.unlocked("check backup", passphrase, &|_| {}, |_, _, _, _| Ok(())).await
    }

    pub async fn verify(&self, passphrase: Option<&SecretString>, progress: Progress<'_>) -> Result<()> {
        self.unlocked("verify backup", passphrase, progress, |stored, _, cipher, pulse| {
            stored.read_attachments(cipher.as_ref())?;
            stored.copy(cipher, io::sink(), pulse)
        })
        .await
    }

    pub async fn attachments(&self, passphrase: Option<&SecretString>) -> Result<Attachments> {
        self.unlocked("read attachments", passphrase, &|_| {}, |stored, _, cipher, _| {
            stored.read_attachments(cipher.as_ref())
        })
        .await
    }

    /// A snapshot that is encrypted or remote is copied to the disk of `scratch`, into a file with no name.
    pub async fn open(
        &self,
        passphrase: Option<&SecretString>,
        scratch: PathBuf,
        progress: Progress<'_>,
    ) -> Result<OpenBackup> {
        self.unlocked("open backup", passphrase, progress, move |stored, keys, cipher, pulse| {
            let attachments = stored.read_attachments(cipher.as_ref())?;
            if let (Location::Folder(root), None) = (stored.store.0.location(), &cipher) {
                stored.copy(None, io::sink(), pulse)?;
                let snapshot = root.join(stored.file(SNAPSHOT));
                return Ok(OpenBackup { keys, attachments, snapshot, _copy: None });
            }
            files::make_dir(&scratch)?;
            let mut file = tempfile::tempfile_in(&scratch).map_err(at(&scratch))?;
            stored.copy(cipher, &mut file, pulse)?;
            Ok(OpenBackup { keys, attachments, snapshot: files::path_of(&file)?, _copy: Some(file) })
        })
        .await
    }

    fn file(&self, file: &str) -> String {
        format!("{}/{}", self.folder, file_name(file, self.manifest.encrypted))
    }

    fn read_attachments(&self, cipher: Option<&Cipher>) -> Result<Attachments> {
        let Some(attached) = &self.manifest.attachments else { return Ok(Attachments::default()) };
        let from = files::if_present(self.store.0.reader(&self.file(ATTACHMENTS)))?;
        let from = from.ok_or_else(|| Fault::damaged("its attachments are missing"))?;
        let mut from = from.take(sealed_len(attached.bytes.min(LARGEST_ATTACHMENTS)));
        let mut text = Zeroizing::new(Vec::new());
        match cipher {
            Some(cipher) => cipher.open(Part::Attachments, &[], from, |chunk| text.write_all(chunk))?,
            None => drop(from.read_to_end(&mut text)?),
        }
        // A parser's message could quote a Secret.
        let valid = Some(text).filter(|text| Digest::of(text) == attached.sha256);
        let parsed = valid.and_then(|text| serde_json::from_slice(&text).ok());
        parsed.ok_or_else(|| Fault::damaged("its attachments do not match its manifest"))
    }

    fn unlock(&self, passphrase: Option<SecretString>) -> Result<(Keys, Option<Cipher>)> {
        let manifest = &self.manifest;
        let expected = if manifest.encrypted { sealed_len(manifest.bytes) } else { manifest.bytes };
        match self.store.0.size(&self.file(SNAPSHOT))? {
            None => return Err(Fault::damaged("its snapshot is missing")),
            Some(size) if size != expected => {
                return Err(Fault::damaged(format!("its snapshot has {size} bytes, not {expected}")));
            }
            Some(_) => {}
        }
        let file = self.store.0.read(&[self.file(KEYS)]).pop().transpose()?.flatten();
        let file = Zeroizing::new(file.ok_or_else(|| Fault::damaged("its keys are missing"))?);
        let (text, cipher) = if manifest.encrypted {
            let cipher = Cipher::of(&file, &passphrase.ok_or(Fault::NoPassphrase)?)?;
            let mut text = Zeroizing::new(Vec::new());
            cipher.open(Part::Keys, &self.text, &file[..], |chunk| text.write_all(chunk))?;
            (text, Some(cipher))
        } else {
            (file, None)
        };
        // A parser's message could quote a key.
        let keys = Some(text)
            .filter(|text| Digest::of(text) == manifest.keys)
            .and_then(|text| Keys::from_entries(&serde_json::from_slice(&text).ok()?).ok())
            .filter(|keys| keys.fingerprint() == manifest.authority);
        Ok((keys.ok_or_else(|| Fault::damaged("its keys do not match its manifest"))?, cipher))
    }

    fn copy(&self, cipher: Option<Cipher>, mut to: impl Write, pulse: &Heartbeat) -> Result<()> {
        let mut checksum = Checksum::default();
        // A store that sends more than it said must not fill the disk.
        let mut from = self.store.0.reader(&self.file(SNAPSHOT))?.take(sealed_len(self.manifest.bytes));
        let mut each = |piece: &[u8]| {
            checksum.update(piece);
            to.write_all(piece).and(pulse.beat(piece.len()))
        };
        if let Some(cipher) = cipher {
            cipher.open(Part::Snapshot, &[], from, each)?;
        } else {
            let mut buffer = vec![0; CHUNK];
            while let read @ 1.. = from.read(&mut buffer)? {
                each(&buffer[..read])?;
            }
        }
        if checksum.finish() != Some((self.manifest.bytes, self.manifest.snapshot)) {
            return Err(Fault::damaged("its snapshot does not match its checksum"));
        }
        Ok(())
    }
}
