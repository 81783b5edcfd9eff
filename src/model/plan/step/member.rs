//! Steps that add members to etcd and remove them.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_DISK, CHECK_MEMBERS, CHECK_PEERS, CHECK_RIGHTS, StepInfo, once, repeatable};
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum MemberStep {
    RemoveStrays,
    #[serde(rename = "withdraw")]
    StopApiServer {
        host: HostId,
    },
    HandOver {
        host: HostId,
    },
    RemoveMember {
        host: HostId,
    },
    AddLearner {
        host: HostId,
    },
    Promote {
        host: HostId,
    },
    /// Updates a member's marker and balancers once others have joined.
    #[serde(rename = "introduce")]
    SyncNewPeers {
        host: HostId,
    },
    /// Does the same once others have left.
    #[serde(rename = "forget")]
    SyncRemovedPeers {
        host: HostId,
    },
    PublishHealth,
}

impl MemberStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::RemoveStrays => {
                once("remove-strays", "leave etcd", "remove learners that Quorate did not add", CHECK_MEMBERS)
            }
            Self::StopApiServer { host } => {
                once("withdraw", "leave etcd", "stop serving the API", CHECK_DISK).on(host)
            }
            Self::HandOver { host } => {
                once("hand-over", "leave etcd", "hand leadership over, if it leads", CHECK_MEMBERS).on(host)
            }
            Self::RemoveMember { host } => {
                once("remove-member", "leave etcd", "remove from etcd", CHECK_MEMBERS).on(host)
            }
            Self::AddLearner { host } => {
                repeatable("add-learner", "etcd", "add as a learner", CHECK_MEMBERS).on(host)
            }
            Self::Promote { host } => {
                repeatable("promote", "etcd", "wait for it to catch up, and promote it", CHECK_PEERS).on(host)
            }
            Self::SyncNewPeers { host } => {
                repeatable("introduce", "other members", "learn of the new members", CHECK_DISK).on(host)
            }
            Self::SyncRemovedPeers { host } => {
                repeatable("forget", "other members", "forget the members that left", CHECK_DISK).on(host)
            }
            Self::PublishHealth => {
                repeatable("publish-health", "finish", "publish the new members' health", CHECK_RIGHTS)
            }
        }
    }
}
