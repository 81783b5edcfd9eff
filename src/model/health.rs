//! How a founded cluster is, as a probe found it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::etcd::disagreement::DisagreementKind;
use super::etcd::{EtcdReport, Member};
use super::host::mismatch::Mismatch;
use super::ids::HostId;
use super::program::{Program, Version};
use super::spec::selector::Labels;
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
    pub inventory: Vec<Mismatch>,
    /// When each silent member was last seen. Only published health has it.
    #[serde(rename = "silentMembers")]
    pub silent_members: BTreeMap<String, Timestamp>,
    /// When each node that has stopped renewing its lease last did. `None` in the lab, or if that is unknown.
    #[serde(rename = "silentNodes")]
    pub silent_nodes: Option<BTreeMap<String, Timestamp>>,
    /// The engine that wrote this into the cluster's status. `None` for a probe of one's own.
    pub publisher: Option<String>,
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
    /// Those of them that do not run, by host.
    pub stopped: Vec<(String, Program)>,
    /// The hosts that did not say whether theirs run.
    pub unread: Vec<String>,
    /// Whether its name has no address on the machine that asked.
    pub is_unresolved: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nodes {
    pub total: usize,
    pub ready: usize,
    pub states: Vec<NodeState>,
    /// Why they could not be read.
    pub error: Option<String>,
}

impl Nodes {
    pub fn of(states: Vec<NodeState>) -> Self {
        let ready = states.iter().filter(|node| node.is_ready()).count();
        Self { total: states.len(), ready, states, error: None }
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
    pub labels: Labels,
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
pub fn lacks_pod_network(reason: &str) -> bool {
    reason.starts_with("container runtime network not ready")
}

impl NodeState {
    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }
}

impl Health {
    /// As it is stored, which must stay small for a cluster of thousands. The unhealthy Nodes are the ones kept.
    pub fn published_by(mut self, engine: String) -> Self {
        if let Some(Nodes { states, .. }) = self.nodes.as_mut().filter(|nodes| nodes.total > MOST_PUBLISHED) {
            states.retain(|node| !node.is_ready() || node.cordoned);
            states.sort_by_key(NodeState::is_ready);
            states.truncate(MOST_PUBLISHED);
        }
        self.inventory.truncate(MOST_PUBLISHED);
        Self { publisher: Some(engine), ..self }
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
        now.duration_since(self.etcd.observed_at).abs() < PUBLISHED_LASTS
    }

    /// `published 4s ago by node/81`.
    pub fn provenance(&self, now: Timestamp) -> Option<String> {
        let age = age(now.duration_since(self.etcd.observed_at));
        Some(format!("published {age} ago by {}", self.publisher.as_ref()?))
    }
}
