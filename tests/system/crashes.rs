//! Engines that die, or fall asleep, half-way.

use std::fs;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Lab, Load, column, items};

const VOTERS: [&str; 3] = ["lab-01", "lab-02", "lab-03"];

fn decision_and_keys(lab: &Lab) -> Value {
    lab.manage("get secret edge.founding edge.keys -o json").json()
}

fn assert_one_healthy_cluster(lab: &Lab, first: &Value) {
    lab.await_healthy("edge");
    assert_eq!(decision_and_keys(lab), *first);
    let authority = BASE64_STANDARD.decode(first["items"][1]["data"]["ca.crt"].as_str().unwrap()).unwrap();
    for host in VOTERS {
        assert_eq!(
            fs::read(lab.path(&format!("lab/hosts/{host}/etc/kubernetes/pki/ca.crt"))).unwrap(),
            authority
        );
    }
    lab.write_and_read("edge", &VOTERS, "whole");
    assert_eq!(column(&lab.json("etcd members edge")["members"], "name"), VOTERS);
    assert_eq!(column(&lab.json("plans")["plans"], "phase"), ["done"]);
}

#[test]
fn a_bootstrap_killed_twice_ends_as_the_cluster_first_decided() {
    let lab = Lab::sharing(Load::Heavy);
    let mut engine = lab.start("apply edge --yes", "");
    engine.signal_after("✓ store the founding decision", Signal::KILL);
    assert_eq!(engine.finish().code, None);
    let first = decision_and_keys(&lab);
    lab.run("status edge").says("The lease is with");
    lab.run("apply edge").exits(3).says("has not finished");

    let mut engine = lab.start("apply edge --yes", "");
    engine.signal_after("✓ record etcd's cluster id", Signal::KILL);
    engine.finish().says("waiting for the lease").says("epoch 2");
    let cluster_id = lab.json("etcd members edge")["clusterId"].clone();

    let plan = column(&lab.json("plans")["plans"], "name").remove(0);
    lab.run(&format!("resume {plan}")).exits(0).says("epoch 3").says("start etcd (already running)");
    assert_one_healthy_cluster(&lab, &first);
    assert_eq!(lab.json("etcd members edge")["clusterId"], cluster_id);

    // The journal is long enough by now that its start has moved to a chunk.
    assert_ne!(lab.manage("get quoratechunks -o name").stdout, "");
    let journal = lab.json(&format!("plans {plan}"))["journal"].clone();
    let began: Vec<_> = items(&journal)
        .iter()
        .filter(|entry| entry["event"] == "began")
        .map(|entry| entry["epoch"].as_u64())
        .collect();
    assert_eq!(began, [Some(1), Some(2), Some(3)]);
}

#[test]
fn an_engine_that_wakes_after_its_lease_changes_nothing() {
    let lab = Lab::sharing(Load::Heavy);
    let mut sleeper = lab.start("apply edge --yes", "");
    sleeper.signal_after("✓ store the founding decision", Signal::STOP);
    let first = decision_and_keys(&lab);
    lab.run("apply edge --yes").exits(0).says("waiting for the lease, which ");
    assert_one_healthy_cluster(&lab, &first);

    let before = lab.state();
    sleeper.signal(Signal::CONT);
    sleeper.finish().exits(1).says("no longer holds the cluster's lease");
    assert_eq!(lab.state(), before);
}

#[test]
fn an_interrupted_plan_never_blocks_its_cluster_for_good() {
    let lab = Lab::sharing(Load::Light);
    let plan = lab.propose("apply edge");
    lab.run("lab fail lab-02").exits(0);
    lab.run(&format!("approve {plan}")).exits(3).says("stays approved");
    lab.run("lab recover lab-02").exits(0);
    let mut engine = lab.start(&format!("resume {plan}"), "");
    engine.signal_after("✓ claim the hosts", Signal::TERM);
    engine.finish().exits(1).says("was interrupted");

    lab.tamper_with(&plan);
    lab.run("apply edge --yes").exits(3).says(&format!("quorate reject {plan}"));
    lab.run(&format!("reject {plan}")).exits(0);

    let mut engine = lab.start("apply edge --yes", "");
    engine.signal_after("✓ record the spec", Signal::TERM);
    engine.finish().exits(1);
    lab.manage("delete quoratecluster edge --wait=false");
    let plan = column(&lab.json("plans")["plans"], "name").remove(1);
    lab.run(&format!("resume {plan}")).exits(3).says("was deleted");
    assert!(lab.processes("lab/hosts").is_empty());
}
