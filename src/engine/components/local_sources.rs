//! Reads the files and charts that the caller's own spec file names. Nothing from an API gets here.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use serde_json::Value;

use super::Components;
use super::reading::{self, SourceError, whole};
use crate::drivers::artifacts::download_small;
use crate::drivers::helm::Release;
use crate::drivers::kube::{Api, ApiError, Capabilities};
use crate::drivers::pki::random;
use crate::engine::observe::cluster_of;
use crate::engine::{Error, Result, lock, parallel};
use crate::interop::karmada;
use crate::manifests::stored::{self, HEAVIEST_SPEC, LARGEST_PAYLOAD};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::components::set::{SetSpec, Site};
use crate::model::components::spec::{Payload, Placed, Rendered, Source, find_mut, flatten};
use crate::model::ids::{Digest, QueueId};
use crate::model::plan::{Inputs, Request, Subject};
use crate::model::program::Program;
use crate::model::spec::ClusterSpec;
use crate::model::text::{list, size};

const PARALLEL_RENDERS: usize = 4;

/// What the caller gave on their own command line.
#[derive(Default)]
pub struct LocalSources {
    payloads: Mutex<BTreeMap<Digest, Payload>>,
    /// Warnings about how each payload was rendered.
    warnings: Mutex<BTreeMap<Digest, String>>,
    pub context: OnceLock<Api>,
}

impl LocalSources {
    pub(in crate::engine) fn payload(&self, sum: Digest) -> Option<Payload> {
        lock(&self.payloads).get(&sum).cloned()
    }

    /// Stores what a plan's spec names and the caller gave, so that any engine can run it.
    pub(in crate::engine) async fn store(&self, api: &Api, inputs: &Inputs) -> Result<()> {
        let payloads = Vec::from_iter(inputs.payloads().into_iter().filter_map(|sum| self.payload(sum)));
        let queue = inputs.queue();
        let puts = payloads.iter().map(|payload| api.put_payload(&queue, payload));
        Ok(parallel::try_all(PARALLEL_RENDERS, puts).await.map(drop)?)
    }

    pub(super) fn warnings(&self, sums: &[Digest]) -> Vec<String> {
        let all = lock(&self.warnings);
        sums.iter().filter_map(|sum| all.get(sum).cloned()).collect()
    }

    pub(in crate::engine) fn keep(&self, from: String, payload: Payload) -> Rendered {
        let sha256 = stored::checksum(&payload);
        lock(&self.payloads).insert(sha256, payload);
        Rendered { from, sha256 }
    }
}

/// What the components of one file are rendered with.
pub(super) struct RenderContext<'a> {
    folder: &'a Path,
    capabilities: Capabilities,
    /// The size of all that has been rendered so far. Many components may name one large file.
    weight: AtomicUsize,
}

impl<'a> RenderContext<'a> {
    /// For the spec file at `path`, while nothing is known of its target.
    pub fn new(path: &'a Path, spec: &ClusterSpec) -> Self {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let wanted = spec.versions.and_then(|versions| versions.kubernetes);
        let version = Some(wanted.unwrap_or(Program::KubeApiserver.default_version()).to_string());
        Self { folder, capabilities: Capabilities { version, apis: Vec::new() }, weight: AtomicUsize::new(0) }
    }

    /// The last two arguments, and the result, are as for [`reading::chart`].
    pub async fn read(
        &self,
        source: &Source,
        placed: &Placed<'_>,
        stored: &[Value],
        kept: &mut Vec<String>,
    ) -> Result<(String, Vec<Value>), SourceError> {
        let Self { folder, capabilities, weight } = self;
        let (from, objects) = match &source.chart {
            Some(chart) => {
                let (name, namespace) = (&placed.spec.name, placed.namespace);
                let release = Release { chart, folder, name, namespace, capabilities };
                reading::chart(&release, stored, kept).await?
            }
            None => reading::manifests(folder, &source.manifests).await?,
        };
        let own: usize = objects.iter().map(stored::weigh).sum();
        if weight.fetch_add(own, Relaxed) + own > HEAVIEST_SPEC {
            let most = size(HEAVIEST_SPEC as u64);
            let why = format!("the components come to more than {most} together. Move some to another set");
            return Err(SourceError::Broken(why));
        }
        Ok((from, objects))
    }
}

/// How a component was rendered before.
struct Past {
    last: Option<Rendered>,
    /// Of the components of its namespace whose paths are gone. It may be one of them, renamed or regrouped.
    former: Vec<Digest>,
}

impl Past {
    fn of(placed: &Placed, all: &[Placed], before: &[Placed]) -> Self {
        let last =
            before.iter().find(|old| old.path == placed.path).and_then(|old| old.spec.rendered.clone());
        let is_gone = |old: &&Placed| all.iter().all(|now| now.path != old.path);
        let former = before.iter().filter(is_gone).filter(|old| old.namespace == placed.namespace);
        Self { last, former: former.filter_map(|old| Some(old.spec.rendered.as_ref()?.sha256)).collect() }
    }
}

impl Components<'_> {
    /// Reads and renders the files and charts that a spec file names. Their paths are relative to its folder.
    pub async fn read_local_sources(
        self,
        request: &mut Request,
        path: &Path,
        crds: Option<&Path>,
    ) -> Result<()> {
        let (queue, Some(file)) = (&request.subject.queue(), &mut request.file) else { return Ok(()) };
        let sources = std::mem::take(&mut file.sources);
        let has_charts = sources.iter().any(|source| source.chart.is_some());
        let mut context = RenderContext::new(path, &file.spec);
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
        // A chart rendered without the target's capabilities could lose objects, which would then be pruned.
        if has_charts && let Some(site) = site {
            let unknown = format!("charts are rendered for what {site} serves, which is unknown");
            let failed = |error: Error| Error::Failed(format!("{unknown}: {error}"));
            let target = self.reach(&site, &queue.namespace).await.map_err(failed)?;
            context.capabilities = target.capabilities().await.map_err(|error| failed(error.into()))?;
        }
        let (all, before) = (flatten(components), flatten(&before));
        let each = sources.iter().filter_map(|source| {
            let placed = all.iter().find(|placed| placed.path == source.component)?;
            Some(self.load_one(queue, source, placed, Past::of(placed, &all, &before), &context))
        });
        let outcomes = parallel::try_all(PARALLEL_RENDERS, each).await?;
        for (source, outcome) in sources.iter().zip(outcomes) {
            if let Some(component) = find_mut(components, &source.component) {
                (component.rendered, component.missing) = outcome;
            }
        }
        Ok(())
    }

    /// Returns the new rendering, or else the `last` one and why the source is missing now.
    async fn load_one(
        self,
        queue: &QueueId,
        source: &Source,
        placed: &Placed<'_>,
        Past { last, former }: Past,
        context: &RenderContext<'_>,
    ) -> Result<(Option<Rendered>, Option<String>)> {
        if placed.disabled.is_some() {
            return Ok((last, Some("it was disabled when its file was applied".into())));
        }
        let fetch = async |sum| match self.engine.local_sources.payload(sum) {
            Some(payload) => Ok(payload),
            None => if_readable(self.api.payload(queue, sum).await).map(Option::unwrap_or_default),
        };
        let (mut stored, mut kept) = (Payload::default(), Vec::new());
        if let Some(last) = &last {
            stored = fetch(last.sha256).await?;
        } else if source.chart.is_some() {
            for sum in former {
                stored.objects.extend(fetch(sum).await?.objects);
            }
        }
        let read = context.read(source, placed, &stored.objects, &mut kept).await;
        let wrong = |why: String| Error::BadInput(format!("{}: {why}", source.field));
        let (from, objects) = match read {
            Ok(read) => read,
            Err(SourceError::Missing(why)) if placed.optional => return Ok((last, Some(why))),
            Err(SourceError::Missing(why)) => {
                return Err(wrong(format!("{why}. Fix that, or make the component optional")));
            }
            Err(SourceError::Broken(why)) => return Err(wrong(why)),
        };
        // The stored salt is used again, so that the same files give the same checksum.
        let needs_salt = stored.salt.is_empty() && objects.iter().any(|object| object["kind"] == "Secret");
        let salt = if needs_salt { hex::encode(random::<16>()) } else { stored.salt };
        let rendered = self.engine.local_sources.keep(from, Payload { salt, objects });
        if !kept.is_empty() {
            let warning = format!(
                "the chart of {} generates {}, so each keeps its stored text, with any setting that is part of it. To change one, give it in values",
                placed.path,
                list(kept)
            );
            lock(&self.engine.local_sources.warnings).insert(rendered.sha256, warning);
        }
        Ok((Some(rendered), None))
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
        given.crds = Some(self.engine.local_sources.keep(from, Payload { salt: String::new(), objects }));
        Ok(())
    }
}

/// Someone who only looks at a plan need not be able to read what is stored.
fn if_readable<T>(read: Result<Option<T>, ApiError>) -> Result<Option<T>, ApiError> {
    match read {
        Err(ApiError::Forbidden(_) | ApiError::MissingKind { .. }) => Ok(None),
        other => other,
    }
}
