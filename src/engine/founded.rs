//! Reaches a founded cluster with its own keys, and issues its kubeconfigs.

use std::collections::BTreeSet;

use futures::FutureExt;
use futures::future::{join_all, select_ok};
use secrecy::SecretString;

use super::machines::{Drivers, first_members};
use super::{Engine, Error, Result};
use crate::drivers::access::Access;
use crate::drivers::etcd::Prober;
use crate::drivers::pki::{Keys, Person};
use crate::drivers::route::Route;
use crate::drivers::workload::ClusterClient;
use crate::hostconf::kubeconfig::{Kubeconfig, https};
use crate::hostconf::node;
use crate::interop::deprecated_apis::{self, DeprecatedApi};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::founding::{EtcdIdentity, Founding, FoundingMember};
use crate::model::host::machine::API_PORT;
use crate::model::ids::HostId;
use crate::model::program::Program;

/// What it takes to reach a founded cluster. It goes on working while the management API is down.
pub struct Founded {
    pub founding: Founding,
    pub identity: Option<EtcdIdentity>,
    pub in_maintenance: BTreeSet<HostId>,
    pub(super) keys: Keys,
    pub(super) prober: Prober,
    /// The members' hosts, as they were pinned. Only these are contacted without a person's request.
    pub(super) drivers: Drivers,
    pub(super) routes: Vec<(FoundingMember, Route)>,
}

impl Engine {
    /// `None` for a cluster that has not been founded.
    pub async fn founded(&self, cluster: &Cluster) -> Result<Option<Founded>> {
        let id = &cluster.id;
        let (founding, identity) = self.api.decision(id).await?;
        let founding = founding.filter(|founding| {
            founding.cluster_uid == cluster.uid && Some(founding.amendments) >= cluster.status.amendments
        });
        match (founding, self.api.keys(id).await?) {
            (Some(founding), Some((_, keys))) => {
                let drivers = self.drivers(first_members(Some(&founding))).await?;
                let route = |member: &FoundingMember| match drivers.get(&member.host) {
                    Some(Ok(driver)) => driver.route(),
                    _ => self.connector.bare_route(member.address),
                };
                let routes =
                    Vec::from_iter(founding.members.iter().map(|member| (member.clone(), route(member))));
                let prober = Prober::new(&keys, &routes)?;
                let in_maintenance =
                    cluster.status.maintenance.keys().map(|name| HostId::new(&id.namespace, name)).collect();
                Ok(Some(Founded { prober, in_maintenance, founding, identity, keys, drivers, routes }))
            }
            (None, _) if cluster.status.phase < ClusterPhase::Founding => Ok(None),
            _ => Err(Error::Failed(format!(
                "{} was founded, but its Secrets are gone or out of date. Restore them from a backup",
                id.name
            ))),
        }
    }

    pub async fn require_founded(&self, cluster: &Cluster) -> Result<Founded> {
        let name = &cluster.id.name;
        let unbuilt = || Error::Refused(format!("{name} is not built yet. Run `quorate bootstrap {name}`"));
        self.founded(cluster).await?.ok_or_else(unbuilt)
    }

    /// The current context is the endpoint, or else an API server that answers. Each server also has its own.
    pub async fn kubeconfig(&self, cluster: &Cluster, person: &Person) -> Result<SecretString> {
        // Credentials that can write are as good as a write.
        self.api.access().writable()?;
        let founded = self.require_founded(cluster).await?;
        let (name, members) = (&cluster.id.name, &founded.founding.members);
        let current = match node::api_url(&founded.founding) {
            Some(url) => Some(url),
            None => {
                let servers = founded.components(&[Program::KubeApiserver]).await?;
                servers.into_iter().min_by_key(|server| !server.healthy).map(|server| server.url)
            }
        };
        let mut contexts = Vec::from_iter(current.map(|url| (name.clone(), url)));
        for member in members {
            contexts.push((format!("{name}-{}", member.host.name), https(member.address, API_PORT)));
        }
        founded.kubeconfig(name, person, contexts)
    }
}

impl Founded {
    pub(super) fn kubeconfig(
        &self,
        name: &str,
        person: &Person,
        contexts: Vec<(String, String)>,
    ) -> Result<SecretString> {
        let (user, credential) = (&format!("{}@{name}", person.user), &self.keys.person(person)?);
        let ca = self.keys.cluster_ca.certificate();
        Ok(Kubeconfig { contexts, namespace: "default", ca, user, credential }.render())
    }

    fn route(&self, member: &FoundingMember) -> Result<&Route, String> {
        let known = self.routes.iter().find(|(known, _)| known.host == member.host);
        known.map(|(_, route)| route).ok_or_else(|| format!("{} is not a member", member.host.name))
    }

    pub(super) async fn connect_as_admin(&self, member: &FoundingMember) -> Result<ClusterClient, String> {
        let client = ClusterClient::as_admin(self.route(member)?, &self.keys, member.address).await;
        client.map_err(|error| error.to_string())
    }

    /// A client for a component that is ready.
    pub(super) async fn connect(
        &self,
        member: &FoundingMember,
        program: Program,
        access: Access,
    ) -> Result<ClusterClient, String> {
        let component =
            ClusterClient::through(self.route(member)?, &self.keys, member.address, program, access);
        let component = component.await.map_err(|error| error.to_string())?;
        component.check().await.map(|()| component)
    }

    /// Whichever is first to say that it is ready.
    pub(super) async fn api_server(&self, access: Access) -> Result<ClusterClient, String> {
        let members = self.founding.members.iter();
        let each = Vec::from_iter(
            members.map(|member| self.connect(member, Program::KubeApiserver, access).boxed()),
        );
        if each.is_empty() {
            return Err("the founding decision names no member".into());
        }
        select_ok(each).await.map(|(server, _)| server)
    }

    /// The APIs in use that are going to be dropped. Each server knows only of its own requests.
    pub(super) async fn deprecated_apis(&self) -> Option<BTreeSet<DeprecatedApi>> {
        let ask = async |member: &FoundingMember| {
            let server = self.connect(member, Program::KubeApiserver, Access::ReadOnly).await.ok()?;
            server.api.metrics().await.ok()
        };
        let texts = join_all(self.founding.members.iter().map(ask).collect::<Vec<_>>()).await;
        let texts: Vec<_> = texts.into_iter().collect::<Option<_>>()?;
        Some(texts.iter().flat_map(|text| deprecated_apis::read(text)).collect())
    }
}
