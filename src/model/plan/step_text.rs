//! How a step is put to people: its branch, what it does, and what to look at when it fails.

use std::borrow::Cow;
use std::fmt;

use super::step::Action;
use crate::model::components::work::Stage;
use crate::model::host::system::HostPrep;
use crate::model::program::Program;

impl Action {
    /// The branch of the task tree that shows this step.
    pub fn branch(&self) -> &str {
        match self {
            Self::Component { component, .. } => component.split('/').next().unwrap_or(component),
            Self::RecordSet | Self::CatchUp => "start",
            Self::DeleteSet => "finish",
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
            Self::RestartNode { .. } | Self::PruneNodes | Self::RollNode { .. } | Self::EndBatch { .. } => {
                "nodes"
            }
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
            Self::Start { program, .. } | Self::Roll { program, .. } => match program {
                Program::Etcd => "etcd",
                Program::Haproxy | Program::Keepalived => "endpoint",
                Program::KubeApiserver => "API servers",
                _ => "controllers",
            },
            Self::InstallPrograms { .. } | Self::Stage { .. } => "programs",
            Self::StoreKeys | Self::StoreFounding | Self::StoreLogDecision | Self::WriteLogConfig => {
                "founding"
            }
            Self::Backup => "backup",
            Self::WriteCertificates { .. } => "certificates",
            Self::PowerOff { .. } | Self::PowerOn { .. } => "power",
            Self::MarkVolume { .. }
            | Self::RollLeader
            | Self::RenewMember { .. }
            | Self::AddLearner { .. }
            | Self::Promote { .. }
            | Self::AwaitQuorum
            | Self::RecordIdentity
            | Self::SealMember { .. } => "etcd",
            Self::JoinNode { .. } | Self::MarkNodes => "nodes",
            Self::CheckKubelets | Self::VerifyKubelets { .. } => "verify kubelets",
            Self::GrantAdmin | Self::RecordBuilt | Self::RecordRoll | Self::PublishHealth => "finish",
        }
    }

    /// What to look at when this step has failed.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::CheckHost { .. } => "Put that right on the host; `quorate plan` lists all that is wrong",
            Self::Provision { .. } | Self::AwaitProvisioning { .. } | Self::Deprovision { .. } => {
                "Look at the BareMetalHost's status, and at the host's console"
            }
            Self::Prepare { prep: HostPrep::Ports, .. } => "docs/hosts.md lists the ports that hosts need",
            Self::Prepare { .. } => "Try the same by hand on the host, which may need a package mirror",
            Self::JoinNode { .. } => "Check that the host reaches the endpoint, and read the kubelet's log",
            Self::Drain { .. } => {
                "Make room for the pods or relax their budget. The node stays cordoned until `kubectl uncordon`"
            }
            Self::CheckKubelets => {
                "Check that the kubelet runs, and that /etc/default/quorate gives it no certificate"
            }
            Self::Roll { .. } | Self::RollLeader | Self::RollNode { .. } | Self::VerifyKubelets { .. } => {
                "No later host was touched. If the build or a flag is at fault, mend that and apply again"
            }
            Self::FindPrograms | Self::InstallPrograms { .. } | Self::Stage { .. } => {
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
                "Check that SSH reaches the host, and that /var/lib/etcd has room for two more copies of the database"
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
            | Self::RenewMember { .. }
            | Self::ResetHost { .. } => "Check that the host is up and has room on its disk",
            Self::Component { .. } => {
                "Mend that in the target. If it is in the spec, mend the spec and apply again"
            }
            Self::GrantAdmin | Self::MarkNodes | Self::DeleteNode { .. } => {
                "Check the API servers with `quorate status`"
            }
            Self::PowerOff { .. } | Self::PowerOn { .. } => {
                "See `quorate power status` and `quorate etcd members`. If the BMC will not shut the host down, use --hard"
            }
            Self::StopServing { .. }
            | Self::StopEtcd { .. }
            | Self::RestartNode { .. }
            | Self::Retire { .. } => "Check that the host is up, and that SSH reaches it",
            Self::ConfirmLoss => "See `quorate etcd members`",
            Self::PruneNodes => "Check the API servers with `quorate status`",
            Self::RecordSpec
            | Self::ClaimHosts
            | Self::ReassignHosts
            | Self::ReleaseHosts
            | Self::RemoveFinalizer
            | Self::ReportReady
            | Self::CatchUp
            | Self::StoreKeys
            | Self::StoreFounding
            | Self::RecordSet
            | Self::DeleteSet
            | Self::RecordBuilt
            | Self::EndBatch { .. }
            | Self::RecordRoll
            | Self::DeleteCluster
            | Self::Free { .. }
            | Self::PublishHealth
            | Self::RaiseIncarnation
            | Self::RetireSecrets
            | Self::StoreLogDecision
            | Self::WriteLogConfig => {
                "Check your rights, and any admission policy or webhook, in the management API"
            }
        }
    }

    /// The host or the component that it is for.
    pub fn place(&self) -> Option<&str> {
        match self {
            Self::Component { component, .. } => Some(component),
            _ => self.host().map(|host| host.name.as_str()),
        }
    }

    /// What is done, without saying where.
    pub fn title(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::RecordSpec => "record the spec as applied",
            Self::CatchUp => "bring the stored state up to date",
            Self::ClaimHosts => "claim the hosts",
            Self::ReassignHosts => "move hosts between active and standby",
            Self::ReleaseHosts => "release hosts",
            Self::RemoveFinalizer => "let the cluster be deleted",
            Self::ReportReady => "report the SIPCluster as ready",
            Self::CheckHost { .. } => "check the host",
            Self::Provision { .. } => "OVERWRITE THE SYSTEM DISK with the image",
            Self::AwaitProvisioning { .. } => "wait for Metal3, then for SSH",
            Self::PinHost { .. } => "pin the host key",
            Self::Prepare { prep, .. } => prep.title(),
            Self::Component { stage, .. } => match stage {
                Stage::Skip => "skip",
                Stage::Certify => "issue certificates",
                Stage::Deploy => "deploy",
                Stage::Await => "wait for pods",
                Stage::Register => "register with the API",
                Stage::AwaitApis => "wait until it is available",
                Stage::Prune => "delete what is no longer wanted",
            },
            Self::RecordSet => "record the spec as applied",
            Self::DeleteSet => "delete the set",
            Self::MarkNodes => "set the control planes' taint",
            Self::DeleteCluster => "mark the cluster as deleted",
            Self::Drain { .. } => "drain the node",
            Self::ResetHost { .. } => "stop everything, delete the keys, and move data aside",
            Self::DeleteNode { .. } => "delete the Node",
            Self::Deprovision { .. } => "have Metal3 DEPROVISION it",
            Self::Clear { .. } => "stop everything, delete the keys, and move data aside",
            Self::AddLearner { .. } => "add as a learner",
            Self::Promote { .. } => "wait for it to catch up, and promote it",
            Self::Withdraw { .. } => "stop serving the API",
            Self::HandOver { .. } => "hand leadership over, if it leads",
            Self::RemoveMember { .. } => "remove from etcd",
            Self::Introduce { .. } => "learn of the new members",
            Self::Forget { .. } => "forget the members that left",
            Self::Retire { .. } => "reset it if it answers, else fence it",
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
            Self::RetireSecrets => "keep the keys in the management API, under another name",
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
            Self::Stage { .. } => "stage the new builds",
            Self::Roll { program: Program::Etcd, .. } => "roll etcd, unless it leads",
            Self::Roll { program, .. } => return format!("roll {program}").into(),
            Self::RollLeader => "hand leadership over, and roll the leader",
            Self::RenewMember { .. } => "renew etcd's certificates, with no restart",
            Self::RollNode { .. } => "roll the node",
            Self::EndBatch { batch } => return format!("end batch {batch}").into(),
            Self::CheckKubelets => "check the certificate of every kubelet",
            Self::VerifyKubelets { .. } => "restart the API server to verify kubelets",
            Self::RecordRoll => "record the versions and the certificates",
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
        match self.place() {
            Some(place) => write!(f, "{place}: {}", self.title()),
            None => f.write_str(&self.title()),
        }
    }
}
