use super::*;
use crate::interop::metal3::host;
use crate::interop::metal3::power::settings;
use crate::model::host::power::PowerAction::{Off, On, Reboot};
use crate::model::host::power::{PowerAction, PowerRequest, Route};
use crate::model::ids::{HostId, is_object_name};
use crate::model::plan::{Subject, Work};
use crate::planner::membership::quorum::{Membership, Stopping, may_stop};
use crate::planner::power::{Switchable, plan};

fn id(name: impl ToString) -> HostId {
    HostId::new("fleet", name.to_string())
}

/// One letter for each member: healthy, down, unknown, a learner, or going down. The first is host `0`.
fn membership(members: &str) -> Membership {
    let member = |(index, letter): (usize, char)| Member {
        host: Some(id(index)),
        name: index.to_string(),
        healthy: (letter != 'u').then_some(letter != 'd'),
        learner: letter == 'l',
        ..Member::default()
    };
    let leaving = members.match_indices('g').map(|(index, _)| id(index)).collect();
    let members = members.char_indices().map(member).collect();
    Membership {
        report: EtcdReport { members, listed: true, ..EtcdReport::default() },
        leaving,
        ..Membership::default()
    }
}

#[test]
fn a_voter_stops_only_if_a_majority_is_known_to_stay() {
    use BlockerKind::{QuorumAtRisk, QuorumUnknown};
    for (members, refusal) in [
        ("hhh", None),
        ("dhh", None),
        ("hhhhd", None),
        ("hh", Some(QuorumAtRisk)),
        ("hhd", Some(QuorumAtRisk)),
        ("hhg", Some(QuorumAtRisk)),
        ("hhdl", Some(QuorumAtRisk)),
        ("ddh", Some(QuorumAtRisk)),
        ("hhhdd", Some(QuorumAtRisk)),
        ("hhu", Some(QuorumUnknown)),
    ] {
        let blocker = may_stop(&id(0), &membership(members)).err();
        assert_eq!(blocker.map(|blocker| blocker.reason), refusal, "{members}");
    }
    assert_eq!(may_stop(&id(0), &membership("lhd")), Ok(Stopping::NotAVoter));
    assert_eq!(may_stop(&id(0), &membership("hl")), Ok(Stopping::Lone));
    let mut unlisted = membership("hhh");
    unlisted.report.listed = false;
    assert_eq!(may_stop(&id(0), &unlisted).unwrap_err().reason, QuorumUnknown);
}

/// A host that Metal3 manages and has on, with `changes` at their JSON pointers.
fn planned(action: PowerAction, changes: &[(&str, Value)], members: Option<&str>) -> Plan {
    let mut object = json!({
        "metadata": {"namespace": "fleet", "name": "0", "annotations": {}},
        "spec": {"online": true, "bmc": {"address": "ipmi://192.0.2.7"}, "image": {"url": "http://images/os"}, "disablePowerOff": false, "consumerRef": null},
        "status": {"poweredOn": true, "errorType": "", "provisioning": {"state": "provisioned"}},
    });
    changes.iter().for_each(|(path, value)| *object.pointer_mut(path).unwrap() = value.clone());
    let seen =
        Switchable { host: host::parse(&object), settings: settings(&object), in_lab: false, cluster: None };
    let request = PowerRequest { host: id(0), action, hard: false, drains: false };
    plan(&request, &seen, seen.reported(), None, members.map(membership).as_ref(), Ok(None))
}

#[test]
fn what_a_stored_host_forbids() {
    use BlockerKind::*;
    let state = |state: &str| ("/status/provisioning/state", json!(state));
    let annotated = |key: &str| ("/metadata/annotations", json!({key: ""}));
    let off = || vec![("/spec/online", json!(false)), ("/status/poweredOn", json!(false))];
    for (action, changes, expected) in [
        (Reboot, vec![], Ok(2)),
        (Off, vec![], Ok(1)),
        (On, vec![], Ok(0)),
        (On, off(), Ok(1)),
        (Off, off(), Ok(0)),
        // Off for now, but Metal3 is about to fix that.
        (Off, vec![("/status/poweredOn", json!(false))], Ok(1)),
        (On, vec![annotated("reboot.metal3.io/quorate")], Ok(1)),
        (On, [off(), vec![state("available"), ("/spec/image", Value::Null)]].concat(), Ok(1)),
        (On, [off(), vec![state("available")]].concat(), Err(WouldProvision)),
        (Reboot, vec![state("ready")], Err(WouldProvision)),
        (Reboot, off(), Err(PowerLocked)),
        (Off, vec![state("provisioning")], Err(PowerLocked)),
        (Off, vec![("/spec/disablePowerOff", json!(true))], Err(PowerLocked)),
        (Off, vec![annotated("baremetalhost.metal3.io/paused")], Err(PowerLocked)),
        (On, vec![annotated("reboot.metal3.io/fence")], Err(PowerLocked)),
        (Off, vec![("/status/errorType", json!("power management error"))], Err(PowerUnknown)),
        (Off, vec![("/spec/bmc", Value::Null)], Err(NoBmc)),
    ] {
        let plan = planned(action, &changes, None);
        let outcome =
            plan.blockers.first().map_or(Ok(plan.content.steps.len()), |blocker| Err(blocker.reason));
        assert_eq!(outcome, expected, "{action:?} {changes:?}");
        assert!(outcome.is_ok() || !plan.has_work());
    }
    let lagging = planned(Off, &[("/status/poweredOn", json!(false))], Some("hhd"));
    assert_eq!(lagging.blockers[0].reason, QuorumAtRisk);
    let detached = planned(Off, &[annotated("baremetalhost.metal3.io/detached")], None);
    let Work::Power { work, .. } = detached.content.inputs.work else { panic!("not a plan for power") };
    assert!(matches!(work.route, Some(Route::Bmc { .. })));
}

#[test]
fn only_a_lone_member_or_another_owners_host_is_disruptive_and_health_is_not_in_the_digest() {
    let disruptive = |plan: Plan| plan.content.inputs.is_disruptive();
    let claimed = [("/spec/consumerRef", json!({"kind": "Metal3Machine", "name": "theirs"}))];
    assert!(disruptive(planned(Reboot, &[], Some("h"))) && disruptive(planned(Off, &claimed, None)));
    assert!(!disruptive(planned(Off, &[], Some("hhh"))) && !disruptive(planned(Off, &[], None)));
    let [whole, limping] = ["hhhhh", "hhhhd"].map(|members| planned(Off, &[], Some(members)));
    assert_eq!(whole.content.digest(), limping.content.digest());
    assert_ne!(whole.warnings, limping.warnings);
}

#[test]
fn any_hosts_queue_fits_a_label() {
    let queue = Subject::Host(id(format!("{}.example.org", "a".repeat(60)))).queue();
    assert!(queue.name.len() <= 63 && is_object_name(&queue.name));
}
