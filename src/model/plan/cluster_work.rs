//! What a plan does to bring a cluster's hosts to its spec.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::build::{Build, HostWork, Provisioning, Teardown};
use super::options::PlanOptions;
use super::restore::Restore;
use super::rollout::Rollout;
use super::{ClusterSubject, Intent, Placement, Release};
use crate::model::components::work::ComponentWork;
use crate::model::etcd::membership::{LeavingState, MembershipWork};
use crate::model::ids::{HostId, Uid};
use crate::model::program::PinnedBinaries;
use crate::model::runtime::Runtimes;
use crate::model::spec::marks::MarksChange;
use crate::model::spec::{ClusterSpec, Role};

#[derive(Clone, Debug, PartialEq)]
pub struct ClusterWork {
    pub subject: ClusterSubject,
    pub intent: Intent,
    pub options: PlanOptions,
    pub records_spec: bool,
    /// The applied spec, if this plan puts another in its place.
    pub replaces: Option<ClusterSpec>,
    pub placements: Vec<Placement>,
    /// Whether an earlier plan claimed every host, and ended before it recorded that.
    pub concludes_claims: bool,
    pub releases: Vec<Release>,
    /// Whether the cluster was deleted, and waits only for its hosts to be released.
    pub deletes: bool,
    /// Workers that failed preflight. The others do not wait for them.
    pub left_out: BTreeSet<HostId>,
    pub hosts: HostChanges,
    /// The Nodes whose labels or taints are not as the spec says.
    pub marks: BTreeMap<HostId, MarksChange>,
    /// The versions of the Secrets that its files come from, by name.
    pub file_secrets: BTreeMap<String, String>,
    pub components: Option<ComponentWork>,
}

/// A rollout starts from a cluster that is fully built, so no plan does both of these.
#[derive(Clone, Debug, PartialEq)]
pub enum HostChanges {
    /// Builds hosts and takes hosts down. It may have none of either.
    Install {
        build: Option<Box<Build>>,
        teardown: BTreeMap<HostId, Teardown>,
        /// Whether a second plan has a rollout to do after this one.
        rollout_waits: bool,
    },
    Rollout(Rollout),
}

impl ClusterWork {
    pub fn build(&self) -> Option<&Build> {
        match &self.hosts {
            HostChanges::Install { build, .. } => build.as_deref(),
            HostChanges::Rollout(_) => None,
        }
    }

    pub fn teardown(&self) -> &BTreeMap<HostId, Teardown> {
        static NONE: BTreeMap<HostId, Teardown> = BTreeMap::new();
        match &self.hosts {
            HostChanges::Install { teardown, .. } => teardown,
            HostChanges::Rollout(_) => &NONE,
        }
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        match &self.hosts {
            HostChanges::Install { .. } => None,
            HostChanges::Rollout(rollout) => Some(rollout),
        }
    }

    pub fn rollout_waits(&self) -> bool {
        matches!(self.hosts, HostChanges::Install { rollout_waits: true, .. })
    }

    pub fn membership(&self) -> Option<&MembershipWork> {
        self.build()?.membership.as_ref()
    }

    pub fn restore(&self) -> Option<&Restore> {
        self.build()?.restore.as_ref()
    }

    /// The binaries that the plan pins.
    pub fn binaries(&self) -> Option<&PinnedBinaries> {
        self.build().map(|build| &build.programs).or(self.rollout().map(|rollout| &rollout.programs))
    }

    /// Those that it installs. A rollout that is no upgrade installs none.
    pub fn new_binaries(&self) -> Option<&PinnedBinaries> {
        if self.rollout().is_some_and(|rollout| rollout.upgrades.is_empty()) { None } else { self.binaries() }
    }

    /// The binaries of the container runtime that hosts get.
    pub fn runtimes(&self) -> Option<&Runtimes> {
        self.build().map(|build| &build.runtimes).or(self.rollout().map(|rollout| &rollout.runtimes))
    }

    /// The UID and the address of a host that the plan places or restarts.
    pub fn address_of(&self, host: &HostId) -> Option<(&Uid, IpAddr)> {
        if let Some(found) = self.rollout().and_then(|rollout| rollout.address_of(host)) {
            return Some(found);
        }
        let place = self.placements.iter().find(|place| place.host == *host)?;
        Some((&place.host_uid, place.address?))
    }

    /// The hosts that it builds on.
    pub fn built_hosts(&self) -> impl Iterator<Item = (&HostId, &HostWork)> {
        self.build().into_iter().flat_map(|build| &build.hosts)
    }

    /// The hosts that it takes over from the cluster whose backup it restores.
    pub fn taken_over(&self) -> impl Iterator<Item = &HostId> {
        let is_taken = |work: &HostWork| work.clears.is_some() && work.clears != self.subject.uid;
        self.built_hosts().filter(move |(_, work)| is_taken(work)).map(|(host, _)| host)
    }

    /// The nodes whose pods it evicts.
    pub fn drained(&self) -> BTreeSet<HostId> {
        let leaving = self.teardown().iter().filter(|(_, teardown)| teardown.drains).map(|(host, _)| host);
        let reset = self.built_hosts().filter(|(_, work)| work.drains).map(|(host, _)| host);
        let upgraded = self.rollout().into_iter().flat_map(|rollout| rollout.hosts_that(|work| work.drains));
        leaving.chain(reset).chain(upgraded).cloned().collect()
    }

    /// Whether it claims, releases or works on any host.
    pub fn changes_hosts(&self) -> bool {
        self.works_on_hosts()
            || !self.releases.is_empty()
            || !self.marks.is_empty()
            || self.placements.iter().any(|place| !place.held || place.reassigned)
    }

    pub fn works_on_hosts(&self) -> bool {
        self.build().is_some() || self.rollout().is_some() || !self.teardown().is_empty()
    }

    /// Whether it stops an etcd for good, or takes one back to an earlier state.
    pub fn discards_etcd_data(&self) -> bool {
        self.intent.destroys() || self.intent.restores() || self.taken_over().next().is_some()
    }

    /// The members that it removes because they do not serve.
    pub fn given_up(&self) -> impl Iterator<Item = &HostId> {
        let removals = self.membership().into_iter().flat_map(MembershipWork::removals);
        removals.filter(|removal| removal.state != LeavingState::Healthy).map(|removal| &removal.host)
    }

    /// Whether it replaces members that are down, and no other host.
    pub fn replaces_only_dead_members(&self) -> bool {
        let Some(work) = self.membership() else { return false };
        let is_dead = |name: &String| {
            // An earlier plan may have removed it from etcd already.
            let was_removed = |release: &Release| {
                (&release.host.name, release.role, release.standby) == (name, Role::ControlPlane, false)
                    && self.teardown().get(&release.host).is_some_and(|teardown| teardown.down)
            };
            self.given_up().any(|host| host.name == *name) || self.releases.iter().any(was_removed)
        };
        self.intent == Intent::Replace
            && self.options.replaced.iter().all(is_dead)
            && work.removals().all(|removal| removal.state != LeavingState::Healthy)
    }

    /// The hosts whose operating system Metal3 would overwrite, or take away.
    pub fn wiped_hosts(&self) -> impl Iterator<Item = &HostId> {
        let installed = self.built_hosts().filter(|(_, work)| work.provisioning == Some(Provisioning::Start));
        let removed = self.teardown().iter().filter(|(_, teardown)| teardown.deprovisions);
        installed.map(|(host, _)| host).chain(removed.map(|(host, _)| host))
    }

    /// What a change of flags gives up, in words.
    pub fn forfeits(&self) -> &[String] {
        self.rollout().map_or(&[], |rollout| &rollout.forfeits)
    }
}
