//! What an engine tells other programs: metrics, conditions and a webhook's news.

pub mod conditions;
pub mod metrics;
pub mod news;
pub mod settling;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use super::doctor::verdict::{self, Verdict};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::QueueId;
use crate::model::plan::record::{Lease, LeaseKind, PlanPhase, PlanRecord};

/// What the management API has, at one moment.
pub struct Snapshot {
    pub clusters: Vec<Cluster>,
    /// Oldest first.
    pub plans: Vec<PlanRecord>,
    pub leases: Vec<Lease>,
    pub now: Timestamp,
}

impl Snapshot {
    fn run_lease(&self, queue: &QueueId) -> Option<&Lease> {
        self.leases.iter().find(|lease| lease.kind == LeaseKind::Run && lease.queue == *queue)
    }

    fn is_running(&self, cluster: &Cluster) -> bool {
        self.run_lease(&cluster.id.queue()).is_some_and(|lease| lease.is_live(self.now))
    }

    /// A plan that waits for the next maintenance window needs nobody, like one that is about to start.
    fn phase(&self, plan: &PlanRecord) -> PlanPhase {
        if plan.awaits_window() {
            return PlanPhase::Approved;
        }
        plan.shown_phase(self.run_lease(&plan.queue()), self.now)
    }

    fn is_open(&self, plan: &PlanRecord) -> bool {
        plan.is_open(&self.plans, self.now)
    }

    fn plans_of(&self, cluster: &Cluster) -> Vec<&PlanRecord> {
        let id = &cluster.id;
        self.plans
            .iter()
            .filter(|plan| plan.id.namespace == id.namespace && plan.spec.queue == id.name)
            .collect()
    }

    /// By the published health. `None` for a cluster that has not been founded.
    fn verdict(&self, cluster: &Cluster) -> Option<Verdict> {
        let health = cluster.status.health.as_deref().ok_or("no engine has published it");
        (health.is_ok() || cluster.status.phase >= ClusterPhase::Founding)
            .then(|| verdict::judge(cluster, health, self.is_running(cluster), self.now))
    }
}

/// When an engine last wrote to a plan's journal. `None` if none has started it.
fn last_worked(plan: &PlanRecord) -> Option<Timestamp> {
    plan.status.journal.last().map(|entry| entry.at)
}

fn is_spec_applied(cluster: &Cluster) -> bool {
    cluster.status.applied.as_ref().is_some_and(|applied| cluster.spec.as_ref() == Ok(&applied.spec))
}
