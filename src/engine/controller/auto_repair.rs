//! Watches over a cluster, and proposes what would mend it: replacing hosts that have stayed silent, or
//! ending a NOSPACE alarm. It proposes and nothing more: a person approves.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{Controller, Say, needs_reconciling};
use crate::drivers::kube::ApiError;
use crate::engine::Error;
use crate::engine::observe::ReadMode;
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::etcd::membership::{LeavingState, MembershipWork};
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{PlanPhase, RecordStatus};
use crate::model::plan::{ClusterWork, Intent, Operation, PlanKind, Request};
use crate::model::text::list;
use crate::planner::doctor::verdict;
use crate::planner::membership::liveness::{self, Trouble};

const CHECK_HOSTS: Duration = Duration::from_secs(2);
/// While every node is heard, a cluster's thousands of hosts are not listed for the sake of its standbys.
const WHILE_HEALTHY: Duration = Duration::from_secs(20);
/// While the trouble stays the same, the world may still change what can be done about it.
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
    // Every member is silent for a while in a bootstrap or a restore, and that is no news.
    if plans.contains(&PlanPhase::Running) {
        return Ok(None);
    }
    Ok(verdict?.filter(|_| !plans.iter().any(|phase| phase.is_unfinished())))
}

impl Controller<'_> {
    /// Returns when the cluster no longer wants this.
    pub async fn auto_repair(self, id: &ClusterId, say: Say<'_>) {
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
    async fn update_silences(self, id: &ClusterId) -> Result<Option<(Cluster, Verdict)>, Error> {
        let is_kept = |cluster: &Cluster| needs_reconciling(cluster) && !cluster.deleting;
        let Some(seen) = self.api.cluster(id).await?.filter(|seen| is_kept(&seen.cluster)) else {
            return Ok(None);
        };
        let (hosts, now) = (self.engine.labelled_hosts(id).await?, Timestamp::now());
        let status = ClusterStatus {
            silent_since: liveness::silences(&seen.cluster, &hosts, now),
            ..seen.cluster.status.clone()
        };
        if status != seen.cluster.status {
            match self.api.set_cluster_status(&seen, &status).await {
                // Health was published meanwhile. The next look tries again.
                Err(ApiError::Conflict(_)) => {}
                other => other?,
            }
        }
        let trouble = liveness::trouble(&seen.cluster, &hosts, now);
        Ok(Some((Cluster { status, ..seen.cluster }, trouble)))
    }

    /// Says what came of it, if that is worth saying.
    async fn propose_remedy(self, cluster: &Cluster, trouble: Verdict) -> Result<String, Error> {
        let (name, plans) = (&cluster.id.name, self.engine.plans().plans_of(&cluster.id.queue()).await?);
        for plan in plans
            .iter()
            .filter(|plan| plan.phase().is_pending() && plan.spec.kind == PlanKind::Change(Intent::Replace))
        {
            let Ok(content) = self.engine.plans().content(plan).await else { continue };
            let Operation::Change(_, PlanOptions { replaced, unasked, .. }) = content.inputs.operation()
            else {
                continue;
            };
            let is_current =
                cluster.status.health.as_ref().is_some_and(|health| health.is_current(Timestamp::now()));
            if unasked
                && is_current
                && replaced.iter().any(|host| !cluster.status.silent_since.contains_key(host))
            {
                let message = "a host that it would replace is no longer silent".into();
                self.api
                    .set_plan_status(
                        plan,
                        &RecordStatus { phase: PlanPhase::Stale, message, ..plan.status.clone() },
                    )
                    .await?;
            }
        }
        // A plan whose engine was killed is still stored as running.
        let is_running = plans.iter().any(|plan| plan.phase() == PlanPhase::Running);
        let lease = if is_running { self.api.lease(&cluster.id.queue()).await? } else { None };
        let phases = plans.iter().map(|plan| plan.shown_phase(lease.as_ref(), Timestamp::now()));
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
            self.engine
                .observer()
                .plan_with(&Request::stored(cluster, operation), ReadMode::Unasked, &|_, _| {})
                .await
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
            return Ok(format!(
                "{name}: a host is silent, but it is pinned or is an etcd member, so it keeps its role"
            ));
        }
        let mut removals = plan
            .cluster_work()
            .and_then(ClusterWork::membership)
            .into_iter()
            .flat_map(MembershipWork::removals);
        if let Some(back) = removals.find(|removal| removal.state == LeavingState::Healthy) {
            return Ok(format!(
                "{name}: {} serves again, so its replacement is not proposed",
                back.host.name
            ));
        }
        // Someone has said no to exactly this.
        if !plan.has_work() || plans.iter().any(|earlier| earlier.refuses(plan.content.digest())) {
            return Ok(String::new());
        }
        Ok(format!(
            "{name}: plan {} waits for approval, to {title}",
            self.engine.plans().propose(&plan).await?.id.name
        ))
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
