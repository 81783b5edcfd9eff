//! Takes an approved plan from the queue to its end. A first run and a resumed one are the same code.

mod cluster;
mod context;
mod etcd;
pub mod executor;
mod hosts;
pub mod journal;
pub mod lease;
pub mod steps;

use jiff::Timestamp;

use self::context::StepContext;
use self::executor::{Ending, execute};
use self::journal::Journal;
use self::steps::Run;
use super::observe::ReadMode;
use super::queue::rights::to_run;
use super::{Engine, Error, Listener, Report};
use crate::drivers::access::Fence;
use crate::model::ids::QueueId;
use crate::model::plan::record::{Halt, HaltAction, LeaseKind, PlanPhase, PlanRecord, RecordStatus};
use crate::model::plan::{Content, Work};
use crate::model::text::count;
use crate::planner::staleness::{self, Freshness};

impl Engine {
    /// Runs the plan as the caller has `seen` it. Returns it once it is done, whichever engine finished it.
    pub async fn run(&self, seen: &PlanRecord, listener: Listener<'_>) -> Result<PlanRecord, Error> {
        let id = &seen.id;
        let record = self.plans().record(id).await?;
        self.api.require(&id.namespace, &to_run(&record.queue())).await?;
        if record.phase() == PlanPhase::Done {
            return Ok(record);
        }
        let (queue, (plans, unreadable)) =
            (record.queue(), self.plans().plans_and_epoch(&record.queue()).await?);
        may_start(&record, &[])?;
        if !record.phase().is_pending() && record.status.epoch < unreadable {
            return Err(Error::Refused(format!(
                "plan {} was overtaken by one that cannot be read. Plan again",
                id.name
            )));
        }
        // The plans remember the epoch too, should someone delete the lease.
        let floor = plans.iter().map(|plan| plan.status.epoch).fold(unreadable, Ord::max);
        let held = tokio::select! {
            biased;
            () = self.stop.requested() => return Err(Error::Failed(format!("interrupted before plan {} ran", id.name))),
            held = lease::acquire(&self.api, &queue, LeaseKind::Run, floor, listener) => held?,
        };

        let runner = Runner { engine: &self.fenced(&held.fence), fence: &held.fence };
        let result = tokio::select! {
            biased;
            result = runner.run(seen, listener) => result,
            lost = held.keep() => Err(lost.into()),
        };
        held.release().await;
        result
    }
}

/// Holds a queue's lease. Its engine cannot write once that is lost.
#[derive(Clone, Copy)]
struct Runner<'a> {
    engine: &'a Engine,
    fence: &'a Fence,
}

impl Runner<'_> {
    async fn run(self, seen: &PlanRecord, listener: Listener<'_>) -> Result<PlanRecord, Error> {
        let id = &seen.id;
        // Anything may have happened during the wait for the lease.
        let plans = self.plans_in_order(&seen.queue()).await?;
        let record = self.engine.plans().record(id).await?;
        if record.phase() == PlanPhase::Done {
            return Ok(record);
        }
        super::queue::unchanged(&record, seen.spec.digest)?;
        if let Some(halt) = record.halt().filter(|halt| halt.action == HaltAction::Cancel) {
            self.engine.plans().retire(id, PlanPhase::Cancelled, halt.to_string()).await?;
            return Err(halted(&record, halt));
        }
        if let Some(halt) = record.halt().filter(|halt| seen.halt() != Some(halt)) {
            return Err(halted(&record, halt));
        }
        may_start(&record, &plans)?;
        let content = match self.engine.plans().content(&record).await {
            Err(Error::Refused(why)) => {
                return Err(self
                    .engine
                    .plans()
                    .retire(id, PlanPhase::Stale, why.clone())
                    .await
                    .err()
                    .unwrap_or(Error::Refused(why)));
            }
            other => other?,
        };
        if record.phase().is_pending()
            && let Some(why) = self.staleness(&content, listener).await?
        {
            self.engine.plans().retire(id, PlanPhase::Stale, why.clone()).await?;
            return Err(Error::Stale(format!("plan {} is stale, and did not run: {why}", id.name)));
        }

        self.check_approvals(&record, &content).await?;

        let settled = self.engine.plans().settled(&record).await?;
        let losses_ahead = content.losses_ahead(&settled.keys().cloned().collect());
        if !losses_ahead.is_empty() && !record.phase().is_pending() {
            self.check_consent(record.clone()).await?;
        }
        let run = Run::new(
            StepContext { engine: self.engine.clone(), fence: self.fence.clone(), plan: id.clone(), settled },
            content.inputs.work,
        );
        let mut journal =
            Journal::begin(&self.engine.api, self.fence, record, &content.steps, losses_ahead, listener)
                .await?;
        let work = async {
            run.fence_hosts().await?;
            execute(&content.steps, &mut journal, |step, notes| {
                run.clone().perform(step.action.clone(), notes)
            })
            .await
        };
        let Some(ending) = (tokio::select! {
            biased;
            ending = work => Some(ending?),
            () = self.engine.stop.requested() => None,
        }) else {
            let record = journal.end(PlanPhase::Interrupted, "its engine was told to stop".into()).await?;
            not_cancelled(&record)?;
            let resume = record.resume_command();
            return Err(Error::Failed(format!(
                "plan {} was interrupted. `{resume}` carries on from here",
                id.name
            )));
        };
        match ending {
            Ending::Done => journal.end(PlanPhase::Done, String::new()).await,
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
                let (remedy, resume) = (
                    self.engine.advice(&record.queue().subject(), step.action.info().remedy),
                    record.resume_command(),
                );
                Err(Error::Failed(format!("plan {} failed at {why}\n{remedy}. Then run `{resume}`", id.name)))
            }
        }
    }

    /// A plan that has yet to destroy data goes on only if a person has confirmed that since it stopped, in time.
    async fn check_consent(self, mut record: PlanRecord) -> Result<(), Error> {
        // A plan of format 1 does not say so itself.
        if !record.status.loss_ahead {
            let status = RecordStatus { loss_ahead: true, ..record.status.clone() };
            record = self.engine.api.set_plan_status(&record, &status).await?;
        }
        if record.shown_phase(None, Timestamp::now()) == PlanPhase::Expired {
            return Err(expired(&record));
        }
        if record.is_asked_to_resume() {
            return Ok(());
        }
        Err(Error::Refused(format!(
            "plan {} has yet to destroy data, so it must be confirmed again. Run `{}`",
            record.id.name,
            record.resume_command()
        )))
    }

    /// Ends the unfinished plans that can never go on. The caller has the lease, so none of them is running.
    async fn plans_in_order(self, queue: &QueueId) -> Result<Vec<PlanRecord>, Error> {
        let seen = self.engine.plans().plans_of(queue).await?;
        let mut plans = seen.clone();
        for plan in plans.iter_mut().filter(|plan| plan.phase().is_unfinished()) {
            // An engine's first write may land after another plan has started. Each would then wait for the other.
            let (phase, message) = if seen.iter().any(|other| other.overtakes(plan)) {
                (PlanPhase::Stale, "a later plan has started")
            } else if plan.shown_phase(None, Timestamp::now()) == PlanPhase::Expired {
                (PlanPhase::Expired, "it was not confirmed again in time")
            } else {
                continue;
            };
            let status = RecordStatus { phase, message: message.into(), ..plan.status.clone() };
            *plan = self.engine.api.set_plan_status(plan, &status).await?;
        }
        Ok(plans)
    }

    /// A resumed plan is not planned again, so its own word on how many must approve is checked here.
    async fn check_approvals(
        self,
        record: &PlanRecord,
        Content { inputs, .. }: &Content,
    ) -> Result<(), Error> {
        let of_cluster = async || {
            let Some(id) = record.cluster() else { return Ok(None) };
            let applied = self.engine.api.cluster(&id).await?.and_then(|found| found.cluster.status.applied);
            Ok::<_, Error>(applied.map(|applied| applied.spec.approvals()))
        };
        let needed = match &inputs.work {
            // A backup takes one approval whatever the spec says, and the other two subjects ask for none.
            Work::Backup { .. } | Work::LogSet { .. } => None,
            Work::Cluster(work) if work.subject.sip.is_some() => None,
            Work::Components(work) => {
                let applied = self
                    .engine
                    .api
                    .set(&work.id)
                    .await?
                    .and_then(|found| found.set.status.applied)
                    .unwrap_or_default();
                Some(
                    applied
                        .approvals()
                        .max(self.engine.components().approvals_of_target(&work.id, &work.spec).await?),
                )
            }
            Work::Cluster(_)
            | Work::CatchUp { .. }
            | Work::Renewal { .. }
            | Work::Etcd { .. }
            | Work::Power { .. } => of_cluster().await?,
        };
        match needed {
            Some(needed) if record.approvers().len() < needed && record.emergency().is_none() => {
                Err(Error::Refused(format!(
                    "plan {0} has fewer than the {needed} approvals that its cluster asks for. Drop it with `quorate cancel {0}`, and plan again",
                    record.id.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Plans afresh, and says how the result differs from what was approved, if it does.
    async fn staleness(self, approved: &Content, listener: Listener<'_>) -> Result<Option<String>, Error> {
        let progress = |what: &str, bytes: Option<_>| {
            if bytes.is_none() {
                listener(Report::Note(what));
            }
        };
        let mode = ReadMode::Full { approved: Some(&approved.inputs) };
        let fresh = match self.engine.observer().plan_with(&approved.inputs.request(), mode, &progress).await
        {
            Err(Error::BadInput(_)) => {
                return Ok(Some("its subject is gone, or the spec is now wrong".into()));
            }
            other => other?,
        };
        match staleness::compare(approved, &fresh) {
            Freshness::Fresh => Ok(None),
            Freshness::Stale(why) => Ok(Some(why)),
            Freshness::Unknown(why) => {
                Err(Error::Refused(format!("the plan cannot start now, and stays approved: {why}")))
            }
        }
    }
}

/// However a cancelled plan came to stop, resuming it must not be advised.
fn not_cancelled(record: &PlanRecord) -> Result<(), Error> {
    record
        .halt()
        .filter(|_| record.phase() == PlanPhase::Cancelled)
        .map_or(Ok(()), |halt| Err(halted(record, halt)))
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

fn expired(record: &PlanRecord) -> Error {
    Error::Refused(format!("plan {} expired at {:.0}. Plan again", record.id.name, record.spec.expires_at))
}

/// Whether a plan may be started or taken up again, given the cluster's other plans.
fn may_start(record: &PlanRecord, all: &[PlanRecord]) -> Result<(), Error> {
    let (name, phase) = (&record.id.name, record.phase_at(Timestamp::now()));
    let mut others = all.iter().filter(|other| other.id != record.id);
    let missing = record.missing_approvals();
    if phase == PlanPhase::Stale {
        return Err(Error::Stale(format!("plan {name} is stale: {}", record.note())));
    }
    let why = if matches!(phase, PlanPhase::Rejected | PlanPhase::Cancelled) {
        format!("plan {name} was {}. Plan again", record.note())
    } else if phase == PlanPhase::Expired {
        return Err(expired(record));
    } else if missing > 0 {
        format!(
            "plan {name} needs {}. Give one with `quorate approve {name}`",
            count(missing, "more approval")
        )
    } else if let Some(other) =
        others.clone().find(|other| other.phase().is_unfinished() && other.holds_up(record.spec.kind))
    {
        other.comes_first(other.shown_phase(None, Timestamp::now()))
    } else if let Some(other) = others.find(|other| !phase.is_pending() && other.overtakes(record)) {
        format!("plan {name} was overtaken by {}. Plan again", other.id.name)
    } else {
        return Ok(());
    };
    Err(Error::Refused(why))
}
