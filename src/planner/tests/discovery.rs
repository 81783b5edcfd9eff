//! Discovery from volume listings. G1 to G11 are the faults of kOps' own; G4 and G11 need a server.

use super::*;
use crate::interop::volumes;
use crate::model::etcd::discovery::Discovery;
use crate::planner::discovery::among_disks;

const CLUSTER: &str = "prod.example.com";

fn disk(name: &str, main: &str) -> Value {
    json!({"name": name, "zone": "https://example.invalid/zones/z1", "labels": {
        "k8s-io-cluster-name": "prod-example-com", "k8s-io-role-master": "master", "k8s-io-etcd-main": main,
    }})
}

fn without(mut disk: Value, label: &str) -> Value {
    disk["labels"].as_object_mut().unwrap().remove(label);
    disk
}

fn with(mut disk: Value, label: &str, value: &str) -> Value {
    disk["labels"][label] = value.into();
    disk
}

fn find(cluster: &str, listing: Value) -> Discovery {
    among_disks(cluster, &volumes::parse("disks.json", listing.to_string().as_bytes()).unwrap())
}

/// `main: a=d0 b=d1 -c`, where c is missing.
fn short(found: &Discovery) -> String {
    let clusters = found.etcd_clusters.iter().map(|cluster| {
        let members = cluster.etcd_members.iter();
        let members = members.map(|member| format!(" {}={}", member.name, member.location.volume_id));
        let missing = cluster.missing.iter().map(|name| format!(" -{name}"));
        format!("{}:{}", cluster.name, members.chain(missing).collect::<String>())
    });
    clusters.collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn check(listing: Value, members: &str, warnings: &[&str]) {
    let found = find(CLUSTER, listing);
    assert_eq!(short(&found), members, "{:?}", found.warnings);
    assert_eq!(found.warnings.len(), warnings.len(), "{:?}", found.warnings);
    for (warning, expected) in found.warnings.iter().zip(warnings) {
        assert!(warning.contains(expected), "no {expected:?} in {warning:?}");
    }
}

#[test]
fn both_generations_of_gce_labels_give_a_whole_cluster() {
    for specs in [["a-2fa-2cb-2cc", "b-2fa-2cb-2cc", "c-2fa-2cb-2cc"], ["a-2fa", "b-2fb", "c-2fc"]] {
        let disks = json!([disk("d0", specs[0]), disk("d1", specs[1]), disk("d2", specs[2])]);
        check(disks, "main: a=d0 b=d1 c=d2", &[]);
    }
}

#[test]
fn aws_azure_and_openstack_have_their_own_keys() {
    let tags =
        [("KubernetesCluster", CLUSTER), ("k8s.io/etcd/main", "a/a"), ("k8s.io/role/control-plane", "1")];
    let listed = tags.map(|(key, value)| json!({"Key": key, "Value": value}));
    check(json!({"Volumes": [{"VolumeId": "vol-1", "Tags": listed}]}), "main: a=vol-1", &[]);
    let metadata: Value = tags.into_iter().collect();
    check(json!({"volumes": [{"id": "7f", "name": "remark", "metadata": metadata}]}), "main: a=7f", &[]);

    let azure = |name, member| {
        let spec = format!("{member}/a,b,c");
        json!({"name": name, "tags": {"KubernetesCluster": CLUSTER, "k8s.io_role_master": "1", "k8s.io_etcd_main": spec}})
    };
    let other = json!({"name": "d3", "tags": {"KubernetesCluster": "other"}});
    check(json!([azure("d2", "c"), azure("d0", "a"), other, azure("d1", "b")]), "main: a=d0 b=d1 c=d2", &[]);
}

#[test]
fn g1_a_disk_with_two_etcd_labels_is_in_both_clusters() {
    let both = with(disk("d0", "a-2fa"), "k8s-io-etcd-events", "a-2fa");
    check(json!([both]), "events: a=d0; main: a=d0", &["d0 in z1 is labelled for events, main"]);
}

#[test]
fn g2_the_order_of_the_listing_changes_nothing() {
    let events = |name, spec| with(without(disk(name, ""), "k8s-io-etcd-main"), "k8s-io-etcd-events", spec);
    let mut disks = vec![disk("m2", "b-2fb"), events("e1", "a-2fa"), disk("bad", "-")];
    disks.extend([disk("m1", "a-2fa"), events("e2", "b-2fb")]);
    let first = find(CLUSTER, json!(disks));
    assert_eq!(short(&first), "events: a=e1 b=e2; main: a=m1 b=m2");
    for seed in 0..20 {
        fastrand::Rng::with_seed(seed).shuffle(&mut disks);
        assert_eq!(find(CLUSTER, json!(disks)), first);
    }
}

#[test]
fn g3_g6_a_bad_label_names_its_disk_and_keeps_the_others() {
    for bad in ["a-2", "-2f", "us-east", ""] {
        let warning = "odd in z1: the label k8s-io-etcd-main is malformed";
        check(json!([disk("odd", bad), disk("d1", "b-2fb")]), "main: b=d1", &[warning]);
    }
    let roleless = without(disk("odd", "a-2"), "k8s-io-role-master");
    let warnings = ["odd in z1 has an etcd label but no", "malformed"];
    check(json!([roleless, disk("d1", "b-2fb")]), "main: b=d1", &warnings);
}

#[test]
fn g5_the_lists_on_the_volumes_are_compared() {
    let (a, b) = (disk("d0", "a-2fa-2cb-2cc"), disk("d1", "b-2fa-2cb-2cc"));
    check(json!([a, b]), "main: a=d0 b=d1 -c", &["member c has no volume"]);
    check(json!([disk("d0", "a-2fa"), disk("d1", "a-2fa")]), "main: a=d0 a=d1", &["more than one volume"]);
    check(json!([a, b, disk("d2", "c-2fb-2cc")]), "main: a=d0 b=d1 c=d2", &["disagree about the members"]);
    check(json!([a, b, disk("d2", "c-2fc")]), "main: a=d0 b=d1 c=d2", &[]);
}

#[test]
fn g7_an_empty_name_matches_nothing() {
    let label = "k8s-io-cluster-name";
    let disks = json!([with(disk("d0", "a-2fa"), label, ""), without(disk("d1", "b-2fb"), label)]);
    assert_eq!(find("", disks.clone()).etcd_clusters, []);
    let warnings = ["d0 in z1 has an etcd label but names no cluster", "d1 in z1", "no etcd volume of prod"];
    check(disks, "", &warnings);
}

#[test]
fn g8_near_misses_are_left_out_with_a_warning() {
    let good = disk("d1", "b-2fb");
    let roleless = without(disk("d0", "a-2fa"), "k8s-io-role-master");
    check(json!([roleless, good]), "main: b=d1", &["no control-plane role label"]);
    let bare = with(without(disk("d0", ""), "k8s-io-etcd-main"), "k8s-io-etcd-", "a-2fa");
    check(json!([bare, good]), "main: b=d1", &["names no etcd cluster"]);
}

#[test]
fn g9_one_name_in_two_places_stays_two_volumes() {
    let mut regional = disk("data", "b-2fb");
    (regional["zone"], regional["region"]) = (Value::Null, "https://example.invalid/regions/r1".into());
    let found = json!(find(CLUSTER, json!([disk("data", "a-2fa"), regional])));
    assert_eq!(
        found["etcdClusters"][0]["etcdMembers"],
        json!([{"name": "a", "volumeID": "data", "zone": "z1"}, {"name": "b", "volumeID": "data", "zone": "r1"}])
    );
}

#[test]
fn g10_names_that_share_a_label_show_as_duplicates() {
    let of = |name| with(disk(name, "a-2fa"), "k8s-io-cluster-name", "a-b-c");
    for cluster in ["a.b-c", "a-b.c"] {
        let warnings = find(cluster, json!([of("ours"), of("theirs")])).warnings;
        assert_eq!(warnings, ["main: member a has more than one volume: ours in z1, theirs in z1"]);
    }
}

#[test]
fn a_listing_that_admits_a_gap_is_incomplete() {
    let disks = json!([disk("d0", "a-2fa-2cb")]);
    assert!(!find(CLUSTER, json!({"items": disks})).incomplete);
    for listing in [
        json!({"items": disks, "nextPageToken": "2"}),
        json!([disks[0], {"name": "odd", "labels": {"x": ["y"]}}]),
        json!({"items": {"zones/z1": {"disks": disks}}, "unreachables": ["zones/z2"]}),
        json!({"items": {"zones/z1": {"disks": disks}, "zones/z2": {"warning": {"code": "UNREACHABLE"}}}}),
    ] {
        let found = find(CLUSTER, listing);
        assert!(found.incomplete && found.etcd_clusters[0].unknown == ["b"], "{found:?}");
        assert_eq!(short(&found), "main: a=d0");
    }
}

#[test]
fn what_is_not_a_listing_is_never_an_empty_one() {
    for text in [
        "",
        "NAME  ZONE\nd0  z1",
        "{}",
        "[3]",
        r#"{"volumes": [{"id": "u1", "name": "summary"}]}"#,
        r#"[{"name": "d0""#,
        r#"{"error": {"message": "no"}}"#,
        r#"{"items": [{"kind": "compute#zone", "name": "z"}]}"#,
    ] {
        assert!(volumes::parse("f", text.as_bytes()).is_err(), "{text}");
    }
}
