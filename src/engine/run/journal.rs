//! Writes a run's events to its plan, in batches, each a compare-and-swap that carries the epoch.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::executor::Log;
use crate::drivers::access::{Fence, Fenced};
use crate::drivers::kube::{Api, ApiError};
use crate::engine::{Error, Listener, Report, Result, engine_name};
use crate::model::plan::journal::{Entry, Event, JournalChunk};
use crate::model::plan::record::{Halt, HaltAction, PlanPhase, PlanRecord, RecordStatus};
use crate::model::plan::step::{Step, StepId};
use crate::render::events::PlanEvent;

/// The plan keeps at most this many entries itself. Older ones move to chunks.
const TAIL: usize = 100;
const MOST_WARNINGS: usize = 20;

pub struct Journal<'a> {
    api: &'a Api,
    fence: &'a Fence,
    listener: Listener<'a>,
    /// As last stored.
    record: PlanRecord,
    status: RecordStatus,
    /// The request that stood when this attempt was asked for, and so is not meant for it.
    overruled: Option<Halt>,
    steps: &'a [Step],
    /// The steps that destroy data, and have not ended yet.
    losses_ahead: BTreeSet<StepId>,
}

impl<'a> Journal<'a> {
    /// Takes the plan over. From here on, the journal writes of every earlier engine fail.
    pub async fn begin(
        api: &'a Api,
        fence: &'a Fence,
        record: PlanRecord,
        steps: &'a [Step],
        losses_ahead: BTreeSet<StepId>,
        listener: Listener<'a>,
    ) -> Result<Self> {
        let status = RecordStatus {
            phase: PlanPhase::Running,
            message: String::new(),
            epoch: fence.epoch,
            engine: engine_name(),
            loss_ahead: !losses_ahead.is_empty(),
            window_closed: false,
            warnings: Vec::new(),
            ..record.status.clone()
        };
        let (overruled, is_resumed) = (record.spec.halt.clone(), !record.phase().is_pending());
        let mut journal = Self { api, fence, listener, overruled, record, status, steps, losses_ahead };
        journal.append(Event::Began { engine: engine_name() });
        journal.flush().await?;
        api.leave_event(&journal.record, PlanEvent::started(&journal.record, is_resumed)).await;
        Ok(journal)
    }

    pub async fn end(mut self, phase: PlanPhase, message: String) -> Result<PlanRecord> {
        // The plan keeps only its latest request, and the journal keeps them all.
        if let Some(Halt { action, user, .. }) = self.halt() {
            self.append(Event::Halted { action, user });
        }
        self.status.phase = phase;
        self.status.message = message;
        self.flush().await?;
        self.api.leave_event(&self.record, PlanEvent::of_phase(&self.record)).await;
        Ok(self.record)
    }

    pub async fn end_with_window(mut self, message: String) -> Result<PlanRecord> {
        self.status.window_closed = true;
        self.end(PlanPhase::Paused, message).await
    }

    fn halt_in(&self, record: &PlanRecord) -> Option<Halt> {
        let halt = record.spec.halt.clone();
        halt.filter(|halt| halt.action != HaltAction::Resume && self.overruled.as_ref() != Some(halt))
    }

    async fn store(&mut self) -> Result<()> {
        while self.status.journal.len() > TAIL {
            let entries = self.status.journal[..TAIL].to_vec();
            let oldest = serde_json::json!(JournalChunk { earlier: self.status.journal_chunk, entries });
            self.status.journal_chunk = Some(self.api.put_chunk(&self.record, &oldest.to_string()).await?);
            self.status.journal.drain(..TAIL);
        }
        match self.api.set_plan_status(&self.record, &self.status).await {
            Ok(stored) => self.record = stored,
            Err(conflict @ ApiError::Conflict(_)) => {
                let PlanRecord { id, uid, .. } = &self.record;
                let current = self.api.plan(id).await?.filter(|current| current.uid == *uid);
                let current = current.ok_or_else(|| ApiError::Gone(format!("plan {}", id.name)))?;
                if current.status.epoch > self.fence.epoch {
                    self.fence.revoke();
                    return Err(Fenced.into());
                }
                if current.phase() == PlanPhase::Rejected {
                    return Err(Error::Refused(format!("plan {} was {}", current.id.name, current.note())));
                }
                if self.halt_in(&current).is_some() && self.halt().is_none() {
                    // These steps were about to start, and now will not.
                    let unstarted = self.status.journal.iter().rev().take_while(|entry| {
                        matches!(entry.event, Event::Started { .. })
                            && !self.record.status.journal.contains(entry)
                    });
                    self.status.journal.truncate(self.status.journal.len() - unstarted.count());
                }
                self.record = current;
                return Err(conflict.into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

impl Log for Journal<'_> {
    fn halt(&self) -> Option<Halt> {
        self.halt_in(&self.record)
    }
    fn append(&mut self, event: Event) {
        if let Some(step) = event.settles() {
            self.losses_ahead.remove(step);
            self.status.loss_ahead = !self.losses_ahead.is_empty();
        }
        if let Some((id, warning)) = event.warning().filter(|_| self.status.warnings.len() < MOST_WARNINGS) {
            let step = self.steps.iter().find(|step| step.id == *id);
            self.status.warnings.extend(step.map(|step| format!("{}: {warning}", step.action)));
        }
        let entry = Entry { at: Timestamp::now(), epoch: self.fence.epoch, event };
        (self.listener)(Report::Event(&entry));
        self.status.journal.push(entry);
    }

    /// Retries during a short outage of the API. The lease expires during a long one, which ends the run.
    async fn flush(&mut self) -> Result<()> {
        let mut retries = 0..50;
        while self.status != self.record.status {
            match self.store().await {
                Err(Error::Api(error)) if error.is_transient() && retries.next().is_some() => {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                settled => return settled,
            }
        }
        Ok(())
    }
}
