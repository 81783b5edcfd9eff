//! Works out how etcd gets from the members that it has to the voters that a plan places.

pub mod liveness;
pub mod quorum;
pub mod replacing;

use std::collections::BTreeMap;
use std::net::IpAddr;

use self::quorum::{Membership, may_add, tally};
use super::Observed;
use super::placement::address;
use crate::model::etcd::Member;
use crate::model::etcd::founding::{EtcdIdentity, Founding, FoundingMember};
use crate::model::etcd::membership::{LeavingState, MembershipWork, Removal};
use crate::model::host::machine::Facts;
use crate::model::host::ssh::Reach;
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Intent, Placement};
use crate::model::text::list;
use crate::planner::Goal;

impl Observed {
    pub fn member(&self, host: &HostId) -> Option<&FoundingMember> {
        self.cluster_secrets.founding.as_ref()?.member(host)
    }

    /// The founding decision and etcd's ids, once both are stored. From then on members can come and go.
    pub fn established(&self) -> Option<(&Founding, &EtcdIdentity)> {
        self.founding().zip(self.cluster_secrets.identity.as_ref())
    }

    pub fn is_established(&self) -> bool {
        self.established().is_some()
    }

    /// How a member would leave. `None` if it is none, or if etcd gave no list.
    pub fn leaver(&self, host: &HostId) -> Option<LeavingState> {
        let etcd = self.etcd.as_ref().filter(|etcd| etcd.report.listed && self.member(host).is_some())?;
        Some(etcd.report.member(host).map_or(LeavingState::Unlisted, |member| etcd.leaver(member)))
    }

    pub fn is_down(&self, host: &HostId) -> bool {
        self.leaver(host) == Some(LeavingState::Down)
    }

    /// Whether it is a voter, both as decided and as far as etcd says.
    pub fn is_voter(&self, host: &HostId) -> bool {
        self.member(host).is_some_and(|member| !member.joining)
            && self.leaver(host).is_none_or(|state| state >= LeavingState::Down)
    }

    /// Whether a member has to leave, and join again under a new id, to keep its slot.
    pub fn must_rejoin(&self, goal: Goal, host: &HostId) -> bool {
        let is_wiped = self.facts(host).is_some_and(Facts::lacks_data);
        self.is_established()
            && self.member(host).is_some()
            && (is_wiped
                || !self.is_voter(host)
                || goal.options.rebuilds(host)
                || self.moved.contains_key(host))
    }

    /// Whether the plan repairs something else, and leaves this host alone.
    pub fn is_bystander(&self, goal: Goal, place: &Placement) -> bool {
        goal.intent.is_repair()
            && place.held
            && !place.reassigned
            && !goal.options.takes(&place.host)
            && (!place.is_voter() || (self.is_voter(&place.host) && !goal.intent.restores()))
    }
}

/// The members whose marker, and so whose balancers, list other members than the founding decision does.
pub fn behind(observed: &Observed) -> Vec<HostId> {
    let (Some(founding), true) = (observed.founding(), observed.is_established()) else { return Vec::new() };
    let is_behind = |host: &&HostId| {
        observed.marker(host).is_some_and(|marker| marker.member != founding.marker(host, None).member)
    };
    observed.members().map(|member| &member.host).filter(is_behind).cloned().collect()
}

/// The members to which the inventory gives another address, each with the way to reach it there.
/// A lone member has nobody to rejoin.
pub fn readdressed(goal: Goal, observed: &Observed) -> Vec<(HostId, Reach)> {
    let spec = &goal.subject.spec;
    let elsewhere = |member: &FoundingMember| {
        let host = observed.hosts.get(&member.host).filter(|host| goal.subject.holds(host))?;
        let given =
            address::resolve(host, observed.secrets.get(&host.id), spec.host_network.as_deref()).ok()?;
        let reach = host.reach(given, &spec.setup.ssh).ok().filter(|reach| reach.host_key.is_some())?;
        (given != member.address && !given.is_loopback()).then(|| (host.id.clone(), reach))
    };
    observed.members().filter(|_| observed.members().count() > 1).filter_map(elsewhere).collect()
}

/// Of the members that answer at a new address, those that are down at their old one move first. The others follow
/// one by one, each in a plan of its own.
pub fn next_moves(observed: &Observed, found: BTreeMap<HostId, IpAddr>) -> BTreeMap<HostId, IpAddr> {
    let is_healthy = |(host, _): &(HostId, IpAddr)| observed.leaver(host) == Some(LeavingState::Healthy);
    let (healthy, down): (BTreeMap<_, _>, BTreeMap<_, _>) = found.into_iter().partition(is_healthy);
    if down.is_empty() { healthy.into_iter().take(1).collect() } else { down }
}

pub struct Change {
    pub work: MembershipWork,
    pub members: Vec<FoundingMember>,
}

/// `None` if the members are as they should be.
pub fn plan(goal: Goal, observed: &Observed, placements: &[Placement]) -> Result<Option<Change>, Blocker> {
    let Some((founding, identity)) = observed.established() else { return Ok(None) };
    let voters = || placements.iter().filter(|place| place.is_voter());
    let is_placed = |host: &HostId| voters().any(|place| place.host == *host);
    let stays =
        |member: &FoundingMember| is_placed(&member.host) && !observed.must_rejoin(goal, &member.host);
    let (mut members, leavers): (Vec<_>, Vec<_>) = observed.members().cloned().partition(stays);
    let newcomers: Vec<&Placement> =
        voters().filter(|place| members.iter().all(|member| member.host != place.host)).collect();
    if leavers.is_empty() && newcomers.is_empty() {
        return Ok(None);
    }

    let name = &goal.subject.cluster.name;
    let etcd = observed.etcd.as_ref().ok_or_else(quorum::not_asked)?;
    let before = tally(name, etcd)?;
    let removal = |member: FoundingMember| Removal {
        id: etcd.report.member(&member.host).and_then(|listed| listed.id),
        state: observed.leaver(&member.host).unwrap_or(LeavingState::Unlisted),
        ordinal: member.ordinal,
        host: member.host,
    };
    let goes_first = |removal: &Removal| removal.state != LeavingState::Healthy || is_placed(&removal.host);
    let (mut first, last): (Vec<_>, Vec<_>) = leavers.into_iter().map(removal).partition(goes_first);
    first.sort_by_key(|removal| removal.state);
    let is_stray = |member: &&Member| member.learner && member.host.is_none() && !newcomers.is_empty();
    let mut strays: Vec<_> =
        etcd.report.members.iter().filter(is_stray).filter_map(|member| member.id).collect();
    strays.sort();
    let work = MembershipWork {
        cluster_id: identity.cluster_id,
        before,
        // A repair never waits for a backup.
        waives_backup: goal.options.waive_backup
            || first.iter().any(|removal| removal.state == LeavingState::Down),
        strays,
        first,
        joins: newcomers.iter().map(|place| place.host.clone()).collect(),
        last,
    };
    let stays_down = |member: &&Member| {
        etcd.leaver(member) == LeavingState::Down
            && member.host.as_ref().is_none_or(|host| work.removal(host).is_none())
    };
    let down: Vec<&str> =
        etcd.report.members.iter().filter(stays_down).map(|member| member.name.as_str()).collect();
    check_order(&work, etcd).map_err(|sum| refusal(name, observed, sum, &down))?;
    if goal.intent == Intent::Bootstrap && work.removals().next().is_some() {
        let names = list(work.removals().map(|removal| &removal.host.name));
        let detail = format!("this would remove {names} from etcd, and bootstrap never removes anything");
        return Err(BlockerKind::WouldRemove.blocks(detail, goal.subject.use_apply()));
    }

    let next = founding.members.iter().map(|member| member.ordinal + 1).max().unwrap_or_default();
    members.extend(newcomers.into_iter().zip(next..).filter_map(|(place, ordinal)| place.as_member(ordinal)));
    Ok(Some(Change { work, members }))
}

/// Goes through the changes in their order, and gives the arithmetic of the first that must not be made.
fn check_order(work: &MembershipWork, etcd: &Membership) -> Result<(), String> {
    let remove = |tally, removal: &Removal| etcd.may_remove(&removal.host.name, removal.state, tally);
    let tally = work.first.iter().try_fold(work.before, remove)?;
    let tally = work.joins.iter().try_fold(tally, |tally, host| may_add(&host.name, tally))?;
    work.last.iter().try_fold(tally, remove).map(drop)
}

fn refusal(cluster: &str, observed: &Observed, sum: String, down: &[&str]) -> Blocker {
    let dead = observed.members().filter(|member| observed.is_down(&member.host));
    let dead = Vec::from_iter(dead.map(|member| member.host.name.as_str())).join(" ");
    let remedy = match down {
        [] if let Some(blocker) =
            observed.members().find_map(|member| observed.in_maintenance(&member.host)) =>
        {
            blocker.remedy
        }
        [] => "Add a member first, or restore a backup with `quorate etcd restore`".to_owned(),
        _ if dead.is_empty() => format!("Bring {} back first", list(down)),
        _ => format!("Bring {} back first, or run `quorate replace {cluster} {dead}`", list(down)),
    };
    BlockerKind::QuorumAtRisk.blocks(sum, remedy)
}
