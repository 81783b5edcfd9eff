//! Gets the passphrase of backups or of a state export: from a file, the environment or the terminal, and never from a flag.

use std::env::{self, VarError};
use std::io::{Write, stderr, stdin};
use std::path::Path;

use anyhow::Result;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use secrecy::SecretString;

use super::output::is_interactive;
use crate::engine::Error;
use crate::engine::import::{read_input, shown};
use crate::engine::state::{check_passphrase, check_repeated};

const VARIABLE: &str = "QUORATE_PASSPHRASE";
const BACKUP_VARIABLE: &str = "QUORATE_BACKUP_PASSPHRASE";

/// It is never asked for, since backups are also taken with nobody there.
pub async fn of_backups(file: Option<&Path>) -> Result<Option<SecretString>> {
    let passphrase = given(file, BACKUP_VARIABLE).await?;
    if let Some(Err(why)) = passphrase.as_ref().map(check_passphrase) {
        return Err(bad(format!("{why} in --backup-passphrase-file or {BACKUP_VARIABLE}")));
    }
    Ok(passphrase)
}

pub async fn existing(file: Option<&Path>) -> Result<SecretString> {
    match given(file, VARIABLE).await? {
        Some(passphrase) => Ok(passphrase),
        None => prompt("Passphrase: ").await,
    }
}

/// One that is typed is asked for twice.
pub async fn new(file: Option<&Path>) -> Result<SecretString> {
    let (passphrase, typed) = match given(file, VARIABLE).await? {
        Some(passphrase) => (passphrase, false),
        None => (prompt("Passphrase: ").await?, true),
    };
    check_passphrase(&passphrase)?;
    if typed {
        check_repeated(&passphrase, &prompt("Once more: ").await?)?;
    }
    Ok(passphrase)
}

fn bad(why: String) -> anyhow::Error {
    Error::BadInput(why).into()
}

async fn given(file: Option<&Path>, variable: &str) -> Result<Option<SecretString>> {
    let Some(path) = file else {
        return match env::var(variable) {
            Err(VarError::NotUnicode(_)) => Err(bad(format!("{variable} is not UTF-8 text. Set it again"))),
            text => Ok(text.ok().filter(|text| !text.is_empty()).map(Into::into)),
        };
    };
    let text = read_input(path, 4096).await?.and_then(|bytes| String::from_utf8(bytes).ok());
    let line = text.as_deref().map(|text| text.trim_end_matches(['\r', '\n']));
    match line.filter(|line| !line.is_empty() && !line.contains('\n')) {
        Some(line) => Ok(Some(line.into())),
        None => Err(bad(format!("{} is not a passphrase. It should hold one line of text", shown(path)))),
    }
}

/// Gives the terminal its echo back, also when the command is interrupted.
struct EchoGuard(Termios);

impl Drop for EchoGuard {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
        let _ = writeln!(stderr());
    }
}

async fn prompt(question: &str) -> Result<SecretString> {
    if !is_interactive() {
        return Err(bad(format!(
            "there is no terminal to ask for the passphrase on. Use --passphrase-file, or set {VARIABLE}"
        )));
    }
    let hushed = EchoGuard(tcgetattr(stdin())?);
    let mut quiet = hushed.0.clone();
    quiet.local_modes.remove(LocalModes::ECHO);
    tcsetattr(stdin(), OptionalActions::Flush, &quiet)?;
    let _ = write!(stderr(), "{question}");
    let line = tokio::task::spawn_blocking(|| stdin().lines().next()).await?.transpose()?;
    Ok(line.unwrap_or_default().into())
}
