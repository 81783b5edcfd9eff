//! Founding log sets. M1 to M9 are the faults of MatrixOne's operator; M9 needs a server.

use super::*;
use crate::interop::log_set::{config_map, decision_patch, from_file, parse, stored_config, toml};
use crate::model::log_set::{Bootstrap, LogSet, StoredConfig};
use crate::planner::log_set::{bootstrap, plan};

const ANNOTATION: &str = "logset.matrixorigin.io/bootstrap";

fn log_set(replicas: i64, config: Value, decision: Option<&str>) -> LogSet {
    let annotations = decision.map(|decision| json!({ANNOTATION: decision}));
    let metadata = json!({"namespace": "fleet", "name": "mo", "uid": "uid-mo", "annotations": annotations});
    parse(&json!({"metadata": metadata, "spec": {"replicas": replicas, "initialConfig": config}}))
}

fn of(count: i64) -> LogSet {
    log_set(count, json!({"logShardReplicas": count}), None)
}

fn founded(log_set: &LogSet) -> Bootstrap {
    bootstrap(log_set).unwrap().0
}

#[track_caller]
fn refused(log_set: &LogSet, kind: BlockerKind, why: &str) {
    let plan = plan(log_set, None);
    assert_eq!(blocker_kinds(&plan), [kind]);
    assert!(plan.blockers[0].detail.contains(why), "{}", plan.blockers[0]);
}

#[test]
fn the_file_and_the_annotation_are_laid_out_as_the_operators() {
    let restored = founded(&log_set(3, json!({"restoreFrom": "hk_data"}), None));
    let members =
        [0, 1, 2].map(|n| format!("\"{}:00000000-0000-0000-0000-00000000000{n}\"", 131_072 + n)).join(", ");
    let plain = format!(
        "\n[logservice]\n\n[logservice.BootstrapConfig]\nbootstrap-cluster = true\ninit-hakeeper-members = [{members}]\n\
         num-of-dn-shards = 1\nnum-of-log-shard-replicas = 3\nnum-of-log-shards = 1\n"
    );
    assert_eq!(toml(&founded(&of(3))), plain);
    let restore = "\n[logservice.BootstrapConfig.restore]\nfile-path = \"BACKUP://hk_data\"\n";
    assert_eq!(toml(&restored), plain + restore);
    let patch = decision_patch(&founded(&of(1)).members);
    assert_eq!(patch["metadata"]["annotations"][ANNOTATION], r#"[{"ordinal":0,"replicaId":131072}]"#);
    assert_eq!(founded(&of(11)).members[10].member(), "131082:00000000-0000-0000-0000-00000000000a");
}

#[test]
fn m1_the_end_of_the_range_is_excluded() {
    assert_eq!(founded(&of(131_072)).members.last().unwrap().replica_id, 262_143);
    for count in [131_073, i64::MAX] {
        refused(&of(count), BlockerKind::BadLogSet, "from 1 to 131072");
    }
}

#[test]
fn m2_the_webhooks_defaults_are_applied() {
    for (replicas, members) in [(1, 1), (2, 1), (3, 3), (5, 3)] {
        let found = founded(&log_set(replicas, Value::Null, None));
        assert_eq!((found.members.len(), found.shards), (members, 1));
    }
}

#[test]
fn m3_no_members_is_no_decision() {
    for count in [0, -1] {
        let log_set = log_set(3, json!({"logShardReplicas": count}), None);
        refused(&log_set, BlockerKind::BadLogSet, "logShardReplicas");
    }
    refused(&log_set(3, json!({"logShards": 0, "dnShards": 0}), None), BlockerKind::BadLogSet, "logShards");
}

#[test]
fn m4_a_bad_decision_is_refused_and_never_replaced() {
    for (decision, why) in [
        ("[]", "no members"),
        ("", "not a list"),
        ("null", "not a list"),
        (r#"[{"ordinal":0,"replicaId":131072},{"ordinal":1,"replicaId":131072}]"#, "used twice"),
        (r#"[{"ordinal":0,"replicaId":131072},{"ordinal":0,"replicaId":131073}]"#, "used twice"),
        (r#"[{"ordinal":0,"replicaId":5}]"#, "outside"),
        (r#"[{"ordinal":0,"replicaId":262144}]"#, "outside"),
        (r#"[{"ordinal":-1,"replicaId":131072}]"#, "ordinal -1"),
    ] {
        refused(&log_set(3, Value::Null, Some(decision)), BlockerKind::BadDecision, why);
    }
}

#[test]
fn m5_the_decision_gives_the_count_too() {
    let (found, warnings) =
        bootstrap(&log_set(3, Value::Null, Some(r#"[{"ordinal":2,"replicaId":131080}]"#))).unwrap();
    let file = toml(&found);
    assert!(file.contains("[\"131080:00000000-0000-0000-0000-000000000002\"]"), "{file}");
    assert!(file.contains("replicas = 1\n"), "{file}");
    let expected = "the spec asks for 3 log shard replicas, but 1 were decided, and the decision wins";
    assert_eq!(warnings, [expected]);
}

#[test]
fn m6_every_member_needs_a_pod() {
    for replicas in [0, 1] {
        let log_set = log_set(replicas, json!({"logShardReplicas": 3}), None);
        refused(&log_set, BlockerKind::BadLogSet, "need 3 pods");
    }
}

#[test]
fn m7_shard_counts_must_agree() {
    refused(&log_set(3, json!({"logShards": 2, "dnShards": 1}), None), BlockerKind::BadLogSet, "must equal");
}

#[test]
fn m8_an_empty_restore_path_is_none_and_any_other_stays_text() {
    assert_eq!(founded(&log_set(3, json!({"restoreFrom": ""}), None)).restore_from, None);
    let path = r#"a" \ é = ["#;
    let read: Value =
        ::toml::from_str(&toml(&founded(&log_set(3, json!({"restoreFrom": path}), None)))).unwrap();
    assert_eq!(read["logservice"]["BootstrapConfig"]["restore"]["file-path"], format!("BACKUP://{path}"));
}

#[test]
fn a_config_map_that_exists_is_checked_and_left_alone() {
    let decided = |replicas| log_set(replicas, Value::Null, Some(r#"[{"ordinal":0,"replicaId":131072}]"#));
    let config = |count| stored_config(&config_map(&of(count), &founded(&of(count))));
    for replicas in [0, 1, 5] {
        let again = plan(&decided(replicas), Some(&config(1)));
        assert!(!again.is_blocked() && !again.has_work());
    }
    assert_eq!(blocker_kinds(&plan(&decided(3), Some(&config(3)))), [BlockerKind::ForeignData]);
    let miscounted = StoredConfig { replicas: Some(3), ..config(1) };
    assert_eq!(blocker_kinds(&plan(&decided(3), Some(&miscounted))), [BlockerKind::ForeignData]);
    let without_decision = plan(&of(3), Some(&config(3)));
    assert_eq!(blocker_kinds(&without_decision), [BlockerKind::ForeignData]);
}

#[test]
fn a_file_is_checked_as_the_api_would_and_a_cluster_restore_reaches_its_log_set() {
    let read = |text: &str| from_file("mo.yaml", text.as_bytes()).map_err(|error| error.to_string());
    let cluster =
        read("kind: MatrixOneCluster\nspec: {restoreFrom: bucket/x, logService: {replicas: 3}}").unwrap();
    assert_eq!(founded(&cluster).restore_from.as_deref(), Some("hk_data"));
    for (spec, mistake) in [
        ("{}", "spec.replicas"),
        ("{replicas: '3'}", "spec.replicas"),
        ("{replicas: 3, initialconfig: {}}", "initialConfig"),
        ("{replicas: 3, initialConfig: {logShardReplica: 1}}", "logShardReplicas"),
    ] {
        let error = read(&format!("kind: LogSet\nspec: {spec}")).unwrap_err();
        assert!(error.contains("mo.yaml:2") && error.contains(mistake), "{error}");
    }
}
