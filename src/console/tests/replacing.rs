use super::*;
use crate::console::commands::options;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::plan::options::{Alternative, PlanOptions};

fn names(names: &[&str]) -> PlanOptions {
    PlanOptions::replacing(names.iter().map(|name| (*name).to_owned()))
}

#[test]
fn flags_are_read_as_on_the_command_line() {
    let with = PlanOptions { with: Some("d".into()), relax_spread: true, ..names(&["a"]) };
    assert_eq!(options(Intent::Replace, "a --with d --relax-spread"), Ok(with));
    let restore = options(Intent::Restore, "edge-1 --abandon a,b").unwrap();
    assert_eq!((restore.backup.unwrap().as_str(), restore.abandoned.len()), ("edge-1", 2));
    for (intent, text, said) in [
        (Intent::Replace, "--with", "takes a name"),
        (Intent::Replace, "a --with --relax-spread", "takes a name"),
        (Intent::Replace, "a --waive-backup=false", "takes no value"),
        (Intent::Apply, "--relax-spread=no", "takes no value"),
        (Intent::Recover, "--with a", "has no flag"),
        (Intent::Restore, "../x", "is a path"),
        (Intent::Apply, "edge", "does not take"),
    ] {
        assert!(options(intent, text).unwrap_err().contains(said), "{text}");
    }
}

fn planned(effects: Option<Effect>) -> Vec<(Intent, PlanOptions)> {
    let plan = |effect| match effect {
        Effect::Job(_, Job::Plan(target, intent)) => Some((intent, target.options)),
        _ => None,
    };
    effects.into_iter().filter_map(plan).collect()
}

#[test]
fn r_on_a_member_that_is_down_plans_to_replace_all_that_are() {
    let mut console = Console::built();
    let mut report = report(8);
    report.members[..2].iter_mut().for_each(|member| member.healthy = Some(false));
    console.send(Msg::Etcd(Uid("uid-edge".into()), Ok(report)));
    assert!(console.screen().contains("etcd on b is unhealthy"), "{}", console.screen());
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
    let power = PowerRequest { host: id("a"), action: PowerAction::On, hard: false };
    let rebuild = PlanOptions { with: Some("a".into()), ..names(&["a"]) };
    let offers = [Alternative::Power(power), Alternative::Replace(rebuild.clone())]
        .map(|way| way.offered("edge", "Try".into()));
    let review = PlanReview {
        plan: Plan { offers: offers.into(), ..bootstrap() },
        record: None,
        runner: String::new(),
    };
    console
        .send(Msg::Ended(console.ticket, Ok(Outcome::Proposal(Box::new(Proposal::Plan(Box::new(review)))))));
    assert!(console.screen().contains("quorate replace edge a --with a"));
    assert_eq!(planned(console.press("3")), []);
    assert_eq!(planned(console.press("2")), [(Intent::Replace, rebuild)]);
}
