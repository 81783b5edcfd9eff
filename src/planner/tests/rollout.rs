use std::path::Path;

use super::founding::facts;
use super::*;
use crate::hostconf::services::ControlPlane;
use crate::hostconf::unit;
use crate::model::host::installed::Installed;
use crate::model::ids::{Digest, HostId};
use crate::model::plan::rollout::{BatchSizes, Cause, HostRollout, HostTarget, Rollout};
use crate::model::plan::step::{Action, RolloutStep};
use crate::model::program::{Architecture, Pin, Product, Version};
use crate::model::spec::{ClusterSpec, Group, Role, Versions};
use crate::planner::rollout::{self, skew};

fn version(text: &str) -> Version {
    text.parse().unwrap()
}

/// The built cluster, with every unit as the spec has it.
pub fn settled() -> Observed {
    let mut observed = built();
    let (founding, setup) = (&observed.cluster_secrets.founding.clone().unwrap(), &three_voters().spec.setup);
    for member in &founding.members {
        let (root, architecture) = (Path::new("/"), Architecture::NATIVE);
        let host = ControlPlane { root, founding, member, architecture, setup, sealed: true };
        let mut installed = Installed { root: root.into(), ..Installed::default() };
        for (program, state) in &mut facts(&mut observed, &member.host.name).services {
            state.definition = host.service(*program).unwrap();
            installed.texts.insert(unit::lab_path(*program), unit::render(&state.definition));
        }
        observed.installed.insert(member.host.clone(), installed);
    }
    observed
}

fn upgrade(observed: &mut Observed, etcd: &str, kubernetes: &str) -> Plan {
    upgrade_of(three_voters(), observed, etcd, kubernetes)
}

fn upgrade_of(mut subject: ClusterSubject, observed: &mut Observed, etcd: &str, kubernetes: &str) -> Plan {
    let versions =
        Versions { etcd: Some(version(etcd)), kubernetes: Some(version(kubernetes)), ..Versions::default() };
    subject.spec.versions = Some(versions);
    let pin = |program: Program| {
        let sha256 = Digest::of(format!("new {program}").as_bytes());
        (program, Pin { version: versions.of(program.product()).unwrap(), sha256 })
    };
    observed.upgraded.clear();
    for (architecture, all) in rollout::outdated(&subject.spec, &observed.founding().unwrap().programs) {
        observed.upgraded.insert(architecture, all.into_iter().map(pin).collect());
    }
    plan(&subject, Intent::Apply, observed)
}

fn ids(plan: &Plan) -> String {
    Vec::from_iter(plan.content.steps.iter().map(|step| step.id.0.replace("roll-kube-", ""))).join(" ")
}

fn set_health(observed: &mut Observed, index: usize, healthy: bool) {
    observed.etcd.as_mut().unwrap().report.members[index].healthy = Some(healthy);
}

#[test]
fn an_upgrade_stages_and_backs_up_and_then_restarts_one_thing_at_a_time() {
    assert!(!apply(&settled()).has_work());
    let plan = upgrade(&mut settled(), "3.6.5", "1.34.4");
    assert_eq!(
        ids(&plan),
        "record-spec find-programs stage/a stage/b stage/c back-up-first roll-etcd/a roll-etcd/b roll-etcd/c roll-leader \
         apiserver/a apiserver/b apiserver/c controller-manager/a controller-manager/b controller-manager/c \
         scheduler/a scheduler/b scheduler/c record-roll"
    );
    let steps = &plan.content.steps;
    assert_eq!(steps[5].after.len(), 4, "the backup waits for every host's binaries");
    assert!(steps[5..].windows(2).all(|pair| pair[1].after == [pair[0].id.clone()]));
    let etcd = &plan.content.inputs.rollout().unwrap().hosts[&id("a")].causes[&Program::Etcd];
    assert_eq!(
        etcd[1].diff(),
        [
            "- \"--experimental-watch-progress-notify-interval=5s\"",
            "+ \"--watch-progress-notify-interval=5s\"",
            "- \"--experimental-initial-corrupt-check=true\"",
            "- \"--experimental-compact-hash-check-enabled=true\"",
            "+ \"--feature-gates=InitialCorruptCheck=true,CompactHashCheck=true\""
        ]
    );
    assert!(!plan.content.inputs.is_disruptive());
}

#[test]
fn a_minor_is_never_skipped_and_the_remedy_is_the_path() {
    for (product, oldest, newest, to, remedy) in [
        (Product::Kubernetes, "1.33.4", "1.33.4", "1.34.3", ""),
        (Product::Kubernetes, "1.32.1", "1.32.1", "1.34.3", " or another 1.33, then to 1.34.3"),
        (Product::Kubernetes, "1.32.1", "1.33.4", "1.34.3", "back to 1.33.4"),
        (Product::Etcd, "3.4.23", "3.4.23", "3.5.16", ""),
        (Product::Etcd, "3.4.23", "3.4.23", "3.6.5", "to 3.5.32 or a later 3.5, then to 3.6.5"),
        (Product::Etcd, "3.5.31", "3.5.31", "3.6.5", "to 3.5.32 or a later 3.5, then to 3.6.5"),
        (Product::Etcd, "3.5.16", "3.5.32", "3.6.5", "back to 3.5.32"),
        (Product::Etcd, "3.5.32", "3.5.32", "3.6.5", ""),
    ] {
        match skew::hop(product, version(oldest), version(newest), version(to)) {
            Ok(()) => assert_eq!(remedy, "", "{oldest} {to}"),
            Err(said) => assert!(!remedy.is_empty() && said.remedy.contains(remedy), "{oldest} {to}: {said}"),
        }
    }
    assert_eq!(blocker_kinds(&upgrade(&mut settled(), "3.5.31", "1.34.3")), [BlockerKind::VersionChange]);

    // The pin has moved, and one member has not.
    let mut observed = settled();
    facts(&mut observed, "c").services.get_mut(&Program::Etcd).unwrap().definition.version =
        Some(version("3.4.23"));
    assert_eq!(blocker_kinds(&upgrade(&mut observed, "3.6.5", "1.34.3")), [BlockerKind::VersionChange]);
}

#[test]
fn a_member_that_is_down_goes_first_and_no_restart_costs_the_quorum() {
    let mut observed = settled();
    set_health(&mut observed, 2, false);
    let plan = upgrade(&mut observed, "3.5.33", "1.34.3");
    assert!(ids(&plan).contains("roll-etcd/c roll-etcd/a roll-etcd/b"));

    let texts = &mut observed.installed.get_mut(&id("a")).unwrap().texts;
    texts.get_mut(&unit::lab_path(Program::Etcd)).unwrap().push('#');
    assert_eq!(blocker_kinds(&upgrade(&mut observed, "3.5.32", "1.34.3")), [BlockerKind::QuorumAtRisk]);
    observed.etcd = None;
    assert_eq!(blocker_kinds(&upgrade(&mut observed, "3.5.33", "1.34.3")), [BlockerKind::QuorumUnknown]);
}

#[test]
fn a_rollout_waits_for_a_cluster_that_is_whole() {
    let mut observed = settled();
    facts(&mut observed, "b").services.get_mut(&Program::KubeScheduler).unwrap().running = false;
    let plan = upgrade(&mut observed, "3.5.33", "1.34.3");
    let work = work(&plan);
    assert!(work.rollout_waits() && work.rollout().is_none() && work.build().is_some());
    let mut actions = plan.content.steps.iter().map(|step| &step.action);
    assert!(!actions.any(|action| matches!(action, Action::Rollout(RolloutStep::Restart { .. }))));
}

#[test]
fn a_member_that_a_cancelled_rollout_left_broken_is_restarted_and_not_built() {
    let mut observed = settled();
    let left = facts(&mut observed, "b");
    left.services.get_mut(&Program::KubeApiserver).unwrap().running = false;
    left.files.insert("etc/kubernetes/rolling/etcd/%unit".into());
    set_health(&mut observed, 1, false);
    assert_eq!(ids(&apply(&observed)), "record-spec back-up-first roll-etcd/b record-roll");
}

#[test]
fn members_that_are_all_ahead_of_their_pin_go_on_and_never_back() {
    let mut observed = settled();
    for name in ["a", "b", "c"] {
        let etcd = &mut facts(&mut observed, name).services.get_mut(&Program::Etcd).unwrap().definition;
        (etcd.version, etcd.executable) = (Some(version("3.6.5")), "/opt/quorate/bin/newer/etcd".into());
    }
    assert_eq!(blocker_kinds(&apply(&observed)), [BlockerKind::VersionChange]);
    // Before any binary is chosen, as when the engine asks whether to choose some.
    let mut ahead = three_voters();
    ahead.spec.versions = Some(Versions { etcd: Some(version("3.6.5")), ..Versions::default() });
    assert_eq!(blocker_kinds(&plan(&ahead, Intent::Apply, &observed)), []);
}

#[test]
fn a_standby_is_staged_and_nothing_on_it_is_started() {
    let mut observed = settled();
    hold(&mut observed, "d", "control-plane");
    super::edit(&mut observed, "d", |host| {
        drop(host.labels.insert("quorate.dev/standby".into(), "true".into()))
    });
    let builds =
        facts(&mut observed, "a").files.iter().filter(|path| path.starts_with("opt")).cloned().collect();
    facts(&mut observed, "d").files = builds;
    observed.installed.insert(id("d"), Installed::default());
    let spec = subject(json!({"controlPlane": {"active": 3, "standby": 1, "spreadBy": "rack"}}));
    let plan = upgrade_of(spec, &mut observed, "3.5.33", "1.34.3");
    let own = plan.content.steps.iter().filter(|step| step.action.info().host == Some(&id("d")));
    assert_eq!(Vec::from_iter(own.map(|step| &step.id.0)), ["stage/d"]);
}

#[test]
fn a_batch_is_a_tenth_of_the_workers_and_never_spans_domains() {
    let asked =
        subject(json!({"controlPlane": {"active": 1}, "worker": {"active": 9, "maxUnavailable": 4}})).spec;
    let size = |spec: &ClusterSpec, workers| {
        BatchSizes::of(spec, std::iter::repeat_n(Group::WORKER, workers)).workers
    };
    let batches = [0, 1, 10, 11, 25, 5000].map(|workers| size(&three_voters().spec, workers));
    assert_eq!(batches, [1, 1, 1, 2, 3, 32]);
    assert_eq!(size(&asked, 9), 4);

    let work = |(name, role, domain): (&str, Role, &str)| {
        let target = HostTarget {
            host_uid: Default::default(),
            address: address(name),
            role,
            pool: None,
            domain: domain.into(),
        };
        let causes = [(Program::Kubelet, vec![Cause::Unfinished])].into();
        (id(name), HostRollout { drains: true, ..HostRollout::new(target, Architecture::NATIVE, causes) })
    };
    let workers = [("a", "r2"), ("b", "r1"), ("c", "r2"), ("d", "r2"), ("e", "r1")]
        .map(|(name, rack)| (name, Role::Worker, rack));
    let control_planes = ["y", "z"].map(|name| (name, Role::ControlPlane, "r1"));
    let hosts = workers.into_iter().chain(control_planes).map(work).collect();
    let rollout = Rollout {
        forfeits: Vec::new(),
        runtimes: Default::default(),
        cluster_id: EtcdClusterId(1),
        programs: Default::default(),
        upgrades: Vec::new(),
        voters: 2,
        sizes: BatchSizes { workers: 2, pools: [].into() },
        hosts,
    };
    let names = |hosts: &Vec<&HostId>| String::from_iter(hosts.iter().map(|host| host.name.as_str()));
    assert_eq!(Vec::from_iter(rollout.batches().iter().map(names)), ["y", "z", "be", "ac", "d"]);
}
