//! What a valid spec asks for that has no effect, or one that its writer may not expect.

use super::given;
use super::instance::{Instance, MANAGER_LABEL};
use super::workloads::{self, ETCD, WEBHOOK, Workload};
use crate::parse::object::keys_of;

pub fn about(instance: &Instance) -> Vec<String> {
    let spec = instance.spec;
    let mut warnings = Vec::new();
    if given(&spec["hostCluster"]["apiEndpoint"]).is_some() {
        let warning = "spec.hostCluster.apiEndpoint is not used: the target's kubeconfig has its address";
        warnings.push(warning.into());
    }
    if !spec["crdTarball"]["httpSource"]["proxy"].is_null() {
        warnings.push("spec.crdTarball.httpSource.proxy is not used; set HTTPS_PROXY instead".into());
    }
    for workload in workloads::all().filter(|workload| workload.unwanted(spec).is_none()) {
        let place = workload.written(spec).1;
        let found = about_workload(instance, workload).into_iter();
        warnings.extend(found.map(|warning| format!("{place}.{warning}")));
    }
    warnings
}

/// Each starts with the name of a field.
fn about_workload(instance: &Instance, workload: &Workload) -> Vec<String> {
    let spec = instance.spec;
    let (own, replicas) = (workload.written(spec).0, workload.replicas(spec));
    let (is_etcd, data) = (workload.key == ETCD.key, &own["volumeData"]);
    let has_gates = !own["featureGates"].is_null() || (workload.gated && !spec["featureGates"].is_null());
    let mut found = Vec::new();
    let mut warn_if = |applies: bool, warning: &str| {
        if applies {
            found.push(warning.to_owned());
        }
    };
    let images = given(&spec["privateRegistry"]["registry"]).zip(given(&own["imageRepository"]));
    let elsewhere = images.is_some_and(|(registry, repository)| !repository.starts_with(registry));
    warn_if(elsewhere, "imageRepository is used as it is, although it is not in spec.privateRegistry");
    let has_claims = !own["resources"]["claims"].is_null();
    warn_if(has_claims, "resources.claims is not used: the pod has no claims to name");
    let unused_class = given(&own["loadBalancerClass"]).is_some() && own["serviceType"] != "LoadBalancer";
    warn_if(unused_class, "loadBalancerClass is not used unless serviceType is LoadBalancer");
    let replaces_gates = has_gates && !own["extraArgs"]["feature-gates"].is_null();
    warn_if(replaces_gates, "extraArgs.feature-gates replaces all that featureGates says");
    let replaces_list = !own["controllers"].is_null() && !own["extraArgs"]["controllers"].is_null();
    warn_if(replaces_list, "extraArgs.controllers replaces the list in controllers");
    warn_if(workload.aggregated && replicas == 0, "replicas is 0, so nothing serves its APIs");
    let no_webhook = workload.key == WEBHOOK.key && replicas == 0;
    warn_if(no_webhook, "replicas is 0, so the Karmada API will refuse policies, bindings and works");
    let is_even = is_etcd && replicas > 0 && replicas % 2 == 0;
    warn_if(is_even, "replicas is even, which survives no more failures than one fewer would");
    warn_if(
        is_etcd && data["hostPath"].is_null() && data["volumeClaim"].is_null(),
        "volumeData is an emptyDir, so a member's data is lost whenever its pod is replaced; give a \
         volumeClaim to keep it",
    );
    warn_if(
        given(&data["volumeClaim"]["metadata"]["namespace"]).is_some_and(|other| other != instance.namespace),
        "volumeData.volumeClaim.metadata.namespace is not used: a claim is in its pod's namespace",
    );
    let selector = instance.selector(workload);
    for key in keys_of(&own["labels"]).filter(|key| *key == MANAGER_LABEL || selector.get(key).is_some()) {
        found.push(format!("labels.{key} is not used: Quorate sets that label"));
    }
    found
}
