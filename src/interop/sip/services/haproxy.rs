//! A balancer's ports and its `haproxy.cfg`. The config keeps to what HAProxy 2.3, SIP's default, knows.

use std::net::SocketAddr;
use std::ops::RangeInclusive;

use serde::Serialize;

use super::{Addressed, SECRET_LIMIT};
use crate::model::host::machine::API_PORT;
use crate::model::spec::Role;
use crate::model::text::count;

const HEAD: &str = "global
    log stdout format raw local0
    maxconn 4000

defaults
    mode tcp
    log global
    option tcplog
    option dontlognull
    option redispatch
    retries 1
    timeout queue 30s
    timeout connect 30s
    timeout check 5s
    timeout client 10m
    timeout server 10m
";

/// TLS passes through. Only this check ends at the balancer, and it carries nothing secret.
const API_CHECK: &str = "    option httpchk GET /readyz
    http-check expect status 200
    default-server check check-ssl verify none inter 5s fastinter 1s downinter 2s fall 4 on-marked-down shutdown-sessions
";
const CONNECT_CHECK: &str = "    default-server check inter 5s fastinter 1s downinter 2s fall 3\n";

#[derive(Serialize)]
pub struct Port {
    name: String,
    /// The same on the balancer and on the hosts.
    number: u16,
    outside: u16,
}

pub fn ports(role: Role, node_ports: RangeInclusive<u16>) -> Vec<Port> {
    let port = |outside| match role {
        Role::ControlPlane => Port { name: "http".into(), number: API_PORT, outside },
        Role::Worker => Port { name: format!("port-{outside}"), number: outside, outside },
    };
    node_ports.map(port).collect()
}

pub fn config(role: Role, ports: &[Port], servers: &[Addressed]) -> Result<String, String> {
    let check = if role == Role::ControlPlane { API_CHECK } else { CONNECT_CHECK };
    let mut config = HEAD.to_owned();
    for Port { name, number, .. } in ports {
        config += &format!(
            "
frontend {name}-frontend
    bind \"${{POD_IP}}:{number}\"
    default_backend {name}-backend

backend {name}-backend
    balance roundrobin
{check}"
        );
        for server in servers {
            config += &format!("    server {} {}\n", server.name, SocketAddr::new(server.address, *number));
        }
        if config.len() > SECRET_LIMIT {
            let size = format!("{} on {}", count(ports.len(), "port"), count(servers.len(), "host"));
            return Err(format!(
                "a config for {size} is too large for a Secret. Split the range over several entries"
            ));
        }
    }
    Ok(config)
}
