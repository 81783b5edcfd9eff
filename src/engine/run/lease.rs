//! Takes, renews and releases a queue's lease.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::drivers::access::{Fence, Fenced, Moment};
use crate::drivers::kube::Api;
use crate::engine::{Error, Listener, Report, Result, engine_name};
use crate::model::ids::{Epoch, QueueId};
use crate::model::plan::record::{Lease, LeaseKind};
use crate::model::text::age;

const RENEW_EVERY: Duration = Duration::from_secs(2);
/// The holder stops this long after its last renewal, well before anyone else may start.
const TRUSTED_FOR: Duration = Duration::from_secs(12);

pub const LONGEST_WAIT: Duration = Duration::from_mins(30);

pub struct Held {
    pub fence: Fence,
    api: Api,
    lease: Lease,
}

/// Waits until the lease is free or has expired, and takes it in an epoch above `floor`.
pub async fn acquire(
    api: &Api,
    queue: &QueueId,
    kind: LeaseKind,
    floor: Epoch,
    listener: Listener<'_>,
) -> Result<Held> {
    let writable = api.access().writable()?;
    let began = Instant::now();
    let mut watched: Option<(Lease, Instant)> = None;
    loop {
        let current = api.lease_for(queue, kind).await?;
        if let Some(lease @ Lease { holder: Some(holder), .. }) = &current {
            let renewed = Timestamp::now().duration_since(lease.renewed);
            if watched.as_ref().is_none_or(|(seen, _)| seen.holder != lease.holder) {
                let (ago, life) = (age(renewed), Lease::DURATION.as_secs());
                let note = format!(
                    "waiting for the lease, which {holder} renewed {ago} ago; it expires after {life}s"
                );
                listener(Report::Note(&note));
            }
            // Silence is timed here: the holder's clock may be far off, so its time stamp proves nothing.
            let unchanged = watched.take().filter(|(seen, _)| seen == lease);
            let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
            if since.elapsed() < Lease::DURATION.unsigned_abs() {
                if began.elapsed() > LONGEST_WAIT {
                    let why =
                        format!("{holder} is still running a plan for {queue}. Try again when it is done");
                    return Err(Error::Refused(why));
                }
                watched = Some((lease.clone(), since));
                sleep(if kind == LeaseKind::Run { Duration::from_millis(250) } else { RENEW_EVERY }).await;
                continue;
            }
        }
        let last = current.as_ref().map_or(floor, |lease| lease.epoch.max(floor));
        let sent = Moment::now();
        let wanted = Lease {
            queue: queue.clone(),
            kind,
            holder: Some(engine_name()),
            epoch: Epoch(last.0.saturating_add(1)),
            renewed: Timestamp::now(),
            resource_version: current.and_then(|lease| lease.resource_version),
        };
        if let Some(lease) = api.swap_lease(&wanted).await? {
            tracing::debug!(at = %queue, ?kind, epoch = lease.epoch.0, "lease taken");
            let fence = Fence::new(writable, queue.to_string(), lease.epoch, sent, TRUSTED_FOR);
            return Ok(Held { api: api.fenced(&fence), fence, lease });
        }
    }
}

impl Held {
    /// Renews the lease for ever. It returns only when the lease is lost.
    pub async fn keep(&self) -> Fenced {
        loop {
            sleep(RENEW_EVERY).await;
            // A renewal that fails or hangs is simply tried again; the fence counts the time.
            let _ = timeout(RENEW_EVERY * 2, self.write(self.lease.holder.clone())).await;
            if let Err(lost) = self.fence.check() {
                let Lease { queue, kind, epoch, .. } = &self.lease;
                tracing::debug!(at = %queue, ?kind, epoch = epoch.0, "lease lost");
                return lost;
            }
        }
    }

    /// Lets the next engine in at once. If this fails, the lease expires by itself.
    pub async fn release(self) {
        let _ = timeout(RENEW_EVERY, self.write(None)).await;
        self.fence.revoke();
    }

    /// Reads before it writes, because an earlier write may have landed without an answer.
    async fn write(&self, holder: Option<String>) -> Result<()> {
        loop {
            let sent = Moment::now();
            let ours = |lease: &Lease| (&lease.holder, lease.epoch) == (&self.lease.holder, self.lease.epoch);
            let current = self.api.lease_for(&self.lease.queue, self.lease.kind).await?;
            let Some(current) = current.filter(ours) else {
                self.fence.revoke();
                return Err(Fenced.into());
            };
            let renewed = Lease { holder: holder.clone(), renewed: Timestamp::now(), ..current };
            if self.api.swap_lease(&renewed).await?.is_some() {
                return Ok(self.fence.extend(sent)?);
            }
        }
    }
}
