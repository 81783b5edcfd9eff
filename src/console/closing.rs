//! After the screen has gone: lets work that writes come to its end, and says what became of it.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{FusedFuture, join, join_all};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::app::App;
use super::app::update::update;
use super::message::{Ending, Msg, Outcome, joined};
use super::work::Write;
use crate::engine::Stop;
use crate::model::plan::record::PlanPhase;

/// Work that is given up removes its half-written file, unless the disk hangs.
const TO_TIDY: Duration = Duration::from_secs(5);

/// Gives what is worth printing.
pub async fn close(
    mut app: App,
    mut writes: Vec<Write>,
    mut inbox: mpsc::Receiver<Msg>,
    stop: &Stop,
) -> Vec<String> {
    let elsewhere = app
        .data
        .plans
        .items
        .values()
        .filter(|plan| app.data.runs == 0 && app.data.phase(plan) == PlanPhase::Running);
    let mut parting: Vec<String> = elsewhere
        .map(|plan| {
            format!("Quitting does not stop plan {}, which runs on {}.", plan.id.name, plan.status.engine)
        })
        .collect();
    // A plan that is running records that it was interrupted, and frees its lease. So does the controller.
    stop.request();
    stop.within_grace(async {
        let mut ended =
            pin!(join(join_all(writes.iter_mut().map(|write| &mut write.job)), stop.idle()).fuse());
        while app.data.runs > 0 || !ended.is_terminated() {
            tokio::select! {
                Some(msg) = inbox.recv() => parting.extend(take_in(&mut app, msg)),
                _ = &mut ended => {}
            }
        }
    })
    .await;

    writes.retain(|write| !write.job.is_finished());
    for write in &writes {
        write.job.abort();
    }
    let cut = join_all(writes.into_iter().map(async |Write { doing, job }| {
        let is_done = matches!(timeout(TO_TIDY, job).await, Ok(Ok(())));
        (!is_done).then(|| format!("The console closed while it was {doing}. That may not have been done."))
    }));
    let cut = cut.await;
    inbox.close();
    while let Ok(msg) = inbox.try_recv() {
        parting.extend(take_in(&mut app, msg));
    }
    parting.extend(cut.into_iter().flatten());
    if app.data.runs > 0 {
        let advice = "`quorate plans` shows how a plan stands, and an import can be repeated";
        parting.push(format!("The console closed before its work had ended. {advice}."));
    }
    parting.extend(app.kubectl.map(|command| format!("To use the cluster:\n  {command}")));
    parting
}

/// Gives what the screen would have said.
fn take_in(app: &mut App, msg: Msg) -> Option<String> {
    let said = match &msg {
        Msg::Notice(_, text)
        | Msg::News(text)
        | Msg::RunEnded(Ok(Ending::Done(text) | Ending::Warned(text) | Ending::Waits(_, text)) | Err(text))
        | Msg::Ended(_, Err(text)) => Some(text.clone()),
        Msg::Ended(_, Ok(Outcome::Report(_, done, _))) => Some(joined(done)),
        _ => None,
    };
    update(app, msg);
    said.filter(|text| !text.is_empty())
}
