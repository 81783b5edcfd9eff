//! Quorate's own objects, and its Lease, as the management API stores them.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::cluster::Cluster;
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{ClusterId, Epoch, PlanId, QueueId, Uid};
use crate::model::plan::record::{Lease, LeaseKind, PlanRecord};
use crate::model::text::list;
use crate::parse::object::{Unreadable, namespace_and_name, resource_version, text, uid};
use crate::spec;

/// Keeps a cluster from disappearing while it holds hosts.
pub const FINALIZER: &str = "quorate.dev/hosts";
/// On the Secrets that a destroyed cluster leaves behind.
pub const DESTROYED_LABEL: &str = "quorate.dev/destroyed";
/// Set to `true`, it lets a cluster or a host past the admission policy that keeps it from being deleted.
pub const ALLOW_DELETION: &str = "quorate.dev/allow-deletion";
/// A release that changes what an object means raises this on it, and earlier ones then leave it alone.
pub const FORMAT_ANNOTATION: &str = "quorate.dev/format";
/// Also that of an object without the annotation.
const FORMAT: &str = "1";

pub fn check_format(object: &Value, kind: &str) -> Result<(), Unreadable> {
    match object["metadata"]["annotations"][FORMAT_ANNOTATION].as_str() {
        None | Some(FORMAT) => Ok(()),
        Some(other) => Err(Unreadable {
            what: format!("{kind} {}", namespace_and_name(object).1),
            cause: format!("it is in format {other}, and this Quorate reads format {FORMAT}"),
        }),
    }
}

pub fn part<T: DeserializeOwned>(object: &Value, kind: &str, field: &str) -> Result<T, Unreadable> {
    check_format(object, kind)?;
    T::deserialize(object.get(field).unwrap_or(&json!({}))).map_err(|error| Unreadable {
        what: format!("the {field} of {kind} {}", namespace_and_name(object).1),
        cause: error.to_string(),
    })
}

pub fn cluster(object: &Value) -> Result<Cluster, Unreadable> {
    let metadata = &object["metadata"];
    let (namespace, name) = namespace_and_name(object);
    Ok(Cluster {
        id: ClusterId::new(namespace, name),
        uid: uid(object),
        generation: metadata["generation"].as_i64().unwrap_or_default(),
        deleting: !metadata["deletionTimestamp"].is_null(),
        spec: spec::parse(object).map_err(list),
        sip: None,
        status: part(object, "cluster", "status")?,
    })
}

pub fn plan(object: &Value) -> Result<PlanRecord, Unreadable> {
    let (namespace, name) = namespace_and_name(object);
    Ok(PlanRecord {
        id: PlanId::new(namespace, name),
        uid: Uid(text(&object["metadata"]["uid"])),
        resource_version: resource_version(object),
        spec: part(object, "plan", "spec")?,
        status: part(object, "plan", "status")?,
    })
}

fn lease_suffix(lease_kind: LeaseKind) -> &'static str {
    match lease_kind {
        LeaseKind::Run => ".quorate-run",
        LeaseKind::Watch => ".quorate-watch",
        LeaseKind::Serve => ".quorate-serve",
    }
}

pub fn lease_name(queue: &QueueId, kind: LeaseKind) -> String {
    format!("{}{}", queue.name, lease_suffix(kind))
}

/// What a lease of this name is for.
pub fn lease_purpose(namespace: String, name: String) -> (QueueId, LeaseKind) {
    let named = |kind| Some((name.strip_suffix(lease_suffix(kind))?, kind));
    let (queue, kind) = [LeaseKind::Run, LeaseKind::Watch, LeaseKind::Serve]
        .into_iter()
        .find_map(named)
        .unwrap_or((&name, LeaseKind::Watch));
    (QueueId::new(namespace, queue), kind)
}

pub fn lease(object: &Value) -> Lease {
    let (spec, (namespace, name)) = (&object["spec"], namespace_and_name(object));
    let (queue, kind) = lease_purpose(namespace, name);
    Lease {
        queue,
        kind,
        holder: spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).map(str::to_owned),
        epoch: Epoch(spec["leaseTransitions"].as_u64().and_then(|n| n.try_into().ok()).unwrap_or_default()),
        renewed: text(&spec["renewTime"]).parse().unwrap_or(Timestamp::UNIX_EPOCH),
        resource_version: Some(resource_version(object)),
    }
}

pub fn lease_object(lease: &Lease) -> Value {
    json!({
        "metadata": {"name": lease_name(&lease.queue, lease.kind), "labels": {CLUSTER_LABEL: lease.queue.name}},
        "spec": {
            "holderIdentity": lease.holder,
            "leaseDurationSeconds": Lease::DURATION.as_secs(),
            "leaseTransitions": lease.epoch,
            // The API accepts exactly six decimals here.
            "renewTime": format!("{:.6}", lease.renewed),
        },
    })
}
