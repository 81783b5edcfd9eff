//! A MatrixOne LogSet, and the decision about its first members.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::ids::{LogSetId, Uid};

/// The ids that the log service keeps for first members.
pub const REPLICA_IDS: Range<i64> = 131_072..262_144;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogSet {
    pub id: LogSetId,
    pub uid: Uid,
    pub deleting: bool,
    pub spec: LogSpec,
    /// The stored decision, or why it cannot be read.
    pub decision: Option<Result<Vec<Replica>, String>>,
    /// The pods that the operator has reported on, and whether each is up.
    pub stores: Vec<(String, bool)>,
}

/// As it was written: no webhook need have filled in the defaults or checked anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogSpec {
    pub replicas: i64,
    pub log_shards: Option<i64>,
    pub dn_shards: Option<i64>,
    pub log_shard_replicas: Option<i64>,
    pub restore_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    pub ordinal: i64,
    pub replica_id: i64,
}

/// All that goes into `bootstrap.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bootstrap {
    pub members: Vec<Replica>,
    /// The log service demands as many DN shards as log shards.
    pub shards: i64,
    pub restore_from: Option<String>,
}

/// The bootstrap ConfigMap, as it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredConfig {
    pub owners: Vec<Uid>,
    /// `None` if its text cannot be read.
    pub members: Option<Vec<String>>,
    pub replicas: Option<i64>,
}

/// The part of a plan that founds a log set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogSetWork {
    pub name: String,
    /// `None` in a plan that is blocked, or has nothing to do.
    pub bootstrap: Option<Bootstrap>,
    /// Whether the decision is stored already.
    pub decided: bool,
}

impl Replica {
    pub fn uuid(self) -> String {
        format!("00000000-0000-0000-0000-{:012x}", self.ordinal)
    }

    /// As `bootstrap.toml` lists it.
    pub fn member(self) -> String {
        format!("{}:{}", self.replica_id, self.uuid())
    }

    pub fn pod(self, log_set: &str) -> String {
        format!("{log_set}-log-{}", self.ordinal)
    }
}

impl LogSet {
    /// What the operator last said of a member's pod, if anything.
    pub fn is_up(&self, member: Replica) -> Option<bool> {
        let pod = member.pod(&self.id.name);
        self.stores.iter().find(|(name, _)| *name == pod).map(|(_, up)| *up)
    }
}

pub fn config_map_name(log_set: &str) -> String {
    format!("{log_set}-log-bootstrap")
}
