//! Steps that get a host's operating system ready for a node.

use std::collections::BTreeSet;

use crate::drivers::machine::{Change, RuntimeChange};
use crate::engine::run::{Notes, Outcome, PlanHosts, unplanned};
use crate::engine::{Error, Result};
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::plan::build::Preparation;
use crate::model::program::{Architecture, PinnedBinaries, Program, version_in};
use crate::model::runtime::RuntimePart;
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, Setup};
use crate::model::text::list;
use crate::planner::cluster::host_prep::Candidate;

const NOT_NEEDED: Outcome = Outcome::Skipped("this host does not need it");

/// One host of a build or of a rollout.
pub struct Preparer<'a> {
    pub hosts: &'a PlanHosts,
    pub host: &'a HostId,
    pub role: Role,
    pub architecture: Architecture,
    pub planned: &'a Preparation,
    /// `None` in the lab.
    pub layout: Option<&'a Layout>,
    pub setup: &'a Setup,
    pub binaries: &'a PinnedBinaries,
}

impl Preparer<'_> {
    pub async fn prepare(&self, prep: HostPrep, notes: &Notes) -> Result<Outcome> {
        let host = self.host;
        match prep {
            HostPrep::Swap => return self.hosts.change(host, Change::SwapOff).await,
            HostPrep::Modules => return self.hosts.change(host, Change::LoadModules).await,
            HostPrep::Sysctls => return self.hosts.change(host, Change::SetSysctls).await,
            HostPrep::Unattended => return self.hosts.change(host, Change::HoldBackUnattended).await,
            _ => {}
        }
        // The rest depend on what earlier steps have installed, and on a host's own files as they are now.
        let system = self.hosts.survey(host).await?.system.unwrap_or_default();
        let candidate = Candidate {
            system: &system,
            role: self.role,
            address: self.hosts.address(host)?,
            layout: self.layout.ok_or_else(|| Error::Refused("the lab has no nodes".into()))?,
            setup: self.setup,
            kubernetes: version_in(self.binaries, Program::Kubelet),
        };
        let change = match prep {
            HostPrep::Packages => {
                let missing = &self.planned.packages - &system.packages;
                let names = candidate.package_names(&missing);
                notes.say(list(&names));
                system.os.family.map(|family| Change::InstallPackages { family, packages: missing, names })
            }
            HostPrep::Selinux => {
                candidate.routine_preparation(false).preps.contains(&prep).then_some(Change::AllowBalancers)
            }
            HostPrep::Firewall => candidate.opening().map(Change::OpenFirewall),
            HostPrep::UpstreamRuntime => {
                return self.install_runtime(&candidate.preparation(true).runtime, notes).await;
            }
            HostPrep::CniConfigs => Some(candidate.rival_cni_configs())
                .filter(|names| !names.is_empty())
                .map(Change::SetCniConfigsAside),
            HostPrep::Swap | HostPrep::Modules | HostPrep::Sysctls | HostPrep::Unattended => None,
            // Only a build has these, and it does them itself.
            HostPrep::Images | HostPrep::Ports => return Err(unplanned(host)),
            HostPrep::Runtime => {
                let settings = candidate.runtime_settings();
                let settings =
                    settings.map_err(|error| Error::Failed(format!("on {}: {error}", host.name)))?;
                if settings.are_in_force(&system.runtime) && !system.runtime.is_stopped {
                    return Ok(Outcome::ALREADY_DONE);
                }
                Some(Change::Runtime(RuntimeChange::Configure(settings)))
            }
        };
        match change {
            Some(change) => self.hosts.change(host, change).await,
            None => Ok(NOT_NEEDED),
        }
    }

    async fn install_runtime(&self, lacking: &BTreeSet<RuntimePart>, notes: &Notes) -> Result<Outcome> {
        let (host, parts) = (self.host, &self.planned.runtime & lacking);
        if parts.is_empty() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let artifacts = self.hosts.artifacts(notes).await?;
        let upload = async |part: RuntimePart| {
            let found = artifacts.runtimes.get(&self.architecture).and_then(|parts| parts.get(&part));
            let (pin, path) =
                found.ok_or_else(|| Error::Refused(format!("the plan pins no {}", part.name())))?;
            notes.say(format!("{} {}", part.name(), pin.version));
            self.hosts.change(host, Change::Runtime(RuntimeChange::Upload(pin.sha256, path.clone()))).await?;
            Ok::<_, Error>(pin.sha256)
        };
        if parts.contains(&RuntimePart::CniPlugins) {
            let archive = upload(RuntimePart::CniPlugins).await?;
            self.hosts.change(host, Change::Runtime(RuntimeChange::InstallPlugins(archive))).await?;
        }
        if parts.contains(&RuntimePart::Containerd) {
            let (archive, runc) = (upload(RuntimePart::Containerd).await?, upload(RuntimePart::Runc).await?);
            self.hosts.change(host, Change::Runtime(RuntimeChange::Install { archive, runc })).await?;
        }
        Ok(Outcome::Done)
    }
}
