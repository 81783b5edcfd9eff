//! Founds a MatrixOne log set: its first members are decided once, and a stored decision always wins.

use std::collections::BTreeSet;

use super::steps::Tree;
use crate::model::log_set::{
    Bootstrap, LogSet, LogSetWork, LogSpec, REPLICA_IDS, Replica, StoredConfig, config_map_name,
};
use crate::model::plan::step::LogSetStep;
use crate::model::plan::{Blocker, BlockerKind, Plan, Work};
use crate::planner::simple_plan;

/// The name of its queue must fit a label.
const LONGEST_NAME: usize = 56;
/// An ordinal is written as twelve hexadecimal digits.
const ORDINALS: std::ops::Range<i64> = 0..1 << 48;
const FIX_CONFIG: &str = "Fix spec.initialConfig";

/// What a log set's `bootstrap.toml` would hold, or why it can hold nothing usable.
pub fn bootstrap(log_set: &LogSet) -> Result<(Bootstrap, Vec<String>), Vec<Blocker>> {
    let spec = &log_set.spec;
    let asked = spec.log_shard_replicas.unwrap_or(if spec.replicas >= 3 { 3 } else { 1 });
    let members =
        decided(log_set).unwrap_or_else(|| first_members(asked)).map_err(|blocker| vec![blocker])?;
    let blockers = misfits(spec, &members);
    if !blockers.is_empty() {
        return Err(blockers);
    }
    let mut warnings = Vec::new();
    let decided = members.len();
    if usize::try_from(asked) != Ok(decided) {
        warnings.push(format!(
            "the spec asks for {asked} log shard replicas, but {decided} were decided, and the decision wins"
        ));
    }
    let (shards, restore_from) = (spec.log_shards.unwrap_or(1), spec.restore_from.clone());
    Ok((Bootstrap { members, shards, restore_from }, warnings))
}

/// The stored decision, if there is one, once it is known to be one that the log service accepts.
pub fn decided(log_set: &LogSet) -> Option<Result<Vec<Replica>, Blocker>> {
    let checked = log_set.decision.clone()?.and_then(|members| flaw(&members).map_or(Ok(members), Err));
    Some(checked.map_err(|why| {
        BlockerKind::BadDecision.blocks(
            format!("the stored decision cannot be used: {why}"),
            "Quorate never replaces it. Fix the annotation, or remove it if the log set has never started",
        )
    }))
}

fn flaw(members: &[Replica]) -> Option<String> {
    let (mut ids, mut ordinals) = (BTreeSet::new(), BTreeSet::new());
    let (first, last) = (REPLICA_IDS.start, REPLICA_IDS.end - 1);
    for &Replica { ordinal, replica_id } in members {
        if !REPLICA_IDS.contains(&replica_id) {
            return Some(format!("replica id {replica_id} is outside {first} to {last}"));
        } else if !ORDINALS.contains(&ordinal) {
            return Some(format!("no pod has the ordinal {ordinal}"));
        } else if !ids.insert(replica_id) {
            return Some(format!("replica id {replica_id} is used twice"));
        } else if !ordinals.insert(ordinal) {
            return Some(format!("ordinal {ordinal} is used twice"));
        }
    }
    members.is_empty().then(|| "it has no members".to_owned())
}

fn first_members(count: i64) -> Result<Vec<Replica>, Blocker> {
    let most = REPLICA_IDS.end - REPLICA_IDS.start;
    if !(1..=most).contains(&count) {
        let detail = format!("logShardReplicas must be from 1 to {most}, not {count}");
        return Err(BlockerKind::BadLogSet.blocks(detail, FIX_CONFIG));
    }
    Ok((0..count).map(|ordinal| Replica { ordinal, replica_id: REPLICA_IDS.start + ordinal }).collect())
}

/// What the log service would refuse, or wait on for ever.
fn misfits(spec: &LogSpec, members: &[Replica]) -> Vec<Blocker> {
    let (log_shards, dn_shards) = (spec.log_shards.unwrap_or(1), spec.dn_shards.unwrap_or(1));
    let pods = members.iter().map(|member| member.ordinal + 1).max().unwrap_or_default();
    let mut blockers = Vec::new();
    let mut refuse =
        |detail: &str, remedy: &str| blockers.push(BlockerKind::BadLogSet.blocks(detail, remedy));
    if log_shards < 1 {
        refuse(&format!("logShards must be at least 1, not {log_shards}"), FIX_CONFIG);
    }
    if dn_shards != log_shards {
        let detail = format!("dnShards is {dn_shards}, but must equal logShards, which is {log_shards}");
        refuse(&detail, FIX_CONFIG);
    }
    if spec.replicas < pods {
        let detail = format!("its members need {pods} pods, but spec.replicas is {}", spec.replicas);
        refuse(&detail, &format!("Raise spec.replicas to {pods}"));
    }
    if spec.restore_from.as_ref().is_some_and(|path| path.contains(char::is_control)) {
        refuse("restoreFrom has a control character", FIX_CONFIG);
    }
    blockers
}

/// Where a ConfigMap that exists is not this decision's. It is never updated, as pods may have read it.
pub fn config_conflict(
    log_set: &LogSet,
    members: Option<&[Replica]>,
    config: &StoredConfig,
) -> Option<Blocker> {
    let name = config_map_name(&log_set.id.name);
    let expected = members.map(|members| members.iter().map(|member| member.member()).collect::<Vec<_>>());
    let why = if !config.owners.is_empty() && !config.owners.contains(&log_set.uid) {
        "belongs to another object"
    } else if expected.is_none() {
        "exists, but the decision that it was made from is gone"
    } else if config.members != expected {
        "does not list the decided members"
    } else if config.replicas != members.and_then(|members| members.len().try_into().ok()) {
        "sets a number of log shard replicas that differs from the number of its members"
    } else {
        return None;
    };
    let remedy =
        "Restore the annotation that it was made from, or delete it if the log set has never started";
    Some(BlockerKind::ForeignData.blocks(format!("ConfigMap {name} {why}"), remedy))
}

pub fn plan(log_set: &LogSet, config: Option<&StoredConfig>) -> Plan {
    let (name, decided) = (&log_set.id.name, decided(log_set));
    let refusal = if log_set.deleting {
        let detail = format!("log set {name} is being deleted");
        Some(BlockerKind::ClusterDeleting.blocks(detail, "Create it again once it is gone"))
    } else if name.len() > LONGEST_NAME {
        let detail = format!("its name is over {LONGEST_NAME} characters");
        Some(BlockerKind::BadLogSet.blocks(detail, "Choose a shorter one"))
    } else {
        match decided.clone().transpose() {
            Err(blocker) => Some(blocker),
            Ok(members) => config.and_then(|config| config_conflict(log_set, members.as_deref(), config)),
        }
    };
    let (bootstrap, warnings, blockers) = match (refusal, bootstrap(log_set), config) {
        (Some(blocker), ..) => (None, Vec::new(), vec![blocker]),
        (_, Ok((bootstrap, warnings)), _) => (config.is_none().then_some(bootstrap), warnings, Vec::new()),
        (_, Err(blockers), None) => (None, Vec::new(), blockers),
        // It is founded, so the spec no longer bears on this. Scaling to zero, for one, is allowed.
        (_, Err(blockers), Some(_)) => {
            (None, blockers.into_iter().map(|blocker| blocker.detail).collect(), Vec::new())
        }
    };
    let work = LogSetWork { name: name.clone(), bootstrap, decided: decided.is_some() };
    let work = Work::LogSet { id: log_set.id.clone(), uid: log_set.uid.clone(), work };
    simple_plan(work, 1, blockers, warnings)
}

pub(super) fn steps(tree: &mut Tree, work: &LogSetWork) {
    if work.bootstrap.is_some() {
        let decided = tree.add(LogSetStep::StoreDecision, &[]);
        tree.add(LogSetStep::WriteConfig, &[&decided]);
    }
}
