//! Hears the volumes: on a cluster's hosts, in a cloud, or in a saved list.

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
use crate::engine::Error;
use crate::engine::import::{read_input, shown};
use crate::engine::machines::{Drivers, first_members};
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
    pub async fn file(path: &Path) -> Result<Self, Error> {
        let name = shown(path);
        let too_large =
            || Error::BadInput(format!("{name} is larger than 256 MiB. List only one cluster's volumes"));
        let bytes = read_input(path, volumes::SIZE_LIMIT).await?.ok_or_else(too_large)?;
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

    pub async fn run(&self) -> Result<Discovery, Error> {
        Ok(match &self.source {
            Source::Gce(compute) => discovery::among_disks(&self.cluster, &compute.disks().await?),
            Source::File(_, disks) => discovery::among_disks(&self.cluster, disks),
        })
    }
}

impl Observer<'_> {
    /// The markers speak for themselves, so this works without the cluster's Secrets.
    pub async fn discover(self, cluster: &Cluster) -> Result<Discovery, Error> {
        let founding = match self.api.founding(&cluster.id).await {
            Err(ApiError::Forbidden(_) | ApiError::Unreadable(_)) => None,
            other => other?.filter(|founding| founding.cluster_uid == cluster.uid),
        };
        let volumes = self.all_volumes(cluster, founding.as_ref()).await?;
        let identity = if founding.is_some() { self.api.identity(&cluster.id).await? } else { None };
        let sources = founding.as_ref().map(|founding| MembershipSources {
            founding,
            identity: identity.as_ref(),
            volumes: &volumes,
        });
        Ok(discovery::on_hosts(&cluster.uid, sources, &volumes))
    }

    /// The volumes of the first members, and of every other control-plane host that the cluster holds.
    pub async fn all_volumes(self, cluster: &Cluster, founding: Option<&Founding>) -> Result<Volumes, Error> {
        let hosts = self.engine.labelled_hosts(&cluster.id).await?;
        Ok(read_volumes(&self.control_planes(cluster, founding, &hosts).await?).await)
    }

    pub async fn control_planes(
        self,
        cluster: &Cluster,
        founding: Option<&Founding>,
        hosts: &Hosts,
    ) -> Result<Drivers, Error> {
        let (scope, mut addresses, mut hosts) =
            (Scope::Namespace(cluster.id.namespace.clone()), first_members(founding), hosts.clone());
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
            timeout(deadline::of(READ_VOLUME), driver?.volume())
                .await
                .map_err(late)?
                .map_err(|error| error.to_string())
        };
        (id, volume.await)
    };
    join_all(drivers.clone().into_iter().map(read).collect::<Vec<_>>()).await.into_iter().collect()
}
