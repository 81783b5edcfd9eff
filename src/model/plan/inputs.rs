//! What a plan rests on, and what follows from that: how risky it is, and who may approve it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::build::{Build, Provisioning, Teardown};
use super::catch_up::CatchUp;
use super::options::PlanOptions;
use super::restore::Restore;
use super::rollout::Rollout;
use super::{ClusterSubject, Intent, Placement, Release};
use crate::model::backup::BackupRequest;
use crate::model::components::set::{SetSpec, set_name};
use crate::model::components::spec::payloads;
use crate::model::components::work::{ComponentWork, SetWork};
use crate::model::etcd::membership::{EtcdMaintenance, LeavingState, MembershipWork};
use crate::model::host::power::PowerWork;
use crate::model::ids::{ClusterId, Digest, HostId, Uid};
use crate::model::log_set::LogSetWork;
use crate::model::runtime::Runtimes;
use crate::model::spec::{ClusterSpec, Role};

/// Everything that the steps are derived from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inputs {
    pub intent: Intent,
    pub subject: ClusterSubject,
    #[serde(default, rename = "wishes", skip_serializing_if = "PlanOptions::is_empty")]
    pub options: PlanOptions,
    pub approvals_needed: usize,
    pub records_spec: bool,
    /// The applied spec, if this plan puts another in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<ClusterSpec>,
    pub placements: Vec<Placement>,
    /// Whether an earlier plan claimed every host, and ended before it recorded that.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub concludes_claims: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub releases: Vec<Release>,
    /// Whether the cluster was deleted, and waits only for its hosts to be released.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub deletes: bool,
    pub build: Option<Build>,
    /// Workers that failed preflight. The others do not wait for them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_out: BTreeSet<HostId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub teardown: BTreeMap<HostId, Teardown>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupRequest>,
    /// Set when the subject is a LogSet, and then all that the plan does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_set: Option<LogSetWork>,
    /// Set when the plan switches a host, which is then all that it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<PowerWork>,
    /// Set when the plan defragments or repairs, which is then all that it does.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "upkeep")]
    pub etcd_maintenance: Option<EtcdMaintenance>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub components: Option<ComponentWork>,
    /// Never set together with `build` or `teardown`.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "roll")]
    pub rollout: Option<Rollout>,
    /// Whether there is a roll to do once this plan has built and taken down what it must.
    #[serde(default, skip_serializing_if = "Not::not", rename = "rollWaits")]
    pub rollout_waits: bool,
    /// Set when the stored state is older than the hosts, and then all that the plan does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catch_up: Option<CatchUp>,
}

impl Inputs {
    /// The builds of the container runtime that hosts get.
    pub fn runtimes(&self) -> Option<&Runtimes> {
        self.build
            .as_ref()
            .map(|build| &build.runtimes)
            .or(self.rollout.as_ref().map(|rollout| &rollout.runtimes))
    }

    /// For a plan that has no spec and places no host, and only waits its turn in `queue`.
    pub fn queued(intent: Intent, queue: ClusterId, uid: Option<Uid>) -> Self {
        let spec = ClusterSpec::default();
        Self {
            intent,
            subject: ClusterSubject { cluster: queue, uid, spec, from_file: false, generation: 0, sip: None },
            options: PlanOptions::default(),
            approvals_needed: 1,
            records_spec: false,
            replaces: None,
            placements: Vec::new(),
            concludes_claims: false,
            releases: Vec::new(),
            deletes: false,
            build: None,
            left_out: BTreeSet::new(),
            teardown: BTreeMap::new(),
            backup: None,
            log_set: None,
            power: None,
            etcd_maintenance: None,
            components: None,
            rollout: None,
            rollout_waits: false,
            catch_up: None,
        }
    }

    pub fn set(&self) -> Option<&SetWork> {
        self.components.as_ref()?.set.as_ref()
    }

    /// As people know it, which for a set is not its queue's name.
    pub fn subject_name(&self) -> &str {
        set_name(&self.subject.cluster).unwrap_or(&self.subject.cluster.name)
    }

    /// The rendered objects that its spec names.
    pub fn payloads(&self) -> Vec<Digest> {
        self.set().map_or_else(|| payloads(&self.subject.spec.components), |set| set.spec.payloads())
    }

    /// Those that no spec names once it has run.
    pub fn spent_payloads(&self) -> Vec<Digest> {
        let of_set = self.set().and_then(|set| set.applied.as_ref()).map(SetSpec::payloads);
        let before =
            of_set.or(self.replaces.as_ref().map(|spec| payloads(&spec.components))).unwrap_or_default();
        let now = self.payloads();
        if self.deletes {
            [before, now].concat()
        } else {
            before.into_iter().filter(|sum| !now.contains(sum)).collect()
        }
    }

    /// The UID and the address of a host that the plan places or rolls.
    pub fn whereabouts(&self, host: &HostId) -> Option<(&Uid, IpAddr)> {
        if let Some(work) = self.rollout.as_ref().and_then(|rollout| rollout.hosts.get(host)) {
            return Some((&work.target.host_uid, work.target.address));
        }
        let place = self.placements.iter().find(|place| place.host == *host)?;
        Some((&place.host_uid, place.address?))
    }

    pub fn membership(&self) -> Option<&MembershipWork> {
        self.build.as_ref()?.membership.as_ref()
    }

    pub fn restore(&self) -> Option<&Restore> {
        self.build.as_ref()?.restore.as_ref()
    }

    /// The hosts that it takes from the cluster that a backup is of.
    pub fn taken_over(&self) -> impl Iterator<Item = &HostId> {
        let built = self.build.iter().flat_map(|build| &build.hosts);
        built
            .filter(|(_, work)| work.clears.is_some() && work.clears != self.subject.uid)
            .map(|(host, _)| host)
    }

    /// The nodes whose pods it evicts.
    pub fn drained(&self) -> BTreeSet<HostId> {
        let leaving = self.teardown.iter().filter(|(_, teardown)| teardown.drains).map(|(host, _)| host);
        let cleared = self
            .build
            .iter()
            .flat_map(|build| &build.hosts)
            .filter(|(_, work)| work.drains)
            .map(|(host, _)| host);
        let rolled = self.rollout.iter().flat_map(|rollout| rollout.hosts_that(|work| work.drains));
        leaving.chain(cleared).chain(rolled).cloned().collect()
    }

    /// Whether it claims, releases or works on any host.
    pub fn changes_hosts(&self) -> bool {
        self.build.is_some()
            || self.catch_up.is_some()
            || self.rollout.is_some()
            || !self.teardown.is_empty()
            || !self.releases.is_empty()
            || self.placements.iter().any(|place| !place.held || place.reassigned)
    }

    /// Whether it may cost a cluster its quorum or its data.
    pub fn is_disruptive(&self) -> bool {
        self.ends_a_history()
            || self.power.as_ref().is_some_and(|work| work.disruptive)
            || self.rollout.as_ref().is_some_and(Rollout::is_disruptive)
    }

    fn ends_a_history(&self) -> bool {
        self.catch_up.is_none()
            && (self.intent.destroys() || self.intent.restores() || self.taken_over().next().is_some())
    }

    /// The members that it removes because they do not serve.
    pub fn given_up(&self) -> impl Iterator<Item = &HostId> {
        let removals = self.membership().into_iter().flat_map(MembershipWork::removals);
        removals.filter(|removal| removal.state != LeavingState::Healthy).map(|removal| &removal.host)
    }

    /// Whether one person may approve it in an emergency: it ends a NOSPACE alarm, or replaces members that
    /// are down and no other host.
    pub fn is_urgent(&self) -> bool {
        let Some(work) = self.membership().filter(|_| self.intent == Intent::Replace) else {
            return self.intent == Intent::Repair;
        };
        let is_dead = |name: &String| {
            // An earlier plan may have removed it from etcd already.
            let was_removed = |release: &Release| {
                (&release.host.name, release.role, release.standby) == (name, Role::ControlPlane, false)
                    && self.teardown.get(&release.host).is_some_and(|teardown| teardown.down)
            };
            self.given_up().any(|host| host.name == *name) || self.releases.iter().any(was_removed)
        };
        self.options.replaced.iter().all(is_dead)
            && work.removals().all(|removal| removal.state != LeavingState::Healthy)
    }

    /// The hosts whose operating system Metal3 would overwrite, or take away.
    pub fn wiped_hosts(&self) -> impl Iterator<Item = &HostId> {
        let built = self.build.iter().flat_map(|build| &build.hosts);
        let installed = built.filter(|(_, work)| work.provisioning == Some(Provisioning::Start));
        let removed = self.teardown.iter().filter(|(_, teardown)| teardown.deprovisions);
        installed.map(|(host, _)| host).chain(removed.map(|(host, _)| host))
    }

    /// What a change of flags gives up, in words.
    pub fn forfeits(&self) -> &[String] {
        self.rollout.as_ref().map_or(&[], |rollout| &rollout.forfeits)
    }

    /// The name that an approver must give, if the plan destroys data.
    pub fn confirmation(&self) -> Option<&str> {
        let loses_data =
            self.ends_a_history() || self.components.iter().flat_map(ComponentWork::losses).next().is_some();
        (loses_data || !self.forfeits().is_empty() || self.wiped_hosts().next().is_some())
            .then(|| self.subject_name())
    }

    /// Whether the spec has been edited since these were taken. A repair goes by the applied one.
    pub fn is_superseded_in(&self, uid: &Uid, generation: i64) -> bool {
        self.intent.follows_spec()
            && self.subject.uid.as_ref() == Some(uid)
            && self.subject.generation < generation
    }
}
