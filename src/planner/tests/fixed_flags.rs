//! Changes to the flags that a cluster's data and credentials rest on.

use super::remedies::{check_remedy, with};
use super::rollout::settled;
use super::*;
use crate::hostconf::services::TOKEN_ISSUER;
use crate::model::backup::Manifest;
use crate::model::backup::tests::manifest;
use crate::planner::fixtures::pins;

const API: &str = "kube-apiserver";

fn flagged(program: &str, flags: Value) -> ClusterSubject {
    with(&three_voters(), &format!("extraFlags.{program}"), flags)
}

fn running(subject: &ClusterSubject) -> Observed {
    let mut observed = settled();
    status(&mut observed).applied = Some(Applied { spec: subject.spec.clone(), plan: "earlier".into() });
    observed
}

/// What a plan that is not blocked gives up.
#[track_caller]
fn forfeits(subject: &ClusterSubject, observed: &Observed) -> Vec<String> {
    let plan = plan(subject, Intent::Apply, observed);
    assert_eq!(plan.blockers, []);
    let forfeits = work(&plan).forfeits().to_vec();
    assert!(forfeits.iter().all(|loss| plan.warning_texts().contains(loss)));
    forfeits
}

fn backup_under(subject: &ClusterSubject) -> Option<Manifest> {
    let (spec, etcd_version) = (subject.spec.clone(), "3.5.32".parse().unwrap());
    let authority = settled().cluster_secrets.ca_fingerprint.unwrap();
    let cluster_uid = subject.uid.clone().unwrap();
    Some(Manifest { spec, etcd_version, cluster_uid, programs: pins(), authority, ..manifest("nightly") })
}

#[test]
fn what_data_and_credentials_rest_on_is_chosen_at_the_founding_and_given_up_only_by_name() {
    for (program, flag, one, other) in [
        (API, "etcd_servers_overrides", "/events#https://a", "/events#https://b"),
        (API, "storage-media-type", "application/json", "application/yaml"),
        (API, "service-account-signing-key-file", "/a", "/b"),
        (API, "client-ca-file", "/a", "/b"),
        (API, "etcd-cafile", "/a", "/b"),
        ("kube-controller-manager", "cluster-signing-cert-file", "/a", "/b"),
        ("kube-controller-manager", "root-ca-file", "/a", "/b"),
        ("kube-controller-manager", "node-cidr-mask-size", "25", "26"),
        ("etcd", "peer-trusted-ca-file", "/a", "/b"),
        ("kubelet", "root-dir", "/a", "/b"),
        ("kubelet", "cert-dir", "/a", "/b"),
        ("kubelet", "container-runtime-endpoint", "unix:///a", "unix:///b"),
    ] {
        let [one, other] = [one, other].map(|value| flagged(program, json!({flag: value})));
        assert_eq!(blocker_kinds(&plan(&one, Intent::Apply, &three_racks())), [], "{flag}");
        for intent in [Intent::Apply, Intent::Schedule] {
            check_remedy(&one, intent, &settled(), BlockerKind::FixedFlag);
        }
        let followed = check_remedy(&other, Intent::Apply, &running(&one), BlockerKind::FixedFlag);
        assert_eq!(followed.spec, one.spec);
        assert_eq!(forfeits(&one, &running(&one)), [""; 0]);
        assert_eq!(forfeits(&three_voters(), &running(&one)).len(), 1, "{flag}");
    }
}

#[test]
fn a_prefix_changes_only_back_to_where_etcd_has_the_older_objects() {
    let moved = flagged(API, json!({"etcd-prefix": "/k8s"}));
    check_remedy(&moved, Intent::Apply, &settled(), BlockerKind::FixedFlag);
    check_remedy(&three_voters(), Intent::Apply, &running(&moved), BlockerKind::FixedFlag);
    assert_eq!(forfeits(&three_voters(), &Observed { has_older_objects: true, ..running(&moved) }).len(), 1);
    assert_eq!(forfeits(&flagged(API, json!({"etcd-prefix": "registry/"})), &settled()), [""; 0]);

    let mut founding = settled();
    status(&mut founding).phase = ClusterPhase::Founding;
    check_remedy(&moved, Intent::Apply, &founding, BlockerKind::FixedFlag);
    let corrected = flagged(API, json!({"client-ca-file": "/own"}));
    assert_eq!(blocker_kinds(&plan(&corrected, Intent::Apply, &founding)), []);
}

#[test]
fn a_flag_that_was_applied_and_that_no_host_ran_is_no_precedent() {
    let (moved, mut observed) = (flagged(API, json!({"etcd-prefix": "/k8s"})), settled());
    status(&mut observed).apply(Applied { spec: moved.spec.clone(), plan: "failed".into() });
    let followed = check_remedy(&moved, Intent::Apply, &observed, BlockerKind::FixedFlag);
    assert_eq!(forfeits(&followed, &observed), [""; 0]);
    let repair = plan(&moved, Intent::Replace, &observed);
    assert!(!blocker_kinds(&repair).contains(&BlockerKind::FixedFlag));
}

#[test]
fn what_tokens_are_checked_against_is_widened_first_and_narrowed_later() {
    let issuers = |list: Value| flagged(API, json!({"service-account-issuer": list}));
    let both =
        check_remedy(&issuers("https://new".into()), Intent::Apply, &settled(), BlockerKind::FixedFlag);
    assert_eq!(both.spec, issuers(json!(["https://new", TOKEN_ISSUER])).spec);
    assert_eq!(forfeits(&both, &settled()), [""; 0]);
    assert!(forfeits(&issuers("https://new".into()), &running(&both))[0].ends_with(TOKEN_ISSUER));
    check_remedy(&three_voters(), Intent::Apply, &running(&both), BlockerKind::FixedFlag);

    for (flag, value) in [("api-audiences", "vault"), ("requestheader-allowed-names", "proxy")] {
        let narrow = flagged(API, json!({flag: value}));
        let wider = check_remedy(&narrow, Intent::Apply, &settled(), BlockerKind::FixedFlag);
        assert_eq!(forfeits(&wider, &settled()), [""; 0]);
        assert_eq!(forfeits(&three_voters(), &running(&wider)).len(), 1);
    }
    for flags in [
        json!({"service-account-key-file": "/other.pub"}),
        json!({"token-auth-file": "/tokens"}),
        json!({"oidc-issuer-url": "https://id.example", "oidc-client-id": "k"}),
    ] {
        let added = flagged(API, flags);
        assert_eq!(forfeits(&added, &settled()), [""; 0]);
        assert_ne!(forfeits(&three_voters(), &running(&added)), [""; 0]);
    }
}

#[test]
fn a_stable_api_is_never_switched_off() {
    let apis = |switches: &str| flagged(API, json!({"runtime-config": switches}));
    for off in ["batch/v1=false", "apps/v1/deployments=0", "v1=false", "api/ga=false", "api/all=false,api/v1"]
    {
        check_remedy(&apis(off), Intent::Apply, &settled(), BlockerKind::FixedFlag);
        assert_eq!(forfeits(&three_voters(), &running(&apis(off))), [""; 0]);
    }
    for harmless in ["api/alpha=false", "api/all=false,api/ga=true", "resource.k8s.io/v1beta1"] {
        assert_eq!(forfeits(&apis(harmless), &settled()), [""; 0]);
        assert_eq!(forfeits(&three_voters(), &running(&apis(harmless))), [""; 0]);
    }
    let emulating = |version: &str| forfeits(&flagged(API, json!({"emulated-version": version})), &settled());
    assert_eq!([emulating("1.34").len(), emulating("kube=1.33").len()], [0, 1]);
}

#[test]
fn a_cluster_is_founded_from_a_backup_under_the_backups_flags() {
    let plain = with(&three_voters(), "restoreFrom", "nightly".into());
    for flags in [
        json!({"etcd-prefix": "/k8s"}),
        json!({"service-account-issuer": "https://own"}),
        json!({"client-ca-file": "/own"}),
        json!({"runtime-config": "resource.k8s.io/v1beta1=true"}),
    ] {
        let observed = Observed { backup: backup_under(&flagged(API, flags)), ..three_racks() };
        check_remedy(&plain, Intent::Bootstrap, &observed, BlockerKind::FixedFlag);
    }
    let observed = Observed { backup: backup_under(&three_voters()), ..three_racks() };
    let moved = with(&plain, "extraFlags.kube-apiserver.etcd-prefix", "/k8s".into());
    check_remedy(&moved, Intent::Bootstrap, &observed, BlockerKind::FixedFlag);
    let on_new_disks = with(&plain, "extraFlags.kubelet.root-dir", "/data".into());
    assert_eq!(blocker_kinds(&plan(&on_new_disks, Intent::Bootstrap, &observed)), []);
}

#[test]
fn a_backup_is_restored_only_where_its_objects_would_be_served() {
    let restoring = |now: &ClusterSubject, then: &ClusterSubject| {
        blocker_kinds(&plan(now, Intent::Restore, &Observed { backup: backup_under(then), ..running(now) }))
    };
    let (plain, moved) = (three_voters(), flagged(API, json!({"etcd-prefix": "/k8s"})));
    assert_eq!([restoring(&plain, &moved), restoring(&moved, &plain)], [[BlockerKind::BadBackup]; 2]);
    assert_eq!(restoring(&moved, &moved), []);
    assert_eq!(restoring(&flagged(API, json!({"service-account-issuer": "https://new"})), &plain), []);
}
