//! Publishes a cluster's health in its status, for those who may not read its keys.

use std::time::Duration;

use tokio::time::sleep;

use super::{Controller, needs_reconciling};
use crate::engine::observe::health::Monitor;
use crate::engine::{Result, engine_name};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::ids::ClusterId;

const PUBLISH_EVERY: Duration = Duration::from_secs(5);

impl Controller<'_> {
    /// Returns once the cluster is gone or not founded. If a round fails, the published health grows old.
    pub(super) async fn watch_health(self, id: &ClusterId) {
        let mut known = None;
        loop {
            if let Ok(found) = self.api.cluster(id).await {
                let Some(found) = found.filter(|found| needs_reconciling(&found.cluster)) else { return };
                let _ = self.publish_health(&found.cluster, &mut known).await;
            }
            sleep(PUBLISH_EVERY).await;
        }
    }

    pub async fn publish_health(self, cluster: &Cluster, known: &mut Option<Monitor>) -> Result<()> {
        let Some(probed) = self.observer.probe(cluster, known).await? else { return Ok(()) };
        let probed = probed.published_by(engine_name());
        let amendments = known.as_ref().map(Monitor::amendments);
        let publish = |status: &mut ClusterStatus| {
            // The members may have changed during the probe.
            if status.amendments <= amendments {
                status.health = Some(Box::new(probed.clone().after(status.health.as_deref())));
            }
        };
        self.engine.change_status(cluster, publish).await
    }
}
