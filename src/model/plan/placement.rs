//! The hosts that a plan gives a role, and those that it releases.

use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::model::etcd::founding::FoundingMember;
use crate::model::ids::{HostId, Uid};
use crate::model::spec::{Group, Pool, Role};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub host: HostId,
    pub host_uid: Uid,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    pub standby: bool,
    pub founder: bool,
    pub domain: String,
    /// `None` while the network data is unverified or broken.
    pub address: Option<IpAddr>,
    /// Whether the cluster holds the host already.
    pub held: bool,
    /// Whether a claimed host goes from standby to active or back, to another pool, or from worker to control plane.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reassigned: bool,
    /// The pool or the address that a claimed host leaves, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
    /// What could not be read. A plan that runs has none of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub host: HostId,
    pub host_uid: Uid,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    pub standby: bool,
    pub why: String,
}

impl Release {
    pub fn group(&self) -> Group {
        Group { role: self.role, pool: self.pool.clone() }
    }
}

impl Placement {
    /// `control plane (founder)`, `worker standby`.
    pub fn rank(&self) -> String {
        let rank = self.group().rank();
        match self {
            Self { standby: true, .. } => format!("{rank} standby"),
            Self { founder: true, .. } => format!("{rank} (founder)"),
            _ => rank,
        }
    }

    pub fn group(&self) -> Group {
        Group { role: self.role, pool: self.pool.clone() }
    }

    pub fn is_in(&self, group: &Group) -> bool {
        (self.role, &self.pool) == (group.role, &group.pool)
    }

    pub fn as_member(&self, ordinal: usize) -> Option<FoundingMember> {
        let (host, host_uid) = (self.host.clone(), self.host_uid.clone());
        Some(FoundingMember { ordinal, host, host_uid, address: self.address?, joining: false })
    }

    pub fn is_voter(&self) -> bool {
        self.role == Role::ControlPlane && !self.standby
    }
}
