//! Which work waits for the maintenance window. Repairs do not, and neither does what an operator does by hand.

use jiff::{SignedDuration, Timestamp};

use crate::model::etcd::maintenance::EtcdTask;
use crate::model::plan::build::Teardown;
use crate::model::plan::rollout::{Cause, HostRollout, Rollout};
use crate::model::plan::{Inputs, Intent, Work};
use crate::model::program::Program;
use crate::model::spec::window::Window;

/// Two weekly windows, in case one is missed.
const URGENT_RENEWAL: SignedDuration = SignedDuration::from_hours(14 * 24);

/// Whether it brings a member back, or finishes a change that has left a service unhealthy.
fn is_repair(rollout: &Rollout, now: Timestamp) -> bool {
    let is_urgent = |cause: &Cause| match cause {
        Cause::Unfinished => true,
        Cause::Renewal { until } => until.is_none_or(|until| until.duration_since(now) < URGENT_RENEWAL),
        _ => false,
    };
    // A node whose address has changed is down until its kubelet follows.
    let has_moved = |work: &HostRollout| {
        work.causes_of(Program::Kubelet).iter().any(|cause| matches!(cause, Cause::Names { .. }))
    };
    rollout
        .hosts
        .values()
        .any(|work| work.down || has_moved(work) || work.causes.values().flatten().any(is_urgent))
}

/// Whether the work restarts services, reboots hosts or evicts pods, and can wait.
pub fn can_wait(inputs: &Inputs, now: Timestamp) -> bool {
    let restarts = |rollout: &Rollout| rollout.restarts_anything() && !is_repair(rollout, now);
    match &inputs.work {
        Work::Cluster(work) if work.intent != Intent::Apply || work.deletes => false,
        Work::Cluster(work) => match work.rollout() {
            Some(rollout) => restarts(rollout),
            None => {
                let leaves_healthy = |(host, teardown): (_, &Teardown)| {
                    teardown.drains && !teardown.down && work.given_up().all(|dead| dead != host)
                };
                !work.teardown().is_empty() && work.teardown().iter().all(leaves_healthy)
            }
        },
        Work::Renewal { rollout, .. } => rollout.as_ref().is_some_and(restarts),
        Work::Etcd { task, .. } => *task == EtcdTask::Defragment,
        Work::Maintenance { work, .. } => work.patch().is_some(),
        Work::CatchUp { .. }
        | Work::Components(_)
        | Work::LogSet { .. }
        | Work::Backup { .. }
        | Work::Inventory { .. }
        | Work::Power { .. } => false,
    }
}

/// For the review.
pub fn notice(window: &Window, now: Timestamp) -> String {
    format!("it works only inside the maintenance window ({window}), which {}", window.state(now))
}
