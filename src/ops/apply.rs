//! `quorate schedule`, `bootstrap` and `apply`. Each does all that the one before it does.

use super::prelude::*;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    pub target: Target,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub approval: Approval,
}

impl Flags {
    pub async fn run(self, session: &Session, intent: Intent) -> Result<Exit> {
        session.require_planning()?;
        let (engine, request) =
            session.request(&self.target, Operation::Change(intent, self.overrides.into())).await?;
        workflow::change(session, engine, request, self.approval).await
    }
}

/// Claim hosts and give them roles
#[derive(Args)]
pub struct Schedule {
    #[command(flatten)]
    flags: Flags,
}

impl Op for Schedule {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.flags.run(session, Intent::Schedule).await
    }
}

/// Claim hosts if need be, then build the cluster
#[derive(Args)]
pub struct Bootstrap {
    #[command(flatten)]
    flags: Flags,
}

impl Op for Bootstrap {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.flags.run(session, Intent::Bootstrap).await
    }
}

/// Bring a cluster or a set of components to its spec
#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    flags: Flags,
}

impl Op for Apply {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.flags.run(session, Intent::Apply).await
    }
}
