//! The versions that real hosts get, and flags that are checked on a host.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::bed::{Rack, boot_nodes, cluster, invocations, on, supplied};
use crate::support::Output;

/// Stands in for a build of another architecture: it has a version, and runs only on the host.
const KUBELET: &str = r#"#!/bin/sh
[ "$1" != --version ] || exec echo Kubernetes v1.34.3
exec /opt/real-kubelet "$@"
"#;

fn spec(kubernetes: Option<&str>, kubelet_flags: Value) -> Value {
    let (roles, flags) = (json!({"controlPlane": {"active": 1}}), json!({"kubelet": kubelet_flags}));
    cluster("one", json!({"roles": roles, "versions": {"kubernetes": kubernetes}, "extraFlags": flags}))
}

/// With this folder for `--binaries`, or none, and only what is on `path` besides.
fn run(rack: &Rack, arguments: &str, folder: Option<&str>, path: &str, file: &Value) -> Output {
    let mut command = rack.command(&format!("{arguments} -f -"));
    command.env_remove("QUORATE_BINARIES").envs(folder.map(|folder| ("QUORATE_BINARIES", folder)));
    command.env("PATH", format!("{path}:/usr/bin:/bin"));
    Output::of(command, &file.to_string())
}

#[test]
fn versions_are_chosen_with_care_and_a_host_checks_the_flags_that_this_machine_cannot() {
    let rack = Rack::new();
    boot_nodes(&[1]);
    rack.import("name,address,rack\nnode-1,192.0.2.11,r1\n");
    on(
        "node-1",
        "for it in /opt/quorate/bin/*/kubelet; do $it --version | grep -v 1.34.3 || cp $it /opt/real-kubelet; done",
    );
    let (programs, mistyped) = (supplied("programs"), json!({"max-pod": "50"}));
    for (folder, source) in [("foreign", "programs"), ("older", "older")] {
        fs::create_dir(rack.lab.path(folder)).unwrap();
        for entry in programs.read_dir().unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let from = if name.starts_with("kube") { supplied(source) } else { programs.clone() };
            symlink(from.join(&name), rack.lab.path(folder).join(&name)).unwrap();
        }
    }
    let kubelet = rack.lab.path("foreign/kubelet");
    fs::remove_file(&kubelet).unwrap();
    // A build's flags are cached by its checksum, once a host has told them.
    let unseen_build = || fs::write(&kubelet, format!("{KUBELET}# {}\n", jiff::Timestamp::now())).unwrap();
    unseen_build();
    fs::set_permissions(&kubelet, fs::Permissions::from_mode(0o755)).unwrap();

    // What lies on PATH is too old to be taken unasked, and the rack has no way to the release sites.
    let plain = spec(None, json!({}));
    run(&rack, "plan", None, programs.to_str().unwrap(), &plain).exits(1).says("name it in versions.");
    let planned = rack.run_file("plan", &plain).exits(0);
    planned.says("Kubernetes 1.34.3 is past its end of life (2026-10-27)");
    let refused = rack.run_file("plan", &spec(None, mistyped.clone())).exits(3);
    refused.says("kubelet 1.34.3 has no flag --max-pod").says("Did you mean max-pods?");

    let in_folder =
        |arguments: &str, folder: &str, file: &Value| run(&rack, arguments, Some(folder), "/", file);
    in_folder("plan", "foreign", &spec(None, mistyped.clone())).exits(0);
    let failed = in_folder("bootstrap --yes", "foreign", &spec(None, mistyped.clone())).exits(1);
    failed.says("kubelet 1.34.3 has no flag --max-pod").says("Did you mean max-pods?");
    assert_eq!(rack.lab.json("status one")["programs"], json!({}), "nothing was founded");

    in_folder("bootstrap --yes", "older", &plain).exits(0);
    rack.run("status one").exits(0).says("Kubernetes 1.33.4 is past its end of life");
    rack.run("etcd backup one --yes").exits(0);
    rack.run("doctor one").exits(0).says("quorate upgrade one --kubernetes 1.34.");
    let running =
        || Vec::from_iter(invocations(&["node-1"]).into_iter().filter(|(unit, _)| !unit.contains("routes")));
    let before = running();
    // With no build on this machine, the host's own is asked at planning.
    run(&rack, "plan", None, "/", &spec(None, mistyped.clone())).exits(3).says("kubelet 1.33.4 has no flag");
    unseen_build();
    let upgrade = spec(Some("1.34.3"), mistyped);
    in_folder("apply --yes --waive-backup", "foreign", &upgrade).exits(1).says("kubelet 1.34.3 has no flag");
    assert_eq!(running(), before);
}
