//! The diagnostic log: standard error under `--verbose`, and a file for the console.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use super::output::note;
use crate::drivers::files;
use crate::drivers::home::Home;
use crate::model::text::printable;
use crate::parse::redact;

/// At this size the file replaces the one older file that is kept.
const LARGEST: u64 = 4 << 20;

pub fn to_stderr() {
    start(|line| note(line));
}

pub fn to_file(home: &Home) {
    let path = home.data.join("console.log");
    // A log that cannot be written is no reason to stop, and there is nowhere to report it.
    let _ = files::make_dir(&home.data);
    start(move |line| drop(append(&path, line)));
}

/// The file is opened for each line, so that several consoles can share it.
fn append(path: &Path, line: &str) -> io::Result<()> {
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(format!("{}\n", printable(line)).as_bytes())?;
    if file.metadata()?.len() >= LARGEST {
        fs::rename(path, path.with_extension("log.1"))?;
    }
    Ok(())
}

/// Only Quorate's own events are kept, because libraries log headers and bodies.
fn start(write: impl Fn(&str) + Clone + Send + Sync + 'static) {
    let format = tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_target(false);
    let subscriber = format.with_writer(move || Redacted(write.clone())).finish();
    let own = Targets::new().with_target("quorate", Level::DEBUG);
    let _ = tracing::subscriber::set_global_default(subscriber.with(own));
}

/// It gets each event in one write.
struct Redacted<F>(F);

impl<F: Fn(&str)> Write for Redacted<F> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        (self.0)(redact::text(&String::from_utf8_lossy(event)).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_log_is_private_and_keeps_one_older_file() {
        let folder = tempfile::tempdir().unwrap();
        for _ in 0..21 {
            append(&folder.path().join("console.log"), &"x".repeat(LARGEST as usize / 8)).unwrap();
        }
        let entries = files::entries(folder.path()).unwrap();
        let files = Vec::from_iter(entries.iter().map(|file| file.metadata().unwrap()));
        assert_eq!(files.len(), 2);
        assert!(files.iter().all(|file| file.len() < LARGEST + 100));
        assert!(files.iter().all(|file| file.permissions().mode() & 0o777 == 0o600));
    }
}
