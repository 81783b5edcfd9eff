//! People who give a command again, or resume its plan, until it has been carried out.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::fleet::NAMESPACE;
use super::process::{Life, Process, Scene};
use crate::engine::{Engine, Error};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::ids::{ClusterId, Uid};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::record::{PlanPhase, PlanRecord};
use crate::model::plan::{BlockerKind, Intent, Operation, Plan, Request, Subject, Work};
use crate::spec::spec_file;

pub const RENEW: Operation = Operation::RenewCerts { valid_for: None };
pub const DEFRAGMENT: Operation = Operation::Etcd(EtcdTask::Defragment);

/// Far more than the faults of one run can use up.
const ATTEMPTS: usize = 60;
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);

/// The cluster whose quorum the plan is allowed to cost.
pub fn disrupted_by(plan: &Plan) -> Option<Uid> {
    let inputs = &plan.content.inputs;
    let uid = match &inputs.work {
        Work::Power { cluster, .. } | Work::Inventory { cluster, .. } => {
            cluster.as_ref().map(|cluster| cluster.uid.clone())
        }
        Work::Maintenance { cluster, .. } => Some(cluster.uid.clone()),
        _ => inputs.cluster_subject()?.uid.clone(),
    };
    uid.filter(|_| inputs.is_disruptive())
}

impl Request {
    pub fn file(intent: Intent, cluster: &str, spec: &Value) -> Self {
        let file = json!({"apiVersion": "quorate.dev/v1alpha1", "kind": "QuorateCluster", "metadata": {"name": cluster}, "spec": spec});
        let written = spec_file::parse("spec", file.to_string().as_bytes()).unwrap().written;
        Self::written(NAMESPACE, cluster, written, intent)
    }

    pub fn named(intent: Intent, cluster: &str, options: PlanOptions) -> Self {
        Self::of(cluster, Operation::Change(intent, options))
    }

    pub fn of(cluster: &str, operation: Operation) -> Self {
        Self::new(Subject::Cluster(ClusterId::new(NAMESPACE, cluster)), operation)
    }

    /// Says whether there is nothing left to do.
    async fn attempt(&self, engine: &Engine, scene: &Scene) -> Result<bool, Error> {
        let plans = engine.plans().plans_of(&self.subject.queue()).await?;
        let is_this = |plan: &&PlanRecord| plan.spec.kind == self.operation.kind();
        // A spec is applied until nothing is left. Any other command is meant once.
        let is_once = self.file.is_none();
        if is_once && plans.iter().filter(is_this).any(|plan| plan.phase() == PlanPhase::Done) {
            return Ok(true);
        }
        let resumes = scene.weather().rng.bool();
        let failed = plans
            .iter()
            .max_by_key(|plan| plan.status.epoch)
            .filter(|plan| resumes && plan.phase() == PlanPhase::Failed);
        let record = match plans.iter().find(|plan| plan.phase().is_unfinished()).or(failed) {
            Some(earlier) => {
                engine
                    .plans()
                    .confirm_again(earlier.clone(), &engine.plans().stored_plan(earlier).await?)
                    .await?
            }
            None => {
                let plan = engine.observer().plan(self, &|_, _| {}).await?;
                if let Some(blocker) = plan.blockers.first() {
                    // An earlier attempt got that far.
                    if blocker.reason == BlockerKind::HasQuorum && plans.iter().any(|plan| is_this(&plan)) {
                        return Ok(true);
                    }
                    return Err(Error::Refused(blocker.to_string()));
                }
                if !plan.has_work() {
                    return Ok(true);
                }
                scene.world().promises.disrupted.extend(disrupted_by(&plan));
                engine.plans().submit(&plan).await?
            }
        };
        engine.run(&record, &|_| {}).await.map(|_| false)
    }

    /// A process that crashes is started again, and one that hangs gets a second beside it.
    pub async fn converge(self, scene: Arc<Scene>, home: PathBuf, who: String) {
        let (mut hung, mut last) = (JoinSet::new(), String::new());
        for attempt in 0..ATTEMPTS {
            let process = Process::new(&scene, format!("{who}{attempt}"));
            let (mut life, name) = (process.life.subscribe(), process.name.clone());
            let mut work = Box::pin(self.clone().command(process, &home));
            let ended = tokio::select! {
                biased;
                _ = life.wait_for(|life| matches!(life, Life::Paused(_))) => None,
                ended = &mut work => Some(ended),
            };
            match ended {
                Some(Some(Ok(true))) => return drop(hung.join_all().await),
                Some(Some(Ok(false))) => continue,
                Some(Some(Err(error))) => {
                    last = error.to_string();
                    scene.world().note(format_args!("{name} says: {last}"));
                }
                Some(None) => {}
                None => drop(hung.spawn(work)),
            }
            if scene.world().promises.broken.is_some() {
                return;
            }
            sleep(BETWEEN_ATTEMPTS).await;
        }
        scene
            .world()
            .breaks(format_args!("it did not converge: {} keeps saying: {last}", self.operation.kind()));
    }

    fn command(
        self,
        process: Arc<Process>,
        home: &Path,
    ) -> impl Future<Output = Option<Result<bool, Error>>> + use<> {
        let engine = process.engine(home);
        async move { process.live(self.attempt(&engine, &process.scene)).await }
    }
}
