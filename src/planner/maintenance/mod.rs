//! Plans the routine work on a built cluster's hosts.

mod patch;
mod service;
mod whole;
pub mod window;

use std::collections::{BTreeMap, BTreeSet};

use super::membership::quorum::Membership;
use super::simple_plan;
use crate::model::cluster::Cluster;
use crate::model::host::patching::PatchState;
use crate::model::ids::{EtcdClusterId, HostId};
use crate::model::plan::maintenance::{
    MaintainedHost, MaintenanceRequest, MaintenanceWork, Patch, Update, When,
};
use crate::model::plan::{Blocker, BlockerKind, ClusterRef, Plan, Work};
use crate::model::program::Program;
use crate::model::spec::{ClusterSpec, Group};

/// A host that the cluster has built on, as it is now.
#[derive(Clone, Debug)]
pub struct SeenHost {
    pub host: MaintainedHost,

    /// Or why it cannot be read.
    pub state: Result<HostState, String>,
}

#[derive(Clone, Debug, Default)]
pub struct HostState {
    pub patching: PatchState,
    pub running: BTreeSet<Program>,
    pub stopped: BTreeSet<Program>,
    pub lacks_data: bool,
}

pub struct Seen<'a> {
    pub cluster: &'a Cluster,
    pub cluster_id: EtcdClusterId,
    pub etcd: Membership,
    /// The members whose API server is ready.
    pub api_servers: BTreeSet<HostId>,
    /// Those that the request may concern.
    pub hosts: BTreeMap<HostId, SeenHost>,
    /// Hosts that run something and that no plan can reach, each with the reason.
    pub out_of_reach: BTreeMap<HostId, String>,
    pub is_lab: bool,
    /// The Nodes that plans have left cordoned, or `None` if they cannot be read.
    pub cordoned: Option<BTreeSet<String>>,
    /// Whether any of those was cordoned for a shutdown.
    pub is_cordoned_for_shutdown: bool,
    /// The group of each of its members and workers.
    pub actives: Vec<Group>,
    /// Whether the management API is the cluster's own.
    pub is_self_hosted: bool,
    /// That of the machine that plans.
    pub own_boot_id: Option<String>,
}

/// What a request comes to.
#[derive(Default)]
struct Decision {
    batches: Vec<Vec<HostId>>,
    left_out: BTreeSet<HostId>,
    warnings: Vec<String>,
}

/// A plan that was `approved` keeps its hosts and their order, although others may have come, or the leader changed.
pub fn plan(request: &MaintenanceRequest, seen: &Seen, approved: Option<&MaintenanceWork>) -> Plan {
    let decided = match request {
        MaintenanceRequest::Startup => Ok(whole::startup(seen)),
        MaintenanceRequest::Shutdown { power_off, waive_backup } => {
            whole::shutdown(seen, *power_off, *waive_backup, approved)
        }
        _ if let Some(blocker) = shut_down(seen.cluster) => Err(blocker),
        MaintenanceRequest::Patch(asked) => patch::decide(asked, seen, approved),
        MaintenanceRequest::Start { host, reason } => service::start(host, reason, seen),
        MaintenanceRequest::End { host } => service::end(host, seen),
    };
    let blockers = Vec::from_iter(decided.as_ref().err().cloned());
    let Decision { batches, left_out, mut warnings } = decided.unwrap_or_default();
    warnings.extend(seen.out_of_reach.iter().map(|(id, why)| format!("{} is left out: {why}", id.name)));
    let is_for_needed = matches!(request, MaintenanceRequest::Patch(patch) if patch.is_for_needed_reboots());
    let planned = |id: &HostId| {
        let SeenHost { host, state, .. } = seen.hosts.get(id)?;
        let boot = state.as_ref().ok().filter(|_| is_for_needed).map(|state| state.patching.boot_id.clone());
        Some((id.clone(), MaintainedHost { boot, ..host.clone() }))
    };
    let is_down = matches!(request, MaintenanceRequest::Shutdown { .. }) && seen.api_servers.is_empty();
    let work = MaintenanceWork {
        request: request.clone(),
        cluster_id: seen.cluster_id,
        voters: seen.etcd.report.quorum().voters,
        drains: !seen.is_lab && !is_down && seen.actives.len() > 1,
        hosts: batches.iter().flatten().filter_map(planned).collect(),
        batches,
        left_out,
        is_down,
    };
    warnings.extend(whole::left_on(&work));
    warnings.extend(own_machine(&work, seen));
    let approvals = seen.cluster.standing_spec().map_or(1, ClusterSpec::approvals);
    let work = Work::Maintenance { cluster: ClusterRef::of(seen.cluster), work: work.into() };
    simple_plan(work, approvals, blockers, warnings)
}

/// Any other plan would start services behind the record of the shutdown, which silences alerts.
pub fn shut_down(cluster: &Cluster) -> Option<Blocker> {
    let (name, shutdown) = (&cluster.id.name, cluster.status.shutdown.as_ref()?);
    let remedy = format!("Run `quorate startup {name}` first");
    Some(BlockerKind::ShutDown.blocks(format!("cluster {name} was shut down {shutdown}"), remedy))
}

fn own_machine(work: &MaintenanceWork, seen: &Seen) -> Option<String> {
    let is_own = |id: &HostId| {
        let state = seen.hosts.get(id).and_then(|host| host.state.as_ref().ok());
        state.is_some_and(|state| Some(&state.patching.boot_id) == seen.own_boot_id.as_ref())
    };
    let (id, host) = work.hosts.iter().find(|(id, _)| is_own(id))?;
    let what = match work.patch() {
        Some(Patch { update: Some(Update::Script(_)), .. }) => "no script runs on the engine's own machine",
        Some(patch) if patch.reboot != When::Never => "a reboot interrupts the plan",
        _ if work.powers_off(host) => "switching it off interrupts the plan",
        _ => return None,
    };
    Some(format!("{} is this machine, and {what}. Run the plan from another one", id.name))
}

impl Seen<'_> {
    fn is_in_maintenance(&self, host: &HostId) -> bool {
        self.cluster.status.maintenance.contains_key(&host.name)
    }

    fn leads(&self, host: &HostId) -> bool {
        self.etcd.report.member(host).is_some_and(|member| member.leader)
    }

    /// The followers by name, and then the leader.
    fn members_in_order<'h>(&self, hosts: impl Iterator<Item = (&'h HostId, &'h SeenHost)>) -> Vec<HostId> {
        let mut members =
            Vec::from_iter(hosts.filter(|(_, it)| it.host.is_member()).map(|(id, _)| id.clone()));
        members.sort_by_key(|host| self.leads(host));
        members
    }

    fn has_another_api_server(&self, host: &HostId) -> Result<(), Blocker> {
        if self.api_servers.iter().any(|other| other != host && !self.is_in_maintenance(other)) {
            return Ok(());
        }
        let detail = format!("without {}, no API server would be ready", host.name);
        Err(BlockerKind::QuorumAtRisk
            .blocks(detail, "See `quorate status`, and bring another one back first"))
    }
}
