//! Publishes which certificate of a cluster expires first, and proposes the renewal in time.

use std::time::Duration;

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::{Controller, Say};
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::founded::Founded;
use crate::model::cluster::{Cluster, ClusterPhase, ClusterStatus};
use crate::model::ids::ClusterId;
use crate::model::plan::PlanKind;
use crate::render::certificates::first_to_go;

const READ_EVERY: SignedDuration = SignedDuration::from_hours(1);
const POLL: Duration = Duration::from_secs(10);
/// After an attempt that contacted every host, whatever came of it.
const TRY_AGAIN: Duration = Duration::from_mins(10);

impl Controller<'_> {
    pub async fn publish_expiry(self, cluster: &Cluster, founded: &Founded) -> Result<(), Error> {
        let (began, cert_report) =
            (Timestamp::now(), self.engine.observer().cert_report(cluster, founded).await?);
        on_conflict(|| async {
            let Some(seen) =
                self.api.cluster(&cluster.id).await?.filter(|seen| seen.cluster.uid == cluster.uid)
            else {
                return Ok(());
            };
            let before = seen.cluster.status.certificates.as_ref();
            // A renewal has ended meanwhile, and what it found is newer.
            if before.is_some_and(|before| {
                before.checked_at > began && Some(before) != cluster.status.certificates.as_ref()
            }) {
                return Ok(());
            }
            let status =
                ClusterStatus { certificates: cert_report.expiry(before), ..seen.cluster.status.clone() };
            Ok(self.api.set_cluster_status(&seen, &status).await?)
        })
        .await
    }

    /// Never returns. It proposes and nothing more: a person approves.
    pub async fn watch_certificates(self, id: &ClusterId, say: Say<'_>) {
        let (mut read, mut proposed) = (None::<Instant>, None::<Instant>);
        let is_time = |last: Option<Instant>| last.is_none_or(|last| last.elapsed() > TRY_AGAIN);
        loop {
            let round = async {
                let found = self.api.cluster(id).await?.map(|found| found.cluster);
                let Some(mut cluster) = found.filter(|cluster| cluster.status.phase == ClusterPhase::Built)
                else {
                    return Ok(());
                };
                let checked_at = cluster.status.certificates.as_ref().map(|expiry| expiry.checked_at);
                if is_time(read)
                    && checked_at.is_none_or(|at| Timestamp::now().duration_since(at).abs() > READ_EVERY)
                {
                    read = Some(Instant::now());
                    self.publish_expiry(&cluster, &self.engine.require_founded(&cluster).await?).await?;
                    cluster = self.engine.cluster(id).await?;
                }
                let now = Timestamp::now();
                let Some(expiry) = cluster
                    .status
                    .certificates
                    .filter(|expiry| expiry.wants_renewal(now) && is_time(proposed))
                else {
                    return Ok(());
                };
                let plans = self.engine.plans().plans_of(&id.queue()).await?;
                let is_at_it = plans.iter().any(|plan| {
                    plan.phase().is_unfinished()
                        || (plan.spec.kind == PlanKind::Renew && plan.phase_at(now).is_pending())
                });
                if !is_at_it {
                    proposed = Some(Instant::now());
                    let said = self
                        .engine
                        .plans()
                        .offer(id, self.engine.observer().plan_renewal(id, None).await?, &plans)
                        .await?;
                    if !said.is_empty() {
                        say(&format!("{said}, as {}", first_to_go(&expiry, now)));
                    }
                }
                Ok::<_, Error>(())
            };
            match round.await {
                // The header and the log say so already.
                Ok(()) | Err(Error::Api(_)) => {}
                Err(error) => say(&format!("{}: its certificates were not checked: {error}", id.name)),
            }
            sleep(POLL).await;
        }
    }
}
