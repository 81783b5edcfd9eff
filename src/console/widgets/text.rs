//! Wrapped text, and fields to type into.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::Paragraph;
use tui_input::{Input, InputRequest};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::console::theme::Theme;
use crate::model::text::printable;
use crate::render::plan::{Lines, Tone};

pub const LONGEST_INPUT: usize = 1024;

pub fn paragraph(lines: &[(Tone, String)], theme: &Theme) -> Paragraph<'static> {
    let styled = lines.iter().map(|(tone, text)| Line::styled(text.clone(), theme.style(*tone)));
    Paragraph::new(Vec::from_iter(styled))
}

/// Breaks lines at spaces where it can, keeping their indent, and makes them printable.
pub fn wrap(lines: &[(Tone, String)], width: u16) -> Lines {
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
pub fn prefix(text: &str, width: usize) -> &str {
    let mut used = 0;
    let too_far = text.find(|character: char| {
        used += character.width().unwrap_or(0).max(1);
        used > width
    });
    &text[..too_far.unwrap_or(text.len())]
}

pub fn edit(input: &mut Input, edit: InputRequest) {
    if input.value().len() < LONGEST_INPUT || !matches!(edit, InputRequest::InsertChar(_)) {
        input.handle(edit);
    }
}

pub fn input(frame: &mut Frame, area: Rect, label: &str, input: &Input, focused: bool) {
    let cursor = if focused { label.width() + input.visual_cursor() } else { 0 };
    let scroll = cursor.saturating_sub(usize::from(area.width.saturating_sub(1)));
    let text = format!("{label}{}", input.value());
    frame.render_widget(Paragraph::new(printable(&text)).scroll((0, scroll as u16)), area);
    if focused {
        frame.set_cursor_position((area.x + (cursor - scroll) as u16, area.y));
    }
}
