//! The runbooks that take real hosts, followed word for word, and what else only a real node can show.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::bed::{IMAGE, Rack, Stage, boot_nodes, example, host, on};
use crate::support::runbook::{Runbook, quoted};
use crate::support::{Output, Terminal, column, eventually, items};

const HOSTS: &str = "name,address,rack,class\nnode-1,192.0.2.11,r1,control\nnode-2,192.0.2.12,r2,compute\nnode-4,192.0.2.14,r1,compute\n";

#[test]
fn a_node_fails_and_then_the_management_api_is_lost() {
    let rack = Rack::new();
    boot_nodes(&[1, 2, 4]);
    rack.import(HOSTS);
    rack.write(
        "edge.yaml",
        &example("racks.yaml").replace("active: 3", "active: 1").replace("active: 2", "active: 1"),
    );
    rack.run("apply -f edge.yaml --yes").exits(0);
    rack.save_kubeconfig("edge");
    let stages: &[(&str, Stage)] = &[
        ("the endpoint", the_endpoint_counts),
        ("edits by hand", edits_by_hand_are_mended_as_advised),
        ("a host with no pin", an_engine_waits_for_a_person),
        ("a node", a_not_ready_node),
        ("the management API", a_lost_management_api),
    ];
    rack.go_through(stages);
}

#[track_caller]
fn is_degraded(rack: &Rack, problem: &str) {
    eventually(problem, || {
        let status = rack.run("status edge -o json");
        let is_said =
            column(&status.json()["problems"], "detail").iter().any(|detail| detail.contains(problem));
        (is_said && status.code == Some(1)).then_some(()).ok_or(status.stdout)
    });
}

fn is_healthy(rack: &Rack) {
    eventually("a healthy cluster", || rack.run("status edge").succeeded());
}

/// Runs the command of Quorate's that a remedy advises for `verb`.
#[track_caller]
pub fn follow(rack: &Rack, remedy: &str, verb: &str) -> Output {
    rack.run(&format!("{verb} {} --yes", quoted(remedy, &format!("quorate {verb}"))))
}

/// The remedy of the finding that has this text, or else all the findings.
fn finding(rack: &Rack, detail: &str) -> Result<String, String> {
    let findings = rack.run("doctor edge -o json").json()["findings"].take();
    let found = items(&findings).iter().find(|finding| finding["detail"].as_str().unwrap().contains(detail));
    found.map(|finding| finding["remedy"].as_str().unwrap().to_owned()).ok_or(format!("{findings:#}"))
}

#[track_caller]
fn is_mended(rack: &Rack, detail: &str, mend: impl Fn(&str)) {
    mend(&eventually(detail, || finding(rack, detail)));
    eventually("the finding to go", || finding(rack, detail).map_or(Ok(()), Err));
}

fn an_engine_waits_for_a_person(rack: &Rack) {
    rack.lab.manage("annotate bmh node-2 quorate.dev/ssh-pin-");
    // An engine plans only when the spec has changed.
    rack.lab.manage(r#"patch quoratecluster edge --type=merge -p {"spec":{"backups":{"keep":9}}}"#);
    let mut engine = rack.start("run");
    let remedy = engine.says("until a person has");
    engine.signal(Signal::TERM);
    engine.finish().exits(0);
    let plan = rack.run(&format!("{} -o json", quoted(&remedy, "quorate"))).exits(0).json();
    rack.run(&format!("approve {}", plan["name"].as_str().unwrap())).exits(0);
    rack.lab.manage("get bmh node-2 -o yaml").says("quorate.dev/ssh-pin");
    is_healthy(rack);
}

fn edits_by_hand_are_mended_as_advised(rack: &Rack) {
    rack.lab.manage("label bmh node-2 --overwrite rack=r3");
    is_mended(rack, "r3", |remedy| {
        rack.kubectl(quoted(remedy, "kubectl")).exits(0);
    });

    // As a plan leaves it that is cancelled during a drain.
    rack.kubectl("cordon node-2").exits(0);
    rack.kubectl("annotate node node-2 quorate.dev/cordoned=true").exits(0);
    is_mended(rack, "left node-2 cordoned", |remedy| {
        follow(rack, remedy, "maintenance").exits(0);
    });

    on("node-1", r#"sed -i 's|script "/[^ ]*|script "/absent|' /etc/quorate/keepalived.conf"#);
    is_mended(rack, "would keep the virtual address", |remedy| {
        follow(rack, remedy, "apply").exits(0);
    });

    on("node-1", "echo damaged >/etc/quorate/services/quorate-kube-scheduler.service");
    is_mended(rack, "its record in /etc/quorate/services is damaged", |remedy| {
        on("node-1", &format!("systemctl {}", quoted(remedy, "systemctl")));
        follow(rack, remedy, "apply").exits(0);
    });
    is_healthy(rack);
}

fn the_endpoint_counts(rack: &Rack) {
    is_healthy(rack);
    on("node-1", "systemctl stop quorate-haproxy");
    is_degraded(rack, "haproxy on node-1 is stopped");
    is_degraded(rack, "the endpoint https://192.0.2.100:6443 does not serve");
    rack.run("apply edge --yes").exits(0);
    is_healthy(rack);
}

fn a_not_ready_node(rack: &Rack) {
    let mut book = Runbook::open("A NotReady node", |command| rack.run(command));
    let mut console = Terminal::run(&rack.command("--read-only"));
    console.line_with(&["● healthy", "nodes 2/2"]);
    on("node-2", "systemctl stop containerd");
    is_degraded(rack, "node-2 is NotReady");
    console.line_with(&["✗ degraded", "nodes 1/2"]).press("q").ends(0);
    book.run("quorate status NAME", &[], "").exits(1).says("Next: quorate apply edge");
    book.run("quorate logs HOST SERVICE", &["node-2", "containerd"], "").exits(0).says("Stopped containerd");
    book.run("quorate apply NAME", &[], "--yes").exits(0).says("it is stopped, and is started");
    is_healthy(rack);

    rack.kubectl("delete node node-2").exits(0);
    is_degraded(rack, "the cluster has no Node of that name");
    rack.run("apply edge --yes").exits(1).says("systemctl restart quorate-kubelet");
    on("node-2", book.says("systemctl restart quorate-kubelet"));
    is_healthy(rack);

    let pod = json!({"containers": [{"name": "cache", "image": IMAGE, "args": ["sleep", "9999"]}], "terminationGracePeriodSeconds": 1,
        "volumes": [{"name": "scratch", "emptyDir": {}}]});
    let labels = json!({"app": "cache"});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    rack.create(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "cache"}, "spec": spec}),
    );
    eventually("the pod to run", || {
        rack.kubectl("rollout status deployment/cache --timeout=15s").succeeded()
    });
    rack.run("replace edge node-2")
        .exits(3)
        .says("draining node-2 loses the emptyDir data of pod default/cache-")
        .says("(scratch)");

    // The export is from before the replacement.
    rack.write("passphrase", "correct horse battery");
    rack.run("state export old --passphrase-file passphrase").exits(0);
    host(&["off", "node-2"]).exits(0);
    is_degraded(rack, "node-2 has stopped reporting");
    book.run("quorate replace NAME HOST", &["node-2"], "--yes").exits(0);
    is_healthy(rack);
    book.was_followed();
}

fn a_lost_management_api(rack: &Rack) {
    let mut book = Runbook::open("A lost management API", |command| rack.run(command));
    rack.kubectl("create configmap kept").exits(0);
    let backup =
        rack.run("etcd backup edge --yes --to store -o json").exits(0).json()["backup"]["name"].clone();
    host(&["on", "node-2"]).exits(0);
    rack.run("apply edge --yes").exits(0);
    std::fs::copy(rack.lab.path("lab/bin/kubectl"), rack.lab.path("kubectl")).unwrap();
    rack.run("lab down").exits(0);

    book.run("quorate init --embedded", &[], "-n fleet").exits(0);
    book.run("quorate init", &[], "").exits(0);
    book.run("quorate state import FILE", &["old"], "--passphrase-file passphrase --yes").exits(0);
    book.run("quorate status NAME", &[], "").exits(1).says("node-4 is a Node");
    book.run("quorate apply NAME", &[], "--yes").exits(0).says("node-4 serves as worker");
    assert_eq!(
        column(&rack.run("status edge -o json").exits(0).json()["nodes"], "host"),
        ["node-1", "node-4"]
    );

    rack.run("embedded stop").exits(0);
    std::fs::remove_dir_all(rack.lab.path("embedded")).unwrap();
    book.run("quorate init --embedded", &[], "-n fleet").exits(0);
    book.run("quorate hosts import hosts.csv --running", &[], "--yes").exits(0);
    book.run("quorate etcd backups --backups STORE", &["store"], "").exits(0).says(backup.as_str().unwrap());
    let spec = book.run(
        "quorate etcd backups --backups STORE --spec BACKUP > edge.yaml",
        &["store", backup.as_str().unwrap()],
        "",
    );
    rack.write("edge.yaml", &spec.exits(0).stdout);
    book.run("quorate bootstrap -f edge.yaml --backups STORE", &["store"], "--yes --confirm edge").exits(0);
    is_healthy(rack);
    rack.save_kubeconfig("edge");
    let mut kubectl = Command::new(rack.lab.path("kubectl"));
    kubectl.arg("--kubeconfig").arg(rack.lab.path("admin")).args(["get", "configmap", "kept"]);
    Output::of(kubectl, "").exits(0);
    book.was_followed();
}
