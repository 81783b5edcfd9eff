//! What etcd reports about itself, and the quorum arithmetic.

pub mod disagreement;
pub mod discovery;
pub mod founding;
pub mod maintenance;
pub mod membership;

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::disagreement::{Disagreement, VolumeState};
use super::ids::{EtcdClusterId, HostId, MemberId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EtcdReport {
    pub cluster_id: Option<EtcdClusterId>,
    pub members: Vec<Member>,
    /// Whether `members` is etcd's own list. Otherwise no member gave one, and these are the ones expected.
    pub listed: bool,
    pub disagreements: Vec<Disagreement>,
    pub observed_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Member {
    pub id: Option<MemberId>,
    /// `None` for a member that Quorate did not install.
    pub host: Option<HostId>,
    pub name: String,
    pub address: Option<IpAddr>,
    /// Where it was asked, or else where it says that it listens.
    pub endpoint: Option<String>,
    /// Whether it answered at all, which shows only that one process is alive. `None` if it was not asked.
    pub reachable: Option<bool>,
    /// A voter is healthy when it served a linearizable read, which takes a quorum.
    pub healthy: Option<bool>,
    pub leader: bool,
    pub learner: bool,
    /// It was added to the cluster, and has never come up.
    pub unstarted: bool,
    /// Log entries that the leader had committed and this member had not yet applied.
    pub lag: Option<u64>,
    /// The last log entry that it has applied.
    pub applied: Option<u64>,
    /// How long its read took.
    pub latency_micros: Option<u64>,
    pub db_size: Option<u64>,
    /// What would be left of that after a defragmentation.
    pub db_in_use: Option<u64>,
    pub version: Option<String>,
    pub alarms: Vec<String>,
    pub error: Option<String>,
    /// Whether it could not be asked because its certificate has expired. It may be serving the other members.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub certificate_expired: bool,
    /// Whether the founding decision names it. `None` for a cluster that has none.
    pub decided: Option<bool>,
    pub volume: Option<VolumeState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Leader,
    Follower,
    Learner,
    /// It answers, but cannot serve.
    Unhealthy,
    Unreachable,
    Unstarted,
    NotProbed,
}

impl Member {
    pub fn state(&self) -> MemberState {
        match self {
            Self { unstarted: true, .. } => MemberState::Unstarted,
            Self { reachable: None, .. } => MemberState::NotProbed,
            Self { reachable: Some(false), .. } => MemberState::Unreachable,
            Self { healthy: Some(false), .. } => MemberState::Unhealthy,
            Self { learner: true, .. } => MemberState::Learner,
            Self { leader: true, .. } => MemberState::Leader,
            _ => MemberState::Follower,
        }
    }

    pub fn is_down(&self) -> bool {
        self.healthy == Some(false)
    }

    /// Alarms and the last error, for one table cell.
    pub fn trouble(&self) -> String {
        self.alarms.iter().chain(&self.error).cloned().collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Learner => "learner",
            Self::Unhealthy => "unhealthy",
            Self::Unreachable => "unreachable",
            Self::Unstarted => "never started",
            Self::NotProbed => "not probed",
        })
    }
}

pub const NO_SPACE: &str = "NOSPACE";
pub const CORRUPT: &str = "CORRUPT";

impl EtcdReport {
    pub fn member(&self, host: &HostId) -> Option<&Member> {
        self.members.iter().find(|member| member.host.as_ref() == Some(host))
    }

    pub fn has_alarm(&self, name: &str) -> bool {
        self.members.iter().any(|member| member.alarms.iter().any(|alarm| alarm == name))
    }

    pub fn quorum(&self) -> Quorum {
        let voters = || self.members.iter().filter(|member| !member.learner);
        let having = |health| voters().filter(|member| member.healthy == health).count();
        Quorum { voters: voters().count(), healthy: having(Some(true)), unknown: having(None) }
    }

    pub fn is_healthy(&self) -> bool {
        self.quorum().holds()
            && self.disagreements.is_empty()
            && self.members.iter().all(|member| !member.is_down() && member.alarms.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    pub voters: usize,
    pub healthy: usize,
    /// Voters that were not asked.
    pub unknown: usize,
}

impl Quorum {
    pub fn majority(voters: usize) -> usize {
        voters / 2 + 1
    }

    /// How many more voters may surely fail. `None` when too few are known to be healthy.
    pub fn margin(self) -> Option<usize> {
        self.healthy.checked_sub(Self::majority(self.voters))
    }

    /// One linearizable read proves it, even of voters that were not asked or cannot be reached from here.
    pub fn holds(self) -> bool {
        self.healthy > 0
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { voters, healthy, unknown } = self;
        match self.margin() {
            _ if *voters == 0 => f.write_str("no voter is known"),
            Some(margin) if *unknown == 0 => write!(f, "quorum {healthy}/{voters}, survives {margin}"),
            _ if self.holds() && *unknown > 0 => {
                write!(f, "quorum holds, {healthy}/{voters} healthy, {unknown} not probed")
            }
            _ if self.holds() => write!(f, "quorum holds, but only {healthy}/{voters} answer here"),
            _ => write!(f, "no quorum seen: {healthy}/{voters}, needs {}", Self::majority(*voters)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn margins() {
        let quorum = |voters, healthy, unknown| Quorum { voters, healthy, unknown };
        let whole: Vec<_> = (1..=7).map(|voters| quorum(voters, voters, 0).margin()).collect();
        assert_eq!(whole, [0, 0, 1, 1, 2, 2, 3].map(Some));
        assert_eq!(quorum(3, 2, 0).to_string(), "quorum 2/3, survives 0");
        assert_eq!(quorum(4, 0, 0).to_string(), "no quorum seen: 0/4, needs 3");
        assert_eq!(quorum(3, 1, 2).to_string(), "quorum holds, 1/3 healthy, 2 not probed");
        assert_eq!(quorum(3, 1, 0).to_string(), "quorum holds, but only 1/3 answer here");
    }
}
