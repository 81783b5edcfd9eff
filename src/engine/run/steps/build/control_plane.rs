//! Steps on one control-plane host.

use super::BuildSteps;
use super::probe::Probe;
use crate::drivers::machine::{Change, Diagnoses, HostFile};
use crate::drivers::pki::{Holder, LEAF_LIFE};
use crate::drivers::wait;
use crate::engine::observe::contact::authentication_source;
use crate::engine::run::{Notes, Outcome, diagnose, unplanned};
use crate::engine::{Error, Result};
use crate::hostconf::authentication::Authentication;
use crate::hostconf::services::{ControlPlane, api_names, api_server_files, skip_initial_check};
use crate::model::etcd::founding::{ClusterSecrets, Founding, FoundingMember, Marker};
use crate::model::host::machine::{ETCD_MARKER, Facts, Service, Volume};
use crate::model::ids::HostId;
use crate::model::plan::Blocker;
use crate::model::program::Program;
use crate::planner::cluster::founding::host_blockers;

pub fn member<'a>(founding: &'a Founding, host: &HostId) -> Result<&'a FoundingMember> {
    founding.member(host).ok_or_else(|| Error::Stale(format!("{} is not a member", host.name)))
}

impl BuildSteps {
    /// The planner's blockers for work on this host. It fails unless the cluster still has the host.
    pub async fn blockers(&self, host: &HostId, facts: &Facts) -> Result<Vec<Blocker>> {
        let (uid, _) = tokio::try_join!(self.cluster.uid(), self.cluster.claimed_host(host))?;
        let identity = self.cluster.identity_if_recorded().await?;
        let secrets =
            ClusterSecrets { identity, founding: self.cluster.founding().await?, ..Default::default() };
        Ok(host_blockers(self.place(host)?, facts, Some(&uid), &secrets, self.work.restore().is_some()))
    }

    pub async fn refuse_if_blocked(&self, host: &HostId, facts: &Facts) -> Result<()> {
        self.blockers(host, facts).await?.into_iter().next().map_or(Ok(()), |blocker| Err(blocker.into()))
    }

    pub async fn checked_facts(&self, host: &HostId) -> Result<Facts> {
        let facts = self.hosts.facts(host).await?;
        self.refuse_if_blocked(host, &facts).await.map(|()| facts)
    }

    pub async fn reset_for_reuse(&self, host: &HostId) -> Result<Outcome> {
        let former = self.host_work(host)?.clears.clone().ok_or_else(|| unplanned(host))?;
        let (_, founding) = tokio::try_join!(self.cluster.claimed_host(host), self.cluster.founding())?;
        if founding.is_some_and(|founding| founding.member(host).is_some()) {
            return Err(Error::Stale(format!("{} is an etcd member", host.name)));
        }
        self.hosts.change(host, Change::Reset { owner: former.clone(), stays: true }).await?;
        if self.host_work(host)?.reach.is_some() && former != self.cluster.uid().await? {
            self.hosts.change(host, Change::Disown(former)).await?;
        }
        Ok(Outcome::Done)
    }

    pub async fn write_certificates(&self, host: &HostId) -> Result<Outcome> {
        if self.hosts.facts(host).await?.is_configured() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let founding = self.founding().await?;
        let address = member(&founding, host)?.address;
        let api_names = &api_names(&founding.layout_or_default(address), self.setup());
        let holder = Holder { name: &host.name, address, api_names, life: LEAF_LIFE };
        let files = self.cluster.keys().await?.host_files(&holder)?;
        self.hosts.change(host, Change::PutFiles(files)).await
    }

    pub async fn mark_volume(&self, host: &HostId) -> Result<Outcome> {
        if self.checked_facts(host).await?.volume != Volume::Empty {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.write_marker(host, &self.founding().await?.marker(host, None)).await
    }

    pub async fn write_marker(&self, host: &HostId, marker: &Marker) -> Result<Outcome> {
        let file = HostFile::new(ETCD_MARKER, serde_json::json!(marker).to_string());
        self.hosts.change(host, Change::PutFiles(vec![file])).await
    }

    async fn service(
        &self,
        host: &HostId,
        founding: &Founding,
        program: Program,
        facts: &Facts,
    ) -> Result<Service> {
        let (machine, has_ids) =
            (self.hosts.machine(host).await?, self.cluster.identity_if_recorded().await?.is_some());
        let setup = self.proven_spec().await?.setup;
        // A learner's first start is the one time that a member of a running cluster may be empty.
        let sealed =
            (has_ids || founding.restored) && !(member(founding, host)?.joining && facts.lacks_data());
        let control_plane = ControlPlane {
            root: machine.root(),
            founding,
            member: member(founding, host)?,
            architecture: self.host_work(host)?.architecture,
            setup: &setup,
            sealed,
        };
        let pinned = control_plane.service(program);
        let mut pinned =
            pinned.ok_or_else(|| Error::Refused(format!("the founding decision pins no {program}")))?;
        if program == Program::Etcd && founding.restored && !has_ids {
            skip_initial_check(&mut pinned);
        }
        // An upgrade that was cut short has left it ahead of its pin, and its data may be too.
        Ok(facts.definition(program).filter(|own| own.version > pinned.version).cloned().unwrap_or(pinned))
    }

    /// With the files that it reads, which a host that has not been updated yet may lack.
    async fn ensure(&self, host: &HostId, mut service: Service) -> Result<Outcome> {
        if service.program == Program::KubeApiserver {
            let (setup, mut authentication) = (self.proven_spec().await?.setup, None);
            if self.build.layout.is_some() {
                let source = authentication_source(self.hosts.machine(host).await?.as_ref(), &setup).await?;
                let failed =
                    |why| Error::Failed(format!("the API server on {} cannot start: {why}", host.name));
                let made = Authentication::of(&setup, service.version, source.as_deref()).map_err(failed)?;
                authentication.insert(made).apply_to(&mut service);
            }
            let files = api_server_files(&setup, authentication).into_iter();
            let files = Vec::from_iter(files.map(|(path, text)| HostFile::new(path, text)));
            if !files.is_empty() {
                self.hosts.change(host, Change::PutFiles(files)).await?;
            }
        }
        self.hosts.change(host, Change::EnsureService(service)).await
    }

    /// Starts a service if it is not running, and waits until it answers.
    pub async fn start(&self, host: &HostId, program: Program, notes: &Notes) -> Result<Outcome> {
        let (machine, founding, keys) =
            (self.hosts.machine(host).await?, self.founding().await?, self.cluster.keys().await?);
        let facts = self.checked_facts(host).await?;
        let service = self.service(host, &founding, program, &facts).await?;
        let probe = Probe::new(machine.route(), &keys, member(&founding, host)?, program).await?;
        let (outcome, exits) = match facts.services.get(&program).filter(|state| state.running) {
            // One that keeps exiting on a wrong flag gets the corrected one at its next try.
            Some(state) if state.definition != service && probe.check().await.is_err() => {
                (self.ensure(host, service).await?, state.exits)
            }
            Some(state) => (Outcome::Skipped("already running"), state.exits),
            None => (self.ensure(host, service).await?, 0),
        };

        let (awaited, diagnoses) = (probe.awaited(), Diagnoses::new(machine.as_ref(), program, exits));
        let answers = || async { diagnose(&diagnoses, probe.check().await).await };
        let say = |why: &str| notes.say(format!("waiting for {awaited}: {why}"));
        let what = format!("{awaited} from {program} on {}", host.name);
        wait::until(&what, self.ctx.engine.timeout, say, answers).await?;
        Ok(outcome)
    }

    /// Gives the volume its member id, and the service a definition that can never found a cluster.
    pub async fn seal(&self, host: &HostId) -> Result<Outcome> {
        let facts = self.checked_facts(host).await?;
        if facts.is_sealed() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let founding = self.founding().await?;
        self.write_marker(host, &founding.marker(host, Some(&self.cluster.identity().await?))).await?;
        let service = self.service(host, &founding, Program::Etcd, &facts).await?;
        self.hosts.change(host, Change::EnsureService(service)).await
    }

    pub async fn grant_admin(&self, notes: &Notes) -> Result<Outcome> {
        Ok(Outcome::of(self.cluster.api_server(notes).await?.grant_admin().await?))
    }
}
