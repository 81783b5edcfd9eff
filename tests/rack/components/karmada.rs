//! A Karmada control plane: real etcd, kube-apiserver and kube-controller-manager, and stand-ins for the rest.

use std::fs::{self, File};
use std::sync::LazyLock;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::plain::PULL_FAILURE;
use super::{BAD_IMAGE, Run};
use crate::bed::Rack;
use crate::support::{Output, eventually, samples};

const OPTIONAL: [&str; 2] = ["karmadaSearch", "karmadaDescheduler"];

/// The operator's sample, with the rack's images.
static RESOURCE: LazyLock<Value> = LazyLock::new(|| {
    let mut resource = match samples("Karmada's own sample (a resource with three etcd members stands in)") {
        Some(folder) => {
            serde_saphyr::from_str(&fs::read_to_string(folder.join("karmada/karmada.yaml")).unwrap()).unwrap()
        }
        None => json!({
            "apiVersion": "operator.karmada.io/v1alpha1", "kind": "Karmada",
            "metadata": {"name": "karmada-demo", "namespace": "test"},
            "spec": {"components": {"etcd": {"local": {"replicas": 3}}, "karmadaAPIServer": {"serviceType": "NodePort"}}},
        }),
    };
    resource["spec"]["featureGates"] = json!({"Failover": true});
    for (key, image, tag) in [
        ("etcd", "etcd", "3.5.0"),
        ("karmadaAPIServer", "kube-apiserver", "v1.34.3"),
        ("kubeControllerManager", "kube-controller-manager", "v1.34.3"),
        ("karmadaAggregatedAPIServer", "karmada-aggregated-apiserver", "1"),
        ("karmadaControllerManager", "karmada-controller-manager", "1"),
        ("karmadaScheduler", "karmada-scheduler", "1"),
        ("karmadaWebhook", "karmada-webhook", "1"),
        ("karmadaMetricsAdapter", "karmada-metrics-adapter", "1"),
        ("karmadaSearch", "karmada-search", "1"),
        ("karmadaDescheduler", "karmada-descheduler", "1"),
    ] {
        let settings = &mut resource["spec"]["components"][key];
        let settings = if key == "etcd" { &mut settings["local"] } else { settings };
        settings["imageRepository"] = format!("rack.example/{image}").into();
        settings["imageTag"] = tag.into();
    }
    resource
});

fn without_options() -> Value {
    let mut resource = RESOURCE.clone();
    resource["spec"]["components"]
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !OPTIONAL.contains(&key.as_str()));
    resource
}

fn apply(rack: &Rack, resource: &Value, options: &str) -> Output {
    rack.write("karmada.yaml", &resource.to_string());
    rack.run(&format!(
        "apply -f karmada.yaml --yes --target-cluster edge --karmada-crds crds.tar.gz {options}"
    ))
}

#[track_caller]
fn install(rack: &Rack, resource: &Value) -> Run {
    Run(apply(rack, resource, "-o json --step-timeout 60").exits(0).json())
}

/// kubectl against the Karmada API.
fn inside(rack: &Rack, arguments: &str) -> Output {
    rack.lab.kubectl("karmada", arguments, "")
}

/// Changes if a key does, or a pod is replaced or starts again.
fn fingerprint(rack: &Rack) -> String {
    let fields =
        "{.items[*].metadata.uid}{.items[*].data}{.items[*].status.containerStatuses[*].restartCount}";
    rack.kubectl(&format!("get secrets,pods -n test -o jsonpath={fields}")).exits(0).stdout
}

fn authority(rack: &Rack) -> String {
    let secret = rack.kubectl("get secret karmada-demo-cert -n test -o json").exits(0).json();
    secret["data"]["ca.crt"].as_str().unwrap().to_owned()
}

/// Laid out as a release's is, with two CRDs that have Karmada's names and no schema.
fn write_tarball(rack: &Rack) {
    let file = File::create(rack.lab.path("crds.tar.gz")).unwrap();
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::fast()));
    for (group, kind, plural, versions) in [
        ("policy", "PropagationPolicy", "propagationpolicies", &["v1alpha1"][..]),
        ("work", "ResourceBinding", "resourcebindings", &["v1alpha2", "v1alpha1"]),
    ] {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}.karmada.io")},
            "spec": {
                "group": format!("{group}.karmada.io"), "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": versions.iter().map(version).collect::<Vec<_>>(),
            },
        });
        let (text, mut header) = (crd.to_string(), tar::Header::new_gnu());
        header.set_size(text.len() as u64);
        archive
            .append_data(&mut header, format!("crds/bases/{group}/{plural}.yaml"), text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap();
}

pub fn installs_once_and_keeps_its_authority(rack: &Rack) {
    write_tarball(rack);
    // The sample claims a volume, and the rack has no provisioner.
    let spec = json!({"capacity": {"storage": "3Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/var/lib/karmada"}});
    rack.create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "etcd"}, "spec": spec}),
    );

    // A StatefulSet does not by itself replace a pod that was never ready.
    let mut bad = without_options();
    bad["spec"]["components"]["etcd"]["local"]["imageRepository"] = BAD_IMAGE.into();
    let run = Run(apply(rack, &bad, "-o json --step-timeout 4").exits(1).json());
    run.had("done", &["certify/certificates"]);
    assert_eq!(run.steps("failed"), ["await/etcd"]);

    let run = install(rack, &without_options());
    run.had("skipped", &["skip/descheduler", "skip/search"]);
    run.had("done", &["deploy/resources/crds", "await/webhook", "await-apis/metrics-adapter"]);
    let before = fingerprint(rack);
    apply(rack, &without_options(), "").exits(0).says("Nothing to do");
    assert!(fingerprint(rack) == before, "a second run changed a Secret or a pod");
}

pub fn the_kubeconfig_leads_to_a_whole_api(rack: &Rack) {
    rack.write("karmada", &rack.run("kubeconfig karmada/karmada-demo").exits(0).stdout);
    inside(rack, "get namespace karmada-system").exits(0);
    is_served(rack, "cluster.karmada.io/v1alpha1", "aggregated-apiserver");
    is_served(rack, "custom.metrics.k8s.io/v1beta2", "metrics-adapter");

    let create = |version: &str, kind: &str, labels: Value| {
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": "one", "labels": labels}});
        rack.lab.kubectl("karmada", "create --validate=false -n default -f -", &object.to_string())
    };
    create("policy.karmada.io/v1alpha1", "PropagationPolicy", json!({"refuse": "yes"}))
        .exits(1)
        .says("refused at /mutate-propagationpolicy");
    create("work.karmada.io/v1alpha2", "ResourceBinding", json!({})).exits(0);
    let old =
        inside(rack, "get --raw /apis/work.karmada.io/v1alpha1/namespaces/default/resourcebindings/one");
    assert_eq!(old.exits(0).json()["convertedBy"], "/bin/karmada-webhook as system:admin");

    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}).to_string();
    rack.lab
        .kubectl(
            "karmada",
            "create --validate=false --as=system:node:one --as-group=system:nodes -f -",
            &node,
        )
        .exits(1)
        .says("node \"one\" is not allowed to modify node \"other\"");

    eventually("kube-controller-manager to add Karmada's kinds to the view role", || {
        let role = inside(rack, "get clusterrole view -o json").exits(0).stdout;
        role.contains("propagationpolicies").then_some(()).ok_or(role)
    });
}

#[track_caller]
fn is_served(rack: &Rack, api: &str, component: &str) {
    let answer = inside(rack, &format!("get --raw /apis/{api}/standins")).exits(0).json();
    assert_eq!(answer["servedBy"], format!("/bin/karmada-{component} as system:admin"));
}

pub fn c11_a_bad_descheduler_fails_the_plan_and_search_goes_on(rack: &Rack) {
    let (first, mut bad) = (authority(rack), RESOURCE.clone());
    bad["spec"]["components"]["karmadaDescheduler"]["imageRepository"] = BAD_IMAGE.into();
    let run = Run(apply(rack, &bad, "-o json --step-timeout 12").exits(1).json());
    assert_eq!(run.steps("failed"), ["await/descheduler"]);
    assert!(run.failed_of("descheduler", PULL_FAILURE).as_secs() < 10);
    run.had("done", &["deploy/search", "await/search", "register/search", "await-apis/search"]);
    is_served(rack, "search.karmada.io/v1alpha1", "search");

    assert_eq!(install(rack, &RESOURCE).parts(), ["descheduler"]);
    apply(rack, &RESOURCE, "").exits(0).says("Nothing to do");
    assert_eq!(authority(rack), first);
}

pub fn search_starts_although_it_needs_its_own_api_service(rack: &Rack) {
    let whole_check = || {
        let pods =
            "get pods -n test -l app.kubernetes.io/name=karmada-search -o jsonpath={.items[0].metadata.name}";
        let pod = rack.kubectl(pods).exits(0).stdout;
        rack.kubectl(&format!("get --raw /api/v1/namespaces/test/pods/https:{pod}:443/proxy/readyz"))
    };
    inside(rack, "delete apiservice v1alpha1.search.karmada.io").exits(0);
    rack.kubectl("delete pods -n test -l app.kubernetes.io/name=karmada-search").exits(0);
    let ready =
        "wait pods -n test -l app.kubernetes.io/name=karmada-search --for=condition=Ready --timeout=5s";
    eventually("search to pass its probe without its APIService", || rack.kubectl(ready).succeeded());
    whole_check().exits(1).says("poststarthook/start-karmada-informers failed");

    install(rack, &RESOURCE).had("done", &["register/search", "await-apis/search"]);
    eventually("search's start hooks to end", || whole_check().succeeded());
}

pub fn c10_what_leaves_the_spec_is_pruned(rack: &Rack) {
    let run = install(rack, &without_options());
    run.had("done", &["prune/search", "prune/descheduler"]);
    let outer = rack.kubectl("get deployments,services,secrets -n test -o name").exits(0).stdout;
    let left = outer + &inside(rack, "get apiservices,services -A -o name").exits(0).stdout;
    assert!(!left.contains("search") && !left.contains("descheduler"), "{left}");
    is_served(rack, "metrics.k8s.io/v1beta1", "metrics-adapter");
}

pub fn uninstalls(rack: &Rack) {
    rack.kubectl("create secret generic bystander -n test").exits(0);
    rack.run("destroy karmada/karmada-demo --yes --confirm karmada-demo --step-timeout 60").exits(0);
    let left = rack.kubectl("get deployments,statefulsets,services,secrets -n test -o name").exits(0).stdout;
    assert_eq!(left.trim(), "secret/bystander");
}
