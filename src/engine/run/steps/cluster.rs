//! Hands each step of a cluster's plan to its family.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::backup::back_up_first;
use super::build::BuildSteps;
use super::components::Installer;
use super::flags::FlagChecks;
use super::members::MemberSteps;
use super::restore::RestoreSteps;
use super::rollout::RolloutSteps;
use super::schedule::ScheduleSteps;
use super::teardown::TeardownSteps;
use super::{Steps, unexpected_step};
use crate::engine::Result;
use crate::engine::run::{ClusterHandle, Notes, Outcome, PlanHosts, StepContext};
use crate::interop::sip::Readiness;
use crate::model::components::owner::ComponentOwner;
use crate::model::plan::step::{Action, BackupStep, ComponentStep, HostStep};
use crate::model::plan::{ClusterWork, Placement};
use crate::model::spec::Role;

pub struct ClusterSteps {
    work: Arc<ClusterWork>,
    cluster: ClusterHandle,
    hosts: Arc<PlanHosts>,
    flags: FlagChecks,
    schedule: ScheduleSteps,
    teardown: TeardownSteps,
    build: Option<BuildSteps>,
    rollout: Option<RolloutSteps>,
    installer: Installer,
}

impl ClusterSteps {
    pub fn new(ctx: Arc<StepContext>, work: ClusterWork) -> Self {
        let work = Arc::new(work);
        let etcd_id =
            work.membership().map(|work| work.cluster_id).or(work.rollout().map(|work| work.cluster_id));
        let cluster = ClusterHandle::of_subject(ctx.clone(), &work.subject, work.intent.follows_spec())
            .with_etcd(etcd_id);
        let hosts = Arc::new(PlanHosts::of_cluster(cluster.clone(), &work));
        Self {
            flags: FlagChecks::new(&cluster, &hosts, &work),
            schedule: ScheduleSteps::new(&cluster, &work),
            teardown: TeardownSteps::new(&cluster, &hosts, &work),
            build: BuildSteps::new(&cluster, &hosts, &work),
            rollout: RolloutSteps::updating(&cluster, &hosts, &work),
            // A SIPCluster's services run in the management API.
            installer: Installer::new(ctx, work.subject.sip.is_none().then(|| cluster.clone())),
            work,
            cluster,
            hosts,
        }
    }

    async fn dispatch(&self, action: &Action, notes: &Notes) -> Result<Outcome> {
        let build = || self.build.as_ref().ok_or_else(|| unexpected_step(action));
        match action {
            Action::Schedule(step) => self.schedule.perform(step, notes).await,
            Action::Host(HostStep::FindBinaries) => self.hosts.artifacts(notes).await.map(|_| Outcome::Done),
            Action::Host(HostStep::Prepare { host, prep }) if let Some(rollout) = &self.rollout => {
                rollout.prepare(host, *prep, notes).await
            }
            Action::Host(step) => {
                if let HostStep::ResetForReuse { host } = step {
                    self.teardown.refuse_if_voter(host, notes).await?;
                }
                let outcome = build()?.ready_host(step, notes).await?;
                if let HostStep::InstallBinaries { host } = step {
                    self.flags.check(Some(host)).await?;
                }
                Ok(outcome)
            }
            Action::Build(step) => build()?.perform(step, notes).await,
            Action::Member(step) => MemberSteps::new(build()?).perform(step, notes).await,
            Action::Restore(step) => {
                let restore = self.work.restore().ok_or_else(|| unexpected_step(action))?;
                RestoreSteps::new(build()?, restore).perform(step, notes).await
            }
            Action::Teardown(step) => self.teardown.perform(step, notes).await,
            Action::Rollout(step) => {
                // These come after every upload, and so can ask each new binary about its flags.
                if step.stops_a_service() {
                    self.flags.check(None).await?;
                }
                self.rollout.perform(action, notes).await
            }
            Action::Component(ComponentStep::Install { component, stage }) => {
                let owner = ComponentOwner::Cluster(&self.work);
                let result = self.installer.install(owner, component, *stage, notes).await;
                self.schedule.reported(Readiness::InfraServiceFailure, result).await
            }
            Action::Backup(BackupStep::BackUpFirst) => back_up_first(&self.cluster, &self.work, notes).await,
            Action::Component(ComponentStep::RecordSet | ComponentStep::DeleteSet)
            | Action::Backup(BackupStep::Backup)
            | Action::Etcd(_)
            | Action::Power(_)
            | Action::Inventory(_)
            | Action::Maintenance(_)
            | Action::LogSet(_)
            | Action::CatchUp(_) => Err(unexpected_step(action)),
        }
    }
}

impl Steps for ClusterSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(self.dispatch(action, notes))
    }

    /// Control planes that will need no change are fenced too.
    fn fence_hosts(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let (build, rollout) = (self.work.build(), self.work.rollout());
            if build.is_none() && rollout.is_none() {
                return Ok(());
            }
            // A repair does not wait for hosts that it has no work for. Each is fenced as it is first changed.
            let is_idle = |place: &Placement| {
                self.work.intent.is_repair()
                    && build.is_none_or(|build| !build.hosts.contains_key(&place.host))
            };
            let placed = self.work.placements.iter().filter(|place| place.role == Role::ControlPlane);
            let placed = placed.filter(|place| !is_idle(place));
            let restarted = rollout.into_iter().flat_map(|rollout| rollout.control_planes());
            self.hosts.raise_fences(placed.map(|place| &place.host).chain(restarted).collect()).await
        })
    }
}
