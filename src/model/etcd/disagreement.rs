//! Where the three sources of etcd's membership differ: the founding decision, the volumes and etcd itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::host::machine::Volume;
use crate::model::ids::{HostId, displayed_as_stored};

/// Each host's data directory, or why it could not be read.
pub type Volumes = BTreeMap<HostId, Result<Volume, String>>;

/// A data directory, compared with the founding decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VolumeState {
    Present,
    /// Empty, as it should be before etcd first starts.
    New,
    Wiped,
    /// It holds something other than this member's data.
    Foreign,
    Unknown,
}

displayed_as_stored!(VolumeState);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disagreement {
    pub kind: DisagreementKind,
    pub member: String,
    pub detail: String,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DisagreementKind {
    /// The hosts have members or an incarnation that the stored state does not know of.
    OutOfDate,
    TwoClusterIds,
    WipedHost,
    ForeignVolume,
    VolumeWithoutMember,
    MemberWithoutVolume,
    MemberRemoved,
    NeverStarted,
    /// An endpoint that does not answer, and that no member calls its own.
    SilentEndpoint,
}

impl DisagreementKind {
    pub fn over(self, member: &str, detail: String, remedy: impl Into<String>) -> Disagreement {
        Disagreement { kind: self, member: member.to_owned(), detail, remedy: remedy.into() }
    }
}
