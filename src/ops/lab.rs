//! `quorate lab`. With no further command it opens the console, which is the CLI's job.

use super::prelude::*;
use crate::model::text::shell_word;

/// How to stop the lab, with the program as it was called: under `cargo run` it is not on PATH.
pub fn ways_to_stop() -> String {
    let program =
        shell_word(&std::env::args_os().next().unwrap_or_else(|| "quorate".into()).to_string_lossy());
    format!(
        "  Stop it and keep its data:  {program} lab stop\n  Stop it and delete it:      {program} lab down"
    )
}

fn report(session: &Session, document: Value, message: &str) -> Result<Exit> {
    session.print(Text::Announcement, message);
    session.json(document);
    Ok(Exit::Done)
}

/// Start the lab, without the console
#[derive(Args)]
pub struct Up;

impl Op for Up {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.lab().up(&session.sources(), &session.progress()).await?;
        let document =
            json!({"lab": "running", "kubeconfig": session.lab().kubeconfig().display().to_string()});
        report(session, document, &format!("The lab is still running.\n{}", ways_to_stop()))
    }
}

/// Stop the lab and keep its data
#[derive(Args)]
pub struct Stop;

impl Op for Stop {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.lab().stop().await?;
        let message = "The lab is stopped. `quorate lab up` starts it again, with its data.";
        report(session, json!({"lab": "stopped"}), message)
    }
}

/// Stop the lab and delete its data
#[derive(Args)]
pub struct Down;

impl Op for Down {
    async fn run(self, session: &Session) -> Result<Exit> {
        let message =
            if session.lab().down().await? { "The lab is stopped and deleted." } else { "There is no lab." };
        report(session, json!({"lab": "absent"}), message)
    }
}

/// Print the path of the kubeconfig for the lab's management API
#[derive(Args)]
pub struct Kubeconfig;

impl Op for Kubeconfig {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.lab().require()?;
        let path = session.lab().kubeconfig().display().to_string();
        session.json(json!({"kubeconfig": path}));
        session.data(path);
        Ok(Exit::Done)
    }
}

/// Kill a host's processes and make it unreachable
#[derive(Args)]
pub struct Fail {
    host: String,
}

impl Op for Fail {
    fn writing(&self) -> Option<&'static str> {
        Some("switching the lab's host")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let host = self.host;
        session.lab().set_failed(&host, true).await?;
        let remedy = if session.is_console() { "R".into() } else { format!("`quorate lab recover {host}`") };
        let message = format!("{host} is down. {remedy} brings it back.");
        report(session, json!({"host": host, "failed": true}), &message)
    }
}

/// Bring a failed host back, with its data
#[derive(Args)]
pub struct Recover {
    host: String,
}

impl Op for Recover {
    fn writing(&self) -> Option<&'static str> {
        Some("switching the lab's host")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        session.lab().set_failed(&self.host, false).await?;
        let message = format!("{} is back, and its services are starting.", self.host);
        report(session, json!({"host": self.host, "failed": false}), &message)
    }
}
