//! Steps that make room in etcd's databases, or move its leader.

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use super::{Steps, unexpected_step};
use crate::drivers::access::Access;
use crate::drivers::etcd::EtcdError;
use crate::engine::run::{ClusterHandle, MemberChangeError, Notes, Outcome, unplanned};
use crate::engine::{Error, Result};
use crate::model::etcd::NO_SPACE;
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::ids::HostId;
use crate::model::plan::step::{Action, EtcdStep};
use crate::model::text::size;
use crate::planner::etcd_maintenance::{objection, sizes};

pub struct EtcdSteps {
    cluster: ClusterHandle,
    task: EtcdTask,
    /// The members whose defragmentation waits until the others are done.
    postponed: Mutex<Vec<HostId>>,
}

impl Steps for EtcdSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Action::Etcd(step) = action else { return Err(unexpected_step(action)) };
            match step {
                EtcdStep::Compact => self.compact(notes).await,
                EtcdStep::Defragment { host } => self.defragment_follower(host, notes).await,
                EtcdStep::DefragmentLeader => self.defragment_leader(notes).await,
                EtcdStep::Disarm => self.disarm(notes).await,
                EtcdStep::MoveLeader { host } => self.move_leader(host, notes).await,
            }
        })
    }
}

impl EtcdSteps {
    pub fn new(cluster: ClusterHandle, task: EtcdTask) -> Self {
        Self { cluster, task, postponed: Mutex::default() }
    }

    async fn move_leader(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let moved = self.cluster.on_etcd("another member to lead", &[], notes, |now| {
            let leader = now.healthy().find(|member| member.leader);
            let still_leads = leader.is_some_and(|leader| leader.host.as_ref() == Some(host));
            Box::pin(async move {
                let leader = leader.ok_or_else(|| "no member leads".to_owned())?;
                if !still_leads {
                    return Ok(Outcome::Skipped("it no longer leads"));
                }
                now.hand_over(leader, |_| true).await?;
                Ok(Outcome::Done)
            })
        });
        moved.await
    }

    async fn compact(&self, notes: &Notes) -> Result<Outcome> {
        let via = self.cluster.on_etcd("a leader", &[], notes, |now| {
            let leader = now.healthy().find(|member| member.leader).and_then(|member| member.host.clone());
            let is_full = now.etcd.report.has_alarm(NO_SPACE);
            let leader = leader.ok_or_else(|| "no member leads".to_owned());
            async move { Ok(is_full.then_some(leader?)) }.boxed()
        });
        let Some(via) = via.await? else { return Ok(Outcome::Skipped("the alarm has ended")) };
        let founded = self.cluster.founded_as_planned().await?;
        let admin = founded.prober.admin(&via, &self.cluster.ctx.fence).ok_or_else(|| unplanned(&via))?;
        Ok(Outcome::of(admin.compact().await?))
    }

    /// The leader is looked up again for each member.
    async fn defragment_follower(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        if self.defragment(host, false, notes).await? {
            return Ok(Outcome::Done);
        }
        self.postponed.lock().await.push(host.clone());
        Ok(Outcome::Skipped("it leads, so it comes last"))
    }

    async fn defragment_leader(&self, notes: &Notes) -> Result<Outcome> {
        let postponed = self.postponed.lock().await;
        for host in postponed.iter() {
            self.defragment(host, true, notes).await?;
        }
        Ok(Outcome::of(!postponed.is_empty()))
    }

    /// Returns `false` if it skipped the leader.
    async fn defragment(&self, host: &HostId, even_if_leading: bool, notes: &Notes) -> Result<bool> {
        let work = self.cluster.on_etcd("its turn", &[], notes, |now| {
            // Once the alarm has ended there are writes again, which a repair must not stall.
            let task = if now.etcd.report.has_alarm(NO_SPACE) { self.task } else { EtcdTask::Defragment };
            let verdict = objection(&self.cluster.id.name, task, &now.etcd);
            let member = now.healthy().find(|member| member.host.as_ref() == Some(host));
            async move {
                verdict?;
                let member = member.ok_or_else(|| MemberChangeError::Unsafe("it is not healthy".into()))?;
                if member.leader && !even_if_leading {
                    return Ok(None);
                }
                if member.leader && now.tally.healthy > 1 {
                    now.hand_over(member, |_| true).await?;
                }
                Ok(Some(member.db_in_use.unwrap_or_default()))
            }
            .boxed()
        });
        let Some(in_use) = work.await? else { return Ok(false) };
        let founded = self.cluster.founded_as_planned().await?;
        // Loss of SSH is no reason to leave etcd full.
        if let Some(Ok(machine)) = founded.drivers.get(host)
            && let Ok(Some(system)) = machine.survey(Access::ReadOnly).await.map(|facts| facts.system)
            && system.free_bytes < in_use
        {
            let (needed, free) = (size(in_use), size(system.free_bytes));
            let why = format!("it takes a second copy of {needed}, and {} has {free} free", host.name);
            return Err(Error::Refused(why));
        }
        notes.say(format!("{}: copying {}", host.name, size(in_use)));
        let admin = founded.prober.admin(host, &self.cluster.ctx.fence).ok_or_else(|| unplanned(host))?;
        admin.defragment().await?;
        let serves = self.cluster.on_etcd("it to serve again", &[], notes, |now| {
            let serves = now.healthy().any(|member| member.host.as_ref() == Some(host));
            async move { Ok(serves.then_some(true).ok_or_else(|| "it is catching up".to_owned())?) }.boxed()
        });
        serves.await
    }

    /// Each member checks its own quota, so a test write goes through each.
    async fn disarm(&self, notes: &Notes) -> Result<Outcome> {
        let disarmed = self.cluster.on_etcd("a write to succeed", &[], notes, |now| {
            Box::pin(async move {
                now.any_admin(None)?.disarm_no_space().await?;
                for member in now.healthy() {
                    let written = now.admin(member)?.test_write().await;
                    if let Err(EtcdError::NoSpace(_)) = written {
                        let why = format!("{NO_SPACE} is raised again: {}", sizes(&now.etcd.report));
                        return Err(MemberChangeError::Unsafe(why));
                    }
                    written?;
                }
                Ok(Outcome::Done)
            })
        });
        disarmed.await
    }
}
