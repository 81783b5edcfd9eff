use super::*;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::plan::options::{Alternative, PlanOptions};

fn names(names: &[&str]) -> PlanOptions {
    PlanOptions::replacing(names.iter().map(|name| (*name).to_owned()))
}

fn planned(effects: Option<Effect>) -> Vec<(Intent, PlanOptions)> {
    let Some(Effect::Job(_, Job::Plan(request))) = effects else { return Vec::new() };
    let Operation::Change(intent, options) = request.operation else { return Vec::new() };
    vec![(intent, options)]
}

#[test]
fn r_on_a_member_that_is_down_plans_to_replace_all_that_are() {
    let mut console = Console::built();
    let mut report = report(8);
    report.members[..2].iter_mut().for_each(|member| member.healthy = Some(false));
    console.send(Msg::Etcd(Uid("uid-edge".into()), Ok(report)));
    assert!(console.line(" b     r2").contains("✗ etcd unhealthy"));
    assert_eq!(planned(console.press("3r")), [(Intent::Replace, names(&["a", "b"]))]);
    assert_eq!(planned(console.press("qjjr")), [(Intent::Replace, names(&["c"]))]);
}

#[test]
fn r_works_on_the_line_that_suggests_it() {
    let mut console = Console::built();
    let mut report = report(8);
    report.members[1].healthy = Some(false);
    console.send(Msg::Etcd(Uid("uid-edge".into()), Ok(report)));
    console.size = (140, 40);
    console.press("3Gk");
    assert!(console.screen().contains("▸✗ etcd on b is unhealthy: r here replaces"), "{}", console.screen());
    assert_eq!(planned(console.press("r")), [(Intent::Replace, names(&["b"]))]);
}

#[test]
fn r_on_the_advice_replaces_every_worker_that_it_names() {
    let mut console = Console::built();
    let workers = ["w1", "w2"];
    for name in workers {
        let consumer = console.app.data.hosts.items[&id("a")].consumer.clone();
        console.change(Host { consumer, powered: Some(false), ..host(name, "r1") });
    }
    let silent_since = workers.map(|name| (name.to_owned(), Timestamp::UNIX_EPOCH)).into();
    let silent =
        cluster(ClusterStatus { silent_since, ..console.app.data.cluster().unwrap().status.clone() });
    console.observe(Observation::Clusters(Feed::Changed(silent.id.clone(), silent)));
    console.press("3Gk");
    assert_eq!(planned(console.shows("▸! w2 is silent").press("r")), [(Intent::Replace, names(&workers))]);
}

#[test]
fn a_built_cluster_is_not_offered_a_bootstrap() {
    assert!(Console::founded().screen().contains("b bootstrap"));
    assert!(!Console::built().screen().contains("b bootstrap"));
}

#[test]
fn a_digit_takes_up_an_offer() {
    let mut console = Console::built();
    console.press("3r");
    let power = PowerRequest { host: id("a"), action: PowerAction::On, hard: false, drains: true };
    let rebuild = PlanOptions { with: Some("a".into()), ..names(&["a"]) };
    let offers = [Alternative::Power(power), Alternative::Replace(rebuild.clone())]
        .map(|way| way.offered("edge", "Try".into()));
    console.propose(console.ticket, plan_review(Plan { offers: offers.into(), ..bootstrap() }, None));
    assert!(console.screen().contains("quorate replace edge a --with a"));
    assert_eq!(planned(console.press("3")), []);
    assert_eq!(planned(console.press("2")), [(Intent::Replace, rebuild)]);
}
