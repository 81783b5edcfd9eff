//! Which of a cluster's hosts have been silent for long enough to lose their slot.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::model::cluster::Cluster;
use crate::model::etcd::NO_SPACE;
use crate::model::health::Health;
use crate::model::host::{Host, Hosts};
use crate::model::ids::HostId;
use crate::model::spec::ClusterSpec;

/// More than this many silent at once points at the network or at Metal3, whatever the cluster's size.
const MANY: usize = 10;

fn held<'a>(cluster: &'a Cluster, hosts: &'a Hosts) -> impl Iterator<Item = &'a Host> {
    hosts.values().map(AsRef::as_ref).filter(|host| cluster.holds(host))
}

/// Whether the host is meant to be down.
fn is_excused(cluster: &Cluster, host: &Host) -> bool {
    cluster.status.shutdown.is_some() || cluster.status.maintenance.contains_key(&host.id.name)
}

/// When each silent host was last seen. A member goes by etcd, a node by its lease, and any other host by
/// Metal3. One whose liveness is unknown is not silent, and its grace period starts over.
pub fn silences(cluster: &Cluster, hosts: &Hosts, now: Timestamp) -> BTreeMap<String, Timestamp> {
    let health = current_health(cluster, now);
    let last_seen = |host: &Host| {
        let name = &host.id.name;
        match health {
            _ if is_excused(cluster, host) => None,
            Some(health) if health.etcd.member(&host.id).is_some() => {
                health.silent_members.get(name).copied()
            }
            Some(Health { silent_nodes: Some(nodes), .. }) if is_node(host) => nodes.get(name).copied(),
            _ => (host.is_live() == Some(false))
                .then(|| cluster.status.silent_since.get(name).copied().unwrap_or(now)),
        }
    };
    held(cluster, hosts).filter_map(|host| Some((host.id.name.clone(), last_seen(host)?))).collect()
}

/// The stored silences that can still be seen. Only an engine keeps them up, and none may have run since.
pub fn still_silent(
    cluster: &Cluster,
    hosts: &Hosts,
    health: Option<&Health>,
    now: Timestamp,
) -> BTreeMap<String, Timestamp> {
    let health = health.filter(|health| health.is_current(now));
    let is_silent = |host: &Host| match (health.and_then(|health| health.etcd.member(&host.id)), health) {
        (Some(member), _) => member.is_down(),
        (_, Some(Health { silent_nodes: Some(nodes), .. })) if is_node(host) => {
            nodes.contains_key(&host.id.name)
        }
        _ => host.is_live() == Some(false),
    };
    let mut stored = cluster.status.silent_since.clone();
    stored.retain(|name, _| {
        let id = HostId::new(&cluster.id.namespace, name);
        hosts
            .get(&id)
            .is_some_and(|host| cluster.holds(host) && is_silent(host) && !is_excused(cluster, host))
    });
    stored
}

/// Only while an engine watches a built cluster is it known that a silence has had no break. One that is not founded
/// has no published health to tell by, so its stored time is believed.
pub fn silent_for(cluster: &Cluster, host: &str, now: Timestamp) -> Option<SignedDuration> {
    let is_watched = cluster.status.etcd_cluster_id.is_none() || current_health(cluster, now).is_some();
    let since = cluster.status.silent_since.get(host)?;
    is_watched.then(|| now.duration_since(*since))
}

fn is_node(host: &Host) -> bool {
    host.ssh_pin.is_some() && !host.is_standby()
}

fn current_health(cluster: &Cluster, now: Timestamp) -> Option<&Health> {
    cluster.status.health.as_deref().filter(|health| health.is_current(now))
}

/// What an engine should propose a plan for. Hosts are given by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    Dead(BTreeSet<String>),
    NoSpace,
    /// Hosts of a cluster with dynamic roles, with nothing on them to take down.
    Vacant(BTreeSet<String>),
}

/// The most serious one. A full database comes first, because no node can join it. Dead members are given
/// apart from other hosts, so that nothing delays their repair.
pub fn trouble(cluster: &Cluster, hosts: &Hosts, now: Timestamp) -> Result<Option<Trouble>, String> {
    let (overdue, health) = (overdue(cluster, hosts, now)?, current_health(cluster, now));
    let named = |which: &dyn Fn(&HostId) -> bool| {
        let names: BTreeSet<String> =
            overdue.iter().filter(|id| which(id)).map(|id| id.name.clone()).collect();
        (!names.is_empty()).then_some(names)
    };
    let is_dynamic = cluster.standing_spec().is_some_and(|spec| spec.dynamic_roles);
    let is_installed = |id: &HostId| hosts.get(id).is_some_and(|host| host.ssh_pin.is_some());
    let health = health.filter(|_| cluster.status.etcd_cluster_id.is_some());
    let members = named(&|id| health.is_some_and(|health| health.etcd.member(id).is_some()));
    let others = named(&|id| health.is_some() && (!is_dynamic || is_installed(id)));
    if health.is_some_and(|health| health.etcd.has_alarm(NO_SPACE)) {
        return Ok(Some(Trouble::NoSpace));
    }
    Ok(members.or(others).map(Trouble::Dead).or(named(&|_| is_dynamic).map(Trouble::Vacant)))
}

/// The hosts that are past the applied spec's grace period, or why none may be pruned.
pub fn overdue(cluster: &Cluster, hosts: &Hosts, now: Timestamp) -> Result<BTreeSet<HostId>, String> {
    let is_watched = |spec: &&ClusterSpec| spec.dynamic_roles || cluster.status.etcd_cluster_id.is_some();
    let Some(spec) = cluster.status.applied.as_ref().map(|applied| &applied.spec).filter(is_watched) else {
        return Ok(BTreeSet::new());
    };
    let (silences, all) = (silences(cluster, hosts, now), held(cluster, hosts).count());
    let silent = silences.len();
    if are_too_many(silent, all) {
        let name = &cluster.id.name;
        return Err(format!("{silent} of {name}'s {all} hosts are silent at once, so no role is taken away"));
    }
    let overdue = silences.into_iter().filter(|(_, since)| now.duration_since(*since) >= spec.grace_period());
    Ok(overdue.map(|(name, _)| HostId::new(&cluster.id.namespace, name)).collect())
}

/// Whether so many hosts are silent that the fault is more likely the network's than theirs.
pub fn are_too_many(silent: usize, all: usize) -> bool {
    silent > MANY || (silent > 1 && silent * 2 > all)
}
