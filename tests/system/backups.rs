//! Backups to a folder and to a real S3 server, and the policy on emergency approvals.

mod founding;
mod keys;

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::fetched::{newer_etcd, s3_server};
use crate::support::runbook::Runbook;
use crate::support::{Background, Lab, Load, Output, Turn, column, eventually, items, spec};

const KEY: &str = "s3-hunter2-secret";
const PARTS: [&str; 4] = ["s3", "filer", "master", "volume"];
const SEALED: &str = "--backup-passphrase-file passphrase";

fn http(address: &str, request: &str) -> Result<String, String> {
    let (mut stream, mut reply) =
        (TcpStream::connect(address).map_err(|error| error.to_string())?, String::new());
    write!(stream, "{request} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
        .unwrap();
    stream.read_to_string(&mut reply).unwrap();
    if reply.starts_with("HTTP/1.1 2") { Ok(reply) } else { Err(reply) }
}

/// SeaweedFS on loopback.
struct S3 {
    endpoint: String,
    filer: String,
    ports: [u16; 8],
    _server: Background,
    _folder: tempfile::TempDir,
}

impl S3 {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let login = json!({"accessKey": "quorate", "secretKey": KEY});
        let config =
            json!({"identities": [{"name": "quorate", "credentials": [login], "actions": ["Admin"]}]});
        fs::write(folder.path().join("s3.json"), config.to_string()).unwrap();
        let ports = [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = ports.map(|listener| listener.local_addr().unwrap().port());
        let mut weed = Command::new(s3_server().join("weed"));
        let flags = "server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none -dir=. \
            -master.volumeSizeLimitMB=100 -volume.max=100 -filer -filer.localSocket=filer.sock \
            -s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock";
        weed.env_clear().current_dir(folder.path()).args(flags.split(' '));
        for (part, ports) in PARTS.iter().zip(ports.chunks(2)) {
            weed.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
        }
        let [endpoint, filer] = [0, 2].map(|index| format!("127.0.0.1:{}", ports[index]));
        Self { endpoint, filer, ports, _server: Background::start(weed, ""), _folder: folder }
    }

    fn make_bucket(&self) {
        eventually("a bucket", || http(&self.filer, "POST /buckets/etcd/"));
        eventually("the S3 server", || http(&self.endpoint, "GET /healthz"));
    }

    fn run(&self, lab: &Lab, arguments: &str, key: &str) -> Output {
        let mut command = lab.command(arguments);
        command.env("AWS_ENDPOINT_URL_S3", format!("http://{}", self.endpoint)).env("NO_PROXY", "127.0.0.1");
        command
            .env("AWS_ACCESS_KEY_ID", "quorate")
            .env("AWS_SECRET_ACCESS_KEY", key)
            .env("AWS_SESSION_TOKEN", "");
        let output = Output::of(command, "");
        assert!(!format!("{output:?}").contains(KEY));
        output
    }
}

impl Drop for S3 {
    /// No flag moves these sockets into the server's own folder.
    fn drop(&mut self) {
        for (part, ports) in PARTS.iter().zip(self.ports.chunks(2)) {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{}.sock", ports[1]));
        }
    }
}

fn snapshot_status(file: &Path) -> Value {
    let mut status = Command::new(newer_etcd().join("etcdutl"));
    status.env_clear().args(["snapshot", "status", "--write-out=json"]).arg(file);
    Output::of(status, "").exits(0).json()
}

fn place(taken: &Value) -> PathBuf {
    taken["backup"]["place"].as_str().unwrap().into()
}

#[test]
#[ignore = "it takes minutes: add `-- --ignored`"]
fn backups_are_taken_verified_scheduled_and_listed_without_the_api() {
    let lab = Lab::home(Some(Turn::take(Load::Heavy)));
    let s3 = S3::start();
    lab.run("lab up").exits(0);
    lab.run("etcd backup edge --yes").exits(3).says("is not built");
    let mut file = spec("edge", 1);
    file["spec"]["backups"] = json!({"every": "1s", "keep": 2});
    lab.run_file("bootstrap --yes", &file).exits(0);
    lab.run("status edge").says("last backup: none");
    // More than one part of an upload. In base64, "c2Vj" is "sec".
    let put = |_| lab.etcd("kv/put", json!({"key": "Ymln", "value": "c2Vj".repeat(330_000)})).unwrap();
    let revision: i64 =
        (0..10).map(put).collect::<Vec<_>>()[9]["header"]["revision"].as_str().unwrap().parse().unwrap();

    lab.run("etcd backup edge --yes --read-only").exits(3).says("read-only");
    assert!(!lab.path("backups").exists());
    let plain = place(&lab.json("etcd backup edge --yes"));
    assert!(plain.starts_with(lab.path("backups/fleet")));
    let modes = ["", "snapshot.db", "keys.json", "backup.json"]
        .map(|name| plain.join(name).metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600, 0o600, 0o600]);
    let listed = &lab.json("etcd backups edge --verify")["backups"][0];
    assert!(listed["verified"] == true && listed["revision"].as_i64().unwrap() >= revision, "{listed}");
    assert_eq!(lab.json("status edge")["lastBackup"]["name"], listed["name"]);

    fs::write(lab.path("passphrase"), "correct horse battery\n").unwrap();
    fs::write(lab.path("other"), "incorrect horse battery\n").unwrap();
    // A path in a plan is never opened: the engine that runs it must have been given the same one.
    let queued = lab.propose(&format!("etcd backup edge --to vault {SEALED}"));
    lab.run(&format!("approve {queued} {SEALED}")).exits(3).says("not this engine's store");
    lab.run(&format!("resume {queued} --backups vault")).exits(3).says("has no passphrase");
    let sealed = place(&lab.json(&format!("resume {queued} --backups vault {SEALED}")));
    for name in ["snapshot.db.enc", "keys.json.enc"] {
        let text = String::from_utf8_lossy(&fs::read(sealed.join(name)).unwrap()).into_owned();
        assert!(!text.contains("secsecsec") && !text.contains("PRIVATE KEY"));
    }
    let verify = "etcd backups --verify --backups vault";
    lab.run(&format!("{verify} {SEALED}")).exits(0).says("verified,encrypted");
    lab.run(&format!("{verify} --backup-passphrase-file other")).exits(1).says("does not open with this");

    assert!(snapshot_status(&plain.join("snapshot.db"))["revision"].as_i64().unwrap() >= revision);
    s3.make_bucket();
    let in_the_clear = "etcd backup edge --yes --to s3://etcd/by/hand";
    s3.run(&lab, in_the_clear, KEY).exits(3).says("unencrypted");
    let take = &format!("{in_the_clear} {SEALED}");
    s3.run(&lab, take, "").exits(1).says("has no login");
    s3.run(&lab, take, "wrong").exits(1).says("SignatureDoesNotMatch");
    s3.run(&lab, take, KEY).exits(0).says("is in s3://etcd/by/hand/fleet/edge-");
    file["spec"]["backups"]["allowUnencrypted"] = true.into();
    lab.run_file("apply --yes", &file).exits(0);
    s3.run(&lab, in_the_clear, KEY).exits(0).says("is in s3://etcd/by/hand/fleet/edge-");
    file["spec"]["backups"]["allowUnencrypted"] = false.into();
    let listed_in_s3 = format!("etcd backups --verify --backups s3://etcd/by/hand -o json {SEALED}");
    let mut in_s3 = items(&s3.run(&lab, &listed_in_s3, KEY).exits(0).json()["backups"]).to_vec();
    in_s3.retain(|backup| backup["place"].as_str().unwrap().starts_with("s3://"));
    assert_eq!(Vec::from_iter(in_s3.iter().map(|backup| &backup["encrypted"])), [true, false]);
    s3.run(&lab, "etcd backups --backups s3://absent", KEY).exits(1).says("the list is incomplete");
    let endpoint = format!("http://{}", s3.endpoint);
    file["spec"]["backups"]["s3"] = json!({"bucket": "etcd", "endpoint": endpoint, "credentials": "s3"});
    lab.manage(&format!(
            "create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=quorate --from-literal=AWS_SECRET_ACCESS_KEY={KEY}"
        ));
    (file["spec"]["backups"]["encrypt"], file["spec"]["approvals"]) = (true.into(), 2.into());
    let change = lab.run_file("apply --yes -o json", &file).exits(4).json();
    let second = lab.as_user("second", Some("quorate-operator"));
    lab.run(&format!("approve {} {second}", change["name"].as_str().unwrap())).exits(0);
    lab.run("etcd backup edge --yes").exits(3).says("must be encrypted");
    let asked = lab.json(&format!("etcd backup edge --yes {SEALED}"))["backup"]["name"].clone();
    schedule_fails_then_keeps_two(&lab, asked.as_str().unwrap());

    lab.run("lab fail lab-01").exits(0);
    lab.run(&format!("etcd backup edge --yes {SEALED}")).exits(1).says("quorate etcd recover edge");
    lab.run("lab stop").exits(0);
    let printed = lab.run(&format!("etcd backups --spec {}", listed["name"].as_str().unwrap())).exits(0);
    printed.says("kind: QuorateCluster").says("restoreFrom: edge-");
    lab.run("etcd backups --spec absent --backups vault").exits(3).says("there is no backup absent");
    let mut bytes = fs::read(plain.join("snapshot.db")).unwrap();
    bytes[5_000_000] ^= 1;
    fs::write(plain.join("snapshot.db"), bytes).unwrap();
    fs::File::options().write(true).open(sealed.join("snapshot.db.enc")).unwrap().set_len(4096).unwrap();
    lab.run(&format!("{verify} {SEALED}"))
        .exits(1)
        .says("does not match its checksum")
        .says("has 4096 bytes");
}

fn schedule_fails_then_keeps_two(lab: &Lab, asked: &str) {
    let run =
        format!("run --listen 127.0.0.1:0 {}", lab.as_account("quorate-engine", Some("quorate-engine")));
    let mut engine = lab.start(&run, "");
    let mut book = Runbook::open("Failing backups", |command| lab.run(command));
    engine.says(book.says("the scheduled backup failed"));
    eventually("the failure in the status", || {
        let status = lab.run("status edge").stdout;
        (status.contains("FAILED") && status.contains("has no passphrase")).then_some(()).ok_or(status)
    });
    book.run("quorate doctor NAME", &[], "").exits(1).says("has no passphrase");
    book.run("quorate etcd backup NAME", &[], &format!("--yes {SEALED}")).exits(0);
    book.was_followed();
    engine.signal(Signal::TERM);
    engine.finish().exits(0);

    let mut engine = lab.start(&format!("{run} {SEALED}"), "");
    let first = engine.says("backed up to ");
    assert_eq!(engine.says("fleet/edge: deleted "), format!("{first}, to keep 2"));
    let metrics = http(&engine.says("/metrics are on http://"), "GET /metrics").unwrap();
    let labels = r#"{namespace="fleet",cluster="edge"}"#;
    assert!(metrics.contains(&format!("quorate_cluster_last_backup_timestamp_seconds{labels} ")));
    assert!(metrics.contains(&format!("quorate_cluster_backup_failing{labels} 0")));
    let kept = eventually("two scheduled backups", || {
        let all = lab.json("etcd backups edge")["backups"].clone();
        let scheduled = items(&all).iter().filter(|found| found["occasion"] == "scheduled").count();
        if scheduled == 2 { Ok(all) } else { Err(all.to_string()) }
    });
    engine.signal(Signal::TERM);
    engine.finish().exits(0);
    assert!(
        column(&kept, "name").iter().any(|name| name == asked) && !column(&kept, "place").contains(&first)
    );
    lab.run(&format!("etcd backups edge --verify {SEALED}")).exits(0);
}

#[test]
fn only_a_holder_of_the_role_marks_their_own_approval_of_an_urgent_repair() {
    let lab = Lab::sharing(Load::Light);
    let (ann, bob) =
        (lab.as_user("ann", Some("quorate-emergency")), lab.as_user("bob", Some("quorate-approver")));
    lab.as_user("cat", Some("quorate-emergency"));
    let ordinary = lab.propose("schedule edge");
    lab.run(&format!("approve {ordinary} --emergency asleep {bob}"))
        .exits(3)
        .says("the role quorate-emergency");
    lab.run(&format!("approve {ordinary} --emergency asleep {ann}")).exits(3).says("is not urgent");
    lab.run(&format!("approve {ordinary} --emergency= {ann}")).exits(2).says("needs a reason");

    let stored = lab.manage(&format!("get quorateplan {ordinary} -o json")).json();
    let kinds = [
        ("dead", "replace", true),
        ("full", "repair", true),
        ("calm", "replace", false),
        ("odd", "destroy", true),
    ];
    lab.create(kinds.into_iter().chain([("forged", "schedule", true)]).map(|(name, intent, urgent)| {
        let mut plan = stored.clone();
        plan["metadata"] = json!({"name": name, "labels": stored["metadata"]["labels"]});
        (plan["spec"]["intent"], plan["spec"]["urgent"]) = (intent.into(), urgent.into());
        plan
    }));
    lab.run(&format!("approve forged --emergency asleep {ann}")).exits(3).says("cannot be trusted");
    let patch = |who: &str, plan: &str, spec: Value| {
        let command = format!("patch quorateplan {plan} --type=merge --patch-file=/dev/stdin");
        lab.kubectl(who, &command, &json!({"spec": spec}).to_string())
    };
    let approve = |who: &str, plan: &str, approvals: &[(&str, Option<&str>)]| {
        let each = approvals.iter().map(|(user, reason)| {
            let mut approval =
                json!({"user": user, "at": "2026-01-01T00:00:00Z", "digest": stored["spec"]["digest"]});
            reason.iter().for_each(|reason| approval["emergency"] = json!(reason));
            approval
        });
        patch(who, plan, json!({"approvals": each.collect::<Vec<_>>()}))
    };
    eventually("the policy to take effect", || {
        let probe = lab.kubectl("ann", "label quorateplan dead quorate.dev/cluster- --dry-run=server", "");
        probe.stderr.contains("must name its cluster").then_some(()).ok_or(probe.stderr)
    });
    let why = Some("asleep");
    patch("ann", "calm", json!({"urgent": true})).exits(1).says("cannot be changed");
    approve("ann", "calm", &[("ann", why)]).exits(1).says("only for an urgent");
    approve("ann", "odd", &[("ann", why)]).exits(1).says("only for an urgent");
    approve("ann", "full", &[("ann", Some(" \t"))]).exits(1).says("needs a reason");
    approve("bob", "full", &[("bob", why)]).exits(1).says("takes the role");
    approve("ann", "full", &[("ann", why)]).exits(0);
    // An earlier mark is no obstacle to someone without the role.
    approve("bob", "full", &[("ann", why), ("bob", None)]).exits(0);
    approve("bob", "full", &[("ann", why), ("bob", why)]).exits(1).says("takes the role");

    approve("ann", "dead", &[("ann", None)]).exits(0);
    approve("cat", "dead", &[("ann", why)]).exits(1).says("only your own");
    approve("ann", "dead", &[("ann", why)]).exits(0);
    for (who, reason) in [("cat", None), ("cat", Some("other")), ("ann", None), ("ann", Some("other"))] {
        approve(who, "dead", &[("ann", reason)]).exits(1).says("is final");
    }
}
