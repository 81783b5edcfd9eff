//! Steps that add members to etcd and remove them, each after a fresh quorum check.

use futures::FutureExt;

use super::build::BuildSteps;
use crate::drivers::machine::Change;
use crate::engine::Error;
use crate::engine::run::StepContext;
use crate::engine::run::context::unplanned;
use crate::engine::run::etcd::MemberChangeError;
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::run::hosts::PlanHosts;
use crate::engine::run::steps::ClusterHandle;
use crate::hostconf::kubeconfig::https;
use crate::model::etcd::founding::FoundingMember;
use crate::model::etcd::membership::{LeavingState, MembershipWork, Removal};
use crate::model::host::machine::ETCD_PEER_PORT;
use crate::model::ids::HostId;
use crate::model::plan::ClusterWork;
use crate::model::plan::step::MemberStep;
use crate::model::program::{Program, without_tools};
use crate::model::text::size;
use crate::planner::membership::quorum::{may_add, may_remove};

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

    pub async fn perform(&self, step: &MemberStep, notes: &Notes) -> Result<Outcome, Error> {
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
                let cluster = self.cluster.current().await?.cluster;
                Ok(match self.ctx.engine.controller().publish_health(&cluster, &mut None).await {
                    Ok(()) => Outcome::Done,
                    Err(error) => Outcome::Warned(error.to_string()),
                })
            }
        }
    }

    fn membership(&self) -> Result<&MembershipWork, Error> {
        self.work.membership().ok_or_else(|| Error::Refused("this plan changes no member".into()))
    }

    fn removal(&self, host: &HostId) -> Result<Removal, Error> {
        self.membership()?.removal(host).cloned().ok_or_else(|| unplanned(host))
    }

    /// The members that were down when the plan was made, and that it removes.
    pub(super) fn given_up(&self) -> Vec<HostId> {
        self.work.given_up().cloned().collect()
    }

    pub(super) async fn remove_strays(&self, notes: &Notes) -> Result<Outcome, Error> {
        let strays = &self.membership()?.strays;
        self.cluster
            .on_etcd("the learners to be removed", &self.given_up(), notes, |now| {
                let strays = strays.clone();
                async move {
                    // One that has been promoted since is not for this plan to remove.
                    let learners = now.etcd.report.members.iter().filter(|member| member.learner);
                    let found: Vec<_> =
                        learners.filter_map(|member| member.id).filter(|id| strays.contains(id)).collect();
                    for id in &found {
                        now.any_admin(None)?.remove(*id).await?;
                    }
                    Ok(Outcome::of(!found.is_empty()))
                }
                .boxed()
            })
            .await
    }

    pub(super) async fn stop_api_server(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        if self.work.teardown().get(host).is_some_and(|teardown| teardown.down) {
            return Ok(Outcome::Skipped("it is abandoned"));
        }
        self.cluster
            .on_etcd("a quorum without it", &[], notes, |now| {
                let state = now
                    .etcd
                    .report
                    .member(host)
                    .map_or(LeavingState::Unlisted, |member| now.etcd.leaver(member));
                let verdict = may_remove(&host.name, state, now.tally).map_err(MemberChangeError::Unsafe);
                async { verdict }.boxed()
            })
            .await?;
        // While its balancer still runs, so that the API server can leave every balancer first.
        self.hosts.change(host, Change::StopService(Program::KubeApiserver)).await?;
        stop_serving(self.hosts, host).await
    }

    pub(super) async fn hand_over(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let leavers: Vec<HostId> =
            self.membership()?.removals().map(|removal| removal.host.clone()).collect();
        let newcomers = &self.membership()?.joins;
        self.cluster
            .on_etcd("leadership to move", &[], notes, |now| {
                let leader = now.etcd.report.member(host).filter(|member| member.leader);
                let stays = |host: &HostId| !leavers.contains(host) || newcomers.contains(host);
                let candidates: Vec<_> = now
                    .healthy()
                    .filter(|member| member.host.as_ref().is_some_and(stays))
                    .map(|member| member.id)
                    .collect();
                async move {
                    let Some(leader) = leader else { return Ok(Outcome::Skipped("it does not lead")) };
                    now.hand_over(leader, |member| candidates.contains(&member.id))
                        .await
                        .map(|()| Outcome::Done)
                }
                .boxed()
            })
            .await
    }

    pub(super) async fn remove_member(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let Removal { id, ordinal, .. } = self.removal(host)?;
        let given_up = self.given_up();
        let removed = self.cluster.on_etcd("etcd to remove it", &given_up, notes, |now| {
            let (host, notes) = (host.clone(), notes.clone());
            async move {
                let listed = now.etcd.report.members.iter().find(|member| member.id == id);
                let Some((member, id)) = listed.zip(id) else { return Ok(false) };
                let after = may_remove(&host.name, now.etcd.leaver(member), now.tally)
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
                record.identity.iter_mut().for_each(|identity| _ = identity.members.remove(host));
            }
        });
        Ok(Outcome::of(amended.await? || removed))
    }

    /// The decision names it first, so that etcd never has a member that no later plan knows the host of.
    pub(super) async fn add_learner(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let build = &self.builder.build;
        let planned =
            build.members.iter().find(|member| member.host == *host).ok_or_else(|| unplanned(host))?;
        self.cluster.founded_as_planned().await?;
        self.cluster
            .amend(|record| {
                if record.founding.member(host).is_none() {
                    record.founding.members.push(FoundingMember { joining: true, ..planned.clone() });
                    // It may be the first of its architecture.
                    record.founding.programs = without_tools(&build.programs);
                }
            })
            .await?;
        let added =
            self.cluster.on_etcd("etcd to take a learner", std::slice::from_ref(host), notes, |now| {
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
        self.cluster
            .amend(|record| {
                record.identity.iter_mut().for_each(|identity| _ = identity.members.insert(host.clone(), id))
            })
            .await?;
        Ok(Outcome::of(added))
    }

    pub(super) async fn promote(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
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
            record
                .founding
                .members
                .iter_mut()
                .filter(|member| member.host == *host)
                .for_each(|member| member.joining = false)
        });
        Ok(Outcome::of(amended.await? || promoted))
    }
}

pub async fn stop_serving(hosts: &PlanHosts, host: &HostId) -> Result<Outcome, Error> {
    hosts.change(host, Change::RemoveServices(SERVING.to_vec())).await
}
