//! The events of a run, and the state of each task that they fold into.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::HaltAction;
use super::step::StepId;
use crate::model::ids::{Digest, Epoch};

/// Why a resumed plan skips a step.
pub const DONE_EARLIER: &str = "an earlier attempt did that";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub epoch: Epoch,
    #[serde(flatten)]
    pub event: Event,
}

/// Each names the one before it. A list in the plan would grow, and be sent again with every write.
#[derive(Serialize, Deserialize)]
pub struct JournalChunk {
    pub earlier: Option<Digest>,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// An engine started the plan, or resumed it.
    Began { engine: String },
    /// The engine stopped because someone paused or cancelled the plan.
    Halted { action: HaltAction, user: String },
    /// A step began.
    Started { step: StepId },
    /// A running step says what it is waiting for.
    Waiting { step: StepId, note: String },
    /// A step did its work.
    Done { step: StepId },
    /// A step found nothing to do.
    Skipped { step: StepId, reason: String },
    /// A step could not do all of its work, and the plan may go on without that.
    Warned { step: StepId, warning: String },
    /// A step ended with an error.
    Failed { step: StepId, error: String },
}

impl Event {
    /// The step that this ends, unless that failed.
    pub fn settles(&self) -> Option<&StepId> {
        match self {
            Self::Done { step } | Self::Skipped { step, .. } | Self::Warned { step, .. } => Some(step),
            _ => None,
        }
    }

    pub fn warning(&self) -> Option<(&StepId, &str)> {
        match self {
            Self::Warned { step, warning } => Some((step, warning)),
            // Format 1 stores a warning so.
            Self::Skipped { step, reason } => Some((step, reason.strip_prefix("warning: ")?)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskState {
    Running(Option<String>),
    Done,
    Skipped(String),
    Warned(String),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub state: TaskState,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
}

impl TaskState {
    /// A word, and whatever was noted with it.
    pub fn describe(&self) -> (&'static str, &str) {
        match self {
            Self::Running(note) => ("started", note.as_deref().unwrap_or_default()),
            Self::Done => ("done", ""),
            Self::Skipped(why) => ("skipped", why),
            Self::Warned(why) => ("warned", why),
            Self::Failed(why) => ("failed", why),
        }
    }
}

impl Task {
    pub fn has_failed(&self) -> bool {
        matches!(self.state, TaskState::Failed(_))
    }

    pub fn has_warned(&self) -> bool {
        matches!(self.state, TaskState::Warned(_))
    }

    pub fn elapsed(&self, now: Timestamp) -> SignedDuration {
        self.ended.unwrap_or(now).duration_since(self.started)
    }

    pub fn is_settled(&self) -> bool {
        matches!(self.state, TaskState::Done | TaskState::Skipped(_) | TaskState::Warned(_))
    }
}

/// What all earlier attempts at a plan have done.
#[derive(Default)]
pub struct History {
    /// The steps that were finished, each with its warning if it had one.
    pub settled: BTreeMap<StepId, Option<String>>,
    pub begun: BTreeSet<StepId>,
    /// How often each step has failed.
    pub failures: BTreeMap<StepId, usize>,
}

impl History {
    pub fn of(entries: &[Entry]) -> Self {
        let mut history = Self::default();
        for Entry { event, .. } in entries {
            match event {
                Event::Started { step } => _ = history.begun.insert(step.clone()),
                Event::Failed { step, .. } => *history.failures.entry(step.clone()).or_default() += 1,
                _ => {}
            }
            if let Some(step) = event.settles() {
                history.settled.insert(step.clone(), event.warning().map(|(_, warning)| warning.to_owned()));
            }
        }
        history
    }
}

/// The latest attempt at a plan. A step with no task has not started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub tasks: BTreeMap<StepId, Task>,
    pub began: Option<Timestamp>,
    pub last_event: Option<Timestamp>,
}

impl Progress {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut progress = Self::default();
        for entry in entries {
            progress.fold(entry);
        }
        progress
    }

    pub fn fold(&mut self, entry: &Entry) {
        self.last_event = Some(entry.at);
        let (step, state) = match &entry.event {
            // Every attempt asks each step again whether it is done.
            Event::Began { .. } => {
                self.tasks.clear();
                self.began = Some(entry.at);
                return;
            }
            Event::Halted { .. } => return,
            Event::Started { step } => (step, TaskState::Running(None)),
            Event::Waiting { step, note } => (step, TaskState::Running(Some(note.clone()))),
            Event::Done { step } => (step, TaskState::Done),
            Event::Warned { step, warning } => (step, TaskState::Warned(warning.clone())),
            event if let Some((step, warning)) = event.warning() => {
                (step, TaskState::Warned(warning.to_owned()))
            }
            Event::Skipped { step, reason } => (step, TaskState::Skipped(reason.clone())),
            Event::Failed { step, error } => (step, TaskState::Failed(error.clone())),
        };
        let started = self.tasks.get(step).map_or(entry.at, |task| task.started);
        let ended = (!matches!(state, TaskState::Running(_))).then_some(entry.at);
        self.tasks.insert(step.clone(), Task { state, started, ended });
    }

    pub fn warnings(&self) -> usize {
        self.tasks.values().filter(|task| task.has_warned()).count()
    }

    pub fn settled(&self) -> usize {
        self.tasks.values().filter(|task| task.is_settled()).count()
    }
}
