//! A SIPCluster's load balancers and jump hosts, rendered from its spec and its hosts.

mod haproxy;
mod jump_host;
pub mod spec;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::IpAddr;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use secrecy::SecretString;
use serde_json::{Value, json};

use self::spec::{Entry, Service, Services};
use crate::interop::ssh_config;
use crate::manifests::template::Templates;
use crate::model::components::part::{Absence, Bundle, Object, Part};
use crate::model::ids::{ClusterId, Digest, HostId, is_dns_label, is_object_name};
use crate::model::spec::Role;

const TEMPLATES: Templates = Templates(&[
    ("balancer", include_str!("../../../../assets/sip/balancer.yaml")),
    ("jump-host", include_str!("../../../../assets/sip/jump-host.yaml")),
    ("placing", include_str!("../../../../assets/sip/placing.yaml")),
]);
const SECRET_LIMIT: usize = 1 << 20;

/// What was read for the services. Whatever is left out is known not to exist.
#[derive(Default)]
pub struct Facts {
    pub hosts: Vec<HostFacts>,
    /// The keys of each `nodeSSHPrivateKeys` Secret.
    pub key_names: BTreeMap<String, Vec<String>>,
}

pub struct HostFacts {
    pub id: HostId,
    pub role: Role,
    /// By network id: the address, or why there is none.
    pub addresses: BTreeMap<String, Result<IpAddr, String>>,
    /// `None` without a BMC, or without a jump host to need its login.
    pub bmc: Option<Result<BmcLogin, String>>,
}

pub struct BmcLogin {
    pub address: String,
    pub user: String,
    pub password: SecretString,
    pub verify: bool,
}

/// A host as one service knows it.
struct Addressed<'a> {
    name: &'a str,
    address: IpAddr,
    facts: &'a HostFacts,
}

/// One part for each entry. The order of the hosts makes no difference.
pub fn bundle(cluster: &ClusterId, services: &Services, facts: &Facts) -> Result<Bundle, String> {
    let hosts = named(&facts.hosts)?;
    let part = |entry: &Entry| {
        let part = Part { name: entry.name.clone(), namespace: cluster.namespace.clone(), ..Part::default() };
        Ok(match values(cluster, entry, &hosts, facts) {
            Ok((template, values)) => Part {
                objects: TEMPLATES.render(template, &values)?.into_iter().map(Object::from).collect(),
                ..part
            },
            Err(why) => Part { absent: Some(Absence::Missing(format!("{}: {why}", entry.place))), ..part },
        })
    };
    let parts = services.entries.iter().map(part).collect::<Result<_, String>>()?;
    Ok(Bundle { parts, warnings: services.warnings.clone(), ..Bundle::default() })
}

fn named(hosts: &[HostFacts]) -> Result<BTreeMap<String, &HostFacts>, String> {
    let mut named = BTreeMap::new();
    for (name, host) in ssh_config::names(hosts.iter().map(|host| &host.id)).into_iter().zip(hosts) {
        // The name goes into configs that have no quoting.
        if !is_object_name(&name) || named.insert(name.clone(), host).is_some() {
            return Err(format!("{name:?} cannot name one host in the services' configs. Rename the host"));
        }
    }
    Ok(named)
}

/// The template and its values, or why the entry cannot be installed now.
fn values(
    cluster: &ClusterId,
    entry: &Entry,
    hosts: &BTreeMap<String, &HostFacts>,
    facts: &Facts,
) -> Result<(&'static str, Value), String> {
    let service = entry.service.as_ref().map_err(String::clone)?;
    let no_network = "it has no nodeInterfaceId. Name a network of the hosts' network data";
    let network = entry.network.as_ref().ok_or(no_network)?;
    let address = |host: &HostFacts| match host.addresses.get(network) {
        Some(Ok(address)) => Ok(*address),
        Some(Err(why)) => Err(format!("host {}: {why}. Fix its network data, and apply again", host.id)),
        None => Err(format!("the address of host {} was not read. Apply again", host.id)),
    };
    let addressed = |only: Option<Role>| -> Result<Vec<_>, String> {
        let wanted = hosts.iter().filter(|(_, host)| only.is_none_or(|role| host.role == role));
        wanted.map(|(name, host)| Ok(Addressed { name, address: address(host)?, facts: host })).collect()
    };
    let (template, component, program, mut values) = match service {
        Service::Balancer { role, node_ports } => {
            let ports = haproxy::ports(*role, node_ports.clone());
            let config = haproxy::config(*role, &ports, &addressed(Some(*role))?)?;
            ("balancer", "loadbalancer", "haproxy", json!({"ports": ports, "config": encoded(&config)}))
        }
        Service::JumpHost(wanted) => {
            let values = jump_host::values(wanted, &addressed(None)?, facts, &cluster.namespace)?;
            ("jump-host", "jumphost", "jumphost", values)
        }
    };
    let name = object_name(&entry.name, &cluster.name);
    let labels = json!({
        "app.kubernetes.io/part-of": "sip",
        "app.kubernetes.io/component": component,
        "app.kubernetes.io/name": program,
        "app.kubernetes.io/instance": name,
    });
    values["metadata"] = json!({"name": name, "namespace": cluster.namespace, "labels": labels});
    values["image"] = entry.image.as_str().into();
    Ok((template, values))
}

/// SIP's name, unless no Service could have it. Then a checksum keeps the shortened name distinct.
fn object_name(part: &str, cluster: &str) -> String {
    let whole = format!("{part}-{cluster}");
    if is_dns_label(&whole) {
        return whole;
    }
    let start: String = whole.replace('.', "-").chars().take(62 - Digest::SHORT).collect();
    format!("{start}-{}", Digest::of(whole.as_bytes()).short())
}

fn encoded(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}
