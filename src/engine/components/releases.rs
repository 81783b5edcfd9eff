//! Reads what Helm and the ledger have recorded of releases.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::PARALLEL_READS;
use crate::drivers::kube::{ApiError, Kind, Objects, Scope, plainly};
use crate::engine::parallel;
use crate::manifests::parts::Renderings;
use crate::manifests::{kinds, release, stored};
use crate::model::components::ledger::Ledger;
use crate::model::components::part::Bundle;
use crate::model::components::release::{LiveRelease, ReleaseId};
use crate::model::components::set::Site;
use crate::model::ids::QueueId;

/// Where one owner keeps its ledger, and the renderings of its releases.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub target: &'a Objects,
    pub namespace: &'a str,
    pub owner: &'a str,
}

impl<'a> Records<'a> {
    pub fn new(target: &'a Objects, site: &Site, subject: &'a QueueId, owner: &'a str) -> Self {
        let namespace = if *site == (Site::Management {}) { &subject.namespace } else { "kube-system" };
        Self { target, namespace, owner }
    }

    pub async fn ledger(self) -> Result<Ledger, ApiError> {
        let secret =
            self.target.api.get(Kind::SECRET, self.namespace, &stored::ledger_name(self.owner)).await?;
        Ok(secret.as_ref().map(stored::ledger).transpose()?.unwrap_or_default())
    }

    pub fn queue(self, release: &ReleaseId) -> QueueId {
        stored::release_queue(self.namespace, self.owner, release)
    }

    /// Helm keeps each revision in a Secret.
    pub async fn revisions(self, id: &ReleaseId) -> Result<Vec<Value>, ApiError> {
        let (scope, labels) =
            (Scope::Namespace(id.namespace.clone()), format!("owner=helm,name={}", id.name));
        self.target.api.list(Kind::SECRET, &scope, &labels, Value::clone).await.map_err(plainly)
    }

    pub async fn release(self, id: &ReleaseId, ledger: &Ledger) -> Result<LiveRelease, ApiError> {
        let (mut history, record) =
            (release::history(self.revisions(id).await?)?, ledger.releases.get(id).cloned());
        for object in history.objects.iter_mut().chain(&mut history.hooks) {
            let own = object.id();
            let is_namespaced = match self.target.resource_of(&own).await {
                Ok(Some(resource)) => resource.namespaced,
                // It may be served by the release itself, which this plan repairs.
                Ok(None) | Err(ApiError::Rejected { code: 500.., .. }) => !kinds::is_cluster_scoped(&own),
                Err(error) => return Err(error),
            };
            let Some(metadata) = object.value["metadata"].as_object_mut() else { continue };
            if !is_namespaced {
                metadata.remove("namespace");
            } else if own.namespace.is_empty() {
                metadata.insert("namespace".into(), id.namespace.as_str().into());
            }
        }
        let rendering = match &record {
            Some(record) => {
                self.target.api.assembled(&self.queue(id), record.rendering).await.map_err(plainly)?
            }
            None => None,
        };
        Ok(LiveRelease { history, record, rendering })
    }

    /// Each release that is wanted, or that the ledger has.
    pub async fn releases(
        self,
        bundle: &Bundle,
        ledger: &Ledger,
    ) -> Result<BTreeMap<ReleaseId, LiveRelease>, ApiError> {
        let ids = BTreeSet::from_iter(
            bundle.releases().map(|(_, release)| &release.id).chain(ledger.releases.keys()),
        );
        let each = ids.into_iter().map(async |id| Ok((id.clone(), self.release(id, ledger).await?)));
        parallel::try_all(PARALLEL_READS, each).await.map(BTreeMap::from_iter)
    }
}

/// For each chart that is installed as it is stored: what it rendered to then.
pub fn installed(bundle: &Bundle, live: &BTreeMap<ReleaseId, LiveRelease>) -> Renderings {
    let each = bundle.releases().filter_map(|(_, release)| {
        Some((release.id.clone(), live.get(&release.id)?.installed(release)?.clone()))
    });
    each.collect()
}
