//! Where backups are kept.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::{self, PathBuf};
use std::str::FromStr;

use crate::drivers::scratch::Scratch;
use crate::model::backup::{is_bucket, is_prefix};

/// The most that a manifest or a keys file may hold.
pub const SMALL: u64 = 8 << 20;

/// A store that the caller names. It never comes from an API.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    S3 { bucket: String, prefix: String },
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once("://") {
            None => path::absolute(text).map(Self::Folder).map_err(|error| error.to_string()),
            Some((scheme, rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                if scheme != "s3" || !is_bucket(bucket) || !is_prefix(prefix) {
                    let why = "give a folder, or s3://BUCKET/PREFIX with any endpoint in AWS_ENDPOINT_URL";
                    return Err(why.into());
                }
                Ok(Self::S3 { bucket: bucket.to_owned(), prefix: prefix.trim_matches('/').to_owned() })
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.components().collect::<PathBuf>().display().fmt(f),
            Self::S3 { bucket, prefix } => {
                f.write_str(format!("s3://{bucket}/{prefix}").trim_end_matches('/'))
            }
        }
    }
}

/// Files by `/`-separated keys. Every call blocks. `None` always comes from a definite "not found".
pub trait Store: Send + Sync {
    fn location(&self) -> Location;
    fn folders(&self, under: &str) -> io::Result<Vec<String>>;
    /// At most [`SMALL`] bytes of each.
    fn read(&self, keys: &[String]) -> Vec<io::Result<Option<Vec<u8>>>>;
    fn size(&self, key: &str) -> io::Result<Option<u64>>;
    fn reader(&self, key: &str) -> io::Result<Box<dyn Read + '_>>;

    /// Takes a folder for a new backup, which will hold `file`. `None` if it is taken already.
    fn claim(&self, folder: &str, file: &str) -> io::Result<Option<Claim>>;
    fn put(&self, key: &str, bytes: &[u8]) -> io::Result<()>;
    fn upload(&self, key: &str) -> io::Result<Box<dyn Upload + '_>>;
    /// Deletes these files in order, and then their folder if that is empty.
    fn remove(&self, folder: &str, files: &[&str]) -> io::Result<()>;
}

/// The folder of a backup that is being written. A local one goes with its command, unless it is kept.
pub struct Claim(pub Option<Scratch>);

impl Claim {
    pub fn keep(self) -> io::Result<()> {
        self.0.map_or(Ok(()), Scratch::keep)
    }
}

/// A large file. If it is dropped unfinished, nothing is left of it.
pub trait Upload: Write {
    fn finish(self: Box<Self>) -> io::Result<()>;
}
