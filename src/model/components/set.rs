//! A QuorateComponents: components for a cluster that exists already.

use std::fmt;

use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::spec::{ComponentSpec, Rendered, WrittenComponent, payloads};
use crate::model::ids::{Digest, SetId, Uid};
use crate::model::spec::MOST_APPROVALS;
use crate::model::text::shell_word;

pub const KIND: &str = "QuorateComponents";

/// Components for a cluster that exists. An edit does nothing until a plan for it is approved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SetSpec {
    /// Where the components go. Give one field. Default: the stored target, or `management` for a new set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Site>,
    /// How many different people must approve a plan. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_APPROVALS))]
    pub approvals: Option<usize>,
    /// The components to install.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<WrittenComponent>")]
    pub components: Vec<ComponentSpec>,
    /// Written by Quorate for a Karmada resource.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub karmada: Option<Karmada>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-quorate-only" = true))]
pub struct Karmada {
    /// The namespace in the target.
    pub namespace: String,
    /// The Karmada resource's spec.
    #[schemars(extend("type" = "object"))]
    pub spec: Value,
    /// Karmada's CRDs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crds: Option<Rendered>,
}

/// Where components go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = one_field_per_variant)]
pub enum Site {
    /// A cluster that Quorate built, in this namespace. Its `approvals` apply too.
    Cluster(String),
    /// A Secret in this namespace with a kubeconfig under the key `kubeconfig`, `value` or `config`.
    KubeconfigSecret(String),
    /// A context of your own kubeconfig. Once stored it is only a reminder: whoever plans names their own.
    Context(String),
    /// The management API itself. Write `{}`.
    Management {},
}

fn one_field_per_variant(site: &mut Schema) {
    let mut fields = json!({});
    for variant in site.get("oneOf").and_then(Value::as_array).into_iter().flatten() {
        for (name, field) in variant["properties"].as_object().into_iter().flatten() {
            fields[name] = field.clone();
            fields[name]["description"] = variant["description"].clone();
        }
    }
    *site = json_schema!({"type": "object", "maxProperties": 1, "properties": fields});
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster(name) => write!(f, "cluster {name}"),
            Self::KubeconfigSecret(name) => write!(f, "the cluster of Secret {name}"),
            Self::Context(name) => write!(f, "context {name}"),
            Self::Management {} => f.write_str("the management API"),
        }
    }
}

impl SetSpec {
    pub fn site(&self) -> Site {
        self.target.clone().unwrap_or(Site::Management {})
    }

    /// The command that does `verb` to the set `id`, from wherever it is run.
    pub fn command(&self, verb: &str, id: &SetId) -> String {
        let kind = if self.karmada.is_some() { "karmada" } else { "components" };
        let command = format!("quorate {verb} {kind}/{} -n {}", id.name, id.namespace);
        match &self.target {
            Some(Site::Context(name)) => format!("{command} --target-context {}", shell_word(name)),
            _ => command,
        }
    }

    pub fn approvals(&self) -> usize {
        self.approvals.unwrap_or(1)
    }

    pub fn payloads(&self) -> Vec<Digest> {
        let crds = self.karmada.iter().filter_map(|karmada| Some(karmada.crds.as_ref()?.sha256));
        payloads(&self.components).into_iter().chain(crds).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ComponentSet {
    pub id: SetId,
    pub uid: Uid,
    pub generation: i64,
    pub deleting: bool,
    pub spec: Result<SetSpec, String>,
    pub status: SetStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SetStatus {
    /// The spec of the last plan that started.
    pub applied: Option<SetSpec>,
    pub plan: String,
    /// That plan's [`super::work::ComponentWork::identity`].
    pub identity: Option<Uid>,
}

/// The name in `components/NAME` or `karmada/NAME`.
pub fn named(target: &str) -> Option<&str> {
    ["components/", "karmada/"].iter().find_map(|prefix| target.strip_prefix(prefix))
}
