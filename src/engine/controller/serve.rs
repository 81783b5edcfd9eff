//! What only `quorate run` does: proposing plans for edited clusters, and starting other people's plans.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;

use super::announcer::Announcer;
use super::{Controller, POLL_CLUSTERS, Say};
use crate::drivers::kube::Scope;
use crate::engine::observe::ReadMode;
use crate::engine::{Engine, Error, Result, engine_name, lock};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::components::set::{ComponentSet, SetSpec, Site};
use crate::model::ids::{ClusterId, PlanId, SetId, Uid};
use crate::model::plan::record::{Lease, LeaseKind, PlanPhase, PlanRecord};
use crate::model::plan::{BlockerKind, Intent, Request, Subject};

const POLL_WORK: Duration = Duration::from_secs(2);
const TRY_AGAIN: Duration = Duration::from_secs(15);
const PLAN_AGAIN: Duration = Duration::from_secs(60);

/// Logs a message only if it differs from the last one about the same subject.
pub(super) struct OnceLogger<'a>(Say<'a>, Mutex<BTreeMap<String, String>>);

impl OnceLogger<'_> {
    pub(super) fn of(&self, subject: impl ToString, result: Result<String>) {
        let subject = subject.to_string();
        let text = result.unwrap_or_else(|error| format!("error: {subject}: {error}"));
        let last = lock(&self.1).insert(subject, text.clone());
        if !text.is_empty() && last.as_ref() != Some(&text) {
            self.0(&text);
        }
    }

    fn listed<T>(&self, what: &str, result: Result<Vec<T>, impl Into<Error>>) -> Vec<T> {
        let mut found = Vec::new();
        self.of(what, result.map(|all| found = all).map(|()| String::new()).map_err(Into::into));
        found
    }
}

fn is_unsettled(cluster: &Cluster) -> bool {
    let applied = cluster.status.applied.as_ref().map(|applied| &applied.spec);
    cluster.deleting
        || cluster.status.rolling
        || cluster.status.phase < ClusterPhase::Built
        || cluster.spec.as_ref().ok() != applied
}

impl Controller<'_> {
    /// Runs until the engine is stopped. In each namespace one engine serves, and the others stand by.
    pub async fn serve<R: Future<Output = Result<()>>>(
        self,
        scope: &Scope,
        say: Say<'_>,
        announcer: Option<&Announcer>,
        run: impl Fn(PlanRecord) -> R,
    ) {
        let (log, run) = (&OnceLogger(say, Mutex::default()), &run);
        let namespaces = || async {
            if let Scope::Namespace(only) = scope {
                return vec![only.clone()];
            }
            let clusters = log.listed("clusters", self.api.clusters(scope).await);
            let plans = log.listed("plans", self.api.plans(scope, None).await);
            let sets = log.listed("sets", self.api.sets(scope).await);
            let mut all = BTreeSet::from_iter(clusters.into_iter().map(|cluster| cluster.id.namespace));
            all.extend(plans.into_iter().flatten().map(|plan| plan.id.namespace));
            all.extend(sets.into_iter().map(|set| set.id.namespace));
            Vec::from_iter(all)
        };
        let serve = |namespace: String| async move {
            let (scope, namespace) = (&Scope::Namespace(namespace.clone()), &namespace);
            let work = |fenced: Engine| async move {
                say(&format!("Serving {} as {}", scope.describe(), engine_name()));
                tokio::join!(
                    self.run_approved(scope, log, run),
                    fenced.controller().propose_changes(scope, log),
                    fenced.controller().propose_for_sets(scope, log),
                    fenced.controller().schedule_backups(scope, say),
                    fenced.controller().report(namespace, announcer, log)
                )
            };
            self.with_lease(&Lease::engine_of(namespace), LeaseKind::Serve, say, work).await;
        };
        self.run_jobs(POLL_CLUSTERS, namespaces, serve).await;
    }

    /// Approved plans, and those whose engine went away. What was paused, or failed, waits until a person asks.
    async fn run_approved<R: Future<Output = Result<()>>>(
        self,
        scope: &Scope,
        log: &OnceLogger<'_>,
        run: &impl Fn(PlanRecord) -> R,
    ) {
        let find = || async {
            let plans = log.listed(&format!("plans {}", scope.describe()), self.api.plans(scope, None).await);
            let due = plans.into_iter().flatten().filter(|plan| plan.is_due(Timestamp::now()));
            due.map(|plan| plan.id).collect()
        };
        let attempt = |id: PlanId| async move {
            let outcome = async {
                let record = self.plans.record(&id).await?;
                let phase = self.plans.live_phase(&record).await?;
                if phase == PlanPhase::Running || !record.is_due(Timestamp::now()) {
                    return Ok(String::new());
                }
                // Trying would only turn its owner's interrupted plan into a failed one.
                if let Subject::Components(_) = record.queue().subject()
                    && let Some(content) = self.plans.verified_content(&record).await?
                    && content.inputs.components().is_some_and(|work| matches!(work.site, Site::Context(_)))
                {
                    return Ok(format!("Plan {id} is for a context, so it waits for someone who has one."));
                }
                run(record).await?;
                Ok(format!("Plan {id} is {}.", self.plans.record(&id).await?.outcome()))
            };
            let outcome = outcome.await;
            let pause = if outcome.is_err() { TRY_AGAIN } else { Duration::ZERO };
            log.of(
                &id,
                match outcome {
                    Err(Error::OutsideWindow(news)) => Ok(news),
                    other => other,
                },
            );
            self.pause(pause).await;
        };
        self.run_jobs(POLL_WORK, find, attempt).await;
    }

    async fn propose_changes(self, scope: &Scope, log: &OnceLogger<'_>) {
        // A change to any part of the key starts a new job at once, while the old one sleeps.
        let find = || async {
            let clusters =
                log.listed(&format!("clusters {}", scope.describe()), self.api.clusters(scope).await);
            let key = |Cluster { id, generation, status, .. }| {
                (id, generation, status.phase, status.applied.map(|applied| applied.plan))
            };
            clusters.into_iter().filter(is_unsettled).map(key).collect()
        };
        let attempt = |(id, ..): (ClusterId, _, _, _)| async move {
            let proposed = self.engine.stop.unless_requested(self.propose_next(&id)).await;
            if let Some(outcome) = proposed.and_then(Result::transpose) {
                log.of(&id, outcome);
                self.pause(PLAN_AGAIN).await;
            }
        };
        self.run_jobs(POLL_WORK, find, attempt).await;
    }

    /// Planning reads the target, so this waits until a person has approved a plan for the same target.
    async fn propose_for_sets(self, scope: &Scope, log: &OnceLogger<'_>) {
        let is_due = |set: &ComponentSet| {
            let applied =
                set.status.applied.as_ref().filter(|applied| !matches!(applied.site(), Site::Context(_)));
            let is_edited = |applied: &SetSpec| {
                set.spec.as_ref().is_ok_and(|spec| spec != applied && spec.target == applied.target)
            };
            applied.is_some_and(|applied| set.deleting || is_edited(applied))
        };
        let find = || async {
            let sets = log.listed(&format!("sets {}", scope.describe()), self.api.sets(scope).await);
            sets.into_iter().filter(is_due).map(|set| (set.id, set.uid, set.generation)).collect()
        };
        let attempt = |(id, uid, generation): (SetId, Uid, i64)| async move {
            let request = Request::new(Subject::Components(id.clone()), Intent::Apply);
            let propose = async {
                let plans = self.plans.plans_of(&id.queue()).await?;
                if self.is_covered(&plans, &uid, generation).await? {
                    return Ok(String::new());
                }
                let plan = self.observer.plan(&request, &|_, _| {}).await?;
                self.plans.propose_if_new(&id, plan, &plans).await
            };
            if let Some(outcome) = self.engine.stop.unless_requested(propose).await {
                log.of(id.queue(), outcome);
                self.pause(PLAN_AGAIN).await;
            }
        };
        self.run_jobs(POLL_WORK, find, attempt).await;
    }

    /// Whether one of `plans` is for this generation of the spec. Those that wait for an earlier one are marked stale.
    async fn is_covered(self, plans: &[PlanRecord], uid: &Uid, generation: i64) -> Result<bool> {
        let mut is_covered = false;
        for plan in plans {
            let phase = plan.phase_at(Timestamp::now());
            // After a cancel, what is left to do has another digest, but is not wanted either.
            let stands = phase.is_pending() || (phase == PlanPhase::Cancelled && plans.last() == Some(plan));
            let content = if stands { self.plans.verified_content(plan).await? } else { None };
            match content.and_then(|content| content.inputs.generation_of(uid)) {
                Some(planned) if planned >= generation => is_covered = true,
                Some(_) if phase.is_pending() => {
                    self.plans.set_phase(plan, PlanPhase::Stale, "the spec has changed").await?;
                }
                // It may wait for days, and other plans can run meanwhile.
                _ if plan.status.window_closed && !plan.spec.kind.follows_spec() => {}
                // A failed plan is due if someone has asked to resume it.
                _ => is_covered |= phase.is_unfinished() || (!stands && plan.is_due(Timestamp::now())),
            }
        }
        Ok(is_covered)
    }

    /// A line for the log, or `None` while a plan for the cluster as it stands is waiting, under way or just cancelled.
    async fn propose_next(self, id: &ClusterId) -> Result<Option<String>> {
        let cluster = self.engine.cluster(id).await?;
        let plans = self.plans.plans_of(&id.queue()).await?;
        if self.is_covered(&plans, &cluster.uid, cluster.generation).await? {
            return Ok(None);
        }
        // Planning a build contacts hosts, so it waits until a person has approved claiming them.
        let mut plan = self.observer.plan(&Request::stored(&cluster, Intent::Schedule), &|_, _| {}).await?;
        let is_placed = cluster.status.phase == ClusterPhase::Built
            && !cluster.deleting
            && plan.placements().iter().all(|place| place.held);
        if (is_placed || !plan.has_work())
            && plan.blockers.iter().all(|blocker| blocker.reason == BlockerKind::WouldRemove)
        {
            let request = Request::stored(&cluster, Intent::Apply);
            plan = self.observer.plan_with(&request, ReadMode::Background, &|_, _| {}).await?;
        }
        self.plans.propose_if_new(id, plan, &plans).await.map(Some)
    }
}
