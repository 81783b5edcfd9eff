//! Tells from the hosts themselves whether the stored state is older than they are, and what it should say.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::model::etcd::founding::{FoundingMember, Marker};
use crate::model::etcd::{EtcdReport, Member};
use crate::model::host::machine::{Facts, JOINED_STAMP, Volume};
use crate::model::host::ssh::Reach;
use crate::model::host::{Host, POOL_LABEL};
use crate::model::ids::{HostId, is_dns_label};
use crate::model::plan::catch_up::{CatchUp, Claim, Record};
use crate::model::plan::{Blocker, BlockerKind, Intent, Plan, Work};
use crate::model::program::{Architecture, Pins};
use crate::model::spec::{Group, Pool, Role};
use crate::planner::rollout::skew;
use crate::planner::{Goal, Observed, simple_plan};

/// A host as it was found.
#[derive(Clone, Debug)]
pub struct Look {
    pub address: IpAddr,
    /// `None` if it does not answer.
    pub facts: Option<Facts>,
    /// `None` in the lab, or if its key is not known.
    pub reach: Option<Reach>,
}

pub struct Survey<'a> {
    pub goal: Goal<'a>,
    pub observed: &'a Observed,
    pub stored: &'a Record,
    pub looks: &'a BTreeMap<HostId, Look>,
    /// `None` if they are not known.
    pub nodes: Option<&'a BTreeSet<String>>,
}

impl Survey<'_> {
    /// The marker of a host that has data of this cluster, from the stored incarnation or a later one.
    fn marker(&self, host: &HostId) -> Option<&Marker> {
        let Volume::Marked { marker, has_data: true } = &self.looks.get(host)?.facts.as_ref()?.volume else {
            return None;
        };
        let is_ours = Some(&marker.cluster_uid) == self.goal.subject.uid.as_ref();
        (is_ours && marker.incarnation >= self.stored.incarnation).then_some(marker)
    }

    fn incarnation(&self) -> u32 {
        let marked = self.looks.keys().filter_map(|host| Some(self.marker(host)?.incarnation));
        marked.fold(self.stored.incarnation, u32::max)
    }

    /// Every host that the latest markers call a member.
    pub fn named(&self) -> BTreeSet<HostId> {
        let (latest, namespace) = (self.incarnation(), &self.goal.subject.cluster.namespace);
        let markers = self.looks.keys().filter_map(|host| self.marker(host));
        let names = markers.filter(|marker| marker.incarnation == latest).flat_map(Marker::members);
        names.map(|name| HostId::new(namespace, name)).collect()
    }

    /// Whom to ask for etcd's own list: the stored members, and the others that markers name.
    pub fn candidates(&self) -> Vec<FoundingMember> {
        let mut members = self.stored.members.clone();
        let mut ordinal = members.iter().map(|member| member.ordinal + 1).max().unwrap_or_default();
        for id in self.named() {
            let Some((host, look)) = self.observed.hosts.get(&id).zip(self.looks.get(&id)) else { continue };
            if members.iter().all(|member| member.host != id) {
                let (host_uid, address) = (host.uid.clone(), look.address);
                members.push(FoundingMember { ordinal, host: id, host_uid, address, joining: false });
                ordinal += 1;
            }
        }
        members
    }

    /// `report` is what the candidates say. `None` if the stored state is as the hosts have it.
    pub fn decide(&self, report: &EtcdReport) -> Option<CatchUp> {
        let mut found = self.members(report).unwrap_or_else(|| self.stored.clone());
        self.pin_running_builds(&mut found);
        let mut claims = BTreeMap::new();
        for member in &found.members {
            let Some(host) = self.observed.hosts.get(&member.host) else { continue };
            let is_new = self.stored.members.iter().all(|stored| stored.host != member.host);
            let is_lost = host.uid != member.host_uid || !self.goal.subject.holds(host);
            // One that is being replaced need not come back first.
            let is_proven = self.marker(&member.host).is_some() && !self.goal.options.dismisses(&member.host);
            if is_new || (is_lost && is_proven) {
                let original_uid = (host.uid != member.host_uid).then(|| member.host_uid.clone());
                claims
                    .insert(host.id.clone(), Claim { original_uid, ..self.claim(host, Role::ControlPlane) });
            }
        }
        let mut releases = BTreeMap::new();
        for (id, look) in self.looks {
            let Some((host, facts)) = self.observed.hosts.get(id).zip(look.facts.as_ref()) else { continue };
            if found.members.iter().any(|member| member.host == host.id) {
                continue;
            }
            let is_ours = facts.owner.is_some() && facts.owner == self.goal.subject.uid;
            let is_node = self.nodes.is_some_and(|nodes| nodes.contains(&host.id.name));
            let has_joined = is_ours && is_node && facts.files.contains(JOINED_STAMP) && facts.lacks_data();
            if has_joined && host.consumer.is_none() && host.removed_from.is_none() {
                claims.insert(
                    host.id.clone(),
                    Claim { pool: self.pool_of(host), ..self.claim(host, Role::Worker) },
                );
            } else if self.goal.subject.holds(host) && host.ssh_pin.is_some() && !is_ours && !is_node {
                releases.insert(host.id.clone(), host.uid.clone());
            }
        }
        // By itself, such a host is one that has lost its disk, and an ordinary plan builds it again.
        if found == *self.stored && claims.is_empty() {
            return None;
        }
        let (mut workers, mut pools) = (0, BTreeMap::new());
        for host in self.observed.hosts.values() {
            let stays =
                self.goal.subject.holds(host) && !host.is_standby() && !releases.contains_key(&host.id);
            match claims.get(&host.id).map(Claim::group).or_else(|| host.group().filter(|_| stays)) {
                Some(Group { pool: Some(pool), .. }) => *pools.entry(pool).or_default() += 1,
                Some(Group { role: Role::Worker, .. }) => workers += 1,
                _ => {}
            }
        }
        Some(CatchUp { stored: self.stored.clone(), found, claims, releases, workers, pools })
    }

    /// As its Node says. A kubelet can label its own Node, so only a valid name counts.
    fn pool_of(&self, host: &Host) -> Option<Pool> {
        let node = self.observed.nodes.as_ref()?.iter().find(|node| node.name == host.id.name)?;
        let pool = node.marks.present.labels.get(POOL_LABEL)?;
        (is_dns_label(pool) && pool != "worker" && pool != "control-plane").then(|| pool.as_str().into())
    }

    fn claim(&self, host: &Host, role: Role) -> Claim {
        let reach = self.looks.get(&host.id).and_then(|look| look.reach.clone());
        Claim { host_uid: host.uid.clone(), original_uid: None, role, pool: None, reach }
    }

    /// `None` unless a quorum vouches for a list with a member that is not recorded, and the markers agree with it.
    fn members(&self, report: &EtcdReport) -> Option<Record> {
        let cluster_id = report.cluster_id.filter(|_| report.listed && report.quorum().holds())?;
        let incarnation = self.incarnation();
        if (incarnation == self.stored.incarnation) != (cluster_id == self.stored.identity.cluster_id) {
            return None;
        }
        let mut found = Record { incarnation, members: Vec::new(), ..self.stored.clone() };
        found.identity.cluster_id = cluster_id;
        found.identity.members.clear();
        let mut is_newer = false;
        for candidate in self.candidates() {
            let Some(listed @ &Member { id: Some(id), .. }) = report.member(&candidate.host) else {
                continue;
            };
            let recorded = self.stored.identity.members.get(&candidate.host);
            // A plan that was cut off may have added it, and not got as far as recording its id.
            let is_known = recorded == Some(&id) || (candidate.joining && recorded.is_none());
            if !is_known {
                let is_silent = self.looks.get(&candidate.host).is_none_or(|look| look.facts.is_none());
                let is_marked =
                    self.marker(&candidate.host).is_some_and(|marker| marker.member_id == Some(id));
                let is_named = recorded.is_none() || incarnation > self.stored.incarnation;
                if !(is_marked || (is_silent && is_named)) {
                    return None;
                }
                is_newer = true;
            }
            found.identity.members.insert(candidate.host.clone(), id);
            found.members.push(FoundingMember { joining: listed.learner, ..candidate });
        }
        is_newer.then_some(found)
    }

    /// A binary that a member runs outside any rollout, and is newer than any that was asked for, came with a later
    /// plan.
    fn pin_running_builds(&self, found: &mut Record) {
        let Some(applied) = self.observed.standing_spec() else { return };
        for member in found.members.iter().filter(|member| self.marker(&member.host).is_some()) {
            let Some(Look { facts: Some(facts), .. }) = self.looks.get(&member.host) else { continue };
            let settled = facts.services.iter().filter(|(program, _)| !facts.is_rolling(**program));
            for (program, state) in settled {
                let Some((build, running)) = program.build().zip(state.definition.pin()) else { continue };
                if Some(running.version) <= skew::wanted(applied, &self.stored.programs, build.product()) {
                    continue;
                }
                // A host is asked for its architecture only where there are several.
                let is_its = |(architecture, _): &(&Architecture, &mut Pins)| {
                    self.stored.programs.len() == 1 || **architecture == facts.architecture()
                };
                let pinned =
                    found.programs.iter_mut().find(is_its).and_then(|(_, pins)| pins.get_mut(&build));
                if let Some(pinned) = pinned.filter(|pinned| pinned.version < running.version) {
                    *pinned = running;
                }
            }
        }
    }
}

/// Only `apply` may carry it out. It takes the place of any other plan, which it blocks.
pub fn plan(goal: Goal, observed: &Observed, found: CatchUp) -> Plan {
    let Goal { subject, intent, options, .. } = goal;
    let approvals = observed.standing_spec().map_or(1, |spec| spec.approvals());
    let work =
        Work::CatchUp { subject: subject.clone(), intent, options: options.clone(), found: found.into() };
    let mut plan = simple_plan(work, approvals, Vec::new(), Vec::new());
    if intent != Intent::Apply {
        plan.block(blocker(&goal.subject.cluster.name));
    }
    plan
}

pub fn blocker(cluster: &str) -> Blocker {
    let remedy = format!("Run `quorate apply {cluster}`, which first brings it up to date");
    BlockerKind::OutOfDate.blocks(format!("the stored state of {cluster} is older than its hosts"), remedy)
}

/// Stopping a voter that the plan does not remove first would leave it in etcd's list, where it counts against the
/// quorum.
pub fn unrecorded_voters<'a>(observed: &Observed, stopped: impl Iterator<Item = &'a HostId>) -> Vec<Blocker> {
    let Some(etcd) = &observed.etcd else { return Vec::new() };
    let unknown = || etcd.report.members.iter().filter(|member| member.host.is_none() && !member.learner);
    let blocker = |host: &HostId| {
        let name = &host.name;
        let marked = observed.marker(host).and_then(|marker| marker.member_id);
        let id =
            unknown().find(|member| member.name == *name || (marked.is_some() && member.id == marked))?.id?;
        Some(BlockerKind::OutOfDate.blocks(
            format!(
                "this would stop {name}, which etcd lists as a voter although Quorate has no record of that"
            ),
            format!("Find out who added it. If it is not wanted, run `etcdctl member remove {id}`"),
        ))
    };
    stopped.filter_map(blocker).collect()
}
