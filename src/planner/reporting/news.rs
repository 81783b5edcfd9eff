//! Finds what is new in a namespace, whichever engine or console brought it about.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::settling::{Settler, State};
use super::{Snapshot, last_worked};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::finding::Severity;
use crate::model::ids::Epoch;
use crate::model::news::{News, Topic};
use crate::model::plan::Subject;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::remedy::complete;
use crate::model::text::{abridged, count};
use crate::planner::doctor::verdict::Problem;

/// A plan that its proposer approves at once waits for a moment too.
const WAITS: SignedDuration = SignedDuration::from_secs(5);
/// An engine resumes most interrupted plans by itself within this time.
const STAYS_INTERRUPTED: SignedDuration = SignedDuration::from_secs(60);
/// An ended plan is remembered by name until it is this old, since the proposers' clocks may differ.
const REMEMBERED: SignedDuration = SignedDuration::from_hours(1);

/// What has been announced. It is stored for the next engine, and does not grow with the history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Announced {
    /// Those that were not healthy.
    clusters: BTreeMap<String, State>,
    /// The open and the recent ones, each with the phase and the attempt that was last announced.
    plans: BTreeMap<String, Option<(PlanPhase, Epoch)>>,
    /// An ended plan that is not listed, and was proposed by this time, is history.
    history_until: Timestamp,
}

#[derive(Default)]
pub struct Reporter {
    /// `None` until the first look, if no engine has announced anything before.
    announced: Option<Announced>,
    health: BTreeMap<String, Settler>,
    /// Since when each plan has been in a phase that is not announced yet.
    since: BTreeMap<String, (PlanPhase, Timestamp)>,
}

impl Reporter {
    pub fn after(announced: Option<Announced>) -> Self {
        let troubled = announced.iter().flat_map(|announced| &announced.clusters);
        let health = troubled.map(|(name, state)| (name.clone(), Settler::after(*state))).collect();
        Self { announced, health, since: BTreeMap::new() }
    }

    pub fn announced(&self) -> Option<&Announced> {
        self.announced.as_ref()
    }

    pub fn look(&mut self, snapshot: &Snapshot) -> Vec<News> {
        let mut announced = self.announced.take().unwrap_or_else(|| history(snapshot));
        let mut news = self.look_at_plans(snapshot, &mut announced);
        self.health.retain(|name, _| snapshot.clusters.iter().any(|cluster| cluster.id.name == *name));
        // A build that goes wrong is announced as its plan.
        let built = snapshot.clusters.iter().filter(|cluster| cluster.status.phase == ClusterPhase::Built);
        news.extend(built.filter_map(|cluster| self.look_at_health(snapshot, cluster)));
        let troubled = self.health.iter().filter(|(_, settler)| settler.told != State::Healthy);
        announced.clusters = troubled.map(|(name, settler)| (name.clone(), settler.told)).collect();
        self.announced = Some(announced);
        news
    }

    fn look_at_health(&mut self, snapshot: &Snapshot, cluster: &Cluster) -> Option<News> {
        // A shutdown is announced as its plan.
        let (id, problems) = (&cluster.id, snapshot.verdict(cluster).filter(|it| !it.is_shut_down)?.problems);
        let settler = self.health.entry(id.name.clone()).or_default();
        let (before, seen) =
            (settler.told, problems.iter().map(|each| (each.severity, each.summary.as_str())));
        if !settler.look(&Vec::from_iter(seen), snapshot.is_running(cluster), snapshot.now) {
            return None;
        }
        let still = if before == settler.told { "still " } else { "" };
        let summary = match settler.told {
            State::Healthy => format!("Cluster {id} is healthy again"),
            State::Degraded => format!("Cluster {id} is {still}degraded"),
            State::Unknown => format!("The health of cluster {id} is {still}unknown"),
        };
        let detail = |problem: &Problem| {
            let remedy = complete(&problem.remedy.text(&id.name), &Subject::stored(cluster), "");
            format!("{}. {remedy}", abridged(&problem.detail()))
        };
        Some(News {
            namespace: Some(id.namespace.clone()),
            cluster: Some(id.name.clone()),
            details: problems.iter().map(detail).collect(),
            ..News::new(Topic::Health, settler.told, summary, snapshot.now)
        })
    }

    fn look_at_plans(&mut self, snapshot: &Snapshot, announced: &mut Announced) -> Vec<News> {
        let (earlier, history_until) = (std::mem::take(&mut announced.plans), announced.history_until);
        let (since, now, mut news) = (std::mem::take(&mut self.since), snapshot.now, Vec::new());
        // An imported plan has expired from the start.
        for plan in snapshot.plans.iter().filter(|plan| plan.spec.expires_at > plan.spec.proposed_at) {
            let (name, is_open, proposed_at) = (&plan.id.name, snapshot.is_open(plan), plan.spec.proposed_at);
            if !is_open && !earlier.contains_key(name) && proposed_at <= history_until {
                continue;
            }
            let (mut told, phase) = (earlier.get(name).copied().flatten(), snapshot.phase(plan));
            if told != Some((phase, plan.status.epoch))
                && let Some(delay) = delay(plan, phase, told.is_some())
            {
                let began = since.get(name).filter(|(was, _)| *was == phase).map_or(now, |(_, began)| *began);
                if now.duration_since(began) >= delay {
                    told = Some((phase, plan.status.epoch));
                    news.push(of_plan(plan, phase, now));
                } else {
                    self.since.insert(name.clone(), (phase, began));
                }
            }
            if is_open || now.duration_since(proposed_at) < REMEMBERED {
                announced.plans.insert(name.clone(), told);
            } else {
                announced.history_until = announced.history_until.max(proposed_at);
            }
        }
        news
    }
}

/// To the first engine with a webhook, every plan that has ended is old news.
fn history(snapshot: &Snapshot) -> Announced {
    let ended = snapshot.plans.iter().filter(|plan| !snapshot.is_open(plan));
    let told = |plan: &PlanRecord| (plan.id.name.clone(), Some((snapshot.phase(plan), plan.status.epoch)));
    Announced { plans: ended.map(told).collect(), ..Announced::default() }
}

/// How long a plan must be in this phase to be news. `None` if it never is.
fn delay(plan: &PlanRecord, phase: PlanPhase, was_announced: bool) -> Option<SignedDuration> {
    use PlanPhase::*;
    match phase {
        Approved | Running => None,
        Stale | Expired if !was_announced && last_worked(plan).is_none() => None,
        Waiting => Some(WAITS),
        Interrupted => Some(STAYS_INTERRUPTED),
        Stale | Expired | Rejected | Paused | Cancelled | Failed | Done => Some(SignedDuration::ZERO),
    }
}

fn of_plan(plan: &PlanRecord, phase: PlanPhase, now: Timestamp) -> News {
    use PlanPhase::*;
    let (id, spec) = (&plan.id, &plan.spec);
    let what = match phase {
        Waiting => "waits for approval".to_owned(),
        Done => format!("is {}", plan.outcome()),
        Failed | Expired => format!("has {phase}"),
        Rejected | Cancelled | Interrupted | Paused => format!("was {phase}"),
        Stale | Approved | Running => format!("is {phase}"),
    };
    let mut details = Vec::from_iter(plan.emergency_note());
    match phase {
        Waiting => {
            let missing = count(plan.missing_approvals(), "more approval");
            details
                .push(format!("Proposed by {}. It needs {missing} by {:.0}", spec.proposer, spec.expires_at));
            details.push(format!("Review it with `quorate approve {} -n {}`", id.name, id.namespace));
            details.extend(plan.emergency_hint());
        }
        Done => details.extend(plan.status.warnings.clone()),
        _ => details.extend(Some(plan.note()).filter(|note| !note.is_empty())),
    }
    if phase.is_resumable() {
        details.push(format!("`{}` carries on with it", plan.resume_command()));
    }
    News {
        namespace: Some(id.namespace.clone()),
        cluster: plan.cluster().map(|cluster| cluster.name),
        plan: Some(id.name.clone()),
        details,
        ..News::new(Topic::Plan, phase, format!("Plan {id} {what}"), now)
    }
}

/// Takes the result of one call to the management API.
pub fn of_api(settler: &mut Settler, server: &str, error: Option<String>, now: Timestamp) -> Option<News> {
    let problem = error.as_ref().map(|_| (Severity::Problem, server));
    if !settler.look(problem.as_slice(), false, now) {
        return None;
    }
    let Some(error) = error else {
        return Some(News::new(Topic::Api, "up", format!("The management API at {server} is back"), now));
    };
    let details = vec![error, "Until it is back, no plan runs and no cluster is watched".into()];
    let summary = format!("The management API at {server} cannot be read");
    Some(News { details, ..News::new(Topic::Api, "down", summary, now) })
}
