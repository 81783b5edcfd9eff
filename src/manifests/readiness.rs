//! Whether a live object works, and why a pod does not.

use serde_json::Value;

use super::complete::REVISION;
use super::kinds::items;
use crate::model::spec::selector::Selector;
use crate::parse::object::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Waiting(String),
    /// Waiting cannot help.
    Failed(String),
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|found| found["type"] == kind).unwrap_or(&Value::Null)
}

fn holds(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

/// `Reason: message`, or whichever it has.
fn said(status: &Value) -> String {
    let parts = ["reason", "message"].map(|key| text(&status[key]));
    parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

pub fn is_awaited(kind: &str) -> bool {
    ["Deployment", "StatefulSet", "DaemonSet", "Job", "Pod"].contains(&kind)
}

pub fn has_no_replicas(object: &Value) -> bool {
    object["spec"]["replicas"] == 0
}

/// Whether its controller has seen the spec as it is now.
pub fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64()
}

pub fn state(kind: &str, live: &Value) -> State {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |key: &str| status[key].as_i64().unwrap_or_default();
    let until = |kind: &str| match said(condition(live, kind)) {
        _ if holds(live, kind) => State::Ready,
        why if why.is_empty() => State::Waiting(format!("not {kind} yet")),
        why => State::Waiting(why),
    };
    let wanted = spec["replicas"].as_i64().unwrap_or(1);
    // With OnDelete, or below a partition, old pods are meant to stay.
    let strategy = &spec["updateStrategy"];
    let to_update = |all: i64| match strategy["type"] == "OnDelete" {
        true => 0,
        false => {
            all - strategy["rollingUpdate"]["partition"].as_i64().unwrap_or_default().clamp(0, all.max(0))
        }
    };
    let rollout = |all: i64, updated: i64, ready: i64, old: i64| match () {
        () if updated < to_update(all) => {
            State::Waiting(format!("{updated} of {all} pods are of this revision"))
        }
        () if old > 0 => State::Waiting("pods of an earlier revision still stand in".into()),
        () if ready < all => State::Waiting(format!("{ready} of {all} pods are ready")),
        () => State::Ready,
    };
    match kind {
        "Deployment" | "StatefulSet" if has_no_replicas(live) => State::Ready,
        "Deployment" | "StatefulSet" | "DaemonSet" if !is_observed(live) => {
            State::Waiting("its controller has not seen this revision".into())
        }
        "Deployment" if holds(live, "ReplicaFailure") => {
            State::Waiting(said(condition(live, "ReplicaFailure")))
        }
        "Deployment" => {
            let updated = count("updatedReplicas");
            rollout(wanted, updated, count("availableReplicas"), count("replicas").saturating_sub(updated))
        }
        "StatefulSet" => rollout(wanted, count("updatedReplicas"), count("readyReplicas"), 0),
        "DaemonSet" => rollout(
            count("desiredNumberScheduled"),
            count("updatedNumberScheduled"),
            count("numberAvailable"),
            0,
        ),
        "Job" if holds(live, "Failed") => State::Failed(said(condition(live, "Failed"))),
        "Job" if spec["suspend"] == true => State::Ready,
        "Job" => until("Complete"),
        "Pod" if status["phase"] == "Failed" => State::Failed("it has ended in failure".into()),
        "Pod" if status["phase"] == "Succeeded" => State::Ready,
        "Pod" => until("Ready"),
        "APIService" => until("Available"),
        "CustomResourceDefinition" if condition(live, "NamesAccepted")["status"] == "False" => {
            State::Failed(said(condition(live, "NamesAccepted")))
        }
        "CustomResourceDefinition" => until("Established"),
        _ => State::Ready,
    }
}

/// A workload's selector, as the API takes it in a query.
pub fn selector(workload: &Value) -> Option<String> {
    let selector: Selector = serde_json::from_value(workload["spec"]["selector"].clone()).ok()?;
    Some(selector.to_string()).filter(|query| !query.is_empty())
}

/// Whether a pod that its selector matches was made from its template as it is now.
pub fn is_current(pod: &Value, workload: &Value) -> bool {
    let wanted = &workload["spec"]["template"]["metadata"]["annotations"][REVISION];
    wanted.is_null() || pod["metadata"]["annotations"][REVISION] == *wanted
}

pub fn is_serving(pod: &Value) -> bool {
    holds(pod, "Ready") && pod["metadata"]["deletionTimestamp"].is_null()
}

/// Whether it is this workload's own, and has not started or does nothing but crash.
pub fn is_stuck(pod: &Value, workload: &Value) -> bool {
    let is_own =
        items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == workload["metadata"]["uid"]);
    let crashes = |container: &Value| container["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    is_own
        && pod["metadata"]["deletionTimestamp"].is_null()
        && workload["spec"]["updateStrategy"]["type"] != "OnDelete"
        && workload["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or_default() == 0
        && (pod["status"]["phase"] == "Pending" || items(&pod["status"]["containerStatuses"]).any(crashes))
}

/// What is wrong with a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub pod: String,
    pub cause: String,
    /// The container whose log says more, and whether that is the log of its previous run.
    pub crashed: Option<(String, bool)>,
}

/// `events` are the warnings of its namespace. They alone tell of a volume or a probe that fails.
pub fn trouble(pod: &Value, events: &[Value]) -> Option<Trouble> {
    let (metadata, status) = (&pod["metadata"], &pod["status"]);
    if holds(pod, "Ready") || status["phase"] == "Succeeded" || !metadata["deletionTimestamp"].is_null() {
        return None;
    }
    let found = |cause: String, crashed| Some(Trouble { pod: text(&metadata["name"]), cause, crashed });
    if condition(pod, "PodScheduled")["status"] == "False" {
        return found(said(condition(pod, "PodScheduled")), None);
    }
    for container in items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"])) {
        let (name, now) = (text(&container["name"]), &container["state"]);
        let failed = |state: &Value| {
            let code = state["terminated"]["exitCode"].as_i64().filter(|code| *code != 0)?;
            Some(format!("{name} exited with {code} ({})", said(&state["terminated"])))
        };
        let waits_for = now["waiting"]["reason"].as_str().unwrap_or_default();
        if let Some(exit) = failed(now) {
            return found(exit, Some((name, false)));
        }
        if !["", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"].contains(&waits_for) {
            return found(said(&now["waiting"]), None);
        }
        if let Some(exit) = failed(&container["lastState"]).filter(|_| container["ready"] != true) {
            return found(exit, Some((name, true)));
        }
        if waits_for == "CrashLoopBackOff" {
            return found(format!("CrashLoopBackOff: {name} keeps ending"), Some((name, true)));
        }
    }
    found(warning(pod, events).filter(|why| !why.starts_with("FailedScheduling"))?, None)
}

/// The latest warning about this very object.
pub fn warning(object: &Value, events: &[Value]) -> Option<String> {
    let own = events.iter().filter(|event| event["involvedObject"]["uid"] == object["metadata"]["uid"]);
    own.max_by_key(|event| text(&event["lastTimestamp"])).map(said)
}

/// Whether these EndpointSlices have an endpoint that takes requests.
pub fn has_endpoint(slices: &[Value]) -> bool {
    slices
        .iter()
        .flat_map(|slice| items(&slice["endpoints"]))
        .any(|endpoint| endpoint["conditions"]["ready"] != false)
}
