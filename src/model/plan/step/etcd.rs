//! Steps that look after etcd's members and their databases.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_MEMBERS, StepInfo, repeatable};
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum EtcdStep {
    Compact,
    Defragment { host: HostId },
    DefragmentLeader,
    Disarm,
}

impl EtcdStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::Compact => repeatable("compact", "database", "compact the history", CHECK_MEMBERS),
            Self::Defragment { host } => {
                repeatable("defragment", "database", "defragment, unless it leads", CHECK_MEMBERS).on(host)
            }
            Self::DefragmentLeader => repeatable(
                "defragment-leader",
                "database",
                "hand leadership over, and defragment the leader",
                CHECK_MEMBERS,
            ),
            Self::Disarm => {
                let remedy = "If the live data fills the quota, delete some; deletes work under the alarm";
                repeatable("disarm", "database", "disarm the alarm, and test a write", remedy)
            }
        }
    }
}
