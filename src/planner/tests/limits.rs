//! Names, labels and ranges that Kubernetes would refuse. A schedule contacts no host, as a plan from files does not.

use super::real_hosts::{cluster, founded_on_the_rack, pin, rack};
use super::remedies::{check_remedy, with};
use super::*;

const CONTROLLERS: &str = "extraFlags.kube-controller-manager";

fn in_range(workers: usize, pods: &str) -> ClusterSubject {
    with(&cluster(workers), "network.podRange", pods.into())
}

fn many(count: usize) -> Observed {
    observed((0..count).map(|number| {
        let mut host = host(&format!("h{number}"), "r1");
        host.address_annotation = Some(format!("198.18.{}.{}", number / 200, number % 200 + 1));
        host
    }))
}

#[test]
fn the_pod_range_has_a_block_for_every_node() {
    for intent in [Intent::Schedule, Intent::Apply] {
        let widened = check_remedy(&in_range(2, "10.244.0.0/22"), intent, &rack(), BlockerKind::BadRange);
        assert_eq!(widened.spec, in_range(2, "10.244.0.0/21").spec);
    }
    let fits = |subject: &ClusterSubject| blocker_kinds(&schedule(subject, &rack())).is_empty();
    assert!(fits(&with(&in_range(1, "10.244.0.0/22"), "roles.worker.standby", 1.into())));
    let small = in_range(2, "10.244.0.0/24");
    assert!(fits(&with(&small, CONTROLLERS, json!({"node-cidr-mask-size": 27}))));
    assert!(!fits(&with(&small, CONTROLLERS, json!({"node_cidr_mask_size_ipv4": 26}))));
    let own_cni = with(&small, "network.podNetwork", "none".into());
    assert!(schedule(&own_cni, &rack()).blockers[0].remedy.ends_with("allocate-node-cidrs to false"));
    assert!(fits(&with(&own_cni, CONTROLLERS, json!({"allocate-node-cidrs": false}))));
}

#[test]
fn the_default_range_is_outgrown_by_a_cluster_that_can_be_built() {
    assert_eq!(blocker_kinds(&schedule(&cluster(253), &many(300))), []);
    check_remedy(&cluster(254), Intent::Schedule, &many(300), BlockerKind::BadRange);
    assert_eq!(blocker_kinds(&schedule(&with(&cluster(254), "endpoint", Value::Null), &many(300))), []);
}

#[test]
fn a_built_cluster_grows_no_further_than_its_range_and_one_that_has_is_still_looked_after() {
    let sized = |workers| in_range(workers, "10.244.0.0/22");
    let mut observed = founded_on_the_rack(&sized(0));
    assert_eq!(blocker_kinds(&schedule(&sized(1), &observed)), []);
    let refused = schedule(&sized(2), &observed).blockers.remove(0);
    assert_eq!(refused.reason, BlockerKind::BadRange);
    assert!(refused.remedy.contains("keep to 4 nodes"), "{refused}");

    pin(&mut observed, "d", "worker");
    let swapped = with(&sized(1), "exclude", json!(["d"]));
    let refused = plan(&swapped, Intent::Apply, &observed).blockers.remove(0);
    assert!(refused.remedy.starts_with("Lower the number of workers"));
    let lowered = with(&swapped, "roles.worker.active", 0.into());
    assert_eq!(blocker_kinds(&plan(&lowered, Intent::Apply, &observed)), []);

    pin(&mut observed, "e", "worker");
    assert_eq!(blocker_kinds(&plan(&sized(2), Intent::Apply, &observed)), []);
}

#[test]
fn a_range_or_a_flag_that_cannot_work_is_named_with_the_edit_that_fixes_it() {
    use BlockerKind::{BadFlag, BadRange};
    let kubelet =
        |flag: &str, bad: &str, good: &str| ("extraFlags.kubelet", json!({flag: [good, bad]}), BadFlag);
    for (field, value, reason) in [
        ("network.podRange", json!("169.254.0.0/16"), BadRange),
        ("network.serviceRange", json!("127.16.0.0/16"), BadRange),
        (CONTROLLERS, json!({"node-cidr-mask-size": 15}), BadRange),
        (CONTROLLERS, json!({"node-cidr-mask-size": 31}), BadRange),
        (CONTROLLERS, json!({"node-cidr-mask-size": "wide"}), BadRange),
        (CONTROLLERS, json!({"node-cidr-mask-size-ipv6": 64}), BadRange),
        (CONTROLLERS, json!({"node-cidr-mask-size": 25, "node-cidr-mask-size-ipv4": 25}), BadRange),
        (CONTROLLERS, json!({"allocate_node_cidrs": false}), BadFlag),
        ("extraFlags.kube-apiserver", json!({"enable-bootstrap-token-auth": false}), BadFlag),
        ("extraFlags.kube-apiserver", json!({"service-node-port-range": "32767-30000"}), BadFlag),
        kubelet("node-labels", "node-role.kubernetes.io/worker=", "node.kubernetes.io/pool=a"),
        kubelet("node-labels", "example.k8s.io/a=b", "topology.kubernetes.io/region=a"),
        kubelet("node-labels", "tier=a/b", "notkubernetes.io/a="),
        kubelet("node-labels", "a/b/c=d", "a.kubelet.kubernetes.io/b"),
        kubelet("register-with-taints", "gpu=yes", "gpu:NoSchedule"),
        kubelet("register-with-taints", "gpu:NoScheduling", "example.org/gpu=yes:NoExecute"),
    ] {
        check_remedy(&with(&cluster(1), field, value), Intent::Schedule, &rack(), reason);
    }
    let half = with(&cluster(1), "extraFlags.kube-apiserver.oidc-client-id", "k".into());
    assert_eq!(blocker_kinds(&schedule(&half, &rack())), [BadFlag]);
}

#[test]
fn no_certificate_of_ones_own_answers_to_a_name_that_nodes_or_pods_call() {
    let behind = with(&cluster(0), "endpoint", json!({"balancer": "api.example.org"}));
    for bad in ["a,b", "a,b:api.example.org", "a,b:x.example,*.example.org", "a,b:kubernetes.default.svc"] {
        let pairs = json!({"tls-sni-cert-key": ["c,d:public.example.org", bad]});
        let subject = with(&behind, "extraFlags.kube-apiserver", pairs);
        check_remedy(&subject, Intent::Schedule, &rack(), BlockerKind::BadFlag);
    }
}

#[test]
fn an_ipv6_range_is_split_by_sixteen_bits_at_most() {
    let mut observed = rack();
    for name in ["a", "b", "c", "d", "e"] {
        edit(&mut observed, name, |host| host.address_annotation = Some(format!("2001:db8::{name}")));
    }
    let subject = with(&cluster(1), "endpoint.virtualAddress", "2001:db8::100".into());
    let masked = |mask: u8| with(&subject, CONTROLLERS, json!({"node-cidr-mask-size": mask}));
    assert_eq!(blocker_kinds(&schedule(&masked(72), &observed)), []);
    check_remedy(&masked(73), Intent::Schedule, &observed, BlockerKind::BadRange);
}

#[test]
fn no_range_holds_a_host_or_the_endpoint_and_all_are_of_one_family() {
    for (field, value, said) in [
        ("network.podRange", json!("192.0.0.0/16"), "overlaps the address of a, b, c, d"),
        ("network.serviceRange", json!("192.0.2.96/27"), "overlaps the endpoint"),
        ("endpoint", json!({"balancer": "10.96.0.5"}), "overlaps the endpoint"),
        ("endpoint.virtualAddress", json!("192.0.2.2"), "which is the virtual address"),
        ("network.podRange", json!("fd00:1::/56"), "different IP families"),
    ] {
        let blockers = schedule(&with(&cluster(1), field, value), &rack()).blockers;
        assert!(matches!(&blockers[..], [only] if only.detail.contains(said)), "{blockers:?}");
    }
    for address in ["169.254.1.1", "10.244.3.1"] {
        let mut observed = founded_on_the_rack(&cluster(0));
        edit(&mut observed, "d", |host| host.address_annotation = Some(address.into()));
        let pinned = with(&cluster(1), "roles.worker.hosts", json!(["d"]));
        assert!(schedule(&pinned, &observed).is_blocked(), "{address}");
        assert_eq!(blocker_kinds(&schedule(&with(&cluster(1), "exclude", json!(["d"])), &observed)), []);
    }
}

#[test]
fn a_name_fits_the_label_or_the_certificate_that_it_goes_into() {
    let (longest, too_long) = (format!("{}.b", "a".repeat(61)), format!("{}.b", "a".repeat(62)));
    let fleet = observed([&too_long, &longest, "y", "z"].map(|name| host(name, "r1")));
    let refused = schedule(&cluster(1), &fleet).blockers.remove(0);
    assert_eq!(refused.reason, BlockerKind::BadName);
    assert!(refused.remedy.ends_with(&format!("add {too_long} to exclude")));
    assert_eq!(blocker_kinds(&schedule(&with(&cluster(0), "exclude", json!([too_long])), &fleet)), []);

    let spread = with(&cluster(0), "roles.controlPlane.spreadBy", "rack".into());
    let racks = observed([("a", "r1"), ("b", "r2"), ("c", "row 3")].map(|(name, rack)| host(name, rack)));
    assert_eq!(blocker_kinds(&schedule(&spread, &racks)), [BlockerKind::BadName]);

    let named = |name: &str| with(&cluster(0), "extraSans", json!([name]));
    for name in ["192.0.2.300", "*.192.0.2.1", &format!("{}.example", "a".repeat(64))] {
        assert_eq!(blocker_kinds(&schedule(&named(name), &rack())), [BlockerKind::BadName], "{name}");
        assert_eq!(blocker_kinds(&schedule(&named(name), &founded_on_the_rack(&named(name)))), []);
    }
    for name in ["192.0.2.30", "*.k8s.example", "2001:db8::1", "api1"] {
        assert_eq!(blocker_kinds(&schedule(&named(name), &rack())), [], "{name}");
    }
}
