//! What `quorate status` says about one cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::engine::{Engine, Error};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::health::{Health, NodeState, Nodes};
use crate::model::host::Hosts;
use crate::model::ids::HostId;
use crate::model::lifecycle;
use crate::model::plan::Subject;
use crate::model::plan::record::{Lease, PlanPhase, PlanRecord};
use crate::model::program::{brief, versions};
use crate::model::spec::{Group, Role};
use crate::model::text::{age, list, or_dash};
use crate::ops::{Session, describe, plans};
use crate::planner::doctor::host_health::Judged;
use crate::planner::doctor::verdict::{self, Problem, Verdict};
use crate::planner::membership::liveness;
use crate::render::{backup, certificates, etcd, host, table};

const MOST_HOSTS: usize = 30;

pub struct Report {
    cluster: Cluster,
    hosts: Hosts,
    /// `None` before the founding, and an error if there is no way to know.
    health: Option<Result<Health, String>>,
    /// The plans that still need something to happen.
    open: Vec<PlanRecord>,
    lease: Option<Lease>,
    /// `None` before the founding.
    verdict: Option<Verdict>,
    /// One for each of the verdict's problems.
    remedies: Vec<String>,
    now: Timestamp,
}

impl Report {
    pub async fn read(session: &Session, engine: &Engine, mut cluster: Cluster) -> Result<Self, Error> {
        let queue = &cluster.id.queue();
        let health = match engine.observer().health(&cluster).await {
            Err(Error::Refused(why) | Error::Failed(why)) => Some(Err(why)),
            other => other?.map(Ok),
        };
        // The cluster's health does not depend on its plans.
        let plans = match engine.plans().plans_of(queue).await {
            Err(Error::Refused(why)) => {
                session.warn([why]);
                Vec::new()
            }
            other => other?,
        };
        let (lease, now) = (engine.api.lease(queue).await?, Timestamp::now());
        let open = plans.iter().filter(|plan| plan.is_open(&plans, now)).cloned().collect();
        let known = health.as_ref().and_then(|health| health.as_ref().ok());
        let hosts = engine.observer().forget_ended_silences(&mut cluster, known).await?;
        let is_running = lease.as_ref().is_some_and(|lease| lease.is_live(now));
        let verdict = health
            .as_ref()
            .map(|health| verdict::judge(&cluster, health.as_ref().map_err(String::as_str), is_running, now));
        let problems = verdict.iter().flat_map(|verdict| &verdict.problems);
        let subject = Subject::stored(&cluster);
        let remedies =
            problems.map(|problem| engine.advice(&subject, &problem.remedy.text(subject.name()))).collect();
        Ok(Self { cluster, hosts, health, open, lease, verdict, remedies, now })
    }

    fn known(&self) -> Option<&Health> {
        self.health.as_ref()?.as_ref().ok()
    }

    fn healthy(&self) -> Option<bool> {
        self.verdict.as_ref()?.is_healthy()
    }

    /// A founded cluster whose health is unknown must not pass for a healthy one.
    pub fn is_troubled(&self) -> bool {
        self.health.is_some() && self.healthy() != Some(true)
    }

    fn headline(&self) -> String {
        let health = self.verdict.as_ref().map(|verdict| format!(", {}", verdict.word())).unwrap_or_default();
        format!("{}: {}{health}", self.cluster.id, self.cluster.status.phase)
    }

    /// A one-line summary. It leaves out ages, so that `--watch` prints it only when something has changed.
    pub fn line(&self) -> String {
        let mut parts = vec![self.headline()];
        parts.extend(self.current().map(|health| health.etcd.quorum().to_string()));
        parts.extend(self.problems().iter().map(|problem| problem.summary.clone()));
        parts.extend(self.health.iter().filter_map(|health| health.clone().err()));
        if self.has_unapplied_edits() {
            parts.push("the spec has edits that are not applied".into());
        }
        if self.cluster.backup_failure().is_some() {
            parts.push("the scheduled backup failed".into());
        }
        if let Some(expiry) = &self.cluster.status.certificates
            && expiry.is_due(self.now)
            && !expiry.wants_renewal(self.now)
        {
            parts.push(format!("{} ends at {:.0}", expiry.certificate, expiry.expires_at));
        }
        parts.extend(lifecycle::summary(&self.cluster.version_notices(self.now)));
        let phase = |plan: &PlanRecord| plan.shown_phase(self.lease.as_ref(), self.now);
        parts.extend(self.open.iter().map(|plan| format!("plan {} is {}", plan.id.name, phase(plan))));
        parts.join("; ")
    }

    /// There is no advice while a plan is under way, or while a repair waits for approval.
    fn next(&self) -> Option<String> {
        let is_at_it = |plan: &PlanRecord| {
            plan.phase().is_unfinished() || (plan.phase().is_pending() && !plan.spec.kind.follows_spec())
        };
        if self.open.iter().any(is_at_it) {
            return None;
        }
        let next = self.verdict.as_ref()?.next()?;
        Some(self.here(&next.command(&self.cluster.id.name)))
    }

    fn current(&self) -> Option<&Health> {
        self.known().filter(|health| health.is_current(self.now))
    }

    fn judged(&self) -> Judged<'_> {
        Judged {
            cluster: &self.cluster,
            health: self.current(),
            verdict: self.verdict.as_ref(),
            now: self.now,
        }
    }

    /// Those that need a look come first, because a large cluster's others are left out.
    fn host_lines(&self) -> Vec<String> {
        let judged = self.judged();
        let mut hosts = Vec::from_iter(self.hosts.values().map(|host| (judged.host(host), host)));
        hosts.sort_by_key(|(health, _)| health.level);
        let rows = hosts.iter().take(MOST_HOSTS).map(|(health, of)| {
            let [cpu, memory, disk] = host::usage(judged.figures(of)).map(|(_, text)| text);
            let role = or_dash(of.group().map(|group| group.rank()))
                + if of.is_standby() { ", standby" } else { "" };
            [of.id.name.clone(), role, host::health(health).1, or_dash(judged.version(of)), cpu, memory, disk]
        });
        let mut lines = table::headed(["HOST", "ROLE", "HEALTH", "VERSION", " CPU", " MEM", "DISK"], rows);
        if let more @ 1.. = hosts.len().saturating_sub(MOST_HOSTS) {
            lines.push(format!("and {more} more; -o json lists them all"));
        }
        lines
    }

    fn nodes(&self) -> Option<&Nodes> {
        self.current()?.nodes.as_ref().filter(|nodes| nodes.error.is_none())
    }

    fn problems(&self) -> &[Problem] {
        self.verdict.as_ref().map_or(&[], |verdict| &verdict.problems)
    }

    fn names(&self, is_meant: impl Fn(Group) -> bool, standby: bool) -> Vec<&HostId> {
        let serving = self
            .hosts
            .values()
            .filter(|host| host.group().is_some_and(&is_meant) && host.is_standby() == standby);
        serving.map(|host| &host.id).collect()
    }

    fn has_unapplied_edits(&self) -> bool {
        let applied = self.cluster.status.applied.as_ref();
        applied.is_some_and(|applied| self.cluster.spec.as_ref() != Ok(&applied.spec))
    }

    pub fn json(&self) -> Value {
        let role = |role| {
            let [active, standby] = [false, true].map(|standby| self.names(|own| own.role == role, standby));
            json!({"role": role, "active": active, "standby": standby})
        };
        let pools =
            self.cluster.standing_spec().into_iter().flat_map(|spec| spec.roles.pools.keys()).map(|pool| {
                let [active, standby] =
                    [false, true].map(|standby| self.names(|own| own.pool.as_deref() == Some(pool), standby));
                json!({"pool": pool, "active": active, "standby": standby})
            });
        let current = self.current();

        let node = |node: &NodeState| json!({"host": node.name, "ready": node.is_ready(), "cordoned": node.cordoned, "maintenance": self.cluster.status.maintenance.get(&node.name), "version": node.version});
        let problem = |(problem, remedy): (&Problem, &String)| json!({"host": problem.host, "severity": problem.severity, "detail": problem.detail(), "remedy": remedy});
        json!({
            "cluster": self.cluster.id,
            "phase": self.cluster.status.phase,
            "healthy": self.healthy(),
            "unappliedEdits": self.has_unapplied_edits(),
            "roles": Role::ALL.map(role), "pools": Vec::from_iter(pools),
            "programs": self.cluster.status.programs,
            "versionWarnings": self.cluster.version_notices(self.now),
            "rolling": self.cluster.status.rolling,
            "maintenance": self.cluster.status.maintenance,
            "shutdown": self.cluster.status.shutdown,
            "certificates": self.cluster.status.certificates,
            "endpoint": self.cluster.status.endpoint,
            "lastBackup": self.cluster.status.last_backup,
            "backupFailure": self.cluster.backup_failure(),
            "etcd": current.map(|health| &health.etcd),
            "components": current.map(|health| &health.components),
            "silentNodes": current.map(|health| &health.silent_nodes),
            "nodes": self.nodes().map(|nodes| Vec::from_iter(nodes.states.iter().map(node))),
            "hosts": Vec::from_iter(self.hosts.values().map(|host| describe::summary(self.judged(), host))),
            "problems": Vec::from_iter(self.problems().iter().zip(&self.remedies).map(problem)),
            "next": self.next(),
            "publishedBy": self.known().and_then(|health| health.publisher.as_ref()),
            "plans": self.open.iter().map(|plan| plans::summary(plan, self.lease.as_ref())).collect::<Vec<_>>(),
        })
    }

    /// Pasted without this, a command would act on the context's namespace.
    fn here(&self, command: &str) -> String {
        format!("{command} -n {}", self.cluster.id.namespace)
    }

    pub fn lines(&self) -> Vec<String> {
        let (name, phase, now) = (&self.cluster.id.name, self.cluster.status.phase, self.now);
        let mut lines = vec![format!("Cluster {}", self.headline())];
        for (role, wanted) in self.cluster.standing_spec().iter().flat_map(|spec| spec.wanted_groups()) {
            let [active, standby] = [false, true].map(|standby| self.names(|own| own == role, standby).len());
            let counts = format!("{active}/{} active, {standby}/{} standby", wanted.active, wanted.standby);
            lines.push(format!("  {role}: {counts}"));
        }
        let mut alike = BTreeMap::<String, Vec<&str>>::new();
        for host in self.hosts.values().filter(|host| !host.versions.is_empty()) {
            alike.entry(brief(&host.versions)).or_default().push(&host.id.name);
        }
        if phase == ClusterPhase::Built {
            lines.push(format!("  versions: {}", brief(&versions(&self.cluster.status.programs))));
        }
        for (versions, hosts) in alike {
            lines.push(format!("    {versions} on {}", list(hosts)));
        }
        for notice in self.cluster.version_notices(now) {
            let remedy = notice.upgrade(&self.here(name)).map(|command| format!(". To upgrade: {command}"));
            lines.push(format!("  warning: {}{}", notice.detail, remedy.unwrap_or_default()));
        }
        if let Some(expiry) = &self.cluster.status.certificates {
            let checked = age(now.duration_since(expiry.checked_at));
            let first = certificates::first_to_go(expiry, now);
            lines.push(format!("  certificates: {first} (read {checked} ago)"));
        }
        lines.extend(self.cluster.status.endpoint.iter().map(|url| format!("  endpoint: {url}")));
        let window = self.cluster.standing_spec().and_then(|spec| spec.maintenance_window.as_ref());
        lines
            .extend(window.map(|window| format!("  maintenance window: {window}; it {}", window.state(now))));
        lines.extend(backup::status_lines(&self.cluster, now).iter().map(|line| format!("  {line}")));
        for host in self.cluster.status.silent_since.keys() {
            lines.push(match liveness::silent_for(&self.cluster, host, now) {
                Some(time) => format!("  {host} has been silent for {}", age(time)),
                None => format!("  {host} is silent"),
            });
        }
        if let Some(nodes) = self.nodes() {
            lines.push(format!("  nodes: {}/{} ready", nodes.ready, nodes.total));
        }
        if let Some(health) = self.known() {
            lines.push(String::new());
            let stale = if health.is_current(now) { "" } else { ", so it is STALE" };
            lines.extend(health.provenance(now).map(|source| format!("This was {source}{stale}.")));
            lines.extend(self.host_lines());
            lines.push(String::new());
            lines.extend(etcd::members(&health.etcd));
            lines.push(String::new());
            let rows = health.components.iter().map(|component| {
                let state =
                    component.error.as_ref().map_or("ready".to_owned(), |error| format!("down: {error}"));
                [component.host.name.clone(), component.program.to_string(), component.url.clone(), state]
            });
            lines.extend(table::headed(["HOST", "COMPONENT", "URL", "STATE"], rows));
        }
        if !self.problems().is_empty() {
            lines.push("\nProblems".into());
        }
        for (problem, remedy) in self.problems().iter().zip(&self.remedies) {
            lines.push(format!("  {} {}", problem.severity.sign(), problem.detail()));
            lines.push(format!("    {remedy}."));
        }
        if let Some(lease @ Lease { holder: Some(holder), .. }) = &self.lease {
            let renewed = age(now.duration_since(lease.renewed));
            lines.push(format!("\nThe lease is with {holder}, last renewed {renewed} ago."));
        }
        for plan in &self.open {
            let next = match plan.shown_phase(self.lease.as_ref(), now) {
                PlanPhase::Running => "running".to_owned(),
                PlanPhase::Waiting => format!("waiting. Next: quorate approve {}", self.here(&plan.id.name)),
                PlanPhase::Paused if plan.awaits_window() => {
                    "paused until the maintenance window opens".to_owned()
                }
                PlanPhase::Expired => "expired. The next plan takes its place".to_owned(),
                phase => format!("{phase}. Next: {}", plan.resume_command()),
            };
            lines.push(format!("\nPlan {} is {next}", plan.id.name));
            lines.extend(plan.emergency_hint());
        }
        if let Some(next) = self.next() {
            lines.push(format!("\nNext: {next}"));
        }
        let name = self.here(name);
        match &self.cluster.spec {
            Err(mistakes) => lines.push(format!("\nThe stored spec is wrong: {mistakes}")),
            Ok(_) if !self.open.is_empty() || (self.next().is_some() && !self.has_unapplied_edits()) => {}
            Ok(_) if self.cluster.deleting => lines.push(format!(
                "\nThe cluster is being deleted. Next: quorate {} {name}",
                if phase < ClusterPhase::Founding { "apply" } else { "destroy" }
            )),
            Ok(_) if self.has_unapplied_edits() => {
                lines.push(format!("\nThe spec has edits that are not applied. Next: quorate apply {name}"))
            }
            Ok(_) if phase < ClusterPhase::Built => lines.push(format!("\nNext: quorate bootstrap {name}")),
            Ok(_) => {}
        }
        lines
    }
}
