//! Has Helm uninstall a release, and holds Helm to the deletions that the plan showed.

use std::collections::BTreeSet;

use serde_json::json;

use super::Task;
use super::pruning::{look, more_data};
use crate::drivers::access::Access;
use crate::drivers::artifacts::describe_progress;
use crate::drivers::helm::{Helm, HelmError};
use crate::drivers::kube::{ObjectPath, Relay, plainly};
use crate::engine::components::Records;
use crate::engine::{Error, Result};
use crate::manifests::fields;
use crate::manifests::kinds::{self, Class};
use crate::model::components::part::{Object, ObjectId, Part};
use crate::model::components::release::{History, Hook, ReleaseId, ReleaseWork};
use crate::model::components::work::PartWork;
use crate::planner::components::judging::{holds_data, maker};
use crate::planner::components::release::holds_hooks_data;

pub(super) fn changed_meanwhile(id: &ReleaseId) -> Error {
    Error::Stale(format!("someone has changed the release {id} with Helm meanwhile"))
}

impl Task<'_> {
    pub(super) fn records(&self) -> Records<'_> {
        Records { target: &self.all.target, namespace: &self.all.namespace, owner: self.owner }
    }

    pub(super) async fn helm(&self) -> Result<&Helm> {
        let progress = |what: &str, bytes| self.say(&describe_progress(what, bytes));
        let find = || async { Ok(Helm(self.ctx.engine.sources.helm(&progress).await?.1)) };
        self.all.helm.get_or_try_init(find).await
    }

    pub(super) async fn uninstall(
        &self,
        ReleaseWork { id, revision, hooks, .. }: &ReleaseWork,
    ) -> Result<()> {
        let (records, ledger) = (self.records(), self.all.ledger_writer.read().clone());
        let live = records.release(id, &ledger).await?;
        if live.history.revision > *revision {
            return Err(changed_meanwhile(id));
        }
        if live.history.revision > 0 {
            self.check_hooks(hooks).await?;
            let mut relay = self.relay(&live.history, &BTreeSet::new()).await?;
            let (url, helm) = (relay.url.clone(), self.helm().await?);
            self.say(&format!("Helm is uninstalling {id}"));
            // The release's Secrets are no longer among the wanted objects, and must still be kept out of its hooks' logs.
            let objects = &[&live.history.objects[..], &live.history.hooks].concat();
            let run = helm.uninstall(id, &url, hooks.len(), self.limit);
            Task { objects, ..*self }.beside_hooks(&mut relay, &live.history.hooks, run).await?;
        }
        let is_applied = |part: &Part, id: &ObjectId| {
            part.objects.iter().any(|it| it.id() == *id && !part.leaves_to_helm(it))
        };
        for object in live
            .history
            .objects
            .iter()
            .filter(|old| self.bundle.kept().any(|part| is_applied(part, &old.id())))
        {
            self.retry(&object.id().to_string(), || self.take_fields(object)).await?;
        }
        if let Some(record) = &live.record {
            records.target.api.delete_payload(&records.queue(id), record.rendering).await.map_err(plainly)?;
        }
        Ok(self.all.ledger_writer.write(|ledger| _ = ledger.releases.remove(id)).await?)
    }

    /// Makes Quorate the manager of the fields that Helm has set, so that it can remove them later.
    async fn take_fields(&self, object: &Object) -> Result<()> {
        let (target, id) = (&self.all.target, object.id());
        let Some((resource, live)) = look(target, &id).await? else { return Ok(()) };
        let united = fields::united(&live, &object.value, fields::MANAGER);
        Ok(target.amend(&resource, &id, &live, json!({"managedFields": united})).await?)
    }

    /// Stops the plan if one of these hooks would now delete data that it did not show.
    pub(super) async fn check_hooks(&self, hooks: &[Hook]) -> Result<()> {
        let mut replaced = BTreeSet::new();
        for Hook { id, .. } in hooks.iter().filter(|hook| kinds::class(&hook.id) != Class::Definition) {
            let Some((_, live)) = look(&self.all.target, id).await? else { continue };
            if holds_hooks_data(id, &live) && !self.whole.emptied().any(|shown| shown == id) {
                return Err(more_data(id));
            }
            replaced.insert(id.clone());
        }
        self.check_cascade(&self.all.target, replaced).await
    }

    /// The way to the target for a Helm that will delete all objects of the release but the `kept`. It can delete only
    /// those that the plan shows, after the same checks as pruning. CRDs are left to pruning, which looks for their objects.
    pub(super) async fn relay(&self, history: &History, kept: &BTreeSet<ObjectId>) -> Result<Relay> {
        let (target, wanted) =
            (&self.all.target, BTreeSet::from_iter(self.bundle.kept().flat_map(Part::ids)));
        let (mut spared, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        for id in history.objects.iter().map(Object::id).filter(|id| !kept.contains(id)) {
            let Some((resource, live)) = look(target, &id).await? else { continue };
            let may_go = !wanted.contains(&id)
                && kinds::class(&id) != Class::Definition
                && maker(&live).is_none_or(|maker| self.whole.may_manage(maker));
            match self.whole.parts.iter().flat_map(PartWork::deletes).find(|prune| may_go && prune.id == id) {
                None => _ = spared.insert(ObjectPath::new(&resource.path(&id))),
                Some(prune) if holds_data(&id, &live) && !prune.loses_data => return Err(more_data(id)),
                Some(_) => _ = deleted.insert(id),
            }
        }
        self.check_cascade(target, deleted).await?;
        Ok(target.api.relay(Access::ReadWrite, spared).await?)
    }

    /// Waits for Helm, and meanwhile reports on each hook's pods as on any others.
    pub(super) async fn beside_hooks(
        &self,
        relay: &mut Relay,
        hooks: &[Object],
        helm: impl Future<Output = Result<(), HelmError>>,
    ) -> Result<()> {
        let mut paths = Vec::new();
        for hook in hooks.iter().filter(|hook| matches!(hook.id().kind.as_str(), "Job" | "Pod")) {
            let resource = self.all.target.resource_of(&hook.id()).await?;
            paths.extend(resource.map(|resource| (ObjectPath::new(&resource.path(&hook.id())), hook)));
        }
        let ended = self.report_hooks(&mut relay.applied, &paths, helm).await;
        ended.map_err(|why| Error::Failed(self.scrub(&why)))
    }
}
