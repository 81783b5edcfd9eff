//! `quorate init --embedded`, and `quorate embedded`.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, note, progress, say};
use super::session::Session;
use crate::drivers::kube::ApiChoice;
use crate::model::host::machine::API_PORT;

#[derive(Subcommand)]
pub enum EmbeddedCommand {
    /// Say whether it runs, where, and with which kubeconfig. This does not start it
    Status,
    /// Stop it and keep its data. The next command that needs it starts it again
    Stop,
}

pub fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, API_PORT)));
    match address {
        Ok(address)
            if address.ip().is_unspecified() || address.ip().is_multicast() || address.port() == 0 =>
        {
            Err(
                "give the one address and port that people will connect to, as it goes into their kubeconfigs",
            )
        }
        Ok(address) => Ok(address),
        Err(_) => Err("give an IP address of this machine, such as 192.0.2.10 or 192.0.2.10:7443"),
    }
}

pub async fn init(session: &Session, listen: Option<SocketAddr>) -> Result<Exit> {
    let embedded = session.only_embedded()?;
    embedded.init(listen, session.named_namespace(), &session.sources(), &progress()).await?;
    report(session).await?;
    if !matches!(session.api_choices().as_slice(), [ApiChoice::Embedded(_)]) {
        note("Where KUBECONFIG is set or there is a lab too, choose it with --context embedded.");
    }
    note("Add hosts with `quorate hosts import FILE`. Stop it with `quorate embedded stop`.");
    Ok(Exit::Done)
}

pub async fn run(session: &Session, command: EmbeddedCommand) -> Result<Exit> {
    let embedded = session.only_embedded()?;
    if matches!(command, EmbeddedCommand::Stop) {
        embedded.stop().await?;
    }
    report(session).await?;
    Ok(Exit::Done)
}

async fn report(session: &Session) -> Result<()> {
    let embedded = session.embedded();
    let (server, kubeconfig) =
        (format!("https://{}", embedded.endpoint()?.0), embedded.kubeconfig().display().to_string());
    let state = if embedded.is_running().await { "running" } else { "stopped" };
    let expires_at = embedded.certificate().map(|certificate| certificate.not_after);
    if session.json() {
        output::json(
            &json!({"embedded": state, "server": server, "kubeconfig": kubeconfig, "certificatesExpireAt": expires_at}),
        );
    } else {
        say(format!("The embedded API at {server} is {state}. Its admin's kubeconfig is {kubeconfig}"));
        expires_at.iter().for_each(|end| {
            say(format!("Its certificates last until {end:.0}, and are renewed half way there."))
        });
    }
    Ok(())
}
