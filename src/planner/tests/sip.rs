//! SIP's own test cases, and the faults of its scheduler (S1 to S21). Those that need an API server
//! (S10, S12 and S20) are in the system tests.

use super::files::{observed_of, offline, picked, standing, subject_of};
use super::*;
use crate::interop::metal3::host::claim_patch;
use crate::model::host::Lookup;
use crate::spec::spec_file;

/// A host and its two Secrets.
#[derive(Clone)]
struct Node {
    host: Value,
    network: Value,
    login: Value,
}

fn node(name: &str, flavor: &str, rack: &str) -> Node {
    let secret = |suffix| json!({"kind": "Secret", "metadata": {"name": format!("{name}-{suffix}")}});
    let host = json!({
        "kind": "BareMetalHost",
        "metadata": {"name": name, "labels": {"flavor": flavor, "rack": rack, "host": name}},
        "spec": {"networkData": {"name": format!("{name}-net")}, "bmc": {"address": "ipmi://192.0.2.1", "credentialsName": format!("{name}-bmc")}},
    });
    let mut node = Node { host, network: secret("net"), login: secret("bmc") };
    node.login["stringData"] = json!({"username": "root", "password": "test"});
    node.networks(
        json!([{"id": "oam-ipv6", "ip_address": "2001:db8::1"}, {"id": "oam", "ip_address": address(name)}]),
    )
}

impl Node {
    fn networks(mut self, networks: Value) -> Self {
        self.network["stringData"] = json!({"networkData": json!({"networks": networks}).to_string()});
        self
    }

    fn labelled(mut self, cluster: &str) -> Self {
        for (key, value) in
            [("cluster-namespace", "fleet"), ("cluster-name", cluster), ("node-type", "ControlPlane")]
        {
            self.host["metadata"]["labels"][format!("sip.airshipit.org/{key}")] = value.into();
        }
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}

/// Control planes `h1` upwards, each in its own rack.
fn nodes(count: usize) -> Vec<Node> {
    (1..=count).map(|n| node(&format!("h{n}"), "control", &format!("r{n}"))).collect()
}

fn sip(control_planes: i64, workers: i64, key: &str) -> Value {
    let role = |flavor, active| json!({"labelSelector": {"matchLabels": {"flavor": flavor}}, "topologyKey": key, "count": {"active": active}});
    let services = json!({
        "loadBalancerControlPlane": [{"image": "haproxy", "nodePort": 30000, "nodeInterfaceId": "oam"}],
        "loadBalancerWorker": [{"image": "haproxy", "nodePortRange": {"start": 30001, "end": 30002}, "nodeInterfaceId": "oam"}],
    });
    json!({
        "apiVersion": "airship.airshipit.org/v1", "kind": "SIPCluster", "metadata": {"name": "sub"},
        "spec": {"nodes": {"ControlPlane": role("control", control_planes), "Worker": role("worker", workers)}, "services": services},
    })
}

fn objects(nodes: &[Node]) -> Vec<Value> {
    nodes.iter().flat_map(|node| [node.host.clone(), node.network.clone(), node.login.clone()]).collect()
}

fn schedule(spec: &Value, nodes: &[Node]) -> Plan {
    offline(spec, &objects(nodes))
}

/// Why `h1` is passed over for `h2` after `change`.
fn why_not(change: impl FnOnce(&mut Node)) -> String {
    let mut nodes = nodes(9);
    change(&mut nodes[0]);
    let plan = schedule(&sip(1, 0, "rack"), &nodes);
    assert_eq!(picked(&plan), "h2*");
    standing(&plan, "h1")
}

fn mistakes(spec: &Value) -> String {
    spec_file::parse("sip", spec.to_string().as_bytes()).unwrap_err().to_string()
}

#[test]
fn upstream_1_to_3_labelled_hosts_are_not_free() {
    let mut nodes = nodes(7);
    let all = schedule(&sip(1, 0, "host"), &nodes);
    let explained = Vec::from_iter(all.explanations().map(|(id, _)| id.name.as_str()));
    assert_eq!(explained, ["h1", "h2", "h3", "h4", "h5", "h6", "h7"]);
    nodes[..2].iter_mut().for_each(|node| *node = node.clone().labelled("other"));
    let plan = schedule(&sip(5, 0, "host"), &nodes);
    assert_eq!(picked(&plan), "h3* h4 h5 h6 h7");
    assert_eq!(standing(&plan, "h1"), "not selected: claimed by SIPCluster other");
    nodes.iter_mut().for_each(|node| *node = node.clone().labelled("other"));
    assert_eq!(blocker_kinds(&schedule(&sip(1, 0, "host"), &nodes)), [BlockerKind::TooFewHosts]);
}

#[test]
fn upstream_4_to_6_addresses_come_from_json_or_yaml_by_network_id() {
    for data in [
        r#"{"networks": [{"id": "pxe", "ip_address": "192.0.2.9"}, {"id": "oam", "ip_address": "192.0.2.139"}]}"#,
        "networks:\n- id: oam\n  ip_address: 192.0.2.139",
    ] {
        let nodes =
            [node("h1", "control", "r").with(|node| node.network["stringData"]["networkData"] = data.into())];
        assert_eq!(schedule(&sip(1, 0, "host"), &nodes).placements()[0].address, "192.0.2.139".parse().ok());
        assert_eq!(observed_of(&objects(&nodes)).secrets[&id("h1")].bmc_login, Some(Lookup::Found(())));
    }
}

#[test]
fn upstream_7_to_12_and_s6_a_host_with_bad_secrets_is_passed_over_with_its_reason() {
    let unable =
        |change: fn(&mut Node), why| assert_eq!(why_not(change), format!("unable to schedule: {why}"));
    unable(|node| node.host["spec"]["bmc"]["credentialsName"] = "gone".into(), "BMC Secret gone is missing");
    unable(|node| node.login["stringData"] = json!({"foo": "bar"}), "BMC Secret h1-bmc has no username");
    unable(
        |node| node.host["spec"]["networkData"]["name"] = "gone".into(),
        "network data Secret gone is missing",
    );
    unable(
        |node| node.network["stringData"] = json!({"foo": "bar"}),
        "network data Secret h1-net has no networkData key",
    );
    unable(|node| node.host["spec"]["networkData"] = Value::Null, "has no networkData");
    // Case 11: hosts that were dealt with before need no Secrets now.
    let settled = offline(&sip(1, 0, "host"), &[node("h1", "control", "r").labelled("sub").host]);
    assert!(!settled.is_blocked() && settled.placements()[0].held);
}

#[test]
fn upstream_controller_cases() {
    for (controls, workers, wanted, key, one_domain, short) in [
        (3, 4, (3, 4), "host", false, ""),
        (2, 4, (3, 4), "host", false, "control plane: 6 hosts, 2 match, 2 free, in 2 hosts; 3 hosts needed"),
        (3, 2, (3, 4), "host", false, "worker: 5 hosts, 2 match, 2 free, in 2 hosts; 4 hosts needed"),
        (1, 2, (1, 2), "host", true, "worker: 3 hosts, 2 match, 2 free, in 1 host; 2 hosts needed"),
        (2, 1, (2, 1), "host", true, "control plane: 3 hosts, 2 match, 2 free, in 1 host; 2 hosts needed"),
        (1, 2, (1, 2), "rack", false, "worker: 3 hosts, 2 match, 2 free, in 1 rack; 2 racks needed"),
        (2, 1, (2, 1), "rack", false, "control plane: 3 hosts, 2 match, 2 free, in 1 rack; 2 racks needed"),
    ] {
        let mut nodes: Vec<Node> = (0..controls + workers)
            .map(|n| node(&format!("n{n}"), if n < controls { "control" } else { "worker" }, "r6"))
            .collect();
        if one_domain {
            nodes.iter_mut().for_each(|node| node.host["metadata"]["labels"]["host"] = "same".into());
        }
        let plan = schedule(&sip(wanted.0, wanted.1, key), &nodes);
        assert_eq!(plan.blockers.iter().map(|blocker| blocker.detail.as_str()).collect::<String>(), short);
        assert_eq!(plan.has_work(), short.is_empty());
        assert!(!short.is_empty() || picked(&plan) == "n0* n1 n2 N3 N4 N5 N6");
    }
}

#[test]
fn standbys_take_a_topology_value_too_and_shared_addresses_only_warn() {
    let mut spec = sip(1, 0, "rack");
    spec["spec"]["nodes"]["ControlPlane"]["count"]["standby"] = 1.into();
    let same = |name, rack| {
        node(name, "control", rack).networks(json!([{"id": "oam", "ip_address": "192.0.2.139"}]))
    };
    let plan = schedule(&spec, &[same("h1", "r1"), same("h2", "r1"), same("h3", "r2")]);
    assert_eq!(picked(&plan), "h1* h3?");
    assert_eq!(standing(&plan, "h2"), "not selected: rack r1 holds h1");
    warns(&plan, "h1, h3 share the address 192.0.2.139");
    warns(&plan, "no status");
}

#[test]
fn s1_no_free_host_is_no_error_when_none_is_needed() {
    let plan = schedule(&sip(1, 0, "rack"), &[node("h1", "control", "r1").labelled("sub")]);
    assert!(!plan.is_blocked() && plan.content.steps.iter().all(|step| !step.id.0.ends_with("-hosts")));
}

#[test]
fn s2_a_surplus_claims_nothing_and_spares_the_host_in_use() {
    let mut nodes = nodes(7);
    nodes[..2].iter_mut().for_each(|node| *node = node.clone().labelled("sub"));
    nodes[1].host["spec"]["consumerRef"] = json!({"kind": "Metal3Machine", "name": "m"});
    let plan = schedule(&sip(1, 0, "rack"), &nodes);
    assert_eq!(picked(&plan), "h2* -h1");
    warns(&plan, "surplus of 1");
}

#[test]
fn s3_and_s4_a_domain_is_used_up_by_a_claimed_host_and_not_by_a_rejected_one() {
    let [first, second, third] =
        [("h1", "r1"), ("h2", "r1"), ("h3", "r2")].map(|(name, rack)| node(name, "control", rack));
    let nodes = [first.clone().labelled("sub"), second.clone(), third];
    assert_eq!(picked(&schedule(&sip(2, 0, "rack"), &nodes)), "h1* h3");
    let broken = first.with(|node| node.host["spec"]["networkData"] = Value::Null);
    assert_eq!(picked(&schedule(&sip(1, 0, "rack"), &[broken, second])), "h2*");
}

#[test]
fn s5_a_failed_read_never_changes_how_many_are_taken() {
    let mut observed = observed_of(&objects(&nodes(4)));
    let subject = subject_of(&sip(2, 0, "rack"), &observed);
    for (lookup, expected) in [(Lookup::Unknown("timeout".into()), "h1* h2"), (Lookup::Missing, "h1* h3")] {
        observed.secrets.get_mut(&id("h2")).unwrap().network = Some(lookup);
        assert_eq!(picked(&plan(&subject, Intent::Schedule, &observed)), expected);
    }
}

#[test]
fn s7_every_service_needs_its_address() {
    let mut spec = sip(1, 0, "rack");
    spec["spec"]["services"]["jumpHost"] =
        json!([{"image": "jump", "nodePort": 30022, "nodeSSHPrivateKeys": "keys", "nodeInterfaceId": "pxe"}]);
    assert_eq!(standing(&schedule(&spec, &nodes(1)), "h1"), "unable to schedule: no address on pxe");
}

#[test]
fn s8_dhcp_is_no_address_and_a_prefix_is_stripped() {
    let dhcp = json!([{"id": "oam", "type": "ipv4_dhcp"}]);
    assert_eq!(why_not(|node| *node = node.clone().networks(dhcp)), "unable to schedule: no address on oam");
    let cidr = [node("h1", "control", "r").networks(json!([{"id": "oam", "ip_address": "192.0.2.5/24"}]))];
    assert_eq!(schedule(&sip(1, 0, "rack"), &cidr).placements()[0].address, "192.0.2.5".parse().ok());
}

#[test]
fn s9_hosts_are_told_apart_by_namespace() {
    let within = |namespace: &str, rack| {
        node("h", "control", rack).with(|node| {
            [&mut node.host, &mut node.network, &mut node.login]
                .into_iter()
                .for_each(|object| object["metadata"]["namespace"] = namespace.into())
        })
    };
    let nodes = [within("ns1", "r1"), within("ns2", "r2")];
    let plan = schedule(&sip(2, 0, "rack"), &nodes);
    let hosts = Vec::from_iter(plan.placements().iter().map(|place| place.host.to_string()));
    assert_eq!(hosts, ["ns1/h", "ns2/h"]);
    assert_eq!(picked(&schedule(&sip(0, 0, "rack"), &nodes.map(|node| node.labelled("sub")))), "-h -h");
}

#[test]
fn s11_roles_that_want_the_same_host_are_both_filled() {
    for (narrow, wide, expected) in
        [("ControlPlane", "Worker", "h1* H2"), ("Worker", "ControlPlane", "h2* H1")]
    {
        let mut spec = sip(1, 1, "rack");
        spec["spec"]["nodes"][narrow]["labelSelector"] = json!({"matchLabels": {"host": "h1"}});
        spec["spec"]["nodes"][wide]["labelSelector"] = json!({});
        assert_eq!(picked(&schedule(&spec, &nodes(2))), expected);
    }
}

#[test]
fn s13_a_host_with_no_labels_gets_the_three_and_nothing_else() {
    let mut spec = sip(1, 0, "");
    spec["spec"]["nodes"]["ControlPlane"]["labelSelector"] = Value::Null;
    let plan =
        schedule(&spec, &[node("h1", "", "").with(|node| node.host["metadata"]["labels"] = Value::Null)]);
    let work = work(&plan);
    let labels = json!({"sip.airshipit.org/cluster-namespace": "fleet", "sip.airshipit.org/cluster-name": "sub", "sip.airshipit.org/node-type": "ControlPlane"});
    assert_eq!(claim_patch(&work.subject, &work.placements[0]), json!({"metadata": {"labels": labels}}));
}

#[test]
fn s14_and_s21_counts_and_the_name_are_validated_first() {
    assert!(mistakes(&sip(-1, 0, "rack")).contains("spec.nodes.ControlPlane.count.active: must be from 0"));
    let mut spec = sip(1, 0, "rack");
    spec["spec"]["nodes"]["Worker"]["count"] = Value::Null;
    spec["metadata"]["name"] = "n".repeat(64).into();
    assert!(mistakes(&spec).contains("spec.nodes.Worker.count: required"));
    assert!(mistakes(&spec).contains("cannot be a label's value"));
}

#[test]
fn s15_only_hosts_that_are_safe_to_pick_are_taken() {
    let with = |part: &str, field: &str, value: Value| why_not(|node| node.host[part][field] = value);
    let claimed = with("spec", "consumerRef", json!({"kind": "Metal3Machine", "name": "m"}));
    assert_eq!(claimed, "not selected: claimed by Metal3Machine m");
    let provisioned = with("status", "provisioning", json!({"state": "provisioned"}));
    assert!(provisioned.contains("takes only available hosts"));
    assert!(with("spec", "externallyProvisioned", true.into()).contains("takes only available hosts"));
    assert!(with("spec", "image", json!({"url": "http://192.0.2.1/os"})).contains("has an image"));
    let reuse = "infrastructure.cluster.x-k8s.io/node-reuse";
    assert!(why_not(|node| node.host["metadata"]["labels"][reuse] = "md".into()).contains("reuse"));
    for mark in [
        "baremetalhost.metal3.io/paused",
        "baremetalhost.metal3.io/detached",
        "capm3.metal3.io/unhealthy",
        "capi.metal3.io/unhealthy",
    ] {
        assert!(
            with("metadata", "annotations", json!({mark: ""})).contains(mark.rsplit('/').next().unwrap())
        );
    }
}

#[test]
fn s16_secret_references_follow_metal3() {
    let by_value = node("h1", "control", "r").with(|node| {
        node.network["stringData"] = json!({"value": node.network["stringData"]["networkData"]})
    });
    assert_eq!(schedule(&sip(1, 0, "rack"), &[by_value]).placements()[0].address, Some(address("h1")));
    let elsewhere = |node: &mut Node| {
        node.host["spec"]["networkData"]["namespace"] = "other".into();
        node.network["metadata"]["namespace"] = "other".into();
    };
    assert!(why_not(elsewhere).contains("own namespace"));
}

#[test]
fn s17_a_broken_claimed_host_is_counted_and_reported() {
    let broken = node("h1", "control", "r1")
        .labelled("sub")
        .with(|node| node.host["spec"]["networkData"] = Value::Null);
    let plan = schedule(&sip(1, 0, "rack"), &[broken, node("h2", "control", "r2")]);
    assert_eq!(picked(&plan), "h1*");
    warns(&plan, "h1 is claimed but broken: has no networkData");
}

#[test]
fn s18_a_login_is_trimmed_and_must_not_be_empty() {
    for empty in ["", " \n"] {
        let why = why_not(|node| node.login["stringData"]["password"] = empty.into());
        assert!(why.ends_with("has no password"));
    }
    let padded = node("h1", "control", "r").with(|node| node.login["stringData"]["password"] = "x\n".into());
    assert_eq!(picked(&schedule(&sip(1, 0, "rack"), &[padded])), "h1*");
}

#[test]
fn s19_a_host_without_the_topology_label_is_not_taken() {
    let why = why_not(|node| drop(node.host["metadata"]["labels"].as_object_mut().unwrap().remove("rack")));
    assert_eq!(why, "unable to schedule: has no rack label");
}
