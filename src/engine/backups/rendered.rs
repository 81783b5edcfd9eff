//! Takes rendered components out of the backup that a spec names in `restoreFrom`.

use std::collections::BTreeMap;

use super::Backups;
use super::finding::refused;
use crate::engine::{Error, Result};
use crate::model::backup::{BackupName, Manifest};
use crate::model::components::spec::{ComponentSpec, Payload, flatten, payloads};
use crate::model::ids::{ClusterId, Digest};
use crate::model::spec::ClusterSpec;
use crate::model::text::list;

impl Backups<'_> {
    /// Adds a backup's rendered components to the local sources, so that a plan stores those that it names.
    async fn load(self, id: &ClusterId, spec: &ClusterSpec, name: &BackupName) -> Result<Manifest> {
        let backup = self.backup_stores(&[(id, spec)]).await.named(Some(&id.namespace), name).await?;
        let attachments = backup.attachments(self.settings.passphrase.as_ref()).await;
        for payload in attachments.map_err(|fault| refused(&backup.place(), &fault))?.components {
            self.engine.local_sources.keep(name.to_string(), payload);
        }
        Ok(backup.manifest)
    }

    /// The components as they were rendered in the backup that a spec is founded from. A chart that is rendered again then
    /// keeps the passwords that it generated, which the restored data depends on.
    pub(in crate::engine) async fn backed_up_components(
        self,
        id: &ClusterId,
        spec: &ClusterSpec,
    ) -> Result<Option<Vec<ComponentSpec>>> {
        let Some(name) = &spec.restore_from else { return Ok(None) };
        Ok(Some(self.load(id, spec, name).await?.spec.components))
    }

    /// Adds the rendered objects that a spec names and `found` lacks, from the backup of its `restoreFrom`.
    pub(in crate::engine) async fn add_backed_up(
        self,
        id: &ClusterId,
        spec: &ClusterSpec,
        found: &mut BTreeMap<Digest, Payload>,
    ) -> Result<()> {
        let lacking = without_objects(spec, found);
        let Some(name) = spec.restore_from.as_ref().filter(|_| !lacking.is_empty()) else { return Ok(()) };
        let loaded = self.load(id, spec, name).await;
        // A component that is switched off has no use for its objects yet, but they are stored all the same.
        for sum in payloads(&spec.components) {
            found.extend(self.engine.local_sources.payload(sum).map(|payload| (sum, payload)));
        }
        match (loaded, without_objects(spec, found)) {
            (_, lost) if lost.is_empty() => Ok(()),
            (Err(error), lost) => {
                Err(Error::Refused(format!("the rendered objects of {lost} are not stored, and {error}")))
            }
            (Ok(_), lost) => Err(Error::BadInput(format!(
                "the rendered objects of {lost} are neither stored nor in the backup {name}. In the spec, give each its \
                 `manifests` or `helm` in place of `rendered`. Or add `missing: lost` to it, which leaves its objects as the backup has them"
            ))),
        }
    }
}

/// The components in use whose rendered objects are not among `found`, as a list.
fn without_objects(spec: &ClusterSpec, found: &BTreeMap<Digest, Payload>) -> String {
    let mut all = flatten(&spec.components);
    all.retain(|placed| placed.disabled.is_none() && placed.spec.missing.is_none());
    all.retain(|placed| placed.spec.rendered.as_ref().is_some_and(|it| !found.contains_key(&it.sha256)));
    list(all.iter().map(|placed| &placed.path))
}
