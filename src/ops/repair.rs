//! `quorate etcd repair`.

use super::prelude::*;
use crate::model::etcd::maintenance::EtcdTask;

/// Clear a NOSPACE alarm: compact, defragment, disarm, and test a write
#[derive(Args)]
pub struct Repair {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Repair {
    async fn run(self, session: &Session) -> Result<Exit> {
        workflow::on_cluster(session, &self.name, Operation::Etcd(EtcdTask::ClearNoSpace), self.approval)
            .await
    }
}
