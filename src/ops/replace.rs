//! `quorate replace`.

use anyhow::Result;
use clap::Args;

use super::args::{ApprovalArgs, OptionArgs};
use super::change::change;
use super::exit::Exit;
use super::names::{label, target_name};
use super::session::Session;
use crate::model::plan::Intent;
use crate::model::plan::options::PlanOptions;

#[derive(Args)]
pub struct ReplaceArgs {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// The host to replace. Name all the members that are down
    #[arg(required = true, value_parser = target_name)]
    old: Vec<String>,
    /// A free host, a standby, a worker, or the old host itself to rebuild it [default: the best fit]
    #[arg(long, value_name = "NEW", value_parser = target_name)]
    with: Option<String>,
    #[command(flatten)]
    options: OptionArgs,
    #[command(flatten)]
    approval: ApprovalArgs,
}

pub async fn run(session: &Session, args: ReplaceArgs) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(&args.name).await?;
    let options =
        PlanOptions { replaced: args.old.into_iter().collect(), with: args.with, ..args.options.into() };
    let target = Target { options, ..Target::named(id, TargetKind::Cluster) };
    change(session, engine, target, Intent::Replace, args.approval).await
}
