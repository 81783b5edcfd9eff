//! `quorate tunnel`.

use super::prelude::*;

/// Forward a cluster's API to this machine over SSH, for kubectl
#[derive(Args)]
pub struct Tunnel {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl Op for Tunnel {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, cluster) = &session.cluster(&self.name).await?;
        // The console only needs a command that works, and a lab's cluster is on this machine already.
        if session.is_console()
            && self.port == 0
            && let Some(command) = session.lab().kubectl_command(engine, cluster).await?
        {
            session.frontend.report(Event::Reachable { cluster, command, is_tunnel: false });
            return Ok(Exit::Done);
        }
        let tunnel = engine.tunnel(cluster, self.port).await?;
        // Ctrl-C is the normal way for this to end.
        let _busy = session.stop.busy();
        session.json(json!({"address": tunnel.address, "kubeconfig": tunnel.kubeconfig}));
        let (name, address) = (&self.name, &tunnel.address);
        session.note(format!("The API of {name} is at {address} until Ctrl-C. In another terminal:"));
        let command = tunnel.kubectl_command();
        session.frontend.report(Event::Reachable { cluster, command, is_tunnel: true });
        session.stop.unless_requested(tunnel.serve()).await.map_or(Ok(Exit::Done), |error| Err(error.into()))
    }
}
