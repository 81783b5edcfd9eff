//! A release from its installation to its removal.

use std::fs;

use serde_json::{Value, json};

use super::{Chart, GENERATED, LOOKED_UP, keys, tagged};
use crate::components::data::{claim, custom, definition, workload};
use crate::components::{PASSWORD, config_map, set, write};
use crate::support::Lab;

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
    // This makes a revision with the number of Quorate's last.
    chart.helm("uninstall rolled");
    chart.helm("install rolled ./rolled --set tag=2");
    lab.run("components components/rolled").exits(1).says("someone changed its release with Helm");
    let plan =
        chart.run("apply --propose -o json", json!([chart.component(json!({"tag": 3}))])).exits(0).json();
    chart.helm("upgrade rolled ./rolled --reuse-values");
    lab.run(&format!("approve {} --yes", plan["name"].as_str().unwrap())).exits(3).says("stale");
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

pub fn an_operator_outlives_the_objects_that_it_finalizes(lab: &Lab) {
    let mut held = custom("Ledger", "held");
    held["metadata"]["finalizers"] = json!(["example.org/close"]);
    let chart =
        Chart::new(lab, "operated", &[&workload("Deployment", "operator").to_string(), &held.to_string()]);
    chart.put("crds/crd.json", &definition("Ledger").to_string());
    chart.apply(json!({})).exits(0);
    let mut run = lab.start("destroy components/operated --yes --confirm operated", "");
    run.says("is held by example.org/close");
    assert!(chart.get("deployment/operator").is_object());
    chart.kubectl(r#"patch ledger/held --type=merge -p {"metadata":{"finalizers":null}}"#);
    run.finish().exits(0);
    assert_eq!(chart.get("deployment/operator"), Value::Null);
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

    let plain =
        json!({"name": "plain", "namespace": "texts", "objects": [config_map("plain", data.clone())]});
    let file =
        set("texts", json!([plain])).to_string().replace("\u{85}\u{2028}\u{feff}", r"\u0085\u2028\ufeff");
    lab.start("apply -f - --yes", &file).finish().exits(0);
    assert_eq!(chart.get("configmap/plain")["data"], data);
}
