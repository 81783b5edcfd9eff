//! What an operator asks a cluster to be. The `spec` layer checks it on the way in.

pub mod flag_value;
pub mod selector;
pub mod setup;

use std::fmt;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use self::selector::Selector;
use self::setup::Setup;
use super::backup::{BackupName, BackupSpec};
use super::components::set::SetSpec;
use super::components::spec::{ComponentSpec, Source};
use super::host::hardware::Needs;
use super::ids::Digest;
use super::program::{Product, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    pub roles: Roles,
    /// A network data id or a CIDR that picks each host's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_network: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvals: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versions: Option<Versions>,
    /// Hosts that the cluster must not use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// How many live hosts there must be before the first is scheduled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minimum_hosts: Option<usize>,
    /// Whether the engine proposes to refill the places of silent hosts.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dynamic_roles: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<String>,
    #[serde(default, skip_serializing_if = "BackupSpec::is_default")]
    pub backups: Box<BackupSpec>,
    /// The backup that the cluster is founded from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<BackupName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentSpec>,
    #[serde(flatten)]
    pub setup: Box<Setup>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roles {
    pub control_plane: RoleSpec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<RoleSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RoleSpec {
    pub active: Count,
    pub standby: usize,
    #[serde(skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_domain: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Needs>,
    /// Hosts pinned to this role, whatever the selector says.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Whether control planes take workloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedulable: Option<bool>,
    /// How many workers a roll takes at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Count {
    /// Every matching host that no other place takes.
    #[serde(rename = "all")]
    All,
    #[serde(untagged)]
    Exactly(usize),
}

impl Default for Count {
    fn default() -> Self {
        Self::Exactly(0)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Exactly(count) => count.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Versions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Version>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Version>,
    /// Lets real hosts run an etcd under its project's production floor.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_old_etcd: bool,
}

impl Versions {
    pub fn of(self, product: Product) -> Option<Version> {
        match product {
            Product::Kubernetes => self.kubernetes,
            Product::Etcd => self.etcd,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::ControlPlane, Self::Worker];

    /// The role as labels and JSON spell it.
    pub fn label(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::Worker => "worker",
        }
    }

    /// Where the role is set in a spec.
    pub fn field(self) -> &'static str {
        match self {
            Self::ControlPlane => "roles.controlPlane",
            Self::Worker => "roles.worker",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "control plane",
            Self::Worker => "worker",
        })
    }
}

impl ClusterSpec {
    pub fn role(&self, role: Role) -> Option<&RoleSpec> {
        match role {
            Role::ControlPlane => Some(&self.roles.control_plane),
            Role::Worker => self.roles.worker.as_ref(),
        }
    }

    /// The roles that ask for at least one host.
    pub fn wanted_roles(&self) -> impl Iterator<Item = (Role, &RoleSpec)> {
        let given = Role::ALL.into_iter().filter_map(|role| Some((role, self.role(role)?)));
        given.filter(|(_, wanted)| wanted.active != Count::Exactly(0) || wanted.standby > 0)
    }

    pub fn control_planes_take_workloads(&self) -> bool {
        let has_no_workers =
            self.roles.worker.as_ref().is_none_or(|wanted| wanted.active == Count::Exactly(0));
        self.roles.control_plane.schedulable.unwrap_or(has_no_workers)
    }

    /// Whether running programs may have to be rolled to get from `other` to this.
    pub fn retunes(&self, other: &Self) -> bool {
        let versions = |spec: &Self| Product::ALL.map(|product| spec.versions?.of(product));
        versions(self) != versions(other)
            || self.setup.extra_flags != other.setup.extra_flags
            || self.setup.extra_sans != other.setup.extra_sans
            || self.setup.registry_mirror != other.setup.registry_mirror
    }

    pub fn approvals(&self) -> usize {
        self.approvals.unwrap_or(1)
    }

    pub fn grace_period(&self) -> SignedDuration {
        self.grace_period.as_ref().and_then(|text| text.parse().ok()).unwrap_or(SignedDuration::from_mins(5))
    }
}

impl RoleSpec {
    /// The most active hosts of this role that one failure domain may hold.
    pub fn cap(&self, role: Role) -> usize {
        self.max_per_domain.unwrap_or(match role {
            Role::ControlPlane => 1,
            Role::Worker => usize::MAX,
        })
    }

    /// How many places must be filled. `all` insists on none.
    pub fn count(&self, standby: bool) -> usize {
        match self.active {
            _ if standby => self.standby,
            Count::Exactly(count) => count,
            Count::All => 0,
        }
    }
}

/// What a SIPCluster has beyond the roles, which become a [`ClusterSpec`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sip {
    /// The network ids that its services name. A host needs an address on each.
    pub networks: Vec<String>,
    /// Its own spec, to be stored when it came from a file.
    pub spec: serde_json::Value,
    /// The checksum of that spec as it was written. The API server prunes what it stores, so the two may differ.
    pub written_as: Option<Digest>,
}

/// A cluster as a file gives it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub spec: ClusterSpec,
    pub sip: Option<Sip>,
    /// Set for a QuorateComponents or a Karmada, which has no other spec.
    pub set: Option<SetSpec>,
    /// The files and charts that are yet to be read.
    pub sources: Vec<Source>,
}

pub const MOST_VOTERS: u64 = 7;

pub const MOST_HOSTS: u64 = 100_000;

pub const MOST_APPROVALS: u64 = 10;
