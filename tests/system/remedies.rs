//! Each blocker and finding about hosts, members and plans is brought about, and the command that it advises is run.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::built::newer_etcd;
use crate::support::runbook::{commands_in, quoted};
use crate::support::{Background, Built, Etcd, Lab, Load, Output, eventually, items, spec};

/// Runs a command as it was printed, answering its questions.
#[track_caller]
fn follow(lab: &Built, command: &str) -> Output {
    let command = command.strip_prefix("quorate ").unwrap();
    let asks = ["apply", "bootstrap", "schedule", "destroy", "replace", "power", "etcd"];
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

/// The remedy of the finding that has this text, or else all the findings.
fn finding(lab: &Built, detail: &str) -> Result<Value, String> {
    let findings = lab.run("doctor edge -o json").json()["findings"].take();
    let found = items(&findings).iter().find(|finding| finding["detail"].as_str().unwrap().contains(detail));
    found.map(|finding| finding["remedy"].clone()).ok_or(format!("{findings:#}"))
}

#[track_caller]
fn is_mended_by(lab: &Built, detail: &str, verb: &str) {
    let remedy = eventually(detail, || finding(lab, detail));
    follow(lab, &advised(&remedy, verb)).exits(0);
    eventually("the finding to go", || finding(lab, detail).map_or(Ok(()), |still| Err(still.to_string())));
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

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn advice_about_hosts_that_others_have_changed_works() {
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, json!({"gracePeriod": "1h"}));
    a_silent_worker(&lab);
    a_file_that_only_apply_may_carry_out(&lab);
    a_voter_that_was_added_by_hand(&lab);
    members_whose_hosts_are_taken_away(&lab);
}

fn a_silent_worker(lab: &Built) {
    let worker = lab.labelled("quorate.dev/role=worker,!quorate.dev/standby")[..6].to_owned();
    let engine = lab.start("run");
    for verb in ["power on", "replace"] {
        lab.run(&format!("lab fail {worker}")).exits(0);
        is_mended_by(lab, &format!("{worker} is silent"), verb);
    }
    engine.signal(Signal::TERM);
    engine.finish().exits(0);
    lab.run(&format!("lab recover {worker}")).exits(0);
    lab.run("apply edge --yes").exits(0);
}

fn a_file_that_only_apply_may_carry_out(lab: &Built) {
    let mut file = spec("edge", 3);
    file["spec"] = lab.manage("get quoratecluster edge -o json").json()["spec"].take();
    file["spec"]["roles"]["worker"].take();
    fs::write(lab.path("FILE"), file.to_string()).unwrap();
    is_unblocked_by(lab, "bootstrap -f FILE", "would-remove", "apply");
    assert_eq!(lab.labelled("quorate.dev/role=worker"), "");
}

/// It has the standby's name. It runs at lab-01's address, because it borrows that member's certificates.
fn a_voter_that_was_added_by_hand(lab: &Built) {
    let address = lab.address("lab-01");
    let (peers, clients) = (format!("https://{address}:12380"), format!("https://{address}:12379"));
    let added = eventually("etcd to take a member", || {
        lab.etcdctl("lab-01", &format!("member add lab-04 --peer-urls={peers}")).succeeded()
    });
    let members = added.stdout.lines().find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER=")).unwrap();
    let flags = format!(
        "--name=lab-04 --initial-cluster={} --initial-cluster-state=existing \
         --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} \
         --listen-client-urls={clients} --advertise-client-urls={clients} \
         --peer-trusted-ca-file=ca.crt --peer-cert-file=peer.crt --peer-key-file=peer.key \
         --trusted-ca-file=ca.crt --cert-file=server.crt --key-file=server.key",
        members.trim_matches('"')
    );
    let mut etcd = Command::new(newer_etcd().join("etcd"));
    etcd.current_dir(lab.on("lab-01", "etc/kubernetes/pki/etcd")).args(flags.split(' '));
    etcd.arg("--data-dir").arg(lab.path("by-hand"));
    let mut etcd = Background::start(etcd, "");
    etcd.says("ready to serve client requests");

    let remedy = blocker(lab, "replace edge lab-04", "out-of-date");
    let removal = quoted(remedy.as_str().unwrap(), "etcdctl");
    eventually("etcd to let it go", || lab.etcdctl("lab-01", removal).succeeded());
    etcd.finish();
    lab.run("replace edge lab-04 --yes").exits(0);
    lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]);
}

fn members_whose_hosts_are_taken_away(lab: &Built) {
    let other = r#"{"apiVersion":"example.org/v1","kind":"Machine","name":"other","namespace":"fleet"}"#;
    lab.manage(&format!(r#"patch bmh lab-03 --type=merge -p {{"spec":{{"consumerRef":{other}}}}}"#));
    is_mended_by(lab, "lab-03 is an etcd member", "replace");
    lab.has_members("edge", &["lab-01", "lab-02", "lab-06"]);
    assert_eq!(lab.manage("get bmh lab-03 -o jsonpath={.spec.consumerRef.name}").stdout, "other");

    // A finalizer, such as Metal3's, keeps a host in this state for a while.
    lab.manage(r#"patch bmh lab-01 --type=merge -p {"metadata":{"finalizers":["example.org/slow"]}}"#);
    lab.manage("annotate bmh lab-01 quorate.dev/allow-deletion=true");
    lab.manage("delete bmh lab-01 --wait=false");
    is_mended_by(lab, "being deleted", "replace");
    lab.has_members("edge", &["lab-02", "lab-04", "lab-06"]);
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn advice_about_data_and_about_clusters_that_are_not_built_works() {
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, json!({}));
    nobody_knows_whose_data_is_the_latest(&lab);
    no_member_has_its_data(&lab);
    a_database_that_is_mostly_empty(&lab);
    a_cluster_that_is_not_built(&lab);
    a_loopback_address_outside_the_lab(&lab);
}

fn nobody_knows_whose_data_is_the_latest(lab: &Built) {
    for host in ["lab-01", "lab-02", "lab-03"] {
        lab.kill_service(host, "etcd");
    }
    is_unblocked_by(lab, "etcd recover edge", "no-survivor", "apply");
    lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]);
}

fn no_member_has_its_data(lab: &Built) {
    lab.kubectl("admin", "create configmap kept", "").exits(0);
    lab.run("etcd backup edge --yes").exits(0);
    for host in ["lab-01", "lab-02", "lab-03"] {
        lab.kill_service(host, "etcd");
        fs::remove_dir_all(lab.on(host, "var/lib/etcd")).unwrap();
    }
    let restore = advised(&blocker(lab, "etcd recover edge", "no-survivor"), "etcd restore");

    // It is dropped once it has begun to change the members.
    let mut first = lab.start(&format!("{} --yes --confirm edge", restore.trim_start_matches("quorate ")));
    first.signal_after("✓ record the new incarnation of etcd", Signal::TERM);
    let resume = commands_in(&first.finish().exits(1).stderr).pop().unwrap();
    lab.run(&format!("cancel {}", resume.split(' ').nth(2).unwrap())).exits(0);
    is_unblocked_by(lab, "apply edge", "bad-backup", "etcd restore");
    lab.has_members("edge", &["lab-01", "lab-02", "lab-03"]);
    lab.kubectl("admin", "get configmap kept", "").exits(0);
}

fn a_database_that_is_mostly_empty(lab: &Built) {
    for _ in 0..270 {
        let mut put = lab.etcdctl_command("lab-01", "put /filler --command-timeout=60s");
        let mut put = put.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        put.stdin.take().unwrap().write_all(&vec![b'x'; 1 << 20]).unwrap();
        assert!(put.wait().unwrap().success());
    }
    let revision = lab.etcdctl("lab-01", "del /filler -w json").exits(0).json()["header"]["revision"].take();
    lab.etcdctl("lab-01", &format!("compaction {revision} --physical --command-timeout=60s")).exits(0);
    is_mended_by(lab, "half empty", "etcd defrag");
}

fn a_cluster_that_is_not_built(lab: &Built) {
    let mut later = spec("later", 1);
    later["spec"]["hostNetwork"] = "oam-ipv4".into();
    let edit = |changes: Value| {
        lab.manage(&format!("patch quoratecluster later --type=merge -p {}", json!({"spec": changes})));
    };
    let claimed = || lab.labelled("quorate.dev/cluster=later");

    lab.create([later.clone()]);
    lab.run("schedule later --yes").exits(0);
    let first = claimed();
    let remedy = blocker(lab, &format!("replace later {first}"), "not-replaceable");
    edit(json!({"exclude": [first]}));
    follow(lab, &advised(&remedy, "apply")).exits(0);
    assert_ne!(claimed(), first);
    lab.await_healthy("later");
    lab.run("destroy later --yes --confirm later").exits(0);

    lab.create([later.clone()]);
    lab.run("schedule later --yes").exits(0);
    lab.manage("delete quoratecluster later --wait=false");
    is_unblocked_by(lab, "bootstrap later", "cluster-deleting", "apply");
    assert_eq!(claimed(), "");

    lab.create([later]);
    let backup = lab.json("status edge")["lastBackup"]["name"].take();
    let remedy = blocker(lab, &format!("etcd restore later {}", backup.as_str().unwrap()), "bad-backup");
    edit(json!({"restoreFrom": backup}));
    follow(lab, &advised(&remedy, "bootstrap")).exits(0);
    lab.save_kubeconfig("later");
    lab.kubectl("admin", "get configmap kept", "").exits(0);
}

fn a_loopback_address_outside_the_lab(lab: &Built) {
    fs::write(lab.path("hosts.csv"), "name,address,class,rack\nnear,127.0.9.1,near,r1\n").unwrap();
    lab.run("hosts import hosts.csv --running --yes").exits(0);
    let mut file = spec("near", 1);
    file["spec"]["roles"]["controlPlane"]["selector"]["matchLabels"]["class"] = "near".into();
    fs::write(lab.path("FILE"), file.to_string()).unwrap();
    is_unblocked_by(lab, "bootstrap -f FILE", "no-host-driver", "schedule");
    assert_eq!(lab.labelled("quorate.dev/cluster=near"), "near");
}
