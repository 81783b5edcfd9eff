//! Turns all that could be learnt of a cluster into findings, each with its remedy.

pub mod disagreements;
pub mod verdict;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{backup, etcd_maintenance};
use crate::model::certificates::{CertReport, CertStatus, State, remaining};
use crate::model::cluster::Cluster;
use crate::model::etcd::EtcdReport;
use crate::model::finding::Severity::{Problem, Unknown, Warning};
use crate::model::finding::{Check, Finding, Severity, SharedFault};
use crate::model::health::Health;
use crate::model::plan::Plan;
use crate::model::plan::record::{Lease, PlanPhase, PlanRecord};
use crate::model::text::{count, list};

/// A smaller database is not worth a pause.
const LARGE_DATABASE: u64 = 256 << 20;

/// An error is why that part could not be read.
pub struct Evidence {
    pub cluster: Cluster,
    pub cert_report: Result<CertReport, String>,
    pub health: Result<Health, String>,
    /// What it would take to bring the cluster to its applied spec.
    pub plan: Result<Plan, String>,
    /// Those that are not as they should be, in words.
    pub components: Result<Vec<String>, String>,
    /// Whether the last backup is no longer in its place.
    pub is_backup_gone: Result<bool, String>,
    pub plans: Vec<PlanRecord>,
    pub lease: Option<Lease>,
    pub now: Timestamp,
}

struct FindingList<'a> {
    name: &'a str,
    check: Check,
    findings: Vec<Finding>,
    /// What the health check has reported, so that the plan does not report it again.
    reported: Vec<SharedFault>,
}

pub fn examine(evidence: &Evidence) -> Vec<Finding> {
    let Evidence { cluster, now, .. } = evidence;
    let mut found = FindingList {
        name: &cluster.id.name,
        check: Check::Certificates,
        findings: Vec::new(),
        reported: Vec::new(),
    };
    found.check(Check::Certificates, &evidence.cert_report, FindingList::certificates);
    found.verdict(evidence);
    found.check(Check::Etcd, &evidence.health, |found, health| found.databases(&health.etcd));
    for check in [Check::ControlPlane, Check::Nodes] {
        found.check(check, &evidence.health, |_, _| {});
    }
    found.check(Check::Hosts, &evidence.plan, FindingList::hosts);
    found.check(Check::Components, &evidence.components, |found, ailing| {
        let remedy = format!("See `quorate components {0}`, and run `quorate apply {0}`", found.name);
        ailing.iter().for_each(|component| found.note(Problem, component, &remedy));
    });
    found.check(Check::Versions, &Ok(cluster), |found, cluster| found.versions(cluster, *now));
    found.check(Check::Backups, &evidence.is_backup_gone, |_, _| {});
    found.findings.extend(backup::findings(cluster, evidence.is_backup_gone == Ok(true), *now));
    found.check(Check::Plans, &Ok(evidence), |found, evidence| found.plans(evidence));
    found.findings.sort_by_key(|finding| (finding.check, finding.severity));
    found.findings
}

impl FindingList<'_> {
    fn note(&mut self, severity: Severity, detail: impl Into<String>, remedy: impl Into<String>) {
        self.findings.push(Finding {
            check: self.check,
            severity,
            detail: detail.into(),
            remedy: remedy.into(),
        });
    }

    fn check<T>(&mut self, check: Check, read: &Result<T, String>, judge: impl FnOnce(&mut Self, &T)) {
        self.check = check;
        match read {
            Ok(found) => judge(self, found),
            Err(why) => self.note(
                Unknown,
                format!("not checked: {why}"),
                "Put that right, or the findings above, and ask again",
            ),
        }
    }

    fn certificates(&mut self, cert_report: &CertReport) {
        let (name, now) = (self.name, cert_report.taken_at);
        let mut alike = BTreeMap::<(State, bool), Vec<&CertStatus>>::new();
        for seen in cert_report.certs.iter().filter(|seen| seen.state(now) != State::Valid) {
            alike.entry((seen.state(now), seen.host.is_none())).or_default().push(seen);
        }
        for ((state, is_authority), group) in alike.into_iter().rev() {
            // Two programs may serve one file.
            let titles = list(BTreeSet::from_iter(group.iter().map(|seen| seen.title())));
            let first =
                group.iter().filter_map(|seen| seen.expires_at()).min().filter(|_| state >= State::Due);
            let when = first.map(|end| format!("; the first {}", remaining(end, now))).unwrap_or_default();
            let remedy = match state {
                _ if is_authority => {
                    "No plan replaces an authority. Move the workloads to a new cluster in time".to_owned()
                }
                State::NotServed => "Look at the program that should serve it".to_owned(),
                _ => format!("Run `quorate certs renew {name}`"),
            };
            self.note(
                if state > State::Due { Problem } else { Warning },
                format!("{state}: {titles}{when}"),
                remedy,
            );
        }
        for (host, why) in &cert_report.unread {
            self.note(
                Unknown,
                format!("{} was not read: {why}", host.name),
                "Bring the host back, or mend SSH to it",
            );
        }
    }

    /// All that `status` would say, but for certificates and rolls, of which more is known here.
    fn verdict(&mut self, Evidence { cluster, health, lease, now, .. }: &Evidence) {
        let Ok(health) = health else { return };
        let is_running = lease.as_ref().is_some_and(|lease| lease.is_live(*now));
        for problem in verdict::judge(cluster, Ok(health), is_running, *now).problems {
            self.check = problem.check;
            if problem.check != Check::Certificates
                && (problem.check, problem.severity) != (Check::Plans, Warning)
            {
                self.note(problem.severity, problem.detail(), problem.remedy.text(self.name));
                self.reported.extend(problem.fault);
            }
        }
    }

    fn has_reported(&self, fault: Option<&SharedFault>, detail: &str) -> bool {
        fault.is_some_and(|fault| self.reported.contains(fault))
            || self.findings.iter().any(|finding| finding.detail == detail)
    }

    fn databases(&mut self, etcd: &EtcdReport) {
        let name = self.name;
        if etcd
            .members
            .iter()
            .any(|member| member.db_size > Some(LARGE_DATABASE) && etcd_maintenance::is_worth_it(member))
        {
            self.note(
                Warning,
                format!("databases are half empty: {}", etcd_maintenance::sizes(etcd)),
                format!("Run `quorate etcd defrag {name}`"),
            );
        }
    }

    fn hosts(&mut self, plan: &Plan) {
        let (inputs, apply) = (
            &plan.content.inputs,
            format!("`quorate apply {}` shows what it would do about that", self.name),
        );
        for fault in plan.blockers.iter().chain(&plan.troubles) {
            if !self.has_reported(fault.fault.as_ref(), &fault.detail) {
                self.note(Problem, &fault.detail, &fault.remedy);
            }
        }
        for short in &plan.unmet {
            self.note(Warning, &short.detail, &short.remedy);
        }
        if inputs.catch_up().is_some() {
            self.note(
                Problem,
                "the stored state is older than the hosts",
                format!("Run `quorate apply {}`", self.name),
            );
        }
        let broken = inputs.cluster_work().into_iter().flat_map(|work| {
            work.build().into_iter().flat_map(|build| build.hosts.keys()).chain(work.teardown().keys())
        });
        let broken = list(broken.map(|host| &host.name));
        if !broken.is_empty() {
            self.note(Problem, format!("not as the spec has them: {broken}"), &apply);
        }
        for upgrade in inputs.rollout().into_iter().flat_map(|rollout| &rollout.upgrades) {
            self.note(Warning, format!("the upgrade of {upgrade} is not finished"), &apply);
        }
        if inputs.rollout().is_some_and(|rollout| !rollout.verifiers().is_empty()) {
            self.note(Warning, "the API servers do not verify kubelets", &apply);
        }
        let mut drifts = BTreeMap::<String, Vec<&str>>::new();
        for (host, work) in inputs.rollout().into_iter().flat_map(|rollout| &rollout.hosts) {
            let each = work
                .causes
                .iter()
                .flat_map(|(program, causes)| causes.iter().map(move |cause| format!("{program}: {cause}")));
            let preps =
                work.preparation.preps.iter().map(|prep| format!("a plan has yet to {}", prep.title()));
            each.chain(preps).for_each(|drift| drifts.entry(drift).or_default().push(&host.name));
        }
        drifts
            .into_iter()
            .for_each(|(drift, hosts)| self.note(Warning, format!("{drift}, on {}", list(hosts)), &apply));
        for warning in &plan.warnings {
            if self.has_reported(warning.fault.as_ref(), &warning.detail) {
                continue;
            }
            self.note(
                Warning,
                &warning.detail,
                "No plan changes this. Mend it on the host or in the spec, unless it is meant",
            );
        }
    }

    fn versions(&mut self, cluster: &Cluster, now: Timestamp) {
        for notice in cluster.version_notices(now) {
            let remedy = notice.upgrade(self.name).map(|command| format!("Run `{command}`"));
            self.note(Warning, notice.detail, remedy.unwrap_or_else(|| "Use a newer Quorate".into()));
        }
    }

    fn plans(&mut self, Evidence { cluster, plans, lease, now, .. }: &Evidence) {
        let name = self.name;
        match &cluster.spec {
            Err(mistakes) => self.note(
                Problem,
                format!("the stored spec is wrong: {mistakes}"),
                "Mend it with `kubectl edit`",
            ),
            Ok(spec) if cluster.standing_spec() != Some(spec) => {
                self.note(
                    Warning,
                    "the spec has edits that are not applied",
                    format!("Run `quorate apply {name}`"),
                );
            }
            Ok(_) => {}
        }
        for record in plans.iter().filter(|record| record.is_open(plans, *now)) {
            let (plan, phase) = (&record.id.name, record.shown_phase(lease.as_ref(), *now));
            let resume = format!("Run `quorate resume {plan}`, or `quorate cancel {plan}`");
            match phase {
                PlanPhase::Running => {}
                PlanPhase::Waiting => {
                    let detail =
                        format!("plan {plan} needs {}", count(record.missing_approvals(), "more approval"));
                    self.note(
                        Warning,
                        detail,
                        format!("Run `quorate approve {plan}`, or `quorate reject {plan}`"),
                    );
                }
                PlanPhase::Failed => {
                    self.note(Problem, format!("plan {plan} failed at {}", record.note()), resume)
                }
                _ => self.note(Warning, format!("plan {plan} is {phase}"), resume),
            }
        }
    }
}
