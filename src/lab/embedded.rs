//! The embedded management API: a lasting one, for people who have no management cluster.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;

use jiff::Timestamp;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::management::{self, Folder, SERVICES, Server};
use crate::drivers::access::Access;
use crate::drivers::artifacts::{self, OldEtcd, Progress, Sources};
use crate::drivers::files;
use crate::drivers::home::Home;
use crate::drivers::kube::{Api, ApiChoice, EMBEDDED_CONTEXT, Kind};
use crate::drivers::machine::agent::Outage;
use crate::drivers::machine::local::LocalHost;
use crate::drivers::pki::{LEAF_LIFE, Person};
use crate::engine::{Error, Result};
use crate::model::certificates::Certificate;
use crate::model::host::machine::{API_PORT, ETCD_CLIENT_PORT};
use crate::model::program::{Pins, Program};
use crate::model::releases::etcd_floor_missed;
use crate::model::spec::Versions;

const STATE_FILE: &str = "embedded.json";

#[derive(Serialize, Deserialize)]
struct State {
    address: IpAddr,
    listen: Option<SocketAddr>,
    /// The default of its kubeconfigs.
    namespace: String,
    programs: Pins,
    /// When the servers last started on new certificates. `None` while a change is still to be made.
    configured: Option<Timestamp>,
    installed: bool,
}

#[derive(Clone)]
pub struct Embedded {
    folder: PathBuf,
    access: Access,
}

impl Embedded {
    pub fn new(home: &Home, access: Access) -> Self {
        Self { folder: home.embedded(), access }
    }

    pub fn exists(&self) -> bool {
        self.state_file().exists()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.files().kubeconfig()
    }

    pub fn choice(&self) -> ApiChoice {
        ApiChoice::Embedded(self.kubeconfig())
    }

    pub async fn is_running(&self) -> bool {
        self.files().is_running().await
    }

    pub fn certificate(&self) -> Option<Certificate> {
        self.files().certificate()
    }

    /// Whether [`Self::ensure`] would renew its certificates.
    pub fn is_due(&self) -> bool {
        self.files().is_due()
    }

    /// Where it serves, and whether other machines could reach that.
    pub fn endpoint(&self) -> Result<(SocketAddr, bool)> {
        let endpoint = self.server(&self.state()?).endpoint();
        Ok((endpoint, !endpoint.ip().is_loopback()))
    }

    /// Creates it or starts it, and brings Quorate's types in it up to date. What is not given stays as it is.
    pub async fn init(
        &self,
        listen: Option<SocketAddr>,
        namespace: Option<&str>,
        sources: &Sources,
        progress: Progress<'_>,
    ) -> Result<()> {
        management::supported_on(std::env::consts::OS, "the embedded API")?;
        self.access.writable()?;
        files::make_dir(&self.folder)?;
        let _lock = files::lock_dir(&self.folder).await?;
        let known: Option<State> = files::read_json(&self.state_file())?;
        let moved = listen
            .filter(|listen| known.as_ref().is_none_or(|state| self.server(state).endpoint() != *listen));
        if let Some(listen) = moved {
            TcpListener::bind(listen).map_err(|error| {
                Error::BadInput(format!(
                    "nothing can listen on {listen}: {error}. Give an address of this machine and a free port"
                ))
            })?;
        }
        let mut state = match known {
            Some(state) => state,
            None => self.first_state(listen, sources, progress).await?,
        };
        if moved.is_some() {
            state.listen = moved;
            state.configured = None;
        }
        if let Some(namespace) = namespace.filter(|namespace| *namespace != state.namespace) {
            state.namespace = namespace.to_owned();
            state.configured = None;
        }
        state.installed = false;
        files::write_json(&self.state_file(), &state)?;
        self.bring_up(state, sources, progress).await
    }

    /// Starts it if it has stopped, and finishes whatever an interrupted `init` left.
    pub async fn ensure(&self, sources: &Sources, progress: Progress<'_>) -> Result<()> {
        self.access.writable()?;
        self.state()?;
        let _lock = files::lock_dir(&self.folder).await?;
        self.bring_up(self.state()?, sources, progress).await
    }

    pub async fn stop(&self) -> Result<()> {
        let writable = self.access.writable()?;
        self.state()?;
        let _lock = files::lock_dir(&self.folder).await?;
        if self.files().root().is_dir() {
            LocalHost::unidentified(self.files().root()).power_off(writable, Outage::Stopped).await?;
        }
        Ok(())
    }

    /// A kubeconfig for `user`, who has the rights that are bound to `group` and no others.
    pub fn issue(&self, user: &str, group: &str, namespace: &str) -> Result<SecretString> {
        self.access.writable()?;
        let (state, keys) = (self.state()?, self.files().keys(false)?);
        let server = Server { namespace, ..self.server(&state) };
        let person = Person { user: user.to_owned(), group: Some(group.to_owned()), life: LEAF_LIFE };
        Ok(server.kubeconfig(&keys, user, &keys.person(&person)?))
    }

    async fn first_state(
        &self,
        listen: Option<SocketAddr>,
        sources: &Sources,
        progress: Progress<'_>,
    ) -> Result<State> {
        management::require_empty(&self.folder, "an embedded API")?;
        // It will hold keys, so an old etcd is only the last resort.
        let choose = |old_etcd| sources.choose(&SERVICES, Versions::default(), old_etcd, progress);
        let programs = artifacts::pins(&match choose(OldEtcd::Refused).await {
            Ok(found) => found,
            Err(_) => choose(OldEtcd::Accepted).await?,
        });
        if let Some(version) = programs.get(&Program::Etcd).map(|pin| pin.version)
            && let Some(floor) = etcd_floor_missed(version)
        {
            let warning = format!(
                "warning: only etcd {version} was found, and production needs {floor} or later. Run `quorate state export` regularly"
            );
            progress(&warning, None);
        }
        let [high, low] =
            management::free_subnet(if listen.is_some() { ETCD_CLIENT_PORT } else { API_PORT })?;
        let address = Ipv4Addr::new(127, high, low, management::NUMBER).into();
        let namespace = "default".into();
        Ok(State { address, listen, namespace, programs, configured: None, installed: false })
    }

    async fn bring_up(&self, mut state: State, sources: &Sources, progress: Progress<'_>) -> Result<()> {
        // Noted first, so that a renewal which is cut short is done again.
        if self.is_due() && state.configured.take().is_some() {
            files::write_json(&self.state_file(), &state)?;
        }
        let now = Timestamp::now();
        let renew = state.configured.is_none();
        let api = self.server(&state).start(self.access.writable()?, renew, sources, progress).await?;
        if !state.installed {
            install(&api, &state.namespace).await?;
        }
        if renew || !state.installed {
            state.configured.get_or_insert(now);
            state.installed = true;
            files::write_json(&self.state_file(), &state)?;
        }
        Ok(())
    }

    fn server<'a>(&self, state: &'a State) -> Server<'a> {
        Server {
            folder: self.files(),
            choice: self.choice(),
            context: EMBEDDED_CONTEXT,
            namespace: &state.namespace,
            address: state.address,
            listen: state.listen,
            programs: &state.programs,
        }
    }

    fn files(&self) -> Folder {
        Folder(self.folder.clone())
    }

    fn state_file(&self) -> PathBuf {
        self.folder.join(STATE_FILE)
    }

    fn state(&self) -> Result<State> {
        files::read_json(&self.state_file())?.ok_or_else(|| {
            Error::Refused(format!(
                "there is no embedded API in {}. Start one with `quorate init --embedded`, or run this on the machine that has it",
                self.folder.display()
            ))
        })
    }
}

async fn install(api: &Api, namespace: &str) -> Result<()> {
    api.create_if_absent(Kind::NAMESPACE, "", json!({"metadata": {"name": namespace}})).await?;
    api.install_as_own().await?;
    Ok(api.await_own_policy().await?)
}
