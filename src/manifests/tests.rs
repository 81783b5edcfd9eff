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
    let head = "apiVersion: v1\nkind: A\nmetadata: {name: a}\nspec: ";
    let nested = |depth: usize| format!("{head}{}1{}", "{a: ".repeat(depth), "}".repeat(depth));
    assert_eq!(reading::parse("m", nested(90).as_bytes(), 0).unwrap().len(), 1);
    assert!(reading::parse("m", nested(10_000).as_bytes(), 0).unwrap_err().to_string().contains("m:4"));
}

#[test]
fn no_copy_of_a_secrets_value_is_kept_or_repeated() {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": annotations}, "stringData": {"a": "hunter2\nswordfish"}});
    let secret = Object::from(reading::tidy(&secret));
    assert!(!["hunter2", "aHVudGVy"].iter().any(|value| super::diff::manifest(&secret).contains(value)));
    let scrubbed = complete::scrub("login with swordfish failed", [&secret].into_iter());
    assert_eq!(scrubbed, "login with (hidden) failed");
}

#[test]
fn a_rollout_is_done_only_when_every_pod_is_new_and_ready() {
    let is_ready = |kind, spec: &Value, status: Value| {
        state(kind, &json!({"metadata": {"generation": 2}, "spec": spec, "status": status})) == State::Ready
    };
    let (none, three) = (json!({}), json!({"replicas": 3}));
    let deployment = |seen, replicas, available| json!({"observedGeneration": seen, "replicas": replicas, "updatedReplicas": 3, "availableReplicas": available});
    assert!(is_ready("Deployment", &three, deployment(2, 3, 3)));
    assert!(!is_ready("Deployment", &three, deployment(1, 3, 3)));
    assert!(!is_ready("Deployment", &three, deployment(2, 4, 3)));
    assert!(!is_ready("Deployment", &three, deployment(2, 3, 1)));
    assert!(is_ready("Deployment", &json!({"replicas": 0}), json!({})));

    let one_updated = json!({"observedGeneration": 2, "updatedReplicas": 1, "readyReplicas": 3});
    let partition = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
    assert!(!is_ready("StatefulSet", &three, one_updated.clone()));
    assert!(is_ready("StatefulSet", &partition, one_updated));

    let one_of_two = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 1});
    assert!(!is_ready("DaemonSet", &none, one_of_two));
    assert!(is_ready("DaemonSet", &none, json!({"observedGeneration": 2, "desiredNumberScheduled": 0})));
    assert!(!is_ready("DaemonSet", &none, json!({"observedGeneration": 2, "desiredNumberScheduled": "x"})));
    assert!(!is_ready("APIService", &none, json!({})));
}

#[test]
fn a_pods_trouble_is_named() {
    let container = |state: Value, last: &Value| json!({"containerStatuses": [{"name": "c", "state": state, "lastState": last}]});
    let waiting = |reason, last: &Value| container(json!({"waiting": {"reason": reason}}), last);
    let event = json!({"involvedObject": {"uid": "u"}, "reason": "FailedMount", "message": "no such secret"});
    let full =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"});
    let (events, crash) = ([event], json!({"terminated": {"exitCode": 2, "reason": "Error"}}));
    for (status, cause, crashed) in [
        (json!({"conditions": [full]}), "Unschedulable: full", None),
        (waiting("CrashLoopBackOff", &crash), "c exited with 2 (Error)", Some(true)),
        (container(crash, &json!({})), "c exited with 2 (Error)", Some(false)),
        (waiting("ContainerCreating", &json!({})), "FailedMount: no such secret", None),
        (json!({"containerStatuses": 7}), "its status cannot be read", None),
    ] {
        let found =
            trouble(&json!({"metadata": {"name": "p", "uid": "u"}, "status": status}), &events).unwrap();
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
    for leaf in &issue.leaves {
        stored::note_issued(&mut entries, &issue, leaf, day(0));
    }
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
