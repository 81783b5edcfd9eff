//! Writes and reads backups. `docs/internals/formats.md` has the format.

mod cipher;
mod folder;
mod pulse;
mod reading;
mod s3;
mod store;
#[cfg(test)]
pub mod tests;
mod writing;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fmt, io};

use serde::{Deserialize, Serialize};

pub use self::folder::sweep;
pub use self::reading::{Entry, OpenBackup, Stored};
pub use self::store::Location;
use self::store::Store;
pub use self::writing::Draft;
use crate::model::backup::{FORMAT, S3Spec};
use crate::model::components::spec::Payload;
use crate::model::ids::{Digest, Hasher};

/// Written last and deleted first: a folder without it is not a backup.
const MANIFEST: &str = "backup.json";
const KEYS: &str = "keys.json";
const SNAPSHOT: &str = "snapshot.db";
const ATTACHMENTS: &str = "attachments.json";
const CHECKSUM_LEN: usize = 32;
/// The most that attachments may hold, as they are read into memory.
const LARGEST_ATTACHMENTS: u64 = 1 << 30;

fn file_name(file: &str, encrypted: bool) -> String {
    if encrypted { format!("{file}.enc") } else { file.to_owned() }
}

/// What a backup's spec refers to, and only the management API has. It has no `Debug`, as it holds Secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Attachments {
    pub components: Vec<Payload>,
    /// The entries of the Secret that `backups.s3.credentials` names.
    pub s3_login: BTreeMap<String, String>,
}

type Result<T, E = Fault> = std::result::Result<T, E>;

/// Each message continues a sentence that starts with a backup's name.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(
        "met an error: {0}. Check that its store is reachable, and check the permissions and the free space there"
    )]
    Store(#[from] io::Error),
    #[error("was interrupted: {0}. Check `quorate etcd members`, and try again")]
    Source(String),
    #[error("is damaged: {0}. Copy it again, or choose another from `quorate etcd backups --verify`")]
    Damaged(String),
    #[error("is in format {0}, and this Quorate reads format {FORMAT}. Use the version that wrote it")]
    Format(u32),
    #[error("is encrypted. Give --backup-passphrase-file, or set QUORATE_BACKUP_PASSPHRASE")]
    NoPassphrase,
    #[error("does not open with this passphrase. Give the one that it was taken with")]
    WrongPassphrase,
}

impl Fault {
    fn damaged(why: impl Into<String>) -> Self {
        Self::Damaged(why.into())
    }
}

/// A store, seen as backups by namespace and name.
#[derive(Clone)]
pub struct BackupStore(Arc<dyn Store>);

impl BackupStore {
    pub fn folder(path: PathBuf) -> Self {
        Self(Arc::new(folder::Folder(path)))
    }

    pub fn is_local(&self) -> bool {
        matches!(self.0.location(), Location::Folder(_))
    }

    /// Deletes a backup's files, its manifest first.
    fn remove(&self, folder: &str) -> io::Result<()> {
        let parts = [KEYS, SNAPSHOT, ATTACHMENTS].map(|file| [file_name(file, false), file_name(file, true)]);
        let files = [MANIFEST].into_iter().chain(parts.iter().flatten().map(String::as_str));
        self.0.remove(folder, &Vec::from_iter(files))
    }

    /// `login` looks up the `AWS_` entries in what `source` names.
    pub fn s3(spec: &S3Spec, source: &str, login: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        match s3::Bucket::new(spec, source, login) {
            Ok(bucket) => Ok(Self(Arc::new(bucket))),
            Err(why) => Err(format!("the store s3://{} cannot be used: {why}", spec.bucket)),
        }
    }

    /// The caller's own store, which alone may use the login in the environment.
    pub fn at(location: &Location) -> Result<Self, String> {
        let variable = |name: &str| env::var(name).ok().filter(|text| !text.is_empty());
        match location.clone() {
            Location::Folder(path) => Ok(Self::folder(path)),
            Location::S3 { bucket, prefix } => {
                let endpoint = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"].into_iter().find_map(variable);
                let region = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().find_map(variable);
                let spec = S3Spec { bucket, prefix, endpoint, region, credentials: String::new() };
                Self::s3(&spec, "the environment", variable)
            }
        }
    }
}

impl fmt::Display for BackupStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.location().fmt(f)
    }
}

/// Checks a stream against the SHA-256 that ends it, in one pass.
#[derive(Default)]
struct Checksum {
    hasher: Hasher,
    /// The last bytes so far, which may turn out to be the checksum.
    tail: Vec<u8>,
    bytes: u64,
}

impl Checksum {
    fn update(&mut self, bytes: &[u8]) {
        self.bytes += bytes.len() as u64;
        let (body, end) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_LEN));
        let passed = (self.tail.len() + end.len()).saturating_sub(CHECKSUM_LEN);
        self.hasher.update(self.tail.drain(..passed).as_slice());
        self.hasher.update(body);
        self.tail.extend_from_slice(end);
    }

    /// The length and the checksum, if that is right.
    fn finish(self) -> Option<(u64, Digest)> {
        let digest = self.hasher.finish();
        (self.bytes > CHECKSUM_LEN as u64 && digest.to_string() == hex::encode(self.tail))
            .then_some((self.bytes, digest))
    }
}
