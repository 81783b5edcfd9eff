//! Everything that the CLI prints passes through here.
//!
//! Lines for people always lose their control characters, since a pipe may end in a terminal too. Data loses them
//! only on a terminal. A write that fails is no reason to abandon a plan, so it is noted, and decides the exit code.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write, stderr, stdout};
use std::os::fd::AsFd;
use std::sync::{LazyLock, OnceLock};

use serde_json::Value;

use crate::console::charset;
use crate::model::text::{is_unprintable, printable};
use crate::ops::Exit;

/// The first write to standard output that failed.
static LOST: OnceLock<io::Error> = OnceLock::new();

/// Writes a line for people to standard output, and says whether anyone is still reading.
/// A reader that has seen enough, such as `head`, is no failure.
pub fn say(text: &str) -> bool {
    match write_out(&cleaned(text, stdout().is_terminal())) {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::BrokenPipe => false,
        Err(error) => {
            lose(error);
            false
        }
    }
}

/// A result for a file or a program, on standard output. If it is cut short, the command fails.
pub fn data(text: impl AsRef<str>) {
    let text = text.as_ref();
    let text = text.strip_suffix('\n').unwrap_or(text);
    let whole = if stdout().is_terminal() { cleaned(text, true) } else { format!("{text}\n") };
    write_out(&whole).unwrap_or_else(lose);
}

pub fn json(value: &Value) {
    data(escaped(&format!("{value:#}")));
}

/// The same JSON value, with an escape for each character that a terminal would act on.
pub fn escaped(json: &str) -> String {
    let escape = |c| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.to_string() };
    json.chars().map(escape).collect()
}

/// Progress or advice, on standard error.
pub fn note(text: impl AsRef<str>) {
    let _ = stderr().write_all(cleaned(text.as_ref(), stderr().is_terminal()).as_bytes());
}

fn cleaned(text: &str, is_for_a_terminal: bool) -> String {
    let line = format!("{}\n", printable(text));
    if is_for_a_terminal && !charset::is_utf8() { line.chars().map(charset::ascii).collect() } else { line }
}

fn write_out(text: &str) -> io::Result<()> {
    // The standard library's own handle reports success for a descriptor that is not open for writing.
    static OUT: LazyLock<io::Result<File>> =
        LazyLock::new(|| stdout().as_fd().try_clone_to_owned().map(File::from));
    // Write nothing after a failed write, or output with a gap in it could look complete.
    if let Some(error) = LOST.get() {
        return Err(error.kind().into());
    }
    OUT.as_ref().map_err(io::Error::kind)?.write_all(text.as_bytes())
}

pub fn lose(error: io::Error) {
    let _ = LOST.set(error);
}

/// A command's own exit code holds only if its result was written.
pub fn conclude(exit: Exit) -> Exit {
    let Some(error) = LOST.get() else { return exit };
    if error.kind() != ErrorKind::BrokenPipe {
        note(format!("error: standard output is incomplete: {error}. Send it somewhere that can take it"));
    }
    Exit::Failed
}

pub fn is_lost() -> bool {
    LOST.get().is_some()
}
