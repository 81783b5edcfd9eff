//! Stands in for an answer that is on its way. Closing it does not stop the work.

use ratatui::layout::Rect;

use crate::console::data::Data;
use crate::console::keymap::Where;
use crate::console::message::Ticket;
use crate::console::view::{Canvas, Dialog};
use crate::console::widgets::frame;
use crate::render::plan::Tone;

pub struct Waiting {
    pub ticket: Ticket,
    pub note: String,
}

impl Dialog for Waiting {
    fn place(&self) -> Where {
        Where::Waiting
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, data: &Data) {
        let line = (Tone::Plain, format!("{} {}", data.spinner(), self.note));
        frame::text(canvas, body, "Working", &[line], 0);
    }

    fn is_animated(&self) -> bool {
        true
    }
}
