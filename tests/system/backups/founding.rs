//! A backup has all that its spec refers to.

use std::fs;

use serde_json::{Value, json};

use super::{SEALED, place};
use crate::support::{Lab, Load, eventually, spec};

const WORD: &str = "the-apps-own-password";

fn write_app(lab: &Lab, edition: &str) {
    let data = json!({"word": WORD, "edition": edition});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"}, "stringData": data});
    fs::write(lab.path("app.json"), secret.to_string()).unwrap();
}

fn edition(lab: &Lab) -> String {
    fs::write(lab.path("admin"), lab.run("kubeconfig edge").exits(0).stdout).unwrap();
    lab.kubectl("admin", "get secret app -o go-template={{.data.edition|base64decode}}", "").exits(0).stdout
}

/// The hosts run on.
fn forget_the_cluster(lab: &Lab) {
    lab.manage("annotate quoratecluster edge quorate.dev/allow-deletion=true");
    lab.manage(r#"patch quoratecluster edge --type=merge -p {"metadata":{"finalizers":null}}"#);
    lab.manage("delete quoratecluster,quorateplan,lease --all");
    let secrets =
        || lab.kubectl("lab/kubeconfig", "delete secrets -l quorate.dev/cluster=edge", "").succeeded();
    eventually("the policy to miss the cluster", secrets);
    lab.manage("delete secret s3 --ignore-not-found");
    lab.manage(r#"patch bmh lab-01 --type=merge -p {"spec":{"consumerRef":null}}"#);
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn rendered_components_and_the_stores_login_come_back_from_a_backup() {
    let lab = Lab::sharing(Load::Heavy);
    let flags = format!("--backups vault {SEALED}");
    let spec_of = |backup: &Value| {
        lab.json(&format!("etcd backups --spec {} {flags}", backup["backup"]["name"].as_str().unwrap()))
    };
    fs::write(lab.path("passphrase"), "correct horse battery\n").unwrap();
    lab.manage(
        "create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=a --from-literal=AWS_SECRET_ACCESS_KEY=b",
    );
    let login = || lab.manage("get secret s3 -o json").json()["data"].take();
    let (mut file, login_before) = (spec("edge", 1), login());
    file["spec"]["components"] = json!([{"name": "app", "manifests": [lab.path("app.json")]}]);
    file["spec"]["backups"] = json!({"encrypt": true, "s3": {"bucket": "etcd", "endpoint": "http://127.0.0.1:1", "credentials": "s3"}});
    write_app(&lab, "first");
    lab.run_file("bootstrap --yes", &spec("edge", 1)).exits(0);
    lab.run("etcd backup edge --yes").exits(0);
    let mut strict = spec("edge", 1);
    strict["spec"]["backups"] = json!({"encrypt": true});
    lab.run_file("apply --yes", &strict).exits(0);
    lab.run(&format!("etcd restore edge --yes {flags}")).exits(3).says("is not encrypted, though");
    lab.run_file("apply --yes", &file).exits(0);
    let first = lab.json(&format!("etcd backup edge --yes {flags}"));
    for entry in fs::read_dir(place(&first)).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(entry.unwrap().path()).unwrap()).contains(WORD));
    }

    // In place, after the components have changed and the old ones are no longer stored.
    write_app(&lab, "second");
    lab.run_file("apply --yes", &file).exits(0);
    let name = first["backup"]["name"].as_str().unwrap();
    lab.run(&format!("etcd restore edge {name} --yes --confirm edge {flags}"))
        .exits(0)
        .says(&format!("apply what `quorate etcd backups --spec {name}` prints"));
    assert_eq!(edition(&lab), "first");
    lab.run("apply edge --yes").exits(0);
    assert_eq!(edition(&lab), "second");
    lab.run_file(&format!("apply --yes {flags}"), &spec_of(&first)).exits(0);
    assert_eq!(edition(&lab), "first");

    fs::remove_file(lab.path("app.json")).unwrap();
    forget_the_cluster(&lab);
    lab.run_file(&format!("bootstrap --yes --confirm edge {flags}"), &spec_of(&first)).exits(0);
    assert_eq!(edition(&lab), "first");
    assert_eq!(login(), login_before);
    // All is stored again, so the backup is not needed any more.
    lab.run("apply edge --yes").exits(0).says("Nothing to do");

    // A backup without them, as those of 0.1.0 are.
    lab.manage("delete secrets --field-selector type=quorate.dev/rendered");
    let bare = lab.run(&format!("etcd backup edge --yes -o json {flags}")).exits(0);
    let mut bare = spec_of(&bare.says("it lacks the rendered objects of app").json());
    forget_the_cluster(&lab);
    let found = format!("bootstrap --yes --confirm edge {flags}");
    lab.run_file(&found, &bare)
        .exits(2)
        .says("objects of app are neither stored nor in")
        .says("`missing: lost`");
    bare["spec"]["components"][0]["missing"] = "lost".into();
    lab.run_file(&found, &bare).exits(0);
    lab.run("apply edge --yes").exits(0);
    assert_eq!(edition(&lab), "first");
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn a_chart_that_is_rendered_again_keeps_the_password_that_the_backup_has() {
    let lab = Lab::sharing(Load::Heavy);
    fs::create_dir_all(lab.path("chart/templates")).unwrap();
    fs::write(lab.path("chart/Chart.yaml"), "{apiVersion: v2, name: app, version: 1.0.0}").unwrap();
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: app}, stringData: {edition: a{{ randAlphaNum 20 }} } }";
    fs::write(lab.path("chart/templates/secret.yaml"), secret).unwrap();
    let mut file = spec("edge", 1);
    file["spec"]["components"] = json!([{"name": "app", "helm": {"chart": lab.path("chart")}}]);
    let found = |file: &Value| {
        lab.run_file("bootstrap --yes --confirm edge", file).exits(0);
        edition(&lab)
    };
    let made_up = found(&file);
    file["spec"]["restoreFrom"] = lab.json("etcd backup edge --yes")["backup"]["name"].take();
    forget_the_cluster(&lab);
    assert_eq!((made_up.len(), found(&file)), (21, made_up));
}
