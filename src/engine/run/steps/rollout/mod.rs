//! What the steps of a roll share: a fresh look at the host, the swap, and the way back.

mod control_plane;
mod members;
mod nodes;
mod reading;
mod verifying;
mod versions;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::host_prep::Preparer;
use super::{Steps, foreign};
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, Diagnoses, HostFile, Machine, Swap};
use crate::drivers::pki::{Holder, LEAF_LIFE};
use crate::drivers::wait::{self, NotYet, WaitError};
use crate::engine::Error;
use crate::engine::founded::Founded;
use crate::engine::observe::contact::installed_for;
use crate::engine::run::StepContext;
use crate::engine::run::context::unplanned;
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::run::hosts::PlanHosts;
use crate::engine::run::steps::ClusterHandle;
use crate::hostconf::desired::DesiredHostConfig;
use crate::model::etcd::founding::Founding;
use crate::model::host::installed::Installed;
use crate::model::host::machine::Facts;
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
    /// The decision with the plan's builds.
    target: Founding,
    facts: Facts,
    installed: Installed,
}

pub struct RolloutSteps {
    ctx: Arc<StepContext>,
    cluster: ClusterHandle,
    hosts: Arc<PlanHosts>,
    rollout: Rollout,
    spec: ClusterSpec,
    /// Set if it only renews certificates, to how long they last.
    renewal: Option<Duration>,
    /// The cluster's active hosts.
    nodes: Vec<HostId>,
    /// The workers that keep their old versions.
    left_out: BTreeSet<HostId>,
}

impl Steps for RolloutSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome, Error>> {
        Box::pin(async move {
            let Action::Rollout(step) = action else { return Err(foreign(action)) };
            match step {
                RolloutStep::Stage { host } => self.stage(host, notes).await,
                RolloutStep::RenewMember { host } => self.renew_member(host, notes).await,
                RolloutStep::Restart { host, program: Program::Etcd } => {
                    self.restart_follower(host, notes).await
                }
                RolloutStep::Restart { host, program } => self.restart_service(host, *program, notes).await,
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

    fn fence_hosts(&self) -> BoxFuture<'_, Result<(), Error>> {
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
            hosts: Arc::new(PlanHosts::of_rollout(cluster.clone(), &rollout)),
            cluster,
            rollout,
            spec: subject.spec.clone(),
            renewal: Some(valid_for.unwrap_or(LEAF_LIFE)),
            nodes: Vec::new(),
            left_out: BTreeSet::new(),
        }
    }

    /// It fails unless the host is still this cluster's.
    pub async fn prepare(&self, host: &HostId, prep: HostPrep, notes: &Notes) -> Result<Outcome, Error> {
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

    pub(super) fn host_rollout(&self, host: &HostId) -> Result<&HostRollout, Error> {
        self.rollout.hosts.get(host).ok_or_else(|| unplanned(host))
    }

    async fn context<'a>(&'a self, host: &'a HostId) -> Result<RolloutContext<'a>, Error> {
        let (founded, machine, _) = tokio::try_join!(
            self.cluster.founded_as_planned(),
            self.hosts.machine(host),
            self.cluster.claimed_host(host)
        )?;
        let (facts, installed) = tokio::try_join!(
            machine.survey(Access::ReadOnly),
            installed_for(machine.as_ref(), &self.spec.setup)
        )?;
        if facts.marked_for() != Some(&founded.founding.cluster_uid) {
            return Err(Error::Stale(format!("{} is no longer marked as this cluster's", host.name)));
        }
        let target = Founding { programs: self.rollout.programs.clone(), ..founded.founding.clone() };
        Ok(RolloutContext {
            run: self,
            host,
            work: self.host_rollout(host)?,
            machine,
            founded,
            target,
            facts,
            installed,
        })
    }
}

impl RolloutContext<'_> {
    fn desired_config(&self) -> DesiredHostConfig<'_> {
        let Self { host, facts, installed, .. } = self;
        let (spec, target) = (&self.run.spec, &self.work.target);
        DesiredHostConfig { founding: &self.target, spec, host, target, facts, installed }
    }

    fn renews(&self) -> bool {
        self.run.renewal.is_some()
    }

    /// What is still to do about a program that the plan rolls.
    fn causes(&self, program: Program) -> Vec<Cause> {
        let verifies = self.work.verifies && program == Program::KubeApiserver;
        match self.work.causes_of(program) {
            planned if (planned.is_empty() && !verifies) || self.renews() => planned.to_vec(),
            _ => drift::causes(&self.desired_config(), program),
        }
    }

    /// How long a certificate that is issued now is to last. None is issued for a host that would not take it.
    fn life(&self) -> Result<Duration, Error> {
        match preflight::cannot_certify(&self.host.name, &self.facts) {
            Some(fault) => Err(Error::Failed(fault.to_string())),
            None => Ok(self.run.renewal.unwrap_or(LEAF_LIFE)),
        }
    }

    fn fresh_credentials(&self, program: Program) -> Result<Vec<HostFile>, Error> {
        let (address, api_names) = (self.work.target.address, &self.desired_config().api_names());
        Ok(self
            .founded
            .keys
            .files_of(program, &Holder { name: &self.host.name, address, api_names, life: self.life()? })?)
    }

    /// A renewal leaves all but the `credentials` as it finds it.
    fn swap(&self, program: Program, credentials: Vec<HostFile>) -> Result<Swap, Error> {
        let mut swap =
            Swap { program, service: None, files: credentials, removes: Vec::new(), reloads: false };
        if !self.renews() {
            if let (Program::KubeApiserver, Some(Err(why))) =
                (program, self.desired_config().authentication())
            {
                return Err(Error::Failed(format!(
                    "the API server on {} could not start: {why}",
                    self.host.name
                )));
            }
            let service = self.desired_config().service(program).ok_or_else(|| unplanned(self.host))?;
            if service.build_path().is_some_and(|path| !self.facts.files.contains(path)) {
                return Err(Error::Stale(format!(
                    "{} has lost the build of {program} that was staged",
                    self.host.name
                )));
            }
            swap.service = Some(service);
            swap.files.extend(
                self.desired_config()
                    .files(program)
                    .into_iter()
                    .map(|(path, text)| HostFile::new(path, text)),
            );
        }
        Ok(swap)
    }

    async fn change(&self, change: Change) -> Result<(), Error> {
        Ok(self.machine.change(&self.run.cluster.host_fence().await?, change).await?)
    }

    /// Waits until a program that has just been started passes `check`, or keeps exiting.
    async fn await_healthy<F: Future<Output = Result<(), String>>>(
        &self,
        program: Program,
        notes: &Notes,
        check: impl Fn() -> F,
    ) -> Result<(), Error> {
        let diagnoses =
            Diagnoses::new(self.machine.as_ref(), program, self.machine.facts().await?.exits(program));
        let is_healthy = || async {
            match check().await {
                Err(symptom) => Err::<(), NotYet>(diagnoses.of(symptom).await),
                Ok(()) => Ok(()),
            }
        };
        let (what, say) = (format!("{program} on {}", self.host.name), |why: &str| {
            notes.say(format!("waiting for {program}: {why}"))
        });
        Ok(wait::until(&what, self.run.ctx.engine.timeout, say, is_healthy).await?)
    }

    /// One host that ails for some other reason must not leave the rest to expire.
    async fn accept_unhealthy(&self, programs: &[Program], error: &WaitError) -> Result<Outcome, Error> {
        self.settle(programs).await?;
        Ok(Outcome::Warned(format!("it has its new certificates, and is no healthier than before: {error}")))
    }

    /// Undoes the swap of these programs, and says so in the `error` that made it necessary.
    async fn roll_back(
        &self,
        programs: &[Program],
        error: Error,
        recovers: impl Future<Output = Result<(), Error>>,
    ) -> Error {
        if error.is_fenced() {
            return error;
        }
        let name = &self.host.name;
        let mut troubles = String::new();
        for program in programs {
            if let Err(other) = self.change(Change::PutBack(*program)).await {
                troubles += &format!("\n{program} could not be put back as it was: {other}");
            }
        }
        if !troubles.is_empty() {
            return Error::Failed(format!("{error}{troubles}"));
        }
        Error::Failed(match recovers.await {
            Ok(()) => format!("{error}\n{name} was put back as it was, and is healthy again"),
            Err(other) => {
                format!("{error}\n{name} was put back as it was, but is not healthy either: {other}")
            }
        })
    }

    /// The mark on the host goes last, so that a crash before that has all of this done again.
    async fn settle(&self, programs: &[Program]) -> Result<(), Error> {
        let builds: Vec<Program> = programs.iter().filter_map(|program| program.build()).collect();
        self.run.pin(&self.founded.founding, &builds).await?;
        if !self.renews() {
            self.run
                .cluster
                .change_status(|status| status.proven_flags.retain(|program, _| !programs.contains(program)))
                .await?;
        }
        self.run.note_versions(self.host, self.machine.as_ref()).await?;
        for program in programs {
            self.change(Change::Settle(*program)).await?;
        }
        Ok(())
    }
}
