//! Settles the hosts that are not the solver's to choose: those already claimed, and those pinned.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::net::IpAddr;

use super::eligibility::{HostSecretFacts, usable};
use super::{Field, Placed, domain_name};
use crate::model::etcd::founding::FoundingMember;
use crate::model::host::machine::Facts;
use crate::model::host::{Host, ROLE_LABEL};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Intent, Placement, Release};
use crate::model::program::Program;
use crate::model::spec::{Count, Group, Role, RoleSpec};
use crate::model::text::{count, list};
use crate::planner::{Goal, Observed};

pub fn settle(field: &Field, goal: Goal, observed: &Observed) -> Placed {
    let (placed, vacated, broken) = Default::default();
    let mut resolver = ClaimResolver { field, goal, observed, placed, vacated, broken };
    for host in &field.held {
        resolver.keep(host);
    }
    resolver.count_lost_members();
    if let Err(blocker) = resolver.add_named() {
        resolver.placed.blockers.push(blocker);
    }
    if goal.intent.follows_spec() {
        super::moving::between_pools(field, &mut resolver.placed.placements);
    }
    for group in &field.groups {
        // A pinned host that is missing must not hold up a repair, and may be the very one that is replaced.
        if !goal.intent.is_repair() {
            resolver.add_pinned(group);
        }
        resolver.fit_counts(group);
        resolver.check_limit(group);
    }
    resolver.placed.releases.sort_by(|a, b| a.host.cmp(&b.host));
    resolver.placed
}

struct ClaimResolver<'a> {
    field: &'a Field<'a>,
    goal: Goal<'a>,
    observed: &'a Observed,
    placed: Placed,
    /// For each group, the active slots that this plan takes from their hosts.
    vacated: BTreeMap<Group, usize>,
    broken: BTreeSet<HostId>,
}

/// How many slots of one role are taken.
#[derive(Default)]
struct Tally {
    actives: usize,
    /// The actives that cannot be displaced.
    protected: usize,
    by_domain: BTreeMap<String, usize>,
    standbys: usize,
}

impl Tally {
    fn add(&mut self, domain: &str, standby: bool, is_protected: bool) {
        if standby {
            self.standbys += 1;
        } else {
            self.actives += 1;
            self.protected += usize::from(is_protected);
            *self.by_domain.entry(domain.to_owned()).or_default() += 1;
        }
    }

    /// A pinned host takes an open slot, active if it can. Only when there is none does it displace a claimed host.
    fn pins_as_standby(&self, wanted: &RoleSpec, role: Role, domain: &str) -> bool {
        let has_room = self.by_domain.get(domain).copied().unwrap_or(0) < wanted.cap(role);
        let is_open = |taken: usize| has_room && (wanted.active == Count::All || taken < wanted.count(false));
        !is_open(self.actives)
            && wanted.standby > 0
            && (self.standbys < wanted.standby || !is_open(self.protected))
    }
}

impl ClaimResolver<'_> {
    fn is_member(&self, host: &HostId) -> bool {
        self.observed.is_voter(host)
    }

    fn is_pinned(&self, host: &HostId) -> bool {
        self.field.judge.pinned_group(host).is_some() || self.goal.options.takes(host)
    }

    fn is_protected(&self, host: &HostId) -> bool {
        self.is_member(host) || self.is_pinned(host)
    }

    fn is_silent(&self, host: &HostId) -> bool {
        match self.observed.leaver(host) {
            Some(_) => self.observed.is_down(host),
            None => self.observed.hosts.get(host).is_some_and(|host| host.is_live() == Some(false)),
        }
    }

    /// Whether it is a member with no API server, as a change that was cancelled leaves one.
    fn is_withdrawn(&self, host: &HostId) -> bool {
        let lacks_it = |facts: &Facts| !facts.services.contains_key(&Program::KubeApiserver);
        self.is_member(host) && self.observed.facts(host).is_some_and(lacks_it)
    }

    /// A replaced member whose host is gone from the inventory leaves a slot open too.
    fn count_lost_members(&mut self) {
        let is_lost = |member: &&FoundingMember| self.field.held.iter().all(|held| held.id != member.host);
        *self.vacated.entry(Group::CONTROL_PLANE).or_default() +=
            self.observed.members().filter(is_lost).count();
    }

    /// Gives the slot of the replaced host to the one that the operator named.
    fn add_named(&mut self) -> Result<(), Blocker> {
        let (options, namespace) = (self.goal.options, &self.field.judge.subject.cluster.namespace);
        let Some(id) = options.with.as_ref().map(|name| HostId::new(namespace, name)) else { return Ok(()) };
        let refuse = |why: &str| {
            let detail = format!("{} cannot take over: {why}", id.name);
            BlockerKind::NotReplaceable.blocks(detail, "Name another host, or leave out --with")
        };
        let held = self.placed.placements.iter().position(|place| place.host == id);
        if options.rebuilds(&id) {
            return held.map(drop).ok_or_else(|| refuse("the cluster has not claimed it"));
        }
        let vacated = self.placed.releases.iter().find(|release| options.dismisses(&release.host));
        let (group, standby) =
            vacated.map_or((Group::CONTROL_PLANE, false), |release| (release.group(), release.standby));
        self.vacated.entry(group.clone()).and_modify(|open| *open = open.saturating_sub((!standby).into()));
        let Some(held) = held else {
            let index = self.field.index_of(&id).ok_or_else(|| refuse("there is no such host"))?;
            if let Some(Err(unfit)) = self.field.verdict(&self.field.others[index], &group) {
                return Err(refuse(&unfit.detail));
            }
            self.placed.placements.extend(self.field.placement(index, &group, standby));
            return Ok(());
        };
        let place = &mut self.placed.placements[held];
        let is_promotion = (place.role, group.role) == (Role::Worker, Role::ControlPlane);
        if !is_promotion && (!place.is_in(&group) || !place.standby || standby) {
            return Err(refuse(&format!("it serves as {} already", place.rank())));
        }
        let key = self.field.spec.spread_by(&group);
        let domain = self.observed.hosts.get(&id).and_then(|host| host.domain(key));
        let domain = domain.ok_or_else(|| refuse(&format!("it has no {} label", key.unwrap_or_default())))?;
        *self.vacated.entry(place.group()).or_default() += usize::from(!place.standby);
        *place = Placement {
            role: group.role,
            pool: group.pool,
            standby,
            reassigned: true,
            domain: domain.to_owned(),
            ..place.clone()
        };
        Ok(())
    }

    fn release(&mut self, place: Placement, why: impl Into<String>) {
        let Placement { host, host_uid, role, pool, standby, .. } = place;
        self.placed.releases.push(Release { host, host_uid, role, pool, standby, why: why.into() });
    }

    fn keep(&mut self, host: &Host) {
        let (name, judge) = (&host.id.name, &self.field.judge);
        // The founding decision outranks labels and network data, which anyone may have edited since.
        let member = self.observed.member(&host.id);
        let group = member.map(|_| Group::CONTROL_PLANE).or(host.group());
        let Some(group) = group.or(self.goal.deletes.then_some(Group::WORKER)) else {
            return self.placed.blockers.push(BlockerKind::HeldHostUnusable.blocks(
                format!("{name} belongs to this cluster, but has no valid role label"),
                format!("Set its {ROLE_LABEL} label, or SIP's node-type label, then plan again"),
            ));
        };
        // A broken host still fills its slot. Taking a second one for it would hide the fault.
        let mut faults = Vec::from_iter(usable(host).err().map(|unfit| unfit.detail));
        faults.extend(self.observed.unfit.get(&host.id).cloned());
        let secret_facts = match member {
            Some(member) => {
                let address = self.observed.moved.get(&host.id).copied().unwrap_or(member.address);
                HostSecretFacts { address: Some(address), ..HostSecretFacts::default() }
            }
            None => judge.claimed_equipment(host, self.observed.secrets.get(&host.id), &mut faults),
        };
        let spread_by = self.field.spec.spread_by(&group);
        let domain = host.domain(spread_by).unwrap_or_else(|| {
            faults.push(format!("has no {} label", spread_by.unwrap_or_default()));
            name
        });
        let running = member.map(|member| member.address).or_else(|| Some(host.pin().ok()??.address));
        let has_moved = |old: &IpAddr| secret_facts.address.is_some_and(|new| new != *old);
        let place = Placement {
            moved_from: running
                .filter(has_moved)
                .filter(|_| self.goal.intent == Intent::Apply)
                .map(|old| old.to_string()),
            held: true,
            standby: member.is_none() && host.is_standby(),
            // A plan that was cancelled may have relabelled a member that it never removed.
            reassigned: member.is_some() && (host.is_standby() || host.role() != Some(group.role)),
            ..secret_facts.place(host, &group, domain)
        };

        // The reason is part of the plan's digest.
        let why = if self.goal.deletes {
            "the cluster is being deleted"
        } else if judge.is_excluded(&host.id) {
            "it is excluded"
        } else if self.goal.options.dismisses(&host.id) {
            if self.goal.intent.restores() { "it is abandoned" } else { "it is replaced" }
        } else if host.removed_from.is_some() {
            "it was removed while it was down"
        } else if self.goal.intent == Intent::Replace
            && place.is_voter()
            && !self.is_member(&host.id)
            && self.observed.unfit.contains_key(&host.id)
        {
            "an earlier plan left it outside etcd, and it cannot join"
        } else if self.observed.overdue.contains(&host.id) && !self.is_protected(&host.id) {
            "it has been silent for the grace period"
        } else {
            for fault in faults {
                self.broken.insert(host.id.clone());
                self.placed.warnings.push(format!("{name} is claimed but broken: {fault}"));
            }
            return self.placed.placements.push(place);
        };
        *self.vacated.entry(group).or_default() += usize::from(!place.standby);
        self.release(place, why);
    }

    fn add_pinned(&mut self, group: &Group) {
        let wanted = self.field.wanted(group);
        let mut held =
            BTreeMap::from_iter(self.field.held.iter().map(|host| (host.id.clone(), (*host, host.group()))));
        let mut tally = Tally::default();
        for place in self.placed.placements.iter().filter(|place| place.is_in(group)) {
            held.entry(place.host.clone()).and_modify(|(_, own)| *own = None);
            tally.add(&place.domain, place.standby, self.is_protected(&place.host));
        }
        for name in wanted.hosts.iter().collect::<BTreeSet<_>>() {
            let id = HostId::new(&self.field.judge.subject.cluster.namespace, name);
            let index = self.field.index_of(&id);
            let verdict = index.and_then(|index| self.field.verdict(&self.field.others[index], group));
            let why = match (held.get(&id), verdict) {
                (Some((host, Some(other))), _) if other != group => {
                    match self.field.judge.fits(host, group) {
                        Err(unfit) if other.role == group.role => unfit.detail,
                        _ => format!("it serves as {}, and a claimed host is never moved", other.rank()),
                    }
                }
                (Some(_), _) => continue,
                (None, None) => "there is no such host".to_owned(),
                (None, Some(Err(unfit))) => unfit.detail.clone(),
                (None, Some(Ok(domain))) => {
                    let standby = tally.pins_as_standby(wanted, group.role, domain);
                    tally.add(domain, standby, true);
                    let place = index.and_then(|index| self.field.placement(index, group, standby));
                    self.placed.placements.extend(place);
                    continue;
                }
            };
            let detail = format!("{name} is pinned as {}, but: {why}", group.rank());
            let remedy = format!("Fix the host, or take it out of {}.hosts", group.field());
            self.placed.blockers.push(BlockerKind::PinnedHostUnusable.blocks(detail, remedy));
        }
    }

    /// Lets go of hosts beyond the counts. Where it can, it moves one between active and standby instead.
    fn fit_counts(&mut self, group: &Group) {
        let (wanted, role) = (self.field.wanted(group), group.rank());
        let (ours, rest): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.placed.placements).into_iter().partition(|place| place.is_in(group));
        let (mut standbys, mut actives): (Vec<_>, Vec<_>) = ours.into_iter().partition(|place| place.standby);
        self.placed.placements = rest;
        let active = if wanted.active == Count::All { usize::MAX } else { wanted.count(false) };
        let flipped =
            |place: Placement| Placement { standby: !place.standby, reassigned: place.held, ..place };

        let mut surplus = self.beyond(&mut actives, active);
        let able = surplus.iter().rev().take_while(|place| !self.observed.is_down(&place.host)).count();
        let room = wanted.standby.saturating_sub(standbys.len()).min(able);
        standbys.extend(surplus.drain(surplus.len() - room..).map(flipped));

        // A standby steps in for a host that has lost its slot, or rather than be let go.
        let mut steps_in =
            self.vacated.get(group).copied().unwrap_or(0).max(standbys.len().saturating_sub(wanted.standby));
        // It is staged already, so it is also the first to join an etcd that grows.
        if group.role == Role::ControlPlane && self.observed.is_established() {
            steps_in = standbys.len();
        }
        let chosen =
            self.stand_ins(group, &actives, &standbys, steps_in.min(active.saturating_sub(actives.len())));
        let mut slots: Vec<_> = standbys.into_iter().map(Some).collect();
        actives.extend(chosen.into_iter().filter_map(|index| slots[index].take()).map(flipped));
        let mut standbys = slots.into_iter().flatten().collect();
        surplus.extend(self.beyond(&mut standbys, wanted.standby));

        if !surplus.is_empty() {
            let hosts = count(surplus.len(), &format!("{role} host"));
            self.placed.warnings.push(format!("the cluster has a surplus of {hosts}"));
        }
        for place in surplus {
            self.release(place, "the spec has no place for it");
        }
        if actives.len() > active || standbys.len() > wanted.standby {
            self.placed.blockers.push(BlockerKind::TooManyHosts.blocks(
                format!("more hosts are pinned as {role}, or are etcd members, than the spec has slots for"),
                format!("Raise the counts or maxPerDomain of {0}, or shorten {0}.hosts", group.field()),
            ));
        }
        self.placed.placements.extend(actives.into_iter().chain(standbys));
    }

    /// The indexes of at most `most` standbys to make active, each from the domain that is then the emptiest.
    fn stand_ins(
        &self,
        group: &Group,
        actives: &[Placement],
        standbys: &[Placement],
        most: usize,
    ) -> Vec<usize> {
        if most == 0 {
            return Vec::new();
        }
        let (cap, mut sizes) = (self.field.wanted(group).cap(group.role), BTreeMap::<&str, usize>::new());
        for place in actives {
            *sizes.entry(&place.domain).or_default() += 1;
        }
        let size = |domain: &str| sizes.get(domain).copied().unwrap_or(0);
        let mut able: Vec<_> = standbys.iter().zip(0..).collect();
        able.retain(|(place, _)| !self.is_silent(&place.host) && !self.broken.contains(&place.host));
        able.retain(|(place, _)| self.observed.in_maintenance(&place.host).is_none());
        able.sort_by_key(|(place, _)| &place.host);
        // Each is ranked by the size that its domain has when its turn comes.
        let (mut grown, mut turns) = (sizes.clone(), Vec::new());
        for (place, index) in able {
            let size = grown.entry(&place.domain).or_default();
            turns.extend((*size < cap).then_some((*size, place, index)));
            *size += 1;
        }
        turns.sort_by_key(|(size, ..)| *size);
        // The spread of a running cluster matters more than the minutes that a standby saves. A domain with a free
        // host stays the emptier one once its own standbys have run out.
        let free = self.field.others.iter().filter_map(|other| self.field.domain(other, group));
        let ends = free.map(|domain| grown.get(domain).map_or(0, |grown| size(domain).max(cap.min(*grown))));
        let fullest = if self.observed.is_established() { ends.min() } else { None };
        let even = turns.into_iter().take_while(|(size, ..)| fullest.is_none_or(|fullest| *size <= fullest));
        even.take(most).map(|(.., index)| index).collect()
    }

    /// Takes out hosts until `keep` are left: silent and withdrawn ones first, then from the fullest domain, those that
    /// nobody else is using, and the last by name. The result is in that order. Members come after all others.
    fn beyond(&self, places: &mut Vec<Placement>, keep: usize) -> Vec<Placement> {
        let Some(excess @ 1..) = places.len().checked_sub(keep) else { return Vec::new() };
        let may_shrink = (self.observed.is_established() && !self.goal.intent.is_repair())
            || self.goal.intent == Intent::Restore;
        let is_idle =
            |host: &HostId| self.observed.hosts.get(host).is_some_and(|host| host.consumer.is_none());
        places.sort_by_cached_key(|Placement { host, .. }| {
            (!self.is_pinned(host), !self.is_member(host), self.is_silent(host), is_idle(host), host.clone())
        });
        let mut sizes = BTreeMap::<String, usize>::new();
        let mut order = BinaryHeap::new();
        for (index, Placement { host, domain, .. }) in places.iter().enumerate() {
            let size = sizes.entry(domain.clone()).or_default();
            *size += 1;
            let is_member = self.is_member(host);
            if !self.is_pinned(host) && (may_shrink || !is_member) {
                order.push((!is_member, self.is_silent(host), self.is_withdrawn(host), *size, index));
            }
        }
        let mut slots: Vec<Option<Placement>> = std::mem::take(places).into_iter().map(Some).collect();
        let first_to_go = std::iter::from_fn(|| order.pop()).take(excess);
        let out = first_to_go.filter_map(|(.., index)| slots[index].take()).collect();
        places.extend(slots.into_iter().flatten());
        out
    }

    fn check_limit(&mut self, group: &Group) {
        let (wanted, role) = (self.field.wanted(group), group.rank());
        let cap = wanted.cap(group.role);
        let overfull = self.placed.actives(group).into_iter().filter(|(_, names)| names.len() > cap);
        let newcomers = self.placed.serving(group, false).filter(|place| !place.held || place.reassigned);
        let touched: BTreeSet<&str> = newcomers.map(|place| place.domain.as_str()).collect();
        let is_running = self.goal.intent.is_repair() || self.observed.is_established();
        let details = Vec::from_iter(overfull.map(|(domain, names)| {
            let (place, names) = (domain_name(wanted, domain), list(names));
            (
                is_running && !touched.contains(domain),
                format!("{place} holds {names} as {role}, over the limit of {cap}"),
            )
        }));
        let field = group.field();
        for (stands, detail) in details {
            let remedy = format!(
                "Correct the labels, exclude one of them, raise {field}.maxPerDomain, or pass --relax-spread"
            );
            // SIP itself schedules like this, and refusing its work would strand those who come from it.
            if self.field.judge.subject.sip.is_some() {
                self.placed.warnings.push(detail);
            } else if stands {
                // A running cluster's other work is not blocked by a domain that it does not touch.
                self.placed.warnings.push(detail.clone());
                self.placed.unmet.push(BlockerKind::DomainOverfull.blocks(detail, remedy));
            } else {
                self.placed.blockers.push(BlockerKind::DomainOverfull.blocks(detail, remedy));
            }
        }
    }
}
