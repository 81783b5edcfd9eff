//! The closed set of things that a plan can do. A step is a value: never shell text or a path.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::ids::HostId;
use super::program::Program;
use super::system::Chore;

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
        chore: Chore,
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
    InstallAddons,
    /// Taints the control planes' Nodes, or lets them take workloads.
    MarkNodes,
    RecordBuilt,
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
    /// Has Metal3 erase the disks.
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
            Self::Prepare { chore, .. } => chore.name(),
            Self::InstallAddons => "install-addons",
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
            | Self::JoinNode { host } => Some(host),
            _ => None,
        }
    }

    /// Whether a resumed plan passes over it once it has been done, because it would undo the steps after it.
    pub fn is_done_once(&self) -> bool {
        matches!(
            self,
            Self::PowerOff { .. }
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
        )
    }

    /// The branch of the task tree that shows this step.
    pub fn branch(&self) -> &'static str {
        match self {
            Self::RecordSpec
            | Self::ClaimHosts
            | Self::ReassignHosts
            | Self::DeleteCluster
            | Self::ReportReady => "schedule",
            Self::ReleaseHosts | Self::RetireSecrets | Self::RemoveFinalizer => "release",
            Self::Provision { .. } | Self::AwaitProvisioning { .. } => "provision",
            Self::FindPrograms | Self::CheckHost { .. } | Self::PinHost { .. } => "preflight",
            Self::Prepare { .. } => "prepare",
            Self::Clear { .. } => "clear",
            Self::BackUpFirst | Self::VerifyBackup => "backup",
            Self::ConfirmLoss => "preflight",
            Self::StageData { .. }
            | Self::StopServing { .. }
            | Self::StopEtcd { .. }
            | Self::RaiseIncarnation
            | Self::SwapData { .. } => "restore",
            Self::RestartNode { .. } | Self::PruneNodes => "nodes",
            Self::Withdraw { .. }
            | Self::HandOver { .. }
            | Self::RemoveMember { .. }
            | Self::RemoveStrays => "leave etcd",
            Self::Introduce { .. } | Self::Forget { .. } => "other members",
            Self::Compact | Self::Defragment { .. } | Self::DefragmentLeader | Self::Disarm => "database",
            Self::Drain { .. } => "drain",
            Self::Retire { .. }
            | Self::Free { .. }
            | Self::ResetHost { .. }
            | Self::DeleteNode { .. }
            | Self::Deprovision { .. } => "take down",
            Self::Start { program: Program::Haproxy | Program::Keepalived, .. } => "endpoint",
            Self::InstallPrograms { .. } => "programs",
            Self::StoreKeys | Self::StoreFounding | Self::StoreLogDecision | Self::WriteLogConfig => {
                "founding"
            }
            Self::Backup => "backup",
            Self::WriteCertificates { .. } => "certificates",
            Self::PowerOff { .. } | Self::PowerOn { .. } => "power",
            Self::MarkVolume { .. }
            | Self::Start { program: Program::Etcd, .. }
            | Self::AddLearner { .. }
            | Self::Promote { .. }
            | Self::AwaitQuorum
            | Self::RecordIdentity
            | Self::SealMember { .. } => "etcd",
            Self::Start { program: Program::KubeApiserver, .. } => "API servers",
            Self::Start { .. } => "controllers",
            Self::JoinNode { .. } | Self::InstallAddons | Self::MarkNodes => "nodes",
            Self::GrantAdmin | Self::RecordBuilt | Self::PublishHealth => "finish",
        }
    }

    /// What to look at when this step has failed.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::CheckHost { .. } => "Put that right on the host; `quorate plan` lists all that is wrong",
            Self::Provision { .. } | Self::AwaitProvisioning { .. } | Self::Deprovision { .. } => {
                "Look at the BareMetalHost's status, and at the host's console"
            }
            Self::Prepare { .. } => "Try the same by hand on the host, which may need a package mirror",
            Self::JoinNode { .. } => "Check that the host reaches the endpoint, and read the kubelet's log",
            Self::Drain { .. } => {
                "Make room for the pods or relax their budget. The node stays cordoned until `kubectl uncordon`"
            }
            Self::FindPrograms | Self::InstallPrograms { .. } => {
                "Check the source of the programs, --binaries and the room on the disk"
            }
            Self::Backup => "Check the store of the backups, and `quorate etcd members`",
            Self::Start { .. } => "Look for the cause in the service's log",
            Self::BackUpFirst => "Check where backups go, or plan again with --waive-backup",
            Self::HandOver { .. }
            | Self::RemoveMember { .. }
            | Self::RemoveStrays
            | Self::AddLearner { .. }
            | Self::Compact
            | Self::Defragment { .. }
            | Self::DefragmentLeader => "See `quorate etcd members`, and bring back any member that is down",
            Self::VerifyBackup => "Nothing has been stopped. Choose another from `quorate etcd backups`",
            Self::StageData { .. } | Self::SwapData { .. } => {
                "Check that /var/lib/etcd has room for two more copies of the database"
            }
            Self::Disarm => "If the live data fills the quota, delete some; deletes work under the alarm",
            Self::AwaitQuorum | Self::RecordIdentity | Self::Promote { .. } => {
                "Check that the members reach each other on port 2380; `quorate etcd members` says which does not serve"
            }
            Self::WriteCertificates { .. }
            | Self::MarkVolume { .. }
            | Self::SealMember { .. }
            | Self::PinHost { .. }
            | Self::Clear { .. }
            | Self::Withdraw { .. }
            | Self::Introduce { .. }
            | Self::Forget { .. }
            | Self::ResetHost { .. } => "Check that the host is up and has room on its disk",
            Self::GrantAdmin | Self::InstallAddons | Self::MarkNodes | Self::DeleteNode { .. } => {
                "Check the API servers with `quorate status`"
            }
            Self::PowerOff { .. } | Self::PowerOn { .. } => {
                "See `quorate power status` and `quorate etcd members`. If the BMC will not shut the host down, use --hard"
            }
            _ => "Check your rights, and any admission policy or webhook, in the management API",
        }
    }

    /// What is done, without saying where.
    pub fn deed(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::RecordSpec => "record the spec as applied",
            Self::ClaimHosts => "claim the hosts",
            Self::ReassignHosts => "move hosts between active and standby",
            Self::ReleaseHosts => "release hosts",
            Self::RemoveFinalizer => "let the cluster be deleted",
            Self::ReportReady => "report the SIPCluster as ready",
            Self::CheckHost { .. } => "check the host",
            Self::Provision { .. } => "ERASE THE DISKS and install the image",
            Self::AwaitProvisioning { .. } => "wait for Metal3, then for SSH",
            Self::PinHost { .. } => "pin the host key",
            Self::Prepare { chore, .. } => chore.deed(),
            Self::InstallAddons => "allow kubelets in, and add cluster DNS",
            Self::MarkNodes => "set the control planes' taint",
            Self::DeleteCluster => "mark the cluster as deleted",
            Self::Drain { .. } => "drain the node",
            Self::ResetHost { .. } => "stop everything, and move data aside",
            Self::DeleteNode { .. } => "delete the Node",
            Self::Deprovision { .. } => "ERASE THE DISKS",
            Self::Clear { .. } => "stop everything, and move data aside",
            Self::AddLearner { .. } => "add as a learner",
            Self::Promote { .. } => "wait for it to catch up, and promote it",
            Self::Withdraw { .. } => "stop serving the API",
            Self::HandOver { .. } => "hand leadership over, if it leads",
            Self::RemoveMember { .. } => "remove from etcd",
            Self::Introduce { .. } => "learn of the new members",
            Self::Forget { .. } => "forget the members that left",
            Self::Retire { .. } => "move data aside if it answers, else fence it",
            Self::Free { .. } => "let clusters take it again",
            Self::Defragment { .. } => "defragment, unless it leads",
            Self::BackUpFirst => "take a backup",
            Self::RemoveStrays => "remove learners that Quorate did not add",
            Self::PublishHealth => "publish the new members' health",
            Self::Compact => "compact the history",
            Self::DefragmentLeader => "hand leadership over, and defragment the leader",
            Self::Disarm => "disarm the alarm, and test a write",
            Self::StageData { .. } => "make its data directory from the copy",
            Self::StopServing { .. } => "stop the API server and the controllers",
            Self::StopEtcd { .. } => "stop etcd",
            Self::SwapData { .. } => "move the old data aside, and the new into place",
            Self::RestartNode { .. } => "restart the kubelet",
            Self::VerifyBackup => "verify the backup",
            Self::ConfirmLoss => "confirm that there is still no quorum",
            Self::RaiseIncarnation => "store the decision for a new incarnation",
            Self::PruneNodes => "delete the Nodes that are gone",
            Self::RetireSecrets => "set the keys aside",
            Self::FindPrograms => "find the pinned builds",
            Self::StoreKeys => "create authorities and keys",
            Self::StoreFounding => "store the founding decision",
            Self::InstallPrograms { .. } => "install programs",
            Self::WriteCertificates { .. } => "issue certificates",
            Self::MarkVolume { .. } => "mark the data directory",
            Self::Start { program, .. } => return format!("start {program}").into(),
            Self::AwaitQuorum => "wait for every member",
            Self::RecordIdentity => "record etcd's cluster id",
            Self::SealMember { .. } => "seal against a second founding",
            Self::GrantAdmin => "grant the admin group its role",
            Self::JoinNode { .. } => "join as a node",
            Self::RecordBuilt => "record the cluster as built",
            Self::Backup => "back up etcd and the keys",
            Self::StoreLogDecision => "store the decision in the annotation",
            Self::WriteLogConfig => "create the bootstrap ConfigMap",
            Self::PowerOff { .. } => "power off",
            Self::PowerOn { .. } => "power on",
        })
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host() {
            Some(host) => write!(f, "{}: {}", host.name, self.deed()),
            None => f.write_str(&self.deed()),
        }
    }
}

/// Steps by branch, both in the plan's order.
pub fn branches(steps: &[Step]) -> Vec<(&'static str, Vec<&Step>)> {
    let mut branches: Vec<(&'static str, Vec<&Step>)> = Vec::new();
    for step in steps {
        match branches.iter_mut().find(|(name, _)| *name == step.action.branch()) {
            Some((_, members)) => members.push(step),
            None => branches.push((step.action.branch(), vec![step])),
        }
    }
    branches
}
