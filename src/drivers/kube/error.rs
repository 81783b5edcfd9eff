//! Turns the API's failures into a cause and the next thing to do.

use std::time::Duration;

use super::Kind;
use crate::drivers::access::{Fenced, ReadOnly};
use crate::interop::metal3::host::without_login;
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
    /// By a webhook, a policy or a quota. The message names which.
    #[error("{0}. This is an admission rule of the API, not a missing right, so fix what it objects to")]
    Denied(String),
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

    /// Whether the server understood a write and turned it down, so that it is known not to have happened.
    pub fn is_refusal(&self) -> bool {
        use ApiError::{Denied, MissingNamespace, Rejected, Terminating};
        matches!(
            self,
            Denied(_) | MissingNamespace(_) | Terminating(_) | Rejected { code: 400 | 413 | 422, .. }
        )
    }

    /// Without the words of the server or of a login provider, which can quote what was sent.
    pub(super) fn for_trace(&self) -> String {
        match self {
            Self::Config(_) => "logging in failed".into(),
            Self::Unreachable { cause, .. } => cause.clone(),
            Self::Forbidden(_) | Self::Denied(_) | Self::Terminating(_) => "status 403".into(),
            Self::Rejected { code, .. } => format!("status {code}"),
            other => other.to_string(),
        }
    }
}

/// Authorization and admission both answer 403 with the reason Forbidden, so only their words tell them apart.
fn is_from_admission(message: &str) -> bool {
    let is_about_rights = |why: &str| why.starts_with("User \"") || why.contains("attempting to grant RBAC");
    message.starts_with("admission webhook ")
        || message.split_once(" is forbidden: ").is_some_and(|(_, why)| !is_about_rights(why))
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
        let mut status = match error {
            kube::Error::Api(status) => *status,
            kube::Error::Service(inner) if inner.is::<ReadOnly>() => return ReadOnly.into(),
            kube::Error::Auth(inner) => return ApiError::Config(format!("logging in failed: {inner}")),
            other => return self.unreachable(root_cause(&other)),
        };
        // Metal3's webhook quotes a BMC's address, with any login that was written into it.
        if kind == Some(Kind::HOST) && status.message.starts_with("admission webhook ") {
            status.message = Vec::from_iter(status.message.split(' ').map(without_login)).join(" ");
        }
        let details = status.details.clone().map(|details| (details.kind, details.name, details.causes));
        let (plural, name, causes) = details.unwrap_or_default();
        let object = format!("{} {name}", kind.map_or(plural.as_str(), |kind| kind.kind));
        let is_terminating = causes.iter().any(|cause| cause.reason == "NamespaceTerminating");
        match (status.code, kind) {
            (401, _) => ApiError::Unauthorized(self.server.clone()),
            (403, _) if is_terminating => ApiError::Terminating(status.message),
            (403, _) if is_from_admission(&status.message) => ApiError::Denied(status.message),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_by_admission_is_not_taken_for_a_missing_right() {
        for admission in [
            r#"admission webhook "baremetalhost.metal3.io" denied the request: BMC driver redfish requires a BootMACAddress value"#,
            r#"secrets "a" is forbidden: exceeded quota: few, requested: secrets=1, used: secrets=2, limited: secrets=2"#,
            r#"secrets "a" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'p' denied request: User "a" cannot"#,
        ] {
            assert!(is_from_admission(admission), "{admission}");
        }
        for rights in [
            r#"secrets is forbidden: User "ann" cannot create resource "secrets" in API group "" in the namespace "fleet""#,
            r#"forbidden: User "ann" cannot get path "/metrics""#,
            r#"clusterroles.rbac.authorization.k8s.io "a" is forbidden: user "ann" (groups=[]) is attempting to grant RBAC permissions not currently held"#,
            "Forbidden",
        ] {
            assert!(!is_from_admission(rights), "{rights}");
        }
    }
}
