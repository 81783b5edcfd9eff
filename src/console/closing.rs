//! After the screen has gone: lets work that writes come to its end, and says what became of it.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{FusedFuture, join_all};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::errands::{Outcome, joined};
use super::model::Model;
use super::update::{Msg, update};
use crate::engine::Stop;
use crate::model::record::PlanPhase;

/// Past this, a lease lapses by itself.
const PATIENCE: Duration = Duration::from_secs(3);

/// Work in the background that saves a file or changes the API, other than a run.
pub struct Write {
    /// It follows "while it was".
    pub doing: &'static str,
    pub job: JoinHandle<()>,
}

/// Gives what is worth printing.
pub async fn close(
    mut model: Model,
    mut writes: Vec<Write>,
    mut inbox: mpsc::Receiver<Msg>,
    stop: &Stop,
) -> Vec<String> {
    let elsewhere =
        model.plans.items.values().filter(|plan| model.runs == 0 && model.phase(plan) == PlanPhase::Running);
    let mut parting: Vec<String> =
        elsewhere.map(|plan| format!("Plan {} goes on, on {}.", plan.id.name, plan.status.engine)).collect();
    // A plan that is running records that it was interrupted, and frees its lease.
    stop.request();
    let ended = async {
        let mut written = pin!(join_all(writes.iter_mut().map(|write| &mut write.job)).fuse());
        while model.runs > 0 || !written.is_terminated() || !inbox.is_empty() {
            tokio::select! {
                Some(msg) = inbox.recv() => {
                    parting.extend(unseen(&msg));
                    update(&mut model, msg);
                }
                _ = &mut written => {}
            }
        }
        // The standing duties free their leases too.
        drop(inbox);
        stop.idle().await;
    };
    let _ = tokio::time::timeout(PATIENCE, ended).await;

    for Write { doing, job } in writes.into_iter().filter(|write| !write.job.is_finished()) {
        // Dropping it removes a file that is half written.
        job.abort();
        let _ = job.await;
        parting.push(format!("The console closed while it was {doing}. That may not have been done."));
    }
    if model.runs > 0 {
        let advice = "`quorate plans` shows how a plan stands, and an import can be repeated";
        parting.push(format!("The console closed before its work had ended. {advice}."));
    }
    parting.extend(model.kubectl.map(|command| format!("To use the cluster:\n  {command}")));
    parting
}

/// What the screen would have said.
fn unseen(msg: &Msg) -> Option<String> {
    match msg {
        Msg::Notice(_, text) | Msg::RunEnded(Err(text)) | Msg::ErrandEnded(_, Err(text)) => {
            Some(text.clone())
        }
        Msg::ErrandEnded(_, Ok(Outcome::Report(_, done, _))) if !done.is_empty() => Some(joined(done)),
        _ => None,
    }
}
