//! Pausing, cancelling and asking to resume, whichever engine runs the plan.

use jiff::Timestamp;

use super::rights::to_run;
use super::{PlanStore, wrong_phase};
use crate::drivers::kube::Kind;
use crate::engine::run::lease;
use crate::engine::{Error, Result, on_conflict};
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{Epoch, PlanId, QueueId};
use crate::model::plan::record::HaltAction::{Cancel, Pause, Resume};
use crate::model::plan::record::{Halt, HaltAction, LeaseKind, PlanPhase, PlanRecord, RecordStatus};
use crate::parse::object;
use crate::render::events::PlanEvent;
use crate::spec::resources;

impl PlanStore<'_> {
    /// A running plan stops once the steps under way have ended. Any other is cancelled here and now.
    pub async fn halt(self, id: &PlanId, action: HaltAction) -> Result<PlanRecord> {
        let user = self.api.user().await?;
        let record = on_conflict(|| async {
            let record = self.record(id).await?;
            let lease = self.api.lease(&record.queue()).await?;
            let halt = Halt { action, user: user.clone(), at: Timestamp::now(), epoch: record.status.epoch };
            match (record.shown_phase(lease.as_ref(), halt.at), action) {
                (PlanPhase::Paused, Pause) if !record.awaits_window() => Ok(record),
                (PlanPhase::Cancelled, Cancel) => Ok(record),
                (phase, Cancel) if phase.is_pending() => self.reject(id, "cancelled").await,
                (PlanPhase::Running | PlanPhase::Interrupted, _)
                    if let Some(earlier @ Halt { action: Cancel, .. }) = record.halt() =>
                {
                    let why = format!("plan {} was {earlier}, and that is final. Plan again", id.name);
                    if action == Cancel { Ok(record) } else { Err(Error::Refused(why)) }
                }
                // A pause also keeps `quorate run` from resuming an interrupted plan.
                (PlanPhase::Running | PlanPhase::Interrupted | PlanPhase::Paused, _)
                | (PlanPhase::Failed, Cancel | Resume) => {
                    let record = self.api.halt_plan(&record, &halt).await?;
                    self.api.leave_event(&record, PlanEvent::halted(&record, &halt)).await;
                    Ok(record)
                }
                (phase, _) => Err(wrong_phase(id, phase, action.outcome())),
            }
        })
        .await?;
        // An engine that died cannot record that it has stopped, so whoever may does that for it.
        if action == Cancel
            && self.live_phase(&record).await? == PlanPhase::Interrupted
            && self.may_run(&record.queue()).await?
        {
            return self.abandon(&record, &format!("cancelled by {user}")).await;
        }
        Ok(record)
    }

    /// Cancels a plan that cannot be parsed, once no engine runs it. Returns whether the plan was unreadable.
    pub async fn cancel_if_unreadable(self, id: &PlanId) -> Result<bool> {
        let Some(object) = self.api.get(Kind::PLAN, &id.namespace, &id.name).await? else { return Ok(false) };
        if resources::plan(&object).is_ok() {
            return Ok(false);
        }
        let label = object::text(&object["metadata"]["labels"][CLUSTER_LABEL]);
        let queue = format!("{}/{label}", id.namespace).parse::<QueueId>();
        let queue = queue.map_err(|_| Error::Refused(format!("plan {} names no cluster", id.name)))?;
        let message = format!("cancelled by {}", self.api.user().await?);
        let held = lease::acquire(self.api, &queue, LeaseKind::Run, Epoch::default(), &|_| {}).await?;
        let cancelled = self.api.fenced(&held.fence).cancel_unreadable_plan(id, &message).await;
        held.release().await;
        Ok(cancelled.map(|()| true)?)
    }

    /// For a caller who may not run plans: leaves a plan that has stopped to the engine, and says which that is.
    pub async fn leave_to_engine(self, record: &PlanRecord) -> Result<String> {
        if !record.phase().is_pending() {
            self.halt(&record.id, HaltAction::Resume).await?;
        }
        Ok(self.who_would_run(&record.queue()).await)
    }

    /// Ends a plan that was started. What it did stays done, and the next plan starts from there.
    pub(super) async fn abandon(self, record: &PlanRecord, why: &str) -> Result<PlanRecord> {
        let (queue, RecordStatus { engine, epoch, .. }) = (record.queue(), &record.status);
        self.api.require(&queue.namespace, &to_run(&queue)).await?;
        if self.live_phase(record).await? == PlanPhase::Running {
            let why =
                format!("plan {} is running on {engine}. Stop it with `quorate cancel`", record.id.name);
            return Err(Error::Refused(why));
        }
        let held = lease::acquire(self.api, &queue, LeaseKind::Run, *epoch, &|_| {}).await?;
        let fenced = PlanStore { api: &self.api.fenced(&held.fence), ..self };
        let result = fenced.retire(&record.id, PlanPhase::Cancelled, why).await;
        held.release().await;
        result
    }

    /// Marks a plan as one that will never run.
    pub async fn retire(self, id: &PlanId, phase: PlanPhase, why: &str) -> Result<PlanRecord> {
        on_conflict(|| async {
            let record = self.record(id).await?;
            if record.phase() == PlanPhase::Done {
                Ok(record)
            } else {
                self.set_phase(&record, phase, why).await
            }
        })
        .await
    }

    /// Fails with a conflict if the plan has changed since `seen` was read.
    pub async fn set_phase(self, seen: &PlanRecord, phase: PlanPhase, why: &str) -> Result<PlanRecord> {
        let status = RecordStatus { phase, message: why.to_owned(), ..seen.status.clone() };
        let record = self.api.set_plan_status(seen, &status).await?;
        if record.phase() != seen.phase() {
            self.api.leave_event(&record, PlanEvent::of_phase(&record)).await;
        }
        Ok(record)
    }

    /// A plan whose engine was killed is still stored as running. Only its lease shows that it is not.
    pub async fn live_phase(self, record: &PlanRecord) -> Result<PlanPhase> {
        Ok(record.shown_phase(self.api.lease(&record.queue()).await?.as_ref(), Timestamp::now()))
    }
}
