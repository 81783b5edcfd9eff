//! Pausing, cancelling and asking to resume, whichever engine runs the plan.

use jiff::Timestamp;

use crate::drivers::kube::Kind;
use crate::engine::error::on_conflict;
use crate::engine::run::lease;
use crate::engine::{Engine, Error};
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{ClusterId, Epoch, PlanId};
use crate::model::plan::record::{Halt, HaltAction, LeaseKind, PlanPhase, PlanRecord};
use crate::parse::object;
use crate::spec::resources;

impl Engine {
    /// A running plan stops once the steps under way have ended. Any other is cancelled here and now.
    pub async fn halt(&self, id: &PlanId, action: HaltAction) -> Result<PlanRecord, Error> {
        let user = self.api.user().await?;
        let record = on_conflict(|| async {
            let record = self.record(id).await?;
            let lease = self.api.lease(&record.cluster()).await?;
            let halt = Halt { action, user: user.clone(), at: Timestamp::now(), epoch: record.status.epoch };
            match (record.shown_phase(lease.as_ref(), halt.at), action) {
                (PlanPhase::Paused, HaltAction::Pause) | (PlanPhase::Cancelled, HaltAction::Cancel) => {
                    Ok(record)
                }
                (phase, HaltAction::Cancel) if phase.is_pending() => self.reject(id, "cancelled").await,
                (PlanPhase::Running | PlanPhase::Interrupted, _)
                    if let Some(earlier @ Halt { action: HaltAction::Cancel, .. }) = record.halt() =>
                {
                    match action {
                        HaltAction::Cancel => Ok(record),
                        _ => Err(Error::Refused(format!(
                            "plan {} was {earlier}, and that is final. Plan again",
                            id.name
                        ))),
                    }
                }
                // A pause also keeps `quorate run` from taking an interrupted plan up.
                (PlanPhase::Running | PlanPhase::Interrupted, _)
                | (PlanPhase::Paused | PlanPhase::Failed, HaltAction::Cancel | HaltAction::Resume) => {
                    Ok(self.api.halt_plan(&record, &halt).await?)
                }
                (phase, _) => Err(Error::Refused(format!(
                    "plan {} is {phase}, so it cannot be {}. See `quorate plans`",
                    id.name,
                    action.outcome()
                ))),
            }
        })
        .await?;
        // An engine that died cannot record that it has stopped, so whoever may does that for it.
        let lease = self.api.lease(&record.cluster()).await?;
        if action == HaltAction::Cancel
            && record.shown_phase(lease.as_ref(), Timestamp::now()) == PlanPhase::Interrupted
            && self.may_run(&record.cluster()).await?
        {
            return self.abandon(&record, &format!("cancelled by {user}")).await;
        }
        Ok(record)
    }

    /// Cancels a plan that cannot be parsed, once no engine is at it. Says whether it was such a one.
    pub async fn cancel_if_unreadable(&self, id: &PlanId) -> Result<bool, Error> {
        let Some(object) = self.api.get(Kind::PLAN, &id.namespace, &id.name).await? else { return Ok(false) };
        if resources::plan(&object).is_ok() {
            return Ok(false);
        }
        let queue =
            format!("{}/{}", id.namespace, object::text(&object["metadata"]["labels"][CLUSTER_LABEL]));
        let queue: ClusterId =
            queue.parse().map_err(|_| Error::Refused(format!("plan {} names no cluster", id.name)))?;
        let message = format!("cancelled by {}", self.api.user().await?);
        let held = lease::acquire(&self.api, &queue, LeaseKind::Run, Epoch::default(), &|_| {}).await?;
        let cancelled = self.api.fenced(&held.fence).cancel_unreadable_plan(id, &message).await;
        held.release().await;
        Ok(cancelled.map(|()| true)?)
    }

    /// For a caller who may not run plans: leaves a plan that has stopped to the engine, and says which that is.
    pub async fn leave_to_engine(&self, record: &PlanRecord) -> Result<String, Error> {
        if !record.phase().is_pending() {
            self.halt(&record.id, HaltAction::Resume).await?;
        }
        Ok(self.runner(&record.cluster()).await)
    }
}
