//! What rules a real host out, and what can be fixed on it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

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
/// About twice what a host's binaries take.
const ROOM_TO_STAGE: u64 = 1 << 30;
/// What etcd's makers ask of a disk.
const SLOW_FSYNC_MICROS: u64 = 10_000;

/// Why a host could not be looked at.
pub fn no_contact(host: &HostId, contact: &Contact, in_lab: bool) -> Option<Blocker> {
    let name = &host.name;
    Some(match contact {
        Contact::Unreachable(why) if in_lab => BlockerKind::HostUnreachable.blocks(why, format!("Bring it back with `quorate lab recover {name}`")),
        Contact::Unreachable(why) => BlockerKind::HostUnreachable.blocks(why, "Make sure that `ssh` can log in to it without a prompt"),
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
    let name = &place.host.name;
    let mut faults = Vec::from_iter(cannot_hold(place, system, layout));
    if place.role == Role::ControlPlane
        && let Some(port) = layout.virtual_port()
    {
        let taken = |port| format!("another program listens on port {port} of {name}");
        let is_ours = facts.is_running(Program::Haproxy) || facts.unrecorded.contains(&Program::Haproxy);
        let is_used = facts.listeners.iter().any(|at| at.ip().is_unspecified() && at.port() == port);
        if is_used && !is_ours && !facts.taken_ports.contains(&port) {
            faults
                .push(BlockerKind::PortTaken.blocks(taken(port), "Stop it, or choose another endpoint.port"));
        }
        if facts.taken_ports.contains(&MONITOR_PORT) {
            let remedy = "Stop it; `ss -ltnp` shows which it is";
            faults.push(BlockerKind::PortTaken.blocks(taken(MONITOR_PORT), remedy));
        }
    }
    if !system.has_systemd {
        let detail = format!("{name} does not run systemd");
        faults.push(unsupported(detail, "Install a Linux that does, or exclude it"));
    }
    if system.machine.parse::<Architecture>().is_err() {
        let detail = format!("{name} is {}, and only amd64 and arm64 are supported", system.machine);
        faults.push(unsupported(detail, "Exclude it"));
    }
    faults.extend(software_faults(name, candidate));
    if system.clock_offset.saturating_abs() > MOST_SKEW {
        faults.push(BlockerKind::ClockSkew.blocks(skew(name, system.clock_offset), "Set both clocks by NTP"));
    }
    if system.free_bytes < LEAST_ROOM {
        let detail = format!("{name} has {} free under /opt or /var/lib", size(system.free_bytes));
        faults.push(BlockerKind::DiskFull.blocks(detail, format!("Make room for {}", size(LEAST_ROOM))));
    }
    if let Some(address) = place.address {
        faults.extend(address_faults(name, address, system, layout, first));
    }
    faults
}

fn unsupported(detail: String, remedy: &str) -> Blocker {
    BlockerKind::UnsupportedHost.blocks(detail, remedy)
}

/// The faults in a host's software that no step can fix.
fn software_faults(name: &str, candidate: &Candidate) -> Vec<Blocker> {
    let (system, mut faults) = (candidate.system, Vec::new());
    let missing = list(candidate.missing_packages());
    if system.os.family.is_none() && !missing.is_empty() {
        let os = &system.os.name;
        let detail =
            format!("{name} lacks {missing}, and runs {os}, where Quorate can use neither apt nor dnf");
        faults.push(BlockerKind::MissingPackages.blocks(detail, "Install them with its own package manager"));
    }
    if let Err(error) = candidate.runtime_settings() {
        let remedy = match error {
            ConfigError::OwnRegistries { .. } => {
                "Add the mirror there yourself, and take registryMirror out of the spec"
            }
            ConfigError::FromSpec { .. } => "Make that change to the file in the spec",
            _ => "Fix that file; `containerd config dump` checks it",
        };
        faults.push(unsupported(format!("on {name}, {error}"), remedy));
    }
    if let Runtime { version: Some(old), serves_docker: true, .. } = system.runtime
        && old < containerd::OLDEST
    {
        let detail = format!("Docker on {name} runs on containerd {old}, which no kubelet can use");
        faults.push(unsupported(detail, "Upgrade Docker, or remove it"));
    }
    let has_own = candidate.setup.flag(Program::Kubelet, "resolv-conf").is_some();
    if resolver::for_pods(&system.resolv_confs) == Resolver::OnlyLoopback && !has_own {
        let detail = format!("the only name server of {name} is on loopback, where pods cannot reach it");
        let remedy = "Add one that pods can reach to /etc/resolv.conf, after the local one";
        faults.push(unsupported(detail, remedy));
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

/// Binaries go to every member at once, often on etcd's own disk, so filling those could cost the quorum.
pub fn cannot_stage(name: &str, facts: &Facts) -> Option<Blocker> {
    let free = facts.system.as_ref().map(|system| system.free_bytes).filter(|free| *free < ROOM_TO_STAGE)?;
    Some(BlockerKind::DiskFull.blocks(
        format!("{name} has {} free under /opt or /var/lib, too little for the new binaries", size(free)),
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
        let detail = format!("{name} is listed at {address}, but its own addresses are {has}");
        return vec![wrong(detail, choose)];
    };
    let subnet = subnet.trunc();
    let mut faults = Vec::new();
    if layout.pod_network == PodNetwork::Bridge && !subnet.contains(&first) {
        faults.push(wrong(
            format!("{name} is on {subnet} and the first member at {first}, but the default pod network needs all hosts on one subnet"),
            "Set hostNetwork, or set network.podNetwork to none and install a CNI that routes",
        ));
    }
    for (field, range) in [("podRange", layout.pods), ("serviceRange", layout.services)] {
        if overlap(range, subnet) {
            let detail = format!("network.{field} {range} overlaps {subnet} on {interface} of {name}");
            faults.push(wrong(detail, "Choose another range"));
        }
    }
    faults
}

/// A voter can hold the virtual address only on the segment of its own.
fn cannot_hold(place: &Placement, system: &System, layout: &Layout) -> Option<Blocker> {
    let shared = layout.virtual_address()?;
    let (_, own) = system.addresses.iter().find(|(_, own)| Some(own.addr()) == place.address)?;
    let (name, subnet) = (&place.host.name, own.trunc());
    (place.role == Role::ControlPlane && !own.contains(&shared)).then(|| {
        let detail = format!("the virtual address {shared} is not in {subnet}, the subnet of {name}");
        BlockerKind::WrongAddress.blocks(detail, "Choose a free address there, or use endpoint.balancer")
    })
}

pub fn warnings(place: &Placement, candidate: &Candidate) -> Vec<String> {
    let (name, system) = (&place.host.name, candidate.system);
    let mut warnings = Vec::new();
    if (NOTABLE_SKEW..=MOST_SKEW).contains(&system.clock_offset.saturating_abs()) {
        warnings.push(skew(name, system.clock_offset));
    }
    if place.role == Role::ControlPlane && system.fsync_micros > Some(SLOW_FSYNC_MICROS) {
        let millis = system.fsync_micros.unwrap_or_default() / 1000;
        warnings.push(format!(
            "a synced write takes {millis} ms on {name}; etcd wants under 10, or it may lose its leader"
        ));
    }
    let Runtime { version, serves_docker, is_prepared, .. } = system.runtime;
    let stays_unsuited = candidate.has_unsuited_runtime() && (serves_docker || is_prepared);
    if stays_unsuited && let Some((own, kubernetes)) = version.zip(candidate.kubernetes) {
        let next = if serves_docker {
            "it is Docker's, so upgrade Docker"
        } else {
            "the next upgrade of its kubelet replaces it"
        };
        let wanted = suitable_containerds(kubernetes);
        warnings
            .push(format!("{name} has containerd {own}, and Kubernetes {kubernetes} wants {wanted}; {next}"));
    }
    if is_prepared && let Some(file) = candidate.rival_cni_configs().first() {
        warnings.push(format!(
            "pods on {name} get the network of /etc/cni/net.d/{file}, and not the default one"
        ));
    }
    warnings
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
        let addresses = addresses.map(|address| ("address", address.to_string(), "Give each its own"));
        for mark in addresses.chain(marks) {
            sharers.entry(mark).or_default().insert(name);
        }
        if let Some(address) = own().find(|address| Some(*address) == unused) {
            let detail = format!("{name} has the virtual address {address} already");
            blockers.push(BlockerKind::Duplicate.blocks(detail, "Choose an address that nothing uses"));
        }
    }
    let shared = sharers.into_iter().filter(|((_, value, _), names)| names.len() > 1 && !value.is_empty());
    blockers.extend(shared.map(|((what, value, remedy), names)| {
        BlockerKind::Duplicate.blocks(format!("{} share the {what} {value}", list(names)), remedy)
    }));
    blockers
}
