use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use super::membership::kill;
use super::*;
use crate::model::cluster::Cluster;
use crate::model::health::{ComponentHealth, EndpointHealth, Health, NodeState, Nodes, Readiness};
use crate::model::host::figures::{Figures, Reading};
use crate::model::host::mismatch::MismatchKind;
use crate::model::ids::QueueId;
use crate::model::program::Program::{KubeApiserver, KubeScheduler};
use crate::model::remedy::{Next, complete};
use crate::model::spec::setup::PodNetwork;
use crate::planner::cluster::inventory::Comparison;
use crate::planner::doctor::sample::hosts_to_read;
use crate::planner::doctor::verdict::{Verdict, judge};
use crate::planner::fixtures::{disk, stopped, unreachable};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn node(name: &str, readiness: Readiness) -> NodeState {
    NodeState { name: name.into(), readiness, ..NodeState::default() }
}

fn healthy() -> (Cluster, Health) {
    let observed = built();
    let component = |host, program| ComponentHealth {
        host: id(host),
        program,
        url: String::new(),
        healthy: true,
        error: None,
    };
    let endpoint =
        EndpointHealth { url: "https://api".into(), is_virtual: true, ..EndpointHealth::default() };
    let health = Health {
        etcd: observed.etcd.unwrap().report,
        components: ["a", "b", "c"]
            .into_iter()
            .flat_map(|host| [KubeApiserver, KubeScheduler].map(|program| component(host, program)))
            .collect(),
        endpoint: Some(endpoint),
        nodes: Some(Nodes::of(["a", "b", "c"].map(|name| node(name, Readiness::Ready)).into())),
        ..Health::default()
    };
    let mut cluster = observed.stored.unwrap();
    cluster.status.endpoint = Some("https://api".into());
    (cluster, health)
}

fn judged(fault: impl FnOnce(&mut Cluster, &mut Health)) -> Verdict {
    let (mut cluster, mut health) = healthy();
    fault(&mut cluster, &mut health);
    judge(&cluster, Ok(&health), false, NOW)
}

/// Checks that the fault gives one problem, with this summary and with a remedy that mentions `remedy`.
#[track_caller]
fn reports(verdict: Verdict, is_healthy: Option<bool>, summary: &str, remedy: &str) {
    let [problem] = &verdict.problems[..] else { panic!("{verdict:?}") };
    assert_eq!((verdict.is_healthy(), problem.summary.as_str()), (is_healthy, summary));
    assert!(problem.remedy.text("edge").contains(remedy), "{problem:?}");
}

#[test]
fn each_part_counts_and_has_a_next_step() {
    assert_eq!(judged(|_, _| {}).problems, []);
    let (degraded, apply) = (Some(false), "quorate apply edge");
    let down = |which: Range<usize>| {
        judged(|_, health| health.components[which].iter_mut().for_each(|each| each.healthy = false))
    };
    reports(down(0..1), degraded, "kube-apiserver on a is down", apply);
    reports(down(3..4), degraded, "kube-scheduler on b is down", apply);
    reports(down(0..2), degraded, "the whole control plane on a is down", apply);

    let endpoint =
        |fault: fn(&mut EndpointHealth)| judged(|_, health| fault(health.endpoint.as_mut().unwrap()));
    let refusing = endpoint(|endpoint| endpoint.error = Some("refused".into()));
    reports(refusing, degraded, "the endpoint https://api does not serve", "quorate doctor edge");
    let read = |reading| judged(|_, health| drop(health.hosts.insert("b".into(), reading)));
    reports(read(stopped("haproxy")), degraded, "haproxy on b is stopped", apply);
    reports(read(stopped("containerd")), degraded, "containerd on b is stopped", "quorate logs b containerd");
    reports(read(disk(99)), degraded, "/var on b is full", "du -xh /var");
    reports(read(disk(90)), Some(true), "/var on b is nearly full", "Free some space");
    assert_eq!(read(disk(89)).problems, []);
    let unresolved = endpoint(|endpoint| endpoint.is_unresolved = true);
    reports(unresolved, None, "the name of the endpoint https://api does not resolve", "DNS record");
    reports(read(unreachable()), Some(true), "b is unreachable", "SSH");
    reports(read(Reading::Failed("no sudo".into())), Some(true), "b cannot be checked", "SSH");

    let worker = |readiness| judged(|_, health| health.nodes = Some(Nodes::of(vec![node("w", readiness)])));
    reports(worker(Readiness::NotReady("no runtime".into())), degraded, "w is NotReady", apply);
    reports(worker(Readiness::Silent), degraded, "w has stopped reporting", "quorate replace edge w");
    let slow = judged(|_, health| health.nodes.as_mut().unwrap().error = Some("slow".into()));
    reports(slow, None, "the Nodes cannot be read", "API servers");
    reports(judged(|_, health| health.nodes = None), None, "the Nodes were not read", "upgrade");

    let deleted = judged(|cluster, _| cluster.deleting = true);
    reports(deleted, degraded, "the cluster is being deleted", "quorate destroy edge");
}

#[test]
fn the_first_advice_is_for_the_cause_and_is_not_refused() {
    let next = |fault: &dyn Fn(&mut Cluster, &mut Health)| judged(fault).next().cloned();
    let silence = |health: &mut Health, nodes: usize| {
        Arc::make_mut(&mut health.nodes.as_mut().unwrap().states)[..nodes]
            .iter_mut()
            .for_each(|node| node.readiness = Readiness::Silent)
    };
    assert_eq!(next(&|_, health| silence(health, 2)), Some(Next::Doctor));
    let dead_balancer = |_: &mut Cluster, health: &mut Health| {
        health.endpoint = Some(EndpointHealth { error: Some("refused".into()), ..EndpointHealth::default() });
        silence(health, 1);
    };
    assert_eq!(next(&dead_balancer), Some(Next::Doctor));
    let never_started = |cluster: &mut Cluster, health: &mut Health| {
        cluster.status.phase = ClusterPhase::Founding;
        health.etcd = EtcdReport::default();
    };
    assert_eq!(next(&never_started), Some(Next::Apply));
    let deleted = |cluster: &mut Cluster, health: &mut Health| {
        (cluster.deleting, health.components[0].healthy) = (true, false);
    };
    assert_eq!(next(&deleted), Some(Next::Destroy));
    let no_cni = |cluster: &mut Cluster, health: &mut Health| {
        cluster.status.applied.as_mut().unwrap().spec.setup.network.pod_network = PodNetwork::None;
        let why = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady";
        health.nodes = Some(Nodes::of(vec![node("w", Readiness::NotReady(why.into()))]));
    };
    assert_eq!(next(&no_cni), None);
}

#[test]
fn a_kubelet_with_several_reasons_is_labelled_by_the_first() {
    let network = "container runtime network not ready: NetworkReady=false";
    for (why, label) in [
        (format!("[{network}, CSINode is not yet initialized]"), "NotReady: no pod network"),
        (format!("[container runtime is down, {network}]"), "NotReady: runtime down"),
    ] {
        let nodes = Nodes::of(vec![node("w", Readiness::NotReady(why.clone()))]);
        let verdict = judged(|_, health| health.nodes = Some(nodes.clone()));
        assert_eq!(verdict.problem_on("w").unwrap().label, label, "{why}");
    }
}

#[test]
fn a_full_disk_comes_before_what_it_has_stopped() {
    let verdict = judged(|_, health| {
        health.components[0].healthy = false;
        health.components[2].healthy = false;
        health.hosts.insert("b".into(), disk(100));
    });
    let headlines = Vec::from_iter(verdict.problems.iter().map(|problem| problem.headline()));
    assert_eq!(headlines, ["a: API server down", "b: disk full", "b: API server down"]);
}

#[test]
fn an_expired_certificate_hides_no_other_fault() {
    let verdict = judged(|_, health| {
        health.etcd.members[0].certificate_expired = true;
        let read_only = Figures { read_only: vec!["/var/lib/etcd".into()], ..Figures::default() };
        health.hosts =
            [("b".into(), stopped("containerd")), ("c".into(), Reading::Figures(read_only.into()))].into();
    });
    let labels = ["a", "b", "c"].map(|host| verdict.problem_on(host).unwrap().label.as_str());
    assert_eq!(
        (labels, verdict.next()),
        (["certs expired", "containerd down", "disk read-only"], Some(&Next::Renew))
    );
}

#[test]
fn nodes_that_an_older_engine_no_longer_renews_are_not_taken_for_current() {
    let (cluster, mut health) = healthy();
    health.etcd.observed_at = NOW;
    let mut health = health.published_by("an engine".into());
    assert_eq!(judge(&cluster, Ok(&health), false, NOW).is_healthy(), Some(true));
    health.etcd.observed_at += jiff::SignedDuration::from_mins(1);
    assert_eq!(judge(&cluster, Ok(&health), false, health.etcd.observed_at).is_healthy(), None);
}

#[test]
fn advised_commands_can_be_pasted() {
    let advice = "`quorate apply`, `quorate doctor edge`, `quorate resume p -n fleet` or `systemctl start x`";
    let [edge, set, host] =
        ["edge", "edge.components", "a.host"].map(|name| QueueId::new("fleet", name).subject());
    assert_eq!(complete(advice, &edge, "fleet"), advice.replace("apply", "apply edge"));
    assert_eq!(complete(advice, &set, "fleet"), advice.replace("apply", "apply components/edge"));
    assert_eq!(complete(advice, &host, "fleet"), advice);
    assert_eq!(
        complete(advice, &edge, "default"),
        "`quorate apply edge -n fleet`, `quorate doctor edge -n fleet`, `quorate resume p -n fleet` or `systemctl start x`"
    );
}

#[test]
fn what_is_published_of_a_large_cluster_is_small_and_hides_no_outage() {
    let (cluster, mut health) = healthy();
    let readiness = |number| if number % 10 == 9 { Readiness::Silent } else { Readiness::Ready };
    health.nodes =
        Some(Nodes::of((0..5000).map(|number| node(&format!("w{number}"), readiness(number))).collect()));
    health.etcd.observed_at = NOW;
    let stored = serde_json::json!(health.published_by("an engine".into())).to_string();
    assert!(stored.len() < 20_000, "{}", stored.len());
    let verdict = judge(&cluster, Ok(&serde_json::from_str(&stored).unwrap()), false, NOW);
    assert_eq!(verdict.problems.last().unwrap().summary, "400 more Nodes not ready");
}

#[test]
fn of_five_thousand_hosts_only_a_few_are_read_and_those_with_problems_are_among_them() {
    let hosts = Vec::from_iter((0..5000).map(|number| Arc::new(host(&format!("w{number}"), "r1"))));
    let readiness = |name: &str| if name == "w4000" { Readiness::Silent } else { Readiness::Ready };
    let nodes = Nodes::of(hosts.iter().map(|host| node(&host.id.name, readiness(&host.id.name))).collect());
    let health =
        Health { nodes: Some(nodes), hosts: [("w3000".into(), disk(95))].into(), ..Health::default() };
    let read = hosts_to_read(&hosts, &health, &["w2000".to_owned()].into());
    let names = Vec::from_iter(read.iter().map(|host| host.id.name.as_str()));
    assert_eq!((names.len(), &names[..2], names[24]), (25, &["w3000", "w4000"][..], "w2000"));

    let published = health.published_by("an engine".into());
    assert_eq!(["w4000", "w1"].map(|name| published.is_node_ready(name)), [Some(false), Some(true)]);
}

#[test]
fn the_inventory_is_set_against_what_runs() {
    let (mut observed, subject) = (built(), three_voters());
    let founding = observed.cluster_secrets.founding.clone().unwrap();
    observed.hosts.remove(&id("a"));
    edit(&mut observed, "b", |host| host.address_annotation = Some("192.0.2.99".into()));
    let mut moved = node("b", Readiness::Ready);
    moved.marks.present.labels.insert("rack".into(), "r9".into());
    let nodes = [node("a", Readiness::Ready), moved, node("stray", Readiness::Ready)];
    let Observed { hosts, secrets, .. } = &observed;
    let ClusterSubject { cluster, spec, .. } = &subject;
    let found = Comparison { cluster, spec, founding: &founding, hosts, secrets, nodes: Some(&nodes) };
    let found = Vec::from_iter(found.mismatches().into_iter().map(|found| (found.host, found.kind)));
    let address =
        MismatchKind::Address { inventory: [192, 0, 2, 99].into(), running: founding.members[1].address };
    let domain = MismatchKind::Domain { label: "rack".into(), inventory: "r2".into(), node: "r9".into() };
    let expected = [
        ("a", MismatchKind::Gone),
        ("b", address),
        ("b", domain),
        ("c", MismatchKind::NoNode),
        ("stray", MismatchKind::NoHost),
    ];
    assert_eq!(found, expected.map(|(host, kind)| (host.to_owned(), kind)));
    warns(&apply(&observed), "the inventory gives it the address 192.0.2.99");
}

#[test]
fn a_plans_quorum_starts_from_what_is_running() {
    let stopping = |observed: &mut Observed, host, program: Program| {
        super::founding::facts(observed, host).services.get_mut(&program).unwrap().running = false;
    };
    let quorum = |observed: &Observed| {
        let summary = crate::render::plan::outline(&apply(observed), "").summary;
        let row = summary.into_iter().find(|row| row.topic == crate::render::plan::Topic::Quorum).unwrap();
        Vec::from_iter(row.lines.into_iter().map(|(_, line)| line))
    };
    let mut observed = built();
    ["a", "b", "c"].into_iter().for_each(|host| stopping(&mut observed, host, KubeApiserver));
    assert_eq!(quorum(&observed), ["stays at 3/3 up, quorum, survives 1"]);

    let contact = observed.contacts[&id("c")].clone();
    kill(&mut observed, "c");
    observed.contacts.insert(id("c"), contact);
    stopping(&mut observed, "c", Program::Etcd);
    let expected = ["now 2/3 up, quorum, survives 0 → 3/3 up, quorum, survives 1"];
    assert_eq!(quorum(&observed), expected);
}
