//! `quorate shutdown` and `quorate startup`.

use super::flags::names::when;
use super::prelude::*;
use crate::model::plan::maintenance::{MaintenanceRequest, When};

/// Back up a whole cluster, and stop it in order
///
/// The pods stop first, then the nodes and the control plane, and etcd last.
#[derive(Args)]
pub struct Shutdown {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// Whether to switch each host off. With auto, only if it has a BMC to switch it on again
    #[arg(long, value_name = "WHEN", default_value = "auto", value_parser = when())]
    power_off: When,
    /// Go on even if the backup fails
    #[arg(long)]
    waive_backup: bool,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Shutdown {
    async fn run(self, session: &Session) -> Result<Exit> {
        let request =
            MaintenanceRequest::Shutdown { power_off: self.power_off, waive_backup: self.waive_backup };
        workflow::on_cluster(session, &self.name, Operation::Maintenance(request), self.approval).await
    }
}

/// Start a cluster that was shut down, its control planes first
#[derive(Args)]
pub struct Startup {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Startup {
    async fn run(self, session: &Session) -> Result<Exit> {
        let operation = Operation::Maintenance(MaintenanceRequest::Startup);
        workflow::on_cluster(session, &self.name, operation, self.approval).await
    }
}
