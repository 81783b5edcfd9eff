//! `quorate power`.

use super::prelude::*;
use crate::drivers::kube::{Kind, Right};
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::render::plan::Tone;
use crate::render::power::{status_line, trust_lines};

/// Show whether a host is on, and exit with 1 if that is unknown
#[derive(Args)]
pub struct Status {
    #[arg(value_parser = host)]
    host: String,
}

impl Op for Status {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, id) = session.host(&self.host).await?;
        let (route, reading) = engine.observer().power_status(&id).await?;
        session.json(json!({"host": id, "power": reading.as_ref().ok(), "route": route, "error": reading.as_ref().err().map(ToString::to_string)}));
        let tone = if reading.is_ok() { Tone::Good } else { Tone::Bad };
        session.show(vec![(tone, status_line(&id, route.as_ref(), &reading))]);
        Ok(Exit::of_check(reading.is_ok()))
    }
}

/// Show the certificate of a host's Redfish BMC, and pin it
///
/// Quorate then accepts only this certificate from that BMC. No login is sent to it.
#[derive(Args)]
pub struct Trust {
    #[arg(value_parser = host)]
    host: String,
    /// Approve without being asked
    #[arg(short, long)]
    yes: bool,
}

impl Op for Trust {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, id) = session.host(&self.host).await?;
        engine.api.require(&id.namespace, &[Right("patch", Kind::HOST, "")]).await?;
        let (seen, _) = engine.observer().switchable(&id).await?;
        let (address, shown) = engine.observer().bmc_certificate(&seen).await?;
        let pinned = seen.settings.pin.as_deref();
        let (lines, has_work) = (trust_lines(&id, &address, shown, pinned), seen.pin() != Ok(Some(shown)));
        let write = Write { verb: "pin", lines, has_work, ..Write::default() };
        let consent = Consent { question: "Pin this certificate?", yes: self.yes, ..Consent::default() };
        let result = match session.frontend.review(Proposal::Write(write), &consent).await {
            Ok(Answer::Approve) => {
                engine.importer().pin_bmc(&seen, shown).await.map(|()| true).map_err(Into::into)
            }
            other => other.map(|_| false),
        };
        let applied = matches!(result, Ok(true));
        session.json(json!({"host": id, "address": address, "certificate": shown, "previous": pinned, "applied": applied}));
        if result? {
            session.done(format!("Pinned the certificate of {}'s BMC.", id.name));
        }
        Ok(Exit::Done)
    }
}

/// Power a host on, and uncordon its node if `power off` drained it
#[derive(Args)]
pub struct On {
    #[arg(value_parser = host)]
    host: String,
    #[command(flatten)]
    approval: Approval,
}

impl On {
    async fn switch(self, session: &Session, action: PowerAction, hard: bool, drains: bool) -> Result<Exit> {
        session.require_planning()?;
        let (engine, host) = session.host(&self.host).await?;
        let request = engine.observer().power_request(PowerRequest { host, action, hard, drains }).await?;
        workflow::change(session, engine, request, self.approval).await
    }
}

impl Op for On {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.switch(session, PowerAction::On, false, true).await
    }
}

/// Drain a host and shut it down. An etcd voter is shut down only if its cluster keeps its quorum
#[derive(Args)]
pub struct Off {
    #[command(flatten)]
    flags: On,
    /// Cut the power at once, with no drain and without asking the OS to shut down
    #[arg(long)]
    hard: bool,
    /// Shut the host down with its pods still on it
    #[arg(long)]
    no_drain: bool,
}

impl Off {
    async fn switch(self, session: &Session, action: PowerAction) -> Result<Exit> {
        self.flags.switch(session, action, self.hard, !self.hard && !self.no_drain).await
    }
}

impl Op for Off {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.switch(session, PowerAction::Off).await
    }
}

/// Shut a host down and power it on again, with the same drain and quorum check
#[derive(Args)]
pub struct Reboot {
    #[command(flatten)]
    off: Off,
}

impl Op for Reboot {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.off.switch(session, PowerAction::Reboot).await
    }
}
