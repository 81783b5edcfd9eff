//! Taking a backup as a step of a plan.

use futures::future::BoxFuture;

use super::{Steps, unexpected_step};
use crate::engine::Result;
use crate::engine::backups::Order;
use crate::engine::run::{ClusterHandle, Notes, Outcome};
use crate::model::backup::{BackupRequest, Occasion};
use crate::model::plan::ClusterWork;
use crate::model::plan::restore::Source;
use crate::model::plan::step::{Action, BackupStep};

pub struct BackupSteps {
    pub cluster: ClusterHandle,
    pub request: BackupRequest,
}

impl Steps for BackupSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Action::Backup(BackupStep::Backup) = action else { return Err(unexpected_step(action)) };
            // A resumed plan is not planned again, and this may be another engine than the one that started it.
            let plan = self.cluster.ctx.engine.backups().plan_backup(&self.cluster.id, &self.request).await?;
            if let Some(blocker) = plan.blockers.first() {
                return Err(blocker.clone().into());
            }
            self.cluster.back_up(Order::new(Occasion::Asked), notes).await.map(|_| Outcome::Done)
        })
    }
}

/// A repair never waits for a backup, and neither does a plan that was told not to.
pub async fn back_up_first(cluster: &ClusterHandle, work: &ClusterWork, notes: &Notes) -> Result<Outcome> {
    let order = match work.restore().map(|restore| &restore.source) {
        Some(Source::Survivor(host)) => Order { from: Some(host.clone()), ..Order::new(Occasion::Recovery) },
        _ => Order { avoid: work.given_up().cloned().collect(), ..Order::new(Occasion::BeforeChange) },
    };
    let is_needed = work.membership().is_some_and(|change| !change.waives_backup)
        || (work.rollout().is_some() && !work.options.waive_backup);
    back_up_or_warn(cluster, order, is_needed, notes).await
}

pub async fn back_up_or_warn(
    cluster: &ClusterHandle,
    order: Order,
    is_needed: bool,
    notes: &Notes,
) -> Result<Outcome> {
    match cluster.back_up(order, notes).await {
        Ok(taken) => Ok(taken.warning.map_or(Outcome::Done, Outcome::Warned)),
        Err(error) if error.is_fenced() || is_needed => Err(error),
        Err(error) => Ok(Outcome::Warned(format!("there is no backup: {error}"))),
    }
}
