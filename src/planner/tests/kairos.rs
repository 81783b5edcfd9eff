//! Role assignment from Kairos' configuration, where Kairos' own scheduler goes wrong (K1 to K12).

use jiff::{SignedDuration, Timestamp};

use super::files::{fleet, held, offline, picked, standing, stored};
use super::*;
use crate::model::etcd::founding::ClusterSecrets;
use crate::planner::membership::liveness;
use crate::spec::convert::convert;

const START: Timestamp = Timestamp::UNIX_EPOCH;

fn converted(config: Value) -> Result<Value, String> {
    convert("kairos", config.to_string().as_bytes(), Some("edge"))
        .map(|conversion| conversion.cluster)
        .map_err(|error| error.to_string())
}

fn kairos(control_planes: u8) -> Value {
    converted(json!({"p2p": {"dynamic_roles": true, "auto": {"ha": {"control_planes": control_planes}}}}))
        .unwrap()
}

/// `C` is a claimed control plane, `S` its standby, `W` a claimed worker and `.` free. In lower case the host is off.
fn hosts(states: &str) -> Vec<Value> {
    let hosts = fleet(&"abcdefgh"[..states.len()]).into_iter().zip(states.chars());
    let host = |(mut host, state): (Value, char)| {
        host["status"]["poweredOn"] = (!state.is_lowercase() && state != 'x').into();
        match state.to_ascii_uppercase() {
            'C' => held(host, "control-plane", false),
            'S' => held(host, "control-plane", true),
            'W' => held(host, "worker", false),
            _ => host,
        }
    };
    hosts.map(host).collect()
}

fn found_on(observed: &mut Observed, names: &[&str]) {
    let mut decision = founding(names);
    decision.members.iter_mut().for_each(|member| member.host_uid = Uid::default());
    let (keys_owner, founding) = (Some(decision.cluster_uid.clone()), Some(decision));
    observed.cluster_secrets = ClusterSecrets { keys_owner, founding, ..ClusterSecrets::default() };
}

/// What the engine would propose, `minutes` after it first saw the silent hosts.
fn refill(
    spec: &Value,
    hosts: &[Value],
    minutes: i64,
    prepare: impl Fn(&mut Observed),
) -> Result<Plan, String> {
    let (subject, mut observed) = stored(spec, hosts);
    prepare(&mut observed);
    let cluster = observed.stored.as_mut().unwrap();
    cluster.status.silent_since = liveness::silences(cluster, &observed.hosts, START);
    observed.overdue =
        liveness::overdue(cluster, &observed.hosts, START + SignedDuration::from_mins(minutes))?;
    Ok(plan(&subject, Intent::Refill, &observed))
}

#[test]
fn both_ways_of_counting_control_planes_are_read() {
    for (ha, voters) in [
        (json!({"master_nodes": 2}), 3),
        (json!({"control_planes": 3}), 3),
        (json!({"master_nodes": 4, "control_planes": 3}), 5),
        (json!({"enable": false, "master_nodes": 2}), 1),
        (json!({}), 1),
    ] {
        let spec =
            converted(json!({"p2p": {"auto": {"ha": ha}, "minimum_nodes": 0}})).unwrap()["spec"].clone();
        assert_eq!(spec["roles"]["controlPlane"]["active"], voters, "{ha}");
        assert_eq!(spec["roles"]["worker"]["active"], "all", "{ha}");
        assert_eq!(spec["minimumHosts"], 2);
    }
    let config = json!({"users": [{"passwd": "hunter2"}], "p2p": {"network_token": "hunter2", "auto": {"ha": {"external_db": "hunter2"}}}});
    let conversion = convert("kairos", config.to_string().as_bytes(), None).unwrap();
    let said = format!("{} {:?}", conversion.cluster, conversion.notes);
    assert!(
        ["p2p.network_token", "p2p.auto.ha.external_db", "users"].iter().all(|field| said.contains(field))
    );
    assert!(!said.contains("hunter2"));
}

#[test]
fn k1_the_founder_is_the_first_by_name_and_any_host_can_be_it() {
    assert_eq!(picked(&offline(&kairos(1), &hosts(".."))), "a* B");
    assert_eq!(picked(&offline(&kairos(1), &hosts("...")[1..])), "b* C");
}

#[test]
fn k2_no_eligible_host_is_a_blocker_and_no_change() {
    let spec = converted(json!({"hostname": "a", "p2p": {"role": "worker", "minimum_nodes": 1}})).unwrap();
    assert_eq!(blocker_kinds(&offline(&spec, &hosts("."))), [BlockerKind::TooFewHosts]);
}

#[test]
fn k3_a_surplus_is_reported_and_the_newcomer_is_a_worker() {
    let plan = offline(&kairos(3), &hosts("CCCC."));
    assert_eq!(picked(&plan), "a* b c E -d");
    warns(&plan, "surplus of 1 control plane host");
    let error = converted(json!({"p2p": {"auto": {"ha": {"control_planes": 0}}}})).unwrap_err();
    assert!(error.contains("must be from 1 to 7"));
}

#[test]
fn k4_only_real_control_planes_are_counted() {
    assert_eq!(blocker_kinds(&offline(&kairos(3), &hosts("CC"))), [BlockerKind::TooFewHosts]);
    assert!(offline(&kairos(1), &hosts("WW")).blockers[0].detail.starts_with("control plane: "));
}

#[test]
fn k5_a_silent_founder_never_leads_to_a_second_founding() {
    let plan =
        refill(&kairos(3), &hosts("cCC."), 60, |observed| found_on(observed, &["a", "b", "c"])).unwrap();
    assert_eq!(picked(&plan), "a* b c D");
    assert!(work(&plan).build().is_none());
    // Before anything is founded, the newcomer simply joins the other two.
    assert_eq!(picked(&refill(&kairos(3), &hosts("cCC."), 60, |_| {}).unwrap()), "b* c d -a");
}

#[test]
fn k6_every_spelling_of_a_control_plane_counts_and_a_change_of_mode_is_refused() {
    for role in ["master", "control-plane", "master/clusterinit", "control-plane/ha", "control-plane/single"]
    {
        let spec = converted(json!({"hostname": "b", "p2p": {"role": role}})).unwrap();
        assert_eq!(picked(&offline(&spec, &hosts(".."))), "b* A", "{role}");
    }
    let (subject, mut observed) = stored(&kairos(3), &hosts("C.."));
    found_on(&mut observed, &["a"]);
    assert_eq!(blocker_kinds(&plan(&subject, Intent::Apply, &observed)), [BlockerKind::MembershipChange]);
}

#[test]
fn k7_unknown_liveness_and_mass_silence_prune_nothing() {
    let mut unknown = hosts("CwW");
    unknown[0]["status"]["poweredOn"] = Value::Null;
    unknown[1]["metadata"]["annotations"] = json!({"baremetalhost.metal3.io/paused": ""});
    assert!(!refill(&kairos(1), &unknown, 60, |_| {}).unwrap().has_work());
    let error = refill(&kairos(1), &hosts("Cwww."), 60, |_| {}).unwrap_err();
    assert!(error.contains("3 of edge's 4 hosts are silent at once"));
}

#[test]
fn k8_all_overdue_hosts_are_pruned_in_one_plan_and_free_ones_are_not_its_business() {
    let plan = refill(&kairos(1), &hosts("CwWwWx"), 60, |_| {}).unwrap();
    assert_eq!(picked(&plan), "a* C E -b -d");
    assert_eq!(standing(&plan, "f"), "unable to schedule: is off, or its BMC does not answer");
}

#[test]
fn k9_every_stored_role_is_checked_once_the_grace_period_is_over() {
    let mut spec = kairos(3);
    spec["spec"]["roles"]["controlPlane"]["standby"] = 1.into();
    assert!(!refill(&spec, &hosts("CcCS"), 14, |_| {}).unwrap().has_work());
    let refilled = refill(&spec, &hosts("CcC.S"), 15, |_| {}).unwrap();
    assert_eq!(picked(&refilled), "a* c e d? -b", "the standby first");
    let no_spare = refill(&spec, &hosts("CcCS"), 15, |_| {}).unwrap();
    assert_eq!((picked(&no_spare).as_str(), no_spare.is_blocked()), ("a* c d -b", false));

    spec["spec"]["dynamicRoles"] = false.into();
    assert!(!refill(&spec, &hosts("CcCS"), 600, |_| {}).unwrap().has_work());
}

#[test]
fn k10_a_role_that_cannot_be_read_is_not_no_role() {
    let mut hosts = hosts("C.");
    hosts[0]["metadata"]["labels"]["quorate.dev/role"] = "garbled".into();
    assert_eq!(blocker_kinds(&offline(&kairos(1), &hosts)), [BlockerKind::HeldHostUnusable]);
}

#[test]
fn k11_a_fixed_role_is_never_overwritten() {
    let config = json!({"hostname": "b", "p2p": {"role": "worker", "dynamic_roles": true, "auto": {"ha": {"master_nodes": 2}}}});
    let spec = converted(config).unwrap();
    let short = offline(&spec, &hosts("C.."));
    assert_eq!((picked(&short).as_str(), blocker_kinds(&short)), ("a* c B", vec![BlockerKind::TooFewHosts]));
    assert!(!refill(&spec, &hosts("CwCC"), 60, |_| {}).unwrap().has_work());
}

#[test]
fn k12_the_plan_comes_first_and_warns_of_even_and_lone_control_planes() {
    assert_eq!(blocker_kinds(&offline(&kairos(3), &hosts(".."))), [BlockerKind::TooFewHosts]);
    warns(&offline(&kairos(2), &hosts("..")), "use an odd number");
    let lone = converted(json!({"p2p": {"auto": {"ha": {"enable": true}}}})).unwrap();
    warns(&offline(&lone, &hosts("..")), "survives no failure");
}

#[test]
fn nothing_is_scheduled_below_the_minimum_of_live_hosts() {
    assert_eq!(blocker_kinds(&offline(&kairos(1), &hosts(".x"))), [BlockerKind::TooFewLiveHosts]);
    assert!(!offline(&kairos(1), &hosts("C")).is_blocked(), "a cluster that has begun goes on");
}
