//! The header: where one is, how the cluster is, and whether the screen is live.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};

use crate::console::data::Data;
use crate::console::data::watched::Freshness;
use crate::console::theme::Theme;
use crate::console::widgets::listing::Cell;
use crate::drivers::kube::Scope;
use crate::model::text::{age, count, printable};
use crate::render::plan::Tone;

pub fn draw(frame: &mut Frame, area: Rect, data: &Data, theme: &Theme) {
    let span = |(tone, text): Cell| Span::styled(format!(" {} ", printable(&text)), theme.style(tone));
    let place = match (&data.shown_cluster, &data.place.scope) {
        (Some(cluster), _) => format!("{} › {}", cluster.namespace, cluster.name),
        (None, Scope::Namespace(namespace)) => namespace.clone(),
        (None, _) if !data.place.has_api && data.saved.is_none() => "etcd".to_owned(),
        (None, Scope::All) => "all namespaces".to_owned(),
    };
    let pending = data.plans.items.values().filter(|plan| plan.phase_at(data.now).is_pending()).count();

    // What tells whether the screen can be trusted stands on the right, where it is never cut off.
    let mut right: Vec<Span> = Vec::new();
    if pending > 0 {
        right.push(span((Tone::Warning, format!("{} waiting", count(pending, "plan")))));
    }
    right.extend(expiry(data).map(span));
    if area.width >= 100 {
        right.extend(data.connection.user.clone().map(|user| span((Tone::Quiet, user))));
    }
    if data.place.read_only {
        right.push(Span::styled(" READ-ONLY ", theme.style(Tone::Warning).add_modifier(Modifier::REVERSED)));
    }
    if data.place.has_api {
        right.push(span(liveness(data)));
    } else if data.saved.is_some() {
        right.push(span((Tone::Warning, "saved, not live".into())));
    }
    let right = Line::from(right);

    let path = |place: &str| span((Tone::Plain, format!("{} › {place}", data.place.context)));
    let mut left = vec![span((Tone::Heading, "quorate".into())), path(&place)];
    left.extend(health(data).into_iter().map(span));
    let [left_area, right_area] = Layout::horizontal([Fill(1), Length(right.width() as u16)]).areas(area);
    // A phrase that does not fit is dropped whole. Cut short, it could be misread as part of the next.
    let overflows =
        |left: &[Span]| left.iter().map(Span::width).sum::<usize>() > usize::from(left_area.width);
    if overflows(&left) {
        left.remove(0);
    }
    if overflows(&left)
        && let Some(cluster) = &data.shown_cluster
    {
        left[0] = path(&cluster.name);
    }
    while overflows(&left) && left.len() > 1 {
        left.pop();
    }
    frame.render_widget(Line::from(left), left_area);
    frame.render_widget(right, right_area);
}

fn expiry(data: &Data) -> Option<Cell> {
    let expiry = data.cluster()?.status.certificates.as_ref().filter(|expiry| expiry.is_due(data.now))?;
    if expiry.has_passed(data.now) {
        return Some((Tone::Bad, "✗ certs expired".into()));
    }
    Some((Tone::Warning, format!("! certs {}", age(expiry.expires_at.duration_since(data.now)))))
}

/// The verdict, and then its parts with the worst first, since the last may not fit.
fn health(data: &Data) -> Vec<Cell> {
    let mut parts = Vec::from_iter(quorum(data));
    let (Some(verdict), Some(cluster)) = (&data.verdict, data.cluster()) else { return parts };
    let share = |what: &str, up: usize, all: usize| match up {
        _ if up == all => (Tone::Good, format!("● {what} {up}/{all}")),
        0 => (Tone::Bad, format!("✗ {what} {up}/{all}")),
        _ => (Tone::Warning, format!("! {what} {up}/{all}")),
    };
    if cluster.deleting {
        parts.push((Tone::Bad, "✗ being deleted".into()));
    }
    if let Some(health) = data.current_health() {
        let (up, all) = health.api_servers();
        if all > 0 {
            parts.push(share("API", up, all));
        }
        let working = health.components.iter().filter(|each| each.healthy).count() - up;
        if working < health.components.len() - all {
            parts.push(share("controllers", working, health.components.len() - all));
        }
        if health.endpoint.as_ref().is_some_and(|endpoint| endpoint.error.is_some()) {
            parts.push((Tone::Bad, "✗ endpoint".into()));
        }
        parts.extend(health.nodes.as_ref().map(|nodes| match nodes.error {
            Some(_) => (Tone::Warning, "? nodes".to_owned()),
            None => share("nodes", nodes.ready, nodes.total),
        }));
    }
    parts.sort_by_key(|(tone, _)| (*tone != Tone::Bad, *tone != Tone::Warning));
    let (tone, sign) = match verdict.is_healthy() {
        Some(true) => (Tone::Good, '●'),
        Some(false) => (Tone::Bad, '✗'),
        None => (Tone::Warning, '?'),
    };
    parts.insert(0, (tone, format!("{sign} {}", verdict.word())));
    parts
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
        _ if feeds.iter().any(|feed| matches!(feed, Freshness::Failed(_))) || shows_old_extras => {
            (Tone::Warning, "! incomplete".into())
        }
        _ if feeds.contains(&&Freshness::Loading) || data.sip_clusters.freshness == Freshness::Loading => {
            (Tone::Quiet, "loading".into())
        }
        _ => (Tone::Good, "live".into()),
    }
}
