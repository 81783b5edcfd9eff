//! A plan's inputs as format 1 stores them. A digest is taken of this JSON, so no name, order or default here may
//! change.
//!
//! Every kind of plan shares the one record. Reading keeps only what belongs to the plan's kind, so a stored plan that
//! carries anything else no longer matches its digest, and never runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::build::{Build, Teardown};
use super::catch_up::CatchUp;
use super::inventory::InventoryWork;
use super::maintenance::MaintenanceWork;
use super::options::PlanOptions;
use super::rollout::Rollout;
use super::{
    ClusterRef, ClusterSubject, ClusterWork, HostChanges, Inputs, Intent, Placement, PlanKind, Release,
    Subject, Work,
};
use crate::model::backup::BackupRequest;
use crate::model::components::owner::SetWork;
use crate::model::components::set::SetSpec;
use crate::model::components::work::ComponentWork;
use crate::model::etcd::maintenance::EtcdMaintenance;
use crate::model::host::power::PowerWork;
use crate::model::ids::{ClusterId, HostId, QueueId};
use crate::model::log_set::LogSetWork;
use crate::model::spec::ClusterSpec;
use crate::model::spec::marks::MarksChange;
use crate::model::spec::setup::is_default;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredInputs {
    intent: PlanKind,
    /// For a subject that is no cluster, this has the name of its queue and an empty spec.
    subject: ClusterSubject,
    #[serde(default, skip_serializing_if = "is_default")]
    wishes: StoredOptions,
    approvals_needed: usize,
    #[serde(flatten)]
    work: StoredWork,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredOptions {
    #[serde(flatten)]
    options: PlanOptions,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    valid_for: Option<Duration>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StoredWork {
    records_spec: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<ClusterSpec>,
    placements: Vec<Placement>,
    #[serde(skip_serializing_if = "Not::not")]
    concludes_claims: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    releases: Vec<Release>,
    #[serde(skip_serializing_if = "Not::not")]
    deletes: bool,
    build: Option<Box<Build>>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    left_out: BTreeSet<HostId>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    teardown: BTreeMap<HostId, Teardown>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backup: Option<BackupRequest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log_set: Option<LogSetWork>,
    #[serde(skip_serializing_if = "Option::is_none")]
    power: Option<PowerWork>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upkeep: Option<EtcdMaintenance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    components: Option<StoredComponents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    roll: Option<Rollout>,
    #[serde(skip_serializing_if = "Not::not")]
    roll_waits: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    catch_up: Option<Box<CatchUp>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    maintenance: Option<Box<MaintenanceWork>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inventory: Option<InventoryWork>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    marks: BTreeMap<HostId, MarksChange>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    file_secrets: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct StoredComponents {
    #[serde(flatten)]
    work: ComponentWork,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    set: Option<StoredSet>,
}

#[derive(Serialize, Deserialize)]
struct StoredSet {
    spec: SetSpec,
    applied: Option<SetSpec>,
}

impl From<Inputs> for StoredInputs {
    fn from(inputs: Inputs) -> Self {
        let (intent, QueueId { namespace, name }) = (inputs.kind(), inputs.queue());
        let cluster = ClusterId::new(namespace, name);
        let spec = ClusterSpec::default();
        let mut subject =
            ClusterSubject { cluster, uid: None, spec, from_file: false, generation: 0, sip: None };
        let mut wishes = StoredOptions::default();
        let mut stored = StoredWork::default();
        match inputs.work {
            Work::Cluster(work) => {
                subject = work.subject;
                wishes.options = work.options;
                stored = StoredWork {
                    records_spec: work.records_spec,
                    replaces: work.replaces,
                    placements: work.placements,
                    concludes_claims: work.concludes_claims,
                    releases: work.releases,
                    deletes: work.deletes,
                    left_out: work.left_out,
                    marks: work.marks,
                    file_secrets: work.file_secrets,
                    components: work.components.map(|work| StoredComponents { work, set: None }),
                    ..stored
                };
                match work.hosts {
                    HostChanges::Install { build, teardown, rollout_waits } => {
                        stored = StoredWork { build, teardown, roll_waits: rollout_waits, ..stored };
                    }
                    HostChanges::Rollout(rollout) => stored.roll = Some(rollout),
                }
            }
            Work::CatchUp { subject: cluster, intent: _, options, found } => {
                subject = cluster;
                wishes.options = options;
                stored.catch_up = Some(found);
            }
            Work::Renewal { subject: cluster, valid_for, rollout } => {
                subject = cluster;
                wishes.valid_for = valid_for;
                stored.roll = rollout;
            }
            Work::Components(work) => {
                let SetWork { uid, generation, from_file, spec, applied, records_spec, deletes, .. } = *work;
                subject = ClusterSubject { uid, generation, from_file, ..subject };
                wishes.options = work.options;
                let set = Some(StoredSet { spec, applied });
                let components = Some(StoredComponents { work: work.components, set });
                stored = StoredWork { records_spec, deletes, components, ..stored };
            }
            Work::LogSet { id: _, uid, work } => {
                subject.uid = Some(uid);
                stored.log_set = Some(work);
            }
            Work::Backup { cluster, request } => {
                subject.uid = Some(cluster.uid);
                stored.backup = Some(request);
            }
            Work::Etcd { cluster, task: _, work } => {
                subject.uid = Some(cluster.uid);
                stored.upkeep = Some(work);
            }
            Work::Inventory { cluster, work } => {
                subject.uid = cluster.map(|cluster| cluster.uid);
                stored.inventory = Some(work);
            }
            Work::Power { cluster, work } => {
                subject.uid = cluster.map(|cluster| cluster.uid);
                stored.power = Some(work);
            }
            Work::Maintenance { cluster, work } => {
                subject.uid = Some(cluster.uid);
                stored.maintenance = Some(work);
            }
        }
        Self { intent, subject, wishes, approvals_needed: inputs.approvals_needed, work: stored }
    }
}

impl TryFrom<StoredInputs> for Inputs {
    type Error = &'static str;

    fn try_from(stored: StoredInputs) -> Result<Self, Self::Error> {
        let approvals_needed = stored.approvals_needed;
        Ok(Self { approvals_needed, work: work(stored).ok_or("it lacks the work that its intent names")? })
    }
}

fn work(StoredInputs { intent, subject, wishes, work: stored, .. }: StoredInputs) -> Option<Work> {
    let cluster = subject.uid.clone().map(|uid| ClusterRef { id: subject.cluster.clone(), uid });
    Some(match intent {
        PlanKind::Change(intent) => change(intent, wishes.options, subject, stored)?,
        PlanKind::Renew => Work::Renewal { subject, valid_for: wishes.valid_for, rollout: stored.roll },
        PlanKind::Backup => Work::Backup { cluster: cluster?, request: stored.backup? },
        PlanKind::Etcd(task) => Work::Etcd { cluster: cluster?, task, work: stored.upkeep? },
        PlanKind::Inventory(_) => Work::Inventory { cluster, work: stored.inventory? },
        PlanKind::Power(_) => Work::Power { cluster, work: stored.power? },
        PlanKind::Maintenance(_) => Work::Maintenance { cluster: cluster?, work: stored.maintenance? },
    })
}

fn change(intent: Intent, options: PlanOptions, subject: ClusterSubject, stored: StoredWork) -> Option<Work> {
    let StoredWork { records_spec, deletes, .. } = stored;
    let ClusterId { namespace, name } = &subject.cluster;
    // Only a SIPCluster's name may have a dot, and so look like the queue of something else.
    let queue = QueueId::new(namespace, name);
    match if subject.sip.is_some() { Subject::Sip(subject.cluster.clone()) } else { queue.subject() } {
        Subject::Host(_) => None,
        Subject::LogSet(id) => Some(Work::LogSet { id, uid: subject.uid?, work: stored.log_set? }),
        Subject::Components(id) => {
            let ClusterSubject { uid, generation, from_file, .. } = subject;
            let StoredComponents { work: components, set } = stored.components?;
            let StoredSet { spec, applied } = set?;
            let work = SetWork {
                id,
                uid,
                generation,
                from_file,
                intent,
                options,
                spec,
                applied,
                records_spec,
                deletes,
                components,
            };
            Some(Work::Components(work.into()))
        }
        Subject::Cluster(_) | Subject::Sip(_) => {
            if let Some(found) = stored.catch_up {
                return Some(Work::CatchUp { subject, intent, options, found });
            }
            let StoredWork { build, teardown, roll_waits: rollout_waits, .. } = stored;
            let install = HostChanges::Install { build, teardown, rollout_waits };
            let work = ClusterWork {
                subject,
                intent,
                options,
                records_spec,
                replaces: stored.replaces,
                placements: stored.placements,
                concludes_claims: stored.concludes_claims,
                releases: stored.releases,
                deletes,
                left_out: stored.left_out,
                marks: stored.marks,
                file_secrets: stored.file_secrets,
                hosts: stored.roll.map_or(install, HostChanges::Rollout),
                components: stored.components.map(|components| components.work),
            };
            Some(Work::Cluster(work.into()))
        }
    }
}
