//! Who the caller is and what they may do, as the API server sees it.

use futures::future::try_join_all;
use serde_json::json;

use super::{Api, ApiError, Kind};
use crate::parse::object::text;

/// A verb, a type, and a subresource or nothing.
#[derive(Clone, Copy)]
pub struct Right(pub &'static str, pub Kind, pub &'static str);

impl Api {
    pub async fn user(&self) -> Result<String, ApiError> {
        let review = self.create(Kind::WHO_AM_I, "", json!({})).await?;
        Ok(text(&review["status"]["userInfo"]["username"]))
    }

    /// Names every missing right at once, so that work never stops half-way for want of one.
    pub async fn require(&self, namespace: &str, rights: &[Right]) -> Result<(), ApiError> {
        let lacking = try_join_all(rights.iter().map(|&Right(verb, kind, subresource)| async move {
            let attributes = json!({
                "namespace": namespace, "verb": verb, "group": kind.group, "resource": kind.plural, "subresource": subresource,
            });
            let review = self.create(Kind::MAY_I, "", json!({"spec": {"resourceAttributes": attributes}})).await?;
            let name = format!("{verb} {kind}/{subresource}").trim_end_matches('/').to_owned();
            Ok::<_, ApiError>((review["status"]["allowed"] != true).then_some(name))
        }));
        let lacking: Vec<String> = lacking.await?.into_iter().flatten().collect();
        if lacking.is_empty() {
            return Ok(());
        }
        Err(ApiError::Forbidden(format!("in namespace {namespace} you may not {}", lacking.join(", "))))
    }
}
