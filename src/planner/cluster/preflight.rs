//! What rules a real host out, and what can be put right on it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::host_prep::Candidate;
use crate::hostconf::containerd::{self, ConfigError};
use crate::hostconf::resolver::{self, Resolver};
use crate::model::host::machine::{Contact, Facts, MONITOR_PORT};
use crate::model::host::ssh::{PIN_ANNOTATION, RENEW};
use crate::model::host::system::{Runtime, System};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Placement};
use crate::model::program::{Architecture, Program};
use crate::model::releases::suitable_containerds;
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, PodNetwork, overlap};
use crate::model::text::{list, size};

/// Certificates are dated five minutes back, and a little of that is kept in hand.
const MOST_SKEW: i64 = 240;
const NOTABLE_SKEW: i64 = 30;
const LEAST_ROOM: u64 = 2 << 30;
/// About twice what a host's programs take.
const ROOM_TO_STAGE: u64 = 1 << 30;
/// What etcd's makers ask of a disk.
const SLOW_FSYNC_MICROS: u64 = 10_000;

/// Why a host could not be looked at.
pub fn no_contact(host: &HostId, contact: &Contact, in_lab: bool) -> Option<Blocker> {
    let name = &host.name;
    Some(match contact {
        Contact::Unreachable(why) if in_lab => BlockerKind::HostUnreachable.blocks(
            why,
            format!("Bring it back (`quorate lab recover {name}`); a silent host is never taken for an empty one"),
        ),
        Contact::Unreachable(why) => BlockerKind::HostUnreachable
            .blocks(why, "Make `ssh` reach it without asking anything; a silent host is never taken for an empty one"),
        Contact::NoSudo { user, why } => BlockerKind::NoSudo.blocks(
            format!("{user} cannot become root on {name}: {why}"),
            format!("Log in as root, or put this line in /etc/sudoers.d/quorate there: {user} ALL=(ALL) NOPASSWD: ALL"),
        ),
        Contact::KeyChanged { shown, is_pinned } => {
            let shown = shown.as_ref().map_or("another key".to_owned(), ToString::to_string);
            let (source, forget) = if *is_pinned {
                ("was pinned", format!("kubectl annotate --overwrite bmh -n {} {name} {PIN_ANNOTATION}={RENEW}", host.namespace))
            } else {
                ("known_hosts has", "ssh-keygen -R HOST".to_owned())
            };
            BlockerKind::HostKeyChanged.blocks(
                format!("{name} shows the host key {shown}, which is not the one that {source}"),
                format!("Find out why. If the change is yours, forget the old key with `{forget}`"),
            )
        }
        _ => return None,
    })
}

fn skew(name: &str, offset: i64) -> String {
    let way = if offset > 0 { "ahead of" } else { "behind" };
    format!("the clock of {name} is {}s {way} this machine's", offset.unsigned_abs())
}

/// Every fault of one host. `first` is the address of the first member.
pub fn faults(place: &Placement, facts: &Facts, candidate: &Candidate, first: IpAddr) -> Vec<Blocker> {
    let Candidate { system, layout, .. } = *candidate;
    let (name, mut faults) = (&place.host.name, Vec::from_iter(cannot_hold(place, system, layout)));
    if let Some(endpoint) = layout.endpoint.as_ref().filter(|endpoint| endpoint.virtual_address.is_some())
        && place.role == Role::ControlPlane
        && !facts.is_running(Program::Haproxy)
        && !facts.unrecorded.contains(&Program::Haproxy)
        && !facts.taken_ports.contains(&endpoint.port())
        && facts.listeners.iter().any(|at| at.ip().is_unspecified() && at.port() == endpoint.port())
    {
        faults.push(BlockerKind::PortTaken.blocks(
            format!("another program listens on port {} of {name}", endpoint.port()),
            "Stop it, or choose another endpoint.port",
        ));
    }
    if layout.virtual_address().is_some()
        && place.role == Role::ControlPlane
        && facts.taken_ports.contains(&MONITOR_PORT)
    {
        faults.push(BlockerKind::PortTaken.blocks(
            format!("another program listens on port {MONITOR_PORT} of {name}"),
            "Stop it; `ss -ltnp` shows which it is",
        ));
    }
    if !system.has_systemd {
        faults.push(
            BlockerKind::UnsupportedHost
                .blocks(format!("{name} does not run systemd"), "Install a Linux that does, or exclude it"),
        );
    }
    if system.machine.parse::<Architecture>().is_err() {
        faults.push(BlockerKind::UnsupportedHost.blocks(
            format!("{name} is {}, and only amd64 and arm64 are supported", system.machine),
            "Exclude it",
        ));
    }
    faults.extend(software_faults(name, candidate));
    if system.clock_offset.saturating_abs() > MOST_SKEW {
        faults.push(BlockerKind::ClockSkew.blocks(skew(name, system.clock_offset), "Set both clocks by NTP"));
    }
    if system.free_bytes < LEAST_ROOM {
        faults.push(BlockerKind::DiskFull.blocks(
            format!("{name} has {} free under /opt or /var/lib", size(system.free_bytes)),
            format!("Make room for {}", size(LEAST_ROOM)),
        ));
    }
    faults.extend(
        place.address.into_iter().flat_map(|address| address_faults(name, address, system, layout, first)),
    );
    faults
}

/// What the host has, or lacks, that no step puts right.
fn software_faults(name: &str, candidate: &Candidate) -> Vec<Blocker> {
    let (system, mut faults) = (candidate.system, Vec::new());
    let unsupported = |detail: String, remedy: &str| BlockerKind::UnsupportedHost.blocks(detail, remedy);
    let missing = candidate.missing_packages();
    if system.os.family.is_none() && !missing.is_empty() {
        faults.push(BlockerKind::MissingPackages.blocks(
            format!(
                "{name} lacks {}, and runs {}, where Quorate can use neither apt nor dnf",
                list(missing),
                system.os.name
            ),
            "Install them with its own package manager",
        ));
    }
    faults.extend(candidate.runtime_settings().err().map(|error| {
        let remedy = match error {
            ConfigError::OwnRegistries { .. } => {
                "Add the mirror there yourself, and take registryMirror out of the spec"
            }
            _ => "Mend that file; `containerd config dump` checks it",
        };
        unsupported(format!("on {name}, {error}"), remedy)
    }));
    if let Some(old) =
        system.runtime.version.filter(|own| system.runtime.serves_docker && *own < containerd::OLDEST)
    {
        faults.push(unsupported(
            format!("Docker on {name} runs on containerd {old}, which no kubelet can use"),
            "Upgrade Docker, or remove it",
        ));
    }
    let has_own = candidate.setup.flag(Program::Kubelet, "resolv-conf").is_some();
    if resolver::for_pods(&system.resolv_confs) == Resolver::OnlyLoopback && !has_own {
        faults.push(unsupported(
            format!("the only name server of {name} is on loopback, where pods cannot reach it"),
            "Add one that pods can reach to /etc/resolv.conf, after the local one",
        ));
    }
    faults
}

/// A restore keeps the upload, the data that is made from it, and the old data.
pub fn lacks_room(name: &str, system: &System, snapshot: u64) -> Option<Blocker> {
    let needed = snapshot.saturating_mul(2);
    (system.free_bytes < needed).then(|| {
        let detail =
            format!("{name} has {} free, and the restore takes {}", size(system.free_bytes), size(needed));
        BlockerKind::DiskFull.blocks(detail, "Make room; /var/lib/quorate/set-aside may hold old data")
    })
}

/// Builds go to every member at once, often on etcd's own disk, so filling those could cost the quorum.
pub fn cannot_stage(name: &str, facts: &Facts) -> Option<Blocker> {
    let free = facts.system.as_ref().map(|system| system.free_bytes).filter(|free| *free < ROOM_TO_STAGE)?;
    Some(BlockerKind::DiskFull.blocks(
        format!("{name} has {} free under /opt or /var/lib, too little for new builds", size(free)),
        format!("Make room for {}", size(ROOM_TO_STAGE)),
    ))
}

/// A host whose clock is far behind would take a new certificate for one that is not valid yet.
pub fn cannot_certify(name: &str, facts: &Facts) -> Option<Blocker> {
    let offset =
        facts.system.as_ref().map(|system| system.clock_offset).filter(|offset| *offset < -MOST_SKEW)?;
    Some(BlockerKind::ClockSkew.blocks(skew(name, offset), "Set both clocks by NTP"))
}

fn address_faults(
    name: &str,
    address: IpAddr,
    system: &System,
    layout: &Layout,
    first: IpAddr,
) -> Vec<Blocker> {
    let wrong = |detail: String, remedy: &str| BlockerKind::WrongAddress.blocks(detail, remedy);
    let choose = "Set hostNetwork, or correct its address in the inventory";
    let Some((interface, subnet)) = system.addresses.iter().find(|(_, own)| own.addr() == address) else {
        let has = list(system.addresses.iter().map(|(interface, own)| format!("{interface} {own}")));
        return vec![wrong(
            format!("{name} is listed at {address}, but its own addresses are {has}"),
            choose,
        )];
    };
    let (subnet, mut faults): (IpNet, _) = (subnet.trunc(), Vec::new());
    if layout.pod_network == PodNetwork::Bridge && !subnet.contains(&first) {
        faults.push(wrong(
            format!("{name} is on {subnet} and the first member at {first}, but the default pod network spans one segment"),
            "Set hostNetwork, or set network.podNetwork to none and install a CNI that routes",
        ));
    }
    for (field, range) in [("podRange", layout.pods), ("serviceRange", layout.services)] {
        if overlap(range, subnet) {
            faults.push(wrong(
                format!("network.{field} {range} overlaps {subnet} on {interface} of {name}"),
                "Choose another range",
            ));
        }
    }
    faults
}

/// A voter can hold the virtual address only on the segment of its own.
fn cannot_hold(place: &Placement, system: &System, layout: &Layout) -> Option<Blocker> {
    let shared = layout.virtual_address().filter(|_| place.role == Role::ControlPlane)?;
    let (_, own) = system.addresses.iter().find(|(_, own)| Some(own.addr()) == place.address)?;
    (!own.contains(&shared)).then(|| {
        BlockerKind::WrongAddress.blocks(
            format!(
                "the virtual address {shared} is not in {}, the subnet of {}",
                own.trunc(),
                place.host.name
            ),
            "Choose a free address there, or use endpoint.balancer",
        )
    })
}

pub fn warnings(place: &Placement, candidate: &Candidate) -> Vec<String> {
    let (name, system) = (&place.host.name, candidate.system);
    let is_off = (NOTABLE_SKEW..=MOST_SKEW).contains(&system.clock_offset.saturating_abs());
    let slow =
        system.fsync_micros.filter(|micros| *micros > SLOW_FSYNC_MICROS && place.role == Role::ControlPlane);
    let slow = slow.map(|micros| {
        format!(
            "a synced write takes {} ms on {name}; etcd wants under 10, or it may lose its leader",
            micros / 1000
        )
    });
    let Runtime { version, serves_docker, is_prepared, .. } = system.runtime;
    let kept = version
        .zip(candidate.kubernetes)
        .filter(|_| candidate.has_unsuited_runtime() && (serves_docker || is_prepared));
    let kept = kept.map(|(own, kubernetes)| {
        let next = if serves_docker {
            "it is Docker's, so upgrade Docker"
        } else {
            "the next upgrade of its kubelet replaces it"
        };
        format!(
            "{name} has containerd {own}, and Kubernetes {kubernetes} wants {}; {next}",
            suitable_containerds(kubernetes)
        )
    });
    let rival = candidate.rival_cni_configs().into_iter().next().filter(|_| is_prepared);
    let rival = rival.map(|file| {
        format!("pods on {name} get the network of /etc/cni/net.d/{file}, and not the default one")
    });
    is_off.then(|| skew(name, system.clock_offset)).into_iter().chain(slow).chain(kept).chain(rival).collect()
}

/// What no two hosts may share. Before the founding, none may have the virtual address either.
pub fn duplicates(hosts: &[(&Placement, &System)], unused: Option<IpAddr>) -> Vec<Blocker> {
    let listed: BTreeSet<IpAddr> = hosts.iter().filter_map(|(place, _)| place.address).collect();
    let mut sharers = BTreeMap::<(&str, String, &str), BTreeSet<&str>>::new();
    let mut blockers = Vec::new();
    for (place, system) in hosts {
        let name = place.host.name.as_str();
        let own = || system.addresses.iter().map(|(_, own)| own.addr());
        let addresses = own().filter(|address| listed.contains(address));
        let marks = [
            ("host name", system.hostname.clone(), "Give each its own, with hostnamectl"),
            ("machine id", system.machine_id.clone(), "Empty /etc/machine-id on the copies, and reboot them"),
        ];
        for mark in
            addresses.map(|address| ("address", address.to_string(), "Give each its own")).chain(marks)
        {
            sharers.entry(mark).or_default().insert(name);
        }
        blockers.extend(own().find(|address| Some(*address) == unused).map(|address| {
            BlockerKind::Duplicate.blocks(
                format!("{name} has the virtual address {address} already"),
                "Choose an address that nothing uses",
            )
        }));
    }
    let shared = sharers.into_iter().filter(|((_, value, _), names)| names.len() > 1 && !value.is_empty());
    blockers.extend(shared.map(|((what, value, remedy), names)| {
        BlockerKind::Duplicate.blocks(format!("{} share the {what} {value}", list(names)), remedy)
    }));
    blockers
}
