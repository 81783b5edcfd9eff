//! `quorate etcd restore` and `quorate etcd recover`.

use anyhow::Result;
use clap::Args;

use super::args::ApprovalArgs;
use super::change::change;
use super::exit::Exit;
use super::names::{label, target_name};
use super::session::Session;
use crate::model::backup::BackupName;
use crate::model::plan::Intent;
use crate::model::plan::options::PlanOptions;

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    common: Common,
    /// A name from `quorate etcd backups`; --backups says where to look [default: the latest]
    backup: Option<BackupName>,
    /// Let this plan put more members in one failure domain than maxPerDomain allows
    #[arg(long)]
    relax_spread: bool,
    /// The other cluster that the backup is of. All of this cluster's data is replaced with that one's
    #[arg(long, value_name = "NAME", value_parser = label, requires = "backup")]
    from_cluster: Option<String>,
}

#[derive(Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    common: Common,
    /// The member whose data to go on from [default: the one with the latest]
    #[arg(long, value_name = "HOST", value_parser = target_name)]
    from: Option<String>,
}

#[derive(Args)]
struct Common {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// A member that is gone for good. It is fenced where its BMC allows
    #[arg(long, value_name = "HOST", value_parser = target_name, value_delimiter = ',')]
    abandon: Vec<String>,
    #[command(flatten)]
    approval: ApprovalArgs,
}

pub async fn restore(
    session: &Session,
    RestoreArgs { common, backup, relax_spread, from_cluster }: RestoreArgs,
) -> Result<Exit> {
    run(
        session,
        Intent::Restore,
        common,
        PlanOptions { backup, relax_spread, from_cluster, ..PlanOptions::default() },
    )
    .await
}

pub async fn recover(session: &Session, RecoverArgs { common, from }: RecoverArgs) -> Result<Exit> {
    run(session, Intent::Recover, common, PlanOptions { survivor: from, ..PlanOptions::default() }).await
}

async fn run(session: &Session, intent: Intent, args: Common, options: PlanOptions) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(&args.name).await?;
    let options = PlanOptions { abandoned: args.abandon.into_iter().collect(), ..options };
    change(
        session,
        engine,
        Target { options, ..Target::named(id, TargetKind::Cluster) },
        intent,
        args.approval,
    )
    .await
}
