//! Whether a live object works, and why a pod does not. An object that cannot be read is never ready.

use k8s_openapi::api::apps::v1::{
    DaemonSetStatus, DeploymentStatus, StatefulSetStatus, StatefulSetUpdateStrategy,
};
use k8s_openapi::api::core::v1::{ContainerState, PodCondition, PodStatus};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::complete::REVISION;
use crate::model::spec::selector::Selector;
use crate::parse::object::{is_deleting, items, name_of, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    Waiting(String),
    /// Waiting cannot help.
    Failed(String),
}

const UNREADABLE: &str = "its status cannot be read";

/// A part of an object, as its type: the default if it is absent, and `None` if it cannot be read.
fn read<T: DeserializeOwned + Default>(part: &Value) -> Option<T> {
    if part.is_null() { Some(T::default()) } else { T::deserialize(part).ok() }
}

/// The conditions of every kind have the fields of a pod's.
fn condition(object: &Value, name: &str) -> Option<PodCondition> {
    let all: Vec<PodCondition> = read(&object["status"]["conditions"])?;
    Some(all.into_iter().find(|found| found.type_ == name).unwrap_or_default())
}

/// `Reason: message`, or whichever there is.
fn said(reason: Option<&str>, message: Option<&str>) -> String {
    let parts = [reason, message].into_iter().flatten().map(str::trim);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join(": ")
}

/// What a condition says, if it has this status.
fn explained(condition: PodCondition, status: &str) -> Option<String> {
    (condition.status == status).then(|| said(condition.reason.as_deref(), condition.message.as_deref()))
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
    read_state(kind, live).unwrap_or(State::Waiting(UNREADABLE.into()))
}

fn read_state(kind: &str, live: &Value) -> Option<State> {
    let when = |name, status| Some(explained(condition(live, name)?, status));
    let until = |name| {
        let found = condition(live, name)?;
        Some(match said(found.reason.as_deref(), found.message.as_deref()) {
            _ if found.status == "True" => State::Ready,
            why if why.is_empty() => State::Waiting(format!("not {name} yet")),
            why => State::Waiting(why),
        })
    };
    Some(match kind {
        "Deployment" | "StatefulSet" if has_no_replicas(live) => State::Ready,
        "Deployment" | "StatefulSet" | "DaemonSet" if !is_observed(live) => {
            State::Waiting("its controller has not seen this revision".into())
        }
        "Deployment" if let Some(why) = when("ReplicaFailure", "True")? => State::Waiting(why),
        "Deployment" | "StatefulSet" | "DaemonSet" => rollout(kind, live)?,
        "Job" if let Some(why) = when("Failed", "True")? => State::Failed(why),
        "Job" if live["spec"]["suspend"] == true => State::Ready,
        "Job" => until("Complete")?,
        "Pod" => match read::<PodStatus>(&live["status"])?.phase.as_deref() {
            Some("Failed") => State::Failed("it has ended in failure".into()),
            Some("Succeeded") => State::Ready,
            _ => until("Ready")?,
        },
        "APIService" => until("Available")?,
        "CustomResourceDefinition" if let Some(why) = when("NamesAccepted", "False")? => State::Failed(why),
        "CustomResourceDefinition" => until("Established")?,
        _ => by_ready_condition(live).unwrap_or(State::Ready),
    })
}

/// `None` if it has no such condition. Custom kinds write their conditions in many ways, so this is not typed.
pub fn by_ready_condition(live: &Value) -> Option<State> {
    let ready = items(&live["status"]["conditions"]).find(|found| found["type"] == "Ready")?;
    let observed = ready["observedGeneration"].as_i64().or(live["status"]["observedGeneration"].as_i64());
    Some(match said(ready["reason"].as_str(), ready["message"].as_str()) {
        _ if observed.is_some() && observed < live["metadata"]["generation"].as_i64() => {
            State::Waiting("its controller has not seen this revision".into())
        }
        _ if ready["status"] == "True" || ready["status"] == true => State::Ready,
        why if why.is_empty() => State::Waiting("not Ready yet".into()),
        why => State::Waiting(why),
    })
}

/// Whether the objects of a custom kind get a `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HasReady {
    /// `kubectl get` has a column for it.
    Always,
    /// They have a status, which does not say.
    Perhaps,
    Never,
}

/// From one version of a CRD.
pub fn has_ready(version: &Value) -> HasReady {
    let is_ready =
        |path: String| path.contains(".conditions[") && path.replace('\'', "\"").contains("\"Ready\"");
    let status = &version["schema"]["openAPIV3Schema"]["properties"]["status"];
    if items(&version["additionalPrinterColumns"]).any(|column| is_ready(text(&column["jsonPath"]))) {
        HasReady::Always
    } else if version["subresources"]["status"].is_object() || status["properties"]["conditions"].is_object()
    {
        HasReady::Perhaps
    } else {
        HasReady::Never
    }
}

/// How many old pods are meant to stay: all with OnDelete, and otherwise those below the partition.
fn kept_pods(workload: &Value) -> Option<i32> {
    let strategy: StatefulSetUpdateStrategy = read(&workload["spec"]["updateStrategy"])?;
    let partition = strategy.rolling_update.and_then(|update| update.partition).unwrap_or(0);
    Some(if strategy.type_.as_deref() == Some("OnDelete") { i32::MAX } else { partition.max(0) })
}

fn rollout(kind: &str, live: &Value) -> Option<State> {
    let replicas = read::<Option<i32>>(&live["spec"]["replicas"])?.or(Some(1));
    let counts = if kind == "Deployment" {
        let status: DeploymentStatus = read(&live["status"])?;
        [replicas, status.updated_replicas, status.available_replicas, status.replicas]
    } else if kind == "StatefulSet" {
        let status: StatefulSetStatus = read(&live["status"])?;
        [replicas, status.updated_replicas, status.ready_replicas, None]
    } else {
        let status: DaemonSetStatus = read(&live["status"])?;
        let desired = Some(status.desired_number_scheduled);
        [desired, status.updated_number_scheduled, status.number_available, None]
    };
    let [all, updated, ready, running] = counts.map(Option::unwrap_or_default);
    Some(if updated < all.saturating_sub(kept_pods(live)?) {
        State::Waiting(format!("{updated} of {all} pods are of this revision"))
    } else if running > updated {
        State::Waiting("pods of an earlier revision still stand in".into())
    } else if ready < all {
        State::Waiting(format!("{ready} of {all} pods are ready"))
    } else {
        State::Ready
    })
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
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True") && !is_deleting(pod)
}

fn waits_for(state: Option<&ContainerState>) -> Option<&str> {
    state?.waiting.as_ref()?.reason.as_deref()
}

/// Whether it is this workload's own, and has not started or does nothing but crash.
pub fn is_stuck(pod: &Value, workload: &Value) -> bool {
    let Some(status) = read::<PodStatus>(&pod["status"]) else { return false };
    let is_own =
        items(&pod["metadata"]["ownerReferences"]).any(|it| it["uid"] == workload["metadata"]["uid"]);
    let mut containers = status.container_statuses.iter().flatten();
    let crashes = containers.any(|container| waits_for(container.state.as_ref()) == Some("CrashLoopBackOff"));
    let is_pending = status.phase.as_deref() == Some("Pending");
    is_own && !is_deleting(pod) && kept_pods(workload) == Some(0) && (is_pending || crashes)
}

/// What is wrong with a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    pub pod: String,
    pub cause: String,
    /// The container whose log says more, and whether that is the log of its previous run.
    pub crashed: Option<(String, bool)>,
}

/// `events` are the warnings of its namespace. Only they report a volume or a probe that fails.
pub fn trouble(pod: &Value, events: &[Value]) -> Option<Trouble> {
    let found = |cause: String, crashed| Some(Trouble { pod: name_of(pod), cause, crashed });
    let Some(status) = read::<PodStatus>(&pod["status"]) else { return found(UNREADABLE.into(), None) };
    if is_serving(pod) || is_deleting(pod) || status.phase.as_deref() == Some("Succeeded") {
        return None;
    }
    if let Some(why) = explained(condition(pod, "PodScheduled")?, "False") {
        return found(why, None);
    }
    let containers = [status.init_container_statuses, status.container_statuses];
    for container in containers.into_iter().flatten().flatten() {
        let (name, now) = (container.name, container.state.as_ref());
        let failed = |state: Option<&ContainerState>| {
            let end = state?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
            let why = said(end.reason.as_deref(), end.message.as_deref());
            Some(format!("{name} exited with {} ({why})", end.exit_code))
        };
        let reason = waits_for(now).unwrap_or_default();
        if let Some(exit) = failed(now) {
            return found(exit, Some((name, false)));
        }
        if !["", "ContainerCreating", "PodInitializing", "CrashLoopBackOff"].contains(&reason) {
            return found(said(Some(reason), now?.waiting.as_ref()?.message.as_deref()), None);
        }
        if !container.ready
            && let Some(exit) = failed(container.last_state.as_ref())
        {
            return found(exit, Some((name, true)));
        }
        if reason == "CrashLoopBackOff" {
            return found(format!("CrashLoopBackOff: {name} keeps ending"), Some((name, true)));
        }
    }
    found(warning(pod, events).filter(|why| !why.starts_with("FailedScheduling"))?, None)
}

/// The latest warning about this object, and not about an earlier one of its name.
pub fn warning(object: &Value, events: &[Value]) -> Option<String> {
    let own = events.iter().filter(|event| event["involvedObject"]["uid"] == object["metadata"]["uid"]);
    let latest = own.max_by_key(|event| text(&event["lastTimestamp"]))?;
    Some(said(latest["reason"].as_str(), latest["message"].as_str()))
}

/// Whether these EndpointSlices have an endpoint that takes requests.
pub fn has_endpoint(slices: &[Value]) -> bool {
    let mut endpoints = slices.iter().filter_map(read::<EndpointSlice>).flat_map(|slice| slice.endpoints);
    endpoints.any(|endpoint| endpoint.conditions.and_then(|conditions| conditions.ready) != Some(false))
}
