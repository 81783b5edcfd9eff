//! Turns the API's failures into a cause and the next thing to do.

use std::time::Duration;

use super::Kind;
use crate::drivers::access::{Fenced, ReadOnly};
use crate::model::text::root_cause;
use crate::parse::object::Unreadable;

const GRANT_ADVICE: &str = "Ask an admin for a role: quorate-viewer watches, quorate-approver also approves, and quorate-operator also runs plans and reads keys. `quorate init --print` shows all the roles";

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}. Check --kubeconfig, --context and KUBECONFIG")]
    Config(String),
    #[error("the API at {server} cannot be reached: {cause}. {advice}")]
    Unreachable { server: String, cause: String, advice: &'static str, is_slow: bool },
    #[error("the API at {0} did not accept the credentials. Log in again, or choose another --context")]
    Unauthorized(String),
    #[error("{0}. {GRANT_ADVICE}")]
    Forbidden(String),
    #[error("the API at {server} has no {kind}. {}, or choose another --context", .kind.how_to_install())]
    MissingKind { server: String, kind: Kind },
    #[error("namespace {0} does not exist. Create it, or choose another with -n")]
    MissingNamespace(String),
    #[error(
        "{0}. The namespace is being deleted, which cannot be undone. Use another with -n, or save what is in it with `quorate state export FILE`, and import that into another API"
    )]
    Terminating(String),
    #[error("{0} no longer exists")]
    Gone(String),
    #[error("{0} already exists")]
    Exists(String),
    #[error("{0} was changed by someone else in the meantime. Try again")]
    Conflict(String),
    #[error("the API answered {code}: {message}")]
    Rejected { code: u16, message: String },
    #[error(transparent)]
    ReadOnly(#[from] ReadOnly),
    #[error(transparent)]
    Fenced(#[from] Fenced),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

impl ApiError {
    /// Whether the same request may succeed in a moment.
    pub fn is_transient(&self) -> bool {
        use ApiError::{Conflict, Rejected, Unreachable};
        matches!(self, Unreachable { .. } | Conflict(_) | Rejected { code: 429 | 500.., .. })
    }

    /// Without the words of the server or of a login provider, which can quote what was sent.
    pub(super) fn for_trace(&self) -> String {
        match self {
            Self::Config(_) => "logging in failed".into(),
            Self::Unreachable { cause, .. } => cause.clone(),
            Self::Forbidden(_) | Self::Terminating(_) => "status 403".into(),
            Self::Rejected { code, .. } => format!("status {code}"),
            other => other.to_string(),
        }
    }
}

impl super::Api {
    pub(super) fn unreachable(&self, cause: impl ToString) -> ApiError {
        let cause = cause.to_string();
        ApiError::Unreachable { server: self.server.clone(), cause, advice: self.advice, is_slow: false }
    }

    pub(super) fn too_slow(&self, limit: Duration) -> ApiError {
        let cause = format!("no answer within {}s", limit.as_secs());
        ApiError::Unreachable { server: self.server.clone(), cause, advice: self.advice, is_slow: true }
    }

    pub(super) fn explain(&self, kind: Option<Kind>, error: kube::Error) -> ApiError {
        let status = match error {
            kube::Error::Api(status) => *status,
            kube::Error::Service(inner) if inner.is::<ReadOnly>() => return ReadOnly.into(),
            kube::Error::Auth(inner) => return ApiError::Config(format!("logging in failed: {inner}")),
            other => return self.unreachable(root_cause(&other)),
        };
        let details = status.details.clone().map(|details| (details.kind, details.name, details.causes));
        let (plural, name, causes) = details.unwrap_or_default();
        let object = format!("{} {name}", kind.map_or(plural.as_str(), |kind| kind.kind));
        let is_terminating = causes.iter().any(|cause| cause.reason == "NamespaceTerminating");
        match (status.code, kind) {
            (401, _) => ApiError::Unauthorized(self.server.clone()),
            (403, _) if is_terminating => ApiError::Terminating(status.message),
            (403, _) => ApiError::Forbidden(status.message),
            (404, Some(kind)) if plural == "namespaces" && kind != Kind::NAMESPACE => {
                ApiError::MissingNamespace(name)
            }
            // Only a 404 that names the object says that it is absent. A bare one comes from a missing type or a proxy.
            (404, _) if !name.is_empty() => ApiError::Gone(object),
            (404, Some(kind)) => ApiError::MissingKind { server: self.server.clone(), kind },
            (409, _) if status.is_already_exists() => ApiError::Exists(object),
            (409, _) => ApiError::Conflict(object),
            // A refused eviction names its budget only among the causes.
            (429, _) if !causes.is_empty() => {
                ApiError::Rejected { code: 429, message: causes[0].message.clone() }
            }
            (code, _) => ApiError::Rejected { code, message: status.message },
        }
    }
}
