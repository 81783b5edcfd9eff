//! Steps that add members to etcd and remove them, each after a fresh quorum check.

use futures::FutureExt;
use futures::future::ready;

use super::build::BuildSteps;
use crate::drivers::machine::Change;
use crate::engine::run::{
    ClusterHandle, MemberChangeError, Notes, Outcome, PlanHosts, StepContext, unplanned,
};
use crate::engine::{Error, Result};
use crate::hostconf::kubeconfig::https;
use crate::model::etcd::founding::FoundingMember;
use crate::model::etcd::membership::{LeavingState, MembershipWork, Removal};
use crate::model::host::machine::ETCD_PEER_PORT;
use crate::model::ids::HostId;
use crate::model::plan::ClusterWork;
use crate::model::plan::step::MemberStep;
use crate::model::program::{Program, without_tools};
use crate::model::text::size;
use crate::planner::membership::quorum::may_add;

/// etcd's own test is a ratio, which on an old cluster lets a learner be far behind.
const SMALL_LAG: u64 = 100;

/// What serves the API on a host, in the order it is stopped.
const SERVING: [Program; 5] = [
    Program::Keepalived,
    Program::Haproxy,
    Program::KubeScheduler,
    Program::KubeControllerManager,
    Program::KubeApiserver,
];

pub struct MemberSteps<'a> {
    ctx: &'a StepContext,
    cluster: &'a ClusterHandle,
    hosts: &'a PlanHosts,
    work: &'a ClusterWork,
    builder: &'a BuildSteps,
}

impl<'a> MemberSteps<'a> {
    pub fn new(builder: &'a BuildSteps) -> Self {
        let BuildSteps { ctx, cluster, hosts, work, .. } = builder;
        Self { ctx, cluster, hosts, work, builder }
    }

    pub async fn perform(&self, step: &MemberStep, notes: &Notes) -> Result<Outcome> {
        match step {
            MemberStep::RemoveStrays => self.remove_strays(notes).await,
            MemberStep::StopApiServer { host } => self.stop_api_server(host, notes).await,
            MemberStep::HandOver { host } => self.hand_over(host, notes).await,
            MemberStep::RemoveMember { host } => self.remove_member(host, notes).await,
            MemberStep::AddLearner { host } => self.add_learner(host, notes).await,
            MemberStep::Promote { host } => self.promote(host, notes).await,
            MemberStep::SyncNewPeers { host } | MemberStep::SyncRemovedPeers { host } => {
                self.builder.follow_members(host).await
            }
            MemberStep::PublishHealth => {
                let cluster = self.cluster.read().await?;
                Ok(match self.ctx.engine.controller().publish_health(&cluster).await {
                    Ok(()) => Outcome::Done,
                    Err(error) => Outcome::Warned(error.to_string()),
                })
            }
        }
    }

    fn membership(&self) -> Result<&MembershipWork> {
        self.work.membership().ok_or_else(|| Error::Refused("this plan changes no member".into()))
    }

    /// The members that were down when the plan was made, and that it removes.
    pub(super) fn given_up(&self) -> Vec<HostId> {
        self.work.given_up().cloned().collect()
    }

    async fn remove_strays(&self, notes: &Notes) -> Result<Outcome> {
        let strays = &self.membership()?.strays;
        let given_up = self.given_up();
        let removed = self.cluster.on_etcd("the learners to be removed", &given_up, notes, |now| {
            // One that has been promoted since is not for this plan to remove.
            let learners = now.etcd.report.members.iter().filter(|member| member.learner);
            let found =
                Vec::from_iter(learners.filter_map(|member| member.id).filter(|id| strays.contains(id)));
            Box::pin(async move {
                for id in &found {
                    now.any_admin(None)?.remove(*id).await?;
                }
                Ok(Outcome::of(!found.is_empty()))
            })
        });
        removed.await
    }

    async fn stop_api_server(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        if self.work.teardown().get(host).is_some_and(|teardown| teardown.down) {
            return Ok(Outcome::Skipped("it is abandoned"));
        }
        let is_safe = self.cluster.on_etcd("a quorum without it", &[], notes, |now| {
            let member = now.etcd.report.member(host);
            let state = member.map_or(LeavingState::Unlisted, |member| now.etcd.leaver(member));
            ready(now.etcd.may_remove(&host.name, state, now.tally).map_err(MemberChangeError::Unsafe))
                .boxed()
        });
        is_safe.await?;
        // While its balancer still runs, so that the API server can leave every balancer first.
        self.hosts.change(host, Change::StopService(Program::KubeApiserver)).await?;
        stop_serving(self.hosts, host).await
    }

    pub(super) async fn hand_over(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let work = self.membership()?;
        let stays =
            |host: &HostId| work.joins.contains(host) || work.removals().all(|gone| gone.host != *host);
        let moved = self.cluster.on_etcd("leadership to move", &[], notes, |now| {
            let leader = now.etcd.report.member(host).filter(|member| member.leader);
            let candidates = now.healthy().filter(|member| member.host.as_ref().is_some_and(stays));
            let candidates = Vec::from_iter(candidates.map(|member| member.id));
            Box::pin(async move {
                let Some(leader) = leader else { return Ok(Outcome::Skipped("it does not lead")) };
                now.hand_over(leader, |member| candidates.contains(&member.id)).await.map(|()| Outcome::Done)
            })
        });
        moved.await
    }

    async fn remove_member(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let &Removal { id, ordinal, .. } = self.membership()?.removal(host).ok_or_else(|| unplanned(host))?;
        let given_up = self.given_up();
        let removed = self.cluster.on_etcd("etcd to remove it", &given_up, notes, |now| {
            let (host, notes) = (host.clone(), notes.clone());
            async move {
                let listed = now.etcd.report.members.iter().find(|member| member.id == id);
                let Some((member, id)) = listed.zip(id) else { return Ok(false) };
                let after = now
                    .etcd
                    .may_remove(&host.name, now.etcd.leaver(member), now.tally)
                    .map_err(MemberChangeError::Unsafe)?;
                notes.say(format!("without it, {after}"));
                Ok(now.any_admin(Some(&host))?.remove(id).await.map(|()| true)?)
            }
            .boxed()
        });
        let removed = removed.await?;
        let amended = self.cluster.amend(|record| {
            if record.founding.member(host).is_some_and(|member| member.ordinal == ordinal) {
                record.founding.members.retain(|member| member.host != *host);
                if let Some(identity) = &mut record.identity {
                    identity.members.remove(host);
                }
            }
        });
        Ok(Outcome::of(amended.await? || removed))
    }

    /// The decision names it first, so that etcd never has a member that no later plan knows the host of.
    async fn add_learner(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let build = &self.builder.build;
        let planned =
            build.members.iter().find(|member| member.host == *host).ok_or_else(|| unplanned(host))?;
        self.cluster.founded_as_planned().await?;
        let named = self.cluster.amend(|record| {
            if record.founding.member(host).is_none() {
                record.founding.members.push(FoundingMember { joining: true, ..planned.clone() });
                // It may be the first of its architecture.
                record.founding.programs = without_tools(&build.programs);
            }
        });
        named.await?;
        let doubted = std::slice::from_ref(host);
        let added = self.cluster.on_etcd("etcd to take a learner", doubted, notes, |now| {
            let (host, url) = (host.clone(), https(planned.address, ETCD_PEER_PORT));
            async move {
                if let Some(id) = now.etcd.report.member(&host).and_then(|member| member.id) {
                    return Ok((id, false));
                }
                may_add(&host.name, now.tally).map_err(MemberChangeError::Unsafe)?;
                Ok((now.any_admin(None)?.add_learner(url).await?, true))
            }
            .boxed()
        });
        let (id, added) = added.await?;
        let recorded = self.cluster.amend(|record| {
            if let Some(identity) = &mut record.identity {
                identity.members.insert(host.clone(), id);
            }
        });
        recorded.await.map(|_| Outcome::of(added))
    }

    async fn promote(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let promoted = self.cluster.on_etcd("the learner to catch up", &[], notes, |now| {
            let host = host.clone();
            async move {
                let listed = now.etcd.report.member(&host).and_then(|member| Some((member, member.id?)));
                let (member, id) =
                    listed.ok_or_else(|| MemberChangeError::Hopeless("someone has removed it".into()))?;
                if !member.learner {
                    return Ok(false);
                }
                match member.lag.filter(|_| member.healthy == Some(true)) {
                    None => return Err(MemberChangeError::Waiting(member.trouble())),
                    Some(lag) if lag > SMALL_LAG => {
                        let has = size(member.db_size.unwrap_or_default());
                        return Err(MemberChangeError::Waiting(format!("{lag} entries behind, with {has}")));
                    }
                    Some(_) => {}
                }
                may_add(&host.name, now.tally).map_err(MemberChangeError::Unsafe)?;
                Ok(now.any_admin(None)?.promote(id).await.map(|()| true)?)
            }
            .boxed()
        });
        let promoted = promoted.await?;
        let amended = self.cluster.amend(|record| {
            for member in record.founding.members.iter_mut().filter(|member| member.host == *host) {
                member.joining = false;
            }
        });
        Ok(Outcome::of(amended.await? || promoted))
    }
}

pub async fn stop_serving(hosts: &PlanHosts, host: &HostId) -> Result<Outcome> {
    hosts.change(host, Change::RemoveServices(SERVING.to_vec())).await
}
