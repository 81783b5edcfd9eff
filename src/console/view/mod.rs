//! Draws the model. Nothing here changes it.

mod bars;
mod dialogs;
mod form;
mod table;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Style;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Paragraph, Wrap};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use self::table::Table;
use super::model::Model;
use super::panes::Pane;
use super::theme::Theme;
use super::{charset, selection};
use crate::model::text::printable;
use crate::render::plan::{Lines, Tone};

/// Where things came to be, for the mouse and for scrolling.
#[derive(Default)]
pub struct Drawn {
    /// How far the page on screen can scroll, if one is on screen.
    pub extent: Option<usize>,
    pub tables: Vec<Placed>,
}

pub struct Placed {
    /// `None` for a dialog's.
    pub pane: Option<Pane>,
    pub area: Rect,
    /// The first row in view, and the line that it is on.
    pub top: usize,
    first_line: u16,
}

impl Placed {
    pub fn row_at(&self, line: u16) -> Option<usize> {
        Some(self.top + usize::from(line.checked_sub(self.first_line)?))
    }
}

const SMALLEST: (u16, u16) = (60, 16);
/// Room for the command to paste and the warning before it, on the narrowest screen.
const MOST_NOTICE_LINES: usize = 9;

/// The header, the panes, the notice and the footer. `None` if the terminal is too small for them.
fn regions(area: Rect, model: &Model) -> Option<[Rect; 4]> {
    let notice = Length(notice(model, area.width).len() as u16);
    (area.width >= SMALLEST.0 && area.height >= SMALLEST.1)
        .then(|| Layout::vertical([Length(1), Fill(1), notice, Length(1)]).areas(area))
}

/// Has no border, so that a command in it can be copied.
fn notice(model: &Model, width: u16) -> Lines {
    let mut lines = wrap(model.notice.as_slice(), width);
    lines.truncate(MOST_NOTICE_LINES);
    lines
}

pub fn draw(frame: &mut Frame, model: &Model) -> Drawn {
    let drawn = draw_regions(frame, model, model.themes.current());
    for cell in frame.buffer_mut().content.iter_mut().filter(|cell| model.ascii && !cell.symbol().is_ascii())
    {
        cell.set_char(cell.symbol().chars().next().map_or(' ', charset::ascii));
    }
    drawn
}

fn draw_regions(frame: &mut Frame, model: &Model, theme: &Theme) -> Drawn {
    let (mut drawn, area) = (Drawn::default(), frame.area());
    frame.buffer_mut().set_style(area, theme.style(Tone::Plain));
    let Some([header, body, below, footer]) = regions(area, model) else {
        let text = format!("Quorate needs at least {}×{}. q quits.", SMALLEST.0, SMALLEST.1);
        frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), area);
        return drawn;
    };
    bars::header(frame, header, model, theme);
    let linked = selection::linked(model);
    for (pane, area) in layout(body, model) {
        let (listing, focused) = (pane.listing(model), pane == model.focus && model.dialogs.is_empty());
        let mut block = frame_block(focused, theme);
        if listing.stale {
            block = block.title(Line::styled(" ! STALE ", theme.style(Tone::Warning)));
        }
        let title = format!(" {} {} ", pane as usize + 1, printable(&listing.title).trim_end());
        let plain = Style::reset().patch(theme.style(Tone::Plain));
        let block =
            block.title(Line::styled(title, if focused { theme.style(Tone::Heading) } else { plain }));
        let is_linked = |index| pane != model.focus && selection::is_linked(&listing, index, &linked);
        let table = Table {
            listing: &listing,
            cursor: &model.cursors[pane as usize],
            focused,
            is_linked: &is_linked,
        };
        drawn.tables.push(Placed { pane: Some(pane), ..table.draw(frame, block.inner(area), theme) });
        frame.render_widget(block, area);
    }
    frame.render_widget(paragraph(&notice(model, below.width), theme), below);
    bars::footer(frame, footer, model, theme);
    if let Some(dialog) = model.dialogs.last() {
        dialogs::draw(frame, body, dialog, model, &mut drawn);
    }
    drawn
}

/// On a tall screen the lower panes need no more, so the rest goes to the hosts.
fn layout(body: Rect, model: &Model) -> Vec<(Pane, Rect)> {
    if model.zoomed {
        return vec![(model.focus, body)];
    }
    let [top, bottom] =
        Layout::vertical([Fill(1), Length((body.height / 2 - body.height / 20).min(18))]).areas(body);
    let [hosts, roles] = Layout::horizontal([Percentage(60), Fill(1)]).areas(top);
    let [etcd, tasks] = Layout::horizontal([Percentage(52), Fill(1)]).areas(bottom);
    Pane::ALL.into_iter().zip([hosts, roles, etcd, tasks]).collect()
}

/// Focus shows in the border's weight as well as its colour.
fn frame_block(focused: bool, theme: &Theme) -> Block<'static> {
    let (kind, style) = if focused {
        (BorderType::Thick, theme.style(Tone::Heading))
    } else {
        (BorderType::Rounded, theme.border())
    };
    Block::bordered().border_type(kind).border_style(style)
}

fn paragraph(lines: &[(Tone, String)], theme: &Theme) -> Paragraph<'static> {
    Paragraph::new(
        lines.iter().map(|(tone, text)| Line::styled(text.clone(), theme.style(*tone))).collect::<Vec<_>>(),
    )
}

/// Breaks lines at spaces where it can, keeping their indent, and makes them printable.
fn wrap(lines: &[(Tone, String)], width: u16) -> Lines {
    let width = usize::from(width).max(8);
    let mut wrapped = Vec::new();
    for (tone, text) in lines {
        for line in printable(text).split('\n') {
            let indent = " ".repeat((line.len() - line.trim_start_matches(' ').len() + 2).min(width / 2));
            let mut rest = line.trim_end().to_owned();
            while rest.width() > width {
                let fits = prefix(&rest, width).len();
                let cut = rest[..fits].rfind(' ').filter(|space| *space > indent.len()).unwrap_or(fits);
                wrapped.push((*tone, rest[..cut].to_owned()));
                rest = format!("{indent}{}", rest[cut..].trim_start());
            }
            wrapped.push((*tone, rest));
        }
    }
    wrapped
}

/// As much of `text` as fits in `width` cells.
fn prefix(text: &str, width: usize) -> &str {
    let mut used = 0;
    let too_far = text.find(|character: char| {
        used += character.width().unwrap_or(0).max(1);
        used > width
    });
    &text[..too_far.unwrap_or(text.len())]
}
