//! Finds etcd's volumes: on a cluster's hosts, in a cloud, or in a saved list.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;

use super::Observer;
use crate::drivers::gce::{Compute, GceError};
use crate::drivers::kube::{ApiError, Scope};
use crate::drivers::machine::Machine;
use crate::drivers::{deadline, files};
use crate::engine::input::{read_at_most, shown};
use crate::engine::machines::{Drivers, first_members};
use crate::engine::{Error, Result};
use crate::interop::volumes;
use crate::model::cluster::Cluster;
use crate::model::etcd::disagreement::Volumes;
use crate::model::etcd::discovery::{Discovery, Disks};
use crate::model::etcd::founding::Founding;
use crate::model::host::{Host, Hosts};
use crate::model::ids::HostId;
use crate::model::spec::Role;
use crate::planner::discovery;
use crate::planner::doctor::disagreements::MembershipSources;
use crate::planner::placement::address;

const READ_VOLUME: Duration = Duration::from_secs(5);

/// A kOps cluster's name, and where its volumes are listed.
pub struct Search {
    pub cluster: String,
    pub source: Source,
}

pub enum Source {
    Gce(Box<Compute>),
    File(String, Disks),
}

impl From<GceError> for Error {
    fn from(error: GceError) -> Self {
        match error {
            GceError::BadInput(why) => Self::BadInput(why),
            GceError::Failed(why) => Self::Failed(why),
        }
    }
}

impl Source {
    pub async fn file(path: &Path) -> Result<Self> {
        let name = shown(path);
        let bytes =
            read_at_most(path, volumes::SIZE_LIMIT, "256 MiB. List only one cluster's volumes").await?;
        let parse = move || Ok(volumes::parse(&name, &bytes).map(|disks| Self::File(name, disks)));
        files::blocking(parse).await?.map_err(Error::BadInput)
    }
}

impl Search {
    pub fn describe(&self) -> String {
        match &self.source {
            Source::Gce(compute) => format!("{} in {}", self.cluster, compute.describe()),
            Source::File(name, _) => format!("{} in {name}", self.cluster),
        }
    }

    pub fn is_saved(&self) -> bool {
        matches!(self.source, Source::File(..))
    }

    pub async fn run(&self) -> Result<Discovery> {
        Ok(match &self.source {
            Source::Gce(compute) => discovery::among_disks(&self.cluster, &compute.disks().await?),
            Source::File(_, disks) => discovery::among_disks(&self.cluster, disks),
        })
    }
}

impl Observer<'_> {
    /// The markers name their cluster, so this works without the cluster's Secrets.
    pub async fn discover(self, cluster: &Cluster) -> Result<Discovery> {
        let founding = match self.api.founding(&cluster.id).await {
            Err(ApiError::Forbidden(_) | ApiError::Unreadable(_)) => None,
            other => other?.filter(|founding| founding.cluster_uid == cluster.uid),
        };
        let hosts = self.engine.labelled_hosts(&cluster.id).await?;
        let volumes = &read_volumes(&self.control_planes(cluster, founding.as_ref(), &hosts).await?).await;
        let identity = if founding.is_some() { self.api.identity(&cluster.id).await? } else { None };
        let identity = identity.as_ref();
        let sources = founding.as_ref().map(|founding| MembershipSources { founding, identity, volumes });
        Ok(discovery::on_hosts(&cluster.uid, sources, volumes))
    }

    /// The members, and every other control-plane host that the cluster has claimed.
    pub async fn control_planes(
        self,
        cluster: &Cluster,
        founding: Option<&Founding>,
        hosts: &Hosts,
    ) -> Result<Drivers> {
        let scope = Scope::Namespace(cluster.id.namespace.clone());
        let (mut addresses, mut hosts) = (first_members(founding), hosts.clone());
        hosts.retain(|id, host| {
            cluster.holds(host) && host.role() == Some(Role::ControlPlane) && !addresses.contains_key(id)
        });
        // An address that this leaves unknown is reported with its host.
        if hosts.values().any(|host| host.address_annotation.is_none()) {
            let _ = self.api.add_hardware_data(&scope, &mut hosts).await;
        }
        let (secrets, _) =
            self.api.host_secrets(&hosts.values().map(AsRef::as_ref).collect::<Vec<&Host>>()).await;
        let network = cluster.standing_spec().and_then(|spec| spec.host_network.as_deref());
        for (id, host) in hosts {
            let address = address::resolve(&host, secrets.get(&id), network).map_err(|unfit| unfit.detail);
            addresses.insert(id, (host.uid.clone(), address));
        }
        self.engine.drivers(addresses).await
    }
}

pub async fn read_volumes(drivers: &Drivers) -> Volumes {
    let read = |(id, driver): (HostId, Result<Arc<dyn Machine>, String>)| async move {
        let late = |_| format!("no answer within {}s", deadline::of(READ_VOLUME).as_secs());
        let volume = async {
            let answer = timeout(deadline::of(READ_VOLUME), driver?.volume()).await.map_err(late)?;
            answer.map_err(|error| error.to_string())
        };
        (id, volume.await)
    };
    join_all(drivers.clone().into_iter().map(read).collect::<Vec<_>>()).await.into_iter().collect()
}
