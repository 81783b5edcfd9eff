//! Blockers about versions, the endpoint and the layout, and the edits that their remedies spell out.

use regex::Regex;

use super::real_hosts::{cluster, founded_on_the_rack, rack};
use super::rollout::settled;
use super::*;
use crate::model::backup::Manifest;
use crate::model::backup::tests::manifest;
use crate::model::program::Product;
use crate::spec;

/// The subject with a field set, or with null removed. The result must be a spec that people may write.
pub fn with(subject: &ClusterSubject, field: &str, value: Value) -> ClusterSubject {
    let mut spec = json!(subject.spec);
    *field.split('.').fold(&mut spec, |at, key| &mut at[key]) = value;
    ClusterSubject { spec: spec::parse(&json!({"spec": spec})).unwrap(), ..subject.clone() }
}

/// Makes each edit that a sentence of the remedy begins with.
fn follow(subject: &ClusterSubject, remedy: &str) -> ClusterSubject {
    let edits = r"^(?:Set ([\w.-]+) (?:back )?to (\S+?)|Remove (?:(\S+) from )?([\w.-]+?))(?:[,.]? |$)";
    let (edits, mut followed) = (Regex::new(edits).unwrap(), subject.clone());
    for found in remedy.split(". ").filter_map(|sentence| edits.captures(sentence)) {
        let part = |index| found.get(index).map(|part| part.as_str());
        let field = part(1).or(part(4)).unwrap();
        let value = match (part(2), part(3)) {
            (Some(value), _) => serde_json::from_str(value).unwrap_or(value.into()),
            (_, Some(item)) => {
                let spec = json!(followed.spec);
                let list = field.split('.').fold(&spec, |at, key| &at[key]).as_array().unwrap();
                list.iter().filter(|other| *other != item).cloned().collect()
            }
            _ => Value::Null,
        };
        followed = with(&followed, field, value);
    }
    assert_ne!(followed.spec, subject.spec, "{remedy:?} spells out no edit");
    followed
}

/// Checks that the plan is blocked for this reason, and no longer once its remedies are followed.
#[track_caller]
pub fn check_remedy(
    subject: &ClusterSubject,
    intent: Intent,
    observed: &Observed,
    reason: BlockerKind,
) -> ClusterSubject {
    let blockers = plan(subject, intent, observed).blockers;
    assert!(!blockers.is_empty(), "nothing blocks {}", json!(subject.spec));
    assert!(blockers.iter().all(|blocker| blocker.reason == reason), "{blockers:#?}");
    let followed =
        blockers.iter().fold(subject.clone(), |subject, blocker| follow(&subject, &blocker.remedy));
    assert_eq!(plan(&followed, intent, observed).blockers, [], "after {blockers:#?}");
    followed
}

fn pin_at(observed: &mut Observed, which: impl Fn(Program) -> bool, version: &str) {
    let pins = observed.cluster_secrets.founding.as_mut().unwrap().programs.values_mut().flatten();
    pins.filter(|(program, _)| which(**program)).for_each(|(_, pin)| pin.version = version.parse().unwrap());
    for contact in observed.contacts.values_mut() {
        let Contact::Seen(facts) = contact else { continue };
        for (_, state) in facts.services.iter_mut().filter(|(program, _)| which(**program)) {
            state.definition.version = version.parse().ok();
        }
    }
}

fn wanting(product: &str, version: &str) -> ClusterSubject {
    with(&three_voters(), &format!("versions.{product}"), version.into())
}

#[test]
fn each_version_that_is_refused_names_one_that_is_taken() {
    for (product, version) in [("kubernetes", "1.33.4"), ("kubernetes", "1.36.5"), ("etcd", "3.7.1")] {
        check_remedy(&wanting(product, version), Intent::Apply, &settled(), BlockerKind::VersionChange);
    }
    let mut old = settled();
    pin_at(&mut old, |program| program.product() == Product::Etcd, "3.5.16");
    check_remedy(&wanting("etcd", "3.6.5"), Intent::Apply, &old, BlockerKind::VersionChange);

    let mut founding = settled();
    status(&mut founding).phase = ClusterPhase::Founding;
    check_remedy(&wanting("kubernetes", "1.34.4"), Intent::Apply, &founding, BlockerKind::VersionChange);
}

#[test]
fn an_upgrade_that_the_api_servers_have_taken_is_finished_and_neither_undone_nor_outrun() {
    let mut halfway = settled();
    pin_at(&mut halfway, |program| program == Program::KubeApiserver, "1.35.8");
    for version in ["1.34.3", "1.36.5"] {
        let wanted = wanting("kubernetes", version);
        let followed = check_remedy(&wanted, Intent::Apply, &halfway, BlockerKind::VersionChange);
        assert_eq!(followed.spec, wanting("kubernetes", "1.35.8").spec);
    }
}

#[test]
fn bootstrap_points_to_apply_only_for_an_upgrade_that_apply_makes() {
    let remedy =
        |subject: &ClusterSubject| plan(subject, Intent::Bootstrap, &settled()).blockers.remove(0).remedy;
    let next = wanting("kubernetes", "1.35.8");
    assert_eq!(remedy(&next), "Use `quorate apply edge`");
    assert_eq!(blocker_kinds(&plan(&next, Intent::Apply, &settled())), []);
    // The stored spec, which a name stands for, does not have the file's version.
    assert_eq!(remedy(&ClusterSubject { from_file: true, ..next }), "Use `quorate apply -f FILE`");
    assert!(remedy(&wanting("kubernetes", "1.36.5")).starts_with("Set versions.kubernetes to 1.35."));
}

#[test]
fn a_changed_layout_is_given_back_field_by_field() {
    let (observed, subject) = (founded_on_the_rack(&cluster(0)), cluster(0));
    for (field, value) in [
        ("endpoint", Value::Null),
        ("endpoint.port", json!(8443)),
        ("network", json!({"podRange": "10.0.0.0/16", "serviceRange": "10.1.0.0/16", "podNetwork": "none"})),
    ] {
        check_remedy(&with(&subject, field, value), Intent::Apply, &observed, BlockerKind::LayoutChange);
    }
}

#[test]
fn control_planes_with_no_endpoint_are_given_one_before_the_founding_and_stay_one_after_it() {
    let several = with(&cluster(0), "endpoint", Value::Null);
    let blocker = plan(&several, Intent::Apply, &rack()).blockers.remove(0);
    assert_eq!(blocker.reason, BlockerKind::NoEndpoint);
    for (field, value) in [("endpoint.virtualAddress", "192.0.2.100"), ("endpoint.balancer", "api.example")] {
        assert!(blocker.remedy.contains(field));
        assert_eq!(blocker_kinds(&plan(&with(&several, field, value.into()), Intent::Apply, &rack())), []);
    }

    let lone = founded_on_the_rack(&with(&several, "roles.controlPlane.active", 1.into()));
    let with_endpoint = with(&several, "endpoint.virtualAddress", "192.0.2.100".into());
    let blocker = plan(&with_endpoint, Intent::Apply, &lone).blockers.remove(0);
    assert_eq!(follow(&with_endpoint, &blocker.remedy).spec, several.spec);
    check_remedy(&several, Intent::Apply, &lone, BlockerKind::NoEndpoint);

    let blocker = plan(&several, Intent::Apply, &lone).blockers.remove(0);
    assert!(blocker.remedy.contains("found a cluster from a backup"));
    let (founding, spec) =
        (lone.cluster_secrets.founding.unwrap(), lone.stored.unwrap().status.applied.unwrap().spec);
    let (programs, layout) = (founding.programs, founding.layout);
    let backup = Some(Manifest { spec, programs, layout, ..manifest("last") });
    let anew = with(&with_endpoint, "restoreFrom", "last".into());
    let founded_anew = plan(&anew, Intent::Bootstrap, &Observed { backup, ..rack() });
    assert_eq!(founded_anew.blockers, []);
    assert!(work(&founded_anew).restore().is_some());
}
