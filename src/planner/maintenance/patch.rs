//! Which hosts a patch or a rolling reboot takes, and in which order.

use std::collections::BTreeMap;

use super::{Decision, Seen, SeenHost};
use crate::model::ids::HostId;
use crate::model::plan::maintenance::{MaintenanceWork, Patch, Update};
use crate::model::plan::rollout::BatchSizes;
use crate::model::plan::{Blocker, BlockerKind};
use crate::model::spec::ClusterSpec;
use crate::model::text::list;
use crate::planner::membership::quorum::{Stopping, may_take_turn};

type Chosen<'a> = BTreeMap<&'a HostId, &'a SeenHost>;

pub fn decide(patch: &Patch, seen: &Seen, approved: Option<&MaintenanceWork>) -> Result<Decision, Blocker> {
    if seen.is_lab && patch.update.is_some() {
        return Err(BlockerKind::UnsupportedHost.blocks(
            "lab hosts are folders on this machine, so they get no packages and run no script",
            format!("To see a roll in the lab, run `quorate reboot {}`", seen.cluster.id.name),
        ));
    }
    let mut decision = Decision::default();
    let chosen = choose(patch, seen, approved, &mut decision)?;
    decision.left_out.extend(seen.out_of_reach.keys().cloned());
    if chosen.is_empty() && !decision.left_out.is_empty() {
        let detail = format!(
            "{} cannot be reached, and no other host needs work",
            list(decision.left_out.iter().map(|id| &id.name))
        );
        return Err(BlockerKind::HostUnreachable
            .blocks(detail, format!("See `quorate status {}`", seen.cluster.id.name)));
    }
    for member in seen.members_in_order(chosen.clone().into_iter()) {
        if may_take_turn(&member, &seen.etcd)? == Stopping::Lone {
            let name = &member.name;
            decision.warnings.push(format!("{name} is the only etcd member, so the API goes down with it"));
        } else {
            seen.has_another_api_server(&member)?;
        }
    }
    decision.batches = batches(seen, &chosen);
    if let Some(approved) = approved.filter(|approved| approved.hosts.keys().eq(chosen.keys().copied())) {
        decision.batches.clone_from(&approved.batches);
        decision.left_out.clone_from(&approved.left_out);
    }
    Ok(decision)
}

fn choose<'a>(
    patch: &Patch,
    seen: &'a Seen,
    approved: Option<&MaintenanceWork>,
    decision: &mut Decision,
) -> Result<Chosen<'a>, Blocker> {
    let mut chosen = Chosen::new();
    for (id, found) in
        seen.hosts.iter().filter(|(id, _)| approved.is_none_or(|work| work.hosts.contains_key(id)))
    {
        let name = &id.name;
        if seen.is_in_maintenance(id) && !patch.hosts.contains(name) {
            decision
                .warnings
                .push(format!("{name} is in maintenance, so it is skipped. Name it with --host"));
            continue;
        }
        let state = match &found.state {
            Ok(state) => &state.patching,
            Err(why) if approved.is_some() || patch.hosts.contains(name) || found.host.is_member() => {
                let remedy = "Bring it back first, or choose other hosts with --selector or --host";
                return Err(BlockerKind::HostUnreachable.blocks(why, remedy));
            }
            // Among hundreds, one is always down.
            Err(why) => {
                decision.warnings.push(format!("{name} is left out: {why}"));
                decision.left_out.insert(id.clone());
                continue;
            }
        };
        if patch.update == Some(Update::Packages) && state.family.is_none() {
            let detail = format!("{name} has neither apt nor dnf");
            return Err(BlockerKind::UnsupportedHost.blocks(detail, "Patch it with --script FILE"));
        }
        if state.needs_reboot || !patch.is_for_needed_reboots() {
            chosen.insert(id, found);
        }
    }
    Ok(chosen)
}

/// Workers come first, so that a bad patch shows where it costs least. The first host goes alone.
fn batches(seen: &Seen, chosen: &Chosen) -> Vec<Vec<HostId>> {
    let default = ClusterSpec::default();
    let spec = seen.cluster.standing_spec().unwrap_or(&default);
    let having = |standby: bool| {
        let hosts = chosen.iter().filter(move |(_, it)| !it.host.is_member() && it.host.standby == standby);
        hosts.map(|(id, it)| (*id, &it.host.target))
    };
    let sizes = BatchSizes::of(spec, seen.actives.iter().cloned());
    let others = [false, true].into_iter().flat_map(|standby| sizes.batches(having(standby)));
    let members = seen.members_in_order(chosen.clone().into_iter()).into_iter().map(|member| vec![member]);
    let mut batches =
        Vec::from_iter(others.map(|batch| Vec::from_iter(batch.into_iter().cloned())).chain(members));
    if let Some(first) = batches.first_mut().filter(|first| first.len() > 1) {
        let canary = vec![first.remove(0)];
        batches.insert(0, canary);
    }
    batches
}
