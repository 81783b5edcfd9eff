//! One host on a kernel of its own, for what containers cannot show: cgroup v2, swap, modules, AppArmor and a reboot.

use std::process::Command;

use serde_json::json;

use crate::bed::{IMAGE, Rack, Stage, cluster};
use crate::support::{Background, Output, eventually};

/// It has one processor, and every system call is emulated.
const SLOW: &str = "--step-timeout 900";

#[test]
#[ignore = "it takes many minutes, and needs `kernel` in RACK_PIECES"]
fn one_host_is_prepared_runs_a_pod_across_a_reboot_and_is_left_as_found() {
    let rack = Rack::new();
    let _guest = Background::start(Command::new("guest"), "");
    let stages: [(&str, Stage); 6] = [
        ("booting", |rack| has_booted_since(rack, "")),
        ("building", is_built),
        ("a prepared host", is_prepared),
        ("rebooting", is_rebooted),
        ("a prepared host again", is_prepared),
        ("destroying", is_left_as_found),
    ];
    rack.go_through(&stages);
}

fn ssh(rack: &Rack, script: &str) -> Output {
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(rack.dir().join("ssh_config"));
    ssh.args(["-oStrictHostKeyChecking=accept-new", "-oConnectTimeout=30", "-oServerAliveInterval=10"]);
    ssh.args(["192.0.2.11", "sh -e"]);
    Output::of(ssh, script)
}

#[track_caller]
fn on(rack: &Rack, script: &str) -> String {
    ssh(rack, script).exits(0).stdout.trim().to_owned()
}

const BOOT: &str = "cat /proc/sys/kernel/random/boot_id";
const SWAP: &str = "swapon --show=NAME --noheadings";
const MODULES: &str = "grep -oE '^(overlay|br_netfilter) ' /proc/modules | sort | xargs";
const FORWARDING: &str = "sysctl -n net.ipv4.ip_forward";

fn has_booted_since(rack: &Rack, earlier: &str) {
    eventually("the host to boot", || {
        let console = || std::fs::read_to_string(rack.dir().join("guest/console")).unwrap_or_default();
        let boot = ssh(rack, BOOT).succeeded().map_err(|why| why + &console())?.stdout;
        (boot.trim() != earlier).then_some(()).ok_or(boot)
    });
}

fn is_built(rack: &Rack) {
    on(rack, "systemctl is-system-running --wait || systemctl --failed >&2");
    assert_eq!([SWAP, MODULES, FORWARDING].map(|script| on(rack, script)), ["/dev/ubdb", "", "0"]);
    assert_eq!(on(rack, "stat -fc %T /sys/fs/cgroup"), "cgroup2fs");

    rack.import("name,address\nnode-1,192.0.2.11\n");
    let spec = json!({"roles": {"controlPlane": {"active": 1, "schedulable": true}}});
    rack.run_file(&format!("bootstrap --yes {SLOW}"), &cluster("edge", spec)).exits(0);
    rack.save_kubeconfig("edge");
    let container = json!({"name": "idle", "image": IMAGE, "args": ["sleep", "99999"]});
    let spec = json!({"containers": [container], "terminationGracePeriodSeconds": 1});
    let template = json!({"metadata": {"labels": {"app": "idle"}}, "spec": spec});
    let spec = json!({"selector": {"matchLabels": {"app": "idle"}}, "template": template});
    rack.create(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "idle"}, "spec": spec}),
    );
}

fn is_prepared(rack: &Rack) {
    eventually("the API", || rack.kubectl("get --raw /readyz").succeeded());
    // What the API says of a pod may be from before the reboot. A command in it cannot be.
    let in_pod = |command: &str| {
        let exec = format!("exec deployment/idle -- busybox {command}");
        eventually("a running pod", || rack.kubectl(&exec).succeeded()).stdout
    };
    let limits = in_pod("cat /proc/1/limits");
    let open_files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(Vec::from_iter(open_files.split_whitespace()), ["1048576", "1048576", "files"]);
    assert_eq!(in_pod("cat /proc/1/attr/current").trim(), "cri-containerd.apparmor.d (enforce)");
    in_pod("nslookup kubernetes.default.svc.cluster.local");
    assert_eq!(rack.ready_nodes(), ["node-1"]);

    // Only the systemd driver, in both the kubelet and containerd, gives slices and scopes.
    let cgroup = on(rack, "cat /proc/$(pgrep -f 'sleep 9999[9]')/cgroup");
    assert!(cgroup.starts_with("0::/kubepods.slice/") && cgroup.ends_with(".scope"), "{cgroup}");
    assert_eq!([SWAP, MODULES, FORWARDING].map(|script| on(rack, script)), ["", "br_netfilter overlay", "1"]);
    assert_eq!(on(rack, "sysctl -n net.bridge.bridge-nf-call-iptables"), "1");
    eventually("a healthy cluster", || rack.run("status edge").succeeded());
    rack.has_nothing_to_do(&format!("apply edge {SLOW}"));
}

fn is_rebooted(rack: &Rack) {
    let boot = on(rack, BOOT);
    on(rack, "systemd-run --quiet --on-active=1 systemctl reboot");
    has_booted_since(rack, &boot);
}

fn is_left_as_found(rack: &Rack) {
    on(rack, "ip link add own0 type bridge");
    rack.run(&format!("destroy edge --yes --confirm edge {SLOW}")).exits(0);
    assert_eq!([SWAP, FORWARDING].map(|script| on(rack, script)), ["/dev/ubdb", "0"]);
    on(rack, "ip link show own0; ! grep ^br_netfilter /proc/modules");
    assert_eq!(on(rack, "pgrep -a 'kube|etcd|containerd-shim|busybox' || true"), "");
    assert_eq!(on(rack, "find /sys/fs/cgroup -maxdepth 1 -name 'kubepods*'"), "");
}
