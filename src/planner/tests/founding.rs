use std::collections::BTreeSet;

use super::*;
use crate::model::cluster::Cluster;
use crate::model::etcd::founding::{ClusterSecrets, EtcdIdentity};
use crate::model::host::machine::{CONFIG_DIR, CONFIG_FILES, Service, ServiceState, Volume, program_path};
use crate::model::ids::{Digest, MemberId};
use crate::model::program::Version;
use crate::model::spec::{Count, Versions};
use crate::planner::membership::quorum::Membership;

/// The cluster on `a`, `b` and `c`, as a finished bootstrap leaves it.
pub fn built() -> Observed {
    let (mut observed, subject, decision) = (three_racks(), three_voters(), founding(&["a", "b", "c"]));
    let members =
        decision.members.iter().map(|member| (member.host.clone(), MemberId(member.ordinal as u64 + 1)));
    let identity = EtcdIdentity { cluster_id: EtcdClusterId(7), members: members.collect() };
    for name in ["a", "b", "c"] {
        hold(&mut observed, name, "control-plane");
        let programs = decision.programs.values().flatten().map(|(program, pin)| program_path(*program, pin));
        let running = |program| {
            let (executable, requires) = (String::new(), Some("wal".into()));
            let definition = Service { program, executable, arguments: vec![], requires, version: None };
            (program, ServiceState { definition, running: true, exits: 0 })
        };
        let facts = Facts {
            files: CONFIG_FILES.iter().map(|file| format!("{CONFIG_DIR}/{file}")).chain(programs).collect(),
            volume: Volume::Marked { marker: decision.marker(&id(name), Some(&identity)), has_data: true },
            services: Program::CONTROL_PLANE.map(running).into(),
            ..Facts::default()
        };
        observed.contacts.insert(id(name), Contact::Seen(facts.into()));
    }
    let applied = Some(Applied { spec: subject.spec.clone(), plan: "first".into() });
    observed.stored = Some(Cluster {
        id: subject.cluster,
        uid: decision.cluster_uid.clone(),
        generation: 1,
        deleting: false,
        sip: None,
        spec: Ok(subject.spec),
        status: ClusterStatus { phase: ClusterPhase::Built, applied, ..ClusterStatus::default() },
    });
    let listed = identity.members.iter().map(|(host, id)| Member {
        id: Some(*id),
        host: Some(host.clone()),
        name: host.name.clone(),
        reachable: Some(true),
        healthy: Some(true),
        ..Member::default()
    });
    let report = EtcdReport { members: listed.collect(), listed: true, ..EtcdReport::default() };
    observed.etcd = Some(Membership { report, ..Membership::default() });
    observed.cluster_secrets = ClusterSecrets {
        keys_owner: Some(decision.cluster_uid.clone()),
        founding: Some(decision),
        identity: Some(identity),
        ca_fingerprint: Some(Digest::of(b"edge")),
    };
    observed
}

pub fn facts<'a>(observed: &'a mut Observed, name: &str) -> &'a mut Facts {
    match observed.contacts.get_mut(&id(name)) {
        Some(Contact::Seen(facts)) => facts,
        other => panic!("{other:?}"),
    }
}

/// Checks that each step has its own id, and comes after all that it waits for.
pub fn check_order(plan: &Plan) {
    let mut seen = BTreeSet::new();
    for step in &plan.content.steps {
        assert!(step.after.iter().all(|earlier| seen.contains(earlier)), "{}", step.id);
        assert!(seen.insert(&step.id), "{}", step.id);
    }
}

/// Every step that `step` waits for, directly or not.
pub fn ancestors(plan: &Plan, step: &str) -> BTreeSet<String> {
    let step = plan.content.steps.iter().find(|candidate| candidate.id.0 == step).unwrap();
    step.after.iter().flat_map(|id| ancestors(plan, &id.0).into_iter().chain([id.0.clone()])).collect()
}

#[test]
fn nothing_starts_before_the_decision_and_nothing_serves_before_the_seal() {
    let plan = apply(&three_racks());
    let waits = |step, earlier: &str| ancestors(&plan, step).contains(earlier);
    for earlier in ["claim-hosts", "check/a", "check/b", "check/c", "store-keys", "find-programs"] {
        assert!(waits("store-founding", earlier), "{earlier}");
    }
    for earlier in ["store-founding", "mark-volume/b", "install/b", "certificates/b"] {
        assert!(waits("etcd/b", earlier), "{earlier}");
    }
    assert!(waits("kube-apiserver/a", "seal/c") && waits("seal/c", "record-identity"));
    let in_parallel = !waits("etcd/b", "etcd/a") && !waits("kube-scheduler/b", "kube-apiserver/a");
    assert!(in_parallel, "hosts run in parallel");
}

#[test]
fn steps_are_unique_and_follow_what_they_wait_for() {
    check_order(&apply(&three_racks()));
}

#[test]
fn a_built_cluster_needs_nothing_whatever_binaries_are_at_hand() {
    let mut observed = built();
    observed.programs.clear();
    let plan = apply(&observed);
    assert!(!plan.has_work() && !plan.is_blocked(), "{plan:?}");
}

#[test]
fn a_stopped_service_gets_work_on_its_host_only() {
    let mut observed = built();
    facts(&mut observed, "b").services.remove(&Program::KubeScheduler);
    let plan = apply(&observed);
    let hosts: BTreeSet<_> = plan.content.steps.iter().filter_map(|step| step.action.info().host).collect();
    assert_eq!(hosts, [&id("b")].into());
}

#[test]
fn a_founded_cluster_is_never_founded_again() {
    use BlockerKind::*;
    type Damage = fn(&mut Observed);
    let cases: [(Damage, &[BlockerKind]); 9] = [
        (|p| status(p).amendments = Some(1), &[SecretsLost]),
        (
            |p| ["a", "b", "c"].into_iter().for_each(|name| *facts(p, name) = Facts::default()),
            &[QuorumAtRisk],
        ),
        (|p| silence(p, "b"), &[HostUnreachable]),
        (|p| facts(p, "a").volume = facts(p, "b").volume.clone(), &[ForeignData]),
        (|p| p.cluster_secrets.keys_owner = None, &[SecretsLost]),
        (|p| p.cluster_secrets = ClusterSecrets::default(), &[SecretsLost; 3]),
        (|p| p.cluster_secrets.keys_owner = Some(Uid("earlier".into())), &[EarlierCluster]),
        (|p| edit(p, "a", |host| host.consumer = None), &[MembershipChange]),
        // With the Secrets and the status both lost, the volumes still tell.
        (|p| (p.cluster_secrets, p.stored) = (ClusterSecrets::default(), None), &[ForeignData; 6]),
    ];
    for (index, (damage, expected)) in cases.into_iter().enumerate() {
        let mut observed = built();
        damage(&mut observed);
        assert_eq!(blocker_kinds(&apply(&observed)), expected, "case {index}");
    }
}

#[test]
fn the_decision_wins_over_later_edits() {
    let mut observed = built();
    edit(&mut observed, "a", |host| host.address_annotation = Some("192.0.2.9".into()));
    assert_eq!(apply(&observed).content, apply(&built()).content);

    let mut edited = three_voters();
    edited.spec.versions = Some(Versions { kubernetes: Some(Version::new(1, 33, 0)), ..Versions::default() });
    assert_eq!(blocker_kinds(&plan(&edited, Intent::Apply, &observed)), [BlockerKind::VersionChange]);

    let (mut edited, mut founding) = (three_voters(), built());
    founding.cluster_secrets.identity = None;
    status(&mut founding).phase = ClusterPhase::Founding;
    edited.spec.roles.control_plane.active = Count::Exactly(5);
    assert_eq!(blocker_kinds(&plan(&edited, Intent::Apply, &founding)), [BlockerKind::MembershipChange]);
}

#[test]
fn a_first_build_stops_at_what_it_did_not_put_there() {
    let mut observed = three_racks();
    facts(&mut observed, "a").volume = Volume::Unmarked;
    facts(&mut observed, "b").taken_ports = vec![6443];
    observed.contacts.insert(id("c"), Contact::NoDriver);
    let expected = [BlockerKind::NoHostDriver, BlockerKind::ForeignData, BlockerKind::PortTaken];
    assert_eq!(blocker_kinds(&apply(&observed)), expected);
    assert!(plan(&three_voters(), Intent::Schedule, &observed).has_work(), "scheduling touches no machine");
}

#[test]
fn a_service_whose_record_is_damaged_is_not_started_over() {
    let mut observed = three_racks();
    facts(&mut observed, "a").unrecorded = vec![Program::Etcd];
    assert_eq!(blocker_kinds(&apply(&observed)), [BlockerKind::RecordDamaged]);
}

#[test]
fn lowering_approvals_takes_the_old_number() {
    let mut observed = built();
    status(&mut observed).applied.as_mut().unwrap().spec.approvals = Some(2);
    let plan = apply(&observed);
    assert_eq!((plan.content.inputs.approvals_needed, plan.content.steps.len()), (2, 1));
}
