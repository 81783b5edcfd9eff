//! `quorate clusters`. The console's fleet view has the same rows.

use jiff::Timestamp;

use super::prelude::*;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::finding::Severity;
use crate::model::plan::record::{LeaseKind, PlanRecord};
use crate::model::program::{brief, versions};
use crate::model::text::{age, count};
use crate::planner::doctor::verdict::{self, Verdict};
use crate::render::plan::Tone;
use crate::render::table;

/// List clusters with their published health, worst first
///
/// It contacts no cluster. `status` probes them, and has an exit code for scripts.
#[derive(Args)]
pub struct Clusters {}

impl Op for Clusters {
    async fn run(self, session: &Session) -> Result<Exit> {
        let engine = session.engine().await?;
        let (api, scope) = (&engine.api, &session.scope(&engine));
        let (clusters, plans, leases) =
            tokio::try_join!(api.every_cluster(scope), api.plans(scope, None), api.leases(scope))?;
        session.warn(clusters.iter().filter_map(|cluster| cluster.as_ref().err()));
        let now = Timestamp::now();
        let judge = |cluster: &Cluster| {
            let mut runs = leases.iter().filter(|lease| lease.kind == LeaseKind::Run && lease.is_live(now));
            verdict::as_published(cluster, runs.any(|lease| lease.queue == cluster.id.queue()), now)
        };
        let judged = Vec::from_iter(clusters.iter().flatten().map(|cluster| (cluster, judge(cluster))));
        let each = judged.iter().map(|(cluster, verdict)| (*cluster, verdict.as_ref()));
        let rows = overview(each, plans.iter().flatten(), now);

        session.json(json!({"clusters": Vec::from_iter(rows.iter().map(Overview::json))}));
        if rows.is_empty() {
            session.say_none(format!("There are no clusters {}.", scope.describe()));
        } else {
            let cells = rows.iter().map(|row| row.cells(session.all_namespaces()).map(|(_, text)| text));
            session.say_all(table::headed(HEADINGS, cells));
        }
        Ok(Exit::Done)
    }
}

pub const HEADINGS: [&str; 6] = ["NAME", "HEALTH", "VERSIONS", "BACKUP", "CERTS", "WAITING"];

pub struct Overview<'a> {
    pub cluster: &'a Cluster,
    /// `None` until it is founded.
    verdict: Option<&'a Verdict>,
    waiting: usize,
    now: Timestamp,
}

/// Worst first, and otherwise in the order given.
pub fn overview<'a, 'p>(
    clusters: impl Iterator<Item = (&'a Cluster, Option<&'a Verdict>)>,
    plans: impl Iterator<Item = &'p PlanRecord>,
    now: Timestamp,
) -> Vec<Overview<'a>> {
    let pending =
        Vec::from_iter(plans.filter(|plan| plan.phase_at(now).is_pending()).filter_map(PlanRecord::cluster));
    let mut rows = Vec::from_iter(clusters.map(|(cluster, verdict)| Overview {
        cluster,
        verdict,
        waiting: pending.iter().filter(|id| **id == cluster.id).count(),
        now,
    }));
    rows.sort_by_key(|row| {
        let worst = row.verdict.and_then(Verdict::worst).map(|problem| problem.severity);
        let failed_backup = row.cluster.backup_failure().map(|_| Severity::Warning);
        (worst.or(failed_backup).ok_or(()), row.waiting == 0, row.verdict.is_none())
    });
    rows
}

/// The verdict with its sign. Warnings take the green away.
pub fn verdict_cell(verdict: &Verdict) -> (Tone, String) {
    let (tone, sign) = match verdict.is_healthy() {
        Some(true) if verdict.problems.is_empty() => (Tone::Good, '●'),
        Some(true) => (Tone::Warning, '●'),
        Some(false) => (Tone::Bad, '✗'),
        None if verdict.is_building => (Tone::Plain, '◐'),
        None if verdict.is_shut_down => (Tone::Warning, '○'),
        None => (Tone::Warning, '?'),
    };
    (tone, format!("{sign} {}", verdict.word()))
}

impl Overview<'_> {
    pub fn cells(&self, names_namespace: bool) -> [(Tone, String); 6] {
        let (Cluster { id, status, .. }, now) = (self.cluster, self.now);
        let none = || (Tone::Quiet, "-".to_owned());
        let health = match self.verdict {
            None => (Tone::Quiet, format!("- {}", status.phase)),
            Some(verdict) => {
                let (tone, word) = verdict_cell(verdict);
                (
                    tone,
                    verdict.worst().map_or(word.clone(), |problem| format!("{word}, {}", problem.headline())),
                )
            }
        };
        let backup = match &status.last_backup {
            _ if self.cluster.backup_failure().is_some() => (Tone::Bad, "✗ failed".to_owned()),
            Some(last) => (Tone::Plain, format!("{} ago", age(now.duration_since(last.taken_at)))),
            None if status.phase == ClusterPhase::Built => (Tone::Warning, "! none".to_owned()),
            None => none(),
        };
        let certificates = status.certificates.as_ref().map_or_else(none, |expiry| {
            let left = age(expiry.expires_at.duration_since(now));
            match expiry {
                _ if expiry.has_passed(now) => (Tone::Bad, "✗ expired".to_owned()),
                _ if expiry.is_due(now) => (Tone::Warning, format!("! {left} left")),
                _ => (Tone::Plain, format!("{left} left")),
            }
        });
        [
            (Tone::Plain, if names_namespace { id.to_string() } else { id.name.clone() }),
            health,
            if status.programs.is_empty() {
                none()
            } else {
                (Tone::Plain, brief(&versions(&status.programs)))
            },
            backup,
            certificates,
            if self.waiting == 0 { none() } else { (Tone::Warning, count(self.waiting, "plan")) },
        ]
    }

    fn json(&self) -> Value {
        let Cluster { id, status, .. } = self.cluster;
        json!({
            "cluster": id,
            "phase": status.phase,
            "healthy": self.verdict.and_then(Verdict::is_healthy),
            "problem": self.verdict.and_then(Verdict::worst).map(|problem| problem.detail()),
            "publishedAt": status.health.as_ref().map(|health| health.etcd.observed_at),
            "versions": versions(&status.programs),
            "lastBackup": status.last_backup,
            "backupFailure": self.cluster.backup_failure(),
            "certificates": status.certificates,
            "waitingPlans": self.waiting,
        })
    }
}
