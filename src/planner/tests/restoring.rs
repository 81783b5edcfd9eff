use super::founding::{ancestors, built};
use super::membership::{kill, member, planes, seat};
use super::obstacles;
use crate::model::ids::EtcdClusterId;
use crate::model::plan::options::Wishes;
use crate::model::plan::restore::Source;
use crate::model::plan::{Intent, Obstacle, Plan};
use crate::planner::fixtures::{id, three_voters};
use crate::planner::{Picture, plan};

fn lose_quorum(picture: &mut Picture, dead: &[&str]) {
    dead.iter().for_each(|name| kill(picture, name));
    let report = &mut picture.etcd.as_mut().unwrap().report;
    report.members.iter_mut().for_each(|member| (member.healthy, member.applied) = (Some(false), Some(5)));
    let dead = Wishes::replacing(dead.iter().map(|name| (*name).to_owned()));
    picture.wishes = Wishes { abandoned: dead.replaced.clone(), ..dead };
}

fn survivor(plan: &Plan) -> &str {
    assert_eq!(obstacles(plan), [], "{:?}", plan.blockers);
    match &plan.content.inputs.restore().unwrap().source {
        Source::Survivor(host) => &host.name,
        Source::Backup(_) => panic!("it restores a backup"),
    }
}

#[test]
fn the_latest_survivor_goes_on_and_the_others_keep_their_data_until_its_own_is_staged() {
    let mut picture = built();
    seat(&mut picture, &["d", "e"]);
    assert_eq!(obstacles(&plan(&planes(5, 0, 2), Intent::Recover, &picture)), [Obstacle::HasQuorum]);
    lose_quorum(&mut picture, &["a", "b", "c"]);
    member(&mut picture, "e").applied = Some(6);
    let plan = plan(&planes(5, 0, 2), Intent::Recover, &picture);
    assert_eq!(survivor(&plan), "e");
    assert!(ancestors(&plan, "retire/d").contains("stage-data/e"));
    assert!(ancestors(&plan, "stop-serving/e").contains("confirm-loss"));
    assert!(ancestors(&plan, "raise-incarnation").contains("retire/d"));
}

#[test]
fn a_quorum_that_was_lost_in_the_middle_of_a_change_can_be_recovered() {
    let mut picture = built();
    seat(&mut picture, &["d"]);
    lose_quorum(&mut picture, &["a", "b"]);
    assert_eq!(survivor(&plan(&three_voters(), Intent::Recover, &picture)), "c");
}

#[test]
fn a_recovery_that_stopped_before_its_swap_can_be_planned_again() {
    let mut picture = built();
    lose_quorum(&mut picture, &["a", "b"]);
    let founding = picture.origins.founding.as_mut().unwrap();
    founding.members.retain(|member| member.host == id("c"));
    (founding.incarnation, founding.restored, founding.amendments) = (2, true, 1);
    (picture.origins.identity, picture.etcd) = (None, None);
    assert_eq!(survivor(&plan(&three_voters(), Intent::Recover, &picture)), "c");
    picture.wishes = Wishes::default();
    assert!(plan(&three_voters(), Intent::Apply, &picture).blockers[0].detail.contains("was not finished"));
}

#[test]
fn a_cluster_from_a_backup_is_not_restored_again_because_its_identity_was_lost() {
    let mut picture = built();
    picture.origins.founding.as_mut().unwrap().restored = true;
    picture.stored.as_mut().unwrap().status.etcd_cluster_id = Some(EtcdClusterId(7));
    picture.origins.identity = None;
    let authority = picture.origins.authority.unwrap();
    picture.backup =
        Some(crate::model::backup::Manifest { authority, ..crate::model::backup::tests::manifest("one") });
    assert_eq!(obstacles(&plan(&three_voters(), Intent::Apply, &picture)), [Obstacle::SecretsLost]);
}
