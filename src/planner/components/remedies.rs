//! The blockers about single objects, each with a way out that costs no data unasked.

use serde_json::Value;

use super::judging::{holds_data, maker, reprieve};
use crate::manifests::kinds::{self, Class};
use crate::manifests::names;
use crate::model::components::ledger::MADE_BY;
use crate::model::components::part::{Object, ObjectId, Part};
use crate::model::components::release::ReleaseId;
use crate::model::components::work::{Change, ComponentWork};
use crate::model::ids::is_object_name;
use crate::model::plan::{Blocker, BlockerKind};

const FIX_OBJECT: &str = "Fix the object in the spec or its files";

pub fn refused(part: &str, id: &ObjectId, why: &str, remedy: &str) -> Blocker {
    BlockerKind::InvalidObject.blocks(format!("{part} has {id}, which the target refuses: {why}"), remedy)
}

pub fn misnamed(part: &Part, object: &Object, exists: bool, release: Option<(u32, u32)>) -> Option<Blocker> {
    names::fault(object, exists, release).map(|why| refused(&part.name, &object.id(), &why, FIX_OBJECT))
}

/// The Secret for a part's keys is named after all the components above it, and has a key for each certificate.
pub fn misnamed_store(part: &Part) -> Option<Blocker> {
    let (issue, id) = part.issue.as_ref().zip(part.store())?;
    let fits =
        is_object_name(&id.name) && issue.leaves.iter().all(|leaf| leaf.name.len() + ".crt".len() <= 253);
    let remedy = "Shorten the names of the component and its parents, or of its certificates' Secrets";
    (!fits).then(|| refused(&part.name, &id, "its name or a key has more than 253 characters", remedy))
}

/// For an object that the target refuses in a dry run, perhaps for a field that cannot be changed.
pub fn for_a_refusal(id: &ObjectId, live: Option<&Value>, owner: &str) -> String {
    // A Job is made again anyway.
    let Some(live) = live.filter(|live| !(id.is_job() && maker(live).is_some())) else {
        return FIX_OBJECT.into();
    };
    let is_precious = holds_data(id, live)
        || matches!(kinds::class(id), Class::Namespace | Class::Definition | Class::Custom);
    let way = if !is_precious {
        format!("delete the live one first, in the target: `kubectl delete {}`", id.for_kubectl())
    } else if reprieve(id, Some(live), owner).is_none() && kinds::class(id) != Class::Definition {
        "remove the object and apply, which shows any data that is deleted with it, and then add it again"
            .into()
    } else {
        "undo the change to that field, or give the object another name".into()
    };
    format!("{FIX_OBJECT}. If a field cannot be changed, {way}")
}

pub fn kept_for_another(part: &Part, id: &ObjectId, other: &str) -> Blocker {
    let object = id.for_kubectl();
    BlockerKind::ForeignObject.blocks(
    format!("{} has {id}, which Quorate manages for {other}", part.name),
    format!("Take it out of one of the two. To move it here as it is, first run in the target: `kubectl annotate {object} {MADE_BY}-`"),
    )
}

pub fn pending(part: &Part, release: &ReleaseId) -> Blocker {
    let release = release.for_helm();
    BlockerKind::ReleasePending.blocks(
        format!("Helm is at work on the release of {}, or was interrupted", part.name),
        format!("Wait for it. If it was interrupted, run in the target: `helm rollback {release}`, or after a first install `helm uninstall {release}`"),
    )
}

pub fn uninstalling(part: &Part, ReleaseId { namespace, name }: &ReleaseId, revision: u32) -> Blocker {
    BlockerKind::ReleasePending.blocks(
        format!("Helm has begun to uninstall the release of {}", part.name),
        format!("To keep it, run in the target: `helm rollback {name} {revision} -n {namespace} --no-hooks`. Otherwise take the component out of the spec"),
    )
}

/// For a change that would empty the etcd of an inner API.
pub fn emptied(work: &ComponentWork, change: &Change, title: &str, destroy: &str) -> Blocker {
    let anew = format!("`{destroy}`, and install it again with a volume for etcd");
    let remedy = if change.foreign {
        "Give the control plane another name or namespace, or uninstall what made that one".into()
    } else if work.parts.iter().any(|part| part.issue.is_some()) {
        format!(
            "New certificates restart it. Undo any change that asks for them. If they are due, run {anew}"
        )
    } else {
        format!("Undo that change. Or run {anew}")
    };
    BlockerKind::FixedField
        .blocks(format!("{} would restart with no data, which empties {title}", change.id), remedy)
}
