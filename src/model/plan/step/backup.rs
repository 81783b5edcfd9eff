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
        let check_store = "Check the backup store, and see `quorate etcd members`";
        let or_waive = "Check where backups go, or plan again with --waive-backup";
        match self {
            Self::Backup => repeatable("backup", "backup", "back up etcd and the keys", check_store),
            Self::BackUpFirst => once("back-up-first", "backup", "take a backup", or_waive),
        }
    }
}
