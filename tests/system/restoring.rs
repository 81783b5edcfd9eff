//! A full database, a restore, a lost quorum and a lost management API.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Background, Built, Etcd, Lab, Load, Output, column, eventually, items, spec};

const FIRST: [&str; 3] = ["lab-01", "lab-02", "lab-03"];

fn put(lab: &Built, key: &str, value: &[u8]) -> bool {
    let mut command = lab.etcdctl_command("lab-01", &format!("put {key}"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(value).unwrap();
    let mut said = String::new();
    child.stderr.take().unwrap().read_to_string(&mut said).unwrap();
    assert!(said.is_empty() || said.contains("database space exceeded"), "{said}");
    child.wait().unwrap().success()
}

fn revision(lab: &Built) -> u64 {
    lab.etcdctl("lab-01", "get none -w json").exits(0).json()["header"]["revision"].as_u64().unwrap()
}

fn back_up(lab: &Built) -> String {
    lab.run("etcd backup edge --yes").exits(0);
    lab.json("status edge")["lastBackup"]["name"].as_str().unwrap().to_owned()
}

/// A Secret, and a token that may read it.
fn keep_a_secret(lab: &Built) -> String {
    for command in [
        "create secret generic old --from-literal=word=kept",
        "create serviceaccount reader",
        "create rolebinding reader --clusterrole=cluster-admin --serviceaccount=default:reader",
    ] {
        lab.kubectl("admin", command, "").exits(0);
    }
    lab.kubectl("admin", "create token reader", "").exits(0).stdout
}

fn still_has_it(lab: &Built, cluster: &str, token: &str) {
    lab.save_kubeconfig(cluster);
    let mut config = lab.kubectl("admin", "config view --raw --minify -o json", "").exits(0).json();
    config["users"][0]["user"] = json!({"token": token.trim()});
    fs::write(lab.path("reader"), config.to_string()).unwrap();
    let read = lab.kubectl("reader", "get secret old -o jsonpath={.data.word}", "").exits(0);
    assert_eq!(read.stdout, "a2VwdA==");
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn a_full_database_is_repaired_and_a_backup_is_restored_in_place() {
    let quota = json!({"extraFlags": {"etcd": {"quota-backend-bytes": (16 << 20).to_string()}}});
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, quota);
    let (id, token) = (lab.has_members("edge", &FIRST), keep_a_secret(&lab));
    no_space_is_repaired(&lab);

    let (backup, backed_up) = (back_up(&lab), revision(&lab));
    let writes: String = (0..100).map(|number| format!("put /later/{number} 1\n")).collect();
    for _ in 0..2 {
        Output::of(lab.etcdctl_command("lab-01", "txn"), &format!("\n{writes}\n\n")).exits(0);
    }
    let before = revision(&lab);
    let mut watch = Background::start(
        lab.etcdctl_command("lab-01", &format!("watch --prefix /later --rev {backed_up}")),
        "",
    );
    watch.says("/later/99");
    a_bad_backup_stops_nothing(&lab, &backup);

    lab.run("etcd restore edge --yes").exits(3).says("--confirm edge").says("DISRUPTIVE");
    lab.run("etcd restore edge --yes --confirm edge").exits(0).says(&backup);
    assert_ne!(lab.has_members("edge", &FIRST), id);
    assert!(revision(&lab) > before + 900_000_000);
    assert_eq!(lab.etcdctl("lab-01", "get --prefix /later").exits(0).stdout, "");
    watch.finish().says("required revision has been compacted");
    still_has_it(&lab, "edge", &token);
    lab.run("apply edge --yes").exits(0).says("Nothing to do");

    a_lost_quorum_is_recovered_from_the_survivor(&lab);
    still_has_it(&lab, "edge", &token);
}

fn no_space_is_repaired(lab: &Built) {
    lab.run("etcd repair edge --yes").exits(0).says("Nothing to do");
    let megabyte = vec![b'x'; 1 << 20];
    assert!((0..40).any(|_| !put(lab, "/full", &megabyte)), "the quota was never met");
    let alarms = |report: Value| {
        items(&report["members"])
            .iter()
            .flat_map(|member| items(&member["alarms"]).to_vec())
            .collect::<Vec<_>>()
    };
    assert!(alarms(lab.json("etcd members edge")).contains(&json!("NOSPACE")));
    lab.run("status edge").exits(1).says("quorate etcd repair edge");
    let mut engine = lab.start("run");
    let plan = lab.waiting("repair");
    engine.signal_after("to end the NOSPACE alarm", rustix::process::Signal::TERM);
    engine.finish().exits(0);
    lab.run(&format!("approve {plan}")).exits(0);
    assert!(put(lab, "/full", b"small") && alarms(lab.json("etcd members edge")).is_empty());

    assert!((0..6).all(|_| put(lab, "/full", &megabyte)) && put(lab, "/full", b"small"));
    lab.etcdctl("lab-01", &format!("compact --physical {}", revision(lab))).exits(0);
    let report = lab.json("etcd members edge");
    let leader = items(&report["members"]).iter().find(|member| member["leader"] == true).unwrap();
    lab.run("etcd defrag edge --yes")
        .exits(0)
        .says(&format!("{}: defragment, unless it leads (it leads", leader["name"].as_str().unwrap()));
    let sizes = |report: &Value| {
        Vec::from_iter(items(&report["members"]).iter().map(|member| member["dbSize"].as_u64().unwrap()))
    };
    assert!(
        sizes(&lab.json("etcd members edge"))
            .iter()
            .zip(sizes(&report))
            .all(|(now, was)| now + (4 << 20) < was),
        "{report}"
    );
}

fn a_bad_backup_stops_nothing(lab: &Built, backup: &str) {
    let file = lab.path(&format!("backups/fleet/{backup}/snapshot.db"));
    // The controllers may be restarting, since they lost their leases while the database was full.
    let servers = || {
        let is_server = |name: String| ["etcd", "kube-apiserver"].contains(&name.trim());
        let all = lab.processes("lab/hosts/").into_iter();
        Vec::from_iter(all.filter(|process| fs::read_to_string(process.join("comm")).is_ok_and(is_server)))
    };
    let (whole, running) = (fs::read(&file).unwrap(), servers());
    assert_eq!(running.len(), 6);
    fs::write(&file, &whole[..whole.len() / 2]).unwrap();
    lab.run(&format!("etcd restore edge {backup} --yes --confirm edge")).exits(3);
    let mut flipped = whole.clone();
    flipped[20_000] ^= 1;
    fs::write(&file, flipped).unwrap();
    lab.run("etcd restore edge --yes --confirm edge").exits(1).says("failed at verify the backup");
    assert_eq!(servers(), running);
    fs::write(&file, whole).unwrap();
}

fn a_lost_quorum_is_recovered_from_the_survivor(lab: &Built) {
    lab.run("etcd recover edge --yes").exits(3).says("has its quorum");
    lab.kubectl("admin", "create configmap after-the-backup", "").exits(0);
    eventually("the survivor to have it", || {
        lab.etcdctl("lab-03", "get /registry/configmaps/default/after-the-backup --keys-only").succeeded()
    });
    // The survivor restarts too, after which it answers nobody.
    FIRST.iter().for_each(|host| drop(lab.run(&format!("lab fail {host}")).exits(0)));
    lab.run("lab recover lab-03").exits(0);
    lab.run("status edge").exits(1).says("quorate etcd recover edge");
    lab.run("etcd recover edge --yes").exits(3).says("lab recover lab-01").says("--abandon lab-02");
    let recover = "etcd recover edge --abandon lab-01,lab-02 --yes --confirm edge";
    a_recovery_is_not_resumed_once_the_quorum_is_back(lab, recover);
    lab.run(recover).exits(0).says("quorate apply edge");
    lab.run("apply edge --yes").exits(0);
    lab.has_members("edge", &["lab-03", "lab-04", "lab-05"]);
    lab.save_kubeconfig("edge");
    lab.kubectl("admin", "get configmap after-the-backup", "").exits(0);
}

fn a_recovery_is_not_resumed_once_the_quorum_is_back(lab: &Built, recover: &str) {
    let switch =
        |verb| FIRST[..2].iter().for_each(|host| drop(lab.run(&format!("lab {verb} {host}")).exits(0)));
    // Without the survivor's database, the recovery fails after etcd is stopped and before anything is replaced.
    let (database, hidden) = (lab.on("lab-03", "var/lib/etcd/member/snap/db"), lab.path("hidden.db"));
    fs::rename(&database, &hidden).unwrap();
    let failed =
        lab.run(&format!("{recover} -o json")).exits(1).says("failed at lab-03: restore the data").json();
    fs::rename(hidden, database).unwrap();
    switch("recover");
    eventually("a quorum", || lab.etcdctl("lab-01", "get none").succeeded());
    lab.run(&format!("resume {} --confirm edge", failed["name"].as_str().unwrap()))
        .says("has its quorum back");
    lab.etcdctl("lab-02", "get none").exits(0);
    switch("fail");
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn with_every_host_wiped_or_the_management_api_lost_the_backup_is_enough() {
    let lab =
        Built::new(Lab::sharing(Load::Heavy), Etcd::V3_4, json!({"roles": {"controlPlane": {"standby": 0}}}));
    let (token, backup) = (keep_a_secret(&lab), back_up(&lab));
    for host in FIRST {
        lab.run(&format!("lab fail {host}")).exits(0);
        ["var/lib/etcd", "etc/kubernetes"]
            .iter()
            .for_each(|folder| fs::remove_dir_all(lab.on(host, folder)).unwrap());
    }
    let all = format!("--abandon {} --yes --confirm edge", FIRST.join(","));
    lab.run(&format!("etcd recover edge {all}"))
        .exits(3)
        .says("no member that answers has its data")
        .says(&backup);
    lab.run(&format!("etcd restore edge {all}")).exits(0).says("cannot raise its revision");
    let others = ["lab-04", "lab-05", "lab-06"];
    lab.has_members("edge", &others);
    still_has_it(&lab, "edge", &token);

    // All that the management API knew of the cluster goes, and its hosts run on.
    lab.manage("annotate quoratecluster edge quorate.dev/allow-deletion=true");
    lab.manage(r#"patch quoratecluster edge --type=merge -p {"metadata":{"finalizers":null}}"#);
    lab.manage("delete quoratecluster,quorateplan,lease --all");
    eventually("the policy to let go", || {
        lab.kubectl("lab/kubeconfig", "delete secrets -l quorate.dev/cluster=edge", "").succeeded()
    });
    for host in others {
        lab.manage(&format!(r#"patch bmh {host} --type=merge -p {{"spec":{{"consumerRef":null}}}}"#));
    }
    let mut file = spec("edge", 3);
    let forgetful = lab.run_file("bootstrap --yes -o json", &file).exits(3).json();
    assert!(column(&forgetful["blockers"], "reason").iter().all(|reason| reason == "foreign-data"));
    file["spec"]["restoreFrom"] = backup.into();
    lab.run_file("bootstrap --yes", &file).exits(3).says("the old cluster is stopped on lab-04");
    lab.run_file("bootstrap --yes --confirm edge", &file).exits(0);
    lab.has_members("edge", &others);
    still_has_it(&lab, "edge", &token);
    // The backup has the lab's component, and this spec does not.
    lab.run("apply edge --yes").exits(0).says("house-rules: removed").says("2 steps");
}

/// Changes a value in a member's database, behind etcd's back.
fn overwrite(lab: &Built, host: &str, old: &str, new: &str) {
    let path = lab.on(host, "var/lib/etcd/member/snap/db");
    let (bytes, file) = (fs::read(&path).unwrap(), fs::OpenOptions::new().write(true).open(path).unwrap());
    for (at, _) in bytes.windows(old.len()).enumerate().filter(|(_, found)| *found == old.as_bytes()) {
        file.write_all_at(new.as_bytes(), at as u64).unwrap();
    }
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn corruption_is_noticed_and_neither_a_restore_nor_a_new_member_is_taken_for_it() {
    let flags = json!({
        "etcd": {"experimental-compact-hash-check-time": "1s"},
        "kube-apiserver": {"etcd-compaction-interval": "0s"},
    });
    let lab = Built::new(Lab::sharing(Load::Heavy), Etcd::V3_5, json!({"extraFlags": flags}));
    let (sound, rotten) = ("as it was written", "as it never was!!");
    assert!(put(&lab, "/probe", sound.as_bytes()));
    back_up(&lab);
    lab.run("etcd restore edge --yes --confirm edge").exits(0);
    lab.run("replace edge lab-03 --with lab-03 --yes").exits(0);

    let logs = || FIRST.map(|host| fs::read_to_string(lab.on(host, "var/log/etcd.log")).unwrap()).concat();
    let alarms = || lab.etcdctl("lab-01", "alarm list").exits(0).stdout;
    let compact = || lab.etcdctl("lab-01", &format!("compact --physical {}", revision(&lab)));
    eventually("the members to be compared", || {
        compact();
        logs().contains("successfully checked hash on whole cluster").then_some(()).ok_or_else(alarms)
    });
    assert_eq!(alarms(), "");

    // Members are compared only at one compaction, and a defragmentation puts the last one on lab-03's disk.
    assert!(put(&lab, "/later", b"than the compaction"));
    for command in ["get /later", "defrag"] {
        lab.etcdctl("lab-03", command).exits(0);
    }
    lab.run("lab fail lab-03").exits(0);
    overwrite(&lab, "lab-03", sound, rotten);
    lab.run("lab recover lab-03").exits(0);
    eventually("a refusal to start", || {
        logs().contains("found data inconsistency with peers").then_some(()).ok_or_else(|| {
            Vec::from_iter(
                logs()
                    .lines()
                    .filter(|line| line.contains("hash") || line.contains("corruption"))
                    .rev()
                    .take(12),
            )
            .join("\n")
        })
    });
    overwrite(&lab, "lab-03", rotten, sound);
    lab.await_healthy("edge");

    eventually("the alarm", || {
        if alarms().contains("CORRUPT") {
            return Ok(());
        }
        overwrite(&lab, "lab-03", sound, rotten);
        // The alarm may come in between, and then nothing is served.
        let now = lab.etcdctl("lab-01", "get none -w json").succeeded()?.json();
        Err(lab.etcdctl("lab-01", &format!("compact --physical {}", now["header"]["revision"])).stderr)
    });
    println!("{}", alarms());
    lab.run("doctor edge").exits(1).says("CORRUPT");
}
