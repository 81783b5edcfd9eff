//! A component as a spec stores it. No field here names a file: those are a [`Source`], which only a file has.

use std::collections::BTreeMap;
use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::release::StoredChart;
use crate::model::ids::Digest;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("required" = ["name"]))]
pub struct ComponentSpec {
    /// A name that no sibling has.
    pub name: String,
    /// If `false`, it is skipped with its children and dependents, and what it and its children created is pruned.
    /// Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// If its files, chart or kinds are missing, it is skipped and what it created stays. If it fails, the plan
    /// warns and skips its dependents. Default: `false`.
    #[serde(skip_serializing_if = "Not::not")]
    pub optional: bool,
    /// Components that must work first, with their children. A name is looked up among siblings, then further
    /// out. `parent/child` also works.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// The namespace for objects that name none. It is created if needed. Default: the parent's, or `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The limit for each of its waits, at most `24h`. Default: `--step-timeout`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<String>,
    /// If `false`, it is done once it is applied. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<bool>,
    /// A cluster of real hosts has both by default. A component of either name configures that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub builtin: Option<Builtin>,
    /// Kubernetes objects, inline. Every viewer can read them, so a Secret is refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Value>,
    /// Written by Quorate in place of `manifests` or `helm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rendered: Option<Rendered>,
    /// Written by Quorate: why an optional component could not be rendered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
    /// Limits `replicas`, `featureGates` and `extraArgs` to the workload of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
    /// The number of replicas of its workloads.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub replicas: Option<u32>,
    /// Feature gates for its workloads.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feature_gates: BTreeMap<String, bool>,
    /// Flags for each workload's first container. They replace any of the same name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_args: BTreeMap<String, String>,
    /// Replacement images, by container name or by the old image without its tag.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, String>,
    /// Serving certificates to issue.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<Serving>,
    /// Components that start when this one works.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<WrittenComponent>")]
    pub children: Vec<ComponentSpec>,
}

/// A component has at most one of `manifests`, `helm`, `objects` and `builtin`. With none, it only groups its
/// children.
#[derive(JsonSchema)]
#[schemars(extend("x-quorate-only" = true))]
#[expect(dead_code, reason = "only its schema is used: the checker takes the files and charts out")]
pub struct WrittenComponent {
    /// Files, or folders of `.yaml`, `.yml` and `.json` files, relative to the spec file. Up to 64 MiB.
    #[schemars(extend("type" = ["string", "array"]))]
    pub manifests: Option<Vec<String>>,
    /// A Helm chart.
    pub helm: Option<Chart>,
    #[schemars(flatten)]
    pub stored: ComponentSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Builtin {
    KubeletBootstrap,
    Dns,
}

impl Builtin {
    /// A cluster of real hosts has them all, unless its spec has a component of that name.
    pub const ALL: [Self; 2] = [Self::KubeletBootstrap, Self::Dns];

    pub fn name(self) -> &'static str {
        match self {
            Self::KubeletBootstrap => "kubelet-bootstrap",
            Self::Dns => "dns",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|builtin| builtin.name() == name)
    }
}

/// Objects that are stored apart, in Secrets named by their checksum.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Rendered {
    /// Where the objects came from.
    pub from: String,
    /// Their checksum.
    pub sha256: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Serving {
    /// The Service that it is for.
    pub service: String,
    /// The Secret to store it in.
    pub secret: String,
}

/// The objects or the chart that a [`Rendered`] refers to. It has no `Debug`, as it may hold Secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    /// Set if it holds Secrets, so that the checksum is of no use for guessing them.
    pub salt: String,
    pub objects: Vec<Value>,
    /// With one, there are no `objects`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<StoredChart>,
}

impl Payload {
    /// Its objects, or those that its chart rendered to.
    pub fn into_objects(self) -> Vec<Value> {
        self.chart.and_then(|chart| chart.rendering).map_or(self.objects, |rendering| rendering.templates)
    }
}

/// The files or the chart of one component. It cannot be stored, so it can never come from an API.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// `parent/child`.
    pub component: String,
    pub field: String,
    pub manifests: Vec<String>,
    pub chart: Option<Chart>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("required" = ["chart"]))]
pub struct Chart {
    /// A path, `REPO/NAME`, or an `https://` or `oci://` URL.
    pub chart: String,
    /// The chart's version.
    pub version: Option<String>,
    /// The URL of the chart's repository.
    pub repo: Option<String>,
    /// Whether to reach an OCI registry without TLS. Default: `false`.
    pub plain_http: bool,
    /// The release name. Default: the component's name.
    pub release: Option<String>,
    /// Files of values.
    pub values_files: Vec<String>,
    /// Values, inline.
    #[schemars(extend("type" = "object"))]
    pub values: Option<Value>,
}

impl Chart {
    /// Whether it is a folder or an archive on this machine.
    pub fn is_local(&self) -> bool {
        self.chart.starts_with(['.', '/']) || (self.repo.is_none() && !self.chart.contains('/'))
    }
}

/// A component with what it takes from those above it.
pub struct Placed<'a> {
    /// `parent/child`.
    pub path: String,
    /// Its place in the spec, such as `spec.components[0].children[1]`.
    pub field: String,
    pub spec: &'a ComponentSpec,
    pub namespace: &'a str,
    pub optional: bool,
    /// It, or the one above it, that is switched off.
    pub disabled: Option<String>,
}

/// Every component, each before its children.
pub fn flatten(components: &[ComponentSpec]) -> Vec<Placed<'_>> {
    fn visit<'a>(specs: &'a [ComponentSpec], above: Option<usize>, all: &mut Vec<Placed<'a>>) {
        for (index, spec) in specs.iter().enumerate() {
            let parent = above.map(|above| &all[above]);
            let path = parent.map_or(spec.name.clone(), |parent| format!("{}/{}", parent.path, spec.name));
            let list = parent.map_or("spec.components".into(), |parent| format!("{}.children", parent.field));
            let inherited = parent.map_or("default", |parent| parent.namespace);
            let disabled_above = parent.and_then(|parent| parent.disabled.clone());
            let placed = Placed {
                field: format!("{list}[{index}]"),
                spec,
                namespace: spec.namespace.as_deref().unwrap_or(inherited),
                optional: spec.optional || parent.is_some_and(|parent| parent.optional),
                disabled: disabled_above.or((spec.enabled == Some(false)).then(|| path.clone())),
                path,
            };
            all.push(placed);
            visit(&spec.children, Some(all.len() - 1), all);
        }
    }
    let mut all = Vec::new();
    visit(components, None, &mut all);
    all
}

pub fn find_mut<'a>(components: &'a mut [ComponentSpec], path: &str) -> Option<&'a mut ComponentSpec> {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let found = components.iter_mut().find(|component| component.name == first)?;
    if rest.is_empty() { Some(found) } else { find_mut(&mut found.children, rest) }
}

pub fn payloads(components: &[ComponentSpec]) -> Vec<Digest> {
    flatten(components).iter().filter_map(|placed| Some(placed.spec.rendered.as_ref()?.sha256)).collect()
}

pub fn parent_of(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(parent, _)| parent)
}

/// Whether `path` is `above` or one of its descendants.
pub fn is_within(path: &str, above: &str) -> bool {
    path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// What a `dependsOn` of the component `from` means: a sibling, or else the nearest further out.
pub fn resolve(name: &str, from: &str, exists: impl Fn(&str) -> bool) -> Option<String> {
    let scopes = std::iter::successors(parent_of(from), |scope| parent_of(scope));
    scopes.map(|scope| format!("{scope}/{name}")).chain([name.to_owned()]).find(|path| exists(path))
}

/// The names so that each comes after all that it needs, and otherwise as given; or else a cycle.
pub fn in_order<'a>(needs: &[(&'a str, Vec<&'a str>)]) -> Result<Vec<&'a str>, Vec<&'a str>> {
    let mut left: Vec<_> = needs.iter().collect();
    let mut order = Vec::new();
    let mut waiting: BTreeMap<&str, &Vec<&str>> = needs.iter().map(|(name, needs)| (*name, needs)).collect();
    while let Some(&(first, _)) = left.first().copied() {
        let blocker = |name: &str| waiting.get(name)?.iter().copied().find(|need| waiting.contains_key(need));
        let Some(free) = left.iter().position(|(name, _)| blocker(name).is_none()) else {
            let mut trail = vec![first];
            while let Some(next) = trail.last().and_then(|last| blocker(last)) {
                let seen = trail.iter().position(|name| *name == next);
                trail.push(next);
                if let Some(start) = seen {
                    return Err(trail.split_off(start));
                }
            }
            return Err(trail);
        };
        let (name, _) = left.remove(free);
        waiting.remove(name);
        order.push(*name);
    }
    Ok(order)
}
