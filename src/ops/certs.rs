//! `quorate certs`.

use anyhow::Result;
use clap::{Args, Subcommand};

use super::args::ApprovalArgs;
use super::change::change;
use super::exit::Exit;
use super::names::label;
use super::output::{self, note, say};
use super::session::Session;
use crate::engine::requests::RenewalRequest;
use crate::model::certificates::State;
use crate::model::plan::Intent;
use crate::render::certificates;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct CertsArgs {
    #[command(subcommand)]
    command: Option<CertsCommand>,
    /// The cluster
    #[arg(value_parser = label, required = true)]
    name: Option<String>,
}

#[derive(Subcommand)]
enum CertsCommand {
    /// Issue every host's certificates anew, one restart at a time; it also works once they have expired
    Renew {
        #[arg(value_parser = label)]
        name: String,
        #[command(flatten)]
        request: RenewalRequest,
        #[command(flatten)]
        approval: ApprovalArgs,
    },
}

pub async fn run(session: &Session, args: CertsArgs) -> Result<Exit> {
    let Some(CertsCommand::Renew { name, request, approval }) = args.command else {
        return show(session, &args.name.unwrap_or_default()).await;
    };
    session.access().writable()?;
    let (engine, id) = session.cluster(&name).await?;
    let mut target = Target::named(id, TargetKind::Cluster);
    target.options.valid_for = request.valid_for;
    change(session, engine, target, Intent::Renew, approval).await
}

async fn show(session: &Session, name: &str) -> Result<Exit> {
    let (engine, id) = session.cluster(name).await?;
    let cert_report = engine.certificates(&engine.cluster(&id).await?).await?;
    if session.json() {
        output::json(&certificates::json(&cert_report));
    } else {
        certificates::lines(&cert_report).iter().for_each(|(_, line)| say(line));
    }
    let mut leaves = cert_report.certs.iter().filter(|seen| seen.host.is_some());
    if leaves.any(|seen| ![State::Valid, State::NotServed].contains(&seen.state(cert_report.taken_at))) {
        note(format!("\nNext: quorate certs renew {name} -n {}", id.namespace));
    }
    Ok(if cert_report.is_healthy() { Exit::Done } else { Exit::Failed })
}
