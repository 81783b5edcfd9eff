//! `quorate replace`.

use anyhow::Result;
use clap::Args;

use super::args::{ApprovalArgs, WishArgs};
use super::change::change;
use super::exit::Exit;
use super::names::{label, target_name};
use super::session::Session;
use crate::engine::{Target, TargetKind};
use crate::model::plan::Intent;
use crate::model::plan::options::Wishes;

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
    wishes: WishArgs,
    #[command(flatten)]
    approval: ApprovalArgs,
}

pub async fn run(session: &Session, args: ReplaceArgs) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(&args.name).await?;
    let wishes = Wishes { replaced: args.old.into_iter().collect(), with: args.with, ..args.wishes.into() };
    let target = Target { wishes, ..Target::named(id, TargetKind::Cluster) };
    change(session, engine, target, Intent::Replace, args.approval).await
}
