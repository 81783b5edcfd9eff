//! The backups that `quorate run` takes unasked, and their retention.

use std::time::Duration;

use jiff::Timestamp;

use super::{Controller, Say};
use crate::drivers::kube::Scope;
use crate::engine::Error;
use crate::engine::backups::{Order, Taken};
use crate::model::backup::{BackupFailure, Occasion, expired};
use crate::model::cluster::Cluster;
use crate::model::ids::ClusterId;
use crate::model::plan::{Intent, PlanKind};

const POLL: Duration = Duration::from_secs(2);
const TRY_AGAIN: Duration = Duration::from_secs(60);

impl Controller<'_> {
    pub(in crate::engine) async fn schedule_backups(self, scope: &Scope, say: Say<'_>) {
        // A list that fails is reported by the engine's other duties.
        let find = || async {
            let clusters = self.api.clusters(scope).await.unwrap_or_default().into_iter();
            clusters.filter(|cluster| self.is_backup_due(cluster)).map(|cluster| cluster.id).collect()
        };
        let attempt = |id: ClusterId| async move {
            self.engine.stop.unless_requested(self.back_up_if_due(&id, say)).await;
        };
        self.run_jobs(POLL, find, attempt).await;
    }

    fn is_backup_due(self, cluster: &Cluster) -> bool {
        cluster.is_backup_due(Timestamp::now(), self.engine.backup_settings.passphrase.is_some())
    }

    async fn back_up_if_due(self, id: &ClusterId, say: Say<'_>) {
        // The list may have been read before the last backup was recorded.
        let Ok(cluster) = self.engine.cluster(id).await else { return };
        let Some(every) = cluster.backup_interval().filter(|_| self.is_backup_due(&cluster)) else {
            return;
        };
        let pause =
            match self.engine.backups().take_backup(&cluster, Order::new(Occasion::Scheduled), &|_| {}).await
            {
                Ok(taken) => {
                    say(&format!("{id}: backed up to {}", taken.place));
                    if let Err(error) = self.prune(&cluster, &taken, say).await {
                        say(&format!("warning: {id}: old backups were not deleted: {error}"));
                    }
                    if let Some(warning) = &taken.warning {
                        say(&format!("warning: {id}: {warning}"));
                    }
                    if taken.is_recorded {
                        return;
                    }
                    // The backup still looks due.
                    every.unsigned_abs()
                }
                Err(error) => {
                    let failure = BackupFailure { at: Timestamp::now(), error: error.to_string() };
                    if cluster.backup_failure().is_none_or(|last| last.error != failure.error) {
                        say(&format!("error: {id}: the scheduled backup failed: {error}"));
                    }
                    let record = self.engine.backups().change_backup_status(&cluster, |status| {
                        status.backup_failure = Some(failure.clone())
                    });
                    if let Err(error) = record.await {
                        say(&format!("warning: {id}: that failure is not in its status: {error}"));
                    }
                    TRY_AGAIN.min(every.unsigned_abs())
                }
            };
        self.pause(pause).await;
    }

    /// Only in the store that has just taken a backup, and only if all of it could be listed.
    async fn prune(self, cluster: &Cluster, taken: &Taken, say: Say<'_>) -> Result<(), Error> {
        let (id, spec, writable) = (&cluster.id, &taken.stored.manifest.spec, self.api.access().writable()?);
        let mut needed = Vec::from_iter(spec.restore_from.clone());
        for plan in self
            .engine
            .plans()
            .plans_of(&id.queue())
            .await?
            .iter()
            .filter(|plan| plan.spec.kind == PlanKind::Change(Intent::Restore))
        {
            if plan.phase().is_pending() || plan.phase().is_resumable() {
                needed.extend(
                    self.engine
                        .plans()
                        .content(plan)
                        .await?
                        .inputs
                        .cluster_work()
                        .and_then(|work| work.options.backup.clone()),
                );
            }
        }
        let store = taken.stored.store();
        let listed = store.list(Some(&id.namespace), None).await;
        let listed =
            listed.map_err(|fault| Error::Failed(format!("listing the backups in {store} {fault}")))?;
        let all: Vec<_> = listed.into_iter().flat_map(|entry| entry.stored).collect();
        let manifests: Vec<_> = all.iter().map(|stored| &stored.manifest).collect();
        let mut to_delete = expired(&manifests, &cluster.uid, spec.backups.keep());
        // A clock that was set back makes the newest look old.
        to_delete.retain(|name| **name != taken.stored.manifest.name && !needed.contains(name));
        for stored in all.iter().filter(|stored| to_delete.contains(&&stored.manifest.name)) {
            let (place, deleted) = (stored.place(), stored.clone().delete(writable).await);
            deleted.map_err(|fault| Error::Failed(format!("deleting the backup {place} {fault}")))?;
            say(&format!("{id}: deleted {place}, to keep {}", spec.backups.keep()));
        }
        Ok(())
    }
}
