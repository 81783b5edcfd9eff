//! Reads what a plan's deletions would take with them, so that the plan says exactly what goes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::observing::instances;
use super::{Inner, lineage};
use crate::drivers::kube::{ApiError, Objects};
use crate::manifests::kinds::{self, Class};
use crate::model::components::part::{Bundle, ObjectId};
use crate::model::components::work::ComponentWork;
use crate::planner::components::{Survey, cascade};

type Live = BTreeMap<ObjectId, Option<Value>>;

pub async fn follow(
    target: &Objects,
    bundle: &Bundle,
    live: &Live,
    survey: &mut Survey,
) -> Result<(), ApiError> {
    if !cascade::deleted(&survey.work, false).is_empty() {
        follow_in(target, false, live, survey).await?;
    }
    // The plan may be what repairs this API. Its step then stops at any data that was not shown.
    if let Some(api) = bundle.inner.as_ref().filter(|_| !cascade::deleted(&survey.work, true).is_empty())
        && let Ok(inner) = Inner::reach(target, api).await
    {
        let _ = follow_in(&inner.objects, true, live, survey).await;
    }
    Ok(())
}

async fn follow_in(target: &Objects, inner: bool, live: &Live, survey: &mut Survey) -> Result<(), ApiError> {
    keep_used_definitions(target, inner, live, &mut survey.work).await?;
    let deleted = cascade::deleted(&survey.work, inner);
    let lineage = match lineage::read(target, &deleted).await {
        Ok(lineage) => Some(lineage),
        Err(error @ ApiError::Rejected { .. }) => {
            survey.warnings.push(format!("the data that goes with what is deleted is unknown: {error}"));
            None
        }
        Err(error) => return Err(error),
    };
    cascade::show(&mut survey.work, &deleted, lineage.as_ref());
    Ok(())
}

/// Deleting a CRD deletes its objects, so it stays unless the plan deletes all of them anyway.
async fn keep_used_definitions(
    target: &Objects,
    inner: bool,
    live: &Live,
    work: &mut ComponentWork,
) -> Result<(), ApiError> {
    let mut deleted = cascade::pruned(work);
    deleted.retain(|id| id.inner == inner);
    for prune in work.parts.iter_mut().flat_map(|part| &mut part.prunes) {
        let is_due = deleted.contains(&prune.id) && kinds::class(&prune.id) == Class::Definition;
        let Some(Some(crd)) = live.get(&prune.id).filter(|_| is_due) else { continue };
        prune.stays = match instances(target, crd, inner).await {
            Ok(Some(ids)) if ids.iter().all(|id| deleted.contains(id)) => None,
            Ok(Some(_)) => Some("stays, as it has objects that this plan does not delete".into()),
            Ok(None) | Err(ApiError::Rejected { .. }) => {
                Some("stays, as its objects cannot be listed".into())
            }
            Err(error) => return Err(error),
        };
    }
    Ok(())
}
