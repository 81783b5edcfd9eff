//! Steps that take a backup.

use serde::{Deserialize, Serialize};

use super::info::{StepInfo, once, repeatable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum BackupStep {
    Backup,
    /// Comes before a change of etcd's members, or their restart.
    BackUpFirst,
}

impl BackupStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::Backup => {
                let remedy = "Check the store of the backups, and `quorate etcd members`";
                repeatable("backup", "backup", "back up etcd and the keys", remedy)
            }
            Self::BackUpFirst => {
                let remedy = "Check where backups go, or plan again with --waive-backup";
                once("back-up-first", "backup", "take a backup", remedy)
            }
        }
    }
}
