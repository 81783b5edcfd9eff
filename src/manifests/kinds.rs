//! What is known of Kubernetes' own kinds without asking a server.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::components::part::{Object, ObjectId};
pub use crate::parse::object::items;

const CLUSTER_SCOPED: [&str; 24] = [
    "APIService",
    "CSIDriver",
    "CertificateSigningRequest",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "FlowSchema",
    "IngressClass",
    "MutatingAdmissionPolicy",
    "MutatingAdmissionPolicyBinding",
    "MutatingWebhookConfiguration",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "PriorityLevelConfiguration",
    "RuntimeClass",
    "ServiceCIDR",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
    "VolumeAttributesClass",
];
const WEBHOOKS: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// In the order of applying. Pruning goes the other way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Namespace,
    Definition,
    Plain,
    Workload,
    Registration,
    Custom,
}

/// The groups that every API server has, with the few that CRDs may use too.
fn is_standard(group: &str) -> bool {
    let is_custom = ["gateway.networking.k8s.io", "snapshot.storage.k8s.io"].contains(&group);
    !group.contains('.') || (group.ends_with(".k8s.io") && !is_custom)
}

pub fn class(id: &ObjectId) -> Class {
    match (id.group.as_str(), id.kind.as_str()) {
        ("", "Namespace") => Class::Namespace,
        ("apiextensions.k8s.io", _) => Class::Definition,
        ("", "Pod") | ("apps", "Deployment" | "StatefulSet" | "DaemonSet") | ("batch", _) => Class::Workload,
        ("apiregistration.k8s.io", _) => Class::Registration,
        ("admissionregistration.k8s.io", kind) if WEBHOOKS.contains(&kind) => Class::Registration,
        (group, _) if is_standard(group) => Class::Plain,
        _ => Class::Custom,
    }
}

pub fn is_cluster_scoped(id: &ObjectId) -> bool {
    is_standard(&id.group) && CLUSTER_SCOPED.contains(&id.kind.as_str())
}

pub fn is_secret(id: &ObjectId) -> bool {
    id.group.is_empty() && id.kind == "Secret"
}

/// The values in a Secret's `data`. Any other object has none.
pub fn secret_values(object: &mut Object) -> impl Iterator<Item = &mut Value> {
    let data = if is_secret(&object.id()) { object.value.get_mut("data") } else { None };
    data.and_then(Value::as_object_mut).into_iter().flat_map(|data| data.values_mut())
}

/// `Kind.group`.
pub fn qualified(id: &ObjectId) -> String {
    format!("{}.{}", id.kind, id.group)
}

/// What a CRD defines, as [`qualified`] has it.
pub fn defined_by(crd: &Value) -> Option<String> {
    let (kind, group) = (crd["spec"]["names"]["kind"].as_str()?, crd["spec"]["group"].as_str()?);
    (crd["kind"] == "CustomResourceDefinition").then(|| format!("{kind}.{group}"))
}

/// The kinds that some CRDs define.
pub struct Definitions<'a>(BTreeMap<String, &'a Value>);

impl<'a> Definitions<'a> {
    pub fn among(objects: impl Iterator<Item = &'a Object>) -> Self {
        let crds = objects.filter(|crd| !crd.inner);
        Self(crds.filter_map(|crd| Some((defined_by(&crd.value)?, &crd.value))).collect())
    }

    /// Whether one defines its kind, and does not leave out its version.
    pub fn serve(&self, object: &Object) -> bool {
        let Some(crd) = self.0.get(&qualified(&object.id())) else { return false };
        let (versions, wanted) = (&crd["spec"]["versions"], object.api_version().rsplit('/').next());
        versions.is_null()
            || items(versions).any(|found| found["name"].as_str() == wanted && found["served"] == true)
    }
}

/// Where a workload has its pod's spec, as a JSON pointer.
pub fn pod_spec(id: &ObjectId) -> Option<&'static str> {
    (class(id) == Class::Workload).then_some(match id.kind.as_str() {
        "Pod" => "/spec",
        "CronJob" => "/spec/jobTemplate/spec/template/spec",
        _ => "/spec/template/spec",
    })
}

/// Whether it keeps its pods running, and replaces them when its template changes.
pub fn rolls(id: &ObjectId) -> bool {
    id.group == "apps" && class(id) == Class::Workload
}

/// JSON pointers to each place where an object names a Service for an API server to call, beside a `caBundle`.
pub fn clients(object: &Value) -> Vec<String> {
    let webhooks = (0..items(&object["webhooks"]).count()).map(|at| format!("/webhooks/{at}/clientConfig"));
    match object["kind"].as_str().unwrap_or_default() {
        "APIService" => vec!["/spec".into()],
        "CustomResourceDefinition" => vec!["/spec/conversion/webhook/clientConfig".into()],
        kind if WEBHOOKS.contains(&kind) => webhooks.collect(),
        _ => Vec::new(),
    }
}

/// Whether it has an API server call a Service, which can then be waited for.
pub fn is_called(object: &Object) -> bool {
    let names_a_service =
        |client: &String| object.value.pointer(client).is_some_and(|client| client["service"].is_object());
    class(&object.id()) == Class::Registration && clients(&object.value).iter().any(names_a_service)
}

/// Whether it is waited for once the part's pods run: something that is called, or a custom object.
pub fn becomes_available(object: &Object) -> bool {
    is_called(object) || (!object.inner && class(&object.id()) == Class::Custom)
}

/// Whether it is a StatefulSet whose only writable volumes are deleted with its pods.
pub fn is_forgetful(object: &Value) -> bool {
    let volumes = &object["spec"]["template"]["spec"]["volumes"];
    let has = |kind: &str| items(volumes).any(|volume| !volume[kind].is_null());
    object["kind"] == "StatefulSet"
        && items(&object["spec"]["volumeClaimTemplates"]).next().is_none()
        && (has("emptyDir") || has("ephemeral"))
        && !has("hostPath")
        && !has("persistentVolumeClaim")
}
