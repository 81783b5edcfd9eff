//! Reads the files and charts that the caller's own spec file names. Nothing from an API gets here.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, OnceLock};

use super::charts::ChartTarget;
use super::loading::{Loader, Past, SourceReader};
use super::reading::whole;
use super::{Components, OWN, Records};
use crate::drivers::artifacts::{Progress, download_small};
use crate::drivers::helm::Helm;
use crate::drivers::kube::{Api, ApiError};
use crate::engine::observe::cluster_of;
use crate::engine::{Error, Result, lock, parallel};
use crate::interop::karmada;
use crate::manifests::stored::{self, LARGEST_PAYLOAD};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::components::ledger::Ledger;
use crate::model::components::set::{SetSpec, Site};
use crate::model::components::spec::{Payload, Rendered, find_mut, flatten};
use crate::model::ids::{Digest, QueueId};
use crate::model::plan::{Inputs, Request, Subject};

const PARALLEL_RENDERS: usize = 4;

/// What the caller gave on their own command line.
#[derive(Default)]
pub struct LocalSources {
    payloads: Mutex<BTreeMap<Digest, Payload>>,
    /// Those that do not come from a backup, each with any warning about how it was rendered.
    own: Mutex<BTreeMap<Digest, Option<String>>>,
    pub context: OnceLock<Api>,
}

impl LocalSources {
    pub(in crate::engine) fn payload(&self, sum: Digest) -> Option<Payload> {
        lock(&self.payloads).get(&sum).cloned()
    }

    pub(in crate::engine) fn is_own(&self, sum: Digest) -> bool {
        lock(&self.own).contains_key(&sum)
    }

    /// Stores what a plan's spec names and the caller gave, so that any engine can run it.
    pub(in crate::engine) async fn store(&self, api: &Api, inputs: &Inputs) -> Result<()> {
        let payloads = Vec::from_iter(inputs.payloads().into_iter().filter_map(|sum| self.payload(sum)));
        let queue = inputs.queue();
        let puts = payloads.iter().map(|payload| api.put_payload(&queue, payload));
        Ok(parallel::try_all(PARALLEL_RENDERS, puts).await.map(drop)?)
    }

    pub(super) fn warnings(&self, sums: &[Digest]) -> Vec<String> {
        let all = lock(&self.own);
        sums.iter().filter_map(|sum| all.get(sum).cloned().flatten()).collect()
    }

    /// Keeps what was read from the caller's own files.
    pub(super) fn keep_own(&self, from: String, payload: Payload, warning: Option<String>) -> Rendered {
        let rendered = self.keep(from, payload);
        lock(&self.own).insert(rendered.sha256, warning);
        rendered
    }

    pub(in crate::engine) fn keep(&self, from: String, payload: Payload) -> Rendered {
        let sha256 = stored::checksum(&payload);
        lock(&self.payloads).insert(sha256, payload);
        Rendered { from, sha256 }
    }
}

impl Components<'_> {
    /// Reads and renders the files and charts that a spec file names. Their paths are relative to its folder.
    pub async fn read_local_sources(
        self,
        request: &mut Request,
        path: &Path,
        crds: Option<&Path>,
        progress: Progress<'_>,
    ) -> Result<()> {
        let (queue, Some(file)) = (&request.subject.queue(), &mut request.file) else { return Ok(()) };
        let sources = std::mem::take(&mut file.sources);
        let has_charts = sources.iter().any(|source| source.chart.is_some());
        let owner = if file.set.is_some() { queue.to_string() } else { OWN.to_owned() };
        let target;
        let mut reader = SourceReader::new(path, &file.spec);
        let (components, before, site) = match (&mut file.set, &request.subject) {
            (Some(spec), Subject::Components(id)) => {
                let stored = self.api.set(id).await?.map(|found| found.set);
                let before = stored.and_then(|set| set.status.applied.or(set.spec.ok())).unwrap_or_default();
                spec.target = spec.target.take().or(before.target.clone());
                self.load_crds(queue, spec, &before, crds).await?;
                let site = spec.site();
                (&mut spec.components, before.components, Some(site))
            }
            _ if sources.is_empty() => return Ok(()),
            _ => {
                let id = cluster_of(&request.subject)?;
                let stored = if_readable(self.api.cluster(id).await)?.map(|found| found.cluster);
                let built = stored.as_ref().filter(|stored| stored.status.phase == ClusterPhase::Built);
                let standing = stored.as_ref().and_then(Cluster::standing_spec);
                let mut before = standing.map(|spec| spec.components.clone());
                if before.is_none() && has_charts {
                    before = self.engine.backups().backed_up_components(id, &file.spec).await?;
                }
                let site = built.map(|_| Site::Cluster(queue.name.clone()));
                (&mut file.spec.components, before.unwrap_or_default(), site)
            }
        };
        let mut records = None;
        if has_charts {
            let found = self.engine.sources.helm(progress).await;
            reader.helm = found.map(|(_, path)| Helm(path)).map_err(|error| error.to_string());
            // A chart rendered without its target could lose objects, which would then be pruned.
            if let Some(site) = site {
                let unknown = format!("charts are rendered for what {site} has, which is unknown");
                let failed = |error: Error| Error::Failed(format!("{unknown}: {error}"));
                target = self.reach(&site, &queue.namespace).await.map_err(failed)?;
                let own = Records::new(&target, &site, queue, &owner);
                records = Some((own, own.ledger().await.map_err(|error| failed(error.into()))?));
                reader.target = ChartTarget::Built(&target);
            }
        }
        let (all, before, unbuilt) = (flatten(components), flatten(&before), Ledger::default());
        let ledger = records.as_ref().map_or(&unbuilt, |(_, ledger)| ledger);
        let loader = Loader {
            components: self,
            queue,
            reader,
            records: records.as_ref().map(|(records, _)| *records),
            ledger,
        };
        let each = sources.iter().filter_map(|source| {
            let placed = all.iter().find(|placed| placed.path == source.component)?;
            Some(loader.load(source, placed, Past::of(placed, &all, &before, ledger)))
        });
        let outcomes = parallel::try_all(PARALLEL_RENDERS, each).await?;
        for (source, outcome) in sources.iter().zip(outcomes) {
            if let Some(component) = find_mut(components, &source.component) {
                (component.rendered, component.missing) = outcome;
            }
        }
        Ok(())
    }

    async fn load_crds(
        self,
        queue: &QueueId,
        spec: &mut SetSpec,
        before: &SetSpec,
        file: Option<&Path>,
    ) -> Result<()> {
        let Some(given) = spec.karmada.as_mut().filter(|given| given.crds.is_none() || file.is_some()) else {
            return Ok(());
        };
        let url = karmada::crd_url(&given.spec);
        let earlier = before.karmada.as_ref().filter(|old| karmada::crd_url(&old.spec) == url);
        let earlier = earlier.and_then(|old| old.crds.clone());
        let (from, tarball) = match (file, earlier) {
            (Some(file), _) => {
                (file.file_name().unwrap_or_default().display().to_string(), whole(file).await?)
            }
            (_, Some(earlier))
                if !karmada::always_downloads(&given.spec)
                    && self.api.payload(queue, earlier.sha256).await?.is_some() =>
            {
                given.crds = Some(earlier);
                return Ok(());
            }
            _ => {
                let advice = "Give the tarball with --karmada-crds";
                let failed =
                    |why| Error::Failed(format!("Karmada's CRDs cannot be fetched: {why}. {advice}"));
                ("crdTarball".to_owned(), download_small(&url, LARGEST_PAYLOAD).await.map_err(failed)?)
            }
        };
        let objects = karmada::crds(&tarball)
            .map_err(|why| Error::BadInput(format!("Karmada's CRDs, from {from}, cannot be used: {why}")))?;
        given.crds = Some(self.engine.local_sources.keep(from, Payload { objects, ..Payload::default() }));
        Ok(())
    }
}

/// Someone who only looks at a plan need not be able to read what is stored.
pub(super) fn if_readable<T>(read: Result<Option<T>, ApiError>) -> Result<Option<T>, ApiError> {
    match read {
        Err(ApiError::Forbidden(_) | ApiError::MissingKind { .. }) => Ok(None),
        other => other,
    }
}
