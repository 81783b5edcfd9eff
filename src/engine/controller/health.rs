//! Publishes a cluster's health in its status, for those who may not read its keys.

use std::time::Duration;

use tokio::time::sleep;

use super::{Controller, needs_reconciling};
use crate::engine::error::on_conflict;
use crate::engine::observe::health::Monitor;
use crate::engine::{Error, engine_name};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::ids::ClusterId;

const PUBLISH_EVERY: Duration = Duration::from_secs(5);

impl Controller<'_> {
    /// Returns once the cluster needs no tending. A round that fails shows in the age of the last.
    pub async fn watch_health(self, id: &ClusterId) {
        let mut known = None;
        loop {
            match self
                .api
                .cluster(id)
                .await
                .map(|found| found.map(|found| found.cluster).filter(needs_reconciling))
            {
                Ok(None) => return,
                Ok(Some(cluster)) => drop(self.publish_health(&cluster, &mut known).await),
                Err(_) => {}
            }
            sleep(PUBLISH_EVERY).await;
        }
    }

    pub async fn publish_health(self, cluster: &Cluster, known: &mut Option<Monitor>) -> Result<(), Error> {
        let Some(probed) = self.engine.observer().probe(cluster, known).await? else { return Ok(()) };
        let (probed, amendments) =
            (probed.published_by(engine_name()), known.as_ref().map(Monitor::amendments));
        on_conflict(|| async {
            // The members may have changed during the probe.
            let is_same = |now: &Cluster| now.uid == cluster.uid && now.status.amendments <= amendments;
            let Some(seen) = self.api.cluster(&cluster.id).await?.filter(|seen| is_same(&seen.cluster))
            else {
                return Ok(());
            };
            let health = Some(Box::new(probed.clone().after(seen.cluster.status.health.as_deref())));
            let status = ClusterStatus { health, ..seen.cluster.status.clone() };
            Ok(self.api.set_cluster_status(&seen, &status).await?)
        })
        .await
    }
}
