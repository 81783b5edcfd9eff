//! `quorate etcd backup`.

use super::prelude::*;
use crate::drivers::backup::Location;

/// Back up a cluster's etcd and its keys
#[derive(Args)]
pub struct Backup {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// A folder or s3://BUCKET/PREFIX, instead of --backups
    #[arg(long, value_name = "STORE")]
    to: Option<Location>,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Backup {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.require_planning()?;
        let (mut engine, id) = session.cluster(&self.name).await?;
        // A plan that is only queued is for another engine, which has a store of its own.
        if self.to.is_some() || self.approval.propose {
            engine.backup_settings.store = self.to;
        }
        let request = Request::new(Subject::Cluster(id), Operation::Backup(engine.backup_settings.request()));
        workflow::change(session, engine, request, self.approval).await
    }
}
