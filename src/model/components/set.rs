//! A QuorateComponents: components for a cluster that exists already.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spec::{ComponentSpec, Rendered, payloads};
use crate::model::ids::{ClusterId, Digest, Uid};
use crate::model::text::shell_word;

pub const KIND: &str = "QuorateComponents";
/// A set's plans queue under its name with this, which no cluster's name can end in.
const QUEUE_SUFFIX: &str = ".components";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SetSpec {
    /// Left out of a file, it stays as it is stored. With none at all it is the management API.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub components: Vec<ComponentSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub karmada: Option<Karmada>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Karmada {
    /// In the target.
    pub namespace: String,
    /// That of the operator's resource.
    pub spec: Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crds: Option<Rendered>,
}

/// Where components go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Site {
    /// One that Quorate built, in the same namespace.
    Cluster(String),
    KubeconfigSecret(String),
    /// Stored, it is only a reminder: whoever plans or runs must name a context of their own.
    Context(String),
    Management {},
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
    pub fn command(&self, verb: &str, id: &ClusterId) -> String {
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
    pub id: ClusterId,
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

pub fn queue_of(set: &ClusterId) -> ClusterId {
    ClusterId::new(&set.namespace, format!("{}{QUEUE_SUFFIX}", set.name))
}

pub fn set_name(queue: &ClusterId) -> Option<&str> {
    queue.name.strip_suffix(QUEUE_SUFFIX)
}

pub fn queued_as(queue: &ClusterId) -> Option<ClusterId> {
    Some(ClusterId::new(&queue.namespace, set_name(queue)?))
}
