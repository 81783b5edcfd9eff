//! Steps that write only to the management API: the spec, the claims on hosts, and the cluster's deletion.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_RIGHTS, Loss, StepInfo, repeatable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum ScheduleStep {
    RecordSpec,
    /// Claims every placed host that is not claimed yet, or none of them.
    ClaimHosts,
    ReassignHosts,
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
        match self {
            Self::RecordSpec => {
                repeatable("record-spec", "schedule", "record the spec as applied", CHECK_RIGHTS)
            }
            Self::ClaimHosts => repeatable("claim-hosts", "schedule", "claim the hosts", CHECK_RIGHTS),
            Self::ReassignHosts => repeatable(
                "reassign-hosts",
                "schedule",
                "move hosts between active and standby",
                CHECK_RIGHTS,
            ),
            Self::ReleaseHosts => repeatable("release-hosts", "release", "release hosts", CHECK_RIGHTS),
            Self::ReportReady => {
                repeatable("report-ready", "schedule", "report the SIPCluster as ready", CHECK_RIGHTS)
            }
            Self::DeleteCluster => {
                repeatable("delete-cluster", "schedule", "mark the cluster as deleted", CHECK_RIGHTS)
                    .loses(Loss::IfDestroying)
            }
            Self::RetireSecrets => repeatable(
                "retire-secrets",
                "release",
                "keep the keys in the management API, under another name",
                CHECK_RIGHTS,
            ),
            Self::RemoveFinalizer => {
                repeatable("remove-finalizer", "release", "let the cluster be deleted", CHECK_RIGHTS)
            }
        }
    }
}
