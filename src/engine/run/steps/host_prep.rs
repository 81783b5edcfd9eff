//! Steps that get a host's operating system ready for a node.

use std::collections::BTreeSet;

use super::Run;
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, RuntimeChange};
use crate::engine::Error;
use crate::engine::run::executor::{Notes, Outcome};
use crate::model::host::machine::image_stamp;
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::plan::build::Preparation;
use crate::model::program::{Architecture, Program, version_in};
use crate::model::runtime::RuntimePart;
use crate::model::text::list;
use crate::planner::cluster::host_prep::Candidate;

const NOT_NEEDED: Outcome = Outcome::Skipped("this host does not need it");

impl Run {
    /// What the plan has for a host, whether it builds on it or rolls it.
    fn preparation(&self, host: &HostId) -> Result<(&Preparation, Architecture), Error> {
        match self.work(host) {
            Ok(work) => Ok((&work.preparation, work.architecture)),
            Err(_) => self.host_rollout(host).map(|work| (&work.preparation, work.architecture)),
        }
    }

    pub(super) async fn prepare(
        &self,
        host: &HostId,
        prep: HostPrep,
        notes: &Notes,
    ) -> Result<Outcome, Error> {
        match prep {
            HostPrep::Swap => return self.change(host, Change::SwapOff).await,
            HostPrep::Modules => return self.change(host, Change::LoadModules).await,
            HostPrep::Sysctls => return self.change(host, Change::SetSysctls).await,
            HostPrep::Needrestart => return self.change(host, Change::HoldBackNeedrestart).await,
            HostPrep::Images => return self.load_images(host, notes).await,
            HostPrep::Ports => return self.check_ports(host, notes).await,
            _ => {}
        }
        // The rest depend on what earlier steps have installed, and on a host's own files as they are now.
        let system = self.machine(host).await?.survey(Access::ReadOnly).await?.system.unwrap_or_default();
        let (layout, programs) = match &self.inputs.rollout {
            Some(rollout) => (self.layout_for_rolling(host).await?, &rollout.programs),
            None => (self.build()?.layout.clone(), &self.build()?.programs),
        };
        let candidate = Candidate {
            system: &system,
            role: self.place(host)?.role,
            address: self.whereabouts(host)?.1,
            layout: &layout.ok_or_else(|| Error::Refused("the lab has no nodes".into()))?,
            setup: self.setup(),
            kubernetes: version_in(programs, Program::Kubelet),
        };
        let change = match prep {
            HostPrep::Packages => {
                let missing = &self.preparation(host)?.0.packages - &system.packages;
                let names = candidate.package_names(&missing);
                notes.say(list(&names));
                system.os.family.map(|family| Change::InstallPackages { family, packages: missing, names })
            }
            HostPrep::Selinux => {
                candidate.routine_preparation(false).preps.contains(&prep).then_some(Change::AllowBalancers)
            }
            HostPrep::Firewall => candidate.opening().map(Change::OpenFirewall),
            HostPrep::UpstreamRuntime => {
                return self.install_runtime(host, &candidate.preparation(true).runtime, notes).await;
            }
            HostPrep::CniConfigs => Some(candidate.rival_cni_configs())
                .filter(|names| !names.is_empty())
                .map(Change::SetCniConfigsAside),
            _ => {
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
            Some(change) => self.change(host, change).await,
            None => Ok(NOT_NEEDED),
        }
    }

    async fn install_runtime(
        &self,
        host: &HostId,
        lacking: &BTreeSet<RuntimePart>,
        notes: &Notes,
    ) -> Result<Outcome, Error> {
        let (planned, architecture) = self.preparation(host)?;
        let parts = &planned.runtime & lacking;
        if parts.is_empty() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let artifacts = self.artifacts(notes).await?;
        let upload = async |part: RuntimePart| {
            let (pin, path) = artifacts
                .runtime(architecture, part)
                .ok_or_else(|| Error::Refused(format!("the plan pins no {}", part.name())))?;
            notes.say(format!("{} {}", part.name(), pin.version));
            self.change(host, Change::Runtime(RuntimeChange::Upload(pin.sha256, path.clone()))).await?;
            Ok::<_, Error>(pin.sha256)
        };
        if parts.contains(&RuntimePart::CniPlugins) {
            let archive = upload(RuntimePart::CniPlugins).await?;
            self.change(host, Change::Runtime(RuntimeChange::InstallPlugins(archive))).await?;
        }
        if parts.contains(&RuntimePart::Containerd) {
            let (archive, runc) = (upload(RuntimePart::Containerd).await?, upload(RuntimePart::Runc).await?);
            self.change(host, Change::Runtime(RuntimeChange::Install { archive, runc })).await?;
        }
        Ok(Outcome::Done)
    }

    async fn load_images(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (facts, artifacts) = (self.machine(host).await?.facts().await?, self.artifacts(notes).await?);
        let mut outcome = Outcome::ALREADY_DONE;
        for (sum, name) in self.build()?.images.get(&self.work(host)?.architecture).into_iter().flatten() {
            if let Some(path) = artifacts.image(sum).filter(|_| !facts.files.contains(&image_stamp(*sum))) {
                notes.say(name);
                outcome =
                    self.change(host, Change::Runtime(RuntimeChange::LoadImage(*sum, path.clone()))).await?;
            }
        }
        Ok(outcome)
    }
}
