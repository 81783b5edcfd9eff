use super::files::picked;
use super::*;
use crate::model::host::{Bmc, Hold, Host, HostSecrets, Lookup, NamedAddress, SecretRef};
use crate::model::plan::Reason;
use crate::planner::placement::address::resolve;

#[test]
fn roles_are_spread_and_the_rest_explained() {
    let roles =
        json!({"controlPlane": {"active": 3, "standby": 1, "spreadBy": "rack"}, "worker": {"active": 1}});
    let plan = schedule(&subject(roles), &three_racks());
    assert_eq!(picked(&plan), "a* b c e? D");
    let reasons: Vec<_> =
        plan.passed_over.iter().map(|entry| (entry.why.reason, entry.why.detail.as_str())).collect();
    let full = (Reason::DomainFull, "rack r3 holds c");
    assert_eq!(reasons, [full, (Reason::NotNeeded, "every worker slot is filled")]);
}

#[test]
fn spread_beats_name_order() {
    let fleet =
        observed([host("a", "r1"), host("b", "r1"), host("c", "r1"), host("d", "r2"), host("e", "r2")]);
    let roles = json!({"controlPlane": {"active": 3, "spreadBy": "rack", "maxPerDomain": 3}});
    let plan = schedule(&subject(roles), &fleet);
    assert_eq!(picked(&plan), "a* b d");
    assert_eq!(plan.warning_texts(), ["losing rack r1 would cost quorum: it holds 2 of 3 voters"]);
}

#[test]
fn a_standby_goes_where_it_can_stand_in_for_anyone() {
    let fleet =
        observed([host("a", "r1"), host("b", "r2"), host("c", "r3"), host("d", "r1"), host("z", "r4")]);
    let roles = json!({"controlPlane": {"active": 3, "standby": 2, "spreadBy": "rack"}});
    assert_eq!(picked(&schedule(&subject(roles), &fleet)), "a* b c d? z?");
    let roles = json!({"controlPlane": {"active": 3, "standby": 1, "spreadBy": "rack"}});
    assert_eq!(picked(&schedule(&subject(roles), &fleet)), "a* b c z?");
}

#[test]
fn the_domain_limit_is_hard() {
    let plan = schedule(&three_voters(), &observed([host("a", "r1"), host("b", "r1"), host("c", "r2")]));
    assert_eq!(blocker_kinds(&plan), [BlockerKind::TooFewHosts]);
    let funnel = "control plane: 3 hosts, 3 match, 3 free, in 2 racks; 3 racks needed";
    assert_eq!(plan.blockers[0].detail, funnel);
}

#[test]
fn claimed_hosts_stay_and_count_against_their_rack() {
    let mut fleet = three_racks();
    hold(&mut fleet, "d", "control-plane");
    assert_eq!(picked(&schedule(&three_voters(), &fleet)), "b* c d");
    hold(&mut fleet, "a", "control-plane");
    assert_eq!(blocker_kinds(&schedule(&three_voters(), &fleet)), [BlockerKind::DomainOverfull]);
    let mut fleet = three_racks();
    hold(&mut fleet, "f", "worker");
    assert_eq!(picked(&schedule(&three_voters(), &fleet)), "a* b c -f");
}

#[test]
fn a_claim_by_an_earlier_cluster_of_the_same_name_is_someone_elses() {
    let mut fleet = three_racks();
    hold(&mut fleet, "a", "control-plane");
    let mut recreated = three_voters();
    recreated.uid = Some(Uid("another".into()));
    assert_eq!(picked(&schedule(&recreated, &fleet)), "b* c d");
}

#[test]
fn each_fault_has_its_reason_and_the_next_host_is_taken() {
    type Fault = fn(&mut Host);
    let with_data: Fault =
        |host| host.network_data = Some(SecretRef { namespace: "fleet".into(), name: "n".into() });
    let with_bmc: Fault = |host| {
        host.bmc =
            Some(Bmc { address: "ipmi://192.0.2.1".into(), credentials: "c".into(), is_self_signed: None })
    };
    let none = HostSecrets::default;
    let empty_login = HostSecrets { bmc_login: Some(Lookup::Broken("is empty".into())), ..none() };
    let cases: [(Fault, HostSecrets, Reason); 9] = [
        (|host| host.hold = Some(Hold::Paused), none(), Reason::Paused),
        (|host| host.hold = Some(Hold::Deleting), none(), Reason::Deleting),
        (|host| host.error = Some("no power".into()), none(), Reason::HostError),
        (|host| host.state = "available".into(), none(), Reason::WrongState),
        (|host| host.labels.clear(), none(), Reason::NoDomain),
        (|host| host.nic_addresses.clear(), none(), Reason::NoAddress),
        (|host| host.address_annotation = Some("0.0.0.0".into()), none(), Reason::NoAddress),
        (with_data, HostSecrets { network: Some(Lookup::Missing), ..none() }, Reason::NetworkData),
        (with_bmc, empty_login, Reason::BmcCredentials),
    ];
    for (fault, secrets, reason) in cases {
        let mut fleet = three_racks();
        edit(&mut fleet, "a", fault);
        fleet.secrets.insert(id("a"), secrets);
        let plan = schedule(&three_voters(), &fleet);
        assert_eq!((picked(&plan).as_str(), plan.passed_over[0].why.reason), ("b* c d", reason));
    }
}

#[test]
fn two_hosts_with_one_address_are_both_passed_over() {
    let mut fleet = three_racks();
    edit(&mut fleet, "a", |host| host.address_annotation = Some("2001:db8::1".into()));
    edit(&mut fleet, "b", |host| host.address_annotation = Some("2001:DB8:0:0:0:0:0:1".into()));
    let plan = schedule(&three_voters(), &fleet);
    assert_eq!(picked(&plan), "c* d e");
    assert_eq!(plan.passed_over[0].why.detail, "shares 2001:db8::1 with b");
}

#[test]
fn host_network_picks_among_addresses_and_nothing_else_does() {
    let mut host = host("a", "r1");
    host.network_data = Some(SecretRef { namespace: "fleet".into(), name: "n".into() });
    let named =
        |name: &str, address: &str| NamedAddress { name: name.into(), address: address.parse().unwrap() };
    let network = Lookup::Found(vec![named("pxe", "192.0.2.1"), named("oam", "198.51.100.1")]);
    let secrets = HostSecrets { network: Some(network), bmc_login: None };
    let pick = |network| {
        resolve(&host, Some(&secrets), network).map(|ip| ip.to_string()).map_err(|unfit| unfit.reason)
    };
    assert_eq!(pick(Some("oam")).as_deref(), Ok("198.51.100.1"));
    assert_eq!(pick(Some("192.0.2.0/24")).as_deref(), Ok("192.0.2.1"));
    assert_eq!(pick(Some("storage")), Err(Reason::NoAddress));
    assert_eq!(pick(None), Err(Reason::AmbiguousAddress));
}

#[test]
fn hosts_of_other_namespaces_are_not_considered() {
    let mut other = host("a", "r1");
    other.id.namespace = "other".into();
    let plan = schedule(&subject(json!({"controlPlane": {"active": 1}})), &observed([other]));
    assert_eq!((blocker_kinds(&plan), plan.passed_over.len()), (vec![BlockerKind::TooFewHosts], 0));
}

#[test]
fn the_digest_follows_what_matters_and_only_that() {
    let digest = |change: fn(&mut Host), name| {
        let mut fleet = three_racks();
        edit(&mut fleet, name, change);
        schedule(&three_voters(), &fleet).content.digest()
    };
    let unchanged = digest(|_| {}, "a");
    assert_eq!(digest(|host| drop(host.labels.insert("note".into(), "x".into())), "a"), unchanged);
    assert_eq!(digest(|host| host.error = Some("fan".into()), "f"), unchanged);
    assert_ne!(digest(|host| host.uid = Uid("recreated".into()), "a"), unchanged);
    assert_ne!(digest(|host| host.address_annotation = Some("192.0.2.9".into()), "a"), unchanged);
}
