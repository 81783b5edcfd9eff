//! Takes one host out of service, and brings it back.

use super::{Decision, Seen, SeenHost};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind};
use crate::planner::membership::quorum::{Stopping, may_stop};

fn only(host: &HostId, warnings: Vec<String>) -> Decision {
    Decision { batches: vec![vec![host.clone()]], warnings, ..Decision::default() }
}

fn find<'a>(id: &HostId, seen: &'a Seen) -> Result<&'a SeenHost, Blocker> {
    let detail = || format!("cluster {} has installed nothing on {}", seen.cluster.id.name, id.name);
    seen.hosts
        .get(id)
        .ok_or_else(|| BlockerKind::NotBuildable.blocks(detail(), "It can be worked on as it is"))
}

pub fn start(id: &HostId, reason: &str, seen: &Seen) -> Result<Decision, Blocker> {
    let (found, name) = (find(id, seen)?, &id.name);
    let known = seen.cluster.status.maintenance.get(name);
    let is_cordoned =
        seen.is_lab || found.host.standby || seen.cordoned.iter().flatten().any(|node| node == name);
    if known.is_some_and(|known| is_cordoned && (reason.is_empty() || known.reason == reason)) {
        return Ok(Decision::default());
    }
    let mut warnings = Vec::new();
    match may_stop(id, &seen.etcd)? {
        Stopping::NotAVoter => {}
        Stopping::Safe { arithmetic, .. } => {
            seen.has_another_api_server(id)?;
            warnings.push(arithmetic);
        }
        Stopping::Lone => {
            return Err(BlockerKind::QuorumAtRisk.blocks(
                format!("{name} is the only etcd member, so the API would be lost with it"),
                format!("Stop the whole cluster with `quorate shutdown {}`", seen.cluster.id.name),
            ));
        }
    }
    if !seen.is_lab && !found.host.standby && seen.api_servers.is_empty() {
        let detail = format!("{name} cannot be drained, because no API server is ready");
        return Err(BlockerKind::TargetUnknown.blocks(detail, "See `quorate status`"));
    }
    Ok(only(id, warnings))
}

/// It also serves for a node that a failed plan has left cordoned.
pub fn end(id: &HostId, seen: &Seen) -> Result<Decision, Blocker> {
    let may_be_cordoned = !seen.is_lab && seen.cordoned.as_ref().is_none_or(|nodes| nodes.contains(&id.name));
    if !seen.is_in_maintenance(id) && !may_be_cordoned {
        return Ok(Decision::default());
    }
    let (found, cluster, name) = (find(id, seen)?, &seen.cluster.id.name, &id.name);
    match &found.state {
        Err(why) => Err(BlockerKind::HostUnreachable.blocks(
            why,
            format!(
                "Switch it on with `quorate power on {name}`. If it has a new address, import that and run \
                 `quorate apply {cluster}`. If it is dead: `quorate replace {cluster} {name}`"
            ),
        )),
        Ok(state) if state.lacks_data && found.host.is_member() => Err(BlockerKind::MemberWiped.blocks(
            format!("{name} is an etcd member, but its data is gone"),
            format!("Run `quorate apply {cluster}` first, which adds it as a new member"),
        )),
        Ok(_) => Ok(only(id, Vec::new())),
    }
}
