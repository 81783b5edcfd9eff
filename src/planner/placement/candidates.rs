//! Judges every host for every role once, and puts the question to the solver.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use super::Placed;
use super::eligibility::{HostSecretFacts, Judge};
use super::flow::{self, Demand};
use crate::model::host::Host;
use crate::model::ids::HostId;
use crate::model::plan::{Placement, Plan, Reason, Unfit};
use crate::model::spec::{ClusterSpec, Group, Role, RoleSpec};
use crate::planner::{Goal, Observed};

/// Up to this many hosts, all their Secrets are read at once, which gives each its most telling reason.
const SMALL_FLEET: usize = 200;

/// The hosts whose Secrets should be read before `plan` is trusted: those that it takes, and as many more
/// as have proved faulty, so that a fleet full of faults takes few rounds.
pub fn unread<'a>(plan: &Plan, observed: &'a Observed) -> Vec<&'a Host> {
    let is_unread = |id: &&HostId| !observed.secrets.contains_key(id);
    if observed.hosts.len() <= SMALL_FLEET {
        return observed.hosts.values().map(AsRef::as_ref).filter(|host| is_unread(&&host.id)).collect();
    }
    let mut wanted: Vec<&HostId> =
        plan.placements().iter().map(|place| &place.host).filter(is_unread).collect();
    if !wanted.is_empty() {
        let wasted = observed.secrets.len().saturating_sub(plan.placements().len() - wanted.len());
        let is_fit = |reason| matches!(reason, Reason::NotNeeded | Reason::DomainFull);
        let fit = plan.passed_over.iter().filter(|entry| is_fit(entry.why.reason));
        wanted.extend(fit.map(|entry| &entry.host).filter(is_unread).take(wasted));
    }
    wanted.into_iter().filter_map(|id| observed.hosts.get(id)).map(AsRef::as_ref).collect()
}

pub type Verdict<'a> = Result<&'a str, Arc<Unfit>>;

/// A host that the cluster does not hold.
pub struct Other<'a> {
    pub host: &'a Host,
    /// For each of the field's groups that is wanted, the host's domain or the reason that it will not do.
    pub verdicts: Box<[Option<Verdict<'a>>]>,
    secret_facts: HostSecretFacts,
    bulk: [u64; 3],
}

impl<'a> Other<'a> {
    fn domain(&self, group: usize) -> Option<&'a str> {
        self.verdicts[group].as_ref()?.as_ref().ok().copied()
    }

    pub fn is_usable(&self) -> bool {
        self.verdicts.iter().flatten().any(Result::is_ok)
    }

    fn rule_out(&mut self, why: Unfit) {
        let why = Arc::new(why);
        for verdict in self.verdicts.iter_mut().flatten().filter(|verdict| verdict.is_ok()) {
            *verdict = Err(why.clone());
        }
    }
}

/// A group, whether they are its standbys, and hosts by their index among the others.
pub type Chosen = Vec<(Group, bool, Vec<usize>)>;

pub struct Field<'a> {
    pub judge: Judge<'a>,
    pub spec: &'a ClusterSpec,
    pub held: Vec<&'a Host>,
    /// By id.
    pub others: Vec<Other<'a>>,
    /// In their order. The spec has every group that a claimed host is in, even if it wants no host there.
    pub groups: Vec<Group>,
    rankings: Vec<Ranking<'a>>,
}

/// The hosts that could serve in one role, as numbers: the solver is asked often, and text is slow to chase.
struct Ranking<'a> {
    domains: BTreeMap<&'a str, usize>,
    /// Each host's index and its domain's. Smallest hardware first, then by name.
    hosts: Vec<(usize, usize)>,
}

impl<'a> Ranking<'a> {
    /// With each host its own domain there is nothing to spread, so they count as one.
    fn new(others: &[Other<'a>], group: usize, spread: bool) -> Self {
        let (mut domains, mut hosts) = (BTreeMap::new(), Vec::new());
        for (index, other) in others.iter().enumerate() {
            if let Some(domain) = other.domain(group) {
                let next = domains.len();
                let domain = *domains.entry(if spread { domain } else { "" }).or_insert(next);
                hosts.push((other.bulk, index, domain));
            }
        }
        hosts.sort_by_key(|(bulk, ..)| *bulk);
        Self { domains, hosts: hosts.iter().map(|&(_, index, domain)| (index, domain)).collect() }
    }

    fn open(&self, taken: &[bool]) -> impl Iterator<Item = (usize, usize)> {
        self.hosts.iter().copied().filter(|(index, _)| !taken[*index])
    }
}

impl<'a> Field<'a> {
    pub(super) fn survey(goal: Goal<'a>, spec: &'a ClusterSpec, observed: &'a Observed) -> Self {
        let subject = goal.subject;
        let judge = Judge::new(subject).requested_options(goal.options);
        let groups = Vec::from_iter(spec.groups().map(|(group, _)| group));
        let wanted =
            Vec::from_iter(groups.iter().map(|group| spec.wanted_groups().any(|(own, _)| own == *group)));
        let has_needs = spec.wanted_groups().any(|(_, wanted)| wanted.hardware.is_some());
        let (mut held, mut others, mut addresses) = (Vec::new(), Vec::new(), Vec::new());
        // Both maps are in the order of their ids, so one walk pairs them.
        let mut secrets = observed.secrets.iter().peekable();
        let mut latest = vec![None; groups.len()];
        others.reserve(observed.hosts.len());
        for host in observed.hosts.values().map(AsRef::as_ref).filter(|host| subject.considers(host)) {
            while secrets.next_if(|(id, _)| **id < host.id).is_some() {}
            let secret_facts = judge
                .secret_facts(host, secrets.next_if(|(id, _)| **id == host.id).map(|(_, secrets)| secrets));
            let address = secret_facts.as_ref().ok().and_then(|secret_facts| secret_facts.address);
            if subject.holds(host) {
                addresses.extend(address.map(|address| (address, host, None)));
                held.push(host);
                continue;
            }
            let verdicts = groups.iter().zip(&wanted).zip(&mut latest).map(|((group, is_wanted), latest)| {
                is_wanted.then(|| judge.suits(host, group).map_err(|unfit| shared(latest, unfit)))
            });
            let mut other = Other {
                host,
                verdicts: verdicts.collect(),
                secret_facts: HostSecretFacts::default(),
                bulk: host.hardware.bulk(has_needs),
            };
            match secret_facts {
                Ok(secret_facts) => other.secret_facts = secret_facts,
                Err(unfit) => other.rule_out(unfit),
            }
            if (spec.dynamic_roles || goal.intent.is_repair()) && host.is_live() == Some(false) {
                other.rule_out(Reason::Silent.because("is off, or its BMC does not answer"));
            }
            if goal.options.unasked && !observed.lab_addresses.contains_key(&host.id) {
                other.rule_out(Reason::Preflight.because("is not contacted until a person asks"));
            }
            if let Some(why) = observed.unfit.get(&host.id) {
                other.rule_out(Reason::Preflight.because(why));
            }
            if other.is_usable() || host.consumer.is_some() {
                addresses.extend(address.map(|address| (address, host, Some(others.len()))));
            }
            others.push(other);
        }
        // SIP's own sample shares addresses, so there it is only a warning.
        if subject.sip.is_none() {
            rule_out_shared(addresses, &mut others);
        }
        let ranking = |(index, group)| Ranking::new(&others, index, spec.spread_by(group).is_some());
        let rankings = groups.iter().enumerate().map(ranking).collect();
        Self { judge, spec, held, others, groups, rankings }
    }

    pub fn wanted(&self, group: &Group) -> &'a RoleSpec {
        static NOTHING: LazyLock<RoleSpec> = LazyLock::new(RoleSpec::default);
        self.spec.group(group).unwrap_or(&NOTHING)
    }

    /// The pools, and then the plain workers, whose selector is usually the widest.
    pub fn worker_groups(&self) -> impl Iterator<Item = &Group> {
        let pools = self.groups.iter().filter(|group| group.pool.is_some());
        pools.chain(self.groups.iter().filter(|group| **group == Group::WORKER))
    }

    /// `None` if the group is not wanted.
    pub fn verdict<'o>(&self, other: &'o Other<'a>, group: &Group) -> Option<&'o Verdict<'a>> {
        other.verdicts[self.groups.binary_search(group).ok()?].as_ref()
    }

    /// `None` unless the host could serve in the group.
    pub fn domain(&self, other: &Other<'a>, group: &Group) -> Option<&'a str> {
        other.domain(self.groups.binary_search(group).ok()?)
    }

    pub fn index_of(&self, id: &HostId) -> Option<usize> {
        self.others.binary_search_by(|other| other.host.id.cmp(id)).ok()
    }

    /// For each of the others, whether it has a slot.
    pub fn taken(&self, placed: &Placed) -> Vec<bool> {
        let mut taken = vec![false; self.others.len()];
        let claims = placed.placements.iter().filter(|place| !place.held);
        for index in claims.filter_map(|place| self.index_of(&place.host)) {
            taken[index] = true;
        }
        taken
    }

    /// The hosts that could still serve in a group, best first.
    pub fn candidates(&self, group: &Group, taken: &[bool]) -> Vec<usize> {
        let ranking = self.groups.binary_search(group).ok().map(|index| &self.rankings[index]);
        ranking.into_iter().flat_map(|ranking| ranking.open(taken)).map(|(index, _)| index).collect()
    }

    pub fn placement(&self, index: usize, group: &Group, standby: bool) -> Option<Placement> {
        let other = &self.others[index];
        Some(Placement { standby, ..other.secret_facts.place(other.host, group, self.domain(other, group)?) })
    }

    /// Fills the slots that `placed` leaves open. `cap` tries another `maxPerDomain` for one group.
    pub fn choose(&self, placed: &Placed, cap: Option<(&Group, usize)>) -> Chosen {
        let taken = self.taken(placed);
        let (mut kinds, mut demands) = (Vec::new(), Vec::new());
        for standby in [false, true] {
            for (group, ranking) in self.groups.iter().zip(&self.rankings) {
                let wanted = self.wanted(group);
                let spread = wanted.spread_by.is_some();
                let serving = || placed.serving(group, standby);
                let count = wanted.count(standby).saturating_sub(serving().count());
                let candidates = if count == 0 { Vec::new() } else { ranking.open(&taken).collect() };
                let mut held = vec![0; ranking.domains.len()];
                for domain in serving().filter_map(|place| ranking.domains.get(place.domain.as_str())) {
                    held[*domain] += 1;
                }
                let cap = match cap {
                    _ if standby || !spread => usize::MAX,
                    Some((changed, cap)) if changed == group => cap,
                    _ => wanted.cap(group.role),
                };
                let stands_in_for = kinds.iter().position(|kind| *kind == (group, false));
                let tier = 2 * u8::from(!standby) + u8::from(group.role == Role::ControlPlane);
                demands.push(Demand { count, cap, held, candidates, stands_in_for, tier });
                kinds.push((group, standby));
            }
        }
        let chosen = kinds.into_iter().zip(flow::solve(self.others.len(), 0, &demands));
        chosen.map(|((group, standby), hosts)| (group.clone(), standby, hosts)).collect()
    }
}

/// Neighbours are mostly unfit for the same reason, and then keep one copy of it.
fn shared(latest: &mut Option<Arc<Unfit>>, unfit: Unfit) -> Arc<Unfit> {
    latest.take_if(|latest| **latest != unfit);
    latest.get_or_insert_with(|| Arc::new(unfit)).clone()
}

/// Two hosts with one address may be one machine, or behind one NAT. Neither is taken.
fn rule_out_shared(mut addresses: Vec<(IpAddr, &Host, Option<usize>)>, others: &mut [Other]) {
    addresses.sort_by_key(|(address, ..)| *address);
    for sharers in addresses.chunk_by(|a, b| a.0 == b.0).filter(|sharers| sharers.len() > 1) {
        for (position, (address, _, index)) in sharers.iter().enumerate() {
            let neighbour = &sharers[usize::from(position == 0)].1.id.name;
            if let Some(index) = index {
                others[*index]
                    .rule_out(Reason::SharedAddress.because(format!("shares {address} with {neighbour}")));
            }
        }
    }
}
