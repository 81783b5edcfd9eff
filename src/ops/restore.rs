//! `quorate etcd restore` and `quorate etcd recover`: the two ways to start a new etcd.

use super::prelude::*;
use crate::model::backup::BackupName;

/// Start a new etcd from a backup. Everything written since is lost
#[derive(Args)]
pub struct Restore {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// A name from `quorate etcd backups` [default: the latest]
    backup: Option<BackupName>,
    /// Let this plan put more members in one failure domain than maxPerDomain allows
    #[arg(long)]
    relax_spread: bool,
    /// The other cluster that the backup came from. Its data replaces all of this cluster's
    #[arg(long, value_name = "NAME", value_parser = label, requires = "backup")]
    from_cluster: Option<String>,
    /// A member that is gone for good. It is fenced if its BMC allows
    #[arg(long, value_name = "HOST", value_parser = target_name, value_delimiter = ',')]
    abandon: Vec<String>,
    #[command(flatten)]
    approval: Approval,
}

impl Restore {
    pub fn options(&self) -> PlanOptions {
        PlanOptions {
            backup: self.backup.clone(),
            relax_spread: self.relax_spread,
            from_cluster: self.from_cluster.clone(),
            abandoned: self.abandon.iter().cloned().collect(),
            ..PlanOptions::default()
        }
    }
}

impl Op for Restore {
    async fn run(self, session: &Session) -> Result<Exit> {
        let operation = Operation::Change(Intent::Restore, self.options());
        workflow::on_cluster(session, &self.name, operation, self.approval).await
    }
}

/// Recover a cluster that has lost its quorum, from a member that still has its data
#[derive(Args)]
pub struct Recover {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// The member whose data to use [default: the one with the latest]
    #[arg(long, value_name = "HOST", value_parser = target_name)]
    from: Option<String>,
    /// A member that is gone for good. It is fenced if its BMC allows
    #[arg(long, value_name = "HOST", value_parser = target_name, value_delimiter = ',')]
    abandon: Vec<String>,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Recover {
    async fn run(self, session: &Session) -> Result<Exit> {
        let abandoned = self.abandon.into_iter().collect();
        let options = PlanOptions { survivor: self.from, abandoned, ..PlanOptions::default() };
        workflow::on_cluster(session, &self.name, Operation::Change(Intent::Recover, options), self.approval)
            .await
    }
}
