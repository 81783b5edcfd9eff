//! Says where the hosts ran out, and the smallest change that would make up for it.

use std::collections::BTreeSet;

use super::candidates::Chosen;
use super::{Field, Placed, domain_noun};
use crate::model::plan::{Blocker, BlockerKind, Reason, Standing};
use crate::model::spec::{Group, Role};
use crate::model::text::{count, list};
use crate::planner::inspection;

fn missing(field: &Field, placed: &Placed, (group, standby, hosts): &(Group, bool, Vec<usize>)) -> usize {
    field.wanted(group).count(*standby).saturating_sub(placed.serving(group, *standby).count() + hosts.len())
}

/// A blocker for each kind of slot that stays short, with its group and whether it is a standby's.
pub fn find<'a>(
    field: &'a Field,
    placed: &'a Placed,
    chosen: &'a Chosen,
    follows_spec: bool,
) -> impl Iterator<Item = (Group, bool, Blocker)> + 'a {
    chosen.iter().filter_map(move |kind @ &(ref group, standby, _)| {
        let missing = missing(field, placed, kind);
        let shortfall = Shortfall { field, placed, chosen, group, standby, missing, follows_spec };
        (missing > 0).then(|| (group.clone(), standby, shortfall.blocker()))
    })
}

struct Shortfall<'a> {
    field: &'a Field<'a>,
    placed: &'a Placed,
    chosen: &'a Chosen,
    group: &'a Group,
    standby: bool,
    missing: usize,
    /// A repair goes by the applied spec, so no edit would help it.
    follows_spec: bool,
}

impl Shortfall<'_> {
    fn blocker(&self) -> Blocker {
        let (field, group, role, wanted) =
            (self.field, self.group, self.group.role, self.field.wanted(self.group));
        let held = || self.placed.placements.iter().filter(|place| place.is_in(group) && place.held);
        let (mut matching, mut faulty) = (held().count(), Vec::new());
        let mut domains = Vec::from_iter(held().map(|place| place.domain.as_str()));
        for other in &field.others {
            match field.verdict(other, group) {
                None => continue,
                Some(Err(unfit)) if unfit.reason.is_mismatch() => continue,
                Some(Err(unfit)) if unfit.reason.standing() == Standing::UnableToSchedule => {
                    faulty.push(&other.host.id.name)
                }
                Some(Err(_)) => {}
                Some(Ok(domain)) => domains.push(domain),
            }
            matching += 1;
        }
        let (free, spread) = (domains.len(), domains.into_iter().collect::<BTreeSet<_>>().len());

        let (noun, slots) = (domain_noun(wanted), wanted.count(false) + wanted.standby);
        let domains_needed = wanted.count(false).div_ceil(wanted.cap(role));
        let (all, own) = (count(field.held.len() + field.others.len(), "host"), held().count());
        let mut funnel = match own {
            0 => format!("{all}, {matching} match, {free} free"),
            _ => format!("{all}, {matching} match, {own} claimed already and {} free", free - own),
        };
        if wanted.spread_by.is_some() {
            funnel += &format!(", in {}", count(spread, noun));
        }
        let cap = self.cap_that_would_do();
        funnel += &if !self.standby && wanted.spread_by.is_some() && spread < domains_needed {
            format!("; {} needed", count(domains_needed, noun))
        } else if free < slots {
            format!("; {slots} needed")
        } else if cap.is_some() {
            format!("; {slots} needed, with at most {} in each {noun}", wanted.cap(role))
        } else {
            format!("; {slots} needed, but another role or pool needs some of the same hosts")
        };

        let mut add = format!("Add {}", count(self.missing, "free host"));
        if !wanted.selector.is_empty() {
            add += &format!(" matching {}", wanted.selector);
        }
        if !self.standby && wanted.spread_by.is_some() && wanted.cap(role) < wanted.count(false) {
            add += &format!(" where a {noun} has room");
        }
        let mut remedies = vec![add];
        let unknown = field.others.iter().filter(|other| {
            matches!(field.verdict(other, group), Some(Err(unfit)) if unfit.reason == Reason::Hardware)
                && inspection::would_help(other.host)
        });
        if let unknown @ 1.. = unknown.count() {
            let (command, hosts) = (inspection::command(&field.judge.subject.spec), count(unknown, "host"));
            remedies.push(format!("run `{command}` to learn the hardware of {hosts}"));
        }
        if !faulty.is_empty() {
            remedies.push(format!("fix {}", list(faulty)));
        }
        let kind = if self.standby { "standby" } else { "active" };
        let left = wanted.count(self.standby) - self.missing;
        if field.judge.subject.sip.is_some() {
            remedies.push(format!("lower the role's count by {}", self.missing));
        } else if self.follows_spec {
            remedies.extend(cap.map(|cap| format!("raise {}.maxPerDomain to {cap}", group.field())));
            if left > 0 || self.standby || role == Role::Worker {
                remedies.push(format!("lower {}.{kind} to {left}", group.field()));
            }
        }
        let who = if self.standby { format!("{group} standby") } else { group.to_string() };
        BlockerKind::TooFewHosts.blocks(format!("{who}: {funnel}"), remedies.join(", or "))
    }

    /// The lowest `maxPerDomain` under which this shortfall is gone and no other has grown.
    fn cap_that_would_do(&self) -> Option<usize> {
        let wanted = self.field.wanted(self.group);
        let total =
            |chosen: &Chosen| chosen.iter().map(|kind| missing(self.field, self.placed, kind)).sum::<usize>();
        let helps = |cap| {
            total(&self.field.choose(self.placed, Some((self.group, cap)))) + self.missing
                <= total(self.chosen)
        };
        let (mut fails, mut works) = (wanted.cap(self.group.role), wanted.count(false));
        if self.standby || wanted.spread_by.is_none() || fails >= works || !helps(works) {
            return None;
        }
        while works - fails > 1 {
            let middle = fails.midpoint(works);
            if helps(middle) { works = middle } else { fails = middle }
        }
        Some(works)
    }
}
