//! What a state export holds, and the objects that an import makes of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::component_set;
use super::resources::{self, DESTROYED_LABEL, FINALIZER};
use crate::interop::inventory::Listed;
use crate::model::host::{CLUSTER_LABEL, SecretRef};
use crate::model::ids::{Epoch, QueueId, is_dns_label, is_object_name};
use crate::model::plan::record::{PlanPhase, PlanRecord, RecordSpec, RecordStatus};
use crate::model::text::{list, or_dash};
use crate::parse::object::{
    self, ORIGINAL_UID, fields_of, items, keys_of, namespace_and_name, non_empty, remove_field, text,
};

/// On a cluster: the fingerprint of the keys that an export holds.
pub const EXPORTED_KEYS: &str = "quorate.dev/exported-keys";
/// What marks a Secret as a cluster's own.
pub const SECRET_LABELS: [&str; 2] = [CLUSTER_LABEL, DESTROYED_LABEL];

/// Objects are kept as the API gave them, so that how to import them is the importing version's to decide.
/// It has no `Debug`, as it holds keys.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub exported_at: Timestamp,
    pub server: String,
    pub hosts: Vec<Value>,
    pub clusters: Vec<Value>,
    #[serde(default)]
    pub sets: Vec<Value>,
    pub secrets: Vec<Value>,
    pub plans: Vec<Value>,
    pub chunks: Vec<Value>,
    /// The highest that each queue of plans has used.
    pub epochs: BTreeMap<QueueId, Epoch>,
}

impl State {
    /// The error never quotes the text.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let state: Self = serde_json::from_slice(bytes)
            .map_err(|error| format!("its content is not as expected, near byte {}", error.column()))?;
        let has_a_name = |object: &Value| {
            let (namespace, name) = namespace_and_name(object);
            is_dns_label(&namespace) && is_object_name(&name)
        };
        let lists = [&state.hosts, &state.clusters, &state.sets, &state.secrets, &state.plans, &state.chunks];
        if !lists.into_iter().flatten().all(has_a_name) {
            return Err("it holds an object with no valid name".into());
        }
        Ok(state)
    }
}

/// An object without its `managedFields`, which are large, and of use only to its API server.
pub fn slim(object: &Value) -> Value {
    let mut object = object.clone();
    remove_field(&mut object["metadata"], "managedFields");
    object
}

pub fn secret_ref(secret: &Value) -> SecretRef {
    let (namespace, name) = namespace_and_name(secret);
    SecretRef { namespace, name }
}

fn secret_refs<'a>(object: &Value, names: impl Iterator<Item = &'a Value>) -> Vec<SecretRef> {
    let valid = names.map(text).filter(|name| is_object_name(name));
    valid.map(|name| SecretRef { namespace: namespace_and_name(object).0, name }).collect()
}

/// Only those in the host's own namespace: following any other reference would read someone else's Secret.
pub fn secrets_named_by(host: &Value) -> Vec<SecretRef> {
    let (spec, namespace) = (&host["spec"], namespace_and_name(host).0);
    let is_local =
        |reference: &&Value| non_empty(&reference["namespace"]).is_none_or(|other| other == namespace);
    let references = ["networkData", "userData", "metaData"].map(|field| &spec[field]);
    let names = references.into_iter().filter(is_local).map(|reference| &reference["name"]).chain([
        &spec["bmc"]["credentialsName"],
        &spec["preprovisioningNetworkDataName"],
        &spec["image"]["ociAuthSecretName"],
    ]);
    secret_refs(host, names)
}

/// The Secrets that a cluster's or a set's spec names, as it is stored and as it is applied.
pub fn secrets_in_spec(object: &Value) -> Vec<SecretRef> {
    let applied = &object["status"]["applied"];
    let specs = [&object["spec"], &applied["spec"], applied];
    let names =
        specs.map(|spec| [&spec["backups"]["s3"]["credentials"], &spec["target"]["kubeconfigSecret"]]);
    let files = specs.into_iter().flat_map(|spec| items(&spec["files"])).map(|file| &file["secret"]["name"]);
    secret_refs(object, names.into_iter().flatten().chain(files))
}

/// Whether a Secret is one of a cluster's own, rather than one that a host names.
pub fn is_a_clusters(secret: &Value) -> bool {
    SECRET_LABELS.iter().any(|label| secret["metadata"]["labels"][label].is_string())
}

/// Without owners and finalizers, which refer to things that are not imported.
fn metadata(object: &Value) -> Value {
    let old = &object["metadata"];
    let kept = fields_of(&old["annotations"]).filter(|(key, _)| !key.starts_with("kubectl.kubernetes.io/"));
    let annotations = BTreeMap::from_iter(kept);
    json!({"namespace": old["namespace"], "name": old["name"], "labels": old["labels"], "annotations": annotations})
}

pub fn secret(old: &Value) -> Value {
    json!({"metadata": metadata(old), "type": old["type"], "immutable": old["immutable"], "data": old["data"]})
}

/// The host as `hosts import` would store it, but with its identity. `running` says that it runs an OS.
pub fn host(old: &Value, running: bool) -> Result<Value, String> {
    let listed = Listed::of(old)?;
    let was = &listed.host;
    // A claimed host in any state but these may hold someone's data.
    let in_use = was.consumer.is_some() && !["available", "ready"].contains(&was.state.as_str());
    let mut new = listed.to_import(running || in_use);
    new["metadata"]["annotations"][ORIGINAL_UID] = json!(was.uid);
    // With no image, these start nothing.
    for field in ["userData", "metaData"].into_iter().filter(|field| old["spec"][field].is_object()) {
        new["spec"][field] = old["spec"][field].clone();
    }
    let is_rebooting =
        keys_of(&old["metadata"]["annotations"]).any(|key| key.starts_with("reboot.metal3.io/"));
    let kept_off = old["spec"]["online"] == false || is_rebooting;
    // Metal3's webhook refuses `online: false` on a host that must never be powered off.
    let may_be_off = old["spec"]["disablePowerOff"] != true;
    // Without Metal3 nothing enforced `online`, so there it says nothing about the machine.
    if (was.managed && kept_off) || new["spec"]["online"].is_null() {
        new["spec"]["online"] = (!may_be_off).into();
    }
    Ok(new)
}

/// The object to create, and the status to give it. What was observed from the old API stays behind.
pub fn cluster(old: &Value) -> (Value, Value) {
    let mut new = json!({"metadata": metadata(old), "spec": old["spec"]});
    new["metadata"]["annotations"][ORIGINAL_UID] = json!(object::uid(old));
    // It is not being deleted in the new API, so it is protected there.
    remove_field(&mut new["metadata"]["annotations"], resources::ALLOW_DELETION);
    let is_ours = |name: &&Value| **name == FINALIZER || **name == component_set::FINALIZER;
    if let Some(ours) = items(&old["metadata"]["finalizers"]).find(is_ours) {
        new["metadata"]["finalizers"] = json!([ours]);
    }
    let mut status = old["status"].clone();
    for observed in ["health", "silentSince", "conditions", "observedGeneration"] {
        remove_field(&mut status, observed);
    }
    (new, status)
}

/// A plan as history, and the status to give it. The admission policy lets nobody propose or answer in
/// another's name, so it becomes `user`'s and its note says who did what. It can never run.
pub fn plan(old: &PlanRecord, user: &str, exported_at: Timestamp) -> (Value, RecordStatus) {
    let was = old.phase_at(exported_at);
    let spec = RecordSpec {
        proposer: user.to_owned(),
        // It has expired from the start, so it is safe until its status is written.
        expires_at: old.spec.proposed_at.min(exported_at),
        approvals: Vec::new(),
        rejection: None,
        halt: None,
        ..old.spec.clone()
    };
    let metadata = json!({
        "namespace": old.id.namespace, "name": old.id.name,
        "labels": {CLUSTER_LABEL: spec.queue}, "annotations": {ORIGINAL_UID: old.uid},
    });
    let approvers = or_dash(Some(list(old.approvers())).filter(|names| !names.is_empty()));
    let summary = format!("imported; was {was}, proposed by {}, approved by {approvers}", old.spec.proposer);
    let lines =
        [summary].into_iter().chain(old.trail()).chain(Some(old.note()).filter(|note| !note.is_empty()));
    let status = RecordStatus {
        phase: if was.is_pending() || was.is_resumable() { PlanPhase::Stale } else { was },
        message: lines.collect::<Vec<_>>().join("\n"),
        ..old.status.clone()
    };
    (json!({"metadata": metadata, "spec": spec}), status)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interop::metal3::host::parse;

    fn stored(state: &str, spec: Value) -> Value {
        let annotations = json!({"quorate.dev/anything": "kept", "reboot.metal3.io": "", "baremetalhost.metal3.io/status": "{}"});
        let mut object = json!({
            "metadata": {"namespace": "fleet", "name": "a", "uid": "first", "annotations": annotations},
            "spec": {"online": true, "bmc": {"address": "ipmi://192.0.2.7"}, "image": {"url": "http://images/os"}},
            "status": {"provisioning": {"state": state}},
        });
        object["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        object
    }

    #[test]
    fn a_host_that_may_hold_data_arrives_with_nothing_that_metal3_would_act_on() {
        let claim =
            json!({"consumerRef": {"kind": "QuorateCluster", "name": "edge"}, "userData": {"name": "u"}});
        for (state, spec, kept) in [
            ("provisioned", json!({}), true),
            ("provisioning", claim.clone(), true),
            ("", claim.clone(), true),
            ("available", claim, false),
            ("available", json!({}), false),
        ] {
            let new = host(&stored(state, spec.clone()), false).unwrap();
            let seen = parse(&new);
            assert_eq!((seen.externally_provisioned, seen.has_image), (kept, !kept), "{state} {spec}");
            assert_eq!(new["spec"]["userData"], spec["userData"]);
            let annotations = json!({"quorate.dev/anything": "kept", ORIGINAL_UID: "first"});
            assert_eq!(new["metadata"]["annotations"], annotations);
        }
    }

    #[test]
    fn power_stays_as_metal3_held_it() {
        for (state, online) in [("provisioned", false), ("", true)] {
            let old = stored(state, json!({"online": false, "externallyProvisioned": true}));
            assert_eq!(host(&old, false).unwrap()["spec"]["online"], online, "{state:?}");
        }
    }

    #[test]
    fn a_host_that_must_never_be_powered_off_arrives_online_even_in_mid_reboot() {
        let mut old = stored("provisioned", json!({"disablePowerOff": true}));
        old["metadata"]["annotations"]["reboot.metal3.io/other"] = "".into();
        assert_eq!(host(&old, false).unwrap()["spec"]["online"], true);
    }

    #[test]
    fn the_first_uid_survives_a_second_move_but_not_hosts_import() {
        let mut moved = host(&stored("provisioned", json!({})), false).unwrap();
        moved["metadata"]["uid"] = "second".into();
        assert_eq!(parse(&host(&moved, false).unwrap()).uid.0, "first");
        let imported = Listed::of(&moved).unwrap().to_import(false);
        assert!(imported["metadata"]["annotations"][ORIGINAL_UID].is_null());
    }

    #[test]
    fn no_secret_of_another_namespace_is_named() {
        let spec = json!({"userData": {"name": "u"}, "metaData": {"name": "m", "namespace": "other"}, "networkData": {"name": "../n"}});
        let own = SecretRef { namespace: "fleet".into(), name: "u".into() };
        assert_eq!(secrets_named_by(&stored("", spec)), [own]);
    }
}
