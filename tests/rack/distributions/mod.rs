//! The distributions, runtimes and firewalls that hosts come with. One cluster has them all.

mod network;
mod odd_host;
mod services;
mod workers;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::bed::{Rack, Stage, boot_image, each, on, supplied};
use crate::lifetime::ALL;
use crate::support::Output;
use crate::upkeep::nodes_with_containerd;

/// All that `destroy` must leave as it was, apart from what package managers and systemd note for themselves.
const STATE: &str = r"
    cd /; find etc opt usr/local usr/libexec var/lib var/log -xdev \( -path var/lib/quorate -o -path opt/quorate \
        -o -regex 'var/l\(ib\|og\)/\(apt\|dpkg\|dnf\|rpm\|systemd\|journal\|hawkey\|alternatives\|wtmp\|lastlog\|ucf\|containerd\).*' \
        -o -regex 'etc/\(passwd\|group\|g?shadow\|ld.so.cache\).*' -o -name '*.old' \) -prune -o -type f -exec md5sum {} + -o -print | sort
    dpkg-query -W 2>/dev/null || rpm -qa | sort
    systemctl list-units --plain --no-legend --type service,slice --state active | cut -d ' ' -f 1 | grep -v '^user\|systemd-\|^dbus'
    pgrep -l 'kube|etcd|haproxy|keepalived|shim|pause|busybox' || true
    find /sys/fs/cgroup -name 'kubepods*'
    ip -o link | cut -d ' ' -f 2; ip route; cat /proc/sys/net/ipv4/ip_forward /proc/swaps
    if command -v iptables-save >/dev/null; then iptables-save | grep -i 'kube\|cni\|quorate\|10.244' || true; fi
    if systemctl -q is-active containerd; then ctr -n k8s.io images ls -q; fi";

/// What is left of programs that were removed, and that their owner may still want.
const FORMER_LIFE: &str = "DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends haproxy
    echo '# Mine' >>/etc/haproxy/haproxy.cfg; systemctl disable haproxy; apt-get remove -qy haproxy
    mkdir /var/log/containers; echo kept | tee /var/log/containers/own.log /var/lib/containerd/own";

fn note_state(rack: &Rack, name: &str) {
    rack.write(&format!("{name}.state"), &on(name, STATE));
}

#[test]
fn the_guide_on_debian_13_and_then_workers_of_every_kind() {
    let rack = Rack::new();
    // The guide starts a management API of its own. The tests' kubectl is the lab's.
    rack.run("lab down").exits(0);
    fs::create_dir_all(rack.lab.path("lab/bin")).unwrap();
    std::os::unix::fs::symlink(supplied("programs").join("kubectl"), rack.lab.path("lab/bin/kubectl"))
        .unwrap();
    each(&[1, 2, 3, 4, 5], |number| {
        let name = format!("node-{number}");
        boot_image("debian-13", &name, &[&format!("192.0.2.{}/24", 10 + number)]);
        if *number == 1 {
            on(&name, FORMER_LIFE);
        }
        note_state(&rack, &name);
    });
    let stages: [(&str, Stage); 7] = [
        ("the guide", the_guide_is_followed),
        ("a dead HAProxy", services::the_address_leaves_a_host_without_haproxy),
        ("other workers", workers::join),
        ("their runtimes", workers::keep_their_own_settings),
        ("their networks", workers::are_reached),
        ("failing services", services::the_doctor_names_what_only_seems_to_run),
        ("destroying", every_host_is_left_as_it_was_found),
    ];
    rack.go_through(&stages);
    fs::remove_dir_all(rack.lab.path("lab")).unwrap();
}

fn the_guide_is_followed(rack: &Rack) {
    let guide = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/getting-started.md")).unwrap();
    let commands: String =
        guide.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0).collect();
    let quorate = rack.command("");
    let folder = Path::new(quorate.get_program()).parent().unwrap().display();
    let mut shell = Command::new("bash");
    shell.args(["-ec", &commands]).current_dir(quorate.get_current_dir().unwrap());
    shell.envs(quorate.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    let said = Output::of(shell, "").exits(0).stdout;
    assert_eq!(said.matches(" Ready ").count(), 5, "{said}");

    rack.save_kubeconfig("edge");
    assert_eq!(rack.ready_nodes(), ALL);
    rack.deploy("near", 1, Some("node-4"));
    rack.deploy("far", 1, Some("node-5"));
    assert_eq!(rack.fetch("near", "far"), "node-5");
    // Debian 13's own containerd is too old for this Kubernetes.
    assert_eq!(nodes_with_containerd(rack, "2."), 5);
    assert_eq!(on("node-1", "systemctl is-enabled haproxy keepalived || true"), "disabled\ndisabled");
}

fn every_host_is_left_as_it_was_found(rack: &Rack) {
    rack.run("destroy edge --yes --confirm edge").exits(0);
    let hosts = Vec::from_iter(ALL.into_iter().chain(workers::NAMES));
    let differences = hosts.iter().flat_map(|name| {
        let (before, after) =
            (fs::read_to_string(rack.lab.path(&format!("{name}.state"))).unwrap(), on(name, STATE));
        let only_in = |mark, one: &str, other: &str| {
            let own = one.lines().filter(|line| !other.lines().any(|same| same == *line));
            Vec::from_iter(own.map(|line| format!("{name} {mark} {line}")))
        };
        [only_in('-', &before, &after), only_in('+', &after, &before)].concat()
    });
    let differences = Vec::from_iter(differences);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    on("node-1", "test -s /var/lib/quorate/set-aside/*/etcd/member/snap/db; test -s /var/lib/containerd/own");
    on("node-2", "test ! -s /var/lib/containerd/*/meta.db");
    on("rocky", "firewall-cmd -q --query-port 8080/tcp");
}
