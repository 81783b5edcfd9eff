//! Steps that get a host ready: preflight, its key and the programs.

use super::BuildSteps;
use crate::drivers::access::Access;
use crate::drivers::kube::Kind;
use crate::drivers::machine::{Change, RuntimeChange};
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::{Notes, Outcome};
use crate::interop::metal3::provisioning::pin_patch;
use crate::model::host::machine::image_stamp;
use crate::model::ids::HostId;
use crate::model::program::{Program, version_in};
use crate::planner::cluster::host_prep::Candidate;
use crate::planner::cluster::preflight;

impl BuildSteps {
    pub(super) async fn load_images(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (facts, artifacts) =
            (self.hosts.machine(host).await?.facts().await?, self.hosts.artifacts(notes).await?);
        let mut outcome = Outcome::ALREADY_DONE;
        for (sum, name) in self.build.images.get(&self.host_work(host)?.architecture).into_iter().flatten() {
            if let Some(path) = artifacts.image(sum).filter(|_| !facts.files.contains(&image_stamp(*sum))) {
                notes.say(name);
                outcome = self
                    .hosts
                    .change(host, Change::Runtime(RuntimeChange::LoadImage(*sum, path.clone())))
                    .await?;
            }
        }
        Ok(outcome)
    }

    /// The planner's own rules, again: time has passed, and a host that was just installed has never met them.
    pub async fn check_host(&self, host: &HostId) -> Result<Outcome, Error> {
        let facts = self.hosts.machine(host).await?.survey(Access::ReadOnly).await?;
        let mut faults = self.objections(host, &facts).await?;
        let (build, place) = (&self.build, self.place(host)?);
        if let (Some(system), Some(layout), Some(first)) =
            (&facts.system, &build.layout, build.members.first())
        {
            let candidate = Candidate {
                system,
                role: place.role,
                address: self.hosts.address(host)?,
                layout,
                setup: self.setup(),
                kubernetes: version_in(&build.programs, Program::Kubelet),
            };
            faults.extend(preflight::faults(place, &facts, &candidate, first.address));
            let planned = self.host_work(host)?.architecture;
            if system.machine.parse() != Ok(planned) {
                return Err(Error::Stale(format!("{} is {}, not {planned}", host.name, system.machine)));
            }
        }
        if faults.is_empty() {
            return Ok(Outcome::Done);
        }
        Err(Error::Refused(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")))
    }

    /// The pin comes before the mark, so that whatever is on a host can be reached to be taken off again.
    pub async fn pin_host(&self, id: &HostId) -> Result<Outcome, Error> {
        if let Some(reach) = self.host_work(id)?.reach.as_ref().filter(|reach| reach.host_key.is_some()) {
            on_conflict(|| async {
                let (object, host) = self.cluster.claimed_host(id).await?;
                match host.pin().map_err(Error::Refused)? {
                    Some(pin) if pin == *reach => Ok(()),
                    Some(pin) if pin.host_key != reach.host_key => {
                        Err(Error::Stale(format!("another key was pinned for {}", id.name)))
                    }
                    _ => Ok(self.ctx.api().patch(Kind::HOST, &object, pin_patch(reach)).await.map(drop)?),
                }
            })
            .await?;
        }
        self.hosts.change(id, Change::Claim(self.cluster.uid().await?)).await
    }

    pub async fn install_programs(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (facts, work) = (self.hosts.machine(host).await?.facts().await?, self.host_work(host)?);
        let needed = self.build.uploads(self.place(host)?);
        if self.build.programs.get(&work.architecture).is_some_and(|pins| facts.has_programs(&needed, pins)) {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.hosts.upload(host, work.architecture, &needed, &facts, notes).await
    }
}
