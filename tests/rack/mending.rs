//! Replacing and restoring: in place, as stages of a cluster's life, and on other hosts, in a cluster that loses
//! every one of its first control planes and then all three that it has at once.

use serde_json::json;

use crate::bed::{ENDPOINT, Rack, boot_nodes, cluster, each, host, on};
use crate::lifetime::ALL;
use crate::metal3::set_state;
use crate::runbooks::follow;
use crate::support::built::agree;
use crate::support::{Output, Writer, column, eventually};

fn node(number: u8) -> String {
    format!("node-{number}")
}

/// A fresh machine under a new name, since a replaced one stays out until it has been reset.
fn add(rack: &Rack, numbers: &[u8]) {
    boot_nodes(numbers);
    let row = |number: &u8| format!("{},192.0.2.{},r{}\n", node(*number), 10 + number, (number - 1) % 3 + 1);
    rack.import(&format!("name,address,rack\n{}", numbers.iter().map(row).collect::<String>()));
}

/// Gives etcd's cluster id.
#[track_caller]
fn members_agree(rack: &Rack, numbers: [u8; 3]) -> String {
    let names = numbers.map(node);
    let mut etcdctl = std::process::Command::new("etcdctl");
    etcdctl.current_dir(rack.dir().join(&names[0]).join("root/etc/kubernetes/pki/etcd"));
    etcdctl.args(
        "--cacert=ca.crt --cert=healthcheck-client.crt --key=healthcheck-client.key member list -w json"
            .split(' '),
    );
    etcdctl.arg(format!("--endpoints=https://192.0.2.{}:2379", 10 + numbers[0]));
    agree(
        &rack.run("etcd members edge -o json").exits(0).json(),
        &Output::of(etcdctl, "").exits(0).json(),
        &names.each_ref().map(String::as_str),
    )
}

/// The same, for a cluster that has no other nodes.
#[track_caller]
pub fn has_members(rack: &Rack, numbers: [u8; 3]) -> String {
    let (id, names) = (members_agree(rack, numbers), numbers.map(node));
    let nodes = eventually("the Nodes", || {
        rack.kubectl("get nodes -o jsonpath={.items[*].metadata.name}").succeeded()
    });
    assert_eq!(nodes.stdout, names.join(" "));
    for name in &names {
        assert_eq!(
            on(name, "awk '$1 == \"server\" { print $2 }' /etc/quorate/haproxy.cfg | sort -u | xargs"),
            names.join(" ")
        );
    }
    id
}

pub fn a_member_that_lost_its_data_is_rebuilt(rack: &Rack) {
    let (id, writer) = (members_agree(rack, [1, 2, 3]), Writer::start(&rack.lab, vec![ENDPOINT.into()]));
    on("node-3", "systemctl stop quorate-etcd; rm -r /var/lib/etcd/member");
    rack.run("replace edge node-3 --with node-3 --yes").exits(0);
    assert_eq!(members_agree(rack, [1, 2, 3]), id);
    writer.goes_on();
    writer.lost_nothing(&rack.lab);
    assert_eq!(rack.ready_nodes(), ALL);
}

pub fn is_restored_in_place(rack: &Rack) {
    let id = members_agree(rack, [1, 2, 3]);
    rack.kubectl("create secret generic saved --from-literal=word=kept").exits(0);
    rack.run("etcd backup edge --yes").exits(0);
    rack.kubectl("delete secret saved").exits(0);
    rack.kubectl("create configmap later").exits(0);
    rack.run("etcd restore edge --yes --confirm edge").exits(0);
    assert_ne!(members_agree(rack, [1, 2, 3]), id);
    assert_eq!(rack.kubectl("get secret saved -o jsonpath={.data.word}").exits(0).stdout, "a2VwdA==");
    rack.kubectl("get configmap later").exits(1).says("not found");
    assert_eq!(rack.fetch("near", "far"), "node-5");
}

#[track_caller]
fn blocker(rack: &Rack, command: &str, reason: &str) -> String {
    let blockers = rack.run(&format!("{command} --yes -o json")).exits(3).json()["blockers"].take();
    assert_eq!(column(&blockers, "reason"), [reason], "{blockers:#}");
    column(&blockers, "remedy").remove(0)
}

fn holds_the_address(name: &str) -> bool {
    on(name, "ip address").contains("192.0.2.100/")
}

#[test]
fn members_are_replaced_and_a_wiped_cluster_is_restored_on_other_hosts() {
    let rack = Rack::new();
    add(&rack, &[1, 2, 3, 4]);
    let roles = json!({"controlPlane": {"active": 3, "standby": 1, "spreadBy": "rack"}});
    rack.run_file(
        "bootstrap --yes",
        &cluster("edge", json!({"roles": roles, "endpoint": {"virtualAddress": "192.0.2.100"}})),
    )
    .exits(0);
    rack.save_kubeconfig("edge");
    let (id, writer) = (has_members(&rack, [1, 2, 3]), Writer::start(&rack.lab, vec![ENDPOINT.into()]));

    host(&["off", "node-1"]).exits(0);
    rack.run("replace edge node-1 --yes").exits(0).says("could not be powered off: node-1 has no BMC");
    assert_eq!(has_members(&rack, [2, 3, 4]), id);
    writer.goes_on();

    add(&rack, &[5]);
    host(&["off", "node-2"]).exits(0);
    // Someone has had Metal3 deprovision it.
    set_state(&rack, "node-2", "available");
    follow(&rack, &blocker(&rack, "apply edge", "member-wiped"), "replace").exits(0);
    assert_eq!(has_members(&rack, [3, 4, 5]), id);
    writer.goes_on();

    // Only its etcd is dead, so it is drained and reset.
    add(&rack, &[6]);
    on("node-3", "systemctl stop quorate-etcd");
    rack.run("replace edge node-3 --yes").exits(0).says("✓ node-3: drain the node");
    on("node-3", "test -s /var/lib/quorate/set-aside/*/etcd/member/snap/db; ! pgrep 'kube|keepalived'");
    assert_eq!(has_members(&rack, [4, 5, 6]), id);

    a_host_that_returns_disturbs_nothing(&rack);
    rack.lab.manage("annotate bmh node-4 quorate.dev/ssh-pin-");
    follow(&rack, &blocker(&rack, "replace edge node-4", "no-host-driver"), "apply").exits(0);
    // A healthy member makes way for the host that has just been reset.
    rack.run("replace edge node-4 --yes").exits(0).says("✓ node-4: stop serving the API");
    assert_eq!(has_members(&rack, [1, 5, 6]), id);
    writer.lost_nothing(&rack.lab);

    is_restored_on_three_others(&rack, &id);
}

fn a_host_that_returns_disturbs_nothing(rack: &Rack) {
    host(&["on", "node-1"]).exits(0);
    let has_said = |unit: &str, text: &str| {
        eventually(text, || {
            host(&["run", "node-1", &format!("journalctl -b -u quorate-{unit} | grep -F '{text}'")])
                .succeeded()
        })
    };
    has_said("kubelet", "Quorate removed this host from the cluster");
    has_said("keepalived", "VRRP_Script(member) failed");
    has_members(rack, [4, 5, 6]);
    assert!(
        !holds_the_address("node-1")
            && on("node-1", "journalctl -b -u quorate-keepalived | grep -c MASTER || true") == "0"
    );
    rack.run("apply edge --yes").exits(0).says("✓ node-1: let clusters claim it again");
}

fn is_restored_on_three_others(rack: &Rack, old_id: &str) {
    for command in [
        "create secret generic old --from-literal=word=kept",
        "create serviceaccount reader",
        "create rolebinding reader --clusterrole=view --serviceaccount=default:reader",
    ] {
        rack.kubectl(command).exits(0);
    }
    let token = rack.kubectl("create token reader").exits(0).stdout;
    rack.run("etcd backup edge --yes").exits(0);
    each(&["node-1", "node-5", "node-6"], |name| {
        on(name, "rm -rf /var/lib/etcd /etc/kubernetes");
        host(&["off", name]).exits(0);
    });
    add(rack, &[8]);
    rack.run("etcd restore edge --abandon node-1,node-5,node-6 --yes --confirm edge").exits(0);
    assert_ne!(has_members(rack, [3, 4, 8]), old_id);
    assert_eq!(rack.kubectl("get secret old -o jsonpath={.data.word}").exits(0).stdout, "a2VwdA==");
    rack.write("token", &format!("Authorization: Bearer {}", token.trim()));
    let mut curl = std::process::Command::new("curl");
    curl.args(["-fsk", "--noproxy", "*", "-H"]).arg(format!("@{}", rack.lab.path("token").display()));
    curl.arg(format!("{ENDPOINT}/api/v1/namespaces/default/configmaps"));
    Output::of(curl, "").exits(0).says("written-");
    rack.deploy("after", 1, None);
}
