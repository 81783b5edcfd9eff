//! Pins, exclusions, hardware, releases, shortfalls and the what-if.

use super::files::{
    bare_metal, cluster, fleet, held, observed_of, offline, picked, standing, stored, subject_of,
};
use super::*;
use crate::model::plan::Cover;
use crate::planner::placement::unread;

fn roles(control_plane: Value, worker: Value) -> Value {
    cluster(json!({"roles": {"controlPlane": control_plane, "worker": worker}}))
}

#[test]
fn the_smallest_hardware_that_fits_is_taken_and_hardware_data_wins() {
    let mut hosts = fleet("abcde");
    let processors = [(64, "x86_64"), (4, "x86_64"), (8, "aarch64"), (2, "x86_64")];
    for (host, (cpus, arch)) in hosts.iter_mut().zip(processors) {
        host["status"]["hardware"]["cpu"] = json!({"count": cpus, "arch": arch});
    }
    let hardware = json!({"cpu": {"count": 16, "arch": "x86_64"}, "nics": [{"ip": "192.0.2.4"}]});
    hosts.push(json!({"kind": "HardwareData", "metadata": {"name": "d"}, "spec": {"hardware": hardware}}));
    let needs = json!({"cpus": 8, "architecture": "amd64"});
    let plan = offline(&roles(json!({"active": 1, "hardware": needs}), Value::Null), &hosts);
    assert_eq!(picked(&plan), "d*");
    assert_eq!(standing(&plan, "b"), "not selected: has 4 CPUs, and 8 are needed");
    assert_eq!(standing(&plan, "c"), "not selected: is arm64, not amd64");
    assert_eq!(
        standing(&plan, "e"),
        "not selected: has not been inspected for architecture; run `quorate hosts inspect`"
    );

    hosts[0]["status"]["hardware"]["storage"] =
        json!([{"sizeBytes": 300_000_000_000_u64}, {"sizeBytes": 300_000_000_000_u64}]);
    let plan = offline(&roles(json!({"active": 1, "hardware": {"disk": "500G"}}), Value::Null), &hosts);
    assert_eq!(standing(&plan, "a"), "not selected: has 279.4G of disk, and 500G is needed");
}

#[test]
fn pins_beat_the_selector_and_exclusions_beat_a_claim() {
    let mut hosts = fleet("abcd");
    hosts[0] = held(hosts[0].clone(), "control-plane", false);
    let worker = json!({"active": 1, "hosts": ["b"], "selector": {"matchLabels": {"no": "one"}}});
    let mut spec = roles(json!({"active": 1}), worker);
    spec["spec"]["exclude"] = json!(["a", "c"]);
    let plan = offline(&spec, &hosts);
    assert_eq!(picked(&plan), "d* B -a");
    assert_eq!(standing(&plan, "c"), "not selected: is excluded by the spec");

    for pinned in ["a", "absent"] {
        let plan = offline(&roles(json!({"active": 1}), json!({"active": 1, "hosts": [pinned]})), &hosts);
        assert_eq!(blocker_kinds(&plan), [BlockerKind::PinnedHostUnusable]);
    }
}

#[test]
fn all_takes_what_is_left_within_the_limit() {
    let hosts: Vec<Value> = ["a", "b", "c", "d", "e"].iter().map(|name| bare_metal(name, "r1")).collect();
    let mut worker = json!({"active": "all", "standby": 1, "selector": {"matchLabels": {"rack": "r1"}}});
    assert_eq!(picked(&offline(&roles(json!({"active": 1}), worker.clone()), &hosts)), "a* C D E B?");
    (worker["spreadBy"], worker["maxPerDomain"]) = ("rack".into(), 2.into());
    assert_eq!(picked(&offline(&roles(json!({"active": 1}), worker), &hosts)), "a* C D B?");
}

#[test]
fn a_lower_count_releases_from_the_fullest_domain_and_bootstrap_will_not() {
    let workers = [("b", "r1"), ("c", "r1"), ("d", "r1"), ("e", "r2")]
        .map(|(name, rack)| held(bare_metal(name, rack), "worker", false));
    let hosts = [&[held(bare_metal("a", "r1"), "control-plane", false)][..], &workers].concat();
    let lowered =
        |standby| roles(json!({"active": 1}), json!({"active": 2, "standby": standby, "spreadBy": "rack"}));
    assert_eq!(picked(&offline(&lowered(0), &hosts)), "a* B E -c -d");
    assert_eq!(picked(&offline(&lowered(1), &hosts)), "a* B E C? -d", "one is kept as the new standby");

    let (subject, mut observed) = stored(&lowered(0), &hosts);
    assert_eq!(blocker_kinds(&plan(&subject, Intent::Bootstrap, &observed)), [BlockerKind::WouldRemove]);
    observed.stored.as_mut().unwrap().deleting = true;
    let deletion = plan(&subject, Intent::Apply, &observed);
    assert_eq!(picked(&deletion), "-a -b -c -d -e");
    let ids = Vec::from_iter(deletion.content.steps.iter().map(|step| &step.id.0));
    assert_eq!(ids, ["release-hosts", "remove-finalizer"]);
}

#[test]
fn a_shortfall_is_a_funnel_with_the_smallest_changes() {
    let hosts: Vec<Value> = (0..40)
        .map(|n| {
            let mut host = bare_metal(&format!("h{n:02}"), &format!("r{}", n % 2));
            host["metadata"]["labels"]["class"] = if n < 12 { "control" } else { "compute" }.into();
            host["status"]["errorMessage"] = if n < 3 { "fan" } else { "" }.into();
            host
        })
        .collect();
    let control = |active| json!({"active": active, "spreadBy": "rack", "selector": {"matchLabels": {"class": "control"}}});
    let blocker = offline(&roles(control(3), Value::Null), &hosts).blockers.remove(0);
    assert_eq!(blocker.detail, "control plane: 40 hosts, 12 match, 9 free, in 2 racks; 3 racks needed");
    assert_eq!(
        blocker.remedy,
        "Add 1 free host matching class=control where a rack has room, or fix h00, h01, h02, \
         or raise roles.controlPlane.maxPerDomain to 2, or lower roles.controlPlane.active to 2"
    );
    let seven = offline(&roles(control(7), Value::Null), &hosts);
    assert!(seven.blockers[0].remedy.contains("maxPerDomain to 4"));
    let greedy = offline(&roles(control(1), json!({"active": 37})), &hosts);
    let funnel = "worker: 40 hosts, 40 match, 37 free; 37 needed, but another role or pool needs some of the same hosts";
    assert_eq!(greedy.blockers[0].detail, funnel);
}

#[test]
fn the_what_if_tells_quorum_and_cover_for_each_domain() {
    let losses = |racks: &[&str], cap| {
        let hosts: Vec<Value> =
            racks.iter().enumerate().map(|(n, rack)| bare_metal(&format!("h{n}"), rack)).collect();
        let spec =
            roles(json!({"active": 3, "standby": 1, "spreadBy": "rack", "maxPerDomain": cap}), Value::Null);
        Vec::from_iter(offline(&spec, &hosts).losses.iter().map(|loss| (loss.quorum_survives, loss.standby)))
    };
    assert_eq!(losses(&["r1", "r2", "r3", "r4"], 1), [(true, Cover::Covers); 3]);
    let over_limit = (true, Cover::OverLimit);
    assert_eq!(losses(&["r1", "r2", "r3", "r1"], 1), [(true, Cover::None), over_limit, over_limit]);
    assert_eq!(losses(&["r1", "r2", "r1", "r2"], 2), [(false, Cover::None), (true, Cover::None)]);
}

/// Scenario 14: a provisioning NIC first, the cluster's second, a virtual address, and two hosts behind one NAT.
#[test]
fn the_wrong_interface_is_never_advertised() {
    let mut hosts = fleet("abcd");
    let nics = [
        ["172.22.0.1", "192.0.2.1", "198.51.100.9"],
        ["172.22.0.2", "192.0.2.2", "192.0.2.250"],
        ["172.22.0.3", "192.0.2.3", "2001:db8::3"],
        ["172.22.0.4", "192.0.2.3", "2001:db8:0:0:0:0:0:4"],
    ];
    for (host, addresses) in hosts.iter_mut().zip(nics) {
        host["status"]["hardware"]["nics"] =
            addresses.iter().map(|ip| json!({"name": "nic", "ip": ip})).collect();
    }
    let on = |network: Value, active| {
        let spec = json!({"roles": {"controlPlane": {"active": active}}, "hostNetwork": network});
        offline(&cluster(spec), &hosts)
    };
    let addresses = |plan: &crate::model::plan::Plan| {
        plan.placements().iter().map(|place| place.address.unwrap().to_string()).collect::<Vec<_>>()
    };

    assert!(standing(&on(Value::Null, 1), "a").ends_with("set hostNetwork"));
    let plan = on("192.0.2.0/24".into(), 3);
    assert_eq!(addresses(&plan), ["192.0.2.1"]);
    assert_eq!(blocker_kinds(&plan), [BlockerKind::TooFewHosts]);
    assert!(standing(&plan, "b").starts_with("unable to schedule: has 192.0.2.2, 192.0.2.250"));
    assert_eq!(standing(&plan, "d"), "unable to schedule: shares 192.0.2.3 with c");
    assert_eq!(addresses(&on("2001:db8::/64".into(), 2)), ["2001:db8::3", "2001:db8::4"]);

    hosts[2]["spec"]["consumerRef"] = json!({"kind": "Metal3Machine", "name": "m"});
    let spec = cluster(json!({"roles": {"controlPlane": {"active": 1}}, "hostNetwork": "192.0.2.0/24"}));
    assert_eq!(standing(&offline(&spec, &hosts), "d"), "unable to schedule: shares 192.0.2.3 with c");
}

#[test]
fn in_a_large_fleet_only_the_secrets_that_matter_are_read_and_in_few_rounds() {
    let mut objects = Vec::new();
    for n in 0..1000 {
        let mut host = bare_metal(&format!("h{n:03}"), "r");
        host["spec"]["bmc"] = json!({"address": "ipmi://192.0.2.1", "credentialsName": if n < 100 { "absent" } else { "login" }});
        objects.push(host);
    }
    objects.push(json!({"kind": "Secret", "metadata": {"name": "login"}, "stringData": {"username": "u", "password": "p"}}));
    let mut observed = observed_of(&objects);
    let all = std::mem::take(&mut observed.secrets);
    let subject = subject_of(&roles(json!({"active": 3}), Value::Null), &observed);
    let mut rounds = 0;
    let settled = loop {
        let so_far = plan(&subject, Intent::Schedule, &observed);
        let read: Vec<_> =
            unread(&so_far, &observed).iter().map(|host| (host.id.clone(), all[&host.id].clone())).collect();
        if read.is_empty() {
            break so_far;
        }
        observed.secrets.extend(read);
        rounds += 1;
    };
    assert_eq!(picked(&settled), "h100* h101 h102");
    assert!(settled.placements().iter().all(|place| place.unverified.is_empty()));
    assert!(rounds <= 7 && observed.secrets.len() < 220, "{rounds} rounds, {} hosts", observed.secrets.len());
}

#[test]
fn a_pin_takes_an_open_slot_before_it_displaces_a_claimed_host() {
    let claimed = held(bare_metal("a", "r1"), "control-plane", false);
    let hosts = [claimed, bare_metal("b", "r2"), bare_metal("c", "r3"), bare_metal("p", "r1")];
    let pinned = |active, standby, cap| {
        let role = json!({"active": active, "standby": standby, "spreadBy": "rack", "maxPerDomain": cap, "hosts": ["p"]});
        roles(role, Value::Null)
    };
    assert_eq!(picked(&offline(&pinned(3, 1, 1), &hosts)), "a* b c p?");
    assert_eq!(picked(&offline(&pinned(1, 1, 2), &hosts)), "a* p?");
    assert_eq!(picked(&offline(&pinned(1, 0, 1), &hosts)), "p* -a");
}

#[test]
fn a_broken_standby_does_not_step_in() {
    let mut hosts = [
        held(bare_metal("c", "r1"), "control-plane", false),
        held(bare_metal("s", "r1"), "control-plane", true),
        bare_metal("n", "r1"),
    ];
    let mut spec = roles(json!({"active": 1, "standby": 1}), Value::Null);
    spec["spec"]["exclude"] = json!(["c"]);
    assert_eq!(picked(&offline(&spec, &hosts)), "s* n? -c");
    hosts[1]["status"]["errorMessage"] = "fan".into();
    let plan = offline(&spec, &hosts);
    assert_eq!(picked(&plan), "n* s? -c");
    super::files::warns(&plan, "s is claimed but broken: error: fan");
}
