//! A release from its installation or takeover to its removal.

use std::fs;

use serde_json::{Value, json};

use super::{Chart, tagged};
use crate::components::data::{claim, custom, definition, workload};
use crate::components::{PASSWORD, config_map, write};
use crate::support::Lab;

const GENERATED: &str = "{apiVersion: v1, kind: Secret, metadata: {name: generated}, stringData: {key: a{{ randAlphaNum 20 }} } }";
const LOOKED_UP: &str = r#"{{- $live := lookup "v1" "Secret" .Release.Namespace "looked-up" }}
apiVersion: v1
kind: Secret
metadata: {name: looked-up}
data:
  key: {{ if $live }}{{ $live.data.key }}{{ else }}{{ randAlphaNum 24 | b64enc }}{{ end }}"#;

fn keys(chart: &Chart) -> [Value; 2] {
    ["generated", "looked-up"].map(|name| {
        let key = chart.get(&format!("secret/{name}"))["data"]["key"].take();
        assert!(key.is_string(), "{name} has no key");
        key
    })
}

pub fn another_engine_installs_the_chart_and_values_that_were_approved(lab: &Lab) {
    let given = "{apiVersion: v1, kind: Secret, metadata: {name: given}, stringData: {password: {{ .Values.password }} } }";
    let web = workload("Deployment", "web").to_string();
    let chart = Chart::new(lab, "shop", &[&tagged("app", ""), given, GENERATED, LOOKED_UP, &web]);
    chart.put("crds/crd.json", &definition("Till").to_string());
    write(lab, "values.yaml", "tag: from a file");
    let mut component = chart.component(json!({"password": PASSWORD[0]}));
    component["helm"]["valuesFiles"] = json!(["values.yaml"]);
    (component["replicas"], component["images"]) = (3.into(), json!({"main": "b"}));
    let shown = chart.run("plan", json!([component])).exits(0).says("Helm installs shop-1.0.0");
    assert!(!shown.says("tag: from a file").stdout.contains(PASSWORD[0]));
    let plan = chart.run("apply --propose -o json", json!([component])).exits(0).json();
    fs::rename(lab.path("shop"), lab.path("elsewhere")).unwrap();
    write(lab, "values.yaml", "tag: changed since");
    lab.run(&format!("approve {} --yes", plan["name"].as_str().unwrap())).exits(0);
    fs::rename(lab.path("elsewhere"), lab.path("shop")).unwrap();

    assert_eq!(chart.get("configmap/app")["data"]["tag"], "from a file");
    assert_eq!(chart.get("secret/given")["data"]["password"], PASSWORD[1]);
    let spec = chart.get("deployment/web")["spec"].take();
    assert_eq!(
        (&spec["replicas"], &spec["template"]["spec"]["containers"][0]["image"]),
        (&json!(3), &json!("b"))
    );
    assert!(chart.is_listed() && chart.get("crd/tills.example.org").is_object());
    chart.helm("get manifest shop").says("replicas: 3");
    assert!(!lab.manage("get quoratecomponents,quorateplans -o json").stdout.contains(PASSWORD[0]));

    let before = keys(&chart);
    chart.run("apply --yes", json!([component])).exits(0).says("data.tag: from a file → changed since");
    chart.run("apply --yes", json!([component])).exits(0).says("Nothing to do");
    assert_eq!(chart.history(), ["superseded", "deployed"]);
    let sum = |plan: &Value| plan["components"][0]["release"]["chart"]["sha256"].as_str().unwrap().to_owned();
    chart.put("README.md", "It renders as before.");
    assert_ne!(sum(&chart.run("apply --yes -o json", json!([component])).exits(0).json()), sum(&plan));
    let group = json!([{"name": "group", "namespace": "shop", "children": [component]}]);
    chart.run("apply --yes", group).exits(0).says("group/shop");
    assert_eq!(keys(&chart), before);

    chart.destroy().exits(0).says("Helm uninstalls the release shop/shop");
    assert_eq!(chart.kubectl("get secrets,configmaps,deployments -o name").stdout, "");
    assert!(!lab.manage("get secrets -o name").stdout.contains("quorate-"), "a record of it is left");
}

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
        run.says("It keeps these values, which the spec does not set: size");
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

pub fn a_change_with_helm_is_drift(lab: &Lab) {
    let chart = Chart::new(lab, "rolled", &[&tagged("app", ""), GENERATED, LOOKED_UP]);
    chart.apply(json!({"tag": 1})).exits(0);
    chart.apply(json!({"tag": 2})).exits(0);
    let before = keys(&chart);
    for meddling in ["rollback rolled 1", "uninstall rolled"] {
        chart.helm(meddling);
        lab.run("components components/rolled").exits(1).says("drifted");
        lab.run("apply components/rolled --yes").exits(0);
        assert_eq!(chart.get("configmap/app")["data"]["tag"], "2");
        assert_eq!(keys(&chart)[0], before[0]);
        chart.is_settled(json!({"tag": 2}));
    }
    let plan =
        chart.run("apply --propose -o json", json!([chart.component(json!({"tag": 3}))])).exits(0).json();
    chart.helm("upgrade rolled ./rolled --reuse-values");
    lab.run(&format!("approve {} --yes", plan["name"].as_str().unwrap())).exits(3).says("stale");
}

/// Quorate 0.1.0 stored a chart as it stores manifests, with the install hooks among them.
pub fn objects_that_quorate_applied_become_a_release_as_they_are(lab: &Lab) {
    let (seed, web) = (tagged("seed", "helm.sh/hook: post-install"), workload("Deployment", "web"));
    for (name, tag, history) in [("same", 1, 1), ("newer", 2, 2)] {
        let chart =
            Chart::new(lab, name, &[&tagged("app", ""), &seed, GENERATED, LOOKED_UP, &web.to_string()]);
        write(lab, "rendered.yaml", chart.helm(&format!("template {name} ./{name} --set tag=1")).stdout);
        let plain = json!([{"name": name, "namespace": name, "wait": false, "manifests": "rendered.yaml"}]);
        chart.run("apply --yes", plain).exits(0);
        let identities = || {
            let path = "{.items[*].metadata.uid}{.items[*].spec.template}";
            chart
                .kubectl(&format!("get configmap/app secret/generated deployment/web -o jsonpath={path}"))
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

pub fn a_chart_sees_what_its_dependency_installs(lab: &Lab) {
    let if_served = format!(
        "{{{{ if .Capabilities.APIVersions.Has \"example.org/v1/Monitor\" }}}}\n{}\n{{{{ end }}}}",
        custom("Monitor", "app")
    );
    let copied = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: copied}, data: {{ (lookup "v1" "ConfigMap" "default" "site").data | required "it needs the site" | toJson }} }"#;
    let base =
        json!({"name": "base", "objects": [definition("Monitor"), config_map("site", json!({"a": "1"}))]});
    let [watched, needy] = [("watched", &*if_served), ("needy", copied)]
        .map(|(name, template)| Chart::new(lab, name, &[&tagged("app", ""), template]));
    let [first, second] = [&watched, &needy].map(|chart| {
        let mut component = chart.component(json!({}));
        component["dependsOn"] = json!(["base"]);
        component
    });
    let run = watched.run("apply --yes", json!([base, first, second])).exits(0);
    run.says("The chart is rendered when its turn comes").says("it needs the site");
    assert!(watched.get("monitor/app").is_object());
    assert_eq!(needy.get("configmap/copied")["data"]["a"], "1");
    lab.run("components components/watched").exits(0);
    watched.run("apply --yes", json!([base, first, second])).exits(0);
    assert_eq!([watched.history(), needy.history()], [["deployed"]; 2]);
    watched.destroy().exits(0);
    assert_eq!(watched.get("crd/monitors.example.org"), Value::Null);
}

pub fn no_data_and_no_replica_goes_unasked(lab: &Lab) {
    let mut web = workload("Deployment", "web");
    let (scaled_by_others, kept) = (web.to_string(), tagged("kept", "helm.sh/resource-policy: keep"));
    web["spec"]["replicas"] = 6.into();
    let chart = Chart::new(
        lab,
        "data",
        &[&web.to_string(), &claim("disk").to_string(), &kept, &tagged("theirs", "")],
    );
    lab.manage("create namespace data");
    chart.kubectl("create configmap theirs");
    chart.apply(json!({})).exits(0).says("Quorate did not make it");
    // No controller runs to take it off.
    chart.kubectl(r#"patch pvc/disk --type=merge -p {"metadata":{"finalizers":null}}"#);

    chart.put("templates/all.yaml", &scaled_by_others);
    chart.apply(json!({})).exits(3).says("the data of PersistentVolumeClaim data/disk is lost");
    assert!(chart.get("pvc/disk").is_object());
    chart
        .run("apply --yes --confirm data", json!([chart.component(json!({}))]))
        .exits(0)
        .says("left as it is");
    assert_eq!(chart.get("deployment/web")["spec"]["replicas"], 6);
    assert_eq!(chart.kubectl("get pvc,configmaps -o name").stdout, "configmap/kept\nconfigmap/theirs\n");
    chart.is_settled(json!({}));
}

/// Objects and values pass through YAML on their way to Helm, which reads it by the rules of YAML 1.1.
pub fn every_text_reaches_the_cluster_as_it_is(lab: &Lab) {
    let texts = [
        "yes",
        "n",
        "null",
        "~",
        "0644",
        "1e3",
        "1_000",
        "12:30",
        "2026-01-01",
        "",
        " a ",
        "a\n",
        "\n a\n\n",
        "a\r\nb",
        "a\n---\nb",
        "# a",
        "'\"\\",
        "{{ a }}",
        "$(a) `b`",
        "\t",
        "\u{1b}[31m",
        "\u{85}\u{2028}\u{feff}",
        "é 😀",
        "<<",
        "=",
    ];
    let mut data = Value::from_iter(texts.iter().enumerate().map(|(index, text)| (index.to_string(), *text)));
    for key in ["on", "y", "null", "010", "1e3", "1.0"] {
        data[key] = key.into();
    }
    let map = "{apiVersion: v1, kind: Secret, metadata: {name: texts}, data: { {{ range $key, $text := .Values.data }} {{ quote $key }}: {{ b64enc $text | quote }}, {{ end }} } }";
    let plain = config_map("texts", data.clone()).to_string().replace("{{", r#"{{ "{{" }}"#);
    let plain = plain.replace("\u{85}\u{2028}\u{feff}", r"\u0085\u2028\ufeff");
    let chart = Chart::new(lab, "texts", &[map, &plain]);
    chart.apply(json!({"data": data})).exits(0);
    assert_eq!(chart.get("configmap/texts")["data"], data);
    assert_eq!(chart.helm("get values texts -o json").json()["data"], data);
    chart.is_settled(json!({"data": data}));
}
