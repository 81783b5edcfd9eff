//! Relaxes or deletes webhooks before anything else changes, so that a dead one cannot refuse its own repair.

use serde_json::json;

use super::Task;
use super::pruning::look;
use crate::engine::Result;
use crate::engine::run::Outcome;
use crate::manifests::webhooks;
use crate::model::components::part::ObjectId;

impl Task<'_> {
    pub(super) async fn relax(&self) -> Result<Outcome> {
        let target = &self.all.target;
        for id in &self.work.relaxes {
            let Some(prune) = self.work.deletes().find(|prune| prune.id == *id) else {
                self.retry(&id.to_string(), || self.relax_one(id)).await?;
                continue;
            };
            self.check_cascade(target, [id.clone()].into()).await?;
            self.delete(target, prune).await?;
        }
        Ok(Outcome::Done)
    }

    async fn relax_one(&self, id: &ObjectId) -> Result<()> {
        let (target, wanted) = (&self.all.target, self.objects.iter().find(|object| object.id() == *id));
        let Some(((resource, live), (wanted, change))) =
            look(target, id).await?.zip(wanted.zip(self.work.change(id)))
        else {
            return Ok(());
        };
        let Some(relaxed) = webhooks::relaxed(&live, &wanted.value, &change.fields) else { return Ok(()) };
        let patched = target.merge(&resource, id, &live, json!({"webhooks": relaxed})).await?;
        // The patch has made itself a second manager of those fields, which would keep a later apply from removing them.
        Ok(target
            .amend(&resource, id, &patched, json!({"managedFields": live["metadata"]["managedFields"]}))
            .await?)
    }
}
