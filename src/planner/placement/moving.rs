//! Moves claimed workers between pools. That takes only new labels, taints and kubelet settings, and no reset.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::candidates::Field;
use crate::model::plan::Placement;
use crate::model::spec::{Count, Group, Role};

/// The slots that are taken.
#[derive(Default)]
struct Taken {
    by_kind: BTreeMap<(Group, bool), usize>,
    actives_by_domain: BTreeMap<(Group, String), usize>,
}

impl Taken {
    fn count(&mut self, place: &Placement, change: isize) {
        let add = |count: &mut usize| *count = count.saturating_add_signed(change);
        add(self.by_kind.entry((place.group(), place.standby)).or_default());
        if !place.standby {
            add(self.actives_by_domain.entry((place.group(), place.domain.clone())).or_default());
        }
    }

    /// Compares the hosts that a group has with its slots. `None` if it takes all that match.
    fn against(&self, field: &Field, group: &Group, standby: bool) -> Option<Ordering> {
        let (wanted, taken) = (field.wanted(group), self.by_kind.get(&(group.clone(), standby)));
        (standby || wanted.active != Count::All).then(|| taken.unwrap_or(&0).cmp(&wanted.count(standby)))
    }
}

/// A worker moves if it is pinned to another pool. It also moves to an open slot that suits it, if its own group has
/// no slot for it or no longer selects it.
pub fn between_pools(field: &Field, placements: &mut [Placement]) {
    let (judge, mut taken) = (&field.judge, Taken::default());
    let mut workers = Vec::from_iter(placements.iter_mut().filter(|place| place.role == Role::Worker));
    for place in &workers {
        taken.count(place, 1);
    }
    let hosts = BTreeMap::from_iter(field.held.iter().map(|host| (&host.id, *host)));
    workers.sort_by_key(|place| judge.pinned_group(&place.host).is_none());
    for place in workers {
        let (Some(host), own) = (hosts.get(&place.host), place.group()) else { continue };
        let pinned = judge.pinned_group(&place.host);
        let is_spare = !judge.selects(&own, host)
            || taken.against(field, &own, place.standby) == Some(Ordering::Greater);
        let is_open = |group: &Group| match [group, &own].map(|it| taken.against(field, it, place.standby)) {
            [Some(fullness), own] => fullness.is_lt() && (is_spare || own.is_none()),
            // Pools that take all hosts come before the plain workers.
            [None, other] => is_spare || (other.is_none() && own == Group::WORKER),
        };
        let target = |group: &Group| {
            let domain = judge.fits(host, group).ok()?;
            let neighbours = taken.actives_by_domain.get(&(group.clone(), domain.to_owned())).unwrap_or(&0);
            let has_room = place.standby || *neighbours < field.wanted(group).cap(Role::Worker);
            (pinned.is_some() || (has_room && is_open(group)))
                .then(|| (group.pool.clone(), domain.to_owned()))
        };
        let mut others = Vec::from_iter(field.worker_groups().filter(|group| **group != own));
        others.sort_by_key(|group| field.wanted(group).active == Count::All);
        if let Some((pool, domain)) = others.into_iter().find_map(target) {
            taken.count(place, -1);
            *place = Placement {
                pool,
                domain,
                reassigned: true,
                moved_from: Some(own.to_string()),
                ..place.clone()
            };
            taken.count(place, 1);
        }
    }
}
