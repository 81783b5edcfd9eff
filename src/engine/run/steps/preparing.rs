//! Steps that get a host ready: preflight, its key and the programs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use super::Run;
use crate::drivers::access::Access;
use crate::drivers::artifacts::{Artifacts, describe_progress};
use crate::drivers::kube::Kind;
use crate::drivers::machine::Change;
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::{Notes, Outcome};
use crate::interop::metal3::provisioning::pin_patch;
use crate::model::host::machine::{Facts, program_path};
use crate::model::ids::{Digest, HostId};
use crate::model::program::{Architecture, Pin, Program, version_in};
use crate::model::runtime::RuntimePart;
use crate::planner::cluster::host_prep::Candidate;
use crate::planner::cluster::{build, preflight};

/// The files on this machine that a plan pins.
#[derive(Default)]
pub struct PlanArtifacts {
    programs: BTreeMap<Architecture, Artifacts>,
    images: BTreeMap<Digest, PathBuf>,
    runtimes: BTreeMap<Architecture, BTreeMap<RuntimePart, (Pin, PathBuf)>>,
}

impl PlanArtifacts {
    pub fn image(&self, sum: &Digest) -> Option<&PathBuf> {
        self.images.get(sum)
    }

    pub fn runtime(&self, architecture: Architecture, part: RuntimePart) -> Option<&(Pin, PathBuf)> {
        self.runtimes.get(&architecture)?.get(&part)
    }
}

impl Run {
    /// The planner's own rules, again: time has passed, and a host that was just installed has never met them.
    pub(super) async fn check_host(&self, host: &HostId) -> Result<Outcome, Error> {
        let facts = self.machine(host).await?.survey(Access::ReadOnly).await?;
        let mut faults = self.objections(host, &facts).await?;
        let (build, place) = (self.build()?, self.place(host)?);
        if let (Some(system), Some(layout), Some(first)) =
            (&facts.system, &build.layout, build.members.first())
        {
            let candidate = Candidate {
                system,
                role: place.role,
                address: self.whereabouts(host)?.1,
                layout,
                setup: self.setup(),
                kubernetes: version_in(&build.programs, Program::Kubelet),
            };
            faults.extend(preflight::faults(place, &facts, &candidate, first.address));
            let planned = self.work(host)?.architecture;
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
    pub(super) async fn pin_host(&self, id: &HostId) -> Result<Outcome, Error> {
        if let Some(reach) = self.work(id)?.reach.as_ref().filter(|reach| reach.host_key.is_some()) {
            on_conflict(|| async {
                let (object, host) = self.held_host(id).await?;
                match host.pin().map_err(Error::Refused)? {
                    Some(pin) if pin == *reach => Ok(()),
                    Some(pin) if pin.host_key != reach.host_key => {
                        Err(Error::Stale(format!("another key was pinned for {}", id.name)))
                    }
                    _ => Ok(self.api().patch(Kind::HOST, &object, pin_patch(reach)).await.map(drop)?),
                }
            })
            .await?;
        }
        self.change(id, Change::Claim(self.uid().await?)).await
    }

    pub(super) async fn artifacts(&self, notes: &Notes) -> Result<&PlanArtifacts, Error> {
        let said = Mutex::new(String::new());
        let progress = |what: &str, bytes| {
            let note = describe_progress(what, bytes);
            if let Ok(mut said) = said.lock()
                && *said != note
            {
                notes.say(&note);
                *said = note;
            }
        };
        let find = async || {
            let (sources, mut artifacts) = (&self.engine.sources, PlanArtifacts::default());
            let (builds, uploads) = match &self.inputs.rollout {
                Some(rollout) => (&rollout.programs, rollout.uploads()),
                None => (&self.build()?.programs, build::uploads(self.build()?, &self.inputs.placements)),
            };
            for (architecture, needed) in uploads {
                let mut pins = builds.get(&architecture).cloned().unwrap_or_default();
                pins.retain(|program, _| needed.contains(program));
                artifacts
                    .programs
                    .insert(architecture, sources.pinned_for(architecture, &pins, &progress).await?);
            }
            for (architecture, pins) in self.inputs.runtimes().into_iter().flatten() {
                let Some(kubernetes) = version_in(builds, Program::Kubelet) else { continue };
                let found = sources.runtime(*architecture, kubernetes, Some(pins), &progress).await?;
                artifacts.runtimes.insert(*architecture, found);
            }
            for (architecture, archives) in self.inputs.build.iter().flat_map(|build| &build.images) {
                artifacts.images.extend(sources.images(*architecture).await?);
                if let Some((_, name)) = archives.iter().find(|(sum, _)| !artifacts.images.contains_key(sum))
                {
                    return Err(Error::Failed(format!(
                        "the image archive {name} that the plan pins is not here. Name its folder with --binaries"
                    )));
                }
            }
            Ok(artifacts)
        };
        self.artifacts.get_or_try_init(|| find()).await
    }

    pub(super) async fn install_programs(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (facts, work) = (self.machine(host).await?.facts().await?, self.work(host)?);
        let needed = self.build()?.uploads(self.place(host)?);
        if self
            .build()?
            .programs
            .get(&work.architecture)
            .is_some_and(|pins| facts.has_programs(&needed, pins))
        {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.upload(host, work.architecture, &needed, &facts, notes).await
    }

    pub(super) async fn upload(
        &self,
        host: &HostId,
        architecture: Architecture,
        needed: &[Program],
        facts: &Facts,
        notes: &Notes,
    ) -> Result<Outcome, Error> {
        let mut outcome = Outcome::ALREADY_DONE;
        for (program, artifact) in
            self.artifacts(notes).await?.programs.get(&architecture).into_iter().flatten()
        {
            if needed.contains(program) && !facts.files.contains(&program_path(*program, &artifact.pin)) {
                outcome = self.change(host, Change::Install(artifact.clone())).await?;
            }
        }
        Ok(outcome)
    }
}
