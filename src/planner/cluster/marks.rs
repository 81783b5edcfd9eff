//! Brings the labels and taints of the Nodes that exist to the spec. A node that joins gets them as it does.

use std::collections::BTreeMap;

use crate::hostconf::node;
use crate::model::host::installed::KUBELET_CONFIG;
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Placement};
use crate::model::spec::marks::{MarksChange, NodeMarks};
use crate::planner::{Goal, Observed};

/// The error is for a spec whose labels or taints have changed while the Nodes cannot be read.
pub fn changes(
    goal: Goal,
    observed: &Observed,
    placements: &[Placement],
) -> Result<BTreeMap<HostId, MarksChange>, Blocker> {
    let has_nodes = observed.established().is_some_and(|(founding, _)| founding.layout.is_some());
    if !has_nodes || !goal.intent.builds() || !goal.intent.follows_spec() || goal.deletes {
        return Ok(BTreeMap::new());
    }
    let (spec, active) = (&goal.subject.spec, placements.iter().filter(|place| !place.standby));
    let Some(nodes) = &observed.nodes else {
        let differs = |place: &Placement| {
            let group = place.group();
            (place.reassigned && place.moved_from.is_some())
                || observed.applied_spec().is_some_and(|old| old.marks(&group) != spec.marks(&group))
        };
        if active.filter(|place| place.held).any(differs) {
            return Err(BlockerKind::HostUnreachable.blocks(
                "the Nodes cannot be read, so their labels and taints stay as they are",
                format!(
                    "Apply again once the API serves. See `quorate status {}`",
                    goal.subject.cluster.name
                ),
            ));
        }
        return Ok(BTreeMap::new());
    };
    let nodes = BTreeMap::from_iter(nodes.iter().map(|node| (&node.name, &node.marks)));
    let change = |place: &Placement| {
        let config =
            observed.installed.get(&place.host).and_then(|installed| installed.texts.get(KUBELET_CONFIG));
        let mut registered = config.and_then(|text| node::registered_taints(text)).unwrap_or_default();
        registered.retain(|taint| *taint != node::control_plane_taint());
        let found = NodeMarks::clone(nodes.get(&place.host.name)?).owning(&registered);
        Some((place.host.clone(), found.change_to(&spec.marks(&place.group()))?))
    };
    Ok(active.filter_map(change).collect())
}
