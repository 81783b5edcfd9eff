//! The functions in `assets/host`, run by `sh` on temporary files.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use crate::drivers::files;
use crate::drivers::machine::scripts::{CHANGE, LOOK, OLD_EPOCH, PRELUDE, RESET, ROLL};
use crate::hostconf::host_report::Report;
use crate::model::program::Program;

#[test]
fn a_write_that_finds_no_room_fails_and_leaves_the_old_file() {
    for calls in [r#"put "$1" new && commit"#, r#"put "$1" new; commit"#, r#"publish "$1" new"#] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("marker");
        fs::write(&file, "old").unwrap();
        // No file may grow, and the signal for trying is ignored.
        let script = format!("{PRELUDE}\n{LOOK}\n{CHANGE}\ntrap '' XFSZ; ulimit -f 0\n{calls}\necho went on");
        let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(&file).output().unwrap();
        assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(1), &b""[..]), "{calls}");
        assert!(String::from_utf8_lossy(&ran.stderr).contains("is the disk full?"));
        assert_eq!(fs::read_to_string(file).unwrap(), "old");
    }
}

#[test]
fn a_key_that_was_put_and_not_committed_goes_however_the_script_ends() {
    for ending in ["false", "exit 75", "kill -HUP $$", "kill -TERM $$", "kill -PIPE $$"] {
        let folder = tempfile::tempdir().unwrap();
        let calls = r#"temporary=$(mktemp -d "$1/XXXXXX"); put "$1/ca.key" secret; ls -A "$1" | wc -l"#;
        let script = format!("{PRELUDE}\n{LOOK}\n{CHANGE}\n{calls}\n{ending}\ncommit");
        // A shell cannot trap a signal that it inherits as ignored, as under nohup.
        let shell = ["--default-signal", "sh", "-c", &script, "sh"];
        let ran = Command::new("env").args(shell).arg(folder.path()).output().unwrap();
        let code = if ending == "exit 75" { OLD_EPOCH } else { 1 };
        assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(code), &b"2\n"[..]), "{ending}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0, "{ending}");
    }
}

#[test]
fn a_kubelet_with_folders_of_its_own_loses_its_secrets_and_nothing_else() {
    let host = tempfile::tempdir().unwrap();
    let secrets = ["data/pods/1/volumes/token", "my certs/kubelet-client-2026.pem", "my certs/kubelet.key"];
    let others = ["data/photos/cat", "my certs/web.key"];
    for path in secrets.iter().chain(&others) {
        files::write(&host.path().join(path), b"x").unwrap();
    }
    let flags = [("root-dir", "data"), ("cert-dir", "my certs")]
        .map(|(flag, folder)| format!("--{flag}={}", host.path().join(folder).display()));
    let record = serde_json::json!({"program": "kubelet", "arguments": flags});
    fs::write(host.path().join("record"), record.to_string()).unwrap();
    // The second note is that of a reset that is tried again.
    let script = format!(
        r#"{PRELUDE}
        {LOOK}
        {CHANGE}
        {RESET}
        originals=$1/originals
        note_kubelet_folders "$1/record"; rm "$1/record"; note_kubelet_folders "$1/record"
        erase_kubelet_folders"#
    );
    let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(host.path()).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
    let exists = |path: &str| host.path().join(path).exists();
    assert_eq!((secrets.map(exists), others.map(exists)), ([false; 3], [true; 2]));
}

/// What the file holds after `change` and a rollback on a full disk, and what systemd was told.
fn put_back_after(change: &str) -> (String, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("unit"), "old").unwrap();
    let script = format!(
        r#"{PRELUDE}
        {LOOK}
        {CHANGE}
        {ROLL}
        cd "$1"; rolling=$PWD/rolling; systemctl() {{ printf '%s ' "$1"; }}
        keep etcd "$PWD/unit"; {change}
        trap '' XFSZ; ulimit -f 0
        put_back etcd quorate-etcd.service"#
    );
    let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(folder.path()).output().unwrap();
    assert!(ran.status.success() && !folder.path().join("rolling/etcd").exists(), "{ran:?}");
    (fs::read_to_string(folder.path().join("unit")).unwrap(), String::from_utf8(ran.stdout).unwrap())
}

#[test]
fn a_put_back_needs_no_room_and_stops_only_what_was_changed() {
    for (change, told) in [
        ("echo new >unit", "stop daemon-reload start "),
        ("rm unit", "stop daemon-reload start "),
        (":", "daemon-reload start "),
        // The swap found no room to keep anything, and a rollback was cut off before the start.
        ("rm rolling/etcd/*", "daemon-reload start "),
        ("ln -f rolling/etcd/* unit", "daemon-reload start "),
    ] {
        assert_eq!(put_back_after(change), ("old".into(), told.into()), "{change}");
    }
}

#[test]
fn an_empty_record_changes_nothing_that_is_said_of_another_service() {
    let records = tempfile::tempdir().unwrap();
    let etcd = r#"{"program": "etcd", "executable": "e", "arguments": []}"#;
    fs::write(records.path().join("quorate-etcd.service"), etcd).unwrap();
    fs::write(records.path().join("quorate-kubelet.service"), "").unwrap();
    let script = format!(
        r#"{PRELUDE}
        {LOOK}
        systemctl() {{ printf 'Id=quorate-etcd.service\nActiveState=inactive\n\nId=quorate-kubelet.service\nActiveState=active'; }}
        echo listens 00000000:280A
        service_states "$1""#
    );
    let ran = Command::new("sh").args(["-c", &script, "sh"]).arg(records.path()).output().unwrap();
    let facts = Report(&String::from_utf8(ran.stdout).unwrap()).facts([192, 0, 2, 1].into());
    assert!(!facts.services[&Program::Etcd].running);
    assert_eq!((facts.unrecorded, facts.taken_ports), (vec![Program::Kubelet], vec![]));
}

#[test]
fn a_port_that_opens_or_closes_while_services_are_read_is_left_out() {
    let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
    let (lasting, closing) = (listen(), listen());
    let script = format!("{PRELUDE}\n{LOOK}\nhold() {{ echo; read -r _; }}\nlisteners_through hold");
    let mut shell = Command::new("sh")
        .args(["-c", &script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    shell.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let opening = listen();
    let addresses = [&lasting, &closing, &opening].map(|socket| socket.local_addr().unwrap());
    drop(closing);
    // Another test's child has a copy until it has started.
    while TcpStream::connect(addresses[1]).is_ok() {}
    shell.stdin.take().unwrap().write_all(b"\n").unwrap();
    let report = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
    let listed = Vec::from_iter(Report(&report).listeners());
    assert_eq!(addresses.map(|address| listed.contains(&address)), [true, false, false]);
}
