//! Reads what a patch, a host's maintenance, a shutdown or a startup rests on.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Observer;
use super::contact::PARALLEL_SURVEYS;
use crate::drivers::access::Access;
use crate::drivers::kube::{ApiError, Kind};
use crate::engine::{Error, Founded, Result, parallel};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::disagreement::DisagreementKind;
use crate::model::host::Host;
use crate::model::ids::{ClusterId, HostId};
use crate::model::plan::maintenance::{MaintainedHost, MaintenanceRequest, MaintenanceWork, Patch};
use crate::model::plan::rollout::HostTarget;
use crate::model::plan::{Inputs, Plan};
use crate::model::program::Program;
use crate::model::spec::window::Window;
use crate::model::spec::{Group, Role};
use crate::model::text::list;
use crate::parse::object;
use crate::planner::cluster::catch_up;
use crate::planner::maintenance::{self, HostState, Seen, SeenHost, window};
use crate::planner::power::Switchable;

/// `None` if this machine does not say.
pub fn own_boot_id() -> Option<String> {
    Some(std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

fn concerns(request: &MaintenanceRequest, host: &Host) -> bool {
    match request {
        MaintenanceRequest::Patch(Patch { selector, hosts, .. }) => {
            selector.matches(&host.labels) && (hosts.is_empty() || hosts.contains(&host.id.name))
        }
        MaintenanceRequest::Start { host: id, .. } | MaintenanceRequest::End { host: id } => host.id == *id,
        MaintenanceRequest::Shutdown { .. } | MaintenanceRequest::Startup => true,
    }
}

impl Observer<'_> {
    pub(super) async fn plan_maintenance(
        self,
        id: &ClusterId,
        request: &MaintenanceRequest,
        approved: Option<&MaintenanceWork>,
    ) -> Result<Plan> {
        let cluster = &self.engine.cluster(id).await?;
        let founded = &self.engine.require_founded(cluster).await?;
        let Some(identity) =
            founded.identity.as_ref().filter(|_| cluster.status.phase == ClusterPhase::Built)
        else {
            return Err(Error::Refused(format!("{0} is not fully built. See `quorate status {0}`", id.name)));
        };
        let (mut concerned, mut actives) = (Vec::new(), Vec::new());
        let claimed = self.engine.labelled_hosts(id).await?;
        let is_lost = |id: &&HostId| !claimed.get(*id).is_some_and(|host| cluster.holds(host));
        let names_hosts = match request {
            MaintenanceRequest::Patch(patch) => !patch.selector.is_empty() || !patch.hosts.is_empty(),
            other => matches!(other, MaintenanceRequest::Start { .. } | MaintenanceRequest::End { .. }),
        };
        let lost = founded
            .founding
            .members
            .iter()
            .map(|member| &member.host)
            .filter(is_lost)
            .filter(|_| !names_hosts);
        let mut out_of_reach =
            BTreeMap::from_iter(lost.map(|id| (id.clone(), "its host is gone or unclaimed".to_owned())));
        for host in claimed.values().filter(|host| cluster.holds(host)) {
            let Some(maintained) = self.maintained_host(cluster, founded, host)? else {
                if host.ssh_pin.is_some() && concerns(request, host) {
                    out_of_reach.insert(
                        host.id.clone(),
                        "its SSH key is not pinned. `quorate apply` pins it".to_owned(),
                    );
                }
                continue;
            };
            actives.extend((!maintained.standby).then(|| maintained.target.group()));
            concerned.extend(concerns(request, host).then_some((&host.id, maintained)));
        }
        if let (MaintenanceRequest::Patch(patch), None) = (request, approved) {
            check_choice(
                patch,
                id,
                &Vec::from_iter(
                    concerned.iter().map(|(id, _)| *id).chain(out_of_reach.keys()).map(|id| &id.name),
                ),
            )?;
        }
        let read = Vec::from_iter(concerned.into_iter().map(|(id, host)| async move {
            let state = self.host_state(id, &host.target).await.map_err(|error| error.to_string());
            (id.clone(), SeenHost { host, state })
        }));
        let (hosts, etcd, servers) = tokio::join!(
            parallel::all(PARALLEL_SURVEYS, read.into_iter()),
            self.read_membership(founded, &[]),
            founded.components(&[Program::KubeApiserver]),
        );
        let api_servers = BTreeSet::from_iter(servers?.into_iter().filter(|it| it.healthy).map(|it| it.host));
        let (serves, is_lab) = (!api_servers.is_empty(), founded.founding.layout.is_none());
        let nodes = if serves && !is_lab { founded.nodes().await } else { None };
        let stops = matches!(request, MaintenanceRequest::Shutdown { .. });
        let seen = Seen {
            cluster,
            cluster_id: identity.cluster_id,
            etcd: etcd?,
            api_servers,
            hosts: BTreeMap::from_iter(hosts),
            out_of_reach,
            is_cordoned_for_shutdown: nodes.iter().flatten().any(|node| node.cordoned_for_shutdown),
            is_lab,
            cordoned: nodes
                .map(|nodes| nodes.into_iter().filter(|it| it.left_cordoned).map(|it| it.name).collect()),
            actives,
            is_self_hosted: stops && serves && is_self_hosted(cluster, founded).await?,
            own_boot_id: own_boot_id(),
        };
        let mut plan = maintenance::plan(request, &seen, approved);
        // It would miss the hosts that have joined since.
        if seen.etcd.report.disagreements.iter().any(|found| found.kind == DisagreementKind::OutOfDate) {
            plan.block(catch_up::blocker(&id.name));
        }
        Ok(plan)
    }

    /// `None` for a claimed host that no plan has built on.
    pub(in crate::engine) fn maintained_host(
        self,
        cluster: &Cluster,
        founded: &Founded,
        host: &Host,
    ) -> Result<Option<MaintainedHost>> {
        let (member, in_lab) = (founded.founding.member(&host.id), self.lab_host(host)?);
        let pinned = || Some(host.pin().ok()??.address);
        let address =
            member.map(|it| it.address).or(in_lab.as_ref().map(|it| it.identity.address)).or_else(pinned);
        let (Some(address), Some(group)) = (address, member.map(|_| Group::CONTROL_PLANE).or(host.group()))
        else {
            return Ok(None);
        };
        let switchable = Switchable {
            host: host.clone(),
            settings: Default::default(),
            in_lab: in_lab.is_some(),
            cluster: None,
        };
        Ok(Some(MaintainedHost {
            // A control plane that is no member runs nothing, whatever its label says.
            standby: member.is_none() && (host.is_standby() || group.role == Role::ControlPlane),
            target: cluster.target(host, address, group),
            power: switchable.route().ok(),
            boot: None,
        }))
    }

    async fn host_state(self, id: &HostId, target: &HostTarget) -> Result<HostState> {
        let machine = self.engine.machine(id, &target.host_uid, target.address).await?;
        let (patching, facts) = tokio::try_join!(machine.patch_state(), machine.facts())?;
        let (running, stopped) = facts.services.keys().partition(|program| facts.is_running(**program));
        Ok(HostState { patching, running, stopped, lacks_data: facts.lacks_data() })
    }

    /// The maintenance window that this work waits for. A plan that applies a spec goes by the window in that.
    pub async fn window(self, inputs: &Inputs) -> Result<Option<Window>> {
        if !window::can_wait(inputs, Timestamp::now()) {
            return Ok(None);
        }
        if let Some(work) = inputs.cluster_work() {
            return Ok(work.subject.spec.maintenance_window.clone());
        }
        let found = self.api.cluster(super::cluster_of(&inputs.subject())?).await?;
        Ok(found.and_then(|found| found.cluster.standing_spec()?.maintenance_window.clone()))
    }
}

/// A slip in a name or a selector must not pass for a cluster with nothing to patch.
fn check_choice(patch: &Patch, cluster: &ClusterId, found: &[&String]) -> Result<()> {
    let unknown = list(patch.hosts.iter().filter(|name| !found.contains(name)));
    let matching =
        if patch.selector.is_empty() { String::new() } else { format!(" that matches {}", patch.selector) };
    if unknown.is_empty() && !found.is_empty() {
        return Ok(());
    }
    let host = format!("host {unknown}");
    Err(Error::BadInput(format!(
        "cluster {} has built on no {}{matching}. `quorate hosts` lists its hosts",
        cluster.name,
        host.trim_end()
    )))
}

/// Whether the cluster's own API has the very object that describes it.
async fn is_self_hosted(cluster: &Cluster, founded: &Founded) -> Result<bool> {
    let server = founded.api_server(Access::ReadOnly).await.map_err(Error::Failed)?;
    match server.api.get(Kind::CLUSTER, &cluster.id.namespace, &cluster.id.name).await {
        Err(ApiError::MissingKind { .. }) => Ok(false),
        found => Ok(found?.is_some_and(|object| object::uid(&object) == cluster.uid)),
    }
}
