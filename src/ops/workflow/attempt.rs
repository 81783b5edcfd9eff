//! One plan, from its review to its end.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::JournalPrinter;
use crate::engine::{Engine, Error, Report};
use crate::model::backup::Occasion;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::{ClusterWork, Plan, Work};
use crate::model::text::{count, list, size, took};
use crate::ops::frontend::{Answer, Completion, Consent, Event, NextStep, PlanReview, Proposal, Text};
use crate::ops::{Exit, Session};
use crate::render::plan;

/// What saying yes to a stored plan means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Approve,
    Resume,
    /// Resumes it, because it comes before the plan that was asked for.
    Finish,
}

pub struct Attempt<'a> {
    session: &'a Session,
    engine: &'a Engine,
    pub plan: Arc<Plan>,
    /// The plan and what became of it, for `-o json`.
    pub document: Value,
    /// Whether it ran to its end.
    pub has_run: bool,
}

impl<'a> Attempt<'a> {
    pub fn new(session: &'a Session, engine: &'a Engine, plan: Plan) -> Self {
        let document = if session.is_json() { plan::json(&plan) } else { json!({}) };
        Self { session, engine, plan: plan.into(), document, has_run: false }
    }

    pub async fn stored(session: &'a Session, engine: &'a Engine, record: &PlanRecord) -> Result<Self> {
        let mut attempt = Self::new(session, engine, engine.plans().stored_plan(record).await?);
        attempt.describe(record);
        Ok(attempt)
    }

    fn describe(&mut self, record: &PlanRecord) {
        self.document["name"] = json!(record.id.name);
        self.document["phase"] = json!(record.phase());
        self.document["stepWarnings"] = json!(record.status.warnings);
        self.document["approvers"] = json!(record.approvers());
        self.document["emergency"] = json!(record.emergency());
    }

    fn complete(&self, summary: String, next: Vec<NextStep>, waits_in: Option<PlanPhase>) {
        let completion = Completion { summary, next, waits_in, warnings: Vec::new() };
        self.session.frontend.report(Event::Completed(completion));
    }

    async fn review(&self, record: Option<&PlanRecord>, consent: &Consent) -> Result<Answer> {
        let mut runner = String::new();
        if self.session.is_console() || record.is_some_and(|record| record.phase().is_pending()) {
            runner = self.engine.plans().who_would_run(&self.plan.content.inputs.queue()).await;
        }
        let server = self.engine.api.server.clone();
        let review = PlanReview { plan: self.plan.clone(), record: record.cloned(), server, runner };
        self.session.frontend.review(Proposal::Plan(Box::new(review)), consent).await
    }

    /// Asks about a plan that is not stored yet, and acts on the answer.
    pub async fn review_and_run(&mut self, consent: &Consent) -> Result<Exit> {
        let plans = self.engine.plans();
        let record = match self.review(None, consent).await? {
            _ if self.plan.is_blocked() => return Ok(Exit::Refused),
            Answer::Dismiss | Answer::Reject(_) => return Ok(Exit::Done),
            Answer::Propose => {
                let record = plans.propose(&self.plan).await?;
                self.describe(&record);
                let summary = format!("Queued as {}.", record.id.name);
                self.complete(summary, vec![NextStep::Approve(record.id)], None);
                return Ok(Exit::Done);
            }
            Answer::Approve => plans.submit(&self.plan).await?,
            Answer::Emergency(reason) => {
                let record = plans.propose(&self.plan).await?;
                let record = plans.approve_emergency(&record.id, record.spec.digest, &reason).await?;
                return self.run_if_allowed(record, Purpose::Approve).await;
            }
        };
        self.run(record).await
    }

    /// Asks about a stored plan, and acts on the answer.
    pub async fn answer(&mut self, record: PlanRecord, purpose: Purpose, consent: &Consent) -> Result<Exit> {
        let (plans, id, digest) = (self.engine.plans(), &record.id, record.spec.digest);
        let record = match self.review(Some(&record), consent).await? {
            Answer::Dismiss | Answer::Propose => return Ok(Exit::Done),
            Answer::Reject(reason) => {
                return crate::ops::halt::reject(self.session, self.engine, id, &reason).await;
            }
            Answer::Emergency(reason) => plans.approve_emergency(id, digest, &reason).await?,
            Answer::Approve if purpose == Purpose::Approve => plans.approve(id, digest).await?,
            Answer::Approve => record,
        };
        self.run_if_allowed(record, purpose).await
    }

    /// A caller who may approve a plan but not run it leaves it to an engine.
    async fn run_if_allowed(&mut self, record: PlanRecord, purpose: Purpose) -> Result<Exit> {
        let plans = self.engine.plans();
        let may_be_left = match purpose {
            Purpose::Approve => record.phase() == PlanPhase::Approved,
            Purpose::Resume => record.phase_at(Timestamp::now()).is_resumable(),
            // The CLI must run its own plan next, so it is refused rather than leave this one to an engine.
            Purpose::Finish => self.session.is_console(),
        };
        if !may_be_left || plans.may_run(&record.queue()).await? {
            let record = plans.confirm_again(record, &self.plan).await?;
            return self.run(record).await;
        }
        self.describe(&record);
        let mut summary = format!("You may not run plans. {}", plans.leave_to_engine(&record).await?);
        let mut next = Vec::new();
        if purpose == Purpose::Approve {
            summary.insert_str(0, &format!("Plan {} is approved. ", record.id.name));
            let confirm = self.plan.confirmation().map(|name| format!(" --confirm {name}"));
            next.push(NextStep::Start(record.resume_command() + &confirm.unwrap_or_default()));
        }
        self.complete(summary, next, Some(record.phase()));
        Ok(Exit::Waiting)
    }

    /// Runs the plan if it has all its approvals, and otherwise says how many are missing.
    async fn run(&mut self, record: PlanRecord) -> Result<Exit> {
        self.describe(&record);
        let (session, plan, name) = (self.session, self.plan.clone(), &record.id.name);
        if record.phase() == PlanPhase::Waiting {
            let missing = count(record.missing_approvals(), "more approval");
            let mut next = vec![NextStep::Approve(record.id.clone())];
            next.extend(record.emergency_hint().map(NextStep::ApproveAlone));
            let summary = format!("Plan {name} needs {missing}, from someone else.");
            self.complete(summary, next, Some(PlanPhase::Waiting));
            return Ok(Exit::Waiting);
        }

        let (frontend, journal) =
            (&session.frontend, Mutex::new((JournalPrinter::new(&plan.content.steps), Vec::new())));
        let listener = |report: Report| match report {
            Report::Note(text) => frontend.print(Text::Progress, text),
            Report::Event(entry) => {
                let (printer, entries) = &mut *journal.lock().unwrap_or_else(PoisonError::into_inner);
                if let Some(line) = printer.line(entry) {
                    frontend.print(Text::Journal, &line);
                }
                entries.push(entry.clone());
            }
        };
        // Keeps an interrupt from cutting off the summary.
        let _busy = session.stop.busy();
        let started = Timestamp::now();
        let result = self.engine.run(&record, &listener).await;
        self.document["journal"] = json!(journal.into_inner().unwrap_or_else(PoisonError::into_inner).1);
        if let Err(Error::OutsideWindow(news)) = &result {
            let record = self.engine.plans().record(&record.id).await?;
            self.describe(&record);
            let summary = format!(
                "{news}\n`quorate run` starts it then. So does `{}`, or at once with --ignore-window.",
                record.resume_command()
            );
            self.complete(summary, Vec::new(), Some(record.phase()));
            return Ok(Exit::Waiting);
        }
        if let Err(error) = &result {
            // If the API is what failed, the plan's phase is unknown.
            let stored = self.engine.plans().record(&record.id).await.ok();
            self.document["phase"] = json!(stored.map(|record| record.phase()));
            self.document["error"] = error.to_string().into();
        }
        let finished = result?;
        self.describe(&finished);
        self.has_run = true;
        let time = took(Timestamp::now().duration_since(started));
        let summary = format!("Plan {name} is {}, after {time}.", finished.outcome());
        let mut completion =
            Completion { summary, warnings: finished.status.warnings, ..Completion::default() };
        let result = self.conclude(&mut completion, record.spec.proposed_at).await;
        frontend.report(Event::Completed(completion));
        result.map(|()| Exit::Done)
    }

    /// Adds the results and next steps that are particular to this kind of plan.
    async fn conclude(&mut self, completion: &mut Completion, proposed_at: Timestamp) -> Result<()> {
        match &self.plan.clone().content.inputs.work {
            Work::Cluster(work) => self.conclude_build(work, completion).await?,
            Work::Maintenance { work, .. } if !work.left_out.is_empty() => {
                let hosts = Vec::from_iter(work.left_out.iter().map(|host| host.name.as_str()));
                bail!(Error::Failed(format!(
                    "{} could not be reached, and had no turn. Once that is fixed, repeat this with --host {}",
                    list(&hosts),
                    hosts.join(",")
                )));
            }
            // Another engine may have taken the backup, so the cluster's status says where it went.
            Work::Backup { cluster, .. } => {
                let last = self.engine.cluster(&cluster.id).await?.status.last_backup;
                let last =
                    last.filter(|last| last.occasion == Occasion::Asked && last.taken_at >= proposed_at);
                completion.summary += &match last {
                    Some(last) => {
                        self.document["backup"] = json!(last);
                        format!("\nThe backup {} ({}) is in {}", last.name, size(last.bytes), last.place)
                    }
                    None => format!("\n`quorate etcd backups {}` says where it is.", cluster.id.name),
                };
            }
            _ => {}
        }
        Ok(())
    }

    async fn conclude_build(&mut self, work: &ClusterWork, completion: &mut Completion) -> Result<()> {
        if !work.left_out.is_empty() {
            let hosts = list(work.left_out.iter().map(|host| &host.name));
            let why = format!(
                "the cluster lacks {hosts}, which failed preflight or is in maintenance. Fix that, and apply again"
            );
            bail!(Error::Failed(why));
        }
        let Some(build) = work.build() else { return Ok(()) };
        let (cluster, voters) = (&work.subject.cluster, work.subject.spec.roles.control_plane.count(false));
        if work.restore().is_some() && build.members.len() < voters {
            completion.next.push(NextStep::AddMembers { cluster: cluster.clone(), voters });
        }
        if work.membership().is_some() || work.intent.is_repair() || work.rollout_waits() {
            return Ok(());
        }
        if build.layout.is_some() {
            completion.next.push(NextStep::TryKubectl(cluster.clone(), None));
        } else {
            match self.session.lab().kubectl_command(self.engine, cluster).await {
                Ok(Some(command)) => {
                    self.document["command"] = command.to_string().into();
                    completion.next.push(NextStep::TryKubectl(cluster.clone(), Some(command)));
                }
                Ok(None) => {}
                Err(error) => completion.warnings.push(format!("no kubeconfig was saved: {error}")),
            }
        }
        completion.warnings.extend(self.engine.state().one_copy_warning(cluster).await);
        Ok(())
    }

    /// An answer to a stored plan covers only that plan. If the spec needs another, that one is queued.
    pub async fn queue_next(&mut self) -> Result<Exit> {
        let ran = &self.plan.content.inputs;
        let Some(next) = self.engine.observer().plan_after(ran, &self.session.progress()).await? else {
            return Ok(Exit::Done);
        };
        self.session
            .warn(next.unmet.iter().map(|short| format!("the cluster falls short of its spec: {short}")));
        if let Some(blocker) = next.blockers.first() {
            let why = format!("the spec is not reached yet, and the next plan is blocked: {blocker}");
            bail!(Error::Failed(why));
        }
        if !next.goes_beyond(ran) {
            return Ok(Exit::Done);
        }
        let id = self.engine.plans().propose(&next).await?.id;
        self.document["nextPlan"] = json!(id.name);
        let summary = format!("The spec is not reached yet. The next plan waits, as {}.", id.name);
        self.complete(summary, vec![NextStep::Approve(id)], Some(PlanPhase::Waiting));
        Ok(Exit::Waiting)
    }
}
