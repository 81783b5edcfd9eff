use jiff::{SignedDuration, Timestamp};

use super::founding::{check_order, facts};
use super::*;
use crate::model::etcd::NO_SPACE;
use crate::model::etcd::membership::{LeavingState, Tally};
use crate::model::health::Health;
use crate::model::host::STANDBY_LABEL;
use crate::model::host::machine::Volume;
use crate::model::ids::MemberId;
use crate::planner::doctor::verdict;
use crate::planner::membership::liveness::{self, Trouble};
use crate::planner::membership::quorum::{may_add, may_remove};
use crate::render::review::quorum_steps;

pub fn member<'a>(observed: &'a mut Observed, name: &str) -> &'a mut Member {
    report(observed).members.iter_mut().find(|member| member.name == name).unwrap()
}

pub fn kill(observed: &mut Observed, name: &str) {
    (member(observed, name).reachable, member(observed, name).healthy) = (Some(false), Some(false));
    silence(observed, name);
}

fn stand_by(observed: &mut Observed, name: &str) {
    hold(observed, name, "control-plane");
    edit(observed, name, |host| drop(host.labels.insert(STANDBY_LABEL.into(), "true".into())));
}

pub fn planes(active: usize, standby: usize, cap: usize) -> ClusterSubject {
    let planes = json!({"active": active, "standby": standby, "spreadBy": "rack", "maxPerDomain": cap});
    subject(json!({"controlPlane": planes}))
}

fn with_a_worker() -> ClusterSubject {
    subject(json!({"controlPlane": {"active": 3, "spreadBy": "rack"}, "worker": {"active": 1}}))
}

fn replace(subject: &ClusterSubject, observed: &Observed, old: &str, with: Option<&str>) -> Plan {
    let replacing = PlanOptions::replacing(old.split(' ').map(str::to_owned));
    plan_with(subject, Intent::Replace, &PlanOptions { with: with.map(str::to_owned), ..replacing }, observed)
}

/// The changes of members, each of which must wait for the one before.
fn changes(plan: &Plan) -> Vec<String> {
    assert_eq!(blocker_kinds(plan), [], "{:?}", plan.blockers);
    let ids = plan.content.steps.iter().map(|step| step.id.0.clone());
    let kinds = ["remove-strays", "remove-member/", "add-learner/", "promote/"];
    let changes: Vec<String> = ids.filter(|id| kinds.iter().any(|kind| id.starts_with(kind))).collect();
    assert!(changes.windows(2).all(|pair| ancestors(plan, &pair[1]).contains(&pair[0])), "{changes:?}");
    assert!(changes.iter().all(|change| ancestors(plan, change).contains("back-up-first")));
    assert!(quorum_steps(&plan.content).iter().all(|after| after.survives.is_some()));
    check_order(plan);
    changes
}

fn voters(plan: &Plan) -> String {
    let places = plan.placements().iter().filter(|place| place.is_voter());
    places.map(|place| place.host.name.as_str()).collect()
}

#[test]
fn a_dead_member_leaves_first_and_no_repair_waits_for_it() {
    let mut observed = built();
    kill(&mut observed, "a");
    let plan = replace(&three_voters(), &observed, "a", None);
    assert_eq!(changes(&plan), ["remove-member/a", "add-learner/d", "promote/d"]);
    assert!(ancestors(&plan, "remove-member/a").contains("install/d"), "the spare is ready first");
    let on_the_dead: Vec<_> =
        ancestors(&plan, "kube-apiserver/d").into_iter().filter(|id| id.ends_with("/a")).collect();
    assert_eq!(on_the_dead, ["remove-member/a"]);
    assert!(ancestors(&plan, "promote/d").contains("seal/d"));
    assert!(ancestors(&plan, "release-hosts").contains("retire/a"));
    assert!(plan.content.inputs.is_urgent() && work(&plan).membership().unwrap().waives_backup);
}

#[test]
fn a_healthy_member_leaves_last_and_hands_over_first() {
    let plan = replace(&three_voters(), &built(), "b", None);
    assert_eq!(changes(&plan), ["add-learner/e", "promote/e", "remove-member/b"]);
    assert!(ancestors(&plan, "remove-member/b").contains("hand-over/b"));
    assert!(ancestors(&plan, "reset/b").contains("remove-member/b"));
    assert!(ancestors(&plan, "withdraw/b").contains("kube-apiserver/e"));
    assert!(!plan.content.inputs.is_urgent() && !work(&plan).membership().unwrap().waives_backup);
}

#[test]
fn a_healthy_member_whose_host_is_gone_leaves_with_no_step_on_that_host() {
    let mut observed = built();
    observed.hosts.remove(&id("a"));
    let plan = replace(&three_voters(), &observed, "a", None);
    let steps = plan.content.steps.iter().map(|step| step.id.0.as_str());
    assert_eq!(Vec::from_iter(steps.filter(|step| step.ends_with("/a"))), ["hand-over/a", "remove-member/a"]);
}

#[test]
fn a_standby_steps_in_only_where_the_spread_is_kept() {
    for cap in [1, 2] {
        let mut observed = built();
        stand_by(&mut observed, "d");
        let subject = planes(3, 1, cap);
        assert_eq!(voters(&replace(&subject, &observed, "b", None)), "ace", "d is in a's rack");
        let plan = replace(&subject, &observed, "a", None);
        assert_eq!(voters(&plan), "bcd");
        assert_eq!(plan.placements().iter().filter(|place| place.standby && !place.held).count(), 1);
    }
}

#[test]
fn a_standby_that_failed_preflight_is_passed_over() {
    let mut observed = built();
    observed.hosts.insert(id("g"), host("g", "r1").into());
    observed.contacts.insert(id("g"), observed.contacts[&id("d")].clone());
    stand_by(&mut observed, "d");
    observed.unfit.insert(id("d"), "it is silent".into());
    assert_eq!(voters(&replace(&planes(3, 1, 1), &observed, "a", None)), "bcg");
}

#[test]
fn with_no_free_host_what_is_left_is_offered_and_each_offer_can_be_planned() {
    let mut observed = built();
    kill(&mut observed, "a");
    observed.lab_addresses.insert(id("a"), [127, 0, 0, 1].into());
    hold(&mut observed, "d", "worker");
    let subject = with_a_worker();
    let blocked = replace(&subject, &observed, "a", None);
    assert_eq!(blocker_kinds(&blocked), [BlockerKind::TooFewHosts]);
    let commands: Vec<&str> = blocked.offers.iter().map(|offer| offer.command.as_str()).collect();
    let rest =
        ["--with a", "--with d", "--relax-spread"].map(|flag| format!("quorate replace edge a {flag}"));
    assert_eq!(commands[0], "quorate power reboot a --hard");
    assert_eq!(commands[1..], rest);
    let relaxing = &blocked.offers[3].text;
    assert!(relaxing.ends_with("losing rack r2 would then cost quorum"), "{relaxing}");

    let promoted = replace(&subject, &observed, "a", Some("d"));
    assert_eq!(changes(&promoted), ["remove-member/a", "add-learner/d", "promote/d"]);
    let relaxed = PlanOptions { relax_spread: true, ..PlanOptions::replacing(["a".into()]) };
    assert_eq!(voters(&plan_with(&subject, Intent::Replace, &relaxed, &observed)), "bce");
    assert_eq!(blocker_kinds(&replace(&subject, &observed, "a", Some("a"))), [BlockerKind::HostUnreachable]);
    observed.contacts.insert(id("a"), built().contacts[&id("a")].clone());
    let rebuilt = replace(&subject, &observed, "a", Some("a"));
    assert_eq!(changes(&rebuilt), ["remove-member/a", "add-learner/a", "promote/a"]);
    assert!(ancestors(&rebuilt, "clear/a").contains("remove-member/a"));
}

#[test]
fn a_wiped_member_only_ever_joins_and_not_without_a_quorum() {
    let mut observed = built();
    member(&mut observed, "a").healthy = Some(false);
    facts(&mut observed, "a").volume = Volume::Empty;
    assert_eq!(changes(&apply(&observed)), ["remove-member/a", "add-learner/a", "promote/a"]);
    assert!(apply(&observed).content.steps.iter().all(|step| step.id.0 != "store-founding"));
    let bootstrap = plan(&three_voters(), Intent::Bootstrap, &observed);
    assert_eq!(blocker_kinds(&bootstrap), [BlockerKind::WouldRemove]);
    ["b", "c"].into_iter().for_each(|name| kill(&mut observed, name));
    assert_eq!(blocker_kinds(&apply(&observed))[0], BlockerKind::NoQuorum);
}

#[test]
fn it_grows_and_shrinks_one_member_at_a_time() {
    let grown = plan(&planes(5, 0, 2), Intent::Apply, &built());
    assert_eq!(changes(&grown), ["add-learner/d", "promote/d", "add-learner/e", "promote/e"]);
    let schedule = plan(&planes(5, 0, 2), Intent::Schedule, &built());
    assert_eq!(blocker_kinds(&schedule), [BlockerKind::WouldRemove]);
    let shrunk = plan(&planes(1, 1, 1), Intent::Apply, &built());
    assert_eq!(changes(&shrunk), ["remove-member/b", "remove-member/c"]);
    assert!(ancestors(&shrunk, "reset/b").contains("remove-member/b"));
    assert!(ancestors(&shrunk, "reset/c").contains("remove-member/c"));

    let mut observed = built();
    kill(&mut observed, "a");
    let shrunk = plan(&planes(1, 0, 1), Intent::Apply, &observed);
    assert_eq!(changes(&shrunk), ["remove-member/a", "remove-member/c"]);
}

#[test]
fn what_would_cost_the_quorum_is_refused_with_the_arithmetic() {
    let mut observed = built();
    kill(&mut observed, "a");
    let refused = replace(&three_voters(), &observed, "b", Some("b"));
    assert_eq!(refused.blockers[0].detail, "without b, 1 of 2 voters are healthy and 2 are needed");
    let refused = replace(&three_voters(), &observed, "b", None);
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
            assert_eq!(may_remove("a", LeavingState::Healthy, now).is_ok(), spares_one, "{now}");
            assert_eq!(may_remove("a", LeavingState::Learner, now).is_ok(), holds(voters, healthy), "{now}");
            assert_eq!(may_add("a", now).is_ok(), healthy == voters, "{now}");
        }
    }
}

#[test]
fn learners_that_were_left_behind_are_cleared_away() {
    let mut observed = built();
    let mut joining = founding(&["a", "b", "c", "d"]).members.remove(3);
    joining.joining = true;
    observed.cluster_secrets.founding.as_mut().unwrap().members.push(joining);
    hold(&mut observed, "d", "control-plane");
    let learner =
        |number, host| Member { id: Some(MemberId(number)), host, learner: true, ..Member::default() };
    report(&mut observed).members.push(learner(4, Some(id("d"))));
    assert_eq!(changes(&apply(&observed)), ["remove-member/d"]);

    let mut observed = built();
    report(&mut observed).members.push(learner(9, None));
    assert!(!apply(&observed).has_work(), "it is in nobody's way");
    let replaced = replace(&three_voters(), &observed, "a", None);
    assert_eq!(changes(&replaced)[..2], ["remove-strays", "add-learner/d"]);
}

#[test]
fn a_host_that_was_removed_while_down_is_reset_before_it_is_taken_again() {
    let mut observed = built();
    edit(&mut observed, "d", |host| host.removed_from = Some(Uid("uid-edge".into())));
    observed.lab_addresses.insert(id("d"), [127, 0, 0, 4].into());
    assert_eq!(blocker_kinds(&replace(&three_voters(), &observed, "a", None)), [BlockerKind::TooFewHosts]);
    assert!(ancestors(&apply(&observed), "free/d").contains("reset/d"));
    silence(&mut observed, "d");
    let plan = apply(&observed);
    assert!(!plan.has_work() && !plan.is_blocked() && plan.warning_texts()[0].contains("still to be reset"));
}

#[test]
fn a_mistaken_request_says_what_is_wrong() {
    for (old, with, said) in [
        ("d", None, "d is not a host of edge"),
        ("a", Some("b"), "b cannot take over: it serves as control plane already"),
        ("a", Some("z"), "z cannot take over: there is no such host"),
        ("a b", Some("d"), "one host cannot replace several"),
    ] {
        assert_eq!(replace(&three_voters(), &built(), old, with).blockers[0].detail, said);
    }
    let refused = replace(&three_voters(), &built(), "d", None);
    assert_eq!(refused.blockers[0].remedy, "Its hosts are a, b, c; see `quorate hosts`");
}

/// Makes hosts voters, as a plan does that stops right after their promotion.
pub fn add_voters(observed: &mut Observed, names: &[&str]) {
    for name in names {
        let (decision, mut newcomer) =
            (observed.cluster_secrets.founding.as_mut().unwrap(), founding(&[name]).members.remove(0));
        newcomer.ordinal = decision.members.len();
        let number = MemberId(newcomer.ordinal as u64 + 1);
        decision.members.push(newcomer);
        let marker = decision.marker(&id(name), None);
        observed.cluster_secrets.identity.as_mut().unwrap().members.insert(id(name), number);
        hold(observed, name, "control-plane");
        observed.contacts.insert(id(name), built().contacts[&id("a")].clone());
        facts(observed, name).volume = Volume::Marked { marker, has_data: true };
        let healthy = member(&mut built(), "a").clone();
        let listed = Member { id: Some(number), host: Some(id(name)), name: (*name).into(), ..healthy };
        report(observed).members.push(listed);
    }
}

#[test]
fn members_that_were_not_told_of_a_change_are_told_by_the_next_apply() {
    let mut observed = built();
    add_voters(&mut observed, &["d", "e"]);
    let plan = plan(&planes(5, 0, 2), Intent::Apply, &observed);
    let told = plan.content.steps.iter().filter_map(|step| step.id.0.strip_prefix("introduce/"));
    assert_eq!(told.collect::<String>(), "abcd");
}

#[test]
fn of_a_surplus_the_member_that_was_withdrawn_leaves() {
    for withdrawn in ["a", "d"] {
        let mut observed = built();
        add_voters(&mut observed, &["d"]);
        facts(&mut observed, withdrawn).services.remove(&Program::KubeApiserver);
        assert_eq!(changes(&apply(&observed)), [format!("remove-member/{withdrawn}")]);
    }
}

#[test]
fn a_growth_that_failed_neither_blocks_a_repair_nor_rides_along() {
    let mut observed = built();
    ["d", "e"].into_iter().for_each(|name| hold(&mut observed, name, "control-plane"));
    silence(&mut observed, "d");
    observed.unfit.insert(id("d"), "it is silent".into());
    kill(&mut observed, "a");
    let plan = replace(&planes(5, 0, 2), &observed, "a", None);
    assert_eq!(changes(&plan), ["remove-member/a", "add-learner/e", "promote/e"]);
}

#[test]
fn a_repair_that_was_left_half_done_is_still_urgent() {
    let mut observed = built();
    observed.cluster_secrets.founding.as_mut().unwrap().members.remove(0);
    report(&mut observed).members.remove(0);
    silence(&mut observed, "a");
    let plan = replace(&three_voters(), &observed, "a", None);
    assert_eq!(changes(&plan), ["add-learner/d", "promote/d"]);
    assert!(plan.content.inputs.is_urgent());
}

#[test]
fn with_fewer_free_hosts_than_dead_members_as_many_are_replaced_as_can_be() {
    let mut observed = built();
    add_voters(&mut observed, &["d", "e"]);
    ["a", "b"].into_iter().for_each(|name| kill(&mut observed, name));
    let plan = replace(&planes(5, 0, 2), &observed, "a b", None);
    assert_eq!(changes(&plan), ["remove-member/a", "remove-member/b", "add-learner/f", "promote/f"]);
    observed.hosts.remove(&id("f"));
    assert_eq!(blocker_kinds(&replace(&planes(5, 0, 2), &observed, "a b", None)), [BlockerKind::TooFewHosts]);
}

#[test]
fn a_dead_member_is_trouble_after_the_grace_period_and_a_full_database_comes_before_it() {
    let (mut observed, began) = (built(), Timestamp::UNIX_EPOCH);
    let health =
        |observed: &Observed| Health { etcd: observed.etcd.clone().unwrap().report, ..Health::default() };
    let healthy = health(&observed);
    kill(&mut observed, "a");
    report(&mut observed).observed_at = began + SignedDuration::from_secs(100);
    let judged = |observed: &Observed, seconds| {
        let (mut cluster, now) = (observed.stored.clone().unwrap(), health(observed).after(Some(&healthy)));
        cluster.status.etcd_cluster_id = Some(EtcdClusterId(7));
        cluster.status.health = Some(Box::new(now.clone()));
        let trouble =
            liveness::trouble(&cluster, &observed.hosts, began + SignedDuration::from_secs(seconds));
        (trouble.unwrap(), verdict::judge(&cluster, Ok(&now), false, began).next().unwrap().command("edge"))
    };
    assert_eq!(judged(&observed, 299), (None, "quorate replace edge a".into()));
    assert_eq!(judged(&observed, 300).0, Some(Trouble::Dead(["a".into()].into())));
    member(&mut observed, "b").alarms.push(NO_SPACE.into());
    assert_eq!(judged(&observed, 300), (Some(Trouble::NoSpace), "quorate etcd repair edge".into()));
}

#[test]
fn a_stored_silence_ends_when_its_host_is_reached_or_released() {
    let (mut observed, now) = (built(), Timestamp::UNIX_EPOCH);
    kill(&mut observed, "a");
    let mut cluster = observed.stored.clone().unwrap();
    cluster.status.silent_since = ["a", "b", "gone"].map(|name| (name.to_owned(), now)).into();
    let mut health = Health { etcd: observed.etcd.clone().unwrap().report, ..Health::default() };
    health.etcd.observed_at = now;
    let silent =
        |hosts| Vec::from_iter(liveness::still_silent(&cluster, hosts, Some(&health), now).into_keys());
    assert_eq!(silent(&observed.hosts), ["a"]);
    let mut released = observed.hosts.clone();
    released.insert(id("a"), host("a", "r1").into());
    assert_eq!(silent(&released), [""; 0]);

    cluster.status.etcd_cluster_id = Some(EtcdClusterId(7));
    cluster.status.health = Some(Health { publisher: Some("an engine".into()), ..health }.into());
    let time = |seconds| liveness::silent_for(&cluster, "a", Timestamp::from_second(seconds).unwrap());
    assert_eq!([1, 3600].map(|seconds| time(seconds).map(|time| time.as_secs())), [Some(1), None]);
}

#[test]
fn it_grows_from_five_to_seven() {
    let mut observed = built();
    observed.hosts.insert(id("g"), host("g", "r1").into());
    observed.contacts.insert(id("g"), observed.contacts[&id("f")].clone());
    add_voters(&mut observed, &["d", "e"]);
    let grown = plan(&planes(7, 0, 3), Intent::Apply, &observed);
    assert_eq!(changes(&grown), ["add-learner/f", "promote/f", "add-learner/g", "promote/g"]);
}

#[test]
fn a_dead_worker_is_replaced_without_a_change_to_etcd() {
    let mut observed = built();
    hold(&mut observed, "d", "worker");
    silence(&mut observed, "d");
    let plan = replace(&with_a_worker(), &observed, "d", None);
    assert_eq!(blocker_kinds(&plan), [], "{:?}", plan.blockers);
    let work = work(&plan);
    let taken = work.placements.iter().filter(|place| !place.held);
    assert_eq!(taken.map(|place| place.host.name.as_str()).collect::<String>(), "e");
    assert!(ancestors(&plan, "release-hosts").contains("retire/d"));
    assert!(work.membership().is_none() && !plan.content.inputs.is_urgent());
}

#[test]
fn with_no_free_host_the_shortfall_counts_rightly_and_the_last_worker_is_named_as_that() {
    let mut observed = built();
    kill(&mut observed, "a");
    observed.hosts.retain(|host, _| ["a", "b", "c", "d"].contains(&host.name.as_str()));
    hold(&mut observed, "d", "worker");
    let blocked = replace(&with_a_worker(), &observed, "a", None);
    let [blocker] = &blocked.blockers[..] else { panic!("{:?}", blocked.blockers) };
    assert!(blocker.detail.contains("2 claimed already and 0 free"), "{blocker}");
    assert!(!blocker.remedy.contains("lower"), "{blocker}");
    let offers = blocked.offers;
    assert!(offers.iter().any(|offer| offer.text.contains("It is the only worker")), "{offers:?}");
}
