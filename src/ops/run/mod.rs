//! `quorate run`: the engine without a screen.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::sleep;

use super::exit::Exit;
use super::monitoring::Monitor;
use super::output::note;
use super::running::JournalPrinter;
use super::session::Session;
use crate::drivers::kube::{ApiChoice, Scope};
use crate::engine::{Engine, Error, Report};
use crate::lab::Embedded;
use crate::model::plan::record::{LeaseKind, PlanRecord};

const LOOK_AT_CERTIFICATES: Duration = Duration::from_secs(10);

pub async fn run(session: &Session, listen: Option<SocketAddr>) -> Result<Exit> {
    session.access().writable()?;
    let mut engine = session.engine().await?;
    let scope = session.scope(&engine);
    // A wrong API, a missing CRD or a missing right is said now, not retried in silence.
    engine.api.plans(&scope, None).await?;
    if let Scope::Namespace(namespace) = &scope
        && !engine.may_run_any(namespace).await?
    {
        return Err(Error::Refused(format!(
            "you may not run plans in namespace {namespace}. Ask an admin for the role quorate-engine"
        ))
        .into());
    }
    let monitor = Arc::new(Monitor::new(engine.api.clone(), scope.clone()));
    monitor.clone().listen(listen).await?;
    note(format!("Proposing and running plans {}, on {}", scope.describe(), engine.api.server));
    let (_busy, say) = (session.stop.busy(), |news: &str| note(news));
    let is_embedded = matches!(session.api_choice().await?, Some(ApiChoice::Embedded(_)));
    loop {
        let (current, monitor) = (&engine, &monitor);
        let run = |record| async move {
            let result = run_one(current, &record).await;
            monitor.count_run(result.is_ok());
            result
        };
        let work = async { tokio::join!(current.reconcile(&scope, &say), current.serve(&scope, &say, run)) };
        tokio::select! {
            _ = work => return Ok(Exit::Done),
            () = renewal(session.embedded(), current), if is_embedded => {}
        }
        note("Taking up new certificates of the embedded API.");
        engine = session.engine().await?;
        monitor.reconnect(engine.api.clone());
    }
}

/// Returns when the embedded API's certificates are due, or another command has renewed them, and no plan runs.
/// This engine's own login is as old as they are.
async fn renewal(embedded: Embedded, engine: &Engine) {
    let first = embedded.certificate();
    loop {
        sleep(LOOK_AT_CERTIFICATES).await;
        if embedded.is_due() || embedded.certificate() != first {
            let Ok(leases) = engine.api.leases(&Scope::All).await else { continue };
            let now = Timestamp::now();
            if !leases.iter().any(|lease| lease.kind == LeaseKind::Run && lease.is_live(now)) {
                return;
            }
        }
    }
}

async fn run_one(engine: &Engine, record: &PlanRecord) -> Result<(), Error> {
    let steps = engine.content(record).await?.steps;
    let narrator = std::sync::Mutex::new(JournalPrinter::new(&steps));
    let listener = |report: Report| {
        let line = match report {
            Report::Note(text) => Some(text.to_owned()),
            Report::Event(entry) => narrator.lock().ok().and_then(|mut narrator| narrator.line(entry)),
        };
        line.inspect(|line| note(format!("{}: {line}", record.id.name)));
    };
    engine.run(record, &listener).await.map(drop)
}
