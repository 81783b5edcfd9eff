//! A stored QuorateCluster.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::backup::{BackupFailure, LastBackup};
use super::certificates::Expiry;
use super::condition::Condition;
use super::health::Health;
use super::host::Host;
use super::ids::{ClusterId, EtcdClusterId, Uid, displayed_as_stored};
use super::lifecycle::{self, Notice};
use super::plan::rollout::HostTarget;
use super::program::{PinnedBinaries, Program, Version, versions};
use super::spec::flag_value::ProgramFlags;
use super::spec::service_settings::ServiceSettings;
use super::spec::setup::Setup;
use super::spec::{ClusterSpec, Group, Sip};

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub id: ClusterId,
    pub uid: Uid,
    pub generation: i64,
    pub deleting: bool,
    /// The spec, or what is wrong with it. Anyone with the right may have edited it.
    pub spec: Result<ClusterSpec, String>,
    /// Set for a SIPCluster.
    pub sip: Option<Sip>,
    pub status: ClusterStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterStatus {
    pub phase: ClusterPhase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<Applied>,
    /// The binaries that the cluster runs.
    #[serde(skip_serializing_if = "PinnedBinaries::is_empty")]
    pub programs: PinnedBinaries,
    /// Set from when a spec with other versions, flags, names or hosts is applied until every host follows it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rolling: bool,
    /// The previous `extraFlags` of each service whose new ones no host has run yet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub proven_flags: BTreeMap<Program, ProgramFlags>,
    /// The same for the rest of its settings, and for its files.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub proven_settings: BTreeMap<Program, ServiceSettings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificates: Option<Expiry>,
    /// The URL of the API, where there is a single one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// Whether the control planes' Nodes were last left without their taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedulable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_cluster_id: Option<EtcdClusterId>,
    /// How often the founding decision has been amended, so that the loss of the amendments shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amendments: Option<u32>,
    /// When each silent host was last seen, by name. It is stored so that a change of engine does not
    /// restart the grace period.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub silent_since: BTreeMap<String, Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<LastBackup>,
    /// Cleared by the next scheduled backup that succeeds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_failure: Option<BackupFailure>,
    /// The hosts that someone has taken out of service, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub maintenance: BTreeMap<String, OutOfService>,
    /// Set from `shutdown` until `startup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown: Option<OutOfService>,
    /// For those who may not read the keys that a probe takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Box<Health>>,
    /// For other programs. `quorate run` keeps them, and no plan rests on them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl ClusterStatus {
    /// The applied spec, but with the previous flags and settings wherever no host has run the new ones yet.
    pub fn as_run(&self, applied: &ClusterSpec) -> ClusterSpec {
        let mut spec = applied.clone();
        spec.setup.extra_flags.extend(self.proven_flags.clone());
        spec.setup.extra_flags.retain(|_, flags| !flags.is_empty());
        for (program, settings) in &self.proven_settings {
            spec.go_back_to(*program, settings.clone());
        }
        spec
    }

    /// What a build starts services with, once this spec is applied.
    pub fn to_build_with(&self, spec: &ClusterSpec) -> ClusterSpec {
        let mut status = self.clone();
        status.apply(Applied { spec: spec.clone(), plan: String::new() });
        status.as_run(spec)
    }

    /// The applied one, with only what a host has run.
    pub fn proven_setup(&self) -> Option<Setup> {
        Some(*self.as_run(&self.applied.as_ref()?.spec).setup)
    }

    pub fn apply(&mut self, new: Applied) {
        if let Some(old) = &self.applied
            && self.phase >= ClusterPhase::Founding
            && old.spec.retunes(&new.spec)
        {
            self.rolling = true;
            // Until the cluster is built, the old spec has not been shown to work either.
            for program in Program::SERVICES.into_iter().filter(|_| self.phase == ClusterPhase::Built) {
                let settings = old.spec.settings_before(&new.spec, program);
                if settings != new.spec.settings_of(program) {
                    self.proven_settings.entry(program).or_insert(settings);
                }
                let [old, new] = [old, &new]
                    .map(|applied| applied.spec.setup.extra_flags.get(&program).cloned().unwrap_or_default());
                if old != new {
                    self.proven_flags.entry(program).or_insert(old);
                }
            }
        }
        self.applied = Some(new);
    }
}

/// Who has taken a host or a cluster out of service, when and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutOfService {
    pub by: String,
    pub since: Timestamp,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// `by ada: a new disk`.
impl fmt::Display for OutOfService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.reason.is_empty() { "" } else { ": " };
        write!(f, "by {}{colon}{}", self.by, self.reason)
    }
}

/// The spec of the last plan that started. An edit does nothing until it lands here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub spec: ClusterSpec,
    pub plan: String,
}

/// How far a cluster has come. It says nothing of health, which only a probe can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ClusterPhase {
    #[default]
    Unbuilt,
    Scheduled,
    Founding,
    Built,
}

displayed_as_stored!(ClusterPhase);

impl Cluster {
    /// What is worth a warning about the versions that it runs.
    pub fn version_notices(&self, now: Timestamp) -> Vec<Notice> {
        lifecycle::notices(&versions(&self.status.programs), lifecycle::date(now))
    }

    /// Whether it was shut down, and is not known to have come back by itself, as it does when its hosts boot.
    pub fn is_shut_down(&self) -> bool {
        self.status.shutdown.is_some()
            && !self.status.health.as_ref().is_some_and(|health| health.etcd.quorum().holds())
    }

    pub fn holds(&self, host: &Host) -> bool {
        host.belongs_to(&self.id, Some(&self.uid), self.sip.is_some())
    }

    /// What one of its hosts runs, or has ready if it stands by.
    pub fn versions_on(&self, host: &Host) -> BTreeMap<Program, Version> {
        let is_built_on = self.holds(host) && self.status.phase == ClusterPhase::Built;
        let (Some(role), true) = (host.role(), is_built_on) else { return BTreeMap::new() };
        if !host.versions.is_empty() {
            return host.versions.clone();
        }
        let mut pinned = versions(&self.status.programs);
        let own = Program::uploads(role, host.ssh_pin.is_some());
        pinned.retain(|program, _| own.contains(program));
        pinned
    }

    /// One of its hosts, for a plan that works on it at this address.
    pub fn target(&self, host: &Host, address: IpAddr, group: Group) -> HostTarget {
        let spread_by = self.standing_spec().and_then(|spec| spec.spread_by(&group));
        let domain = host.domain(spread_by).unwrap_or(&host.id.name).to_owned();
        HostTarget { host_uid: host.uid.clone(), address, role: group.role, pool: group.pool, domain }
    }

    /// The spec that describes the cluster as it stands: the applied one, else the one waiting.
    pub fn standing_spec(&self) -> Option<&ClusterSpec> {
        self.status.applied.as_ref().map(|applied| &applied.spec).or(self.spec.as_ref().ok())
    }
}
