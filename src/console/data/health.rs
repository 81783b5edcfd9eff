//! How each cluster and each of its hosts is. The shown cluster is probed, and the others go by what is published.

use std::collections::BTreeMap;

use super::{Data, Tally};
use crate::engine::observe::health::NOT_PUBLISHED;
use crate::engine::watch::Fault;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::{EtcdReport, Member};
use crate::model::health::Health;
use crate::model::host::Host;
use crate::model::host::health::{HostHealth, Level};
use crate::model::ids::{ClusterId, HostId};
use crate::model::plan::record::LeaseKind;
use crate::model::spec::{Group, Role};
use crate::planner::doctor::host_health::Judged;
use crate::planner::doctor::verdict::{self, Problem, Verdict};
use crate::planner::membership::liveness;

impl Data {
    /// What an engine has published, where this console cannot probe for itself.
    pub fn published(&self) -> Option<&Health> {
        let Some(Err(_)) = self.etcd else { return None };
        self.cluster()?.status.health.as_deref()
    }

    /// The shown cluster's etcd, and whether that is recent enough to go by.
    pub fn report(&self) -> Option<(&EtcdReport, bool)> {
        match &self.etcd {
            Some(Ok(report)) => Some((report, self.is_fresh(report.observed_at))),
            _ => self.published().map(|health| (&health.etcd, health.is_current(self.now))),
        }
    }

    /// The shown cluster's health, if that is recent enough to go by. What is published serves until the first probe ends.
    pub fn current_health(&self) -> Option<&Health> {
        let health = match &self.health {
            Some(Ok(probed)) => probed,
            Some(Err(_)) => self.published()?,
            None => self.cluster()?.status.health.as_deref()?,
        };
        let is_etcd_current = self.report().is_none_or(|(_, is_current)| is_current);
        (health.is_recent(self.now) && is_etcd_current).then_some(health)
    }

    /// What etcd says of a host right now.
    pub fn member(&self, host: &HostId) -> Option<&Member> {
        let (report, _) = self.report().filter(|(_, is_current)| *is_current)?;
        report.members.iter().find(|member| member.host.as_ref() == Some(host))
    }

    /// The what-if starts from a cluster with every voter up, so it is wrong for any other.
    pub fn has_a_voter_down(&self) -> bool {
        let control_planes = self.fleet.claimed.iter().filter(|host| host.role() == Some(Role::ControlPlane));
        let mut voters = control_planes.filter(|host| !host.is_standby());
        voters.any(|host| {
            host.is_live() == Some(false) || self.member(&host.id).is_some_and(|member| member.is_down())
        })
    }

    /// Of the shown cluster, once it is founded.
    pub fn verdict(&self) -> Option<&Verdict> {
        self.verdicts.get(self.shown_cluster.as_ref()?)
    }

    /// The shown cluster's worst problem. Until the first probe has ended, there is nothing to explain.
    pub fn worst_problem(&self) -> Option<&Problem> {
        self.verdict()?.worst().filter(|_| self.health.is_some() || self.current_health().is_some())
    }

    /// The worst thing that is wrong with a host.
    pub fn problem_of(&self, host: &Host) -> Option<&Problem> {
        self.owner(host)?.verdict?.problem_on(&host.id.name)
    }

    /// The QuorateCluster that has claimed a host.
    pub fn owner(&self, host: &Host) -> Option<Judged<'_>> {
        let name = host.cluster()?;
        let (cluster, health) = match self.cluster() {
            Some(shown) if shown.holds(host) => (shown, self.current_health()),
            _ => {
                let other = self.all_clusters.get(&ClusterId::new(&host.id.namespace, name))?.as_ref();
                (other, other.status.health.as_deref().filter(|health| health.is_recent(self.now)))
            }
        };
        let verdict = self.verdicts.get(&cluster.id);
        (cluster.sip.is_none() && cluster.holds(host)).then_some(Judged {
            cluster,
            health,
            verdict,
            now: self.now,
        })
    }

    pub fn health_of(&self, host: &Host) -> Option<HostHealth> {
        Some(self.owner(host)?.host(host))
    }

    fn is_running(&self, cluster: &Cluster) -> bool {
        self.leases
            .items
            .get(&(cluster.id.queue(), LeaseKind::Run))
            .is_some_and(|lease| lease.is_live(self.now))
    }
}

/// Judges every cluster again, and says whether any verdict has changed.
pub fn judge(data: &mut Data) -> bool {
    let verdicts = BTreeMap::from_iter(data.all_clusters.values().filter_map(|cluster| {
        let verdict = if data.shown_cluster.as_ref() == Some(&cluster.id) {
            probed_verdict(data, cluster)
        } else {
            verdict::as_published(cluster, data.is_running(cluster), data.now)
        };
        Some((cluster.id.clone(), verdict?))
    }));
    let has_changed = verdicts != data.verdicts;
    data.verdicts = verdicts;

    let mut tallies = BTreeMap::<(Group, bool), Tally>::new();
    for host in &data.fleet.claimed {
        let Some(group) = host.group() else { continue };
        let (tally, health) = (tallies.entry((group, host.is_standby())).or_default(), data.health_of(host));
        tally.claimed += 1;
        tally.working += usize::from(health.as_ref().is_some_and(|health| health.is_working));
        tally.unchecked +=
            usize::from(health.is_some_and(|health| matches!(health.level, Level::Idle | Level::Unknown)));
    }
    data.tallies = tallies;
    has_changed
}

fn probed_verdict(data: &Data, cluster: &Cluster) -> Option<Verdict> {
    if cluster.status.phase < ClusterPhase::Founding {
        return None;
    }
    let mut health = data.current_health().cloned();
    if let Some((health, (report, _))) = health.as_mut().zip(data.report()) {
        let earlier = std::mem::replace(&mut health.etcd, report.clone());
        // Only the slower probe reads the standbys' volumes.
        if health.etcd.disagreements.is_empty() {
            health.etcd.disagreements = earlier.disagreements;
        }
    }
    let mut cluster = cluster.clone();
    cluster.status.silent_since =
        liveness::still_silent(&cluster, &data.hosts.items, health.as_ref(), data.now);
    let health = match (&health, &data.health) {
        (Some(health), _) => Ok(health),
        // The verdict then says how old it is.
        (None, Some(Err(_))) if let Some(old) = data.published() => Ok(old),
        (None, Some(Err(Fault::Forbidden(_)))) => Err(NOT_PUBLISHED),
        (None, Some(Err(Fault::Broken(why) | Fault::NotInstalled(why)))) => Err(why.as_str()),
        (None, _) => Err("there is no recent answer"),
    };
    Some(verdict::judge(&cluster, health, data.is_running(&cluster), data.now))
}
