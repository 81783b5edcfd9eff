//! What the console asks to have done, and the background tasks that do it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::closing::Write;
use super::dialog::{Appendix, Review};
use super::errands::{self, Errand};
use super::preview::Job;
use super::start::{Management, Outside};
use super::terminal::Request;
use super::update::Msg;
use super::worker::Worker;
use crate::drivers::access::Access;
use crate::drivers::artifacts::Sources;
use crate::drivers::kube::Scope;
use crate::drivers::shell::Shell;
use crate::engine::import::Import;
use crate::engine::state::StateImport;
use crate::engine::watch::Observation;
use crate::engine::watch::probes::{probe_endpoints, repeat_search};
use crate::model::cluster::Cluster;
use crate::model::host::Host;
use crate::model::host::power::PowerRequest;
use crate::model::ids::{ClusterId, HostId, PlanId};
use crate::model::plan::record::{HaltAction, PlanRecord};
use crate::model::plan::{Intent, Plan};

/// After a preview, the next waits this many times as long as it took, however fast hosts change.
const PREVIEW_REST: u32 = 4;

pub enum Effect {
    Terminal(Request),
    /// Lends it the terminal.
    Shell(Box<Shell>),
    Preview(Box<Job>),
    Observe(Scope),
    Probe(Option<Box<Cluster>>),
    ReadRun(Box<PlanRecord>),
    Call(Call),
    Errand(u64, Box<Errand>),
}

/// One piece of work for the engine. A number is the ticket that its answer must carry.
pub enum Call {
    Plan(u64, Box<Target>, Intent),
    PlanImport(u64, PathBuf),
    PlanPower(u64, PowerRequest),
    PowerStatus(HostId),
    Import(Box<Import>),
    ImportState(Box<StateImport>),
    Review(u64, PlanId),
    /// With the reason, if it is an emergency.
    Approve(Box<Review>, Option<String>),
    Propose(Box<Plan>),
    Reject(PlanId, String),
    Halt(PlanId, HaltAction),
    Append(u64, Appendix),
    Inspect(Vec<Arc<Host>>),
    Namespaces,
    Kubectl(ClusterId),
    Shell(u64, HostId),
    SetFailed(HostId, bool),
}

impl Call {
    /// What it does, if it writes and is not counted among the model's runs.
    fn writing(&self) -> Option<&'static str> {
        match self {
            Self::Propose(_) => Some("proposing the plan"),
            Self::Reject(..) => Some("rejecting the plan"),
            Self::Halt(_, HaltAction::Pause) => Some("pausing the plan"),
            Self::Halt(_, HaltAction::Cancel) => Some("cancelling the plan"),
            Self::SetFailed(..) => Some("switching the lab's host"),
            _ => None,
        }
    }
}

pub struct Effects {
    /// Replaced with the scope, so that nothing from the old one comes late.
    pub observations: mpsc::Receiver<Observation>,
    /// A closing console waits for these.
    pub writes: Vec<Write>,
    inbox: mpsc::Sender<Msg>,
    worker: Option<Worker>,
    sources: Sources,
    probe: Option<JoinHandle<()>>,
    followed_run: watch::Sender<Option<PlanRecord>>,
    /// The last job on each cluster. The next waits for it, so a plan is never made half-way through a run.
    last_job: BTreeMap<ClusterId, JoinHandle<()>>,
}

fn forward(messages: impl Stream<Item = Msg> + Send + 'static, inbox: &mpsc::Sender<Msg>) -> JoinHandle<()> {
    let inbox = inbox.clone();
    tokio::spawn(async move { messages.for_each(|msg| inbox.send(msg).map(drop)).await })
}

impl Effects {
    pub fn start(
        api: Option<Management>,
        Outside { endpoints, search }: Outside,
        sources: Sources,
        inbox: mpsc::Sender<Msg>,
    ) -> Self {
        if let Some(endpoints) = endpoints {
            forward(probe_endpoints(endpoints).map(Msg::OutsideEtcd), &inbox);
        }
        if let Some(search) = search {
            forward(repeat_search(search).map(Msg::Searched), &inbox);
        }
        let worker = api.map(|Management { engine, scope, lab, embedded }| Worker {
            engine,
            scope,
            lab,
            embedded,
            inbox: inbox.clone(),
        });
        let observations =
            worker.as_ref().map_or_else(|| mpsc::channel(1).1, |worker| worker.engine.observe(&worker.scope));
        let (followed_run, records) = watch::channel(None);
        if let Some(worker) = &worker {
            tokio::spawn(worker.clone().follow_runs(records));
            if worker.engine.api.access() == Access::ReadWrite {
                tokio::spawn(worker.clone().identify());
                tokio::spawn(worker.clone().reconcile());
            }
        }
        Self {
            observations,
            writes: Vec::new(),
            inbox,
            worker,
            sources,
            probe: None,
            followed_run,
            last_job: BTreeMap::new(),
        }
    }

    pub fn perform(&mut self, effect: Effect) {
        self.writes.retain(|write| !write.job.is_finished());
        match (effect, &mut self.worker) {
            (Effect::Preview(job), _) => drop(tokio::spawn(preview(job, self.inbox.clone()))),
            (Effect::Errand(ticket, errand), worker) => {
                let (sources, inbox) = (self.sources.clone(), self.inbox.clone());
                let doing = errand.writes().then(|| errand.note());
                let job = tokio::spawn(errands::run(ticket, *errand, sources, worker.clone(), inbox));
                self.writes.extend(doing.map(|doing| Write { doing, job }));
            }
            (Effect::Terminal(_) | Effect::Shell(_), _) | (_, None) => {}
            (Effect::Observe(scope), Some(worker)) => {
                (self.observations, worker.scope) = (worker.engine.observe(&scope), scope)
            }
            (Effect::Probe(cluster), Some(worker)) => {
                self.probe.take().inspect(JoinHandle::abort);
                self.probe = cluster.map(|cluster| {
                    let (uid, same) = (cluster.uid.clone(), cluster.uid.clone());
                    let health = worker.engine.probe_health(Cluster::clone(&cluster));
                    let health = health.map(move |health| Msg::Health(same.clone(), Box::new(health)));
                    let etcd =
                        worker.engine.probe_etcd(*cluster).map(move |report| Msg::Etcd(uid.clone(), report));
                    forward(futures::stream::select(etcd, health), &self.inbox)
                });
            }
            (Effect::ReadRun(record), _) => drop(self.followed_run.send_replace(Some(*record))),
            (Effect::Call(call), Some(worker)) => {
                let cluster = match &call {
                    Call::Plan(_, target, _) => Some(target.cluster.clone()),
                    Call::Approve(review, _) => Some(review.plan.content.inputs.subject.cluster.clone()),
                    _ => None,
                };
                let (earlier, worker) =
                    (cluster.as_ref().and_then(|cluster| self.last_job.remove(cluster)), worker.clone());
                let doing = call.writing();
                let job = tokio::spawn(async move {
                    futures::future::OptionFuture::from(earlier).await;
                    worker.answer(call).await;
                });
                match doing {
                    Some(doing) => self.writes.push(Write { doing, job }),
                    None => self.last_job.extend(cluster.map(|cluster| (cluster, job))),
                }
            }
        }
    }
}

/// Nobody listens once the console has closed, and that is no error.
async fn preview(job: Box<Job>, inbox: mpsc::Sender<Msg>) {
    let began = Instant::now();
    if let Ok(made) = tokio::task::spawn_blocking(|| job.run()).await {
        let _ = inbox.send(Msg::Previewed(Box::new(made))).await;
    }
    tokio::time::sleep(began.elapsed() * PREVIEW_REST).await;
    let _ = inbox.send(Msg::ReadyToPreview).await;
}
