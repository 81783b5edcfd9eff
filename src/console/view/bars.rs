//! The header, which says where one is and whether it is live, and the footer, which says what works now.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Modifier;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::console::actions::refusal;
use crate::console::command_line;
use crate::console::dialog::Dialog;
use crate::console::keymap::{self, Binding, Command, Where};
use crate::console::model::{Model, Typing};
use crate::console::panes::Cell;
use crate::console::theme::Theme;
use crate::console::watched::Freshness;
use crate::drivers::kube::Scope;
use crate::model::cluster::ClusterPhase;
use crate::model::plan::Intent;
use crate::model::text::{age, count, printable};
use crate::render::plan::Tone;

pub fn header(frame: &mut Frame, area: Rect, model: &Model, theme: &Theme) {
    let span = |(tone, text): Cell| Span::styled(format!(" {} ", printable(&text)), theme.style(tone));
    let place = match (&model.shown_cluster, &model.place.scope) {
        (Some(cluster), _) => format!("{} › {}", cluster.namespace, cluster.name),
        (None, Scope::Namespace(namespace)) => namespace.clone(),
        (None, _) if !model.place.has_api && model.saved.is_none() => "etcd".to_owned(),
        (None, Scope::All) => "all namespaces".to_owned(),
    };
    let pending = model.plans.items.values().filter(|plan| plan.phase_at(model.now).is_pending()).count();

    // What tells whether the screen can be trusted stands on the right, where it is never cut off.
    let mut right: Vec<Span> = Vec::new();
    right.extend((pending > 0).then(|| span((Tone::Warning, format!("{} waiting", count(pending, "plan"))))));
    right.extend(expiry(model).map(span));
    right.extend(model.user.clone().filter(|_| area.width >= 100).map(|user| span((Tone::Quiet, user))));
    right.extend(
        model.place.read_only.then(|| {
            Span::styled(" READ-ONLY ", theme.style(Tone::Warning).add_modifier(Modifier::REVERSED))
        }),
    );
    right.extend(model.place.has_api.then(|| span(liveness(model))));
    right.extend(model.saved.as_ref().map(|_| span((Tone::Warning, "saved, not live".into()))));
    let right = Line::from(right);

    let mut left = vec![
        span((Tone::Heading, "quorate".into())),
        span((Tone::Plain, format!("{} › {place}", model.place.context))),
    ];
    left.extend(health(model).into_iter().map(span));
    let [left_area, right_area] = Layout::horizontal([Fill(1), Length(right.width() as u16)]).areas(area);
    // A phrase goes whole, since half of one could run into the next and say something else.
    let overflows =
        |left: &[Span]| left.iter().map(Span::width).sum::<usize>() > usize::from(left_area.width);
    if overflows(&left) {
        left.remove(0);
    }
    if overflows(&left)
        && let Some(cluster) = &model.shown_cluster
    {
        left[0] = span((Tone::Plain, format!("{} › {}", model.place.context, cluster.name)));
    }
    while overflows(&left) && left.len() > 1 {
        left.pop();
    }
    frame.render_widget(Line::from(left), left_area);
    frame.render_widget(right, right_area);
}

fn expiry(model: &Model) -> Option<Cell> {
    let expiry = model.cluster()?.status.certificates.as_ref().filter(|expiry| expiry.is_due(model.now))?;
    Some(match expiry.has_passed(model.now) {
        true => (Tone::Bad, "✗ certs expired".into()),
        false => (Tone::Warning, format!("! certs {}", age(expiry.expires_at.duration_since(model.now)))),
    })
}

/// The verdict, and then its parts with the gravest first, since the last may not fit.
fn health(model: &Model) -> Vec<Cell> {
    let mut parts = Vec::from_iter(quorum(model));
    let (Some(verdict), Some(cluster)) = (&model.verdict, model.cluster()) else { return parts };
    let share = |what: &str, up: usize, all: usize| match up {
        _ if up == all => (Tone::Good, format!("● {what} {up}/{all}")),
        0 => (Tone::Bad, format!("✗ {what} {up}/{all}")),
        _ => (Tone::Warning, format!("! {what} {up}/{all}")),
    };
    parts.extend(cluster.deleting.then(|| (Tone::Bad, "✗ being deleted".to_owned())));
    if let Some(health) = model.current_health() {
        let (up, all) = health.api_servers();
        parts.extend((all > 0).then(|| share("API", up, all)));
        let (working, controllers) = (
            health.components.iter().filter(|each| each.healthy).count() - up,
            health.components.len() - all,
        );
        parts.extend((working < controllers).then(|| share("controllers", working, controllers)));
        let is_down = health.endpoint.as_ref().is_some_and(|endpoint| endpoint.error.is_some());
        parts.extend(is_down.then(|| (Tone::Bad, "✗ endpoint".to_owned())));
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

fn quorum(model: &Model) -> Option<Cell> {
    let outside =
        || model.outside.as_ref()?.report.as_ref().map(|report| (report, model.is_fresh(report.observed_at)));
    let (report, is_current) = if model.place.has_api { model.report() } else { outside() }?;
    let quorum = report.quorum();
    Some(match quorum.holds() {
        _ if !is_current => (Tone::Warning, "? quorum unknown".into()),
        false => (Tone::Bad, format!("✗ {quorum}")),
        true if report.is_healthy() => (Tone::Good, format!("● {quorum}")),
        true => (Tone::Warning, format!("! {quorum}")),
    })
}

fn liveness(model: &Model) -> Cell {
    let all =
        [&model.hosts.freshness, &model.clusters.freshness, &model.plans.freshness, &model.leases.freshness];
    // Where Quorate is not installed, there are only hosts to be had.
    let feeds = &all[..if model.clusters.freshness.is_not_installed() { 1 } else { all.len() }];
    // These need not be readable, but what was read of them is still on screen.
    let shows_old_extras =
        model.sip_clusters.is_left_over() || model.machines.is_left_over() || model.hardware.is_left_over();
    match model.answered_at {
        None if model.silence.is_none() => (Tone::Quiet, "connecting".into()),
        None => (Tone::Bad, "✗ disconnected".into()),
        Some(at) if !model.is_connected() => {
            (Tone::Bad, format!("✗ disconnected {}", age(model.now.duration_since(at))))
        }
        _ if feeds.iter().any(|feed| matches!(feed, Freshness::Failed(_))) || shows_old_extras => {
            (Tone::Warning, "! incomplete".into())
        }
        _ if feeds.contains(&&Freshness::Loading) || model.sip_clusters.freshness == Freshness::Loading => {
            (Tone::Quiet, "loading".into())
        }
        _ => (Tone::Good, "live".into()),
    }
}

pub fn footer(frame: &mut Frame, area: Rect, model: &Model, theme: &Theme) {
    let key_and_hint = |(key, hint): (&str, &str)| {
        [Span::styled(format!(" {key} "), theme.style(Tone::Heading)), Span::raw(format!("{hint} "))]
    };
    if let Some(typing) = model.typing.filter(|_| model.dialogs.is_empty()) {
        let (label, input, advice) = match typing {
            Typing::Filter => {
                (" /", &model.filter, "text, or a selector such as rack in (r1,r2),class!=gpu".to_owned())
            }
            Typing::Command => {
                let completions = command_line::completions(model);
                let words: Vec<&str> =
                    completions.iter().filter_map(|line| line.split_whitespace().next_back()).collect();
                (" :", &model.command_line.input, words.join("  "))
            }
        };
        let [typed, rest] =
            Layout::horizontal([Length(input.value().width().max(16) as u16 + 6), Fill(1)]).areas(area);
        frame.render_widget(Span::styled(printable(&advice), theme.style(Tone::Quiet)), rest);
        return super::dialogs::input(frame, typed, label, input, true);
    }
    let mut hints: Vec<_> = keymap::bindings(Where::now(model))
        .filter_map(|binding| Some((binding.label, hint(model, binding)?)))
        .collect();
    hints.dedup_by_key(|(key, _)| *key);
    // The last two are the ways out and to the help, which must always be in sight.
    let width =
        |hints: &[(&str, &str)]| hints.iter().map(|(key, hint)| key.len() + hint.len() + 3).sum::<usize>();
    while width(&hints) > usize::from(area.width) && hints.len() > 2 {
        hints.remove(hints.len() - 3);
    }
    frame.render_widget(hints.into_iter().flat_map(key_and_hint).collect::<Line>(), area);
}

/// `None` for a key that would do nothing here and now, or whose work is done.
fn hint(model: &Model, binding: &Binding) -> Option<&'static str> {
    let (_, command) = *binding
        .keys
        .first()
        .filter(|(_, command)| !binding.hint.is_empty() && refusal(model, *command).is_none())?;
    let is_built = model.cluster().is_some_and(|cluster| cluster.status.phase == ClusterPhase::Built);
    match (command, model.dialogs.last()) {
        (
            Command::Yes | Command::No | Command::Propose | Command::Emergency | Command::Offer(_),
            Some(Dialog::Page(page)),
        ) => page
            .proposal
            .as_ref()
            .filter(|_| page.is_armed && !model.place.read_only)?
            .meaning(command, model.now),
        (Command::Plan(Intent::Schedule | Intent::Bootstrap), _) if is_built => None,
        _ => Some(binding.hint),
    }
}
