//! Quorate's own objects, and its Lease, as the management API stores them.

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1 as coordination;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::cluster::Cluster;
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{ClusterId, Epoch, PlanId, QueueId, Uid};
use crate::model::plan::record::{Lease, LeaseKind, PlanRecord};
use crate::model::text::list;
use crate::parse::object::{
    Unreadable, is_deleting, name_of, namespace_and_name, resource_version, text, typed, uid,
};
use crate::spec;

/// Keeps a cluster from being deleted while it has claimed hosts.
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
            what: format!("{kind} {}", name_of(object)),
            cause: format!("it is in format {other}, and this Quorate reads format {FORMAT}"),
        }),
    }
}

pub fn part<T: DeserializeOwned>(object: &Value, kind: &str, field: &str) -> Result<T, Unreadable> {
    check_format(object, kind)?;
    T::deserialize(object.get(field).unwrap_or(&json!({}))).map_err(|error| Unreadable {
        what: format!("the {field} of {kind} {}", name_of(object)),
        cause: error.to_string(),
    })
}

pub fn cluster(object: &Value) -> Result<Cluster, Unreadable> {
    let (namespace, name) = namespace_and_name(object);
    Ok(Cluster {
        id: ClusterId::new(namespace, name),
        uid: uid(object),
        generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
        deleting: is_deleting(object),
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
    let kinds = [LeaseKind::Run, LeaseKind::Watch, LeaseKind::Serve];
    let (queue, kind) = kinds.into_iter().find_map(named).unwrap_or((&name, LeaseKind::Watch));
    (QueueId::new(namespace, queue), kind)
}

pub fn lease(object: &Value) -> Result<Lease, Unreadable> {
    let spec = typed::<coordination::Lease>(object)?.spec.unwrap_or_default();
    let (namespace, name) = namespace_and_name(object);
    let (queue, kind) = lease_purpose(namespace, name);
    Ok(Lease {
        queue,
        kind,
        holder: spec.holder_identity.filter(|holder| !holder.is_empty()),
        epoch: Epoch(spec.lease_transitions.and_then(|count| count.try_into().ok()).unwrap_or_default()),
        renewed: spec.renew_time.map_or(Timestamp::UNIX_EPOCH, |time| time.0),
        resource_version: Some(resource_version(object)),
    })
}

/// Also a merge patch, so it is not built from the type: that would leave out the null which clears the holder.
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
