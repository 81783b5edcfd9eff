//! What the steps that change etcd share: a fresh reading before each call, and the amended decision.

use std::sync::OnceLock;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{ClusterHandle, Notes};
use crate::drivers::access::{Fence, Fenced};
use crate::drivers::deadline;
use crate::drivers::etcd::{Admin, EtcdError};
use crate::drivers::wait::NotYet;
use crate::engine::{Error, Founded, Result, on_conflict};
use crate::model::etcd::Member;
use crate::model::etcd::founding::MemberRecord;
use crate::model::etcd::membership::{LeavingState, Tally};
use crate::model::ids::HostId;
use crate::model::plan::Blocker;
use crate::planner::membership::quorum::{self, Membership};

/// An election or a member's restart is over by then. If a change is still unsafe, a person has to look at it.
const UNSAFE_GRACE: Duration = Duration::from_secs(10);

/// etcd as it was a moment ago, with a quorum.
pub struct Reading<'a> {
    fence: &'a Fence,
    founded: &'a Founded,
    pub etcd: Membership,
    pub tally: Tally,
}

/// Why a change was not made this time.
pub enum MemberChangeError {
    /// It could cost the quorum.
    Unsafe(String),
    Waiting(String),
    Hopeless(String),
    Fenced(Fenced),
}

impl From<EtcdError> for MemberChangeError {
    fn from(error: EtcdError) -> Self {
        match error {
            EtcdError::Fenced(fenced) => Self::Fenced(fenced),
            EtcdError::TooManyLearners(why) => Self::Hopeless(why),
            other => Self::Waiting(other.to_string()),
        }
    }
}

impl From<Blocker> for MemberChangeError {
    fn from(blocker: Blocker) -> Self {
        Self::Unsafe(blocker.to_string())
    }
}

impl From<String> for MemberChangeError {
    fn from(why: String) -> Self {
        Self::Waiting(why)
    }
}

impl Reading<'_> {
    pub fn healthy(&self) -> impl Iterator<Item = &Member> {
        self.etcd.report.members.iter().filter(|member| self.etcd.leaver(member) == LeavingState::Healthy)
    }

    pub fn admin(&self, member: &Member) -> Result<Admin<'_>, String> {
        let admin = member.host.as_ref().and_then(|host| self.founded.prober.admin(host, self.fence));
        admin.ok_or_else(|| format!("{} is not a member that Quorate installed", member.name))
    }

    /// A healthy voter. The leader is preferred, as that saves a hop.
    pub fn any_admin(&self, except: Option<&HostId>) -> Result<Admin<'_>, String> {
        let able = self.healthy().filter(|member| member.host.as_ref() != except);
        self.admin(able.max_by_key(|member| member.leader).ok_or("no other voter is healthy")?)
    }

    /// Moves leadership off `leader`, to the voter that is least behind among those that `stay`.
    pub async fn hand_over(
        &self,
        leader: &Member,
        stays: impl Fn(&Member) -> bool,
    ) -> Result<(), MemberChangeError> {
        let candidates = self.healthy().filter(|member| member.id != leader.id && stays(member));
        let successor = candidates
            .min_by_key(|member| (self.etcd.is_in_maintenance(member), member.lag))
            .and_then(|member| member.id);
        let successor = successor
            .ok_or_else(|| MemberChangeError::Unsafe("no other voter that stays is healthy".into()))?;
        Ok(self.admin(leader)?.move_leader(successor).await?)
    }
}

impl ClusterHandle {
    /// Reads etcd and calls `attempt`, until that succeeds. A call that timed out may have worked, so each try reads first.
    /// No reading waits for a `doubted` member, which then counts as down.
    pub async fn on_etcd<T>(
        &self,
        what: &str,
        doubted: &[HostId],
        notes: &Notes,
        attempt: impl for<'r> Fn(&'r Reading<'r>) -> BoxFuture<'r, Result<T, MemberChangeError>>,
    ) -> Result<T> {
        let (founded, unsafe_since) = (&self.founded_as_planned().await?, OnceLock::new());
        let once = || async {
            let outcome = async {
                let etcd = self.ctx.observer().read_membership(founded, doubted).await;
                let etcd = etcd.map_err(|error| error.to_string())?;
                let tally = quorum::tally(&self.id.name, &etcd)?;
                attempt(&Reading { fence: &self.ctx.fence, founded, etcd, tally }).await
            };
            let has_lasted = || unsafe_since.get_or_init(Instant::now).elapsed() > deadline::of(UNSAFE_GRACE);
            match outcome.await {
                Ok(done) => Ok(Ok(done)),
                Err(MemberChangeError::Fenced(fenced)) => Ok(Err(fenced.into())),
                Err(MemberChangeError::Unsafe(why)) if has_lasted() => Err(NotYet::Never(why)),
                Err(MemberChangeError::Unsafe(why) | MemberChangeError::Waiting(why)) => {
                    Err(NotYet::Because(why))
                }
                Err(MemberChangeError::Hopeless(why)) => Err(NotYet::Never(why)),
            }
        };
        self.ctx.wait(what, notes, once).await?
    }

    /// The etcd that the plan was made for, and no later incarnation.
    pub async fn founded_as_planned(&self) -> Result<Founded> {
        let founded = self.founded().await?;
        if founded.identity.as_ref().map(|identity| identity.cluster_id) != self.etcd_id {
            return Err(Error::Stale("etcd has another cluster id than when the plan was made".into()));
        }
        Ok(founded)
    }

    /// Amends the founding decision, and says whether that changed it.
    pub async fn amend(&self, change: impl Fn(&mut MemberRecord)) -> Result<bool> {
        let (changed, record) = on_conflict(|| async {
            let (stored, seen) =
                self.ctx.api().member_record(&self.id).await?.ok_or_else(|| self.lost("founding"))?;
            let mut record = stored.clone();
            change(&mut record);
            if record == stored {
                return Ok((false, record));
            }
            record.founding.amendments += 1;
            self.ctx.api().amend_member_record(&self.id, seen.as_ref(), &record).await?;
            Ok((true, record))
        })
        .await?;
        self.change_status(|status| {
            status.amendments = Some(record.founding.amendments).filter(|amendments| *amendments > 0);
            status.etcd_cluster_id = record.identity.as_ref().map(|identity| identity.cluster_id);
            status.programs = record.founding.programs.clone();
        })
        .await?;
        Ok(changed)
    }
}
