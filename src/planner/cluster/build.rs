//! What each host needs before the cluster is whole.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::founding::{host_blockers, phase};
use super::host_prep::{self, Candidate};
use super::preflight;
use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::FoundingMember;
use crate::model::etcd::membership::LeavingState;
use crate::model::host::Host;
use crate::model::host::machine::{Contact, Facts, JOINED_STAMP, Volume, image_stamp};
use crate::model::host::ssh::Reach;
use crate::model::host::system::HostPrep;
use crate::model::ids::{HostId, Uid};
use crate::model::plan::build::{Build, HostWork, Provisioning};
use crate::model::plan::{Blocker, BlockerKind, Intent, Placement};
use crate::model::program::{Architecture, Builds, Pins, Program, version_in};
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
    let founding = observed.cluster_secrets.founding.as_ref();
    let mut members = founding.map_or_else(|| first_members(placements), |founding| founding.members.clone());
    let (mut membership, mut restore, mut refusal) = (None, None, None);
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
    let site = Site { goal, observed, programs: &programs, network: layout.as_ref().zip(first) };

    let mut survey = Survey { blockers: site.whole_faults(placements), ..Survey::default() };
    survey.blockers.extend(refusal);
    let moves =
        founding.is_some_and(|founding| founding.members.first().map(|member| member.address) != first);
    if (membership.is_some() || moves) && layout.as_ref().is_some_and(|layout| layout.endpoint.is_none()) {
        survey.blockers = vec![lone_control_plane(intent, observed)];
    }
    let mut hosts = BTreeMap::new();
    for place in placements.iter().filter(|place| !observed.is_bystander(goal, place)) {
        let work = site.work(place, &mut survey.warnings);
        if let Some(fault) = work.as_ref().err().and_then(|faults| faults.first())
            && (observed.member(&place.host).is_none()
                || (intent == Intent::Replace && !observed.is_seated(&place.host)))
            && !goal.options.takes(&place.host)
        {
            survey.unfit.insert(place.host.clone(), fault.detail.clone());
        }
        match work {
            // In a recovery it is taken down, and joins in a later plan.
            Ok(_) if intent == Intent::Recover && members.iter().all(|member| member.host != place.host) => {}
            Ok(Some(_))
                if place.is_voter()
                    && membership.as_ref().is_some_and(|work| !work.joins.contains(&place.host)) =>
            {
                survey
                    .warnings
                    .push(format!("{} needs work too; apply again after this plan", place.host.name));
            }
            Ok(work) => hosts.extend(work.map(|work| (place.host.clone(), work))),
            Err(faults)
                if place.role == Role::Worker
                    && !intent.is_repair()
                    && !faults.iter().any(stops_everything) =>
            {
                survey.left_out.insert(place.host.clone(), faults);
            }
            Err(faults) => survey.blockers.extend(faults),
        }
    }
    if let Some((restore, first)) = restore.as_ref().zip(first) {
        let layout = layout.clone().unwrap_or_else(|| Setup::default().layout(first));
        survey.blockers.extend(
            restore.backup().into_iter().flat_map(|backup| restore::misfits(backup, &programs, &layout)),
        );
        survey.warnings.extend(restore::warnings(subject, observed, restore, &programs, members.len()));
    }
    if !survey.blockers.is_empty() {
        return survey;
    }
    let schedulable = observed.stored.as_ref().and_then(|cluster| cluster.status.schedulable);
    let retaints = layout.is_some() && schedulable != Some(subject.spec.control_planes_take_workloads());
    let mut images = observed.images.clone();
    images.retain(|architecture, _| {
        hosts.values().any(|work: &HostWork| {
            work.architecture == *architecture && work.preparation.preps.contains(&HostPrep::Images)
        })
    });
    let runtimes = host_prep::pins(
        &observed.runtimes,
        hosts.values().map(|work| (work.architecture, &work.preparation)),
    );
    let (founded, mut behind) = (founding.is_some(), membership::behind(observed));
    behind.retain(|_| membership.is_none() && restore.is_none());
    let runs = |host: &&HostId| match (observed.etcd.as_ref(), observed.contacts.get(*host)) {
        (Some(etcd), _) => etcd.report.member(host).is_some_and(|member| member.reachable == Some(true)),
        (None, contact) => matches!(contact, Some(Contact::Seen(facts)) if facts.is_running(Program::Etcd)),
    };
    let is_steady = membership.is_none() && restore.is_none();
    let running =
        members.iter().map(|member| &member.host).filter(|host| is_steady && runs(host)).cloned().collect();
    survey.build =
        (retaints || !hosts.is_empty() || membership.is_some() || !behind.is_empty()).then_some(Build {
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
    survey
}

/// A change of the only member of a cluster that has no endpoint.
fn lone_control_plane(intent: Intent, observed: &Observed) -> Blocker {
    let members = observed.cluster_secrets.founding.iter().flat_map(|founding| &founding.members);
    let only = list(members.map(|member| &member.host.name));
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

/// These say that a host is not the one that was meant, which no approver should be let to overlook.
fn stops_everything(fault: &Blocker) -> bool {
    use BlockerKind::*;
    matches!(fault.reason, HostKeyChanged | ForeignData | HeldHostUnusable)
}

/// The programs that a build uploads, and those that its founding decision would pin.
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
    programs: &'a Builds,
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
        faults.extend(named(&|place| *self.contact(place) == Contact::NoDriver).map(|hosts| {
            BlockerKind::NoHostDriver.blocks(
                format!("a loopback address is reached only in this machine's lab, which leaves out {hosts}"),
                format!(
                    "Check QUORATE_HOME, or use `{}` to claim the hosts and give them roles",
                    self.goal.subject.command("schedule")
                ),
            )
        }));
        faults.extend(named(&|place| *self.contact(place) == Contact::NotAsked).map(|hosts| {
            BlockerKind::NoHostDriver.blocks(
                format!("an engine does not contact {hosts} before a person has"),
                format!("Run `quorate apply {} --propose`", self.goal.subject.cluster.name),
            )
        }));
        faults.extend(named(&|place| in_lab(place) == self.network.is_some()).map(|hosts| {
            BlockerKind::WrongAddress.blocks(
                format!("hosts of the lab and real ones cannot form one cluster, as with {hosts}"),
                "Narrow the selectors",
            )
        }));
        let Some((layout, first)) = self.network else { return faults };
        if layout.endpoint.is_none() && placements.iter().filter(|place| place.is_voter()).count() > 1 {
            faults.push(BlockerKind::NoEndpoint.blocks(
                "several control planes need one API address, or every node would depend on the first",
                "Set endpoint.virtualAddress to a free address on their subnet, or endpoint.balancer to your own",
            ));
        }
        let others = placements.iter().filter_map(|place| place.address).chain(layout.virtual_address());
        let mut all = others.chain([layout.pods.addr(), layout.services.addr()]);
        faults.extend(all.find(|other| other.is_ipv4() != first.is_ipv4()).map(|other| {
            BlockerKind::WrongAddress.blocks(
                format!("{first} and {other} are of different families"),
                "Use only IPv4 or only IPv6, for the hosts, the endpoint and both ranges",
            )
        }));
        let surveyed = placements.iter().filter_map(|place| match self.contact(place) {
            Contact::Seen(facts) => Some((place, facts.system.as_deref()?)),
            _ => None,
        });
        let is_new = self.observed.cluster_secrets.founding.is_none()
            && !placements.iter().any(|place| matches!(self.contact(place), Contact::Seen(facts) if self.former_use(place, facts).is_some()));
        let unused = layout.virtual_address().filter(|_| is_new);
        faults.extend(preflight::duplicates(&surveyed.collect::<Vec<_>>(), unused));
        faults
    }

    /// The cluster whose services and data must go before the host can take its place.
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
        let (Some(address), Some(host)) = (place.address, self.observed.hosts.get(&place.host)) else {
            let detail = format!("{name} belongs to this cluster, but its address is unknown");
            return Err(vec![
                BlockerKind::HeldHostUnusable.blocks(detail, "Mend its network data, or exclude it"),
            ]);
        };
        let in_lab = HostWork { architecture: Architecture::NATIVE, ..HostWork::default() };
        let reach = || {
            host.reach(address, &self.goal.subject.spec.setup.ssh).map_err(|why| {
                vec![
                    BlockerKind::HeldHostUnusable
                        .blocks(format!("{name}: {why}"), "Mend it with kubectl annotate"),
                ]
            })
        };
        match self.contact(place) {
            // Nothing runs on a worker of the lab, so its claim is all there is to it.
            Contact::NotNeeded => Ok((!place.standby && !self.is_built()).then_some(in_lab)),
            Contact::Blank => self.provision(place, host, reach()?).map(Some),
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
                        let candidate = Candidate {
                            system,
                            role: place.role,
                            address,
                            layout,
                            setup: &self.goal.subject.spec.setup,
                            kubernetes: version_in(self.programs, Program::Kubelet),
                        };
                        let work = self.on_node(place, host, facts, &candidate, reach()?, is_needed);
                        let mut found = preflight::faults(place, facts, &candidate, first);
                        found.extend(
                            self.observed
                                .backup
                                .as_ref()
                                .filter(|_| place.is_voter())
                                .and_then(|backup| preflight::lacks_room(name, system, backup.bytes)),
                        );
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
                if faults.is_empty() {
                    Ok(work.map(|work| HostWork { clears, drains, ..work }))
                } else {
                    Err(faults)
                }
            }
            contact => preflight::no_contact(&place.host, contact, address.is_loopback()).map_or(
                Ok(None),
                |mut fault| {
                    if place.held && self.goal.intent.restores() {
                        fault.remedy += &format!(". If it is gone for good, pass --abandon {name}");
                    } else if place.held
                        && self.observed.is_established()
                        && !self.goal.options.takes(&place.host)
                    {
                        fault.remedy += &format!(
                            ". If it is dead: `quorate replace {} {name}`",
                            self.goal.subject.cluster.name
                        );
                    }
                    Err(vec![fault])
                },
            ),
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
        preparation.preps.extend(
            archives.any(|archive| !facts.files.contains(&image_stamp(*archive))).then_some(HostPrep::Images),
        );

        let runs = |programs: &[Program]| programs.iter().all(|program| facts.is_seen_to(*program));
        let is_staged = !is_needed
            && system.runtime.is_prepared
            && preparation.preps.iter().all(|prep| prep.is_rolled())
            && facts.owner.is_some()
            && host.pin() == Ok(Some(reach.clone()))
            && facts.has_programs(&Program::uploads(place.role, true), &self.pins(architecture));
        let is_node = facts.files.contains(JOINED_STAMP) && runs(&layout.node_services());
        let leads = self.is_built() && is_serving(facts) && runs(layout.balancers());
        if is_staged && (place.standby || (is_node && (place.role == Role::Worker || leads))) {
            return None;
        }
        // A host that is in service gets these in a roll, and not at once with all the others.
        if is_node {
            preparation.preps.retain(|prep| !prep.is_rolled());
            preparation.details.retain(|prep, _| !prep.is_rolled());
        }
        Some(HostWork { architecture, reach: Some(reach), preparation, ..HostWork::default() })
    }

    fn provision(&self, place: &Placement, host: &Host, reach: Reach) -> Result<HostWork, Vec<Blocker>> {
        let (name, state) = (&place.host.name, host.state_word());
        let refuse = |obstacle: BlockerKind, detail, remedy: &str| Err(vec![obstacle.blocks(detail, remedy)]);
        if self.observed.member(&place.host).is_some()
            && !self.observed.must_rejoin(self.goal, &place.host)
            && !self.restores()
        {
            let detail = format!("{name} is an etcd member, but Metal3 says that it is {state}");
            return refuse(
                BlockerKind::MemberWiped,
                detail,
                &format!(
                    "It must not rejoin under its old id. Run `quorate replace {} {name}`",
                    self.goal.subject.cluster.name
                ),
            );
        }
        let provisioning = match state {
            _ if self.goal.subject.spec.setup.image.is_none() => None,
            "available" | "ready" if !host.has_image => Some(Provisioning::Start),
            "available" | "ready" | "preparing" | "provisioning" if reach.host_key.is_some() => {
                Some(Provisioning::Follow)
            }
            _ => None,
        };
        if provisioning.is_none() {
            let detail = format!("{name} runs no operating system: it is {state}");
            return refuse(
                BlockerKind::HostUnreachable,
                detail,
                "Wait for Metal3, set image in the spec, or exclude it",
            );
        }
        let Some(Ok(architecture)) = host.hardware.architecture.as_deref().map(str::parse) else {
            let detail = format!("{name} has not been inspected as amd64 or arm64");
            return refuse(
                BlockerKind::UnsupportedHost,
                detail,
                "Have Metal3 inspect it, or set its spec.architecture",
            );
        };
        let mut preparation =
            self.network.map(|(layout, _)| host_prep::for_blank_host(place.role, layout)).unwrap_or_default();
        preparation
            .preps
            .extend(self.observed.images.contains_key(&architecture).then_some(HostPrep::Images));
        Ok(HostWork {
            architecture,
            // The key is made as the image is set, and is read from the pin.
            reach: Some(Reach { host_key: None, ..reach }),
            provisioning,
            preparation,
            ..HostWork::default()
        })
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
