//! Steps that found a cluster, start its control plane and join its nodes.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_API_SERVERS, CHECK_DISK, CHECK_PEERS, CHECK_RIGHTS, StepInfo, group_of, repeatable};
use crate::model::ids::HostId;
use crate::model::program::Program;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum BuildStep {
    StoreKeys,
    StoreFounding,
    WriteCertificates {
        host: HostId,
    },
    MarkVolume {
        host: HostId,
    },
    Start {
        host: HostId,
        program: Program,
    },
    AwaitQuorum,
    RecordIdentity,
    SealMember {
        host: HostId,
    },
    GrantAdmin,
    JoinNode {
        host: HostId,
    },
    /// Taints the control planes' Nodes, or lets them take workloads.
    MarkNodes,
    RecordBuilt,
}

impl BuildStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::StoreKeys => repeatable("store-keys", "founding", "create the CAs and keys", CHECK_RIGHTS),
            Self::StoreFounding => {
                repeatable("store-founding", "founding", "store the founding decision", CHECK_RIGHTS)
            }
            Self::WriteCertificates { host } => {
                repeatable("certificates", "certificates", "issue certificates", CHECK_DISK).on(host)
            }
            Self::MarkVolume { host } => {
                repeatable("mark-volume", "etcd", "mark the data directory", CHECK_DISK).on(host)
            }
            Self::Start { host, program } => {
                let remedy = "Look for the cause in the service's log";
                repeatable(program.name(), group_of(*program), format!("start {program}"), remedy).on(host)
            }
            Self::AwaitQuorum => repeatable("await-quorum", "etcd", "wait for every member", CHECK_PEERS),
            Self::RecordIdentity => {
                repeatable("record-identity", "etcd", "record etcd's cluster id", CHECK_PEERS)
            }
            Self::SealMember { host } => {
                repeatable("seal", "etcd", "seal against a second founding", CHECK_DISK).on(host)
            }
            Self::GrantAdmin => {
                repeatable("grant-admin", "finish", "grant the admin group its role", CHECK_API_SERVERS)
            }
            Self::JoinNode { host } => {
                let remedy = "Check that the host reaches the endpoint, and read the kubelet's log";
                repeatable("join", "nodes", "join as a node", remedy).on(host)
            }
            Self::MarkNodes => {
                repeatable("mark-nodes", "nodes", "set the control planes' taint", CHECK_API_SERVERS)
            }
            Self::RecordBuilt => {
                repeatable("record-built", "finish", "record the cluster as built", CHECK_RIGHTS)
            }
        }
    }
}
