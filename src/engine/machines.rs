//! Finds the driver for a host. Only a host of this machine's lab, or one that a plan has pinned, has one.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::join_all;

use super::{Engine, Error, Founded, Result};
use crate::drivers::kube::Kind;
use crate::drivers::machine::Machine;
use crate::interop::metal3::host;
use crate::model::cluster::Cluster;
use crate::model::etcd::founding::Founding;
use crate::model::host::Host;
use crate::model::ids::{HostId, Uid};
use crate::model::plan::rollout::HostTarget;
use crate::model::spec::{Group, Role};

pub type Addresses = BTreeMap<HostId, (Uid, Result<IpAddr, String>)>;

pub type Drivers = BTreeMap<HostId, Result<Arc<dyn Machine>, String>>;

pub fn first_members(founding: Option<&Founding>) -> Addresses {
    let members = founding.into_iter().flat_map(|founding| &founding.members);
    members.map(|member| (member.host.clone(), (member.host_uid.clone(), Ok(member.address)))).collect()
}

pub type ReachedHost = Result<(HostTarget, Arc<dyn Machine>), String>;

pub type ReachedHosts = BTreeMap<HostId, ReachedHost>;

impl Engine {
    /// A host of this machine's lab, or one that an approved plan has pinned at this address.
    pub async fn machine(&self, id: &HostId, uid: &Uid, address: IpAddr) -> Result<Arc<dyn Machine>> {
        let refused = |why: &str| Error::Refused(format!("{} {why}", id.name));
        if address.is_loopback() {
            let found = self.connector.in_lab(id, uid, address)?;
            return found.ok_or_else(|| refused("is not in this machine's lab; check QUORATE_HOME"));
        }
        let object = self.api.get(Kind::HOST, &id.namespace, &id.name).await?;
        let host = object.as_ref().map(host::parse).filter(|host| host.uid == *uid);
        let host = host.ok_or_else(|| refused("is gone from the inventory"))?;
        let pin = host.pin().map_err(|why| refused(&format!("cannot be reached: {why}")))?;
        let pin =
            pin.filter(|pin| pin.address == address).ok_or_else(|| refused("has no pinned host key"))?;
        Ok(self.connector.over_ssh(id, &pin))
    }

    /// The driver for a host of this machine's lab, or for one that an approved plan has pinned.
    pub(super) fn pinned_machine(&self, host: &Host) -> Result<Arc<dyn Machine>> {
        let refused = |why: &str| Error::Refused(format!("{} {why}", host.id.name));
        match host.pin().map_err(|why| refused(&format!("cannot be reached: {why}")))? {
            Some(pin) if pin.address.is_loopback() => return Err(refused("is pinned to a loopback address")),
            Some(pin) => return Ok(self.connector.over_ssh(&host.id, &pin)),
            None => {}
        }
        let identity = self.connector.lab()?.into_iter().find(|found| found.id == host.id);
        let local =
            identity.map(|found| self.connector.in_lab(&host.id, &host.uid, found.address)).transpose()?;
        local.flatten().ok_or_else(|| refused("has no pinned host key, so Quorate runs nothing there"))
    }

    /// Fails if the API cannot be asked about a host. Otherwise that host would look as if it were down.
    pub(super) async fn drivers(&self, addresses: Addresses) -> Result<Drivers> {
        let find = |(id, (uid, address)): (HostId, (Uid, Result<IpAddr, String>))| async move {
            let found = match address {
                Ok(address) => match self.machine(&id, &uid, address).await {
                    Err(error) if error.is_transient() => return Err(error),
                    found => found.map_err(|error| error.to_string()),
                },
                Err(why) => Err(why),
            };
            Ok((id, found))
        };
        join_all(addresses.into_iter().map(find).collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// The members, and the workers that a plan has pinned. Nothing runs on any other host.
    pub(super) async fn reached_hosts(&self, cluster: &Cluster, founded: &Founded) -> Result<ReachedHosts> {
        let hosts = self.labelled_hosts(&cluster.id).await?;
        let target = |id: &HostId, uid: &Uid, address, group: Group| {
            let spread_by = cluster.standing_spec().and_then(|spec| spec.spread_by(&group));
            let domain = hosts.get(id).and_then(|host| host.domain(spread_by)).unwrap_or(&id.name).to_owned();
            HostTarget { host_uid: uid.clone(), address, role: group.role, pool: group.pool, domain }
        };
        let mut reached_hosts = ReachedHosts::new();
        for member in &founded.founding.members {
            let Some(driver) = founded.drivers.get(&member.host).cloned() else { continue };
            let target = target(&member.host, &member.host_uid, member.address, Group::CONTROL_PLANE);
            reached_hosts.insert(member.host.clone(), driver.map(|machine| (target, machine)));
        }
        let is_worker = |host: &Host| host.role() == Some(Role::Worker) && !host.is_standby();
        for host in hosts.values().filter(|host| cluster.holds(host) && is_worker(host)) {
            let reached = match host.pin() {
                Ok(None) => continue,
                Ok(Some(pin)) if pin.address.is_loopback() => Err("its pin is for a loopback address".into()),
                Ok(Some(pin)) => {
                    let machine = self.connector.over_ssh(&host.id, &pin);
                    Ok((
                        target(&host.id, &host.uid, pin.address, host.group().unwrap_or(Group::WORKER)),
                        machine,
                    ))
                }
                Err(why) => Err(why),
            };
            reached_hosts.entry(host.id.clone()).or_insert(reached);
        }
        Ok(reached_hosts)
    }
}
