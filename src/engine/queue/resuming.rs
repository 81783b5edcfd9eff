//! What a command does about a plan that was started before it, and what it takes to resume one.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::PlanStore;
use super::run_view::RunReader;
use crate::engine::run::lease::LONGEST_WAIT;
use crate::engine::{Error, Listener, Report, Result};
use crate::model::plan::journal::History;
use crate::model::plan::loss::Resumption;
use crate::model::plan::record::{HaltAction, PlanPhase, PlanRecord};
use crate::model::plan::restore::Restore;
use crate::model::plan::{ClusterSubject, ClusterWork, Inputs, Intent, Operation, Plan, Request};

const POLL: Duration = Duration::from_millis(500);

impl PlanStore<'_> {
    /// The unfinished plan that the same request made, if there is one. Any other is waited for while it
    /// runs, and is otherwise an error: whoever stopped it did not mean this request to finish it.
    pub async fn earlier_plan(self, request: &Request, listener: Listener<'_>) -> Result<Option<PlanRecord>> {
        let (mut awaited, began) = (None, Instant::now());
        let queue = request.subject.queue();
        loop {
            let (plans, lease) = (self.plans_of(&queue).await?, self.api.lease(&queue).await?);
            let phase = |plan: &PlanRecord| plan.shown_phase(lease.as_ref(), Timestamp::now());
            let blocks =
                |plan: &PlanRecord| phase(plan).is_unfinished() && plan.holds_up(request.operation.kind());
            let Some(record) = plans.iter().find(|plan| blocks(plan)).cloned() else {
                for waiting in
                    plans.iter().filter(|plan| plan.awaits_window() && plan.is_open(&plans, Timestamp::now()))
                {
                    if self.asks_for(request, &self.content(waiting).await?.inputs).await? {
                        return Ok(Some(waiting.clone()));
                    }
                }
                return Ok(None);
            };
            let (name, phase) = (&record.id.name, phase(&record));
            if awaited.as_ref() != Some(&record.id) || phase != PlanPhase::Running {
                let is_stopping = record.halt().is_some() || phase == PlanPhase::Paused;
                if !is_stopping && self.asks_for(request, &self.content(&record).await?.inputs).await? {
                    return Ok(Some(record));
                }
                if phase != PlanPhase::Running {
                    return Err(Error::Refused(record.comes_first(phase)));
                }
                let engine = &record.status.engine;
                listener(Report::Note(&format!("waiting for plan {name}, which runs on {engine}")));
                awaited = Some(record.id);
            }
            if began.elapsed() > LONGEST_WAIT {
                let why = format!("a plan for {queue} is still running. Try again when it is done");
                return Err(Error::Refused(why));
            }
            sleep(POLL).await;
        }
    }

    /// Whether `earlier` is a plan that this request could have made.
    async fn asks_for(self, request: &Request, earlier: &Inputs) -> Result<bool> {
        let (Operation::Change(intent, options), Operation::Change(earlier_intent, earlier_options)) =
            (&request.operation, earlier.operation())
        else {
            return Ok(request.operation == earlier.operation());
        };
        if !intent.includes(earlier_intent) || !options.is_met_by(&earlier_options, *intent) {
            return Ok(false);
        }
        let stored = async |subject: &ClusterSubject| {
            let found = self.api.cluster_of_kind(&subject.cluster, subject.sip.is_some()).await?;
            Ok::<_, Error>(found.map(|found| found.cluster))
        };
        // A spec that has been corrected since must not have the mistaken one carried out first.
        if let Some(set) = earlier.set_work().filter(|set| !set.deletes) {
            return Ok(match &request.file {
                Some(file) => file.set.as_ref() == Some(&set.spec),
                None => {
                    self.api.set(&set.id).await?.is_some_and(|found| found.set.spec.as_ref() == Ok(&set.spec))
                }
            });
        }
        let Some(ClusterWork { subject, deletes, .. }) = earlier.cluster_work() else { return Ok(true) };
        // With no name, the latest backup is meant, and there may be a later one by now.
        if *intent == Intent::Restore && options.backup.is_none() {
            let latest = stored(subject).await?.and_then(|cluster| cluster.status.last_backup);
            return Ok(latest.is_none_or(|latest| Some(latest.name) == earlier_options.backup));
        }
        Ok(match &request.file {
            _ if !intent.follows_spec() || *deletes => true,
            Some(file) => file.spec == subject.spec && file.sip == subject.sip,
            None => stored(subject).await?.is_some_and(|cluster| subject.is_stored_as(&cluster)),
        })
    }

    pub async fn history(self, record: &PlanRecord) -> Result<History> {
        Ok(History::of(&RunReader::default().journal(self.api, record).await?))
    }

    /// A stored plan for review, with its loss as that stands now.
    pub async fn stored_plan(self, record: &PlanRecord) -> Result<Plan> {
        let mut plan = Plan::stored(self.content(record).await?, record.spec.warnings.clone());
        let (phase, inputs) = (record.phase(), &plan.content.inputs);
        if inputs.confirmation().is_some() && (phase.is_pending() || phase.is_resumable()) {
            let backup = inputs.cluster_work().and_then(ClusterWork::restore).and_then(Restore::backup);
            let backup_age = backup.map(|backup| Timestamp::now().duration_since(backup.taken_at));
            let settled = self.history(record).await?.settled.into_keys().collect();
            plan.resumption = Some(Resumption { settled, backup_age });
        }
        Ok(plan)
    }

    /// Records that the caller has confirmed the loss again. No engine resumes such a plan without that.
    pub async fn confirm_again(self, record: PlanRecord, shown: &Plan) -> Result<PlanRecord> {
        let phase = record.phase_at(Timestamp::now());
        if shown.confirmation().is_none() || phase.is_pending() || !phase.is_resumable() {
            return Ok(record);
        }
        self.halt(&record.id, HaltAction::Resume).await
    }
}
