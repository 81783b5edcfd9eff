//! What can be asked of the engine.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Subject;
use super::inventory::{InventoryKind, InventoryRequest};
use super::maintenance::{MaintenanceKind, MaintenanceRequest};
use super::options::PlanOptions;
use crate::model::backup::BackupRequest;
use crate::model::cluster::Cluster;
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::host::power::{PowerAction, PowerRequest};
use crate::model::ids::displayed_as_stored;
use crate::model::spec::Written;

/// All that it takes to make a plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub subject: Subject,
    pub operation: Operation,
    /// The spec to use in place of the stored one.
    pub file: Option<Written>,
}

impl Request {
    pub fn new(subject: Subject, operation: impl Into<Operation>) -> Self {
        Self { subject, operation: operation.into(), file: None }
    }

    pub fn stored(cluster: &Cluster, operation: impl Into<Operation>) -> Self {
        Self::new(Subject::stored(cluster), operation)
    }

    pub fn written(namespace: &str, name: &str, file: Written, operation: impl Into<Operation>) -> Self {
        let subject = Subject::written(namespace, name, &file);
        Self { subject, operation: operation.into(), file: Some(file) }
    }

    /// The same subject and file, with something else asked of them.
    pub fn with(&self, operation: impl Into<Operation>) -> Self {
        Self { subject: self.subject.clone(), operation: operation.into(), file: self.file.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// Brings the subject closer to its spec, or takes it down.
    Change(Intent, PlanOptions),
    /// Issues every host's certificates again. They last a year unless `valid_for` is set.
    RenewCerts { valid_for: Option<Duration> },
    /// Backs up etcd and the cluster's keys.
    Backup(BackupRequest),
    /// Maintains the databases of etcd's members.
    Etcd(EtcdTask),
    /// Switches a host on or off, or reboots it.
    Power(PowerRequest),
    /// Patches or reboots hosts in turn, takes one out of service, or stops or starts them all.
    Maintenance(MaintenanceRequest),
    /// Labels hosts, or removes them from the inventory.
    Inventory(InventoryRequest),
}

impl Operation {
    pub fn kind(&self) -> PlanKind {
        match self {
            Self::Change(intent, _) => PlanKind::Change(*intent),
            Self::RenewCerts { .. } => PlanKind::Renew,
            Self::Backup(_) => PlanKind::Backup,
            Self::Etcd(task) => PlanKind::Etcd(*task),
            Self::Power(request) => PlanKind::Power(request.action),
            Self::Inventory(request) => PlanKind::Inventory(request.kind()),
            Self::Maintenance(request) => PlanKind::Maintenance(request.kind()),
        }
    }
}

impl From<Intent> for Operation {
    fn from(intent: Intent) -> Self {
        Self::Change(intent, PlanOptions::default())
    }
}

/// An operation without its arguments. It is in a plan's name, and is stored as the plan's `intent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PlanKind {
    Backup,
    Renew,
    #[serde(untagged)]
    Change(Intent),
    #[serde(untagged)]
    Etcd(EtcdTask),
    #[serde(untagged)]
    Power(PowerAction),
    #[serde(untagged)]
    Maintenance(MaintenanceKind),
    #[serde(untagged)]
    Inventory(InventoryKind),
}

impl PlanKind {
    /// Whether it is a patch or a rolling reboot.
    pub fn takes_hosts_in_turn(self) -> bool {
        matches!(self, Self::Maintenance(kind) if kind.takes_hosts_in_turn())
    }

    pub fn follows_spec(self) -> bool {
        matches!(self, Self::Change(intent) if intent.follows_spec())
    }
}

displayed_as_stored!(PlanKind);

/// The operations that decide which hosts a cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Intent {
    Schedule,
    Bootstrap,
    Apply,
    /// Gives the slots of unreachable hosts to others. Only an engine proposes it.
    Refill,
    /// Gives the slots of named hosts to others.
    Replace,
    /// Starts a new etcd from a backup.
    Restore,
    /// Starts a new etcd from a member that has lost its quorum.
    Recover,
    /// Resets and releases every host, and deletes the cluster.
    Destroy,
    /// Destroys the cluster, and has Metal3 take back the hosts that it installed.
    Deprovision,
}

/// Every question about an intent is answered from its class, so a new intent cannot leave one unanswered.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Schedules,
    Builds,
    Refills,
    Replaces,
    Restores,
    Destroys,
}

impl Intent {
    fn class(self) -> Class {
        match self {
            Self::Schedule => Class::Schedules,
            Self::Bootstrap | Self::Apply => Class::Builds,
            Self::Refill => Class::Refills,
            Self::Replace => Class::Replaces,
            Self::Restore | Self::Recover => Class::Restores,
            Self::Destroy | Self::Deprovision => Class::Destroys,
        }
    }

    pub fn builds(self) -> bool {
        self.class() == Class::Builds || self.is_repair()
    }

    /// Whether it deals with one fault, and leaves all else as it is, however far from the spec.
    pub fn is_repair(self) -> bool {
        matches!(self.class(), Class::Replaces | Class::Restores)
    }

    pub fn restores(self) -> bool {
        self.class() == Class::Restores
    }

    pub fn destroys(self) -> bool {
        self.class() == Class::Destroys
    }

    /// An edit that nobody has approved must not be carried out with a repair, or delay one.
    pub fn follows_spec(self) -> bool {
        matches!(self.class(), Class::Schedules | Class::Builds | Class::Destroys)
    }

    /// Whether it asks for all that `other` does.
    pub fn includes(self, other: Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Apply, Self::Bootstrap) | (Self::Apply | Self::Bootstrap, Self::Schedule)
            )
    }
}

displayed_as_stored!(Intent);
