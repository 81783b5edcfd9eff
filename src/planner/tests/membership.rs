use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::founding::{ancestors, built, facts};
use super::{edit, hold, obstacles};
use crate::model::etcd::membership::{Leaver, Tally};
use crate::model::etcd::{Member, NO_SPACE};
use crate::model::health::Health;
use crate::model::host::STANDBY_LABEL;
use crate::model::host::machine::{Contact, Volume};
use crate::model::ids::{EtcdClusterId, MemberId, Uid};
use crate::model::plan::options::Wishes;
use crate::model::plan::{Intent, Obstacle, Plan, Subject};
use crate::model::program::Program;
use crate::planner::doctor::verdict;
use crate::planner::fixtures::{founding, host, id, subject, three_voters};
use crate::planner::membership::liveness::{self, Trouble};
use crate::planner::membership::quorum::{may_add, may_remove};
use crate::planner::{Picture, plan};
use crate::render::review::quorum_steps;

pub fn member<'a>(picture: &'a mut Picture, name: &str) -> &'a mut Member {
    picture.etcd.as_mut().unwrap().report.members.iter_mut().find(|member| member.name == name).unwrap()
}

pub fn kill(picture: &mut Picture, name: &str) {
    (member(picture, name).reachable, member(picture, name).healthy) = (Some(false), Some(false));
    picture.contacts.insert(id(name), Contact::Unreachable("silent".into()));
}

fn stand_by(picture: &mut Picture, name: &str) {
    hold(picture, name, "control-plane");
    edit(picture, name, |host| drop(host.labels.insert(STANDBY_LABEL.into(), "true".into())));
}

pub fn planes(active: usize, standby: usize, cap: usize) -> Subject {
    subject(
        json!({"controlPlane": {"active": active, "standby": standby, "spreadBy": "rack", "maxPerDomain": cap}}),
    )
}

fn replace(subject: &Subject, picture: &Picture, old: &str, with: Option<&str>) -> Plan {
    let wishes =
        Wishes { with: with.map(str::to_owned), ..Wishes::replacing(old.split(' ').map(str::to_owned)) };
    plan(subject, Intent::Replace, &Picture { wishes, ..picture.clone() })
}

/// The changes of members, each of which must wait for the one before.
fn changes(plan: &Plan) -> Vec<String> {
    assert_eq!(obstacles(plan), [], "{:?}", plan.blockers);
    let ids = plan.content.steps.iter().map(|step| step.id.0.clone());
    let kinds = ["remove-strays", "remove-member/", "add-learner/", "promote/"];
    let changes: Vec<String> = ids.filter(|id| kinds.iter().any(|kind| id.starts_with(kind))).collect();
    assert!(changes.windows(2).all(|pair| ancestors(plan, &pair[1]).contains(&pair[0])), "{changes:?}");
    assert!(changes.iter().all(|change| ancestors(plan, change).contains("back-up-first")));
    assert!(quorum_steps(&plan.content).iter().all(|after| after.survives.is_some()));
    let mut seen = std::collections::BTreeSet::new();
    for step in &plan.content.steps {
        assert!(
            step.after.iter().all(|earlier| seen.contains(earlier)) && seen.insert(&step.id),
            "{}",
            step.id
        );
    }
    changes
}

fn voters(plan: &Plan) -> String {
    let places = plan.content.inputs.placements.iter().filter(|place| place.is_voter());
    places.map(|place| place.host.name.as_str()).collect()
}

#[test]
fn a_dead_member_leaves_first_and_no_repair_waits_for_it() {
    let mut picture = built();
    kill(&mut picture, "a");
    let plan = replace(&three_voters(), &picture, "a", None);
    assert_eq!(changes(&plan), ["remove-member/a", "add-learner/d", "promote/d"]);
    assert!(ancestors(&plan, "remove-member/a").contains("install/d"), "the spare is ready first");
    let on_the_dead: Vec<_> =
        ancestors(&plan, "kube-apiserver/d").into_iter().filter(|id| id.ends_with("/a")).collect();
    assert_eq!(on_the_dead, ["remove-member/a"]);
    assert!(
        ancestors(&plan, "promote/d").contains("seal/d")
            && ancestors(&plan, "release-hosts").contains("retire/a")
    );
    assert!(plan.content.inputs.is_urgent() && plan.content.inputs.membership().unwrap().waives_backup);
}

#[test]
fn a_healthy_member_leaves_last_and_hands_over_first() {
    let plan = replace(&three_voters(), &built(), "b", None);
    assert_eq!(changes(&plan), ["add-learner/e", "promote/e", "remove-member/b"]);
    assert!(
        ancestors(&plan, "remove-member/b").contains("hand-over/b")
            && ancestors(&plan, "reset/b").contains("remove-member/b")
    );
    assert!(ancestors(&plan, "withdraw/b").contains("kube-apiserver/e"));
    assert!(!plan.content.inputs.is_urgent() && !plan.content.inputs.membership().unwrap().waives_backup);
}

#[test]
fn a_healthy_member_whose_host_is_gone_leaves_with_no_step_on_that_host() {
    let mut picture = built();
    picture.hosts.remove(&id("a"));
    let plan = replace(&three_voters(), &picture, "a", None);
    let steps = plan.content.steps.iter().map(|step| step.id.0.as_str());
    assert_eq!(Vec::from_iter(steps.filter(|step| step.ends_with("/a"))), ["hand-over/a", "remove-member/a"]);
}

#[test]
fn a_standby_steps_in_only_where_the_spread_is_kept() {
    for cap in [1, 2] {
        let mut picture = built();
        stand_by(&mut picture, "d");
        let subject = planes(3, 1, cap);
        assert_eq!(voters(&replace(&subject, &picture, "b", None)), "ace", "d is in a's rack");
        let plan = replace(&subject, &picture, "a", None);
        assert_eq!(voters(&plan), "bcd");
        assert_eq!(
            plan.content.inputs.placements.iter().filter(|place| place.standby && !place.held).count(),
            1
        );
    }
}

#[test]
fn a_spare_that_failed_preflight_is_passed_over() {
    let mut picture = built();
    picture.hosts.insert(id("g"), host("g", "r1").into());
    picture.contacts.insert(id("g"), picture.contacts[&id("d")].clone());
    stand_by(&mut picture, "d");
    picture.unfit.insert(id("d"), "it is silent".into());
    assert_eq!(voters(&replace(&planes(3, 1, 1), &picture, "a", None)), "bcg");
}

#[test]
fn with_no_spare_what_is_left_is_offered_and_each_offer_can_be_planned() {
    let mut picture = built();
    kill(&mut picture, "a");
    picture.lab_addresses.insert(id("a"), [127, 0, 0, 1].into());
    hold(&mut picture, "d", "worker");
    let subject =
        subject(json!({"controlPlane": {"active": 3, "spreadBy": "rack"}, "worker": {"active": 1}}));
    let blocked = replace(&subject, &picture, "a", None);
    assert_eq!(obstacles(&blocked), [Obstacle::TooFewHosts]);
    let commands: Vec<&str> = blocked.offers.iter().map(|offer| offer.command.as_str()).collect();
    let rest =
        ["--with a", "--with d", "--relax-spread"].map(|flag| format!("quorate replace edge a {flag}"));
    assert_eq!(
        (commands[0], &commands[1..]),
        ("quorate power reboot a --hard", &rest.each_ref().map(String::as_str)[..])
    );
    assert!(
        blocked.offers[3].text.ends_with("losing rack r2 would then cost quorum"),
        "{}",
        blocked.offers[3].text
    );

    assert_eq!(
        changes(&replace(&subject, &picture, "a", Some("d"))),
        ["remove-member/a", "add-learner/d", "promote/d"]
    );
    picture.wishes = Wishes { relax_spread: true, ..Wishes::replacing(["a".into()]) };
    assert_eq!(voters(&plan(&subject, Intent::Replace, &picture)), "bce");
    assert_eq!(obstacles(&replace(&subject, &picture, "a", Some("a"))), [Obstacle::HostUnreachable]);
    picture.contacts.insert(id("a"), built().contacts[&id("a")].clone());
    let rebuilt = replace(&subject, &picture, "a", Some("a"));
    assert_eq!(changes(&rebuilt), ["remove-member/a", "add-learner/a", "promote/a"]);
    assert!(ancestors(&rebuilt, "clear/a").contains("remove-member/a"));
}

#[test]
fn a_wiped_member_only_ever_joins_and_not_without_a_quorum() {
    let mut picture = built();
    member(&mut picture, "a").healthy = Some(false);
    facts(&mut picture, "a").volume = Volume::Empty;
    let apply = |picture: &Picture| plan(&three_voters(), Intent::Apply, picture);
    assert_eq!(changes(&apply(&picture)), ["remove-member/a", "add-learner/a", "promote/a"]);
    assert!(apply(&picture).content.steps.iter().all(|step| step.id.0 != "store-founding"));
    assert_eq!(obstacles(&plan(&three_voters(), Intent::Bootstrap, &picture)), [Obstacle::WouldRemove]);
    ["b", "c"].into_iter().for_each(|name| kill(&mut picture, name));
    assert_eq!(obstacles(&apply(&picture))[0], Obstacle::NoQuorum);
}

#[test]
fn it_grows_and_shrinks_one_member_at_a_time() {
    let grown = plan(&planes(5, 0, 2), Intent::Apply, &built());
    assert_eq!(changes(&grown), ["add-learner/d", "promote/d", "add-learner/e", "promote/e"]);
    assert_eq!(obstacles(&plan(&planes(5, 0, 2), Intent::Schedule, &built())), [Obstacle::WouldRemove]);
    let shrunk = plan(&planes(1, 1, 1), Intent::Apply, &built());
    assert_eq!(changes(&shrunk), ["remove-member/b", "remove-member/c"]);
    assert!(
        ["b", "c"]
            .iter()
            .all(|name| ancestors(&shrunk, &format!("reset/{name}"))
                .contains(&format!("remove-member/{name}")))
    );

    let mut picture = built();
    kill(&mut picture, "a");
    assert_eq!(
        changes(&plan(&planes(1, 0, 1), Intent::Apply, &picture)),
        ["remove-member/a", "remove-member/c"]
    );
}

#[test]
fn what_would_cost_the_quorum_is_refused_with_the_arithmetic() {
    let mut picture = built();
    kill(&mut picture, "a");
    let refused = replace(&three_voters(), &picture, "b", Some("b"));
    assert_eq!(refused.blockers[0].detail, "without b, 1 of 2 voters are healthy and 2 are needed");
    let refused = replace(&three_voters(), &picture, "b", None);
    assert!(refused.blockers[0].detail.ends_with("2 of 4 voters are healthy and 3 are needed"));
    assert!(refused.blockers[0].remedy.ends_with("`quorate replace edge a`"));
}

#[test]
fn no_allowed_change_leaves_too_few_healthy() {
    for voters in 1..=8 {
        for healthy in 0..=voters {
            let now = Tally { voters, healthy };
            let holds = |voters: usize, healthy: usize| healthy * 2 > voters;
            let spares_one = holds(voters, healthy) && holds(voters - 1, healthy - 1);
            assert_eq!(may_remove("a", Leaver::Healthy, now).is_ok(), spares_one, "{now}");
            assert_eq!(may_remove("a", Leaver::Learner, now).is_ok(), holds(voters, healthy), "{now}");
            assert_eq!(may_add("a", now).is_ok(), healthy == voters, "{now}");
        }
    }
}

#[test]
fn learners_that_were_left_behind_are_cleared_away() {
    let mut picture = built();
    let mut joining = founding(&["a", "b", "c", "d"]).members.remove(3);
    joining.joining = true;
    picture.origins.founding.as_mut().unwrap().members.push(joining);
    hold(&mut picture, "d", "control-plane");
    let learner =
        |number, host| Member { id: Some(MemberId(number)), host, learner: true, ..Member::default() };
    picture.etcd.as_mut().unwrap().report.members.push(learner(4, Some(id("d"))));
    assert_eq!(changes(&plan(&three_voters(), Intent::Apply, &picture)), ["remove-member/d"]);

    let mut picture = built();
    picture.etcd.as_mut().unwrap().report.members.push(learner(9, None));
    assert!(!plan(&three_voters(), Intent::Apply, &picture).has_work(), "it is in nobody's way");
    assert_eq!(
        changes(&replace(&three_voters(), &picture, "a", None))[..2],
        ["remove-strays", "add-learner/d"]
    );
}

#[test]
fn a_host_that_was_removed_while_down_is_reset_before_it_is_taken_again() {
    let mut picture = built();
    edit(&mut picture, "d", |host| host.removed_from = Some(Uid("uid-edge".into())));
    picture.lab_addresses.insert(id("d"), [127, 0, 0, 4].into());
    assert_eq!(obstacles(&replace(&three_voters(), &picture, "a", None)), [Obstacle::TooFewHosts]);
    assert!(ancestors(&plan(&three_voters(), Intent::Apply, &picture), "free/d").contains("reset/d"));
    picture.contacts.insert(id("d"), Contact::Unreachable("silent".into()));
    let plan = plan(&three_voters(), Intent::Apply, &picture);
    assert!(!plan.has_work() && !plan.is_blocked() && plan.warnings[0].contains("still to be reset"));
}

#[test]
fn a_mistaken_request_says_what_is_wrong() {
    for (old, with, said) in [
        ("d", None, "d is not a host of edge"),
        ("a", Some("b"), "b cannot take the place: it serves as control plane already"),
        ("a", Some("z"), "z cannot take the place: there is no such host"),
        ("a b", Some("d"), "one host cannot take several places"),
    ] {
        assert_eq!(replace(&three_voters(), &built(), old, with).blockers[0].detail, said);
    }
    assert_eq!(
        replace(&three_voters(), &built(), "d", None).blockers[0].remedy,
        "Its hosts are a, b, c; see `quorate hosts`"
    );
}

/// Makes hosts voters, as a plan does that stops right after their promotion.
pub fn seat(picture: &mut Picture, names: &[&str]) {
    for name in names {
        let (decision, mut newcomer) =
            (picture.origins.founding.as_mut().unwrap(), founding(&[name]).members.remove(0));
        newcomer.ordinal = decision.members.len();
        let number = MemberId(newcomer.ordinal as u64 + 1);
        decision.members.push(newcomer);
        let marker = decision.marker(&id(name), None);
        picture.origins.identity.as_mut().unwrap().members.insert(id(name), number);
        hold(picture, name, "control-plane");
        picture.contacts.insert(id(name), built().contacts[&id("a")].clone());
        facts(picture, name).volume = Volume::Marked { marker, has_data: true };
        let listed = Member {
            id: Some(number),
            host: Some(id(name)),
            name: (*name).into(),
            ..member(&mut built(), "a").clone()
        };
        picture.etcd.as_mut().unwrap().report.members.push(listed);
    }
}

#[test]
fn members_that_were_not_told_of_a_change_are_told_by_the_next_apply() {
    let mut picture = built();
    seat(&mut picture, &["d", "e"]);
    let plan = plan(&planes(5, 0, 2), Intent::Apply, &picture);
    let told = plan.content.steps.iter().filter_map(|step| step.id.0.strip_prefix("introduce/"));
    assert_eq!(told.collect::<String>(), "abcd");
}

#[test]
fn of_a_surplus_the_member_that_was_withdrawn_leaves() {
    for withdrawn in ["a", "d"] {
        let mut picture = built();
        seat(&mut picture, &["d"]);
        facts(&mut picture, withdrawn).services.remove(&Program::KubeApiserver);
        assert_eq!(
            changes(&plan(&three_voters(), Intent::Apply, &picture)),
            [format!("remove-member/{withdrawn}")]
        );
    }
}

#[test]
fn a_growth_that_failed_neither_blocks_a_repair_nor_rides_along() {
    let mut picture = built();
    ["d", "e"].into_iter().for_each(|name| hold(&mut picture, name, "control-plane"));
    picture.contacts.insert(id("d"), Contact::Unreachable("silent".into()));
    picture.unfit.insert(id("d"), "it is silent".into());
    kill(&mut picture, "a");
    let plan = replace(&planes(5, 0, 2), &picture, "a", None);
    assert_eq!(changes(&plan), ["remove-member/a", "add-learner/e", "promote/e"]);
}

#[test]
fn a_repair_that_was_left_half_done_is_still_urgent() {
    let mut picture = built();
    picture.origins.founding.as_mut().unwrap().members.remove(0);
    picture.etcd.as_mut().unwrap().report.members.remove(0);
    picture.contacts.insert(id("a"), Contact::Unreachable("silent".into()));
    let plan = replace(&three_voters(), &picture, "a", None);
    assert_eq!(changes(&plan), ["add-learner/d", "promote/d"]);
    assert!(plan.content.inputs.is_urgent());
}

#[test]
fn with_fewer_spares_than_dead_members_as_many_are_replaced_as_can_be() {
    let mut picture = built();
    seat(&mut picture, &["d", "e"]);
    ["a", "b"].into_iter().for_each(|name| kill(&mut picture, name));
    let plan = replace(&planes(5, 0, 2), &picture, "a b", None);
    assert_eq!(changes(&plan), ["remove-member/a", "remove-member/b", "add-learner/f", "promote/f"]);
    picture.hosts.remove(&id("f"));
    assert_eq!(obstacles(&replace(&planes(5, 0, 2), &picture, "a b", None)), [Obstacle::TooFewHosts]);
}

#[test]
fn a_dead_member_is_trouble_after_the_grace_period_and_a_full_database_comes_before_it() {
    let (mut picture, began) = (built(), Timestamp::UNIX_EPOCH);
    let health =
        |picture: &Picture| Health { etcd: picture.etcd.clone().unwrap().report, ..Health::default() };
    let sound = health(&picture);
    kill(&mut picture, "a");
    picture.etcd.as_mut().unwrap().report.observed_at = began + SignedDuration::from_secs(100);
    let judged = |picture: &Picture, seconds| {
        let (mut cluster, now) = (picture.stored.clone().unwrap(), health(picture).after(Some(&sound)));
        cluster.status.etcd_cluster_id = Some(EtcdClusterId(7));
        cluster.status.health = Some(Box::new(now.clone()));
        let trouble = liveness::trouble(&cluster, &picture.hosts, began + SignedDuration::from_secs(seconds));
        (trouble.unwrap(), verdict::judge(&cluster, Ok(&now), false, began).next().unwrap().command("edge"))
    };
    assert_eq!(judged(&picture, 299), (None, "quorate replace edge a".into()));
    assert_eq!(judged(&picture, 300).0, Some(Trouble::Dead(["a".into()].into())));
    member(&mut picture, "b").alarms.push(NO_SPACE.into());
    assert_eq!(judged(&picture, 300), (Some(Trouble::NoSpace), "quorate etcd repair edge".into()));
}

#[test]
fn a_stored_silence_ends_when_its_host_is_heard_or_released() {
    let (mut picture, now) = (built(), Timestamp::UNIX_EPOCH);
    kill(&mut picture, "a");
    let mut cluster = picture.stored.clone().unwrap();
    cluster.status.silent_since = ["a", "b", "gone"].map(|name| (name.to_owned(), now)).into();
    let mut health = Health { etcd: picture.etcd.clone().unwrap().report, ..Health::default() };
    health.etcd.observed_at = now;
    let silent =
        |hosts| Vec::from_iter(liveness::still_silent(&cluster, hosts, Some(&health), now).into_keys());
    assert_eq!(silent(&picture.hosts), ["a"]);
    let mut released = picture.hosts.clone();
    released.insert(id("a"), host("a", "r1").into());
    assert_eq!(silent(&released), [""; 0]);

    cluster.status.etcd_cluster_id = Some(EtcdClusterId(7));
    cluster.status.health = Some(Health { publisher: Some("an engine".into()), ..health }.into());
    let time = |seconds| liveness::silent_for(&cluster, "a", Timestamp::from_second(seconds).unwrap());
    assert_eq!([1, 3600].map(|seconds| time(seconds).map(|time| time.as_secs())), [Some(1), None]);
}

#[test]
fn it_grows_from_five_to_seven() {
    let mut picture = built();
    picture.hosts.insert(id("g"), host("g", "r1").into());
    picture.contacts.insert(id("g"), picture.contacts[&id("f")].clone());
    seat(&mut picture, &["d", "e"]);
    let grown = plan(&planes(7, 0, 3), Intent::Apply, &picture);
    assert_eq!(changes(&grown), ["add-learner/f", "promote/f", "add-learner/g", "promote/g"]);
}

#[test]
fn a_dead_worker_is_replaced_without_a_change_to_etcd() {
    let mut picture = built();
    hold(&mut picture, "d", "worker");
    picture.contacts.insert(id("d"), Contact::Unreachable("silent".into()));
    let subject =
        subject(json!({"controlPlane": {"active": 3, "spreadBy": "rack"}, "worker": {"active": 1}}));
    let plan = replace(&subject, &picture, "d", None);
    assert_eq!(obstacles(&plan), [], "{:?}", plan.blockers);
    let inputs = &plan.content.inputs;
    let taken = inputs.placements.iter().filter(|place| !place.held);
    assert_eq!(taken.map(|place| place.host.name.as_str()).collect::<String>(), "e");
    assert!(ancestors(&plan, "release-hosts").contains("retire/d"));
    assert!(inputs.membership().is_none() && !inputs.is_urgent());
}

#[test]
fn with_no_spare_the_shortfall_counts_rightly_and_the_last_worker_is_named_as_that() {
    let mut picture = built();
    kill(&mut picture, "a");
    picture.hosts.retain(|host, _| ["a", "b", "c", "d"].contains(&host.name.as_str()));
    hold(&mut picture, "d", "worker");
    let spec = subject(json!({"controlPlane": {"active": 3, "spreadBy": "rack"}, "worker": {"active": 1}}));
    let blocked = replace(&spec, &picture, "a", None);
    let [blocker] = &blocked.blockers[..] else { panic!("{:?}", blocked.blockers) };
    assert!(
        blocker.detail.contains("2 claimed already and 0 free") && !blocker.remedy.contains("lower"),
        "{blocker}"
    );
    assert!(
        blocked.offers.iter().any(|offer| offer.text.contains("It is the only worker")),
        "{:?}",
        blocked.offers
    );
}
