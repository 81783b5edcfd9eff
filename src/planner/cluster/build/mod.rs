//! What each host needs before the cluster is whole.

mod provisioning;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::files;
use super::founding::{host_blockers, phase};
use super::host_prep::{self, Candidate};
use super::{limits, preflight};
use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::FoundingMember;
use crate::model::etcd::membership::LeavingState;
use crate::model::host::Host;
use crate::model::host::machine::{Contact, Facts, JOINED_STAMP, Volume, image_stamp};
use crate::model::host::ssh::Reach;
use crate::model::host::system::HostPrep;
use crate::model::ids::{HostId, Uid};
use crate::model::plan::build::{Build, HostWork};
use crate::model::plan::{Blocker, BlockerKind, Intent, Placement};
use crate::model::program::{Architecture, PinnedBinaries, Pins, Program, version_in};
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, Setup};
use crate::model::text::list;
use crate::planner::{Goal, Observed, membership, restore};

#[derive(Default)]
pub struct Survey {
    /// `None` if the cluster is built and whole, or if anything blocks.
    pub build: Option<Build>,
    pub blockers: Vec<Blocker>,
    /// What is wrong with workers that the rest can do without.
    pub left_out: BTreeMap<HostId, Vec<Blocker>>,
    /// Why a host that another could stand in for will not do.
    pub unfit: BTreeMap<HostId, String>,
    pub warnings: Vec<String>,
}

pub fn survey(goal: Goal, observed: &Observed, placements: &[Placement]) -> Survey {
    let Goal { subject, intent, .. } = goal;
    let founding = observed.founding();
    let mut members = founding.map_or_else(|| first_members(placements), |founding| founding.members.clone());
    let mut membership = None;
    let mut restore = None;
    let mut refusal = None;
    match restore::plan(goal, observed, placements) {
        Ok(Some((planned, starting))) => (restore, members) = (Some(planned), starting),
        Ok(None) => match membership::plan(goal, observed, placements) {
            Ok(Some(change)) => (membership, members) = (Some(change.work), change.members),
            other => refusal = other.err(),
        },
        Err(blocker) => refusal = Some(blocker),
    }
    let first = members.first().map(|member| member.address);
    let layout = match founding {
        Some(founding) => founding.layout.clone(),
        None => first.filter(|first| !first.is_loopback()).map(|first| subject.spec.setup.layout(first)),
    };
    let mut programs = observed.programs.clone();
    for (architecture, pins) in founding.iter().flat_map(|founding| &founding.programs) {
        programs.entry(*architecture).or_default().extend(pins);
    }
    let started = &observed.to_build_with(&subject.spec).setup;
    let site = Site { goal, observed, started, programs: &programs, network: layout.as_ref().zip(first) };

    let mut survey = Survey { blockers: site.whole_faults(placements), ..Survey::default() };
    survey.blockers.extend(refusal);
    let moves =
        founding.is_some_and(|founding| founding.members.first().map(|member| member.address) != first);
    if (membership.is_some() || moves) && layout.as_ref().is_some_and(|layout| layout.endpoint.is_none()) {
        survey.blockers = vec![lone_control_plane(intent, observed)];
    }
    let mut hosts = BTreeMap::<HostId, HostWork>::new();
    for place in placements.iter().filter(|place| !observed.is_bystander(goal, place)) {
        let mut work = site.work(place, &mut survey.warnings);
        // Whoever works on it may have stopped its services on purpose. But if that work gave it a new address or an
        // empty disk, it can become healthy only through this plan.
        let needs_this = place.moved_from.is_some()
            || observed.must_rejoin(goal, &place.host)
            || observed.facts(&place.host).is_some_and(|facts| facts.services.is_empty() && !place.standby);
        if intent.follows_spec()
            && !needs_this
            && work != Ok(None)
            && let Some(blocker) = observed.in_maintenance(&place.host)
        {
            work = Err(vec![blocker]);
        }
        if let Some(fault) = work.as_ref().err().and_then(|faults| faults.first())
            && (observed.member(&place.host).is_none()
                || (intent == Intent::Replace && !observed.is_voter(&place.host)))
            && !goal.options.takes(&place.host)
        {
            survey.unfit.insert(place.host.clone(), fault.detail.clone());
        }
        let must_wait =
            place.is_voter() && membership.as_ref().is_some_and(|work| !work.joins.contains(&place.host));
        let is_optional = place.role == Role::Worker && !intent.is_repair();
        match work {
            // In a recovery it is taken down, and joins in a later plan.
            Ok(_) if intent == Intent::Recover && members.iter().all(|member| member.host != place.host) => {}
            Ok(Some(_)) if must_wait => {
                survey
                    .warnings
                    .push(format!("{} needs work too; apply again after this plan", place.host.name));
            }
            Ok(work) => hosts.extend(work.map(|work| (place.host.clone(), work))),
            Err(faults) if is_optional && !faults.iter().any(stops_everything) => {
                survey.left_out.insert(place.host.clone(), faults);
            }
            Err(faults) => survey.blockers.extend(faults),
        }
    }
    if let Some((restore, first)) = restore.as_ref().zip(first) {
        let layout = layout.clone().unwrap_or_else(|| Setup::default().layout(first));
        if let Some(backup) = restore.backup() {
            survey.blockers.extend(restore::misfits(backup, &programs, &layout));
        }
        survey.warnings.extend(restore::warnings(subject, observed, restore, &programs, members.len()));
    }
    if !survey.blockers.is_empty() {
        return survey;
    }
    let schedulable = observed.status().and_then(|status| status.schedulable);
    let retaints = layout.is_some() && schedulable != Some(subject.spec.control_planes_take_workloads());
    let loaders = || hosts.values().filter(|work| work.preparation.preps.contains(&HostPrep::Images));
    let mut images = observed.images.clone();
    images.retain(|architecture, _| loaders().any(|work| work.architecture == *architecture));
    let preparations = hosts.values().map(|work| (work.architecture, &work.preparation));
    let runtimes = host_prep::pins(&observed.runtimes, preparations);
    let is_steady = membership.is_none() && restore.is_none();
    let behind = if is_steady { membership::behind(observed) } else { Vec::new() };
    let runs = |host: &HostId| match &observed.etcd {
        Some(etcd) => etcd.report.member(host).is_some_and(|member| member.reachable == Some(true)),
        None => observed.facts(host).is_some_and(|facts| facts.is_running(Program::Etcd)),
    };
    let running =
        members.iter().map(|member| member.host.clone()).filter(|host| is_steady && runs(host)).collect();
    if retaints || !hosts.is_empty() || membership.is_some() || !behind.is_empty() {
        let founded = founding.is_some();
        survey.build = Some(Build {
            behind,
            running,
            programs,
            images,
            runtimes,
            members,
            membership,
            restore,
            layout,
            founded,
            hosts,
        });
    }
    survey
}

/// A change of the only member of a cluster that has no endpoint.
fn lone_control_plane(intent: Intent, observed: &Observed) -> Blocker {
    let only = list(observed.members().map(|member| &member.host.name));
    let moving = "found a cluster from a backup: `quorate etcd backups --spec BACKUP` prints its spec, \
                  which needs another name, free hosts and an endpoint";
    BlockerKind::NoEndpoint.blocks(
        format!("the cluster was founded with no endpoint, so every node knows only the address of {only}"),
        if intent.follows_spec() {
            format!("Set roles.controlPlane.active to 1, and do not exclude {only}. For other control planes, {moving}")
        } else {
            format!("Bring {only} back, or {moving}")
        },
    )
}

/// These say that a host is not the one that was meant, so they block the whole plan.
fn stops_everything(fault: &Blocker) -> bool {
    use BlockerKind::*;
    matches!(fault.reason, HostKeyChanged | ForeignData | HeldHostUnusable)
}

/// The binaries that a build uploads, and those that its founding decision would pin.
pub fn uploads(build: &Build, placements: &[Placement]) -> BTreeMap<Architecture, BTreeSet<Program>> {
    let mut uploads = BTreeMap::<_, BTreeSet<_>>::new();
    for (place, work) in placements.iter().filter_map(|place| Some((place, build.hosts.get(&place.host)?))) {
        uploads.entry(work.architecture).or_default().extend(build.uploads(place));
    }
    uploads
}

struct Site<'a> {
    goal: Goal<'a>,
    observed: &'a Observed,
    /// What services are started with, which may be older than the spec.
    started: &'a Setup,
    programs: &'a PinnedBinaries,
    /// With the first member's address. `None` in the lab.
    network: Option<(&'a Layout, IpAddr)>,
}

impl Site<'_> {
    fn contact(&self, place: &Placement) -> &Contact {
        if self.observed.is_bystander(self.goal, place) {
            return &Contact::NotNeeded;
        }
        self.observed.contacts.get(&place.host).unwrap_or(&Contact::NoDriver)
    }

    fn restores(&self) -> bool {
        self.goal.intent.restores() || self.observed.backup.is_some()
    }

    fn is_built(&self) -> bool {
        phase(self.observed) == ClusterPhase::Built
    }

    fn pins(&self, architecture: Architecture) -> Pins {
        self.programs.get(&architecture).cloned().unwrap_or_default()
    }

    /// What is wrong with the cluster rather than with one host.
    fn whole_faults(&self, placements: &[Placement]) -> Vec<Blocker> {
        let named = |which: &dyn Fn(&Placement) -> bool| {
            let hosts = placements.iter().filter(|place| place.address.is_some() && which(place));
            Some(list(hosts.map(|place| &place.host.name))).filter(|names| !names.is_empty())
        };
        let in_lab = |place: &Placement| place.address.is_some_and(|address| address.is_loopback());
        let mut faults = Vec::new();
        if let Some(hosts) = named(&|place| *self.contact(place) == Contact::NoDriver) {
            let schedule = self.goal.subject.command("schedule");
            faults.push(BlockerKind::NoHostDriver.blocks(
                format!(
                    "a loopback address is reached only in this machine's lab, which does not have {hosts}"
                ),
                format!("Check QUORATE_HOME, or use `{schedule}` to claim the hosts and give them roles"),
            ));
        }
        if let Some(hosts) = named(&|place| *self.contact(place) == Contact::NotAsked) {
            let detail =
                format!("an engine does not contact {hosts} until a person has made a plan that does");
            let remedy = format!("Run `quorate apply {} --propose`", self.goal.subject.cluster.name);
            faults.push(BlockerKind::NoHostDriver.blocks(detail, remedy));
        }
        if let Some(hosts) = named(&|place| in_lab(place) == self.network.is_some()) {
            let detail = format!(
                "lab hosts and real hosts cannot form one cluster, and this plan would mix in {hosts}"
            );
            let remedy = "Narrow the selectors, so that they match only one kind";
            faults.push(BlockerKind::WrongAddress.blocks(detail, remedy));
        }
        let Some((layout, first)) = self.network else { return faults };
        if layout.endpoint.is_none() && placements.iter().filter(|place| place.is_voter()).count() > 1 {
            faults.push(BlockerKind::NoEndpoint.blocks(
                "several control planes need one API address, or every node would depend on the first",
                "Set endpoint.virtualAddress to a free address on their subnet, or endpoint.balancer to your own load balancer",
            ));
        }
        let others = placements.iter().filter_map(|place| place.address).chain(layout.virtual_address());
        let mut all = others.chain([layout.pods.addr(), layout.services.addr()]);
        if let Some(other) = all.find(|other| other.is_ipv4() != first.is_ipv4()) {
            let detail = format!("{first} and {other} are of different IP families");
            faults.push(BlockerKind::WrongAddress.blocks(detail, limits::ONE_FAMILY));
        }
        let seen = || {
            placements.iter().filter_map(|place| match self.contact(place) {
                Contact::Seen(facts) => Some((place, facts)),
                _ => None,
            })
        };
        let surveyed = seen().filter_map(|(place, facts)| Some((place, facts.system.as_deref()?)));
        let is_new = self.observed.founding().is_none()
            && seen().all(|(place, facts)| self.former_use(place, facts).is_none());
        let unused = if is_new { layout.virtual_address() } else { None };
        faults.extend(preflight::duplicates(&Vec::from_iter(surveyed), unused));
        faults
    }

    /// The cluster whose services and data must go before the host can take its role.
    fn former_use(&self, place: &Placement, facts: &Facts) -> Option<Uid> {
        let (observed, host, own) = (self.observed, &place.host, self.goal.subject.uid.as_ref());
        // The cluster that the backup is of, on its own hosts, when its management API was lost.
        if let Some(former) = observed.backup.as_ref().map(|backup| &backup.cluster_uid)
            && facts.marked_for() == Some(former)
            && own != Some(former)
            && observed.member(host).is_none()
        {
            return Some(former.clone());
        }
        let own = own?;
        let is_used = match observed.member(host) {
            Some(_) => place.is_voter() && !self.restores() && observed.must_rejoin(self.goal, host),
            None if self.goal.options.rebuilds(host) => true,
            // What a worker, or a member that has left, has left behind.
            None => {
                let is_ours = facts.marked_for().map_or(facts.system.is_none(), |marked| marked == own);
                let is_blank = facts.volume == Volume::Empty && !facts.has_config();
                place.held
                    && place.role == Role::ControlPlane
                    && (observed.is_established() || self.goal.intent.restores())
                    && is_ours
                    && !is_blank
            }
        };
        is_used.then(|| own.clone())
    }

    /// `None` for a host that is as it should be.
    fn work(&self, place: &Placement, warnings: &mut Vec<String>) -> Result<Option<HostWork>, Vec<Blocker>> {
        let name = &place.host.name;
        let unusable = |detail, remedy: &str| vec![BlockerKind::HeldHostUnusable.blocks(detail, remedy)];
        let (Some(address), Some(host)) = (place.address, self.observed.hosts.get(&place.host)) else {
            let detail = format!("{name} belongs to this cluster, but its address is unknown");
            return Err(unusable(detail, "Fix its network data, or exclude it"));
        };
        let in_lab = HostWork { architecture: Architecture::NATIVE, ..HostWork::default() };
        let reach = host.reach(address, &self.goal.subject.spec.setup.ssh);
        let reach = reach.map_err(|why| unusable(format!("{name}: {why}"), "Fix it with kubectl annotate"));
        match self.contact(place) {
            // Nothing runs on a worker of the lab, so its claim is all there is to it.
            Contact::NotNeeded => Ok((!place.standby && !self.is_built()).then_some(in_lab)),
            contact if *contact == Contact::Blank || self.reinstalls(host) => {
                self.provision(place, host, reach?).map(Some).map_err(|fault| vec![fault])
            }
            Contact::Seen(found) => {
                let (owner, clears) = (self.goal.subject.uid.as_ref(), self.former_use(place, found));
                let cleared = clears.as_ref().map(|former| found.cleared(former, owner));
                let facts = cleared.as_ref().unwrap_or(found);
                let mut faults =
                    host_blockers(place, facts, owner, &self.observed.cluster_secrets, self.restores());
                let is_needed = clears.is_some() || (self.restores() && place.is_voter());
                // One that is cleared, or goes back to standing by, leaves etcd first.
                faults.retain(|fault| {
                    fault.reason != BlockerKind::MemberWiped || (clears.is_none() && !place.standby)
                });
                let work = match (&facts.system, self.network) {
                    (Some(system), Some((layout, first))) => {
                        let setup = &self.goal.subject.spec.setup;
                        let kubernetes = version_in(self.programs, Program::Kubelet);
                        let candidate =
                            Candidate { system, role: place.role, address, layout, setup, kubernetes };
                        let work = self.on_node(place, host, facts, &candidate, reach?, is_needed);
                        let mut found = preflight::faults(place, facts, &candidate, first);
                        if place.is_voter()
                            && let Some(backup) = &self.observed.backup
                        {
                            found.extend(preflight::lacks_room(name, system, backup.bytes));
                        }
                        warnings.extend(preflight::warnings(place, &candidate));
                        // A host that is left alone holds nothing up.
                        if work.is_some() {
                            faults.extend(found)
                        } else {
                            warnings.extend(found.into_iter().map(|fault| fault.detail))
                        }
                        work
                    }
                    _ => {
                        let is_staged = !is_needed
                            && facts.has_programs(&Program::CONTROL_PLANE, &self.pins(Architecture::NATIVE));
                        let is_settled =
                            is_staged && (place.standby || (self.is_built() && is_serving(facts)));
                        (!is_settled && place.role == Role::ControlPlane).then_some(in_lab)
                    }
                };
                let serves =
                    self.observed.leaver(&place.host).is_none_or(|state| state == LeavingState::Healthy);
                let drains = clears.is_some()
                    && clears.as_ref() == owner
                    && serves
                    && found.files.contains(JOINED_STAMP);
                let absent = files::absent(self.started, self.observed, place, clears.is_some());
                let mut gets_files = false;
                if work.is_some() {
                    let lacking = files::lacking(self.started, place, facts, &absent);
                    faults.extend(lacking.iter().map(|named| files::blocker(&place.host, named)));
                    match files::for_build(
                        self.started,
                        &self.observed.file_secrets,
                        place,
                        facts,
                        self.is_built(),
                    ) {
                        Ok((_, changes)) => gets_files = !changes.is_empty(),
                        Err(fault) => faults.push(fault),
                    }
                }
                if !faults.is_empty() {
                    return Err(faults);
                }
                Ok(work.map(|work| HostWork { clears, drains, files: gets_files, ..work }))
            }
            contact => {
                let fault = preflight::no_contact(&place.host, contact, address.is_loopback());
                let Some(mut fault) = fault else { return Ok(None) };
                let Goal { subject, intent, options, .. } = self.goal;
                if place.held && intent.restores() {
                    fault.remedy += &format!(". If it is gone for good, pass --abandon {name}");
                } else if place.held && self.observed.is_established() && !options.takes(&place.host) {
                    fault.remedy +=
                        &format!(". If it is dead: `quorate replace {} {name}`", subject.cluster.name);
                }
                Err(vec![fault])
            }
        }
    }

    fn on_node(
        &self,
        place: &Placement,
        host: &Host,
        facts: &Facts,
        candidate: &Candidate,
        reach: Reach,
        is_needed: bool,
    ) -> Option<HostWork> {
        let Candidate { system, layout, .. } = *candidate;
        let architecture = system.machine.parse().unwrap_or_default();
        let reach = Reach { host_key: system.host_key.clone(), ..reach };
        let mut preparation = candidate.preparation(false);
        let mut archives = self.observed.images.get(&architecture).into_iter().flat_map(BTreeMap::keys);
        if archives.any(|archive| !facts.files.contains(&image_stamp(*archive))) {
            preparation.preps.insert(HostPrep::Images);
        }

        let runs = |programs: &[Program]| programs.iter().all(|program| facts.is_seen_to(*program));
        let is_staged = !is_needed
            && system.runtime.is_prepared
            && preparation.preps.iter().all(|prep| prep.is_rolled())
            && facts.owner.is_some()
            && host.pin() == Ok(Some(reach.clone()))
            && facts.has_programs(&Program::uploads(place.role, true), &self.pins(architecture));
        // The services of one that has moved are a rollout's to mend.
        let is_node = facts.files.contains(JOINED_STAMP)
            && (runs(&layout.node_services(candidate.setup)) || facts.has_moved_to(candidate.address));
        let leads = self.is_built() && is_serving(facts) && runs(layout.balancers());
        if is_staged && (place.standby || (is_node && (place.role == Role::Worker || leads))) {
            return None;
        }
        // A host that is in service gets these in a rollout, and not at once with all the others.
        if is_node {
            preparation.preps.retain(|prep| !prep.is_rolled());
            preparation.details.retain(|prep, _| !prep.is_rolled());
        }
        Some(HostWork { architecture, reach: Some(reach), preparation, ..HostWork::default() })
    }
}

fn is_serving(facts: &Facts) -> bool {
    facts.is_configured()
        && facts.is_sealed()
        && Program::CONTROL_PLANE.into_iter().all(|program| facts.is_seen_to(program))
}

fn first_members(placements: &[Placement]) -> Vec<FoundingMember> {
    let voters = placements.iter().filter(|place| place.is_voter()).enumerate();
    voters.filter_map(|(ordinal, place)| place.as_member(ordinal)).collect()
}
