//! `quorate certs`.

use std::time::Duration;

use super::prelude::*;
use crate::model::certificates::State;
use crate::render::certificates;

/// Show when each certificate expires, or renew them
///
/// It checks them both on disk and as served, and exits with 1 if one needs attention.
#[derive(Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Certs {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
}

impl Op for Certs {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, id) = session.cluster(&self.name).await?;
        let report = engine.observer().certificates(&engine.cluster(&id).await?).await?;
        session.json(certificates::json(&report));
        let lines =
            if session.is_console() { certificates::brief(&report) } else { certificates::lines(&report) };
        session.show(lines);
        let mut leaves = report.certs.iter().filter(|seen| seen.host.is_some());
        if leaves.any(|seen| ![State::Valid, State::NotServed].contains(&seen.state(report.taken_at))) {
            session.note(format!("\nNext: quorate certs renew {} -n {}", id.name, id.namespace));
        }
        Ok(Exit::of_check(report.is_healthy()))
    }
}

/// Reissue every host's certificates, one restart at a time. This works even after they have expired
#[derive(Args)]
pub struct Renew {
    /// The cluster
    #[arg(value_parser = label)]
    name: String,
    /// How long the new certificates last [default: 365d]
    #[arg(long, value_name = "TIME", value_parser = lifetime)]
    valid_for: Option<Duration>,
    #[command(flatten)]
    approval: Approval,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let time = duration(text, 3650).ok().filter(|time| time.as_secs() >= 30);
    time.ok_or("give a time from 30s to 3650d, such as 90d")
}

impl Op for Renew {
    async fn run(self, session: &Session) -> Result<Exit> {
        let operation = Operation::RenewCerts { valid_for: self.valid_for };
        workflow::on_cluster(session, &self.name, operation, self.approval).await
    }
}
