//! HAProxy and keepalived, which give the API servers one address.

use std::net::{IpAddr, SocketAddr};

use crate::model::etcd::founding::{Founding, FoundingMember};
use crate::model::host::machine::{API_PORT, MONITOR_PORT, Service};
use crate::model::host::system::System;
use crate::model::ids::HostId;
use crate::model::program::Program;
use crate::model::spec::setup::Endpoint;

pub const HAPROXY_CONFIG: &str = "etc/quorate/haproxy.cfg";
pub const KEEPALIVED_CONFIG: &str = "etc/quorate/keepalived.conf";

pub const MAY_HOLD: (&str, &str) = ("etc/quorate/may-hold.sh", include_str!("../../assets/host/may-hold.sh"));

/// VRRP's protocol number, which a raw socket shows in place of a port.
const VRRP: u16 = 112;

/// Whether a balancer has got as far as opening its socket.
pub fn is_listening(program: Program, endpoint: &Endpoint, listeners: &[SocketAddr]) -> bool {
    listeners.iter().any(|at| match program {
        Program::Haproxy => (Some(at.ip()), at.port()) == (endpoint.virtual_address, endpoint.port()),
        _ => at.port() == VRRP,
    })
}

/// A member's configuration for one balancer, with its path. `None` if the host no longer has its address, or bash.
pub fn config(
    founding: &Founding,
    host: &HostId,
    system: &System,
    program: Program,
) -> Option<(&'static str, String)> {
    let (own, members) = (founding.member(host)?, &founding.members);
    let endpoint = founding.layout.as_ref()?.endpoint.as_ref()?;
    if program == Program::Haproxy {
        return Some((HAPROXY_CONFIG, haproxy_of(endpoint, own, members)));
    }
    let (interface, _) = system.addresses.iter().find(|(_, address)| address.addr() == own.address)?;
    Some((KEEPALIVED_CONFIG, keepalived(endpoint, own, members, interface, system.bash.as_deref()?)?))
}

/// TLS passes through. Only the health check ends at the balancer, and it carries nothing secret. A server that
/// says that it is shutting down gets no new connections and keeps those it has. One that is down loses them,
/// if there is another to go to. With none up, all are tried, since servers that are only slow fail their checks too.
pub fn haproxy<'a>(endpoint: &Endpoint, servers: impl Iterator<Item = (&'a str, IpAddr)>) -> String {
    let bind = match endpoint.virtual_address {
        // `transparent` lets it listen on an address that another host holds.
        Some(address) => format!("{} transparent", SocketAddr::new(address, endpoint.port())),
        None => format!(":::{} v4v6", endpoint.port()),
    };
    let servers: Vec<String> = servers
        .map(|(name, address)| format!("    server {name} {}\n", SocketAddr::new(address, API_PORT)))
        .collect();
    let cuts = if servers.len() > 1 { " on-marked-down shutdown-sessions" } else { "" };
    let servers = servers.concat();
    format!(
        "global
    maxconn 20000
    no strict-limits
    hard-stop-after 1m

defaults
    mode tcp
    balance leastconn
    option tcpka
    option redispatch 1
    retries 3
    timeout connect 1s
    timeout client 4h
    timeout server 4h

listen kubernetes-api
    bind {bind}
    use_backend unchecked if {{ nbsrv(kubernetes-api) eq 0 }}
    timeout check 3s
    option httpchk GET /readyz
    http-check expect error-status L7OKC ! string [-]shutdown
    http-check expect status 200
    default-server check check-ssl verify none inter 1s fastinter 500ms fall 2 rise 1{cuts}
{servers}
backend unchecked
{servers}"
    )
}

/// For a member's own HAProxy, which also tells keepalived how its own API server is.
fn haproxy_of(endpoint: &Endpoint, own: &FoundingMember, members: &[FoundingMember]) -> String {
    let servers = members.iter().map(|member| (member.host.name.as_str(), member.address));
    format!(
        "{}
frontend own
    bind 127.0.0.1:{MONITOR_PORT}
    mode http
    timeout client 5s
    monitor-uri /
    monitor fail if !{{ srv_is_up(kubernetes-api/{}) }}
",
        haproxy(endpoint, servers),
        own.host.name
    )
}

/// No host is preferred, so one that returns never takes the address from one that serves.
fn keepalived(
    endpoint: &Endpoint,
    own: &FoundingMember,
    members: &[FoundingMember],
    interface: &str,
    bash: &str,
) -> Option<String> {
    let address = endpoint.virtual_address?;
    let last_byte = match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    };
    let router = endpoint.router_id.unwrap_or(last_byte).max(1);
    let others = members.iter().filter(|member| member.host != own.host);
    let peers: String = others.map(|member| format!("        {}\n", member.address)).collect();
    let unicast = match peers.as_str() {
        "" => String::new(),
        peers => format!("    unicast_src_ip {}\n    unicast_peer {{\n{peers}    }}\n", own.address),
    };
    // From 2.3, keepalived skips a check whose path contains a symbolic link, such as /bin, and runs without it.
    let check = format!("{bash} /{} {MONITOR_PORT}", MAY_HOLD.0);
    // This one outlasts an election, during which no API server is ready. A single member has no peer to take over the address.
    let (member, tracked) = if peers.is_empty() {
        (String::new(), "")
    } else {
        let times = "interval 2\n    timeout 5\n    rise 2\n    fall 5\n    init_fail";
        (format!("vrrp_script member {{\n    script \"{check}\"\n    {times}\n}}\n"), "        member\n")
    };
    let priority = 100_usize.saturating_sub(own.ordinal).max(1);
    Some(format!(
        "global_defs {{
    script_user root
    vrrp_version 3
    vrrp_garp_master_refresh 30
}}
vrrp_script haproxy {{
    script \"{check} haproxy\"
    interval 1
    timeout 5
    fall 2
}}
{member}vrrp_instance api {{
    state BACKUP
    nopreempt
    interface {interface}
    virtual_router_id {router}
    priority {priority}
    advert_int 0.5
{unicast}    virtual_ipaddress {{
        {address}
    }}
    track_script {{
        haproxy
{tracked}    }}
}}
"
    ))
}

pub fn service(program: Program) -> Service {
    let arguments = match program {
        Program::Haproxy => format!("-W -db -f /{HAPROXY_CONFIG}"),
        _ => format!(
            "--dont-fork --log-console --no-syslog --vrrp --use-file=/{KEEPALIVED_CONFIG} --pid=/run/quorate-keepalived.pid --vrrp_pid=/run/quorate-vrrp.pid"
        ),
    };
    let arguments = arguments.split(' ').map(str::to_owned).collect();
    Service { program, executable: format!("/usr/sbin/{program}"), arguments, requires: None, version: None }
}
