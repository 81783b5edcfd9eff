//! The header: where one is, how the cluster is, and whether the screen is live.

use std::collections::BTreeSet;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Modifier, Stylize};
use ratatui::text::{Line, Span};

use crate::console::data::Data;
use crate::console::data::watched::Freshness;
use crate::console::theme::Theme;
use crate::console::widgets::listing::Cell;
use crate::drivers::kube::Scope;
use crate::engine::watch::Fault;
use crate::model::ids::{ClusterId, HostId};
use crate::model::text::{age, count, printable};
use crate::ops::clusters::verdict_cell;
use crate::render::findings::mark;
use crate::render::plan::Tone;

/// What gives way when the header is short of room, in this order. A phrase that is cut could be misread, so each is
/// shortened or dropped whole.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Squeeze {
    User,
    Product,
    Namespace,
    GoodShares,
    Ages,
    GoodQuorum,
    Counts,
    Shares,
    Host,
    Context,
    Reminders,
}

/// Its forms are each used from one step of the squeeze on. An empty one drops it.
struct Phrase {
    tone: Tone,
    full: String,
    shorter: Vec<(Squeeze, String)>,
}

fn phrase((tone, full): Cell) -> Phrase {
    Phrase { tone, full, shorter: Vec::new() }
}

impl Phrase {
    fn then(mut self, step: Squeeze, text: impl Into<String>) -> Self {
        self.shorter.push((step, text.into()));
        self
    }

    fn until(self, step: Squeeze) -> Self {
        self.then(step, "")
    }

    fn span(&self, squeeze: Option<Squeeze>, theme: &Theme) -> Option<Span<'static>> {
        let text = self
            .shorter
            .iter()
            .rfind(|(step, _)| Some(*step) <= squeeze)
            .map_or(&self.full, |(_, text)| text);
        let span = Span::styled(format!(" {} ", printable(text)), theme.style(self.tone));
        (!text.is_empty())
            .then(|| if text == READ_ONLY { span.add_modifier(Modifier::REVERSED) } else { span })
    }
}

const READ_ONLY: &str = "READ-ONLY";

pub fn draw(frame: &mut Frame, area: Rect, data: &Data, shows_fleet: bool, theme: &Theme) {
    let mut left =
        vec![phrase((Tone::Heading, "quorate".into())).until(Squeeze::Product), path(data, shows_fleet)];
    if !shows_fleet {
        left.extend(health(data));
    }
    // What tells whether the screen can be trusted stands on the right, where it is never cut off.
    let mut right = Vec::from_iter(in_trouble(data, shows_fleet));
    let pending = data.plans.items.values().filter(|plan| plan.phase_at(data.now).is_pending()).count();
    if pending > 0 {
        right.push(
            phrase((Tone::Warning, format!("{} waiting", count(pending, "plan"))))
                .then(Squeeze::Host, format!("{pending} waiting")),
        );
    }
    right.extend(expiry(data).filter(|_| !shows_fleet).map(|cell| phrase(cell).until(Squeeze::Reminders)));
    right.extend(data.connection.user.clone().map(|user| phrase((Tone::Quiet, user)).until(Squeeze::User)));
    if data.place.read_only {
        right.push(phrase((Tone::Warning, READ_ONLY.into())));
    }
    if data.place.has_api {
        right.push(phrase(liveness(data)));
    } else if data.saved.is_some() {
        right.push(phrase((Tone::Warning, "saved, not live".into())));
    }

    let line = |phrases: &[Phrase], squeeze| {
        Line::from_iter(phrases.iter().filter_map(|phrase| phrase.span(squeeze, theme)))
    };
    let steps = BTreeSet::from_iter(
        left.iter().chain(&right).flat_map(|phrase| &phrase.shorter).map(|(step, _)| Some(*step)),
    );
    let fits = |squeeze: &Option<Squeeze>| {
        line(&left, *squeeze).width() + line(&right, *squeeze).width() <= area.width.into()
    };
    let squeeze = [None].into_iter().chain(steps).find(fits).unwrap_or(Some(Squeeze::Reminders));
    let right = line(&right, squeeze);
    let [left_area, right_area] = Layout::horizontal([Fill(1), Length(right.width() as u16)]).areas(area);
    frame.render_widget(line(&left, squeeze), left_area);
    frame.render_widget(right, right_area);
}

fn path(data: &Data, shows_fleet: bool) -> Phrase {
    let within = |place: &str| format!("{} › {place}", data.place.context);
    let place = match (data.shown_cluster.as_ref().filter(|_| !shows_fleet), &data.place.scope) {
        (Some(ClusterId { namespace, name }), _) => {
            let whole = phrase((Tone::Plain, within(&format!("{namespace} › {name}"))));
            return whole.then(Squeeze::Namespace, within(name)).then(Squeeze::Context, name);
        }
        (None, Scope::Namespace(namespace)) => namespace,
        (None, _) if !data.place.has_api && data.saved.is_none() => "etcd",
        (None, Scope::All) => "all namespaces",
    };
    phrase((Tone::Plain, within(place)))
}

/// The clusters that are degraded or unknown, other than the one on screen.
fn in_trouble(data: &Data, shows_fleet: bool) -> Option<Phrase> {
    let others =
        data.verdicts.iter().filter(|(id, _)| shows_fleet || data.shown_cluster.as_ref() != Some(id));
    let troubled =
        Vec::from_iter(others.map(|(_, verdict)| verdict).filter(|verdict| verdict.is_in_trouble()));
    let number = troubled.len() + data.clusters.unreadable.len();
    let is_degraded = troubled.iter().any(|verdict| verdict.is_healthy() == Some(false));
    let (tone, sign) = if is_degraded { (Tone::Bad, '✗') } else { (Tone::Warning, '?') };
    let (noun, short) = if shows_fleet { ("cluster", "cluster") } else { ("other cluster", "other") };
    let whole = phrase((tone, format!("{sign} {} in trouble", count(number, noun))));
    (number > 0).then(|| {
        whole
            .then(Squeeze::GoodShares, format!("{sign} {}", count(number, noun)))
            .then(Squeeze::Counts, format!("{sign} {}", count(number, short)))
    })
}

fn expiry(data: &Data) -> Option<Cell> {
    let expiry = data.cluster()?.status.certificates.as_ref().filter(|expiry| expiry.is_due(data.now))?;
    if expiry.has_passed(data.now) {
        return Some((Tone::Bad, "✗ certs expired".into()));
    }
    Some((Tone::Warning, format!("! certs {}", age(expiry.expires_at.duration_since(data.now)))))
}

/// The verdict, the worst problem by name, and then the cluster's parts.
fn health(data: &Data) -> Vec<Phrase> {
    let of_part = |cell: Cell, good| {
        let step = if cell.0 == Tone::Good { good } else { Squeeze::Shares };
        phrase(cell).until(step)
    };
    let (Some(verdict), Some(cluster)) = (data.verdict(), data.cluster()) else {
        return quorum(data).map(phrase).into_iter().collect();
    };
    let mut phrases = vec![phrase(verdict_cell(verdict))];
    if verdict.is_building || verdict.is_shut_down {
        return phrases;
    }
    if let Some(problem) = data.worst_problem() {
        let more = if verdict.problems.len() > 1 {
            format!(", +{}", verdict.problems.len() - 1)
        } else {
            String::new()
        };
        let host = problem.host.as_ref().map(|name| HostId::new(&cluster.id.namespace, name));
        let host = host.and_then(|id| data.hosts.items.get(&id));
        let is_off =
            host.is_some_and(|host| data.owner(host).is_some_and(|owner| owner.is_powered_off(host)));
        let label = if is_off { "powered off" } else { &problem.label };
        let named = phrase((mark(problem.severity).0, format!("{}{more}", problem.headline_with(label))));
        phrases.push(named.then(Squeeze::Host, label));
    }
    let share = |what: &str, up: usize, all: usize| match up {
        _ if up == all => (Tone::Good, format!("● {what} {up}/{all}")),
        0 => (Tone::Bad, format!("✗ {what} {up}/{all}")),
        _ => (Tone::Warning, format!("! {what} {up}/{all}")),
    };
    let health = data.current_health();
    let servers = health.map(|health| health.api_servers()).filter(|(_, all)| *all > 0);
    phrases.extend(servers.map(|(up, all)| of_part(share("API", up, all), Squeeze::GoodShares)));
    phrases.extend(quorum(data).map(|cell| of_part(cell, Squeeze::GoodQuorum)));
    let nodes = health.and_then(|health| health.nodes.as_ref()).map(|nodes| match nodes.error {
        Some(_) => (Tone::Warning, "? nodes".to_owned()),
        None => share("nodes", nodes.ready, nodes.total),
    });
    phrases.extend(nodes.map(|cell| of_part(cell, Squeeze::GoodShares)));
    let ago = |at| age(data.now.duration_since(at));
    let backup = cluster
        .status
        .last_backup
        .as_ref()
        .map(|last| (Tone::Quiet, format!("backup {} ago", ago(last.taken_at))));
    phrases.extend(backup.map(|cell| phrase(cell).until(Squeeze::Namespace)));
    let published =
        data.published().map(|health| (Tone::Quiet, format!("as of {} ago", ago(health.etcd.observed_at))));
    phrases.extend(published.map(|cell| phrase(cell).until(Squeeze::Ages)));
    phrases
}

fn quorum(data: &Data) -> Option<Cell> {
    let outside =
        || data.outside.as_ref()?.report.as_ref().map(|report| (report, data.is_fresh(report.observed_at)));
    let (report, is_current) = if data.place.has_api { data.report() } else { outside() }?;
    let quorum = report.quorum();
    Some(match quorum.holds() {
        _ if !is_current => (Tone::Warning, "? quorum unknown".into()),
        false => (Tone::Bad, format!("✗ {quorum}")),
        true if report.is_healthy() => (Tone::Good, format!("● {quorum}")),
        true => (Tone::Warning, format!("! {quorum}")),
    })
}

fn liveness(data: &Data) -> Cell {
    let all =
        [&data.hosts.freshness, &data.clusters.freshness, &data.plans.freshness, &data.leases.freshness];
    // Where Quorate is not installed, there are only hosts to be had.
    let feeds = &all[..if data.clusters.freshness.is_not_installed() { 1 } else { all.len() }];
    // These need not be readable, but what was read of them is still on screen.
    let shows_old_extras =
        data.sip_clusters.is_left_over() || data.machines.is_left_over() || data.hardware.is_left_over();
    match data.connection.answered_at {
        None if data.connection.failure.is_none() => (Tone::Quiet, "connecting".into()),
        None => (Tone::Bad, "✗ disconnected".into()),
        Some(at) if !data.is_connected() => {
            (Tone::Bad, format!("✗ disconnected {}", age(data.now.duration_since(at))))
        }
        _ if matches!(data.hosts.freshness, Freshness::Failed(Fault::Forbidden(_))) => {
            (Tone::Bad, "⊘ forbidden".into())
        }
        _ if feeds.iter().any(|feed| matches!(feed, Freshness::Failed(_))) || shows_old_extras => {
            (Tone::Warning, "! incomplete".into())
        }
        _ if feeds.contains(&&Freshness::Loading) || data.sip_clusters.freshness == Freshness::Loading => {
            (Tone::Quiet, "loading".into())
        }
        _ => (Tone::Good, "live".into()),
    }
}
