//! Reads and sets the labels and taints of Nodes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ClusterClient;
use crate::drivers::kube::{ApiError, Kind};
use crate::hostconf::node::{CONTROL_PLANE_ROLE, control_plane_taint};
use crate::model::spec::marks::{MARKS_ANNOTATION, Marks, MarksChange, NodeMarks, Taint};
use crate::parse::object::fields_of;

/// Each as the Node has it, and as Quorate reads it.
fn taints(node: &Node) -> impl Iterator<Item = (Value, Option<Taint>)> {
    let all = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    all.map(|taint| (json!(taint), Taint::deserialize(json!(taint)).ok()))
}

pub(super) fn of(node: &Node) -> NodeMarks {
    let taints = taints(node).filter_map(|(_, taint)| taint).collect();
    let owned: Option<Marks> =
        node.annotations().get(MARKS_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
    NodeMarks {
        present: Marks { labels: node.labels().clone(), taints },
        has_record: owned.is_some(),
        owned: owned.unwrap_or_default(),
    }
}

fn annotations(owned: &Marks) -> Value {
    json!({MARKS_ANNOTATION: json!(owned).to_string()})
}

impl ClusterClient {
    /// Creates a Node ahead of its kubelet, which may not give itself most labels.
    pub async fn create_node(
        &self,
        name: &str,
        NodeMarks { present, owned, .. }: &NodeMarks,
    ) -> Result<(), ApiError> {
        let metadata = json!({"name": name, "labels": present.labels, "annotations": annotations(owned)});
        let node = json!({"metadata": metadata, "spec": {"taints": present.taints}});
        self.api.create_if_absent(Kind::NODE, "", node).await.map(drop)
    }

    /// Says whether the Node changed. `stale` are the taints that its kubelet brought back as it registered again.
    pub async fn set_marks(
        &self,
        name: &str,
        wanted: &Marks,
        stale: &BTreeSet<Taint>,
    ) -> Result<bool, ApiError> {
        let Some(node) = self.get_node(name).await? else { return Ok(false) };
        let Some(MarksChange { sets, removes }) = of(&node).owning(stale).change_to(wanted) else {
            return Ok(false);
        };
        let mut labels = json!(sets.labels);
        for key in removes.labels.keys() {
            labels[key] = Value::Null;
        }
        let goes =
            |old: &Taint| removes.taints.contains(old) || sets.taints.iter().any(|new| new.clashes_with(old));
        let kept = taints(&node).filter(|(_, old)| !old.as_ref().is_some_and(goes)).map(|(json, _)| json);
        let taints = Vec::from_iter(kept.chain(sets.taints.iter().map(|taint| json!(taint))));
        let patch = json!({"metadata": {"labels": labels, "annotations": annotations(wanted)}, "spec": {"taints": taints}});
        self.api.patch(Kind::NODE, &json!(node), patch).await.map(|_| true)
    }

    /// Sets labels, and adds or removes the control planes' taint as `taint` says. Says whether the Node changed.
    pub async fn mark_node(&self, name: &str, labels: &Value, taint: Option<bool>) -> Result<bool, ApiError> {
        let Some(node) = self.get_node(name).await? else { return Ok(false) };
        let mut patch = json!({"metadata": {"labels": labels}});
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        let (ours, others): (Vec<_>, Vec<_>) = taints.partition(|taint| taint.key == CONTROL_PLANE_ROLE);
        if taint == Some(ours.is_empty()) {
            let added = ours.is_empty().then(|| json!(control_plane_taint()));
            patch["spec"]["taints"] = others.iter().map(|taint| json!(taint)).chain(added).collect();
        } else if fields_of(labels).all(|(key, value)| json!(node.labels().get(key)) == *value) {
            return Ok(false);
        }
        self.api.patch(Kind::NODE, &json!(node), patch).await.map(|_| true)
    }
}
