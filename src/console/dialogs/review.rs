//! Shows a proposal and takes the answer to it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use ratatui::layout::Rect;
use tui_input::{Input, InputRequest};

use super::reader::Reader;
use crate::console::data::Data;
use crate::console::keymap::{Command, Where};
use crate::console::message::{Call, Effect, Job, PlanReview, Proposal};
use crate::console::view::{Anchor, Canvas, Dialog, Page, Response};
use crate::console::widgets::{frame, text};
use crate::engine::{Target, TargetKind};
use crate::model::ids::PlanId;
use crate::model::plan::options::Alternative;
use crate::model::plan::record::{HaltAction, PlanPhase};
use crate::model::plan::Intent;
use crate::planner::import::Verdict;
use crate::planner::state_import::ImportOutcome;
use crate::render::plan::{self, Tone};

/// Nobody reads a page and answers it faster. An earlier key was on its way already.
const GLANCE: Duration = Duration::from_millis(300);

pub struct Review {
    /// It is taken when it is answered.
    proposal: Option<Proposal>,
    reader: Reader,
    /// When it came on screen.
    shown_at: Option<Instant>,
    /// Whether it has been on screen long enough for the footer to offer `y`.
    is_armed: bool,
    /// While this is being asked, it is drawn instead of the proposal.
    question: Option<(Question, Input)>,
}

enum Question {
    WhyReject(PlanId),
    WhyEmergency,
    /// The name that lets the proposal destroy data, and the reason if it is an emergency.
    Confirm(String, Option<String>),
}

impl Review {
    pub fn new(proposal: Proposal, data: &Data) -> Self {
        let reader = Reader::new(page(&proposal, data), None);
        Self { proposal: Some(proposal), reader, shown_at: None, is_armed: false, question: None }
    }

    pub fn could_be_read_by(&self, at: Instant) -> bool {
        self.shown_at.is_some_and(|shown| shown + GLANCE <= at)
    }

    fn meaning(&self, command: Command, data: &Data) -> Option<&'static str> {
        if data.place.read_only { None } else { self.proposal.as_ref()?.meaning(command, data.now) }
    }

    fn ask(&mut self, question: Question) -> Option<Response> {
        self.question = Some((question, Input::default()));
        None
    }

    fn take_typed_answer(&mut self, data: &mut Data) -> Option<Response> {
        let (question, input) = self.question.as_ref()?;
        let typed = input.value().to_owned();
        match question {
            Question::Confirm(name, emergency) if typed.trim() == name => {
                self.carry_out(emergency.clone(), data)
            }
            Question::Confirm(name, _) => data.warn(format!("That is not {name}, so nothing was done.")),
            _ if typed.trim().is_empty() => data.warn("Give a reason, for the history."),
            Question::WhyReject(plan) => {
                Some(Response::Finish(Effect::Call(Call::Reject(plan.clone(), typed))))
            }
            Question::WhyEmergency => self.approve(Some(typed), data),
        }
    }

    /// Approves, once what the proposal destroys has been named. With a reason, one approval is enough.
    fn approve(&mut self, emergency: Option<String>, data: &mut Data) -> Option<Response> {
        match self.proposal.as_ref()?.confirmation() {
            Some(name) => self.ask(Question::Confirm(name, emergency)),
            None => self.carry_out(emergency, data),
        }
    }

    fn carry_out(&mut self, emergency: Option<String>, data: &mut Data) -> Option<Response> {
        let proposal = self.proposal.take()?;
        data.notice.clear();
        data.current.preview = false;
        data.runs += usize::from(!matches!(proposal, Proposal::Cancel(_)));
        Some(Response::Finish(Effect::Call(match proposal {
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
                    data.shown_queue = subject
                } else {
                    data.show_cluster(subject)
                }
                Call::Approve(review, emergency)
            }
        })))
    }
}

impl Dialog for Review {
    fn place(&self) -> Where {
        if self.question.is_some() { Where::Prompt } else { Where::Review }
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, data: &Data) {
        let Some((question, input)) = &self.question else {
            self.shown_at.get_or_insert(canvas.at);
            self.is_armed = self.could_be_read_by(canvas.at);
            return self.reader.draw(canvas, body, data);
        };
        let (title, label) = match question {
            Question::WhyReject(plan) => (format!("Reject {}", plan.name), "Reason: ".to_owned()),
            Question::WhyEmergency => {
                ("Approve alone; the history flags it".to_owned(), "Reason: ".to_owned())
            }
            Question::Confirm(name, _) => {
                ("This destroys data".to_owned(), format!("Type {name} to go on: "))
            }
        };
        frame::prompt(canvas, body, &title, &label, input);
        self.hide();
    }

    fn hide(&mut self) {
        self.shown_at = None;
        self.is_armed = false;
    }

    fn command(&mut self, command: Command, data: &mut Data) -> Option<Response> {
        let has_meaning = self.meaning(command, data).is_some();
        match (command, self.proposal.as_ref()?) {
            (Command::Open, _) => self.take_typed_answer(data),
            (Command::Offer(index), Proposal::Plan(review)) => {
                let cluster = review.plan.content.inputs.subject.cluster.clone();
                Some(Response::Start(match review.plan.offers.get(index)?.way.clone() {
                    Alternative::Power(request) => Job::Power(request),
                    Alternative::Replace(options) => Job::Plan(
                        Box::new(Target { options, ..Target::named(cluster, TargetKind::Cluster) }),
                        Intent::Replace,
                    ),
                }))
            }
            (Command::No, Proposal::Plan(review)) if has_meaning => {
                self.ask(Question::WhyReject(review.record.as_ref()?.id.clone()))
            }
            (Command::No, _) => Some(Response::Close),
            (Command::Yes, _) if has_meaning => self.approve(None, data),
            (Command::Emergency, _) if has_meaning => self.ask(Question::WhyEmergency),
            (Command::Propose, Proposal::Plan(review)) if has_meaning => {
                Some(Response::Finish(Effect::Call(Call::Propose(Box::new(review.plan.clone())))))
            }
            _ => self.reader.command(command, data),
        }
    }

    fn edit(&mut self, edit: InputRequest, is_pasted: bool, _: &mut Data) {
        match &mut self.question {
            // The name must be typed, so that it has been read.
            Some((Question::Confirm(..), _)) if is_pasted => {}
            Some((_, input)) => text::edit(input, edit),
            None => {}
        }
    }

    fn back(&mut self) -> Option<Response> {
        self.question.take().is_none().then_some(Response::Close)
    }

    fn hint(&self, command: Command, usual: &'static str, data: &Data) -> Option<&'static str> {
        match command {
            Command::Yes | Command::No | Command::Propose | Command::Emergency | Command::Offer(_) => {
                if self.is_armed { self.meaning(command, data) } else { None }
            }
            _ => Some(usual),
        }
    }

    fn copy(&self, data: &Data) -> Option<String> {
        self.reader.copy(data)
    }

    fn outdated(&self, data: &Data) -> Option<String> {
        self.reader.outdated(data)
    }

    fn is_animated(&self) -> bool {
        !self.is_armed && self.question.is_none()
    }
}

impl Proposal {
    /// What a command would do here, if anything.
    fn meaning(&self, command: Command, now: Timestamp) -> Option<&'static str> {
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

fn page(proposal: &Proposal, data: &Data) -> Page {
    let mut page = match proposal {
        Proposal::Plan(review) => plan_page(review, data),
        Proposal::Import(import) => Page::new("Import", import.lines(&data.place.server)),
        Proposal::State(import) => {
            let mut lines = import.lines(&data.place.server);
            let advice = proposal.confirmation().map(|_| {
                (Tone::Warning, "! If those hosts run an OS to keep, import with --running.".to_owned())
            });
            lines.splice(2..2, import.refusal().map(|why| (Tone::Bad, format!("✗ {why}"))).or(advice));
            Page::new("Import", lines)
        }
        Proposal::Cancel(plan) => {
            let text = "The steps under way end first, and no other starts. What is done stays done, and the next plan starts from there. A cancelled plan cannot be resumed.";
            Page {
                anchor: data.plans.items.contains_key(plan).then(|| Anchor::Plan(plan.clone())),
                ..Page::new(format!("Cancel {}?", plan.name), vec![(Tone::Plain, text.into())])
            }
        }
    };
    if let Some(name) = proposal.confirmation() {
        page.lines.insert(2, (Tone::Bad, format!("✗ This destroys data. After y, you must type {name}.")));
    }
    page
}

fn plan_page(PlanReview { plan, record, runner }: &PlanReview, data: &Data) -> Page {
    // The digest is what gets approved, so it goes in the title, where it cannot scroll away.
    let mut page = Page::new(
        format!("Plan {}", plan.content.digest().short()),
        plan::lines(plan, &format!("API {}", data.place.server)),
    );
    let (mut facts, mut may_run) = (Vec::new(), plan.has_work());
    if let Some(record) = record {
        let phase = data.phase(record);
        may_run = phase.is_pending() || phase.is_resumable();
        page.title = format!("Plan {}, {}", record.id.name, record.spec.digest.short());
        page.anchor =
            (may_run && data.plans.items.contains_key(&record.id)).then(|| Anchor::Plan(record.id.clone()));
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
            && data.clusters.items.get(&subject.cluster).is_some_and(|cluster| {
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
