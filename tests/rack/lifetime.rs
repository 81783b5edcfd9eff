//! One cluster, from a CSV and a spec to its destruction. Building it is the slow part, so the stages share it.

use serde_json::json;

use crate::bed::{Rack, Stage, boot_nodes, each, example, fingerprint, host, on, supplied};
use crate::support::{Terminal, column, eventually, items};
use crate::{defaults, mending, upkeep};

pub const PLANES: [&str; 3] = ["node-1", "node-2", "node-3"];
pub const ALL: [&str; 5] = ["node-1", "node-2", "node-3", "node-4", "node-5"];

#[test]
fn three_control_planes_and_two_workers_go_from_bare_hosts_through_every_task_and_back() {
    let rack = Rack::new();
    boot_nodes(&[1, 2, 3, 4, 5]);
    rack.import(&example("hosts.csv"));
    let stages: &[(&str, Stage)] = &[
        ("building", upkeep::is_built_on_older_versions),
        ("the upgrade", upkeep::is_upgraded_under_load),
        ("a working cluster", is_a_working_cluster),
        ("safe defaults", defaults::are_in_force),
        ("nothing to do", nothing_to_do_restarts_nothing),
        ("drift", upkeep::edits_by_hand_are_rolled_back),
        ("workers", workers_come_and_go),
        ("losing power", survives_losing_power),
        ("a replacement", mending::a_member_that_lost_its_data_is_rebuilt),
        ("a restore", mending::is_restored_in_place),
        ("expiry", upkeep::comes_back_from_having_expired),
        ("destroying", is_destroyed_from_the_console),
    ];
    rack.go_through(stages);
}

fn is_a_working_cluster(rack: &Rack) {
    assert_eq!(rack.ready_nodes(), ALL);
    rack.kubectl("config view --minify").says("https://192.0.2.100:6443");
    let each_node =
        |field: &str| rack.kubectl(&format!("get nodes -o jsonpath={{.items[*].{field}}}")).exits(0).stdout;
    assert_eq!(each_node(r"metadata.labels.topology\.kubernetes\.io/zone"), "r1 r2 r3 r1 r2");
    assert_eq!(each_node("spec.taints[*].key").matches("control-plane").count(), 3);
    rack.deploy("near", 1, Some("node-4"));
    rack.deploy("far", 1, Some("node-5"));
    on("node-5", "ip route flush proto 113");
    assert_eq!(rack.fetch("near", "far"), "node-5");

    assert_eq!(
        rack.kubectl(
            "get secrets -n kube-system --field-selector type=bootstrap.kubernetes.io/token -o name"
        )
        .exits(0)
        .stdout,
        "",
        "every token is used up"
    );
    assert_eq!(rack.kubectl("get csr --no-headers").exits(0).stdout.matches("Approved,Issued").count(), 5);
    let as_node = "--as=system:node:node-4 --as-group=system:nodes";
    rack.kubectl(&format!("label node node-5 a=b {as_node}")).exits(1).says("orbidden");
    let anonymous = |path| {
        on("node-4", &format!("curl -sk -o /dev/null -w '%{{http_code}}' https://192.0.2.100:6443{path}"))
    };
    assert_eq!([anonymous("/readyz"), anonymous("/version")], ["200", "401"]);

    std::fs::copy(supplied("programs").join("kubeadm"), rack.dir().join("node-2/root/usr/bin/kubeadm"))
        .unwrap();
    let expiry = on("node-2", "kubeadm certs check-expiration");
    assert!(expiry.matches(" 364d ").count() >= 10 && !expiry.contains("MISSING"), "{expiry}");
    assert_eq!(on("node-1", "systemd-analyze verify /etc/systemd/system/quorate-*.service 2>&1"), "");
    on("node-1", "grep -q 'CapEff:.0*$' /proc/$(systemctl show -P MainPID quorate-kube-apiserver)/status");
}

fn nothing_to_do_restarts_nothing(rack: &Rack) {
    let before = ALL.map(fingerprint);
    rack.has_nothing_to_do("apply -f edge.yaml");
    assert_eq!(ALL.map(fingerprint), before);
}

fn workers_come_and_go(rack: &Rack) {
    let before = ALL.map(fingerprint);
    boot_nodes(&[6]);
    // There is no machine at node-7's address.
    rack.import("name,address,rack,class\nnode-6,192.0.2.16,r3,compute\nnode-7,192.0.2.17,r4,compute\n");
    let with_workers = |count: &str, more: &str| {
        rack.write(
            "edge.yaml",
            &(example("racks.yaml").replace("active: 2", &format!("active: {count}")) + more),
        );
    };
    with_workers("4", "");
    rack.run("apply -f edge.yaml --yes").exits(1).says("the cluster lacks node-7");
    assert!(rack.ready_nodes().contains(&"node-6".to_owned()));
    assert_eq!(ALL.map(fingerprint), before, "no other host was touched");
    rack.deploy("new", 1, Some("node-6"));
    assert_eq!(rack.fetch("near", "new"), "node-6");

    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "new"}}});
    rack.create(&json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "keep"}, "spec": budget}));
    with_workers("2", "  exclude: [node-6, node-7]\n");
    rack.run("schedule -f edge.yaml --yes").exits(3).says("node-6 must be drained");
    let mut removal = rack.start("apply -f edge.yaml --yes");
    removal.says("cannot be evicted: The disruption budget keep");
    assert_eq!(rack.fetch("near", "new"), "node-6");
    rack.kubectl("delete poddisruptionbudget keep").exits(0);
    removal.finish().exits(0);
    assert_eq!(rack.ready_nodes(), ALL);
    assert_eq!(rack.lab.labelled("quorate.dev/cluster"), ALL.join(" "));
    assert_is_blank("node-6");
}

fn survives_losing_power(rack: &Rack) {
    let holders = || {
        PLANES
            .into_iter()
            .filter(|name| host(&["run", name, "ip address | grep -F 192.0.2.100/"]).code == Some(0))
    };
    let write = |name: &str| {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}).to_string();
        eventually("a write", || {
            rack.lab.kubectl("admin", "apply --validate=false --request-timeout=3s -f -", &object).succeeded()
        });
    };
    let [holder] = holders().collect::<Vec<_>>()[..] else { panic!("one host should hold the address") };
    write("before");
    host(&["off", holder]).exits(0);
    write("after");
    assert_eq!(holders().count(), 1);
    rack.run("status edge").exits(1).says("degraded");

    each(&ALL, |name| drop(host(&["off", name]).exits(0)));
    each(&ALL, |name| drop(host(&["on", name]).exits(0)));
    write("again");
    rack.kubectl("get configmap before after").exits(0);
    assert_eq!(rack.fetch("near", "far"), "node-5");
    eventually("a healthy cluster", || rack.run("status edge").succeeded());
    rack.has_nothing_to_do("apply edge");
}

fn is_destroyed_from_the_console(rack: &Rack) {
    rack.run("destroy edge --yes").exits(3).says("--confirm edge");
    on(
        "node-4",
        "mkdir -p /srv/data /var/lib/kubelet/volume; touch /srv/data/kept; mount --bind /srv/data /var/lib/kubelet/volume",
    );
    on(
        "node-1",
        "mkdir -p /var/lib/quorate/set-aside/0-earlier/etcd; cd /var/lib/quorate/set-aside/0-earlier; echo data >etcd/db; cp -a /etc/kubernetes .",
    );
    let mut console = Terminal::run(&rack.command(""));
    console
        .shows("quorum 3/3")
        .press(":destroy\r")
        .shows("end for good")
        .answer("y")
        .shows("ype edge")
        .press("edge\r");
    console.shows("is done").press("q").ends(0);

    assert_eq!(rack.lab.labelled("quorate.dev/cluster"), "");
    assert_eq!(rack.lab.manage("get quoratecluster -o name").stdout, "");
    each(&ALL, |name| assert_is_blank(name));
    on("node-4", "test -f /srv/data/kept");
    on(
        "node-1",
        "cd /var/lib/quorate/set-aside; test -s 0-earlier/etcd/db; cd $(ls | tail -1); test -s etcd/member/snap/db",
    );
    let again = rack.run("plan -f edge.yaml -o json").exits(0).json();
    assert!(
        column(&again["steps"], "id").contains(&"store-founding".to_owned())
            && items(&again["blockers"]).is_empty()
    );
}

#[track_caller]
fn assert_is_blank(name: &str) {
    let left = on(
        name,
        "systemctl list-units --all --no-legend 'quorate-*'; pgrep -a 'kube|etcd|shim|busybox' || true; pgrep -af 'quorate/[h]aproxy' || true
        if systemctl -q is-active containerd; then ctr -n k8s.io containers ls -q; fi
        ip -o address | grep -v 'eth0.*/24\\| lo \\|fe80' || true; ip route show proto 113; iptables -t nat -S 2>/dev/null | grep -i 'quorate\\|KUBE-SVC' || true
        find /etc/kubernetes /etc/quorate /opt/quorate /var/lib/etcd /var/lib/kubelet /var/lib/quorate/owner ! -type d 2>/dev/null || true
        grep -rlID skip -e 'BEGIN.*PRIVATE KEY' -e client-key-data -e secretbox /var/lib/quorate /var/lib/containerd/io.containerd.grpc.v1.cri /run/containerd 2>/dev/null || true",
    );
    assert_eq!(left, "", "{name}");
}
