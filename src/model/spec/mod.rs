//! What an operator asks a cluster to be. Users read the comments on these fields: see `spec::schema`.

pub mod api_server;
pub mod files;
pub mod flag_value;
mod group;
pub mod marks;
pub mod selector;
pub mod service_settings;
pub mod setup;
pub mod window;

use std::collections::BTreeMap;
use std::fmt;

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::group::{Group, Pool, Role};
use self::marks::{Marks, Taint};
use self::selector::Selector;
use self::setup::Setup;
use self::setup::{Fields, open_fields};
use self::window::Window;
use super::backup::{BackupName, BackupSpec};
use super::components::set::SetSpec;
use super::components::spec::{ComponentSpec, Source, WrittenComponent};
use super::host::POOL_LABEL;
use super::host::hardware::Needs;
use super::ids::Digest;
use super::plan::rollout::LARGEST_BATCH;
use super::program::{Product, Program, Version};

/// A Kubernetes cluster on bare-metal hosts. An edit does nothing until a plan for it is approved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSpec {
    /// The hosts that the cluster needs.
    pub roles: Roles,
    /// A network data id or a CIDR that picks each host's address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_network: Option<String>,
    /// How many different people must approve a plan. Default: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_APPROVALS))]
    pub approvals: Option<usize>,
    /// Changing a version upgrades the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versions: Option<Versions>,
    /// Hosts that the cluster must not use. One that it has claimed is released.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
    /// Nothing is scheduled until this many hosts could be claimed and are not known to be off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub minimum_hosts: Option<usize>,
    /// Propose to refill the slot of a host that Metal3 reports as off. Default: `false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dynamic_roles: bool,
    /// How long a host must be unresponsive before a refill or replacement is proposed. Default: `5m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_period: Option<String>,
    /// When approved patches, reboots, rollouts and drains may start. Repairs do not wait. Default: at any time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance_window: Option<Window>,
    /// When and where etcd is backed up.
    #[serde(default, skip_serializing_if = "BackupSpec::is_default")]
    pub backups: Box<BackupSpec>,
    /// The name of a backup to found the cluster from. It is never a path: `--backups` names the store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore_from: Option<BackupName>,
    /// Add-ons to install in the cluster. Default: cluster DNS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<WrittenComponent>")]
    pub components: Vec<ComponentSpec>,
    #[serde(flatten)]
    pub setup: Box<Setup>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Roles {
    /// The hosts that run etcd and the API server.
    #[schemars(transform = for_control_planes)]
    pub control_plane: RoleSpec,
    /// The hosts that run only workloads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(transform = for_workers)]
    pub worker: Option<RoleSpec>,
    /// Further workers, by the name of their pool. Each pool has the same fields as `worker`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = for_pools)]
    pub pools: BTreeMap<String, RoleSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RoleSpec {
    /// How many workers serve. `all` takes every matching host that no other slot takes, and needs a selector.
    /// Default: 0.
    #[schemars(with = "usize", extend("type" = ["integer", "string"]))]
    pub active: Count,
    /// Hosts kept in reserve, with everything installed and nothing running. Default: 0.
    pub standby: usize,
    /// A Kubernetes label selector. Claiming Metal3 hosts without one gets a warning. Default: every host.
    #[serde(skip_serializing_if = "Selector::is_empty")]
    pub selector: Selector,
    /// The label key that names a failure domain. Default: each host is its own domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_by: Option<String>,
    /// The most active hosts in one failure domain. Default: 1 for control planes, no limit for workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub max_per_domain: Option<usize>,
    /// The hardware that a host must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Needs>,
    /// Hosts pinned to this role, whatever the selector says. They fill active slots first, and are never
    /// moved or released automatically.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// Whether control planes take workloads. If not, they are tainted. Default: `true` if there are no workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedulable: Option<bool>,
    /// How many workers a rollout takes at once. Default: a tenth of the workers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = LARGEST_BATCH))]
    pub max_unavailable: Option<usize>,
    /// Labels for the Nodes. Changing them restarts nothing.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_labels: BTreeMap<String, String>,
    /// Taints for the Nodes. Changing them restarts nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// KubeletConfiguration fields for these nodes. They are merged over the `kubelet` at the top of the spec.
    #[serde(skip_serializing_if = "Fields::is_empty")]
    #[schemars(schema_with = "open_fields")]
    pub kubelet: Fields,
}

fn for_control_planes(role: &mut Schema) {
    let description = "How many control planes serve. An even number gets a warning.";
    let active = json!({"type": "integer", "minimum": 1, "maximum": MOST_VOTERS, "description": description});
    role.ensure_object()["properties"]["active"] = active;
    role.insert("required".into(), json!(["active"]));
    remove_field(role, "maxUnavailable");
}

fn for_workers(role: &mut Schema) {
    remove_field(role, "schedulable");
}

fn for_pools(pools: &mut Schema) {
    if let Ok(pool) = (&mut pools.ensure_object()["additionalProperties"]).try_into() {
        for_workers(pool);
    }
}

fn remove_field(role: &mut Schema, name: &str) {
    if let Some(fields) = role.ensure_object()["properties"].as_object_mut() {
        fields.remove(name);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Count {
    /// Every matching host that no other slot takes.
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Versions {
    /// An exact version, such as `1.36.5`. Default: a maintained release, on real hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Version>,
    /// An exact version of etcd. Default: a maintained release, on real hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd: Option<Version>,
    /// Lets real hosts run an etcd below the production minimum (3.4.22, 3.5.6). Default: `false`.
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

impl ClusterSpec {
    pub fn group(&self, group: &Group) -> Option<&RoleSpec> {
        match (group.role, &group.pool) {
            (Role::ControlPlane, _) => Some(&self.roles.control_plane),
            (Role::Worker, None) => self.roles.worker.as_ref(),
            (Role::Worker, Some(pool)) => self.roles.pools.get(&**pool),
        }
    }

    /// Adds the group if the spec lacks it.
    pub fn group_mut(&mut self, group: &Group) -> &mut RoleSpec {
        match (group.role, &group.pool) {
            (Role::ControlPlane, _) => &mut self.roles.control_plane,
            (Role::Worker, None) => self.roles.worker.get_or_insert_default(),
            (Role::Worker, Some(pool)) => self.roles.pools.entry(pool.to_string()).or_default(),
        }
    }

    /// In their order.
    pub fn groups(&self) -> impl Iterator<Item = (Group, &RoleSpec)> {
        let Roles { control_plane, worker, pools } = &self.roles;
        let workers = worker.iter().map(|wanted| (Group::WORKER, wanted));
        let pools = pools.iter().map(|(name, wanted)| (Group::of_pool(name), wanted));
        [(Group::CONTROL_PLANE, control_plane)].into_iter().chain(workers).chain(pools)
    }

    /// Those that ask for at least one host.
    pub fn wanted_groups(&self) -> impl Iterator<Item = (Group, &RoleSpec)> {
        self.groups().filter(|(_, wanted)| wanted.active != Count::Exactly(0) || wanted.standby > 0)
    }

    /// The label that names a group's failure domains.
    pub fn spread_by(&self, group: &Group) -> Option<&str> {
        self.group(group)?.spread_by.as_deref()
    }

    /// What a group's Nodes get.
    pub fn marks(&self, group: &Group) -> Marks {
        let Some(wanted) = self.group(group) else { return Marks::default() };
        let mut labels = wanted.node_labels.clone();
        labels.extend(group.pool.as_ref().map(|pool| (POOL_LABEL.to_owned(), pool.to_string())));
        Marks { labels, taints: wanted.taints.iter().cloned().collect() }
    }

    pub fn control_planes_take_workloads(&self) -> bool {
        let serves = |(group, wanted): (Group, &RoleSpec)| {
            group.role == Role::Worker && wanted.active != Count::Exactly(0)
        };
        self.roles.control_plane.schedulable.unwrap_or_else(|| !self.groups().any(serves))
    }

    /// Whether a rollout may be needed to get from `other` to this.
    pub fn retunes(&self, other: &Self) -> bool {
        let versions = |spec: &Self| Product::ALL.map(|product| spec.versions?.of(product));
        versions(self) != versions(other)
            || self.setup.extra_flags != other.setup.extra_flags
            || self.setup.files != other.setup.files
            || Program::SERVICES
                .into_iter()
                .any(|it| self.settings_before(other, it) != other.settings_of(it))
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

    /// How many slots must be filled. `all` requires none.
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
/// Also the limit of any number in a spec whose schema gives no maximum.
pub const MOST_HOSTS: u64 = 100_000;
pub const MOST_POOLS: usize = 32;
pub const MOST_APPROVALS: u64 = 10;
