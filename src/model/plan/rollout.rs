//! The part of a plan that brings running services to the spec, a few hosts at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::build::Preparation;
use crate::model::host::machine::Facts;
use crate::model::host::spec_files::{FileChange, FileTurn};
use crate::model::host::system::HostPrep;
use crate::model::ids::{EtcdClusterId, HostId, Uid};
use crate::model::program::{Architecture, PinnedBinaries, Product, Program, Version};
use crate::model::runtime::Runtimes;
use crate::model::spec::{ClusterSpec, Group, Pool, Role};
use crate::model::text::list;

/// No more steps than this run side by side.
pub const LARGEST_BATCH: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub cluster_id: EtcdClusterId,
    /// As the plan leaves them.
    pub programs: PinnedBinaries,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub runtimes: Runtimes,
    pub upgrades: Vec<Upgrade>,
    pub voters: usize,
    #[serde(flatten)]
    pub sizes: BatchSizes,
    /// The hosts that need work.
    pub hosts: BTreeMap<HostId, HostRollout>,
    /// The data and credentials that its flags give up, in words. They take a confirmation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forfeits: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upgrade {
    pub product: Product,
    /// The oldest that is pinned or running.
    pub from: Version,
    pub to: Version,
}

/// A host that a cluster runs on, and where it is reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostTarget {
    pub host_uid: Uid,
    pub address: IpAddr,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    pub domain: String,
}

impl HostTarget {
    pub fn group(&self) -> Group {
        Group { role: self.role, pool: self.pool.clone() }
    }
}

/// The most hosts of each group that are out at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BatchSizes {
    #[serde(rename = "batch")]
    pub workers: usize,
    #[serde(default, rename = "poolBatches", skip_serializing_if = "BTreeMap::is_empty")]
    pub pools: BTreeMap<Pool, usize>,
}

impl BatchSizes {
    /// A tenth of each group's `active` hosts, rounded up, unless the spec says how many.
    pub fn of(spec: &ClusterSpec, active: impl Iterator<Item = Group>) -> Self {
        let mut counts = BTreeMap::<Group, usize>::new();
        for group in active {
            *counts.entry(group).or_default() += 1;
        }
        let size = |group: &Group| {
            let tenth = counts.get(group).map_or(1, |count| count.div_ceil(10));
            spec.group(group)
                .and_then(|wanted| wanted.max_unavailable)
                .unwrap_or(tenth)
                .clamp(1, LARGEST_BATCH)
        };
        let pools = spec.groups().filter_map(|(group, _)| Some((group.pool.clone()?, size(&group))));
        Self { workers: size(&Group::WORKER), pools: pools.collect() }
    }

    /// No batch spans two groups or two failure domains.
    pub fn batches<'a>(
        &self,
        hosts: impl Iterator<Item = (&'a HostId, &'a HostTarget)>,
    ) -> Vec<Vec<&'a HostId>> {
        let mut domains = BTreeMap::<_, Vec<&HostId>>::new();
        for (host, target) in hosts {
            domains.entry((target.group(), &target.domain)).or_default().push(host);
        }
        let size = |group: &Group| match (group.role, &group.pool) {
            (Role::ControlPlane, _) => 1,
            (Role::Worker, None) => self.workers.max(1),
            (Role::Worker, Some(pool)) => self.pools.get(pool).map_or(1, |size| 1.max(*size)),
        };
        domains.iter().flat_map(|((group, _), hosts)| hosts.chunks(size(group)).map(<[_]>::to_vec)).collect()
    }
}

/// What is done on one host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostRollout {
    #[serde(flatten)]
    pub target: HostTarget,
    pub architecture: Architecture,
    /// The new binaries that it must have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stages: BTreeSet<Program>,
    /// Whether its etcd is down, and so goes first.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub down: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub drains: bool,
    /// Whether its API server is restarted after all nodes, to verify their kubelets from then on.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub verifies: bool,
    pub causes: BTreeMap<Program, Vec<Cause>>,
    /// The spec's files that differ.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileChange>,
    #[serde(flatten)]
    pub preparation: Preparation,
}

/// Why a rollout restarts a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "kebab-case")]
pub enum Cause {
    /// The service runs another binary than the pinned one.
    Version { from: Option<Version>, to: Version },
    /// Its systemd unit differs. `diff` has the lines that go and those that come, with secrets masked.
    Unit { path: String, diff: Vec<String> },
    /// One of its configuration files differs.
    File { path: String, diff: Vec<String> },
    /// One of the spec's files that restarts it differs. The path is absolute.
    SpecFile { path: String },
    /// The spec leaves the service out, so it is removed.
    Unwanted,
    /// A systemd drop-in overrides the unit.
    DropIn { path: String },
    /// A key, a certificate or a kubeconfig is not as it was issued.
    Credential { path: String },
    /// The names in the API server's certificate.
    Names { added: Vec<String>, removed: Vec<String> },
    /// `until` is when the present certificates expire, and tells one renewal from the next.
    Renewal { until: Option<Timestamp> },
    /// An earlier rollout changed it, and never saw it healthy.
    Unfinished,
}

impl Cause {
    pub fn reissues(&self) -> bool {
        matches!(self, Self::Credential { .. } | Self::Names { .. } | Self::Renewal { .. })
    }

    pub fn diff(&self) -> &[String] {
        match self {
            Self::Unit { diff, .. } | Self::File { diff, .. } => diff,
            _ => &[],
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version { from: Some(from), to } if from != to => write!(f, "{from} → {to}"),
            Self::Version { to, .. } => write!(f, "the pinned binary of {to}"),
            Self::Unit { path, .. } | Self::File { path, .. } => write!(f, "/{path} differs"),
            Self::SpecFile { path } => write!(f, "it restarts for {path}"),
            Self::Unwanted => f.write_str("it is removed, with its rules"),
            Self::DropIn { path } => write!(f, "/{path} overrides its unit"),
            Self::Credential { path } => write!(f, "/{path} has changed since it was issued"),
            Self::Names { added, removed } => {
                let added = added.iter().map(|name| format!("+{name}"));
                let removed = removed.iter().map(|name| format!("-{name}"));
                write!(f, "its certificate's names: {}", list(added.chain(removed)))
            }
            Self::Renewal { .. } => f.write_str("new certificates"),
            Self::Unfinished => f.write_str("an earlier rollout did not finish"),
        }
    }
}

impl HostRollout {
    /// Work that only restarts services.
    pub fn new(
        target: HostTarget,
        architecture: Architecture,
        causes: BTreeMap<Program, Vec<Cause>>,
    ) -> Self {
        let (stages, preparation) = Default::default();
        Self {
            target,
            architecture,
            stages,
            down: false,
            drains: false,
            verifies: false,
            causes,
            files: Vec::new(),
            preparation,
        }
    }

    pub fn causes_of(&self, program: Program) -> &[Cause] {
        self.causes.get(&program).map_or(&[], Vec::as_slice)
    }

    /// etcd reads its certificates again for each connection, so new certificates alone need no restart.
    pub fn restarts(&self, program: Program) -> bool {
        self.causes_of(program).iter().any(|cause| program != Program::Etcd || !cause.reissues())
    }

    pub fn reissues(&self, program: Program) -> bool {
        self.causes_of(program).iter().any(Cause::reissues)
    }

    /// The changes that wait until the node is drained, and so are part of the node's own step.
    pub fn preps_when_drained(&self) -> &'static [HostPrep] {
        let replaces =
            self.preparation.preps.contains(&HostPrep::UpstreamRuntime) && self.restarts(Program::Kubelet);
        // The new binary is checked with the existing settings, so those are also fixed before it is installed.
        if replaces { &[HostPrep::Runtime, HostPrep::UpstreamRuntime, HostPrep::Runtime] } else { &[] }
    }

    pub fn edits_files(&self, turn: FileTurn) -> bool {
        self.files.iter().any(|change| change.turn() == turn)
    }

    pub fn rolls_node(&self) -> bool {
        Program::NODE_SERVICES.into_iter().any(|program| self.restarts(program))
    }
}

impl Rollout {
    pub fn hosts_that(&self, which: impl Fn(&HostRollout) -> bool) -> Vec<&HostId> {
        self.hosts.iter().filter(|(_, work)| which(work)).map(|(host, _)| host).collect()
    }

    /// The UID and the address of a host that it works on.
    pub fn address_of(&self, host: &HostId) -> Option<(&Uid, IpAddr)> {
        self.hosts.get(host).map(|work| (&work.target.host_uid, work.target.address))
    }

    pub fn control_planes(&self) -> Vec<&HostId> {
        self.hosts_that(|work| work.target.role == Role::ControlPlane)
    }

    /// In their order. Those that are down cost nothing, and the rest may need them.
    pub fn members(&self) -> Vec<&HostId> {
        let having = |down| self.hosts_that(|work| work.restarts(Program::Etcd) && work.down == down);
        [having(true), having(false)].concat()
    }

    /// Those whose API server is restarted to verify kubelets.
    pub fn verifiers(&self) -> Vec<&HostId> {
        self.hosts_that(|work| work.verifies)
    }

    pub fn uploads(&self) -> BTreeMap<Architecture, BTreeSet<Program>> {
        let mut uploads = BTreeMap::<_, BTreeSet<_>>::new();
        for work in self.hosts.values() {
            uploads.entry(work.architecture).or_default().extend(&work.stages);
        }
        uploads
    }

    /// Whether this host still lacks a binary that it needs.
    pub fn lacks_builds(&self, work: &HostRollout, facts: &Facts) -> bool {
        let needed = Vec::from_iter(work.stages.iter().copied());
        self.programs.get(&work.architecture).is_some_and(|pins| !facts.has_programs(&needed, pins))
    }

    pub fn backs_up(&self) -> bool {
        !self.upgrades.is_empty() || !self.members().is_empty()
    }

    pub fn restarts_anything(&self) -> bool {
        let restarts = |work: &HostRollout| {
            work.verifies
                || !work.causes.is_empty()
                || work.files.iter().any(|change| !change.restarts.is_empty())
                || work.preparation.preps.contains(&HostPrep::Runtime)
        };
        self.hosts.values().any(restarts)
    }

    /// Whether it restarts the only member.
    pub fn is_disruptive(&self) -> bool {
        self.voters == 1 && !self.members().is_empty()
    }

    /// Control planes one by one, then the workers of one failure domain after another.
    pub fn batches(&self) -> Vec<Vec<&HostId>> {
        let nodes = |role| {
            self.hosts_that(|work| {
                work.target.role == role && (work.rolls_node() || !work.preparation.preps.is_empty())
            })
        };
        let workers =
            self.sizes.batches(nodes(Role::Worker).into_iter().map(|host| (host, &self.hosts[host].target)));
        nodes(Role::ControlPlane).into_iter().map(|host| vec![host]).chain(workers).collect()
    }
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} → {}", self.product, self.from, self.to)
    }
}
