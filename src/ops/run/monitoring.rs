//! `/healthz` and `/metrics` for `quorate run`. Each answer is read from the API when it is asked for.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use http::{Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::drivers::kube::{Api, ApiError, Scope};
use crate::engine::{Error, engine_name};
use crate::model::plan::record::LeaseKind;
use crate::ops::Session;
use crate::planner::doctor::verdict;
use crate::render::metrics::{Metric, Metrics};

const USUAL_PORT: u16 = 9847;
const MOST_CLIENTS: usize = 32;
const DEADLINE: Duration = Duration::from_secs(20);

const API_UP: Metric = ("quorate_api_up", "Whether the management API could be read.");
const RUNS: Metric = ("quorate_plan_runs_total", "Attempts by this engine to run a plan.");
const SERVING: Metric = ("quorate_engine_serving", "Whether this engine holds the namespace's lease.");
const PLANS: Metric = ("quorate_plans", "Stored plans.");
const HEALTHY: Metric =
    ("quorate_cluster_healthy", "Whether `quorate status` calls the cluster healthy. Absent if unknown.");
const HEALTH_AGE: Metric = ("quorate_cluster_health_age_seconds", "The age of the published health.");
const LAST_BACKUP: Metric =
    ("quorate_cluster_last_backup_timestamp_seconds", "When the last backup was taken. Absent if none was.");
const BACKUP_FAILING: Metric = (
    "quorate_cluster_backup_failing",
    "Whether the last scheduled backup failed. Absent without a schedule.",
);
const EXPIRY: Metric = (
    "quorate_cluster_certificate_expiry_timestamp_seconds",
    "When the certificate that needs attention first expires, on disk or as served.",
);
const DUE: Metric =
    ("quorate_cluster_certificates_due", "Whether a certificate is due for renewal, or has expired.");
const EXPIRY_AGE: Metric =
    ("quorate_cluster_certificates_age_seconds", "The time since the certificates were last read.");
const ROLLING: Metric =
    ("quorate_cluster_rolling", "Whether hosts have yet to follow the applied versions and flags.");
const VOTERS: Metric = ("quorate_etcd_voters", "etcd's voting members.");
const HEALTHY_VOTERS: Metric = ("quorate_etcd_healthy_voters", "Those that served a linearizable read.");

pub struct Monitor {
    api: RwLock<Api>,
    scope: Scope,
    /// The number of plan runs that failed, and the number that succeeded.
    runs: [AtomicU32; 2],
}

impl Monitor {
    pub fn new(api: Api, scope: Scope) -> Self {
        Self { api: api.into(), scope, runs: Default::default() }
    }

    fn api(&self) -> Api {
        self.api.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn reconnect(&self, api: Api) {
        *self.api.write().unwrap_or_else(PoisonError::into_inner) = api;
    }

    pub fn count_run(&self, succeeded: bool) {
        self.runs[usize::from(succeeded)].fetch_add(1, Ordering::Relaxed);
    }

    /// A second engine on one machine finds the usual port taken, and that is no reason to stop it.
    pub async fn listen(self: Arc<Self>, chosen: Option<SocketAddr>, session: &Session) -> Result<(), Error> {
        let address = chosen.unwrap_or((Ipv4Addr::LOCALHOST, USUAL_PORT).into());
        let listener = match TcpListener::bind(address).await {
            Ok(listener) => listener,
            Err(error) => {
                let why = format!(
                    "/healthz and /metrics cannot be served on {address}: {error}. Choose another --listen"
                );
                if chosen.is_some() {
                    return Err(Error::Failed(why));
                }
                session.warn([why]);
                return Ok(());
            }
        };
        session.note(format!("/healthz and /metrics are on http://{}", listener.local_addr()?));
        tokio::spawn(async move {
            let slots = Arc::new(Semaphore::new(MOST_CLIENTS));
            while let Ok(slot) = slots.clone().acquire_owned().await {
                let Ok((client, _)) = listener.accept().await else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let monitor = self.clone();
                tokio::spawn(async move { drop((monitor.serve(client).await, slot)) });
            }
        });
        Ok(())
    }

    async fn serve(&self, client: TcpStream) {
        let answer = service_fn(|request: http::Request<_>| async move {
            let (status, text) = match request.uri().path() {
                "/healthz" => match self.api().ping("/version").await {
                    Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
                    Err(_) => {
                        (StatusCode::SERVICE_UNAVAILABLE, "the management API does not answer\n".to_owned())
                    }
                },
                "/metrics" => (StatusCode::OK, self.metrics().await.to_string()),
                _ => (StatusCode::NOT_FOUND, "try /healthz or /metrics\n".to_owned()),
            };
            let response =
                Response::builder().status(status).header("content-type", "text/plain; version=0.0.4");
            Ok::<_, Infallible>(response.body(text).unwrap_or_default())
        });
        // A client that is slow or gone affects only itself.
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(client), answer);
        let _ = timeout(DEADLINE, connection).await;
    }

    async fn metrics(&self) -> Metrics {
        let stored = self.stored().await;
        let is_up = stored.is_ok();
        let mut metrics = stored.unwrap_or_default();
        metrics.add(API_UP, &[], is_up);
        for (outcome, runs) in ["error", "done"].into_iter().zip(&self.runs) {
            metrics.add(RUNS, &[("outcome", outcome)], runs.load(Ordering::Relaxed));
        }
        metrics
    }

    async fn stored(&self) -> Result<Metrics, ApiError> {
        let (api, scope) = (&self.api(), &self.scope);
        let (clusters, plans, leases) =
            tokio::try_join!(api.clusters(scope), api.plans(scope, None), api.leases(scope))?;
        let (mut metrics, now) = (Metrics::default(), Timestamp::now());
        for lease in leases.iter().filter(|lease| lease.kind == LeaseKind::Serve) {
            let is_ours = lease.live_holder(now) == Some(&engine_name());
            metrics.add(SERVING, &[("namespace", &lease.queue.namespace)], is_ours);
        }
        let lease_of =
            |queue| leases.iter().find(|lease| lease.kind == LeaseKind::Run && lease.queue == queue);
        for plan in plans.iter().flatten() {
            let phase = plan.shown_phase(lease_of(plan.queue()), now).to_string();
            metrics.add(PLANS, &[("namespace", &plan.id.namespace), ("phase", &phase)], 1);
        }
        for cluster in &clusters {
            let labels = [("namespace", cluster.id.namespace.as_str()), ("cluster", &cluster.id.name)];
            if let Some(last) = &cluster.status.last_backup {
                metrics.add(LAST_BACKUP, &labels, last.taken_at.as_second() as f64);
            }
            if cluster.backup_interval().is_some() {
                metrics.add(BACKUP_FAILING, &labels, cluster.backup_failure().is_some());
            }
            metrics.add(ROLLING, &labels, cluster.status.rolling);
            if let Some(expiry) = &cluster.status.certificates {
                metrics.add(EXPIRY, &labels, expiry.expires_at.as_second() as f64);
                metrics.add(DUE, &labels, expiry.is_due(now));
                metrics.add(EXPIRY_AGE, &labels, now.duration_since(expiry.checked_at).as_secs_f64());
            }
            let Some(health) = &cluster.status.health else { continue };
            metrics.add(HEALTH_AGE, &labels, now.duration_since(health.etcd.observed_at).as_secs_f64());
            let is_running = lease_of(cluster.id.queue()).is_some_and(|lease| lease.is_live(now));
            if let Some(healthy) = verdict::judge(cluster, Ok(health), is_running, now).is_healthy() {
                metrics.add(HEALTHY, &labels, healthy);
            }
            if health.is_current(now) {
                metrics.add(VOTERS, &labels, health.etcd.quorum().voters as f64);
                metrics.add(HEALTHY_VOTERS, &labels, health.etcd.quorum().healthy as f64);
            }
        }
        Ok(metrics)
    }
}
