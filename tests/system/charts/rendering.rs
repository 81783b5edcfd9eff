//! Charts whose objects depend on what the cluster has.

use serde_json::{Value, json};

use super::{Chart, tagged};
use crate::components::config_map;
use crate::components::data::{custom, definition};
use crate::support::Lab;

/// A template of the object `app`, if its kind is served.
fn if_served(kind: &str) -> String {
    let condition = format!(r#".Capabilities.APIVersions.Has "example.org/v1/{kind}""#);
    format!("{{{{ if {condition} }}}}\n{}\n{{{{ end }}}}", custom(kind, "app"))
}

/// A template of the ConfigMap `copied`, with the data of one in the default namespace.
fn copy_of(name: &str) -> String {
    let data = format!(
        r#"(lookup "v1" "ConfigMap" "default" "{name}").data | required "it needs the {name}" | toJson"#
    );
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: copied}}, data: {{{{ {data} }}}} }}")
}

pub fn a_chart_sees_what_its_dependency_installs(lab: &Lab) {
    let client = json!({"service": {"name": "guard", "namespace": "needy"}});
    let hook = json!({"name": "a.example.org", "clientConfig": client, "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let webhook = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "needy"}, "webhooks": [hook]});
    let (if_served, copied) = (if_served("Monitor"), format!("{}\n---\n{webhook}", copy_of("site")));
    let base =
        json!({"name": "base", "objects": [definition("Monitor"), config_map("site", json!({"a": "1"}))]});
    let [watched, needy] = [("watched", &*if_served), ("needy", &copied)]
        .map(|(name, template)| Chart::new(lab, name, &[&tagged("app", ""), template]));
    let [first, second] = [&watched, &needy].map(|chart| {
        let mut component = chart.component(json!({}));
        component["dependsOn"] = json!(["base"]);
        if chart.name == "needy" {
            component["certificates"] = json!([{"service": "guard", "secret": "guard-tls"}]);
        }
        component
    });
    let run = watched.run("apply --yes", json!([base, first, second])).exits(0);
    run.says("The chart is rendered when its turn comes").says("it needs the site");
    assert!(watched.get("monitor/app").is_object());
    assert_eq!(needy.get("configmap/copied")["data"]["a"], "1");
    assert!(
        needy.get("validatingwebhookconfiguration/needy")["webhooks"][0]["clientConfig"]["caBundle"]
            .is_string()
    );
    lab.run("components components/watched").exits(0);
    watched.run("apply --yes", json!([base, first, second])).exits(0);
    assert_eq!([watched.history(), needy.history()], [["deployed"]; 2]);
    watched.destroy().exits(0);
    assert_eq!(watched.get("crd/monitors.example.org"), Value::Null);
}

pub fn a_chart_sees_its_own_definitions(lab: &Lab) {
    let chart = Chart::new(lab, "defining", &[&tagged("app", ""), &if_served("Probe")]);
    chart.put("crds/crd.json", &definition("Probe").to_string());
    chart.apply(json!({})).exits(0);
    assert!(chart.get("probe/app").is_object());
    chart.is_settled(json!({}));
}

pub fn what_changed_after_a_plan_was_made_is_found_by_the_next(lab: &Lab) {
    let chart = Chart::new(lab, "looking", &[&tagged("app", ""), &copy_of("zone")]);
    let move_to = |zone: &str| {
        lab.manage("delete configmap zone -n default --ignore-not-found");
        lab.manage(&format!("create configmap zone -n default --from-literal=name={zone}"));
    };
    let follows = |old: &str, new: &str| {
        assert_eq!(chart.get("configmap/copied")["data"]["name"], old);
        chart.apply(json!({})).exits(0).says(&format!("data.name: {old} → {new}"));
        chart.is_settled(json!({}));
    };
    move_to("a");
    let plan = chart.run("apply --propose -o json", json!([chart.component(json!({}))])).exits(0).json();
    move_to("b");
    lab.run(&format!("approve {} --yes", plan["name"].as_str().unwrap())).exits(0);
    follows("a", "b");

    move_to("c");
    chart.kubectl("delete configmap app");
    lab.run("apply components/looking --yes").exits(0);
    follows("b", "c");
}
