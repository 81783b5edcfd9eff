//! `quorate status`.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::{self, say};
use super::plans;
use super::session::Session;
use crate::engine::{Engine, Error};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::health::{Health, NodeState};
use crate::model::host::Hosts;
use crate::model::ids::HostId;
use crate::model::lifecycle;
use crate::model::plan::record::{Lease, PlanPhase, PlanRecord};
use crate::model::program::{brief, versions};
use crate::model::spec::Role;
use crate::model::text::{age, list};
use crate::planner::doctor::verdict::{self, Problem, Verdict};
use crate::planner::membership::liveness;
use crate::render::{backup, certificates, etcd, table};

pub struct Status {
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

pub async fn run(session: &Session, name: &str) -> Result<Exit> {
    let (engine, id) = session.cluster(name).await?;
    let status = Status::read(&engine, engine.cluster(&id).await?).await?;
    if session.json() {
        output::json(&status.json())
    } else {
        status.print()
    }
    Ok(if status.is_troubled() { Exit::Failed } else { Exit::Done })
}

impl Status {
    pub async fn read(engine: &Engine, mut cluster: Cluster) -> Result<Self, Error> {
        let id = &cluster.id;
        let health = match engine.health(&cluster).await {
            Err(Error::Refused(why) | Error::Failed(why)) => Some(Err(why)),
            other => other?.map(Ok),
        };
        // How the cluster is does not depend on its plans.
        let plans = match engine.plans_of(id).await {
            Err(Error::Refused(why)) => {
                output::note(format!("warning: {why}"));
                Vec::new()
            }
            other => other?,
        };
        let (lease, now) = (engine.api.lease(id).await?, Timestamp::now());
        let open = plans.iter().filter(|plan| plan.is_open(&plans, now)).cloned().collect();
        let known = health.as_ref().and_then(|health| health.as_ref().ok());
        let hosts = engine.forget_ended_silences(&mut cluster, known).await?;
        let is_running = lease.as_ref().is_some_and(|lease| lease.is_live(now));
        let verdict = health
            .as_ref()
            .map(|health| verdict::judge(&cluster, health.as_ref().map_err(String::as_str), is_running, now));
        let remedies = verdict
            .iter()
            .flat_map(|verdict| &verdict.problems)
            .map(|problem| problem.remedy.text(&cluster.id.name));
        let remedies = remedies.map(|remedy| engine.advice(&cluster.id, &remedy)).collect();
        Ok(Self { cluster, hosts, health, open, lease, verdict, remedies, now })
    }

    fn known(&self) -> Option<&Health> {
        self.health.as_ref()?.as_ref().ok()
    }

    fn healthy(&self) -> Option<bool> {
        self.verdict.as_ref()?.is_healthy()
    }

    /// A founded cluster whose health is unknown must not pass for a sound one.
    pub fn is_troubled(&self) -> bool {
        self.health.is_some() && self.healthy() != Some(true)
    }

    fn headline(&self) -> String {
        let health = self.verdict.as_ref().map(|verdict| format!(", {}", verdict.word())).unwrap_or_default();
        format!("{}: {}{health}", self.cluster.id, self.cluster.status.phase)
    }

    /// Words only, and nothing that changes by itself, such as an age.
    pub fn line(&self) -> String {
        let mut parts = vec![self.headline()];
        parts.extend(self.current().map(|health| health.etcd.quorum().to_string()));
        parts.extend(self.problems().iter().map(|problem| problem.summary.clone()));
        parts.extend(self.health.iter().filter_map(|health| health.clone().err()));
        parts
            .extend(self.has_unapplied_edits().then(|| "the spec has edits that are not applied".to_owned()));
        parts.extend(self.cluster.backup_failure().map(|_| "the scheduled backup failed".to_owned()));
        let due = self
            .cluster
            .status
            .certificates
            .as_ref()
            .filter(|expiry| expiry.is_due(self.now) && !expiry.wants_renewal(self.now));
        parts.extend(due.map(|expiry| format!("{} ends at {:.0}", expiry.certificate, expiry.expires_at)));
        parts.extend(lifecycle::summary(&self.cluster.version_notices(self.now)));
        let phase = |plan: &PlanRecord| plan.shown_phase(self.lease.as_ref(), self.now);
        parts.extend(self.open.iter().map(|plan| format!("plan {} is {}", plan.id.name, phase(plan))));
        parts.join("; ")
    }

    /// Nothing is advised over the head of a plan that is under way, or that would mend it.
    fn next(&self) -> Option<String> {
        let is_at_it = |plan: &PlanRecord| {
            plan.phase().is_unfinished() || (plan.phase().is_pending() && !plan.spec.kind.follows_spec())
        };
        let next = self.verdict.as_ref()?.next().filter(|_| !self.open.iter().any(is_at_it))?;
        Some(self.here(&next.command(&self.cluster.id.name)))
    }

    fn current(&self) -> Option<&Health> {
        self.known().filter(|health| health.is_current(self.now))
    }

    fn problems(&self) -> &[Problem] {
        self.verdict.as_ref().map_or(&[], |verdict| &verdict.problems)
    }

    fn names(&self, role: Role, standby: bool) -> Vec<&HostId> {
        let serving =
            self.hosts.values().filter(|host| host.role() == Some(role) && host.is_standby() == standby);
        serving.map(|host| &host.id).collect()
    }

    fn has_unapplied_edits(&self) -> bool {
        self.cluster
            .status
            .applied
            .as_ref()
            .is_some_and(|applied| self.cluster.spec.as_ref() != Ok(&applied.spec))
    }

    pub fn json(&self) -> Value {
        let role = |role| json!({"role": role, "active": self.names(role, false), "standby": self.names(role, true)});
        let current = self.current();
        let nodes = current.and_then(|health| health.nodes.as_ref()).filter(|nodes| nodes.error.is_none());
        let node = |node: &NodeState| json!({"host": node.name, "ready": node.is_ready(), "cordoned": node.cordoned, "version": node.version});
        let problem = |(problem, remedy): (&Problem, &String)| json!({"host": problem.host, "severity": problem.severity, "detail": problem.detail(), "remedy": remedy});
        json!({
            "cluster": self.cluster.id,
            "phase": self.cluster.status.phase,
            "healthy": self.healthy(),
            "unappliedEdits": self.has_unapplied_edits(),
            "roles": Role::ALL.map(role),
            "programs": self.cluster.status.programs,
            "versionWarnings": self.cluster.version_notices(self.now),
            "rolling": self.cluster.status.rolling,
            "certificates": self.cluster.status.certificates,
            "endpoint": self.cluster.status.endpoint,
            "lastBackup": self.cluster.status.last_backup,
            "backupFailure": self.cluster.backup_failure(),
            "etcd": current.map(|health| &health.etcd),
            "components": current.map(|health| &health.components),
            "silentNodes": current.map(|health| &health.silent_nodes),
            "nodes": nodes.map(|nodes| Vec::from_iter(nodes.states.iter().map(node))),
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

    fn print(&self) {
        let (name, phase, now) = (&self.cluster.id.name, self.cluster.status.phase, self.now);
        say(format!("Cluster {}", self.headline()));
        for (role, wanted) in self.cluster.standing_spec().iter().flat_map(|spec| spec.wanted_roles()) {
            let (active, standby) = (self.names(role, false).len(), self.names(role, true).len());
            say(format!("  {role}: {active}/{} active, {standby}/{} standby", wanted.active, wanted.standby));
        }
        let mut alike = BTreeMap::<String, Vec<&str>>::new();
        for host in self.hosts.values().filter(|host| !host.versions.is_empty()) {
            alike.entry(brief(&host.versions)).or_default().push(&host.id.name);
        }
        if phase == ClusterPhase::Built {
            say(format!("  versions: {}", brief(&versions(&self.cluster.status.programs))));
        }
        alike.into_iter().for_each(|(versions, hosts)| say(format!("    {versions} on {}", list(hosts))));
        for notice in self.cluster.version_notices(now) {
            let remedy = notice.upgrade(&self.here(name)).map(|command| format!(". To upgrade: {command}"));
            say(format!("  warning: {}{}", notice.detail, remedy.unwrap_or_default()));
        }
        if let Some(expiry) = &self.cluster.status.certificates {
            let checked = age(now.duration_since(expiry.checked_at));
            say(format!("  certificates: {} (read {checked} ago)", certificates::first_to_go(expiry, now)));
        }
        self.cluster.status.endpoint.iter().for_each(|url| say(format!("  endpoint: {url}")));
        backup::status_lines(&self.cluster, now).iter().for_each(|line| say(format!("  {line}")));
        for host in self.cluster.status.silent_since.keys() {
            say(match liveness::silent_for(&self.cluster, host, now) {
                Some(time) => format!("  {host} has been silent for {}", age(time)),
                None => format!("  {host} is silent"),
            });
        }
        if let Some(nodes) =
            self.current().and_then(|health| health.nodes.as_ref()).filter(|nodes| nodes.error.is_none())
        {
            say(format!("  nodes: {}/{} ready", nodes.ready, nodes.total));
        }
        if let Some(health) = self.known() {
            say("");
            let stale = if health.is_current(now) { "" } else { ", so it is STALE" };
            health.provenance(now).iter().for_each(|source| say(format!("This was {source}{stale}.")));
            etcd::members(&health.etcd).iter().for_each(say);
            say("");
            let rows = health.components.iter().map(|component| {
                let state =
                    component.error.as_ref().map_or("ready".to_owned(), |error| format!("down: {error}"));
                [component.host.name.clone(), component.program.to_string(), component.url.clone(), state]
            });
            table::headed(["HOST", "COMPONENT", "URL", "STATE"], rows).iter().for_each(say);
        }
        if !self.problems().is_empty() {
            say("\nProblems");
        }
        for (problem, remedy) in self.problems().iter().zip(&self.remedies) {
            say(format!("  {} {}", problem.severity.sign(), problem.detail()));
            say(format!("    {remedy}."));
        }
        if let Some(lease @ Lease { holder: Some(holder), .. }) = &self.lease {
            say(format!(
                "\nThe lease is with {holder}, last renewed {} ago.",
                age(now.duration_since(lease.renewed))
            ));
        }
        for plan in &self.open {
            let next = match plan.shown_phase(self.lease.as_ref(), now) {
                PlanPhase::Running => "running".to_owned(),
                PlanPhase::Waiting => format!("waiting. Next: quorate approve {}", self.here(&plan.id.name)),
                PlanPhase::Expired => "expired. The next plan takes its place".to_owned(),
                phase => format!("{phase}. Next: {}", plan.resume_command()),
            };
            say(format!("\nPlan {} is {next}", plan.id.name));
            plan.emergency_hint().iter().for_each(say);
        }
        if let Some(next) = self.next() {
            say(format!("\nNext: {next}"));
        }
        let name = self.here(name);
        match &self.cluster.spec {
            Err(mistakes) => say(format!("\nThe stored spec is wrong: {mistakes}")),
            Ok(_) if !self.open.is_empty() || (self.next().is_some() && !self.has_unapplied_edits()) => {}
            Ok(_) if self.cluster.deleting => say(format!(
                "\nThe cluster is being deleted. Next: quorate {} {name}",
                if phase < ClusterPhase::Founding { "apply" } else { "destroy" }
            )),
            Ok(_) if self.has_unapplied_edits() => {
                say(format!("\nThe spec has edits that are not applied. Next: quorate apply {name}"))
            }
            Ok(_) if phase < ClusterPhase::Built => say(format!("\nNext: quorate bootstrap {name}")),
            Ok(_) => {}
        }
    }
}
