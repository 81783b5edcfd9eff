//! What each step does. Nearly every step first checks whether its work is already done. The rest rely on the journal.

mod backup;
mod build;
mod catch_up;
mod cluster;
mod components;
mod etcd_maintenance;
mod flags;
mod host_prep;
mod inventory;
mod log_set;
mod maintenance;
mod members;
mod power;
mod restore;
mod rollout;
mod schedule;
mod spec_files;
mod teardown;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};

pub use self::schedule::report_unschedulable;
use super::{ClusterHandle, Notes, Outcome, StepContext};
use crate::drivers::trace::Call;
use crate::engine::{Error, Result};
use crate::model::plan::Work;
use crate::model::plan::journal::DONE_EARLIER;
use crate::model::plan::step::{Action, Replay};

/// Carries out the steps of one kind of plan, and keeps what they share.
trait Steps: Send + Sync {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>>;

    /// Shuts every earlier engine out of the control-plane hosts, before the first step.
    fn fence_hosts(&self) -> BoxFuture<'_, Result<()>> {
        ready(Ok(())).boxed()
    }
}

/// One attempt at a plan.
#[derive(Clone)]
pub struct Run {
    ctx: Arc<StepContext>,
    steps: Arc<dyn Steps>,
}

impl Run {
    pub fn new(ctx: StepContext, work: Work) -> Self {
        let shared = Arc::new(ctx);
        let ctx = shared.clone();
        let steps: Arc<dyn Steps> = match work {
            Work::Cluster(work) => Arc::new(cluster::ClusterSteps::new(ctx, *work)),
            Work::CatchUp { subject, intent, options: _, found } => {
                let cluster = ClusterHandle::of_subject(ctx.clone(), &subject, intent.follows_spec());
                Arc::new(catch_up::CatchUpSteps { ctx, cluster, subject, found: *found })
            }
            Work::Renewal { subject, valid_for, rollout } => Arc::new(
                rollout.map(|rollout| rollout::RolloutSteps::renewing(ctx, &subject, rollout, valid_for)),
            ),
            Work::Components(work) => Arc::new(components::SetSteps::new(ctx, *work)),
            Work::LogSet { id, uid, work } => Arc::new(log_set::LogSetSteps { ctx, id, uid, work }),
            Work::Backup { cluster, request } => {
                Arc::new(backup::BackupSteps { cluster: ClusterHandle::of_ref(ctx, cluster), request })
            }
            Work::Etcd { cluster, task, work } => {
                let cluster = ClusterHandle::of_ref(ctx, cluster).with_etcd(Some(work.cluster_id));
                Arc::new(etcd_maintenance::EtcdSteps::new(cluster, task))
            }
            Work::Inventory { work, .. } => Arc::new(inventory::InventorySteps { ctx, work }),
            Work::Power { cluster, work } => {
                Arc::new(power::PowerSteps { ctx, cluster, work, keeps_quorum: true })
            }
            Work::Maintenance { cluster, work } => {
                Arc::new(maintenance::MaintenanceSteps::new(ctx, cluster, *work))
            }
        };
        Self { ctx: shared, steps }
    }

    pub async fn fence_hosts(&self) -> Result<()> {
        self.steps.fence_hosts().await
    }

    pub async fn perform(self, action: Action, notes: Notes) -> Result<Outcome> {
        let (id, plan) = (action.id(), &self.ctx.plan);
        if action.info().replay == Replay::Skip
            && let Some(warning) = self.ctx.history.settled.get(&id)
        {
            let skipped = Outcome::Skipped(DONE_EARLIER);
            return Ok(warning.clone().map_or(skipped, Outcome::Warned));
        }
        tracing::debug!(at = %plan, "step {id} begun");
        let call = Call::start(format!("step {id} ended"), plan);
        // A call that timed out may have taken effect, so the whole step is tried again, as in a resumed plan.
        call.end(match self.steps.perform(&action, &notes).await {
            Err(error) if error.is_slow() => {
                notes.say(format!("trying again: {error}"));
                self.steps.perform(&action, &notes).await
            }
            settled => settled,
        })
    }
}

/// A plan that lacks some part has none of that part's steps.
impl<S: Steps> Steps for Option<S> {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        match self {
            Some(steps) => steps.perform(action, notes),
            None => ready(Err(unexpected_step(action))).boxed(),
        }
    }

    fn fence_hosts(&self) -> BoxFuture<'_, Result<()>> {
        self.as_ref().map_or_else(|| ready(Ok(())).boxed(), S::fence_hosts)
    }
}

fn spec_was_edited() -> Error {
    Error::Stale("someone edited the stored spec, and the file would overwrite that".into())
}

/// A plan's steps are derived from its work again before it runs, so only a bug gets here.
fn unexpected_step(action: &Action) -> Error {
    Error::Refused(format!("the step {} does not belong in this kind of plan", action.id()))
}
