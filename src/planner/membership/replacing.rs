//! Whether a replacement can be asked for, and what is left to do when there is no standby or free host.

use std::collections::BTreeSet;

use crate::model::host::Host;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::ids::HostId;
use crate::model::plan::options::{Alternative, Offer, PlanOptions};
use crate::model::plan::{Blocker, BlockerKind};
use crate::model::spec::Role;
use crate::model::text::list;
use crate::planner::placement::{self, domain_name, what_if};
use crate::planner::{Goal, Observed};

pub fn refusal(goal: Goal, observed: &Observed) -> Option<Blocker> {
    let (name, options) = (&goal.subject.cluster.name, goal.options);
    let refuse = |detail: String, remedy: String| Some(BlockerKind::NotReplaceable.blocks(detail, remedy));
    if !observed.is_established() && !goal.intent.restores() {
        let remedy = format!("Put the host under `exclude` in the spec, and run `quorate apply {name}`");
        return refuse(format!("{name} has no running etcd to join yet"), remedy);
    }
    let held = observed.hosts.values().filter(|host| goal.subject.holds(host)).map(|host| &host.id);
    let members = observed.members();
    let own: Vec<&str> =
        held.chain(members.map(|member| &member.host)).map(|host| host.name.as_str()).collect();
    if let Some(unknown) = options.replaced.iter().find(|old| !own.contains(&old.as_str())) {
        // Hosts' names are all alike, so the nearest is no guess at the one that should go.
        let remedy = format!("Its hosts are {}; see `quorate hosts`", list(BTreeSet::from_iter(own)));
        return refuse(format!("{unknown} is not a host of {name}"), remedy);
    }
    if options.with.is_some() && options.replaced.len() > 1 {
        return refuse("one host cannot replace several".into(), "Leave out --with".into());
    }
    None
}

/// The hosts to be replaced, as far as the inventory still has them.
fn replaced<'a>(goal: Goal, observed: &'a Observed) -> Vec<&'a Host> {
    let ids = goal.options.replaced.iter().map(|name| HostId::new(&goal.subject.cluster.namespace, name));
    ids.filter_map(|id| observed.hosts.get(&id)).map(AsRef::as_ref).collect()
}

/// From the mildest to the most costly. Each is offered only if its own placement works out.
pub fn offers(goal: Goal, observed: &Observed) -> Vec<Offer> {
    let subject = goal.subject;
    let (cluster, asked, old) = (&subject.cluster.name, goal.options, replaced(goal, observed));
    let tried = |options: &PlanOptions| {
        Some(placement::place(Goal { options, ..goal }, observed)).filter(|placed| placed.blockers.is_empty())
    };
    let with = |host: &Host| PlanOptions { with: Some(host.id.name.clone()), ..asked.clone() };
    let mut offers = Vec::new();
    for host in old.iter().filter(|host| observed.leaver(&host.id).is_none() || observed.is_down(&host.id)) {
        if host.bmc.is_some() || observed.lab_addresses.contains_key(&host.id) {
            let action = if host.is_live() == Some(false) { PowerAction::On } else { PowerAction::Reboot };
            let request =
                PowerRequest { host: host.id.clone(), action, hard: action.stops(), drains: !action.stops() };
            let text = format!("Power-cycle {}: if it comes back, nothing has to change", host.id.name);
            offers.push(Alternative::Power(request).offered(cluster, text));
        }
    }
    if let [only] = old[..] {
        let text = format!("Rebuild {} in place, if it answers: its data is moved aside", only.id.name);
        offers.push(Alternative::Replace(with(only)).offered(cluster, text));
        let workers = observed.hosts.values().map(AsRef::as_ref);
        let workers = workers.filter(|host: &&Host| subject.holds(host) && host.role() == Some(Role::Worker));
        let actives = workers.clone().filter(|host| !host.is_standby()).count();
        let is_control_plane = only.role() == Some(Role::ControlPlane);
        let mut workers =
            Vec::from_iter(workers.filter(|host| is_control_plane && host.is_live() != Some(false)));
        // Only the domain decides, so one worker of each will do.
        let key = subject.spec.roles.control_plane.spread_by.as_deref();
        workers
            .sort_by_key(|host| (host.domain(key) != only.domain(key), host.domain(key), !host.is_standby()));
        workers.dedup_by_key(|host| host.domain(key));
        if let Some(worker) = workers.into_iter().take(8).find(|host| tried(&with(host)).is_some()) {
            let mut text = format!("Drain the worker {}, and make it a control plane", worker.id.name);
            if actives == 1 && !worker.is_standby() {
                text += ". It is the only worker, so its pods may have nowhere to go";
            }
            offers.push(Alternative::Replace(with(worker)).offered(cluster, text));
        }
    }
    let relaxed = PlanOptions { relax_spread: true, ..asked.clone() };
    if !asked.relax_spread
        && let Some(placed) = tried(&relaxed)
    {
        let losses = what_if::losses(&subject.spec, &placed.placements);
        let fatal = losses.iter().filter(|loss| loss.voters_lost > 1 && !loss.quorum_survives);
        let domains = list(fatal.map(|loss| domain_name(&subject.spec.roles.control_plane, &loss.domain)));
        let mut text = "Relax the spread for this plan".to_owned();
        if !domains.is_empty() {
            text += &format!(": losing {domains} would then cost quorum");
        }
        offers.push(Alternative::Replace(relaxed).offered(cluster, text));
    }
    offers
}
