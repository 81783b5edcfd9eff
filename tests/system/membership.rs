//! Replacing, adding and removing etcd members, with a client writing throughout.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Built, Etcd, Lab, Load, Terminal, column, eventually, items};

fn planes(changes: Value) -> Value {
    json!({"roles": {"controlPlane": changes}})
}

fn blockers(lab: &Built, command: &str) -> Value {
    lab.run(&format!("{command} --yes -o json")).exits(3).json()["blockers"].take()
}

fn has_data_aside(lab: &Built, host: &str) -> bool {
    let mut aside = fs::read_dir(lab.on(host, "var/lib/quorate/set-aside")).into_iter().flatten().flatten();
    aside.any(|folder| folder.path().join("etcd/member/snap/db").exists())
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn each_first_member_in_turn_is_killed_and_replaced() {
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_4.unless_told(), json!({"gracePeriod": "3s"}));
    let (id, writer) = (lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]), lab.writer());

    the_engine_proposes_and_two_keys_repair(&lab);
    assert_eq!(lab.has_members("edge", &["lab-02", "lab-03", "lab-04"]), id);
    assert_eq!(lab.labelled("quorate.dev/standby"), "lab-05", "the pool is refilled");
    writer.goes_on();

    one_person_repairs_in_an_emergency(&lab);
    assert_eq!(lab.has_members("edge", &["lab-03", "lab-04", "lab-05"]), id);
    writer.goes_on();

    lab.run("lab fail lab-03").exits(0);
    let refused = blockers(&lab, "replace edge lab-04 --with lab-04");
    assert_eq!(refused[0]["detail"], "without lab-04, 1 of 2 voters are healthy and 2 are needed");
    // Killed half-way, with nowhere to put its backup.
    fs::write(lab.path("full"), "").unwrap();
    let mut killed = lab.start("replace edge lab-03 --yes --backups full/disk");
    killed.signal_after("✓ lab-06: add as a learner", Signal::KILL);
    killed.finish().says("the backup is in");
    lab.run("replace edge lab-03 --yes").exits(0).says("It must finish first");
    assert_eq!(lab.has_members("edge", &["lab-04", "lab-05", "lab-06"]), id);
    assert_eq!(
        lab.manage("get bmh lab-04 lab-05 lab-06 -o jsonpath={.items[*].metadata.labels.rack}").stdout,
        "r1 r2 r3"
    );
    assert_eq!(column(&lab.json("etcd backups edge")["backups"], "occasion"), ["before-change"; 3]);
    assert_eq!(lab.json("etcd discover edge")["warnings"], json!([]), "the volumes name the new members");

    a_host_that_returns_disturbs_nothing(&lab);
    with_no_spare_in_its_rack_the_cost_is_named(&lab);
    assert_eq!(lab.has_members("edge", &["lab-04", "lab-05", "lab-06"]), id);
    lab.save_kubeconfig("edge");
    writer.lost_nothing(&lab);
}

fn the_engine_proposes_and_two_keys_repair(lab: &Built) {
    let mut console = Terminal::run(&lab.command(""));
    console.shows("quorum 3/3");
    lab.run("lab fail lab-01").exits(0);
    console.shows("1 plan waiting");
    lab.run("status edge").exits(1).says("Next: quorate approve edge-replace-");
    console.press("a").shows("Plan to replace lab-01").line_with(&["- lab-01", "is down"]).answer("y");
    console.shows("is done").shows("quorum 3/3").press("q").ends(0);
}

fn one_person_repairs_in_an_emergency(lab: &Built) {
    lab.edit(json!({"approvals": 2}));
    let (second, sleeper) =
        (lab.as_user("second", Some("quorate-operator")), lab.as_user("on-call", Some("quorate-emergency")));
    let raised = lab.run("apply edge --yes -o json").exits(4).json();
    lab.run(&format!("approve {} {second}", raised["name"].as_str().unwrap())).exits(0);
    let healthy = lab.propose("replace edge lab-02");
    lab.run(&format!("approve {healthy} --emergency asleep {sleeper}")).exits(3);

    lab.run("lab fail lab-02").exits(0);
    lab.run(&format!("reject {healthy}")).exits(0);
    lab.run("status edge").exits(1).says("quorate replace edge lab-02");
    let plan = lab.propose("replace edge lab-02");
    lab.run(&format!("approve {plan} --emergency asleep {second}")).exits(3);
    lab.run(&format!("approve {plan} --emergency asleep {sleeper}")).exits(4);
    lab.run(&format!("resume {plan}")).exits(0);
    lab.run("plans").exits(0).says("1/2 EMERGENCY");

    lab.edit(json!({"approvals": 1}));
    let lowered = lab.run("apply edge --yes -o json").exits(4).json();
    lab.run(&format!("approve {} {second}", lowered["name"].as_str().unwrap())).exits(0);
}

fn a_host_that_returns_disturbs_nothing(lab: &Built) {
    let term =
        || lab.etcdctl("lab-04", "endpoint status -w json").exits(0).json()[0]["Status"]["raftTerm"].take();
    let before = term();
    let log = lab.on("lab-02", "var/log/etcd.log");
    fs::write(&log, "").unwrap();
    lab.run("lab recover lab-02").exits(0);
    eventually("the old member to be refused by its peers", || {
        let said = fs::read_to_string(&log).unwrap();
        said.contains("permanently removed from the cluster").then_some(()).ok_or(said)
    });
    assert_eq!(term(), before);
    lab.run("status edge").exits(0);
    lab.run("explain lab-02").exits(0).says("was removed while down");

    lab.run("apply edge --yes").exits(0).says("has the cluster's keys: lab-01");
    assert!(has_data_aside(lab, "lab-02") && lab.processes("lab/hosts/lab-02/").is_empty());
}

fn with_no_spare_in_its_rack_the_cost_is_named(lab: &Built) {
    let blocked = lab.run("replace edge lab-04 --yes -o json").exits(3).json();
    let relaxed = items(&blocked["offers"]).last().unwrap();
    assert_eq!(relaxed["command"], "quorate replace edge lab-04 --relax-spread");
    assert!(
        relaxed["text"].as_str().unwrap().ends_with("losing rack r2 would then cost quorum"),
        "{relaxed}"
    );
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn it_grows_from_one_and_shrinks_back_whatever_goes_wrong_on_the_way() {
    let (lab, mut spec) = (Lab::sharing(Load::Heavy), planes(json!({"active": 1, "standby": 0})));
    fs::create_dir(lab.path("logs")).unwrap();
    spec["extraFlags"] =
        json!({"etcd": {"log-outputs": format!("stderr,{}", lab.path("logs/etcd").display())}});
    let lab = Built::new(lab, Etcd::V3_5.unless_told(), spec);
    let (id, writer) = (lab.has_members("edge", &["lab-01"]), lab.writer());

    for step in ["add as a learner", "mark the data directory", "start etcd", "wait for it to catch up"] {
        lab.edit(planes(json!({"active": 3})));
        let (plan, mut growing) = start_growing(&lab);
        growing.signal_after(&format!("✓ lab-02: {step}"), Signal::TERM);
        growing.finish();
        lab.run(&format!("cancel {plan}")).exits(0);
        writer.goes_on();
        lab.edit(planes(json!({"active": 1})));
        lab.run("apply edge --yes").exits(0);
        assert_eq!(lab.has_members("edge", &["lab-01"]), id, "after {step}");
    }

    a_learner_that_never_starts_is_cleared_away(&lab);
    assert_eq!(lab.has_members("edge", &["lab-01", "lab-03", "lab-05"]), id);
    a_wiped_member_joins_anew(&lab);
    assert_eq!(lab.has_members("edge", &["lab-01", "lab-03", "lab-05"]), id);

    // The founder stays only because it comes first by name, so it is made to go.
    lab.edit(json!({"roles": {"controlPlane": {"active": 1}}, "exclude": ["lab-01", "lab-02"]}));
    let shrunk = lab.run("apply edge --yes -o json").exits(0).json();
    let done = items(&shrunk["journal"]).iter().filter(|entry| entry["event"] == "done");
    let done: Vec<&str> = done.map(|entry| entry["step"].as_str().unwrap()).collect();
    for host in ["lab-01", "lab-05"] {
        let at = |step: &str| done.iter().position(|done| *done == format!("{step}/{host}")).unwrap();
        assert!(at("remove-member") < at("reset") && has_data_aside(&lab, host), "{done:?}");
    }
    assert_eq!(lab.has_members("edge", &["lab-03"]), id);
    lab.save_kubeconfig("edge");
    writer.lost_nothing(&lab);
}

fn start_growing(lab: &Built) -> (String, crate::support::Background) {
    let plan = lab.run("apply edge --propose -o json").exits(0).json()["name"].as_str().unwrap().to_owned();
    let running = lab.start(&format!("approve {plan}"));
    (plan, running)
}

fn a_learner_that_never_starts_is_cleared_away(lab: &Built) {
    // The member that runs has its log open, and a new one cannot open it.
    fs::remove_dir_all(lab.path("logs")).unwrap();
    lab.edit(planes(json!({"active": 3})));
    lab.run("apply edge --yes").exits(1).says("lab-02: start etcd").says("etcd does not stay up");
    lab.run("etcd members edge").exits(0).says("never started");
    fs::create_dir(lab.path("logs")).unwrap();
    lab.edit(json!({"exclude": ["lab-02"]}));
    // Two at once make one plan, and that adds one member at a time.
    let rivals = [lab.start("apply edge --yes"), lab.start("apply edge --yes")];
    let said: String = rivals.map(|rival| rival.finish().exits(0).stderr).concat();
    assert_eq!(said.matches("✓ lab-02: remove from etcd").count(), 1, "{said}");
}

fn a_wiped_member_joins_anew(lab: &Built) {
    let member_id = || {
        let report = lab.run("etcd members edge -o json").json();
        items(&report["members"]).iter().find(|member| member["name"] == "lab-01").unwrap()["id"].clone()
    };
    let old = member_id();
    for host in ["lab-01", "lab-03", "lab-05"] {
        lab.run(&format!("lab fail {host}")).exits(0);
    }
    fs::remove_dir_all(lab.on("lab-01", "var/lib/etcd")).unwrap();
    lab.run("lab recover lab-01").exits(0);
    assert_eq!(blockers(lab, "apply edge")[0]["reason"], "no-quorum");
    assert!(!lab.on("lab-01", "var/lib/etcd").exists());

    for host in ["lab-03", "lab-05"] {
        lab.run(&format!("lab recover {host}")).exits(0);
    }
    eventually("a quorum", || lab.run("plan edge").succeeded());
    assert_eq!(blockers(lab, "bootstrap edge")[0]["reason"], "would-remove");
    lab.run("apply edge --yes").exits(0).says("joins as a learner");
    assert_ne!(member_id(), old);
}
