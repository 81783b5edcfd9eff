//! Pure decisions. The same goal and the same observations give the same plan: no I/O, no clock, no randomness.

pub mod backup;
pub mod certs;
pub mod cluster;
pub mod components;
pub mod discovery;
pub mod doctor;
pub mod etcd_maintenance;
#[cfg(test)]
pub mod fixtures;
pub mod import;
pub mod inspection;
pub mod inventory;
pub mod log_set;
pub mod maintenance;
pub mod membership;
pub mod placement;
pub mod power;
pub mod reporting;
pub mod restore;
pub mod rollout;
pub mod staleness;
pub mod state_import;
pub mod steps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::civil::Date;

pub use self::cluster::{Goal, draft, plan};
use self::membership::quorum::Membership;
use crate::interop::deprecated_apis::DeprecatedApi;
use crate::model::backup::Manifest;
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::etcd::founding::{ClusterSecrets, Founding, FoundingMember, Marker};
use crate::model::health::NodeState;
use crate::model::host::installed::Installed;
use crate::model::host::machine::{Contact, Facts, Volume};
use crate::model::host::spec_files::FileSecrets;
use crate::model::host::{Hosts, SecretsByHost};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Content, Inputs, Plan, Work};
use crate::model::program::{Images, PinnedBinaries};
use crate::model::runtime::Runtimes;
use crate::model::spec::ClusterSpec;
use crate::model::spec::setup::Setup;

/// What was observed, at one time, of everything that a plan rests on.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub stored: Option<Cluster>,
    /// Set when the API has no CRD for a SIPCluster, so that only its hosts can be written.
    pub cannot_store: bool,
    pub hosts: Hosts,
    pub secrets: SecretsByHost,
    pub cluster_secrets: ClusterSecrets,
    /// The claimed hosts that have been silent for the grace period.
    pub overdue: BTreeSet<HostId>,
    /// What etcd says, if it is founded and the plan may change it.
    pub etcd: Option<Membership>,
    /// The members that this plan moves, each with its new address.
    pub moved: BTreeMap<HostId, IpAddr>,
    /// The backup to start from, which has been found and looks complete.
    pub backup: Option<Manifest>,
    /// The standbys and free hosts that failed preflight, and why. A repair takes others.
    pub unfit: BTreeMap<HostId, String>,
    /// The addresses of the hosts that are in this machine's lab.
    pub lab_addresses: BTreeMap<HostId, IpAddr>,
    /// The hosts that a build or a teardown would touch.
    pub contacts: BTreeMap<HostId, Contact>,
    /// The binaries that hosts would get, where the founding decision pins none.
    pub programs: PinnedBinaries,
    pub images: Images,
    /// For the hosts that get upstream's container runtime.
    pub runtimes: Runtimes,
    /// The files of each host that was seen, if the plan may include a rollout.
    pub installed: BTreeMap<HostId, Installed>,
    /// Those that the spec's files come from.
    pub file_secrets: FileSecrets,
    /// For each host that was seen, the files that flags name and it does not have.
    pub absent_files: BTreeMap<HostId, BTreeSet<String>>,
    /// The binaries that replace outdated pins.
    pub upgraded: PinnedBinaries,
    /// `None` unless every API server said which are in use.
    pub deprecated_apis: Option<BTreeSet<DeprecatedApi>>,
    /// `None` if the cluster's Nodes were not read.
    pub nodes: Option<Vec<NodeState>>,
    /// The flags that the plan's binaries were found to lack.
    pub unknown_flags: Vec<Blocker>,
    /// Whether etcd has a cluster under the spec's `etcd-prefix` that is older than the one now served.
    pub has_older_objects: bool,
    /// For warnings about the age of a version. Nothing that a digest covers depends on it.
    pub today: Option<Date>,
    /// What could not be read, in words for the plan's warnings.
    pub gaps: Vec<String>,
}

impl Observed {
    fn status(&self) -> Option<&ClusterStatus> {
        self.stored.as_ref().map(|cluster| &cluster.status)
    }

    fn applied_spec(&self) -> Option<&ClusterSpec> {
        self.status()?.applied.as_ref().map(|applied| &applied.spec)
    }

    fn standing_spec(&self) -> Option<&ClusterSpec> {
        self.stored.as_ref()?.standing_spec()
    }

    /// What a build starts services with, if this spec is applied.
    pub fn to_build_with(&self, spec: &ClusterSpec) -> ClusterSpec {
        self.status().map_or_else(|| spec.clone(), |status| status.to_build_with(spec))
    }

    fn proven_setup(&self) -> Option<Setup> {
        self.status()?.proven_setup()
    }

    fn founding(&self) -> Option<&Founding> {
        self.cluster_secrets.founding.as_ref()
    }

    /// The members that the founding decision lists.
    fn members(&self) -> impl Iterator<Item = &FoundingMember> {
        self.founding().into_iter().flat_map(|founding| &founding.members)
    }

    /// `None` for a host that was not contacted, or did not answer.
    fn facts(&self, host: &HostId) -> Option<&Facts> {
        if let Contact::Seen(facts) = self.contacts.get(host)? { Some(facts) } else { None }
    }

    fn marker(&self, host: &HostId) -> Option<&Marker> {
        if let Volume::Marked { marker, .. } = &self.facts(host)?.volume { Some(marker) } else { None }
    }

    /// What keeps a plan from working on a host that is in maintenance.
    fn in_maintenance(&self, host: &HostId) -> Option<Blocker> {
        let (name, noted) = (&host.name, self.status()?.maintenance.get(&host.name)?);
        Some(BlockerKind::InMaintenance.blocks(
            format!("{name} is in maintenance, set {noted}"),
            format!("Run `quorate maintenance end {name}` first"),
        ))
    }

    /// Whether someone has deleted the cluster's resource, which its finalizer keeps.
    pub fn is_deleted(&self) -> bool {
        self.stored.as_ref().is_some_and(|cluster| cluster.deleting)
    }
}

/// A plan that needs no placement.
fn simple_plan(work: Work, approvals_needed: usize, blockers: Vec<Blocker>, warnings: Vec<String>) -> Plan {
    let inputs = Inputs { approvals_needed, work };
    Plan { blockers, ..Plan::stored(Content { steps: steps::derive(&inputs), inputs }, warnings) }
}
