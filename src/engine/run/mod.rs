//! Takes an approved plan from the queue to its end. A first run and a resumed one are the same code.

mod admission;
mod cluster;
mod context;
mod etcd;
mod executor;
mod hosts;
mod journal;
pub mod lease;
mod steps;

use jiff::Timestamp;

use self::admission::may_start;
use self::cluster::ClusterHandle;
use self::context::{StepContext, diagnose, not_yet, unplanned};
use self::etcd::MemberChangeError;
use self::executor::{Ending, Notes, Outcome, execute};
use self::hosts::PlanHosts;
use self::journal::Journal;
use self::steps::Run;
pub use self::steps::report_unschedulable;
use super::queue::PlanStore;
use super::queue::rights::to_run;
use super::{Engine, Error, Listener, Result};
use crate::drivers::access::Fence;
use crate::drivers::trace::Call;
use crate::model::plan::record::{Halt, HaltAction, LeaseKind, PlanPhase, PlanRecord};
use crate::model::plan::step::{Action, MaintenanceStep, Step};
use crate::model::plan::{Content, Inputs};
use crate::model::spec::window::Window;

impl Engine {
    /// Runs the plan as the caller has `seen` it. Returns it once it is done, whichever engine finished it.
    pub async fn run(&self, seen: &PlanRecord, listener: Listener<'_>) -> Result<PlanRecord> {
        let id = &seen.id;
        let record = self.plans().record(id).await?;
        self.api.require(&id.namespace, &to_run(&record.queue())).await?;
        if record.phase() == PlanPhase::Done {
            return Ok(record);
        }
        let queue = record.queue();
        let (plans, unreadable) = self.plans().plans_and_epoch(&queue).await?;
        may_start(&record, &[])?;
        if (record.phase().is_pending() || record.status.window_closed)
            && let Some(content) = self.plans().verified_content(&record).await?
            && let Some(window) =
                self.window_of(&content.inputs).await?.filter(|it| !it.is_open(Timestamp::now()))
        {
            return Err(outside_window(&record, &window.state(Timestamp::now())));
        }
        if !record.phase().is_pending() && record.status.epoch < unreadable {
            let why = format!("plan {} was overtaken by one that cannot be read. Plan again", id.name);
            return Err(Error::Refused(why));
        }
        // The plans store their epochs too, so the epoch still rises if someone has deleted the lease.
        let floor = plans.iter().map(|plan| plan.status.epoch).fold(unreadable, Ord::max);
        let held = tokio::select! {
            biased;
            () = self.stop.requested() => return Err(Error::Failed(format!("interrupted before plan {} ran", id.name))),
            held = lease::acquire(&self.api, &queue, LeaseKind::Run, floor, listener) => held?,
        };

        let engine = &self.fenced(&held.fence);
        let runner = Runner { engine, plans: engine.plans(), fence: &held.fence };
        tracing::debug!(at = %id, "run begun");
        let call = Call::start("run ended", id);
        let result = tokio::select! {
            biased;
            result = runner.run(seen, listener) => result,
            lost = held.keep() => Err(lost.into()),
        };
        held.release().await;
        call.end(result)
    }

    async fn window_of(&self, inputs: &Inputs) -> Result<Option<Window>> {
        if self.ignores_window { Ok(None) } else { self.observer().window(inputs).await }
    }
}

/// Holds a queue's lease. Its engine cannot write once that is lost.
#[derive(Clone, Copy)]
struct Runner<'a> {
    engine: &'a Engine,
    plans: PlanStore<'a>,
    fence: &'a Fence,
}

impl Runner<'_> {
    async fn run(self, seen: &PlanRecord, listener: Listener<'_>) -> Result<PlanRecord> {
        let id = &seen.id;
        // Anything may have happened during the wait for the lease.
        let plans = self.retire_dead_plans(&seen.queue()).await?;
        let record = self.plans.record(id).await?;
        if record.phase() == PlanPhase::Done {
            return Ok(record);
        }
        super::queue::unchanged(&record, seen.spec.digest)?;
        if let Some(halt) = record.halt().filter(|halt| halt.action == HaltAction::Cancel) {
            self.plans.retire(id, PlanPhase::Cancelled, &halt.to_string()).await?;
            return Err(halted(&record, halt));
        }
        if let Some(halt) = record.halt().filter(|halt| seen.halt() != Some(halt)) {
            return Err(halted(&record, halt));
        }
        may_start(&record, &plans)?;
        let content = match self.plans.content(&record).await {
            Err(Error::Refused(why)) => {
                self.plans.retire(id, PlanPhase::Stale, &why).await?;
                return Err(Error::Refused(why));
            }
            other => other?,
        };
        if record.phase().is_pending()
            && let Some(why) = self.staleness(&content, listener).await?
        {
            self.plans.retire(id, PlanPhase::Stale, &why).await?;
            return Err(Error::Stale(format!("plan {} is stale, and did not run: {why}", id.name)));
        }

        self.check_approvals(&record, &content.inputs).await?;

        let history = self.plans.history(&record).await?;
        let losses_ahead = content.losses_ahead(&history.settled.keys().cloned().collect());
        if !losses_ahead.is_empty() && !record.phase().is_pending() {
            self.check_consent(record.clone()).await?;
        }
        let window = self.engine.window_of(&content.inputs).await?;
        let (engine, Content { inputs, steps }) = (self.engine, content);
        // A host that an earlier attempt began on is finished, whatever the time.
        let mut begun = history.begun.clone();
        // A batch whose quorum check failed has touched no host.
        let is_check =
            |step: &Step| matches!(step.action, Action::Maintenance(MaintenanceStep::HandOverDuties { .. }));
        for step in steps.iter().filter(|step| is_check(step) && !history.settled.contains_key(&step.id)) {
            begun.retain(|id| !step.after.contains(id));
        }
        let must_wait = |step: &Step| {
            step.action.begins_a_turn()
                && !begun.contains(&step.id)
                && window.as_ref().is_some_and(|it| !it.is_open(Timestamp::now()))
        };
        let ctx =
            StepContext { engine: engine.clone(), fence: self.fence.clone(), plan: id.clone(), history };
        let run = Run::new(ctx, inputs.work);
        let mut journal =
            Journal::begin(&engine.api, self.fence, record, &steps, losses_ahead, listener).await?;
        let work = async {
            run.fence_hosts().await?;
            execute(&steps, &mut journal, must_wait, |step, notes| {
                run.clone().perform(step.action.clone(), notes)
            })
            .await
        };
        let Some(ending) = (tokio::select! {
            biased;
            ending = work => Some(ending?),
            () = engine.stop.requested() => None,
        }) else {
            let record = journal.end(PlanPhase::Interrupted, "its engine was told to stop".into()).await?;
            not_cancelled(&record)?;
            let (name, resume) = (&id.name, record.resume_command());
            let why = format!("plan {name} was interrupted. `{resume}` carries on from here");
            return Err(Error::Failed(why));
        };
        match ending {
            Ending::Done => journal.end(PlanPhase::Done, String::new()).await,
            Ending::Postponed => {
                let state = window.map(|window| window.state(Timestamp::now())).unwrap_or_default();
                let record = journal
                    .end_with_window(format!("the maintenance window has closed, and {state}"))
                    .await?;
                not_cancelled(&record)?;
                Err(outside_window(&record, &state))
            }
            Ending::Halted(halt) => {
                let record = journal.end(halt.action.outcome(), halt.to_string()).await?;
                Err(halted(&record, &halt))
            }
            Ending::Failed(_, Error::Stale(why)) => {
                journal.end(PlanPhase::Stale, why.clone()).await?;
                Err(Error::Stale(format!("plan {} is stale: {why}", id.name)))
            }
            Ending::Failed(step, error) => {
                let why = format!("{}: {error}", step.action);
                let record = journal.end(PlanPhase::Failed, why.clone()).await?;
                not_cancelled(&record)?;
                let remedy = engine.advice(&record.queue().subject(), step.action.info().remedy);
                let resume = record.resume_command();
                Err(Error::Failed(format!("plan {} failed at {why}\n{remedy}. Then run `{resume}`", id.name)))
            }
        }
    }
}

fn outside_window(record: &PlanRecord, state: &str) -> Error {
    Error::OutsideWindow(format!("Plan {} waits for the maintenance window, which {state}.", record.id.name))
}

/// Fails if the plan was cancelled, so that the caller does not advise resuming it.
fn not_cancelled(record: &PlanRecord) -> Result<()> {
    let halt = record.halt().filter(|_| record.phase() == PlanPhase::Cancelled);
    halt.map_or(Ok(()), |halt| Err(halted(record, halt)))
}

fn halted(record: &PlanRecord, halt: &Halt) -> Error {
    let next = match halt.action {
        HaltAction::Pause | HaltAction::Resume => {
            format!("`{}` carries on from here", record.resume_command())
        }
        HaltAction::Cancel => "What it did stays done, and the next plan starts from there".to_owned(),
    };
    Error::Refused(format!("plan {} was {halt}. {next}", record.id.name))
}
