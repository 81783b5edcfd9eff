//! Everything that the CLI prints passes through here.
//!
//! Lines for people always lose their control characters, since a pipe may end in a terminal too. Data loses them
//! only on a terminal. A write that fails is no reason to abandon a plan, so it is noted, and decides the exit code.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write, stderr, stdin, stdout};
use std::os::fd::AsFd;
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use anyhow::Result;
use serde_json::Value;

use super::exit::Exit;
use crate::console::charset;
use crate::drivers::artifacts::describe_progress;
use crate::engine::Error;
use crate::model::plan::Plan;
use crate::model::text::{is_unprintable, printable};

/// The first write to standard output that failed.
static LOST: OnceLock<io::Error> = OnceLock::new();

/// A line of a result for people, on standard output.
pub fn say(text: impl AsRef<str>) {
    try_say(text.as_ref());
}

/// Says whether anyone is still listening. A reader that has seen enough, such as `head`, is no failure.
pub fn try_say(text: &str) -> bool {
    match write_out(&cleaned(text, stdout().is_terminal())) {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::BrokenPipe => false,
        Err(error) => {
            lose(error);
            false
        }
    }
}

/// A result for a file or a program, on standard output. A part of it is of no use.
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
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unprintable(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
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
    // What came after a gap would pass for the whole.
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

/// Reports fetching, without repeating itself.
pub fn progress() -> impl Fn(&str, Option<(u64, u64)>) + Sync {
    let last = Mutex::new(String::new());
    move |what, bytes| {
        let (line, mut last) =
            (describe_progress(what, bytes), last.lock().unwrap_or_else(PoisonError::into_inner));
        if *last != line {
            note(&line);
            *last = line;
        }
    }
}

pub fn is_interactive() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

/// Only "y" or "yes", typed after the question appeared, counts as yes.
pub async fn confirm(question: &str) -> Result<bool> {
    Ok(["y", "yes"].contains(&typed(&format!("{question} [y/N]")).await?.to_lowercase().as_str()))
}

pub async fn typed(prompt: &str) -> Result<String> {
    if LOST.get().is_some() {
        return Err(Error::Failed("there is nothing to ask about, as it could not be shown".into()).into());
    }
    rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush)?;
    let _ = write!(stderr(), "{prompt} ");
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next()).await?.transpose()?;
    Ok(answer.unwrap_or_default().trim().to_owned())
}

/// A plan that destroys data takes its cluster's name too: from `--confirm`, or typed if there was no `--yes`.
pub async fn confirm_loss(plan: &Plan, given: Option<&str>, yes: bool) -> Result<()> {
    let Some(name) = plan.confirmation() else { return Ok(()) };
    let given = match given {
        None if !yes && is_interactive() => {
            typed(&format!("This destroys data. Type {name} to go on:")).await?
        }
        given => given.unwrap_or_default().to_owned(),
    };
    if given == name {
        return Ok(());
    }
    Err(Error::Refused(format!("this plan destroys data, so nothing was changed. Pass --confirm {name}"))
        .into())
}

/// Gets the caller's approval from `--yes` or from the terminal. `advice` is for a script that has neither.
pub async fn ask(yes: bool, question: &str, advice: &str) -> Result<()> {
    let why = match (yes, is_interactive()) {
        (true, _) => return Ok(()),
        (_, true) if confirm(question).await? => return Ok(()),
        (_, true) => "not approved, so nothing was changed".to_owned(),
        (_, false) => format!("nothing was changed, as there is no terminal to ask on. {advice}"),
    };
    Err(Error::Refused(why).into())
}
