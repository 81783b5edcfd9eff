//! How a person gets onto a host: a cluster's ssh_config, and a shell.

use super::observe::ReadMode;
use super::{Engine, Error, Result};
use crate::drivers::kube::{ApiError, Scope};
use crate::drivers::machine::Machines;
use crate::drivers::shell::Shell;
use crate::drivers::ssh::SshError;
use crate::interop::sip::services::spec::Services;
use crate::interop::ssh_config::{Listed, SshConfig};
use crate::model::host::{Host, Hosts};
use crate::model::ids::{ClusterId, HostId};
use crate::model::plan::{Intent, Request};
use crate::model::spec::{ClusterSpec, Sip};
use crate::parse::checker::{Checker, Field};
use crate::planner::Observed;
use crate::planner::placement::address;

/// The network that a SIPCluster's jump host logs in over, or else its first.
fn login_network(sip: &Sip) -> Option<String> {
    let services = Services::read(&mut Checker::default(), &Field::root(&sip.spec).child("services"));
    services.jump_network().or(sip.networks.first()).cloned()
}

impl Engine {
    /// The hosts that the cluster has claimed. It contacts none of them.
    pub async fn ssh_config(&self, request: &Request) -> Result<SshConfig> {
        let (mode, mut observed) = (ReadMode::Preview, Observed::default());
        let (mut subject, is_known) =
            self.observer().subject(request, Intent::Schedule, mode, &mut observed).await?;
        let scope = match subject.sip {
            Some(_) => Scope::All,
            None => Scope::Namespace(subject.cluster.namespace.clone()),
        };
        let mut hosts = self.api.hosts(&scope).await?;
        if !is_known {
            subject.infer_uid(&hosts);
        }
        hosts.retain(|_, host| subject.holds(host));
        let hosts = self.reaches(hosts, &scope, &subject.spec, subject.sip.as_ref()).await?;
        Ok(SshConfig { cluster: subject.cluster, hosts })
    }

    /// A shell on a host, ready to be started. A pinned host has shown its key by then.
    pub async fn shell(&self, id: &HostId) -> Result<Shell> {
        let writable = self.api.access().writable()?;
        let (seen, _) = self.observer().switchable(id).await?;
        let (host, mut cluster) = (seen.host, seen.cluster);
        // The name comes from a label, and is about to be part of a path.
        if let Some(Ok(named)) = host.sip.as_ref().map(|sip| sip.cluster.to_string().parse::<ClusterId>()) {
            match self.api.cluster_of_kind(&named, true).await {
                Err(ApiError::MissingKind { .. }) => {}
                found => cluster = cluster.or(found?.map(|found| found.cluster)),
            }
        }
        let spec = cluster.as_ref().and_then(|cluster| cluster.standing_spec()).cloned().unwrap_or_default();
        let sip = cluster.as_ref().and_then(|cluster| cluster.sip.as_ref());
        let (uid, scope) = (host.uid.clone(), Scope::Namespace(id.namespace.clone()));
        let listed = self.reaches([(id.clone(), host.into())].into(), &scope, &spec, sip).await?.pop();

        let refused = |why: String| Error::Refused(format!("no shell on {}: {why}", id.name));
        let reach = listed.map_or_else(|| Err("it is gone".into()), |host| host.reach).map_err(refused)?;
        if reach.address.is_loopback() {
            let lab = Machines::load(&self.home)?;
            let local = lab.local(id, &uid, reach.address).map(|local| local.shell(writable));
            return local
                .ok_or_else(|| refused("it is not in this machine's lab; check QUORATE_HOME".into()));
        }
        self.ssh.shell(writable, &id.name, &reach).await.map_err(|error| match error {
            SshError::KeyChanged { .. } => refused(format!("{error}. `quorate plan` says what to do")),
            _ => refused(format!("{error}. Check the host and your ssh_config")),
        })
    }

    /// Each host's pin, or else what a plan would pin.
    async fn reaches(
        &self,
        mut hosts: Hosts,
        scope: &Scope,
        spec: &ClusterSpec,
        sip: Option<&Sip>,
    ) -> Result<Vec<Listed>> {
        let is_unpinned = |host: &&Host| host.pin() == Ok(None);
        if hosts.values().any(|host| is_unpinned(&host.as_ref())) {
            // As in a preview, each host's own status does for someone who may not read these.
            match self.api.add_hardware_data(scope, &mut hosts).await {
                Err(ApiError::Forbidden(_)) => {}
                other => other?,
            }
        }
        let unpinned: Vec<&Host> = hosts.values().map(AsRef::as_ref).filter(is_unpinned).collect();
        // If a Secret cannot be read, each host that needs it reports that.
        let (secrets, _) = self.api.host_secrets(&unpinned).await;
        let network = sip.and_then(login_network);
        let reach = |host: &Host| {
            if let Some(pin) = host.pin()? {
                return Ok(pin);
            }
            let secrets = secrets.get(&host.id);
            let address = match &network {
                Some(network) => address::for_sip(host, secrets, std::slice::from_ref(network)),
                None => address::resolve(host, secrets, spec.host_network.as_deref()).map(Some),
            };
            host.reach(address.map_err(|unfit| unfit.detail)?.ok_or("it has no address")?, &spec.setup.ssh)
        };
        let listed = |host: &Host| Listed { id: host.id.clone(), role: host.role(), reach: reach(host) };
        Ok(hosts.values().map(|host| listed(host)).collect())
    }
}
