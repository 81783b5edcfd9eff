//! Asks before quitting while a plan runs in this console.

use ratatui::layout::Rect;

use crate::console::data::Data;
use crate::console::keymap::Where;
use crate::console::view::{Canvas, Dialog};
use crate::console::widgets::frame;
use crate::model::plan::record::{Lease, LeaseKind};
use crate::render::plan::Tone;

pub struct Quit;

impl Dialog for Quit {
    fn place(&self) -> Where {
        Where::Quitting
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, data: &Data) {
        let namespace = data.followed_plan().map_or(data.namespace(), |plan| &plan.id.namespace);
        let serving = data.leases.items.get(&(Lease::engine_of(namespace), LeaseKind::Serve));
        let then = match serving.and_then(|lease| lease.live_holder(data.now)) {
            Some(engine) => {
                format!("the engine on {engine} carries on from there. To stop it for real, stay and press P")
            }
            None => "nothing more happens until someone resumes it, with r or `quorate resume`".to_owned(),
        };
        let text = format!(
            "A plan is running in this console.\nQuitting interrupts it: what is done stays done, and {then}."
        );
        frame::text(canvas, body, "Quit?", &[(Tone::Plain, text)], 0);
    }
}
