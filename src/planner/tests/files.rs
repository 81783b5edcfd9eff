//! Builds objects as they stand in files, and plans from them through the real readers.

use super::*;
use crate::interop::inventory::Reader;
use crate::model::ids::ClusterId;
use crate::spec::{resources, spec_file};

/// A free host that runs an OS, is powered on, and needs no Secrets.
pub fn bare_metal(name: &str, rack: &str) -> Value {
    json!({
        "kind": "BareMetalHost",
        "metadata": {"name": name, "labels": {"rack": rack, "quorate.dev/imported": "true"}},
        "spec": {"externallyProvisioned": true},
        "status": {
            "provisioning": {"state": "externally provisioned"}, "poweredOn": true,
            "hardware": {"nics": [{"name": "eno1", "ip": address(name)}]},
        },
    })
}

/// One host for each letter, each in a rack of its own.
pub fn fleet(names: &str) -> Vec<Value> {
    names.chars().map(|name| bare_metal(&name.to_string(), &format!("rack-{name}"))).collect()
}

pub fn held(mut host: Value, role: &str, standby: bool) -> Value {
    host["spec"]["consumerRef"] = json!({"kind": "QuorateCluster", "name": "edge", "uid": "uid-edge"});
    host["metadata"]["labels"]["quorate.dev/role"] = role.into();
    host["metadata"]["labels"]["quorate.dev/standby"] = standby.to_string().into();
    host
}

pub fn cluster(spec: Value) -> Value {
    json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateCluster", "metadata": {"name": "edge"}, "spec": spec})
}

pub fn observed_of(objects: &[Value]) -> Observed {
    let mut reader = Reader::default();
    reader.read("hosts.json", json!(objects).to_string().as_bytes()).unwrap();
    let inventory = reader.finish("fleet");
    assert_eq!(inventory.problems, [""; 0]);
    Observed { hosts: inventory.to_hosts(), secrets: inventory.host_secrets(), ..Observed::default() }
}

pub fn subject_of(spec: &Value, observed: &Observed) -> ClusterSubject {
    let file = spec_file::parse("spec", spec.to_string().as_bytes()).unwrap();
    let mut subject = ClusterSubject::written(ClusterId::new("fleet", file.name), file.written, None);
    subject.infer_uid(&observed.hosts);
    subject
}

pub fn offline(spec: &Value, objects: &[Value]) -> Plan {
    let observed = observed_of(objects);
    plan(&subject_of(spec, &observed), Intent::Schedule, &observed)
}

/// The cluster as stored, with its spec applied.
pub fn stored(spec: &Value, objects: &[Value]) -> (ClusterSubject, Observed) {
    let mut object = spec.clone();
    object["metadata"] = json!({"namespace": "fleet", "name": "edge", "uid": "uid-edge"});
    let mut cluster = resources::cluster(&object).unwrap();
    let spec = cluster.spec.clone().unwrap();
    cluster.status.applied = Some(Applied { spec: spec.clone(), plan: "first".into() });
    (ClusterSubject::stored(&cluster, spec), Observed { stored: Some(cluster), ..observed_of(objects) })
}

/// What a plan does, in short: `a*` founds, `b` is a control plane, `C` a worker, `d?` stands by, `-e` is released.
pub fn picked(plan: &Plan) -> String {
    let placed = plan.placements().iter().map(|place| {
        let name = &place.host.name;
        let name = if place.role.label() == "worker" { &name.to_uppercase() } else { name };
        format!("{name}{}{}", if place.founder { "*" } else { "" }, if place.standby { "?" } else { "" })
    });
    let released = plan.releases().iter().map(|release| format!("-{}", release.host.name));
    Vec::from_iter(placed.chain(released)).join(" ")
}

/// A host's state and reason, as `explain` gives them.
pub fn standing(plan: &Plan, name: &str) -> String {
    let (_, explanation) = plan.explanations().find(|(id, _)| id.name == name).unwrap();
    format!("{}: {}", explanation.state, explanation.why.detail)
}

#[track_caller]
pub fn warns(plan: &Plan, text: &str) {
    let warnings = plan.warning_texts();
    assert!(warnings.iter().any(|warning| warning.contains(text)), "no {text:?} in {warnings:?}");
}
