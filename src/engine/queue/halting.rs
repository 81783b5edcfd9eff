//! Pausing, cancelling and asking to resume, whichever engine runs the plan.

use jiff::Timestamp;

use super::PlanStore;
use super::rights::to_run;
use crate::drivers::kube::Kind;
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::lease;
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{Epoch, PlanId, QueueId};
use crate::model::plan::record::{Halt, HaltAction, LeaseKind, PlanPhase, PlanRecord, RecordStatus};
use crate::parse::object;
use crate::spec::resources;

impl PlanStore<'_> {
    /// A running plan stops once the steps under way have ended. Any other is cancelled here and now.
    pub async fn halt(self, id: &PlanId, action: HaltAction) -> Result<PlanRecord, Error> {
        let user = self.api.user().await?;
        let record = on_conflict(|| async {
            let record = self.record(id).await?;
            let lease = self.api.lease(&record.queue()).await?;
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
        let lease = self.api.lease(&record.queue()).await?;
        if action == HaltAction::Cancel
            && record.shown_phase(lease.as_ref(), Timestamp::now()) == PlanPhase::Interrupted
            && self.may_run(&record.queue()).await?
        {
            return self.abandon(&record, &format!("cancelled by {user}")).await;
        }
        Ok(record)
    }

    /// Cancels a plan that cannot be parsed, once no engine is at it. Says whether it was such a one.
    pub async fn cancel_if_unreadable(self, id: &PlanId) -> Result<bool, Error> {
        let Some(object) = self.api.get(Kind::PLAN, &id.namespace, &id.name).await? else { return Ok(false) };
        if resources::plan(&object).is_ok() {
            return Ok(false);
        }
        let queue =
            format!("{}/{}", id.namespace, object::text(&object["metadata"]["labels"][CLUSTER_LABEL]));
        let queue: QueueId =
            queue.parse().map_err(|_| Error::Refused(format!("plan {} names no cluster", id.name)))?;
        let message = format!("cancelled by {}", self.api.user().await?);
        let held = lease::acquire(&self.api, &queue, LeaseKind::Run, Epoch::default(), &|_| {}).await?;
        let cancelled = self.api.fenced(&held.fence).cancel_unreadable_plan(id, &message).await;
        held.release().await;
        Ok(cancelled.map(|()| true)?)
    }

    /// For a caller who may not run plans: leaves a plan that has stopped to the engine, and says which that is.
    pub async fn leave_to_engine(self, record: &PlanRecord) -> Result<String, Error> {
        if !record.phase().is_pending() {
            self.halt(&record.id, HaltAction::Resume).await?;
        }
        Ok(self.who_would_run(&record.queue()).await)
    }

    /// Ends a plan that was started. What it did stays done, and the next plan starts from there.
    pub(super) async fn abandon(self, record: &PlanRecord, why: &str) -> Result<PlanRecord, Error> {
        self.api.require(&record.id.namespace, &to_run(&record.queue())).await?;
        let lease = self.api.lease(&record.queue()).await?;
        if record.shown_phase(lease.as_ref(), Timestamp::now()) == PlanPhase::Running {
            return Err(Error::Refused(format!(
                "plan {} is running on {}. Stop it with `quorate cancel`",
                record.id.name, record.status.engine
            )));
        }
        let held =
            lease::acquire(&self.api, &record.queue(), LeaseKind::Run, record.status.epoch, &|_| {}).await?;
        let fenced = PlanStore { api: &self.api.fenced(&held.fence), ..self };
        let result = fenced.retire(&record.id, PlanPhase::Cancelled, why.to_owned()).await;
        held.release().await;
        result
    }

    /// Marks a plan as one that will never run.
    pub(in crate::engine) async fn retire(
        self,
        id: &PlanId,
        phase: PlanPhase,
        message: String,
    ) -> Result<PlanRecord, Error> {
        on_conflict(|| async {
            let record = self.record(id).await?;
            if record.phase() == PlanPhase::Done {
                return Ok(record);
            }
            let status = RecordStatus { phase, message: message.clone(), ..record.status.clone() };
            Ok(self.api.set_plan_status(&record, &status).await?)
        })
        .await
    }
}
