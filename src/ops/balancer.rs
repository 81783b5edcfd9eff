//! `quorate balancer`.

use anyhow::Result;
use serde_json::json;

use super::args::TargetArgs;
use super::exit::Exit;
use super::output;
use super::session::Session;

pub async fn run(session: &Session, target: &TargetArgs) -> Result<Exit> {
    let (engine, target) = session.target(target).await?;
    let config = engine.balancer_config(&target).await?;
    if session.json() {
        output::json(&json!({"haproxy": config}))
    } else {
        output::data(config)
    }
    Ok(Exit::Done)
}
