//! Draws the cluster form, with the placement that it would give.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length, Percentage};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Span;

use super::dialogs::{centred, input, open};
use super::{paragraph, wrap};
use crate::console::form::Form;
use crate::console::model::Model;
use crate::console::preview::Preview;
use crate::model::text::{count, list};
use crate::render::plan::{Lines, Tone};
use crate::render::table::align;

const HEIGHT: usize = 20;
const LABEL: u16 = 17;

pub fn draw(frame: &mut Frame, body: Rect, form: &Form, model: &Model) {
    let theme = model.themes.current();
    let title = form
        .cluster
        .as_ref()
        .map_or(format!("New cluster in {}", model.namespace()), |id| format!("Edit {id}"));
    let inside = open(
        frame,
        centred(body, HEIGHT),
        &title,
        " nothing changes until its plan is approved ".into(),
        theme,
    );
    let [fields, preview] = Layout::horizontal([Percentage(46), Fill(1)]).spacing(2).areas(inside);
    let skipped = (form.focus + 1).saturating_sub(fields.height.into());
    for ((index, field), row) in form.fields.iter().enumerate().skip(skipped).zip(fields.rows()) {
        let ([label, value], focused) =
            (Layout::horizontal([Length(LABEL), Fill(1)]).areas(row), index == form.focus);
        let text = format!("{}{:<15}", if focused { '▸' } else { ' ' }, field.label);
        frame.render_widget(
            Span::styled(text, if focused { theme.selected() } else { theme.style(Tone::Quiet) }),
            label,
        );
        input(frame, value, "", &field.input, focused);
    }
    let lines = match (form.subject(model), &form.preview) {
        (Err(mistakes), _) => vec![(Tone::Bad, format!("✗ {mistakes}"))],
        (_, None) => vec![(Tone::Quiet, "Placing…".to_owned())],
        (_, Some(made)) => outcome(made, preview.height.into()),
    };
    frame.render_widget(paragraph(&wrap(&lines, preview.width), theme), preview);
}

fn outcome(preview: &Preview, height: usize) -> Lines {
    let mut lines: Lines =
        preview.blockers.iter().map(|blocker| (Tone::Bad, format!("✗ {blocker}"))).collect();
    if lines.is_empty() {
        lines.push((Tone::Good, format!("✓ {} placed", count(preview.placements.len(), "host"))));
        let fatal = list(preview.losses.iter().filter(|loss| !loss.quorum_survives).map(|loss| &loss.domain));
        lines.push(if fatal.is_empty() {
            (Tone::Good, "✓ any one domain may fail".into())
        } else {
            (Tone::Warning, format!("! quorum is lost with {fatal}"))
        });
    }
    let released = preview
        .releases
        .iter()
        .map(|release| [format!("- {}", release.host.name), String::new(), "released".to_owned()]);
    let placed = preview.placements.iter().map(|place| {
        [
            format!("{} {}", if place.held { '=' } else { '+' }, place.host.name),
            place.domain.clone(),
            place.rank(),
        ]
    });
    let (all, room) =
        (preview.releases.len() + preview.placements.len(), height.saturating_sub(lines.len() + 2));
    lines.push((Tone::Plain, String::new()));
    lines.extend(align(released.chain(placed).take(room)).into_iter().map(|line| (Tone::Plain, line)));
    lines.extend((all > room).then(|| (Tone::Quiet, format!("and {} more", all - room))));
    lines
}
