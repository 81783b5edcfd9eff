//! Exit codes. Scripts depend on these numbers.

use std::process::ExitCode;

use crate::drivers::access::ReadOnly;
use crate::drivers::kube::ApiError;
use crate::engine::Error;
use crate::parse::file_error::SpecFileError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    Refused = 3,
    Waiting = 4,
    /// Only from `plan --exit-code`.
    HasWork = 5,
}

impl Exit {
    pub fn of_check(has_passed: bool) -> Self {
        if has_passed { Self::Done } else { Self::Failed }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        let api = match error.downcast_ref() {
            Some(Error::BadInput(_)) => return Self::BadInput,
            Some(Error::Refused(_) | Error::Stale(_)) => return Self::Refused,
            Some(Error::Api(api)) => Some(api),
            _ if error.is::<SpecFileError>() => return Self::BadInput,
            _ if error.is::<ReadOnly>() => return Self::Refused,
            _ => error.downcast_ref(),
        };
        match api {
            Some(ApiError::Config(_) | ApiError::MissingNamespace(_)) => Self::BadInput,
            Some(ApiError::Forbidden(_) | ApiError::Denied(_) | ApiError::ReadOnly(_)) => Self::Refused,
            _ => Self::Failed,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}
