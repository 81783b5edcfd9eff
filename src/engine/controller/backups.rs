//! The scheduled backups of `quorate run`, and their retention.

use std::time::Duration;

use jiff::Timestamp;

use super::{Controller, Say};
use crate::drivers::kube::Scope;
use crate::engine::backups::{Order, Taken};
use crate::engine::{Error, Result};
use crate::model::backup::{BackupFailure, Occasion, expired};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::ids::ClusterId;
use crate::model::plan::{Intent, PlanKind};

const POLL: Duration = Duration::from_secs(2);
const TRY_AGAIN: Duration = Duration::from_secs(60);

impl Controller<'_> {
    pub(super) async fn schedule_backups(self, scope: &Scope, say: Say<'_>) {
        // A list that fails is reported by the engine's other jobs.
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
        let Some(every) = cluster.backup_interval().filter(|_| self.is_backup_due(&cluster)) else { return };
        let order = Order::new(Occasion::Scheduled);
        match self.engine.backups().take_backup(&cluster, order, &|_| {}).await {
            Ok(taken) => {
                say(&format!("{id}: backed up to {}", taken.place));
                if let Err(error) = self.prune(&cluster, &taken, say).await {
                    say(&format!("warning: {id}: old backups were not deleted: {error}"));
                }
                if let Some(warning) = &taken.warning {
                    say(&format!("warning: {id}: {warning}"));
                }
                // A backup that is not in the status still looks due.
                if !taken.is_recorded {
                    self.pause(every.unsigned_abs()).await;
                }
            }
            Err(error) => {
                let failure = BackupFailure { at: Timestamp::now(), error: error.to_string() };
                if cluster.backup_failure().is_none_or(|last| last.error != failure.error) {
                    say(&format!("error: {id}: the scheduled backup failed: {error}"));
                }
                let record = |status: &mut ClusterStatus| status.backup_failure = Some(failure.clone());
                if let Err(error) = self.engine.change_status(&cluster, record).await {
                    say(&format!("warning: {id}: that failure is not in its status: {error}"));
                }
                self.pause(TRY_AGAIN.min(every.unsigned_abs())).await;
            }
        }
    }

    /// Only in the store that has just taken a backup, and only if all of it could be listed.
    async fn prune(self, cluster: &Cluster, taken: &Taken, say: Say<'_>) -> Result<()> {
        let (id, spec, writable) = (&cluster.id, &taken.stored.manifest.spec, self.api.access().writable()?);
        let mut needed = Vec::from_iter(spec.restore_from.clone());
        for plan in &self.plans.plans_of(&id.queue()).await? {
            let may_run = plan.phase().is_pending() || plan.phase().is_resumable();
            if may_run && plan.spec.kind == PlanKind::Change(Intent::Restore) {
                let inputs = self.plans.content(plan).await?.inputs;
                needed.extend(inputs.cluster_work().and_then(|work| work.options.backup.clone()));
            }
        }
        let store = &taken.stored.store;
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
