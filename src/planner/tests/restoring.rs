use super::membership::{add_voters, kill, member, planes};
use super::*;
use crate::model::backup::Manifest;
use crate::model::backup::tests::manifest;
use crate::model::plan::restore::Source;

fn lose_quorum(observed: &mut Observed, dead: &[&str]) -> PlanOptions {
    dead.iter().for_each(|name| kill(observed, name));
    let report = &mut observed.etcd.as_mut().unwrap().report;
    report.members.iter_mut().for_each(|member| (member.healthy, member.applied) = (Some(false), Some(5)));
    let dead = PlanOptions::replacing(dead.iter().map(|name| (*name).to_owned()));
    PlanOptions { abandoned: dead.replaced.clone(), ..dead }
}

fn survivor(plan: &Plan) -> &str {
    assert_eq!(blocker_kinds(plan), [], "{:?}", plan.blockers);
    match &work(plan).restore().unwrap().source {
        Source::Survivor(host) => &host.name,
        Source::Backup(_) => panic!("it restores a backup"),
    }
}

#[test]
fn the_latest_survivor_goes_on_and_the_others_keep_their_data_until_its_own_is_staged() {
    let mut observed = built();
    add_voters(&mut observed, &["d", "e"]);
    assert_eq!(blocker_kinds(&plan(&planes(5, 0, 2), Intent::Recover, &observed)), [BlockerKind::HasQuorum]);
    let options = lose_quorum(&mut observed, &["a", "b", "c"]);
    member(&mut observed, "e").applied = Some(6);
    let plan = plan_with(&planes(5, 0, 2), Intent::Recover, &options, &observed);
    assert_eq!(survivor(&plan), "e");
    assert!(ancestors(&plan, "retire/d").contains("stage-data/e"));
    assert!(ancestors(&plan, "stop-serving/e").contains("confirm-loss"));
    assert!(ancestors(&plan, "raise-incarnation").contains("retire/d"));
}

#[test]
fn an_etcd_whose_certificates_have_expired_is_renewed_and_not_recovered() {
    let mut observed = built();
    let options = lose_quorum(&mut observed, &["a", "b"]);
    member(&mut observed, "c").certificate_expired = true;
    let plan = plan_with(&three_voters(), Intent::Recover, &options, &observed);
    assert_eq!(blocker_kinds(&plan), [BlockerKind::QuorumUnknown]);
    assert_eq!(plan.blockers[0].remedy, "Run `quorate certs renew edge`");
}

#[test]
fn a_quorum_that_was_lost_in_the_middle_of_a_change_can_be_recovered() {
    let mut observed = built();
    add_voters(&mut observed, &["d"]);
    let options = lose_quorum(&mut observed, &["a", "b"]);
    assert_eq!(survivor(&plan_with(&three_voters(), Intent::Recover, &options, &observed)), "c");
}

#[test]
fn a_recovery_that_stopped_before_its_swap_can_be_planned_again() {
    let mut observed = built();
    let options = lose_quorum(&mut observed, &["a", "b"]);
    let founding = observed.cluster_secrets.founding.as_mut().unwrap();
    founding.members.retain(|member| member.host == id("c"));
    (founding.incarnation, founding.restored, founding.amendments) = (2, true, 1);
    (observed.cluster_secrets.identity, observed.etcd) = (None, None);
    assert_eq!(survivor(&plan_with(&three_voters(), Intent::Recover, &options, &observed)), "c");
    assert!(apply(&observed).blockers[0].detail.contains("was not finished"));
}

#[test]
fn a_cluster_from_a_backup_is_not_restored_again_because_its_identity_was_lost() {
    let mut observed = built();
    observed.cluster_secrets.founding.as_mut().unwrap().restored = true;
    status(&mut observed).etcd_cluster_id = Some(EtcdClusterId(7));
    observed.cluster_secrets.identity = None;
    let authority = observed.cluster_secrets.ca_fingerprint.unwrap();
    observed.backup = Some(Manifest { authority, ..manifest("one") });
    assert_eq!(blocker_kinds(&apply(&observed)), [BlockerKind::SecretsLost]);
}
