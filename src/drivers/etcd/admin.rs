//! The calls that change etcd. etcd cannot check an epoch, so each call checks the fence and has a short deadline.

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
/// These take longer the larger the database is, and one that finishes late does no harm.
const TO_REWRITE: Duration = Duration::from_mins(15);
const TEST_KEY: &[u8] = b"/quorate/write-test";
const DEACTIVATE: i32 = 2;
const NO_SPACE: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    #[error(transparent)]
    Fenced(#[from] Fenced),
    #[error("etcd refuses the change until its members have been connected for five seconds")]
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

/// Makes changes through one member.
pub struct Admin<'a> {
    pub(super) connection: &'a Connection,
    pub(super) fence: &'a Fence,
}

impl Admin<'_> {
    async fn call_within<R: Message + Default + 'static>(
        &self,
        limit: Duration,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<R, EtcdError> {
        self.fence.check()?;
        let reply = self.connection.call(method, request, Instant::now() + limit).await;
        reply.map_err(|error| EtcdError::classify(error.into()))
    }

    async fn call(&self, method: &'static str, request: impl Message + 'static) -> Result<(), EtcdError> {
        self.call_within(deadline::of(TO_RECONFIGURE), method, request).await
    }

    pub async fn add_learner(&self, peer_url: String) -> Result<MemberId, EtcdError> {
        let request = Add { peer_urls: vec![peer_url], is_learner: true };
        let added: Added = self.call_within(deadline::of(TO_RECONFIGURE), wire::MEMBER_ADD, request).await?;
        Ok(MemberId(added.member.id))
    }

    pub async fn promote(&self, MemberId(id): MemberId) -> Result<(), EtcdError> {
        self.call(wire::MEMBER_PROMOTE, Named { id }).await
    }

    pub async fn remove(&self, MemberId(id): MemberId) -> Result<(), EtcdError> {
        self.call(wire::MEMBER_REMOVE, Named { id }).await
    }

    /// Only the leader accepts this.
    pub async fn move_leader(&self, MemberId(id): MemberId) -> Result<(), EtcdError> {
        self.call(wire::MOVE_LEADER, Named { id }).await
    }

    pub async fn defragment(&self) -> Result<(), EtcdError> {
        self.call_within(TO_REWRITE, wire::DEFRAGMENT, ()).await
    }

    /// Drops every revision but the latest. Says whether there was any to drop.
    pub async fn compact(&self) -> Result<bool, EtcdError> {
        let status: wire::Status = self.call_within(deadline::of(TO_RECONFIGURE), wire::STATUS, ()).await?;
        let request = Compaction { revision: status.header.revision, physical: true };
        match self.call_within(TO_REWRITE, wire::COMPACT, request).await {
            Err(EtcdError::Compacted) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Ends every NOSPACE alarm, also those of members that have left, and no other kind.
    pub async fn disarm_no_space(&self) -> Result<(), EtcdError> {
        let raised: Alarms = self.call_within(deadline::of(TO_RECONFIGURE), wire::ALARM, ()).await?;
        for Alarm { member, alarm } in raised.alarms.into_iter().filter(|raised| raised.alarm == NO_SPACE) {
            self.call(wire::ALARM, AlarmChange { action: DEACTIVATE, member, alarm }).await?;
        }
        Ok(())
    }

    pub async fn test_write(&self) -> Result<(), EtcdError> {
        let key = wire::Range { key: TEST_KEY.to_vec() };
        self.call(wire::PUT, key.clone()).await?;
        self.call(wire::DELETE_RANGE, key).await
    }
}
