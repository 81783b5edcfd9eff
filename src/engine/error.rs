//! What can go wrong in the engine. Each message gives the cause and the next thing to do.

use crate::drivers::access::{Fenced, ReadOnly};
use crate::drivers::artifacts::NotFound;
use crate::drivers::etcd::EtcdError;
use crate::drivers::kube::ApiError;
use crate::drivers::machine::MachineError;
use crate::drivers::pki::PkiError;
use crate::drivers::wait::WaitError;
use crate::drivers::workload::ConnectError;
use crate::model::plan::Blocker;
use crate::parse::object::Unreadable;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Machine(#[from] MachineError),
    #[error(transparent)]
    Pki(#[from] PkiError),
    #[error(transparent)]
    Artifacts(#[from] NotFound),
    #[error(transparent)]
    Wait(#[from] WaitError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The caller named something that does not exist, or a stored spec is wrong.
    #[error("{0}")]
    BadInput(String),
    /// A rule forbids it.
    #[error("{0}")]
    Refused(String),
    /// Something that the plan rests on has changed. A new plan may work.
    #[error("{0}. Plan again")]
    Stale(String),
    /// The plan is approved, and goes on when its cluster's maintenance window opens.
    #[error("{0}")]
    OutsideWindow(String),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// The message without the advice to plan again, for the journal and for use inside another message.
    pub(super) fn cause(&self) -> String {
        if let Self::Stale(why) = self { why.clone() } else { self.to_string() }
    }
    /// Whether the management API may answer the same request in a moment.
    pub(super) fn is_transient(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_transient())
    }

    /// Whether a call to an API timed out.
    pub(super) fn is_slow(&self) -> bool {
        matches!(self, Self::Api(ApiError::Unreachable { is_slow: true, .. }))
    }

    pub(super) fn is_fenced(&self) -> bool {
        matches!(self, Self::Api(ApiError::Fenced(_)) | Self::Machine(MachineError::Fenced(_)))
    }
}

macro_rules! through_api_error {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::Api(error.into())
            }
        }
    )*};
}

through_api_error!(ReadOnly, Fenced, Unreadable);

impl From<Blocker> for Error {
    fn from(blocker: Blocker) -> Self {
        Self::Refused(blocker.to_string())
    }
}

impl From<EtcdError> for Error {
    fn from(error: EtcdError) -> Self {
        match error {
            EtcdError::Fenced(fenced) => fenced.into(),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<ConnectError> for Error {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Pki(error) => error.into(),
            ConnectError::Api(error) => error.into(),
            ConnectError::NoRoute(why) => Self::Failed(why),
        }
    }
}

/// Repeats a read-then-write that has lost a race, up to 20 times.
pub(super) async fn on_conflict<T, F: Future<Output = Result<T>>>(
    mut attempt: impl FnMut() -> F,
) -> Result<T> {
    for _ in 0..20 {
        match attempt().await {
            Err(Error::Api(ApiError::Conflict(_) | ApiError::Exists(_))) => {}
            settled => return settled,
        }
    }
    attempt().await
}
