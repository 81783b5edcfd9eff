//! Components as they are rendered: a flat list of parts, each with the objects to apply.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::release::PartRelease;
use crate::model::text::shell_word;

/// What stands, as a value of a Secret's `data` or as a `caBundle`, for something that Quorate issues.
/// `STORE/ENTRY` follows it. No base64 has a colon, so no real value looks like this.
pub const ISSUED: &str = "issued:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bundle {
    /// A part may come after any other, earlier or later in the list.
    pub parts: Vec<Part>,
    pub inner: Option<InnerApi>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    /// `parent/child` for a child.
    pub name: String,
    /// The parts that must be ready first.
    pub after: Vec<String>,
    pub absent: Option<Absence>,
    /// Whether its failure is only a warning.
    pub optional: bool,
    /// Whether it counts as done once it is applied.
    pub unawaited: bool,
    pub timeout_seconds: Option<u64>,
    /// Where objects go that name no namespace. It is created if need be, and never deleted.
    pub namespace: String,
    pub objects: Vec<Object>,
    pub issue: Option<Issue>,
    /// Whether it is ready only once the inner API answers.
    pub serves_inner: bool,
    /// Whether its objects come from Quorate's own templates.
    pub own_templates: bool,
    pub release: Option<PartRelease>,
}

impl Part {
    /// Whether Helm applies this object of the part. Quorate applies a chart's `crds`, its own certificates and what it
    /// holds back for them.
    pub fn leaves_to_helm(&self, object: &Object) -> bool {
        !object.late && self.release.as_ref().is_some_and(|release| release.template(object).is_some())
    }

    /// Whether it is a chart that cannot be rendered until its dependencies are installed.
    pub fn is_unrendered(&self) -> bool {
        self.release.as_ref().is_some_and(|release| !release.is_rendered)
    }

    pub fn hooks(&self) -> impl Iterator<Item = &Object> {
        self.release.iter().flat_map(|release| &release.hooks)
    }

    /// Every object that it has a use for.
    pub fn ids(&self) -> impl Iterator<Item = ObjectId> {
        self.objects.iter().chain(self.hooks()).map(Object::id).chain(self.store())
    }

    /// The Secret with its keys and certificates.
    pub fn store(&self) -> Option<ObjectId> {
        let (namespace, name) = (self.namespace.clone(), self.issue.as_ref()?.store.clone());
        Some(ObjectId { kind: "Secret".into(), namespace, name, ..ObjectId::default() })
    }
}

impl Bundle {
    /// The parts that are installed, or that keep what they made.
    pub fn kept(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| !matches!(part.absent, Some(Absence::Unwanted(_))))
    }

    pub fn releases(&self) -> impl Iterator<Item = (&Part, &PartRelease)> {
        self.parts.iter().filter_map(|part| Some((part, part.release.as_ref()?)))
    }

    /// The part, and all that come before it, however indirectly.
    pub fn needs<'a>(&'a self, part: &'a Part) -> Vec<&'a Part> {
        let mut others: BTreeMap<&str, &Part> =
            self.parts.iter().map(|other| (&*other.name, other)).collect();
        others.remove(&*part.name);
        let (mut needed, mut next) = (vec![part], 0);
        while let Some(&last) = needed.get(next) {
            needed.extend(last.after.iter().filter_map(|name| others.remove(&**name)));
            next += 1;
        }
        needed
    }
}

/// Why a part is skipped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Absence {
    /// It is not wanted, so what it made is pruned.
    Unwanted(String),
    /// It is wanted but cannot be installed now, so what it made stays.
    Missing(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub value: Value,
    /// Whether it goes to the inner API, and not to the target.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inner: bool,
    /// Whether it registers the part's pods with an API, and so is held back until they are ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self { value, inner: false, late: false }
    }
}

/// An API server that runs as pods of the target. It is reached by forwarding a port to one of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InnerApi {
    /// `the Karmada API`.
    pub title: String,
    pub namespace: String,
    /// A label selector.
    pub pods: String,
    pub port: u16,
    /// The Service in front of the pods, for people's kubeconfigs.
    pub service: String,
    /// The [`Issue::store`] with the next two. The server's certificate must cover `localhost`.
    pub store: String,
    pub authority: String,
    pub admin: String,
}

/// Keys and certificates, kept as the entries of one Secret in the part's namespace. A CA or a
/// leaf called `x` has the entries `x.crt` and `x.key`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issue {
    pub store: String,
    pub authorities: Vec<CaRequest>,
    pub leaves: Vec<LeafRequest>,
    /// How long a leaf lasts.
    pub days: u32,
    /// Each has the entries `x.key` and `x.pub`, and is never replaced.
    pub signing_keys: Vec<String>,
    pub kubeconfigs: Vec<KubeconfigRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CaRequest {
    pub name: String,
    pub common_name: String,
    /// The namespace and name of a Secret in the target whose `tls.crt` and `tls.key` are to be used.
    pub from: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeafRequest {
    pub name: String,
    pub signer: String,
    pub user: String,
    pub group: Option<String>,
    /// With any, it can serve.
    pub names: Vec<String>,
    pub client: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KubeconfigRequest {
    pub entry: String,
    pub server: String,
    /// Its signer is the CA that is trusted.
    pub leaf: String,
}

/// Which object, whatever its version.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inner: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub kind: String,
    /// Empty for a kind that has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

impl ObjectId {
    pub fn is_job(&self) -> bool {
        self.group == "batch" && self.kind == "Job"
    }

    /// As arguments for kubectl.
    pub fn for_kubectl(&self) -> String {
        let dot = if self.group.is_empty() { "" } else { "." };
        let object = shell_word(&format!("{}{dot}{}/{}", self.kind.to_lowercase(), self.group, self.name));
        if self.namespace.is_empty() { object } else { format!("{object} -n {}", self.namespace) }
    }
}

impl Object {
    pub fn id(&self) -> ObjectId {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        ObjectId {
            inner: self.inner,
            group: self.api_version().split_once('/').map_or("", |(group, _)| group).to_owned(),
            kind: text(&self.value["kind"]),
            namespace: text(&self.value["metadata"]["namespace"]),
            name: text(&self.value["metadata"]["name"]),
        }
    }

    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}
