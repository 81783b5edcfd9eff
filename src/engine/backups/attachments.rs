//! What a spec refers to and only the management API has: rendered components, and the login of its S3 store.
//! They go into each backup, and come out again for a cluster that is founded from it.

use std::collections::BTreeSet;

use serde_json::json;

use super::Backups;
use crate::drivers::backup::Attachments;
use crate::drivers::kube::{ApiError, Kind};
use crate::engine::Result;
use crate::manifests::stored;
use crate::model::backup::{Manifest, Occasion};
use crate::model::components::spec::flatten;
use crate::model::ids::{ClusterId, is_object_name};
use crate::model::spec::ClusterSpec;

impl Backups<'_> {
    /// An attachment that is missing does not stop a backup, and no failed read delays a repair. Both go into `warnings`.
    pub(super) async fn attachments(
        self,
        id: &ClusterId,
        spec: &ClusterSpec,
        occasion: Occasion,
        warnings: &mut Vec<String>,
    ) -> Result<Attachments> {
        let can_wait = matches!(occasion, Occasion::Asked | Occasion::Scheduled);
        let (mut attachments, mut seen) = (Attachments::default(), BTreeSet::new());
        for placed in flatten(&spec.components) {
            let sum = placed.spec.rendered.as_ref().map(|rendered| rendered.sha256);
            let Some(sum) = sum.filter(|sum| seen.insert(*sum)) else { continue };
            let lack = format!("it lacks the rendered objects of {}", placed.path);
            let advice = "Apply the spec's file again with -f";
            match self.api.payload(&id.queue(), sum).await {
                Ok(Some(payload)) => attachments.components.push(payload),
                Ok(None) => warnings.push(format!("{lack}, which are not stored. {advice}")),
                Err(error) if can_wait && !matches!(error, ApiError::Unreadable(_)) => {
                    return Err(error.into());
                }
                Err(error) => warnings.push(format!("{lack}: {error}")),
            }
        }
        // Someone who can only read the bucket must not find the login in it unencrypted.
        let is_private = self.settings.passphrase.is_some() || !spec.backups.allow_unencrypted;
        let s3 = spec.backups.s3.as_ref();
        if let Some(s3) = s3.filter(|s3| is_private && is_object_name(&s3.credentials)) {
            match self.api.get(Kind::SECRET, &id.namespace, &s3.credentials).await {
                Ok(secret) => attachments.s3_login = secret.as_ref().map(stored::entries).unwrap_or_default(),
                Err(error) if can_wait => return Err(error.into()),
                Err(error) => warnings.push(format!("it lacks the Secret {}: {error}", s3.credentials)),
            }
        }
        Ok(attachments)
    }

    /// Restores the login only for the store that it belongs to. Otherwise a spec could send it to a server of its choosing.
    pub(in crate::engine) async fn restore_login(
        self,
        id: &ClusterId,
        spec: &ClusterSpec,
        backup: &Manifest,
        Attachments { s3_login, .. }: &Attachments,
    ) -> Result<()> {
        let is_same_store = spec.backups.s3 == backup.spec.backups.s3;
        if let Some(s3) = spec.backups.s3.as_ref().filter(|_| is_same_store && !s3_login.is_empty()) {
            let secret = json!({"metadata": {"name": s3.credentials}, "stringData": s3_login});
            self.api.create_if_absent(Kind::SECRET, &id.namespace, secret).await?;
        }
        Ok(())
    }
}
