//! What the steps of builds and rollouts share to put the spec's files on hosts.

use std::collections::BTreeMap;

use crate::drivers::machine::FileEdit;
use crate::engine::run::ClusterHandle;
use crate::engine::spec_files::read_secrets;
use crate::engine::{Error, Result};
use crate::model::host::spec_files::{FileChange, FileSecrets, WantedFiles};
use crate::model::spec::ClusterSpec;

/// It fails if a Secret is no longer the one that was approved. `pins` has their versions.
pub async fn secrets(
    cluster: &ClusterHandle,
    spec: &ClusterSpec,
    pins: &BTreeMap<String, String>,
) -> Result<FileSecrets> {
    let secrets = read_secrets(cluster.ctx.api(), &cluster.id.namespace, &[spec]).await?;
    for (name, secret) in &secrets {
        if secret.as_ref().is_ok_and(|secret| pins.get(name) != Some(&secret.version)) {
            return Err(Error::Stale(format!("the Secret {name} has changed since the plan was made")));
        }
    }
    Ok(secrets)
}

pub fn edits(wanted: &WantedFiles, changes: impl IntoIterator<Item = FileChange>) -> Vec<FileEdit> {
    changes.into_iter().map(|change| FileEdit { file: wanted.get(&change.path).cloned(), change }).collect()
}
