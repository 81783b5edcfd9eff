//! `quorate tunnel`.

use anyhow::Result;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, note};
use super::session::Session;

pub async fn run(session: &Session, name: &str, port: u16) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(name).await?;
    let tunnel = engine.tunnel(&id, port).await?;
    // Ctrl-C is how this ends, and no interruption.
    let _busy = session.stop.busy();
    if session.json() {
        output::json(&json!({"address": tunnel.address, "kubeconfig": tunnel.kubeconfig}));
    }
    note(format!("The API of {name} is at {} until Ctrl-C. In another terminal:", tunnel.address));
    session.tell(format!("  {}", tunnel.kubectl_command()));
    session.stop.unless_requested(tunnel.serve()).await.map_or(Ok(Exit::Done), |error| Err(error.into()))
}
