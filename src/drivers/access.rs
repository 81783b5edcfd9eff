//! The capabilities that a driver demands before it changes anything.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::model::ids::Epoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

/// Proof that this process may write. Only [`Access::writable`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Writable(());

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("refused: Quorate is read-only. That is set by --read-only, QUORATE_READ_ONLY or config.toml")]
pub struct ReadOnly;

impl Access {
    pub fn writable(self) -> Result<Writable, ReadOnly> {
        match self {
            Self::ReadOnly => Err(ReadOnly),
            Self::ReadWrite => Ok(Writable(())),
        }
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "this engine no longer holds the cluster's lease, so it stopped. See `quorate plans`, and resume the plan if no other engine has"
)]
pub struct Fenced;

/// A moment by both clocks: the monotonic one stands still while a laptop sleeps, and the other can be set back.
#[derive(Clone, Copy, Debug)]
pub struct Moment(Instant, SystemTime);

impl Moment {
    pub fn now() -> Self {
        // Tests use a simulated clock. The wall clock is set ahead there, so a slow machine cannot expire a fence.
        let lead = if cfg!(test) { Duration::from_hours(24) } else { Duration::ZERO };
        Self(Instant::now(), SystemTime::now() + lead)
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

/// The right to act on one cluster, in one epoch, for as long as its lease is known to hold.
#[derive(Clone, Debug)]
pub struct Fence {
    pub owner: String,
    pub epoch: Epoch,
    lasts: Duration,
    /// `None` once it has expired, which is permanent.
    renewed: Arc<Mutex<Option<Moment>>>,
}

impl Fence {
    pub fn new(_: Writable, owner: String, epoch: Epoch, since: Moment, lasts: Duration) -> Self {
        Self { owner, epoch, lasts, renewed: Arc::new(Mutex::new(Some(since))) }
    }

    /// For hosts that belong to no cluster, and so have no lease.
    pub fn unleased(writable: Writable) -> Self {
        Self::new(writable, String::new(), Epoch::default(), Moment::now(), Duration::MAX)
    }

    /// The same fence, under the name that a host files its epochs by.
    pub fn owned_by(&self, owner: String) -> Self {
        Self { owner, ..self.clone() }
    }

    pub fn check(&self) -> Result<(), Fenced> {
        self.update(|renewed| renewed)
    }

    /// Records a renewal that was sent at `sent`.
    pub fn extend(&self, sent: Moment) -> Result<(), Fenced> {
        self.update(|_| sent)
    }

    pub fn revoke(&self) {
        *self.renewed.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    fn update(&self, next: impl FnOnce(Moment) -> Moment) -> Result<(), Fenced> {
        let mut renewed = self.renewed.lock().unwrap_or_else(PoisonError::into_inner);
        *renewed = renewed.filter(|moment| moment.elapsed() < self.lasts).map(next);
        renewed.map(drop).ok_or(Fenced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fence(since: Moment) -> Fence {
        let writable = Access::ReadWrite.writable().unwrap();
        Fence::new(writable, "c".into(), Epoch(1), since, Duration::from_secs(10))
    }

    #[test]
    fn time_asleep_counts_and_a_late_renewal_does_not_revive() {
        assert!(fence(Moment::now()).check().is_ok());
        let slept = fence(Moment(Instant::now(), SystemTime::now() - Duration::from_secs(11)));
        assert!(slept.extend(Moment::now()).is_err() && slept.check().is_err());
    }
}
