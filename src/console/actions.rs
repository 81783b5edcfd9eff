//! What each command does, and why it may not.

use tui_input::Input;

use super::dialog::{self, Appendix, Dialog, Page, Proposal, Question};
use super::effects::{Call, Effect};
use super::fleet::SortBy;
use super::form::Form;
use super::keymap::{BINDINGS, Command, Where};
use super::model::{Model, Typing};
use super::panes::plans::{self, Which};
use super::panes::{Listing, Pane, etcd};
use super::preview::Job;
use super::selection::{self, Cursor};
use super::terminal::Request;
use super::watched::Freshness;
use super::{answer, command_line, mending};
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::ids::{ClusterId, HostId, PlanId};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{HaltAction, PlanPhase};
use crate::model::plan::{ClusterSubject, Intent};
use crate::model::text::printable;
use crate::render::plan::{self, Tone};
use crate::render::table::align;

pub const READ_ONLY: &str = "This console is read-only, by --read-only, QUORATE_READ_ONLY or config.toml.";
pub const NO_API: &str = "That takes a management API. Name one with --kubeconfig.";

/// Why a command cannot be used now. The footer leaves such commands out.
pub fn refusal(model: &Model, command: Command) -> Option<String> {
    use Command::*;
    let (place, phase) = (&model.place, model.followed_plan().map(|plan| model.phase(plan)));
    let is_offline_plan =
        matches!(command, Plan(Intent::Schedule) | NewCluster | EditCluster) && model.saved.is_some();
    let why = match command {
        Plan(_) | NewCluster | EditCluster | FoundLogSet | Import | Halt(_) | Retry | Queue | History
        | Kubectl | Balancer | Shell | SshConfig | Replace | Backups
            if !place.has_api && !is_offline_plan =>
        {
            NO_API
        }
        SetFailed(_) if !place.in_lab => "That works only in the lab.",
        Yes | Propose | Emergency | Kubectl | Shell | SetFailed(_) | Halt(_) | Retry if place.read_only => {
            READ_ONLY
        }
        Plan(_) | EditCluster | Kubectl | Balancer | SshConfig | Replace | Backups
            if model.cluster().is_none() =>
        {
            match &model.clusters.freshness {
                Freshness::Loading if place.has_api => "Clusters are still loading.",
                Freshness::Failed(why) => return Some(why.to_string()),
                _ => "There is no cluster here. N creates one.",
            }
        }
        EditCluster if model.cluster()?.sip.is_some() => {
            "The form is for QuorateClusters. Edit a SIPCluster with kubectl."
        }
        Plan(Intent::Backup) if model.cluster()?.status.etcd_cluster_id.is_none() => {
            "This cluster has no etcd yet."
        }
        // In the etcd pane `r` always replaces. Elsewhere a plan that has stopped comes first.
        Replace
            if mending::replaceable(model).is_none()
                || (model.focus != Pane::Etcd && refusal(model, Retry).is_none()) =>
        {
            "Select a member or a host of this cluster first."
        }
        Halt(HaltAction::Pause) if phase != Some(PlanPhase::Running) => {
            "No plan is running for this cluster."
        }
        Halt(HaltAction::Cancel) if !phase.is_some_and(PlanPhase::is_resumable) => {
            "This cluster has no plan under way."
        }
        Retry if !phase.is_some_and(|phase| phase.is_resumable() && phase != PlanPhase::Running) => {
            "This cluster has no paused, interrupted or failed plan. On a member, r replaces it."
        }
        Suspend if model.runs > 0 => "A plan is running here, and would lose its lease. P pauses it.",
        _ => return None,
    };
    Some(why.to_owned())
}

pub fn run(model: &mut Model, command: Command) -> Option<Effect> {
    if let Some(why) = refusal(model, command) {
        return model.warn(why);
    }
    match (command, Where::now(model)) {
        (Command::Quit | Command::Interrupt, Where::Quitting) => model.quit = true,
        (Command::Quit | Command::Interrupt, _) if model.runs == 0 => model.quit = true,
        (Command::Quit | Command::Interrupt, _) => model.dialogs.push(Dialog::Quit),
        (Command::Suspend, _) => return Some(Effect::Terminal(Request::Suspend(!model.mouse_released))),
        (Command::Help, _) => model.dialogs.push(Dialog::Page(help())),
        (Command::Copy, _) => return copy(model),
        (Command::Yes | Command::No | Command::Propose | Command::Emergency, _) => {
            return answer::give(model, command);
        }
        (Command::Offer(index), _) => return mending::take_offer(model, index),
        (_, Where::Panes) => return in_panes(model, command),
        (_, Where::CommandLine) => return command_line::command(model, command),
        _ if !model.dialogs.is_empty() => return dialog::command(model, command),
        (Command::Back, _) => clear_filter(model),
        _ => model.typing = None,
    }
    None
}

fn clear_filter(model: &mut Model) {
    (model.typing, model.filter, model.current.fleet) = Default::default();
}

fn in_panes(model: &mut Model, command: Command) -> Option<Effect> {
    let focus = model.focus;
    match command {
        Command::Plan(intent) => return plan_cluster(model, intent, PlanOptions::default()),
        Command::Replace => return mending::replace_selected(model, PlanOptions::default()),
        Command::Backups => return mending::list_backups(model),
        Command::FoundLogSet => {
            let target = Target::log_set(&selected_log_set(model)?);
            return plan(model, target, Intent::Bootstrap);
        }
        Command::NewCluster | Command::EditCluster => {
            let form = Form::new(model, model.cluster().filter(|_| command == Command::EditCluster));
            model.dialogs.push(Dialog::Form(Box::new(form)));
            model.current.preview = false;
        }
        Command::Halt(HaltAction::Pause) => {
            return Some(Effect::Call(Call::Halt(model.followed_plan()?.id.clone(), HaltAction::Pause)));
        }
        Command::Halt(HaltAction::Cancel) => ask_to_cancel(model, model.followed_plan()?.id.clone()),
        Command::Retry => {
            let plan = model.followed_plan()?.id.clone();
            return Some(Effect::Call(Call::Review(dialog::wait(model, "reading the plan"), plan)));
        }
        Command::Kubectl => return Some(Effect::Call(Call::Kubectl(model.shown_cluster.clone()?))),
        Command::Abandon => {
            let host = selected_host(model)?;
            let is_abandoned = !model.abandoned.remove(&host) && model.abandoned.insert(host.clone());
            let fate = if is_abandoned { "is let go as it is" } else { "is reset first" };
            return model.warn(format!("If a plan releases {}, it {fate}.", host.name));
        }
        Command::Balancer => {
            let appendix = Some(Appendix::Balancer(Box::new(Target::stored(model.cluster()?))));
            return dialog::open(model, Page { appendix, ..Page::new("haproxy.cfg", Vec::new()) });
        }
        Command::SshConfig => {
            let cluster = model.cluster()?;
            let file = model.file.clone().filter(|file| file.cluster == cluster.id);
            let appendix =
                Some(Appendix::SshConfig(Box::new(file.unwrap_or_else(|| Target::stored(cluster)))));
            return dialog::open(model, Page { appendix, ..Page::new("ssh_config", Vec::new()) });
        }
        Command::Shell => {
            let host = selected_host(model)?;
            return Some(Effect::Call(Call::Shell(
                dialog::wait(model, &format!("reaching {}", host.name)),
                host,
            )));
        }
        Command::SetFailed(failed) => {
            return Some(Effect::Call(Call::SetFailed(selected_host(model)?, failed)));
        }
        Command::Import => model.dialogs.push(Dialog::Prompt(Question::ImportFile, Input::default())),
        Command::Queue => return mending::open_queue(model),
        Command::History => model.dialogs.push(Dialog::Plans(Which::All, Cursor::default())),
        Command::Open => {
            let page = {
                let listing = focus.listing(model);
                (listing.details)(listing.selected(model, focus)?)
            };
            return dialog::open(model, page);
        }
        Command::Move(by) => selection::select(model, |cursor, listing| cursor.moved(listing, by)),
        Command::Back if model.notice.is_some() => model.notice = None,
        Command::Back if !model.filter.value().is_empty() => clear_filter(model),
        Command::Back => model.zoomed = false,
        Command::Focus(pane) => model.focus = pane,
        Command::CyclePane(by) => {
            model.focus =
                Pane::ALL[(focus as usize + Pane::ALL.len()).saturating_add_signed(by) % Pane::ALL.len()]
        }
        Command::NextCluster => {
            let ids = || model.all_clusters.keys();
            model.show_cluster(
                ids().find(|id| Some(*id) > model.shown_cluster.as_ref()).or(ids().next()).cloned(),
            );
        }
        Command::Type(Typing::Filter) => (model.focus, model.typing) = (Pane::Hosts, Some(Typing::Filter)),
        Command::Type(Typing::Command) => {
            model.typing = Some(Typing::Command);
            return Some(Effect::Call(Call::Namespaces));
        }
        Command::Zoom => model.zoomed = !model.zoomed,
        Command::Sort => {
            (model.order.by, model.current.fleet) =
                (SortBy::ALL[(model.order.by as usize + 1) % SortBy::ALL.len()].1, false)
        }
        Command::Reverse => (model.order.reversed, model.current.fleet) = (!model.order.reversed, false),
        Command::NextTheme => {
            model.themes.advance();
            model.notice = Some((Tone::Plain, format!("Theme: {}", model.themes.current().name)));
        }
        Command::Mouse => {
            model.mouse_released = !model.mouse_released;
            let said = if model.mouse_released {
                "The mouse selects text. m takes it back."
            } else {
                "The mouse selects rows."
            };
            model.notice = Some((Tone::Plain, said.into()));
            return Some(Effect::Terminal(Request::Mouse(!model.mouse_released)));
        }
        _ => {}
    }
    None
}

pub fn plan_cluster(model: &mut Model, intent: Intent, mut options: PlanOptions) -> Option<Effect> {
    let cluster = model.cluster()?;
    let file = model
        .file
        .clone()
        .filter(|file| file.cluster == cluster.id && intent.follows_spec() && !intent.destroys());
    let here = model.abandoned.iter().filter(|host| host.namespace == cluster.id.namespace);
    // A restore lets go of every abandoned host, so it takes only those of its own cluster.
    let is_meant =
        |id: &&HostId| !intent.restores() || model.hosts.items.get(id).is_some_and(|host| model.holds(host));
    options.abandoned.extend(here.filter(is_meant).map(|host| host.name.clone()));
    let target = Target { options, ..file.unwrap_or_else(|| Target::stored(cluster)) };
    plan(model, target, intent)
}

pub fn plan(model: &mut Model, target: Target, intent: Intent) -> Option<Effect> {
    model.notice = None;
    if model.saved.is_some() {
        let plan = Job::new(model, ClusterSubject::written(target.cluster, target.file?, None)).plan();
        model.dialogs.push(Dialog::Page(Page::new("Plan", plan::lines(&plan, "From files only"))));
        return None;
    }
    let note = if model.runs > 0 { "waiting for the plan that is running" } else { "planning" };
    Some(Effect::Call(Call::Plan(dialog::wait(model, note), Box::new(target), intent)))
}

/// Plans to switch the selected host, or with `None` reads its power.
pub fn power(model: &mut Model, wanted: Option<(PowerAction, bool)>) -> Option<Effect> {
    let host = selected_host(model)?;
    let Some((action, hard)) = wanted else {
        model.notice = Some((Tone::Plain, format!("Reading the power of {}…", host.name)));
        return Some(Effect::Call(Call::PowerStatus(host)));
    };
    Some(Effect::Call(Call::PlanPower(dialog::wait(model, "planning"), PowerRequest { host, action, hard })))
}

fn help() -> Page {
    let keys = align(BINDINGS.iter().map(|binding| [binding.label.to_owned(), binding.help.to_owned()]));
    let plain = |lines: Vec<String>| lines.into_iter().map(|line| (Tone::Plain, line));
    let between = [(Tone::Plain, String::new()), (Tone::Heading, "Commands".to_owned())];
    Page::new("Keys", plain(keys).chain(between).chain(plain(command_line::help())).collect())
}

fn copy(model: &mut Model) -> Option<Effect> {
    let first_cell = |listing: Listing, cursor: &Cursor| {
        Some((listing.cells)(cursor.position(&listing)?).swap_remove(0).1)
    };
    let (text, what) = match model.dialogs.last() {
        Some(Dialog::Page(page)) => {
            (page.lines.iter().map(|(_, line)| format!("{line}\n")).collect(), Some("the page"))
        }
        Some(Dialog::Plans(which, cursor)) => (first_cell(plans::listing(model, *which), cursor)?, None),
        _ => (first_cell(model.focus.listing(model), &model.cursors[model.focus as usize])?, None),
    };
    // It may well be pasted into a terminal.
    let text = printable(text.trim()).into_owned();
    model.notice =
        Some((Tone::Plain, format!("Sent to the terminal's clipboard: {}", what.unwrap_or(&text))));
    Some(Effect::Terminal(Request::Copy(text)))
}

/// The one under the cursor in the etcd pane, or else the only one.
fn selected_log_set(model: &mut Model) -> Option<ClusterId> {
    let only = model.log_sets.items.keys().next().filter(|_| model.log_sets.items.len() == 1);
    if let Some(found) = etcd::selected_log_set(model).filter(|_| model.focus == Pane::Etcd).or(only) {
        return Some(found.clone());
    }
    model.warn(match &model.log_sets.freshness {
        Freshness::Failed(why) => why.to_string(),
        Freshness::Loading => "Log sets are still loading.".into(),
        Freshness::Live if model.log_sets.items.is_empty() => "There is no log set here.".into(),
        Freshness::Live => "Select a log set in the etcd pane first.".into(),
    })
}

pub fn selected_host(model: &mut Model) -> Option<HostId> {
    let is_one_host = matches!(model.focus, Pane::Hosts | Pane::Etcd);
    let Some(host) = selection::linked(model).first().copied().filter(|_| is_one_host).cloned() else {
        return model.warn("Select a host or an etcd member first.");
    };
    if std::mem::take(&mut model.cursors[model.focus as usize].slipped) {
        return model.warn(format!(
            "The selected host has gone from the list. Press the key again if you mean {}.",
            host.name
        ));
    }
    Some(host)
}

pub fn ask_to_cancel(model: &mut Model, plan: PlanId) {
    model.dialogs.push(Dialog::Page(Page::proposing(Proposal::Cancel(plan), model)));
    model.last_key = None;
}
