//! What the steps of routine work on hosts share.

mod leaving;
mod patching;
mod returning;
mod whole;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::backup::back_up_or_warn;
use super::power::PowerSteps;
use super::{Steps, unexpected_step};
use crate::drivers::deadline;
use crate::drivers::machine::{Change, Machine};
use crate::drivers::workload::Cordon;
use crate::engine::backups::Order;
use crate::engine::run::cluster::ClusterHandle;
use crate::engine::run::context::{StepContext, unplanned};
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::{Error, Result, on_conflict};
use crate::model::backup::Occasion;
use crate::model::cluster::{ClusterStatus, OutOfService};
use crate::model::host::power::{PowerAction, PowerRequest, PowerWork};
use crate::model::ids::HostId;
use crate::model::plan::ClusterRef;
use crate::model::plan::maintenance::{MaintainedHost, MaintenanceRequest, MaintenanceWork, Patch};
use crate::model::plan::step::{Action, BackupStep, MaintenanceStep};
use crate::model::program::Program;
use crate::model::text::took;

/// Servers take many minutes to boot, and so do some pods. These waits get this many step timeouts.
const PATIENCE: u32 = 5;
/// A failure is reported even if its node cannot be told of it.
const TO_EXPLAIN: Duration = Duration::from_secs(10);
const LOOK_FOR_HALTS: Duration = Duration::from_secs(2);

pub struct MaintenanceSteps {
    ctx: Arc<StepContext>,
    cluster: ClusterHandle,
    reference: ClusterRef,
    hosts: BTreeMap<HostId, MaintainedHost>,
    cordon: Cordon,
    /// Whether the plan was approved as one that takes the API down.
    is_disruptive: bool,
    /// `None` in a power plan, which borrows the steps that drain a node and bring it back.
    work: Option<MaintenanceWork>,
}

impl Steps for MaintenanceSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let host = action.info().host;
            if let Some(host) = host
                && let Some(outcome) = self.has_changed(host).await?
            {
                return Ok(outcome);
            }
            let result = self.dispatch(action, notes).await;
            if let (Some(host), Err(error)) = (host, &result) {
                let _ = timeout(deadline::of(TO_EXPLAIN), self.explain(host, error, notes)).await;
            }
            result
        })
    }
}

impl MaintenanceSteps {
    pub fn new(ctx: Arc<StepContext>, reference: ClusterRef, work: MaintenanceWork) -> Self {
        let cordon = match work.request {
            MaintenanceRequest::Patch(_) => Cordon::Plan,
            MaintenanceRequest::Start { .. } | MaintenanceRequest::End { .. } => Cordon::Maintenance,
            MaintenanceRequest::Shutdown { .. } | MaintenanceRequest::Startup => Cordon::Shutdown,
        };
        let cluster = ClusterHandle::of_ref(ctx.clone(), reference.clone()).with_etcd(Some(work.cluster_id));
        let (hosts, is_disruptive) = (work.hosts.clone(), work.is_disruptive());
        Self { ctx, cluster, reference, hosts, cordon, is_disruptive, work: Some(work) }
    }

    /// `None` unless the power plan drains or uncordons a node.
    pub fn of_power(PowerSteps { ctx, cluster, work, .. }: &PowerSteps) -> Option<Self> {
        let (reference, node) = (cluster.clone()?, work.node.as_ref()?);
        Some(Self {
            ctx: ctx.clone(),
            cluster: ClusterHandle::of_ref(ctx.clone(), reference.clone()).with_etcd(Some(node.cluster_id)),
            reference,
            hosts: [(work.request.host.clone(), node.host.clone())].into(),
            cordon: Cordon::Power,
            is_disruptive: work.disruptive,
            work: None,
        })
    }

    async fn dispatch(&self, action: &Action, notes: &Notes) -> Result<Outcome> {
        use MaintenanceStep::*;
        let step = match (action, self.request()) {
            (Action::Maintenance(step), _) => step,
            (
                Action::Backup(BackupStep::BackUpFirst),
                Some(MaintenanceRequest::Shutdown { waive_backup, .. }),
            ) => {
                return back_up_or_warn(
                    &self.cluster,
                    Order::new(Occasion::BeforeChange),
                    !waive_backup,
                    notes,
                )
                .await;
            }
            _ => return Err(unexpected_step(action)),
        };
        match step {
            BeginBatch { batch } => self.begin_batch(*batch).await,
            Pause { batch: _ } => self.pause(notes).await,
            HandOverDuties { host } => self.hand_over(host, notes).await,
            Evict { host } => self.evict(host, notes).await,
            Update { host } => self.update(host, notes).await,
            RebootHost { host } => self.reboot(host, notes).await,
            StartServices { host } => self.start_services(host, notes).await,
            AwaitHealthy { host } => self.await_healthy(host, notes).await,
            Uncordon { host } => self.uncordon(host, notes).await,
            AwaitWorkloads { host } => self.await_workloads(host, notes).await,
            RecordMaintenance | RecordShutdown => {
                // The drain may have taken long, and the record says that the host can be switched off.
                if let Some(MaintenanceRequest::Start { host, .. }) = self.request()
                    && self.planned(host)?.is_member()
                {
                    self.hand_over(host, notes).await?;
                }
                self.record().await
            }
            StopWorkloads => self.stop_workloads(notes).await,
            StopNode { host } => self.stop_node(host).await,
            StopControlPlane { host } => self.stop_control_plane(host).await,
            StopMember { host } => self.stop(host, &[Program::Etcd]).await,
            SwitchOff { host } => self.switch_off(host, notes).await,
            SwitchOn { host } => self.switch_on(host, notes).await,
            AwaitApi => self.await_api(notes).await,
            UncordonAll => self.uncordon_all(notes).await,
        }
    }

    fn request(&self) -> Option<&MaintenanceRequest> {
        self.work.as_ref().map(|work| &work.request)
    }

    fn patch(&self) -> Option<&Patch> {
        self.work.as_ref()?.patch()
    }

    fn planned(&self, host: &HostId) -> Result<&MaintainedHost> {
        self.hosts.get(host).ok_or_else(|| unplanned(host))
    }

    fn patience(&self) -> Duration {
        self.ctx.engine.timeout * PATIENCE
    }

    async fn machine(&self, host: &HostId) -> Result<Arc<dyn Machine>> {
        let target = &self.planned(host)?.target;
        self.ctx.engine.machine(host, &target.host_uid, target.address).await
    }

    async fn change(&self, host: &HostId, change: Change) -> Result<()> {
        Ok(self.machine(host).await?.change(&self.cluster.host_fence().await?, change).await?)
    }

    /// Other plans may run while a patch has failed or waits for its window. It passes over the hosts that they have
    /// changed. Any other plan is stale if its host is no longer the cluster's.
    async fn has_changed(&self, id: &HostId) -> Result<Option<Outcome>> {
        let (planned, cluster) = (self.planned(id)?, self.cluster.read().await?);
        let claimed = on_conflict(|| self.ctx.host_if(id, |host| cluster.holds(host))).await?;
        let host = claimed.map(|(_, host)| host).filter(|host| host.uid == planned.target.host_uid);
        let Some(patch) = self.patch() else {
            return host
                .map(|_| None)
                .ok_or_else(|| Error::Stale(format!("{} no longer belongs to this cluster", id.name)));
        };
        if let Some(blocker) = crate::planner::maintenance::shut_down(&cluster) {
            return Err(blocker.into());
        }
        let Some(host) = host else { return Ok(Some(Outcome::Skipped("it has left the cluster"))) };
        let now = self.ctx.observer().maintained_host(
            &cluster,
            &self.cluster.founded_as_planned().await?,
            &host,
        )?;
        let part = |host: &MaintainedHost| (host.target.role, host.standby, host.target.address);
        let why = if now.as_ref().map(part) != Some(part(planned)) {
            "its role or its address has changed"
        } else if cluster.status.maintenance.contains_key(&id.name) && !patch.hosts.contains(&id.name) {
            "it is in maintenance now"
        } else {
            return Ok(None);
        };
        Ok(Some(Outcome::Warned(format!("it is skipped, because {why}"))))
    }

    async fn explain(&self, host: &HostId, error: &Error, notes: &Notes) -> Result<()> {
        if error.is_fenced() || self.planned(host)?.standby || self.cordon == Cordon::Shutdown {
            return Ok(());
        }
        let cause = error.cause();
        let reason =
            format!("plan {} failed: {}", self.ctx.plan.name, cause.lines().next().unwrap_or_default());
        let server = self.cluster.api_server(notes).await?;
        on_conflict(|| async { Ok(server.explain_cordon(&host.name, &reason).await?) }).await
    }

    /// Someone who pauses or cancels the plan does not have to wait for this.
    async fn pause(&self, notes: &Notes) -> Result<Outcome> {
        let length = self.patch().and_then(|patch| patch.pause).unwrap_or_default();
        notes.say(format!("for {}", took(length.try_into().unwrap_or_default())));
        let is_halted = async {
            while !self.ctx.record().await.is_ok_and(|record| record.halt().is_some()) {
                sleep(LOOK_FOR_HALTS).await;
            }
        };
        Ok(timeout(length, is_halted)
            .await
            .map_or(Outcome::Done, |()| Outcome::Skipped("the plan is stopping")))
    }

    async fn record(&self) -> Result<Outcome> {
        let by = self.ctx.record().await?.spec.proposer;
        let noted =
            |reason: &str| OutOfService { by: by.clone(), since: Timestamp::now(), reason: reason.into() };
        let change = |status: &mut ClusterStatus| match self.request() {
            Some(MaintenanceRequest::Start { host, reason }) => {
                let known = status.maintenance.entry(host.name.clone()).or_insert_with(|| noted(reason));
                if !reason.is_empty() && known.reason != *reason {
                    *known = OutOfService { since: known.since, ..noted(reason) };
                }
            }
            Some(MaintenanceRequest::End { host }) => _ = status.maintenance.remove(&host.name),
            Some(MaintenanceRequest::Shutdown { .. }) => _ = status.shutdown.get_or_insert_with(|| noted("")),
            Some(MaintenanceRequest::Startup) => status.shutdown = None,
            Some(MaintenanceRequest::Patch(_)) | None => {}
        };
        self.cluster.change_status(change).await
    }

    /// The steps of a power plan for one host, through the BMC that was approved.
    async fn power(&self, host: &HostId, action: PowerAction, hard: bool) -> Result<PowerSteps> {
        let (planned, (seen, _)) = (self.planned(host)?, self.ctx.observer().switchable(host).await?);
        let work = PowerWork {
            request: PowerRequest { host: host.clone(), action, hard, drains: false },
            host_uid: planned.target.host_uid.clone(),
            holder: seen.holder(),
            route: planned.power.clone(),
            certificate: None,
            voters: None,
            disruptive: self.is_disruptive,
            needed: true,
            node: None,
        };
        let (ctx, cluster) = (self.ctx.clone(), Some(self.reference.clone()));
        Ok(PowerSteps { ctx, cluster, work, keeps_quorum: self.cordon != Cordon::Shutdown })
    }
}
