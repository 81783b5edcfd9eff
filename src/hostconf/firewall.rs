//! The files that tell firewalld and ufw of the cluster's ports.

use crate::model::host::firewall::{Opening, POD_ZONE};

const HEAD: &str = r#"<?xml version="1.0" encoding="utf-8"?>"#;

pub fn firewalld_service(Opening { tcp, node_ports, vrrp, .. }: &Opening) -> String {
    let range = format!("{}-{}", node_ports.start(), node_ports.end());
    let ports =
        tcp.iter().map(|port| (port.to_string(), "tcp")).chain([(range.clone(), "tcp"), (range, "udp")]);
    let ports: String = ports
        .map(|(port, protocol)| format!("  <port port=\"{port}\" protocol=\"{protocol}\"/>\n"))
        .collect();
    let vrrp = if *vrrp { "  <protocol value=\"112\"/>\n" } else { "" };
    format!("{HEAD}\n<service>\n  <short>Quorate</short>\n{ports}{vrrp}</service>\n")
}

/// Lets pods reach the host, and whatever it forwards to. Empty if the host has its own zone for them.
pub fn firewalld_pod_zone(Opening { pods, pod_zone, .. }: &Opening) -> String {
    if pod_zone.is_some() {
        return String::new();
    }
    format!(
        "{HEAD}\n<zone target=\"ACCEPT\">\n  <short>Quorate's pods</short>\n  <source address=\"{pods}\"/>\n</zone>\n"
    )
}

/// Lets other nodes reach pods, as the API server does for a webhook and kube-proxy for a NodePort.
pub fn firewalld_pod_policy(zone: &str, Opening { pod_zone, .. }: &Opening) -> String {
    let pods = pod_zone.as_deref().unwrap_or(POD_ZONE);
    format!(
        "{HEAD}\n<policy target=\"ACCEPT\">\n  <ingress-zone name=\"{zone}\"/>\n  <egress-zone name=\"{pods}\"/>\n</policy>\n"
    )
}

pub fn ufw_profile(Opening { tcp, node_ports, .. }: &Opening) -> String {
    let range = match (node_ports.start(), node_ports.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}:{last}"),
    };
    let tcp: String = tcp.iter().map(|port| format!("{port},")).collect();
    format!(
        "[Quorate]\ntitle=Quorate\ndescription=The ports of a Kubernetes node\nports={tcp}{range}/tcp|{range}/udp\n"
    )
}
