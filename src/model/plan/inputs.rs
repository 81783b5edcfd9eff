//! What a plan rests on, and what follows from that: how risky it is, and who may approve it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::catch_up::CatchUp;
use super::inventory::InventoryWork;
use super::maintenance::MaintenanceWork;
use super::options::PlanOptions;
use super::rollout::Rollout;
use super::stored::StoredInputs;
use super::{ClusterRef, ClusterSubject, ClusterWork, Intent, Operation, PlanKind, Request, Subject};
use crate::model::backup::BackupRequest;
use crate::model::components::owner::{ComponentOwner, SetWork};
use crate::model::components::spec::payloads;
use crate::model::components::work::ComponentWork;
use crate::model::etcd::maintenance::{EtcdMaintenance, EtcdTask};
use crate::model::host::power::PowerWork;
use crate::model::ids::{Digest, HostId, LogSetId, QueueId, Uid};
use crate::model::log_set::LogSetWork;
use crate::model::spec::Written;

/// Everything that the steps are derived from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "StoredInputs", try_from = "StoredInputs")]
pub struct Inputs {
    pub approvals_needed: usize,
    pub work: Work,
}

/// The one thing that a plan does. Each kind names its own subject, so no plan can pair work with a subject that
/// it does not suit.
#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    /// Brings a cluster's hosts and components to its spec, repairs it or destroys it.
    Cluster(Box<ClusterWork>),
    /// The stored state is older than the hosts. It is brought up to date instead of what was asked for.
    CatchUp { subject: ClusterSubject, intent: Intent, options: PlanOptions, found: Box<CatchUp> },
    /// Renews certificates. A plan that is blocked has no rollout.
    Renewal { subject: ClusterSubject, valid_for: Option<Duration>, rollout: Option<Rollout> },
    /// Installs or uninstalls a QuorateComponents.
    Components(Box<SetWork>),
    /// Founds a MatrixOne log set.
    LogSet { id: LogSetId, uid: Uid, work: LogSetWork },
    /// Takes a backup that someone asked for. Scheduled backups have no plan.
    Backup { cluster: ClusterRef, request: BackupRequest },
    /// Maintains the databases of etcd's members.
    Etcd { cluster: ClusterRef, task: EtcdTask, work: EtcdMaintenance },
    /// Switches a host's power. `cluster` is the one that has claimed the host, if any.
    Power { cluster: Option<ClusterRef>, work: PowerWork },
    /// Patches or reboots hosts in turn, takes one out of service, or stops or starts them all.
    Maintenance { cluster: ClusterRef, work: Box<MaintenanceWork> },
    /// Labels or removes hosts. `cluster` is the one that has claimed them, if any.
    Inventory { cluster: Option<ClusterRef>, work: InventoryWork },
}

/// What an approver must be asked for.
#[derive(Default)]
struct Risk {
    /// It may cost a cluster its quorum or its data.
    is_disruptive: bool,
    /// One person may approve it in an emergency.
    is_urgent: bool,
    loses_data: bool,
}

impl Inputs {
    pub fn subject(&self) -> Subject {
        let of =
            |subject: &ClusterSubject| Subject::of_cluster(subject.cluster.clone(), subject.sip.is_some());
        match &self.work {
            Work::Cluster(work) => of(&work.subject),
            Work::CatchUp { subject, .. } | Work::Renewal { subject, .. } => of(subject),
            Work::Components(work) => Subject::Components(work.id.clone()),
            Work::LogSet { id, .. } => Subject::LogSet(id.clone()),
            Work::Backup { cluster, .. }
            | Work::Etcd { cluster, .. }
            | Work::Maintenance { cluster, .. }
            | Work::Inventory { cluster: Some(cluster), .. }
            | Work::Power { cluster: Some(cluster), .. } => Subject::Cluster(cluster.id.clone()),
            Work::Inventory { cluster: None, work } => Subject::Host(work.request.first()),
            Work::Power { cluster: None, work } => Subject::Host(work.request.host.clone()),
        }
    }

    pub fn operation(&self) -> Operation {
        match &self.work {
            Work::Cluster(work) => Operation::Change(work.intent, work.options.clone()),
            Work::CatchUp { intent, options, .. } => Operation::Change(*intent, options.clone()),
            Work::Renewal { valid_for, .. } => Operation::RenewCerts { valid_for: *valid_for },
            Work::Components(work) => Operation::Change(work.intent, work.options.clone()),
            Work::LogSet { .. } => Intent::Bootstrap.into(),
            Work::Backup { request, .. } => Operation::Backup(request.clone()),
            Work::Etcd { task, .. } => Operation::Etcd(*task),
            Work::Inventory { work, .. } => Operation::Inventory(work.request.clone()),
            Work::Power { work, .. } => Operation::Power(work.request.clone()),
            Work::Maintenance { work, .. } => Operation::Maintenance(work.request.clone()),
        }
    }

    fn risk(&self) -> Risk {
        let loses = |components: &ComponentWork| components.losses().next().is_some();
        match &self.work {
            Work::Cluster(work) => Risk {
                is_disruptive: work.discards_etcd_data()
                    || work.rollout().is_some_and(Rollout::is_disruptive),
                is_urgent: work.replaces_only_dead_members(),
                loses_data: work.discards_etcd_data()
                    || work.components.as_ref().is_some_and(loses)
                    || !work.forfeits().is_empty()
                    || work.wiped_hosts().next().is_some(),
            },
            Work::Renewal { rollout, .. } => Risk {
                is_disruptive: rollout.as_ref().is_some_and(Rollout::is_disruptive),
                ..Risk::default()
            },
            Work::Components(work) => Risk {
                is_disruptive: work.intent.destroys(),
                is_urgent: false,
                loses_data: work.intent.destroys() || loses(&work.components),
            },
            Work::Etcd { task, .. } => Risk { is_urgent: *task == EtcdTask::ClearNoSpace, ..Risk::default() },
            Work::Power { work, .. } => Risk { is_disruptive: work.disruptive, ..Risk::default() },
            Work::Maintenance { work, .. } => Risk { is_disruptive: work.is_disruptive(), ..Risk::default() },
            Work::CatchUp { .. } | Work::LogSet { .. } | Work::Inventory { .. } | Work::Backup { .. } => {
                Risk::default()
            }
        }
    }

    pub fn queue(&self) -> QueueId {
        self.subject().queue()
    }

    pub fn kind(&self) -> PlanKind {
        self.operation().kind()
    }

    /// The request that would make this plan again.
    pub fn request(&self) -> Request {
        let file = if let Some(set) = self.set_work() {
            set.from_file.then(|| Written { set: Some(set.spec.clone()), ..Written::default() })
        } else {
            self.cluster_subject().filter(|subject| subject.from_file).map(|subject| Written {
                spec: subject.spec.clone(),
                sip: subject.sip.clone(),
                ..Written::default()
            })
        };
        Request { subject: self.subject(), operation: self.operation(), file }
    }

    pub fn cluster_work(&self) -> Option<&ClusterWork> {
        if let Work::Cluster(work) = &self.work { Some(work) } else { None }
    }

    pub fn set_work(&self) -> Option<&SetWork> {
        if let Work::Components(work) = &self.work { Some(work) } else { None }
    }

    pub fn maintenance(&self) -> Option<&MaintenanceWork> {
        if let Work::Maintenance { work, .. } = &self.work { Some(work) } else { None }
    }

    /// The nodes whose pods it evicts.
    pub fn drained(&self) -> BTreeSet<HostId> {
        match &self.work {
            Work::Cluster(work) => work.drained(),
            Work::Maintenance { work, .. } => work.drained(),
            Work::Power { work, .. } => work.drained(),
            _ => BTreeSet::new(),
        }
    }

    pub fn catch_up(&self) -> Option<&CatchUp> {
        if let Work::CatchUp { found, .. } = &self.work { Some(found) } else { None }
    }

    /// The cluster, if the plan was made from its spec.
    pub fn cluster_subject(&self) -> Option<&ClusterSubject> {
        if let Work::CatchUp { subject, .. } | Work::Renewal { subject, .. } = &self.work {
            return Some(subject);
        }
        self.cluster_work().map(|work| &work.subject)
    }

    pub fn rollout(&self) -> Option<&Rollout> {
        if let Work::Renewal { rollout, .. } = &self.work {
            return rollout.as_ref();
        }
        self.cluster_work()?.rollout()
    }

    pub fn component_owner(&self) -> Option<ComponentOwner<'_>> {
        self.cluster_work().map(ComponentOwner::Cluster).or(self.set_work().map(ComponentOwner::Set))
    }

    pub fn components(&self) -> Option<&ComponentWork> {
        self.component_owner()?.work()
    }

    /// The checksums of the rendered objects that its spec names.
    pub fn payloads(&self) -> Vec<Digest> {
        match (self.set_work(), self.cluster_subject()) {
            (Some(set), _) => set.spec.payloads(),
            (_, Some(subject)) => payloads(&subject.spec.components),
            (None, None) => Vec::new(),
        }
    }

    /// Whether it claims, releases or works on any host, or changes the record of that.
    pub fn changes_hosts(&self) -> bool {
        self.catch_up().is_some() || self.cluster_work().is_some_and(ClusterWork::changes_hosts)
    }

    /// Whether it may cost a cluster its quorum or its data.
    pub fn is_disruptive(&self) -> bool {
        self.risk().is_disruptive
    }

    /// Whether one person may approve it in an emergency.
    pub fn is_urgent(&self) -> bool {
        self.risk().is_urgent
    }

    /// The name that an approver must give, if the plan destroys data.
    pub fn confirmation(&self) -> Option<String> {
        self.risk().loses_data.then(|| self.subject().name().to_owned())
    }

    /// The generation of the stored spec with this UID that the plan follows. A repair follows none: it goes by the
    /// applied spec.
    pub fn generation_of(&self, uid: &Uid) -> Option<i64> {
        let (planned, generation) = match self.set_work() {
            Some(set) => (&set.uid, set.generation),
            None => self.cluster_subject().map(|subject| (&subject.uid, subject.generation))?,
        };
        (self.kind().follows_spec() && planned.as_ref() == Some(uid)).then_some(generation)
    }

    /// Whether the spec has been edited since the plan was made.
    pub fn is_superseded_in(&self, uid: &Uid, generation: i64) -> bool {
        self.generation_of(uid).is_some_and(|planned| planned < generation)
    }
}
