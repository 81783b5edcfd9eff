//! Watches a cluster, and proposes repairs: replacing hosts that have stayed silent, or
//! ending a NOSPACE alarm. It only proposes them. A person approves.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Controller, Say, needs_reconciling};
use crate::drivers::kube::ApiError;
use crate::engine::observe::ReadMode;
use crate::engine::{Error, Result};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::etcd::membership::{LeavingState, MembershipWork};
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::{ClusterWork, Intent, Operation, PlanKind, Request};
use crate::model::text::list;
use crate::planner::doctor::verdict;
use crate::planner::membership::liveness::{self, Trouble};

const CHECK_HOSTS: Duration = Duration::from_secs(2);
/// While every node reports, a cluster's thousands of hosts are listed less often. Only standbys need the list then.
const WHILE_HEALTHY: Duration = Duration::from_secs(20);
/// The fault may stay the same while what can be done about it changes.
const PLAN_AGAIN: Duration = Duration::from_secs(30);

/// What to propose a plan for, or why none may be.
type Verdict = Result<Option<Trouble>, String>;

pub fn is_dynamic(cluster: &Cluster) -> bool {
    !cluster.deleting && cluster.status.applied.as_ref().is_some_and(|applied| applied.spec.dynamic_roles)
}

fn is_quiet(cluster: &Cluster) -> bool {
    let health = cluster.status.health.as_ref().filter(|health| health.silent_nodes.is_some());
    !is_dynamic(cluster)
        && cluster.status.silent_since.is_empty()
        && health.is_some_and(|health| {
            verdict::judge(cluster, Ok(health), false, Timestamp::now()).is_healthy() == Some(true)
        })
}

/// What is left of a verdict while the cluster has plans in these phases.
fn given_plans(plans: &[PlanPhase], verdict: Verdict) -> Verdict {
    // Every member is silent for a while in a bootstrap or a restore, which is expected.
    if plans.contains(&PlanPhase::Running) {
        return Ok(None);
    }
    Ok(verdict?.filter(|_| !plans.iter().any(|phase| phase.is_unfinished())))
}

impl Controller<'_> {
    /// Returns once the cluster is deleted, or has nothing to watch.
    pub(super) async fn auto_repair(self, id: &ClusterId, say: Say<'_>) {
        let (mut said, mut planned) = (String::new(), None::<(Verdict, Instant)>);
        loop {
            let mut pause = CHECK_HOSTS;
            let news = async {
                let Some((cluster, trouble)) = self.update_silences(id).await? else { return Ok(None) };
                pause = if is_quiet(&cluster) { WHILE_HEALTHY } else { CHECK_HOSTS };
                let is_known = |(last, at): &(_, Instant)| {
                    *last == trouble && (trouble == Ok(None) || at.elapsed() < PLAN_AGAIN)
                };
                if planned.as_ref().is_some_and(is_known) {
                    return Ok(Some(said.clone()));
                }
                planned = Some((trouble.clone(), Instant::now()));
                self.propose_remedy(&cluster, trouble).await.map(Some)
            };
            let failed = |error: Error| Some(format!("{}: nothing is proposed: {error}", id.name));
            let Some(news) = news.await.unwrap_or_else(failed) else { return };
            if news != said && !news.is_empty() {
                say(&news);
            }
            said = news;
            sleep(pause).await;
        }
    }

    /// Brings the stored silences up to date. Any failed read ends this before anything is written.
    async fn update_silences(self, id: &ClusterId) -> Result<Option<(Cluster, Verdict)>> {
        let is_kept = |cluster: &Cluster| needs_reconciling(cluster) && !cluster.deleting;
        let Some(seen) = self.api.cluster(id).await?.filter(|seen| is_kept(&seen.cluster)) else {
            return Ok(None);
        };
        let (hosts, now) = (self.engine.labelled_hosts(id).await?, Timestamp::now());
        let silent_since = liveness::silences(&seen.cluster, &hosts, now);
        let status = ClusterStatus { silent_since, ..seen.cluster.status.clone() };
        if status != seen.cluster.status {
            match self.api.set_cluster_status(&seen, &status).await {
                // Health was published meanwhile. The next poll tries again.
                Err(ApiError::Conflict(_)) => {}
                other => other?,
            }
        }
        let trouble = liveness::trouble(&seen.cluster, &hosts, now);
        Ok(Some((Cluster { status, ..seen.cluster }, trouble)))
    }

    /// Marks its own proposals as stale if they replace a host that reports again.
    async fn withdraw_replacements(self, cluster: &Cluster, plans: &[PlanRecord]) -> Result<()> {
        let ClusterStatus { health, silent_since, .. } = &cluster.status;
        let replaces = |plan: &&PlanRecord| plan.spec.kind == PlanKind::Change(Intent::Replace);
        for plan in plans.iter().filter(|plan| plan.phase().is_pending()).filter(replaces) {
            if let Ok(content) = self.plans.content(plan).await
                && let Operation::Change(_, PlanOptions { replaced, unasked: true, .. }) =
                    content.inputs.operation()
                && health.as_ref().is_some_and(|health| health.is_current(Timestamp::now()))
                && replaced.iter().any(|host| !silent_since.contains_key(host))
            {
                let why = "a host that it would replace is no longer silent";
                self.plans.set_phase(plan, PlanPhase::Stale, why).await?;
            }
        }
        Ok(())
    }

    /// Returns a line for the log, which is empty if there is nothing to report.
    async fn propose_remedy(self, cluster: &Cluster, trouble: Verdict) -> Result<String> {
        let (name, plans) = (&cluster.id.name, self.plans.plans_of(&cluster.id.queue()).await?);
        self.withdraw_replacements(cluster, &plans).await?;
        // A plan whose engine was killed is still stored as running.
        let is_running = plans.iter().any(|plan| plan.phase() == PlanPhase::Running);
        let lease = if is_running { self.api.lease(&cluster.id.queue()).await? } else { None };
        let phases = plans
            .iter()
            .filter(|plan| !plan.status.window_closed)
            .map(|plan| plan.shown_phase(lease.as_ref(), Timestamp::now()));
        let trouble = given_plans(&Vec::from_iter(phases), trouble);
        let Some(trouble) = trouble.map_err(Error::Refused)? else { return Ok(String::new()) };
        let (mut operation, mut title) = match trouble {
            Trouble::NoSpace => (Operation::Etcd(EtcdTask::ClearNoSpace), "end the NOSPACE alarm".to_owned()),
            Trouble::Vacant(hosts) => (Intent::Refill.into(), format!("refill the slot of {}", list(hosts))),
            Trouble::Dead(hosts) => {
                let options = PlanOptions { unasked: true, ..PlanOptions::replacing(hosts.clone()) };
                (Operation::Change(Intent::Replace, options), format!("replace {}", list(hosts)))
            }
        };
        let make = async |operation: Operation| {
            let request = Request::stored(cluster, operation);
            self.observer.plan_with(&request, ReadMode::Background, &|_, _| {}).await
        };
        let mut plan = make(operation.clone()).await?;
        // Of the alternatives, only this one takes nothing that is in use, and so needs no choice by a person.
        if let Some(relaxed) = plan.offers.iter().find_map(|offer| offer.way.relaxed_spread()) {
            operation = Operation::Change(Intent::Replace, relaxed.clone());
            title += " with the spread relaxed";
            plan = make(operation.clone()).await?;
        }
        if let Some(blocker) = plan.blockers.first() {
            let ways = match &operation {
                Operation::Change(Intent::Replace, options) => format!(". See `{}`", options.command(name)),
                _ => String::new(),
            };
            return Ok(format!("{name}: no plan can {title}: {blocker}{ways}"));
        }
        if operation == Intent::Refill.into() && plan.releases().is_empty() {
            let why = "it is pinned or is an etcd member";
            return Ok(format!("{name}: a host is silent, but {why}, so it keeps its role"));
        }
        let membership = plan.cluster_work().and_then(ClusterWork::membership);
        let mut removals = membership.into_iter().flat_map(MembershipWork::removals);
        if let Some(back) = removals.find(|removal| removal.state == LeavingState::Healthy) {
            let host = &back.host.name;
            return Ok(format!("{name}: {host} serves again, so its replacement is not proposed"));
        }
        // A plan that someone has rejected is not proposed again.
        if !plan.has_work() || plans.iter().any(|earlier| earlier.refuses(plan.content.digest())) {
            return Ok(String::new());
        }
        let proposed = self.plans.propose(&plan).await?;
        Ok(format!("{name}: plan {} waits for approval, to {title}", proposed.id.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_plan_holds_back_a_remedy_and_only_a_running_one_the_alarm() {
        let (alarm, full) = (|| Err("all are silent".to_owned()), || Ok(Some(Trouble::NoSpace)));
        let left = |phase| [alarm(), full()].map(|verdict| given_plans(&[phase], verdict));
        assert_eq!(left(PlanPhase::Running), [Ok(None), Ok(None)]);
        assert_eq!(left(PlanPhase::Paused), [alarm(), Ok(None)]);
        assert_eq!(left(PlanPhase::Interrupted), [alarm(), Ok(None)]);
        assert_eq!(left(PlanPhase::Done), [alarm(), full()]);
    }
}
