//! Each blocker about components is met, and its remedy followed as it is printed.

use std::fs;

use serde_json::{Value, json};

use super::data::{Bed, claim, custom, definition, workload};
use super::{config_map, set, write};
use crate::support::runbook::quoted;
use crate::support::{Lab, Output, column, spec};

/// The text of a plan's only blocker.
#[track_caller]
fn blocked(run: Output, reason: &str) -> String {
    let blockers = run.exits(3).json()["blockers"].take();
    assert_eq!(column(&blockers, "reason"), [reason], "{blockers}");
    column(&blockers, "detail").concat() + ". " + &column(&blockers, "remedy").concat()
}

const TRY: &str = "--yes -o json";

pub fn an_object_of_another_set_can_be_moved(bed: &Bed) {
    let [moved, mut kept] = ["moved", "kept"].map(|name| config_map(name, json!({})));
    kept["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
    bed.apply("old", &[&moved, &kept], "--yes").exits(0);
    let uid = bed.get("configmap/moved")["metadata"]["uid"].take();
    let remedy = blocked(bed.apply("new", &[&moved], TRY), "foreign-object");
    bed.kubectl(quoted(&remedy, "kubectl"));
    bed.apply("old", &[&kept], "--yes").exits(0);
    bed.apply("new", &[&moved], "--yes").exits(0);
    assert_eq!(bed.get("configmap/moved")["metadata"]["uid"], uid);

    // This one outlives its set, and taking it out there is enough.
    blocked(bed.apply("new", &[&moved, &kept], TRY), "foreign-object");
    bed.apply("old", &[], "--yes").exits(0);
    bed.apply("new", &[&moved, &kept], "--yes").exits(0);

    bed.kubectl("create secret generic taken.quorate-ca");
    let certified = |name: &str| {
        let component =
            json!({"name": name, "objects": [], "certificates": [{"service": "s", "secret": "s-tls"}]});
        bed.0.run_file("apply --target-cluster one --yes -o json", &set("keys", json!([component])))
    };
    assert!(blocked(certified("taken"), "foreign-object").contains("another name"));
    certified("free").exits(0);
}

pub fn an_object_whose_owner_is_gone_is_taken_over(bed: &Bed) {
    let orphan = config_map("orphan", json!({}));
    bed.apply("parent", &[&orphan], "--yes").exits(0);
    let uid = bed.get("configmap/orphan")["metadata"]["uid"].take();
    blocked(bed.apply("heir", &[&orphan], TRY), "foreign-object");
    bed.0.run("destroy components/parent --yes --confirm parent --abandon parent").exits(0);
    bed.apply("heir", &[&orphan], "--yes").exits(0).says("it takes over objects that Quorate made for");
    assert_eq!(bed.get("configmap/orphan")["metadata"]["uid"], uid);
    bed.apply("heir", &[], "--yes").exits(0);
    assert!(!bed.has("configmap/orphan"));
}

pub fn an_unknown_kind_takes_a_definition_of_its_version(bed: &Bed) {
    let (gadget, mut crd) = (custom("Gadget", "g"), definition("Gadget"));
    blocked(bed.apply("kinds", &[&gadget], TRY), "unknown-kind");
    crd["spec"]["versions"][0]["name"] = "v2".into();
    blocked(bed.apply("kinds", &[&gadget, &crd], TRY), "unknown-kind");
    bed.apply("kinds", &[&gadget, &definition("Gadget")], "--yes").exits(0);
}

pub fn a_field_that_cannot_be_changed_costs_no_data_unasked(bed: &Bed) {
    let frozen = |value: &str| {
        let mut frozen = config_map("frozen", json!({"a": value}));
        frozen["immutable"] = true.into();
        frozen
    };
    let (disk, mut other) = (claim("disk"), claim("disk"));
    other["spec"]["accessModes"] = json!(["ReadWriteMany"]);
    bed.apply("fixed", &[&frozen("1"), &disk], "--yes").exits(0);
    let remedy = blocked(bed.apply("fixed", &[&frozen("2"), &disk], TRY), "invalid-object");
    bed.kubectl(quoted(&remedy, "kubectl"));
    bed.apply("fixed", &[&frozen("2"), &disk], "--yes").exits(0);

    let remedy = blocked(bed.apply("fixed", &[&other], TRY), "invalid-object");
    assert!(remedy.contains("remove the object and apply") && !remedy.contains("kubectl"), "{remedy}");
    bed.apply("fixed", &[], "--yes").exits(3).says("the data of PersistentVolumeClaim default/disk is lost");
    bed.apply("fixed", &[], "--yes --confirm fixed").exits(0);
    bed.apply("fixed", &[&other], "--yes").exits(0);
}

pub fn a_target_that_is_another_or_gone_has_a_way_out(bed: &Bed) {
    let (lab, file) =
        (&bed.0, set("roaming", json!([{"name": "a", "objects": [config_map("roaming", json!({}))]}])));
    let point_at = |config: &str| {
        lab.manage("delete secret way --ignore-not-found");
        lab.manage(&format!("create secret generic way --from-file=kubeconfig={config}"));
    };
    let destroy = || lab.run("destroy components/roaming --yes --confirm roaming -o json");
    let mut dead = lab.kubeconfig();
    dead["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:9".into();
    write(lab, "dead", dead);

    point_at("dead");
    blocked(lab.run_file("apply --target-secret way --yes -o json", &file), "target-unknown");
    point_at("one");
    lab.run_file("apply --target-secret way --yes", &file).exits(0);
    point_at("lab/kubeconfig");
    assert!(
        blocked(destroy(), "target-unknown").contains("Put that cluster's kubeconfig back in Secret way")
    );
    point_at("one");
    destroy().exits(0);
    assert!(!bed.has("configmap/roaming"));

    for config in ["dead", "lab/kubeconfig"] {
        point_at("one");
        lab.run_file("apply --target-secret way --yes", &file).exits(0);
        point_at(config);
        let remedy = blocked(destroy(), "target-unknown");
        lab.run(&format!("{} --yes --confirm roaming", quoted(&remedy, "quorate"))).exits(0);
        assert!(bed.has("configmap/roaming") && !super::exists(lab, "quoratecomponents/roaming"));
    }

    let context = bed.kubectl("config current-context").stdout;
    let right = format!("--target-kubeconfig one --target-context {context}");
    lab.run_file(&format!("apply --yes {right}"), &file).exits(0);
    let wrong =
        lab.run("apply components/roaming --target-kubeconfig lab/kubeconfig --target-context lab -o json");
    assert!(blocked(wrong, "target-unknown").contains("Name that cluster with --target-context"));
    lab.run(&format!("apply components/roaming --yes {right}")).exits(0);
}

/// `karmada` is installed as far as its API server, with etcd's data in an `emptyDir`.
pub fn a_karmada_makes_way_for_one_that_it_cannot_become(lab: &Lab, karmada: &Value) {
    let plan = |file: &Value| lab.run_file("plan -o json --karmada-crds crds.tar.gz", file);
    let changed = |etcd: Value| {
        let mut changed = karmada.clone();
        changed["spec"] = json!({"components": {"etcd": {"local": etcd}}});
        changed
    };
    let durable = changed(json!({"volumeData": {"hostPath": {"path": "/var/lib/karmada"}}}));
    let emptying = blocked(plan(&changed(json!({"imageTag": "3.6.9-0"}))), "fixed-field");
    let fixed = blocked(plan(&durable), "fixed-field");
    assert_eq!(quoted(&emptying, "quorate"), quoted(&fixed, "quorate"));
    plan(karmada).exits(0);

    let named = |name: &str| lab.run_file("plan -o json", &set(name, json!([])));
    assert!(blocked(named("karmada"), "foreign-object").contains("Choose another name"));
    named("another").exits(0);

    let unfinished = lab.manage("get quoratecomponents karmada -o jsonpath={.status.plan}").stdout;
    lab.run(&format!("reject {unfinished}")).exits(0);
    lab.run(&format!("{} --yes --confirm karmada", quoted(&fixed, "quorate"))).exits(0);
    plan(&durable).exits(0);
}

/// An API server is the judge of each case, and Quorate must come to its verdict without one.
pub fn names_are_refused_as_kubernetes_refuses_them(bed: &Bed) {
    let with = |mut object: Value, pointer: &str, value: Value| {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap()[key] = value;
        object
    };
    let bare = |version: &str, kind: &str, name: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    let service = |name: &str| with(bare("v1", "Service", name), "/spec", json!({"ports": [{"port": 80}]}));
    let (map, web, pod) =
        (|| config_map("m", json!({})), || workload("Deployment", "w"), "/spec/template/spec");
    let port = |name: &str| {
        with(web(), &format!("{pod}/containers/0/ports"), json!([{"name": name, "containerPort": 80}]))
    };
    let right = [
        config_map("a.b-c", json!({".A_b": ""})),
        bare("rbac.authorization.k8s.io/v1", "ClusterRole", "system:Any_Thing"),
        with(map(), "/metadata/labels", json!({"example.org/A_b": "", "c": "D.e"})),
        with(map(), "/metadata/annotations", json!({"Example.org/note": "any text!"})),
        service("a1"),
        port("http-2"),
    ];
    let wrong = [
        config_map("Upper", json!({})),
        config_map("m", json!({"..a": ""})),
        bare("v1", "Namespace", "a.b"),
        service("a.b"),
        with(service("s"), "/spec/selector", json!({"app": "a b"})),
        with(map(), "/metadata/labels", json!({"a/b/c": "d"})),
        with(map(), "/metadata/labels", json!({"a": "x".repeat(64)})),
        with(map(), "/metadata/annotations", json!({"a b": "c"})),
        with(web(), "/spec/template/metadata/labels/version", "1.0+build".into()),
        with(web(), &format!("{pod}/containers/0/name"), "my_app".into()),
        with(web(), &format!("{pod}/volumes"), json!([{"name": "a.b", "emptyDir": {}}])),
        port("sixteen-letters0"),
        with(definition("Thing"), "/metadata/name", "thing.example.org".into()),
    ];
    let lab = &bed.0;
    fs::write(lab.path("hosts.csv"), "name,address,rack,class\nh,127.0.9.1,r,control\n").unwrap();
    let mut cluster = spec("unbuilt", 1);
    cluster["spec"]["components"] = json!([{"name": "a", "namespace": "new", "manifests": ["object.json"]}]);
    let plan = |object: &Value, cluster: &Value, flags: &str| {
        write(lab, "object.json", object);
        lab.run_file(&format!("plan -o json {flags}"), cluster)
    };
    for (object, is_right) in right.iter().map(|it| (it, true)).chain(wrong.iter().map(|it| (it, false))) {
        let judged = lab.kubectl("one", "create --dry-run=server -f -", &object.to_string());
        assert_eq!(judged.stderr.contains(" is invalid"), !is_right, "{object}\n{}", judged.stderr);
        let planned = plan(object, &cluster, "--hosts hosts.csv");
        if is_right { drop(planned.exits(0)) } else { drop(blocked(planned, "invalid-object")) }
    }
    blocked(plan(&wrong[0], &cluster, ""), "invalid-object");
    // A dry run says nothing of an object whose namespace is still to be made.
    blocked(plan(&wrong[0], &set("names", cluster["spec"]["components"].clone()), ""), "invalid-object");
    // The API takes this one, and then refuses its pods.
    blocked(plan(&workload("StatefulSet", &"s".repeat(53)), &cluster, "--hosts hosts.csv"), "invalid-object");
    for (version, code) in [("1.35.0", 3), ("1.36.0", 0)] {
        cluster["spec"]["versions"] = json!({"kubernetes": version});
        plan(&service("1a"), &cluster, "--hosts hosts.csv").exits(code);
    }
}
