//! What rules a real host out, and what can be put right on it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::ids::HostId;
use crate::model::machine::{Contact, Facts, MONITOR_PORT};
use crate::model::plan::{Blocker, Obstacle, Placement};
use crate::model::program::{Architecture, Program};
use crate::model::reach::{PIN_ANNOTATION, RENEW};
use crate::model::setup::{Layout, PodNetwork, Setup, overlap};
use crate::model::spec::Role;
use crate::model::system::{Chore, Package, System};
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
        Contact::Unreachable(why) if in_lab => Obstacle::HostUnreachable.blocks(
            why,
            format!("Bring it back (`quorate lab recover {name}`); a silent host is never taken for an empty one"),
        ),
        Contact::Unreachable(why) => Obstacle::HostUnreachable
            .blocks(why, "Make `ssh` reach it without asking anything; a silent host is never taken for an empty one"),
        Contact::NoSudo { user, why } => Obstacle::NoSudo.blocks(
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
            Obstacle::HostKeyChanged.blocks(
                format!("{name} shows the host key {shown}, which is not the one that {source}"),
                format!("Find out why. If the change is yours, forget the old key with `{forget}`"),
            )
        }
        _ => return None,
    })
}

pub fn missing_packages(place: &Placement, system: &System, layout: &Layout) -> BTreeSet<Package> {
    let balances = place.role == Role::ControlPlane && layout.virtual_address().is_some();
    let is_needed =
        |package: &Package| balances || !matches!(package, Package::Haproxy | Package::Keepalived);
    Package::ALL.into_iter().filter(is_needed).filter(|package| !system.packages.contains(package)).collect()
}

/// All but the images, which depend on what is at hand.
pub fn chores(place: &Placement, system: &System, layout: &Layout) -> BTreeSet<Chore> {
    [
        (Chore::Packages, !missing_packages(place, system, layout).is_empty()),
        (Chore::Swap, system.swap_is_on),
        (Chore::Modules, !system.has_modules),
        (Chore::Sysctls, !system.has_sysctls),
        (Chore::Runtime, !system.has_runtime_config),
    ]
    .into_iter()
    .filter_map(|(chore, is_needed)| is_needed.then_some(chore))
    .collect()
}

fn skew(name: &str, offset: i64) -> String {
    let way = if offset > 0 { "ahead of" } else { "behind" };
    format!("the clock of {name} is {}s {way} this machine's", offset.unsigned_abs())
}

/// Every fault of one host. `first` is the address of the first member.
pub fn faults(
    place: &Placement,
    facts: &Facts,
    layout: &Layout,
    first: IpAddr,
    setup: &Setup,
) -> Vec<Blocker> {
    let Some(system) = &facts.system else { return Vec::new() };
    let (name, mut faults) = (&place.host.name, Vec::from_iter(cannot_hold(place, system, layout)));
    if let Some(endpoint) = layout.endpoint.as_ref().filter(|endpoint| endpoint.virtual_address.is_some())
        && place.role == Role::ControlPlane
        && !facts.is_running(Program::Haproxy)
        && !facts.unrecorded.contains(&Program::Haproxy)
        && !facts.taken_ports.contains(&endpoint.port())
        && facts.listeners.iter().any(|at| at.ip().is_unspecified() && at.port() == endpoint.port())
    {
        faults.push(Obstacle::PortTaken.blocks(
            format!("another program listens on port {} of {name}", endpoint.port()),
            "Stop it, or choose another endpoint.port",
        ));
    }
    if layout.virtual_address().is_some()
        && place.role == Role::ControlPlane
        && facts.taken_ports.contains(&MONITOR_PORT)
    {
        faults.push(Obstacle::PortTaken.blocks(
            format!("another program listens on port {MONITOR_PORT} of {name}"),
            "Stop it; `ss -ltnp` shows which it is",
        ));
    }
    if setup.registry_mirror.is_some() && system.has_registry_settings {
        faults.push(Obstacle::UnsupportedHost.blocks(
            format!(
                "containerd on {name} has registry settings of its own, which registryMirror would replace"
            ),
            "Add the mirror there yourself, and take registryMirror out of the spec",
        ));
    }
    if !system.has_systemd {
        faults.push(
            Obstacle::UnsupportedHost
                .blocks(format!("{name} does not run systemd"), "Install a Linux that does, or exclude it"),
        );
    }
    if system.machine.parse::<Architecture>().is_err() {
        faults.push(Obstacle::UnsupportedHost.blocks(
            format!("{name} is {}, and only amd64 and arm64 are supported", system.machine),
            "Exclude it",
        ));
    }
    let missing = missing_packages(place, system, layout);
    if !system.has_apt && !missing.is_empty() {
        faults.push(Obstacle::MissingPackages.blocks(
            format!("{name} has no apt, and lacks {}", list(missing)),
            "Install them with its own package manager",
        ));
    }
    if system.clock_offset.saturating_abs() > MOST_SKEW {
        faults.push(Obstacle::ClockSkew.blocks(skew(name, system.clock_offset), "Set both clocks by NTP"));
    }
    if system.free_bytes < LEAST_ROOM {
        faults.push(Obstacle::DiskFull.blocks(
            format!("{name} has {} free under /opt or /var/lib", size(system.free_bytes)),
            format!("Make room for {}", size(LEAST_ROOM)),
        ));
    }
    faults.extend(
        place.address.into_iter().flat_map(|address| address_faults(name, address, system, layout, first)),
    );
    faults
}

/// A restore keeps the upload, the data that is made from it, and the old data.
pub fn lacks_room(name: &str, system: &System, snapshot: u64) -> Option<Blocker> {
    let needed = snapshot.saturating_mul(2);
    (system.free_bytes < needed).then(|| {
        let detail =
            format!("{name} has {} free, and the restore takes {}", size(system.free_bytes), size(needed));
        Obstacle::DiskFull.blocks(detail, "Make room; /var/lib/quorate/set-aside may hold old data")
    })
}

/// Builds go to every member at once, often on etcd's own disk, so filling those could cost the quorum.
pub fn cannot_stage(name: &str, facts: &Facts) -> Option<Blocker> {
    let free = facts.system.as_ref().map(|system| system.free_bytes).filter(|free| *free < ROOM_TO_STAGE)?;
    Some(Obstacle::DiskFull.blocks(
        format!("{name} has {} free under /opt or /var/lib, too little for new builds", size(free)),
        format!("Make room for {}", size(ROOM_TO_STAGE)),
    ))
}

/// A host whose clock is far behind would take a new certificate for one that is not valid yet.
pub fn cannot_certify(name: &str, facts: &Facts) -> Option<Blocker> {
    let offset =
        facts.system.as_ref().map(|system| system.clock_offset).filter(|offset| *offset < -MOST_SKEW)?;
    Some(Obstacle::ClockSkew.blocks(skew(name, offset), "Set both clocks by NTP"))
}

fn address_faults(
    name: &str,
    address: IpAddr,
    system: &System,
    layout: &Layout,
    first: IpAddr,
) -> Vec<Blocker> {
    let wrong = |detail: String, remedy: &str| Obstacle::WrongAddress.blocks(detail, remedy);
    let choose = "Set hostNetwork, or correct its address in the inventory";
    let Some((interface, subnet)) = system.addresses.iter().find(|(_, own)| own.addr() == address) else {
        let has = list(system.addresses.iter().map(|(interface, own)| format!("{interface} {own}")));
        return vec![wrong(
            format!("{name} is listed at {address}, but its own addresses are {has}"),
            choose,
        )];
    };
    let (subnet, mut faults): (IpNet, _) = (subnet.trunc(), Vec::new());
    if Some(address) == layout.virtual_address() {
        faults.push(wrong(format!("{name} is listed at {address}, which is the virtual address"), choose));
    }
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
        Obstacle::WrongAddress.blocks(
            format!(
                "the virtual address {shared} is not in {}, the subnet of {}",
                own.trunc(),
                place.host.name
            ),
            "Choose a free address there, or use endpoint.balancer",
        )
    })
}

pub fn warnings(place: &Placement, system: &System) -> Vec<String> {
    let name = &place.host.name;
    let is_off = (NOTABLE_SKEW..=MOST_SKEW).contains(&system.clock_offset.saturating_abs());
    let slow =
        system.fsync_micros.filter(|micros| *micros > SLOW_FSYNC_MICROS && place.role == Role::ControlPlane);
    let slow = slow.map(|micros| {
        format!(
            "a synced write takes {} ms on {name}; etcd wants under 10, or it may lose its leader",
            micros / 1000
        )
    });
    is_off.then(|| skew(name, system.clock_offset)).into_iter().chain(slow).collect()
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
            Obstacle::Duplicate.blocks(
                format!("{name} has the virtual address {address} already"),
                "Choose an address that nothing uses",
            )
        }));
    }
    let shared = sharers.into_iter().filter(|((_, value, _), names)| names.len() > 1 && !value.is_empty());
    blockers.extend(shared.map(|((what, value, remedy), names)| {
        Obstacle::Duplicate.blocks(format!("{} share the {what} {value}", list(names)), remedy)
    }));
    blockers
}
