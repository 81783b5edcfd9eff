//! Sends each changed object to the target as a dry run, so that a broken one is reported before anything is applied.

use std::collections::BTreeSet;

use super::PARALLEL_READS;
use crate::drivers::access::Access;
use crate::drivers::kube::{ApiError, Objects};
use crate::engine::parallel;
use crate::manifests::complete::{TO_BE_ISSUED, scrub};
use crate::manifests::kinds;
use crate::planner::components::remedies::refused;
use crate::planner::components::{Survey, Trial};

/// A dry run is a write request, so read-only mode skips it.
pub async fn try_out(target: &Objects, survey: &mut Survey) {
    let trials = std::mem::take(&mut survey.trials);
    if target.api.access() == Access::ReadOnly {
        return;
    }
    // An object may fit only the schema that this plan brings.
    let redefined: BTreeSet<_> =
        trials.iter().filter_map(|trial| kinds::defined_by(&trial.object.value)).collect();
    let can_be_tried = |trial: &&Trial| {
        !redefined.contains(&kinds::qualified(&trial.object.id()))
            && !trial.object.value.to_string().contains(TO_BE_ISSUED)
    };
    let tried = trials.iter().filter(can_be_tried);
    let each = tried.map(|trial| async move { Some((trial, fault(target, trial).await?)) });
    for (trial, why) in parallel::all(PARALLEL_READS, each).await.into_iter().flatten() {
        let why = scrub(&why, [&trial.object].into_iter());
        survey.object_to(trial.optional, refused(&trial.part, &trial.object.id(), &why, &trial.remedy));
    }
}

/// Only a fault of the object itself. Anything else, such as a namespace that is not there yet, is left to the run.
async fn fault(target: &Objects, Trial { object, is_remade, .. }: &Trial) -> Option<String> {
    let (mut id, mut value) = (object.id(), object.value.clone());
    if *is_remade {
        id.name = "quorate-trial".into();
        value["metadata"]["name"] = id.name.as_str().into();
    }
    let resource = target.resource(object.api_version(), &id.kind).await.ok()??;
    let Err(ApiError::Rejected { code, message }) = target.apply(&resource, &id, &value, true).await else {
        return None;
    };
    let is_invalid =
        code == 422 && message.contains(" is invalid: ") && !message.contains("already allocated");
    (is_invalid || message.contains("typed patch object") || message.contains("strict decoding error"))
        .then_some(message)
}
