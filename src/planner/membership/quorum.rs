//! Whether a cluster can lose a member, or take one. The planner checks this, and so does each step as it starts.

use std::collections::BTreeSet;

use crate::model::etcd::membership::{LeavingState, Tally};
use crate::model::etcd::{EtcdReport, Member, Quorum};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind};
use crate::model::text::list;

/// A founded cluster's etcd, as it was just seen.
#[derive(Clone, Debug, Default)]
pub struct Membership {
    pub report: EtcdReport,
    /// Members that may still answer, but that Metal3 has been asked to take down.
    pub leaving: BTreeSet<HostId>,
    /// Hosts that someone may switch off at any moment, so that no plan counts on them.
    pub in_maintenance: BTreeSet<HostId>,
}

impl Membership {
    pub fn is_in_maintenance(&self, member: &Member) -> bool {
        member.host.as_ref().is_some_and(|host| self.in_maintenance.contains(host))
    }

    fn can_count_on(&self, member: &Member) -> bool {
        self.leaver(member) == LeavingState::Healthy && !self.is_in_maintenance(member)
    }

    fn how_to_bring_back(&self, out: &[&Member]) -> String {
        match out {
            [] => "A cluster of this size cannot spare any member".to_owned(),
            [only] if self.is_in_maintenance(only) => {
                format!("{0} is in maintenance. End that first with `quorate maintenance end {0}`", only.name)
            }
            _ => format!("Bring {} back first", list(out.iter().map(|member| &member.name))),
        }
    }

    /// As [`may_remove`]. A healthy member also stays while the quorum would rest on one that is in maintenance.
    pub fn may_remove(&self, name: &str, state: LeavingState, now: Tally) -> Result<Tally, String> {
        let after = may_remove(name, state, now)?;
        let is_unsure = |member: &&Member| {
            member.name != name
                && self.leaver(member) == LeavingState::Healthy
                && self.is_in_maintenance(member)
        };
        let unsure = Vec::from_iter(self.report.members.iter().filter(is_unsure).map(|member| &member.name));
        let sure = Tally { healthy: after.healthy.saturating_sub(unsure.len()), ..after };
        if state == LeavingState::Healthy && sure.margin().is_none() {
            return Err(format!(
                "without {name}, the quorum would rest on {}, which is in maintenance",
                list(unsure)
            ));
        }
        Ok(after)
    }

    pub fn leaver(&self, member: &Member) -> LeavingState {
        let is_going = member.host.as_ref().is_some_and(|host| self.leaving.contains(host));
        match member.healthy {
            _ if member.learner => LeavingState::Learner,
            Some(true) if !is_going => LeavingState::Healthy,
            _ => LeavingState::Down,
        }
    }
}

pub fn not_asked() -> Blocker {
    BlockerKind::QuorumUnknown.blocks("etcd was not asked for its members", "Plan again")
}

/// Members whose certificates have expired may well have a quorum that cannot be seen from here.
pub fn expired(cluster: &str, report: &EtcdReport) -> Option<Blocker> {
    let names =
        list(report.members.iter().filter(|member| member.certificate_expired).map(|member| &member.name));
    (!names.is_empty()).then(|| {
        let detail = format!("etcd's certificates on {names} have expired, so its state is unknown");
        BlockerKind::QuorumUnknown.blocks(detail, format!("Run `quorate certs renew {cluster}`"))
    })
}

/// The voters as they are now, if a quorum vouches for the list. One that was not asked counts as down.
pub fn tally(cluster: &str, etcd: &Membership) -> Result<Tally, Blocker> {
    let (report, quorum) = (&etcd.report, etcd.report.quorum());
    if !report.listed || !quorum.holds() {
        if let Some(blocker) = expired(cluster, report) {
            return Err(blocker);
        }
        let down = report.members.iter().filter(|member| member.reachable != Some(true));
        let down = list(down.map(|member| &member.name));
        let silent = if down.is_empty() { String::new() } else { format!(", with no answer from {down}") };
        return Err(BlockerKind::NoQuorum.blocks(
        format!("{quorum}{silent}. The members may still have their data"),
        format!("Bring members back, which loses nothing. `quorate etcd recover {cluster}` shows the other options"),
        ));
    }
    let healthy = report.members.iter().filter(|member| etcd.leaver(member) == LeavingState::Healthy).count();
    Ok(Tally { voters: quorum.voters, healthy })
}

/// The voters after a removal, or the arithmetic against it.
pub fn may_remove(name: &str, state: LeavingState, now: Tally) -> Result<Tally, String> {
    let after = now.without(state);
    match (now.margin(), after.margin()) {
        (None, _) => Err(format!("{now}, so {name} cannot be removed")),
        (_, None) => Err(format!("without {name}, {after}")),
        _ => Ok(after),
    }
}

/// The voters once a newcomer is promoted, or the arithmetic against it. Most releases of etcd take no
/// member while one is down.
pub fn may_add(name: &str, now: Tally) -> Result<Tally, String> {
    if now.healthy < now.voters {
        let failing = Tally { voters: now.voters + 1, ..now };
        return Err(format!("{name} cannot join while a voter is down: if it then failed, {failing}"));
    }
    Ok(now.with_newcomer())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Stopping {
    /// The host runs no voter, so stopping it cannot cost the quorum.
    NotAVoter,
    /// It is the only voter, so the cluster is down for as long as it is.
    Lone,
    /// The others keep the quorum. `arithmetic` shows that, for the approver.
    Safe { voters: usize, arithmetic: String },
}

/// As [`may_stop`], for routine work. That never uses up what a larger cluster can spare.
pub fn may_take_turn(host: &HostId, etcd: &Membership) -> Result<Stopping, Blocker> {
    let stopping = may_stop(host, etcd)?;
    let others =
        etcd.report.members.iter().filter(|member| !member.learner && member.host.as_ref() != Some(host));
    let out = Vec::from_iter(others.filter(|member| !etcd.can_count_on(member)));
    if stopping == Stopping::NotAVoter || out.is_empty() {
        return Ok(stopping);
    }
    let names = list(out.iter().map(|member| &member.name));
    let detail = format!("{} is not taken out of service while etcd lacks {names}", host.name);
    Err(BlockerKind::QuorumAtRisk.blocks(detail, etcd.how_to_bring_back(&out)))
}

pub fn may_stop(host: &HostId, etcd: &Membership) -> Result<Stopping, Blocker> {
    let report = &etcd.report;
    let (name, voters) = (&host.name, report.quorum().voters);
    // A member whose peer URL was changed by hand is known only by its name.
    let is_it = |member: &Member| member.host.as_ref().map_or(member.name == *name, |id| id == host);
    let Some(own) = report.members.iter().find(|member| is_it(member) && !member.learner) else {
        return Ok(Stopping::NotAVoter);
    };
    if voters == 1 {
        return Ok(Stopping::Lone);
    }
    let others = || report.members.iter().filter(|member| !member.learner && !is_it(member));
    let unknown = list(others().filter(|member| member.healthy.is_none()).map(|member| &member.name));
    if !report.listed || !unknown.is_empty() {
        let why = if report.listed {
            format!("the health of {unknown} is unknown")
        } else {
            "etcd does not list its members".to_owned()
        };
        return Err(BlockerKind::QuorumUnknown.blocks(
            format!("{name} is a voter, and {why}, so stopping it might cost the quorum"),
            "See `quorate etcd members`, and power on any member that is off",
        ));
    }
    let stays = |member: &&Member| etcd.can_count_on(member);
    let (left, needed) = (others().filter(stays).count(), Quorum::majority(voters));
    let sum = format!("without {name}, {left} of {voters} voters are healthy and {needed} are needed");
    let Some(margin) = left.checked_sub(needed) else {
        let remedy = etcd.how_to_bring_back(&Vec::from_iter(others().filter(|member| !stays(member))));
        return Err(BlockerKind::QuorumAtRisk.blocks(sum, remedy));
    };
    let leader = if own.leader { "; it is the leader, so there will be an election" } else { "" };
    let arithmetic = format!("{sum}, so the quorum holds and survives {margin} more{leader}");
    Ok(Stopping::Safe { voters, arithmetic })
}
