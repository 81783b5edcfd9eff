//! Dialogs that ask for one line of text.

use ratatui::layout::Rect;
use secrecy::SecretString;
use tokio::sync::oneshot;
use tui_input::{Input, InputRequest};

use crate::console::data::Data;
use crate::console::keymap::{Command, Where};
use crate::console::message::{Job, Ticket};
use crate::console::view::{Canvas, Dialog, Response};
use crate::console::widgets::{frame, text};
use crate::engine::state::{check_passphrase, check_repeated};

#[derive(Default)]
pub struct ImportFile(Input);

/// In the working folder, `-` is a file and not the keyboard.
pub fn import(typed: &str) -> Job {
    let path = std::path::Path::new(".").join(typed.trim());
    Job::Command(vec!["hosts".into(), "import".into(), path.display().to_string()])
}

impl Dialog for ImportFile {
    fn place(&self) -> Where {
        Where::Prompt
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, _: &Data) {
        frame::prompt(canvas, body, "Import hosts from CSV, YAML, JSON or k0sctl.yaml", "File: ", &self.0);
    }

    fn command(&mut self, _: Command, _: &mut Data) -> Option<Response> {
        Some(Response::Submit(import(self.0.value())))
    }

    fn edit(&mut self, edit: InputRequest, _: bool, _: &mut Data) {
        text::edit(&mut self.0, edit);
    }
}

/// What is typed here is never drawn.
pub struct Passphrase {
    ticket: Ticket,
    title: String,
    is_new: bool,
    reply: Option<oneshot::Sender<SecretString>>,
    first: Option<SecretString>,
    input: Input,
}

impl Passphrase {
    pub fn new(ticket: Ticket, title: String, is_new: bool, reply: oneshot::Sender<SecretString>) -> Self {
        Self { ticket, title, is_new, reply: Some(reply), first: None, input: Input::default() }
    }
}

impl Dialog for Passphrase {
    fn place(&self) -> Where {
        Where::Prompt
    }

    fn draw(&mut self, canvas: &mut Canvas, body: Rect, _: &Data) {
        let label = if self.first.is_some() { "Once more: " } else { "Passphrase: " };
        let masked =
            Input::new("*".repeat(self.input.value().chars().count())).with_cursor(self.input.cursor());
        frame::prompt(canvas, body, &self.title, label, &masked);
    }

    fn command(&mut self, _: Command, data: &mut Data) -> Option<Response> {
        data.notice.clear();
        // The field is replaced rather than emptied, since it remembers what was cut from it.
        let typed = SecretString::from(std::mem::take(&mut self.input).value());
        if self.is_new {
            let first = self.first.take();
            let checked = match &first {
                Some(first) => check_repeated(first, &typed),
                None => check_passphrase(&typed),
            };
            if let Err(error) = checked {
                return data.warn(error.to_string());
            }
            if first.is_none() {
                self.first = Some(typed);
                return None;
            }
        }
        let _ = self.reply.take()?.send(typed);
        Some(Response::Resume(self.ticket))
    }

    fn edit(&mut self, edit: InputRequest, _: bool, _: &mut Data) {
        text::edit(&mut self.input, edit);
    }
}
