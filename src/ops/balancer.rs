//! `quorate balancer`.

use super::prelude::*;

/// Print an HAProxy config for your own load balancer
#[derive(Args)]
pub struct Balancer {
    #[command(flatten)]
    target: Target,
}

impl Op for Balancer {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, request) = session.request(&self.target, Intent::Schedule).await?;
        let config = engine.observer().balancer_config(&request).await?;
        session.json(json!({"haproxy": config}));
        session.data(config);
        Ok(Exit::Done)
    }
}
