//! `quorate embedded`.

use super::prelude::*;

/// Show whether it runs, where, and with which kubeconfig. This does not start it
#[derive(Args)]
pub struct Status;

impl Op for Status {
    async fn run(self, session: &Session) -> Result<Exit> {
        let embedded = session.only_embedded()?;
        let server = format!("https://{}", embedded.endpoint()?.0);
        let kubeconfig = embedded.kubeconfig().display().to_string();
        let state = if embedded.is_running().await { "running" } else { "stopped" };
        let expires_at = embedded.certificate().map(|certificate| certificate.not_after);
        session.json(json!({"embedded": state, "server": server, "kubeconfig": kubeconfig, "certificatesExpireAt": expires_at}));
        session
            .say(format!("The embedded API at {server} is {state}. Its admin's kubeconfig is {kubeconfig}"));
        if let Some(end) = expires_at {
            session.say(format!("Its certificates last until {end:.0}, and are renewed half way there."));
        }
        Ok(Exit::Done)
    }
}

/// Stop it and keep its data. The next command that needs it starts it again
#[derive(Args)]
pub struct Stop;

impl Op for Stop {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.only_embedded()?.stop().await?;
        Status.run(session).await
    }
}
