//! Dialogs that ask for one line of text.

use ratatui::layout::Rect;
use secrecy::SecretString;
use tui_input::{Input, InputRequest};

use crate::console::commands::{Request, Transfer, import_path};
use crate::console::data::Data;
use crate::console::keymap::{Command, Where};
use crate::console::message::Job;
use crate::console::view::{Canvas, Dialog, Response};
use crate::console::widgets::{frame, text};
use crate::engine::state::{check_passphrase, check_repeated};

#[derive(Default)]
pub struct ImportFile(Input);

impl Dialog for ImportFile {
    fn place(&self) -> Where {
        Where::Prompt
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, _: &Data) {
        frame::prompt(canvas, body, "Import hosts from CSV, YAML, JSON or k0sctl.yaml", "File: ", &self.0);
    }

    fn command(&mut self, _: Command, _: &mut Data) -> Option<Response> {
        Some(Response::Submit(Job::Import(import_path(self.0.value()))))
    }

    fn edit(&mut self, edit: InputRequest, _: bool, _: &mut Data) {
        text::edit(&mut self.0, edit);
    }
}

/// What is typed here is never drawn.
pub struct Passphrase {
    transfer: Transfer,
    first: Option<SecretString>,
    input: Input,
}

impl Passphrase {
    pub fn new(transfer: Transfer) -> Self {
        Self { transfer, first: None, input: Input::default() }
    }
}

impl Dialog for Passphrase {
    fn place(&self) -> Where {
        Where::Prompt
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, _: &Data) {
        let title = match &self.transfer {
            Transfer::Export { file, .. } => format!("Export the state to {}", file.display()),
            Transfer::Import { file, .. } => format!("Import the state in {}", file.display()),
        };
        let label = if self.first.is_some() { "Once more: " } else { "Passphrase: " };
        let masked =
            Input::new("*".repeat(self.input.value().chars().count())).with_cursor(self.input.cursor());
        frame::prompt(canvas, body, &title, label, &masked);
    }

    fn command(&mut self, _: Command, data: &mut Data) -> Option<Response> {
        data.notice.clear();
        // The field is replaced rather than emptied, since it remembers what was cut from it.
        let typed = SecretString::from(std::mem::take(&mut self.input).value());
        if matches!(self.transfer, Transfer::Export { .. }) {
            let first = self.first.take();
            let checked = first
                .as_ref()
                .map_or_else(|| check_passphrase(&typed), |first| check_repeated(first, &typed));
            if let Err(error) = checked {
                return data.warn(error.to_string());
            }
            if first.is_none() {
                self.first = Some(typed);
                return None;
            }
        }
        Some(Response::Submit(Job::Typed(Box::new(Request::Transfer(self.transfer.clone(), Some(typed))))))
    }

    fn edit(&mut self, edit: InputRequest, _: bool, _: &mut Data) {
        text::edit(&mut self.input, edit);
    }
}
