//! What a real host's operating system is like, and what must be fixed on it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::firewall::Firewall;
use super::hardware::{Hardware, architecture, installed_memory};
use super::ssh::HostKey;
use crate::model::ids::Digest;
use crate::model::program::{Program, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct System {
    pub host_key: Option<HostKey>,
    /// As `uname -m` says.
    pub machine: String,
    pub os: Os,
    pub hostname: String,
    pub machine_id: String,
    pub has_systemd: bool,
    /// With no link anywhere in the path.
    pub bash: Option<String>,
    pub packages: BTreeSet<Package>,
    /// Seconds that its clock is ahead of this machine's.
    pub clock_offset: i64,
    /// Now, or after a reboot.
    pub swap_is_on: bool,
    /// Whether these are in force now and will be after a reboot.
    pub has_modules: bool,
    pub has_sysctls: bool,
    pub runtime: Runtime,
    /// The names of the files in `/etc/cni/net.d`.
    pub cni_configs: BTreeSet<String>,
    /// `None` if none that Quorate knows is active.
    pub firewall: Option<Firewall>,
    /// `None` if SELinux is off. Otherwise, whether it lets the balancers use their ports.
    pub selinux_allows_balancers: Option<bool>,
    /// Whether needrestart and unattended-upgrades have yet to be told to leave Quorate's services alone.
    pub restarts_unattended: bool,
    /// The lines that matter of `/etc/resolv.conf`, and of the files that a local resolver keeps its own in.
    pub resolv_confs: BTreeMap<String, Vec<String>>,
    /// The services that systemd calls active although they do not work.
    pub troubles: BTreeMap<Program, ServiceFault>,
    /// Whether a kubelet of someone else's is installed or running.
    pub has_other_kubelet: bool,
    /// The least free space in the directories that Quorate writes to.
    pub free_bytes: u64,
    /// What the kernel has left for use, which is less than is installed.
    pub memory_bytes: u64,
    pub cpus: u64,
    /// The size of the largest disk that is not removable.
    pub disk_bytes: u64,
    /// The mean time of a small synced write where etcd's data goes, if it was measured.
    pub fsync_micros: Option<u64>,
    /// By interface, each with the length of its subnet.
    pub addresses: Vec<(String, IpNet)>,
}

impl System {
    pub fn hardware(&self) -> Hardware {
        let known = |amount: u64| (amount > 0).then_some(amount);
        let is_name = (1..=32).contains(&self.machine.len())
            && self.machine.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Hardware {
            cpus: known(self.cpus),
            memory: known(self.memory_bytes).map(installed_memory),
            disk: known(self.disk_bytes),
            architecture: is_name.then(|| architecture(&self.machine).to_owned()),
            is_self_reported: true,
        }
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.iter().any(|(_, own)| own.addr() == address)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Os {
    /// As it calls itself.
    pub name: String,
    /// `None` for one whose packages Quorate cannot install.
    pub family: Option<Family>,
    /// As `uname -r` says.
    pub kernel: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    Debian,
    Rhel,
}

/// containerd, as the host has it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runtime {
    /// `None` if it is not installed, or does not say.
    pub version: Option<Version>,
    /// What the package manager would install.
    pub offered: Option<Version>,
    pub serves_docker: bool,
    pub has_unified_cgroups: bool,
    /// Its configuration in the order that it is read. The first file may be absent, and is then empty.
    pub files: Vec<ConfigFile>,
    /// Whether Quorate has ever set it up.
    pub is_prepared: bool,
    /// Whether it has stopped since.
    pub is_stopped: bool,
    /// The digest of what it was then given, beside the edits to those files.
    pub settings: Option<Digest>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct ConfigFile {
    pub path: String,
    pub bytes: Vec<u8>,
}

/// It may hold a registry's password.
impl fmt::Debug for ConfigFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServiceFault {
    /// How often in the last five minutes, and the line of its log that says why.
    Restarts { times: u32, cause: String },
    /// keepalived's own words.
    DisabledCheck(String),
}

/// What comes from the distribution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Package {
    Containerd,
    CniPlugins,
    Iptables,
    Haproxy,
    Keepalived,
    ContainerSelinux,
    /// Whatever has `br_netfilter`.
    KernelModules,
    /// The kubelet learns of a shutdown through it.
    Dbus,
    /// For upstream's archives. A minimal RHEL has none.
    Tar,
    /// For kube-proxy in that mode.
    Nftables,
}

impl Package {
    pub const ALL: [Self; 10] = [
        Self::Containerd,
        Self::CniPlugins,
        Self::Iptables,
        Self::Haproxy,
        Self::Keepalived,
        Self::ContainerSelinux,
        Self::KernelModules,
        Self::Dbus,
        Self::Tar,
        Self::Nftables,
    ];
}

/// Its usual name.
impl fmt::Display for Package {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Containerd => "containerd",
            Self::CniPlugins => "containernetworking-plugins",
            Self::Iptables => "iptables",
            Self::Haproxy => "haproxy",
            Self::Keepalived => "keepalived",
            Self::ContainerSelinux => "container-selinux",
            Self::Dbus => "dbus",
            Self::Tar => "tar",
            Self::Nftables => "nftables",
            Self::KernelModules => "kernel-modules-extra",
        })
    }
}

/// Something that a host needs before it can be a node, in the order that they are done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostPrep {
    #[serde(rename = "needrestart")]
    Unattended,
    Packages,
    Selinux,
    Firewall,
    Ports,
    UpstreamRuntime,
    Images,
    Swap,
    Modules,
    Sysctls,
    CniConfigs,
    Runtime,
}

impl HostPrep {
    /// What etcd and the API server wait for.
    pub const FIRST: [Self; 5] =
        [Self::Unattended, Self::Packages, Self::Selinux, Self::Firewall, Self::Ports];
    /// What takes an upload.
    pub const UPLOADS: [Self; 2] = [Self::UpstreamRuntime, Self::Images];
    /// What only the kubelet needs.
    pub const LAST: [Self; 5] = [Self::Swap, Self::Modules, Self::Sysctls, Self::CniConfigs, Self::Runtime];

    /// Whether a host that is in service gets it in a rollout, a batch at a time.
    pub fn is_rolled(self) -> bool {
        matches!(self, Self::Unattended | Self::Selinux | Self::Firewall | Self::Runtime)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unattended => "needrestart",
            Self::Packages => "packages",
            Self::Selinux => "selinux",
            Self::Firewall => "firewall",
            Self::Ports => "ports",
            Self::UpstreamRuntime => "install-containerd",
            Self::Images => "images",
            Self::Swap => "swap",
            Self::Modules => "modules",
            Self::Sysctls => "sysctls",
            Self::CniConfigs => "cni-configs",
            Self::Runtime => "containerd",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Unattended => "keep unattended upgrades from restarting services",
            Self::Packages => "install packages",
            Self::Selinux => "let HAProxy and keepalived use their ports under SELinux",
            Self::Firewall => "open ports in the firewall",
            Self::Ports => "check that hosts reach each other",
            Self::UpstreamRuntime => "install upstream's container runtime",
            Self::Images => "load images",
            Self::Swap => "turn swap off",
            Self::Modules => "load overlay and br_netfilter",
            Self::Sysctls => "turn on forwarding and bridge filtering",
            Self::CniConfigs => "set an earlier CNI's configuration aside",
            Self::Runtime => "configure and restart containerd",
        }
    }
}
