//! Whether the workloads that a drain has evicted are ready again. What they were like before is kept on the Node,
//! where a later engine finds it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ClusterClient;
use super::draining::{controller, stays};
use super::nodes::readiness;
use crate::drivers::kube::{ApiError, Kind, Scope};
use crate::model::health::Readiness;
use crate::parse::object::typed;

const BEFORE_DRAIN: &str = "quorate.dev/before-drain";
/// The controllers that say how many pods they want.
const SCALED: [Kind; 3] = [Kind::REPLICA_SET, Kind::STATEFUL_SET, Kind::REPLICATION_CONTROLLER];

#[derive(Serialize, Deserialize)]
struct BeforeDrain {
    plan: String,
    ready: bool,
    workloads: Vec<Workload>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Workload {
    namespace: String,
    kind: String,
    name: String,
    uid: String,
    /// How many of its pods were ready, on any node.
    ready: usize,
}

#[derive(Clone, Copy, Default)]
struct Pods {
    ready: usize,
    unready: usize,
}

impl Pods {
    /// As many are ready as before, or the workload has shrunk since and all that it wants are ready.
    fn have_recovered(self, before: usize, wanted: Option<usize>) -> bool {
        self.ready >= before || (self.unready == 0 && wanted.is_none_or(|wanted| self.ready >= wanted))
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// What another plan recorded says nothing about this one's drain.
fn recorded(node: &Node, plan: &str) -> Option<BeforeDrain> {
    serde_json::from_str(node.annotations().get(BEFORE_DRAIN)?)
        .ok()
        .filter(|it: &BeforeDrain| it.plan == plan)
}

impl ClusterClient {
    /// By the UID of their controller.
    async fn pods_of(&self, workloads: &[Workload]) -> Result<BTreeMap<String, Pods>, ApiError> {
        let read = |object: &Value| {
            let pod = typed::<Pod>(object).ok().filter(|pod| !stays(pod))?;
            Some((controller(&pod)?.uid.clone(), is_ready(&pod)))
        };
        let mut counted = BTreeMap::<_, Pods>::new();
        for namespace in BTreeSet::from_iter(workloads.iter().map(|workload| &workload.namespace)) {
            let pods = self.api.list(Kind::POD, &Scope::Namespace(namespace.clone()), "", read).await?;
            for (uid, is_ready) in pods.into_iter().flatten() {
                let pods = counted.entry(uid).or_default();
                *if is_ready { &mut pods.ready } else { &mut pods.unready } += 1;
            }
        }
        Ok(counted)
    }

    /// Comes before a plan's first eviction. A later call keeps that record.
    pub async fn record_workloads(&self, name: &str, plan: &str) -> Result<(), ApiError> {
        if self.get_node(name).await?.is_none_or(|node| recorded(&node, plan).is_some()) {
            return Ok(());
        }
        let workload = |object: &Value| {
            let pod = typed::<Pod>(object).ok().filter(|pod| !stays(pod))?;
            // A Job's pods end by themselves.
            let owner = controller(&pod).filter(|owner| owner.kind != "Job")?.clone();
            Some(Workload {
                namespace: pod.namespace()?,
                kind: owner.kind,
                name: owner.name,
                uid: owner.uid,
                ready: 0,
            })
        };
        let found = BTreeSet::from_iter(self.api.pods_on(name).await?.iter().filter_map(workload));
        let mut workloads = Vec::from_iter(found);
        let pods = self.pods_of(&workloads).await?;
        for workload in &mut workloads {
            workload.ready = pods.get(&workload.uid).map_or(0, |pods| pods.ready);
        }
        let Some(node) = self.get_node(name).await? else { return Ok(()) };
        let record =
            BeforeDrain { plan: plan.to_owned(), ready: readiness(&node) == Readiness::Ready, workloads };
        self.set_record(&node, Some(record)).await
    }

    async fn set_record(&self, node: &Node, record: Option<BeforeDrain>) -> Result<(), ApiError> {
        let annotations = json!({BEFORE_DRAIN: record.map(|record| json!(record).to_string())});
        self.api
            .patch(Kind::NODE, &json!(node), json!({"metadata": {"annotations": annotations}}))
            .await
            .map(drop)
    }

    pub async fn was_ready_before(&self, name: &str, plan: &str) -> Result<bool, ApiError> {
        Ok(self
            .get_node(name)
            .await?
            .and_then(|node| recorded(&node, plan))
            .is_some_and(|before| before.ready))
    }

    /// Names the recorded workloads that are not ready yet. Once there are none, it drops the record.
    pub async fn unrecovered_workloads(&self, name: &str, plan: &str) -> Result<Vec<String>, ApiError> {
        let Some(node) = self.get_node(name).await? else { return Ok(Vec::new()) };
        let Some(before) = recorded(&node, plan) else { return Ok(Vec::new()) };
        let (counted, mut left) = (self.pods_of(&before.workloads).await?, Vec::new());
        for Workload { namespace, kind, name, uid, ready } in &before.workloads {
            let pods = counted.get(uid).copied().unwrap_or_default();
            let mut wanted = None;
            if let Some(scaled) = SCALED.into_iter().find(|scaled| scaled.kind == kind && pods.ready < *ready)
            {
                let owner = self.api.get(scaled, namespace, name).await?;
                wanted =
                    Some(owner.and_then(|owner| owner["spec"]["replicas"].as_u64()).unwrap_or(0) as usize);
            }
            if !pods.have_recovered(*ready, wanted) {
                left.push(format!("{kind} {namespace}/{name} has {} of {ready} pods ready", pods.ready));
            }
        }
        if left.is_empty() {
            self.set_record(&node, None).await?;
        }
        Ok(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_has_recovered_once_it_is_as_ready_as_before_or_has_shrunk() {
        for (ready, unready, wanted, has_recovered) in [
            (3, 1, Some(4), true),
            (2, 1, Some(3), false),
            // Its third pod has not been created.
            (2, 0, Some(3), false),
            (2, 0, Some(2), true),
            (0, 0, Some(0), true),
            (2, 1, None, false),
            (2, 0, None, true),
        ] {
            assert_eq!(
                Pods { ready, unready }.have_recovered(3, wanted),
                has_recovered,
                "{ready} {unready} {wanted:?}"
            );
        }
    }
}
