//! Whether a cluster is healthy, and if not, what is wrong and what to do. `status`, the metrics, the console
//! and the doctor all go by this.

mod control_plane;
mod etcd;
mod hosts;
mod maintenance;
mod nodes;

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::finding::{Check, Severity, SharedFault};
use crate::model::health::Health;
use crate::model::host::figures::{Activity, HostService, Reading};
use crate::model::host::mismatch::{Mismatch, MismatchKind};
use crate::model::plan::options::PlanOptions;
use crate::model::program::Program;
use crate::model::remedy::{Next, Remedy, TO_KEEP};
use crate::planner::cluster::inventory;

const UNPUBLISHED: &str = "no engine has published it. Start `quorate run`";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub check: Check,
    pub severity: Severity,
    pub host: Option<String>,
    /// It stays the same for as long as the problem does.
    pub summary: String,
    /// The same in two or three words and without the host, for its row and for the header.
    pub label: String,
    /// When it began, if that is known.
    pub since: Option<Timestamp>,
    /// The service whose log explains it.
    pub service: Option<HostService>,
    /// The error that was met, which may differ from one look to the next.
    pub cause: Option<String>,
    pub remedy: Remedy,
    pub fault: Option<SharedFault>,
    /// Whether it is the whole cluster's, although one host shows it. Maintenance on that host does not excuse it.
    is_clusters: bool,
}

impl Problem {
    pub fn detail(&self) -> String {
        self.cause.as_ref().map_or_else(|| self.summary.clone(), |cause| format!("{}: {cause}", self.summary))
    }

    /// `node-1: API server down`.
    pub fn headline(&self) -> String {
        self.headline_with(&self.label)
    }

    /// For a caller that knows better than the label what is wrong.
    pub fn headline_with(&self, label: &str) -> String {
        self.host.as_ref().map_or_else(|| label.to_owned(), |host| format!("{host}: {label}"))
    }

    fn on(&mut self, host: &str) -> &mut Self {
        self.host = Some(host.to_owned());
        self
    }

    fn labelled(&mut self, label: impl Into<String>) -> &mut Self {
        self.label = label.into();
        self
    }

    fn because(&mut self, cause: Option<&String>) -> &mut Self {
        self.cause = cause.cloned();
        self
    }

    /// Adds what the host says about the service, which is more telling than a refused connection.
    fn in_service(&mut self, service: HostService, health: &Health) -> &mut Self {
        self.service = Some(service);
        let figures = self.host.as_ref().and_then(|host| health.figures(host));
        let Some(status) = figures.and_then(|figures| figures.services.get(&service)) else { return self };
        let state = match status.state {
            Activity::Running => return self,
            Activity::Restarting => "it keeps exiting",
            Activity::Stopped => "it is stopped",
        };
        self.since = status.since;
        self.cause =
            Some(status.cause.as_ref().map_or(state.to_owned(), |cause| format!("{state}: {cause}")));
        self.labelled(format!("{} down", service.title()))
    }

    /// Says so if the whole host is gone, and not only what was asked.
    fn or_unreachable(&mut self, health: &Health) {
        if let Some(Reading::Unreachable { since, .. }) =
            self.host.as_ref().and_then(|host| health.hosts.get(host))
        {
            self.since = Some(self.since.map_or(*since, |own| own.min(*since)));
            self.service = None;
            self.labelled("unreachable");
        }
    }
}

/// The most serious problem comes first, and among equals the one to deal with first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verdict {
    pub problems: Vec<Problem>,
    /// Whether a plan is still building the cluster, so that nothing is expected to work yet.
    pub is_building: bool,
    /// Whether it is down because someone has shut it down.
    pub is_shut_down: bool,
    /// For each host that has problems, the position of its first.
    first_on: BTreeMap<String, usize>,
}

impl Verdict {
    /// `None` if nothing is known to be wrong, but not all is known.
    pub fn is_healthy(&self) -> Option<bool> {
        match self.problems.first().map(|problem| problem.severity) {
            Some(Severity::Problem) => Some(false),
            Some(Severity::Unknown) => None,
            Some(Severity::Warning) | None => Some(true),
        }
    }

    pub fn word(&self) -> &'static str {
        match self.is_healthy() {
            Some(true) => "healthy",
            Some(false) => "degraded",
            None if self.is_building => "being built",
            None if self.is_shut_down => "shut down",
            None => "health unknown",
        }
    }

    /// Whether it is degraded or unknown, for any other reason than that it is being built.
    pub fn is_in_trouble(&self) -> bool {
        self.is_healthy() != Some(true) && !self.is_building
    }

    /// The problem to deal with first.
    pub fn worst(&self) -> Option<&Problem> {
        self.problems.first().filter(|_| !self.is_building)
    }

    /// The worst thing that is wrong with a host.
    pub fn problem_on(&self, host: &str) -> Option<&Problem> {
        self.problems.get(*self.first_on.get(host)?)
    }

    /// The first thing to run.
    pub fn next(&self) -> Option<&Next> {
        self.problems.iter().find_map(|problem| problem.remedy.next.as_ref())
    }
}

/// Of a cluster that has been founded. `health` is why it is unknown, if it is. While a plan `is_running`, the
/// members and the claims are not expected to match the spec yet.
pub fn judge(cluster: &Cluster, health: Result<&Health, &str>, is_running: bool, now: Timestamp) -> Verdict {
    let mut judge = Judge { cluster, is_running, check: Check::Etcd, problems: Vec::new() };
    let is_building = is_running && cluster.status.phase < ClusterPhase::Built && !cluster.deleting;
    let current = health.ok().filter(|health| health.is_current(now) && !is_building);
    let is_shut_down = judge.shutdown(current);
    let current = current.filter(|_| !is_shut_down);
    match health {
        _ if is_shut_down => {}
        _ if is_building => {
            judge.check = Check::Plans;
            judge.note(Severity::Unknown, "it is being built", Remedy::by_hand("Wait for the plan to end"));
        }
        Ok(health) if health.is_current(now) => judge.health(health),
        Ok(health) => {
            let summary = format!("its health was last published at {:.0}", health.etcd.observed_at);
            let remedy = Remedy::by_hand("Ask an operator to start `quorate run`");
            judge.note(Severity::Unknown, summary, remedy).labelled("last report is old");
        }
        Err(why) => {
            let remedy = Remedy::by_hand("Fix that, and look again");
            judge
                .note(Severity::Unknown, "its health cannot be read", remedy)
                .labelled(if why == UNPUBLISHED { "not published" } else { "no answer" })
                .cause = Some(why.to_owned());
        }
    }
    judge.stored(now);
    if let Some(health) = current {
        judge.unread_hosts(health);
        // Last, because a host that is itself in trouble is to be labelled by that.
        judge.inventory(health.inventory.iter().filter(|found| found.kind == MismatchKind::PowerUnknown));
    }
    judge.maintenance();
    if cluster.deleting {
        for problem in judge.problems.iter_mut().filter(|problem| problem.remedy.next == Some(Next::Apply)) {
            problem.remedy =
                Remedy::by_hand(format!("`apply` is refused while the cluster is being deleted. {TO_KEEP}"));
        }
    }
    judge.problems.sort_by_key(|problem| problem.severity);
    // Of several entries for a host, the map keeps the last.
    let hosts = judge
        .problems
        .iter()
        .enumerate()
        .rev()
        .filter_map(|(index, problem)| Some((problem.host.clone()?, index)));
    Verdict { first_on: hosts.collect(), problems: judge.problems, is_building, is_shut_down }
}

/// By what an engine has published. `None` for a cluster that has not been founded.
pub fn as_published(cluster: &Cluster, is_running: bool, now: Timestamp) -> Option<Verdict> {
    let health = cluster.status.health.as_deref().ok_or(UNPUBLISHED);
    (cluster.status.phase >= ClusterPhase::Founding).then(|| judge(cluster, health, is_running, now))
}

/// The remedy for a service that may only be stopped.
fn start_it(service: Option<HostService>, host: &str) -> Remedy {
    let service = service.map(|service| format!(" {service}")).unwrap_or_default();
    let read_log = format!("`quorate logs {host}{service}` says what is wrong");
    Remedy::run(Next::Apply).and("It starts what is stopped").or_else(read_log)
}

struct Judge<'a> {
    cluster: &'a Cluster,
    is_running: bool,
    /// What the next problems are about.
    check: Check,
    problems: Vec<Problem>,
}

impl Judge<'_> {
    fn note(&mut self, severity: Severity, summary: impl Into<String>, remedy: Remedy) -> &mut Problem {
        let (check, summary) = (self.check, summary.into());
        self.problems.push_mut(Problem {
            check,
            severity,
            host: None,
            label: summary.clone(),
            summary,
            since: None,
            service: None,
            cause: None,
            remedy,
            fault: None,
            is_clusters: false,
        })
    }

    fn problem(&mut self, summary: impl Into<String>, remedy: Remedy) -> &mut Problem {
        self.note(Severity::Problem, summary, remedy)
    }

    fn health(&mut self, health: &Health) {
        // From here that looks like a lost quorum, and a recovery would throw data away for nothing.
        for member in health.etcd.members.iter().filter(|member| member.certificate_expired) {
            let summary = format!("etcd's certificates have expired on {}", member.name);
            self.problem(summary, Remedy::run(Next::Renew))
                .on(&member.name)
                .labelled("certs expired")
                .is_clusters = true;
        }
        if health.etcd.members.iter().all(|member| !member.certificate_expired) {
            self.etcd(health);
        }
        self.check = Check::ControlPlane;
        for on_host in health.components.chunk_by(|one, next| one.host == next.host) {
            self.control_plane(on_host, health);
        }
        self.services(health, &[Program::Haproxy, Program::Keepalived].map(HostService::Own));
        self.endpoint(health);
        self.check = Check::Hosts;
        self.disks(health);
        self.check = Check::Nodes;
        self.services(health, &[HostService::Containerd]);
        self.services(health, &Program::NODE_SERVICES.map(HostService::Own));
        self.nodes(health);
        self.check = Check::Hosts;
        self.inventory(health.inventory.iter().filter(|found| found.kind != MismatchKind::PowerUnknown));
    }

    fn inventory<'a>(&mut self, mismatches: impl Iterator<Item = &'a Mismatch>) {
        use MismatchKind::*;
        for mismatch in mismatches {
            let severity = match mismatch.kind {
                Mislabelled | NoNode | NoHost if self.is_running => continue,
                Gone | Unclaimed | ClaimedByAnother { .. } | Deleting | NoNode => Severity::Problem,
                Mislabelled | Address { .. } | Domain { .. } | NoHost | PowerUnknown => Severity::Warning,
            };
            let problem =
                self.note(severity, mismatch.to_string(), inventory::remedy(&self.cluster.id, mismatch));
            let label = match mismatch.kind {
                NoNode => "no Node",
                NoHost => "not in the inventory",
                PowerUnknown => "power unknown",
                _ => "inventory differs",
            };
            problem.on(&mismatch.host).labelled(label).fault =
                Some(SharedFault::Inventory(mismatch.clone().into()));
        }
    }

    /// What the management API alone can tell.
    fn stored(&mut self, now: Timestamp) {
        let Cluster { id, status, deleting, .. } = self.cluster;
        self.check = Check::Hosts;
        let is_unreported =
            |host: &&String| self.problems.iter().all(|problem| problem.host.as_ref() != Some(*host));
        let silent = PlanOptions::replacing(status.silent_since.keys().filter(is_unreported).cloned());
        for host in &silent.replaced {
            let remedy = Remedy::run(Next::Replace(silent.clone()))
                .and(format!("If it is only off, `quorate power on {host}` brings it back"));
            self.note(Severity::Warning, format!("{host} is silent"), remedy).on(host).labelled("silent");
        }
        self.check = Check::Certificates;
        if let Some(expiry) = status.certificates.as_ref().filter(|expiry| expiry.wants_renewal(now)) {
            let severity = if expiry.has_passed(now) { Severity::Problem } else { Severity::Warning };
            let summary = format!("{} expires at {:.0}", expiry.certificate, expiry.expires_at);
            let label = if expiry.has_passed(now) { "certs expired" } else { "certs due" };
            self.note(severity, summary, Remedy::run(Next::Renew)).labelled(label);
            // Whatever else fails may well follow from it.
            self.problems.rotate_right(usize::from(expiry.has_passed(now)));
        }
        self.check = Check::Plans;
        if *deleting {
            let remedy = Remedy::run(Next::Destroy).and(format!(
                "Until then it runs on, and `quorate etcd backup {}` saves its data. {TO_KEEP}",
                id.name
            ));
            self.problem("the cluster is being deleted", remedy).labelled("being deleted");
        } else if status.phase < ClusterPhase::Built && !self.is_running {
            self.problem("its bootstrap is not finished", Remedy::run(Next::Apply))
                .labelled("not fully built");
            // An etcd that has never started looks like one that has lost its quorum.
            self.problems.rotate_right(1);
        } else if status.rolling && !self.is_running {
            let summary = "some hosts do not follow the applied spec yet";
            self.note(Severity::Warning, summary, Remedy::run(Next::Apply)).labelled("rollout unfinished");
        }
    }
}
