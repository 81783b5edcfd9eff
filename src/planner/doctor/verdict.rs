//! Whether a cluster is healthy, and if not, what is wrong and what to do. `status`, the metrics, the console
//! and the doctor all go by this.

use jiff::Timestamp;

use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::disagreement::DisagreementKind;
use crate::model::etcd::{CORRUPT, EtcdReport, Member, NO_SPACE};
use crate::model::finding::{Check, Severity, SharedFault};
use crate::model::health::{ComponentHealth, Health, Nodes, Readiness, lacks_pod_network};
use crate::model::host::mismatch::MismatchKind;
use crate::model::plan::options::PlanOptions;
use crate::model::remedy::{Next, Remedy, TO_KEEP};
use crate::model::spec::setup::PodNetwork;
use crate::model::text::count;
use crate::planner::cluster::inventory;
use crate::planner::membership::liveness::are_too_many;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub check: Check,
    pub severity: Severity,
    pub host: Option<String>,
    /// It stays the same for as long as the problem does.
    pub summary: String,
    /// The error that was met, which may differ from one look to the next.
    pub cause: Option<String>,
    pub remedy: Remedy,
    pub fault: Option<SharedFault>,
}

impl Problem {
    pub fn detail(&self) -> String {
        self.cause.as_ref().map_or_else(|| self.summary.clone(), |cause| format!("{}: {cause}", self.summary))
    }

    fn on(&mut self, host: &str) -> &mut Self {
        self.host = Some(host.to_owned());
        self
    }

    fn because(&mut self, cause: Option<&String>) {
        self.cause = cause.cloned();
    }
}

/// The most serious problem comes first, and among equals the one to deal with first.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub problems: Vec<Problem>,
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
        self.is_healthy().map_or("health unknown", |healthy| if healthy { "healthy" } else { "degraded" })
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
    match health {
        Ok(health) if health.is_current(now) => judge.health(health),
        Ok(health) => {
            let summary = format!("its health was last published at {:.0}", health.etcd.observed_at);
            judge.note(Severity::Unknown, summary, Remedy::by_hand("Ask an operator to start `quorate run`"));
        }
        Err(why) => {
            let remedy = Remedy::by_hand("Fix that, and look again");
            judge.note(Severity::Unknown, "its health cannot be read", remedy).cause = Some(why.to_owned());
        }
    }
    judge.stored(now);
    if cluster.deleting {
        for problem in judge.problems.iter_mut().filter(|problem| problem.remedy.next == Some(Next::Apply)) {
            problem.remedy =
                Remedy::by_hand(format!("`apply` is refused while the cluster is being deleted. {TO_KEEP}"));
        }
    }
    judge.problems.sort_by_key(|problem| problem.severity);
    Verdict { problems: judge.problems }
}

/// The remedy for a service that may only be stopped.
fn start_it(unit: &str, host: &str) -> Remedy {
    let read_log = format!("`journalctl -u {unit}` on {host} says what is wrong");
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
        let problem = Problem { check, severity, host: None, summary, cause: None, remedy, fault: None };
        self.problems.push_mut(problem)
    }

    fn problem(&mut self, summary: impl Into<String>, remedy: Remedy) -> &mut Problem {
        self.note(Severity::Problem, summary, remedy)
    }

    fn health(&mut self, health: &Health) {
        // From here that looks like a lost quorum, and a recovery would throw data away for nothing.
        if health.etcd.members.iter().any(|member| member.certificate_expired) {
            self.problem("etcd's certificates have expired", Remedy::run(Next::Renew));
            return;
        }
        self.etcd(&health.etcd);
        self.check = Check::ControlPlane;
        for on_host in health.components.chunk_by(|one, next| one.host == next.host) {
            self.control_plane(on_host, &health.etcd);
        }
        self.endpoint(health);
        self.check = Check::Nodes;
        self.nodes(health);
        self.check = Check::Hosts;
        self.inventory(health);
    }

    fn etcd(&mut self, etcd: &EtcdReport) {
        let (name, quorum) = (&self.cluster.id.name, etcd.quorum());
        // What follows from an old record of the members would point at the wrong remedy.
        if let Some(found) = etcd.disagreements.iter().find(|found| found.kind == DisagreementKind::OutOfDate)
        {
            let remedy = Remedy::run(Next::Apply).and("It brings the stored state up to date");
            self.problem(&found.detail, remedy).on(&found.member);
            return;
        }
        let lost = Remedy::run(Next::Recover).and(format!(
            "It shows the options, and asks before it changes anything. Bringing members back loses nothing: `quorate apply {name}` starts those that are stopped"
        ));
        // Under that alarm no member serves, which is no loss of quorum.
        if etcd.has_alarm(CORRUPT) {
            return self.alarms(etcd);
        }
        if !quorum.holds() {
            self.problem("etcd has no quorum that can be seen from here", lost);
        }
        self.alarms(etcd);
        let own = || etcd.members.iter().filter(|member| member.host.is_some());
        let is_wiped = |member: &Member| {
            let mut found = etcd.disagreements.iter();
            found.any(|found| found.kind == DisagreementKind::WipedHost && found.member == member.name)
        };
        // etcd takes no new member while a voter is down, so all that are down are replaced together.
        let down = own().filter(|member| member.is_down() && !member.learner);
        let down = PlanOptions::replacing(down.map(|member| member.name.clone()));
        for member in own().filter(|member| member.is_down() && !is_wiped(member)) {
            let host = &member.name;
            let remedy = if !quorum.holds() {
                Remedy::by_hand(format!("Check that {host} is on, and that it reaches the other members"))
            } else if member.learner {
                Remedy::run(Next::Apply)
            } else {
                Remedy::run(Next::Replace(down.clone()))
                    .and(format!("If etcd is only stopped there, `quorate apply {name}` starts it"))
            };
            let summary = format!("etcd on {host} is {}", member.state());
            self.problem(summary, remedy).on(host).because(member.error.as_ref());
        }
        for found in &etcd.disagreements {
            let remedy = match found.kind {
                DisagreementKind::WipedHost | DisagreementKind::MemberRemoved if quorum.holds() => {
                    Remedy::run(Next::Apply).and("It adds the host as a new member")
                }
                _ => Remedy::by_hand(&found.remedy),
            };
            self.problem(&found.detail, remedy).on(&found.member);
        }
        let wanted = self.cluster.standing_spec().map_or(0, |spec| spec.roles.control_plane.count(false));
        let voters = own().filter(|member| !member.learner).count();
        if !self.is_running && etcd.listed && (voters != wanted || own().count() != wanted) {
            let summary = format!("etcd has {}, and the spec asks for {wanted}", count(voters, "voter"));
            let severity = if voters < wanted { Severity::Problem } else { Severity::Warning };
            self.note(severity, summary, Remedy::run(Next::Apply));
        }
    }

    fn alarms(&mut self, etcd: &EtcdReport) {
        for member in &etcd.members {
            let host = &member.name;
            for alarm in &member.alarms {
                let cluster = &self.cluster.id.name;
                let rebuild = |host: &str| {
                    format!(
                        "Stop etcd on {host} with `systemctl stop quorate-etcd`, run `etcdctl alarm disarm`, and rebuild it with `quorate replace {cluster} {host} --with {host}`"
                    )
                };
                let remedy = if alarm == NO_SPACE {
                    Remedy::run(Next::ClearNoSpace)
                } else if etcd.members.iter().all(|other| other.alarms.contains(alarm)) {
                    let unknown = "etcd does not say whose data is wrong, but `etcdctl endpoint hashkv --cluster` shows the HOST that differs";
                    Remedy::by_hand(format!("{unknown}. {}", rebuild("HOST")))
                } else {
                    Remedy::by_hand(rebuild(host))
                };
                self.problem(format!("{host} has the alarm {alarm}"), remedy).on(host);
            }
        }
    }

    fn control_plane(&mut self, on_host: &[ComponentHealth], etcd: &EtcdReport) {
        let down = Vec::from_iter(on_host.iter().filter(|each| !each.healthy));
        let Some(first) = down.first() else { return };
        let host = &first.host.name;
        // An API server uses only its own host's member.
        let remedy = |unit: &str| {
            if etcd.member(&first.host).is_some_and(Member::is_down) {
                return Remedy::by_hand(format!("Deal with etcd on {host} first"));
            }
            start_it(unit, host)
        };
        if down.len() > 1 && down.len() == on_host.len() {
            let summary = format!("the whole control plane on {host} is down");
            return self.problem(summary, remedy("'quorate-*'")).on(host).because(first.error.as_ref());
        }
        for ComponentHealth { program, error, .. } in down {
            let remedy = remedy(&format!("quorate-{program}"));
            self.problem(format!("{program} on {host} is down"), remedy).on(host).because(error.as_ref());
        }
    }

    fn endpoint(&mut self, health: &Health) {
        let Some(endpoint) = &health.endpoint else { return };
        for (host, program) in &endpoint.stopped {
            let problem = self.problem(format!("{program} on {host} is stopped"), Remedy::run(Next::Apply));
            problem.on(host).fault = Some(SharedFault::Stopped { host: host.clone(), program: *program });
        }
        for host in &endpoint.unread {
            if self.problems.iter().all(|problem| problem.host.as_ref() != Some(host)) {
                let summary = format!("whether HAProxy and keepalived run on {host} could not be read");
                self.note(Severity::Warning, summary, Remedy::by_hand("Check SSH access to it")).on(host);
            }
        }
        if endpoint.is_unresolved {
            let summary = format!("the name of the endpoint {} does not resolve", endpoint.url);
            let advice = "Check its DNS record. If only this machine lacks that, add the name to /etc/hosts";
            self.note(Severity::Unknown, summary, Remedy::by_hand(advice));
        }
        if endpoint.error.is_none() {
            return;
        }
        let remedy = if health.api_servers().0 == 0 {
            Remedy::by_hand("Deal with the API servers first")
        } else if endpoint.is_virtual {
            Remedy::run(Next::Doctor).and("It looks at HAProxy and keepalived on each control plane")
        } else {
            let name = &self.cluster.id.name;
            Remedy::by_hand(format!("Check the balancer. `quorate balancer {name}` prints what it needs"))
        };
        self.problem(format!("the endpoint {} does not serve", endpoint.url), remedy)
            .because(endpoint.error.as_ref());
    }

    fn nodes(&mut self, health: &Health) {
        let Some(Nodes { total, ready, states, error }) = &health.nodes else {
            if self.cluster.status.endpoint.is_some() {
                let remedy =
                    Remedy::by_hand("Ask an operator to upgrade the engine that publishes its health");
                self.note(Severity::Unknown, "the Nodes were not read", remedy);
            }
            return;
        };
        if error.is_some() {
            let remedy = Remedy::by_hand("Deal with the API servers first");
            return self.note(Severity::Unknown, "the Nodes cannot be read", remedy).because(error.as_ref());
        }
        // They are replaced together. But kubelets report through the endpoint, and many at once point at the network.
        let silent =
            states.iter().filter(|node| node.readiness == Readiness::Silent).map(|node| node.name.clone());
        let is_cut_off = health.endpoint.as_ref().is_some_and(|endpoint| endpoint.error.is_some());
        let silent = Some(PlanOptions::replacing(silent))
            .filter(|silent| !is_cut_off && !are_too_many(silent.replaced.len(), *total));
        let spec = self.cluster.standing_spec();
        let has_own_network = spec.is_some_and(|spec| spec.setup.network.pod_network != PodNetwork::Bridge);
        for node in states {
            let (host, name) = (&node.name, &self.cluster.id.name);
            match &node.readiness {
                Readiness::Ready => {}
                Readiness::NotReady(why) => {
                    let remedy = if has_own_network && lacks_pod_network(why) {
                        Remedy::by_hand(
                            "The spec leaves the pod network to you. Install a CNI plugin, or look at its pods",
                        )
                    } else {
                        start_it("quorate-kubelet", host)
                    };
                    self.problem(format!("{host} is NotReady"), remedy).on(host).because(Some(why));
                }
                Readiness::Silent => {
                    let remedy = Remedy::run(silent.clone().map_or(Next::Doctor, Next::Replace))
                        .and(format!("If the host is up, `quorate apply {name}` starts its kubelet"));
                    self.problem(format!("{host} has stopped reporting"), remedy).on(host);
                }
            }
            if node.left_cordoned && !self.is_running {
                let remedy = Remedy::by_hand(format!(
                    "Finish that plan with `quorate apply {name}`, or run `kubectl uncordon {host}` in the cluster"
                ));
                self.note(Severity::Warning, format!("a plan has left {host} cordoned"), remedy).on(host);
            }
        }
        let named = states.iter().filter(|node| !node.is_ready()).count();
        if let unnamed @ 1.. = total.saturating_sub(ready + named) {
            self.problem(format!("{} not ready", count(unnamed, "more Node")), Remedy::run(Next::Doctor));
        }
    }

    fn inventory(&mut self, health: &Health) {
        use MismatchKind::*;
        for mismatch in &health.inventory {
            let severity = match mismatch.kind {
                Mislabelled | NoNode | NoHost if self.is_running => continue,
                Gone | Unclaimed | ClaimedByAnother { .. } | Deleting | NoNode => Severity::Problem,
                Mislabelled | Address { .. } | Domain { .. } | NoHost => Severity::Warning,
            };
            let problem =
                self.note(severity, mismatch.to_string(), inventory::remedy(&self.cluster.id, mismatch));
            problem.on(&mismatch.host).fault = Some(SharedFault::Inventory(mismatch.clone().into()));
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
            self.note(Severity::Warning, format!("{host} is silent"), remedy).on(host);
        }
        self.check = Check::Certificates;
        if let Some(expiry) = status.certificates.as_ref().filter(|expiry| expiry.wants_renewal(now)) {
            let severity = if expiry.has_passed(now) { Severity::Problem } else { Severity::Warning };
            let summary = format!("{} expires at {:.0}", expiry.certificate, expiry.expires_at);
            self.note(severity, summary, Remedy::run(Next::Renew));
            // Whatever else fails may well follow from it.
            self.problems.rotate_right(usize::from(expiry.has_passed(now)));
        }
        self.check = Check::Plans;
        if *deleting {
            let remedy = Remedy::run(Next::Destroy).and(format!(
                "Until then it runs on, and `quorate etcd backup {}` saves its data. {TO_KEEP}",
                id.name
            ));
            self.problem("the cluster is being deleted", remedy);
        } else if status.phase < ClusterPhase::Built && !self.is_running {
            self.problem("its bootstrap is not finished", Remedy::run(Next::Apply));
            // An etcd that has never started looks like one that has lost its quorum.
            self.problems.rotate_right(1);
        } else if status.rolling && !self.is_running {
            let summary = "some hosts do not follow the applied spec yet";
            self.note(Severity::Warning, summary, Remedy::run(Next::Apply));
        }
    }
}
