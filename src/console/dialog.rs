//! What can lie over the panes, and how each answers to keys.

use std::path::{Path, PathBuf};
use std::time::Instant;

use tui_input::Input;

pub use super::answer::{Proposal, Review};
use super::effects::{Call, Effect};
use super::errands::{self, Passphrase};
use super::form::Form;
use super::keymap::Command;
use super::model::Model;
use super::panes::plans::{self, Which};
use super::selection::Cursor;
use super::watched::Freshness;
use super::{actions, answer};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::{HostId, PlanId, Uid};
use crate::model::plan::Intent;
use crate::model::plan::record::PlanRecord;
use crate::model::plan::step::Action;
use crate::model::spec::Written;
use crate::render::plan::{Lines, Tone};

pub enum Dialog {
    /// A plan is being made or fetched, or an errand is under way.
    Waiting {
        ticket: u64,
        note: String,
    },
    Page(Page),
    Plans(Which, Cursor),
    Prompt(Question, Input),
    Form(Box<Form>),
    Quit,
}

pub enum Question {
    WhyReject(PlanId),
    ImportFile,
    Passphrase(Passphrase),
    /// The name that lets the proposal beneath this prompt destroy data, and any reason for an emergency.
    Confirm(String, Option<String>),
    WhyEmergency,
}

impl Question {
    pub fn must_be_typed(&self) -> bool {
        matches!(self, Self::Confirm(..))
    }
}

/// What a page is about. It closes when that is gone.
pub enum Anchor {
    Host(HostId, Uid),
    Plan(PlanId),
}

/// The part of a page that is fetched once it is open.
pub enum Appendix {
    HostYaml(HostId),
    Balancer(Box<Target>),
    SshConfig(Box<Target>),
    Backups(Box<Cluster>),
    Service(Box<PlanRecord>, Action),
}

/// Text to read, which may be a plan to answer.
#[derive(Default)]
pub struct Page {
    pub title: String,
    pub lines: Lines,
    pub scroll: usize,
    /// When it came on screen. It cannot be approved by a key from before that.
    pub shown_at: Option<Instant>,
    /// Whether it has been there long enough for `y` to count.
    pub is_armed: bool,
    pub proposal: Option<Proposal>,
    pub anchor: Option<Anchor>,
    pub appendix: Option<Appendix>,
    /// The ticket of the appendix that is on its way.
    pub awaits: Option<u64>,
}

impl Page {
    pub fn new(title: impl Into<String>, lines: Lines) -> Self {
        Self { title: title.into(), lines, ..Self::default() }
    }
}

pub fn open(model: &mut Model, mut page: Page) -> Option<Effect> {
    model.ticket += 1;
    let call = page.appendix.take().map(|appendix| Effect::Call(Call::Append(model.ticket, appendix)));
    if call.is_some() {
        page.awaits = Some(model.ticket);
        page.lines.push((Tone::Quiet, "Loading…".into()));
    }
    model.dialogs.push(Dialog::Page(page));
    call
}

/// Opens a placeholder for an answer that is on its way, and gives the ticket that the answer must carry.
pub fn wait(model: &mut Model, note: &str) -> u64 {
    (model.ticket, model.last_key) = (model.ticket + 1, None);
    model.dialogs.push(Dialog::Waiting { ticket: model.ticket, note: note.to_owned() });
    model.ticket
}

/// Joined to the working folder, `-` is a file and not the keyboard.
pub fn import_path(typed: &str) -> PathBuf {
    Path::new(".").join(typed.trim())
}

pub fn close_if_gone(model: &mut Model) {
    let why = |dialog: &Dialog| match dialog {
        Dialog::Page(Page { anchor: Some(Anchor::Host(id, uid)), .. }) => model
            .hosts
            .items
            .get(id)
            .is_none_or(|host| host.uid != *uid)
            .then(|| format!("{id} was deleted.")),
        Dialog::Page(Page { anchor: Some(Anchor::Plan(id)), .. }) => {
            match model.plans.items.get(id).map(|plan| model.phase(plan)) {
                None => (model.plans.freshness == Freshness::Live)
                    .then(|| format!("Plan {} was deleted.", id.name)),
                Some(phase) => (!phase.is_pending() && !phase.is_resumable())
                    .then(|| format!("Plan {} is {phase} by now.", id.name)),
            }
        }
        _ => None,
    };
    if let Some((index, why)) =
        model.dialogs.iter().enumerate().find_map(|(index, dialog)| Some((index, why(dialog)?)))
    {
        model.dialogs.truncate(index);
        model.notice = Some((Tone::Warning, why));
    }
}

pub fn command(model: &mut Model, command: Command) -> Option<Effect> {
    let mut dialog = model.dialogs.pop()?;
    match (&mut dialog, command) {
        (_, Command::Back) => {
            model.current.preview = false;
            return None;
        }
        (Dialog::Page(page), Command::Move(by)) => {
            page.scroll = page.scroll.saturating_add_signed(by).min(model.drawn.extent.unwrap_or_default())
        }
        (Dialog::Plans(which, cursor), Command::Move(by)) => {
            *cursor = cursor.moved(&plans::listing(model, *which), by)
        }
        (Dialog::Plans(which, _), Command::History) => *which = Which::All,
        (Dialog::Plans(which, cursor), Command::Open) => {
            let position = cursor.position(&plans::listing(model, *which));
            let plan = position.map(|index| plans::listed(model, *which)[index].id.clone());
            model.dialogs.push(dialog);
            return plan.map(|plan| Effect::Call(Call::Review(wait(model, "reading the plan"), plan)));
        }
        (Dialog::Prompt(question, input), Command::Open) => match question {
            Question::WhyReject(_) | Question::WhyEmergency if input.value().trim().is_empty() => {
                model.notice = Some((Tone::Warning, "Give a reason, for the history.".into()))
            }
            Question::WhyReject(plan) => {
                model.dialogs.clear();
                return Some(Effect::Call(Call::Reject(plan.clone(), input.value().to_owned())));
            }
            Question::ImportFile => {
                return Some(Effect::Call(Call::PlanImport(
                    wait(model, "reading the file"),
                    import_path(input.value()),
                )));
            }
            Question::Passphrase(asked) => {
                model.notice = None;
                if let Some(errand) = asked.take(input).unwrap_or_else(|why| model.warn(why)) {
                    return Some(errands::start(model, errand));
                }
            }
            Question::WhyEmergency => return answer::approve(model, Some(input.value().to_owned())),
            Question::Confirm(name, emergency) if input.value().trim() == name => {
                return answer::carry_out(model, emergency.take());
            }
            Question::Confirm(name, _) => {
                model.notice = Some((Tone::Warning, format!("That is not {name}, so nothing was done.")))
            }
        },
        (Dialog::Form(form), Command::Move(by)) => {
            form.focus = (form.focus + form.fields.len()).saturating_add_signed(by) % form.fields.len()
        }
        (Dialog::Form(form), Command::Open) => {
            let subject = form.subject(model);
            // It stays beneath the plan, so that what was typed is not lost if that is blocked.
            model.dialogs.push(dialog);
            let subject = subject.ok()?;
            if subject.cluster.name.is_empty() {
                return model.warn("Give the cluster a name.");
            }
            let is_founded = model
                .all_clusters
                .get(&subject.cluster)
                .is_some_and(|cluster| cluster.status.phase >= ClusterPhase::Founding);
            let target =
                Target::written(subject.cluster, Written { spec: subject.spec, ..Written::default() });
            return actions::plan(model, target, if is_founded { Intent::Apply } else { Intent::Schedule });
        }
        _ => {}
    }
    model.dialogs.push(dialog);
    None
}
