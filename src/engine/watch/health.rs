//! Keeps a cluster's health up to date. Each check has a loop of its own, so that a dead host delays no other news.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::figures::follow_figures;
use super::{Fault, SELDOM, Watcher};
use crate::drivers::access::Access;
use crate::drivers::workload::{ClusterClient, NodeNews};
use crate::engine::observe::Observer;
use crate::engine::observe::health::{Claims, Probe};
use crate::engine::{Error, Founded};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::founding::FoundingMember;
use crate::model::health::{Health, Nodes};
use crate::model::ids::{EtcdClusterId, Uid};
use crate::model::program::Program;

const CHECK_EVERY: Duration = Duration::from_secs(2);
const COMPARE_EVERY: Duration = Duration::from_secs(3);
/// An open connection hides a closed port and an expired certificate, so it serves only this many checks.
const CHECKS_ON_A_CONNECTION: usize = 4;
/// While all agrees, a cluster's thousands of hosts are listed only this often.
const CLAIMS_LAST: Duration = Duration::from_secs(20);
/// The routes and client certificates that the checks use are made anew this often.
const CLIENTS_LAST: Duration = Duration::from_hours(1);
/// Changes that come closer together than this are told together.
const BATCH: Duration = Duration::from_millis(200);

/// What health is checked against. Whoever follows a cluster's health starts again when this changes.
#[derive(PartialEq)]
pub struct Basis {
    pub uid: Uid,
    phase: ClusterPhase,
    etcd: Option<EtcdClusterId>,
    amendments: Option<u32>,
    plan: Option<String>,
}

impl Basis {
    pub fn of(Cluster { uid, status, .. }: &Cluster) -> Self {
        Self {
            uid: uid.clone(),
            phase: status.phase,
            etcd: status.etcd_cluster_id,
            amendments: status.amendments,
            plan: status.applied.as_ref().map(|applied| applied.plan.clone()),
        }
    }
}

/// What the loops share.
struct Checks<'a> {
    observer: Observer<'a>,
    cluster: &'a Cluster,
    founded: Founded,
    claims: watch::Sender<Arc<Claims>>,
    health: watch::Sender<Health>,
    /// Asks for the claims to be read again.
    disputes: Notify,
}

impl Watcher<'_> {
    /// Tells of the whole health whenever a part has been checked. `shown` names the hosts whose rows are on screen.
    /// Once it has started, it goes on working while the management API is down.
    pub async fn follow_health<F: Future>(
        self,
        cluster: &Cluster,
        shown: watch::Receiver<BTreeSet<String>>,
        tell: impl Fn(Result<Health, Fault>) -> F,
    ) -> Infallible {
        loop {
            self.follow_until_outdated(cluster, shown.clone(), &tell).await;
        }
    }

    async fn follow_until_outdated<F: Future>(
        self,
        cluster: &Cluster,
        shown: watch::Receiver<BTreeSet<String>>,
        tell: impl Fn(Result<Health, Fault>) -> F,
    ) {
        let observer = self.engine.observer();
        let Probe { health, founded, claims } = loop {
            let fault = match observer.probe(cluster, &BTreeSet::new()).await {
                Ok(Some(probe)) => break probe,
                Ok(None) => Error::Failed("it is not founded".into()).into(),
                Err(error) => Fault::from(error),
            };
            let pause = if matches!(fault, Fault::Forbidden(_)) { SELDOM } else { COMPARE_EVERY };
            tell(Err(fault)).await;
            sleep(pause).await;
        };
        let (claims, health) = (watch::Sender::new(Arc::new(claims)), watch::Sender::new(health));
        let checks = &Checks { observer, cluster, founded, claims, health, disputes: Notify::new() };
        let mut components = Vec::new();
        for member in &checks.founded.founding.members {
            components
                .extend(Program::CONTROL_PLANE[1..].iter().map(|program| checks.component(member, *program)));
        }
        let telling = async {
            let mut latest = checks.health.subscribe();
            loop {
                let health = latest.borrow_and_update().clone();
                tell(Ok(health)).await;
                sleep(BATCH).await;
                let _ = latest.changed().await;
            }
        };
        let figures = follow_figures(observer, &checks.claims, &checks.health, shown);
        let all = async {
            tokio::join!(
                telling,
                join_all(components),
                checks.members(),
                checks.endpoint(),
                checks.nodes(),
                figures
            )
            .0
        };
        tokio::select! {
            () = all => {}
            () = checks.claims() => {}
        }
    }
}

impl Checks<'_> {
    async fn component(&self, member: &FoundingMember, program: Program) {
        let record = |error: Option<String>| {
            self.health.send_if_modified(|health| {
                let found = health
                    .components
                    .iter_mut()
                    .find(|each| each.host == member.host && each.program == program);
                let Some(found) = found.filter(|found| found.error != error) else { return false };
                found.healthy = error.is_none();
                found.error = error;
                true
            });
        };
        sleep(CHECK_EVERY).await;
        loop {
            let connected = self.founded.connect(member, program, Access::ReadOnly).await;
            record(connected.as_ref().err().cloned());
            sleep(CHECK_EVERY).await;
            let Ok(client) = connected else { continue };
            for _ in 0..CHECKS_ON_A_CONNECTION {
                // A failure is recorded only if a new connection fails too.
                if client.check().await.is_err() {
                    break;
                }
                sleep(CHECK_EVERY).await;
            }
        }
    }

    async fn endpoint(&self) {
        loop {
            sleep(COMPARE_EVERY).await;
            let endpoint = self.founded.endpoint().await;
            self.health.send_if_modified(|health| {
                std::mem::replace(&mut health.endpoint, endpoint.clone()) != endpoint
            });
        }
    }

    /// Returns when the checks must start afresh. That is only ever just after the management API has answered.
    async fn claims(&self) {
        let first = self.claims.borrow().clone();
        loop {
            let _ = timeout(CLAIMS_LAST, self.disputes.notified()).await;
            let Ok(fresh) = self.observer.claims(self.cluster, &self.founded).await else { continue };
            if first.read_at.elapsed() > CLIENTS_LAST || !fresh.has_the_routes_of(&first) {
                return;
            }
            self.claims.send_replace(Arc::new(fresh));
        }
    }

    /// Compares etcd, the volumes, the inventory and the Nodes with each other.
    async fn members(&self) {
        let mut pause = COMPARE_EVERY;
        loop {
            sleep(pause).await;
            let claims = self.claims.borrow().clone();
            let etcd = claims.etcd(&self.founded).await;
            let inventory =
                claims.mismatches(self.cluster, &self.founded, self.health.borrow().nodes.as_ref());
            let is_disputed = !inventory.is_empty() || !etcd.disagreements.is_empty();
            // The dispute may be only with what was read before a plan changed it.
            if is_disputed && !pause.is_zero() {
                let mut fresh = self.claims.subscribe();
                self.disputes.notify_one();
                let _ = timeout(CHECK_EVERY, fresh.changed()).await;
                if fresh.borrow().differ_from(&claims) {
                    pause = Duration::ZERO;
                    continue;
                }
            }
            pause = COMPARE_EVERY;
            self.health.send_modify(|health| {
                health.etcd = etcd;
                health.inventory = inventory;
            });
        }
    }

    async fn nodes(&self) {
        // The lab has none.
        if self.founded.founding.layout.is_none() {
            return;
        }
        loop {
            let is_listed = AtomicBool::new(false);
            let why = match self.founded.api_server(Access::ReadOnly).await {
                Ok(server) => self.watch_nodes(&server, &is_listed).await,
                Err(why) => why,
            };
            // A watch that had worked goes on at another server before the Nodes count as unknown.
            if !is_listed.into_inner() {
                self.health.send_modify(|health| {
                    health.nodes = Some(Nodes::unreadable(why));
                    health.silent_nodes = None;
                });
            }
            sleep(CHECK_EVERY / 2).await;
        }
    }

    /// Returns why it ended.
    async fn watch_nodes(&self, server: &ClusterClient, is_listed: &AtomicBool) -> String {
        let hear = |news| match news {
            NodeNews::All(nodes) => {
                is_listed.store(true, Ordering::Relaxed);
                self.health.send_modify(|health| health.nodes = Some(nodes));
            }
            NodeNews::One(name, state) if is_listed.load(Ordering::Relaxed) => {
                self.health.send_if_modified(|health| {
                    health.nodes.as_mut().is_some_and(|nodes| nodes.set(&name, state.map(|state| *state)))
                });
            }
            NodeNews::One(..) => {}
        };
        // A server that has lost its power or its etcd keeps a watch open, and sends nothing.
        let lost = async {
            loop {
                sleep(CHECK_EVERY).await;
                if let Err(why) = server.check().await {
                    return why;
                }
            }
        };
        let silences = async {
            loop {
                sleep(COMPARE_EVERY).await;
                let nodes = self.health.borrow().nodes.clone().filter(|nodes| nodes.error.is_none());
                let Some(nodes) = nodes else { continue };
                let silent = server.silent_among(&nodes.states).await.ok();
                self.health.send_if_modified(|health| {
                    std::mem::replace(&mut health.silent_nodes, silent.clone()) != silent
                });
            }
        };
        tokio::select! {
            error = server.watch_nodes(hear) => error.to_string(),
            why = lost => why,
            never = silences => never,
        }
    }
}
