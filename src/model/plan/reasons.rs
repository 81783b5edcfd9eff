//! Why a host was or was not picked, what stops a plan, and what the loss of a domain would do.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::model::finding::SharedFault;
use crate::model::ids::HostId;
use crate::model::spec::Group;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct PassedOver {
    pub host: HostId,
    #[serde(flatten)]
    pub group: Group,
    /// Shared, because most hosts of a large fleet have the same few reasons.
    #[serde(flatten)]
    pub why: Arc<Unfit>,
}

/// A reason, and the same in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Unfit {
    pub reason: Reason,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Held,
    BestFit,
    Released,
    Pinned,
    SelectorMismatch,
    Excluded,
    Hardware,
    Silent,
    Claimed,
    Deleting,
    Paused,
    Detached,
    Unhealthy,
    Removed,
    Preflight,
    HostError,
    WrongState,
    NoDomain,
    Unverified,
    NetworkData,
    BmcCredentials,
    NoAddress,
    AmbiguousAddress,
    SharedAddress,
    DomainFull,
    NotNeeded,
}

impl Reason {
    /// Whether the host is simply not of the kind that the role asks for.
    pub fn is_mismatch(self) -> bool {
        matches!(self, Self::SelectorMismatch | Self::Pinned | Self::Excluded | Self::Hardware)
    }

    /// The standing of a host that was passed over for this reason.
    pub fn standing(self) -> Standing {
        if self.is_mismatch() || matches!(self, Self::Claimed | Self::DomainFull | Self::NotNeeded) {
            Standing::NotSelected
        } else {
            Standing::UnableToSchedule
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Unfit {
        Unfit { reason: self, detail: detail.into() }
    }
}

/// For each host, the most useful reason: that of a role it was meant for, if there is one.
pub fn telling_reasons(passed_over: &[PassedOver]) -> impl Iterator<Item = &PassedOver> {
    passed_over.chunk_by(|a, b| a.host == b.host).filter_map(|roles| {
        roles.iter().min_by_key(|entry| {
            (entry.why.reason == Reason::SelectorMismatch, entry.why.reason.is_mismatch())
        })
    })
}

/// Something that keeps a plan from running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Blocker {
    pub reason: BlockerKind,
    pub detail: String,
    pub remedy: String,
    #[serde(skip)]
    pub fault: Option<SharedFault>,
}

/// Something that an approver should know about a plan that can run all the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub detail: String,
    pub fault: Option<SharedFault>,
    /// It describes the cluster with or without this plan, and has no bearing on approving it. Any other is a risk.
    pub is_standing: bool,
}

/// A stored plan keeps its warnings as text, which no approver can change. What lacks this mark is read as a risk.
const STANDING_MARK: &str = "standing: ";

impl Warning {
    pub fn standing(detail: impl Into<String>) -> Self {
        Self::from(detail.into()).standing_if(true)
    }

    pub fn standing_if(self, is_standing: bool) -> Self {
        Self { is_standing, ..self }
    }

    pub fn to_stored(&self) -> String {
        format!("{}{}", if self.is_standing { STANDING_MARK } else { "" }, self.detail)
    }

    pub fn from_stored(text: String) -> Self {
        match text.strip_prefix(STANDING_MARK) {
            Some(detail) => Self::standing(detail),
            None => text.into(),
        }
    }
}

impl From<String> for Warning {
    fn from(detail: String) -> Self {
        Self { detail, fault: None, is_standing: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BlockerKind {
    TooFewHosts,
    TooFewLiveHosts,
    TooManyHosts,
    PinnedHostUnusable,
    WouldRemove,
    NotBuildable,
    DomainOverfull,
    HeldHostUnusable,
    HostClaimed,
    ClusterDeleting,
    NoHostDriver,
    HostUnreachable,
    HostKeyChanged,
    NoSudo,
    UnsupportedHost,
    MissingPackages,
    ClockSkew,
    DiskFull,
    Duplicate,
    WrongAddress,
    NoEndpoint,
    LayoutChange,
    ForeignData,
    PortTaken,
    RecordDamaged,
    ServiceFailing,
    MemberWiped,
    MembershipChange,
    VersionChange,
    UnknownFlag,
    FixedFlag,
    BadFlag,
    MissingFile,
    BadRange,
    BadName,
    OutOfDate,
    EarlierCluster,
    SecretsLost,
    BackupSettings,
    BadLogSet,
    BadDecision,
    NoBmc,
    BmcCertificate,
    PowerUnknown,
    PowerLocked,
    WouldProvision,
    QuorumAtRisk,
    QuorumUnknown,
    NoQuorum,
    HasQuorum,
    NoSurvivor,
    BadBackup,
    NotReplaceable,
    Alarm,
    ForeignObject,
    UnknownKind,
    InvalidObject,
    FixedField,
    TargetUnknown,
    ReleasePending,
    InMaintenance,
    ShutDown,
    SelfHosted,
}

impl BlockerKind {
    /// Whether it says nothing about the plan, only about this moment or this machine.
    pub fn is_transient(self) -> bool {
        use BlockerKind::*;
        matches!(
            self,
            HostUnreachable
                | PortTaken
                | RecordDamaged
                | BackupSettings
                | NoHostDriver
                | NoSudo
                | ClockSkew
                | DiskFull
                | PowerUnknown
                | QuorumAtRisk
                | QuorumUnknown
                | NoQuorum
                | TargetUnknown
                | InMaintenance
                | ShutDown
        )
    }

    pub fn blocks(self, detail: impl Into<String>, remedy: impl Into<String>) -> Blocker {
        Blocker { reason: self, detail: detail.into(), remedy: remedy.into(), fault: None }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}. {}", self.detail, self.remedy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// The cluster holds it.
    Scheduled,
    /// The plan would claim it.
    Selected,
    NotSelected,
    /// It is wanted, but something is wrong with it.
    UnableToSchedule,
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scheduled => "scheduled",
            Self::Selected => "selected",
            Self::NotSelected => "not selected",
            Self::UnableToSchedule => "unable to schedule",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub state: Standing,
    #[serde(flatten)]
    pub group: Group,
    pub standby: bool,
    #[serde(flatten)]
    pub why: Arc<Unfit>,
}

/// What losing one failure domain would do to the control plane.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DomainLoss {
    pub domain: String,
    pub voters_lost: usize,
    pub quorum_survives: bool,
    pub standby: Cover,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cover {
    Covers,
    /// There are standbys enough, but using them would exceed `maxPerDomain`.
    OverLimit,
    None,
}

impl fmt::Display for DomainLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match (self.quorum_survives, self.standby) {
            (false, _) => "✗ quorum is lost",
            (_, Cover::Covers) => "✓ quorum survives; a standby can take over",
            (_, Cover::OverLimit) => {
                "✓ quorum survives; a standby can take over, but would exceed maxPerDomain"
            }
            (_, Cover::None) => "✓ quorum survives; no standby can take over",
        })
    }
}
