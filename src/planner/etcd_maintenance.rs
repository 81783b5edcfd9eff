//! Plans to defragment etcd's databases, to end a NOSPACE alarm, and to move the leader.

use super::membership::quorum::{Membership, tally};
use super::steps::Tree;
use crate::model::cluster::Cluster;
use crate::model::etcd::maintenance::{EtcdMaintenance, EtcdTask};
use crate::model::etcd::membership::LeavingState;
use crate::model::etcd::{CORRUPT, EtcdReport, Member, NO_SPACE};
use crate::model::ids::{EtcdClusterId, HostId};
use crate::model::plan::step::EtcdStep;
use crate::model::plan::{Blocker, BlockerKind, ClusterRef, Plan, Work};
use crate::model::spec::ClusterSpec;
use crate::model::text::{list, size};
use crate::planner::simple_plan;

pub fn plan(cluster: &Cluster, task: EtcdTask, cluster_id: EtcdClusterId, etcd: &Membership) -> Plan {
    let name = &cluster.id.name;
    let chosen = match task {
        EtcdTask::Defragment | EtcdTask::ClearNoSpace => to_defragment(name, task, etcd),
        EtcdTask::MoveLeader => leader_to_move(name, etcd).map(|leader| (vec![leader], Vec::new())),
    };
    let blockers = Vec::from_iter(chosen.clone().err());
    let (members, warnings) = chosen.unwrap_or_default();
    let work = EtcdMaintenance { cluster_id, members };
    let approvals = cluster.standing_spec().map_or(1, ClusterSpec::approvals);
    simple_plan(Work::Etcd { cluster: ClusterRef::of(cluster), task, work }, approvals, blockers, warnings)
}

/// The members, and the warnings about them.
fn to_defragment(
    cluster: &str,
    task: EtcdTask,
    etcd: &Membership,
) -> Result<(Vec<HostId>, Vec<String>), Blocker> {
    objection(cluster, task, etcd)?;
    let report = &etcd.report;
    if task == EtcdTask::ClearNoSpace && !report.has_alarm(NO_SPACE) {
        return Ok(Default::default());
    }
    let served = || report.members.iter().filter(|member| etcd.leaver(member) == LeavingState::Healthy);
    let mut warnings = Vec::new();
    if served().count() == 1 {
        warnings.push("the API pauses, because the only member cannot serve while it is defragmented".into());
    }
    if task == EtcdTask::Defragment && !served().any(is_worth_it) {
        warnings.push("over half of each database is in use, so there is little to gain".to_owned());
    }
    let down = list(report.members.iter().filter(|member| member.is_down()).map(|member| &member.name));
    if !down.is_empty() {
        warnings
            .push(format!("{down} cannot be defragmented, and may raise the alarm again once it is back"));
    }
    Ok((served().filter_map(|member| member.host.clone()).collect(), warnings))
}

fn leader_to_move(cluster: &str, etcd: &Membership) -> Result<HostId, Blocker> {
    let (now, see) = (tally(cluster, etcd)?, format!("See `quorate etcd members {cluster}`"));
    if now.healthy < 2 {
        return Err(BlockerKind::QuorumAtRisk.blocks("there is no other healthy voter to take over", see));
    }
    let leader =
        etcd.report.members.iter().find(|member| member.leader).and_then(|member| member.host.clone());
    leader
        .ok_or_else(|| BlockerKind::QuorumUnknown.blocks("none of the cluster's hosts is known to lead", see))
}

pub(super) fn steps(tree: &mut Tree, task: EtcdTask, EtcdMaintenance { members, .. }: &EtcdMaintenance) {
    let Some(first) = members.first() else { return };
    let each = members.iter().map(|host| EtcdStep::Defragment { host: host.clone() });
    let defragment = Vec::from_iter(each.chain([EtcdStep::DefragmentLeader]));
    let steps = match task {
        EtcdTask::Defragment => defragment,
        EtcdTask::ClearNoSpace => [vec![EtcdStep::Compact], defragment, vec![EtcdStep::Disarm]].concat(),
        EtcdTask::MoveLeader => vec![EtcdStep::MoveLeader { host: first.clone() }],
    };
    tree.chain(Vec::new(), steps.into_iter().map(|step| (true, step)));
}

pub fn is_worth_it(member: &Member) -> bool {
    member.db_size.zip(member.db_in_use).is_none_or(|(size, in_use)| in_use * 2 < size)
}

/// A member answers nothing while it is defragmented. That is accepted for a repair, when nothing can be
/// written anyway, and otherwise only with all the others up. Each step asks again.
pub fn objection(cluster: &str, task: EtcdTask, etcd: &Membership) -> Result<(), Blocker> {
    let now = tally(cluster, etcd)?;
    if etcd.report.has_alarm(CORRUPT) {
        let detail = "etcd has the alarm CORRUPT, which defragmenting cannot fix";
        return Err(BlockerKind::Alarm.blocks(detail, format!("See `quorate status {cluster}`")));
    }
    if task == EtcdTask::Defragment && now.healthy < now.voters {
        let detail = format!("{now}, and a member cannot serve while it is defragmented");
        return Err(BlockerKind::QuorumAtRisk.blocks(detail, "Bring every member back first"));
    }
    Ok(())
}

/// `lab-01 16.0M (15.8M in use), …`
pub fn sizes(report: &EtcdReport) -> String {
    list(report.members.iter().filter_map(|member| {
        Some(format!("{} {} ({} in use)", member.name, size(member.db_size?), size(member.db_in_use?)))
    }))
}
