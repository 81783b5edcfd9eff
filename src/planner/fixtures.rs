//! Small fleets for tests.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Goal, Observed};
use crate::model::etcd::founding::{Founding, FoundingMember};
use crate::model::host::Host;
use crate::model::host::figures::{Disk, Figures, Reading, ServiceStatus, Usage};
use crate::model::host::machine::Contact;
use crate::model::ids::{ClusterId, Digest, HostId, Uid};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterSubject, Intent, Plan};
use crate::model::program::{Architecture, Pin, PinnedBinaries, Program};

pub fn id(name: &str) -> HostId {
    HostId::new("fleet", name)
}

/// A loopback address that depends only on the name.
pub fn address(name: &str) -> IpAddr {
    Ipv4Addr::from(0x7f00_0000 | u32::from_str_radix(&Digest::of(name.as_bytes()).short()[..6], 16).unwrap())
        .into()
}

/// A free host with one NIC address and no Secrets.
pub fn host(name: &str, rack: &str) -> Host {
    Host {
        id: id(name),
        uid: Uid(format!("uid-{name}")),
        labels: [("rack".to_owned(), rack.to_owned())].into(),
        state: "externally provisioned".into(),
        externally_provisioned: true,
        error: None,
        consumer: None,
        hold: None,
        address_annotation: None,
        network_data: None,
        bmc: None,
        hardware: Default::default(),
        sip: None,
        has_image: false,
        image: None,
        skips_cleaning: false,
        powered: None,
        managed: false,
        ssh: None,
        ssh_pin: None,
        removed_from: None,
        versions: Default::default(),
        user_data: None,
        nic_addresses: vec![crate::model::host::NamedAddress { name: "eno1".into(), address: address(name) }],
    }
}

pub fn pins() -> PinnedBinaries {
    let pin = |program: Program| Pin {
        version: if program.is_etcds() { "3.5.32" } else { "1.34.3" }.parse().unwrap(),
        sha256: Digest::of(program.name().as_bytes()),
    };
    let programs = Program::CONTROL_PLANE.into_iter().chain(Program::NODE);
    [(Architecture::NATIVE, programs.map(|program| (program, pin(program))).collect())].into()
}

/// These hosts, all reachable and blank.
pub fn observed(hosts: impl IntoIterator<Item = Host>) -> Observed {
    let mut observed = Observed { programs: pins(), ..Observed::default() };
    for host in hosts {
        observed.contacts.insert(host.id.clone(), Contact::Seen(Box::default()));
        observed.hosts.insert(host.id.clone(), Arc::new(host));
    }
    observed
}

/// Hosts `a` to `f`, dealt over three racks.
pub fn three_racks() -> Observed {
    let hosts = ["a", "b", "c", "d", "e", "f"].into_iter().zip(["r1", "r2", "r3"].repeat(2));
    observed(hosts.map(|(name, rack)| host(name, rack)))
}

pub fn subject(roles: Value) -> ClusterSubject {
    ClusterSubject {
        cluster: ClusterId::new("fleet", "edge"),
        uid: Some(Uid("uid-edge".into())),
        spec: serde_json::from_value(json!({"roles": roles})).unwrap(),
        from_file: false,
        generation: 1,
        sip: None,
    }
}

pub fn three_voters() -> ClusterSubject {
    subject(json!({"controlPlane": {"active": 3, "spreadBy": "rack"}}))
}

pub fn founding(names: &[&str]) -> Founding {
    let member = |(ordinal, name): (usize, &&str)| FoundingMember {
        ordinal,
        host: id(name),
        host_uid: Uid(format!("uid-{name}")),
        address: address(name),
        joining: false,
    };
    Founding {
        cluster_uid: Uid("uid-edge".into()),
        incarnation: 1,
        token: "token".into(),
        members: names.iter().enumerate().map(member).collect(),
        programs: pins(),
        layout: None,
        amendments: 0,
        restored: false,
        first_revision: 0,
        verifies_kubelets: false,
    }
}

pub fn plan(subject: &ClusterSubject, intent: Intent, observed: &Observed) -> Plan {
    plan_with(subject, intent, &PlanOptions::default(), observed)
}

pub fn plan_with(
    subject: &ClusterSubject,
    intent: Intent,
    options: &PlanOptions,
    observed: &Observed,
) -> Plan {
    super::plan(Goal::new(subject, intent, options, observed), observed)
}

/// A host on which this service has been stopped since the epoch.
pub fn stopped(service: &str) -> Reading {
    let status = ServiceStatus { since: Some(jiff::Timestamp::UNIX_EPOCH), ..ServiceStatus::default() };
    Reading::Figures(Box::new(Figures {
        services: [(service.parse().unwrap(), status)].into(),
        ..Figures::default()
    }))
}

/// A host whose `/var` is this many percent full.
pub fn disk(percent: u64) -> Reading {
    let disk = Disk {
        mount: "/var".into(),
        bytes: Usage { used: percent << 30, total: 100 << 30 },
        ..Disk::default()
    };
    Reading::Figures(Box::new(Figures { disks: vec![disk], ..Figures::default() }))
}

pub fn unreachable() -> Reading {
    Reading::Unreachable { since: jiff::Timestamp::UNIX_EPOCH, error: "no route".into() }
}
