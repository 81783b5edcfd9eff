//! What Kubernetes or a certificate would refuse of a cluster's names, labels, ranges and flags.
//! It needs no host to be contacted, so it holds for a plan from files too.

use std::net::IpAddr;

use ipnet::IpNet;

use super::founding::phase;
use crate::hostconf::authentication::{self, Authentication};
use crate::hostconf::extra_flags::{Extra, items};
use crate::hostconf::node_marks::{label_fault, taint_fault};
use crate::hostconf::services::in_cluster_names;
use crate::model::cluster::ClusterPhase;
use crate::model::host::firewall::port_range;
use crate::model::ids::is_label_word;
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject, Intent, Placement, Release};
use crate::model::program::Program;
use crate::model::program::Program::{KubeApiserver, KubeControllerManager, Kubelet};
use crate::model::spec::setup::{Endpoint, Layout, PodNetwork, Setup, overlap};
use crate::model::text::{count, list};
use crate::planner::{Goal, Observed};

/// No node, pod or Service can have an address in these.
const UNUSABLE: [(&str, &str); 7] = [
    ("0.0.0.0/8", "unspecified"),
    ("127.0.0.0/8", "loopback"),
    ("169.254.0.0/16", "link-local"),
    ("224.0.0.0/4", "multicast"),
    ("::/80", "loopback and IPv4-mapped"),
    ("fe80::/10", "link-local"),
    ("ff00::/8", "multicast"),
];
pub const ONE_FAMILY: &str = "Use only IPv4 or only IPv6, for the hosts, the endpoint and both ranges";
const MASK: &str = "node-cidr-mask-size";
const ALLOCATES: &str = "allocate-node-cidrs";
/// The controller manager splits an IPv6 range by no more bits than this.
const MOST_IPV6_SPLIT: u8 = 16;

/// A built cluster is checked only for what this plan adds, so that a fault it already has blocks no other change.
pub fn blockers(
    goal: Goal,
    observed: &Observed,
    placements: &[Placement],
    releases: &[Release],
) -> Vec<Blocker> {
    let Goal { subject, intent, .. } = goal;
    if subject.sip.is_some() {
        return Vec::new();
    }
    let (setup, is_built) = (&subject.spec.setup, phase(observed) == ClusterPhase::Built);
    let newcomers = Vec::from_iter(placements.iter().filter(|place| !is_built || !place.held));
    let mut blockers = names(subject, intent, &newcomers);
    let founding = observed.founding();
    // Someone who may not read the decision still sees the phase.
    let is_founded = founding.is_some() || is_built;
    let first = match founding {
        Some(founding) => founding.members.first().map(|member| member.address),
        None => placements.iter().filter(|place| place.is_voter()).find_map(|place| place.address),
    };
    // Offline, a host's address may be in a Secret that was not given.
    let given = setup.network.pod_range.or(setup.network.service_range).map(|range| range.addr());
    let family = first.filter(|first| !first.is_loopback()).or(given).unwrap_or([192, 0, 2, 0].into());
    let layout =
        founding.and_then(|founding| founding.layout.clone()).unwrap_or_else(|| setup.layout(family));

    if intent.follows_spec() {
        let applied = observed.proven_setup();
        let known = applied.filter(|_| is_built).map(|old| of_setup(&old, &layout)).unwrap_or_default();
        blockers.extend(of_setup(setup, &layout).into_iter().filter(|fault| !known.contains(fault)));
    }
    // Neither the lab nor a spec that cannot be built, and only gives hosts their roles, uses the default ranges.
    let voters = placements.iter().filter(|place| place.is_voter()).count();
    let only_places = intent == Intent::Schedule && setup.endpoint.is_none() && voters > 1;
    if given.is_none() && (only_places || first.is_some_and(|first| first.is_loopback())) {
        return blockers;
    }
    blockers.extend(addresses(intent, &layout, &newcomers, is_founded));
    let joins = |place: &Placement| !place.standby && (!is_built || !place.held || place.reassigned);
    if intent.follows_spec() && placements.iter().any(joins) {
        let nodes = placements.iter().filter(|place| !place.standby).count();
        // A node that leaves keeps its range until the one that takes its place has joined.
        let leaving = releases.iter().filter(|release| is_built && !release.standby).count();
        blockers.extend(lacks_room(setup, &layout, nodes, leaving, is_founded));
    }
    blockers
}

/// How to do without some hosts. A repair goes by the applied spec, so no edit reaches it.
fn or_avoid(intent: Intent, names: &str) -> String {
    match intent {
        Intent::Replace => ", or name another host with --with".to_owned(),
        _ if intent.follows_spec() => format!(", or add {names} to exclude"),
        _ => String::new(),
    }
}

/// A kubelet labels its Node with the host's name.
fn names(subject: &ClusterSubject, intent: Intent, newcomers: &[&Placement]) -> Vec<Blocker> {
    let mut blockers = Vec::new();
    let long = list(newcomers.iter().map(|place| &place.host.name).filter(|name| !is_label_word(name)));
    if !long.is_empty() {
        let detail =
            format!("{long} cannot be a node's name, which becomes a label of at most 63 characters");
        let remedy = format!("Import it under a shorter name{}", or_avoid(intent, &long));
        blockers.push(BlockerKind::BadName.blocks(detail, remedy));
    }
    for place in newcomers.iter().filter(|place| !place.domain.is_empty() && !is_label_word(&place.domain)) {
        if let Some(key) = subject.spec.spread_by(&place.group()) {
            let name = &place.host.name;
            blockers.push(BlockerKind::BadName.blocks(
                format!("the {key} of {name}, {:?}, cannot be the value of its Node's label", place.domain),
                format!("Give {name} a {key} of at most 63 letters, digits, '-', '_' and '.'"),
            ));
        }
    }
    blockers
}

fn unusable(range: IpNet) -> Option<&'static str> {
    let meets = |other: &str| other.parse().is_ok_and(|other| overlap(range, other));
    UNUSABLE.into_iter().find(|(other, _)| meets(other)).map(|(_, kind)| kind)
}

/// A private range of the same family and size.
fn instead_of(range: IpNet, is_for_pods: bool) -> IpNet {
    let defaults = Setup::default().layout(range.addr());
    let own = if is_for_pods { defaults.pods } else { defaults.services };
    IpNet::new(own.addr(), range.prefix_len()).map_or(own, |range| range.trunc())
}

fn addresses(intent: Intent, layout: &Layout, newcomers: &[&Placement], is_founded: bool) -> Vec<Blocker> {
    let wrong = |detail: String, remedy: String| BlockerKind::WrongAddress.blocks(detail, remedy);
    let hosts = newcomers.iter().filter_map(|place| Some((place.host.name.as_str(), place.address?)));
    let hosts = Vec::from_iter(hosts.filter(|(_, address)| !address.is_loopback()));
    let such = |which: &dyn Fn(IpAddr) -> bool| {
        let names = list(hosts.iter().filter(|(_, address)| which(*address)).map(|(name, _)| name));
        Some(names).filter(|names| !names.is_empty())
    };
    let choose = |names: &str| format!("Correct its address in the inventory{}", or_avoid(intent, names));
    let endpoint = layout.endpoint.as_ref().and_then(|endpoint| endpoint.host().parse::<IpAddr>().ok());
    let mut blockers = Vec::new();
    if let Some(names) = such(&|address| unusable(address.into()).is_some()) {
        blockers.push(wrong(format!("a kubelet cannot use the address of {names}, which is link-local, multicast or otherwise reserved"), choose(&names)));
    }
    if let Some(shared) = layout.virtual_address()
        && let Some(names) = such(&|address| address == shared)
    {
        let free = "Set endpoint.virtualAddress to a free address".to_owned();
        let remedy = if is_founded { choose(&names) } else { free };
        blockers.push(wrong(format!("{names} is listed at {shared}, which is the virtual address"), remedy));
    }
    let others = hosts.iter().map(|(_, address)| *address).chain(layout.virtual_address());
    let (pods, mut others) = (layout.pods, others.chain([layout.services.addr()]));
    if let Some(other) = others.find(|other| other.is_ipv4() != pods.addr().is_ipv4()) {
        let detail = format!("the pod range {pods} and {other} are of different IP families");
        blockers.push(wrong(detail, ONE_FAMILY.into()));
    }
    for (field, range) in [("podRange", layout.pods), ("serviceRange", layout.services)] {
        let another = format!("Set network.{field} to a range that nothing else on the network uses");
        if let Some(names) = such(&|address| range.contains(&address)) {
            let remedy = if is_founded { choose(&names) } else { another };
            blockers.push(wrong(format!("network.{field} {range} overlaps the address of {names}"), remedy));
        } else if let Some(shared) = endpoint.filter(|shared| !is_founded && range.contains(shared)) {
            blockers.push(wrong(format!("network.{field} {range} overlaps the endpoint {shared}"), another));
        }
    }
    blockers
}

/// The length of each node's range, or `None` if the controller manager gives out none.
fn node_mask(setup: &Setup, pods: IpNet) -> Result<Option<u8>, Blocker> {
    let extra = Extra::of(setup, KubeControllerManager);
    if extra.turns_off(ALLOCATES) {
        return Ok(None);
    }
    let (own, other, usual) = if pods.addr().is_ipv4() { ("ipv4", "ipv6", 24) } else { ("ipv6", "ipv4", 64) };
    let (own, other) = (format!("{MASK}-{own}"), format!("{MASK}-{other}"));
    let given = |flag: &str| extra.get(flag).filter(|value| *value != "0");
    let refuse = |flag: &str, why: String| {
        let field = setup.flag_field(KubeControllerManager, flag);
        Err(BlockerKind::BadRange.blocks(format!("{field} {why}"), format!("Remove {field}")))
    };
    if given(&other).is_some() {
        return refuse(&other, format!("is for another IP family than the pod range {pods}"));
    }
    let (flag, value) = match (given(MASK), given(&own)) {
        (Some(_), Some(_)) => return refuse(MASK, format!("cannot be set together with {own}")),
        (Some(value), None) => (MASK, value),
        (None, Some(value)) => (own.as_str(), value),
        (None, None) => return Ok(Some(usual)),
    };
    // A node's range needs room for its bridge and a pod.
    let mut longest = pods.max_prefix_len() - 2;
    if pods.addr().is_ipv6() {
        longest = longest.min(pods.prefix_len() + MOST_IPV6_SPLIT);
    }
    let shortest = pods.prefix_len();
    match value.parse() {
        Ok(mask) if (shortest..=longest).contains(&mask) => Ok(Some(mask)),
        _ => refuse(flag, format!("must be from {shortest} to {longest} with the pod range {pods}")),
    }
}

fn lacks_room(
    setup: &Setup,
    layout: &Layout,
    nodes: usize,
    leaving: usize,
    is_founded: bool,
) -> Option<Blocker> {
    let pods = layout.pods;
    let mask = node_mask(setup, pods).ok()??;
    let room = 1usize.checked_shl(mask.saturating_sub(pods.prefix_len()).into())?;
    if nodes + leaving <= room {
        return None;
    }
    let most = count(room, "node");
    let detail =
        format!("the pod range {pods} has a /{mask} for {most}, and the plan needs {}", nodes + leaving);
    let mut remedy = if !is_founded {
        wider(layout, mask, nodes)
    } else if nodes <= room {
        "Lower the number of workers and apply, so that a node leaves before another joins".to_owned()
    } else {
        format!(
            "The range cannot be changed, so keep to {most}. For more, found a cluster from a backup, with a larger network.podRange"
        )
    };
    if layout.pod_network == PodNetwork::None {
        remedy += &format!(
            ". If your CNI gives out addresses by itself, set extraFlags.{KubeControllerManager}.{ALLOCATES} to false"
        );
    }
    Some(BlockerKind::BadRange.blocks(detail, remedy))
}

/// It leaves room for one more, which replacing a node takes.
fn wider(layout: &Layout, mask: u8, nodes: usize) -> String {
    let bits = u8::try_from((nodes + 1).next_power_of_two().ilog2()).unwrap_or(u8::MAX);
    let (length, shortest) = (mask.saturating_sub(bits), if layout.pods.addr().is_ipv4() { 8 } else { 48 });
    let range = IpNet::new(layout.pods.addr(), length).map(|range| range.trunc());
    match range {
        Ok(range) if length >= shortest && !overlap(range, layout.services) => {
            format!("Set network.podRange to {range}, or to another free /{length}")
        }
        _ if length >= shortest => {
            format!("Choose a free /{length} for network.podRange, and a network.serviceRange outside it")
        }
        _ => format!("Give each node fewer addresses, with extraFlags.{KubeControllerManager}.{MASK}"),
    }
}

/// A name that is too long for DNS, or a mistyped address.
fn is_unresolvable(name: &str) -> bool {
    let ends_in_a_number =
        name.rsplit('.').next().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()));
    name.parse::<IpAddr>().is_err() && (ends_in_a_number || name.split('.').any(|label| label.len() > 63))
}

/// What is wrong with a spec whatever its hosts are.
fn of_setup(setup: &Setup, layout: &Layout) -> Vec<Blocker> {
    let mut blockers = Vec::from_iter(node_mask(setup, layout.pods).err());
    for (field, range) in [("podRange", layout.pods), ("serviceRange", layout.services)] {
        blockers.extend(unusable(range).map(|kind| {
            BlockerKind::BadRange.blocks(
                format!("network.{field} {range} has {kind} addresses, which no pod or Service can have"),
                format!("Set network.{field} to {}", instead_of(range, range == layout.pods)),
            )
        }));
    }
    let balancer =
        setup.endpoint.iter().filter_map(|endpoint| Some(("endpoint.balancer", endpoint.balancer.as_ref()?)));
    for (field, name) in balancer.chain(setup.extra_sans.iter().map(|name| ("extraSans", name))) {
        if is_unresolvable(name) {
            blockers.push(BlockerKind::BadName.blocks(
                format!("{name} is neither an IP address nor a DNS name, so no client could match it in a certificate"),
                format!("Correct it in {field}"),
            ));
        }
    }
    blockers.extend(of_flags(setup, layout));
    blockers
}

/// Nodes and pods trust only the cluster's CA, so no other certificate may answer to the names that they call.
fn takes_a_needed_name(pair: &str, layout: &Layout) -> Option<String> {
    let endpoint = layout.endpoint.as_ref().map(Endpoint::host);
    let Some((_, patterns)) = pair.split_once(':') else {
        let name = endpoint.filter(|name| name.parse::<IpAddr>().is_err())?;
        return Some(format!(
            "it lists no names after a colon, so it may be served for {name}, which the nodes connect to"
        ));
    };
    let covers = |name: &str| {
        let wildcard = name.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        items(patterns).any(|pattern| pattern == name || Some(pattern) == wildcard.as_deref())
    };
    let needed = endpoint.into_iter().chain(in_cluster_names()).find(|name| covers(name))?;
    Some(format!("nodes and pods connect to {needed}, and trust only the cluster's own certificate for it"))
}

fn of_flags(setup: &Setup, layout: &Layout) -> Vec<Blocker> {
    let mut blockers = Vec::new();
    let mut refuse = |program: Program, flag: &str, why: &str, item: Option<&str>| {
        let field = setup.flag_field(program, flag);
        let remedy = item.map_or(format!("Remove {field}"), |item| format!("Remove {item} from {field}"));
        blockers.push(BlockerKind::BadFlag.blocks(format!("{field} cannot work: {why}"), remedy));
    };
    let is_bridged = layout.pod_network == PodNetwork::Bridge;
    for (program, flag, why) in [
        (KubeApiserver, "enable-bootstrap-token-auth", "kubelets join and are renewed with such tokens"),
        (KubeControllerManager, "use-service-account-credentials", "the controllers have no other rights"),
        (KubeControllerManager, ALLOCATES, "the default pod network needs a range for each node"),
        (Kubelet, "register-node", "nothing else creates the Nodes"),
    ] {
        if (flag != ALLOCATES || is_bridged) && Extra::of(setup, program).turns_off(flag) {
            refuse(program, flag, why, None);
        }
    }
    let kubelet = Extra::of(setup, Kubelet);
    let faults = [label_fault, taint_fault];
    for (flag, fault) in ["node-labels", "register-with-taints"].into_iter().zip(faults) {
        for item in items(kubelet.get(flag).unwrap_or_default()) {
            if let Some(why) = fault(item) {
                refuse(Kubelet, flag, &why, Some(item));
            }
        }
    }
    let sni = "tls-sni-cert-key";
    for item in Extra::of(setup, KubeApiserver).each(sni) {
        if let Some(why) = takes_a_needed_name(item, layout) {
            refuse(KubeApiserver, sni, &why, Some(item));
        }
    }
    let ports = "service-node-port-range";
    let range = Extra::of(setup, KubeApiserver).get(ports).unwrap_or_default();
    if !range.is_empty() && port_range(range).is_none() {
        refuse(KubeApiserver, ports, "it is not a range of ports, such as 30000-32767", None);
    }
    // What depends on a host's file is told once that host has been read.
    if authentication::source(setup).is_none()
        && let Err(why) = Authentication::of(setup, None, None)
    {
        let remedy = "Complete or remove the oidc flags in extraFlags.kube-apiserver";
        blockers.push(BlockerKind::BadFlag.blocks(why, remedy));
    }
    blockers
}
