//! What the steps of a rollout share: a fresh reading of the host, the swap, and the rollback.

mod control_plane;
mod files;
mod kubelet_verification;
mod members;
mod nodes;
mod served_data;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::host_prep::Preparer;
use super::{Steps, unexpected_step};
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, Diagnoses, HostFile, Machine, Swap};
use crate::drivers::pki::{Holder, LEAF_LIFE};
use crate::drivers::wait::{self, WaitError};
use crate::engine::observe::contact::installed_for;
use crate::engine::run::{ClusterHandle, Notes, Outcome, PlanHosts, StepContext, diagnose, unplanned};
use crate::engine::{Error, Founded, Result};
use crate::hostconf::desired::DesiredHostConfig;
use crate::model::cluster::ClusterStatus;
use crate::model::etcd::founding::Founding;
use crate::model::host::installed::Installed;
use crate::model::host::machine::Facts;
use crate::model::host::spec_files::{FileTurn, WantedFiles};
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::plan::rollout::{Cause, HostRollout, Rollout};
use crate::model::plan::step::{Action, RolloutStep};
use crate::model::plan::{ClusterSubject, ClusterWork};
use crate::model::program::Program;
use crate::model::spec::ClusterSpec;
use crate::planner::cluster::preflight;
use crate::planner::rollout::drift;

/// A host whose turn it is, as it was a moment ago.
struct RolloutContext<'a> {
    run: &'a RolloutSteps,
    host: &'a HostId,
    work: &'a HostRollout,
    machine: Arc<dyn Machine>,
    founded: Founded,
    /// The decision with the plan's binaries.
    target: Founding,
    facts: Facts,
    installed: Installed,
    files: WantedFiles,
}

pub struct RolloutSteps {
    ctx: Arc<StepContext>,
    cluster: ClusterHandle,
    hosts: Arc<PlanHosts>,
    rollout: Rollout,
    spec: ClusterSpec,
    /// The versions of the Secrets that its files come from.
    file_secrets: BTreeMap<String, String>,
    /// Set if it only renews certificates, to how long they last.
    renewal: Option<Duration>,
    /// The cluster's active hosts.
    nodes: Vec<HostId>,
    /// The workers that keep their old versions.
    left_out: BTreeSet<HostId>,
}

impl Steps for RolloutSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Action::Rollout(step) = action else { return Err(unexpected_step(action)) };
            match step {
                RolloutStep::Stage { host } => self.stage(host, notes).await,
                RolloutStep::RenewMember { host } => self.renew_member(host, notes).await,
                RolloutStep::Restart { host, program: Program::Etcd } => {
                    self.restart_follower(host, notes).await
                }
                RolloutStep::Restart { host, program } => self.restart_service(host, *program, notes).await,
                RolloutStep::UpdateFiles { host } => self.edit_files(host, FileTurn::First, notes).await,
                RolloutStep::RemoveFiles { host } => self.edit_files(host, FileTurn::Last, notes).await,
                RolloutStep::RestartLeader => self.restart_leader(notes).await,
                RolloutStep::UpdateNode { host } => self.update_node(host, notes).await,
                RolloutStep::EndBatch { batch: _ } => Ok(Outcome::Done),
                RolloutStep::CheckKubelets => self.check_kubelets(notes).await,
                RolloutStep::VerifyKubelets { host } => {
                    self.restart_service(host, Program::KubeApiserver, notes).await
                }
                RolloutStep::RecordRollout => self.record_rollout(notes).await,
            }
        })
    }

    fn fence_hosts(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.hosts.raise_fences(self.rollout.control_planes().into_iter().collect()))
    }
}

impl RolloutSteps {
    pub fn updating(cluster: &ClusterHandle, hosts: &Arc<PlanHosts>, work: &ClusterWork) -> Option<Self> {
        let active = work.placements.iter().filter(|place| !place.standby);
        Some(Self {
            ctx: cluster.ctx.clone(),
            cluster: cluster.clone(),
            hosts: hosts.clone(),
            rollout: work.rollout()?.clone(),
            spec: work.subject.spec.clone(),
            file_secrets: work.file_secrets.clone(),
            renewal: None,
            nodes: active.map(|place| place.host.clone()).collect(),
            left_out: work.left_out.clone(),
        })
    }

    pub fn renewing(
        ctx: Arc<StepContext>,
        subject: &ClusterSubject,
        rollout: Rollout,
        valid_for: Option<Duration>,
    ) -> Self {
        let cluster =
            ClusterHandle::of_subject(ctx.clone(), subject, false).with_etcd(Some(rollout.cluster_id));
        Self {
            ctx,
            hosts: Arc::new(PlanHosts::of_rollout(cluster.clone(), Some(&rollout))),
            cluster,
            rollout,
            spec: subject.spec.clone(),
            file_secrets: BTreeMap::new(),
            renewal: Some(valid_for.unwrap_or(LEAF_LIFE)),
            nodes: Vec::new(),
            left_out: BTreeSet::new(),
        }
    }

    /// It fails unless the host is still this cluster's.
    pub async fn prepare(&self, host: &HostId, prep: HostPrep, notes: &Notes) -> Result<Outcome> {
        let RolloutContext { work, target, .. } = self.context(host).await?;
        let preparer = Preparer {
            hosts: &self.hosts,
            host,
            role: work.target.role,
            architecture: work.architecture,
            planned: &work.preparation,
            layout: target.layout.as_ref(),
            setup: &self.spec.setup,
            binaries: &self.rollout.programs,
        };
        preparer.prepare(prep, notes).await
    }

    fn host_rollout(&self, host: &HostId) -> Result<&HostRollout> {
        self.rollout.hosts.get(host).ok_or_else(|| unplanned(host))
    }

    /// Fails unless etcd is the planned one, and the cluster still has the host.
    async fn reach(&self, host: &HostId) -> Result<(Founded, Arc<dyn Machine>)> {
        let Self { cluster, hosts, .. } = self;
        let (founded, machine, _) =
            tokio::try_join!(cluster.founded_as_planned(), hosts.machine(host), cluster.claimed_host(host))?;
        Ok((founded, machine))
    }

    async fn context<'a>(&'a self, host: &'a HostId) -> Result<RolloutContext<'a>> {
        let (founded, machine) = self.reach(host).await?;
        let files = self.wanted_files(host).await?;
        let installed = installed_for(machine.as_ref(), &self.spec.setup, &files);
        let (facts, installed) = tokio::try_join!(machine.survey(Access::ReadOnly), installed)?;
        if facts.marked_for() != Some(&founded.founding.cluster_uid) {
            return Err(Error::Stale(format!("{} is no longer marked as this cluster's", host.name)));
        }
        let target = Founding { programs: self.rollout.programs.clone(), ..founded.founding.clone() };
        let work = self.host_rollout(host)?;
        Ok(RolloutContext { run: self, host, work, machine, founded, target, facts, installed, files })
    }
}

impl RolloutContext<'_> {
    fn desired_config(&self) -> DesiredHostConfig<'_> {
        let Self { host, facts, installed, .. } = self;
        let (spec, target) = (&self.run.spec, &self.work.target);
        DesiredHostConfig {
            founding: &self.target,
            spec,
            host,
            target,
            facts,
            installed,
            spec_files: &self.files,
        }
    }

    fn renews(&self) -> bool {
        self.run.renewal.is_some()
    }

    /// Why a service that the plan restarts still needs that.
    fn causes(&self, program: Program) -> Vec<Cause> {
        let verifies = self.work.verifies && program == Program::KubeApiserver;
        match self.work.causes_of(program) {
            planned if (planned.is_empty() && !verifies) || self.renews() => planned.to_vec(),
            _ => drift::causes(&self.desired_config(), program),
        }
    }

    /// How long a certificate that is issued now is to last. None is issued for a host that would not take it.
    fn life(&self) -> Result<Duration> {
        match preflight::cannot_certify(&self.host.name, &self.facts) {
            Some(fault) => Err(Error::Failed(fault.to_string())),
            None => Ok(self.run.renewal.unwrap_or(LEAF_LIFE)),
        }
    }

    fn fresh_credentials(&self, program: Program) -> Result<Vec<HostFile>> {
        let (address, api_names) = (self.work.target.address, &self.desired_config().api_names());
        let holder = Holder { name: &self.host.name, address, api_names, life: self.life()? };
        Ok(self.founded.keys.files_of(program, &holder)?)
    }

    /// A renewal changes only the `credentials`.
    fn swap(&self, program: Program, credentials: Vec<HostFile>) -> Result<Swap> {
        let mut swap = Swap {
            program,
            service: None,
            files: credentials,
            edits: Vec::new(),
            removes: Vec::new(),
            reloads: false,
        };
        if self.renews() {
            return Ok(swap);
        }
        let (name, desired) = (&self.host.name, self.desired_config());
        if let (Program::KubeApiserver, Some(Err(why))) = (program, desired.authentication()) {
            return Err(Error::Failed(format!("the API server on {name} could not start: {why}")));
        }
        let service = desired.service(program).ok_or_else(|| unplanned(self.host))?;
        if service.build_path().is_some_and(|path| !self.facts.files.contains(path)) {
            return Err(Error::Stale(format!("{name} has lost the {program} binary that was staged")));
        }
        swap.service = Some(service);
        swap.edits = self.file_edits(program);
        swap.files.extend(desired.files(program).into_iter().map(|(path, text)| HostFile::new(path, text)));
        Ok(swap)
    }

    async fn change(&self, change: Change) -> Result<()> {
        Ok(self.machine.change(&self.run.cluster.host_fence().await?, change).await?)
    }

    /// Waits until a program that has just been started passes `check`, or keeps exiting.
    async fn await_healthy<F: Future<Output = Result<(), String>>>(
        &self,
        program: Program,
        notes: &Notes,
        check: impl Fn() -> F,
    ) -> Result<()> {
        let exits = self.machine.facts().await?.exits(program);
        let diagnoses = Diagnoses::new(self.machine.as_ref(), program, exits);
        let is_healthy = || async { diagnose(&diagnoses, check().await).await };
        let what = format!("{program} on {}", self.host.name);
        let say = |why: &str| notes.say(format!("waiting for {program}: {why}"));
        Ok(wait::until(&what, self.run.ctx.engine.timeout, say, is_healthy).await?)
    }

    /// A host that was already unhealthy must not stop the renewal, or the other hosts' certificates would expire.
    async fn accept_unhealthy(&self, programs: &[Program], error: &WaitError) -> Result<Outcome> {
        self.settle(programs).await?;
        Ok(Outcome::Warned(format!("it has its new certificates, and is no healthier than before: {error}")))
    }

    /// Undoes the swap of these programs, and says so in the `error` that made it necessary.
    async fn roll_back(
        &self,
        programs: &[Program],
        error: Error,
        recovers: impl Future<Output = Result<()>>,
    ) -> Error {
        if error.is_fenced() {
            return error;
        }
        let name = &self.host.name;
        let mut troubles = String::new();
        for program in programs {
            if let Err(other) = self.change(Change::PutBack(*program)).await {
                troubles += &format!("\n{program} could not be rolled back: {other}");
            }
        }
        if !troubles.is_empty() {
            return Error::Failed(format!("{error}{troubles}"));
        }
        Error::Failed(match recovers.await {
            Ok(()) => format!("{error}\n{name} was rolled back, and is healthy again"),
            Err(other) => format!("{error}\n{name} was rolled back, but is still not healthy: {other}"),
        })
    }

    /// The mark on the host goes last, so that a crash before that has all of this done again.
    async fn settle(&self, programs: &[Program]) -> Result<()> {
        let binaries: Vec<Program> = programs.iter().filter_map(|program| program.build()).collect();
        self.run.pin(&self.founded.founding, &binaries).await?;
        if !self.renews() {
            let proven = |status: &mut ClusterStatus| {
                status.proven_flags.retain(|it, _| !programs.contains(it));
                status.proven_settings.retain(|it, _| !programs.contains(it));
            };
            self.run.cluster.change_status(proven).await?;
        }
        self.run.note_versions(self.host, self.machine.as_ref()).await?;
        for program in programs {
            self.change(Change::Settle(*program)).await?;
        }
        Ok(())
    }
}
