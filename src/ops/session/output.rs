//! How an operation reports. It gives its result both as text and as JSON, and only the one asked for is shown.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::Session;
use crate::drivers::artifacts::describe_progress;
use crate::drivers::files;
use crate::engine::state::new_file;
use crate::ops::frontend::{Event, Text};
use crate::render::plan::{Lines, Tone};

impl Session {
    pub fn is_json(&self) -> bool {
        self.global.is_json()
    }

    pub fn json(&self, document: Value) {
        if self.is_json() {
            self.frontend.report(Event::Document(&document));
        }
    }

    pub fn print(&self, kind: Text, text: impl AsRef<str>) {
        if !(self.is_json() && matches!(kind, Text::Result(_) | Text::Data)) {
            self.frontend.print(kind, text.as_ref());
        }
    }

    pub fn say(&self, line: impl AsRef<str>) {
        self.print(Text::Result(Tone::Plain), line);
    }

    pub fn say_all(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        for line in lines {
            self.say(line);
        }
    }

    pub fn show(&self, lines: Lines) {
        for (tone, line) in lines {
            self.print(Text::Result(tone), line);
        }
    }

    /// Says why a list is empty.
    pub fn say_none(&self, why: impl AsRef<str>) {
        if !self.is_json() {
            self.note(why);
        }
    }

    pub fn data(&self, text: impl AsRef<str>) {
        self.print(Text::Data, text);
    }

    pub fn done(&self, text: impl AsRef<str>) {
        self.print(Text::Done, text);
    }

    pub fn note(&self, text: impl AsRef<str>) {
        self.print(Text::Advice, text);
    }

    pub fn warn(&self, warnings: impl IntoIterator<Item = impl Display>) {
        for warning in warnings {
            self.print(Text::Warning, warning.to_string());
        }
    }

    pub fn progress(&self) -> impl Fn(&str, Option<(u64, u64)>) + Sync {
        let frontend = &self.frontend;
        move |what, bytes| frontend.print(Text::Progress, &describe_progress(what, bytes))
    }

    /// The new file for a kubeconfig, or `None` to print it. The console never puts a key on screen.
    pub fn kubeconfig_file(&self, given: Option<PathBuf>, name: &str) -> Result<Option<PathBuf>> {
        let file = given.or_else(|| self.is_console().then(|| format!("{name}.kubeconfig").into()));
        Ok(file.map(|file| new_file(&file, "A kubeconfig")).transpose()?)
    }

    pub async fn save_kubeconfig(&self, file: &Path, kubeconfig: SecretString) -> std::io::Result<()> {
        let path = file.to_owned();
        files::blocking(move || files::write_new(&path, kubeconfig.expose_secret().as_bytes())).await?;
        self.done(format!("The kubeconfig is in {}", file.display()));
        Ok(())
    }
}
