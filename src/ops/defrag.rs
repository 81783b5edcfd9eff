//! `quorate etcd defrag`.

use anyhow::Result;
use clap::Args;

use super::flags::Approval;
use super::flags::names::label;
use super::{Exit, Op, Session, workflow};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::plan::Operation;

/// Free unused space, one member at a time and the leader last
#[derive(Args)]
#[command(visible_alias = "defragment")]
pub struct Defrag {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Defrag {
    async fn run(self, session: &Session) -> Result<Exit> {
        workflow::on_cluster(session, &self.name, Operation::Etcd(EtcdTask::Defragment), self.approval).await
    }
}
