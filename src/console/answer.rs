//! Reviewing a proposal, and answering it. Only a deliberate key approves.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crossterm::event::KeyCode;
use jiff::Timestamp;
use tui_input::Input;

use super::dialog::{Anchor, Dialog, Page, Question};
use super::effects::{Call, Effect};
use super::keymap::Command;
use super::model::Model;
use crate::engine::import::Import;
use crate::engine::state::StateImport;
use crate::model::ids::PlanId;
use crate::model::plan::Plan;
use crate::model::plan::record::{HaltAction, PlanPhase, PlanRecord};
use crate::planner::import::Verdict;
use crate::planner::state_import::ImportOutcome;
use crate::render::plan::{self, Tone};

/// Longer than the pause before a held key starts to repeat, and than that between the letters of a word.
const REPEAT: Duration = Duration::from_millis(750);
/// Nobody reads a page and answers it faster. A key before this was on its way already.
const GLANCE: Duration = Duration::from_millis(300);
/// No two keys are pressed closer than this, but a terminal that does not mark pastes sends them so.
const BURST: Duration = Duration::from_millis(15);

/// Something that `y` would set in motion.
pub enum Proposal {
    Plan(Box<Review>),
    Import(Box<Import>),
    State(Box<StateImport>),
    Cancel(PlanId),
}

pub struct Review {
    pub plan: Plan,
    /// `None` for a plan that is not stored yet.
    pub record: Option<PlanRecord>,
    /// Which engine would run it, in words.
    pub runner: String,
}

impl Proposal {
    /// What a command would do here, if anything.
    pub fn meaning(&self, command: Command, now: Timestamp) -> Option<&'static str> {
        match (self, command) {
            (Self::Cancel(_), Command::Yes) => Some("cancel the plan"),
            (Self::Import(import), Command::Yes) => import.having(Verdict::writes).next().map(|_| "import"),
            (Self::State(import), Command::Yes) => {
                import.writes().next().filter(|_| import.refusal().is_none()).map(|_| "import")
            }
            (Self::Plan(review), Command::Offer(index)) => review.plan.offers.get(index).map(|_| "choose"),
            (Self::Plan(review), Command::Emergency) => {
                let inputs = &review.plan.content.inputs;
                let is_waiting =
                    review.record.as_ref().is_none_or(|record| record.phase_at(now) == PlanPhase::Waiting);
                (is_waiting && review.plan.has_work() && inputs.is_urgent() && inputs.approvals_needed > 1)
                    .then_some("emergency")
            }
            (Self::Plan(review), _) => {
                match (review.record.as_ref().map(|record| record.phase_at(now)), command) {
                    (None, Command::Yes) => review.plan.has_work().then_some("approve"),
                    (None, Command::Propose) => review.plan.has_work().then_some("queue"),
                    (Some(PlanPhase::Waiting), Command::Yes) => Some("approve"),
                    (Some(PlanPhase::Approved), Command::Yes) => Some("run"),
                    (Some(phase), Command::Yes) => phase.is_resumable().then_some("resume"),
                    (Some(phase), Command::No) => {
                        (phase.is_pending() || phase.is_unfinished()).then_some("reject")
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// What must be typed, if this destroys data.
    fn confirmation(&self) -> Option<String> {
        let namespaces: BTreeSet<&str> = match self {
            Self::Import(import) => import
                .having(|verdict| verdict == Verdict::CreateAndWipe)
                .map(|id| id.namespace.as_str())
                .collect(),
            Self::State(import) if import.refusal().is_none() => {
                import.with(ImportOutcome::CreateAndWipe).map(|item| item.namespace.as_str()).collect()
            }
            Self::Plan(review) => return review.plan.confirmation().map(str::to_owned),
            Self::State(_) | Self::Cancel(_) => return None,
        };
        (!namespaces.is_empty()).then(|| Vec::from_iter(namespaces).join(" "))
    }
}

impl Page {
    pub fn could_be_read_by(&self, at: Instant) -> bool {
        self.shown_at.is_some_and(|shown| shown + GLANCE <= at)
    }

    pub fn proposing(proposal: Proposal, model: &Model) -> Self {
        let mut page = match &proposal {
            Proposal::Plan(review) => Self::reviewing(review, model),
            Proposal::Import(import) => Self::new("Import", import.lines(&model.place.server)),
            Proposal::State(import) => {
                let mut lines = import.lines(&model.place.server);
                let advice = proposal.confirmation().map(|_| {
                    (Tone::Warning, "! If those hosts run an OS to keep, import with --running.".to_owned())
                });
                lines.splice(2..2, import.refusal().map(|why| (Tone::Bad, format!("✗ {why}"))).or(advice));
                Self::new("Import", lines)
            }
            Proposal::Cancel(plan) => {
                let text = "The steps under way end first, and no other starts. What is done stays done, and the next plan starts from there. A cancelled plan cannot be resumed.";
                Self {
                    anchor: model.plans.items.contains_key(plan).then(|| Anchor::Plan(plan.clone())),
                    ..Self::new(format!("Cancel {}?", plan.name), vec![(Tone::Plain, text.into())])
                }
            }
        };
        if let Some(name) = proposal.confirmation() {
            page.lines
                .insert(2, (Tone::Bad, format!("✗ This destroys data. After y, you must type {name}.")));
        }
        Self { proposal: Some(proposal), ..page }
    }

    fn reviewing(Review { plan, record, runner }: &Review, model: &Model) -> Self {
        // The digest is what gets approved, so it goes in the title, where it cannot scroll away.
        let mut page = Self::new(
            format!("Plan {}", plan.content.digest().short()),
            plan::lines(plan, &format!("API {}", model.place.server)),
        );
        let (mut facts, mut may_run) = (Vec::new(), plan.has_work());
        if let Some(record) = record {
            let phase = model.phase(record);
            may_run = phase.is_pending() || phase.is_resumable();
            page.title = format!("Plan {}, {}", record.id.name, record.spec.digest.short());
            page.anchor = (may_run && model.plans.items.contains_key(&record.id))
                .then(|| Anchor::Plan(record.id.clone()));
            facts.push((
                if phase == PlanPhase::Done && record.status.warnings.is_empty() {
                    Tone::Good
                } else {
                    Tone::Warning
                },
                format!("It is {phase}. {}", record.note()),
            ));
            let subject = &plan.content.inputs.subject;
            let is_superseded = phase.is_pending()
                && model.clusters.items.get(&subject.cluster).is_some_and(|cluster| {
                    plan.content.inputs.is_superseded_in(&cluster.uid, cluster.generation)
                });
            facts.extend(
                is_superseded
                    .then(|| (Tone::Bad, "✗ The spec has changed since, so this will not run.".to_owned())),
            );
            facts.extend(record.trail().into_iter().map(|line| (Tone::Plain, line)));
        }
        facts.extend(may_run.then(|| (Tone::Plain, runner.clone())));
        page.lines.splice(2..2, facts);
        page
    }
}

/// Whether a `y` that came `at` this moment was pressed by someone who had the page in front of them.
pub fn is_deliberate(model: &mut Model, at: Instant, before: Option<(KeyCode, Instant)>) -> bool {
    let is_seen = matches!(model.dialogs.last(), Some(Dialog::Page(page)) if page.could_be_read_by(at));
    let is_typing = |code| matches!(code, KeyCode::Char(letter) if !"jkgG".contains(letter));
    let is_run_on =
        before.is_some_and(|(code, earlier)| at - earlier < if is_typing(code) { REPEAT } else { BURST });
    if is_run_on || !is_seen {
        model.notice = Some((
            Tone::Warning,
            "A y that is held, pasted or typed ahead does not approve. Wait a second, and press it once."
                .into(),
        ));
    }
    is_seen && !is_run_on
}

pub fn give(model: &mut Model, command: Command) -> Option<Effect> {
    let Some(Dialog::Page(Page { proposal: Some(proposal), .. })) = model.dialogs.last() else { return None };
    let has_meaning = !model.place.read_only && proposal.meaning(command, model.now).is_some();
    match (command, proposal) {
        (Command::No, Proposal::Plan(review)) if has_meaning => {
            let question = Question::WhyReject(review.record.as_ref()?.id.clone());
            model.dialogs.push(Dialog::Prompt(question, Input::default()));
        }
        (Command::No, _) => drop(model.dialogs.pop()),
        _ if !has_meaning => {}
        (Command::Emergency, _) => {
            model.dialogs.push(Dialog::Prompt(Question::WhyEmergency, Input::default()))
        }
        (Command::Propose, Proposal::Plan(review)) => {
            let call = Call::Propose(Box::new(review.plan.clone()));
            model.dialogs.clear();
            return Some(Effect::Call(call));
        }
        _ => return approve(model, None),
    }
    None
}

/// Approves the proposal on top, once what it destroys has been named. With a reason, one approval is enough.
pub fn approve(model: &mut Model, emergency: Option<String>) -> Option<Effect> {
    let Some(Dialog::Page(Page { proposal: Some(proposal), .. })) = model.dialogs.last() else { return None };
    let Some(name) = proposal.confirmation() else { return carry_out(model, emergency) };
    model.dialogs.push(Dialog::Prompt(Question::Confirm(name, emergency), Input::default()));
    None
}

/// Sets the proposal on top in motion.
pub fn carry_out(model: &mut Model, emergency: Option<String>) -> Option<Effect> {
    let Some(Dialog::Page(Page { proposal: Some(proposal), .. })) = model.dialogs.pop() else { return None };
    model.dialogs.clear();
    (model.notice, model.current.preview) = (None, false);
    model.runs += usize::from(!matches!(proposal, Proposal::Cancel(_)));
    Some(Effect::Call(match proposal {
        Proposal::Cancel(plan) => Call::Halt(plan, HaltAction::Cancel),
        Proposal::Import(import) => Call::Import(import),
        Proposal::State(import) => Call::ImportState(import),
        Proposal::Plan(review) => {
            let inputs = &review.plan.content.inputs;
            let subject = Some(inputs.subject.cluster.clone());
            if inputs.log_set.is_some()
                || inputs.set().is_some()
                || (inputs.power.is_some() && inputs.subject.uid.is_none())
            {
                model.shown_queue = subject
            } else {
                model.show_cluster(subject)
            }
            Call::Approve(review, emergency)
        }
    }))
}
