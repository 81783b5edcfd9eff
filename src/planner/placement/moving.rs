//! Moves claimed workers between pools. That takes only new labels, taints and kubelet settings, and no reset.

use std::collections::BTreeMap;

use super::candidates::Field;
use super::flow::{self, Demand};
use crate::model::host::Host;
use crate::model::plan::Placement;
use crate::model::spec::{Count, Group, Role};

/// A worker moves if it is pinned to another pool. It also moves to an open slot that suits it, if its own group has
/// no slot for it or no longer selects it.
pub fn between_pools(field: &Field, placements: &mut [Placement]) {
    if field.groups.iter().all(|group| group.pool.is_none()) {
        return;
    }
    let claimed = BTreeMap::from_iter(field.held.iter().map(|host| (&host.id, *host)));
    let hosts = Vec::from_iter(placements.iter().filter_map(|place| claimed.get(&place.host).copied()));
    if hosts.len() == placements.len() {
        let mut mover = Mover { field, hosts, placements };
        mover.follow_pins();
        let unplaced = mover.fill_open_slots();
        mover.give_to_those_that_take_all(unplaced);
    }
}

struct Mover<'a> {
    field: &'a Field<'a>,
    /// The host of each placement.
    hosts: Vec<&'a Host>,
    placements: &'a mut [Placement],
}

impl Mover<'_> {
    /// Says whether the host suits the group.
    fn move_to(&mut self, index: usize, group: &Group) -> bool {
        let Ok(domain) = self.field.judge.fits(self.hosts[index], group) else { return false };
        let place = &mut self.placements[index];
        if !place.is_in(group) {
            place.moved_from = Some(place.group().to_string());
            (place.pool, place.domain, place.reassigned) = (group.pool.clone(), domain.to_owned(), true);
        }
        true
    }

    fn is_selected(&self, index: usize) -> bool {
        let (judge, host) = (&self.field.judge, self.hosts[index]);
        judge.pinned_group(&host.id).is_some() || judge.selects(&self.placements[index].group(), host)
    }

    /// `None` if the group takes all hosts that match.
    fn slots(&self, group: &Group, standby: bool) -> Option<usize> {
        let wanted = self.field.wanted(group);
        (standby || wanted.active != Count::All).then(|| wanted.count(standby))
    }

    fn follow_pins(&mut self) {
        for index in 0..self.hosts.len() {
            let pinned = self.field.judge.pinned_group(&self.hosts[index].id);
            if let Some(group) =
                pinned.filter(|group| [group.role, self.placements[index].role] == [Role::Worker; 2])
            {
                self.move_to(index, group);
            }
        }
    }

    /// The solver sees the free hosts too, so that no move takes the only slot that one of those could fill.
    /// Returns the workers that could move, and got no slot.
    fn fill_open_slots(&mut self) -> Vec<usize> {
        let mut staying = BTreeMap::<(Group, bool), usize>::new();
        for (_, place) in self.placements.iter().enumerate().filter(|(index, _)| self.is_selected(*index)) {
            *staying.entry((place.group(), place.standby)).or_default() += 1;
        }
        let room = |group: &Group, standby: bool| {
            Some(self.slots(group, standby)?.cmp(staying.get(&(group.clone(), standby)).unwrap_or(&0)))
        };
        let may_move = |index: &usize| {
            let place = &self.placements[*index];
            place.role == Role::Worker
                && self.field.judge.pinned_group(&place.host).is_none()
                && (!self.is_selected(*index)
                    || room(&place.group(), place.standby).is_none_or(|room| room.is_lt()))
        };
        let (loose, fixed): (Vec<_>, Vec<_>) = (0..self.hosts.len()).partition(may_move);
        if loose.is_empty() {
            return loose;
        }
        let kinds = [false, true]
            .into_iter()
            .flat_map(|standby| self.field.groups.iter().map(move |it| (it, standby)));
        let kinds = Vec::from_iter(kinds);
        let demand = |&(group, standby): &(&Group, bool)| {
            self.demand(group, standby, room(group, standby).is_some_and(|room| room.is_gt()), &loose, &fixed)
        };
        let demands = Vec::from_iter(kinds.iter().map(demand));
        let chosen = flow::solve(loose.len() + self.field.others.len(), loose.len(), &demands);
        let mut unplaced = Vec::from_iter(loose.into_iter().map(Some));
        for ((group, _), hosts) in kinds.into_iter().zip(chosen) {
            for index in hosts.into_iter().filter_map(|host| unplaced.get_mut(host)?.take()) {
                self.move_to(index, group);
            }
        }
        unplaced.into_iter().flatten().collect()
    }

    /// The solver numbers the `loose` hosts first, and then the free ones.
    fn demand(
        &self,
        group: &Group,
        standby: bool,
        is_open: bool,
        loose: &[usize],
        fixed: &[usize],
    ) -> Demand {
        let (field, wanted) = (self.field, self.field.wanted(group));
        let is_own = |place: &Placement| place.is_in(group) && place.standby == standby;
        let claimed = loose.iter().enumerate().filter_map(|(number, &index)| {
            let place = &self.placements[index];
            if is_own(place) {
                return self.is_selected(index).then_some((number, place.domain.as_str()));
            }
            let may_come = is_open && place.standby == standby && group.role == Role::Worker;
            Some((number, field.judge.fits(self.hosts[index], group).ok().filter(|_| may_come)?))
        });
        let free = field.others.iter().zip(loose.len()..).filter(|_| is_open);
        let free = free.filter_map(|(other, number)| Some((number, field.domain(other, group)?)));

        let is_spread = wanted.spread_by.is_some();
        let mut domains = BTreeMap::new();
        let mut numbered = |(host, domain)| {
            let next = domains.len();
            (host, *domains.entry(if is_spread { domain } else { "" }).or_insert(next))
        };
        let candidates = Vec::from_iter(claimed.chain(free).map(&mut numbered));
        let own = fixed.iter().map(|index| &self.placements[*index]).filter(|place| is_own(place));
        let own = Vec::from_iter(own.map(|place| numbered((0, place.domain.as_str())).1));
        let mut held = vec![0; domains.len()];
        for domain in &own {
            held[*domain] += 1;
        }
        Demand {
            count: self.slots(group, standby).unwrap_or(0).saturating_sub(own.len()),
            cap: if is_spread && !standby { wanted.cap(group.role) } else { usize::MAX },
            held,
            candidates,
            stands_in_for: None,
            tier: 0,
        }
    }

    /// Pools come before the plain workers, and a host never leaves one pool for another such pool.
    fn give_to_those_that_take_all(&mut self, unplaced: Vec<usize>) {
        let field = self.field;
        let mut sizes = BTreeMap::<(Group, String), usize>::new();
        for place in self.placements.iter().filter(|place| !place.standby) {
            *sizes.entry((place.group(), place.domain.clone())).or_default() += 1;
        }
        for index in unplaced {
            let own = self.placements[index].group();
            let is_content =
                own.pool.is_some() && self.slots(&own, false).is_none() && self.is_selected(index);
            if is_content || self.placements[index].standby {
                continue;
            }
            for group in field.worker_groups().filter(|group| field.wanted(group).active == Count::All) {
                let Ok(domain) = field.judge.fits(self.hosts[index], group) else { continue };
                let size = sizes.entry((group.clone(), domain.to_owned())).or_default();
                if *size < field.wanted(group).cap(group.role) && self.move_to(index, group) {
                    *size += 1;
                    break;
                }
            }
        }
    }
}
