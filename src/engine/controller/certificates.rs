//! Publishes which certificate of a cluster expires first, and proposes the renewal in time.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::{Controller, Say};
use crate::engine::observe::ReadMode;
use crate::engine::{Error, Founded, Result};
use crate::model::cluster::{Cluster, ClusterPhase, ClusterStatus};
use crate::model::ids::ClusterId;
use crate::model::plan::{Operation, PlanKind, Request, Subject};
use crate::render::certificates::first_to_go;

const READ_EVERY: SignedDuration = SignedDuration::from_hours(1);
const POLL: Duration = Duration::from_secs(10);
/// After an attempt that contacted every host, whatever came of it.
const TRY_AGAIN: Duration = Duration::from_mins(10);

impl Controller<'_> {
    pub async fn publish_expiry(self, cluster: &Cluster, founded: &Founded) -> Result<()> {
        let began = Timestamp::now();
        let report = self.observer.cert_report(cluster, founded).await?;
        let publish = |status: &mut ClusterStatus| {
            // If a renewal has ended meanwhile, what it found is newer.
            let is_newer = status.certificates != cluster.status.certificates
                && status.certificates.as_ref().is_some_and(|stored| stored.checked_at > began);
            if !is_newer {
                status.certificates = report.expiry(status.certificates.as_ref());
            }
        };
        self.engine.change_status(cluster, publish).await
    }

    /// Never returns. It only proposes a renewal. A person approves.
    pub(super) async fn watch_certificates(self, id: &ClusterId, say: Say<'_>) {
        let (mut read, mut proposed) = (None::<Instant>, None::<Instant>);
        let is_time = |last: Option<Instant>| last.is_none_or(|last| last.elapsed() > TRY_AGAIN);
        loop {
            let round = async {
                let found = self.api.cluster(id).await?.map(|found| found.cluster);
                let built = found.filter(|cluster| cluster.status.phase == ClusterPhase::Built);
                let Some(mut cluster) = built else { return Ok(()) };
                let checked_at = cluster.status.certificates.as_ref().map(|expiry| expiry.checked_at);
                let is_old =
                    checked_at.is_none_or(|at| Timestamp::now().duration_since(at).abs() > READ_EVERY);
                if is_old && is_time(read) {
                    read = Some(Instant::now());
                    self.publish_expiry(&cluster, &self.engine.require_founded(&cluster).await?).await?;
                    cluster = self.engine.cluster(id).await?;
                }
                let now = Timestamp::now();
                let due = cluster.status.certificates.filter(|expiry| expiry.wants_renewal(now));
                let Some(expiry) = due.filter(|_| is_time(proposed)) else { return Ok(()) };
                let plans = self.plans.plans_of(&id.queue()).await?;
                let is_busy = plans.iter().any(|plan| {
                    (plan.phase().is_unfinished() && plan.holds_up(PlanKind::Renew))
                        || (plan.spec.kind == PlanKind::Renew
                            && (plan.phase_at(now).is_pending() || plan.awaits_window()))
                });
                if !is_busy {
                    proposed = Some(Instant::now());
                    let request =
                        Request::new(Subject::Cluster(id.clone()), Operation::RenewCerts { valid_for: None });
                    let plan = self.observer.plan_with(&request, ReadMode::Background, &|_, _| {}).await?;
                    let said = self.plans.propose_if_new(id, plan, &plans).await?;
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
