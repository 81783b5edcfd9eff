//! Where the inventory and a built cluster disagree about a host.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    pub host: String,
    #[serde(flatten)]
    pub kind: MismatchKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum MismatchKind {
    /// These four are of etcd's members.
    Gone,
    /// It has lost its claim, or was created anew.
    Unclaimed,
    ClaimedByAnother {
        consumer: String,
    },
    Mislabelled,
    Deleting,
    Address {
        inventory: IpAddr,
        running: IpAddr,
    },
    /// Of the label that its role is spread by.
    Domain {
        label: String,
        inventory: String,
        node: String,
    },
    NoNode,
    /// A Node that no claimed host stands for.
    NoHost,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use MismatchKind::*;
        let host = &self.host;
        match &self.kind {
            Gone => write!(f, "{host} is an etcd member, but it is gone from the inventory"),
            Unclaimed => write!(
                f,
                "{host} is an etcd member, but the inventory does not have it as this cluster's host"
            ),
            ClaimedByAnother { consumer } => {
                write!(f, "{host} is an etcd member, but {consumer} has claimed it")
            }
            Mislabelled => {
                write!(f, "{host} is an etcd member, but it is not labelled as an active control plane")
            }
            Deleting => write!(f, "{host} is in use, but its BareMetalHost is being deleted"),
            Address { inventory, running } => {
                write!(f, "{host} runs at {running}, but the inventory gives it the address {inventory}")
            }
            Domain { label, inventory, node } => {
                write!(
                    f,
                    "{host} has the label {label}={inventory} in the inventory, but its Node has {node}"
                )
            }
            NoNode => write!(f, "{host} is claimed, but the cluster has no Node of that name"),
            NoHost => write!(f, "{host} is a Node, but the cluster has claimed no active host of that name"),
        }
    }
}
