//! Edits to the inventory: hosts' labels, and their removal.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::model::ids::{HostId, Uid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InventoryRequest {
    pub hosts: BTreeSet<HostId>,
    pub edit: InventoryEdit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InventoryEdit {
    Label { sets: BTreeMap<String, String>, removes: BTreeSet<String> },
    Remove,
}

/// An edit without its arguments, as a plan's name has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InventoryKind {
    Label,
    Remove,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InventoryWork {
    pub request: InventoryRequest,
    /// Those that are not yet as it asks.
    pub hosts: BTreeMap<HostId, EditedHost>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct EditedHost {
    pub host_uid: Uid,
    /// The present values of the labels that the request names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Whether Metal3 must let go of it first.
    #[serde(skip_serializing_if = "Not::not")]
    pub detaches: bool,
    /// The Secrets that Quorate made for it, which go with it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<String>,
}

impl InventoryRequest {
    pub fn kind(&self) -> InventoryKind {
        if self.edit == InventoryEdit::Remove { InventoryKind::Remove } else { InventoryKind::Label }
    }

    /// The host under which the plan queues, if no cluster has claimed its hosts.
    pub fn first(&self) -> HostId {
        self.hosts.first().cloned().unwrap_or_else(|| HostId::new("", ""))
    }
}
