//! The closed set of things that a plan can do. A step is a value: never shell text or a path.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::components::work::Stage;
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::program::Program;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId(pub String);

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    /// The steps that must finish first. They always come earlier in the plan.
    pub after: Vec<StepId>,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Action {
    RecordSpec,
    /// Writes down what the hosts have, where the stored state is older.
    CatchUp,
    /// Claims every placed host that is not yet held, or none of them.
    ClaimHosts,
    /// Moves held hosts between active and standby.
    ReassignHosts,
    ReleaseHosts,
    /// Lets a deleted cluster go.
    RemoveFinalizer,
    /// Sets a SIPCluster's Ready condition.
    ReportReady,
    /// Has Metal3 install the image, which overwrites the disks.
    Provision {
        host: HostId,
    },
    AwaitProvisioning {
        host: HostId,
    },
    CheckHost {
        host: HostId,
    },
    /// Pins the host key, and marks the host as this cluster's.
    PinHost {
        host: HostId,
    },
    Prepare {
        host: HostId,
        #[serde(rename = "chore")]
        prep: HostPrep,
    },
    FindPrograms,
    StoreKeys,
    StoreFounding,
    InstallPrograms {
        host: HostId,
    },
    WriteCertificates {
        host: HostId,
    },
    MarkVolume {
        host: HostId,
    },
    Start {
        host: HostId,
        program: Program,
    },
    AwaitQuorum,
    RecordIdentity,
    SealMember {
        host: HostId,
    },
    GrantAdmin,
    JoinNode {
        host: HostId,
    },
    Component {
        /// `parent/child` for a child.
        component: String,
        stage: Stage,
    },
    RecordSet,
    DeleteSet,
    /// Taints the control planes' Nodes, or lets them take workloads.
    MarkNodes,
    RecordBuilt,
    /// Uploads the builds of an upgrade, and starts none of them.
    Stage {
        host: HostId,
    },
    /// Restarts one program of a control plane as it should be. A member that leads is left for later.
    Roll {
        host: HostId,
        program: Program,
    },
    RollLeader,
    /// etcd takes new certificates up without a restart.
    RenewMember {
        host: HostId,
    },
    RollNode {
        host: HostId,
    },
    /// Does nothing. The next batch waits for this, instead of for each node of the last.
    EndBatch {
        batch: usize,
    },
    /// Sees that every kubelet serves a certificate of the cluster's, and records that they are to be verified.
    CheckKubelets,
    /// Restarts an API server so that it does.
    VerifyKubelets {
        host: HostId,
    },
    RecordRoll,
    /// From here on nothing can build the cluster again.
    DeleteCluster,
    Drain {
        host: HostId,
    },
    ResetHost {
        host: HostId,
    },
    DeleteNode {
        host: HostId,
    },
    /// Has Metal3 take the host back, which overwrites no data.
    Deprovision {
        host: HostId,
    },
    /// Makes a host that stays ready for a new part.
    Clear {
        host: HostId,
    },
    AddLearner {
        host: HostId,
    },
    Promote {
        host: HostId,
    },
    Withdraw {
        host: HostId,
    },
    HandOver {
        host: HostId,
    },
    RemoveMember {
        host: HostId,
    },
    /// Brings a member's marker and balancers up to date, as the next does.
    Introduce {
        host: HostId,
    },
    Forget {
        host: HostId,
    },
    Retire {
        host: HostId,
    },
    Free {
        host: HostId,
    },
    Defragment {
        host: HostId,
    },
    BackUpFirst,
    RemoveStrays,
    PublishHealth,
    Compact,
    DefragmentLeader,
    Disarm,
    StageData {
        host: HostId,
    },
    StopServing {
        host: HostId,
    },
    StopEtcd {
        host: HostId,
    },
    SwapData {
        host: HostId,
    },
    RestartNode {
        host: HostId,
    },
    VerifyBackup,
    ConfirmLoss,
    RaiseIncarnation,
    PruneNodes,
    /// Frees the cluster's name, and keeps its keys under another.
    RetireSecrets,
    Backup,
    StoreLogDecision,
    WriteLogConfig,
    /// After a fresh quorum check, if the host is a voter.
    PowerOff {
        host: HostId,
    },
    PowerOn {
        host: HostId,
    },
}

impl Action {
    pub fn id(&self) -> StepId {
        let verb = match self {
            Self::RecordSpec => "record-spec",
            Self::CatchUp => "catch-up",
            Self::ClaimHosts => "claim-hosts",
            Self::ReassignHosts => "reassign-hosts",
            Self::ReleaseHosts => "release-hosts",
            Self::RemoveFinalizer => "remove-finalizer",
            Self::ReportReady => "report-ready",
            Self::CheckHost { .. } => "check",
            Self::FindPrograms => "find-programs",
            Self::StoreKeys => "store-keys",
            Self::StoreFounding => "store-founding",
            Self::InstallPrograms { .. } => "install",
            Self::WriteCertificates { .. } => "certificates",
            Self::MarkVolume { .. } => "mark-volume",
            Self::Start { program, .. } => program.name(),
            Self::AwaitQuorum => "await-quorum",
            Self::RecordIdentity => "record-identity",
            Self::SealMember { .. } => "seal",
            Self::GrantAdmin => "grant-admin",
            Self::JoinNode { .. } => "join",
            Self::Provision { .. } => "provision",
            Self::AwaitProvisioning { .. } => "await-provisioning",
            Self::PinHost { .. } => "pin",
            Self::Prepare { prep, .. } => prep.name(),
            Self::Component { component, stage } => return StepId(format!("{}/{component}", stage.name())),
            Self::RecordSet => "record-set",
            Self::DeleteSet => "delete-set",
            Self::MarkNodes => "mark-nodes",
            Self::DeleteCluster => "delete-cluster",
            Self::Drain { .. } => "drain",
            Self::ResetHost { .. } => "reset",
            Self::DeleteNode { .. } => "delete-node",
            Self::Deprovision { .. } => "deprovision",
            Self::Clear { .. } => "clear",
            Self::AddLearner { .. } => "add-learner",
            Self::Promote { .. } => "promote",
            Self::Withdraw { .. } => "withdraw",
            Self::HandOver { .. } => "hand-over",
            Self::RemoveMember { .. } => "remove-member",
            Self::Introduce { .. } => "introduce",
            Self::Forget { .. } => "forget",
            Self::Retire { .. } => "retire",
            Self::Free { .. } => "free",
            Self::Defragment { .. } => "defragment",
            Self::BackUpFirst => "back-up-first",
            Self::RemoveStrays => "remove-strays",
            Self::PublishHealth => "publish-health",
            Self::Compact => "compact",
            Self::DefragmentLeader => "defragment-leader",
            Self::Disarm => "disarm",
            Self::StageData { .. } => "stage-data",
            Self::StopServing { .. } => "stop-serving",
            Self::StopEtcd { .. } => "stop-etcd",
            Self::SwapData { .. } => "swap-data",
            Self::RestartNode { .. } => "restart-node",
            Self::VerifyBackup => "verify-backup",
            Self::ConfirmLoss => "confirm-loss",
            Self::RaiseIncarnation => "raise-incarnation",
            Self::PruneNodes => "prune-nodes",
            Self::RetireSecrets => "retire-secrets",
            Self::RecordBuilt => "record-built",
            Self::Stage { .. } => "stage",
            Self::Roll { host, program } => return StepId(format!("roll-{program}/{}", host.name)),
            Self::RollLeader => "roll-leader",
            Self::RenewMember { .. } => "renew-etcd",
            Self::RollNode { .. } => "roll-node",
            Self::EndBatch { batch } => return StepId(format!("end-batch/{batch}")),
            Self::CheckKubelets => "check-kubelets",
            Self::VerifyKubelets { .. } => "verify-kubelets",
            Self::RecordRoll => "record-roll",
            Self::Backup => "backup",
            Self::StoreLogDecision => "store-log-decision",
            Self::WriteLogConfig => "write-log-config",
            Self::PowerOff { .. } => "power-off",
            Self::PowerOn { .. } => "power-on",
        };
        StepId(self.host().map_or_else(|| verb.to_owned(), |host| format!("{verb}/{}", host.name)))
    }

    pub fn host(&self) -> Option<&HostId> {
        match self {
            Self::CheckHost { host }
            | Self::PowerOff { host }
            | Self::PowerOn { host }
            | Self::InstallPrograms { host }
            | Self::WriteCertificates { host }
            | Self::MarkVolume { host }
            | Self::Start { host, .. }
            | Self::SealMember { host }
            | Self::Provision { host }
            | Self::AwaitProvisioning { host }
            | Self::PinHost { host }
            | Self::Prepare { host, .. }
            | Self::Drain { host }
            | Self::ResetHost { host }
            | Self::DeleteNode { host }
            | Self::Deprovision { host }
            | Self::Clear { host }
            | Self::AddLearner { host }
            | Self::Promote { host }
            | Self::Withdraw { host }
            | Self::HandOver { host }
            | Self::RemoveMember { host }
            | Self::Introduce { host }
            | Self::Forget { host }
            | Self::Retire { host }
            | Self::Free { host }
            | Self::Defragment { host }
            | Self::StageData { host }
            | Self::StopServing { host }
            | Self::StopEtcd { host }
            | Self::SwapData { host }
            | Self::RestartNode { host }
            | Self::Stage { host }
            | Self::Roll { host, .. }
            | Self::RenewMember { host }
            | Self::RollNode { host }
            | Self::VerifyKubelets { host }
            | Self::JoinNode { host } => Some(host),
            _ => None,
        }
    }

    /// Whether a resumed plan passes over it once it has been done, because it would undo later steps or restart
    /// something again.
    pub fn is_done_once(&self) -> bool {
        matches!(
            self,
            Self::PowerOff { .. }
                | Self::Prepare { prep: HostPrep::Ports, .. }
                | Self::BackUpFirst
                | Self::Clear { .. }
                | Self::Withdraw { .. }
                | Self::HandOver { .. }
                | Self::RemoveStrays
                | Self::RemoveMember { .. }
                | Self::Retire { .. }
                | Self::Drain { .. }
                | Self::VerifyBackup
                | Self::StageData { .. }
                | Self::StopServing { .. }
                | Self::StopEtcd { .. }
                | Self::SwapData { .. }
                | Self::Stage { .. }
                | Self::Roll { .. }
                | Self::RollLeader
                | Self::RenewMember { .. }
                | Self::RollNode { .. }
                | Self::VerifyKubelets { .. }
        )
    }
}

/// Steps by branch, both in the plan's order.
pub fn branches(steps: &[Step]) -> Vec<(&str, Vec<&Step>)> {
    let mut branches: Vec<(&str, Vec<&Step>)> = Vec::new();
    for step in steps {
        match branches.iter_mut().find(|(name, _)| *name == step.action.branch()) {
            Some((_, members)) => members.push(step),
            None => branches.push((step.action.branch(), vec![step])),
        }
    }
    branches
}
