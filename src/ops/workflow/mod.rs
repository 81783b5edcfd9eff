//! What every planned operation goes through: finish an earlier plan, plan, review, run, and plan what is left.

mod attempt;
mod journal;

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::{Value, json};

pub use self::attempt::{Attempt, Purpose};
pub use self::journal::JournalPrinter;
use super::flags::Approval;
use super::frontend::{Completion, Consent, Event, NextStep, Text};
use super::{Exit, Session};
use crate::drivers::access::Access;
use crate::engine::{Engine, Error, Report, report_unschedulable};
use crate::model::plan::record::PlanRecord;
use crate::model::plan::{Blocker, Intent, Operation, Plan, PlanKind, Request, Subject};
use crate::model::spec::{ClusterSpec, Written};
use crate::render::plan;

/// The most plans that one command makes. It plans again when a plan goes stale or leaves work for the next.
const ATTEMPTS: usize = 8;
const OLD_SPEC: &str = "the stored state was older than the hosts, so its spec may be too, and the plan above may undo later edits. Read it and run the command again, or apply your latest file with -f";

/// Like [`change`], for an operation on the stored cluster of this name.
pub async fn on_cluster(
    session: &Session,
    name: &str,
    operation: Operation,
    approval: Approval,
) -> Result<Exit> {
    session.require_planning()?;
    let (engine, id) = session.cluster(name).await?;
    change(session, engine, Request::new(Subject::Cluster(id), operation), approval).await
}

/// Plans a request, asks for approval and runs the plan, and repeats that while work is left.
pub async fn change(session: &Session, engine: Engine, request: Request, approval: Approval) -> Result<Exit> {
    edit_and_change(session, engine, request, approval, None).await
}

/// Like [`change`], with no `--yes` or `--propose`, so the operator is always asked.
pub async fn change_interactively(session: &Session, request: Request) -> Result<Exit> {
    change(session, session.engine().await?, request, Approval::default()).await
}

/// The same, for a spec that may name files and charts. Their paths start from the folder of `path`.
pub async fn change_from_file(
    session: &Session,
    mut request: Request,
    path: &std::path::Path,
) -> Result<Exit> {
    if let Some(file) = &mut request.file {
        crate::engine::spec_files::read_sources(&mut file.spec, path).await?;
    }
    session
        .engine()
        .await?
        .components()
        .read_local_sources(&mut request, path, None, &session.progress())
        .await?;
    change_interactively(session, request).await
}

type Edit<'a> = Option<&'a dyn Fn(&mut ClusterSpec)>;

/// With an `edit`, each plan starts from the spec as it is stored by then, with only that changed.
pub async fn edit_and_change(
    session: &Session,
    engine: Engine,
    request: Request,
    approval: Approval,
    edit: Edit<'_>,
) -> Result<Exit> {
    // An edit asks only for itself, so it does not fail when hosts are lacking for some other part of the spec.
    let wants_whole_spec =
        request.operation.kind() == PlanKind::Change(Intent::Apply) && edit.is_none() && !approval.propose;
    let request = session.frontend.prepare(request).await?;
    let (engine, consent) = (&engine, approval.into());
    let mut workflow = Workflow { session, engine, request, consent, edit, outcome: Outcome::default() };
    let result = workflow.until_settled().await;
    let Outcome { document, unmet, is_declined, .. } = workflow.outcome;
    if let Some(mut document) = document {
        document["unmet"] = json!(unmet);
        session.json(document);
    }
    if wants_whole_spec && !is_declined && !unmet.is_empty() && matches!(result, Ok(Exit::Done)) {
        let left = Vec::from_iter(unmet.iter().map(ToString::to_string)).join("\n");
        bail!(Error::Failed(format!("the cluster falls short of its spec. What is left:\n{left}")));
    }
    result
}

struct Workflow<'a> {
    session: &'a Session,
    engine: &'a Engine,
    request: Request,
    consent: Consent,
    edit: Edit<'a>,
    outcome: Outcome,
}

/// What became of the last plan.
#[derive(Default)]
struct Outcome {
    document: Option<Value>,
    /// The plan, if it ran to its end and the next one has not been made yet.
    ran: Option<Arc<Plan>>,
    unmet: Vec<Blocker>,
    /// Whether it was reviewed in the console, and not run.
    is_declined: bool,
}

impl Workflow<'_> {
    async fn until_settled(&mut self) -> Result<Exit> {
        let mut result = self.start().await;
        for _ in 1..ATTEMPTS {
            result = match (result.as_ref().map_err(|error| error.downcast_ref()), self.outcome.ran.take()) {
                (Err(Some(Error::Stale(why))), _) => {
                    self.session.print(Text::Announcement, format!("{why}.\nPlanning again.\n"));
                    self.start().await
                }
                (Ok(Exit::Done), Some(ran)) => self.go_on_from(&ran).await,
                _ => return result,
            };
        }
        if matches!(result, Ok(Exit::Done)) && self.outcome.ran.is_some() {
            bail!(self.unfinished());
        }
        result
    }

    async fn apply_edit(&mut self) -> Result<()> {
        let (Some(edit), Some(id)) = (self.edit, self.request.subject.cluster()) else { return Ok(()) };
        let mut spec = self.engine.cluster(id).await?.spec.map_err(|mistakes| {
            Error::BadInput(format!(
                "cluster {id} has an invalid spec: {mistakes}. Fix it with `kubectl edit`"
            ))
        })?;
        edit(&mut spec);
        self.request.file = Some(Written { spec, ..Written::default() });
        Ok(())
    }

    /// Finishes an earlier plan if there is one, and otherwise makes a new plan and offers it.
    async fn start(&mut self) -> Result<Exit> {
        self.apply_edit().await?;
        let (observer, progress) = (self.engine.observer(), self.session.progress());
        // Nothing can be approved here, so what the viewer may not read need not stop the plan.
        if self.session.is_console() && self.session.access() == Access::ReadOnly {
            let plan = observer.preview(&self.request, &progress).await?;
            return self.review_and_run(plan).await;
        }
        let listener = |report: Report| {
            if let Report::Note(text) = report {
                progress(text, None);
            }
        };
        if let Some(record) = self.engine.plans().earlier_plan(&self.request, &listener).await? {
            return self.finish(record).await;
        }
        let plan = observer.plan(&self.request, &progress).await?;
        self.review_and_run(plan).await
    }

    /// After a plan has run, plans again and offers the new plan if there is work left.
    async fn go_on_from(&mut self, ran: &Plan) -> Result<Exit> {
        let (observer, progress, inputs) =
            (self.engine.observer(), self.session.progress(), &ran.content.inputs);
        let caught_up = inputs.catch_up().is_some();
        // That was an earlier command's plan, or only updated the stored state, so the request is still to be planned.
        if inputs.kind() != self.request.operation.kind() || caught_up {
            let is_given = self.request.file.is_some() && self.edit.is_none();
            self.apply_edit().await?;
            let plan = observer.plan(&self.request, &progress).await?;
            self.outcome.unmet.clone_from(&plan.unmet);
            if caught_up && self.consent.yes && !is_given && plan.changes_settings() {
                self.show(&plan);
                self.outcome.document = Some(plan::json(&plan));
                bail!(Error::Refused(OLD_SPEC.into()));
            }
            let has_more = plan.has_work() || plan.is_blocked();
            return if has_more { self.review_and_run(plan).await } else { Ok(Exit::Done) };
        }
        let Some(plan) = observer.plan_after(inputs, &progress).await? else { return Ok(Exit::Done) };
        self.outcome.unmet.clone_from(&plan.unmet);
        if !plan.goes_beyond(inputs) {
            return Ok(Exit::Done);
        }
        // The same steps would have the same result.
        if plan.content.steps == ran.content.steps {
            self.show(&plan);
            bail!(self.unfinished());
        }
        let (summary, next) = ("The spec is not reached yet.".into(), vec![NextStep::NextPlan]);
        self.session.frontend.report(Event::Completed(Completion { summary, next, ..Completion::default() }));
        // The file is stored by now, and must not undo an edit if this plan has to be made again.
        self.request.file = None;
        self.review_and_run(plan).await
    }

    /// Prints a plan that will not be offered for approval. The console shows only the error that follows.
    fn show(&self, plan: &Plan) {
        if !self.session.is_console() {
            for (_, line) in plan::lines(plan, &format!("API {}", self.engine.api.server)) {
                self.session.done(line);
            }
        }
    }

    async fn review_and_run(&mut self, plan: Plan) -> Result<Exit> {
        let mut attempt = Attempt::new(self.session, self.engine, plan);
        let result = attempt
            .review_and_run(&Consent { question: "Approve and run this plan?", ..self.consent.clone() })
            .await;
        let plan = attempt.plan.clone();
        self.remember(attempt);
        let is_bootstrap = self.request.operation.kind() == PlanKind::Change(Intent::Bootstrap);
        if plan.is_blocked() && self.consent.yes && !is_bootstrap {
            report_unschedulable(&self.engine.api, &plan).await?;
        }
        result
    }

    /// Continues the plan that the same command started before.
    async fn finish(&mut self, record: PlanRecord) -> Result<Exit> {
        let (name, resume) = (&record.id.name, record.resume_command());
        if self.consent.propose {
            bail!(Error::Refused(format!("plan {name} has not finished. Wait for it, or run `{resume}`")));
        }
        let engine = &record.status.engine;
        let news =
            format!("Plan {name} was started by {engine} and has not finished. It must finish first.\n");
        self.session.print(Text::Progress, news);
        let mut attempt = Attempt::stored(self.session, self.engine, &record).await?;
        let consent = Consent { question: "Finish this plan?", ..self.consent.clone() };
        let result = attempt.answer(record, Purpose::Finish, &consent).await;
        self.remember(attempt);
        result
    }

    fn remember(&mut self, Attempt { plan, document, has_run, .. }: Attempt) {
        let (unmet, is_declined) = (plan.unmet.clone(), self.session.is_console() && !has_run);
        self.outcome = Outcome { document: Some(document), ran: has_run.then_some(plan), unmet, is_declined };
    }

    fn unfinished(&self) -> Error {
        let (name, namespace) = (self.request.subject.name(), self.request.subject.namespace());
        Error::Failed(format!(
            "the plans are done, but the hosts still differ from the spec. `quorate plan {name} -n {namespace}` shows what is left"
        ))
    }
}
