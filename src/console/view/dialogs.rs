//! Draws whatever lies over the panes.

use ratatui::Frame;
use ratatui::layout::Constraint::Length;
use ratatui::layout::{Margin, Rect};
use ratatui::text::Line;
use ratatui::widgets::{Clear, Paragraph};
use tui_input::Input;
use unicode_width::UnicodeWidthStr;

use super::table::Table;
use super::{Drawn, form, frame_block, paragraph, wrap};
use crate::console::dialog::{Dialog, Page, Question};
use crate::console::model::Model;
use crate::console::panes::plans;
use crate::console::theme::Theme;
use crate::model::plan::record::LeaseKind;
use crate::model::text::printable;
use crate::render::plan::{Lines, Tone};

const WIDEST: u16 = 130;

pub fn centred(body: Rect, lines: usize) -> Rect {
    let height = u16::try_from(lines + 2).unwrap_or(u16::MAX).min(body.height);
    body.centered(Length(body.width.min(WIDEST)), Length(height))
}

/// Clears and frames `area`, and gives the room inside.
pub fn open(frame: &mut Frame, area: Rect, title: &str, foot: String, theme: &Theme) -> Rect {
    let block = frame_block(true, theme)
        .style(theme.style(Tone::Plain))
        .title(format!(" {} ", printable(title)))
        .title_bottom(Line::from(foot).right_aligned());
    frame.render_widget(Clear, area);
    frame.render_widget(block, area);
    area.inner(Margin::new(2, 1))
}

pub fn draw(frame: &mut Frame, body: Rect, dialog: &Dialog, model: &Model, drawn: &mut Drawn) {
    let theme = model.themes.current();
    let mut message = |title: &str, text: String| {
        _ = page(frame, body, &Page::new(title, vec![(Tone::Plain, text)]), theme)
    };
    match dialog {
        Dialog::Waiting { note, .. } => message("Working", format!("{} {note}", model.spinner())),
        Dialog::Quit => message("Quit?", quitting(model)),
        Dialog::Page(shown) => drawn.extent = Some(page(frame, body, shown, theme)),
        Dialog::Form(shown) => form::draw(frame, body, shown, model),
        Dialog::Prompt(question, answer) => {
            let (title, label) = match question {
                Question::WhyReject(plan) => (format!("Reject {}", plan.name), "Reason: ".to_owned()),
                Question::ImportFile => {
                    ("Import hosts from CSV, YAML, JSON or k0sctl.yaml".to_owned(), "File: ".to_owned())
                }
                Question::Passphrase(asked) => asked.title_and_label(),
                Question::WhyEmergency => {
                    ("Approve alone; the history flags it".to_owned(), "Reason: ".to_owned())
                }
                Question::Confirm(name, _) => {
                    ("This destroys data".to_owned(), format!("Type {name} to go on: "))
                }
            };
            let inside = open(frame, centred(body, 1), &title, String::new(), theme);
            let masked = matches!(question, Question::Passphrase(_))
                .then(|| Input::new("*".repeat(answer.value().chars().count())).with_cursor(answer.cursor()));
            input(frame, inside, &label, masked.as_ref().unwrap_or(answer), true);
        }
        Dialog::Plans(which, cursor) => {
            let listing = plans::listing(model, *which);
            let inside = open(
                frame,
                centred(body, listing.rows + listing.preface.len() * 3 + 2),
                &listing.title,
                String::new(),
                theme,
            );
            drawn.tables.push(
                Table { listing: &listing, cursor, focused: true, is_linked: &|_| false }
                    .draw(frame, inside, theme),
            );
        }
    }
}

fn quitting(model: &Model) -> String {
    let namespace = model.followed_plan().map_or(model.namespace(), |plan| &plan.id.namespace);
    let mut serving = model
        .leases
        .items
        .values()
        .filter(|lease| lease.kind == LeaseKind::Serve && lease.queue.namespace == namespace);
    let then = match serving.find_map(|lease| lease.live_holder(model.now)) {
        Some(engine) => {
            format!("the engine on {engine} carries on from there. To stop it for real, stay and press P")
        }
        None => "nothing more happens until someone resumes it, with r or `quorate resume`".to_owned(),
    };
    format!(
        "A plan is running in this console.\nQuitting interrupts it: what is done stays done, and {then}."
    )
}

/// Gives how far it can scroll.
fn page(frame: &mut Frame, body: Rect, page: &Page, theme: &Theme) -> usize {
    let lines = wrap(&page.lines, body.width.min(WIDEST) - 4);
    let area = centred(body, lines.len());
    let extent = lines.len().saturating_sub(usize::from(area.height.saturating_sub(2)));
    let scroll = page.scroll.min(extent);
    let more = if scroll < extent { format!(" ▼ {} more ", extent - scroll) } else { String::new() };
    let inside = open(frame, area, &page.title, more, theme);
    let in_view: Lines = lines.into_iter().skip(scroll).take(usize::from(inside.height)).collect();
    frame.render_widget(paragraph(&in_view, theme), inside);
    extent
}

pub fn input(frame: &mut Frame, area: Rect, label: &str, input: &Input, focused: bool) {
    let cursor = if focused { label.width() + input.visual_cursor() } else { 0 };
    let scroll = cursor.saturating_sub(usize::from(area.width.saturating_sub(1)));
    frame.render_widget(
        Paragraph::new(printable(&format!("{label}{}", input.value()))).scroll((0, scroll as u16)),
        area,
    );
    if focused {
        frame.set_cursor_position((area.x + (cursor - scroll) as u16, area.y));
    }
}
