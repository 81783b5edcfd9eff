//! Joining nodes to a built cluster, labelling them, draining them and removing them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequestCondition as Condition;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::ResourceExt;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::ClusterClient;
use super::draining::{CORDON_REASON, CORDONED, is_cordoned};
use super::node_details::conditions;
use crate::drivers::kube::{ApiError, Kind, Scope, Watched};
use crate::drivers::pki::random;
use crate::hostconf::reservation::Resources;
use crate::interop::signing_request::{self, SigningRequest};
use crate::model::health::{NodeState, Nodes, Readiness};
use crate::model::node::NodeCondition;
use crate::model::text::abridged;
use crate::parse::object::{Unreadable, metadata, name_of, typed};

const SYSTEM: &str = "kube-system";
const NODE_LEASES: &str = "kube-node-lease";
const TOKEN_LIFE: Duration = Duration::from_mins(15);
const NODE_LEASE: Duration = Duration::from_secs(40);
/// Keeps the published health small when a whole site is cut off.
const MOST_SILENT: usize = 100;

pub enum NodeNews {
    All(Nodes),
    /// `None` for a Node that was deleted.
    One(String, Option<Box<NodeState>>),
}

/// Names the policy that keeps a removed node from registering again.
fn bar_of(node: &str) -> String {
    format!("quorate-removed-{}", &node[..node.floor_char_boundary(200)].trim_end_matches(['.', '-']))
}

pub(super) fn readiness(node: &Node) -> Readiness {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let Some(ready) = conditions.find(|condition| condition.type_ == "Ready") else {
        return Readiness::Silent;
    };
    match ready.status.as_str() {
        "True" => Readiness::Ready,
        "False" => Readiness::NotReady(ready.message.clone().unwrap_or("it is not ready".into())),
        _ => Readiness::Silent,
    }
}

/// One that cannot be read is NotReady. Were it silent, it might be replaced.
fn state(object: &Value) -> NodeState {
    let Ok(node) = typed::<Node>(object) else {
        let readiness = Readiness::NotReady("its Node object cannot be read".into());
        return NodeState { name: name_of(object), readiness, ..NodeState::default() };
    };
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let conditions = conditions(&node);
    NodeState {
        name: name_of(object),
        since: conditions.iter().find(|found| found.kind == "Ready").and_then(|ready| ready.since),
        pressures: conditions
            .into_iter()
            .filter(NodeCondition::is_pressure)
            .map(|found| found.kind)
            .collect(),
        version: info.and_then(|info| info.kubelet_version.parse().ok()),
        readiness: readiness(&node),
        left_cordoned: node.annotations().contains_key(CORDONED) && is_cordoned(&node),
        cordoned_for_shutdown: super::Cordon::Shutdown.ends(&node) && is_cordoned(&node),
        cordon_reason: node.annotations().get(CORDON_REASON).map(|reason| abridged(reason)),
        boot_id: info.map(|info| info.boot_id.clone()),
        cordoned: is_cordoned(&node),
        marks: super::marks::of(&node),
    }
}

fn renewed(lease: &Value) -> Result<Option<Timestamp>, Unreadable> {
    Ok(typed::<Lease>(lease)?.spec.and_then(|spec| Some(spec.renew_time?.0)))
}

impl ClusterClient {
    pub(super) async fn get_node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self.api.get(Kind::NODE, "", name).await?.as_ref().map(typed).transpose()?)
    }

    /// A token for one kubelet, and its Secret, to be deleted once it is used.
    pub async fn mint_token(&self, node: &str) -> Result<(SecretString, Value), ApiError> {
        let (id, token) = (hex::encode(random::<3>()), hex::encode(random::<8>()));
        let entries = [
            ("description", format!("Joins {node}")),
            ("token-id", id.clone()),
            ("token-secret", token.clone()),
            ("expiration", format!("{:.0}", Timestamp::now() + TOKEN_LIFE)),
            ("usage-bootstrap-authentication", "true".into()),
            ("auth-extra-groups", "system:bootstrappers:quorate".into()),
        ];
        let secret = Secret {
            metadata: metadata(&format!("bootstrap-token-{id}"), None),
            type_: Some("bootstrap.kubernetes.io/token".into()),
            string_data: Some(entries.map(|(key, value)| (key.into(), value)).into()),
            ..Secret::default()
        };
        Ok((format!("{id}.{token}").into(), self.api.create(Kind::SECRET, SYSTEM, json!(secret)).await?))
    }

    /// Why a node is not there yet, or, if `ready` is asked for, not Ready.
    pub async fn check_node(&self, name: &str, ready: bool) -> Result<(), String> {
        match self.get_node(name).await.map_err(|error| error.to_string())?.as_ref().map(readiness) {
            None => Err("the kubelet has not registered".into()),
            Some(Readiness::Silent) => Err("the kubelet does not report".into()),
            Some(Readiness::NotReady(why)) if ready => Err(why),
            Some(_) => Ok(()),
        }
    }

    /// When a kubelet last renewed its lease, by its own clock. A Node's status outlasts its kubelet for a while.
    pub async fn heartbeat(&self, name: &str) -> Result<Option<Timestamp>, ApiError> {
        Ok(self.api.get(Kind::LEASE, NODE_LEASES, name).await?.as_ref().map_or(Ok(None), renewed)?)
    }

    pub async fn node(&self, name: &str) -> Result<Option<NodeState>, ApiError> {
        Ok(self.api.get(Kind::NODE, "", name).await?.as_ref().map(state))
    }

    pub async fn nodes(&self) -> Result<Vec<NodeState>, ApiError> {
        self.api.list(Kind::NODE, &Scope::All, "", state).await
    }

    /// Tells of all Nodes once they are listed, and then of each change. It runs until it may have missed one.
    pub async fn watch_nodes(&self, tell: impl Fn(NodeNews)) -> ApiError {
        let listed = Mutex::new(Vec::new());
        let listed = || listed.lock().unwrap_or_else(PoisonError::into_inner);
        let hear = |event| {
            match event {
                Watched::Listed(object) => listed().push(state(&object)),
                Watched::Synced => tell(NodeNews::All(Nodes::of(std::mem::take(&mut listed())))),
                Watched::Changed(object) => {
                    tell(NodeNews::One(name_of(&object), Some(state(&object).into())))
                }
                Watched::Deleted(object) => tell(NodeNews::One(name_of(&object), None)),
            }
            std::future::ready(())
        };
        let Err(error) = self.api.watch(Kind::NODE, &Scope::All, "", hear).await;
        error
    }

    /// A node's allocatable resources, less its pods' requests or use. `None` if there is no such node.
    pub async fn room_on(&self, name: &str) -> Result<Option<Resources>, ApiError> {
        let (node, pods) = tokio::try_join!(self.get_node(name), self.api.pods_on(name))?;
        // A kubelet that is down cannot answer, and this rollout may be what repairs it.
        let usage = self.api.usage_on(name).await.unwrap_or_default();
        let allocatable = node.map(|node| json!(node.status.unwrap_or_default().allocatable));
        Ok(allocatable.map(|all| Resources::read(&all).over(Resources::taken_by(&pods, &usage))))
    }

    /// Each comes with the metadata that [`Self::approve`] needs.
    pub async fn signing_requests(&self) -> Result<Vec<(SigningRequest, Value)>, ApiError> {
        let read = |csr: &Value| Some((signing_request::read(csr)?, json!({"metadata": csr["metadata"]})));
        Ok(self.api.list(Kind::SIGNING_REQUEST, &Scope::All, "", read).await?.into_iter().flatten().collect())
    }

    pub async fn approve(&self, request: &Value) -> Result<(), ApiError> {
        let message = "It asks for the name and the address of a host that the cluster has claimed";
        let approved = Condition { type_: "Approved".into(), status: "True".into(), ..Default::default() };
        let approved =
            Condition { reason: Some("QuorateApprove".into()), message: Some(message.into()), ..approved };
        let patch = json!({"status": {"conditions": [approved]}});
        self.api.merge(Kind::SIGNING_REQUEST, request, "/approval", patch).await.map(drop)
    }

    pub async fn node_names(&self) -> Result<BTreeSet<String>, ApiError> {
        self.api.list(Kind::NODE, &Scope::All, "", name_of).await.map(BTreeSet::from_iter)
    }

    pub async fn is_reporting(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.get_node(name).await?.is_some_and(|node| readiness(&node) != Readiness::Silent))
    }

    /// When each silent node last renewed its lease. That is by the node's own clock, so the node
    /// controller must agree. A lease that cannot be read is no evidence against its node.
    pub async fn silent_among(&self, nodes: &[NodeState]) -> Result<BTreeMap<String, Timestamp>, ApiError> {
        let silent = nodes.iter().filter(|node| node.readiness == Readiness::Silent);
        let silent = BTreeSet::from_iter(silent.map(|node| &node.name));
        if silent.is_empty() {
            return Ok(BTreeMap::new());
        }
        let read = |lease: &Value| Some((name_of(lease), renewed(lease).ok()??));
        let leases = self.api.list(Kind::LEASE, &Scope::Namespace(NODE_LEASES.into()), "", read).await?;
        let now = Timestamp::now();
        let mut expired = Vec::from_iter(leases.into_iter().flatten());
        expired.retain(|(name, at)| *at + NODE_LEASE < now && silent.contains(name));
        expired.sort_by_key(|(_, at)| *at);
        Ok(expired.into_iter().take(MOST_SILENT).collect())
    }

    /// A kubelet that was never reset still has its certificate, and would register again as it boots.
    pub async fn bar_node(&self, name: &str) -> Result<(), ApiError> {
        let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["nodes"], "resourceNames": [name]});
        let check = json!({"expression": "false", "message": "Quorate removed this host from the cluster"});
        for (kind, spec) in [
            (Kind::POLICY, json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})),
            (Kind::POLICY_BINDING, json!({"policyName": bar_of(name), "validationActions": ["Deny"]})),
        ] {
            let object = json!({"metadata": {"name": bar_of(name)}, "spec": spec});
            self.api.create_if_absent(kind, "", object).await?;
        }
        Ok(())
    }

    pub async fn unbar_node(&self, name: &str) -> Result<(), ApiError> {
        for kind in [Kind::POLICY_BINDING, Kind::POLICY] {
            if let Some(bar) = self.api.get(kind, "", &bar_of(name)).await? {
                self.api.delete(kind, &bar).await?;
            }
        }
        Ok(())
    }

    /// Says whether there was one.
    pub async fn delete_node(&self, name: &str) -> Result<bool, ApiError> {
        let Some(node) = self.api.get(Kind::NODE, "", name).await? else { return Ok(false) };
        self.api.delete(Kind::NODE, &node).await.map(|()| true)
    }
}

#[cfg(test)]
mod tests {
    use super::super::draining::empty_dirs;
    use super::*;

    #[test]
    fn what_cannot_be_read_is_neither_ready_nor_silent_nor_empty() {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let mut object = json!({"metadata": {"namespace": "n", "name": "a"}, "status": status});
        assert_eq!((state(&object).readiness, empty_dirs(&object)), (Readiness::Ready, None));
        object["spec"] = json!({"taints": 7, "volumes": 7});
        assert!(matches!(state(&object).readiness, Readiness::NotReady(_)));
        assert_eq!(empty_dirs(&object).unwrap(), "pod n/a (its volumes cannot be read)");
    }
}
