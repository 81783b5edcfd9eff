//! Runs Helm for one revision of a release, and keeps the ledger in step with it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Task;
use super::applying::resource;
use super::pruning::look;
use super::releasing::Deployment;
use crate::drivers::helm::{Cluster, Operation, Request};
use crate::drivers::kube::plainly;
use crate::drivers::pki::random;
use crate::engine::components::charts;
use crate::engine::{Error, Result};
use crate::manifests::complete::TO_BE_ISSUED;
use crate::manifests::kinds::{self, Class, Definitions};
use crate::manifests::release::{POLICY, TEMPLATE, is_cleared_first, is_hook};
use crate::manifests::{diff, fields, stored};
use crate::model::components::ledger::{MADE_BY, Made};
use crate::model::components::part::{Object, ObjectId};
use crate::model::components::release::{
    Hook, ReleaseAction, ReleaseId, ReleaseRecord, ReleaseWork, Rendering,
};
use crate::model::components::work::Change;
use crate::parse::object::{remove_field, text};
use crate::planner::components::judging::maker;
use crate::planner::components::{LiveObjects, release};

impl Task<'_> {
    pub(super) async fn deploy(
        &self,
        deployment: &Deployment<'_>,
        found: &LiveObjects,
        unstamped: BTreeSet<String>,
    ) -> Result<()> {
        let Deployment { planned: ReleaseWork { id, action, .. }, chart, rendering, live, .. } = deployment;
        let (history, helm) = (&live.history, self.helm().await?);
        // The plan cannot tell of a chart that it could not render, or in a cluster that was still to be restored.
        let converts = *action == ReleaseAction::Convert || release::converts(self.part, live, &found.ledger);
        let action = match history.was_deployed {
            _ if converts => ReleaseAction::Convert,
            true => ReleaseAction::Upgrade,
            false => ReleaseAction::Install,
        };
        let is_changed = release::is_changed(self.part, self.work, history);
        let hooks = self.part.release.iter().flat_map(|it| release::due_hooks(it, action, is_changed, found));
        let hooks = Vec::from_iter(hooks);
        self.check_hooks(&hooks).await?;
        let operations: &[Operation] = match history.was_deployed {
            true => &[Operation::Upgrade],
            false if !converts => &[Operation::Install { hooks: true }],
            false if is_changed => &[Operation::Install { hooks: false }, Operation::Upgrade],
            false => &[Operation::Install { hooks: false }],
        };
        let record = ReleaseRecord {
            part: self.part.name.clone(),
            plan: self.ctx.plan.name.clone(),
            revision: history.revision.saturating_add(operations.len() as u32),
            inputs: chart.inputs(),
            rendering: stored::checksum(rendering),
            baseline: None,
            converts,
            unstamped,
        };
        let objects = self.for_helm(found)?;
        let mut relay = self.relay(history, &self.released().map(Object::id).collect()).await?;
        self.all.target.ensure_namespace(&id.namespace).await?;
        self.record_start(id, record, rendering, found).await?;
        let manifests =
            BTreeMap::from_iter(history.objects.iter().map(|object| (object.id(), &object.value)));
        let defined = Definitions::among(self.released());
        for object in Vec::from_iter(self.released()) {
            let id = object.id();
            // An operator that it depends on may still be adding its kinds.
            if !defined.serve(object) {
                self.retry(&id.to_string(), || async { Ok(resource(&self.all.target, object).await?) })
                    .await?;
            }
            self.retry(&id.to_string(), || self.prepare(object, manifests.get(&id).copied())).await?;
        }
        self.clear_applied_hooks(&hooks).await?;
        let (url, values) = (relay.url.clone(), charts::values(chart, &rendering.inherited));
        let request = Request {
            id,
            chart,
            values: &values,
            cluster: Cluster::At(&url),
            checks_schema: deployment.is_own,
        };
        let description = format!("Quorate plan {}", self.ctx.plan.name);
        self.say(&format!("Helm is {} {id}", if history.was_deployed { "upgrading" } else { "installing" }));
        let run = async {
            for (index, operation) in (1..).zip(operations) {
                // Before an upgrade, the first revision only gives Helm something to upgrade.
                let objects = if index as usize == operations.len() { &objects[..] } else { &[] };
                helm.deploy(
                    request,
                    (*operation, history.revision.saturating_add(index)),
                    objects,
                    &description,
                    self.limit,
                )
                .await?;
            }
            Ok(())
        };
        let hooks =
            Vec::from_iter(objects.iter().filter(|object| is_hook(object)).cloned().map(Object::from));
        self.beside_hooks(&mut relay, &hooks, run).await
    }

    /// Deletes the hooks that Quorate once applied as plain objects, unless Helm will. It would take an old Job for
    /// the one that it has just started.
    async fn clear_applied_hooks(&self, due: &[Hook]) -> Result<()> {
        let is_in_the_way = |hook: &&Object| {
            !is_cleared_first(&hook.value) && due.iter().any(|due| due.replaces && due.id == hook.id())
        };
        for id in Vec::from_iter(self.part.hooks().filter(is_in_the_way).map(Object::id)) {
            if let Some((resource, live)) = look(&self.all.target, &id).await?
                && maker(&live) == Some(self.owner)
            {
                self.all.target.delete(&resource, &id, &live).await?;
            }
        }
        Ok(())
    }

    fn released(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| self.part.leaves_to_helm(object))
    }

    /// The objects and hooks, marked for who may delete them.
    fn for_helm(&self, found: &LiveObjects) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for object in self.released().chain(self.part.hooks()) {
            let (id, mut value) = (object.id(), object.value.clone());
            if value.to_string().contains(TO_BE_ISSUED) {
                return Err(Error::Failed("a certificate that it needs is gone. Plan again".into()));
            }
            // Helm applies on the server, which makes up no names.
            if id.name.is_empty() {
                let prefix = text(&value["metadata"]["generateName"]);
                value["metadata"]["name"] = format!("{prefix:.57}{}", hex::encode(random::<3>())).into();
                remove_field(&mut value["metadata"], "generateName");
            }
            let annotations = &mut value["metadata"]["annotations"];
            annotations[TEMPLATE] =
                json!(self.part.release.as_ref().and_then(|release| release.template(object)));
            match found.live.get(&id).and_then(Option::as_ref) {
                _ if is_hook(&object.value) => {}
                // It has run and cleared itself away.
                None if id.is_job() && self.work.change(&id).is_none() => continue,
                _ if kinds::class(&id) == Class::Namespace => annotations[POLICY] = "keep".into(),
                Some(live) if maker(live).is_none() => annotations[POLICY] = "keep".into(),
                _ => annotations[MADE_BY] = self.owner.into(),
            }
            all.push(value);
        }
        Ok(all)
    }

    /// Gives Helm the fields that Quorate has set, but for those that are left to another manager.
    async fn prepare(&self, wanted: &Object, manifest: Option<&Value>) -> Result<()> {
        let (target, id) = (&self.all.target, wanted.id());
        let Some((resource, mut live)) = look(target, &id).await? else { return Ok(()) };
        if self.work.change(&id).is_some_and(Change::deletes_first) {
            self.check_cascade(target, [id.clone()].into()).await?;
            return Ok(target.delete(&resource, &id, &live).await?);
        }
        let (before, manifest) =
            (live["metadata"]["managedFields"].clone(), manifest.unwrap_or(&wanted.value));
        live["metadata"]["managedFields"] = fields::united(&live, manifest, fields::MANAGER);
        let scale = target.scale_field(&resource, wanted).await?;
        if let Some(handover) = fields::handover(&wanted.value, &live, scale.as_deref()) {
            live["metadata"]["managedFields"] = handover.record;
        }
        let after = fields::united(&live, manifest, fields::HELM);
        if !fields::is_same_record(&before, &after) {
            target.amend(&resource, &id, &live, json!({"managedFields": after})).await?;
        }
        Ok(())
    }

    /// Enters the release and its objects before Helm runs, so that no crash leaves any unrecorded.
    async fn record_start(
        &self,
        id: &ReleaseId,
        record: ReleaseRecord,
        rendering: &Rendering,
        found: &LiveObjects,
    ) -> Result<()> {
        let (api, queue) = (&self.all.target.api, self.records().queue(id));
        api.put_payload(&queue, rendering).await.map_err(plainly)?;
        let old =
            found.ledger.releases.get(id).map(|old| old.rendering).filter(|old| *old != record.rendering);
        let name = &self.part.name;
        let written = self.all.ledger_writer.write(|ledger| {
            // What the release had when it was taken over.
            for (id, made) in found.ledger.objects.iter().filter(|(_, made)| made.part == *name) {
                ledger.objects.entry(id.clone()).or_insert(made.clone());
            }
            let part = ledger.parts.entry(name.clone()).or_default();
            (part.ready, part.has_worked) = (false, part.has_worked || found.ledger.has_worked(name));
            self.released().for_each(|object| self.enter(ledger, &object.id()));
            ledger.releases.insert(id.clone(), record);
        });
        written.await?;
        match old {
            Some(old) => Ok(api.delete_payload(&queue, old).await.map_err(plainly)?),
            None => Ok(()),
        }
    }

    /// Notes how the server and the hooks have left each object, which is no drift.
    pub(super) async fn record_objects(&self) -> Result<()> {
        let mut made = Vec::<(ObjectId, Made)>::new();
        for object in Vec::from_iter(self.released()) {
            let id = object.id();
            let live = self.retry(&id.to_string(), || look(&self.all.target, &id)).await?;
            let mut live = live.map_or_else(|| object.value.clone(), |(_, live)| live);
            live["metadata"]["managedFields"] = fields::united(&live, &object.value, fields::MANAGER);
            made.push((
                id,
                Made { part: self.part.name.clone(), applied: Some(diff::applied(&object.value, &live)) },
            ));
        }
        Ok(self.all.ledger_writer.write(|ledger| ledger.objects.extend(made)).await?)
    }
}
