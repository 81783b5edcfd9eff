//! Groups the hosts by rack and by Cluster API cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Data, Fleet};
use crate::model::host::{CAPI_CLUSTER_LABEL, Host};
use crate::model::ids::ClusterId;

/// How many hosts are looked at to guess which label names a rack.
const GUESS_FROM: usize = 200;
const WIDER_DOMAINS: [&str; 2] =
    ["infrastructure.cluster.x-k8s.io/failure-domain", "topology.kubernetes.io/zone"];

fn rack_label(data: &Data) -> Option<String> {
    let spread = || data.cluster()?.standing_spec()?.roles.control_plane.spread_by.as_ref();
    let keys = || data.hosts.items.values().take(GUESS_FROM).flat_map(|host| host.labels.keys());
    let named = || keys().find(|key| key.rsplit('/').next() == Some("rack"));
    let wider = || WIDER_DOMAINS.iter().find_map(|wanted| keys().find(|key| key == wanted));
    data.choices.rack_label.as_ref().or_else(spread).or_else(named).or_else(wider).cloned()
}

/// Puts a changed host where its old self was, and says so, if the change cannot move it to another group.
pub fn replace_in_place(fleet: &mut Fleet, old: &Host, new: &Arc<Host>) -> bool {
    let same_label = |key: &str| old.labels.get(key) == new.labels.get(key);
    let stays = (&old.consumer, &old.sip) == (&new.consumer, &new.sip)
        && same_label(CAPI_CLUSTER_LABEL)
        && fleet.rack_label.as_deref().is_some_and(same_label);
    if !stays {
        return false;
    }
    let racks = fleet.racks.iter_mut().map(|(_, hosts)| hosts);
    let groups = fleet.groups.iter_mut().map(|(.., hosts)| hosts);
    for hosts in racks.chain(groups).chain([&mut fleet.all, &mut fleet.claimed]) {
        if let Ok(index) = hosts.binary_search_by(|host| host.id.cmp(&new.id)) {
            hosts[index] = new.clone();
        }
    }
    true
}

pub fn group(data: &Data) -> Fleet {
    let mut fleet = Fleet { rack_label: rack_label(data), ..Fleet::default() };
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let cluster = data.cluster();
    for host in data.hosts.items.values() {
        fleet.all.push(host.clone());
        if let Some((name, role)) = data.cluster_api(host) {
            groups.entry((&host.id.namespace, name, role)).or_default().push(host.clone());
        }
        if cluster.is_none_or(|cluster| cluster.sip.is_some() || cluster.id.namespace == host.id.namespace) {
            // An error sorts after every name, so hosts with no rack come last.
            let rack = fleet.rack_label.as_ref().and_then(|label| host.labels.get(label)).ok_or(());
            racks.entry(rack).or_default().push(host.clone());
        }
        if cluster.is_some_and(|cluster| cluster.holds(host)) {
            fleet.claimed.push(host.clone());
        }
    }
    for (name, hosts) in racks {
        fleet.racks.push((name.map_or("(no rack)", String::as_str).to_owned(), hosts));
    }
    for ((namespace, name, role), hosts) in groups {
        fleet.groups.push((ClusterId::new(namespace, name), role, hosts));
    }
    fleet
}
