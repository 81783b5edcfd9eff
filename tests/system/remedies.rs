//! Each blocker and finding about hosts, members and plans is brought about, and the command that it advises is run.

use std::fs;

use serde_json::{Value, json};

use crate::support::runbook::commands_in;
use crate::support::{Built, Etcd, Lab, Load, Output, eventually, items, spec};

/// Runs a command as it was printed, answering its questions.
#[track_caller]
fn follow(lab: &Built, command: &str) -> Output {
    let command = command.strip_prefix("quorate ").unwrap();
    let asks =
        ["apply", "bootstrap", "destroy", "replace", "power", "etcd restore", "etcd recover", "etcd backup "];
    let answers = if asks.iter().any(|verb| command.starts_with(verb)) { "--yes --confirm edge" } else { "" };
    lab.run(&format!("{command} {answers}"))
}

#[track_caller]
fn advised(remedy: &Value, verb: &str) -> String {
    let found = commands_in(remedy.as_str().unwrap())
        .into_iter()
        .find(|command| command.starts_with(&format!("quorate {verb}")));
    found.unwrap_or_else(|| panic!("{remedy} does not advise {verb}"))
}

#[track_caller]
fn blocker(lab: &Built, command: &str, reason: &str) -> Value {
    let plan = lab.run(&format!("{command} --yes -o json")).exits(3).json();
    let found = items(&plan["blockers"]).iter().find(|blocker| blocker["reason"] == reason);
    found.unwrap_or_else(|| panic!("no {reason} in {:#}", plan["blockers"]))["remedy"].clone()
}

#[track_caller]
fn is_unblocked_by(lab: &Built, command: &str, reason: &str, verb: &str) {
    follow(lab, &advised(&blocker(lab, command, reason), verb)).exits(0);
}

#[track_caller]
fn is_mended_by(lab: &Built, detail: &str, verb: &str) {
    let finding = || {
        let findings = lab.run("doctor edge -o json").json()["findings"].take();
        items(&findings)
            .iter()
            .find(|finding| finding["detail"].as_str().unwrap().contains(detail))
            .cloned()
            .ok_or(findings)
    };
    let found = eventually(detail, || finding().map_err(|all| format!("{all:#}")));
    follow(lab, &advised(&found["remedy"], verb)).exits(0);
    eventually("the finding to go", || finding().map_or(Ok(()), |still| Err(still.to_string())));
}

fn planes(active: usize) -> Value {
    json!({"roles": {"controlPlane": {"active": active, "standby": 0}}})
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn every_command_that_is_advised_does_what_it_is_advised_for() {
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, planes(1));
    findings(&lab);
    blockers_of_members(&lab);
    a_host_that_is_gone(&lab);
    offers(&lab);
    blockers_of_the_cluster(&lab);
}

fn findings(lab: &Built) {
    is_mended_by(lab, "no backup", "etcd backup");
    lab.edit(json!({"gracePeriod": "1h"}));
    is_mended_by(lab, "edits that are not applied", "apply");
    lab.kill_service("lab-01", "kube-scheduler");
    is_mended_by(lab, "kube-scheduler on lab-01 is down", "apply");
    lab.kubectl("admin", "delete resourcequota shop -n shop", "").exits(0);
    is_mended_by(lab, "house-rules", "apply");
    lab.manage("label bmh lab-01 quorate.dev/standby=true");
    is_mended_by(lab, "not labelled as an active control plane", "apply");
    for answer in ["approve", "reject"] {
        lab.propose("etcd defrag edge");
        is_mended_by(lab, "needs 1 more approval", answer);
    }
    for answer in ["resume", "cancel"] {
        let plan = lab.propose("etcd defrag edge");
        lab.run("lab fail lab-01").exits(0);
        lab.run(&format!("approve {plan}")).exits(3).says("stays approved");
        lab.run("lab recover lab-01").exits(0);
        lab.await_healthy("edge");
        is_mended_by(lab, "is approved", answer);
    }
}

fn blockers_of_members(lab: &Built) {
    lab.edit(planes(3));
    is_unblocked_by(lab, "schedule edge", "would-remove", "apply");
    lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]);

    let id =
        lab.etcdctl("lab-03", "endpoint status -w json").exits(0).json()[0]["Status"]["header"]["member_id"]
            .take();
    eventually("etcd to let it go", || {
        lab.etcdctl("lab-01", &format!("member remove {:x}", id.as_u64().unwrap())).succeeded()
    });
    is_mended_by(lab, "lab-03 is not a member", "apply");

    lab.kill_service("lab-02", "etcd");
    fs::remove_dir_all(lab.on("lab-02", "var/lib/etcd")).unwrap();
    is_unblocked_by(lab, "bootstrap edge", "would-remove", "apply");
    lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]);

    lab.run("lab fail lab-03").exits(0);
    let remedies = [
        blocker(lab, "apply edge", "host-unreachable"),
        blocker(lab, "etcd recover edge", "has-quorum"),
        blocker(lab, "replace edge lab-02 --with lab-02", "quorum-at-risk"),
    ];
    let replace = advised(&remedies[0], "replace");
    assert!(
        remedies.iter().all(|remedy| advised(remedy, "replace").replace("HOST", "lab-03") == replace),
        "{remedies:?}"
    );
    follow(lab, &replace).exits(0);
    lab.has_members("edge", &["lab-01", "lab-02", "lab-06"]);
    lab.run("lab recover lab-03").exits(0);
    lab.run("apply edge --yes").exits(0);

    lab.manage("annotate bmh lab-06 quorate.dev/allow-deletion=true");
    lab.manage("delete bmh lab-06");
    is_unblocked_by(lab, "apply edge", "membership-change", "replace");
    lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]);

    for host in ["lab-01", "lab-02"] {
        lab.kill_service(host, "etcd");
    }
    // It only shows the ways, of which starting the members again loses nothing.
    let recover = advised(&blocker(lab, "etcd defrag edge", "no-quorum"), "etcd recover");
    lab.run(recover.strip_prefix("quorate ").unwrap()).exits(3).says("quorate apply edge");
    lab.run("apply edge --yes").exits(0);
    lab.await_healthy("edge");
}

fn a_host_that_is_gone(lab: &Built) {
    fs::write(
        lab.path("FILE"),
        format!("name,address,class,rack\nlab-02,{},control,r2\n", lab.address("lab-02")),
    )
    .unwrap();
    lab.manage("annotate bmh lab-02 quorate.dev/allow-deletion=true");
    lab.manage("delete bmh lab-02");
    let gone = lab.run("status edge -o json").exits(1).json()["problems"][0]["remedy"].take();
    follow(lab, &(advised(&gone, "hosts import") + " --yes")).exits(0);
    follow(lab, &advised(&gone, "apply")).exits(0);
    lab.await_healthy("edge");
}

fn offers(lab: &Built) {
    lab.run("lab fail lab-03").exits(0);
    let offers = lab.run("replace edge lab-03 --yes -o json").exits(3).json()["offers"].take();
    let commands = Vec::from_iter(items(&offers).iter().map(|offer| offer["command"].as_str().unwrap()));
    let [power, rest @ ..] = &commands[..] else { panic!("{offers}") };
    follow(lab, power).exits(0);
    lab.await_healthy("edge");
    assert_eq!(rest.len(), 2, "{offers:#}");
    for command in rest {
        lab.run(&format!("{} --propose", command.strip_prefix("quorate ").unwrap())).exits(0);
    }
}

fn blockers_of_the_cluster(lab: &Built) {
    let mut later = spec("later", 1);
    later["spec"]["hostNetwork"] = "oam-ipv4".into();
    lab.create([later]);
    is_unblocked_by(lab, "etcd backup later", "not-buildable", "bootstrap");

    lab.manage("annotate quoratecluster edge quorate.dev/allow-deletion=true");
    lab.manage("delete quoratecluster edge --wait=false");
    is_unblocked_by(lab, "apply edge", "cluster-deleting", "destroy");
    assert_eq!(lab.labelled("quorate.dev/cluster=edge"), "");
}
