//! What each step does. Nearly all ask the world first whether it is already done, and the rest ask the journal.

mod backup;
mod balancers;
mod catch_up;
mod claims;
mod components;
mod etcd;
pub mod etcd_maintenance;
mod flags;
mod founding;
pub mod host_prep;
mod hosts;
mod leaving;
mod members;
mod nodes;
mod ports;
mod power;
mod preparing;
mod provisioning;
pub mod quarantine;
mod restoring;
pub mod rollout;
mod subject;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::{Mutex, OnceCell};

use self::components::Installation;
use self::flags::FlagChecks;
use self::preparing::PlanArtifacts;
use super::executor::{Notes, Outcome};
use crate::drivers::access::Fence;
use crate::drivers::backup::OpenBackup;
use crate::drivers::kube::Api;
use crate::drivers::machine::{Change, Machine};
use crate::engine::{Engine, Error};
use crate::interop::sip::Readiness;
use crate::model::cluster::ClusterPhase;
use crate::model::ids::{ClusterId, HostId, PlanId, Uid};
use crate::model::plan::build::{Build, HostWork};
use crate::model::plan::step::{Action, StepId};
use crate::model::plan::{Inputs, Placement};
use crate::model::program::Program;
use crate::model::spec::Role;
use crate::model::spec::setup::Setup;

/// What the steps of one run share.
pub struct Run {
    engine: Engine,
    fence: Fence,
    plan: PlanId,
    inputs: Inputs,
    /// The steps that earlier attempts finished, each with its warning if it had one.
    settled: BTreeMap<StepId, Option<String>>,
    /// The members whose defragmentation waits until the others are done.
    put_off: Mutex<Vec<HostId>>,
    artifacts: OnceCell<PlanArtifacts>,
    flag_checks: OnceCell<FlagChecks>,
    backup: OnceCell<OpenBackup>,
    installation: OnceCell<Installation>,
}

impl Run {
    pub fn new(
        engine: Engine,
        fence: Fence,
        plan: PlanId,
        inputs: Inputs,
        settled: BTreeMap<StepId, Option<String>>,
    ) -> Self {
        Self {
            engine,
            fence,
            plan,
            inputs,
            settled,
            put_off: Mutex::default(),
            artifacts: OnceCell::new(),
            flag_checks: OnceCell::new(),
            backup: OnceCell::new(),
            installation: OnceCell::new(),
        }
    }

    pub async fn perform(self: Arc<Self>, action: Action, notes: Notes) -> Result<Outcome, Error> {
        if let Some(warning) = self.settled.get(&action.id()).filter(|_| action.is_done_once()) {
            return Ok(warning
                .clone()
                .map_or(Outcome::Skipped("an earlier attempt did that"), Outcome::Warned));
        }
        // The call may have taken effect, so it is the whole step that is tried again, as a resumed plan would.
        match Box::pin(self.attempt(&action, notes.clone())).await {
            Err(error) if error.is_slow() => {
                notes.say(format!("trying again: {error}"));
                Box::pin(self.attempt(&action, notes)).await
            }
            settled => settled,
        }
    }

    async fn attempt(&self, action: &Action, notes: Notes) -> Result<Outcome, Error> {
        // These are the steps of a roll that stop something, and they come after every upload.
        if matches!(
            action,
            Action::Roll { .. }
                | Action::RollLeader
                | Action::RollNode { .. }
                | Action::VerifyKubelets { .. }
        ) {
            self.check_flags(None).await?;
        }
        match action {
            Action::RecordSpec => {
                let outcome = self.record_spec().await?;
                self.drop_payloads().await.map(|()| outcome)
            }
            Action::CatchUp => self.catch_up().await,
            Action::ClaimHosts => {
                self.reported(Readiness::UnableToApplyLabels, self.claim_hosts(&notes).await).await
            }
            Action::ReassignHosts => self.reassign_hosts().await,
            Action::ReleaseHosts => {
                self.reported(Readiness::UnableToDecommission, self.release_hosts().await).await
            }
            Action::RemoveFinalizer => {
                self.drop_payloads().await?;
                self.remove_finalizer().await
            }
            Action::ReportReady => self.report_ready().await,
            Action::CheckHost { host } => self.check_host(host).await,
            Action::Provision { host } => self.provision(host).await,
            Action::AwaitProvisioning { host } => self.await_provisioning(host, &notes).await,
            Action::PinHost { host } => self.pin_host(host).await,
            Action::Prepare { host, prep } => self.prepare(host, *prep, &notes).await,
            Action::FindPrograms => self.artifacts(&notes).await.map(|_| Outcome::Done),
            Action::StoreKeys => self.store_keys(&notes).await,
            Action::StoreFounding => self.store_founding().await,
            Action::InstallPrograms { host } => {
                let outcome = self.install_programs(host, &notes).await?;
                self.check_flags(Some(host)).await.map(|()| outcome)
            }
            Action::WriteCertificates { host } => self.write_certificates(host).await,
            Action::MarkVolume { host } => self.mark_volume(host).await,
            Action::Start { host, program: program @ (Program::Haproxy | Program::Keepalived) } => {
                self.start_balancer(host, *program, &notes).await
            }
            Action::Start { host, program } => self.start(host, *program, &notes).await,
            Action::AwaitQuorum => self.await_members(&notes).await.map(|_| Outcome::Done),
            Action::RecordIdentity => self.record_identity(&notes).await,
            Action::SealMember { host } => self.seal(host).await,
            Action::Backup => self.back_up_as_asked(&notes).await,
            Action::PowerOff { .. } => self.power_off(&notes).await,
            Action::PowerOn { .. } => self.power_on(&notes).await,
            Action::StoreLogDecision => self.engine.store_log_decision(&self.inputs).await,
            Action::WriteLogConfig => self.engine.write_log_config(&self.inputs).await,
            Action::GrantAdmin => self.grant_admin(&notes).await,
            Action::Component { component, stage } => {
                self.reported(Readiness::InfraServiceFailure, self.component(component, *stage, &notes).await)
                    .await
            }
            Action::RecordSet => self.record_set().await,
            Action::DeleteSet => self.delete_set().await,
            Action::JoinNode { host } => self.join(host, &notes).await,
            Action::MarkNodes => {
                self.await_one_holder(&notes).await?;
                self.mark_nodes(&notes).await
            }
            Action::DeleteCluster => self.delete_cluster().await,
            Action::Drain { host } => self.drain(host, &notes).await,
            Action::ResetHost { host } => {
                self.refuse_if_voter(host, &notes).await?;
                self.reset(host).await
            }
            Action::DeleteNode { host } => self.delete_node(host, &notes).await,
            Action::Deprovision { host } => self.deprovision(host, &notes).await,
            Action::Clear { host } => {
                self.refuse_if_voter(host, &notes).await?;
                self.clear(host).await
            }
            Action::BackUpFirst => self.back_up_first(&notes).await,
            Action::RemoveStrays => self.remove_strays(&notes).await,
            Action::Withdraw { host } => self.withdraw(host, &notes).await,
            Action::HandOver { host } => self.hand_over(host, &notes).await,
            Action::RemoveMember { host } => self.remove_member(host, &notes).await,
            Action::AddLearner { host } => self.add_learner(host, &notes).await,
            Action::Promote { host } => self.promote(host, &notes).await,
            Action::Introduce { host } | Action::Forget { host } => self.follow_members(host).await,
            Action::Retire { host } => self.retire(host, &notes).await,
            Action::Free { host } => self.free(host).await,
            Action::Compact => self.compact(&notes).await,
            Action::Defragment { host } => self.defragment_follower(host, &notes).await,
            Action::DefragmentLeader => self.defragment_leader(&notes).await,
            Action::Disarm => self.disarm(&notes).await,
            Action::PublishHealth => {
                Ok(match self.engine.publish_health(&self.subject().await?.cluster, &mut None).await {
                    Ok(()) => Outcome::Done,
                    Err(error) => Outcome::Warned(error.to_string()),
                })
            }
            Action::VerifyBackup => self.opened_backup(&notes).await.map(|_| Outcome::Done),
            Action::ConfirmLoss => self.confirm_loss().await,
            Action::StageData { host } => self.stage_data(host, &notes).await,
            Action::StopServing { host } => {
                self.confirm_loss().await?;
                self.stop_serving(host).await
            }
            Action::StopEtcd { host } => self.change(host, Change::RemoveServices(vec![Program::Etcd])).await,
            Action::RaiseIncarnation => self.raise_incarnation().await,
            Action::SwapData { host } => self.swap_data(host).await,
            Action::PruneNodes => self.prune_nodes(&notes).await,
            Action::RestartNode { host } => self.restart_node(host).await,
            Action::Stage { host } => self.stage(host, &notes).await,
            Action::RenewMember { host } => self.renew_member(host, &notes).await,
            Action::Roll { host, program: Program::Etcd } => self.roll_follower(host, &notes).await,
            Action::RollLeader => self.roll_leader(&notes).await,
            Action::Roll { host, program } => self.roll_program(host, *program, &notes).await,
            Action::RollNode { host } => self.roll_node(host, &notes).await,
            Action::EndBatch { .. } => Ok(Outcome::Done),
            Action::CheckKubelets => self.check_kubelets(&notes).await,
            Action::VerifyKubelets { host } => self.roll_program(host, Program::KubeApiserver, &notes).await,
            Action::RecordRoll => self.record_roll(&notes).await,
            Action::RetireSecrets => self.retire_secrets().await,
            Action::RecordBuilt => {
                // So that a viewer has something to go by. The cluster is built whether or not this works.
                let _ = self.engine.publish_health(&self.subject().await?.cluster, &mut None).await;
                self.change_status(|status| status.phase = ClusterPhase::Built).await
            }
        }
    }

    /// Shuts every earlier engine out of the control-plane hosts, even those that will need no change.
    pub async fn fence_hosts(&self) -> Result<(), Error> {
        if self.inputs.build.is_none() && self.inputs.rollout.is_none() {
            return Ok(());
        }
        // A repair does not wait for hosts that it has no work for. Each is fenced as it is first changed.
        let is_idle = |place: &Placement| self.inputs.intent.is_repair() && self.work(&place.host).is_err();
        let places =
            self.inputs.placements.iter().filter(|place| place.role == Role::ControlPlane && !is_idle(place));
        let rolled = self
            .inputs
            .rollout
            .iter()
            .flat_map(|rollout| rollout.hosts_that(|work| work.target.role == Role::ControlPlane));
        let hosts: BTreeSet<&HostId> = places.map(|place| &place.host).chain(rolled).collect();
        let raise = async |host: &HostId| {
            // A host that is not yet claimed may go to another cluster, and one that is not pinned has no work on it.
            self.held_host(host).await.ok()?;
            let (uid, address) = self.whereabouts(host).ok()?;
            let machine = self.engine.installed(host, uid, address).await.ok()?;
            machine.change(&self.host_fence().await.ok()?, Change::RaiseFence).await.err()
        };
        // Any other trouble with a host is for that host's own steps to report.
        let refusals = join_all(hosts.into_iter().map(raise).collect::<Vec<_>>()).await.into_iter().flatten();
        refusals.map(Error::from).find(Error::is_fenced).map_or(Ok(()), Err)
    }

    /// Hosts file epochs by the cluster's UID, so that a later cluster of the same name starts afresh.
    async fn host_fence(&self) -> Result<Fence, Error> {
        let uid = match &self.inputs.subject.uid {
            Some(uid) => uid.clone(),
            None => self.uid().await?,
        };
        Ok(self.fence.owned_by(uid.0))
    }

    async fn change(&self, host: &HostId, change: Change) -> Result<Outcome, Error> {
        self.machine(host).await?.change(&self.host_fence().await?, change).await?;
        Ok(Outcome::Done)
    }

    fn api(&self) -> &Api {
        &self.engine.api
    }

    fn cluster(&self) -> &ClusterId {
        &self.inputs.subject.cluster
    }

    fn build(&self) -> Result<&Build, Error> {
        self.inputs.build.as_ref().ok_or_else(|| Error::Refused("this plan builds nothing".into()))
    }

    fn setup(&self) -> &Setup {
        &self.inputs.subject.spec.setup
    }

    /// What a build starts programs with. A flag that no host has run yet is left to the roll, which can take it back.
    async fn proven_setup(&self) -> Result<Setup, Error> {
        let mut setup = self.setup().clone();
        setup.extra_flags.extend(self.subject().await?.cluster.status.proven_flags);
        Ok(setup)
    }

    fn place(&self, host: &HostId) -> Result<&Placement, Error> {
        self.inputs.placements.iter().find(|place| place.host == *host).ok_or_else(|| unplanned(host))
    }

    fn work(&self, host: &HostId) -> Result<&HostWork, Error> {
        self.build()?.hosts.get(host).ok_or_else(|| unplanned(host))
    }

    fn whereabouts(&self, host: &HostId) -> Result<(&Uid, IpAddr), Error> {
        self.inputs.whereabouts(host).ok_or_else(|| unplanned(host))
    }

    /// With the key that was approved, or else the one that is pinned.
    async fn machine(&self, host: &HostId) -> Result<Arc<dyn Machine>, Error> {
        let (reach, (uid, address)) = match (self.work(host), self.inputs.teardown.get(host)) {
            (Ok(work), _) => (&work.reach, self.whereabouts(host)?),
            (_, Some(teardown)) => {
                (&teardown.reach, (&teardown.host_uid, teardown.address.ok_or_else(|| unplanned(host))?))
            }
            (Err(_), None) => (&None, self.whereabouts(host)?),
        };
        match reach.as_ref().filter(|reach| reach.host_key.is_some() && !reach.address.is_loopback()) {
            Some(reach) => Ok(self.engine.connector.over_ssh(host, reach)),
            None => self.engine.installed(host, uid, address).await,
        }
    }
}

fn unplanned(host: &HostId) -> Error {
    Error::Refused(format!("this plan has no work for {}", host.name))
}
