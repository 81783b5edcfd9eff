//! The certificates on a cluster's hosts, and the plan that renews them all.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::certificates::{CertReport, CertStatus, Certificate};
use crate::model::cluster::Cluster;
use crate::model::etcd::founding::Founding;
use crate::model::host::installed::{Installed, KUBELET_CLIENT, KUBELET_PORT, LEAVES, Leaf, issued_with};
use crate::model::host::machine::Facts;
use crate::model::ids::{EtcdClusterId, HostId};
use crate::model::plan::rollout::{BatchSizes, Cause, HostRollout, HostTarget, Rollout};
use crate::model::plan::{BlockerKind, ClusterSubject, Plan, Work};
use crate::model::program::Program;
use crate::model::spec::{ClusterSpec, Role};
use crate::planner::{rollout, simple_plan};

/// What was read on a host that the cluster runs on.
pub struct HostCerts {
    pub target: HostTarget,
    pub facts: Facts,
    pub installed: Installed,
    /// By port. It is empty unless that was asked for.
    pub served: BTreeMap<u16, Result<Certificate, String>>,
}

pub type CertsByHost = BTreeMap<HostId, Result<HostCerts, String>>;

impl HostCerts {
    /// A member should have those of the control plane even while a service is gone.
    pub fn leaves(&self) -> impl Iterator<Item = &'static Leaf> {
        let serving = self.installed.kubelet_serving();
        let in_use =
            LEAVES.iter().filter(move |leaf| leaf.port != Some(KUBELET_PORT) || leaf.path == serving);
        in_use.filter(|leaf| {
            self.facts.services.contains_key(&leaf.program)
                || (self.target.role == Role::ControlPlane && Program::CONTROL_PLANE.contains(&leaf.program))
        })
    }
}

pub fn cert_report(
    cas: Vec<(&str, Option<Certificate>)>,
    by_host: &CertsByHost,
    now: Timestamp,
) -> CertReport {
    let ca = |(file, on_disk): (&str, _)| CertStatus {
        host: None,
        program: None,
        file: file.to_owned(),
        on_disk,
        served: None,
        edited: false,
    };
    let certs = cas.into_iter().map(ca).collect();
    let mut cert_report = CertReport { certs, unread: BTreeMap::new(), taken_at: now };
    for (host, found) in by_host {
        match found {
            Ok(found) => cert_report.certs.extend(found.leaves().map(|leaf| CertStatus {
                host: Some(host.clone()),
                program: Some(leaf.program),
                file: leaf.path.to_owned(),
                on_disk: found.installed.certificates.get(leaf.path).cloned(),
                served: leaf.port.and_then(|port| found.served.get(&port).cloned()),
                edited: found.installed.edited(issued_with(leaf.path)).contains(&leaf.path),
            })),
            Err(why) => drop(cert_report.unread.insert(host.clone(), why.clone())),
        }
    }
    cert_report
}

/// It asks nothing of etcd or the API, since it must work when neither can be talked to.
pub fn plan(
    cluster: &Cluster,
    spec: &ClusterSpec,
    (founding, cluster_id): (&Founding, EtcdClusterId),
    by_host: &CertsByHost,
    valid_for: Option<Duration>,
) -> Plan {
    let work = |found: &HostCerts| {
        let renewal = |program: Program| {
            // The script that keeps the routes logs in as kube-proxy.
            let owner = if program == Program::PodRoutes { Program::KubeProxy } else { program };
            let own = || found.leaves().filter(|leaf| leaf.program == owner && leaf.path != KUBELET_CLIENT);
            let until =
                own().filter_map(|leaf| Some(found.installed.certificates.get(leaf.path)?.not_after)).min();
            own().next().map(|_| (program, vec![Cause::Renewal { until }]))
        };
        let causes = found.facts.services.keys().copied().filter_map(renewal).collect();
        HostRollout::new(found.target.clone(), found.facts.architecture(), causes)
    };
    let seen = by_host.iter().filter_map(|(host, found)| Some((host.clone(), work(found.as_ref().ok()?))));
    let hosts: BTreeMap<HostId, HostRollout> = seen.filter(|(_, work)| !work.causes.is_empty()).collect();
    let rollout = Rollout {
        forfeits: Vec::new(),
        runtimes: Default::default(),
        cluster_id,
        programs: founding.programs.clone(),
        upgrades: Vec::new(),
        voters: founding.members.len(),
        sizes: BatchSizes::of(spec, hosts.values().map(|work| work.target.group())),
        hosts,
    };
    let unread = by_host.iter().filter_map(|(host, found)| Some((host, found.as_ref().err()?)));
    let warnings = unread
        .map(|(host, why)| format!("{} is left out, so renew again once it can be read: {why}", host.name));
    let warnings = warnings.chain(rollout::lone_api_server(&rollout)).collect();
    let mut blockers = Vec::from_iter(crate::planner::maintenance::shut_down(cluster));
    if rollout.control_planes().is_empty() {
        let remedy = "Bring one back, or fix SSH access to it";
        blockers.push(BlockerKind::HostUnreachable.blocks("no control plane could be read", remedy));
    }
    let subject = ClusterSubject { generation: 0, ..ClusterSubject::stored(cluster, spec.clone()) };
    let work = Work::Renewal { subject, valid_for, rollout: blockers.is_empty().then_some(rollout) };
    simple_plan(work, spec.approvals(), blockers, warnings)
}
