//! Questions on the terminal, and the rules for when flags may answer them instead.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Result, bail};
use rustix::termios::{LocalModes, OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcsetattr};
use secrecy::SecretString;

use super::output;
use crate::engine::Error;
use crate::engine::state::{check_passphrase, check_repeated};
use crate::model::ids::HostId;
use crate::model::plan::Plan;
use crate::model::text::list;
use crate::ops::frontend::{Ask, Consent};

pub fn is_interactive() -> bool {
    stdin().is_terminal() && stderr().is_terminal()
}

async fn read_line(prompt: &str) -> Result<String> {
    let _ = write!(stderr(), "{prompt} ");
    Ok(tokio::task::spawn_blocking(|| stdin().lines().next()).await?.transpose()?.unwrap_or_default())
}

/// Only what is typed after the prompt has appeared counts.
pub async fn typed(prompt: &str) -> Result<String> {
    if output::is_lost() {
        bail!(Error::Failed("there is nothing to ask about, as it could not be shown".into()));
    }
    tcflush(stdin(), QueueSelector::IFlush)?;
    Ok(read_line(prompt).await?.trim().to_owned())
}

pub async fn confirm(question: &str) -> Result<bool> {
    Ok(["y", "yes"].contains(&typed(&format!("{question} [y/N]")).await?.to_lowercase().as_str()))
}

/// Gets approval from the flags or the terminal. `advice` is for a script that has neither.
pub async fn approval(consent: &Consent, advice: &str) -> Result<()> {
    if consent.yes || matches!(consent.ask, Ask::OnlyAboutLoss | Ask::Never) {
        return Ok(());
    }
    if is_interactive() {
        if !confirm(consent.question).await? {
            bail!(Error::Refused("not approved, so nothing was changed".into()));
        }
    } else if consent.ask == Ask::Always {
        bail!(Error::Refused(format!("nothing was changed, as there is no terminal to ask on. {advice}")));
    }
    Ok(())
}

/// A plan that destroys data also needs its cluster's name: from `--confirm`, or typed if there was no `--yes`.
pub async fn confirm_loss(plan: &Plan, consent: &Consent) -> Result<()> {
    let Some(name) = plan.confirmation() else { return Ok(()) };
    if consent.ask == Ask::Never || consent.confirm.contains(&name) {
        return Ok(());
    }
    let may_ask = consent.confirm.is_empty() && !consent.yes && is_interactive();
    if may_ask && typed(&format!("This destroys data. Type {name} to go on:")).await? == name {
        return Ok(());
    }
    bail!(Error::Refused(format!("this plan destroys data, so nothing was changed. Pass --confirm {name}")))
}

/// Each host that an import would wipe must be named with `--confirm`, or its namespace must.
pub fn confirm_wipe(mut hosts: Vec<HostId>, consent: &Consent) -> Result<()> {
    hosts.retain(|id| !consent.confirm.contains(&id.namespace) && !consent.confirm.contains(&id.name));
    if hosts.is_empty() {
        return Ok(());
    }
    let flags = BTreeSet::from_iter(hosts.iter().map(|id| format!("--confirm {}", id.namespace)));
    let (names, flags) = (list(hosts.iter().map(|id| &id.name)), Vec::from_iter(flags).join(" "));
    bail!(Error::Refused(format!(
        "this destroys the data on {names}, so nothing was changed. Pass {flags} to accept that, or --running if they run an OS to keep"
    )))
}

pub async fn passphrase(is_new: bool) -> Result<SecretString> {
    let passphrase = hidden("Passphrase:").await?;
    if is_new {
        check_passphrase(&passphrase)?;
        check_repeated(&passphrase, &hidden("Once more:").await?)?;
    }
    Ok(passphrase)
}

/// Gives the terminal its echo back, also when the command is interrupted.
struct EchoGuard(Termios);

impl Drop for EchoGuard {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
        let _ = writeln!(stderr());
    }
}

async fn hidden(prompt: &str) -> Result<SecretString> {
    if !is_interactive() {
        let why = "there is no terminal to ask for the passphrase on. Use --passphrase-file, or set QUORATE_PASSPHRASE";
        bail!(Error::BadInput(why.into()));
    }
    let guard = EchoGuard(tcgetattr(stdin())?);
    let mut quiet = guard.0.clone();
    quiet.local_modes.remove(LocalModes::ECHO);
    tcsetattr(stdin(), OptionalActions::Flush, &quiet)?;
    Ok(read_line(prompt).await?.into())
}
