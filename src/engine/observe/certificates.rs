//! Reads every certificate of a cluster, for a report or for a renewal.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::Observer;
use crate::drivers::pki::served;
use crate::engine::machines::ReachedHost;
use crate::engine::observe::contact::PARALLEL_SURVEYS;
use crate::engine::{Error, Founded, Result};
use crate::model::certificates::CertReport;
use crate::model::cluster::Cluster;
use crate::model::ids::{ClusterId, HostId};
use crate::model::plan::Plan;
use crate::planner::certs::renewal::{self, CertsByHost, HostCerts};
use crate::planner::cluster::catch_up;

impl Observer<'_> {
    /// With `served`, it also asks each port for the certificate that it serves.
    async fn host_certs(self, cluster: &Cluster, founded: &Founded, served: bool) -> Result<CertsByHost> {
        let one = |(host, reached): (HostId, ReachedHost)| async move {
            let certs = async {
                let (target, machine) = reached?;
                let read = tokio::try_join!(machine.facts(), machine.installed());
                let (facts, installed) = read.map_err(|error| error.to_string())?;
                let (address, route) = (target.address, &machine.route());
                let mut certs = HostCerts { target, facts, installed, served: BTreeMap::new() };
                if served {
                    let ask = async |port| (port, served::at(route, SocketAddr::new(address, port)).await);
                    let ports = Vec::from_iter(certs.leaves().filter_map(|leaf| leaf.port));
                    certs.served.extend(join_all(Vec::from_iter(ports.into_iter().map(ask))).await);
                }
                Ok(certs)
            };
            (host, certs.await)
        };
        let each: Vec<_> = self.engine.reached_hosts(cluster, founded).await?.into_iter().map(one).collect();
        Ok(stream::iter(each).buffer_unordered(PARALLEL_SURVEYS).collect().await)
    }

    pub async fn certificates(self, cluster: &Cluster) -> Result<CertReport> {
        self.cert_report(cluster, &self.engine.require_founded(cluster).await?).await
    }

    pub async fn cert_report(self, cluster: &Cluster, founded: &Founded) -> Result<CertReport> {
        let by_host = self.host_certs(cluster, founded, true).await?;
        Ok(renewal::cert_report(founded.keys.ca_certificates(), &by_host, Timestamp::now()))
    }

    pub(super) async fn plan_renewal(self, id: &ClusterId, valid_for: Option<Duration>) -> Result<Plan> {
        let cluster = self.engine.cluster(id).await?;
        let founded = self.engine.require_founded(&cluster).await?;
        let (Some(identity), Some(applied)) = (&founded.identity, &cluster.status.applied) else {
            return Err(Error::Refused(format!("{0} is not fully built. See `quorate status {0}`", id.name)));
        };
        let (by_host, health) =
            tokio::try_join!(self.host_certs(&cluster, &founded, false), Box::pin(self.health(&cluster)))?;
        let etcd = (&founded.founding, identity.cluster_id);
        let mut plan = renewal::plan(&cluster, &applied.spec, etcd, &by_host, valid_for);
        // It would miss the hosts that have joined since. Without a quorum, it may be what lets `apply` find them.
        if health.is_some_and(|health| health.etcd.quorum().holds() && health.is_ahead_of_the_state()) {
            plan.block(catch_up::blocker(&id.name));
        }
        Ok(plan)
    }
}
