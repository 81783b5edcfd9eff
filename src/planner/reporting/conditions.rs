//! A cluster's conditions. `Reconciling` and `Stalled` are the ones that kstatus, and so Flux, goes by.

use jiff::Timestamp;

use super::{Snapshot, is_spec_applied, last_worked};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::condition::{Condition, Truth};
use crate::model::plan::record::PlanPhase;
use crate::model::text::{abridged, list, printable};

const KINDS: [&str; 4] = ["Ready", "Healthy", "Reconciling", "Stalled"];

#[derive(Clone)]
struct Finding {
    status: Truth,
    reason: &'static str,
    message: String,
}

fn finding(status: impl Into<Truth>, reason: &'static str, message: impl Into<String>) -> Finding {
    Finding { status: status.into(), reason, message: message.into() }
}

/// Why a cluster is not as its spec says.
struct Shortfall {
    /// Whether something has gone wrong that takes a person to put right.
    is_stalled: bool,
    reason: &'static str,
    message: String,
}

/// The cluster's conditions as they should be now.
pub fn current(snapshot: &Snapshot, cluster: &Cluster) -> Vec<Condition> {
    let healthy = healthy(snapshot, cluster);
    let findings = match shortfall(snapshot, cluster) {
        Some(Shortfall { is_stalled, reason, message }) => {
            let is = |holds: bool| finding(holds, reason, &message);
            [is(false), healthy, is(!is_stalled), is(is_stalled)]
        }
        None => {
            let applied = finding(false, "SpecApplied", "The spec is applied");
            let ready = if healthy.status == Truth::True && !is_checked_since_last_plan(snapshot, cluster) {
                finding(
                    Truth::Unknown,
                    "HealthUnknown",
                    "Its health has not been checked since the last plan",
                )
            } else {
                healthy.clone()
            };
            [ready, healthy, applied.clone(), applied]
        }
    };
    merged(cluster, findings, snapshot.now)
}

/// What an engine leaves when it stops, because nothing would correct them afterwards.
pub fn abandoned(cluster: &Cluster, now: Timestamp) -> Vec<Condition> {
    let message = "No engine keeps these conditions. Start `quorate run`";
    merged(cluster, KINDS.map(|_| finding(Truth::Unknown, "EngineStopped", message)), now)
}

fn healthy(snapshot: &Snapshot, cluster: &Cluster) -> Finding {
    let Some(verdict) = snapshot.verdict(cluster).filter(|_| cluster.status.phase == ClusterPhase::Built)
    else {
        return finding(Truth::Unknown, "NotBuilt", "The cluster is not built");
    };
    // A summary stays the same for as long as its problem does, so the status is not written again and again.
    let problems = list(verdict.problems.iter().map(|problem| abridged(&problem.summary)));
    match verdict.is_healthy() {
        Some(true) => finding(true, "Healthy", "The cluster is healthy"),
        Some(false) => finding(false, "Degraded", format!("The cluster is degraded: {problems}")),
        None if verdict.is_shut_down => finding(false, "ShutDown", "The cluster is shut down"),
        None => finding(Truth::Unknown, "HealthUnknown", format!("Not all could be checked: {problems}")),
    }
}

fn shortfall(snapshot: &Snapshot, cluster: &Cluster) -> Option<Shortfall> {
    let under_way = |reason, message: String| Some(Shortfall { is_stalled: false, reason, message });
    let stalled = |reason, message: String| Some(Shortfall { is_stalled: true, reason, message });
    if cluster.deleting {
        return under_way("Deleting", "The cluster is being deleted".into());
    }
    if let Err(mistakes) = &cluster.spec {
        return stalled("InvalidSpec", format!("The spec is invalid: {}", abridged(mistakes)));
    }
    let mut plans = snapshot.plans_of(cluster);
    plans.retain(|plan| plan.spec.kind.follows_spec() && snapshot.is_open(plan));
    let plan_in =
        |phases: &[PlanPhase]| plans.iter().rev().find(|plan| phases.contains(&snapshot.phase(plan)));
    if let Some(plan) = plan_in(&[PlanPhase::Running]) {
        return under_way("PlanRunning", format!("Plan {} is running", plan.id.name));
    }
    if let Some(plan) = plan_in(&[PlanPhase::Interrupted]) {
        return under_way("PlanInterrupted", format!("Plan {} was interrupted", plan.id.name));
    }
    if let Some(plan) = plan_in(&[PlanPhase::Paused]) {
        return stalled("PlanPaused", format!("Plan {} is paused. Resume or cancel it", plan.id.name));
    }
    // The failure says nothing about a spec that was edited since.
    let is_applied = is_spec_applied(cluster);
    if let Some(plan) = plan_in(&[PlanPhase::Failed]).filter(|_| is_applied) {
        let (name, why) = (&plan.id.name, abridged(&plan.note()));
        return stalled("PlanFailed", format!("Plan {name} failed. Resume or cancel it. It failed at {why}"));
    }
    let (reason, what) = if cluster.status.phase < ClusterPhase::Built {
        ("NotBuilt", "The cluster is not built")
    } else if !is_applied {
        ("SpecNotApplied", "The spec has edits that are not applied")
    } else if cluster.status.rolling {
        ("RolloutUnfinished", "Some hosts do not follow the applied spec yet")
    } else {
        return None;
    };
    match plan_in(&[PlanPhase::Waiting]) {
        Some(plan) => {
            under_way("WaitingForApproval", format!("{what}. Plan {} waits for approval", plan.id.name))
        }
        None => under_way(reason, format!("{what}. `quorate plan {}` shows what is left", cluster.id.name)),
    }
}

/// Health from before a plan ended does not vouch for what the plan did.
fn is_checked_since_last_plan(snapshot: &Snapshot, cluster: &Cluster) -> bool {
    let plans = snapshot.plans_of(cluster).into_iter().filter(|plan| plan.spec.kind.follows_spec());
    plans.filter_map(last_worked).max()
        <= cluster.status.health.as_ref().map(|health| health.etcd.observed_at)
}

/// Conditions of other types are someone else's, and stay.
fn merged(cluster: &Cluster, findings: [Finding; 4], now: Timestamp) -> Vec<Condition> {
    let stored = &cluster.status.conditions;
    let second = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let own = KINDS.into_iter().zip(findings).map(|(kind, Finding { status, reason, message })| {
        let unchanged = stored.iter().find(|old| old.kind == kind && old.status == status);
        Condition {
            kind: kind.into(),
            status,
            reason: reason.into(),
            message: printable(&message).into_owned(),
            observed_generation: cluster.generation,
            last_transition_time: unchanged.map_or(second, |old| old.last_transition_time),
        }
    });
    own.chain(stored.iter().filter(|old| !KINDS.contains(&old.kind.as_str())).cloned()).collect()
}
