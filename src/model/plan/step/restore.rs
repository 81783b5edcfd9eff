//! Steps that start a new etcd from a backup, or from a surviving member's database.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_API_SERVERS, CHECK_RIGHTS, CHECK_SSH, DataLoss, StepInfo, once, repeatable};
use crate::model::ids::HostId;

const CHECK_ROOM: &str =
    "Check that SSH reaches the host, and that /var/lib/etcd has room for two more copies of the database";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum RestoreStep {
    /// Checks the backup against its checksums before anything is stopped.
    VerifyBackup,
    /// Stops a recovery if the quorum has come back.
    ConfirmLoss,
    /// Restores the database into a directory beside the one in use.
    StageData { host: HostId },
    /// Stops etcd's clients before etcd itself.
    StopServing { host: HostId },
    /// Stops the old etcd, and leaves its data in place.
    StopEtcd { host: HostId },
    /// Until this step the old data can be started again. After it, only the restore can go on.
    RaiseIncarnation,
    /// Puts the staged directory in place of the old one, which is kept.
    SwapData { host: HostId },
    /// Deletes the restored Nodes of hosts that have left the cluster since.
    PruneNodes,
    /// Makes a kubelet forget what it watched before the restore.
    RestartNode { host: HostId },
}

impl RestoreStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let data = |verb, title| once(verb, "restore", title, CHECK_ROOM);
        let stop = |verb, title| once(verb, "restore", title, CHECK_SSH);
        match self {
            Self::VerifyBackup => {
                let remedy = "Nothing has been stopped. Choose another backup from `quorate etcd backups`";
                once("verify-backup", "backup", "verify the backup", remedy)
            }
            Self::ConfirmLoss => {
                let title = "confirm that there is still no quorum";
                repeatable("confirm-loss", "preflight", title, "See `quorate etcd members`")
            }
            Self::StageData { host } => data("stage-data", "restore the data into a new directory").on(host),
            Self::StopServing { host } => {
                stop("stop-serving", "stop the API server and the controllers").on(host)
            }
            Self::StopEtcd { host } => stop("stop-etcd", "stop etcd").on(host),
            Self::RaiseIncarnation => {
                let title = "record the new incarnation of etcd";
                repeatable("raise-incarnation", "restore", title, CHECK_RIGHTS).loses(DataLoss::Always)
            }
            Self::SwapData { host } => {
                data("swap-data", "move the old data aside, and the new into place").on(host)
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
