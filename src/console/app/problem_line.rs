//! The line under the panes: the shown cluster's worst problem, with the keys that deal with it.

use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::{App, actions};
use crate::console::keymap::Command;
use crate::console::theme::Theme;
use crate::console::widgets::text::{prefix, wrap};
use crate::model::remedy::Next;
use crate::planner::doctor::verdict::Problem;
use crate::render::findings::mark;
use crate::render::plan::Tone;

const MOST_LINES: usize = 2;

/// First the key that says why, and then the one that plans the remedy.
fn keys(app: &App, problem: &Problem) -> Vec<(&'static str, &'static str)> {
    let data = &app.data;
    let works = |command| actions::is_offered(app, command) && actions::refusal(app, command).is_none();
    let selected = app.panes.host_under_cursor(data).and_then(|id| data.hosts.items.get(&id));
    let is_selected = selected
        .is_some_and(|host| data.holds(host) && problem.host.as_ref() == Some(&host.id.name))
        && data.choices.marked.is_empty();
    let mut keys = vec![match &problem.host {
        None => ("3", "problems"),
        Some(_) if !is_selected => ("!", "select"),
        Some(_) if problem.service.is_some() && works(Command::Logs) => ("l", "logs"),
        Some(_) => ("enter", "details"),
    }];
    let is_busy = data.followed_plan().is_some_and(|plan| data.phase(plan).is_unfinished());
    let remedy = match &problem.remedy.next {
        _ if is_busy || !data.may_propose() => None,
        Some(Next::Apply) => Some(("p", "repair")),
        Some(Next::Replace(_)) => (is_selected && works(Command::Replace)).then_some(("r", "replace")),
        Some(Next::Recover) => Some((":recover", "")),
        Some(Next::ClearNoSpace) => Some((":repair", "")),
        Some(Next::Renew) => Some((":renew", "")),
        Some(Next::Destroy) => Some((":destroy", "")),
        Some(Next::Startup) => Some((":startup", "")),
        Some(Next::Doctor) => Some((":doctor", "")),
        None => None,
    };
    keys.extend(remedy);
    keys
}

/// The keys are never cut. The problem makes way for them.
pub fn lines(app: &App, width: u16, theme: &Theme) -> Vec<Line<'static>> {
    let Some(problem) = app.data.worst_problem().filter(|_| app.fleet.is_none()) else { return Vec::new() };
    let key_and_hint =
        |(key, hint)| [Span::styled(format!("  {key} "), theme.style(Tone::Heading)), Span::raw(hint)];
    let keys = Vec::from_iter(keys(app, problem).into_iter().flat_map(key_and_hint));
    let room = usize::from(width).saturating_sub(keys.iter().map(Span::width).sum());

    let (tone, sign) = mark(problem.severity);
    let mut texts = Vec::from_iter(
        wrap(&[(tone, format!(" {sign} {}", problem.detail()))], width).into_iter().map(|(_, text)| text),
    );
    if texts.len() < MOST_LINES && texts.last().is_some_and(|last| last.width() > room) {
        texts.push(String::new());
    }
    let is_cut = texts.len() > MOST_LINES;
    texts.truncate(MOST_LINES);
    let mut last = texts.pop().unwrap_or_default();
    if is_cut || last.width() > room {
        last = format!("{}…", prefix(&last, room.saturating_sub(1)));
    }
    let line = |text| Line::from(Span::styled(text, theme.style(tone)));
    let mut last = line(last);
    last.extend(keys);
    texts.into_iter().map(line).chain([last]).collect()
}
