//! How a founded cluster is, as a probe found it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::etcd::disagreement::DisagreementKind;
use super::etcd::{EtcdReport, Member};
use super::host::figures::{Figures, Reading};
use super::host::mismatch::{Mismatch, MismatchKind};
use super::ids::HostId;
use super::program::{Program, Version};
use super::spec::marks::NodeMarks;
use super::text::age;

/// Published health is renewed every five seconds. Past this, its engine is taken to be gone.
const PUBLISHED_LASTS: SignedDuration = SignedDuration::from_secs(30);
const MOST_PUBLISHED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub etcd: EtcdReport,
    pub components: Vec<ComponentHealth>,
    /// `None` where there is no endpoint.
    pub endpoint: Option<EndpointHealth>,
    /// `None` in the lab.
    pub nodes: Option<Nodes>,
    /// By name. In a large cluster, only some hosts are read.
    pub hosts: BTreeMap<String, Reading>,
    pub inventory: Vec<Mismatch>,
    /// When each silent member was last seen. Only published health has it.
    #[serde(rename = "silentMembers")]
    pub silent_members: BTreeMap<String, Timestamp>,
    /// When each node that has stopped renewing its lease last did. `None` in the lab, or if that is unknown.
    #[serde(rename = "silentNodes")]
    pub silent_nodes: Option<BTreeMap<String, Timestamp>>,
    /// The engine that wrote this into the cluster's status. `None` for a probe of one's own.
    pub publisher: Option<String>,
    /// When what is published beyond etcd and the control plane was observed. 0.1.0 renews only those, and leaves the rest.
    #[serde(rename = "nodesObservedAt")]
    pub nodes_observed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ComponentHealth {
    pub host: HostId,
    pub program: Program,
    pub url: String,
    pub healthy: bool,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointHealth {
    pub url: String,
    /// Whether Quorate's own balancers serve it.
    pub is_virtual: bool,
    pub error: Option<String>,
    /// Whether its name has no address on the machine that asked.
    pub is_unresolved: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nodes {
    pub total: usize,
    pub ready: usize,
    /// By name. They are shared, because health is copied at every change and there may be thousands.
    pub states: Arc<Vec<NodeState>>,
    /// Why they could not be read.
    pub error: Option<String>,
}

impl Nodes {
    pub fn of(mut states: Vec<NodeState>) -> Self {
        states.sort_by(|a, b| a.name.cmp(&b.name));
        let ready = states.iter().filter(|node| node.is_ready()).count();
        Self { total: states.len(), ready, states: Arc::new(states), error: None }
    }

    pub fn unreadable(why: String) -> Self {
        Self { error: Some(why), ..Self::default() }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.states.binary_search_by(|node| node.name.as_str().cmp(name))
    }

    /// Adds, replaces or removes one Node. Says whether that changed anything.
    pub fn set(&mut self, name: &str, state: Option<NodeState>) -> bool {
        let position = self.position(name);
        if position.ok().map(|index| &self.states[index]) == state.as_ref() {
            return false;
        }
        let states = Arc::make_mut(&mut self.states);
        match (position, state) {
            (Ok(index), Some(state)) => states[index] = state,
            (Ok(index), None) => drop(states.remove(index)),
            (Err(index), Some(state)) => states.insert(index, state),
            (Err(_), None) => {}
        }
        self.total = states.len();
        self.ready = states.iter().filter(|node| node.is_ready()).count();
        true
    }
}

/// A Node, as the cluster's API has it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeState {
    pub name: String,
    pub version: Option<Version>,
    pub readiness: Readiness,
    /// Whether a plan has cordoned it, and not undone that.
    pub left_cordoned: bool,
    pub cordoned: bool,
    #[serde(skip)]
    pub cordoned_for_shutdown: bool,
    /// Why a plan has left it cordoned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cordon_reason: Option<String>,
    /// Of the boot that its kubelet last reported from.
    #[serde(skip)]
    pub boot_id: Option<String>,
    /// When its readiness last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// The conditions under which its kubelet evicts pods, such as `DiskPressure`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pressures: Vec<String>,
    #[serde(skip)]
    pub marks: NodeMarks,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Readiness {
    Ready,
    NotReady(String),
    /// Its kubelet has stopped reporting.
    #[default]
    Silent,
}

/// Whether a kubelet's reason for being NotReady is that no CNI plugin is set up.
/// It gives several reasons as `[a, b]`, and any about the runtime itself come before that about the network.
pub fn lacks_pod_network(reason: &str) -> bool {
    reason.trim_start_matches('[').starts_with("container runtime network not ready")
}

impl NodeState {
    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    pub fn needs_a_look(&self) -> bool {
        !self.is_ready() || self.cordoned || !self.pressures.is_empty()
    }
}

impl Health {
    /// As it is stored, which must stay small for a cluster of thousands. The unhealthy Nodes are the ones kept.
    pub fn published_by(mut self, engine: String) -> Self {
        if let Some(Nodes { states, .. }) = self.nodes.as_mut().filter(|nodes| nodes.total > MOST_PUBLISHED) {
            let mut kept = Vec::from_iter(states.iter().filter(|node| node.needs_a_look()));
            kept.sort_by_key(|node| node.is_ready());
            kept.truncate(MOST_PUBLISHED);
            kept.sort_by_key(|node| &node.name);
            *states = Arc::new(kept.into_iter().cloned().collect());
        }
        self.inventory.truncate(MOST_PUBLISHED);
        Self { publisher: Some(engine), nodes_observed_at: Some(self.etcd.observed_at), ..self }
    }

    pub fn node(&self, host: &str) -> Option<&NodeState> {
        let nodes = self.nodes.as_ref()?;
        Some(&nodes.states[nodes.position(host).ok()?])
    }

    /// Whether a host's Node is Ready. `None` if it has none, or if too many are unwell for all to be published.
    pub fn is_node_ready(&self, host: &str) -> Option<bool> {
        if let Some(node) = self.node(host) {
            return Some(node.is_ready());
        }
        let Nodes { total, states, .. } = self.nodes.as_ref()?;
        let only_the_well_are_left_out =
            states.len() < *total && states.len() < MOST_PUBLISHED && self.inventory.len() < MOST_PUBLISHED;
        let is_missing = |found: &Mismatch| found.kind == MismatchKind::NoNode && found.host == host;
        (only_the_well_are_left_out && !self.inventory.iter().any(is_missing)).then_some(true)
    }

    pub fn figures(&self, host: &str) -> Option<&Figures> {
        self.hosts.get(host)?.figures()
    }

    pub fn is_ahead_of_the_state(&self) -> bool {
        self.etcd.disagreements.iter().any(|found| found.kind == DisagreementKind::OutOfDate)
    }

    /// How many are ready, of how many.
    pub fn api_servers(&self) -> (usize, usize) {
        let all = || self.components.iter().filter(|each| each.program == Program::KubeApiserver);
        (all().filter(|server| server.healthy).count(), all().count())
    }

    /// Takes over from `earlier` when each silent member was last seen. Without a quorum, one that answers
    /// cannot serve, and is not to blame for it.
    pub fn after(self, earlier: Option<&Self>) -> Self {
        let has_quorum = self.etcd.quorum().holds();
        let is_silent =
            |member: &&Member| member.reachable == Some(false) || (has_quorum && member.is_down());
        let silent = self.etcd.members.iter().filter(is_silent);
        let last_seen = |member: &Member| {
            let earlier =
                earlier.filter(|earlier| earlier.etcd.members.iter().any(|then| then.id == member.id))?;
            Some(earlier.silent_members.get(&member.name).copied().unwrap_or(earlier.etcd.observed_at))
        };
        let silent_members =
            silent.map(|member| (member.name.clone(), last_seen(member).unwrap_or(self.etcd.observed_at)));
        Self { silent_members: silent_members.collect(), ..self }
    }

    pub fn is_current(&self, now: Timestamp) -> bool {
        self.publisher.is_none() || self.is_recent(now)
    }

    pub fn is_recent(&self, now: Timestamp) -> bool {
        self.nodes_observed_at
            .into_iter()
            .chain([self.etcd.observed_at])
            .all(|at| now.duration_since(at).abs() < PUBLISHED_LASTS)
    }

    /// `published 4s ago by node/81`.
    pub fn provenance(&self, now: Timestamp) -> Option<String> {
        let age = age(now.duration_since(self.etcd.observed_at));
        Some(format!("published {age} ago by {}", self.publisher.as_ref()?))
    }
}
