//! After the screen has gone: lets work that writes come to its end, and says what became of it.

use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{FusedFuture, join, join_all};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::app::App;
use super::app::update::update;
use super::message::{Msg, notice};
use super::work::Task;
use crate::engine::Stop;
use crate::model::plan::record::PlanPhase;

/// Work that is given up removes its half-written file, unless the disk hangs.
const TO_TIDY: Duration = Duration::from_secs(5);

/// Gives what is worth printing.
pub async fn close(
    mut app: App,
    mut tasks: Vec<Task>,
    mut inbox: mpsc::Receiver<Msg>,
    stop: &Stop,
) -> Vec<String> {
    // Closing the dialogs dismisses whatever still waits for an answer.
    app.quit = true;
    app.dialogs = Default::default();
    let data = &app.data;
    let elsewhere =
        data.plans.items.values().filter(|plan| data.runs == 0 && data.phase(plan) == PlanPhase::Running);
    let mut parting = Vec::from_iter(elsewhere.map(|plan| {
        format!("Quitting does not stop plan {}, which runs on {}.", plan.id.name, plan.status.engine)
    }));
    // A plan that is running records that it was interrupted, and frees its lease. So does the controller.
    stop.request();
    stop.within_grace(async {
        let writes = tasks.iter_mut().filter(|task| task.writing.is_some()).map(|task| &mut task.job);
        let mut ended = pin!(join(join_all(writes), stop.idle()).fuse());
        while app.data.runs > 0 || !ended.is_terminated() {
            tokio::select! {
                Some(msg) = inbox.recv() => parting.extend(take_in(&mut app, msg)),
                _ = &mut ended => {}
            }
        }
    })
    .await;

    tasks.retain(|task| !task.job.is_finished());
    let cut = join_all(tasks.into_iter().map(async |Task { writing, cancel, job, .. }| {
        cancel.cancel();
        let is_done = matches!(timeout(TO_TIDY, job).await, Ok(Ok(Some(()))));
        let doing = writing?;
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
        Msg::Notice(_, text) | Msg::News(text) => Some(text.clone()),
        Msg::Ended(_, ending) => notice(&ending.changes, ending.error.as_ref()).map(|(_, text)| text),
        _ => None,
    };
    update(app, msg);
    said.filter(|text| !text.is_empty())
}
