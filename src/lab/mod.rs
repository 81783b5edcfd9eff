//! The lab: a real management API and twelve hosts, all on loopback, all under one folder.
//! The embedded API is the same management API, without the hosts, for permanent use.

mod embedded;
mod fleet;
mod management;
pub mod team;

use std::fs;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use futures::future::{join_all, try_join_all};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

pub use self::embedded::Embedded;
use self::management::{ADMIN, Folder, Server, free_subnet, supported_on};
use crate::drivers::access::{Access, Writable};
use crate::drivers::artifacts::{self, OldEtcd, Progress, Sources};
use crate::drivers::files::{self, at};
use crate::drivers::home::Home;
use crate::drivers::kube::ApiChoice;
use crate::drivers::machine::Machines;
use crate::drivers::machine::agent::Outage;
use crate::drivers::machine::local::LocalHost;
use crate::drivers::pki::Person;
use crate::engine::{Engine, Error, Result};
use crate::model::host::machine::API_PORT;
use crate::model::ids::{ClusterId, HostId, is_dns_label};
use crate::model::program::{Pins, Program};
use crate::model::spec::Versions;
use crate::model::text::list;
use crate::render::kubectl_line::KubectlLine;

pub const CONTEXT: &str = "lab";
const STATE_FILE: &str = "lab.json";
const PROGRAMS: [Program; 5] = [
    Program::Etcd,
    Program::KubeApiserver,
    Program::KubeControllerManager,
    Program::KubeScheduler,
    Program::Kubectl,
];

#[derive(Serialize, Deserialize)]
struct State {
    /// The middle two bytes of every address, so that labs side by side can all use the usual ports.
    subnet: [u8; 2],
    programs: Pins,
    /// Hosts and the example cluster are created once. After that they are the user's to change.
    seeded: bool,
}

impl State {
    fn address(&self, number: u8) -> IpAddr {
        Ipv4Addr::new(127, self.subnet[0], self.subnet[1], number).into()
    }
}

#[derive(Clone)]
pub struct Lab {
    home: Home,
    access: Access,
}

impl Lab {
    pub fn new(home: Home, access: Access) -> Self {
        Self { home, access }
    }

    pub fn exists(&self) -> bool {
        self.home.lab().join(STATE_FILE).exists()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.management().kubeconfig()
    }

    pub async fn is_running(&self) -> bool {
        self.management().is_running().await
    }

    fn management(&self) -> Folder {
        Folder(self.home.lab())
    }

    /// Creates the lab or starts it again. Running it on a running lab changes nothing.
    pub async fn up(&self, sources: &Sources, progress: Progress<'_>) -> Result<()> {
        supported_on(std::env::consts::OS, "the lab")?;
        let writable = self.access.writable()?;
        files::make_dir(&self.home.data)?;
        let _lock = files::lock_dir(&self.home.data).await?;
        let state_file = self.home.lab().join(STATE_FILE);
        let mut state = match files::read_json(&state_file)? {
            Some(state) => state,
            None => {
                management::require_empty(&self.home.lab(), "a lab")?;
                let found =
                    sources.choose(&PROGRAMS, Versions::default(), OldEtcd::Accepted, progress).await?;
                let programs = artifacts::pins(&found);
                let state = State { subnet: free_subnet(API_PORT)?, programs, seeded: false };
                files::write_json(&state_file, &state)?;
                state
            }
        };
        let etcd = state.programs.get(&Program::Etcd);
        if let Some(warning) = etcd.and_then(|pin| pin.version.old_etcd_warning()) {
            progress(&format!("warning: {warning}"), None);
        }

        let server = Server {
            folder: self.management(),
            choice: ApiChoice::Lab(self.kubeconfig()),
            context: CONTEXT,
            namespace: fleet::NAMESPACE,
            address: state.address(management::NUMBER),
            listen: None,
            programs: &state.programs,
        };
        let api = server.start(writable, false, sources, progress).await?;
        if !state.seeded {
            progress("adding twelve hosts and the cluster edge", None);
            api.install_as_own().await?;
            fleet::seed(writable, &api, &self.home, &state).await?;
            state.seeded = true;
            files::write_json(&state_file, &state)?;
        }
        let machines = Machines::load(&self.home)?;
        try_join_all(machines.lab_hosts().map(|host| host.power_on(writable, Outage::Stopped))).await?;
        Ok(())
    }

    /// Ends every process, and keeps the data.
    pub async fn stop(&self) -> Result<()> {
        let writable = self.access.writable()?;
        self.require()?;
        let _lock = files::lock_dir(&self.home.data).await?;
        self.power_off(writable, Outage::Stopped).await
    }

    /// Ends every process, and deletes the lab. Says whether there was one.
    pub async fn down(&self) -> Result<bool> {
        let writable = self.access.writable()?;
        if !self.exists() {
            return Ok(false);
        }
        let _lock = files::lock_dir(&self.home.data).await?;
        self.power_off(writable, Outage::Failed).await?;
        // The state file goes last: it is what marks the folder as ours to delete.
        for path in files::entries(&self.home.lab())?.iter().filter(|path| !path.ends_with(STATE_FILE)) {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.map_err(at(path))?;
        }
        files::if_present(fs::remove_dir_all(self.home.lab()))?;
        Ok(true)
    }

    async fn power_off(&self, writable: Writable, outage: Outage) -> Result<()> {
        let roots = files::entries(&self.home.lab_hosts())?.into_iter().chain([self.management().root()]);
        let hosts: Vec<LocalHost> = roots.filter(|root| root.is_dir()).map(LocalHost::unidentified).collect();
        // One host's trouble must not leave the others running.
        let results =
            join_all(hosts.iter().map(|host| host.power_off(writable, outage)).collect::<Vec<_>>()).await;
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }

    /// Cuts a host's power, or restores it. Its data stays either way.
    pub async fn set_failed(&self, name: &str, failed: bool) -> Result<()> {
        let writable = self.access.writable()?;
        self.require()?;
        let machines = Machines::load(&self.home)?;
        let is_named = |id: &HostId| id.name == name || id.to_string() == name;
        let Some(host) = machines.lab_hosts().find(|host| is_named(&host.identity.id)) else {
            let names = list(machines.lab_hosts().map(|host| &host.identity.id.name));
            return Err(Error::BadInput(format!("the lab has no host {name}. Its hosts are {names}")));
        };
        if failed {
            host.power_off(writable, Outage::Failed).await?;
        } else if self.is_running().await {
            host.power_on(writable, Outage::Failed).await?;
        } else {
            return Err(Error::Refused("the lab is stopped. Start it with `quorate lab up` first".into()));
        }
        // Metal3 would notice. The host is down or up all the same if the management API cannot be told.
        let _ = fleet::report_power(self, &host.identity.id, !failed).await;
        Ok(())
    }

    pub fn require(&self) -> Result<()> {
        if self.exists() {
            return Ok(());
        }
        let home = self.home.data.display();
        Err(Error::Refused(format!("there is no lab in {home}. Start one with `quorate lab up`")))
    }

    /// Saves an admin kubeconfig for a cluster of this lab, and gives a command that uses it.
    pub async fn kubectl_command(&self, engine: &Engine, id: &ClusterId) -> Result<Option<KubectlLine>> {
        let cluster = engine.cluster(id).await?;
        let machines = Machines::load(&self.home)?;
        let members =
            engine.founded(&cluster).await?.map(|founded| founded.founding.members).unwrap_or_default();
        let in_this_lab = members
            .iter()
            .any(|member| machines.local(&member.host, &member.host_uid, member.address).is_some());
        if !in_this_lab || !is_dns_label(&id.name) {
            return Ok(None);
        }
        let path = self.home.lab().join(format!("{}.kubeconfig", id.name));
        files::write(&path, engine.kubeconfig(&cluster, &Person::admin()).await?.expose_secret().as_bytes())?;
        Ok(Some(KubectlLine::getting("namespaces", &self.management().kubectl(), &path)))
    }
}
