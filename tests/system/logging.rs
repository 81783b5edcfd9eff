//! `--verbose` and the console's log say what was called, and hold no secret.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::keys::{Keys, assert_holds_none, secrets_in};
use crate::support::{Lab, Load, Output, Terminal, spec};

const PASSPHRASE: &str = "correct horse battery staple";

#[test]
fn a_verbose_bootstrap_and_the_console_log_calls_and_no_key_passphrase_or_token() {
    let lab = Lab::sharing(Load::Heavy);
    fs::write(lab.path("edge.json"), spec("edge", 1).to_string()).unwrap();
    let verbose = |arguments: &str| {
        let mut command = lab.command(&format!("{arguments} --verbose"));
        command.env("QUORATE_BACKUP_PASSPHRASE", PASSPHRASE);
        Output::of(command, "").exits(0)
    };
    let built = verbose("bootstrap -f edge.json --yes -o json");
    assert_eq!(built.json()["phase"], "done", "standard output is still one document");
    let is_call = |line: &&str| line.contains("DEBUG") && line.contains("outcome=");
    assert!(built.stderr.lines().filter(is_call).count() > 10, "{}", built.stderr);
    let rest = verbose("etcd backup edge --yes").stderr + &verbose("kubeconfig edge").stderr;
    assert!(!lab.run("status edge").stderr.contains("DEBUG"));

    let mut console = Terminal::run(lab.command("").env("QUORATE_BACKUP_PASSPHRASE", PASSPHRASE));
    console.shows("quorum 1/1").press("B").answer("y").shows("is done").press("q").ends(0);
    assert_eq!(lab.path("console.log").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let log = fs::read_to_string(lab.path("console.log")).unwrap();
    assert!(log.lines().any(|line| is_call(&line)), "{log}");

    let all = [built.stderr, rest, log].concat();
    let keys = Keys::of(&lab, "edge.keys").0;
    let founding = Keys::of(&lab, "edge.founding").0.into_values().next().unwrap();
    let founding: serde_json::Value = serde_json::from_str(&founding).unwrap();
    let mut secrets = vec![keys["encryption.key"].clone(), founding["token"].as_str().unwrap().to_owned()];
    secrets.extend(keys.values().flat_map(|entry| secrets_in(entry)));
    let on_hosts = lab.files().into_iter().filter(|path| path.to_string_lossy().contains("/etc/kubernetes/"));
    secrets.extend(on_hosts.flat_map(|path| secrets_in(&fs::read_to_string(path).unwrap())));
    secrets.extend(secrets_in(&lab.manage("config view --raw").stdout));
    assert!(secrets.len() > 30, "{}", secrets.len());
    secrets.extend([PASSPHRASE, "PRIVATE KEY", "Bearer "].map(str::to_owned));
    assert_holds_none("the log", &all, &secrets);
}
