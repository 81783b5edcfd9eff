//! `quorate etcd defrag`.

use super::prelude::*;
use crate::model::etcd::maintenance::EtcdTask;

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
