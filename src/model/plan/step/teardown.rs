//! Steps that take a host out of a cluster.

use serde::{Deserialize, Serialize};

use super::info::{
    CHECK_API_SERVERS, CHECK_DISK, CHECK_METAL3, CHECK_RIGHTS, CHECK_SSH, DataLoss, RESET, StepInfo, once,
    repeatable,
};
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum TeardownStep {
    /// Cordons the node and evicts its pods.
    Drain { host: HostId },
    /// Takes the cluster off a host that answers.
    ResetHost { host: HostId },
    /// For a host that is down. No cluster may claim it until it has been reset.
    #[serde(rename = "retire")]
    FenceHost { host: HostId },
    /// Comes after the reset, so that no kubelet registers the Node again.
    DeleteNode { host: HostId },
    /// Has Metal3 take the host back, which overwrites no data.
    Deprovision { host: HostId },
    #[serde(rename = "free")]
    UnquarantineHost { host: HostId },
}

impl TeardownStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let step = |verb, title, remedy| repeatable(verb, "take down", title, remedy);
        match self {
            Self::Drain { host } => {
                let remedy = "Make room for the pods, or relax their disruption budget. The node stays cordoned until `kubectl uncordon`";
                once("drain", "drain", "drain the node", remedy).on(host)
            }
            Self::ResetHost { host } => {
                step("reset", RESET, CHECK_DISK).on(host).loses(DataLoss::IfDestroying)
            }
            Self::FenceHost { host } => {
                once("retire", "take down", "reset it if it answers, else fence it", CHECK_SSH).on(host)
            }
            Self::DeleteNode { host } => step("delete-node", "delete the Node", CHECK_API_SERVERS).on(host),
            Self::Deprovision { host } => step("deprovision", "have Metal3 DEPROVISION it", CHECK_METAL3)
                .on(host)
                .loses(DataLoss::Always),
            Self::UnquarantineHost { host } => {
                step("free", "let clusters claim it again", CHECK_RIGHTS).on(host)
            }
        }
    }
}
