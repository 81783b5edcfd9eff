//! Asks a founded cluster how it is.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Observer;
use crate::drivers::kube::{ApiError, Kind};
use crate::engine::machines::Drivers;
use crate::engine::observe::discovery::read_volumes;
use crate::engine::{Error, Founded, Result};
use crate::interop::metal3::host;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::health::Health;
use crate::model::host::{Hosts, SecretsByHost};
use crate::planner::cluster::inventory::Comparison;
use crate::planner::membership::liveness;

pub const NOT_PUBLISHED: &str = "you may not read the cluster's Secrets, and no engine has published its health. Ask an operator to start `quorate run`";

/// While all agrees, a cluster's thousands of hosts are not listed for every probe.
const CLAIMS_LAST: Duration = Duration::from_secs(20);

/// What one probe leaves for the next. It also remembers etcd's list while etcd is down.
pub struct Monitor {
    founded: Founded,
    claims: Claims,
}

/// The inventory's side of a cluster.
struct Claims {
    hosts: Hosts,
    /// Only those of the members.
    secrets: SecretsByHost,
    control_planes: Drivers,
    read_at: Instant,
}

impl Observer<'_> {
    /// A probe if the caller may read the keys, and otherwise what an engine last published.
    /// `None` for a cluster that has not been founded.
    pub async fn health(self, cluster: &Cluster) -> Result<Option<Health>> {
        match self.probe(cluster, &mut None).await {
            Err(Error::Api(ApiError::Forbidden(_))) => match &cluster.status.health {
                Some(published) => Ok(Some(*published.clone())),
                None if cluster.status.phase < ClusterPhase::Founding => Ok(None),
                None => Err(Error::Refused(NOT_PUBLISHED.into())),
            },
            probed => probed,
        }
    }

    /// Only an engine that is watching notes that a host is back. Returns the hosts that the cluster has claimed.
    pub async fn forget_ended_silences(
        self,
        cluster: &mut Cluster,
        health: Option<&Health>,
    ) -> Result<Hosts> {
        let mut hosts = self.engine.labelled_hosts(&cluster.id).await?;
        hosts.retain(|_, host| cluster.holds(host));
        cluster.status.silent_since = liveness::still_silent(cluster, &hosts, health, Timestamp::now());
        Ok(hosts)
    }

    /// With a `known` monitor, it goes on working while the management API is down.
    pub async fn probe(self, cluster: &Cluster, known: &mut Option<Monitor>) -> Result<Option<Health>> {
        let is_current = |Monitor { founded, .. }: &Monitor| {
            founded.identity.is_some()
                && founded.founding.cluster_uid == cluster.uid
                && Some(founded.founding.amendments) >= cluster.status.amendments
        };
        let Some(monitor) = known.as_mut().filter(|monitor| is_current(monitor)) else {
            let Some(founded) = self.engine.founded(cluster).await? else { return Ok(None) };
            let claims = self.claims(cluster, &founded).await?;
            return known.insert(Monitor { founded, claims }).look(cluster).await.map(Some);
        };
        let health = monitor.look(cluster).await?;
        let is_disputed = !health.inventory.is_empty() || !health.etcd.disagreements.is_empty();
        if is_disputed || monitor.claims.read_at.elapsed() > CLAIMS_LAST {
            // The dispute may be only with what was read before a plan changed it.
            if let Ok(claims) = self.claims(cluster, &monitor.founded).await {
                let has_changed =
                    claims.hosts != monitor.claims.hosts || claims.secrets != monitor.claims.secrets;
                monitor.claims = claims;
                if has_changed {
                    return monitor.look(cluster).await.map(Some);
                }
            }
        }
        Ok(Some(health))
    }

    async fn claims(self, cluster: &Cluster, founded: &Founded) -> Result<Claims> {
        let mut hosts = self.engine.labelled_hosts(&cluster.id).await?;
        let members = || founded.founding.members.iter().map(|member| &member.host);
        for id in members() {
            if !hosts.contains_key(id) {
                let found = self.api.get(Kind::HOST, &id.namespace, &id.name).await?;
                hosts.extend(found.map(|object| (id.clone(), host::parse(&object).into())));
            }
        }
        let of_members = Vec::from_iter(members().filter_map(|id| Some(hosts.get(id)?.as_ref())));
        let (secrets, _) = self.api.host_secrets(&of_members).await;
        let control_planes = self.control_planes(cluster, Some(&founded.founding), &hosts).await?;
        Ok(Claims { hosts, secrets, control_planes, read_at: Instant::now() })
    }
}

impl Monitor {
    /// How often the members had changed when this was set up.
    pub fn amendments(&self) -> u32 {
        self.founded.founding.amendments
    }

    async fn look(&self, cluster: &Cluster) -> Result<Health> {
        let Self { founded, claims } = self;
        let (volumes, health) = tokio::join!(read_volumes(&claims.control_planes), founded.health());
        let mut health = health?;
        health.etcd = founded.cross_checked(health.etcd, &volumes);
        let nodes =
            health.nodes.as_ref().filter(|nodes| nodes.error.is_none()).map(|nodes| nodes.states.as_slice());
        let comparison = Comparison {
            cluster: &cluster.id,
            spec: &cluster.standing_spec().cloned().unwrap_or_default(),
            founding: &founded.founding,
            hosts: &claims.hosts,
            secrets: &claims.secrets,
            nodes,
        };
        health.inventory = comparison.mismatches();
        Ok(health)
    }
}
