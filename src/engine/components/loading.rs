//! From one component's files or chart to the payload that its spec refers to.

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::charts::{ChartTarget, Renderer};
use super::local_sources::if_readable;
use super::reading::{self, SourceError};
use super::{Components, Records};
use crate::drivers::helm::Helm;
use crate::drivers::pki::random;
use crate::engine::{Error, Result};
use crate::manifests::stored::{self, HEAVIEST_SPEC};
use crate::manifests::{parts, release};
use crate::model::components::ledger::Ledger;
use crate::model::components::release::{LiveRelease, ReleaseId, StoredChart};
use crate::model::components::spec::{Payload, Placed, Rendered, Source};
use crate::model::ids::{Digest, QueueId};
use crate::model::program::Program;
use crate::model::spec::ClusterSpec;
use crate::model::text::{list, size};

/// What the components of one file are read with.
pub(super) struct SourceReader<'a> {
    folder: &'a Path,
    /// Or why there is none.
    pub helm: Result<Helm, String>,
    pub target: ChartTarget<'a>,
    /// The size of all that has been read so far. Many components may name one large file.
    weight: AtomicUsize,
}

impl<'a> SourceReader<'a> {
    /// For the spec file at `path`, while nothing is known of its target.
    pub fn new(path: &'a Path, spec: &ClusterSpec) -> Self {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let wanted = spec.versions.and_then(|versions| versions.kubernetes);
        let target = ChartTarget::Planned(wanted.unwrap_or(Program::KubeApiserver.default_version()));
        Self { folder, helm: Err("helm is not installed".into()), target, weight: AtomicUsize::new(0) }
    }

    pub fn helm(&self) -> Result<&Helm, SourceError> {
        self.helm.as_ref().map_err(|why| SourceError::Missing(why.clone()))
    }

    /// Gives where it came from, in words. A chart is not rendered yet.
    pub async fn read(&self, source: &Source, placed: &Placed<'_>) -> Result<(String, Payload), SourceError> {
        let Some(given) = &source.chart else {
            let (from, objects) = reading::manifests(self.folder, &source.manifests).await?;
            return Ok((from, Payload { objects, ..Payload::default() }));
        };
        let chart = reading::chart(self.helm()?, self.folder, given, &placed.spec.name).await?;
        let version = given.version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        Ok((format!("chart {}{version}", given.chart), Payload { chart: Some(chart), ..Payload::default() }))
    }

    pub fn count(&self, payload: &Payload) -> Result<(), SourceError> {
        let own = stored::weigh(&json!(payload));
        if self.weight.fetch_add(own, Relaxed) + own > HEAVIEST_SPEC {
            let most = size(HEAVIEST_SPEC as u64);
            let why = format!("the components come to more than {most} together. Move some to another set");
            return Err(SourceError::Broken(why));
        }
        Ok(())
    }
}

/// How a component was rendered before.
pub(super) struct Past {
    last: Option<Rendered>,
    /// Of the components of its namespace whose paths are gone. It may be one of them, renamed or regrouped.
    former: Vec<Digest>,
    /// Whether something that it depends on may not be installed yet.
    awaits_others: bool,
}

impl Past {
    pub fn of(placed: &Placed, all: &[Placed], before: &[Placed], ledger: &Ledger) -> Self {
        let last =
            before.iter().find(|old| old.path == placed.path).and_then(|old| old.spec.rendered.clone());
        let is_gone = |old: &&Placed| all.iter().all(|now| now.path != old.path);
        let former = before.iter().filter(is_gone).filter(|old| old.namespace == placed.namespace);
        let former = former.filter_map(|old| Some(old.spec.rendered.as_ref()?.sha256)).collect();
        Self {
            last,
            former,
            awaits_others: parts::needs(placed, all).iter().any(|need| !ledger.is_ready(need)),
        }
    }
}

pub(super) struct Loader<'a> {
    pub components: Components<'a>,
    pub queue: &'a QueueId,
    pub reader: SourceReader<'a>,
    /// `None` until the target is built.
    pub records: Option<Records<'a>>,
    pub ledger: &'a Ledger,
}

impl Loader<'_> {
    /// Returns the new payload, or else the last one and why the source is missing now.
    pub async fn load(
        &self,
        source: &Source,
        placed: &Placed<'_>,
        past: Past,
    ) -> Result<(Option<Rendered>, Option<String>)> {
        if placed.disabled.is_some() {
            return Ok((past.last, Some("it was disabled when its file was applied".into())));
        }
        let Components { api, engine } = self.components;
        let fetch = async |sum| match engine.local_sources.payload(sum) {
            Some(payload) => Ok(payload),
            None => if_readable(api.payload(self.queue, sum).await).map(Option::unwrap_or_default),
        };
        let mut last = Payload::default();
        if let Some(rendered) = &past.last {
            last = fetch(rendered.sha256).await?;
        } else if source.chart.is_some() {
            for sum in &past.former {
                last.objects.extend(fetch(*sum).await?.into_objects());
            }
        }
        let read = async {
            let (from, mut payload) = self.reader.read(source, placed).await?;
            let mut warning = None;
            if let Some(chart) = &mut payload.chart {
                warning = self.render(chart, placed, &last, past.awaits_others).await?;
            }
            self.reader.count(&payload).map(|()| (from, payload, warning))
        };
        let wrong = |why: String| Error::BadInput(format!("{}: {why}", source.field));
        let (from, mut payload, warning) = match read.await {
            Ok(read) => read,
            Err(SourceError::Missing(why)) if placed.optional => return Ok((past.last, Some(why))),
            Err(SourceError::Missing(why)) => {
                return Err(wrong(format!("{why}. Fix that, or make the component optional")));
            }
            Err(SourceError::Broken(why)) => return Err(wrong(why)),
        };
        // The stored salt is used again, so that the same files give the same checksum.
        let has_secrets =
            payload.chart.is_some() || payload.objects.iter().any(|object| object["kind"] == "Secret");
        payload.salt =
            if has_secrets && last.salt.is_empty() { hex::encode(random::<16>()) } else { last.salt };
        Ok((Some(engine.local_sources.keep_own(from, payload, warning)), None))
    }

    /// Adds the rendering to a chart, and gives any warning about it.
    async fn render(
        &self,
        chart: &mut StoredChart,
        placed: &Placed<'_>,
        last: &Payload,
        awaits_others: bool,
    ) -> Result<Option<String>, SourceError> {
        let id = &ReleaseId { namespace: placed.namespace.into(), name: chart.release.clone() };
        let live = &match self.records {
            Some(records) => records.release(id, self.ledger).await.map_err(Error::from)?,
            None => LiveRelease::default(),
        };
        let (helm, target, earlier) = (self.reader.helm()?, self.reader.target, last.clone().into_objects());
        let renderer = Renderer { helm, target, id, chart, live, is_own: true, is_upgrade: false };
        let mut fresh = match renderer.fresh(&earlier).await {
            Err(why) if awaits_others => {
                let path = &placed.path;
                return Ok(Some(format!(
                    "the chart of {path} does not render before its dependencies are installed, so its objects cannot be shown: {why}"
                )));
            }
            fresh => fresh?,
        };
        // Quorate applied these objects itself, and now they change: that is an upgrade to the chart.
        let was_applied =
            live.record.as_ref().map_or(self.ledger.has_worked(&placed.path), |record| record.converts);
        if was_applied && !live.history.was_deployed && !are_among(&fresh.rendering.templates, &earlier) {
            fresh = Renderer { is_upgrade: true, ..renderer }.fresh(&earlier).await?;
        }
        let (inputs, after) = (chart.inputs(), renderer.is_dry_run().then(|| live.history.latest.clone()));
        let is_last = |old: &&StoredChart| {
            (&old.release, old.inputs()) == (&id.name, inputs) && !live.is_next(old.rendered_after.as_ref())
        };
        match last.chart.as_ref().filter(is_last) {
            _ if !fresh.is_installed || !live.history.was_deployed => {
                (chart.rendering, chart.rendered_after) = (Some(fresh.rendering), after)
            }
            // The spec then stays as it is.
            Some(old) => chart.clone_from(old),
            None => chart.rendering.clone_from(&live.rendering),
        }
        let advice = "so each keeps its stored text, with any setting that is part of it. To change one, give it in values";
        Ok((!fresh.kept.is_empty())
            .then(|| format!("the chart of {} generates {}, {advice}", placed.path, list(fresh.kept))))
    }
}

/// Whether each of a chart's objects is among the `earlier` ones, unchanged.
fn are_among(templates: &[Value], earlier: &[Value]) -> bool {
    let plain = |object| release::split_template(object).1;
    let earlier = Vec::from_iter(earlier.iter().map(plain));
    templates.iter().filter(|object| !release::is_hook(object)).all(|object| earlier.contains(&plain(object)))
}
