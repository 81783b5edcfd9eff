//! The part of a plan that changes who etcd's members are, and the arithmetic of each change.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Quorum;
use crate::model::ids::{EtcdClusterId, HostId, MemberId};

/// The changes are made one at a time, in the order of these fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MembershipWork {
    pub cluster_id: EtcdClusterId,
    pub before: Tally,
    /// Whether the plan goes on if its backup fails.
    pub waives_backup: bool,
    /// Learners that Quorate did not add. etcd takes no other while one is there.
    pub strays: Vec<MemberId>,
    /// Those that are of no use to the quorum, and those whose address a newcomer needs.
    pub first: Vec<Removal>,
    pub joins: Vec<HostId>,
    pub last: Vec<Removal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removal {
    pub host: HostId,
    /// With the id, it tells this member from a later one on the same host.
    pub ordinal: usize,
    pub id: Option<MemberId>,
    pub state: LeavingState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LeavingState {
    /// Only Quorate's own record still has it.
    Unlisted,
    Learner,
    Down,
    Healthy,
}

impl MembershipWork {
    pub fn removals(&self) -> impl Iterator<Item = &Removal> {
        self.first.iter().chain(&self.last)
    }

    pub fn removal(&self, host: &HostId) -> Option<&Removal> {
        self.removals().find(|removal| removal.host == *host)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub voters: usize,
    pub healthy: usize,
}

impl Tally {
    pub fn without(self, leaver: LeavingState) -> Self {
        Self {
            voters: self.voters.saturating_sub((leaver >= LeavingState::Down).into()),
            healthy: self.healthy.saturating_sub((leaver == LeavingState::Healthy).into()),
        }
    }

    pub fn with_newcomer(self) -> Self {
        Self { voters: self.voters + 1, healthy: self.healthy + 1 }
    }

    /// How many more may fail. `None` without a quorum.
    pub fn margin(self) -> Option<usize> {
        self.healthy.checked_sub(Quorum::majority(self.voters))
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { voters, healthy } = self;
        write!(f, "{healthy} of {voters} voters are healthy and {} are needed", Quorum::majority(*voters))
    }
}
