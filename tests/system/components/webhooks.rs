//! A component's own fail-closed webhook, which nothing answers.

use serde_json::{Value, json};

use super::{config_map, exists, set, write};
use crate::support::{Lab, eventually};

fn webhook(policy: &str) -> Value {
    let hook = json!({
        "name": "guard.example.org", "failurePolicy": policy, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": "https://127.0.0.1:9"}, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "guarded"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps", "secrets"]}],
    });
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "guard"}, "webhooks": [hook]})
}

pub fn a_dead_webhook_does_not_block_the_plan_that_relaxes_or_removes_it(lab: &Lab) {
    write(lab, "guard/Chart.yaml", "{apiVersion: v2, name: guard, version: 1.0.0}");
    let is_refused = |expected: bool| {
        eventually("the webhook to take effect", || {
            let probe =
                lab.kubectl("lab/kubeconfig", "create configmap probe -n guarded --dry-run=server", "");
            (probe.stderr.contains("failed calling webhook") == expected).then_some(()).ok_or(probe.stderr)
        });
    };
    for (field, source) in [("manifests", json!("guard/templates")), ("helm", json!({"chart": "./guard"}))] {
        let apply = |value: &str, webhooks: &[Value]| {
            let objects = [config_map("guard", json!({"a": value}))].into_iter().chain(webhooks.to_vec());
            write(
                lab,
                "guard/templates/all.yaml",
                String::from_iter(objects.map(|it| format!("---\n{it}\n"))),
            );
            let file = set("guard", json!([{"name": "guard", "namespace": "guarded", field: source}]));
            lab.run_file("apply --yes --step-timeout 30", &file).exits(0);
            assert_eq!(lab.manage("get configmap guard -n guarded -o jsonpath={.data.a}").stdout, value);
        };
        let kill = |value: &str| {
            apply(value, &[webhook("Ignore")]);
            let patch = json!([{"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail"}]);
            lab.manage(&format!("patch validatingwebhookconfiguration guard --type=json -p {patch}"));
            is_refused(true);
        };
        kill("first");
        kill("relaxed");
        apply("removed", &[]);
        assert!(!exists(lab, "validatingwebhookconfiguration/guard"));
        kill("again");
        lab.run("destroy components/guard --yes --confirm guard --step-timeout 30").exits(0);
        assert!(!exists(lab, "configmap/guard -n guarded"));
        is_refused(false);
    }
}
