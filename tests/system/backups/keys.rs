//! Where a cluster's keys may be, and that it is backed up without being asked.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{SEALED, place, snapshot_status};
use crate::support::runbook::quoted;
use crate::support::{Lab, Load, column, items, spec};

const SERVE: &str = "run --listen 127.0.0.1:0";

fn with_backups(backups: Value) -> Value {
    let mut file = spec("edge", 1);
    file["spec"]["backups"] = backups;
    file
}

/// The arguments of the command that the doctor advises for backups.
fn advised(lab: &Lab, problem: &str) -> String {
    let findings = lab.run("doctor edge -o json").exits(1).json()["findings"].take();
    let found = items(&findings).iter().find(|finding| finding["check"] == "backups").unwrap();
    assert!(found["detail"].as_str().unwrap().contains(problem), "{found}");
    format!("{} --yes", quoted(found["remedy"].as_str().unwrap(), "quorate"))
}

#[test]
fn a_spec_that_names_s3_must_ask_for_encryption_or_do_without_by_name() {
    let lab = Lab::sharing(Load::Light);
    let s3 = json!({"bucket": "etcd", "endpoint": "http://127.0.0.1:1", "credentials": "s3"});
    for backups in [json!({"s3": s3}), json!({"s3": s3, "encrypt": false, "every": "never"})] {
        let plan = lab.run_file("schedule --yes -o json", &with_backups(backups)).exits(3).json();
        assert_eq!(column(&plan["blockers"], "reason"), ["backup-settings"]);
    }
    for field in ["encrypt", "allowUnencrypted"] {
        lab.run_file("schedule --yes", &with_backups(json!({"s3": s3, field: true}))).exits(0);
        let stored = lab.manage("get quoratecluster edge -o json").json();
        assert_eq!(stored["spec"]["backups"], json!({"s3": s3, field: true}));
    }
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn a_cluster_is_backed_up_unasked_and_its_keys_go_nowhere_else() {
    let lab = Lab::sharing(Load::Heavy);
    lab.run_file("bootstrap --yes", &spec("edge", 1)).exits(0);
    the_doctor_wants_a_backup_and_an_engine_takes_one(&lab);
    a_schedule_that_cannot_encrypt_stays_at_home(&lab);
    a_tunnels_kubeconfig_goes_however_it_ends(&lab);
    destroy_leaves_the_data_on_the_host_and_its_key_in_the_api(&lab);
}

fn the_doctor_wants_a_backup_and_an_engine_takes_one(lab: &Lab) {
    let taken = place(&lab.json(&advised(lab, "there is no backup")));
    lab.run("doctor edge").exits(0).says("✓ backups");
    fs::remove_dir_all(taken).unwrap();
    lab.run(&advised(lab, "is no longer in")).exits(0);

    let age = r#"{"status":{"lastBackup":{"takenAt":"2020-01-01T00:00:00Z"}}}"#;
    lab.manage(&format!("patch quoratecluster edge --subresource=status --type=merge -p {age}"));
    advised(lab, " old");
    let mut engine = lab.start(SERVE, "");
    engine.signal_after("backed up to ", Signal::TERM);
    engine.finish().exits(0);
    lab.run("doctor edge").exits(0).says("✓ backups");
}

fn a_schedule_that_cannot_encrypt_stays_at_home(lab: &Lab) {
    let store = TcpListener::bind("127.0.0.1:0").unwrap();
    store.set_nonblocking(true).unwrap();
    let endpoint = format!("http://{}", store.local_addr().unwrap());
    let backups = json!({"every": "1h", "s3": {"bucket": "etcd", "endpoint": endpoint, "credentials": "s3"}});
    lab.manage(
        "create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=a --from-literal=AWS_SECRET_ACCESS_KEY=b",
    );
    // As 0.1.0 applied it.
    let status = json!({"status": {"applied": {"spec": {"backups": backups}}, "lastBackup": null}});
    lab.manage(&format!("patch quoratecluster edge --subresource=status --type=merge -p {status}"));
    lab.manage(&format!(
        "patch quoratecluster edge --type=merge -p {}",
        json!({"spec": {"backups": backups}})
    ));

    let withheld = "not in s3://etcd";
    let mut engine = lab.start(SERVE, "");
    assert!(engine.says("backed up to ").starts_with(lab.path("backups").to_str().unwrap()));
    engine.signal_after(withheld, Signal::TERM);
    engine.finish().exits(0);
    lab.run("status edge").says(withheld);
    advised(lab, withheld);
    assert!(place(&lab.json("etcd backup edge --yes")).starts_with(lab.path("backups")));
    lab.run("etcd backup edge --yes --to s3://etcd").exits(3).says("unencrypted");

    let mut changed = with_backups(backups);
    changed["spec"]["extraFlags"] = json!({"etcd": {"snapshot-count": "20000"}});
    lab.run_file("apply --yes", &changed).exits(0).says(withheld);
    assert_eq!(lab.json("status edge")["lastBackup"]["occasion"], "before-change");
    changed["spec"]["backups"]["s3"]["bucket"] = "other".into();
    lab.run_file("apply --yes", &changed).exits(3).says("backups.encrypt");
    assert_eq!(store.accept().unwrap_err().kind(), ErrorKind::WouldBlock);

    // An engine that can encrypt does not wait for the hour to pass.
    drop(store);
    fs::write(lab.path("passphrase"), "correct horse battery\n").unwrap();
    let mut engine = lab.start(&format!("{SERVE} {SEALED}"), "");
    engine.signal_after("to s3://etcd met an error", Signal::TERM);
    engine.finish().exits(0);
}

fn a_tunnels_kubeconfig_goes_however_it_ends(lab: &Lab) {
    let kubeconfigs = || fs::read_dir(lab.path("tunnels")).unwrap().count();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let mut tunnel = lab.start("tunnel edge --port 0", "");
        tunnel.says("--kubeconfig");
        lab.run("plans").exits(0);
        assert_eq!(kubeconfigs(), 1);
        tunnel.signal(signal);
        tunnel.finish();
        if signal == Signal::KILL {
            lab.run("plans").exits(0);
        }
        assert_eq!(kubeconfigs(), 0, "{signal:?}");
    }
}

fn destroy_leaves_the_data_on_the_host_and_its_key_in_the_api(lab: &Lab) {
    let host = lab.path("lab/hosts/lab-01");
    let in_use = fs::read_to_string(host.join("etc/kubernetes/encryption.yaml")).unwrap();
    lab.run("destroy edge --yes --confirm edge").exits(0);

    let secrets = lab.manage("get secrets -l quorate.dev/destroyed=edge -o json").json();
    let key = items(&secrets["items"]).iter().find_map(|secret| secret["data"]["encryption.key"].as_str());
    let key = String::from_utf8(BASE64_STANDARD.decode(key.unwrap()).unwrap()).unwrap();
    assert!(key.len() > 40 && in_use.contains(&key));
    let left = Vec::from_iter(lab.files().into_iter().filter(|path| path.starts_with(&host)));
    for path in &left {
        let text = String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned();
        assert!(["PRIVATE KEY", "client-key-data", &key].iter().all(|part| !text.contains(part)), "{path:?}");
    }
    let data = left.iter().find(|path| path.ends_with("etcd/member/snap/db")).unwrap();
    assert!(snapshot_status(data)["totalKey"].as_u64().unwrap() > 100);
}
