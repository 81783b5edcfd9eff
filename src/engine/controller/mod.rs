//! Background work. A lease makes sure that one engine at a time does it.

pub mod announcer;
mod auto_repair;
mod backups;
mod certificates;
mod health;
mod kubelets;
mod outbox;
mod reboots;
mod reporting;
mod serve;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::sleep;

use self::auto_repair::is_dynamic;
pub use self::reporting::snapshot;
use super::observe::Observer;
use super::queue::PlanStore;
use super::run::lease;
use super::{Engine, Report};
use crate::drivers::kube::{Api, Scope};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::{ClusterId, Epoch, QueueId};
use crate::model::plan::record::LeaseKind;

pub(super) const POLL_CLUSTERS: Duration = Duration::from_secs(5);

pub type Say<'a> = &'a (dyn Fn(&str) + Sync);

fn needs_reconciling(cluster: &Cluster) -> bool {
    is_dynamic(cluster) || cluster.status.phase >= ClusterPhase::Founding
}

/// The work that an engine does without being asked.
#[derive(Clone, Copy)]
pub struct Controller<'a> {
    api: &'a Api,
    plans: PlanStore<'a>,
    observer: Observer<'a>,
    engine: &'a Engine,
}

impl Engine {
    pub fn controller(&self) -> Controller<'_> {
        Controller { api: &self.api, plans: self.plans(), observer: self.observer(), engine: self }
    }
}

impl Controller<'_> {
    /// Publishes health, answers kubelets, and proposes repairs, renewals and reboots, until the engine is stopped.
    /// A caller who may not run plans leaves the job to one who may.
    pub async fn reconcile(self, scope: &Scope, say: Say<'_>) {
        let _busy = self.engine.stop.busy();
        // A list that fails starts no job. It is tried again at the next poll.
        let find = || async {
            let clusters = self.api.clusters(scope).await.unwrap_or_default();
            clusters.into_iter().filter(needs_reconciling).map(|cluster| cluster.id).collect()
        };
        self.run_jobs(POLL_CLUSTERS, find, |id| self.reconcile_cluster(id, say)).await;
    }

    async fn reconcile_cluster(self, id: ClusterId, say: Say<'_>) {
        let may_run = self.engine.stop.unless_requested(self.plans.may_run(&id.queue())).await;
        if !matches!(may_run, Some(Ok(true))) {
            return self.pause(Duration::from_secs(30)).await;
        }
        let id = &id;
        let work = |fenced: Engine| async move {
            let roles = async {
                loop {
                    fenced.controller().auto_repair(id, say).await;
                    sleep(POLL_CLUSTERS).await;
                }
            };
            tokio::select! {
                () = fenced.controller().watch_health(id) => {}
                () = roles => {}
                () = fenced.controller().watch_certificates(id, say) => {}
                () = fenced.controller().watch_kubelets(id, say) => {}
                () = fenced.controller().watch_reboots(id, say) => {}
                () = self.engine.stop.requested() => {}
            }
        };
        self.with_lease(&id.queue(), LeaseKind::Watch, say, work).await;
    }

    async fn pause(self, time: Duration) {
        self.engine.stop.unless_requested(sleep(time)).await;
    }

    /// Waits for the lease, and does `work` with an engine that cannot write once the lease is lost.
    async fn with_lease<F: Future>(
        self,
        queue: &QueueId,
        lease_kind: LeaseKind,
        say: Say<'_>,
        work: impl FnOnce(Engine) -> F,
    ) {
        let listener = |report: Report| match report {
            Report::Note(note) if lease_kind == LeaseKind::Serve => {
                say(&format!("Standing by in {}: {note}", queue.namespace))
            }
            _ => {}
        };
        let acquire = lease::acquire(self.api, queue, lease_kind, Epoch::default(), &listener);
        let Some(Ok(held)) = self.engine.stop.unless_requested(acquire).await else { return };
        tokio::select! {
            _ = work(self.engine.fenced(&held.fence)) => {}
            _ = held.keep() => {}
        }
        held.release().await;
    }

    /// Starts a job for each key that `find` gives and that has no running job. On a stop, it waits for them all.
    async fn run_jobs<K: Ord + Clone, F: Future<Output = Vec<K>>, J: Future>(
        self,
        every: Duration,
        find: impl Fn() -> F,
        job: impl Fn(K) -> J,
    ) {
        let look_after = |pause| sleep(pause).then(|()| find());
        let (mut keys, mut jobs, mut look) =
            (BTreeSet::new(), FuturesUnordered::new(), Box::pin(look_after(Duration::ZERO)));
        loop {
            tokio::select! {
                () = self.engine.stop.requested() => return jobs.for_each(|_| async {}).await,
                Some(key) = jobs.next() => drop(keys.remove(&key)),
                found = &mut look => {
                    let new = found.into_iter().filter(|key| keys.insert(key.clone()));
                    jobs.extend(new.map(|key| job(key.clone()).map(|_| key)));
                    look.set(look_after(every));
                }
            }
        }
    }
}
