//! What is decided once about a cluster's etcd, and the marker that each data directory carries.
//! These are rewritten whole, so a field from a newer Quorate is refused rather than dropped.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::model::ids::{Digest, EtcdClusterId, HostId, MemberId, Uid};
use crate::model::program::PinnedBinaries;
use crate::model::spec::setup::{Layout, Setup};

/// The founding decision. It is stored before anything starts and wins over the spec afterwards. A change
/// of members or a restore amends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Founding {
    pub cluster_uid: Uid,
    pub incarnation: u32,
    /// etcd derives its ids from this, so a fresh one keeps two histories from sharing an id.
    pub token: String,
    pub members: Vec<FoundingMember>,
    pub programs: PinnedBinaries,
    /// `None` in the lab.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// How often it has been amended.
    #[serde(default)]
    pub amendments: u32,
    /// Whether this incarnation starts from a backup, and so must never start empty.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub restored: bool,
    /// The revision that a restore started it at, as far as that is known.
    #[serde(default)]
    pub first_revision: u64,
    /// Whether API servers verify kubelets. It is set only once every node serves a certificate of the cluster's.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub verifies_kubelets: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FoundingMember {
    /// The founder is 0.
    pub ordinal: usize,
    pub host: HostId,
    pub host_uid: Uid,
    pub address: IpAddr,
    /// Set from just before it is added as a learner until it has been promoted.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub joining: bool,
}

/// The decision and the ids as they stand. They are stored together, so that no reader sees half a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MemberRecord {
    pub founding: Founding,
    pub identity: Option<EtcdIdentity>,
}

/// The ids that etcd gave itself. Once these are stored, nothing starts as a new cluster again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EtcdIdentity {
    pub cluster_id: EtcdClusterId,
    pub members: BTreeMap<HostId, MemberId>,
}

/// Says whose a data directory is, even when etcd and the management API are both down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Marker {
    /// This member and all members, as in `a/a,b,c`.
    pub member: String,
    pub cluster_uid: Uid,
    pub incarnation: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member_id: Option<MemberId>,
}

/// What a cluster's Secrets say of its past. `None` always comes from a definite "not found".
#[derive(Clone, Debug, Default)]
pub struct ClusterSecrets {
    /// The cluster that the stored CAs were made for.
    pub keys_owner: Option<Uid>,
    /// The checksum of the cluster CA's certificate.
    pub ca_fingerprint: Option<Digest>,
    pub founding: Option<Founding>,
    pub identity: Option<EtcdIdentity>,
}

impl Marker {
    /// The names of all members, as this one last knew them.
    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.member.split_once('/').into_iter().flat_map(|(_, all)| all.split(','))
    }
}

impl Founding {
    pub fn member(&self, host: &HostId) -> Option<&FoundingMember> {
        self.members.iter().find(|member| member.host == *host)
    }

    /// Whether a restore in place may have taken the ids away, and not yet recorded new ones.
    pub fn may_lack_identity(&self) -> bool {
        self.restored && self.amendments > 0
    }

    /// The lab has the default ranges.
    pub fn layout_or_default(&self, host: IpAddr) -> Layout {
        self.layout.clone().unwrap_or_else(|| Setup::default().layout(host))
    }

    /// A marker's list of members may be behind, and the member id is written a moment after it is recorded.
    pub fn owns(&self, host: &HostId, marker: &Marker, identity: Option<&EtcdIdentity>) -> bool {
        let recorded = identity.and_then(|identity| identity.members.get(host));
        self.member(host).is_some()
            && (&marker.cluster_uid, marker.incarnation) == (&self.cluster_uid, self.incarnation)
            && marker.member.split_once('/').is_some_and(|(name, _)| name == host.name)
            && marker.member_id.zip(recorded).is_none_or(|(found, recorded)| found == *recorded)
    }

    pub fn marker(&self, host: &HostId, identity: Option<&EtcdIdentity>) -> Marker {
        let all: Vec<&str> = self.members.iter().map(|member| member.host.name.as_str()).collect();
        Marker {
            member: format!("{}/{}", host.name, all.join(",")),
            cluster_uid: self.cluster_uid.clone(),
            incarnation: self.incarnation,
            member_id: identity.and_then(|identity| identity.members.get(host)).copied(),
        }
    }
}
