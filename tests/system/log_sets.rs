//! MatrixOne log sets against an API server. The operator itself is not run.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Lab, Load, Terminal, column, items, samples};

const THREE: &str =
    r#"[{"ordinal":0,"replicaId":131072},{"ordinal":1,"replicaId":131073},{"ordinal":2,"replicaId":131074}]"#;

fn lab_with(names: &[&str]) -> Lab {
    let lab = Lab::sharing(Load::Light);
    lab.run("logset bootstrap mo --yes").exits(1).says("Install the MatrixOne operator's CRDs");
    lab.install_foreign_crds();
    let spec = json!({"replicas": 3, "image": "mo", "volume": {"size": "1Gi"}, "sharedStorage": {"s3": {"path": "mo"}}});
    lab.create(names.iter().map(|name| {
        json!({"apiVersion": "core.matrixorigin.io/v1alpha1", "kind": "LogSet", "metadata": {"name": name}, "spec": spec})
    }));
    lab
}

fn decision(lab: &Lab, name: &str) -> Value {
    lab.manage(&format!("get logset {name} -o json")).json()["metadata"]["annotations"]["logset.matrixorigin.io/bootstrap"].clone()
}

fn config(lab: &Lab, name: &str) -> Value {
    lab.manage(&format!("get configmap {name}-log-bootstrap -o json")).json()
}

#[test]
fn ten_bootstraps_at_once_store_one_decision_that_no_edit_changes() {
    let lab = lab_with(&["mo"]);
    let rivals: Vec<_> = (0..10).map(|_| lab.start("logset bootstrap mo --yes", "")).collect();
    rivals.into_iter().for_each(|rival| drop(rival.finish().exits(0)));
    assert_eq!(decision(&lab, "mo"), THREE);
    let plans = column(&lab.json("plans")["plans"], "name");
    let stored = |plan: &String| {
        let shown = lab.json(&format!("plans {plan}"));
        items(&shown["journal"])
            .iter()
            .filter(|entry| entry["event"] == "done" && entry["step"] == "store-log-decision")
            .count()
    };
    assert_eq!(plans.iter().map(stored).sum::<usize>(), 1);

    let (first, object) = (config(&lab, "mo"), lab.manage("get logset mo -o json").json());
    assert_eq!(first["metadata"]["ownerReferences"][0]["uid"], object["metadata"]["uid"]);
    assert_eq!(first["data"]["bootstrap.toml"], lab.run_file("logset render", &object).exits(0).stdout);

    lab.manage(
        r#"patch logset mo --type=merge -p {"spec":{"replicas":5,"initialConfig":{"logShardReplicas":5}}}"#,
    );
    lab.run("logset bootstrap mo --yes").exits(0).says("the decision wins").says("Nothing to do");
    assert_eq!((decision(&lab, "mo"), &config(&lab, "mo")), (THREE.into(), &first));
    lab.manage("delete configmap mo-log-bootstrap");
    lab.run("logset bootstrap mo --yes").exits(0);
    assert_eq!((decision(&lab, "mo"), &config(&lab, "mo")["data"]), (THREE.into(), &first["data"]));
}

#[test]
fn m9_a_decision_counts_only_once_it_is_stored() {
    let lab = lab_with(&["mo", "rival"]);
    let rival = lab.json("logset bootstrap rival --propose");
    let theirs = r#"[{"ordinal":2,"replicaId":131080}]"#;
    lab.manage(&format!("annotate logset rival logset.matrixorigin.io/bootstrap={theirs}"));
    lab.run(&format!("approve {}", rival["name"].as_str().unwrap())).exits(3).says("is stale");
    lab.run("logset bootstrap rival --yes").exits(0).says("131080:");
    assert_eq!(decision(&lab, "rival"), theirs);

    lab.refuse_changes_to("logset/mo");
    lab.run("logset bootstrap mo --yes").exits(1).says("frozen");
    assert_eq!(decision(&lab, "mo"), Value::Null);
    lab.kubectl("lab/kubeconfig", "get configmap mo-log-bootstrap", "").exits(1).says("not found");
    lab.allow_changes_to("logset/mo");

    let mut console = Terminal::run(&lab.command(""));
    console.shows("log set fleet/mo: no stored decision").press("L").shows("Select a log set");
    console.press("3jL").shows("Plan to bootstrap log set mo").answer("y").shows("bootstrap 2/2 done");
    console.line_with(&["mo-log-2", "not reported"]).press("q").ends(0);
    assert_eq!(decision(&lab, "mo"), THREE);
    assert_eq!(
        column(&lab.json("logset list")["logSets"][0]["members"], "pod"),
        ["mo-log-0", "mo-log-1", "mo-log-2"]
    );
}

#[test]
fn the_operators_own_samples_render() {
    let Some(samples) = samples("MatrixOne's published samples") else { return };
    let lab = Lab::home(None);
    for file in ["logset/logset.yaml", "logset/mo-cluster.yaml"] {
        let text = fs::read_to_string(samples.join(file)).unwrap();
        lab.start("logset render -f -", &text).finish().exits(0).says("num-of-log-shard-replicas = 3");
    }
}
