//! The shipped alert rules, and the metrics, as Prometheus' own promtool finds them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use super::shrink;
use crate::support::runbook::Runbook;
use crate::support::{Lab, Load, Output, eventually, fetched, get};

const RULES: &str = include_str!("../../../assets/engine/alerts.yaml");
const PAGE: &str = include_str!("../../../docs/how-to/alerts.md");
const ABSENT: i64 = -1;

/// A series without the labels of its cluster, and its value.
type Sample = (&'static str, i64);

const RUNNING: Sample = (r#"cluster_plans{phase="running"}"#, 1);
const BUILT: &str = r#"cluster_phase{phase="built"}"#;
const DEGRADED: Sample = ("cluster_healthy", 0);
const VOTERS_IN_MAINTENANCE: &str = r#"cluster_down_in_maintenance{kind="voter"}"#;
const SERVERS_IN_MAINTENANCE: &str = r#"cluster_down_in_maintenance{kind="api-server"}"#;
const NODES_IN_MAINTENANCE: &str = r#"cluster_down_in_maintenance{kind="node"}"#;
const WELL: [Sample; 23] = [
    ("api_up", 1),
    ("webhook_queued_messages", 0),
    (r#"webhook_messages_total{outcome="dropped"}"#, 0),
    (BUILT, 1),
    ("cluster_healthy", 1),
    ("etcd_voters", 3),
    ("etcd_healthy_voters", 3),
    (r#"etcd_alarm{alarm="NOSPACE"}"#, 0),
    (r#"etcd_alarm{alarm="CORRUPT"}"#, 0),
    ("cluster_api_servers", 3),
    ("cluster_ready_api_servers", 3),
    ("cluster_nodes", 5),
    ("cluster_ready_nodes", 5),
    (VOTERS_IN_MAINTENANCE, 0),
    (SERVERS_IN_MAINTENANCE, 0),
    (NODES_IN_MAINTENANCE, 0),
    ("cluster_shut_down", 0),
    ("cluster_certificates_due", 0),
    ("cluster_certificate_expiry_timestamp_seconds", 30 * 86_400),
    ("cluster_backup_failing", 0),
    ("cluster_deleting", 0),
    ("cluster_failed_plans", 0),
    (r#"cluster_plans{phase="done"}"#, 1),
];

/// What differs from a healthy cluster, for how many minutes, and every alert that fires by then.
const CASES: &[(&[Sample], u32, &[&str])] = &[
    (&[DEGRADED], 12, &["ClusterDegraded"]),
    (&[DEGRADED], 8, &[]),
    (&[("cluster_healthy", ABSENT)], 7, &["HealthUnknown"]),
    (&[("etcd_healthy_voters", 0)], 7, &["EtcdNoQuorum"]),
    (&[("etcd_healthy_voters", 2)], 7, &["EtcdMemberDown"]),
    (&[(r#"etcd_alarm{alarm="NOSPACE"}"#, 1)], 3, &["EtcdDatabaseFull"]),
    (&[(r#"etcd_alarm{alarm="CORRUPT"}"#, 1), ("etcd_healthy_voters", 0)], 7, &["EtcdCorrupt"]),
    (&[("cluster_ready_api_servers", 0), RUNNING], 7, &["NoApiServer"]),
    (&[("cluster_ready_api_servers", 2)], 7, &["ApiServerDown"]),
    (&[("cluster_ready_nodes", 4)], 12, &["NodeNotReady"]),
    (&[("etcd_healthy_voters", 2), (VOTERS_IN_MAINTENANCE, 1)], 60, &[]),
    (&[("etcd_voters", 5), (VOTERS_IN_MAINTENANCE, 1)], 7, &["EtcdMemberDown"]),
    (&[("etcd_healthy_voters", 2), (VOTERS_IN_MAINTENANCE, ABSENT)], 7, &["EtcdMemberDown"]),
    (&[("cluster_ready_api_servers", 2), (SERVERS_IN_MAINTENANCE, 1)], 60, &[]),
    (&[("cluster_ready_api_servers", 1), (SERVERS_IN_MAINTENANCE, 1)], 7, &["ApiServerDown"]),
    (&[("cluster_ready_api_servers", 2), (SERVERS_IN_MAINTENANCE, ABSENT)], 7, &["ApiServerDown"]),
    (&[("cluster_ready_nodes", 4), (NODES_IN_MAINTENANCE, 1)], 60, &[]),
    (&[("cluster_ready_nodes", 3), (NODES_IN_MAINTENANCE, 1)], 12, &["NodeNotReady"]),
    (&[("cluster_ready_nodes", 4), (NODES_IN_MAINTENANCE, ABSENT)], 12, &["NodeNotReady"]),
    (&[("cluster_healthy", ABSENT), ("cluster_shut_down", 1)], 60, &[]),
    (&[DEGRADED, ("cluster_ready_nodes", 4), ("cluster_ready_api_servers", 2), RUNNING], 60, &[]),
    (
        &[
            (BUILT, ABSENT),
            ("cluster_healthy", ABSENT),
            ("etcd_healthy_voters", 0),
            ("cluster_ready_api_servers", 0),
        ],
        60,
        &[],
    ),
    (&[("cluster_certificates_due", 1)], 62, &["CertificatesDue"]),
    (
        &[("cluster_certificates_due", 1), ("cluster_certificate_expiry_timestamp_seconds", 86_400)],
        7,
        &["CertificatesExpiring"],
    ),
    (&[("cluster_backup_failing", 1)], 17, &["BackupFailing"]),
    (&[("cluster_deleting", 1)], 17, &["ClusterDeleting"]),
    (&[("cluster_waiting_plan_age_seconds", 3700)], 2, &["PlanWaiting"]),
    (&[("cluster_waiting_plan_age_seconds", 3500)], 2, &[]),
    (&[("cluster_failed_plans", 1)], 7, &["PlanFailed"]),
    (&[(r#"cluster_plans{phase="paused"}"#, 1)], 32, &["PlanStopped"]),
    (&[(r#"cluster_plans{phase="interrupted"}"#, 1)], 32, &["PlanStopped"]),
    (&[("api_up", ABSENT)], 7, &["EngineDown"]),
    (&[("api_up", 0)], 7, &["ManagementApiDown"]),
    (&[("webhook_queued_messages", 1)], 12, &["WebhookFailing"]),
    (&[(r#"webhook_messages_total{outcome="dropped"}"#, 1)], 12, &["WebhookFailing"]),
];

fn promtool(folder: &Path, arguments: &str, input: &str) -> Output {
    let mut command = Command::new(fetched::promtool());
    command.args(arguments.split(' ')).current_dir(folder);
    Output::of(command, input)
}

fn found<'a>(pattern: &str, text: &'a str) -> BTreeSet<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// Ten good minutes, the trouble, and an hour for it to clear. Two engines export each cluster's series.
fn promtool_test(&(trouble, minutes, alerts): &(&[Sample], u32, &[&str])) -> Value {
    let well = BTreeMap::from(WELL);
    let troubled = BTreeMap::from_iter(WELL.iter().chain(trouble).copied());
    let spell = |value: i64, minutes: u32| match value {
        ABSENT => format!("stale _x{}", minutes - 1),
        value => format!("{value}+0x{}", minutes - 1),
    };
    let series = troubled.iter().flat_map(|(series, &value)| {
        let usual = well.get(series).copied().unwrap_or(ABSENT);
        let values = [spell(usual, 10), spell(value, minutes), spell(usual, 60)].join(" ");
        let (name, own) = series.trim_end_matches('}').split_once('{').unwrap_or((series, ""));
        let is_a_clusters = name.starts_with("cluster") || name.starts_with("etcd");
        let (engines, labels) = if is_a_clusters { (2, r#"namespace="fleet",cluster="edge","#) } else { (1, "") };
        (0..engines).map(move |engine| {
            json!({"series": format!(r#"quorate_{name}{{instance="{engine}",{labels}{own}}}"#), "values": values})
        })
    });
    let firing = |minute: u32, alerts: &[&str]| {
        let sample = |name| json!({"labels": format!(r#"{{alertname="Quorate{name}"}}"#), "value": 1});
        let expr = r#"count by (alertname) (ALERTS{alertstate="firing"})"#;
        json!({"expr": expr, "eval_time": format!("{minute}m"), "exp_samples": Vec::from_iter(alerts.iter().map(sample))})
    };
    json!({
        "name": format!("{trouble:?}"), "interval": "1m", "input_series": Vec::from_iter(series),
        "promql_expr_test": [firing(9, &[]), firing(9 + minutes, alerts), firing(60 + minutes, &[])],
    })
}

#[test]
fn every_alert_has_a_case_and_a_runbook() {
    let tested = BTreeSet::from_iter(CASES.iter().flat_map(|(.., alerts)| alerts.iter().copied()));
    assert_eq!(found(r"- alert: Quorate(\w+)", RULES), tested);
    assert_eq!(RULES.matches("runbook: docs/runbooks.md#").count(), tested.len());
    let anchors = Vec::from_iter(Runbook::headings().map(|heading| heading.to_lowercase().replace(' ', "-")));
    for anchor in found(r"runbooks\.md#(\S+)", RULES) {
        assert!(anchors.iter().any(|known| known == anchor), "{anchor}");
    }
}

#[test]
#[ignore = "it needs promtool"]
fn using_promtool_the_rules_are_valid_and_each_alert_fires_and_clears() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("alerts.yaml", RULES);
    promtool(folder.path(), "check rules alerts.yaml", "").exits(0);
    write("prometheus.yaml", PAGE.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap());
    promtool(folder.path(), "check config prometheus.yaml", "").exits(0).says("1 rule files found");
    let tests = Vec::from_iter(CASES.iter().map(promtool_test));
    write("tests.yaml", &json!({"rule_files": ["alerts.yaml"], "tests": tests}).to_string());
    promtool(folder.path(), "test rules tests.yaml", "").exits(0).says("SUCCESS");
}

#[test]
#[ignore = "it needs promtool"]
fn using_promtool_a_real_scrape_is_valid_and_has_the_series_that_the_rules_read() {
    let lab = Lab::sharing(Load::Heavy);
    shrink(&lab);
    lab.run("apply edge --yes").exits(0);
    lab.propose("etcd defrag edge");
    let mut command = lab.command("run --listen 127.0.0.1:0");
    let receiver = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    command.env("QUORATE_WEBHOOK_URL", format!("http://{}/", receiver.local_addr().unwrap()));
    let mut engine = crate::support::Background::start(command, "");
    let address = engine.says("/metrics are on http://");
    // The lab has no Nodes. A unit test has those.
    let mut named = found(r"\b(quorate_\w+)", RULES);
    named.retain(|name| !name.ends_with("_nodes"));
    let scrape = eventually("every metric", || {
        let scrape = get(&address, "/metrics").split_once("\r\n\r\n").unwrap().1.to_owned();
        if named.is_subset(&found(r"# TYPE (\w+)", &scrape)) { Ok(scrape) } else { Err(scrape) }
    });
    promtool(&lab.path(""), "check metrics", &scrape).exits(0);
    for (name, label) in WELL.iter().filter_map(|(series, _)| series.split_once('{')) {
        let is_it = |line: &str| line.starts_with(&format!("quorate_{name}{{")) && line.contains(label);
        assert!(scrape.lines().any(is_it), "no {name} with {label} in\n{scrape}");
    }
    assert!(!scrape.contains("_nodes"), "{scrape}");
}
