//! The spec's files as one host has them, and as it should.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::ids::Digest;
use crate::model::program::Program;
use crate::model::spec::files::own_service;

/// It has no `Debug`, as it may come from a Secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct WantedFile {
    pub content: Vec<u8>,
    pub mode: u32,
    pub is_secret: bool,
    pub restarts: Vec<String>,
}

/// By their absolute paths.
pub type WantedFiles = BTreeMap<String, WantedFile>;

impl WantedFile {
    /// As a host reports it. No plan has it, because a short secret can be guessed from its checksum.
    pub fn fingerprint(&self) -> String {
        format!("{}:{:o}", Digest::of(&self.content), self.mode)
    }
}

/// A host's record of a file that a plan has put there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlacedFile {
    /// As it was written. `None` if that was cut short.
    pub fingerprint: Option<String>,
    pub is_edited: bool,
    pub is_secret: bool,
    pub restarts: Vec<String>,
}

/// One Secret that the spec's files come from.
#[derive(Clone)]
pub struct FileSecret {
    /// Its UID and resourceVersion, which is all that a plan holds of it.
    pub version: String,
    pub entries: BTreeMap<String, Vec<u8>>,
}

impl fmt::Debug for FileSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.version)
    }
}

/// By name. An error completes the sentence "the Secret NAME".
pub type FileSecrets = BTreeMap<String, Result<FileSecret, String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileDrift {
    Added,
    Changed,
    /// By hand, on the host.
    Edited,
    Removed,
}

/// How one file on one host differs from the spec.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub change: FileDrift,
    /// Of Quorate's services, only those that the host has.
    pub restarts: Vec<String>,
}

/// When a rollout makes a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileTurn {
    /// Before any service restarts, since a new flag may name the file.
    First,
    /// As its first service restarts, so that one host tries it before the others get it.
    WithService,
    /// Once no old flag names the file.
    Last,
}

impl FileChange {
    pub fn services(&self) -> impl Iterator<Item = Program> {
        self.restarts.iter().filter_map(|name| own_service(name))
    }

    /// The units that are not Quorate's.
    pub fn other_units(&self) -> impl Iterator<Item = &String> {
        self.restarts.iter().filter(|name| own_service(name).is_none())
    }

    pub fn turn(&self) -> FileTurn {
        match (self.services().next(), self.other_units().next()) {
            (Some(_), None) => FileTurn::WithService,
            (None, _) if self.change == FileDrift::Removed => FileTurn::Last,
            _ => FileTurn::First,
        }
    }
}

impl fmt::Display for FileDrift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "is new",
            Self::Changed => "has changed",
            Self::Edited => "was edited on the host, and is overwritten",
            Self::Removed => "is removed",
        })
    }
}
