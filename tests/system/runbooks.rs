//! The runbooks, followed word for word. Those that take a kubelet, or a host that is new to the API, are on the rack.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::support::runbook::Runbook;
use crate::support::{Built, Etcd, Lab, Load, eventually, items};

const FIRST: [&str; 3] = ["lab-01", "lab-02", "lab-03"];
const CONFIRMED: &str = "--yes --confirm edge";

fn open<'a>(lab: &'a Built, heading: &str) -> Runbook<'a> {
    Runbook::open(heading, |command| lab.run(command))
}

fn fail(lab: &Built, hosts: &[&str]) {
    for host in hosts {
        lab.run(&format!("lab fail {host}")).exits(0);
    }
}

#[test]
fn every_runbook_has_a_test() {
    let tests = [
        include_str!("runbooks.rs"),
        include_str!("alerts/webhook.rs"),
        include_str!("backups.rs"),
        include_str!("certificates.rs"),
        include_str!("../rack/runbooks.rs"),
        include_str!("../rack/console.rs"),
    ]
    .concat();
    for heading in Runbook::headings() {
        assert!(tests.contains(&format!("{heading:?}")), "no test follows {heading:?}");
    }
}

#[test]
fn a_plan_is_rejected_cancelled_or_resumed() {
    let lab = Lab::sharing(Load::Light);
    let mut book = Runbook::open("A plan that waits or has stopped", |command| lab.run(command));
    let unwanted = lab.propose("schedule edge");
    book.run("quorate plans", &[], "").exits(0).says(&unwanted).says("waiting");
    book.run("quorate reject PLAN", &[&unwanted], "").exits(0);

    lab.refuse_changes_to("lab-01");
    let [given_up, finished] = [true, false].map(|is_given_up| {
        let plan = lab.propose("schedule edge");
        book.run("quorate approve PLAN", &[&plan], "").exits(1);
        book.run("quorate plans PLAN", &[&plan], "").says("frozen");
        if is_given_up {
            book.run("quorate cancel PLAN", &[&plan], "").exits(0);
        }
        plan
    });
    lab.allow_changes_to("lab-01");
    book.run("quorate resume PLAN", &[&finished], "").exits(0);
    for (plan, phase) in [(unwanted, "rejected"), (given_up, "cancelled"), (finished, "done")] {
        assert_eq!(lab.json(&format!("plans {plan}"))["phase"], phase);
    }
    book.was_followed();
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn members_die_one_by_one_and_then_together() {
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, json!({"gracePeriod": "3s"}));
    a_dead_member(&lab);
    lost_quorum(&lab);
}

fn a_dead_member(lab: &Built) {
    let mut book = open(lab, "A dead member");
    lab.kill_service("lab-01", "etcd");
    lab.run("status edge").exits(1).says(book.says("quorum 2/3, survives 0"));
    book.run("quorate power reboot HOST --hard", &["lab-01"], "--yes").exits(0);
    lab.has_members("edge", &FIRST);

    // The only standby is in lab-01's rack, and no other host may be taken.
    lab.edit(json!({"exclude": ["lab-05", "lab-06"]}));
    lab.run("apply edge --yes").exits(0);
    fail(lab, &["lab-02"]);
    let blocked = book.run("quorate replace NAME HOST", &["lab-02"], "--yes").exits(3).says("and 0 free");
    assert!(!blocked.stdout.contains("lower roles"), "{}", blocked.stdout);
    let mut engine = lab.start("run");
    let plan = lab.waiting("replace");
    engine.signal_after("to replace lab-02 with the spread relaxed", Signal::TERM);
    engine.finish().exits(0);
    lab.run(&format!("plans {plan}"))
        .says("rack r1 will hold 2 voters")
        .says("losing rack r1 would cost quorum");
    book.run("quorate approve PLAN --emergency REASON", &[&plan, "asleep"], "")
        .exits(0)
        .says("done with 1 warning");
    eventually("health", || book.run("quorate status NAME", &[], "").succeeded()).says("healthy");

    // One apply resets the host, makes it a standby and rolls a flag. It also says what it cannot do.
    lab.run("lab recover lab-02").exits(0);
    lab.edit(json!({"extraFlags": {"kube-scheduler": {"v": "2"}}}));
    book.run("quorate apply NAME", &[], "--yes").exits(1).says("rack r1 holds lab-01, lab-04");
    assert_eq!(lab.labelled("quorate.dev/standby"), "lab-02");
    assert_eq!(lab.json("status edge")["rolling"], false);
    lab.run("apply edge --yes --relax-spread").exits(0).says("Nothing to do");

    lab.edit(json!({"exclude": null}));
    lab.run("replace edge lab-04 --yes").exits(0);
    lab.run("apply edge --yes").exits(0);
    lab.has_members("edge", &FIRST);
    book.was_followed();
}

fn lost_quorum(lab: &Built) {
    let mut book = open(lab, "Lost quorum");
    lab.run("etcd backup edge --yes").exits(0);
    fail(lab, &["lab-01"]);
    lab.kill_service("lab-02", "etcd");
    lab.run("status edge").exits(1).says(book.says("no quorum seen"));
    book.run("quorate power on HOST", &["lab-01"], "--yes").exits(0);
    eventually("lab-02 to be started", || book.run("quorate apply NAME", &[], "--yes").succeeded());
    lab.has_members("edge", &FIRST);

    fail(lab, &["lab-01", "lab-02"]);
    book.run("quorate etcd recover NAME --abandon HOST,HOST", &["lab-01", "lab-02"], CONFIRMED).exits(0);
    lab.run("status edge").exits(1).says("Next: quorate apply edge");
    book.run("quorate apply NAME", &[], "--yes").exits(0);
    let second = ["lab-03", "lab-04", "lab-05"];
    lab.has_members("edge", &second);

    fail(lab, &second);
    book.run("quorate etcd restore NAME --abandon HOST,HOST,HOST", &second, CONFIRMED).exits(0);
    lab.etcdctl("lab-06", "get /registry/namespaces/shop --keys-only").exits(0).says("shop");
    book.was_followed();
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn a_cluster_whose_members_all_run_is_still_not_well() {
    let quota = json!({"extraFlags": {"etcd": {"quota-backend-bytes": (16 << 20).to_string()}}});
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, quota);
    a_stopped_api_server(&lab);
    asking_the_doctor(&lab);
    corrupt_data(&lab);
    a_full_database(&lab);
    a_deleted_cluster(&lab);
}

fn a_stopped_api_server(lab: &Built) {
    let mut book = open(lab, "A stopped API server");
    lab.kill_service("lab-02", "kube-apiserver");
    book.run("quorate status NAME", &[], "").exits(1).says("kube-apiserver on lab-02 is down");
    book.run("quorate logs HOST SERVICE", &["lab-02", "kube-apiserver"], "--tail 5000")
        .exits(0)
        .says("Serving securely");
    book.run("quorate apply NAME", &[], "--yes").exits(0).says("3/3 up, quorum, survives 1");
    lab.await_healthy("edge");
    book.run("quorate replace NAME HOST --with HOST", &["lab-02", "lab-02"], "--yes").exits(0);
    lab.has_members("edge", &FIRST);
    book.was_followed();
}

fn asking_the_doctor(lab: &Built) {
    let mut book = open(lab, "Asking the doctor");
    eventually("a content doctor", || book.run("quorate doctor NAME", &[], "").succeeded());
    lab.run(&format!("doctor edge {}", book.says("--bundle FILE"))).exits(0);
    assert!(lab.path("FILE").exists());
    book.was_followed();
}

fn corrupt_data(lab: &Built) {
    let mut book = open(lab, "Corrupt data");
    let id =
        lab.etcdctl("lab-03", "endpoint status -w json").exits(0).json()[0]["Status"]["header"]["member_id"]
            .to_string();
    lab.etcd("maintenance/alarm", json!({"action": "ACTIVATE", "alarm": "CORRUPT", "memberID": id})).unwrap();
    let status = lab.run("status edge -o json").exits(1).json();
    assert_eq!(status["problems"][0]["detail"], "lab-03 has the alarm CORRUPT", "{status:#}");
    lab.etcdctl("lab-01", book.says("etcdctl endpoint hashkv --cluster").trim_start_matches("etcdctl "))
        .exits(0);
    book.says("systemctl stop quorate-etcd");
    lab.kill_service("lab-03", "etcd");
    let disarm = book.says("etcdctl alarm disarm").trim_start_matches("etcdctl ");
    eventually("the alarm to end", || lab.etcdctl("lab-01", disarm).succeeded());
    book.run("quorate replace NAME HOST --with HOST", &["lab-03", "lab-03"], "--yes").exits(0);
    lab.has_members("edge", &FIRST);
    book.was_followed();
}

fn a_full_database(lab: &Built) {
    let mut book = open(lab, "A full database");
    let put = |number| {
        let mut command = lab.etcdctl_command("lab-01", &format!("put /live/{number}"));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&[b'x'; 1 << 20]).unwrap();
        child.wait().unwrap().success()
    };
    let fill = |from: usize| assert!((from..from + 40).any(|number| !put(number)), "the quota was never met");
    fill(0);
    lab.run("status edge").exits(1).says(book.says("NOSPACE"));
    lab.etcdctl("lab-01", "del --prefix /live/").exits(0);
    book.run("quorate etcd repair NAME", &[], "--yes").exits(0);

    fill(100);
    book.says("quota-backend-bytes: 8589934592");
    lab.edit(json!({"extraFlags": {"etcd": {"quota-backend-bytes": 8_589_934_592_u64}}}));
    book.run("quorate apply NAME", &[], "--yes").says("is done");
    book.run("quorate etcd repair NAME", &[], "--yes").exits(0);
    assert!(put(200));
    lab.await_healthy("edge");
    book.run("quorate etcd defrag NAME", &[], "--yes").exits(0);
    book.was_followed();
}

fn a_deleted_cluster(lab: &Built) {
    let mut book = open(lab, "A cluster that is being deleted");
    lab.manage("annotate quoratecluster edge quorate.dev/allow-deletion=true");
    lab.manage("delete quoratecluster edge --wait=false");
    lab.run("status edge").exits(1).says(book.says("the cluster is being deleted"));
    fs::write(lab.path("passphrase"), "correct horse battery").unwrap();
    let before = lab.starts(&FIRST);
    book.run("quorate etcd backup NAME", &[], "--yes").exits(0);
    book.run("quorate state export FILE", &["kept"], "--passphrase-file passphrase").exits(0);
    let patch =
        book.says(r#"kubectl patch quoratecluster NAME --type=merge -p '{"metadata":{"finalizers":null}}'"#);
    lab.manage(&patch.trim_start_matches("kubectl ").replace("NAME", "edge").replace('\'', ""));
    book.run("quorate state import FILE", &["kept"], "--passphrase-file passphrase --yes").exits(0);
    lab.await_healthy("edge");
    lab.run("apply edge --yes").exits(0).says("Nothing to do");
    lab.kubectl("lab/kubeconfig", "delete quoratecluster edge --dry-run=server", "").exits(1);
    assert_eq!((lab.starts(&FIRST), items(&lab.json("status edge")["problems"]).len()), (before, 0));
    book.was_followed();
}
