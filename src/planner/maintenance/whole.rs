//! Stops a whole cluster, and starts it again.

use std::collections::BTreeMap;

use super::{Decision, Seen, SeenHost};
use crate::model::ids::HostId;
use crate::model::plan::maintenance::{MaintenanceRequest, MaintenanceWork, When};
use crate::model::plan::{Blocker, BlockerKind};
use crate::model::text::list;

/// The other hosts, and then the members.
fn tiers(seen: &Seen, hosts: BTreeMap<&HostId, &SeenHost>) -> Vec<Vec<HostId>> {
    let others = hosts.iter().filter(|(_, it)| !it.host.is_member()).map(|(id, _)| (*id).clone()).collect();
    [others, seen.members_in_order(hosts.into_iter())].into_iter().filter(|tier| !tier.is_empty()).collect()
}

pub fn shutdown(
    seen: &Seen,
    power_off: When,
    waives_backup: bool,
    approved: Option<&MaintenanceWork>,
) -> Result<Decision, Blocker> {
    let (name, is_marked) = (&seen.cluster.id.name, seen.cluster.status.shutdown.is_some());
    if seen.is_self_hosted {
        return Err(BlockerKind::SelfHosted.blocks(
            format!("the management API runs in {name} itself, so the plan could not finish, and no `startup` could run"),
            "Move the state to another API with `quorate state export` first",
        ));
    }
    if seen.api_servers.is_empty() && !is_marked && !waives_backup {
        let detail =
            "no API server is ready, so there may be no backup, and the pods cannot be stopped in order";
        return Err(BlockerKind::NoQuorum.blocks(detail, "See `quorate status`, or pass --waive-backup"));
    }
    let runs = |host: &SeenHost| host.state.as_ref().is_ok_and(|state| !state.running.is_empty());
    let mut decision = Decision::default();
    let goes_off = |found: &SeenHost| {
        found.state.is_ok()
            && (power_off == When::Always || (power_off == When::Auto && found.host.power.is_some()))
    };
    if is_marked && !seen.hosts.values().any(|host| runs(host) || goes_off(host)) {
        return Ok(decision);
    }
    for (id, host) in &seen.hosts {
        if let Err(why) = &host.state {
            decision.warnings.push(format!("{} is not stopped: {why}", id.name));
        }
    }
    let reached = BTreeMap::from_iter(seen.hosts.iter().filter(|(_, host)| host.state.is_ok()));
    decision.batches = match approved.filter(|approved| approved.hosts.keys().eq(reached.keys().copied())) {
        Some(approved) => approved.batches.clone(),
        None => tiers(seen, reached),
    };
    Ok(decision)
}

pub fn left_on(work: &MaintenanceWork) -> Option<String> {
    let is_by_default = matches!(work.request, MaintenanceRequest::Shutdown { power_off: When::Auto, .. });
    let names = list(work.hosts.iter().filter(|(_, host)| host.power.is_none()).map(|(id, _)| &id.name));
    (is_by_default && !names.is_empty()).then(|| {
        format!("the power of {names} stays on, as no BMC could switch it back on. --power-off always switches it off")
    })
}

pub fn startup(seen: &Seen) -> Decision {
    let is_up = |host: &SeenHost| host.state.as_ref().is_ok_and(|state| state.stopped.is_empty());
    let (skipped, hosts): (BTreeMap<_, _>, BTreeMap<_, _>) =
        seen.hosts.iter().partition(|(id, _)| seen.is_in_maintenance(id));
    // An earlier startup may have failed before it uncordoned the nodes.
    let is_unfinished = seen.is_cordoned_for_shutdown || (seen.cordoned.is_none() && !seen.is_lab);
    if seen.cluster.status.shutdown.is_none() && !is_unfinished && hosts.values().all(|host| is_up(host)) {
        return Decision::default();
    }
    let mut warnings =
        Vec::from_iter(skipped.keys().map(|id| format!("{} is in maintenance, and is not started", id.name)));
    let by_hand = hosts.iter().filter(|(_, it)| it.state.is_err() && it.host.power.is_none());
    let by_hand = list(by_hand.map(|(id, _)| &id.name));
    warnings.extend(
        (!by_hand.is_empty())
            .then(|| format!("no BMC can switch on {by_hand}, so do that by hand. The plan waits")),
    );
    let (members, others): (Vec<_>, Vec<_>) =
        hosts.keys().map(|id| (*id).clone()).partition(|id| hosts[id].host.is_member());
    let batches = [members, others].into_iter().filter(|tier| !tier.is_empty()).collect();
    Decision { batches, warnings, ..Decision::default() }
}
