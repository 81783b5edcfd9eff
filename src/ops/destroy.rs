//! `quorate destroy`.

use super::apply::Flags;
use super::prelude::*;

/// Reset and release a cluster's hosts, and delete the cluster
///
/// The hosts' keys are deleted, and etcd's data is moved aside.
#[derive(Args)]
pub struct Destroy {
    /// A cluster, or components/NAME or karmada/NAME to uninstall that set
    #[arg(value_parser = cluster_or_set)]
    name: String,
    /// Also have Metal3 deprovision the hosts that it installed for Quorate. Their data is lost, but not overwritten
    #[arg(long)]
    deprovision: bool,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Destroy {
    async fn run(self, session: &Session) -> Result<Exit> {
        let intent = if self.deprovision { Intent::Deprovision } else { Intent::Destroy };
        let target = Target { name: Some(self.name), file: None };
        Flags { target, overrides: self.overrides, approval: self.approval }.run(session, intent).await
    }
}
