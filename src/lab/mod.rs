//! The lab: a real management API and twelve hosts, all on loopback, all under one folder.
//! The embedded API is the same management API, on its own and made to last.

mod embedded;
mod fleet;
mod management;
pub mod team;

use std::fs::{self, File};
use std::io;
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
use crate::engine::{Engine, Error};
use crate::model::host::machine::API_PORT;
use crate::model::ids::{ClusterId, is_dns_label};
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
    pub async fn up(&self, sources: &Sources, progress: Progress<'_>) -> Result<(), Error> {
        supported_on(std::env::consts::OS, "the lab")?;
        let writable = self.access.writable()?;
        files::make_dir(&self.home.data)?;
        let _lock = self.lock().await?;
        let state_file = self.home.lab().join(STATE_FILE);
        let mut state = match files::read_json(&state_file)? {
            Some(state) => state,
            None if !files::entries(&self.home.lab())?.is_empty() => {
                let dir = self.home.lab();
                return Err(Error::Refused(format!(
                    "{} holds files that are not a lab's. Set QUORATE_HOME to another folder",
                    dir.display()
                )));
            }
            None => {
                let found =
                    sources.choose(&PROGRAMS, Versions::default(), OldEtcd::Accepted, progress).await?;
                let state = State {
                    subnet: free_subnet(API_PORT)?,
                    programs: artifacts::pins(&found),
                    seeded: false,
                };
                files::write_json(&state_file, &state)?;
                state
            }
        };
        if let Some(warning) =
            state.programs.get(&Program::Etcd).and_then(|pin| pin.version.old_etcd_warning())
        {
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
    pub async fn stop(&self) -> Result<(), Error> {
        let writable = self.access.writable()?;
        self.require()?;
        let _lock = self.lock().await?;
        self.power_off(writable, Outage::Stopped).await
    }

    /// Ends every process, and deletes the lab. Says whether there was one.
    pub async fn down(&self) -> Result<bool, Error> {
        let writable = self.access.writable()?;
        if !self.exists() {
            return Ok(false);
        }
        let _lock = self.lock().await?;
        self.power_off(writable, Outage::Failed).await?;
        // The state file goes last: it is what marks the folder as ours to delete.
        for path in files::entries(&self.home.lab())?.iter().filter(|path| !path.ends_with(STATE_FILE)) {
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.map_err(at(path))?;
        }
        files::if_present(fs::remove_dir_all(self.home.lab()))?;
        Ok(true)
    }

    async fn power_off(&self, writable: Writable, outage: Outage) -> Result<(), Error> {
        let roots = files::entries(&self.home.lab_hosts())?.into_iter().chain([self.management().root()]);
        let hosts: Vec<LocalHost> = roots.filter(|root| root.is_dir()).map(LocalHost::unidentified).collect();
        // One host's trouble must not leave the others running.
        let results =
            join_all(hosts.iter().map(|host| host.power_off(writable, outage)).collect::<Vec<_>>()).await;
        Ok(results.into_iter().collect::<Result<(), _>>()?)
    }

    /// Cuts a host's power, or restores it. Its data stays either way.
    pub async fn set_failed(&self, name: &str, failed: bool) -> Result<(), Error> {
        let writable = self.access.writable()?;
        self.require()?;
        let machines = Machines::load(&self.home)?;
        let named = |host: &&std::sync::Arc<LocalHost>| {
            host.identity.id.name == name || host.identity.id.to_string() == name
        };
        let host = machines.lab_hosts().find(named).ok_or_else(|| {
            let names = list(machines.lab_hosts().map(|host| &host.identity.id.name));
            Error::BadInput(format!("the lab has no host {name}. Its hosts are {names}"))
        })?;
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

    pub fn require(&self) -> Result<(), Error> {
        let missing = || {
            Error::Refused(format!(
                "there is no lab in {}. Start one with `quorate lab up`",
                self.home.data.display()
            ))
        };
        self.exists().then_some(()).ok_or_else(missing)
    }

    /// Saves an admin kubeconfig for a cluster of this lab, and gives a command that uses it.
    pub async fn kubectl_command(
        &self,
        engine: &Engine,
        id: &ClusterId,
    ) -> Result<Option<KubectlLine>, Error> {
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

    /// Keeps two commands from starting and stopping one lab at once.
    async fn lock(&self) -> io::Result<File> {
        let dir = File::open(&self.home.data).map_err(at(&self.home.data))?;
        files::blocking(move || dir.lock().map(|()| dir)).await
    }
}
