//! One lab host, asked directly. It runs the scripts of a real host, and they must stay inside its folder.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::drivers::artifacts::Artifact;
use crate::drivers::files;
use crate::drivers::machine::agent::{self, Outage, Refusal, Request};
use crate::drivers::machine::scripts::{self, lab_library};
use crate::drivers::machine::{Change, HostFile, Staging, Swap};
use crate::drivers::pki::{Holder, Keys, LEAF_LIFE};
use crate::model::host::installed::{Installed, credential_paths};
use crate::model::host::machine::{ETCD_DATA_DIR, ETCD_MARKER, Facts, Service, Volume};
use crate::model::ids::{Digest, Epoch, Uid};
use crate::model::program::{Pin, Program};
use crate::parse::certificate;

/// All that the scripts may run.
const TOOLS: &str = "awk base64 basename cat cmp cp date dd find flock head ln mkdir mktemp mv readlink rm sed \
    sha256sum shred sync tail tr";

struct Host {
    parent: tempfile::TempDir,
    root: PathBuf,
}

impl Host {
    fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        let root = parent.path().join("a host's * 100% $HOME");
        files::write(&root.join("host.json"), b"{}").unwrap();
        Self { parent, root }
    }

    /// From now on the built binary serves the requests, with only [`TOOLS`] on its `PATH`.
    fn limit_tools(&self) {
        let tools = self.parent.path().join("tools");
        fs::create_dir(&tools).unwrap();
        for tool in TOOLS.split(' ') {
            let found = ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(tool));
            symlink(found.iter().find(|path| path.exists()).unwrap(), tools.join(tool)).unwrap();
        }
    }

    fn ask_at(&self, root: &Path, request: Request) -> Result<Value, Refusal> {
        let address = std::net::IpAddr::from([127, 201, 7, 1]);
        let tools = self.parent.path().join("tools");
        if !tools.exists() {
            return agent::serve(root, address, request);
        }
        let mut command = agent::own_command(agent::COMMAND, root);
        command.env("PATH", tools);
        serde_json::from_slice(&run(command, &json!([address, request]).to_string()).stdout).unwrap()
    }

    fn ask(&self, request: Request) -> Result<Value, Refusal> {
        self.ask_at(&self.root, request)
    }

    fn get<T: DeserializeOwned>(&self, request: Request) -> T {
        serde_json::from_value(self.ask(request).unwrap()).unwrap()
    }

    fn change(&self, epoch: u32, change: Change) -> Result<Value, Refusal> {
        self.ask(Request::Change { owner: "fleet/edge".into(), epoch: Epoch(epoch), change })
    }

    fn put(&self, epoch: u32, path: &str, text: &str) -> Result<Value, Refusal> {
        self.change(epoch, Change::PutFiles(vec![HostFile::new(path, text)]))
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Installs a shell script as this binary, and gives its path on the host.
    fn install(&self, program: Program, script: &str) -> String {
        let (path, script) = (self.parent.path().join("binary"), format!("#!/bin/sh\n{script}\n"));
        fs::write(&path, &script).unwrap();
        let pin = Pin { version: program.default_version(), sha256: Digest::of(script.as_bytes()) };
        self.change(1, Change::Install(Artifact { program, pin, path, cached: false })).unwrap();
        crate::model::host::machine::program_path(program, &pin)
    }

    fn service(&self, argument: &str) -> Service {
        let executable =
            self.root.join(self.install(Program::Etcd, "exec /bin/sleep 600")).display().to_string();
        Service {
            program: Program::Etcd,
            executable,
            arguments: vec![argument.into()],
            requires: None,
            version: None,
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.ask(Request::PowerOff(Outage::Failed));
    }
}

fn run(mut command: Command, input: &str) -> Output {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may end before it has read everything.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap()
}

fn walk(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    files::entries(path).unwrap().iter().flat_map(|entry| walk(entry)).collect()
}

fn reset(owner: &str, stays: bool) -> Change {
    Change::Reset { owner: Uid(owner.into()), stays }
}

#[track_caller]
fn fails(reply: Result<Value, Refusal>, text: &str) {
    assert!(matches!(&reply, Err(Refusal::Failed(why)) if why.contains(text)), "{reply:?}");
}

#[test]
fn its_functions_name_no_path_outside_its_folder() {
    let library = lab_library();
    let code = Vec::from_iter(library.lines().filter(|line| !line.trim_start().starts_with('#'))).join("\n");
    // An absolute path is a slash that starts a word and has a letter after it.
    let words =
        code.split([' ', '\n', '=', '<', '>', '(', ':', ';']).map(|word| word.trim_matches(['"', '\'', ')']));
    let absolute =
        words.filter(|word| word.strip_prefix('/').is_some_and(|rest| rest.starts_with(char::is_lowercase)));
    // The others are in messages, output and awk's patterns.
    let expected = [
        "/client-certificate-data",
        "/client-certificate-data\"?",
        "/dev/null",
        "/var/lib/quorate/joined",
        "/var/lib/quorate/lock",
    ];
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(absolute)), expected);
    assert_eq!(code.matches(" /var/lib/").count(), 2);
    assert_eq!(Vec::from_iter(code.lines().filter(|line| line.contains("root="))), ["readonly root=."]);
    // These would run the machine's own `systemctl` in spite of the function of that name.
    for runner in ["timeout", "xargs", "env ", "command systemctl", "exec systemctl"] {
        assert!(!code.contains(runner), "{runner}");
    }
}

#[test]
fn it_refuses_a_missing_folder_a_path_that_leads_out_and_a_change_to_the_system() {
    let host = Host::new();
    let before = walk(host.parent.path());
    let raise = || Request::Change { owner: String::new(), epoch: Epoch(1), change: Change::RaiseFence };
    fails(host.ask_at(Path::new("."), raise()), "absolute path");
    fails(host.ask_at(&host.parent.path().join("gone"), raise()), "No such file");
    for folder in [None, Some("")] {
        let mut shell = Command::new("sh");
        shell.current_dir(&host.root).envs(folder.map(|folder| ("host_folder", folder)));
        let refused = run(shell, &(lab_library() + "echo went on"));
        assert!(!refused.status.success() && refused.stdout.is_empty());
        assert!(String::from_utf8_lossy(&refused.stderr).contains("host_folder"));
    }
    assert_eq!(walk(host.parent.path()), before);

    let other = host.parent.path().join("other");
    files::write(&other.join("key"), b"the user's").unwrap();
    fails(host.ask_at(&other, raise()), "is not the folder of a lab host");
    for path in ["../other/key", "etc/a b", "etc/*"] {
        fails(host.put(1, path, "x"), "not a plain path");
        fails(host.change(1, Change::RemoveBuilds(vec![path.into()])), "not a plain path");
    }
    fails(host.change(1, Change::Claim(Uid("ours".into()))), "no operating system");

    fs::create_dir(host.root.join("etc")).unwrap();
    symlink(&other, host.root.join("etc/kubernetes")).unwrap();
    fails(host.change(1, reset("ours", false)), "symbolic links");
    assert_eq!(fs::read(other.join("key")).unwrap(), b"the user's");
}

#[test]
fn it_is_built_rolled_back_restored_and_reset_with_only_the_listed_tools() {
    let host = Host::new();
    host.limit_tools();
    let (program, key) = (Program::Etcd, "etc/kubernetes/pki/etcd/peer.key");
    let marker = |incarnation: u32| {
        json!({"member": "a/a", "clusterUid": "ours", "incarnation": incarnation}).to_string()
    };
    for (path, text) in [(key, "old"), (ETCD_MARKER, &marker(1)), ("var/lib/etcd/member/snap/db", "first")] {
        host.put(1, path, text).unwrap();
    }
    host.change(1, Change::EnsureService(host.service("old"))).unwrap();
    let state = || {
        let facts: Facts = host.get(Request::Facts);
        (
            facts.is_running(program),
            facts.is_rolling(program),
            facts.services[&program].definition.arguments.concat(),
        )
    };
    assert_eq!(state(), (true, false, "old".into()));

    let swap = || {
        let (service, removes) = (Some(host.service("new")), vec![key.to_owned()]);
        host.change(
            1,
            Change::Swap(Swap {
                program,
                service,
                files: Vec::new(),
                edits: Vec::new(),
                removes,
                reloads: false,
            }),
        )
        .unwrap();
        assert_eq!((state(), host.root.join(key).exists()), ((true, true, "new".into()), false));
    };
    swap();
    // Earlier releases kept a file under the same name.
    assert_eq!(host.read("etc/kubernetes/rolling/etcd/%etc%kubernetes%pki%etcd%peer.key"), "old");
    host.change(1, Change::PutBack(program)).unwrap();
    assert_eq!((state(), host.read(key)), ((true, false, "old".into()), "old".into()));
    swap();
    host.change(1, Change::Settle(program)).unwrap();
    host.change(1, Change::StopService(program)).unwrap();
    assert_eq!(state(), (false, false, "new".into()));

    let tool = host.install(Program::Etcdutl, r#"mkdir -p "$5/member/snap" && cp "$3" "$5/member/snap/db""#);
    let snapshot = host.parent.path().join("snapshot");
    fs::write(&snapshot, "second").unwrap();
    let staging =
        Staging { token: "t".into(), snapshot: Some(snapshot), tool: tool.clone(), arguments: Vec::new() };
    host.change(1, Change::StageData(staging)).unwrap();
    host.change(1, Change::SwapData { token: "t".into(), marker: marker(2) }).unwrap();
    assert_eq!(
        (host.read("var/lib/etcd/member/snap/db"), host.read(ETCD_MARKER)),
        ("second".into(), marker(2))
    );
    host.change(1, Change::RemoveBuilds(vec![tool])).unwrap();

    host.change(1, Change::StartService(program)).unwrap();
    host.change(1, reset("theirs", false)).unwrap();
    assert_eq!(state(), (true, false, "new".into()));
    // Data is set aside under the time in seconds.
    fs::remove_dir_all(host.root.join("var/lib/quorate/set-aside")).unwrap();
    host.change(1, reset("ours", false)).unwrap();
    assert_eq!(host.get::<Facts>(Request::Facts), Facts::default());
    let beside = files::entries(host.parent.path()).unwrap();
    assert_eq!(beside[1..], ["binary", "snapshot", "tools"].map(|name| host.parent.path().join(name)));
}

#[test]
fn it_refuses_an_engine_older_than_one_it_has_seen() {
    let host = Host::new();
    host.put(1, "f", "first").unwrap();
    host.change(2, Change::RaiseFence).unwrap();
    assert_eq!(host.put(1, "f", "late"), Err(Refusal::OldEpoch));
    assert_eq!(host.read("f"), "first");
    host.put(2, "f", "second").unwrap();
}

#[test]
fn it_keeps_the_fence_that_an_earlier_release_raised() {
    let host = Host::new();
    files::write(&host.root.join("var/lib/quorate/epochs.json"), br#"{"fleet/edge": 5}"#).unwrap();
    assert_eq!(host.put(4, "f", "late"), Err(Refusal::OldEpoch));
    host.put(5, "f", "first").unwrap();
    host.put(6, "f", "second").unwrap();
    assert_eq!(host.put(5, "f", "late"), Err(Refusal::OldEpoch));
}

#[test]
fn a_reset_leaves_the_data_and_no_key_of_now_or_before() {
    let host = Host::new();
    let data = "var/lib/quorate/set-aside/earlier/etcd/member/snap/db";
    for path in [
        "etc/kubernetes/pki/ca.key",
        "etc/kubernetes/previous/etcd/%etc%kubernetes%pki%etcd%peer.key",
        "var/lib/etcd/.quorate-unfinished-restore/data/member/snap/db",
        "var/lib/quorate/set-aside/earlier/kubernetes/pki/ca.key",
        data,
    ] {
        files::write(&host.root.join(path), b"x").unwrap();
    }
    host.change(1, reset("ours", true)).unwrap();
    let mut left = walk(&host.root);
    left.retain(|path| !path.is_symlink() && fs::read(path).unwrap() == b"x");
    assert_eq!(left, [host.root.join(data)]);
}

#[test]
fn starting_the_lab_leaves_a_failed_host_off() {
    let host = Host::new();
    for request in [
        Request::PowerOff(Outage::Failed),
        Request::PowerOff(Outage::Stopped),
        Request::PowerOn(Outage::Stopped),
    ] {
        host.ask(request).unwrap();
    }
    assert!(matches!(host.ask(Request::Facts), Err(Refusal::Off(_))));
    host.ask(Request::PowerOn(Outage::Failed)).unwrap();
    assert!(host.ask(Request::Facts).is_ok());
}

#[test]
fn a_binary_that_changed_since_the_plan_is_not_installed() {
    let host = Host::new();
    let path = host.root.join("etcd");
    fs::write(&path, "swapped").unwrap();
    let pin = Pin { version: Program::Etcd.default_version(), sha256: Digest::of(b"approved") };
    fails(
        host.change(1, Change::Install(Artifact { program: Program::Etcd, pin, path, cached: false })),
        "checksum",
    );
    assert!(host.get::<Facts>(Request::Facts).files.is_empty());
}

#[test]
fn data_without_a_readable_marker_is_not_empty() {
    let host = Host::new();
    files::write(&host.root.join(ETCD_DATA_DIR).join(files::UNFINISHED), b"{").unwrap();
    assert_eq!(host.get::<Volume>(Request::Volume), Volume::Empty);
    files::write(&host.root.join(ETCD_MARKER), b"{").unwrap();
    assert_eq!(host.get::<Volume>(Request::Volume), Volume::Unmarked);
}

#[test]
fn the_script_reads_every_credential_and_prints_no_key() {
    let (host, keys) = (Host::new(), Keys::generate().unwrap());
    let holder = Holder { name: "a", address: [127, 201, 7, 1].into(), api_names: &[], life: LEAF_LIFE };
    host.change(1, Change::PutFiles(keys.host_files(&holder).unwrap())).unwrap();
    let edited = "etc/kubernetes/pki/etcd/peer.crt";
    let own_key = host.read("etc/kubernetes/pki/etcd/peer.key");
    host.put(1, edited, &format!("{own_key}{}", host.read(edited))).unwrap();

    let read: Installed = host.get(Request::Installed);
    for path in credential_paths() {
        let text = fs::read_to_string(host.root.join(&path)).ok();
        assert_eq!(read.sums.get(&path).copied(), text.as_ref().map(|text| Digest::of(text.as_bytes())));
        assert_eq!(read.certificates.get(&path).cloned(), text.and_then(|text| certificate::in_file(&text)));
    }
    assert!(read.texts.len() == 5 && read.texts.iter().all(|(path, text)| host.read(path) == *text));
    assert_eq!((read.certificates.len(), read.edited(Some(Program::Etcd))), (15, vec![edited]));

    let mut shell = Command::new("sh");
    shell.env("host_folder", &host.root);
    let printed =
        String::from_utf8(run(shell, &(lab_library() + &scripts::read_installed())).stdout).unwrap();
    assert!(printed.contains(edited));
    // The short last line of a key is its public half.
    let lines = keys.secret_lines().into_iter().chain(own_key.lines().nth(1).map(str::to_owned));
    assert!(lines.filter(|line| line.len() == 64).all(|line| !printed.contains(&line)));
}
