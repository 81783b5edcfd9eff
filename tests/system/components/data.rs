//! No data and no setting goes unasked. The target is a cluster of one host, with a real garbage collector.

use std::fs;

use serde_json::{Value, json};

use super::{config_map, set};
use crate::support::{Lab, Output, eventually, spec};

/// The lab with its cluster `one`, whose kubeconfig is the file of that name.
pub struct Bed(pub Lab);

impl Bed {
    pub fn new(lab: Lab) -> Self {
        lab.run_file("apply --yes", &spec("one", 1)).exits(0);
        fs::write(lab.path("one"), lab.run("kubeconfig one").exits(0).stdout).unwrap();
        let bed = Self(lab);
        bed.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "pretend"}, "spec": {"unschedulable": true}}));
        bed
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> Output {
        self.0.kubectl("one", arguments, "").exits(0)
    }

    #[track_caller]
    pub fn get(&self, object: &str) -> Value {
        self.kubectl(&format!("get {object} -o json")).json()
    }

    pub fn has(&self, object: &str) -> bool {
        !self.kubectl(&format!("get {object} --ignore-not-found -o name")).stdout.is_empty()
    }

    #[track_caller]
    pub fn create(&self, object: Value) -> Value {
        self.0.kubectl("one", "create -o json -f -", &object.to_string()).exits(0).json()
    }

    /// Applies a set of one component with these objects.
    pub fn apply(&self, name: &str, objects: &[&Value], flags: &str) -> Output {
        let file = set(name, json!([{"name": "a", "wait": false, "objects": objects}]));
        self.0.run_file(&format!("apply --target-cluster one {flags}"), &file)
    }
}

pub fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

pub fn definition(kind: &str) -> Value {
    let (plural, schema) =
        (kind.to_lowercase() + "s", json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}, "subresources": {"scale": scale}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.example.org")},
        "spec": {"group": "example.org", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

pub fn custom(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "example.org/v1", "kind": kind, "metadata": {"name": name}})
}

pub fn workload(kind: &str, name: &str) -> Value {
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "a"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn owned(mut object: Value, owners: &[&Value]) -> Value {
    let reference = |owner: &&Value| {
        let metadata = &owner["metadata"];
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]})
    };
    object["metadata"]["ownerReferences"] = owners.iter().map(reference).collect();
    object
}

pub fn what_the_collector_takes_is_shown_and_confirmed(bed: &Bed) {
    let [owner, other, idle] = ["owner", "other", "idle"].map(|name| config_map(name, json!({})));
    bed.apply("chain", &[&owner, &other, &idle], "--yes").exits(0);
    let [live, live_other] = ["owner", "other"].map(|name| bed.get(&format!("configmap/{name}")));
    let between = bed.create(owned(config_map("between", json!({})), &[&live]));
    bed.create(owned(claim("far"), &[&between]));
    bed.create(owned(claim("shared"), &[&live, &live_other]));

    bed.apply("chain", &[&owner, &other], "--yes").exits(0);
    let refused = bed.apply("chain", &[&other], "--yes").exits(3).says("--confirm chain");
    let refused = refused.says(
        "the data of PersistentVolumeClaim default/far, which goes with ConfigMap default/owner, is lost",
    );
    assert!(!refused.stdout.contains("default/shared") && bed.has("configmap/owner"), "{}", refused.stdout);
    bed.0.run("destroy components/chain --yes").exits(3).says("default/far").says("default/shared");

    bed.apply("chain", &[&other], "--yes --confirm chain").exits(0);
    eventually("the collector", || (!bed.has("pvc/far")).then_some(()).ok_or_else(String::new));
    assert!(bed.has("pvc/shared"));
    bed.apply("chain", &[], "--yes").exits(3).says("default/shared, which goes with ConfigMap default/other");
}

pub fn data_is_followed_through_namespaces_and_definitions(bed: &Bed) {
    let tenant = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "tenant"}});
    bed.apply("wide", &[&tenant], "--yes").exits(0);
    let live = bed.get("clusterrole/tenant");
    bed.create(owned(
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "let"}}),
        &[&live],
    ));
    let mut housed = claim("housed");
    housed["metadata"]["namespace"] = "let".into();
    bed.create(housed);
    bed.create(owned(definition("Store"), &[&live]));
    let store = eventually("the kind", || {
        bed.0.kubectl("one", "create -o json -f -", &custom("Store", "s").to_string()).succeeded()
    });
    bed.create(owned(claim("stored"), &[&store.json()]));
    let shown = bed.apply("wide", &[], "--yes -o json").exits(3).json();
    let taken = crate::support::column(&shown["components"][0]["prunes"][0]["cascade"]["takes"], "name");
    assert_eq!(taken, ["let", "stored", "housed", "stores.example.org"]);
}

pub fn a_step_takes_no_more_than_its_plan_showed(bed: &Bed) {
    let owner = config_map("late-owner", json!({}));
    bed.apply("late", &[&owner], "--yes").exits(0);
    // The pruning waits for this workload, which is ready only once it wants no pods.
    let file = set("late", json!([{"name": "a", "objects": [workload("Deployment", "gate")]}]));
    let mut run = bed.0.start("apply -f - --yes", &file.to_string());
    run.says("✓ a: deploy");
    bed.create(owned(claim("late"), &[&bed.get("configmap/late-owner")]));
    bed.kubectl("scale deployment/gate --replicas=0");
    run.finish()
        .exits(3)
        .says("default/late would be lost too, which the plan did not show")
        .says("--confirm late");
    assert!(bed.has("configmap/late-owner") && bed.has("pvc/late"));
}

pub fn a_job_that_is_made_anew_takes_its_claims_along(bed: &Bed) {
    let job = |image: &str| {
        let pod =
            json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "fill"}, "spec": {"suspend": true, "template": pod}})
    };
    bed.apply("job", &[&job("a")], "--yes").exits(0);
    bed.create(owned(claim("filled"), &[&bed.get("job/fill")]));
    bed.apply("job", &[&job("b")], "--yes").exits(3).says("default/filled, which goes with Job default/fill");
    // It prunes nothing, and an approver is asked all the same.
    let queued = bed.apply("job", &[&job("b")], "--propose -o json").exits(0).json();
    let approve = format!("approve {}", queued["name"].as_str().unwrap());
    bed.0.run(&approve).exits(3).says("default/filled").says("--confirm job");
    bed.0.run(&format!("{approve} --confirm job")).exits(0);
}

pub fn claims_that_cannot_be_listed_count_as_lost(bed: &Bed) {
    bed.kubectl("create clusterrole narrow --verb=* --resource=configmaps,secrets,namespaces");
    bed.kubectl("create clusterrolebinding narrow --clusterrole=narrow --user=ida");
    let mut config = bed.kubectl("config view --raw --minify -o json").json();
    config["users"][0]["user"]["as"] = "ida".into();
    fs::write(bed.0.path("narrow"), config.to_string()).unwrap();
    eventually("the role", || bed.0.kubectl("narrow", "auth can-i get secrets", "").succeeded());
    let apply = format!(
        "apply --yes --target-kubeconfig narrow --target-context {}",
        config["current-context"].as_str().unwrap()
    );
    let file = |name: &str| set("blind", json!([{"name": "a", "objects": [config_map(name, json!({}))]}]));
    bed.0.run_file(&apply, &file("first")).exits(0);
    let refused = bed.0.run_file(&apply, &file("second")).exits(3);
    refused.says("whatever ConfigMap default/first owns").says("persistentvolumeclaims is forbidden");
    bed.0.run_file(&format!("{apply} --confirm blind"), &file("second")).exits(0);
    assert!(!bed.has("configmap/first"));
}

pub fn a_field_that_is_handed_over_keeps_its_value(bed: &Bed) {
    let mut stateful = workload("StatefulSet", "db");
    stateful["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
    let hook = json!({"name": "a.example.org", "clientConfig": {"url": "https://127.0.0.1:9"}, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let hooks = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "webhooks": [hook],
        "metadata": {"name": "injected", "annotations": {"cert-manager.io/inject-ca-from": "default/tls"}},
    });
    let mut pool = custom("Pool", "p");
    pool["spec"] = json!({"colour": "red"});
    let cases = [
        (workload("Deployment", "web"), "deployment/web", "/spec/replicas", json!(6)),
        (stateful, "statefulset/db", "/spec/replicas", json!(3)),
        (pool, "pool/p", "/spec/size", json!(4)),
        (
            hooks,
            "validatingwebhookconfiguration/injected",
            "/webhooks/0/clientConfig/caBundle",
            json!("YQ=="),
        ),
        (config_map("both", json!({"ours": "1"})), "configmap/both", "/data/shared", json!("2")),
    ];
    let (crd, mut before) = (definition("Pool"), Vec::new());
    for (object, _, pointer, value) in &cases {
        let (mut object, (parent, key)) = (object.clone(), pointer.rsplit_once('/').unwrap());
        object.pointer_mut(parent).unwrap()[key] = value.clone();
        before.push(object);
    }
    before[0]["spec"]["minReadySeconds"] = 5.into();
    let before: Vec<_> = before.iter().chain([&crd]).collect();
    bed.apply("handed", &before, "--yes").exits(0);
    let theirs = config_map("both", json!({"shared": "2"})).to_string();
    bed.0.kubectl("one", "apply --server-side --field-manager=theirs -f -", &theirs).exits(0);

    let after: Vec<_> = cases.iter().map(|(object, ..)| object).chain([&crd]).collect();
    let run = bed.apply("handed", &after, "--yes").exits(0).says("- spec.minReadySeconds: 5");
    assert_eq!(run.stdout.matches("set by Quorate → left as it is").count(), cases.len(), "{}", run.stdout);
    for (_, name, pointer, value) in &cases {
        assert_eq!(bed.get(name).pointer(pointer), Some(value), "{name}");
    }
    assert!(bed.get("deployment/web")["spec"]["minReadySeconds"].is_null());
    bed.apply("handed", &after, "--yes").exits(0).says("Nothing to do");
    bed.kubectl("scale deployment/web --replicas=2");
    bed.0.run("components components/handed").exits(0);
    bed.apply("handed", &before, "--yes").exits(0);
    assert_eq!(bed.get("deployment/web")["spec"]["replicas"], 6);
}
