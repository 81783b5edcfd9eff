//! A plan as scripts read it. Every kind has the fields of a cluster's plan, so that one script serves for all.

use serde_json::{Value, json};

use crate::model::plan::step::Step;
use crate::model::plan::{ClusterWork, Content, Placement, Plan, Standing, Work};
use crate::render::review::{quorum_steps, spec_changes};

pub fn json(plan: &Plan) -> Value {
    let Content { inputs, steps } = &plan.content;
    let (cluster, rollout) = (plan.cluster_work(), inputs.rollout());
    let step = |step: &Step| {
        let mut value = json!(step);
        value["branch"] = step.action.info().group.into();
        value["title"] = step.action.to_string().into();
        value
    };
    let with_state = |mut value: Value, state: Standing| {
        value["state"] = json!(state);
        value
    };
    let placement = |place: &Placement| {
        let mut value = json!(place);
        value["pool"] = json!(place.pool);
        with_state(value, if place.held { Standing::Scheduled } else { Standing::Selected })
    };
    let passed_over =
        plan.passed_over.iter().map(|entry| with_state(json!(entry), entry.why.reason.standing()));
    let mut document = json!({
        "cluster": inputs.queue(),
        "intent": inputs.kind(),
        "approvalsNeeded": inputs.approvals_needed,
        "placements": Vec::from_iter(plan.placements().iter().map(placement)),
        "specChanges": spec_changes(inputs),
        "quorum": quorum_steps(&plan.content),
        "releases": plan.releases(),
        "passedOver": Vec::from_iter(passed_over),
        "whatIf": plan.losses,
        "blockers": plan.blockers,
        "offers": plan.offers,
        "restore": cluster.and_then(ClusterWork::restore),
        "disruptive": inputs.is_disruptive(),
        "membership": cluster.and_then(ClusterWork::membership),
        "warnings": Vec::from_iter(plan.troubles.iter().map(ToString::to_string).chain(plan.warning_texts())),
        "standingWarnings": super::warnings(plan, true),
        "estimate": plan.content.estimate(),
        "programs": or_empty(cluster.and_then(ClusterWork::new_binaries)),
        "runtimes": or_empty(cluster.and_then(ClusterWork::runtimes)),
        "roll": rollout,
        "rollWaits": cluster.is_some_and(ClusterWork::rollout_waits),
        "work": or_empty(cluster.and_then(ClusterWork::build).map(|build| &build.hosts)),
        "leftOut": Vec::from_iter(cluster.iter().flat_map(|work| &work.left_out)),
        "teardown": or_empty(cluster.map(ClusterWork::teardown)),
        "marks": or_empty(cluster.map(|work| &work.marks)),
    "catchUp": inputs.catch_up(),
        "confirm": plan.confirmation(),
        "unmet": plan.unmet,
        "steps": Vec::from_iter(steps.iter().map(step)),
        "digest": plan.content.digest(),
    });
    if let Work::LogSet { work, .. } = &inputs.work {
        document["logSet"] = json!(work);
    }
    if let Work::Inventory { work, .. } = &inputs.work {
        document["inventory"] = json!(work);
    }
    if let Work::Power { work, .. } = &inputs.work {
        document["power"] = json!(work);
    }
    if let Some(work) = inputs.maintenance() {
        document["maintenance"] = json!(work);
        document["leftOut"] = json!(work.left_out);
    }
    if let Some(work) = inputs.components() {
        document["components"] = json!(work.parts);
        document["target"] = json!(work.site);
    }
    document
}

fn or_empty(map: Option<&impl serde::Serialize>) -> Value {
    map.map_or(json!({}), |map| json!(map))
}
