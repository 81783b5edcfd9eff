//! A chart component as a Helm release: the stored chart, what Helm and Quorate have recorded, and what a plan does.
//! The types without `Debug` may hold passwords.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Not;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::part::{Object, ObjectId};
use super::work::Cascade;
use crate::model::ids::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseId {
    pub namespace: String,
    pub name: String,
}

impl ReleaseId {
    /// As arguments for helm.
    pub fn for_helm(&self) -> String {
        format!("{} -n {}", self.name, self.namespace)
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A chart with its values, as it is stored for any engine to install.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredChart {
    pub release: String,
    /// `NAME-VERSION`, as `helm list` has it.
    pub title: String,
    /// Each file in base64, by its path. An archive would also hold times, which differ between checkouts.
    pub files: BTreeMap<String, String>,
    pub values: Value,
    /// What it rendered to when its file was applied. It has none if it needed something that was not installed.
    pub rendering: Option<Rendering>,
    /// The target's [`History::latest`] when a dry run rendered it.
    pub rendered_after: Option<String>,
}

impl StoredChart {
    pub fn checksum(&self) -> Digest {
        Digest::of(json!(self.files).to_string().as_bytes())
    }

    /// A checksum of the chart and its values.
    pub fn inputs(&self) -> Digest {
        Digest::of(json!([self.checksum(), self.values]).to_string().as_bytes())
    }
}

/// What Helm made of a chart, before any override.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rendering {
    /// From the chart's `crds` folders.
    pub crds: Vec<Value>,
    /// The objects and the hooks, each annotated with its template.
    pub templates: Vec<Value>,
    /// The values that the release had when it was taken over, and that the spec has not set since.
    pub inherited: Value,
    pub is_upgrade: bool,
}

/// What a part has if it is a release.
#[derive(Clone, Debug, PartialEq)]
pub struct PartRelease {
    pub id: ReleaseId,
    /// The payload that has the chart.
    pub payload: Digest,
    pub title: String,
    pub checksum: Digest,
    pub inputs: Digest,
    /// As [`StoredChart::rendered_after`].
    pub rendered_after: Option<String>,
    pub is_rendered: bool,
    /// As [`Rendering::is_upgrade`].
    pub is_upgrade: bool,
    /// The paths of the inherited values.
    pub inherited: Vec<String>,
    pub hooks: Vec<Object>,
    /// By kind and name: the template of each object and hook.
    pub templates: BTreeMap<(String, String), String>,
}

impl PartRelease {
    pub fn template(&self, object: &Object) -> Option<&String> {
        let ObjectId { kind, name, .. } = object.id();
        self.templates.get(&(kind, name))
    }
}

/// The ledger's entry for a release. It is written before Helm runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseRecord {
    pub part: String,
    /// The plan that ran Helm last, and the revision that it was to make.
    pub plan: String,
    pub revision: u32,
    /// As [`StoredChart::inputs`].
    pub inputs: Digest,
    /// The checksum of the [`Rendering`], which is stored beside the ledger.
    pub rendering: Digest,
    /// A checksum of what the chart rendered to just after Helm had finished. Many charts depend on the revision or
    /// on what they look up, so only a difference from this is a change.
    pub baseline: Option<Digest>,
    /// Whether objects that Quorate applied itself are still to become the release.
    pub converts: bool,
    /// The revisions of workloads that were taken over unchanged. Writing one into its template would restart the pods.
    pub unstamped: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReleaseStatus {
    /// There is no release, or only the history of one that was uninstalled.
    #[default]
    Absent,
    Deployed,
    Failed,
    /// Helm is at work on it, or was killed.
    Pending,
    /// Helm is uninstalling it, or was stopped by a hook.
    Uninstalling,
}

/// Helm's own record of a release.
#[derive(Clone, Default)]
pub struct History {
    /// The latest, or 0.
    pub revision: u32,
    /// The UID of that revision's Secret, or empty. Numbers start again after an uninstall.
    pub latest: String,
    pub status: ReleaseStatus,
    /// Whether Quorate's Helm made the latest revision.
    pub is_by_quorate: bool,
    /// Whether the next revision is an upgrade. As in `helm upgrade --install`, it is also after someone else's failed
    /// install, which may only have timed out and have been running since.
    pub was_deployed: bool,
    /// Of the deployed revision and of those after it.
    pub objects: Vec<Object>,
    /// Of the latest revision.
    pub hooks: Vec<Object>,
    /// Of the deployed revision, or else of the latest.
    pub values: Value,
}

/// All that a target has recorded of one release.
#[derive(Clone, Default)]
pub struct LiveRelease {
    pub history: History,
    pub record: Option<ReleaseRecord>,
    /// The one that the record names.
    pub rendering: Option<Rendering>,
}

impl LiveRelease {
    /// Whether the owner of the record made the latest revision.
    pub fn is_ours(&self) -> bool {
        let History { revision, is_by_quorate, .. } = self.history;
        is_by_quorate && self.record.as_ref().is_some_and(|record| record.revision >= revision)
    }

    /// What Quorate last installed, if that was this chart with these values.
    pub fn rendering_of(&self, inputs: Digest) -> Option<&Rendering> {
        self.rendering.as_ref().filter(|_| self.record.as_ref().is_some_and(|record| record.inputs == inputs))
    }

    /// The same, unless the stored chart has been rendered since, for the next revision.
    pub fn installed(&self, release: &PartRelease) -> Option<&Rendering> {
        self.rendering_of(release.inputs).filter(|_| !self.is_next(release.rendered_after.as_ref()))
    }

    pub fn is_next(&self, rendered_after: Option<&String>) -> bool {
        rendered_after == Some(&self.history.latest)
    }

    /// Whether Helm has finished the revision that the record announces.
    pub fn is_deployed_by_us(&self) -> bool {
        let is_announced =
            self.record.as_ref().is_some_and(|record| record.revision == self.history.revision);
        is_announced && self.is_ours() && self.history.status == ReleaseStatus::Deployed
    }
}

/// What a plan does to one release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseWork {
    #[serde(flatten)]
    pub id: ReleaseId,
    pub action: ReleaseAction,
    /// The latest revision when the plan was made, or 0.
    pub revision: u32,
    /// An uninstall has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<PlannedChart>,
    pub hooks: Vec<Hook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedChart {
    pub title: String,
    pub sha256: Digest,
    pub objects: ObjectSource,
    /// The paths of the values that are kept from before the release was taken over.
    pub kept_values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReleaseAction {
    Install,
    Upgrade,
    /// Helm installed it, and Quorate has not managed it.
    TakeOver,
    /// Objects that Quorate applied itself become a release.
    Convert,
    /// Someone upgraded, rolled back or uninstalled it with Helm.
    Restore,
    /// It is upgraded only if it renders differently once its dependencies are installed.
    Check,
    Uninstall,
}

/// Where the objects come from that Helm installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ObjectSource {
    /// The dry run that the plan shows.
    DryRun,
    /// The revision that Quorate installed last.
    Installed,
    /// The chart is rendered again when its step runs.
    Deferred,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub id: ObjectId,
    /// Such as `pre-upgrade`.
    pub event: String,
    /// Whether there is a live object, which Helm deletes before or after it runs the hook.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub replaces: bool,
    /// Whether that object holds data.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub loses_data: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cascade: Option<Cascade>,
    /// The whole object as YAML.
    pub manifest: String,
}
