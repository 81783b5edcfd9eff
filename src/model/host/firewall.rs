//! A host's firewall, and what a cluster needs it to let in.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::machine::{
    API_PORT, CONTROLLER_MANAGER_PORT, ETCD_CLIENT_PORT, ETCD_PEER_PORT, KUBELET_PORT, PROXY_HEALTH_PORT,
    SCHEDULER_PORT,
};
use crate::model::ids::Digest;
use crate::model::program::Program;
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, Setup};

pub const POD_ZONE: &str = "quorate-pods";
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Firewall {
    pub manager: Manager,
    /// The digest of what Quorate last opened.
    pub opened: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Manager {
    Firewalld { default_zone: String, zones: Vec<Zone> },
    Ufw { has_rule: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Zone {
    pub name: String,
    pub interfaces: Vec<String>,
    pub sources: Vec<IpNet>,
    /// Whether it lets Quorate's service in.
    pub has_service: bool,
}

/// What is opened on one host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    /// firewalld's zone for the other hosts. `None` stands for ufw.
    pub zone: Option<String>,
    pub tcp: Vec<u16>,
    /// For both TCP and UDP.
    pub node_ports: RangeInclusive<u16>,
    pub vrrp: bool,
    pub pods: IpNet,
    /// A zone of the host's own that has the pods' range, which no second zone may.
    pub pod_zone: Option<String>,
}

impl Firewall {
    pub fn opening(
        &self,
        role: Role,
        (link, address): (&str, IpAddr),
        layout: &Layout,
        setup: &Setup,
    ) -> Opening {
        let mut tcp = vec![KUBELET_PORT, PROXY_HEALTH_PORT];
        if role == Role::ControlPlane {
            tcp.extend([ETCD_CLIENT_PORT, ETCD_PEER_PORT, API_PORT, CONTROLLER_MANAGER_PORT, SCHEDULER_PORT]);
            tcp.extend(layout.virtual_port());
        }
        tcp.sort_unstable();
        tcp.dedup();
        let (zone, pod_zone) = match &self.manager {
            Manager::Ufw { .. } => (None, None),
            Manager::Firewalld { default_zone, zones } => {
                // firewalld goes by a packet's source before its interface, and the other hosts are on this one's subnet.
                let is_subnet =
                    |net: &IpNet| net.contains(&address) && net.prefix_len() < net.max_prefix_len();
                let by_source = zones.iter().find(|zone| zone.sources.iter().any(is_subnet));
                let by_link = zones.iter().find(|zone| zone.interfaces.iter().any(|name| name == link));
                let zone = by_source.or(by_link).map_or(default_zone, |zone| &zone.name);
                let has_pods = |zone: &&Zone| zone.name != POD_ZONE && zone.sources.contains(&layout.pods);
                (Some(zone.clone()), zones.iter().find(has_pods).map(|zone| zone.name.clone()))
            }
        };
        let vrrp = role == Role::ControlPlane && layout.virtual_address().is_some();
        let node_ports = node_ports(setup).unwrap_or(NODE_PORTS);
        Opening { zone, tcp, node_ports, vrrp, pods: layout.pods, pod_zone }
    }

    pub fn has(&self, opening: &Opening) -> bool {
        let is_in_force = match &self.manager {
            Manager::Ufw { has_rule } => *has_rule,
            Manager::Firewalld { zones, .. } => {
                zones.iter().any(|zone| zone.has_service && Some(&zone.name) == opening.zone.as_ref())
            }
        };
        is_in_force && self.opened == Some(opening.digest())
    }
}

fn node_ports(setup: &Setup) -> Option<RangeInclusive<u16>> {
    port_range(setup.flag(Program::KubeApiserver, "service-node-port-range")?.as_str())
}

/// The API server takes `FIRST-LAST` and `FIRST+MORE`.
pub fn port_range(range: &str) -> Option<RangeInclusive<u16>> {
    let range = range.trim();
    let (first, second) = range.split_once(['-', '+']).unwrap_or((range, range));
    let (first, second): (u16, u16) = (first.parse().ok()?, second.parse().ok()?);
    let last = if range.contains('+') { first.checked_add(second)? } else { second };
    (first <= last).then_some(first..=last)
}

impl Opening {
    pub fn digest(&self) -> Digest {
        Digest::of(serde_json::json!(self).to_string().as_bytes())
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.zone {
            Some(zone) => write!(f, "firewalld's zone {zone}: TCP")?,
            None => f.write_str("ufw: TCP")?,
        }
        self.tcp.iter().try_for_each(|port| write!(f, " {port}"))?;
        let vrrp = if self.vrrp { ", VRRP" } else { "" };
        let (first, last) = (self.node_ports.start(), self.node_ports.end());
        write!(f, ", NodePorts {first}-{last}{vrrp}, pods {}", self.pods)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn opening(role: Role, zones: &[(&str, &str, &str)], setup: serde_json::Value) -> Opening {
        let zone = |(name, link, source): &(&str, &str, &str)| Zone {
            name: (*name).to_owned(),
            interfaces: vec![(*link).to_owned()],
            sources: source.parse().into_iter().collect(),
            has_service: false,
        };
        let manager =
            Manager::Firewalld { default_zone: "public".into(), zones: zones.iter().map(zone).collect() };
        let (setup, address): (Setup, IpAddr) =
            (serde_json::from_value(setup).unwrap(), [192, 0, 2, 11].into());
        Firewall { manager, opened: None }.opening(role, ("eno1", address), &setup.layout(address), &setup)
    }

    #[test]
    fn the_zone_is_the_one_that_the_other_hosts_packets_meet() {
        let zone = |zones: &[_]| opening(Role::Worker, zones, json!({})).zone.unwrap();
        assert_eq!(zone(&[("dmz", "eno2", "")]), "public");
        assert_eq!(zone(&[("work", "eno1", ""), ("home", "", "192.0.2.11/32")]), "work");
        assert_eq!(zone(&[("work", "eno1", ""), ("internal", "", "192.0.2.0/24")]), "internal");
        let pod_zone = |name| opening(Role::Worker, &[(name, "", "10.244.0.0/16")], json!({})).pod_zone;
        assert_eq!([pod_zone("trusted"), pod_zone(POD_ZONE)], [Some("trusted".into()), None]);
    }

    #[test]
    fn the_ports_follow_the_role_the_endpoint_and_the_range_of_node_ports() {
        let flags = json!({"kube-apiserver": {"service-node-port-range": "20000+10"}});
        let setup = json!({"endpoint": {"virtualAddress": "192.0.2.100", "port": 8443}, "extraFlags": flags});
        assert_eq!(
            [Role::ControlPlane, Role::Worker].map(|role| opening(role, &[], setup.clone()).to_string()),
            [
                "firewalld's zone public: TCP 2379 2380 6443 8443 10250 10256 10257 10259, NodePorts 20000-20010, VRRP, pods 10.244.0.0/16",
                "firewalld's zone public: TCP 10250 10256, NodePorts 20000-20010, pods 10.244.0.0/16",
            ]
        );
    }
}
