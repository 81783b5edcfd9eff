//! `quorate lab`.

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::console;
use super::exit::Exit;
use super::output::{self, note, progress};
use super::session::Session;
use crate::model::text::shell_word;

#[derive(Subcommand)]
pub enum LabCommand {
    /// Start the lab, without the console
    Up,
    /// Stop the lab and keep its data
    Stop,
    /// Stop the lab and delete its data
    Down,
    /// Print the path of the kubeconfig of the lab's management API
    Kubeconfig,
    /// Kill a host's processes and make it unreachable
    Fail { host: String },
    /// Bring a failed host back, with its data
    Recover { host: String },
}

/// How to stop the lab, with the program as it was called: under `cargo run` it is not on PATH.
pub fn ways_to_stop() -> String {
    let program =
        shell_word(&std::env::args_os().next().unwrap_or_else(|| "quorate".into()).to_string_lossy());
    format!(
        "  Stop it and keep its data:  {program} lab stop\n  Stop it and delete it:      {program} lab down"
    )
}

pub async fn run(session: &Session, command: Option<LabCommand>, theme: Option<String>) -> Result<Exit> {
    let lab = session.lab();
    let Some(command) = command else {
        console::require_terminal("`quorate lab up` starts the lab without it")?;
        return console::open_lab(session, console::start(session, theme)?).await;
    };
    let kubeconfig = lab.kubeconfig().display().to_string();
    let (result, message) = match command {
        LabCommand::Up => {
            lab.up(&session.sources(), &progress()).await?;
            (
                json!({"lab": "running", "kubeconfig": kubeconfig}),
                format!("The lab is still running.\n{}", ways_to_stop()),
            )
        }
        LabCommand::Stop => {
            lab.stop().await?;
            (
                json!({"lab": "stopped"}),
                "The lab is stopped. `quorate lab up` starts it again, with its data.".into(),
            )
        }
        LabCommand::Down => {
            let message =
                if lab.down().await? { "The lab is stopped and deleted." } else { "There is no lab." };
            (json!({"lab": "absent"}), message.into())
        }
        LabCommand::Kubeconfig => {
            lab.require()?;
            if session.json() {
                output::json(&json!({"kubeconfig": kubeconfig}))
            } else {
                output::data(kubeconfig)
            }
            return Ok(Exit::Done);
        }
        LabCommand::Fail { host } => {
            lab.set_failed(&host, true).await?;
            (
                json!({"host": host, "failed": true}),
                format!("{host} is down. `quorate lab recover {host}` brings it back."),
            )
        }
        LabCommand::Recover { host } => {
            lab.set_failed(&host, false).await?;
            (
                json!({"host": host, "failed": false}),
                format!("{host} is back, and its services are starting."),
            )
        }
    };
    note(message);
    if session.json() {
        output::json(&result);
    }
    Ok(Exit::Done)
}
