//! `quorate etcd move-leader`.

use super::prelude::*;
use crate::model::etcd::maintenance::EtcdTask;

/// Make another member the leader, for example before work on the leader's host
#[derive(Args)]
pub struct MoveLeader {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    #[command(flatten)]
    approval: Approval,
}

impl Op for MoveLeader {
    async fn run(self, session: &Session) -> Result<Exit> {
        workflow::on_cluster(session, &self.name, Operation::Etcd(EtcdTask::MoveLeader), self.approval).await
    }
}
