//! The background tasks that carry out the console's effects.

mod commands;
mod worker;

use std::collections::BTreeMap;

use futures::{FutureExt, Stream, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use self::worker::Worker;
use super::data::preview;
use super::message::{Call, Effect, Job, Msg};
use super::start::{Management, Outside};
use crate::drivers::access::Access;
use crate::drivers::artifacts::Sources;
use crate::engine::watch::Observation;
use crate::engine::watch::probes::{probe_endpoints, repeat_search};
use crate::model::cluster::Cluster;
use crate::model::ids::ClusterId;
use crate::model::plan::record::{HaltAction, PlanRecord};

/// After a preview, the next waits this many times as long as it took, however fast hosts change.
const PREVIEW_REST: u32 = 4;

/// Work in the background that saves a file or changes the API, other than a run.
pub struct Write {
    /// It follows "while it was".
    pub doing: &'static str,
    pub job: JoinHandle<()>,
}

impl Call {
    /// What it does, if it writes and is not counted among the console's runs.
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

    pub fn perform(&mut self, effects: impl IntoIterator<Item = Effect>) {
        for effect in effects {
            self.perform_one(effect);
        }
    }

    fn perform_one(&mut self, effect: Effect) {
        self.writes.retain(|write| !write.job.is_finished());
        match (effect, &mut self.worker) {
            (Effect::Preview(job), _) => drop(tokio::spawn(preview(job, self.inbox.clone()))),
            (Effect::Job(ticket, Job::Typed(request)), worker) => {
                let (sources, inbox) = (self.sources.clone(), self.inbox.clone());
                let doing = request.writes().then(|| request.note());
                let job = tokio::spawn(commands::run(ticket, *request, sources, worker.clone(), inbox));
                self.writes.extend(doing.map(|doing| Write { doing, job }));
            }
            (Effect::Terminal(_) | Effect::Shell(_), _) | (_, None) => {}
            (Effect::Observe(scope), Some(worker)) => {
                self.probe.take().inspect(JoinHandle::abort);
                self.observations = worker.engine.observe(&scope);
                worker.scope = scope;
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
            (Effect::Job(ticket, job), Some(worker)) => {
                let cluster =
                    if let Job::Plan(target, _) = &job { Some(target.cluster.clone()) } else { None };
                let work = worker.clone().start(ticket, job);
                self.in_turn(cluster, work);
            }
            (Effect::Call(call), Some(worker)) => {
                let cluster = match &call {
                    Call::Approve(review, _) => Some(review.plan.content.inputs.subject.cluster.clone()),
                    _ => None,
                };
                let doing = call.writing();
                let work = worker.clone().answer(call);
                match doing {
                    Some(doing) => self.writes.push(Write { doing, job: tokio::spawn(work) }),
                    None => self.in_turn(cluster, work),
                }
            }
        }
    }

    fn in_turn(&mut self, cluster: Option<ClusterId>, work: impl Future<Output = ()> + Send + 'static) {
        let earlier = cluster.as_ref().and_then(|cluster| self.last_job.remove(cluster));
        let job = tokio::spawn(async move {
            futures::future::OptionFuture::from(earlier).await;
            work.await;
        });
        self.last_job.extend(cluster.map(|cluster| (cluster, job)));
    }
}

/// Nobody listens once the console has closed, and that is no error.
async fn preview(job: Box<preview::Job>, inbox: mpsc::Sender<Msg>) {
    let began = Instant::now();
    if let Ok(made) = tokio::task::spawn_blocking(|| job.run()).await {
        let _ = inbox.send(Msg::Previewed(Box::new(made))).await;
    }
    tokio::time::sleep(began.elapsed() * PREVIEW_REST).await;
    let _ = inbox.send(Msg::ReadyToPreview).await;
}
