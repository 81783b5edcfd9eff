//! A plan's journal as plain lines.

use std::collections::BTreeMap;

use crate::model::plan::journal::{Entry, Event, Progress, TaskState};
use crate::model::plan::step::{Action, ComponentStep, Step, StepId};
use crate::model::text::took;

pub struct JournalPrinter<'a> {
    steps: BTreeMap<&'a StepId, &'a Step>,
    progress: Progress,
}

impl<'a> JournalPrinter<'a> {
    pub fn new(steps: &'a [Step]) -> Self {
        Self { steps: steps.iter().map(|step| (&step.id, step)).collect(), progress: Progress::default() }
    }

    pub fn line(&mut self, entry: &Entry) -> Option<String> {
        // What a step waits for changes often. Only the first note is shown, unless the step installs a component.
        let is_news = |id| {
            let action = self.steps.get(id).map(|step| &step.action);
            let is_component = matches!(action, Some(Action::Component(ComponentStep::Install { .. })));
            let task = self.progress.tasks.get(id);
            task.is_some_and(|task| is_component || task.state == TaskState::Running(None))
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
        Some(format!("[{settled:>2}/{all}] {} {} ({detail})", mark?, self.steps.get(step)?.action))
    }
}
