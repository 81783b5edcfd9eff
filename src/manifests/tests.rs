//! Reading manifests, and reading the state of live objects.

use serde_json::{Value, json};

use super::readiness::{State, state, trouble};
use super::{complete, diff, reading, stored};
use crate::model::components::part::{CaRequest, Issue, LeafRequest, Object};

#[test]
fn manifests_are_read_as_kubectl_reads_them() {
    let text = "# only a comment\n---\n{}\n---\nkind: List\nitems:\n- apiVersion: v1\n  kind: A\n  metadata: {name: a, uid: x, labels: , creationTimestamp: null}\n  \
        status: {}\n  spec: {mode: 0644, on: yes, text: '0644', twice: 1, twice: 2, whole: 1.0}\n";
    let expected = json!({"apiVersion": "v1", "kind": "A", "metadata": {"name": "a"}, "spec": {"mode": 420, "on": true, "text": "0644", "twice": 2, "whole": 1}});
    assert_eq!(reading::parse("m", text.as_bytes(), 0).unwrap(), [expected]);
}

#[test]
fn a_deep_schema_is_read_and_a_bottomless_one_is_refused() {
    let nested = |depth: usize| {
        format!(
            "apiVersion: v1\nkind: A\nmetadata: {{name: a}}\nspec: {}1{}",
            "{a: ".repeat(depth),
            "}".repeat(depth)
        )
    };
    assert_eq!(reading::parse("m", nested(90).as_bytes(), 0).unwrap().len(), 1);
    assert!(reading::parse("m", nested(10_000).as_bytes(), 0).unwrap_err().to_string().contains("m:4"));
}

#[test]
fn no_copy_of_a_secrets_value_is_kept_or_repeated() {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": annotations}, "stringData": {"a": "hunter2\nswordfish"}});
    let secret = Object::from(reading::tidy(&secret));
    assert!(!["hunter2", "aHVudGVy"].iter().any(|value| super::diff::manifest(&secret).contains(value)));
    assert_eq!(
        complete::scrub("login with swordfish failed", [&secret].into_iter()),
        "login with (hidden) failed"
    );
}

#[test]
fn a_rollout_is_done_only_when_every_pod_is_new_and_ready() {
    let live =
        |spec: Value, status: Value| json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
    let three = || json!({"replicas": 3});
    let partition = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    for (kind, live, is_ready) in [
        (
            "Deployment",
            live(
                three(),
                json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": 3, "availableReplicas": 3}),
            ),
            true,
        ),
        (
            "Deployment",
            live(
                three(),
                json!({"observedGeneration": 1, "replicas": 3, "updatedReplicas": 3, "availableReplicas": 3}),
            ),
            false,
        ),
        (
            "Deployment",
            live(
                three(),
                json!({"observedGeneration": 2, "replicas": 4, "updatedReplicas": 3, "availableReplicas": 3}),
            ),
            false,
        ),
        (
            "Deployment",
            live(
                three(),
                json!({"observedGeneration": 2, "replicas": 3, "updatedReplicas": 3, "availableReplicas": 1}),
            ),
            false,
        ),
        ("Deployment", live(json!({"replicas": 0}), json!({})), true),
        (
            "StatefulSet",
            live(three(), json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3})),
            false,
        ),
        (
            "StatefulSet",
            live(partition, json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3})),
            true,
        ),
        (
            "DaemonSet",
            live(
                json!({}),
                json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 1}),
            ),
            false,
        ),
        ("DaemonSet", live(json!({}), json!({"observedGeneration": 2, "desiredNumberScheduled": 0})), true),
        ("APIService", live(json!({}), json!({})), false),
    ] {
        assert_eq!(state(kind, &live) == State::Ready, is_ready, "{kind} {live}");
    }
}

#[test]
fn a_pods_trouble_is_named() {
    let pod = |status: Value| json!({"metadata": {"name": "p", "uid": "u"}, "status": status});
    let container = |state: Value, last: Value| {
        pod(json!({"containerStatuses": [{"name": "c", "state": state, "lastState": last}]}))
    };
    let events =
        [json!({"involvedObject": {"uid": "u"}, "reason": "FailedMount", "message": "no such secret"})];
    let crash = json!({"terminated": {"exitCode": 2, "reason": "Error"}});
    for (pod, cause, crashed) in [
        (
            pod(
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]}),
            ),
            "Unschedulable: full",
            None,
        ),
        (
            container(json!({"waiting": {"reason": "CrashLoopBackOff"}}), crash.clone()),
            "c exited with 2 (Error)",
            Some(true),
        ),
        (container(crash, json!({})), "c exited with 2 (Error)", Some(false)),
        (
            container(json!({"waiting": {"reason": "ContainerCreating"}}), json!({})),
            "FailedMount: no such secret",
            None,
        ),
    ] {
        let found = trouble(&pod, &events).unwrap();
        assert_eq!((found.cause.as_str(), found.crashed.map(|(_, previous)| previous)), (cause, crashed));
    }
}

#[test]
fn only_a_leaf_that_is_old_or_asked_for_differently_is_issued_again() {
    let leaf = |name: &str| LeafRequest { name: name.into(), signer: "ca".into(), ..LeafRequest::default() };
    let authorities = vec![CaRequest { name: "ca".into(), ..CaRequest::default() }];
    let mut issue = Issue { authorities, leaves: vec![leaf("a"), leaf("b")], days: 30, ..Issue::default() };
    let mut entries: stored::Entries =
        ["ca.crt", "ca.key", "a.crt", "a.key", "b.crt", "b.key"].map(|key| (key.into(), "pem".into())).into();
    let day = |day: i64| jiff::Timestamp::from_second(day * 86_400).unwrap();
    issue.leaves.iter().for_each(|leaf| stored::note_issued(&mut entries, &issue, leaf, day(0)));
    let kept = |issue: &Issue, on| {
        let kept = stored::still_good(issue, entries.clone(), day(on)).unwrap();
        ["ca", "a", "b"].map(|name| kept.contains_key(&format!("{name}.key")))
    };
    assert_eq!([kept(&issue, 19), kept(&issue, 20)], [[true; 3], [true, false, false]]);
    issue.leaves[1].names.push("new.example".into());
    assert_eq!(kept(&issue, 1), [true, true, false]);
}

#[test]
fn kubectls_copy_of_a_secret_is_hidden_too() {
    let wanted =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": {"a": "b"}}});
    let mut live = wanted.clone();
    live["metadata"]["annotations"][reading::LAST_APPLIED] =
        r#"{"stringData":{"password":"hunter2"}}"#.into();
    live["metadata"]["managedFields"] =
        json!([{"manager": "other", "fieldsV1": {"f:metadata": {"f:annotations": {}}}}]);
    let shown: Vec<_> =
        diff::changes(&wanted.into(), &live, None).into_iter().map(|change| change.from).collect();
    assert_eq!(shown, [Some("(hidden)".to_owned())]);
}
