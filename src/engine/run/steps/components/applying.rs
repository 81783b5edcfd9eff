//! Applies the objects that a plan showed, kind by kind.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Task;
use super::pruning::more_data;
use crate::drivers::kube::{ApiError, Objects, Resource};
use crate::engine::run::Outcome;
use crate::engine::{Error, Result, parallel};
use crate::manifests::complete::TO_BE_ISSUED;
use crate::manifests::kinds::{self, Class};
use crate::manifests::{diff, fields};
use crate::model::components::ledger::{Ledger, MADE_BY, Made};
use crate::model::components::part::{Object, ObjectId};
use crate::model::components::work::{Change, Verb};
use crate::planner::components::arrange::served_as;
use crate::planner::components::judging::{judge, loses_data, maker};

const PARALLEL_WRITES: usize = 8;

pub(super) async fn resource(objects: &Objects, object: &Object) -> Result<Resource, ApiError> {
    let unserved =
        || ApiError::Rejected { code: 404, message: format!("it serves no {}", served_as(object)) };
    objects.resource(object.api_version(), &object.id().kind).await?.ok_or_else(unserved)
}

impl Task<'_> {
    pub(super) async fn apply(&self, late: bool) -> Result<Outcome> {
        let planned: BTreeMap<&ObjectId, &Change> =
            self.work.changes.iter().map(|change| (&change.id, change)).collect();
        let rendered: BTreeMap<ObjectId, String> =
            self.part.objects.iter().map(|object| (object.id(), diff::manifest(object))).collect();
        let due =
            || self.objects.iter().filter(|object| object.late == late && !self.part.leaves_to_helm(object));
        // The other objects of a release may have been rendered again.
        let is_bound = |id: &ObjectId| self.part.release.is_none() || due().any(|object| object.id() == *id);
        if let Some(id) =
            planned.keys().find(|id| rendered.get(id) != Some(&planned[*id].manifest) && is_bound(id))
        {
            return Err(Error::Stale(format!("{id} no longer renders as it was approved")));
        }
        let mut groups = BTreeMap::<(bool, Class), Vec<&Object>>::new();
        for object in due().filter(|object| planned.contains_key(&object.id())) {
            groups.entry((object.inner, kinds::class(&object.id()))).or_default().push(object);
        }
        let is_housed = |object: &&Object| !object.inner && object.id().namespace == self.part.namespace;
        let mut needs_namespace = groups.values().flatten().any(is_housed);
        let mut changed = false;
        for ((inner, class), objects) in groups {
            let api_target = self.api_target(inner).await?;
            if class != Class::Namespace && std::mem::take(&mut needs_namespace) {
                self.all.target.ensure_namespace(&self.part.namespace).await?;
            }
            let each = objects.iter().map(|object| async {
                let change = planned[&object.id()];
                self.retry(&change.id.to_string(), || self.apply_one(api_target.objects(), object, change))
                    .await
            });
            // All are tried, so that none is cut off between its write and its record.
            let results = parallel::all(PARALLEL_WRITES, each).await;
            self.all.ledger_writer.write(|_| {}).await?;
            changed |= results.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&true);
            if class == Class::Definition {
                self.await_all(objects.into_iter().map(|crd| (api_target.objects(), crd)).collect()).await?;
            }
        }
        Ok(Outcome::of(changed))
    }

    /// Notes that the part has this object, and is not known to work with it.
    pub(super) fn enter(&self, ledger: &mut Ledger, id: &ObjectId) {
        // An object that comes from another part brings its data along.
        let has_worked = ledger.objects.get(id).is_some_and(|made| ledger.has_worked(&made.part));
        let record = ledger.parts.entry(self.part.name.clone()).or_default();
        record.ready = false;
        record.after = self.part.after.clone();
        record.has_worked |= has_worked;
        ledger.objects.entry(id.clone()).or_default().part = self.part.name.clone();
    }

    /// Also enters the new objects of its kind. Storing the whole ledger for each would take quadratic time.
    fn enter_with_same_kind(&self, ledger: &mut Ledger, id: &ObjectId) {
        self.enter(ledger, id);
        for Change { id: other, verb, .. } in &self.work.changes {
            let is_alike = (other.inner, &other.group, &other.kind, other.namespace.is_empty())
                == (id.inner, &id.group, &id.kind, id.namespace.is_empty());
            if is_alike && *verb == Verb::Create {
                self.enter(ledger, other);
            }
        }
    }

    async fn apply_one(&self, objects: &Objects, wanted: &Object, change: &Change) -> Result<bool> {
        let (ledger_writer, name) = (&self.all.ledger_writer, &self.part.name);
        let (resource, mut wanted) = (resource(objects, wanted).await?, wanted.clone());
        // The plan cannot know this of a cluster that was not built yet.
        if let Some(metadata) = wanted.value["metadata"].as_object_mut().filter(|_| !resource.namespaced) {
            metadata.remove("namespace");
        }
        let id = wanted.id();
        let mut live = objects.get(&resource, &id).await?;
        if judge(&wanted, live.as_ref(), &ledger_writer.read(), name).is_none() {
            return Ok(false);
        }
        if let Some(other) = live.as_ref().and_then(maker).filter(|maker| !self.whole.may_manage(maker)) {
            return Err(Error::Refused(format!("Quorate manages it for {other}")));
        }
        let is_namespace = kinds::class(&id) == Class::Namespace;
        let is_foreign = live.as_ref().is_some_and(|live| maker(live).is_none());
        if self.whole.is_seen && change.verb == Verb::Create && !is_namespace && is_foreign {
            return Err(Error::Stale(format!("something else has made {id} meanwhile")));
        }
        if wanted.value.to_string().contains(TO_BE_ISSUED) {
            return Err(Error::Failed("a certificate that it needs is gone. Plan again".into()));
        }
        let would_lose_data = |live: &Value| loses_data(&wanted, live, &ledger_writer.read(), name);
        if !change.loses_data && live.as_ref().is_some_and(would_lose_data) {
            return Err(more_data(&id));
        }
        let is_ours = !is_namespace && !is_foreign;
        if !ledger_writer.has_stored(&id, name).await {
            ledger_writer.write(|ledger| self.enter_with_same_kind(ledger, &id)).await?;
        }
        // A Job cannot be changed, only run again.
        if let Some(job) = live.take_if(|_| is_ours && id.is_job()) {
            self.check_cascade(objects, [id.clone()].into()).await?;
            objects.delete(&resource, &id, &job).await?;
        }
        if let Some(live) = &live {
            let scale = objects.scale_field(&resource, &wanted).await?;
            if let Some(handover) = fields::handover(&wanted.value, live, scale.as_deref()) {
                objects.amend(&resource, &id, live, json!({"managedFields": handover.record})).await?;
            }
        }
        let mut sent = wanted.value.clone();
        if is_ours {
            sent["metadata"]["annotations"][MADE_BY] = self.owner.into();
        }
        let stored = objects.apply(&resource, &id, &sent, false).await?;
        if !stored["metadata"]["deletionTimestamp"].is_null() {
            let message = "the old one is still being deleted".into();
            return Err(ApiError::Rejected { code: 404, message }.into());
        }
        let made = Made { part: name.clone(), applied: Some(diff::applied(&wanted.value, &stored)) };
        ledger_writer.note(|ledger| _ = ledger.objects.insert(id, made));
        Ok(true)
    }
}
