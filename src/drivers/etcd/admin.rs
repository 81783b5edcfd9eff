//! The calls that change etcd. It cannot be told of an epoch, so each checks the fence and ends soon after.

use std::time::Duration;

use prost::Message;
use tokio::time::Instant;

use super::connection::Connection;
use super::wire::{self, Add, Added, Alarm, AlarmChange, Alarms, Compaction, Named};
use crate::drivers::access::{Fence, Fenced};
use crate::drivers::deadline;
use crate::model::ids::MemberId;

/// A removal that is sent just as the leader dies hangs, and the next one succeeds at once.
const TO_RECONFIGURE: Duration = Duration::from_secs(3);
/// These take as long as the database is large, and a late one harms nobody.
const TO_REWRITE: Duration = Duration::from_mins(15);
const TEST_KEY: &[u8] = b"/quorate/write-test";
const DEACTIVATE: i32 = 2;
const NO_SPACE: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    #[error(transparent)]
    Fenced(#[from] Fenced),
    #[error("etcd wants its members connected for five seconds")]
    Unhealthy,
    #[error("{0}")]
    TooManyLearners(String),
    #[error("{0}")]
    NoSpace(String),
    #[error("that revision has been compacted")]
    Compacted,
    #[error("{0}")]
    Other(String),
}

impl EtcdError {
    /// etcd gives several refusals one gRPC code, so its own client tells them apart by their text too.
    fn classify(said: String) -> Self {
        if said.ends_with("unhealthy cluster") {
            Self::Unhealthy
        } else if said.ends_with("required revision has been compacted") {
            Self::Compacted
        } else if said.contains("too many learner") {
            Self::TooManyLearners(said)
        } else if said.contains("database space exceeded") {
            Self::NoSpace(said)
        } else {
            Self::Other(said)
        }
    }
}

/// One member, to be told things.
pub struct Admin<'a> {
    pub(super) connection: &'a Connection,
    pub(super) fence: &'a Fence,
}

impl Admin<'_> {
    async fn call<R: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
        limit: Duration,
    ) -> Result<R, EtcdError> {
        self.fence.check()?;
        self.connection
            .call(method, request, Instant::now() + limit)
            .await
            .map_err(|error| EtcdError::classify(error.into()))
    }

    pub async fn add_learner(&self, peer_url: String) -> Result<MemberId, EtcdError> {
        let request = Add { peer_urls: vec![peer_url], is_learner: true };
        let added: Added = self.call(wire::MEMBER_ADD, request, deadline::of(TO_RECONFIGURE)).await?;
        Ok(MemberId(added.member.id))
    }

    pub async fn promote(&self, MemberId(id): MemberId) -> Result<(), EtcdError> {
        self.call(wire::MEMBER_PROMOTE, Named { id }, deadline::of(TO_RECONFIGURE)).await
    }

    pub async fn remove(&self, MemberId(id): MemberId) -> Result<(), EtcdError> {
        self.call(wire::MEMBER_REMOVE, Named { id }, deadline::of(TO_RECONFIGURE)).await
    }

    /// Only the leader takes this.
    pub async fn move_leader(&self, MemberId(id): MemberId) -> Result<(), EtcdError> {
        self.call(wire::MOVE_LEADER, Named { id }, deadline::of(TO_RECONFIGURE)).await
    }

    pub async fn defragment(&self) -> Result<(), EtcdError> {
        self.call(wire::DEFRAGMENT, (), TO_REWRITE).await
    }

    /// Drops every revision but the latest. Says whether there was any to drop.
    pub async fn compact(&self) -> Result<bool, EtcdError> {
        let status: wire::Status = self.call(wire::STATUS, (), deadline::of(TO_RECONFIGURE)).await?;
        let request = Compaction { revision: status.header.revision, physical: true };
        match self.call(wire::COMPACT, request, TO_REWRITE).await {
            Err(EtcdError::Compacted) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Ends every NOSPACE alarm, also those of members that have left, and no other kind.
    pub async fn disarm_no_space(&self) -> Result<(), EtcdError> {
        let raised: Alarms = self.call(wire::ALARM, (), deadline::of(TO_RECONFIGURE)).await?;
        for Alarm { member, alarm } in raised.alarms.into_iter().filter(|raised| raised.alarm == NO_SPACE) {
            self.call::<()>(
                wire::ALARM,
                AlarmChange { action: DEACTIVATE, member, alarm },
                deadline::of(TO_RECONFIGURE),
            )
            .await?;
        }
        Ok(())
    }

    pub async fn test_write(&self) -> Result<(), EtcdError> {
        let key = wire::Range { key: TEST_KEY.to_vec() };
        self.call::<()>(wire::PUT, key.clone(), deadline::of(TO_RECONFIGURE)).await?;
        self.call(wire::DELETE_RANGE, key, deadline::of(TO_RECONFIGURE)).await
    }
}
