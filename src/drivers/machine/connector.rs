//! Chooses the driver for a host, without contacting it.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use super::Machine;
use super::local::{Identity, LocalHost};
use super::remote::RemoteHost;
use crate::drivers::files;
use crate::drivers::home::Home;
use crate::drivers::route::Route;
use crate::drivers::ssh::Ssh;
use crate::model::host::ssh::Reach;
use crate::model::ids::{HostId, Uid};

pub trait HostConnector: Send + Sync {
    fn lab(&self) -> io::Result<Vec<Identity>>;
    fn in_lab(&self, id: &HostId, uid: &Uid, address: IpAddr) -> io::Result<Option<Arc<dyn Machine>>>;
    fn over_ssh(&self, id: &HostId, reach: &Reach) -> Arc<dyn Machine>;

    /// The route to the ports of a host that has no driver.
    fn bare_route(&self, _: IpAddr) -> Route {
        Route::Direct
    }
}

/// This machine's lab, and its OpenSSH.
pub struct DefaultConnector {
    pub home: Home,
    pub ssh: Ssh,
}

impl HostConnector for DefaultConnector {
    fn lab(&self) -> io::Result<Vec<Identity>> {
        Ok(Machines::load(&self.home)?.lab_hosts().map(|host| host.identity.clone()).collect())
    }

    fn in_lab(&self, id: &HostId, uid: &Uid, address: IpAddr) -> io::Result<Option<Arc<dyn Machine>>> {
        if !address.is_loopback() {
            return Ok(None);
        }
        Ok(Machines::load(&self.home)?.local(id, uid, address).map(|host| host.clone() as _))
    }

    fn over_ssh(&self, id: &HostId, reach: &Reach) -> Arc<dyn Machine> {
        let link = self.ssh.link(&id.name, reach);
        Arc::new(RemoteHost { name: id.name.clone(), address: reach.address, link })
    }
}

/// The hosts of this machine's lab.
#[derive(Default)]
pub struct Machines(BTreeMap<HostId, Arc<LocalHost>>);

impl Machines {
    /// Reads the lab's own folder. Nothing from an API ever becomes a local path.
    pub fn load(home: &Home) -> io::Result<Self> {
        let mut hosts = BTreeMap::new();
        for root in files::entries(&home.lab_hosts())? {
            hosts.extend(LocalHost::open(root)?.map(|host| (host.identity.id.clone(), Arc::new(host))));
        }
        Ok(Self(hosts))
    }

    /// The UID keeps a host of the same name in some other API from being taken for the lab's.
    pub fn local(&self, id: &HostId, uid: &Uid, address: IpAddr) -> Option<&Arc<LocalHost>> {
        self.0.get(id).filter(|host| host.identity.uid == *uid && host.identity.address == address)
    }

    pub fn lab_hosts(&self) -> impl Iterator<Item = &Arc<LocalHost>> {
        self.0.values()
    }
}
