//! Runs a store's blocking work with an idle timeout, since even a folder can hang.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Fault, Result};
use crate::drivers::trace::Call;

const SILENCE: Duration = Duration::from_secs(120);
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

pub struct Heartbeat(Arc<AtomicU64>);

impl Heartbeat {
    /// Counts bytes as done, and fails once nobody waits for the work any more.
    pub fn beat(&self, bytes: usize) -> io::Result<()> {
        self.0.fetch_add(bytes as u64, Ordering::Relaxed);
        if Arc::strong_count(&self.0) > 1 { Ok(()) } else { Err(io::Error::other("interrupted")) }
    }
}

pub async fn watched<T: Send + 'static>(
    call: Call,
    progress: Progress<'_>,
    work: impl FnOnce(&Heartbeat) -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = Arc::new(AtomicU64::new(0));
    let pulse = Heartbeat(done.clone());
    let mut task = tokio::task::spawn_blocking(move || work(&pulse));
    let (mut seen, mut since) = (0, Instant::now());
    while since.elapsed() < SILENCE {
        if let Ok(ended) = timeout(LOOK_EVERY, &mut task).await {
            return call.end(ended.unwrap_or_else(|error| Err(Fault::Store(error.into()))));
        }
        let bytes = done.load(Ordering::Relaxed);
        if bytes != seen {
            seen = bytes;
            since = Instant::now();
            progress(bytes);
        }
    }
    call.end(Err(io::Error::other(format!("no data was transferred for {}s", SILENCE.as_secs())).into()))
}
