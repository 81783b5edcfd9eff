//! A plan's journal as plain lines.

use std::collections::BTreeMap;

use crate::model::plan::estimate::time_left;
use crate::model::plan::journal::{Entry, Event, Progress, TaskState};
use crate::model::plan::step::{
    Action, ComponentStep, HostStep, MaintenanceStep, Step, StepId, TeardownStep,
};
use crate::model::text::took;

pub struct JournalPrinter<'a> {
    in_order: &'a [Step],
    steps: BTreeMap<&'a StepId, &'a Step>,
    progress: Progress,
}

/// What most steps wait for changes often, so only their first note is shown. These report another program's work,
/// or that the power is cut.
fn shows_every_note(action: &Action) -> bool {
    matches!(
        action,
        Action::Component(ComponentStep::Install { .. })
            | Action::Host(HostStep::Provision { .. } | HostStep::AwaitProvisioning { .. })
            | Action::Teardown(TeardownStep::Deprovision { .. })
            | Action::Power(_)
            | Action::Maintenance(MaintenanceStep::RebootHost { .. })
    )
}

impl<'a> JournalPrinter<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        Self {
            in_order: steps,
            steps: steps.iter().map(|step| (&step.id, step)).collect(),
            progress: Progress::default(),
        }
    }

    pub fn line(&mut self, entry: &Entry) -> Option<String> {
        let is_news = |id| {
            let shows_all = self.steps.get(id).is_some_and(|step| shows_every_note(&step.action));
            let task = self.progress.tasks.get(id);
            task.is_some_and(|task| shows_all || task.state == TaskState::Running(None))
        };
        let (mark, step, detail) = match &entry.event {
            Event::Began { engine } => {
                self.progress.fold(entry);
                return Some(format!("Running on {engine}, epoch {}", entry.epoch));
            }
            Event::Halted { action, user } => return Some(format!("{action:?} asked by {user}")),
            Event::Started { step } => (None, step, None),
            Event::Waiting { step, note } => (is_news(step).then_some('…'), step, Some(note)),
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
        let (settled, all) = (self.progress.settled(), self.steps.len());
        let action = &self.steps.get(step)?.action;
        let begins_batch = matches!(
            (action, mark),
            (Action::Maintenance(MaintenanceStep::BeginBatch { batch: 2.. }), Some('✓'))
        );
        let detail = if begins_batch { time_left(self.in_order, &self.progress, entry.at) } else { detail };
        Some(format!("[{settled:>2}/{all}] {} {action} ({detail})", mark?))
    }
}
