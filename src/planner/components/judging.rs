//! Verdicts on single objects. A plan and its run come to them in the same way.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::manifests::complete::REVISION;
use crate::manifests::kinds::{self, Class, items};
use crate::manifests::readiness::{self, State};
use crate::manifests::{diff, release, stored};
use crate::model::components::ledger::{Ledger, MADE_BY, Made};
use crate::model::components::part::{Object, ObjectId, Part};
use crate::model::components::work::{ComponentWork, Verb};
use crate::model::ids::Digest;
use crate::model::plan::{Blocker, BlockerKind};
use crate::parse::object::text;

pub fn maker(live: &Value) -> Option<&str> {
    live["metadata"]["annotations"][MADE_BY].as_str()
}

/// `None` if there is nothing to do about it. `wanted` is complete.
pub fn judge(wanted: &Object, live: Option<&Value>, ledger: &Ledger, part: &str) -> Option<Verb> {
    let id = wanted.id();
    let same = ledger.applied(&id, part).filter(|applied| is_checksum_of(applied.sent, &wanted.value));
    match (live, same) {
        (None, None) => Some(Verb::Create),
        // One that has run may clear itself away.
        (None, Some(_)) => (!(id.is_job() && ledger.is_ready(part))).then_some(Verb::Restore),
        (Some(_), None) => Some(Verb::Update),
        (Some(live), _) if id.is_job() && matches!(readiness::state("Job", live), State::Failed(_)) => {
            Some(Verb::Rerun)
        }
        (Some(live), _) => (!diff::changes(wanted, live, same).is_empty()).then_some(Verb::Restore),
    }
}

/// What Helm renders does not show whether a template had empty annotations or none, so both count as the same object.
fn is_checksum_of(sent: Digest, wanted: &Value) -> bool {
    let with_empty_annotations = || {
        let mut other = wanted.clone();
        other["metadata"]["annotations"] = json!({});
        diff::checksum(&other)
    };
    sent == diff::checksum(wanted)
        || (wanted["metadata"]["annotations"].is_null() && sent == with_empty_annotations())
}

/// Why an object that is no longer wanted is not deleted.
pub fn reprieve(id: &ObjectId, live: Option<&Value>, owner: &str) -> Option<&'static str> {
    match live {
        None => Some("is gone already"),
        _ if kinds::class(id) == Class::Namespace => Some("stays, as others may have put things in it"),
        Some(live) if maker(live) != Some(owner) => Some("stays, as Quorate did not make it"),
        Some(live) => release::is_kept(live).then_some("stays, as its chart asks"),
    }
}

/// The entries of a store that stay as they are.
pub fn kept_entries(
    part: &Part,
    live: Option<&Value>,
    work: &ComponentWork,
    now: Timestamp,
) -> Result<stored::Entries, Blocker> {
    let (Some(issue), Some(id), Some(live)) = (&part.issue, part.store(), live) else {
        return Ok(Default::default());
    };
    if !maker(live).is_some_and(|maker| work.may_manage(maker)) {
        return Err(BlockerKind::ForeignObject.blocks(
            format!("{id} would hold the keys of {}, but something else made it", part.name),
            "Give the component another name or namespace, or uninstall what made that Secret",
        ));
    }
    stored::still_good(issue, stored::entries(live), now).map_err(|lost| {
        BlockerKind::SecretsLost.blocks(
            format!("{id} has lost the CA {lost}"),
            "Restore the Secret. If you delete it instead, a new CA issues every certificate again",
        )
    })
}

/// The kinds that are data in themselves, with their groups.
pub const STORAGE: [(&str, &str); 4] = [
    ("", "PersistentVolumeClaim"),
    ("", "PersistentVolume"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
    ("snapshot.storage.k8s.io", "VolumeSnapshotContent"),
];

/// Whether data goes when it is deleted.
pub fn holds_data(id: &ObjectId, live: &Value) -> bool {
    STORAGE.contains(&(&id.group, &id.kind))
        || kinds::is_forgetful(live)
        || live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}

/// Whether data goes when `live` becomes `wanted`.
pub fn loses_data(wanted: &Object, live: &Value, ledger: &Ledger, part: &str) -> bool {
    let (id, wanted) = (wanted.id(), &wanted.value);
    // The collector takes an object whose owners do not exist, as those in an export from elsewhere do not.
    let owners = |object: &Value| {
        BTreeSet::from_iter(items(&object["metadata"]["ownerReferences"]).map(|owner| text(&owner["uid"])))
    };
    let is_given_away = holds_data(&id, live) && !owners(wanted).is_subset(&owners(live));
    let reclaim = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    let is_reclaimed = live["status"]["phase"] == "Released" && reclaim(wanted) && !reclaim(live);

    // What is left out stays as it is.
    let after = |pointer: &str| wanted.pointer(pointer).or(live.pointer(pointer));
    let number = |value: Option<&Value>, default| value.and_then(Value::as_i64).unwrap_or(default);
    let first = number(live.pointer("/spec/ordinals/start"), 0);
    let start = number(wanted.pointer("/spec/ordinals/start"), 0);
    let (had, has) = (number(live.pointer("/spec/replicas"), 1), number(after("/spec/replicas"), 1));
    let drops_pods = had > 0 && (start > first || start.saturating_add(has) < first.saturating_add(had));
    let drops_claims =
        after("/spec/persistentVolumeClaimRetentionPolicy/whenScaled").is_some_and(|it| it == "Delete");
    let revision = |object: &Value| object["spec"]["template"]["metadata"]["annotations"][REVISION].clone();
    let is_forgetful = kinds::is_forgetful(live) || kinds::is_forgetful(wanted);
    let empties_pods =
        (is_forgetful && (drops_pods || revision(live) != revision(wanted))) || (drops_pods && drops_claims);

    // Only what Quorate made, and never saw working under this name or an earlier one, is known to have no data.
    let never_worked = |made: &Made| !ledger.has_worked(&made.part) && !ledger.has_worked(part);
    let is_fresh = maker(live).is_some() && ledger.objects.get(&id).is_some_and(never_worked);
    is_given_away || is_reclaimed || (empties_pods && !is_fresh)
}
