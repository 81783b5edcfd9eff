//! Steps that get hosts ready, found a cluster on them, and make them nodes.

mod balancers;
mod control_plane;
mod founding;
mod nodes;
mod ports;
mod preparing;
mod probe;
mod provisioning;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;

pub use self::control_plane::member;
pub use self::probe::Probe;
pub use self::provisioning::{await_state, delete_user_data};
use super::host_prep::Preparer;
use crate::drivers::backup::OpenBackup;
use crate::engine::Result;
use crate::engine::run::{ClusterHandle, Notes, Outcome, PlanHosts, StepContext, unplanned};
use crate::model::cluster::ClusterPhase;
use crate::model::host::hardware::Hardware;
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::plan::build::{Build, HostWork};
use crate::model::plan::step::{BuildStep, HostStep};
use crate::model::plan::{ClusterWork, Placement};
use crate::model::program::Program;
use crate::model::spec::ClusterSpec;
use crate::model::spec::setup::Setup;

/// Changes of members and restores build hosts too, so their steps borrow this.
pub struct BuildSteps {
    pub(super) ctx: Arc<StepContext>,
    pub(super) cluster: ClusterHandle,
    pub(super) hosts: Arc<PlanHosts>,
    pub(super) work: Arc<ClusterWork>,
    pub(super) build: Build,
    backup: OnceCell<OpenBackup>,
    /// What each host's check found, until it is stored with the host's pin.
    hardware: Mutex<BTreeMap<HostId, Hardware>>,
}

impl BuildSteps {
    pub fn new(cluster: &ClusterHandle, hosts: &Arc<PlanHosts>, work: &Arc<ClusterWork>) -> Option<Self> {
        Some(Self {
            ctx: cluster.ctx.clone(),
            cluster: cluster.clone(),
            hosts: hosts.clone(),
            work: work.clone(),
            build: work.build()?.clone(),
            backup: OnceCell::new(),
            hardware: Mutex::default(),
        })
    }

    pub async fn ready_host(&self, step: &HostStep, notes: &Notes) -> Result<Outcome> {
        match step {
            HostStep::Provision { host } => self.provision(host, notes).await,
            HostStep::AwaitProvisioning { host } => self.await_provisioning(host, notes).await,
            HostStep::CheckHost { host } => self.check_host(host).await,
            HostStep::PinHost { host } => self.pin_host(host).await,
            HostStep::WriteFiles { host } => self.write_files(host).await,
            HostStep::FindBinaries => self.hosts.artifacts(notes).await.map(|_| Outcome::Done),
            HostStep::InstallBinaries { host } => self.install_programs(host, notes).await,
            HostStep::ResetForReuse { host } => self.reset_for_reuse(host).await,
            HostStep::Prepare { host, prep: HostPrep::Images } => self.load_images(host, notes).await,
            HostStep::Prepare { host, prep: HostPrep::Ports } => self.check_ports(host, notes).await,
            HostStep::Prepare { host, prep } => {
                let HostWork { preparation, architecture, .. } = self.host_work(host)?;
                let preparer = Preparer {
                    hosts: &self.hosts,
                    host,
                    role: self.place(host)?.role,
                    architecture: *architecture,
                    planned: preparation,
                    layout: self.build.layout.as_ref(),
                    setup: self.setup(),
                    binaries: &self.build.programs,
                };
                preparer.prepare(*prep, notes).await
            }
        }
    }

    pub async fn perform(&self, step: &BuildStep, notes: &Notes) -> Result<Outcome> {
        match step {
            BuildStep::StoreKeys => self.store_keys(notes).await,
            BuildStep::StoreFounding => self.store_founding().await,
            BuildStep::WriteCertificates { host } => self.write_certificates(host).await,
            BuildStep::MarkVolume { host } => self.mark_volume(host).await,
            BuildStep::Start { host, program: program @ (Program::Haproxy | Program::Keepalived) } => {
                self.start_balancer(host, *program, notes).await
            }
            BuildStep::Start { host, program } => self.start(host, *program, notes).await,
            BuildStep::AwaitQuorum => self.await_members(notes).await.map(|_| Outcome::Done),
            BuildStep::RecordIdentity => self.record_identity(notes).await,
            BuildStep::SealMember { host } => self.seal(host).await,
            BuildStep::GrantAdmin => self.grant_admin(notes).await,
            BuildStep::JoinNode { host } => self.join(host, notes).await,
            BuildStep::MarkNodes => {
                self.await_one_holder(notes).await?;
                self.mark_nodes(notes).await
            }
            BuildStep::RecordBuilt => {
                // Viewers can read only the published health. The cluster is built even if this fails.
                let cluster = self.cluster.read().await?;
                let _ = self.ctx.engine.controller().publish_health(&cluster).await;
                self.cluster.change_status(|status| status.phase = ClusterPhase::Built).await
            }
        }
    }

    fn setup(&self) -> &Setup {
        &self.work.subject.spec.setup
    }

    /// What a build starts services with. What no host has run yet is left to the rollout, which can roll it back.
    async fn proven_spec(&self) -> Result<ClusterSpec> {
        Ok(self.cluster.read().await?.status.as_run(&self.work.subject.spec))
    }

    fn place(&self, host: &HostId) -> Result<&Placement> {
        self.work.placements.iter().find(|place| place.host == *host).ok_or_else(|| unplanned(host))
    }

    pub fn host_work(&self, host: &HostId) -> Result<&HostWork> {
        self.build.hosts.get(host).ok_or_else(|| unplanned(host))
    }
}
