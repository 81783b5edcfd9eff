//! Slips with kubectl, and plans that someone has stopped.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::runbook::{commands_in, quoted};
use crate::support::{Built, Etcd, Lab, Load, Output, Terminal, column, eventually, spec};

#[test]
fn no_slip_costs_a_cluster_its_data_or_passes_for_health() {
    let one = json!({"roles": {"controlPlane": {"active": 1, "standby": 0}, "worker": null}});
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_4, one);
    deletions_are_refused(&lab);
    a_stopped_restore_stays_stopped(&lab);
    a_host_that_was_deleted_comes_back(&lab);
    the_inventory_disagrees(&lab);
    a_server_that_hangs_shows_everywhere(&lab);
    a_clones_backup_is_restored_only_by_name(&lab);
}

#[track_caller]
fn refused(lab: &Lab, deletion: &str) -> Output {
    eventually("the policy to take effect", || {
        let tried = lab.kubectl("lab/kubeconfig", &format!("delete {deletion} --dry-run=server"), "");
        if tried.code == Some(1) { Ok(tried) } else { Err(tried.stdout) }
    })
}

fn deletions_are_refused(lab: &Built) {
    refused(lab, "quoratecluster edge").says("quorate destroy edge -n fleet");
    refused(lab, "bmh lab-01").says("quorate replace edge lab-01 -n fleet");
    refused(lab, "secret edge.keys").says("cannot be managed without");
    lab.manage("create namespace empty");
    refused(lab, "namespace empty").says("runs no controllers");
    lab.manage("delete bmh lab-12");

    // As in a management cluster that has controllers.
    lab.manage("delete validatingadmissionpolicybinding quorate-namespaces");
    eventually("the policy to lapse", || {
        lab.kubectl("lab/kubeconfig", "delete namespace empty --wait=false", "").succeeded()
    });
    refused(lab, "namespace fleet").says("cluster edge");
    fs::write(lab.path("new.csv"), "name,address\nnew,127.0.0.1\n").unwrap();
    let import = eventually("the namespace to be terminating", || {
        let import = lab.run("hosts import new.csv -n empty --yes");
        if import.code == Some(0) { Err(import.stdout) } else { Ok(import) }
    });
    assert!(!import.says("The namespace is being deleted").stderr.contains("Ask an admin"));
}

fn a_stopped_restore_stays_stopped(lab: &Built) {
    lab.run("etcd backup edge --yes").exits(0);
    lab.kubectl("admin", "create configmap written-later", "").exits(0);
    let mut restore = lab.start("etcd restore edge --yes --confirm edge");
    restore.signal_after("Running on", Signal::TERM);
    let said = restore.finish().exits(1).stderr;
    let resume = commands_in(&said).pop().unwrap().replacen("quorate ", "", 1);

    lab.run("etcd backup edge --yes").exits(0);
    lab.run("apply edge --yes").exits(3).says(&resume);
    lab.run(resume.trim_end_matches(" --confirm edge"))
        .exits(3)
        .says("which by now is")
        .says("Pass --confirm edge");
    lab.run("status edge").says(&resume);
    lab.kubectl("admin", "get configmap written-later", "").exits(0);
    lab.run(&resume).exits(0);
    lab.kubectl("admin", "get configmap written-later", "").exits(1).says("NotFound");
}

fn a_host_that_was_deleted_comes_back(lab: &Built) {
    let mut host = lab.manage("get bmh lab-01 -o json").json();
    host["metadata"] = json!({"name": "lab-01", "labels": {"class": "control", "rack": "r1"}});
    host["spec"]["consumerRef"].take();
    lab.manage("annotate bmh lab-01 quorate.dev/allow-deletion=true");
    lab.manage("delete bmh lab-01");
    lab.run("status edge").exits(1).says("lab-01 is an etcd member, but it is gone from the inventory");
    lab.run("plan edge").exits(3).says("its host is gone");

    let before = lab.starts(&["lab-01"]);
    lab.create([host]);
    lab.run("status edge").exits(1).says("Next: quorate apply edge");
    lab.run("apply edge --yes").exits(0).says("lab-01 serves as control plane");
    lab.await_healthy("edge");
    assert_eq!(lab.starts(&["lab-01"]), before);
}

fn the_inventory_disagrees(lab: &Built) {
    lab.manage("label bmh lab-01 quorate.dev/imported=true");
    fs::write(lab.path("moved.csv"), "name,address,rack\nlab-01,127.0.0.9,r9\n").unwrap();
    lab.run("hosts import moved.csv --yes").exits(0).says("address: - → 127.0.0.9").says("rack: r1 → r9");
    for command in ["status", "doctor", "plan"] {
        lab.run(&format!("{command} edge")).says("but the inventory gives it the address 127.0.0.9");
    }
    let remedy = column(&lab.json("status edge")["problems"], "remedy").remove(0);
    lab.manage(quoted(&remedy, "kubectl"));
    lab.manage("label bmh lab-01 --overwrite rack=r1");
    assert_eq!(lab.json("status edge")["problems"], json!([]));
}

fn a_server_that_hangs_shows_everywhere(lab: &Built) {
    let mut console = Terminal::run(&lab.command("--read-only"));
    console.line_with(&["● healthy", "API 1/1"]);
    let mut engine = lab.start("run --listen 127.0.0.1:0");
    let address = engine.says("/metrics are on http://");
    let is_measured = |healthy: u8| {
        let line = format!("quorate_cluster_healthy{{namespace=\"fleet\",cluster=\"edge\"}} {healthy}");
        eventually(&line, || {
            Some(crate::support::get(&address, "/metrics"))
                .filter(|all| all.contains(&line))
                .ok_or_else(String::new)
        });
    };
    is_measured(1);

    lab.signal_service("lab-01", "kube-apiserver", Signal::STOP);
    console.line_with(&["✗ degraded", "✗ API 0/1"]);
    is_measured(0);
    lab.run("status edge").exits(1).says("degraded").says("Next: quorate apply edge");
    lab.run("apply edge --yes").exits(3).says("`quorate status edge` says what is down");
    lab.signal_service("lab-01", "kube-apiserver", Signal::CONT);
    console.shows("● healthy").press("q").ends(0);
    engine.signal(Signal::TERM);
    engine.finish().exits(0);
}

fn a_clones_backup_is_restored_only_by_name(lab: &Built) {
    let mut clone = spec("staging", 1);
    clone["spec"]["hostNetwork"] = "oam-ipv4".into();
    clone["spec"]["restoreFrom"] = lab.json("status edge")["lastBackup"]["name"].take();
    lab.run_file("bootstrap --yes", &clone).exits(0);
    let theirs = lab.json("etcd backup staging --yes")["backup"]["name"].take();
    let restore = format!("etcd restore edge {} --yes --confirm edge -o json", theirs.as_str().unwrap());
    let remedy = column(&lab.run(&restore).exits(3).json()["blockers"], "remedy").remove(0);
    let by_name = commands_in(&remedy).pop().unwrap().replacen("quorate ", "", 1);
    lab.run(&format!("{by_name} --yes"))
        .exits(3)
        .says("ALL of edge's data is lost")
        .says("Pass --confirm edge");
    lab.run("destroy staging --yes --confirm staging").exits(0);
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn an_old_export_undoes_neither_a_growth_nor_an_edit() {
    let planes =
        |active: usize| json!({"roles": {"controlPlane": {"active": active, "standby": 0}, "worker": null}});
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, planes(1));
    fs::write(lab.path("passphrase"), "correct horse battery").unwrap();
    lab.run("state export old --passphrase-file passphrase").exits(0);
    lab.edit(planes(3));
    lab.edit(json!({"extraFlags": {"kube-scheduler": {"v": 2}}}));
    lab.run("apply edge --yes").exits(0);
    let etcd = lab.json("etcd members edge")["members"][0]["version"].take();
    let members = ["lab-01", "lab-02", "lab-03"];
    let before = lab.starts(&members);

    lab.run("init --embedded").exits(0);
    lab.kubectl("embedded/kubeconfig", "delete namespace kube-node-lease", "")
        .exits(1)
        .says("runs no controllers");
    lab.run("--context embedded state import old --passphrase-file passphrase --yes").exits(0);
    // The context's own namespace is another.
    let imported = |command: &str| lab.run(&format!("--context embedded -n fleet {command}"));
    imported("status edge").exits(1).says("Run `quorate apply edge -n fleet`");
    imported("doctor edge").exits(1).says("Run `quorate apply edge -n fleet`");
    imported("replace edge lab-02 --yes").exits(3).says("Run `quorate apply edge -n fleet`");

    let upgrade = format!("upgrade edge --etcd {} --relax-spread --yes", etcd.as_str().unwrap());
    imported(&upgrade).exits(3).says("may undo later edits");
    assert_eq!(lab.starts(&members), before);
    imported(&upgrade).exits(0);
    assert_eq!(column(&imported("etcd members edge -o json").exits(0).json()["members"], "name"), members);
}
