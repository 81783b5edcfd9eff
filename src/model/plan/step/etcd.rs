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
    MoveLeader { host: HostId },
}

impl EtcdStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let step = |verb, title| repeatable(verb, "database", title, CHECK_MEMBERS);
        match self {
            Self::Compact => step("compact", "compact the history"),
            Self::Defragment { host } => step("defragment", "defragment, unless it leads").on(host),
            Self::DefragmentLeader => {
                step("defragment-leader", "hand leadership over, and defragment the leader")
            }
            Self::Disarm => {
                let remedy = "If the live data fills the quota, delete some of it. Deleting works while the alarm is raised";
                repeatable("disarm", "database", "disarm the alarm, and test a write", remedy)
            }
            Self::MoveLeader { host } => {
                repeatable("move-leader", "etcd", "hand leadership over", CHECK_MEMBERS).on(host)
            }
        }
    }
}
