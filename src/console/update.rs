//! How messages change the model. Nothing here does I/O: what must be done comes back as effects.

use std::sync::Arc;
use std::time::Instant;

use crossterm::event::Event;

use super::dialog::{Dialog, Page, Proposal};
use super::effects::Effect;
use super::errands::{self, Outcome};
use super::model::Model;
use super::preview::{self, Preview};
use super::view::Drawn;
use super::{fleet, input};
use crate::drivers::shell::Shell;
use crate::engine::queue::run_view::RunView;
use crate::engine::watch::{Fault, Feed, Observation};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::etcd::EtcdReport;
use crate::model::etcd::discovery::Discovery;
use crate::model::health::Health;
use crate::model::host::{Host, SecretsByHost};
use crate::model::ids::{HostId, Uid};
use crate::model::plan::ClusterSubject;
use crate::model::plan::record::PlanPhase;
use crate::render::kubectl_line::KubectlLine;
use crate::render::plan::Tone;

pub enum Msg {
    Input(Event, Instant),
    Drawn(Drawn, Instant),
    Observed(Observation),
    User(String),
    Namespaces(Vec<String>),
    Secrets(SecretsByHost),
    Previewed(Box<(ClusterSubject, Preview)>),
    ReadyToPreview,
    Etcd(Uid, Result<EtcdReport, Fault>),
    Health(Uid, Box<Result<Health, Fault>>),
    OutsideEtcd(EtcdReport),
    Searched(Result<Discovery, String>),
    Run(Box<Result<RunView, String>>),
    Waiting(u64, String),
    Reviewable(u64, Box<Result<Proposal, String>>),
    Appendix(u64, Result<Vec<String>, String>),
    ErrandEnded(u64, Result<Outcome, String>),
    Notice(Tone, String),
    /// From the work that the console does unasked. It may name a plan that waits.
    News(String),
    RunEnded(Result<Ending, String>),
    /// How to reach a built cluster now, and once the console has closed.
    Kubectl {
        command: KubectlLine,
        later: String,
        warning: Option<String>,
    },
    ShellReady(u64, Result<Box<Shell>, String>),
    ShellEnded(Result<String, String>),
}

/// How far something that was approved here has come, in words.
pub enum Ending {
    Done(String),
    Warned(String),
    /// It is in this phase until someone else acts.
    Waits(PlanPhase, String),
}

pub fn update(model: &mut Model, msg: Msg) -> Option<Effect> {
    match msg {
        Msg::Input(event, at) => return input::handle(model, event, at),
        Msg::Drawn(drawn, at) => remember_screen(model, drawn, at),
        Msg::Observed(observation) => observe(model, observation),
        Msg::User(user) => model.user = Some(user),
        Msg::Namespaces(names) => model.namespaces = names.into_iter().collect(),
        Msg::Secrets(secrets) => {
            if secrets.iter().any(|(id, read)| model.secrets.get(id) != Some(read)) {
                (model.has_news, model.current.preview) = (true, false);
            }
            model.secrets.extend(secrets);
        }
        Msg::Previewed(made) => preview::accept(model, &made.0, made.1),
        Msg::ReadyToPreview => model.following.is_previewing = false,
        Msg::Etcd(uid, report) if model.cluster().is_some_and(|cluster| cluster.uid == uid) => {
            report.iter().for_each(|report| model.trends.record(report));
            model.etcd = Some(report);
        }
        Msg::Health(uid, health) if model.cluster().is_some_and(|cluster| cluster.uid == uid) => {
            model.health = Some(*health)
        }
        Msg::Etcd(..) | Msg::Health(..) => {}
        Msg::OutsideEtcd(report) => {
            model.trends.record(&report);
            model.outside.as_mut()?.report = Some(report);
        }
        Msg::Searched(result) => {
            let searched = model.searched.as_mut()?;
            searched.failure = result.map(|found| searched.found = Some((found, model.now))).err();
        }
        Msg::Run(run) => {
            let (followed, _) = model.following.run.as_ref()?;
            if run.as_ref().as_ref().map_or(true, |run| run.record.id == *followed) {
                model.run = Some(*run);
            }
        }
        Msg::Waiting(answering, text) => match model.dialogs.last_mut() {
            Some(Dialog::Waiting { ticket, note }) if *ticket == answering => *note = text,
            _ => {}
        },
        Msg::Reviewable(answering, result) => {
            let waiting = model.dialogs.iter().position(
                |dialog| matches!(dialog, Dialog::Waiting { ticket, .. } if *ticket == answering),
            )?;
            match *result {
                Ok(proposal) => model.dialogs[waiting] = Dialog::Page(Page::proposing(proposal, model)),
                Err(why) => {
                    model.dialogs.remove(waiting);
                    model.notice = Some((Tone::Bad, why));
                }
            }
        }
        Msg::Appendix(ticket, result) => {
            let page = model.dialogs.iter_mut().find_map(|dialog| match dialog {
                Dialog::Page(page) if page.awaits == Some(ticket) => Some(page),
                _ => None,
            })?;
            page.lines.pop();
            match result {
                Ok(lines) => page.lines.extend(lines.into_iter().map(|line| (Tone::Plain, line))),
                Err(why) => page.lines.push((Tone::Warning, format!("? The rest cannot be read: {why}"))),
            }
        }
        Msg::ErrandEnded(ticket, outcome) => errands::finish(model, ticket, outcome),
        Msg::Notice(tone, text) => model.notice = Some((tone, text)),
        Msg::News(text) => model.tell_while(PlanPhase::Waiting, text),
        Msg::RunEnded(result) => {
            (model.runs, model.current.clusters) = (model.runs.saturating_sub(1), false);
            match result {
                Ok(Ending::Done(said)) => model.notice = Some((Tone::Good, said)),
                Ok(Ending::Warned(said)) => model.notice = Some((Tone::Warning, said)),
                Ok(Ending::Waits(phase, said)) => model.tell_while(phase, said),
                Err(why) => model.notice = Some((Tone::Bad, why)),
            }
        }
        Msg::ShellReady(answering, shell) => {
            // Whoever closed the dialog no longer wants it.
            model
                .dialogs
                .pop_if(|top| matches!(top, Dialog::Waiting { ticket, .. } if *ticket == answering))?;
            model.notice = shell.as_ref().err().map(|why| (Tone::Bad, why.clone()));
            return shell.ok().map(Effect::Shell);
        }
        // What a plan said meanwhile has not been seen yet.
        Msg::ShellEnded(Ok(said)) => drop(model.notice.get_or_insert((Tone::Plain, said))),
        Msg::ShellEnded(Err(why)) => model.notice = Some((Tone::Bad, why)),
        Msg::Kubectl { command, later, warning } => {
            let lines = command.broken();
            let built =
                format!("The cluster is built. Paste this in another terminal (m frees the mouse):\n{lines}");
            // What the plan warned of has not been read yet.
            let earlier =
                model.notice.take().filter(|(tone, _)| *tone == Tone::Warning).map(|(_, said)| said);
            let warning =
                earlier.into_iter().chain(warning).reduce(|first, second| format!("{first}\n{second}"));
            model.notice = Some(match warning {
                Some(warning) => (Tone::Warning, format!("{warning}\n{built}")),
                None => (Tone::Good, built),
            });
            model.kubectl = Some(later);
        }
    }
    None
}

fn remember_screen(model: &mut Model, drawn: Drawn, at: Instant) {
    let top = model.dialogs.len().checked_sub(1);
    for (index, dialog) in model.dialogs.iter_mut().enumerate() {
        match dialog {
            Dialog::Page(page) => {
                page.shown_at =
                    page.shown_at.or(Some(at)).filter(|_| Some(index) == top && drawn.extent.is_some());
                page.is_armed = page.could_be_read_by(at);
            }
            Dialog::Plans(_, cursor) => drawn
                .tables
                .iter()
                .filter(|table| table.pane.is_none())
                .for_each(|table| cursor.top = table.top),
            _ => {}
        }
    }
    for table in &drawn.tables {
        table.pane.into_iter().for_each(|pane| model.cursors[pane as usize].top = table.top);
    }
    model.drawn = drawn;
}

fn observe(model: &mut Model, observation: Observation) {
    let moves_hosts = match &observation {
        Observation::Heartbeat(_)
        | Observation::Hosts(_)
        | Observation::Plans(_)
        | Observation::Leases(_)
        | Observation::LogSets(_) => false,
        // Health is published every few seconds, and has no bearing on placement.
        Observation::Clusters(Feed::Changed(id, new)) => {
            model.clusters.items.get(id).is_none_or(|old| but_health(old) != but_health(new))
        }
        // A type that is not installed says so again and again.
        Observation::Clusters(Feed::Failed(_)) => !model.clusters.items.is_empty(),
        Observation::SipClusters(Feed::Failed(_)) => !model.sip_clusters.items.is_empty(),
        Observation::Hardware(Feed::Failed(_)) | Observation::Machines(Feed::Failed(_)) => false,
        _ => true,
    };
    if moves_hosts {
        (model.current.clusters, model.current.preview, model.has_news) = (false, false, true);
    }
    match observation {
        Observation::Heartbeat(Ok(())) => (model.answered_at, model.silence) = (Some(model.now), None),
        Observation::Heartbeat(Err(why)) => model.silence = Some(why),
        Observation::Hosts(feed) => observe_host(model, feed),
        Observation::Hardware(feed) => {
            if let Feed::Listed(id, inspection) | Feed::Changed(id, inspection) = &feed
                && let Some(host) = model.hosts.items.get_mut(id)
            {
                Arc::make_mut(host).inspected(inspection);
            }
            model.hardware.fold(feed);
        }
        Observation::Clusters(feed) => {
            model.clusters.fold(feed);
            model.current.clusters = false;
        }
        Observation::SipClusters(feed) => model.sip_clusters.fold(feed),
        Observation::Machines(feed) => model.machines.fold(feed),
        Observation::LogSets(feed) => model.log_sets.fold(feed),
        Observation::Plans(feed) => model.plans.fold(feed),
        Observation::Leases(feed) => model.leases.fold(feed),
    }
}

fn observe_host(model: &mut Model, mut feed: Feed<HostId, Arc<Host>>) {
    let mut is_in_place = false;
    if let Feed::Listed(id, host) | Feed::Changed(id, host) = &mut feed {
        if let Some(inspection) = model.hardware.items.get(id) {
            Arc::make_mut(host).inspected(inspection);
        }
        let old = model.hosts.items.get(id).cloned();
        // Most of what Metal3 writes is in fields that are not kept.
        if old.as_ref() == Some(host) {
            return model.hosts.fold(feed);
        }
        is_in_place = old.is_some_and(|old| fleet::replace_in_place(model, &old, host));
    }
    model.hosts.fold(feed);
    model.has_news |= !is_in_place;
    model.current.preview = false;
}

fn but_health(cluster: &Cluster) -> Cluster {
    Cluster { status: ClusterStatus { health: None, ..cluster.status.clone() }, ..cluster.clone() }
}
