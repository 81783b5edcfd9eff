//! The parts of a spec that only real hosts need: how they are reached, installed and networked.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::api_server::{Audit, Oidc};
use super::files::FileSpec;
use super::flag_value::{FlagValue, ProgramFlags};
use crate::model::host::machine::API_PORT;
use crate::model::program::Program;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Setup {
    /// The API's one address, fixed at founding. Several control planes on real hosts need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Endpoint>,
    /// The pod and Service networks, fixed at founding.
    #[serde(skip_serializing_if = "is_default")]
    pub network: Network,
    /// How hosts are reached, unless the inventory says otherwise.
    #[serde(skip_serializing_if = "is_default")]
    pub ssh: SshDefaults,
    /// An operating system for Metal3 to install, which overwrites the system disk. It needs `ssh.user` and
    /// `ssh.authorizedKeys`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<OsImage>,
    /// Flags by binary, then by name: `{kubelet: {max-pods: 250, node-labels: [a=b, c=d]}}`. A value is text, a
    /// number, a boolean or a list. Every viewer can read them, so put no secret here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "flags_by_binary")]
    pub extra_flags: BTreeMap<Program, ProgramFlags>,
    /// KubeletConfiguration fields for all nodes, such as `{maxPods: 250}`.
    #[serde(skip_serializing_if = "Fields::is_empty")]
    #[schemars(schema_with = "open_fields")]
    pub kubelet: Fields,
    /// How kube-proxy forwards Services. `none` leaves it out, for a CNI plugin that replaces it. Default: `iptables`.
    #[serde(skip_serializing_if = "is_default")]
    pub kube_proxy: ProxyMode,
    /// What the API servers log. Default: who changed what, without the objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
    /// An OpenID Connect provider whose tokens the API servers accept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oidc: Option<Oidc>,
    /// Files for the hosts, which get them before anything starts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileSpec>,
    /// More names and addresses for the API servers' certificates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extra_sans: Vec<String>,
    /// A URL that containerd tries before any registry (before containerd 1.7, only docker.io and registry.k8s.io).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registry_mirror: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProxyMode {
    #[default]
    Iptables,
    Nftables,
    None,
}

/// Part of another program's configuration, as that program spells it.
pub type Fields = serde_json::Map<String, serde_json::Value>;

pub fn open_fields(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-quorate-only": true})
}

fn flags_by_binary(_: &mut SchemaGenerator) -> Schema {
    use Program::{Etcd, KubeApiserver, KubeControllerManager, KubeProxy, KubeScheduler, Kubelet};
    json_schema!({
        "type": "object",
        "propertyNames": {"enum": [Etcd, KubeApiserver, KubeControllerManager, KubeScheduler, Kubelet, KubeProxy]},
        "additionalProperties": {"type": "object", "x-quorate-only": true},
    })
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Endpoint {
    /// A free address on the control planes' subnet, which keepalived holds. Give this or `balancer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub virtual_address: Option<IpAddr>,
    /// The name or address of your own load balancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balancer: Option<String>,
    /// The API's port at that address. Default: 6443.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// The VRRP router id. Default: the virtual address's last byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub router_id: Option<u8>,
}

impl Endpoint {
    pub fn host(&self) -> String {
        self.virtual_address.map_or_else(|| self.balancer.clone().unwrap_or_default(), |ip| ip.to_string())
    }

    pub fn port(&self) -> u16 {
        self.port.unwrap_or(API_PORT)
    }
}

/// As a URL.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host().parse() {
            Ok(address) => write!(f, "https://{}", SocketAddr::new(address, self.port())),
            Err(_) => write!(f, "https://{}:{}", self.host(), self.port()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Network {
    /// A CIDR of /8 to /24, or /48 to /64 for IPv6. Default: `10.244.0.0/16` or `fd00:10:244::/56`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub pod_range: Option<IpNet>,
    /// A CIDR of /12 to /27, or /108 to /123 for IPv6. Default: `10.96.0.0/12` or `fd00:10:96::/112`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub service_range: Option<IpNet>,
    /// With `none`, you install a CNI plugin yourself. Default: `bridge`.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_network: PodNetwork,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PodNetwork {
    #[default]
    Bridge,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SshDefaults {
    /// The user to log in as. Default: from ssh_config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The SSH port. Default: from ssh_config.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Public keys for the hosts that Metal3 installs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub authorized_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OsImage {
    /// An http, https or oci URL.
    pub url: String,
    /// The checksum or its URL. It is required, except that an `oci://` image must have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<String>,
    /// As in a BareMetalHost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["md5", "sha256", "sha512", "auto"], "x-quorate-only" = true))]
    pub checksum_type: Option<String>,
    /// As in a BareMetalHost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["raw", "qcow2", "vdi", "vmdk"], "x-quorate-only" = true))]
    pub format: Option<String>,
}

/// A cluster's addresses, with the defaults filled in. They are fixed when it is founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    pub endpoint: Option<Endpoint>,
    pub pods: IpNet,
    pub services: IpNet,
    pub pod_network: PodNetwork,
}

impl Setup {
    /// Kubernetes reads an underscore in a flag's name as a dash.
    fn flag_entry(&self, program: Program, flag: &str) -> Option<(&String, &FlagValue)> {
        self.extra_flags.get(&program)?.iter().rfind(|(written, _)| written.replace('_', "-") == flag)
    }

    pub fn flag(&self, program: Program, flag: &str) -> Option<&FlagValue> {
        self.flag_entry(program, flag).map(|(_, value)| value)
    }

    /// Where a flag stands in the spec, or would.
    pub fn flag_field(&self, program: Program, flag: &str) -> String {
        let written = self.flag_entry(program, flag).map_or(flag, |(written, _)| written);
        format!("extraFlags.{program}.{written}")
    }

    /// The default ranges are of the same family as `host`.
    pub fn layout(&self, host: IpAddr) -> Layout {
        let v4 = |second, length| Ipv4Net::new_assert(Ipv4Addr::new(10, second, 0, 0), length).into();
        let v6 = |third, length| {
            Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, third, 0, 0, 0, 0, 0), length).into()
        };
        let (pods, services) =
            if host.is_ipv4() { (v4(244, 16), v4(96, 12)) } else { (v6(0x244, 56), v6(0x96, 112)) };
        Layout {
            endpoint: self.endpoint.clone(),
            pods: self.network.pod_range.unwrap_or(pods).trunc(),
            services: self.network.service_range.unwrap_or(services).trunc(),
            pod_network: self.network.pod_network,
        }
    }
}

impl Layout {
    pub fn virtual_address(&self) -> Option<IpAddr> {
        self.endpoint.as_ref()?.virtual_address
    }

    /// The port that HAProxy listens on, if the control planes run it.
    pub fn virtual_port(&self) -> Option<u16> {
        self.virtual_address().and(self.endpoint.as_ref()).map(Endpoint::port)
    }

    /// The address of the `kubernetes` Service.
    pub fn api_service(&self) -> IpAddr {
        self.service(1)
    }

    pub fn dns_service(&self) -> IpAddr {
        self.service(10)
    }

    fn service(&self, offset: u8) -> IpAddr {
        match self.services.network() {
            IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() | u32::from(offset)).into(),
            IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() | u128::from(offset)).into(),
        }
    }

    /// What runs on a node, in the order it starts.
    pub fn node_services(&self, setup: &Setup) -> Vec<Program> {
        let proxy = (setup.kube_proxy != ProxyMode::None).then_some(Program::KubeProxy);
        let routes = (self.pod_network == PodNetwork::Bridge).then_some(Program::PodRoutes);
        [Program::Kubelet].into_iter().chain(proxy).chain(routes).collect()
    }

    /// What runs on each voter to keep up the endpoint.
    pub fn balancers(&self) -> &'static [Program] {
        if self.virtual_address().is_some() { &[Program::Haproxy, Program::Keepalived] } else { &[] }
    }
}

pub fn overlap(a: IpNet, b: IpNet) -> bool {
    a.contains(&b) || b.contains(&a)
}
