//! Turns Ctrl-C, `SIGTERM` and `SIGHUP` into a stop. They are handled on a thread that has nothing else to do, so a
//! command ends even while it computes, or writes to a pipe that nobody reads.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::output::note;
use crate::engine::Stop;
use crate::ops::Exit;

/// If stopping takes longer than this, the operator is told why.
const UNEXPLAINED_WAIT: Duration = Duration::from_secs(2);
/// After the grace period, how long the command has to start exiting by itself, which lets it clean up.
const LAST_CALL: Duration = Duration::from_millis(1500);
pub const INTERRUPTED: &str = "interrupted";

/// The caller cancels the returned token as it exits. After a signal, the process is ended if that takes too long.
pub fn listen(stop: &Stop) -> io::Result<CancellationToken> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let _inside = runtime.enter();
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        runtime.spawn(async move {
            while signals.recv().await.is_some() {
                // A closing terminal can send its hang-up twice.
                if kind == SignalKind::interrupt() { stop.insist() } else { stop.request() }
            }
        });
    }
    let (stop, ending) = (stop.clone(), CancellationToken::new());
    let is_ending = ending.clone();
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            stop.requested().await;
            tokio::spawn(async {
                sleep(UNEXPLAINED_WAIT).await;
                tell("Waiting a few seconds for work under way. Ctrl-C ends it now.".into()).await;
            });
            stop.wound_down().await;
            if timeout(LAST_CALL, is_ending.cancelled()).await.is_err() {
                crate::drivers::scratch::clear();
                tell(format!("error: {INTERRUPTED}")).await;
                std::process::exit(Exit::Failed as i32);
            }
        })
    })?;
    Ok(ending)
}

/// Standard error may be the very pipe that is full.
async fn tell(text: String) {
    let _ = timeout(LAST_CALL, tokio::task::spawn_blocking(|| note(text))).await;
}
