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
    /// This and the next three apply only to etcd's members.
    Gone,
    /// It has lost its claim, or was created again.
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
    /// Metal3 cannot read or switch its power.
    PowerUnknown,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use MismatchKind::*;
        let fact = match &self.kind {
            Gone => "is an etcd member, but it is gone from the inventory",
            Unclaimed => "is an etcd member, but the inventory does not have it as this cluster's host",
            ClaimedByAnother { consumer } => &format!("is an etcd member, but {consumer} has claimed it"),
            Mislabelled => "is an etcd member, but it is not labelled as an active control plane",
            Deleting => "is in use, but its BareMetalHost is being deleted",
            Address { inventory, running } => {
                &format!("runs at {running}, but the inventory gives it the address {inventory}")
            }
            Domain { label, inventory, node } => {
                &format!("has the label {label}={inventory} in the inventory, but its Node has {node}")
            }
            NoNode => "is claimed, but the cluster has no Node of that name",
            NoHost => "is a Node, but the cluster has claimed no active host of that name",
            PowerUnknown => "is in use, but Metal3 has no control of its power",
        };
        write!(f, "{} {fact}", self.host)
    }
}
