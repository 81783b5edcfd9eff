//! A management API of Quorate's own: one etcd and one API server, configured as on any control-plane host.
//! The lab and the embedded API each have one.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use crate::drivers::access::{Access, Fence, Writable};
use crate::drivers::artifacts::{Progress, Sources};
use crate::drivers::kube::{Api, ApiChoice, ApiError};
use crate::drivers::machine::agent::Outage;
use crate::drivers::machine::local::{Identity, LocalHost};
use crate::drivers::machine::{Change, Machine, diagnose};
use crate::drivers::pki::{Holder, Keys, LEAF_LIFE, random};
use crate::drivers::{files, wait};
use crate::engine::{Error, Result};
use crate::hostconf::kubeconfig::{Credential, Kubeconfig, https};
use crate::hostconf::services::ControlPlane;
use crate::model::certificates::Certificate;
use crate::model::etcd::founding::{Founding, FoundingMember};
use crate::model::host::installed::API_CERTIFICATE;
use crate::model::host::machine::{API_PORT, Facts, Service, program_path};
use crate::model::ids::{HostId, Uid};
use crate::model::program::{Architecture, Pins, Program};
use crate::model::spec::setup::Setup;
use crate::model::text::list;
use crate::parse::certificate;

/// The last byte of its loopback address.
pub const NUMBER: u8 = 254;
pub const ADMIN: &str = "admin";
pub const SERVICES: [Program; 2] = [Program::Etcd, Program::KubeApiserver];
const NAME: &str = "management";
const TIMEOUT: Duration = Duration::from_mins(3);

/// Where one keeps its files.
pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn root(&self) -> PathBuf {
        self.0.join(NAME)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    pub fn kubectl(&self) -> PathBuf {
        self.0.join("bin/kubectl")
    }

    pub async fn is_running(&self) -> bool {
        let Ok(Some(host)) = LocalHost::open(self.root()) else { return false };
        host.facts().await.is_ok_and(|facts| facts.is_running(Program::KubeApiserver))
    }

    /// The API server's, which is issued together with all the others.
    pub fn certificate(&self) -> Option<Certificate> {
        certificate::in_file(&fs::read_to_string(self.root().join(API_CERTIFICATE)).ok()?)
    }

    /// Whether half the life of its certificates has passed.
    pub fn is_due(&self) -> bool {
        self.certificate().is_some_and(|certificate| certificate.last(2) <= Timestamp::now())
    }

    /// New keys are made only for a server that has never been configured: they decrypt its Secrets.
    pub fn keys(&self, may_generate: bool) -> Result<Keys> {
        let path = self.0.join("keys.json");
        if let Some(entries) = files::read_json::<BTreeMap<String, String>>(&path)? {
            return Ok(Keys::from_entries(&entries)?);
        }
        if !may_generate {
            return Err(Error::Failed(format!("{} is missing. Restore it from a backup", path.display())));
        }
        let keys = Keys::generate()?;
        files::write_json(&path, &keys.expose())?;
        Ok(keys)
    }
}

pub(super) struct Server<'a> {
    pub folder: Folder,
    /// What its kubeconfig is known as.
    pub choice: ApiChoice,
    pub context: &'static str,
    pub namespace: &'a str,
    /// On loopback. etcd listens nowhere else.
    pub address: IpAddr,
    /// Where the API server listens instead, for other machines.
    pub listen: Option<SocketAddr>,
    pub programs: &'a Pins,
}

impl Server<'_> {
    pub fn endpoint(&self) -> SocketAddr {
        self.listen.unwrap_or(SocketAddr::new(self.address, API_PORT))
    }

    pub fn kubeconfig(&self, keys: &Keys, user: &str, credential: &Credential) -> SecretString {
        let (endpoint, ca) = (self.endpoint(), keys.cluster_ca.certificate());
        let contexts = vec![(self.context.to_owned(), https(endpoint.ip(), endpoint.port()))];
        Kubeconfig { contexts, namespace: self.namespace, ca, user, credential }.render()
    }

    /// Starts whatever is not running, and waits until it is ready. `renew` also issues the certificates
    /// and defines the services again, and restarts what ran on the old ones. So does their being due.
    pub async fn start(
        &self,
        writable: Writable,
        renew: bool,
        sources: &Sources,
        progress: Progress<'_>,
    ) -> Result<Api> {
        let host = match LocalHost::open(self.folder.root())? {
            Some(host) => host,
            None => {
                let identity = Identity { id: self.id(), uid: Uid::default(), address: self.address };
                LocalHost::create(writable, self.folder.root(), identity)?
            }
        };
        let fence = Fence::unleased(writable);
        let renew = renew || self.folder.is_due();
        let was_running = self.folder.is_running().await;
        host.power_on(writable, Outage::Failed).await?;
        let mut facts = host.facts().await?;
        facts.taken_ports.retain(|port| self.listen.is_none() || *port != API_PORT);
        if !facts.taken_ports.is_empty() {
            return Err(port_in_use(list(&facts.taken_ports), self.address));
        }
        self.install(&host, &fence, &facts, sources, progress).await?;

        let keys = || self.folder.keys(!facts.is_configured());
        if renew || !facts.is_configured() {
            let api_names = &Vec::from_iter(self.listen.map(|listen| listen.ip().to_string()));
            let holder = Holder { name: NAME, address: self.address, api_names, life: LEAF_LIFE };
            host.change(&fence, Change::PutFiles(keys()?.host_files(&holder)?)).await?;
        }
        if renew || !self.folder.kubeconfig().exists() {
            let keys = keys()?;
            let config = self.kubeconfig(&keys, ADMIN, &keys.super_admin(ADMIN)?);
            files::write(&self.folder.kubeconfig(), config.expose_secret().as_bytes())?;
        }
        let wanted = SERVICES.into_iter().filter(|program| renew || !facts.is_running(*program));
        for service in wanted.filter_map(|program| self.service(&host, program)) {
            host.change(&fence, Change::EnsureService(service)).await?;
        }
        if renew && !facts.services.is_empty() {
            host.power_off(writable, Outage::Stopped).await?;
            host.power_on(writable, Outage::Stopped).await?;
            facts = host.facts().await?;
        }
        if renew || !was_running {
            progress(&format!("starting the management API on {}", self.endpoint()), None);
        }
        self.await_ready(&host, &facts).await
    }

    fn id(&self) -> HostId {
        HostId::new(self.context, NAME)
    }

    async fn install(
        &self,
        host: &LocalHost,
        fence: &Fence,
        facts: &Facts,
        sources: &Sources,
        progress: Progress<'_>,
    ) -> Result<()> {
        let mut missing = self.programs.clone();
        missing.retain(|program, pin| {
            (SERVICES.contains(program) || *program == Program::Kubectl)
                && !facts.files.contains(&program_path(*program, pin))
        });
        for artifact in sources.pinned(&missing, progress).await?.into_values() {
            host.change(fence, Change::Install(artifact)).await?;
        }
        let kubectl = self.folder.kubectl();
        if let Some(pin) = self.programs.get(&Program::Kubectl)
            && !kubectl.exists()
        {
            files::make_dir(&self.folder.0.join("bin"))?;
            fs::hard_link(host.root().join(program_path(Program::Kubectl, pin)), kubectl)?;
        }
        Ok(())
    }

    fn service(&self, host: &LocalHost, program: Program) -> Option<Service> {
        let address = self.address;
        let member =
            FoundingMember { ordinal: 0, host: self.id(), host_uid: Uid::default(), address, joining: false };
        let founding = Founding {
            cluster_uid: Uid::default(),
            incarnation: 1,
            token: self.address.to_string(),
            members: vec![member.clone()],
            programs: [(Architecture::NATIVE, self.programs.clone())].into(),
            layout: None,
            amendments: 0,
            restored: false,
            first_revision: 0,
            verifies_kubelets: false,
        };
        let control_plane = ControlPlane {
            root: host.root(),
            founding: &founding,
            member: &member,
            architecture: Architecture::NATIVE,
            setup: &Setup::default(),
            sealed: false,
        };
        let mut service = control_plane.service(program)?;
        if let Some(listen) = self.listen
            && program == Program::KubeApiserver
        {
            let (address, port) = ("--bind-address=", "--secure-port=");
            service.arguments.retain(|flag| !flag.starts_with(address) && !flag.starts_with(port));
            service.arguments.push(format!("{address}{}", listen.ip()));
            service.arguments.push(format!("{port}{}", listen.port()));
        }
        Some(service)
    }

    async fn await_ready(&self, host: &LocalHost, before: &Facts) -> Result<Api> {
        let api = Api::connect(&self.choice, None, Access::ReadWrite).await?;
        let watched = SERVICES.map(|program| (program, before.exits(program)));
        let ready = || async {
            let symptom = match api.ping("/readyz").await {
                Ok(()) => return Ok(()),
                Err(ApiError::Unreachable { cause, .. }) => cause,
                Err(ApiError::Rejected { code: 500, .. }) => "it is not ready".to_owned(),
                Err(other) => other.to_string(),
            };
            Err(diagnose(host, &watched, symptom).await)
        };
        wait::until(&format!("the {} management API", self.context), TIMEOUT, |_| {}, ready).await?;
        Ok(api)
    }
}

pub(super) fn require_empty(folder: &Path, owner: &str) -> Result<()> {
    if files::entries(folder)?.is_empty() {
        return Ok(());
    }
    let folder = folder.display();
    Err(Error::Refused(format!(
        "{folder} has files that are not {owner}'s. Set QUORATE_HOME to another folder"
    )))
}

pub(super) fn supported_on(system: &str, what: &str) -> Result<()> {
    if system == "linux" {
        return Ok(());
    }
    Err(Error::Refused(format!(
        "{what} needs Linux, because the Kubernetes servers are built only for it, and this is {system}. Run Quorate in a Linux virtual machine"
    )))
}

/// The middle two bytes of a loopback address on which `port` is free. They are chosen at random, so that
/// not even a stopped server in some other home is likely to have them.
pub(super) fn free_subnet(port: u16) -> Result<[u8; 2]> {
    for _ in 0..16 {
        let [high, low] = random::<2>();
        let high = high % 254 + 1;
        if TcpListener::bind((Ipv4Addr::new(127, high, low, NUMBER), port)).is_ok() {
            return Ok([high, low]);
        }
    }
    Err(port_in_use(port, "every address"))
}

fn port_in_use(ports: impl Display, address: impl Display) -> Error {
    Error::Refused(format!(
        "another program listens on port {ports} of {address}. Stop it; `ss -ltnp` shows which it is"
    ))
}

#[cfg(test)]
mod tests {
    #[test]
    fn other_systems_are_told_so() {
        assert!(super::supported_on("macos", "the lab").unwrap_err().to_string().contains("needs Linux"));
    }
}
