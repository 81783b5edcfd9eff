//! Who the caller is and what they may do, as the API server sees it.

use futures::future::try_join_all;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use serde_json::json;

use super::{Api, ApiError, Kind, Result};
use crate::parse::object::typed;

/// A verb, a type, and a subresource, which may be empty.
#[derive(Clone, Copy)]
pub struct Right(pub &'static str, pub Kind, pub &'static str);

impl Api {
    pub async fn user(&self) -> Result<String> {
        let review: SelfSubjectReview = typed(&self.create(Kind::WHO_AM_I, "", json!({})).await?)?;
        Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
    }

    /// The right in words, if the caller lacks it.
    async fn lacks(&self, namespace: &str, right: Right) -> Result<Option<String>> {
        let Right(verb, kind, subresource) = right;
        let attributes = ResourceAttributes {
            namespace: Some(namespace.into()),
            verb: Some(verb.into()),
            group: Some(kind.group.into()),
            resource: Some(kind.plural.into()),
            subresource: Some(subresource.into()),
            ..Default::default()
        };
        let review =
            self.create(Kind::MAY_I, "", json!({"spec": {"resourceAttributes": attributes}})).await?;
        let is_allowed =
            typed::<SelfSubjectAccessReview>(&review)?.status.is_some_and(|status| status.allowed);
        Ok((!is_allowed).then(|| format!("{verb} {kind}/{subresource}").trim_end_matches('/').to_owned()))
    }

    /// Names every missing right at once, so that work never stops half-way for lack of one.
    pub async fn require(&self, namespace: &str, rights: &[Right]) -> Result<()> {
        let lacking = try_join_all(rights.iter().map(|&right| self.lacks(namespace, right))).await?;
        let lacking = Vec::from_iter(lacking.into_iter().flatten());
        if lacking.is_empty() {
            return Ok(());
        }
        Err(ApiError::Forbidden(format!("in namespace {namespace} you may not {}", lacking.join(", "))))
    }
}
