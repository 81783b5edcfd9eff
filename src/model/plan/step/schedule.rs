//! Steps that touch no host: the spec, the claims on hosts, the Nodes' labels, and the cluster's deletion.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_RIGHTS, DataLoss, StepInfo, repeatable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum ScheduleStep {
    RecordSpec,
    /// Claims every placed host that is not claimed yet, or none of them.
    ClaimHosts,
    ReassignHosts,
    LabelNodes,
    ReleaseHosts,
    ReportReady,
    /// From here on nothing can build the cluster again.
    DeleteCluster,
    /// Frees the cluster's name for a new cluster.
    RetireSecrets,
    RemoveFinalizer,
}

impl ScheduleStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let schedule = |verb, title| repeatable(verb, "schedule", title, CHECK_RIGHTS);
        let release = |verb, title| repeatable(verb, "release", title, CHECK_RIGHTS);
        match self {
            Self::RecordSpec => schedule("record-spec", "record the spec as applied"),
            Self::ClaimHosts => schedule("claim-hosts", "claim the hosts"),
            Self::ReassignHosts => schedule("reassign-hosts", "give hosts their new roles"),
            Self::LabelNodes => schedule("label-nodes", "set the Nodes' labels and taints"),
            Self::ReleaseHosts => release("release-hosts", "release hosts"),
            Self::ReportReady => schedule("report-ready", "report the SIPCluster as ready"),
            Self::DeleteCluster => {
                schedule("delete-cluster", "mark the cluster as deleted").loses(DataLoss::IfDestroying)
            }
            Self::RetireSecrets => {
                release("retire-secrets", "keep the keys in the management API, under another name")
            }
            Self::RemoveFinalizer => release("remove-finalizer", "remove the cluster's finalizer"),
        }
    }
}
