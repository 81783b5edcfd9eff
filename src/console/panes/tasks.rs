//! The task tree of the shown cluster's latest plan, from its stored journal.

use std::rc::Rc;

use jiff::Timestamp;

use super::pane::Pane;
use crate::console::data::Data;
use crate::console::keymap::Command;
use crate::console::message::{Appendix, Effect, Job};
use crate::console::view::{Page, Response};
use crate::console::widgets::listing::{Cell, Cursor, Listing, columns, is_stale, why_empty};
use crate::console::widgets::table::Table;
use crate::engine::queue::run_view::RunView;
use crate::model::ids::PlanId;
use crate::model::plan::Subject;
use crate::model::plan::estimate::time_left;
use crate::model::plan::journal::{Task, TaskState};
use crate::model::plan::record::{HaltAction, PlanPhase};
use crate::model::plan::step::{Action, BuildStep, Step, branches};
use crate::model::text::{abridged, age, count, took};
use crate::render::plan::Tone;

enum Row<'a> {
    Branch(&'a str, Vec<&'a Step>),
    Step(&'a Step),
}

#[derive(Clone, Copy)]
struct Tree<'a> {
    run: &'a RunView,
    /// `None` once no engine is running the plan.
    spinner: Option<char>,
    /// The clock stops when the engine does.
    now: Timestamp,
    read_only: bool,
}

#[derive(Default)]
pub struct Tasks {
    /// The plan that the cursor belongs to.
    shown: Option<PlanId>,
}

impl Pane for Tasks {
    fn listing<'a>(&'a self, data: &'a Data, is_zoomed: bool) -> Listing<'a> {
        let run = match &data.run {
            Some(Ok(run)) => run,
            Some(Err(why)) => return Listing::saying("Tasks", Tone::Bad, format!("✗ {why}")),
            None if data.following.run.is_some() => return Listing::saying("Tasks", Tone::Quiet, "Loading…"),
            None if data.plans.freshness.is_not_installed() => {
                return Listing::saying("Tasks", Tone::Quiet, "No plans. `quorate init` installs their CRD.");
            }
            None => {
                let (tone, text) = why_empty(data, &data.plans.freshness, "No plan has run yet.".into());
                return Listing {
                    at_rest: (tone == Tone::Quiet).then(|| (tone, text.clone())),
                    ..Listing::saying("Tasks", tone, text)
                };
            }
        };
        let phase = data.phase(&run.record);
        let running = phase == PlanPhase::Running;
        let now = if running { data.now } else { run.progress.last_event.unwrap_or(data.now) };
        let tree =
            Tree { run, spinner: running.then(|| data.spinner()), now, read_only: !data.may_approve() };

        // A branch opens while something in it needs watching. Zoomed, they are all open.
        let mut rows = Vec::new();
        for (name, steps) in branches(&run.steps) {
            rows.push(Row::Branch(name, steps.clone()));
            rows.extend(steps.into_iter().filter(|step| is_zoomed || tree.needs_a_look(step)).map(Row::Step));
        }
        let (settled, all) = (run.progress.settled(), run.steps.len());
        let state = match run.progress.warnings() {
            _ if running => bar(settled, all),
            0 => phase.to_string(),
            warnings => format!("{phase}, {}", count(warnings, "warning")),
        };
        let elapsed = run.progress.began.map(|began| took(now.duration_since(began))).unwrap_or_default();
        // Only a roll repeats itself enough for the steps that are done to say much about the rest.
        let is_roll = run.steps.iter().any(|step| step.action.begins_a_turn());
        let left = if running && is_roll {
            format!(", {}", time_left(&run.steps, &run.progress, now))
        } else {
            String::new()
        };
        let of_set = match run.record.queue().subject() {
            Subject::Components(id) => format!(" {}", id.name),
            _ => String::new(),
        };
        // What is at work or has failed comes before a warning.
        let urgency = |index: usize| match rows[index] {
            Row::Step(step) if tree.needs_a_look(step) => Some((tree.task(step)?.has_warned(), index)),
            _ => None,
        };
        let lead = (0..rows.len()).filter_map(urgency).min();
        let is_at_rest = !phase.is_resumable() && !running && run.progress.warnings() == 0;
        // A row has no room for a whole error.
        let failed = run.steps.iter().find(|step| tree.task(step).is_some_and(Task::has_failed));
        let failure = failed
            .filter(|_| !is_at_rest)
            .map(|step| (Tone::Bad, format!("✗ {}", abridged(tree.note(step)))));
        let rows: Rc<[Row]> = rows.into();
        let [for_key, for_hosts, for_details] = [(); 3].map(|()| rows.clone());
        Listing {
            title: format!("Tasks  {}{of_set} {settled}/{all} {state} {elapsed}{left}", run.record.spec.kind),
            stale: is_stale(data, &data.plans.freshness),
            preface: standing(data, run, phase).into_iter().chain(failure).collect(),
            flexible: None,
            at_rest: is_at_rest.then(|| {
                (
                    Tone::Quiet,
                    format!("It ended {} ago. 4 shows its steps.", age(data.now.duration_since(now))),
                )
            }),
            is_busy: running,
            columns: columns([("", 0), ("", 1), ("", 2)]),
            rows: rows.len(),
            key: Box::new(move |index| for_key[index].key()),
            hosts: Box::new(move |index| match &for_hosts[index] {
                Row::Branch(_, steps) => steps.iter().filter_map(|step| step.action.info().host).collect(),
                Row::Step(step) => Vec::from_iter(step.action.info().host),
            }),
            lead: lead.map(|(_, index)| index),
            cells: Box::new(move |index| match &rows[index] {
                Row::Branch(name, steps) => tree.branch(name, steps),
                Row::Step(step) => {
                    let ((tone, symbol), note) = (tree.mark(step), tree.note(step));
                    let name = format!("  {symbol} {}", step.action);
                    vec![
                        (tone, name),
                        (Tone::Quiet, tree.time(&[step])),
                        (if tone == Tone::Warning { tone } else { Tone::Quiet }, note.to_owned()),
                    ]
                }
            }),
            details: Box::new(move |index| match &for_details[index] {
                Row::Branch(name, steps) => tree.details(name, steps),
                Row::Step(step) => tree.details(&step.id.0, &[step]),
            }),
        }
    }

    fn command(&mut self, command: Command, _: Option<usize>, data: &mut Data) -> Option<Response> {
        let plan = &data.followed_plan()?.id;
        let job = |verb: &str| Job::on(verb, &plan.namespace, &plan.name);
        match command {
            Command::Halt(HaltAction::Cancel) => Some(Response::Start(job("cancel"))),
            Command::Halt(HaltAction::Pause) => Some(Response::Background(job("pause"))),
            Command::Retry => Some(Response::Start(Job::Review(plan.clone()))),
            _ => None,
        }
    }

    fn refresh(&mut self, table: &mut Table, data: &mut Data, _: bool, _: &mut Vec<Effect>) {
        let followed = data.following.run.as_ref().map(|(id, _)| id);
        if self.shown.as_ref() != followed {
            self.shown = followed.cloned();
            table.cursor = Cursor::default();
        }
    }
}

fn standing(data: &Data, run: &RunView, phase: PlanPhase) -> Option<Cell> {
    let record = &run.record;
    let offer = |key| if data.may_approve() { key } else { "" };
    Some(match (phase, record.halt()) {
        (PlanPhase::Running, Some(halt)) => (Tone::Warning, format!("! Being {halt}.")),
        (PlanPhase::Running, None) if data.runs == 0 => {
            (Tone::Quiet, format!("Running on {}.", record.status.engine))
        }
        (PlanPhase::Paused | PlanPhase::Interrupted, Some(halt)) => {
            (Tone::Warning, format!("! It was {halt}.{}", offer(" r resumes it.")))
        }
        (PlanPhase::Paused | PlanPhase::Interrupted | PlanPhase::Failed, _) => {
            (Tone::Warning, format!("! Not finished.{}", offer(" r retries it.")))
        }
        _ => return None,
    })
}

fn bar(done: usize, all: usize) -> String {
    const WIDTH: usize = 8;
    let filled = (done * WIDTH / all.max(1)).min(WIDTH);
    "█".repeat(filled) + &"░".repeat(WIDTH - filled)
}

impl Row<'_> {
    fn key(&self) -> String {
        match self {
            Self::Branch(name, _) => (*name).to_owned(),
            Self::Step(step) => format!("step {}", step.id),
        }
    }
}

impl<'a> Tree<'a> {
    fn task(self, step: &Step) -> Option<&'a Task> {
        self.run.progress.tasks.get(&step.id)
    }

    fn needs_a_look(self, step: &Step) -> bool {
        self.task(step).is_some_and(|task| !task.is_settled() || task.has_warned())
    }

    fn mark(self, step: &Step) -> (Tone, char) {
        match self.task(step).map(|task| &task.state) {
            None => (Tone::Quiet, '○'),
            Some(TaskState::Running(_)) => {
                self.spinner.map_or((Tone::Warning, '!'), |spinner| (Tone::Plain, spinner))
            }
            Some(TaskState::Done) => (Tone::Good, '✓'),
            Some(TaskState::Skipped(_)) => (Tone::Quiet, '-'),
            Some(TaskState::Warned(_)) => (Tone::Warning, '!'),
            Some(TaskState::Failed(_)) => (Tone::Bad, '✗'),
        }
    }

    fn note(self, step: &Step) -> &'a str {
        match self.task(step).map(|task| &task.state) {
            Some(TaskState::Running(_)) if self.spinner.is_none() => "interrupted",
            Some(TaskState::Running(Some(note))) => note,
            Some(TaskState::Skipped(why) | TaskState::Warned(why) | TaskState::Failed(why)) => why,
            _ => "",
        }
    }

    /// From the first start to the last end.
    fn time(self, steps: &[&Step]) -> String {
        let tasks = || steps.iter().filter_map(|step| self.task(step));
        let start = tasks().map(|task| task.started).min();
        let end = tasks().map(|task| task.ended.unwrap_or(self.now)).max();
        start.zip(end).map(|(start, end)| took(end.duration_since(start))).unwrap_or_default()
    }

    fn branch(self, name: &str, steps: &[&Step]) -> Vec<Cell> {
        let having =
            |state: fn(&Task) -> bool| steps.iter().filter(|step| self.task(step).is_some_and(state)).count();
        let settled = having(Task::is_settled);
        let (tone, symbol, note) = if having(Task::has_failed) > 0 {
            (Tone::Bad, '✗', "failed".to_owned())
        } else if having(Task::has_warned) > 0 {
            (Tone::Warning, '!', count(having(Task::has_warned), "warning"))
        } else if having(|task| matches!(task.state, TaskState::Skipped(_))) == steps.len() {
            (Tone::Quiet, '-', self.note(steps[0]).to_owned())
        } else if settled == steps.len() {
            (Tone::Good, '✓', String::new())
        } else if having(|_| true) > 0 {
            (Tone::Plain, '▾', format!("{settled}/{}", steps.len()))
        } else {
            (Tone::Quiet, '○', String::new())
        };
        vec![(tone, format!("{symbol} {name}")), (Tone::Quiet, self.time(steps)), (Tone::Quiet, note)]
    }

    fn details(self, title: &str, steps: &[&Step]) -> Page {
        let heading = format!("Plan {}, run by {}", self.run.record.id.name, self.run.record.status.engine);
        let mut lines = vec![(Tone::Quiet, heading)];
        for step in steps {
            let (tone, symbol) = self.mark(step);
            lines.push((tone, format!("{symbol} {}  {}", step.action, self.time(&[step]))));
            lines.extend(self.note(step).lines().map(|line| (Tone::Plain, format!("    {line}"))));
            if self.task(step).is_some_and(Task::has_failed) {
                let retry = if self.read_only { "" } else { " Then r retries the plan." };
                lines.push((Tone::Warning, format!("    {}.{retry}", step.action.info().remedy)));
            }
        }
        // Of a branch's services, the one that most needs looking at.
        let services = steps.iter().filter(|step| {
            matches!(step.action, Action::Build(BuildStep::Start { .. })) && self.task(step).is_some()
        });
        let service =
            services.min_by_key(|step| self.task(step).map(|task| (!task.has_failed(), task.is_settled())));
        let appendix = service
            .map(|step| Appendix { record: Box::new(self.run.record.clone()), action: step.action.clone() });
        if appendix.is_some() {
            lines.push((Tone::Plain, String::new()));
        }
        Page { appendix, ..Page::new(format!("Tasks: {title}"), lines) }
    }
}
