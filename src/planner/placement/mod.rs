//! Picks hosts for each role, and gives the reason why every other host was not picked.

pub mod address;
mod candidates;
pub mod claimed;
pub mod eligibility;
mod flow;
mod moving;
mod shortfall;
pub mod what_if;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::candidates::Field;
pub use self::candidates::unread;
use super::Observed;
use crate::model::host::Host;
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Intent, PassedOver, Placement, Reason, Release};
use crate::model::spec::{ClusterSpec, Count, Group, Role, RoleSpec};
use crate::model::text::{count, list};
use crate::planner::Goal;

#[derive(Clone, Debug, Default)]
pub struct Placed {
    /// By role, then active before standby, then name.
    pub placements: Vec<Placement>,
    pub releases: Vec<Release>,
    /// By host, then role.
    pub passed_over: Vec<PassedOver>,
    pub blockers: Vec<Blocker>,
    /// What holds nothing up, although the spec asks for it. Each is among the warnings too.
    pub unmet: Vec<Blocker>,
    pub warnings: Vec<String>,
}

impl Placed {
    fn serving(&self, group: &Group, standby: bool) -> impl Iterator<Item = &Placement> {
        self.placements.iter().filter(move |place| place.is_in(group) && place.standby == standby)
    }

    /// The names of a role's active hosts in each domain.
    fn actives(&self, group: &Group) -> BTreeMap<&str, Vec<&str>> {
        let mut domains = BTreeMap::<&str, Vec<&str>>::new();
        for place in self.serving(group, false) {
            domains.entry(&place.domain).or_default().push(&place.host.name);
        }
        domains
    }
}

/// Claimed and pinned hosts stay. The rest of the slots are filled if there is any way to, as evenly as can
/// be, and then with the smallest hardware and the first names.
pub fn place(goal: Goal, observed: &Observed) -> Placed {
    let Goal { subject, intent, .. } = goal;
    let spec = working_spec(goal, observed);
    let field = Field::survey(goal, &spec, observed);
    let mut placed = claimed::settle(&field, goal, observed);

    let chosen = field.choose(&placed, None);
    let shortfalls: Vec<_> = shortfall::find(&field, &placed, &chosen, !intent.is_repair()).collect();
    let takes_a_voter = chosen
        .iter()
        .any(|(group, standby, hosts)| group.role == Role::ControlPlane && !standby && !hosts.is_empty());
    let voters = || placed.placements.iter().filter(|place| place.is_voter());
    let has_a_voter = takes_a_voter || voters().next().is_some();
    let is_dead = |name: &String| observed.is_down(&HostId::new(&subject.cluster.namespace, name));
    let has_some_replacements = intent == Intent::Replace
        && goal.options.replaced.iter().all(is_dead)
        && (takes_a_voter || voters().any(|place| observed.member(&place.host).is_none()));
    for (group, standby, blocker) in shortfalls {
        // A repair must not wait for the reserve to be made whole, and leaves a cluster that is short of it.
        let can_wait = intent == Intent::Refill || observed.is_established();
        // Fewer members are better than none.
        let may_be_short = (intent.restores() && (standby || has_a_voter)) || has_some_replacements;
        let is_unrelated = intent.is_repair() && !vacated_groups(goal, observed).contains(&group);
        if (standby && can_wait) || may_be_short || is_unrelated {
            placed.warnings.push(blocker.detail.clone());
            placed.unmet.push(blocker);
        } else {
            placed.blockers.push(blocker)
        }
    }
    placed.blockers.splice(..0, too_few_live(&field));
    for (group, standby, mut hosts) in chosen {
        hosts.sort_unstable();
        placed.placements.extend(hosts.into_iter().filter_map(|host| field.placement(host, &group, standby)));
    }
    for group in
        field.worker_groups().filter(|group| field.wanted(group).active == Count::All && !intent.is_repair())
    {
        take_the_rest(&field, group, &mut placed);
    }

    if subject.sip.is_some() {
        name_sip_standbys(&subject.spec, &mut placed.placements);
    }
    placed
        .placements
        .sort_by(|a, b| (a.role, &a.pool, a.standby, &a.host).cmp(&(b.role, &b.pool, b.standby, &b.host)));
    let founder = match observed.founding() {
        Some(_) => observed.members().find(|member| member.ordinal == 0).map(|member| member.host.clone()),
        None => placed.placements.iter().find(|place| place.is_voter()).map(|place| place.host.clone()),
    };
    for place in &mut placed.placements {
        place.founder = Some(&place.host) == founder.as_ref();
    }
    placed.passed_over = explain(field, &placed);
    placed
}

/// The spec as placement reads it. A deleted cluster wants nothing, and SIP knows no standbys.
fn working_spec(goal: Goal, observed: &Observed) -> ClusterSpec {
    let (mut spec, vacated) = (goal.subject.spec.clone(), vacated_groups(goal, observed));
    let mut groups = BTreeSet::from_iter(spec.groups().map(|(group, _)| group).chain([Group::WORKER]));
    groups.extend(
        observed.hosts.values().filter(|host| goal.subject.holds(host)).filter_map(|host| host.group()),
    );
    for group in &groups {
        let wanted = spec.group_mut(group);
        if goal.options.relax_spread {
            wanted.max_per_domain = Some(usize::MAX);
        }
        if goal.intent.is_repair() {
            fit_to_repair(goal, observed, group, vacated.contains(group), wanted);
        }
        if goal.deletes {
            *wanted = RoleSpec::default();
        } else if goal.subject.sip.is_some() {
            wanted.active = Count::Exactly(wanted.count(false) + wanted.standby);
            wanted.standby = 0;
        }
    }
    if goal.deletes {
        spec.minimum_hosts = None;
    }
    spec
}

/// A repair fills the slots that it empties, and no others.
fn fit_to_repair(goal: Goal, observed: &Observed, group: &Group, refills: bool, wanted: &mut RoleSpec) {
    let (intent, role) = (goal.intent, group.role);
    let held = observed
        .hosts
        .values()
        .filter(|host| goal.subject.holds(host) && host.group().as_ref() == Some(group));
    let (standbys, actives): (Vec<_>, Vec<_>) =
        held.partition(|host| host.is_standby() && observed.member(&host.id).is_none());
    let dismissed =
        |hosts: &[&Arc<Host>]| hosts.iter().filter(|host| goal.options.dismisses(&host.id)).count();
    let most = if wanted.active == Count::All { usize::MAX } else { wanted.count(false) };
    if role == Role::ControlPlane && refills {
        // A growth that failed or was cancelled is not finished on the way, nor is a shrinking.
        let members = observed.members().map(|member| &member.host);
        let reached = Vec::from_iter(members.filter(|host| observed.is_voter(host)));
        let staying = reached.iter().filter(|host| !goal.options.dismisses(host)).count();
        let is_named = |host: &HostId| goal.options.replaced.contains(&host.name);
        let non_voters =
            actives.iter().filter(|host| is_named(&host.id) && !observed.is_voter(&host.id)).count();
        let slots = if non_voters == 0 { reached.len() } else { (reached.len() + non_voters) | 1 };
        if intent == Intent::Replace {
            wanted.active = Count::Exactly(slots.min(most).max(staying));
        }
        return;
    }
    let (mut active, mut standby) = (actives.len(), standbys.len());
    if intent.restores() || wanted.active == Count::All {
        active -= dismissed(&actives);
    }
    if intent.restores() {
        standby -= dismissed(&standbys);
    }
    let most = if role == Role::ControlPlane { usize::MAX } else { most };
    (wanted.active, wanted.standby) = (Count::Exactly(active.min(most)), standby.min(wanted.standby));
}

/// The groups whose slots are filled. A recovery fills none.
fn vacated_groups(goal: Goal, observed: &Observed) -> Vec<Group> {
    if goal.intent.restores() {
        return Vec::from_iter((goal.intent == Intent::Restore).then_some(Group::CONTROL_PLANE));
    }
    let group = |name: &String| {
        let id = HostId::new(&goal.subject.cluster.namespace, name);
        observed.member(&id).map(|_| Group::CONTROL_PLANE).or_else(|| observed.hosts.get(&id)?.group())
    };
    goal.options.replaced.iter().filter_map(group).collect()
}

/// SIP does not record which hosts stand by, so it is the last ones by name.
fn name_sip_standbys(spec: &ClusterSpec, placements: &mut [Placement]) {
    placements.sort_by(|a, b| a.host.cmp(&b.host));
    for (group, wanted) in spec.wanted_groups() {
        for place in placements.iter_mut().filter(|place| place.is_in(&group)).skip(wanted.count(false)) {
            place.standby = true;
        }
    }
}

/// `active: all`. It comes last, so it never takes a host that another slot could have had.
fn take_the_rest(field: &Field, group: &Group, placed: &mut Placed) {
    let cap = field.wanted(group).cap(group.role);
    let actives = placed.actives(group).into_iter();
    let mut sizes = BTreeMap::from_iter(actives.map(|(domain, names)| (domain.to_owned(), names.len())));
    for host in field.candidates(group, &field.taken(placed)) {
        let Some(place) = field.placement(host, group, false) else { continue };
        let size = sizes.entry(place.domain.clone()).or_default();
        if *size < cap {
            *size += 1;
            placed.placements.push(place);
        }
    }
}

/// A cluster that holds nothing yet waits until enough of its hosts have turned up.
fn too_few_live(field: &Field) -> Option<Blocker> {
    let minimum = field.spec.minimum_hosts.filter(|_| field.held.is_empty())?;
    let live =
        field.others.iter().filter(|other| other.is_usable() && other.host.is_live() != Some(false)).count();
    (live < minimum).then(|| {
        let hosts = count(live, "live host");
        let detail = format!("{hosts} could be taken, and nothing is scheduled until there are {minimum}");
        let remedy = format!("Add or power on {}, or lower minimumHosts", count(minimum - live, "more host"));
        BlockerKind::TooFewLiveHosts.blocks(detail, remedy)
    })
}

fn explain(field: Field, placed: &Placed) -> Vec<PassedOver> {
    let taken = field.taken(placed);
    let surplus = |group: &Group| {
        let (wanted, actives, role) = (field.wanted(group), placed.actives(group), group.rank());
        let full = actives.into_iter().filter(|(_, names)| names.len() >= wanted.cap(group.role));
        let holds = |(domain, names)| {
            let detail = format!("{} holds {}", domain_name(wanted, domain), list(names));
            (domain, Arc::new(Reason::DomainFull.because(detail)))
        };
        let full: BTreeMap<&str, _> = full.map(holds).collect();
        (full, Arc::new(Reason::NotNeeded.because(format!("every {role} slot is filled"))))
    };
    let surplus = Vec::from_iter(field.groups.iter().map(surplus));
    let mut passed_over = Vec::with_capacity(field.others.len() * field.spec.wanted_groups().count());
    for (other, _) in field.others.into_iter().zip(taken).filter(|(_, taken)| !taken) {
        for ((group, verdict), (full, filled)) in field.groups.iter().zip(other.verdicts).zip(&surplus) {
            let why = match verdict {
                None => continue,
                Some(Err(unfit)) => unfit,
                Some(Ok(domain)) => full.get(domain).unwrap_or(filled).clone(),
            };
            passed_over.push(PassedOver { host: other.host.id.clone(), group: group.clone(), why });
        }
    }
    passed_over
}

/// What a role's domains are called: `rack`, for the label `example.org/rack`.
fn domain_noun(wanted: &RoleSpec) -> &str {
    let key = wanted.spread_by.as_deref().unwrap_or("host");
    key.rsplit('/').next().unwrap_or(key)
}

pub fn domain_name(wanted: &RoleSpec, domain: &str) -> String {
    format!("{} {domain}", domain_noun(wanted))
}
