//! Letting nodes into a built cluster, marking them, and seeing them out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::ClusterClient;
use crate::drivers::kube::{ApiError, Kind, Scope};
use crate::drivers::pki::random;
use crate::hostconf::node::{CONTROL_PLANE_ROLE, control_plane_taint};
use crate::hostconf::reservation::Resources;
use crate::interop::signing_request::{self, SigningRequest};
use crate::model::health::{NodeState, Readiness};
use crate::model::text::list;
use crate::parse::object::namespace_and_name;

const SYSTEM: &str = "kube-system";
const NODE_LEASES: &str = "kube-node-lease";
const TOKEN_LIFE: Duration = Duration::from_mins(15);
const NODE_LEASE: Duration = Duration::from_secs(40);
/// Keeps the published health small when a whole site is cut off.
const MOST_SILENT: usize = 100;

/// On a node that a plan has cordoned, so that no plan undoes a person's cordon.
const CORDONED: &str = "quorate.dev/cordoned";

fn bar_of(node: &str) -> String {
    format!("quorate-removed-{}", &node[..node.floor_char_boundary(200)].trim_end_matches(['.', '-']))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `None` if the kubelet has stopped reporting.
fn readiness(node: &Value) -> Option<Result<(), String>> {
    let ready = items(&node["status"]["conditions"]).find(|condition| condition["type"] == "Ready")?;
    match ready["status"].as_str()? {
        "True" => Some(Ok(())),
        "False" => Some(Err(ready["message"].as_str().unwrap_or("it is not ready").to_owned())),
        _ => None,
    }
}

fn controller(pod: &Value) -> Option<&str> {
    items(&pod["metadata"]["ownerReferences"]).find(|owner| owner["controller"] == true)?["kind"].as_str()
}

/// Whether a drain leaves it alone.
fn stays(pod: &Value) -> bool {
    let is_over = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
    is_over || matches!(controller(pod), Some("DaemonSet" | "Node"))
}

/// The pod and those of its volumes that go with it, in words, if it has any.
fn empty_dirs(pod: &Value) -> Option<String> {
    let volumes = items(&pod["spec"]["volumes"]).filter(|volume| !volume["emptyDir"].is_null());
    let (names, (namespace, name)) =
        (list(volumes.filter_map(|volume| volume["name"].as_str())), namespace_and_name(pod));
    (!names.is_empty()).then(|| format!("pod {namespace}/{name} ({names})"))
}

fn has_our_cordon(node: &Value) -> bool {
    !node["metadata"]["annotations"][CORDONED].is_null()
}

fn state(node: &Value) -> NodeState {
    NodeState {
        name: namespace_and_name(node).1,
        version: node["status"]["nodeInfo"]["kubeletVersion"].as_str().and_then(|text| text.parse().ok()),
        readiness: match readiness(node) {
            Some(Ok(())) => Readiness::Ready,
            Some(Err(why)) => Readiness::NotReady(why),
            None => Readiness::Silent,
        },
        left_cordoned: has_our_cordon(node) && node["spec"]["unschedulable"] == true,
        cordoned: node["spec"]["unschedulable"] == true,
        labels: serde_json::from_value(node["metadata"]["labels"].clone()).unwrap_or_default(),
    }
}

impl ClusterClient {
    /// A token for one kubelet, and its Secret, to be deleted once it is used.
    pub async fn mint_token(&self, node: &str) -> Result<(SecretString, Value), ApiError> {
        let (id, secret) = (hex::encode(random::<3>()), hex::encode(random::<8>()));
        let object = json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "description": format!("Joins {node}"),
                "token-id": id,
                "token-secret": secret,
                "expiration": format!("{:.0}", Timestamp::now() + TOKEN_LIFE),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:quorate",
            },
        });
        Ok((format!("{id}.{secret}").into(), self.api.create(Kind::SECRET, SYSTEM, object).await?))
    }

    /// Why a node is not there yet, or, if `ready` is asked for, not Ready.
    pub async fn check_node(&self, name: &str, ready: bool) -> Result<(), String> {
        let node = self.api.get(Kind::NODE, "", name).await.map_err(|error| error.to_string())?;
        match node.as_ref().map(readiness) {
            None => Err("the kubelet has not registered".into()),
            Some(None) => Err("the kubelet does not report".into()),
            Some(Some(readiness)) => readiness.or_else(|why| if ready { Err(why) } else { Ok(()) }),
        }
    }

    /// Sets labels, and the control planes' taint if `tainted` says either way. Says whether the Node changed.
    pub async fn mark_node(
        &self,
        name: &str,
        labels: &Value,
        tainted: Option<bool>,
    ) -> Result<bool, ApiError> {
        let Some(node) = self.api.get(Kind::NODE, "", name).await? else { return Ok(false) };
        let mut patch = json!({"metadata": {"labels": labels}});
        let (ours, mut others): (Vec<Value>, Vec<Value>) =
            items(&node["spec"]["taints"]).cloned().partition(|taint| taint["key"] == CONTROL_PLANE_ROLE);
        let is_labelled = labels
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| node["metadata"]["labels"][key] == *value);
        if tainted == Some(ours.is_empty()) {
            others.extend(ours.is_empty().then(control_plane_taint));
            patch["spec"] = json!({"taints": others});
        } else if is_labelled {
            return Ok(false);
        }
        self.api.patch(Kind::NODE, &node, patch).await.map(|_| true)
    }

    pub async fn cordon(&self, name: &str) -> Result<(), ApiError> {
        match self.api.get(Kind::NODE, "", name).await? {
            Some(node) if node["spec"]["unschedulable"] != true => self.set_cordon(&node, true).await,
            _ => Ok(()),
        }
    }

    pub async fn uncordon(&self, name: &str) -> Result<(), ApiError> {
        match self.api.get(Kind::NODE, "", name).await? {
            Some(node) if has_our_cordon(&node) => self.set_cordon(&node, false).await,
            _ => Ok(()),
        }
    }

    async fn set_cordon(&self, node: &Value, cordoned: bool) -> Result<(), ApiError> {
        let metadata = json!({"annotations": {CORDONED: cordoned.then_some("true")}});
        let patch = json!({"metadata": metadata, "spec": {"unschedulable": cordoned.then_some(true)}});
        self.api.patch(Kind::NODE, node, patch).await.map(drop)
    }

    /// When a kubelet last renewed its lease, by its own clock. A Node's status outlasts its kubelet for a while.
    pub async fn heartbeat(&self, name: &str) -> Result<Option<String>, ApiError> {
        let lease = self.api.get(Kind::LEASE, NODE_LEASES, name).await?;
        Ok(lease.and_then(|lease| lease["spec"]["renewTime"].as_str().map(str::to_owned)))
    }

    pub async fn node(&self, name: &str) -> Result<Option<NodeState>, ApiError> {
        Ok(self.api.get(Kind::NODE, "", name).await?.as_ref().map(state))
    }

    pub async fn nodes(&self) -> Result<Vec<NodeState>, ApiError> {
        self.api.list(Kind::NODE, &Scope::All, "", state).await
    }

    pub async fn empty_dirs_on(&self, node: &str) -> Result<Vec<String>, ApiError> {
        Ok(self.api.pods_on(node).await?.iter().filter(|pod| !stays(pod)).filter_map(empty_dirs).collect())
    }

    /// Evicts what it may from a cordoned node, and says what is still in the way.
    pub async fn drain(&self, name: &str) -> Result<Vec<String>, ApiError> {
        let Some(node) = self.api.get(Kind::NODE, "", name).await? else { return Ok(Vec::new()) };
        let mut left = Vec::new();
        for pod in self.api.pods_on(name).await? {
            let (namespace, pod_name) = namespace_and_name(&pod);

            let why = match controller(&pod) {
                _ if stays(&pod) => continue,
                // A kubelet that is gone will never confirm it.
                _ if !pod["metadata"]["deletionTimestamp"].is_null() && readiness(&node).is_none() => {
                    continue;
                }
                _ if !pod["metadata"]["deletionTimestamp"].is_null() => "is stopping".to_owned(),
                None => "has no controller to bring it back elsewhere; delete it yourself".to_owned(),
                Some(_) => match self.api.evict(&pod).await {
                    Ok(()) | Err(ApiError::Gone(_) | ApiError::Conflict(_)) => "is stopping".to_owned(),
                    Err(ApiError::Rejected { message, .. }) => format!("may not go: {message}"),
                    Err(error) => return Err(error),
                },
            };
            left.push(format!("pod {namespace}/{pod_name} {why}"));
        }
        Ok(left)
    }

    /// What a node's pods leave of what it may give them, by their requests or their use. `None` if there is no such node.
    pub async fn room_on(&self, name: &str) -> Result<Option<Resources>, ApiError> {
        let (node, pods) = tokio::try_join!(self.api.get(Kind::NODE, "", name), self.api.pods_on(name))?;
        // A kubelet that is down cannot say, and the roll may be what mends it.
        let usage = self.api.usage_on(name).await.unwrap_or_default();
        let taken = Resources::taken_by(&pods, &usage);
        Ok(node.map(|node| Resources::read(&node["status"]["allocatable"]).over(taken)))
    }

    /// Each with what it takes to approve it.
    pub async fn signing_requests(&self) -> Result<Vec<(SigningRequest, Value)>, ApiError> {
        let read =
            |object: &Value| Some((signing_request::read(object)?, json!({"metadata": object["metadata"]})));
        Ok(self.api.list(Kind::SIGNING_REQUEST, &Scope::All, "", read).await?.into_iter().flatten().collect())
    }

    pub async fn approve(&self, request: &Value) -> Result<(), ApiError> {
        let message = "It asks for the name and the address of a host that the cluster has claimed";
        let approved =
            json!({"type": "Approved", "status": "True", "reason": "QuorateApprove", "message": message});
        let patch = json!({"status": {"conditions": [approved]}});
        self.api.merge(Kind::SIGNING_REQUEST, request, "/approval", patch).await.map(drop)
    }

    pub async fn node_names(&self) -> Result<BTreeSet<String>, ApiError> {
        Ok(self
            .api
            .list(Kind::NODE, &Scope::All, "", |node| namespace_and_name(node).1)
            .await?
            .into_iter()
            .collect())
    }

    pub async fn is_reporting(&self, name: &str) -> Result<bool, ApiError> {
        Ok(self.api.get(Kind::NODE, "", name).await?.as_ref().and_then(readiness).is_some())
    }

    /// When each silent node last renewed its lease. That is by the node's own clock, so the node
    /// controller must agree.
    pub async fn silent_among(&self, nodes: &[NodeState]) -> Result<BTreeMap<String, Timestamp>, ApiError> {
        let unheard: BTreeSet<&String> =
            nodes.iter().filter(|node| node.readiness == Readiness::Silent).map(|node| &node.name).collect();
        if unheard.is_empty() {
            return Ok(BTreeMap::new());
        }
        let renewed = |lease: &Value| {
            Some((
                namespace_and_name(lease).1,
                lease["spec"]["renewTime"].as_str()?.parse::<Timestamp>().ok()?,
            ))
        };
        let leases = self.api.list(Kind::LEASE, &Scope::Namespace(NODE_LEASES.into()), "", renewed).await?;
        let now = Timestamp::now();
        let is_lapsed = |(name, at): &(String, Timestamp)| *at + NODE_LEASE < now && unheard.contains(name);
        let mut lapsed: Vec<_> = leases.into_iter().flatten().filter(is_lapsed).collect();
        lapsed.sort_by_key(|(_, at)| *at);
        Ok(lapsed.into_iter().take(MOST_SILENT).collect())
    }

    /// A kubelet that was never reset still has its certificate, and would register again as it boots.
    pub async fn bar_node(&self, name: &str) -> Result<(), ApiError> {
        let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["nodes"], "resourceNames": [name]});
        let check = json!({"expression": "false", "message": "Quorate removed this host from the cluster"});
        for (kind, spec) in [
            (Kind::POLICY, json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})),
            (Kind::POLICY_BINDING, json!({"policyName": bar_of(name), "validationActions": ["Deny"]})),
        ] {
            self.api
                .create_if_absent(kind, "", json!({"metadata": {"name": bar_of(name)}, "spec": spec}))
                .await?;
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
