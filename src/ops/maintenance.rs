//! `quorate maintenance`.

use super::prelude::*;
use crate::model::ids::HostId;
use crate::model::plan::maintenance::MaintenanceRequest;
use crate::model::text::is_unprintable;

const LONGEST_REASON: usize = 200;

fn reason(text: &str) -> Result<String, String> {
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    let is_fit = words.chars().count() <= LONGEST_REASON && !words.contains(is_unprintable);
    is_fit.then_some(words).ok_or_else(|| format!("give plain text of at most {LONGEST_REASON} characters"))
}

/// Drain a host, and move etcd's leadership and the virtual address away from it
///
/// Until its maintenance ends, no replacement is proposed and no alert is raised for it.
#[derive(Args)]
pub struct Start {
    /// Why, for everyone who sees the host
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
    #[command(flatten)]
    flags: End,
}

impl Op for Start {
    async fn run(self, session: &Session) -> Result<Exit> {
        let reason = self.reason.unwrap_or_default();
        self.flags.change(session, |host| MaintenanceRequest::Start { host, reason }).await
    }
}

/// Bring a host back into service, once it is healthy
///
/// This also uncordons a node that a plan has left cordoned.
#[derive(Args)]
pub struct End {
    #[arg(value_parser = host)]
    host: String,
    #[command(flatten)]
    approval: Approval,
}

impl End {
    async fn change(
        self,
        session: &Session,
        request: impl FnOnce(HostId) -> MaintenanceRequest,
    ) -> Result<Exit> {
        session.require_planning()?;
        let (engine, id) = session.host(&self.host).await?;
        let Some(cluster) = engine.observer().switchable(&id).await?.0.cluster else {
            bail!(Error::Refused(format!(
                "{} is in no Quorate cluster, so it can be worked on as it is",
                id.name
            )));
        };
        workflow::change(
            session,
            engine,
            Request::stored(&cluster, Operation::Maintenance(request(id))),
            self.approval,
        )
        .await
    }
}

impl Op for End {
    async fn run(self, session: &Session) -> Result<Exit> {
        self.change(session, |host| MaintenanceRequest::End { host }).await
    }
}
