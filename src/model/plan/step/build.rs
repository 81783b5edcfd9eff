//! Steps that found a cluster, start its control plane and join its nodes.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_API_SERVERS, CHECK_DISK, CHECK_PEERS, CHECK_RIGHTS, StepInfo, group_of, repeatable};
use crate::model::ids::HostId;
use crate::model::program::Program;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum BuildStep {
    /// Creates the CAs and the keys, and stores them in the management API.
    StoreKeys,
    /// From here on, the first members and the binaries are fixed.
    StoreFounding,
    /// Writes a control plane's certificates, keys and kubeconfigs.
    WriteCertificates { host: HostId },
    /// Writes the marker that says whose etcd's data directory is.
    MarkVolume { host: HostId },
    /// Starts a service of the control plane, or a balancer.
    Start { host: HostId, program: Program },
    /// Waits until every member serves.
    AwaitQuorum,
    /// Stores the ids that etcd gave to the cluster and its members.
    RecordIdentity,
    /// Makes the member's etcd refuse to start without its data.
    SealMember { host: HostId },
    /// Gives the admin kubeconfig its rights.
    GrantAdmin,
    /// Starts the kubelet and the other node services, and waits for the Node.
    JoinNode { host: HostId },
    /// Taints the control planes' Nodes, or lets them take workloads.
    MarkNodes,
    /// Sets the cluster's phase to `built`.
    RecordBuilt,
}

impl BuildStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        let founding = |verb, title| repeatable(verb, "founding", title, CHECK_RIGHTS);
        let volume = |verb, title| repeatable(verb, "etcd", title, CHECK_DISK);
        let etcd = |verb, title| repeatable(verb, "etcd", title, CHECK_PEERS);
        let api = |verb, group, title| repeatable(verb, group, title, CHECK_API_SERVERS);
        match self {
            Self::StoreKeys => founding("store-keys", "create the CAs and keys"),
            Self::StoreFounding => founding("store-founding", "store the founding decision"),
            Self::WriteCertificates { host } => {
                repeatable("certificates", "certificates", "issue certificates", CHECK_DISK).on(host)
            }
            Self::MarkVolume { host } => volume("mark-volume", "mark the data directory").on(host),
            Self::Start { host, program } => {
                let remedy = "Look for the cause in the service's log";
                repeatable(program.name(), group_of(*program), format!("start {program}"), remedy).on(host)
            }
            Self::AwaitQuorum => etcd("await-quorum", "wait for every member"),
            Self::RecordIdentity => etcd("record-identity", "record etcd's cluster id"),
            Self::SealMember { host } => volume("seal", "forbid etcd to start without its data").on(host),
            Self::GrantAdmin => api("grant-admin", "finish", "grant the admin group its role"),
            Self::JoinNode { host } => {
                let remedy = "Check that the host reaches the endpoint, and read the kubelet's log";
                repeatable("join", "nodes", "join as a node", remedy).on(host)
            }
            Self::MarkNodes => api("mark-nodes", "nodes", "set the control planes' taint"),
            Self::RecordBuilt => {
                repeatable("record-built", "finish", "record the cluster as built", CHECK_RIGHTS)
            }
        }
    }
}
