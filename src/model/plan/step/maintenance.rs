//! Steps that take a host out of service and bring it back, or do that to a whole cluster.

use serde::{Deserialize, Serialize};

use super::info::{CHECK_API_SERVERS, CHECK_MEMBERS, CHECK_RIGHTS, CHECK_SSH, StepInfo, once, repeatable};
use crate::model::ids::HostId;

const CHECK_HOST: &str = "No later batch was touched, and the node stays cordoned. Fix that on the host";
const CHECK_POWER: &str = "See `quorate power status`, and the host's console";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum MaintenanceStep {
    /// Does nothing. It waits for the whole batch before it, and starts only inside the maintenance window.
    BeginBatch {
        batch: usize,
    },
    /// Comes after this batch.
    Pause {
        batch: usize,
    },
    /// Checks the quorum, and moves etcd's leadership and the virtual address to other members.
    HandOverDuties {
        host: HostId,
    },
    Evict {
        host: HostId,
    },
    /// Updates the packages, or runs the script.
    Update {
        host: HostId,
    },
    RebootHost {
        host: HostId,
    },
    /// Waits for SSH, and starts the services that are stopped.
    StartServices {
        host: HostId,
    },
    AwaitHealthy {
        host: HostId,
    },
    Uncordon {
        host: HostId,
    },
    AwaitWorkloads {
        host: HostId,
    },
    /// Sets or clears the cluster's record of a host in maintenance.
    RecordMaintenance,
    /// Sets or clears the cluster's record of its shutdown.
    RecordShutdown,
    /// Cordons every node, and deletes the pods that a controller will create again.
    StopWorkloads,
    StopNode {
        host: HostId,
    },
    StopControlPlane {
        host: HostId,
    },
    StopMember {
        host: HostId,
    },
    SwitchOff {
        host: HostId,
    },
    SwitchOn {
        host: HostId,
    },
    AwaitApi,
    UncordonAll,
}

impl MaintenanceStep {
    pub(super) fn info(&self) -> StepInfo<'_> {
        match self {
            Self::BeginBatch { batch } => {
                once(format!("begin-batch/{batch}"), "batches", "begin the next batch", CHECK_RIGHTS)
            }
            Self::Pause { batch } => {
                once(format!("pause/{batch}"), "pauses", "pause after the batch", CHECK_RIGHTS)
            }
            Self::HandOverDuties { host } => {
                let title = "check the quorum, and hand over leadership and the address";
                once("hand-over", "hand over", title, CHECK_MEMBERS).on(host)
            }
            Self::Evict { host } => {
                let remedy =
                    "Make room for the pods, or relax their disruption budget. The node stays cordoned";
                once("evict", "drain", "drain the node", remedy).on(host)
            }
            Self::Update { host } => once("update", "patch", "patch the host", CHECK_HOST).on(host),
            Self::RebootHost { host } => once("reboot", "reboot", "reboot the host", CHECK_HOST).on(host),
            Self::StartServices { host } => {
                once("start-services", "start", "start the services", CHECK_SSH).on(host)
            }
            Self::AwaitHealthy { host } => {
                let remedy = "See `quorate status`, and fix that on the host";
                once("await-healthy", "health", "wait until it is healthy", remedy).on(host)
            }
            Self::Uncordon { host } => {
                once("uncordon", "uncordon", "uncordon the node", CHECK_API_SERVERS).on(host)
            }
            Self::AwaitWorkloads { host } => {
                let remedy = "No later batch was touched. Find out why those pods are not ready";
                once("await-workloads", "workloads", "wait for the evicted workloads", remedy).on(host)
            }
            Self::RecordMaintenance => {
                repeatable("record-maintenance", "record", "record that in the status", CHECK_RIGHTS)
            }
            Self::RecordShutdown => {
                repeatable("record-shutdown", "record", "record that in the status", CHECK_RIGHTS)
            }
            Self::StopWorkloads => {
                once("stop-workloads", "workloads", "cordon the nodes and stop the pods", CHECK_API_SERVERS)
            }
            Self::StopNode { host } => {
                once("stop-node", "nodes", "stop the kubelet and the last pods", CHECK_SSH).on(host)
            }
            Self::StopControlPlane { host } => {
                once("stop-control-plane", "control plane", "stop the control plane", CHECK_SSH).on(host)
            }
            Self::StopMember { host } => once("stop-member", "etcd", "stop etcd", CHECK_SSH).on(host),
            Self::SwitchOff { host } => once("switch-off", "power", "power off", CHECK_POWER).on(host),
            Self::SwitchOn { host } => repeatable("switch-on", "power", "power on", CHECK_POWER).on(host),
            Self::AwaitApi => {
                repeatable("await-api", "API", "wait for a quorum and an API server", CHECK_MEMBERS)
            }
            Self::UncordonAll => {
                repeatable("uncordon-all", "uncordon", "uncordon the nodes", CHECK_API_SERVERS)
            }
        }
    }
}
