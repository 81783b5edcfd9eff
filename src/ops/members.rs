//! `quorate etcd`.

use anyhow::Result;
use clap::{Args, Subcommand};
use jiff::Timestamp;
use serde_json::json;

use super::args::ApprovalArgs;
use super::backups::{ListArgs, TakeArgs};
use super::change::change;
use super::exit::Exit;
use super::names::label;
use super::output::{self, note, say};
use super::outside::{EndpointArgs, SearchArgs};
use super::restore::{RecoverArgs, RestoreArgs};
use super::session::Session;
use crate::engine::{Error, };
use crate::model::plan::Intent;
use crate::render::etcd;

#[derive(Subcommand)]
pub enum EtcdCommand {
    /// Set what etcd says of its members against what was decided and what the volumes say
    Members {
        #[arg(value_parser = label, conflicts_with_all = ["endpoints", "ssh"])]
        name: Option<String>,
        #[command(flatten)]
        endpoints: EndpointArgs,
    },
    /// Back up a cluster's etcd and its keys
    Backup(TakeArgs),
    /// List backups, verify them, or print the cluster that one holds
    Backups(ListArgs),
    /// Find etcd clusters and their members from volumes alone
    Discover {
        /// A cluster that Quorate founded
        #[arg(value_parser = label, conflicts_with = "cluster")]
        name: Option<String>,
        #[command(flatten)]
        search: SearchArgs,
    },
    /// Start etcd anew from a backup; all that was written since is lost
    Restore(RestoreArgs),
    /// Get a cluster that has lost its quorum going again, from a member that still has its data
    Recover(RecoverArgs),
    /// Give unused space back, one member at a time and the leader last
    #[command(visible_alias = "defragment")]
    Defrag(EtcdMaintenanceArgs),
    /// End a NOSPACE alarm: compact, defragment, disarm, and test a write
    Repair(EtcdMaintenanceArgs),
}

#[derive(Args)]
pub struct EtcdMaintenanceArgs {
    #[arg(value_parser = label)]
    pub name: String,
    #[command(flatten)]
    pub approval: ApprovalArgs,
}

pub async fn members(session: &Session, name: Option<&str>, args: EndpointArgs) -> Result<Exit> {
    let args = if name.is_some() { args } else { args.or_from_environment() };
    let (report, advice) = match (args.open(&session.ssh).await?, name) {
        (Some(mut endpoints), _) => (endpoints.probe().await, "Check --endpoints and the certificates"),
        (_, Some(name)) => {
            let (engine, id) = session.cluster(name).await?;
            let cluster = engine.cluster(&id).await?;
            let unbuilt =
                || Error::Refused(format!("{name} is not built yet. Run `quorate bootstrap {name}`"));
            let (mut health, now) = (engine.health(&cluster).await?.ok_or_else(unbuilt)?, Timestamp::now());
            for found in &mut health.etcd.disagreements {
                found.remedy = engine.advice(&id, &found.remedy);
            }
            match health.provenance(now) {
                Some(source) if !health.is_current(now) => return Err(Error::Failed(format!(
                    "the members are unknown: they were last {source}. Ask an operator to start `quorate run`"
                ))
                .into()),
                source => source.iter().for_each(|source| note(format!("This was {source}."))),
            }
            (health.etcd, "These are the members as recorded; check their hosts")
        }
        _ => return Err(Error::BadInput("name a cluster, or give --endpoints or --ssh".into()).into()),
    };
    if session.json() {
        output::json(&json!(report))
    } else {
        etcd::members(&report).iter().for_each(say)
    }
    if !report.members.iter().any(|member| member.reachable == Some(true)) {
        return Err(Error::Failed(format!("no member answers. {advice}")).into());
    }
    Ok(Exit::Done)
}

pub async fn discover(session: &Session, name: Option<&str>, args: &SearchArgs) -> Result<Exit> {
    let discovery = match (args.open().await?, name) {
        (Some(search), _) => search.run().await?,
        (_, Some(name)) => {
            let (engine, id) = session.cluster(name).await?;
            engine.discover(&engine.cluster(&id).await?).await?
        }
        _ => {
            return Err(Error::BadInput(
                "name a cluster, or give --cluster with --volumes or --gce-project".into(),
            )
            .into());
        }
    };
    if session.json() {
        output::json(&json!(discovery))
    } else {
        etcd::discovered(&discovery).iter().for_each(say)
    }
    discovery.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    if discovery.incomplete {
        return Err(Error::Failed(
            "the result is incomplete, so there may be more members than these".into(),
        )
        .into());
    }
    Ok(Exit::Done)
}

pub async fn etcd_maintenance(session: &Session, intent: Intent, args: EtcdMaintenanceArgs) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(&args.name).await?;
    change(session, engine, Target::named(id, TargetKind::Cluster), intent, args.approval).await
}
