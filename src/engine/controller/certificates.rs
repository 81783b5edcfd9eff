//! Reads every certificate of a cluster, publishes the first to expire, and proposes the renewal in time.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep};

use super::Say;
use crate::drivers::kube::Scope;
use crate::drivers::machine::Machine;
use crate::drivers::pki::served;
use crate::engine::error::on_conflict;
use crate::engine::founded::Founded;
use crate::engine::observe::contact::PARALLEL_SURVEYS;
use crate::engine::{Engine, Error};
use crate::model::certificates::CertReport;
use crate::model::cluster::{Cluster, ClusterPhase, ClusterStatus};
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{ClusterId, HostId};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::rollout::HostTarget;
use crate::model::plan::{Intent, Plan};
use crate::model::spec::Role;
use crate::planner::certs::renewal::{self, CertsByHost, HostCerts};
use crate::planner::cluster::catch_up;
use crate::render::certificates::first_to_go;

const READ_EVERY: SignedDuration = SignedDuration::from_hours(1);
const LOOK_EVERY: Duration = Duration::from_secs(10);
/// After an attempt that contacted every host, whatever came of it.
const TRY_AGAIN: Duration = Duration::from_mins(10);

type ReachedHost = Result<(HostTarget, Arc<dyn Machine>), String>;
type ReachedHosts = BTreeMap<HostId, ReachedHost>;

impl Engine {
    /// The members, and the workers that a plan has pinned. Nothing runs on any other host.
    pub async fn reached_hosts(&self, cluster: &Cluster, founded: &Founded) -> Result<ReachedHosts, Error> {
        let (scope, labels) =
            (Scope::Namespace(cluster.id.namespace.clone()), format!("{CLUSTER_LABEL}={}", cluster.id.name));
        let hosts = self.api.hosts_labelled(&scope, &labels).await?;
        let domain = |id: &HostId, role| {
            let spread_by = cluster.standing_spec().and_then(|spec| spec.role(role)?.spread_by.as_deref());
            hosts.get(id).and_then(|host| host.domain(spread_by)).unwrap_or(&id.name).to_owned()
        };
        let mut reached_hosts = ReachedHosts::new();
        for member in &founded.founding.members {
            let (host_uid, role) = (member.host_uid.clone(), Role::ControlPlane);
            let target =
                HostTarget { host_uid, address: member.address, role, domain: domain(&member.host, role) };
            let driver = founded.drivers.get(&member.host).cloned();
            reached_hosts
                .extend(driver.map(|driver| (member.host.clone(), driver.map(|machine| (target, machine)))));
        }
        let workers = hosts
            .values()
            .filter(|host| cluster.holds(host) && host.role() == Some(Role::Worker) && !host.is_standby());
        for host in workers {
            let Some(pin) = host.pin().transpose() else { continue };
            let pin = pin.and_then(|pin| {
                if pin.address.is_loopback() {
                    Err("its pin is for a loopback address".into())
                } else {
                    Ok(pin)
                }
            });
            let (host_uid, role) = (host.uid.clone(), Role::Worker);
            let reached = pin.map(|pin| {
                (
                    HostTarget { host_uid, address: pin.address, role, domain: domain(&host.id, role) },
                    self.connector.over_ssh(&host.id, &pin),
                )
            });
            reached_hosts.entry(host.id.clone()).or_insert(reached);
        }
        Ok(reached_hosts)
    }

    /// With `listens`, it also asks each port for the certificate that it serves.
    pub async fn visit(
        &self,
        cluster: &Cluster,
        founded: &Founded,
        listens: bool,
    ) -> Result<CertsByHost, Error> {
        let one = |(host, reached): (HostId, ReachedHost)| async move {
            let visit = async {
                let (target, machine) = reached?;
                let (facts, installed) = tokio::try_join!(machine.facts(), machine.installed())
                    .map_err(|error| error.to_string())?;
                let (mut visit, route) =
                    (HostCerts { target, facts, installed, served: BTreeMap::new() }, &machine.route());
                let address = visit.target.address;
                let ports: Vec<u16> =
                    visit.leaves().filter_map(|leaf| leaf.port).filter(|_| listens).collect();
                let asked = ports.into_iter().map(|port| async move {
                    (port, served::at(route, SocketAddr::new(address, port)).await)
                });
                visit.served.extend(join_all(asked.collect::<Vec<_>>()).await);
                Ok(visit)
            };
            (host, visit.await)
        };
        let each: Vec<_> = self.reached_hosts(cluster, founded).await?.into_iter().map(one).collect();
        Ok(stream::iter(each).buffer_unordered(PARALLEL_SURVEYS).collect().await)
    }

    pub async fn certificates(&self, cluster: &Cluster) -> Result<CertReport, Error> {
        self.cert_report(cluster, &self.require_founded(cluster).await?).await
    }

    async fn cert_report(&self, cluster: &Cluster, founded: &Founded) -> Result<CertReport, Error> {
        let visits = self.visit(cluster, founded, true).await?;
        Ok(renewal::cert_report(founded.keys.authorities(), &visits, Timestamp::now()))
    }

    pub async fn publish_expiry(&self, cluster: &Cluster, founded: &Founded) -> Result<(), Error> {
        let (began, cert_report) = (Timestamp::now(), self.cert_report(cluster, founded).await?);
        on_conflict(|| async {
            let Some(seen) =
                self.api.cluster(&cluster.id).await?.filter(|seen| seen.cluster.uid == cluster.uid)
            else {
                return Ok(());
            };
            let before = seen.cluster.status.certificates.as_ref();
            // A renewal has ended meanwhile, and what it found is newer.
            if before.is_some_and(|before| {
                before.checked_at > began && Some(before) != cluster.status.certificates.as_ref()
            }) {
                return Ok(());
            }
            let status =
                ClusterStatus { certificates: cert_report.expiry(before), ..seen.cluster.status.clone() };
            Ok(self.api.set_cluster_status(&seen, &status).await?)
        })
        .await
    }

    pub async fn plan_renewal(&self, id: &ClusterId, options: &PlanOptions) -> Result<Plan, Error> {
        let cluster = self.cluster(id).await?;
        let founded = self.require_founded(&cluster).await?;
        let (Some(identity), Some(applied)) = (&founded.identity, &cluster.status.applied) else {
            return Err(Error::Refused(format!("{0} is not whole. See `quorate status {0}`", id.name)));
        };
        let (visits, health) =
            tokio::try_join!(self.visit(&cluster, &founded, false), Box::pin(self.health(&cluster)))?;
        let mut plan = renewal::plan(
            &cluster,
            &applied.spec,
            (&founded.founding, identity.cluster_id),
            &visits,
            options,
        );
        // It would miss the hosts that have joined since. Without a quorum, it may be what lets `apply` find them.
        if health.is_some_and(|health| health.etcd.quorum().holds() && health.is_ahead_of_the_state()) {
            plan.content.steps.clear();
            plan.blockers.push(catch_up::blocker(&id.name));
        }
        Ok(plan)
    }

    /// Never returns. It proposes and nothing more: a person approves.
    pub async fn mind_certificates(&self, id: &ClusterId, say: Say<'_>) {
        let (mut read, mut proposed) = (None::<Instant>, None::<Instant>);
        let is_time = |last: Option<Instant>| last.is_none_or(|last| last.elapsed() > TRY_AGAIN);
        loop {
            let round = async {
                let found = self.api.cluster(id).await?.map(|found| found.cluster);
                let Some(mut cluster) = found.filter(|cluster| cluster.status.phase == ClusterPhase::Built)
                else {
                    return Ok(());
                };
                let checked_at = cluster.status.certificates.as_ref().map(|expiry| expiry.checked_at);
                if is_time(read)
                    && checked_at.is_none_or(|at| Timestamp::now().duration_since(at).abs() > READ_EVERY)
                {
                    read = Some(Instant::now());
                    self.publish_expiry(&cluster, &self.require_founded(&cluster).await?).await?;
                    cluster = self.cluster(id).await?;
                }
                let now = Timestamp::now();
                let Some(expiry) = cluster
                    .status
                    .certificates
                    .filter(|expiry| expiry.wants_renewal(now) && is_time(proposed))
                else {
                    return Ok(());
                };
                let plans = self.plans_of(id).await?;
                let is_at_it = plans.iter().any(|plan| {
                    plan.phase().is_unfinished()
                        || (plan.spec.intent == Intent::Renew && plan.phase_at(now).is_pending())
                });
                if !is_at_it {
                    proposed = Some(Instant::now());
                    let said =
                        self.offer(id, self.plan_renewal(id, &PlanOptions::default()).await?, &plans).await?;
                    if !said.is_empty() {
                        say(&format!("{said}, as {}", first_to_go(&expiry, now)));
                    }
                }
                Ok::<_, Error>(())
            };
            match round.await {
                // The header and the log say so already.
                Ok(()) | Err(Error::Api(_)) => {}
                Err(error) => say(&format!("{}: its certificates were not checked: {error}", id.name)),
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
