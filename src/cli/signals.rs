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

/// A stop that takes longer than this says why.
const UNEXPLAINED_WAIT: Duration = Duration::from_secs(2);
/// How long a command that has had its time may take to notice that. One that does notice also tidies up.
const LAST_CALL: Duration = Duration::from_millis(1500);
pub const INTERRUPTED: &str = "interrupted";

/// The command cancels the token once it is ending by itself. Until then, a stop that it misses ends the process.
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
