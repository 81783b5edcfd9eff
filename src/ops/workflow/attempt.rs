//! Runs an approved plan in the foreground, with its journal as plain lines.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::note;
use super::session::Session;
use crate::engine::{Engine, Error, Report};
use crate::model::plan::Plan;
use crate::model::plan::journal::{Entry, Event, Progress, TaskState};
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::step::{Action, Step, StepId};
use crate::model::text::{count, list, took};
use crate::render::plan;
use crate::model::plan::step::{ComponentStep};

/// A plan that has been printed, and its JSON, which grows as things happen to it.
pub struct Shown {
    pub plan: Plan,
    pub document: Value,
}

impl Shown {
    pub fn new(session: &Session, engine: &Engine, plan: Plan) -> Self {
        session.show(engine, &plan);
        Self { document: plan::json(&plan), plan }
    }

    pub fn describe(&mut self, record: &PlanRecord) {
        self.document["name"] = record.id.name.clone().into();
        self.document["phase"] = json!(record.phase());
        self.document["stepWarnings"] = json!(record.status.warnings);
        self.document["approvers"] = json!(record.approvers());
        self.document["emergency"] = json!(record.emergency());
    }
}

/// Turns journal entries into lines.
pub struct JournalPrinter<'a> {
    steps: BTreeMap<&'a StepId, &'a Step>,
    progress: Progress,
}

impl<'a> JournalPrinter<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        Self { steps: steps.iter().map(|step| (&step.id, step)).collect(), progress: Progress::default() }
    }

    pub fn line(&mut self, entry: &Entry) -> Option<String> {
        let first_wait = |step| {
            let is_component =
                self.steps.get(step).is_some_and(|step| matches!(step.action, Action::Component(ComponentStep::Install { .. })));
            self.progress
                .tasks
                .get(step)
                .is_some_and(|task| is_component || task.state == TaskState::Running(None))
        };
        let (mark, step, detail) = match &entry.event {
            Event::Began { engine } => {
                self.progress.fold(entry);
                return Some(format!("Running on {engine}, epoch {}", entry.epoch));
            }
            Event::Halted { action, user } => return Some(format!("{action:?} asked by {user}")),
            Event::Started { step } => (None, step, None),
            // What a step waits for changes often. Its first note is enough, unless they are a component's causes.
            Event::Waiting { step, note } => (first_wait(step).then_some('…'), step, Some(note)),
            Event::Done { step } => (Some('✓'), step, None),
            Event::Warned { step, warning } => (Some('!'), step, Some(warning)),
            Event::Skipped { step, reason } => {
                (Some(if entry.event.warning().is_some() { '!' } else { '-' }), step, Some(reason))
            }
            Event::Failed { step, error } => (Some('✗'), step, Some(error)),
        };
        self.progress.fold(entry);
        let detail =
            detail.cloned().or_else(|| Some(took(self.progress.tasks.get(step)?.elapsed(entry.at))))?;
        Some(format!(
            "[{:>2}/{}] {} {} ({detail})",
            self.progress.settled(),
            self.steps.len(),
            mark?,
            self.steps.get(step)?.action
        ))
    }
}

/// Runs a plan if it has its approvals and the caller has the rights, and otherwise says who is awaited.
pub async fn carry_out(
    session: &Session,
    engine: &Engine,
    shown: &mut Shown,
    record: PlanRecord,
) -> Result<Exit> {
    shown.describe(&record);
    let (name, namespace) = (&record.id.name, &record.id.namespace);
    if record.phase() == PlanPhase::Waiting {
        let missing = count(record.missing_approvals(), "more approval");
        session.tell(format!(
            "Plan {name} needs {missing}, from someone else: quorate approve {name} -n {namespace}"
        ));
        record.emergency_hint().iter().for_each(|hint| session.tell(hint));
        return Ok(Exit::Waiting);
    }

    let steps = shown.plan.content.steps.clone();
    let heard = Mutex::new((JournalPrinter::new(&steps), Vec::new()));
    let listener = |report: Report| match report {
        Report::Note(text) => note(text),
        Report::Event(entry) => {
            let (narrator, entries) = &mut *heard.lock().unwrap_or_else(PoisonError::into_inner);
            narrator.line(entry).into_iter().for_each(note);
            entries.push(entry.clone());
        }
    };
    // Keeps an interrupt from cutting off the last words.
    let _busy = session.stop.busy();
    let started = jiff::Timestamp::now();
    let result = engine.run(&record, &listener).await;
    shown.document["journal"] = json!(heard.into_inner().unwrap_or_else(PoisonError::into_inner).1);
    let finished = match result {
        Ok(finished) => finished,
        Err(error) => {
            // If the API is what failed, how the plan stands is unknown.
            shown.document["phase"] =
                json!(engine.record(&record.id).await.ok().map(|record| record.phase()));
            shown.document["error"] = error.to_string().into();
            return Err(error.into());
        }
    };
    shown.describe(&finished);
    let (time, warnings) = (took(jiff::Timestamp::now().duration_since(started)), &finished.status.warnings);
    session.tell(format!("Plan {name} is {}, after {time}.", finished.outcome()));
    for warning in warnings {
        note(format!("warning: {warning}"));
    }

    if shown.plan.content.inputs.backup.is_some() {
        super::backups::tell_place(session, engine, shown, record.spec.proposed_at).await?;
    }
    let inputs = &shown.plan.content.inputs;
    if !inputs.left_out.is_empty() {
        let hosts = list(inputs.left_out.iter().map(|host| &host.name));
        let why =
            format!("the cluster lacks {hosts}, which failed preflight. Put that right, and apply again");
        return Err(Error::Failed(why).into());
    }
    let voters = inputs.subject.spec.roles.control_plane.count(false);
    if inputs.build.as_ref().is_some_and(|build| build.restore.is_some() && build.members.len() < voters) {
        session.tell(format!(
            "\nNext, to have {voters} members again: quorate apply {} -n {namespace}",
            record.spec.cluster
        ));
    }
    let Some(build) = inputs
        .build
        .as_ref()
        .filter(|build| build.membership.is_none() && !inputs.intent.is_repair() && !inputs.rollout_waits)
    else {
        return Ok(Exit::Done);
    };
    if build.layout.is_some() {
        let cluster = &record.spec.cluster;
        let save = format!("quorate kubeconfig {cluster} -n {namespace} > {cluster}.kubeconfig");
        session.tell(format!("\nTry it:\n  {save}\n  kubectl --kubeconfig {cluster}.kubeconfig get nodes"));
    } else {
        match session.lab().kubectl_command(engine, &record.queue()).await {
            Ok(Some(command)) => {
                session.tell(format!("\nTry it:\n  {command}"));
                shown.document["command"] = command.to_string().into();
            }
            Ok(None) => {}
            Err(error) => note(format!("warning: no kubeconfig was saved: {error}")),
        }
    }
    if let Some(warning) = engine.one_copy_warning(&record.queue()).await {
        note(format!("\nwarning: {warning}"));
    }
    Ok(Exit::Done)
}
