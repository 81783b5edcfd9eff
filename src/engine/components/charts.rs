//! Has Helm render a chart for its target, and keeps the values that the chart generated before.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::reading::{SourceError, parse};
use crate::drivers::access::Access;
use crate::drivers::helm::{Cluster, Helm, Request};
use crate::drivers::kube::Objects;
use crate::engine::Error;
use crate::manifests::generated::{self, fingerprint};
use crate::manifests::{reading, release};
use crate::model::components::part::Object;
use crate::model::components::release::{LiveRelease, ReleaseId, ReleaseStatus, Rendering, StoredChart};
use crate::model::ids::Digest;
use crate::model::program::Version;

#[derive(Clone, Copy)]
pub enum ChartTarget<'a> {
    Built(&'a Objects),
    /// It is to run this Kubernetes.
    Planned(Version),
}

#[derive(Clone, Copy)]
pub struct Renderer<'a> {
    pub helm: &'a Helm,
    pub target: ChartTarget<'a>,
    pub id: &'a ReleaseId,
    pub chart: &'a StoredChart,
    pub live: &'a LiveRelease,
    /// Whether the caller gave the chart, and did not get it from an API.
    pub is_own: bool,
    /// Whether to render an upgrade although Helm knows of no release.
    pub is_upgrade: bool,
}

pub struct Fresh {
    pub rendering: Rendering,
    /// Whether nothing has changed since Quorate installed it.
    pub is_installed: bool,
    /// Whether it differs from the `earlier` rendering only in what it generates.
    pub is_as_earlier: bool,
    /// The generated fields that keep their values.
    pub kept: Vec<String>,
}

/// The chart's values, over those that its release had before.
pub fn values(chart: &StoredChart, inherited: &Value) -> Value {
    let mut values = json!({});
    for more in [inherited, &chart.values].into_iter().filter(|more| more.is_object()) {
        release::merge(&mut values, more);
    }
    values
}

impl Renderer<'_> {
    /// Whether it renders the release's next revision, in a dry run on the target.
    pub fn is_dry_run(self) -> bool {
        let is_busy =
            matches!(self.live.history.status, ReleaseStatus::Pending | ReleaseStatus::Uninstalling);
        matches!(self.target, ChartTarget::Built(_)) && !is_busy
    }

    pub async fn once(self) -> Result<Rendering, SourceError> {
        let Self { helm, id, chart, live: LiveRelease { history, rendering, .. }, .. } = self;
        let inherited = rendering.as_ref().map_or(&history.values, |rendering| &rendering.inherited);
        let inherited = release::without(inherited, &chart.values);
        let values = values(chart, &inherited);
        let relay;
        let cluster = match self.target {
            ChartTarget::Planned(version) => Cluster::Planned(version),
            ChartTarget::Built(target) => {
                relay = target.api.relay(Access::ReadOnly, [].into()).await.map_err(Error::from)?;
                Cluster::At(&relay.url)
            }
        };
        let request = Request { id, chart, values: &values, cluster, checks_schema: self.is_own };
        let is_upgrade = self.is_upgrade || history.was_deployed;
        // Only `template` gives the CRDs, and only `upgrade` knows the number of the revision.
        let [mut templates, crds] = helm.template(request, is_upgrade).await?;
        if history.was_deployed && self.is_dry_run() {
            templates = helm.dry_run_upgrade(request).await?;
        }
        let read = |bytes| parse(vec![(format!("what helm made of {}", chart.title), bytes)]);
        let (templates, crds) = tokio::try_join!(read(templates), read(crds))?;
        let rendering = Rendering { crds, templates, inherited, is_upgrade };
        if release::is_too_large(chart, &rendering) {
            let remedy = "Save the output of `helm template --include-crds`, and give that file as manifests";
            let why = format!("{} is too large for a Helm release, which holds 1 MiB. {remedy}", chart.title);
            return Err(SourceError::Broken(why));
        }
        Ok(rendering)
    }

    /// Renders in a later second than any before, so that a time in an object counts as generated.
    async fn again(self) -> Result<Vec<Value>, SourceError> {
        let past = Duration::from_nanos(Timestamp::now().subsec_nanosecond().unsigned_abs().into());
        tokio::time::sleep(Duration::from_secs(1).saturating_sub(past)).await;
        Ok(self.once().await?.templates)
    }

    /// A checksum of what it renders to now, without what it generates. There is none if it has more objects than were
    /// `installed`, so that the next plan adds them.
    pub async fn baseline(self, installed: &Rendering) -> Result<Option<Digest>, SourceError> {
        let first = self.once().await?.templates;
        if release::has_gained(&first, &installed.templates) {
            return Ok(None);
        }
        Ok(Some(fingerprint(&first, &self.again().await?)))
    }

    /// `earlier` are renderings that were never installed, or not by Helm.
    pub async fn fresh(self, earlier: &[Value]) -> Result<Fresh, SourceError> {
        let (mut rendering, live) = (self.once().await?, self.live);
        let installed = live.rendering_of(self.chart.inputs());
        let baseline = installed.and(live.record.as_ref()).and_then(|record| record.baseline);
        let first = rendering.templates.clone();
        if baseline == Some(fingerprint(&first, &first)) {
            return Ok(Fresh {
                rendering,
                is_installed: true,
                is_as_earlier: first == earlier,
                kept: Vec::new(),
            });
        }
        let second = if first == earlier { first.clone() } else { self.again().await? };
        let recorded = live.rendering.iter().flat_map(|rendering| &rendering.templates).cloned();
        let mut before = Vec::from_iter(recorded.clone().filter(|_| live.is_ours()));
        for (object, _) in first.iter().zip(&second).filter(|(first, second)| first != second) {
            before.extend(self.live_twin(object).await?);
        }
        before.extend(recorded.chain(earlier.iter().cloned()));
        let kept = generated::settle(&mut rendering.templates, &second, &before);
        let is_installed = baseline == Some(fingerprint(&first, &second))
            || installed.is_some_and(|installed| installed.templates == rendering.templates);
        let is_as_earlier = fingerprint(&first, &second) == fingerprint(earlier, &second);
        Ok(Fresh { rendering, is_installed, is_as_earlier, kept })
    }

    /// The live object, with its namespace written as the rendered one has it.
    async fn live_twin(self, rendered: &Value) -> Result<Option<Value>, Error> {
        let (ChartTarget::Built(target), mut id) = (self.target, Object::from(rendered.clone()).id()) else {
            return Ok(None);
        };
        let Some(resource) = target.resource_of(&id).await?.filter(|_| !id.name.is_empty()) else {
            return Ok(None);
        };
        if id.namespace.is_empty() {
            id.namespace.clone_from(&self.id.namespace);
        }
        let mut live = target.get(&resource, &id).await?.as_ref().map(reading::tidy);
        if let Some(live) = &mut live {
            live["metadata"]["namespace"] = rendered["metadata"]["namespace"].clone();
        }
        Ok(live)
    }
}
