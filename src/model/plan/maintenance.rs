//! Routine work on a cluster's hosts: patching, rebooting, maintenance, and stopping and starting them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::rollout::HostTarget;
use crate::model::host::power::Route;
use crate::model::ids::{EtcdClusterId, HostId};
use crate::model::spec::Role;
use crate::model::spec::selector::Selector;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "task", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum MaintenanceRequest {
    Patch(Patch),
    Start { host: HostId, reason: String },
    End { host: HostId },
    Shutdown { power_off: When, waive_backup: bool },
    Startup,
}

/// A request without its arguments, as a plan's name has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MaintenanceKind {
    Patch,
    RollingReboot,
    MaintenanceStart,
    MaintenanceEnd,
    Shutdown,
    Startup,
}

/// Takes hosts in turn. With no `update`, it is a rolling reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    pub selector: Selector,
    /// By name. If there are none, every host that the selector matches is meant.
    pub hosts: BTreeSet<String>,
    pub update: Option<Update>,
    pub reboot: When,
    /// Between two batches.
    pub pause: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Update {
    Packages,
    /// The whole text, so that the digest covers it.
    Script(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum When {
    #[default]
    Auto,
    Always,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceWork {
    pub request: MaintenanceRequest,
    pub cluster_id: EtcdClusterId,
    pub voters: usize,
    /// Whether nodes are emptied. The lab has none, and the pods of an only node have nowhere to go.
    pub drains: bool,
    /// Empty in a plan that is blocked, or has nothing to do.
    pub hosts: BTreeMap<HostId, MaintainedHost>,
    /// The hosts in their order. Those of one batch are out at the same time.
    pub batches: Vec<Vec<HostId>>,
    /// The hosts that were asked for and cannot be reached.
    pub left_out: BTreeSet<HostId>,
    /// Set for the shutdown of a cluster whose API is down already, so that there is no backup and no pod is deleted.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_down: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MaintainedHost {
    #[serde(flatten)]
    pub target: HostTarget,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub standby: bool,
    /// How its power is reached, pinned so that an approval cannot be turned on another machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power: Option<Route>,
    /// The boot in which it asked for a reboot, if that is why it was picked. It tells one such plan from the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<String>,
}

impl MaintenanceRequest {
    pub fn kind(&self) -> MaintenanceKind {
        match self {
            Self::Patch(Patch { update: Some(_), .. }) => MaintenanceKind::Patch,
            Self::Patch(_) => MaintenanceKind::RollingReboot,
            Self::Start { .. } => MaintenanceKind::MaintenanceStart,
            Self::End { .. } => MaintenanceKind::MaintenanceEnd,
            Self::Shutdown { .. } => MaintenanceKind::Shutdown,
            Self::Startup => MaintenanceKind::Startup,
        }
    }
}

impl MaintenanceKind {
    pub fn takes_hosts_in_turn(self) -> bool {
        matches!(self, Self::Patch | Self::RollingReboot)
    }
}

impl Patch {
    /// Whether it is for the hosts that ask for a reboot, and does nothing else.
    pub fn is_for_needed_reboots(&self) -> bool {
        self.update.is_none() && self.reboot == When::Auto
    }
}

impl MaintainedHost {
    pub fn is_member(&self) -> bool {
        self.target.role == Role::ControlPlane && !self.standby
    }
}

impl MaintenanceWork {
    pub fn patch(&self) -> Option<&Patch> {
        if let MaintenanceRequest::Patch(patch) = &self.request { Some(patch) } else { None }
    }

    /// In their order, with all that is known of each.
    pub fn in_order(&self) -> impl Iterator<Item = (&HostId, &MaintainedHost)> {
        self.batches.iter().flatten().filter_map(|host| self.hosts.get_key_value(host))
    }

    pub fn members(&self) -> Vec<&HostId> {
        self.in_order().filter(|(_, host)| host.is_member()).map(|(id, _)| id).collect()
    }

    /// The nodes whose pods it evicts or deletes.
    pub fn drained(&self) -> BTreeSet<HostId> {
        let empties = !matches!(self.request, MaintenanceRequest::End { .. } | MaintenanceRequest::Startup);
        let nodes = self.hosts.iter().filter(|(_, host)| empties && self.drains && !host.standby);
        nodes.map(|(id, _)| id.clone()).collect()
    }

    /// Whether a shutdown switches this host off. By default, only one that `startup` can switch on again.
    pub fn powers_off(&self, host: &MaintainedHost) -> bool {
        match self.request {
            MaintenanceRequest::Shutdown { power_off: When::Always, .. } => true,
            MaintenanceRequest::Shutdown { power_off: When::Auto, .. } => host.power.is_some(),
            _ => false,
        }
    }

    /// Whether the cluster's API goes down.
    pub fn is_disruptive(&self) -> bool {
        match &self.request {
            MaintenanceRequest::Patch(_) => self.voters == 1 && !self.members().is_empty(),
            MaintenanceRequest::Shutdown { .. } => true,
            _ => false,
        }
    }
}
