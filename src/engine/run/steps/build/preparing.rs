//! Steps that get a host ready: preflight, its key and the binaries.

use super::BuildSteps;
use crate::drivers::machine::{Change, RuntimeChange};
use crate::engine::observe::contact::absent_files;
use crate::engine::run::steps::spec_files;
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result, lock, on_conflict};
use crate::interop::metal3::host::hardware_patch;
use crate::interop::metal3::provisioning::pin_patch;
use crate::model::cluster::ClusterPhase;
use crate::model::host::machine::image_stamp;
use crate::model::host::ssh::PIN_ANNOTATION;
use crate::model::ids::HostId;
use crate::model::program::{Program, version_in};
use crate::planner::cluster::files;
use crate::planner::cluster::host_prep::Candidate;
use crate::planner::cluster::preflight;

impl BuildSteps {
    pub(super) async fn load_images(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (facts, artifacts) = (self.hosts.facts(host).await?, self.hosts.artifacts(notes).await?);
        let mut outcome = Outcome::ALREADY_DONE;
        for (sum, name) in self.build.images.get(&self.host_work(host)?.architecture).into_iter().flatten() {
            if let Some(path) =
                artifacts.images.get(sum).filter(|_| !facts.files.contains(&image_stamp(*sum)))
            {
                notes.say(name);
                let load = RuntimeChange::LoadImage(*sum, path.clone());
                outcome = self.hosts.change(host, Change::Runtime(load)).await?;
            }
        }
        Ok(outcome)
    }

    /// Repeats the planner's checks: time has passed, and a host that was just installed has never been checked.
    pub async fn check_host(&self, host: &HostId) -> Result<Outcome> {
        let facts = self.hosts.survey(host).await?;
        let mut faults = self.blockers(host, &facts).await?;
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
        // A host that is in service starts nothing new.
        if facts.services.is_empty() {
            let setup = self.proven_spec().await?.setup;
            let absent = absent_files(self.hosts.machine(host).await?.as_ref(), &[&setup]).await?;
            faults.extend(
                files::lacking(&setup, place, &facts, &absent)
                    .iter()
                    .map(|named| files::blocker(host, named)),
            );
        }
        if faults.is_empty() {
            lock(&self.hardware)
                .extend(facts.system.as_ref().map(|system| (host.clone(), system.hardware())));
            return Ok(Outcome::Done);
        }
        Err(Error::Refused(faults.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n")))
    }

    /// The pin comes before the mark, so that whatever is on a host can be reached to be taken off again.
    pub async fn pin_host(&self, id: &HostId) -> Result<Outcome> {
        if let Some(reach) = self.host_work(id)?.reach.as_ref().filter(|reach| reach.host_key.is_some()) {
            let reported = lock(&self.hardware).remove(id).unwrap_or_default();
            on_conflict(|| async {
                let (object, host) = self.cluster.claimed_host(id).await?;
                let patch = match (host.pin().map_err(Error::Refused)?, hardware_patch(&host, &reported)) {
                    (Some(pin), _) if pin.host_key != reach.host_key => {
                        return Err(Error::Stale(format!("another key was pinned for {}", id.name)));
                    }
                    (Some(pin), None) if pin == *reach => return Ok(()),
                    (_, None) => pin_patch(reach),
                    (_, Some(mut patch)) => {
                        patch["metadata"]["annotations"][PIN_ANNOTATION] =
                            pin_patch(reach)["metadata"]["annotations"][PIN_ANNOTATION].take();
                        patch
                    }
                };
                self.ctx.patch_host(&object, patch).await
            })
            .await?;
        }
        self.hosts.change(id, Change::Claim(self.cluster.uid().await?)).await
    }

    pub(super) async fn write_files(&self, host: &HostId) -> Result<Outcome> {
        let (spec, facts) = tokio::try_join!(self.proven_spec(), self.checked_facts(host))?;
        let secrets = spec_files::secrets(&self.cluster, &spec, &self.work.file_secrets).await?;
        let is_built = self.cluster.read().await?.status.phase == ClusterPhase::Built;
        let (wanted, changes) = files::for_build(&spec.setup, &secrets, self.place(host)?, &facts, is_built)?;
        let edits = spec_files::edits(&wanted, changes);
        if edits.is_empty() {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.hosts.change(host, Change::EditFiles(edits.clone())).await?;
        self.hosts.change(host, Change::RecordFiles(edits)).await
    }

    pub async fn install_programs(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (facts, work) = (self.hosts.facts(host).await?, self.host_work(host)?);
        let needed = self.build.uploads(self.place(host)?);
        if self.build.programs.get(&work.architecture).is_some_and(|pins| facts.has_programs(&needed, pins)) {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.hosts.upload(host, work.architecture, &needed, &facts, notes).await
    }
}
