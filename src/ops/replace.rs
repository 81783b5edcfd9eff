//! `quorate replace`.

use super::prelude::*;

/// Replace a host with a standby or a free host, keeping quorum
#[derive(Args)]
pub struct Replace {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// The hosts to replace. Name all the members that are down
    #[arg(required = true, value_parser = target_name)]
    old: Vec<String>,
    /// A free host, a standby, a worker, or the old host itself to rebuild it [default: the best fit]
    #[arg(long, value_name = "NEW", value_parser = target_name)]
    with: Option<String>,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    approval: Approval,
}

impl Replace {
    pub fn options(&self) -> PlanOptions {
        let replaced = self.old.iter().cloned().collect();
        PlanOptions { replaced, with: self.with.clone(), ..self.overrides.clone().into() }
    }
}

impl Op for Replace {
    async fn run(self, session: &Session) -> Result<Exit> {
        let operation = Operation::Change(Intent::Replace, self.options());
        workflow::on_cluster(session, &self.name, operation, self.approval).await
    }
}
