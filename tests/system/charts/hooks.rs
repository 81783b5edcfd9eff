//! Hooks, and a Helm that does not finish.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Chart, tagged};
use crate::components::data::{claim, owned};
use crate::components::waits::{live, set_status};
use crate::components::{PASSWORD, set, write};
use crate::support::runbook::quoted;
use crate::support::{Background, Lab, eventually, items};

fn job(events: &str) -> String {
    let annotations =
        json!({"helm.sh/hook": events, "helm.sh/hook-delete-policy": "before-hook-creation,hook-succeeded"});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "a"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "hook", "annotations": annotations}, "spec": {"template": {"spec": pod}}})
        .to_string()
}

/// Waits for Helm to start the Job.
fn started(chart: &Chart) -> String {
    let name = format!("job/hook -n {}", chart.name);
    eventually("the hook", || {
        live(chart.lab, &name)["status"]["conditions"].is_null().then_some(()).ok_or_else(String::new)
    });
    name
}

/// Ends the Job, with this reason if it is to fail.
fn end(chart: &Chart, failure: Option<&str>) {
    let succeeds = failure.is_none();
    let kinds = if succeeds { ["SuccessCriteriaMet", "Complete"] } else { ["FailureTarget", "Failed"] };
    let conditions = kinds.map(|kind| json!({"type": kind, "status": "True", "reason": failure}));
    let time = "2020-01-01T00:00:00Z";
    let status =
        json!({"startTime": time, "completionTime": succeeds.then_some(time), "conditions": conditions});
    set_status(chart.lab, &started(chart), status);
}

pub fn each_runs_on_its_own_occasion(lab: &Lab) {
    let hook = |event: &str| tagged(event, &format!("helm.sh/hook: {event}"));
    let passing = tagged("passing", "helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded");
    let [seed, migrate, farewell, test] = ["post-install", "pre-upgrade", "pre-delete", "test"].map(hook);
    let chart = Chart::new(lab, "hooked", &[&tagged("app", ""), &seed, &migrate, &farewell, &test, &passing]);
    let tags = || {
        let all = chart.get("configmaps");
        Value::from_iter(
            items(&all["items"])
                .iter()
                .map(|it| (it["metadata"]["name"].as_str().unwrap(), it["data"]["tag"].clone())),
        )
    };
    let run =
        chart.apply(json!({"tag": 1})).exits(0).says("post-install hook: ConfigMap hooked/post-install");
    assert!(!run.stdout.contains("pre-upgrade"), "{}", run.stdout);
    assert_eq!(tags(), json!({"app": "1", "post-install": "1"}));
    chart.is_settled(json!({"tag": 1}));
    chart.apply(json!({"tag": 2})).exits(0).says("pre-upgrade hook");
    assert_eq!(tags(), json!({"app": "2", "post-install": "1", "pre-upgrade": "2"}));
    chart.destroy().exits(0).says("pre-delete hook");
    assert_eq!(tags(), json!({"post-install": "1", "pre-upgrade": "2", "pre-delete": "2"}));
}

pub fn a_failure_names_its_cause_and_the_next_plan_installs_again(lab: &Lab) {
    let chart = Chart::new(lab, "failing", &[&tagged("app", ""), &job("pre-install")]);
    let mut run = chart.start(json!({}));
    run.says("Job failing/hook: not Complete yet");
    end(&chart, Some("BackoffLimitExceeded"));
    run.finish().exits(1).says("Job failing/hook: BackoffLimitExceeded");
    assert_eq!((chart.history(), chart.get("configmap/app")), (vec!["failed".to_owned()], Value::Null));
    lab.run("components components/failing").exits(1);

    let run = chart.start(json!({}));
    end(&chart, None);
    run.finish().exits(0);
    assert!(chart.get("configmap/app").is_object() && chart.get("job/hook").is_null());
    chart.is_settled(json!({}));
}

pub fn an_engine_that_is_killed_leaves_a_plan_that_resumes(lab: &Lab) {
    let chart = Chart::new(lab, "killed", &[&tagged("app", ""), &job("pre-upgrade")]);
    chart.apply(json!({"tag": 1})).exits(0);
    let mut run = chart.start(json!({"tag": 2}));
    run.signal_after("Job killed/hook: not Complete yet", Signal::KILL);
    run.finish();
    let first = chart.get("job/hook")["metadata"]["uid"].take();
    assert_eq!(chart.history(), ["deployed", "pending-upgrade"]);

    let plan = lab.manage("get quoratecomponents killed -o jsonpath={.status.plan}").stdout;
    let mut run = lab.start(&format!("resume {plan} --yes"), "");
    run.says("Job killed/hook: not Complete yet");
    assert_ne!(chart.get("job/hook")["metadata"]["uid"], first);
    end(&chart, None);
    run.finish().exits(0);
    assert_eq!(chart.history(), ["superseded", "deployed"]);
    assert_eq!(chart.get("configmap/app")["data"]["tag"], "2");
}

/// As in ingress-nginx.
pub fn a_deleted_webhook_comes_back_with_the_ca_that_its_hook_gives_it(lab: &Lab) {
    let hook = json!({"name": "a.example.org", "clientConfig": {"url": "https://127.0.0.1:9"}, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let webhook = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "patched"}, "webhooks": [hook]});
    let chart = Chart::new(lab, "patched", &[&webhook.to_string(), &job("post-install,post-upgrade")]);
    let name = "validatingwebhookconfiguration/patched";
    let play_the_hook = |run: Background| {
        started(&chart);
        let patch = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "YQ=="}]);
        chart.kubectl(&format!("patch {name} --type=json -p {patch}"));
        end(&chart, None);
        let run = run.finish().exits(0);
        assert_eq!(chart.get(name)["webhooks"][0]["clientConfig"]["caBundle"], "YQ==");
        chart.is_settled(json!({}));
        run
    };
    play_the_hook(chart.start(json!({})));
    chart.kubectl(&format!("delete {name}"));
    lab.run("components components/patched").exits(1).says("drift: it was deleted");
    play_the_hook(lab.start("apply components/patched --yes", ""))
        .says("post-upgrade hook: Job patched/hook");
}

pub fn a_release_that_helm_left_pending_has_a_way_out(lab: &Lab) {
    let chart = Chart::new(lab, "pending", &[&tagged("app", ""), &job("pre-upgrade")]);
    chart.helm("install pending ./pending --create-namespace");
    let helm = Background::start(chart.helm_command("upgrade pending ./pending"), "");
    started(&chart);
    drop(helm);
    let file = json!([chart.component(json!({}))]);
    let blocker = chart.run("plan -o json", file.clone()).exits(3).json()["blockers"][0].take();
    assert_eq!(blocker["reason"], "release-pending");
    chart.helm(quoted(blocker["remedy"].as_str().unwrap(), "helm"));
    chart.run("plan", file).exits(0);
}

pub fn a_failed_uninstall_shows_no_secret_and_can_be_taken_back(lab: &Lab) {
    let login = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {"password": PASSWORD[1]}});
    let seed = tagged("seed", "helm.sh/hook: post-install");
    let chart = Chart::new(lab, "staying", &[&login.to_string(), &seed, &job("pre-delete")]);
    chart.apply(json!({})).exits(0);
    let (seeded, file) = (chart.get("configmap/seed"), json!([chart.component(json!({}))]));
    let mut run = lab.start("apply -f - --yes", &set("staying", json!([])).to_string());
    run.says("Job staying/hook: not Complete yet");
    end(&chart, Some(&format!("no login with {}", PASSWORD[0])));
    let failed = run.finish().exits(1).says("no login with");
    assert!(!format!("{failed:?}").contains(PASSWORD[0]), "{failed:?}");

    let blocker = chart.run("plan -o json", file).exits(3).json()["blockers"][0].take();
    chart.helm(quoted(blocker["remedy"].as_str().unwrap(), "helm"));
    chart.apply(json!({})).exits(0);
    assert_eq!(chart.get("configmap/seed"), seeded);
    chart.is_settled(json!({}));
}

pub fn what_a_replaced_hook_owns_is_shown_and_confirmed(lab: &Lab) {
    let unnamed =
        tagged("UNNAMED", "helm.sh/hook: pre-install").replace("name: UNNAMED", "generateName: run-");
    let chart =
        Chart::new(lab, "owning", &[&tagged("db", "helm.sh/hook: 'pre-install,pre-upgrade'"), &unnamed]);
    chart.apply(json!({"tag": 1})).exits(0);
    chart.kubectl("get configmaps -o name").says("configmap/run-");
    let mut disk = owned(claim("disk"), &[&chart.get("configmap/db")]);
    disk["metadata"]["namespace"] = "owning".into();
    lab.create([disk]);
    chart.apply(json!({"tag": 2})).exits(3).says("owning/disk, which goes with ConfigMap owning/db, is lost");
    chart.run("apply --yes --confirm owning", json!([chart.component(json!({"tag": 2}))])).exits(0);
    assert_eq!(chart.get("configmap/db")["data"]["tag"], "2");
}

/// Quorate 0.1.0 applied hooks as plain objects, and left them.
pub fn a_job_that_quorate_applied_does_not_stand_in_for_the_hook(lab: &Lab) {
    let hook = job("pre-upgrade").replace("before-hook-creation,", "");
    let chart = Chart::new(lab, "migrated", &[&tagged("app", ""), &hook]);
    write(lab, "rendered.yaml", chart.helm("template migrated ./migrated --set tag=1").stdout);
    let plain =
        json!({"name": "migrated", "namespace": "migrated", "wait": false, "manifests": "rendered.yaml"});
    chart.run("apply --yes", json!([plain])).exits(0);
    end(&chart, None);
    let run = chart.start(json!({"tag": 2}));
    end(&chart, None);
    run.finish().exits(0);
    assert_eq!(chart.get("configmap/app")["data"]["tag"], "2");
}
