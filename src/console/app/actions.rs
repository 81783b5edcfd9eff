//! What each command does if no one view owns it, and why a command may not be used.

use super::App;
use crate::console::data::Data;
use crate::console::data::watched::Freshness;
use crate::console::dialogs::form::Form;
use crate::console::dialogs::plans::{self, Plans, Which};
use crate::console::dialogs::prompts::ImportFile;
use crate::console::dialogs::quit::Quit;
use crate::console::keymap::{Command, PaneId, Where};
use crate::console::message::{Call, Effect, Job};
use crate::console::terminal;
use crate::console::view::Response;
use crate::model::ids::{ClusterId, HostId};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{HaltAction, PlanPhase};
use crate::model::plan::{Intent, Operation, Request};
use crate::model::remedy::Next;
use crate::model::text::printable;
use crate::ops::NO_API;
use crate::render::plan::Tone;

pub const READ_ONLY: &str = "This console is read-only, by --read-only, QUORATE_READ_ONLY or config.toml.";

/// Why a command cannot be used now. The footer leaves such commands out.
pub fn refusal(app: &App, command: Command) -> Option<String> {
    use Command::*;
    let data = &app.data;
    let place = &data.place;
    let phase = data.followed_plan().map(|plan| data.phase(plan));
    let in_etcd = app.panes.focus() == PaneId::Etcd;
    let is_offline_plan =
        matches!(command, Plan(Intent::Schedule) | NewCluster | EditCluster) && data.saved.is_some();
    let why = match command {
        Plan(_) | NewCluster | EditCluster | FoundLogSet | Import | Halt(_) | Retry | Queue | History
        | Kubectl | Shell | Replace | Backup
            if !place.has_api && !is_offline_plan =>
        {
            NO_API
        }
        SetFailed(_) if !place.in_lab => "That works only in the lab.",
        Yes | Propose | Emergency | Kubectl | Shell | SetFailed(_) | Halt(_) | Retry if place.read_only => {
            READ_ONLY
        }
        Plan(_) | EditCluster | Kubectl | Replace | Backup if data.cluster().is_none() => {
            match &data.clusters.freshness {
                Freshness::Loading if place.has_api => "Clusters are still loading.",
                Freshness::Failed(why) => return Some(why.to_string()),
                _ => "There is no cluster here. N creates one.",
            }
        }
        EditCluster if data.cluster()?.sip.is_some() => {
            "The form is for QuorateClusters. Edit a SIPCluster with kubectl."
        }
        Backup if data.cluster()?.status.etcd_cluster_id.is_none() => "This cluster has no etcd yet.",
        // In the etcd pane `r` always replaces. Elsewhere a plan that has stopped comes first.
        Replace if !can_replace(app) || (!in_etcd && refusal(app, Retry).is_none()) => {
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
        Suspend if data.runs > 0 => "A plan is running here, and would lose its lease. P pauses it.",
        _ => return None,
    };
    Some(why.to_owned())
}

pub fn run(app: &mut App, command: Command) -> Option<Response> {
    if let Some(why) = refusal(app, command) {
        return app.data.warn(why);
    }
    match command {
        Command::Quit | Command::Interrupt if app.data.runs > 0 && app.place() != Where::Quitting => {
            Response::open(Quit)
        }
        Command::Quit | Command::Interrupt => {
            app.quit = true;
            None
        }
        Command::Suspend => terminal(terminal::Request::Suspend(app.has_mouse)),
        Command::Copy => copy(app),
        _ => match app.dialogs.top_mut() {
            Some(dialog) if command == Command::Back => dialog.back(),
            Some(dialog) => dialog.command(command, &mut app.data),
            None if app.panes.typing().is_some() => app.panes.command(command, &mut app.data),
            None => on_home_screen(app, command),
        },
    }
}

fn terminal(request: terminal::Request) -> Option<Response> {
    Some(Response::Effect(Effect::Terminal(request)))
}

fn on_home_screen(app: &mut App, command: Command) -> Option<Response> {
    let data = &mut app.data;
    let shown = data.shown_cluster.as_ref();
    match command {
        Command::Plan(intent) => return plan(data, intent.into()),
        Command::Replace => {
            let options = PlanOptions::replacing(hosts_to_replace(app)?);
            return plan(&app.data, Operation::Change(Intent::Replace, options));
        }
        Command::Backup => return Some(Response::Start(on_cluster("etcd backup", shown?))),
        Command::Kubectl => return Some(Response::Background(on_cluster("tunnel", shown?))),
        Command::NewCluster => return Response::open(Form::new(data, None)),
        Command::EditCluster => return Response::open(Form::new(data, data.cluster())),
        Command::Shell => return Some(Response::Shell(selected_host(app)?)),
        Command::SetFailed(failed) => {
            let (command, host) = (if failed { "lab fail" } else { "lab recover" }, selected_host(app)?);
            return Some(Response::Background(Job::on(command, &host.namespace, &host.to_string())));
        }
        Command::Import => return Response::open(ImportFile::default()),
        Command::History => return Response::open(Plans::new(Which::All)),
        Command::Queue => {
            app.dialogs.respond(Response::open(Plans::new(Which::Open))?);
            return Some(Response::Start(Job::Review(plans::only_urgent(data)?.id.clone())));
        }
        Command::Abandon => {
            let host = selected_host(app)?;
            let abandoned = &mut app.data.choices.abandoned;
            if abandoned.remove(&host) {
                return app.data.warn(format!("If a plan releases {}, it is reset first.", host.name));
            }
            abandoned.insert(host.clone());
            return app.data.warn(format!("If a plan releases {}, it is not reset.", host.name));
        }
        Command::Back if data.notice.get().is_some() => data.notice.clear(),
        Command::NextCluster => {
            let ids = || data.all_clusters.keys();
            let next = ids().find(|id| Some(*id) > shown).or(ids().next());
            data.show_cluster(next.cloned());
        }
        Command::OpenCommandLine => {
            app.command_line.open();
            return Some(Response::Effect(Effect::Call(Call::Namespaces)));
        }
        Command::NextTheme => {
            app.themes.advance();
            data.notice.set(Tone::Plain, format!("Theme: {}", app.themes.current().name));
        }
        Command::Mouse => {
            app.has_mouse = !app.has_mouse;
            let what = if app.has_mouse { "rows." } else { "text. m takes it back." };
            data.notice.set(Tone::Plain, format!("The mouse selects {what}"));
            return terminal(terminal::Request::Mouse(app.has_mouse));
        }
        _ => return app.panes.command(command, data),
    }
    None
}

pub fn selected_host(app: &mut App) -> Option<HostId> {
    app.panes.selected_host(&app.data).map_or_else(|why| app.data.warn(why), Some)
}

pub fn on_cluster(command: &str, id: &ClusterId) -> Job {
    Job::on(command, &id.namespace, &id.name)
}

fn plan(data: &Data, operation: Operation) -> Option<Response> {
    Some(Response::Start(Job::Plan(Box::new(Request::stored(data.cluster()?, operation)))))
}

/// Whether the host under the cursor belongs to the shown cluster, and that has an etcd.
fn can_replace(App { data, panes, .. }: &App) -> bool {
    let is_its_own = |id: HostId| {
        data.hosts.items.get(&id).is_some_and(|host| data.holds(host)) || data.member(&id).is_some()
    };
    data.cluster().is_some_and(|cluster| cluster.status.etcd_cluster_id.is_some())
        && panes.host_under_cursor(data).is_some_and(is_its_own)
}

/// The selected host, and those that must be replaced along with it.
pub fn hosts_to_replace(app: &mut App) -> Option<Vec<String>> {
    let host = &selected_host(app)?;
    let App { data, panes, .. } = &*app;
    // etcd takes no new member while one is down, so those go together.
    let is_down = |host: &HostId| data.member(host).is_some_and(|member| member.is_down() && !member.learner);
    if is_down(host) {
        let members = data.report().into_iter().flat_map(|(report, _)| &report.members);
        let hosts = members.filter_map(|member| member.host.as_ref());
        return Some(hosts.filter(|other| is_down(other)).map(|other| other.name.clone()).collect());
    }
    // In the etcd pane, a selected host that is not a member must come from a problem's line.
    if panes.focus() == PaneId::Etcd
        && data.member(host).is_none()
        && let Some(problem) = data.hosts.items.get(host).and_then(|host| data.problem_of(host))
        && let Some(Next::Replace(advised)) = &problem.remedy.next
    {
        return Some(advised.replaced.iter().chain([&host.name]).cloned().collect());
    }
    Some(vec![host.name.clone()])
}

fn copy(app: &mut App) -> Option<Response> {
    let text = match app.dialogs.top() {
        Some(dialog) => dialog.copy(&app.data)?,
        None => app.panes.selected_name(&app.data)?,
    };
    // It may well be pasted into a terminal.
    let text = printable(text.trim()).into_owned();
    let what = if matches!(app.place(), Where::Page | Where::Review) { "the page" } else { &text };
    app.data.notice.set(Tone::Plain, format!("Sent to the terminal's clipboard: {what}"));
    terminal(terminal::Request::Copy(text))
}
