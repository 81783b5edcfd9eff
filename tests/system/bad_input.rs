//! Wrong files, wrong APIs and missing rights: one clear message, and nothing changed.

mod limits;

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::support::{Lab, Load, Terminal, spec};

#[test]
fn a_wrong_spec_gets_all_its_mistakes_before_any_api_is_looked_for() {
    let lab = Lab::home(None);
    let text = "apiVersion: quorate.dev/v1alpha1\nkind: QuorateCluster\nmetadata: {name: Edge}\nspec:\n  roles:\n    controlPlane:\n      active: 0\n      stanby: 1\n";
    fs::write(lab.path("edge.yaml"), text).unwrap();
    let output = lab
        .run("apply -f edge.yaml --yes")
        .exits(2)
        .says("has 3 mistakes")
        .says("edge.yaml:3: metadata.name: ");
    output
        .says("edge.yaml:7: spec.roles.controlPlane.active: ")
        .says("edge.yaml:8: spec.roles.controlPlane.stanby: unknown field; did you mean \"standby\"?");

    lab.run("plan -f absent.yaml").exits(2).says("absent.yaml cannot be read");
    lab.run("plan").exits(2);
    lab.run("status ../edge").exits(2);
    lab.run("hosts").exits(2).says("try `quorate lab`");
    lab.run("").exits(2).says("needs a terminal");
    lab.run("lab fail lab-01").exits(3).says("there is no lab");
}

#[test]
fn an_api_that_is_down_or_a_kubeconfig_that_is_broken_is_one_message() {
    let lab = Lab::home(None);
    let server = format!("https://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "u", "user": {"token": "hunter2"}}],
    });
    fs::write(lab.path("down"), config.to_string()).unwrap();
    for command in ["hosts", "apply edge --yes", "plans", "init", "status edge"] {
        let output = lab
            .run(&format!("{command} --kubeconfig down"))
            .exits(1)
            .says(&format!("the API at {server} cannot be reached"));
        assert_eq!((output.stderr.lines().count(), output.stdout.as_str()), (1, ""), "{output:?}");
    }
    let mut console = lab.command("--kubeconfig");
    Terminal::run(console.arg(lab.path("down")))
        .shows("✗ disconnected")
        .shows("cannot be reached")
        .press("q")
        .ends(0);

    lab.run("hosts --kubeconfig down --context other").exits(2).says("other");
    fs::write(lab.path("broken"), "users: [{name: u, user: {token: hunter2}").unwrap();
    assert!(!lab.run("hosts --kubeconfig broken").exits(2).says("not valid").stderr.contains("hunter2"));
}

#[test]
fn a_missing_right_or_crd_stops_a_command_before_it_writes() {
    let lab = Lab::sharing(Load::Light);
    let (nobody, viewer) = (lab.as_user("nobody", None), lab.as_user("viewer", Some("quorate-viewer")));
    let mut role = lab.manage("get clusterrole quorate-operator -o json").json();
    role["metadata"] = json!({"name": "cannot-claim"});
    role["rules"][0]["verbs"] = json!(["get", "list"]);
    lab.create([role]);
    let almost = lab.as_user("almost", Some("cannot-claim"));

    let before = lab.objects();
    lab.run(&format!("hosts {nobody}"))
        .exits(3)
        .says("cannot list resource \"baremetalhosts\"")
        .says("Ask an admin");
    lab.run(&format!("hosts {viewer}")).exits(0).says("lab-12").says("some addresses are unknown");
    lab.run(&format!("status edge {viewer}")).exits(0).says("unbuilt");
    lab.run(&format!("apply edge --yes {viewer}")).exits(3).says("secrets");
    lab.run(&format!("apply edge --yes {almost}"))
        .exits(3)
        .says("you may not patch baremetalhosts.metal3.io");
    lab.run(&format!("init {viewer}")).exits(3).says("init --print");
    lab.run("status egde").exits(2).says("The clusters there are: edge");
    lab.run("status edge -A").exits(2);
    lab.run("etcd members edge").exits(3).says("quorate bootstrap edge");
    lab.run("lab fail lab-99").exits(2).says("lab-01");
    let mut elsewhere = spec("edge", 3);
    elsewhere["metadata"]["namespace"] = "other".into();
    lab.run_file("apply --yes -n fleet", &elsewhere).exits(2).says("-n says fleet");
    assert_eq!(lab.objects(), before);

    lab.manage("delete crd quorateplans.quorate.dev");
    lab.run("apply edge --yes").exits(1).says("has no quorateplans.quorate.dev. Run `quorate init`");
    let hosts_crd = || lab.manage("get crd baremetalhosts.metal3.io -o json").json();
    lab.manage("label crd baremetalhosts.metal3.io quorate.dev/stand-in-");
    let theirs = hosts_crd();
    lab.run("init").exits(0);
    assert_eq!((hosts_crd(), lab.objects()), (theirs, before));
    lab.run("schedule edge --yes").exits(0);
}

#[test]
fn text_from_the_api_cannot_reach_the_terminal_or_another_namespace() {
    let lab = Lab::sharing(Load::Light);
    lab.manage(
        r#"patch bmh lab-12 --subresource=status --type=merge -p {"status":{"errorMessage":"\u001b[2Jboo"}}"#,
    );
    lab.manage(
        r#"patch bmh lab-09 --type=merge -p {"spec":{"networkData":{"name":"../../other/secrets/s"}}}"#,
    );
    for command in ["hosts", "plan edge"] {
        let output =
            lab.run(command).exits(0).says("[2Jboo").says("is not a valid name in the host's own namespace");
        assert!(!output.stdout.contains('\x1b'));
    }
}
