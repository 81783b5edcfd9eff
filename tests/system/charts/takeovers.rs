//! Objects that Helm or Quorate installed before they were a release of Quorate's.

use serde_json::{Value, json};

use super::{Chart, GENERATED, LOOKED_UP, keys, tagged};
use crate::components::data::{definition, workload};
use crate::components::{config_map, write};
use crate::support::{Lab, Output};

pub fn one_that_helm_installed_is_taken_over_with_its_values_and_keys(lab: &Lab) {
    let sized =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: sized}, data: {size: '{{ .Values.size }}'} }";
    let mut web = workload("Deployment", "web");
    web["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "looked-up"}}]);
    // Helm 3 made most releases, and does not apply on the server.
    for (name, flag) in [("store", "--server-side=true"), ("old-store", "--server-side=false")] {
        let chart =
            Chart::new(lab, name, &[&tagged("app", ""), sized, GENERATED, LOOKED_UP, &web.to_string()]);
        chart.helm(&format!("install {name} ./{name} --create-namespace --set tag=1,size=large {flag}"));
        let (before, pods) = (keys(&chart), chart.get("deployment/web")["spec"]["template"].take());
        let run = chart.apply(json!({"tag": 2})).exits(0).says("which Quorate takes over");
        run.says("takes over 1 Helm release")
            .says("It keeps these values, which the spec does not set: size");
        assert_eq!(keys(&chart), before);
        assert_eq!(chart.get("deployment/web")["spec"]["template"], pods, "its pods would restart");
        assert_eq!(
            chart.helm(&format!("get values {name} -o json")).json(),
            json!({"tag": 2, "size": "large"})
        );
        chart.is_settled(json!({"tag": 2}));

        chart.put(
            "templates/all.yaml",
            &[&tagged("app", ""), sized].join("\n---\n").replace("{size:", "{length:"),
        );
        chart.apply(json!({"tag": 2})).exits(0).says("- Secret");
        assert_eq!(chart.get("configmap/sized")["data"], json!({"length": "large"}));
        assert_eq!(chart.get("secret/generated"), Value::Null);
    }
}

pub fn one_whose_install_timed_out_may_hold_data_and_loses_what_the_plan_lists(lab: &Lab) {
    let mut store = workload("StatefulSet", "store");
    store["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenScaled": "Delete"});
    store["spec"]["replicas"] = 2.into();
    let chart = Chart::new(lab, "slow", &[&store.to_string(), &definition("Shelf").to_string()]);
    Output::of(chart.helm_command("install slow ./slow --create-namespace --wait --timeout 1s"), "").exits(1);
    assert_eq!(chart.history(), ["failed"]);

    store["spec"]["replicas"] = 1.into();
    chart.put("templates/all.yaml", &store.to_string());
    chart.apply(json!({})).exits(3).says("takes over").says("the data of StatefulSet slow/store is lost");
    let run = chart.run("apply --yes --confirm slow", json!([chart.component(json!({}))]));
    run.exits(0).says("- CustomResourceDefinition shelfs.example.org");
    assert_eq!(chart.get("crd/shelfs.example.org"), Value::Null);
}

/// Quorate 0.1.0 stored a chart as it stores manifests, with the install hooks among them.
pub fn objects_that_quorate_applied_become_a_release_as_they_are(lab: &Lab) {
    let (seed, web) = (tagged("seed", "helm.sh/hook: post-install"), workload("Deployment", "web"));
    let once = format!(
        r#"{{{{ if not (lookup "v1" "Secret" .Release.Namespace "once") }}}}{}{{{{ end }}}}"#,
        "\n{apiVersion: v1, kind: Secret, metadata: {name: once, annotations: {helm.sh/hook: pre-install} } }\n"
    );
    for (name, tag, history) in [("same", 1, 1), ("newer", 2, 2)] {
        let chart = Chart::new(
            lab,
            name,
            &[&tagged("app", ""), &seed, &once, GENERATED, LOOKED_UP, &web.to_string()],
        );
        write(lab, "rendered.yaml", chart.helm(&format!("template {name} ./{name} --set tag=1")).stdout);
        let plain = json!([{"name": name, "namespace": name, "wait": false, "manifests": "rendered.yaml"}]);
        chart.run("apply --yes", plain).exits(0);
        let identities = || {
            let path = "{.items[*].metadata.uid}{.items[*].spec.template}";
            chart
                .kubectl(&format!(
                    "get configmap/app secret/generated secret/once deployment/web -o jsonpath={path}"
                ))
                .stdout
        };
        let before = (identities(), keys(&chart));
        chart.apply(json!({"tag": tag})).exits(0).says("Helm makes these objects the release");
        assert_eq!((identities(), keys(&chart)), before);
        assert_eq!(chart.get("configmap/app")["data"]["tag"], tag.to_string());
        assert_ne!(chart.get("configmap/seed")["data"]["tag"], "2", "the install hook ran again");
        assert_eq!(chart.history().len(), history);
        chart.is_settled(json!({"tag": tag}));
    }
}

pub fn a_new_chart_runs_its_install_hooks_although_one_of_its_objects_was_there(lab: &Lab) {
    let [shared, app, seed] = [("shared", ""), ("app", ""), ("seed", "helm.sh/hook: post-install")]
        .map(|(name, annotations)| tagged(name, annotations));
    let chart = Chart::new(lab, "sharing", &[&shared, &app, &seed]);
    let plain =
        json!({"name": "plain", "namespace": "sharing", "objects": [config_map("shared", json!({}))]});
    chart.run("apply --yes", json!([plain])).exits(0);
    chart.apply(json!({"tag": 1})).exits(0).says("Helm installs");
    assert_eq!(chart.get("configmap/seed")["data"]["tag"], "1");
}
