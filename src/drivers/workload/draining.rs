//! Cordons nodes, and takes the pods off them.

use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::ClusterClient;
use super::nodes::readiness;
use crate::drivers::kube::{ApiError, Kind};
use crate::model::health::Readiness;
use crate::model::text::{abridged, list};
use crate::parse::object::{is_deleting, namespace_and_name, typed};

/// On a node that a plan has cordoned, so that no plan undoes a person's cordon. Its value is a [`Cordon`].
pub(super) const CORDONED: &str = "quorate.dev/cordoned";
/// Why a plan has left the node cordoned.
pub(super) const CORDON_REASON: &str = "quorate.dev/cordon-reason";
/// That of the class `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// What a node is cordoned for. Only the same kind of work ends a cordon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cordon {
    /// A rollout, a patch or a removal.
    Plan,
    Power,
    Shutdown,
    /// It takes the place of any other, and its end ends any other.
    Maintenance,
}

impl Cordon {
    fn value(self) -> &'static str {
        match self {
            Self::Plan => "true",
            Self::Power => "power",
            Self::Shutdown => "shutdown",
            Self::Maintenance => "maintenance",
        }
    }

    pub(super) fn ends(self, node: &Node) -> bool {
        node.annotations()
            .get(CORDONED)
            .is_some_and(|value| value == self.value() || self == Self::Maintenance)
    }
}

pub(super) fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

/// Whether a drain leaves it alone.
pub(super) fn stays(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed"))
        || controller(pod).is_some_and(|owner| ["DaemonSet", "Node"].contains(&owner.kind.as_str()))
}

/// The pod and the volumes that an eviction would delete, in words, if it has any.
pub(super) fn empty_dirs(object: &Value) -> Option<String> {
    let (namespace, name) = namespace_and_name(object);
    let names = match typed::<Pod>(object) {
        Ok(pod) if stays(&pod) => return None,
        Ok(pod) => list(pod.spec?.volumes?.iter().filter(|it| it.empty_dir.is_some()).map(|it| &it.name)),
        Err(_) => "its volumes cannot be read".into(),
    };
    (!names.is_empty()).then(|| format!("pod {namespace}/{name} ({names})"))
}

pub(super) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

impl ClusterClient {
    pub async fn cordon(&self, name: &str, cordon: Cordon) -> Result<(), ApiError> {
        let Some(node) = self.get_node(name).await? else { return Ok(()) };
        let takes_over = cordon == Cordon::Maintenance
            && node.annotations().get(CORDONED).is_some_and(|value| value != cordon.value());
        if takes_over || !is_cordoned(&node) { self.set_cordon(&node, Some(cordon)).await } else { Ok(()) }
    }

    /// Says whether the node takes pods now. It does not if something else has cordoned it.
    pub async fn uncordon(&self, name: &str, cordon: Cordon) -> Result<bool, ApiError> {
        match self.get_node(name).await? {
            Some(node) if cordon.ends(&node) => self.set_cordon(&node, None).await.map(|()| true),
            other => Ok(!other.as_ref().is_some_and(is_cordoned)),
        }
    }

    pub async fn is_cordoned_for(&self, name: &str, cordon: Cordon) -> Result<bool, ApiError> {
        Ok(self.get_node(name).await?.is_some_and(|node| cordon.ends(&node)))
    }

    async fn set_cordon(&self, node: &Node, cordon: Option<Cordon>) -> Result<(), ApiError> {
        let metadata = json!({"annotations": {CORDONED: cordon.map(Cordon::value), CORDON_REASON: null}});
        let patch = json!({"metadata": metadata, "spec": {"unschedulable": cordon.map(|_| true)}});
        self.api.patch(Kind::NODE, &json!(node), patch).await.map(drop)
    }

    /// Tells whoever finds the node cordoned why a plan has left it so.
    pub async fn explain_cordon(&self, name: &str, reason: &str) -> Result<(), ApiError> {
        let Some(node) = self.get_node(name).await?.filter(is_cordoned) else { return Ok(()) };
        let patch = json!({"metadata": {"annotations": {CORDON_REASON: abridged(reason)}}});
        self.api.patch(Kind::NODE, &json!(node), patch).await.map(drop)
    }

    pub async fn empty_dirs_on(&self, node: &str) -> Result<Vec<String>, ApiError> {
        Ok(self.api.pods_on(node).await?.iter().filter_map(empty_dirs).collect())
    }

    /// Evicts what it may from a cordoned node, and says what is still in the way.
    pub async fn drain(&self, name: &str) -> Result<Vec<String>, ApiError> {
        let Some(node) = self.get_node(name).await? else { return Ok(Vec::new()) };
        let mut left = Vec::new();
        for object in self.api.pods_on(name).await? {
            let (namespace, pod_name) = namespace_and_name(&object);
            let why = match typed::<Pod>(&object) {
                Err(_) => "cannot be read; delete it yourself".to_owned(),
                Ok(pod) if stays(&pod) => continue,
                // A kubelet that is gone will never confirm the deletion.
                Ok(_) if is_deleting(&object) && readiness(&node) == Readiness::Silent => continue,
                Ok(_) if is_deleting(&object) => "is stopping".to_owned(),
                Ok(pod) if controller(&pod).is_none() => {
                    "has no controller to recreate it on another node; delete it yourself".to_owned()
                }
                Ok(pod) => match self.api.evict(pod.metadata).await {
                    Ok(()) | Err(ApiError::Gone(_) | ApiError::Conflict(_)) => "is stopping".to_owned(),
                    Err(ApiError::Rejected { message, .. }) => format!("cannot be evicted: {message}"),
                    Err(error) => return Err(error),
                },
            };
            left.push(format!("pod {namespace}/{pod_name} {why}"));
        }
        Ok(left)
    }

    /// Deletes the pods that a controller will create again, whatever their budgets say, and names those that are
    /// still there. Critical pods stay, because the others may need their DNS or storage in order to stop.
    pub async fn delete_pods_on(&self, name: &str) -> Result<Vec<String>, ApiError> {
        let mut left = Vec::new();
        for object in self.api.pods_on(name).await? {
            let Ok(pod) = typed::<Pod>(&object) else { continue };
            let is_critical = pod.spec.as_ref().and_then(|spec| spec.priority) >= Some(CRITICAL_PRIORITY);
            if stays(&pod) || is_critical || controller(&pod).is_none() {
                continue;
            }
            if !is_deleting(&object) {
                match self.api.delete(Kind::POD, &object).await {
                    Ok(()) | Err(ApiError::Conflict(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            let (namespace, pod) = namespace_and_name(&object);
            left.push(format!("pod {namespace}/{pod} is stopping"));
        }
        Ok(left)
    }
}
