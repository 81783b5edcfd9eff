//! The logs of a host's services.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::figures::HostService;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogRequest {
    pub services: Vec<HostService>,
    /// How many lines to start with, counted from the end.
    pub tail: usize,
    /// Where an earlier batch ended. Only the driver that gave it can read it.
    pub after: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    /// By the host's clock.
    pub at: Timestamp,
    pub service: HostService,
    pub text: String,
}

/// Entries, oldest first. Only what they quote of a file from a Secret is sure to be masked yet.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LogBatch {
    pub entries: Vec<LogEntry>,
    pub end: Option<String>,
    /// Whether more was there than one answer holds.
    pub is_cut: bool,
}

/// An entry with its secrets masked, and the host that it is from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LogLine {
    pub host: String,
    #[serde(flatten)]
    pub entry: LogEntry,
}
