//! Steps that add members to etcd and remove them.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_DISK, CHECK_MEMBERS, CHECK_PEERS, CHECK_RIGHTS, StepInfo, once, repeatable};
use crate::model::ids::HostId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum MemberStep {
    /// Removes learners that Quorate did not add, because etcd takes no other while they are there.
    RemoveStrays,
    #[serde(rename = "withdraw")]
    StopApiServer { host: HostId },
    /// Moves leadership away from a member that is about to leave.
    HandOver { host: HostId },
    /// Removes the member from etcd and from the founding decision.
    RemoveMember { host: HostId },
    /// A new member starts as a learner, which does not count towards the quorum.
    AddLearner { host: HostId },
    /// Makes the learner a voter.
    Promote { host: HostId },
    /// Updates a member's marker and balancers once others have joined.
    #[serde(rename = "introduce")]
    SyncNewPeers { host: HostId },
    /// Does the same once others have left.
    #[serde(rename = "forget")]
    SyncRemovedPeers { host: HostId },
    /// Writes the cluster's health into its status, for those who cannot probe it.
    PublishHealth,
}

impl MemberStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let leave = |verb, title| once(verb, "leave etcd", title, CHECK_MEMBERS);
        let sync = |verb, title| repeatable(verb, "other members", title, CHECK_DISK);
        match self {
            Self::RemoveStrays => leave("remove-strays", "remove learners that Quorate did not add"),
            Self::StopApiServer { host } => {
                once("withdraw", "leave etcd", "stop serving the API", CHECK_DISK).on(host)
            }
            Self::HandOver { host } => leave("hand-over", "hand leadership over, if it leads").on(host),
            Self::RemoveMember { host } => leave("remove-member", "remove from etcd").on(host),
            Self::AddLearner { host } => {
                repeatable("add-learner", "etcd", "add as a learner", CHECK_MEMBERS).on(host)
            }
            Self::Promote { host } => {
                repeatable("promote", "etcd", "wait for it to catch up, and promote it", CHECK_PEERS).on(host)
            }
            Self::SyncNewPeers { host } => sync("introduce", "record the new members").on(host),
            Self::SyncRemovedPeers { host } => sync("forget", "forget the members that left").on(host),
            Self::PublishHealth => {
                repeatable("publish-health", "finish", "publish the new members' health", CHECK_RIGHTS)
            }
        }
    }
}
