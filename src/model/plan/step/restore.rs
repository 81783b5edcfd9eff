//! Steps that start a new etcd from a backup, or from a surviving member's database.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_API_SERVERS, CHECK_RIGHTS, CHECK_SSH, Loss, StepInfo, once, repeatable};
use crate::model::ids::HostId;

const CHECK_ROOM: &str =
    "Check that SSH reaches the host, and that /var/lib/etcd has room for two more copies of the database";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum RestoreStep {
    VerifyBackup,
    ConfirmLoss,
    StageData {
        host: HostId,
    },
    StopServing {
        host: HostId,
    },
    StopEtcd {
        host: HostId,
    },
    /// Until this step the old data can be started again. After it, only the restore can go on.
    RaiseIncarnation,
    SwapData {
        host: HostId,
    },
    PruneNodes,
    RestartNode {
        host: HostId,
    },
}

impl RestoreStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::VerifyBackup => {
                let remedy = "Nothing has been stopped. Choose another from `quorate etcd backups`";
                once("verify-backup", "backup", "verify the backup", remedy)
            }
            Self::ConfirmLoss => repeatable(
                "confirm-loss",
                "preflight",
                "confirm that there is still no quorum",
                "See `quorate etcd members`",
            ),
            Self::StageData { host } => {
                once("stage-data", "restore", "make its data directory from the copy", CHECK_ROOM).on(host)
            }
            Self::StopServing { host } => {
                once("stop-serving", "restore", "stop the API server and the controllers", CHECK_SSH).on(host)
            }
            Self::StopEtcd { host } => once("stop-etcd", "restore", "stop etcd", CHECK_SSH).on(host),
            Self::RaiseIncarnation => repeatable(
                "raise-incarnation",
                "restore",
                "store the decision for a new incarnation",
                CHECK_RIGHTS,
            )
            .loses(Loss::Always),
            Self::SwapData { host } => {
                once("swap-data", "restore", "move the old data aside, and the new into place", CHECK_ROOM)
                    .on(host)
            }
            Self::PruneNodes => {
                repeatable("prune-nodes", "nodes", "delete the Nodes that are gone", CHECK_API_SERVERS)
            }
            Self::RestartNode { host } => {
                repeatable("restart-node", "nodes", "restart the kubelet", CHECK_SSH).on(host)
            }
        }
    }
}
