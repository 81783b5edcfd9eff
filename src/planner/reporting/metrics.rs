//! The engine's metrics. What is unknown is left out, and no label names a host or a plan.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Snapshot, is_spec_applied, last_worked};
use crate::model::cluster::Cluster;
use crate::model::etcd::{CORRUPT, NO_SPACE};
use crate::model::finding::Severity;
use crate::model::health::{Health, Nodes};
use crate::model::plan::record::{LeaseKind, PlanPhase};
use crate::model::program::Program;
use crate::planner::doctor::verdict::Verdict;
use crate::render::metrics::{Metric, Metrics};

const API_UP: Metric = ("quorate_api_up", "Whether the management API could be read.");
const RUNS: Metric = ("quorate_plan_runs_total", "Attempts by this engine to run a plan.");
const SERVING: Metric = ("quorate_engine_serving", "Whether this engine holds the namespace's lease.");
const PLANS: Metric = ("quorate_plans", "Stored plans.");
const HEALTHY: Metric =
    ("quorate_cluster_healthy", "Whether `quorate status` calls the cluster healthy. Absent if unknown.");
const HEALTH_AGE: Metric = ("quorate_cluster_health_age_seconds", "The age of the published health.");
const LAST_BACKUP: Metric =
    ("quorate_cluster_last_backup_timestamp_seconds", "When the last backup was taken. Absent if none was.");
const BACKUP_FAILING: Metric = (
    "quorate_cluster_backup_failing",
    "Whether the last scheduled backup failed. Absent without a schedule.",
);
const EXPIRY: Metric = (
    "quorate_cluster_certificate_expiry_timestamp_seconds",
    "When the certificate that needs attention first expires, on disk or as served.",
);
const DUE: Metric =
    ("quorate_cluster_certificates_due", "Whether a certificate is due for renewal, or has expired.");
const EXPIRY_AGE: Metric =
    ("quorate_cluster_certificates_age_seconds", "The time since the certificates were last read.");
const ROLLING: Metric =
    ("quorate_cluster_rolling", "Whether hosts have yet to follow the applied versions and flags.");
const VOTERS: Metric = ("quorate_etcd_voters", "etcd's voting members.");
const HEALTHY_VOTERS: Metric = ("quorate_etcd_healthy_voters", "Those that served a linearizable read.");
const ALARM: Metric = ("quorate_etcd_alarm", "Whether a member has raised this alarm.");
const PHASE: Metric = ("quorate_cluster_phase", "Always 1. The label says how far the cluster is built.");
const DELETING: Metric = ("quorate_cluster_deleting", "Whether the cluster is being deleted.");
const APPLIED: Metric = ("quorate_cluster_spec_applied", "Whether the stored spec is the applied one.");
const PROBLEMS: Metric = ("quorate_cluster_problems", "The problems that `quorate status` lists.");
const API_SERVERS: Metric = ("quorate_cluster_api_servers", "The cluster's API servers.");
const READY_API_SERVERS: Metric = ("quorate_cluster_ready_api_servers", "The API servers that are ready.");
const NODES: Metric = ("quorate_cluster_nodes", "The cluster's Nodes. Absent if they cannot be read.");
const READY_NODES: Metric = ("quorate_cluster_ready_nodes", "The Nodes that are Ready.");
const CORDONED_NODES: Metric = ("quorate_cluster_cordoned_nodes", "The Nodes that are cordoned.");
const SHUT_DOWN: Metric =
    ("quorate_cluster_shut_down", "Whether the cluster is down because someone has shut it down.");
const IN_MAINTENANCE: Metric = ("quorate_cluster_hosts_in_maintenance", "The hosts that are in maintenance.");
const EXCUSED: Metric = (
    "quorate_cluster_down_in_maintenance",
    "The voters, API servers or Nodes that are down on hosts in maintenance.",
);
const CLUSTER_PLANS: Metric = ("quorate_cluster_plans", "Stored plans, by cluster.");
const FAILED_PLANS: Metric =
    ("quorate_cluster_failed_plans", "Failed plans that were not resumed, cancelled or followed by another.");
const WAITING_AGE: Metric =
    ("quorate_cluster_waiting_plan_age_seconds", "The age of the oldest plan that waits for approval.");
const LAST_PLAN: Metric = (
    "quorate_cluster_last_plan_timestamp_seconds",
    "When the last plan stopped running, and with what outcome.",
);
const MESSAGES: Metric = ("quorate_webhook_messages_total", "Messages that were delivered, or given up.");
const FAILURES: Metric = ("quorate_webhook_failures_total", "Attempts to post a message that failed.");
const QUEUED: Metric = ("quorate_webhook_queued_messages", "Messages that are not delivered yet.");

/// Published health that lists this many Nodes may have left out some that are cordoned.
const MOST_LISTED: usize = 100;

/// What an engine has done since it started.
pub struct Activity {
    pub engine: String,
    pub runs_done: u32,
    pub runs_failed: u32,
    /// `None` without a webhook.
    pub deliveries: Option<Deliveries>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deliveries {
    pub delivered: u32,
    pub dropped: u32,
    pub failures: u32,
    pub queued: usize,
}

/// There is no snapshot if the management API could not be read.
pub fn of(snapshot: Option<&Snapshot>, activity: &Activity) -> Metrics {
    let mut metrics = Metrics::default();
    metrics.add(API_UP, &[], snapshot.is_some());
    metrics.add(RUNS, &[("outcome", "done")], activity.runs_done);
    metrics.add(RUNS, &[("outcome", "error")], activity.runs_failed);
    if let Some(Deliveries { delivered, dropped, failures, queued }) = activity.deliveries {
        metrics.add(MESSAGES, &[("outcome", "delivered")], delivered);
        metrics.add(MESSAGES, &[("outcome", "dropped")], dropped);
        metrics.add(FAILURES, &[], failures);
        metrics.add(QUEUED, &[], queued as f64);
    }
    let Some(snapshot) = snapshot else { return metrics };
    for lease in snapshot.leases.iter().filter(|lease| lease.kind == LeaseKind::Serve) {
        let is_ours = lease.live_holder(snapshot.now) == Some(&activity.engine);
        metrics.add(SERVING, &[("namespace", &lease.queue.namespace)], is_ours);
    }
    add_plans(&mut metrics, snapshot);
    for cluster in &snapshot.clusters {
        let mut series = Series { metrics: &mut metrics, cluster };
        series.status(snapshot.now);
        series.outcomes(snapshot);
        let verdict = snapshot.verdict(cluster);
        let is_shut_down = verdict.as_ref().is_some_and(|verdict| verdict.is_shut_down);
        series.add(SHUT_DOWN, is_shut_down);
        if let Some(verdict) = verdict {
            series.verdict(&verdict, snapshot);
        }
        if let Some(health) = cluster.status.health.as_ref().filter(|_| !is_shut_down) {
            series.health(health, snapshot.now);
        }
    }
    metrics
}

fn add_plans(metrics: &mut Metrics, snapshot: &Snapshot) {
    let mut oldest = BTreeMap::new();
    for plan in &snapshot.plans {
        let (namespace, queue) = (plan.id.namespace.as_str(), plan.spec.queue.as_str());
        // There may be a queue for each of thousands of free hosts, so all but the stored clusters' count as one.
        let is_its = |cluster: &Cluster| cluster.id.namespace == namespace && cluster.id.name == queue;
        let labels = [
            ("namespace", namespace),
            ("cluster", if snapshot.clusters.iter().any(is_its) { queue } else { "" }),
        ];
        let phase = snapshot.phase(plan);
        let word = phase.to_string();
        metrics.add(PLANS, &[labels[0], ("phase", &word)], 1);
        metrics.add(CLUSTER_PLANS, &[labels[0], labels[1], ("phase", &word)], 1);
        if phase == PlanPhase::Failed {
            metrics.add(FAILED_PLANS, &labels, snapshot.is_open(plan));
        } else if phase == PlanPhase::Waiting {
            oldest.entry(labels).or_insert(plan.spec.proposed_at);
        }
    }
    for (labels, proposed_at) in oldest {
        metrics.add(WAITING_AGE, &labels, snapshot.now.duration_since(proposed_at).as_secs_f64());
    }
}

/// The series of one cluster.
struct Series<'a> {
    metrics: &'a mut Metrics,
    cluster: &'a Cluster,
}

impl Series<'_> {
    fn add_with(&mut self, metric: Metric, more: &[(&str, &str)], value: impl Into<f64>) {
        let id = &self.cluster.id;
        let own = [("namespace", id.namespace.as_str()), ("cluster", &id.name)];
        self.metrics.add(metric, &[&own[..], more].concat(), value);
    }

    fn add(&mut self, metric: Metric, value: impl Into<f64>) {
        self.add_with(metric, &[], value);
    }

    fn status(&mut self, now: Timestamp) {
        let cluster = self.cluster;
        self.add_with(PHASE, &[("phase", &cluster.status.phase.to_string())], 1);
        self.add(DELETING, cluster.deleting);
        self.add(APPLIED, is_spec_applied(cluster));
        self.add(ROLLING, cluster.status.rolling);
        self.add(IN_MAINTENANCE, cluster.status.maintenance.len() as f64);
        if let Some(last) = &cluster.status.last_backup {
            self.add(LAST_BACKUP, last.taken_at.as_second() as f64);
        }
        if cluster.backup_interval().is_some() {
            self.add(BACKUP_FAILING, cluster.backup_failure().is_some());
        }
        if let Some(expiry) = &cluster.status.certificates {
            self.add(EXPIRY, expiry.expires_at.as_second() as f64);
            self.add(DUE, expiry.is_due(now));
            self.add(EXPIRY_AGE, now.duration_since(expiry.checked_at).as_secs_f64());
        }
    }

    fn outcomes(&mut self, snapshot: &Snapshot) {
        // Samples add up, so this only makes sure that the series is there.
        self.add(FAILED_PLANS, 0);
        let plans = snapshot.plans_of(self.cluster).into_iter();
        let ran = plans.filter_map(|plan| Some((last_worked(plan)?, snapshot.phase(plan))));
        if let Some((at, phase)) = ran
            .filter(|(_, phase)| ![PlanPhase::Running, PlanPhase::Approved].contains(phase))
            .max_by_key(|(at, _)| *at)
        {
            self.add_with(LAST_PLAN, &[("outcome", &phase.to_string())], at.as_second() as f64);
        }
    }

    fn verdict(&mut self, verdict: &Verdict, snapshot: &Snapshot) {
        let health = self.cluster.status.health.as_ref();
        if let Some(healthy) = health.and(verdict.is_healthy()) {
            self.add(HEALTHY, healthy);
        }
        let is_known = health.is_some_and(|health| health.is_current(snapshot.now));
        for (severity, word) in
            [(Severity::Problem, "problem"), (Severity::Unknown, "unknown"), (Severity::Warning, "warning")]
        {
            let found = verdict.problems.iter().filter(|problem| problem.severity == severity).count();
            if is_known || found > 0 {
                self.add_with(PROBLEMS, &[("severity", word)], found as f64);
            }
        }
    }

    fn health(&mut self, health: &Health, now: Timestamp) {
        self.add(HEALTH_AGE, now.duration_since(health.etcd.observed_at).as_secs_f64());
        if !health.is_current(now) {
            return;
        }
        let quorum = health.etcd.quorum();
        self.add(VOTERS, quorum.voters as f64);
        self.add(HEALTHY_VOTERS, quorum.healthy as f64);
        self.down_in_maintenance(health);
        for alarm in [NO_SPACE, CORRUPT] {
            let is_raised = health.etcd.has_alarm(alarm);
            if is_raised || quorum.holds() {
                self.add_with(ALARM, &[("alarm", alarm)], is_raised);
            }
        }
        if let (ready, total @ 1..) = health.api_servers() {
            self.add(API_SERVERS, total as f64);
            self.add(READY_API_SERVERS, ready as f64);
        }
        if let Some(nodes) = health.nodes.as_ref().filter(|nodes| nodes.error.is_none()) {
            self.nodes(nodes);
        }
    }

    fn down_in_maintenance(&mut self, health: &Health) {
        let names = &self.cluster.status.maintenance;
        let voters = health.etcd.members.iter().filter(|it| !it.learner && it.healthy != Some(true));
        let servers =
            health.components.iter().filter(|it| it.program == Program::KubeApiserver && !it.healthy);
        for (kind, down) in [
            ("voter", voters.filter(|it| names.contains_key(&it.name)).count()),
            ("api-server", servers.filter(|it| names.contains_key(&it.host.name)).count()),
            ("node", names.keys().filter(|name| health.is_node_ready(name) == Some(false)).count()),
        ] {
            self.add_with(EXCUSED, &[("kind", kind)], down as f64);
        }
    }

    fn nodes(&mut self, nodes: &Nodes) {
        self.add(NODES, nodes.total as f64);
        self.add(READY_NODES, nodes.ready as f64);
        if nodes.states.len() < MOST_LISTED || nodes.states.len() == nodes.total {
            self.add(CORDONED_NODES, nodes.states.iter().filter(|node| node.cordoned).count() as f64);
        }
    }
}
