//! What is taken down on the hosts that leave a cluster, or go back to standing by.

use std::collections::BTreeMap;

use super::preflight;
use crate::model::etcd::founding::FoundingMember;
use crate::model::host::Host;
use crate::model::host::machine::{Contact, Volume};
use crate::model::ids::HostId;
use crate::model::plan::build::Teardown;
use crate::model::plan::{Blocker, BlockerKind, Intent, Placement, Release};
use crate::model::program::Program;
use crate::model::spec::Role;
use crate::model::text::list;
use crate::planner::{Goal, Observed, restore};

/// The states in which Metal3 says that nothing of the cluster runs on a host.
const EMPTY_STATES: [&str; 5] = ["available", "ready", "preparing", "provisioning", "deprovisioning"];

#[derive(Default)]
pub struct Leaving {
    pub hosts: BTreeMap<HostId, Teardown>,
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<String>,
}

/// Whether a plan has installed anything on a real host. The pin comes before all else.
pub fn is_installed(observed: &Observed, host: &HostId) -> bool {
    observed.hosts.get(host).is_some_and(|host| host.ssh_pin.is_some())
}

pub fn plan(goal: Goal, observed: &Observed, placements: &[Placement], releases: &[Release]) -> Leaving {
    let intent = goal.intent;
    let mut leaving = Leaving::default();
    if !intent.builds() && !intent.destroys() {
        let installed = releases.iter().filter(|release| is_installed(observed, &release.host));
        let names = list(installed.map(|release| &release.host.name));
        if !names.is_empty() {
            let detail = format!("{names} must be drained and reset first, which `{intent}` never does");
            leaving.blockers.push(BlockerKind::WouldRemove.blocks(detail, goal.subject.use_apply()));
        }
        return leaving;
    }
    let is_node = |host: &HostId| {
        observed.facts(host).is_some_and(|facts| facts.services.contains_key(&Program::Kubelet))
    };
    let has_served = |place: &&Placement| match place.role {
        Role::Worker => is_node(&place.host) && !goal.options.rebuilds(&place.host),
        Role::ControlPlane => observed.member(&place.host).is_some(),
    };
    let demoted = placements.iter().filter(|place| place.standby).filter(has_served);
    // A recovery goes on from one member, and the others join it in a later plan.
    let survivor =
        (intent == Intent::Recover).then(|| restore::survivor(goal, observed, placements).ok()).flatten();
    let outlived = placements.iter().filter(|place| {
        survivor.as_ref().is_some_and(|survivor| place.host != *survivor)
            && observed.member(&place.host).is_some()
    });
    let staying = demoted.chain(outlived).map(|place| &place.host);
    for host in staying.chain(releases.iter().map(|release| &release.host)) {
        leaving.add(goal, observed, host);
    }
    for member in observed.members().filter(|member| goal.options.dismisses(&member.host)) {
        if releases.iter().all(|release| release.host != member.host) {
            leaving.add_lost(goal, observed, member);
        }
    }
    for host in removed(goal, observed) {
        leaving.add_returned(observed, host);
    }
    if intent == Intent::Bootstrap && !leaving.hosts.is_empty() {
        let names = list(leaving.hosts.keys().map(|host| &host.name));
        let detail = format!("this would drain {names}, and bootstrap never removes anything");
        leaving.blockers.push(BlockerKind::WouldRemove.blocks(detail, goal.subject.use_apply()));
    }
    leaving
}

/// The hosts that left while they were down, if this plan would reset those that are back.
pub fn removed<'a>(goal: Goal<'a>, observed: &'a Observed) -> impl Iterator<Item = &'a Host> {
    let resets = goal.intent == Intent::Apply || goal.intent.destroys();
    let is_removed = move |host: &&Host| resets && goal.subject.has_removed(host) && host.consumer.is_none();
    observed.hosts.values().map(AsRef::as_ref).filter(is_removed)
}

/// Whether a host that leaves is known to be down, so that no plan waits for it to answer.
pub fn is_given_up(goal: Goal, observed: &Observed, host: &Host) -> bool {
    !goal.deletes && (observed.is_down(&host.id) || host.removed_from.is_some())
}

fn reached(observed: &Observed, host: &Host) -> Teardown {
    let reach = host.pin().ok().flatten();
    let address = reach.as_ref().map(|reach| reach.address).or(observed.lab_addresses.get(&host.id).copied());
    Teardown { host_uid: host.uid.clone(), address, reach, ..Teardown::default() }
}

fn has_nodes(goal: Goal, observed: &Observed) -> bool {
    !goal.deletes && observed.founding().is_some_and(|founding| founding.layout.is_some())
}

impl Leaving {
    fn add(&mut self, goal: Goal, observed: &Observed, id: &HostId) {
        let (name, Some(host)) = (&id.name, observed.hosts.get(id)) else { return };
        let (contact, is_member) = (observed.contacts.get(id), observed.member(id).is_some());
        let is_untouched = contact.is_none()
            || (observed.unfit.contains_key(id) && !observed.lab_addresses.contains_key(id));
        if !is_member && !is_installed(observed, id) && is_untouched {
            return;
        }
        let deprovisions = goal.intent == Intent::Deprovision && host.was_provisioned_by_quorate();
        let mut teardown = Teardown {
            deprovisions,
            skips_cleaning: deprovisions && host.skips_cleaning,
            drains: has_nodes(goal, observed),
            ..reached(observed, host)
        };
        let is_abandoned = goal.options.abandoned.contains(name);
        let is_silent = matches!(contact, Some(Contact::Unreachable(_)));
        let is_lab_non_member = !is_member && observed.lab_addresses.contains_key(id) && !goal.deletes;
        match contact {
            _ if is_given_up(goal, observed, host) => teardown.down = true,
            _ if is_member && is_abandoned && !goal.deletes => teardown.down = true,
            _ if is_abandoned => {
                self.warnings.push(format!(
                    "{name} is abandoned: it keeps its keys, and its services are not stopped. It rejoins the cluster if it comes back before it is reset"
                ));
                (teardown.address, teardown.reach) = (None, None);
            }
            _ if is_silent && !observed.is_voter(id) && (goal.intent.is_repair() || is_lab_non_member) => {
                teardown.down = true
            }
            Some(Contact::Blank) if EMPTY_STATES.contains(&host.state_word()) => {
                (teardown.address, teardown.reach) = (None, None);
            }
            _ => match objection(observed, id, contact) {
                None => teardown.resets = true,
                Some(Blocker { reason, detail, remedy, .. }) => {
                    let remedy = format!("{remedy}. Or release it without a reset, with --abandon {name}");
                    return self.blockers.push(reason.blocks(detail, remedy));
                }
            },
        }
        teardown.bmc = host.bmc.as_ref().filter(|_| teardown.down).map(|bmc| bmc.address.clone());
        self.hosts.insert(id.clone(), teardown);
    }

    fn add_lost(&mut self, goal: Goal, observed: &Observed, member: &FoundingMember) {
        let FoundingMember { host, host_uid, .. } = member.clone();
        self.warnings.push(format!(
            "{} is no longer the cluster's host, so it is neither reset nor fenced",
            host.name
        ));
        self.hosts
            .insert(host, Teardown { host_uid, drains: has_nodes(goal, observed), ..Teardown::default() });
    }

    fn add_returned(&mut self, observed: &Observed, host: &Host) {
        if let Some(Blocker { detail, .. }) = objection(observed, &host.id, observed.contacts.get(&host.id)) {
            self.warnings.push(format!(
                "a host that was removed is still to be reset, and has the cluster's keys: {detail}"
            ));
        } else {
            let teardown = Teardown { resets: true, returned: true, ..reached(observed, host) };
            self.hosts.insert(host.id.clone(), teardown);
        }
    }
}

/// Why a host cannot be reset. A failed login says nothing of whether it runs.
fn objection(observed: &Observed, id: &HostId, contact: Option<&Contact>) -> Option<Blocker> {
    let (name, ours) = (&id.name, observed.stored.as_ref().map(|cluster| &cluster.uid));
    match contact {
        Some(Contact::Seen(facts)) => {
            let is_foreign = match &facts.volume {
                Volume::Empty => false,
                Volume::Unmarked => true,
                Volume::Marked { marker, .. } => Some(&marker.cluster_uid) != ours,
            };
            let has_other_kubelet = facts.system.as_ref().is_some_and(|system| system.has_other_kubelet);
            let detail = format!("{name} has etcd data or a kubelet that is not this cluster's");
            (is_foreign || has_other_kubelet)
                .then(|| BlockerKind::ForeignData.blocks(detail, "Find out whose it is"))
        }
        Some(Contact::Blank) => {
            let detail = format!("Metal3 does not say whether {name} runs");
            Some(BlockerKind::HostUnreachable.blocks(detail, "Wait until it does"))
        }
        contact => {
            let in_lab = observed.lab_addresses.contains_key(id);
            contact.and_then(|contact| preflight::no_contact(id, contact, in_lab)).or_else(|| {
                Some(BlockerKind::NoHostDriver.blocks(
                    format!("{name} has no pinned host key, and is not in this machine's lab"),
                    "Pin it with `quorate apply` while the spec still includes it, or check QUORATE_HOME",
                ))
            })
        }
    }
}
