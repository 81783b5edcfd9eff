//! `quorate power`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::json;

use super::args::ApprovalArgs;
use super::change;
use super::exit::Exit;
use super::names::host;
use super::output::{self, say};
use super::session::Session;
use crate::engine::Engine;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::ids::HostId;
use crate::model::plan::Intent;
use crate::render::power::status_line;

#[derive(Subcommand)]
pub enum PowerCommand {
    /// Say whether a host is on; exits with 1 if that is unknown
    Status {
        #[arg(value_parser = host)]
        host: String,
    },
    /// Power a host on
    On(SwitchArgs),
    /// Shut a host down. An etcd voter goes only if its cluster keeps its quorum
    Off(StopArgs),
    /// Shut a host down and power it on again, with the same check
    Reboot(StopArgs),
}

#[derive(Args)]
pub struct SwitchArgs {
    #[arg(value_parser = host)]
    host: String,
    #[command(flatten)]
    approval: ApprovalArgs,
}

#[derive(Args)]
pub struct StopArgs {
    #[command(flatten)]
    switch: SwitchArgs,
    /// Cut the power at once, without asking the OS to shut down
    #[arg(long)]
    hard: bool,
}

pub async fn run(session: &Session, command: PowerCommand) -> Result<Exit> {
    let (action, hard, args) = match command {
        PowerCommand::Status { host } => return status(session, &host).await,
        PowerCommand::On(switch) => (PowerAction::On, false, switch),
        PowerCommand::Off(StopArgs { switch, hard }) => (PowerAction::Off, hard, switch),
        PowerCommand::Reboot(StopArgs { switch, hard }) => (PowerAction::Reboot, hard, switch),
    };
    session.access().writable()?;
    let (engine, host) = locate(session, &args.host).await?;
    let target = engine.power_target(PowerRequest { host, action, hard }).await?;
    change::change(session, engine, target, Intent::Power(action), args.approval).await
}

async fn locate(session: &Session, name: &str) -> Result<(Engine, HostId)> {
    let engine = session.engine().await?;
    let id = match name.parse() {
        Ok(id) => id,
        Err(_) => HostId::new(session.namespace(&engine)?, name),
    };
    Ok((engine, id))
}

async fn status(session: &Session, name: &str) -> Result<Exit> {
    let (engine, id) = locate(session, name).await?;
    let (route, reading) = engine.power_status(&id).await?;
    if session.json() {
        output::json(
            &json!({"host": id, "power": reading.as_ref().ok(), "route": route, "error": reading.as_ref().err()}),
        );
    } else {
        say(status_line(&id, route.as_ref(), &reading));
    }
    Ok(if reading.is_ok() { Exit::Done } else { Exit::Failed })
}
