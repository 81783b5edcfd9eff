//! Waits, with the test in the place of the controllers and the kubelet.

use serde_json::{Value, json};

use super::data::{custom, definition};
use super::{config_map, ending, exists, set};
use crate::support::{Lab, column, eventually};

fn pod_template(name: &str, image: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}})
}

fn deployment(name: &str, image: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, image)});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

pub fn live(lab: &Lab, object: &str) -> Value {
    eventually(object, || lab.kubectl("lab/kubeconfig", &format!("get {object} -o json"), "").succeeded())
        .json()
}

pub fn set_status(lab: &Lab, object: &str, status: Value) {
    let patch = format!("patch {object} --subresource status --type merge --patch-file /dev/stdin");
    lab.kubectl("lab/kubeconfig", &patch, &json!({"status": status}).to_string()).exits(0);
}

/// As its controller would report it, with this many pods in all, of this revision, and ready.
pub fn report(lab: &Lab, workload: &str, [all, updated, ready]: [u8; 3]) {
    let generation = &live(lab, workload)["metadata"]["generation"];
    let status = json!({"observedGeneration": generation, "replicas": all, "updatedReplicas": updated, "readyReplicas": ready, "availableReplicas": ready});
    set_status(lab, workload, status);
}

fn waiting_pod(lab: &Lab, name: &str, template: &Value, reason: &str) {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
    (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (name.into(), "default".into());
    lab.create([pod]);
    let container =
        json!({"name": "main", "state": {"waiting": {"reason": reason, "message": "no such image"}}});
    set_status(lab, &format!("pod/{name} -n default"), json!({"containerStatuses": [container]}));
}

pub fn pods_are_skipped_where_there_is_no_node(lab: &Lab) {
    let components = json!([{"name": "web", "objects": [deployment("web", "a")]}, {"name": "none", "replicas": 0, "objects": [deployment("none", "a")]}]);
    let run = lab.run_file("apply --yes -o json", &set("bare", components)).exits(0);
    assert_eq!(ending(&run, "skip/web"), "skipped the management API has no nodes");
    assert_eq!(
        column(&run.json()["steps"], "id"),
        ["record-set", "skip/web", "deploy/none"],
        "zero replicas wait for nothing"
    );
}

pub fn c6_c7_only_this_revision_counts_and_the_limit_is_the_specs(lab: &Lab) {
    lab.manage("create serviceaccount default -n default");
    let file = |image: &str, timeout: &str| {
        set(
            "app",
            json!([
                {"name": "web", "timeout": timeout, "images": {"main": image}, "objects": [deployment("web", "a")]},
                {"name": "later", "dependsOn": ["web"], "objects": [config_map("later", json!({}))]},
                {"name": "apart", "objects": [config_map("apart", json!({}))]},
            ]),
        )
    };
    let web = "deployment/web -n default";
    let mut run = lab.start("apply -f - --yes --step-timeout 1", &file("old", "4m").to_string());
    run.says("its controller has not seen this revision");
    run.says("✓ apart: deploy");
    waiting_pod(lab, "old", &live(lab, web)["spec"]["template"], "ErrImagePull");
    run.says("Deployment default/web: pod old: ErrImagePull: no such image");
    assert!(!exists(lab, "configmap/later -n default"));
    report(lab, web, [1, 1, 1]);
    run.finish().exits(0).says("✓ later: deploy");

    // The old pod's readiness and its troubles are not this revision's.
    let mut run = lab.start("apply -f - --yes", &file("bad", "4m").to_string());
    run.says("its controller has not seen this revision");
    report(lab, web, [2, 1, 1]);
    run.says("pods of an earlier revision still stand in");
    waiting_pod(lab, "new", &live(lab, web)["spec"]["template"], "ImagePullBackOff");
    run.signal_after("pod new: ImagePullBackOff", rustix::process::Signal::INT);
    assert!(!run.finish().exits(1).stderr.contains("pod old"));
    let plan = column(&lab.json("plans")["plans"], "name")
        .into_iter()
        .find(|plan| lab.json(&format!("plans {plan}"))["phase"] == "interrupted");
    lab.run(&format!("cancel {}", plan.unwrap())).exits(0);

    let run = lab.run_file("apply --yes -o json", &file("bad", "1s")).exits(1);
    assert_eq!(column(&run.json()["steps"], "id"), ["record-set", "await/web"], "only what is left is run");
    run.says(
        "timed out after 1s waiting for web; last error: Deployment default/web: pod new: ImagePullBackOff",
    );
}

pub fn a_resumed_plan_does_not_overwrite_what_someone_has_made_since(lab: &Lab) {
    let slow = json!({"name": "slow", "timeout": "1s", "objects": [deployment("slow", "a")]});
    let next = json!({"name": "next", "dependsOn": ["slow"], "objects": [config_map("taken", json!({"a": "ours"}))]});
    let failed = lab.run_file("apply --yes -o json", &set("late", json!([slow, next]))).exits(1).json();
    lab.manage("create configmap taken -n default --from-literal=a=theirs");
    report(lab, "deployment/slow -n default", [1, 1, 1]);
    lab.run(&format!("resume {} --yes", failed["name"].as_str().unwrap()))
        .exits(3)
        .says("something else has made ConfigMap default/taken");
    assert_eq!(live(lab, "configmap/taken -n default")["data"]["a"], "theirs");
}

pub fn c8_a_refused_read_is_the_cause(lab: &Lab) {
    let as_olga = lab.as_user("olga", Some("quorate-operator"));
    lab.manage("create role web -n default --verb=get,list,watch --resource=deployments,configmaps");
    lab.manage("create rolebinding web -n default --role=web --user=olga");
    eventually("the role", || lab.kubectl("olga", "auth can-i watch deployments -n default", "").succeeded());
    lab.run(&format!("apply components/app --yes {as_olga}"))
        .exits(1)
        .says("its pods cannot be read: the API answered 403");

    lab.manage("delete rolebinding web -n default");
    eventually("the role to lapse", || {
        lab.run(&format!("plan components/app {as_olga}")).succeeded().err().ok_or(String::new())
    });
    lab.run(&format!("apply components/app --yes {as_olga}"))
        .exits(3)
        .says("the state of the components is unknown: the API answered 403");
}

pub fn a_failed_job_runs_again_and_an_optional_one_only_warns(lab: &Lab) {
    let mut template = pod_template("once", "a");
    template["spec"]["restartPolicy"] = "Never".into();
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": {"template": template}});
    let file = set(
        "job",
        json!([{"name": "once", "optional": true, "objects": [job]}, {"name": "next", "dependsOn": ["once"], "objects": [config_map("next", json!({}))]}]),
    );
    let name = "job/once -n default";
    let end = |kinds: [&str; 2], more: Value| {
        let condition = |kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded"});
        let mut status = json!({"startTime": "2020-01-01T00:00:00Z", "conditions": kinds.map(condition)});
        status.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        set_status(lab, name, status);
    };
    let mut run = lab.start("apply -f - --yes -o json", &file.to_string());
    run.says("not Complete yet");
    let first = live(lab, name);
    end(["FailureTarget", "Failed"], json!({}));
    let run = run.finish().exits(0);
    assert!(
        ending(&run, "await/once")
            .contains("it is optional, and failed: Job default/once: BackoffLimitExceeded")
    );
    assert_eq!(ending(&run, "deploy/next"), "skipped once failed");

    let mut run = lab.start("apply components/job --yes", "");
    run.says("not Complete yet");
    assert_ne!(live(lab, name)["metadata"]["uid"], first["metadata"]["uid"]);
    end(["SuccessCriteriaMet", "Complete"], json!({"completionTime": "2020-01-01T00:00:01Z"}));
    run.finish().exits(0).says("✓ next: deploy");
    lab.manage(&format!("delete {name}"));
    lab.run("apply components/job --yes").exits(0).says("Nothing to do");
}

pub fn a_custom_object_is_awaited_by_its_ready_condition(lab: &Lab) {
    let mut crd = definition("Issuer");
    let version = &mut crd["spec"]["versions"][0];
    version["subresources"]["status"] = json!({});
    version["additionalPrinterColumns"] = json!([{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}]);
    let start = |size: u8| {
        let mut issuer = custom("Issuer", "ca");
        issuer["spec"] = json!({"size": size});
        let objects = [&crd, &issuer, &definition("Note"), &custom("Note", "without-a-status")];
        lab.start("apply -f - --yes", &set("custom", json!([{"name": "a", "objects": objects}])).to_string())
    };
    let report = |status: &str, generation: u8| {
        let ready =
            json!({"type": "Ready", "status": status, "reason": "NoKey", "observedGeneration": generation});
        set_status(lab, "issuer/ca -n default", json!({"conditions": [ready]}));
    };
    let mut run = start(1);
    run.says("Issuer default/ca: it has no Ready condition yet");
    report("False", 1);
    run.says("Issuer default/ca: NoKey");
    report("True", 1);
    run.finish().exits(0);

    let mut run = start(2);
    run.says("its controller has not seen this revision");
    report("True", 2);
    run.finish().exits(0);
    report("False", 2);
    lab.run("components components/custom").exits(1).says("not-ready").says("NoKey");
}

pub fn an_api_of_its_own_that_is_down_does_not_block_the_mending(lab: &Lab) {
    let spec = json!({"group": "down.example.org", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"name": "absent", "namespace": "default"}});
    let service = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.down.example.org"}, "spec": spec});
    let thing = json!({"apiVersion": "down.example.org/v1", "kind": "Thing", "metadata": {"name": "x"}});
    lab.create([service.clone()]);
    eventually("a 503", || {
        let said = lab.kubectl("lab/kubeconfig", "get --raw /apis/down.example.org/v1", "").stderr;
        said.contains("ServiceUnavailable").then_some(()).ok_or(said)
    });
    let plan =
        |objects: Value| lab.run_file("plan", &set("down", json!([{"name": "a", "objects": objects}])));
    plan(json!([service, thing])).exits(0).says("the API of Thing default/x is down");
    plan(json!([thing])).exits(3).says("the state of the components is unknown");
    lab.manage("delete apiservice v1.down.example.org");
}
