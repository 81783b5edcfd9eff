//! `quorate ssh-config`.

use super::prelude::*;

/// Print an ssh_config for a cluster's hosts
#[derive(Args)]
pub struct SshConfig {
    #[command(flatten)]
    target: Target,
}

impl Op for SshConfig {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, request) = session.request(&self.target, Intent::Schedule).await?;
        let config = engine.ssh_config(&session.frontend.prepare(request).await?).await?;
        session.json(config.json());
        session.data(config.text());
        session.warn(config.problems());
        Ok(Exit::of_check(config.problems().is_empty()))
    }
}
