//! What is checked before a plan starts or resumes.

use jiff::Timestamp;

use super::Runner;
use crate::engine::observe::ReadMode;
use crate::engine::{Error, Listener, Report, Result};
use crate::model::ids::QueueId;
use crate::model::plan::record::{PlanPhase, PlanRecord, RecordStatus};
use crate::model::plan::{Content, Inputs, Work};
use crate::model::text::count;
use crate::planner::staleness::{self, Freshness};

impl Runner<'_> {
    /// A plan that has yet to destroy data goes on only if a person has confirmed that since it stopped, in time.
    pub async fn check_consent(self, mut record: PlanRecord) -> Result<()> {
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
            "plan {} stopped before a step that destroys data, so it must be confirmed again. Run `{}`",
            record.id.name,
            record.resume_command()
        )))
    }

    /// Ends the unfinished plans that can never go on. The caller has the lease, so none of them is running.
    pub async fn retire_dead_plans(self, queue: &QueueId) -> Result<Vec<PlanRecord>> {
        let seen = self.plans.plans_of(queue).await?;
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
            *plan = self.plans.set_phase(plan, phase, message).await?;
        }
        Ok(plans)
    }

    /// A resumed plan is not planned again, so the number of approvals that it says it needs is not trusted.
    pub async fn check_approvals(self, record: &PlanRecord, inputs: &Inputs) -> Result<()> {
        let api = &self.engine.api;
        let needed = match &inputs.work {
            // A backup takes one approval whatever the spec says, and the other two subjects ask for none.
            Work::Backup { .. } | Work::LogSet { .. } => return Ok(()),
            Work::Cluster(work) if work.subject.sip.is_some() => return Ok(()),
            Work::Components(work) => {
                let applied = api.set(&work.id).await?.and_then(|found| found.set.status.applied);
                let floor = self.engine.components().approvals_of_target(&work.id, &work.spec).await?;
                applied.unwrap_or_default().approvals().max(floor)
            }
            Work::Cluster(_)
            | Work::CatchUp { .. }
            | Work::Renewal { .. }
            | Work::Etcd { .. }
            | Work::Maintenance { .. }
            | Work::Inventory { .. }
            | Work::Power { .. } => {
                let Some(id) = record.cluster() else { return Ok(()) };
                let applied = api.cluster(&id).await?.and_then(|found| found.cluster.status.applied);
                applied.map_or(0, |applied| applied.spec.approvals())
            }
        };
        if record.approvers().len() < needed && record.emergency().is_none() {
            return Err(Error::Refused(format!(
                "plan {0} has fewer than the {needed} approvals that its cluster asks for. Drop it with `quorate cancel {0}`, and plan again",
                record.id.name
            )));
        }
        Ok(())
    }

    /// Plans afresh, and says how the result differs from what was approved, if it does.
    pub async fn staleness(self, approved: &Content, listener: Listener<'_>) -> Result<Option<String>> {
        let progress = |what: &str, bytes: Option<_>| {
            if bytes.is_none() {
                listener(Report::Note(what));
            }
        };
        let mode = ReadMode::Full { approved: Some(&approved.inputs) };
        let request = approved.inputs.request();
        let fresh = match self.engine.observer().plan_with(&request, mode, &progress).await {
            Err(Error::BadInput(_)) => {
                return Ok(Some("what it was made for has been deleted, or its spec is now invalid".into()));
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

fn expired(record: &PlanRecord) -> Error {
    Error::Refused(format!("plan {} expired at {:.0}. Plan again", record.id.name, record.spec.expires_at))
}

/// Whether a plan may be started or resumed, given the cluster's other plans.
pub fn may_start(record: &PlanRecord, all: &[PlanRecord]) -> Result<()> {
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
        let missing = count(missing, "more approval");
        format!("plan {name} needs {missing}. Give one with `quorate approve {name}`")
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
