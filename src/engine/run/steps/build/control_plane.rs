//! Steps on one control-plane host.

use super::BuildSteps;
use crate::drivers::access::Access;
use crate::drivers::etcd::Prober;
use crate::drivers::machine::{Change, Diagnoses, HostFile};
use crate::drivers::pki::{Holder, Keys, LEAF_LIFE};
use crate::drivers::route::Route;
use crate::drivers::wait;
use crate::drivers::workload::ClusterClient;
use crate::engine::Error;
use crate::engine::observe::contact::authentication_source;
use crate::engine::run::context::unplanned;
use crate::engine::run::executor::{Notes, Outcome};
use crate::hostconf::authentication::Authentication;
use crate::hostconf::services::{ControlPlane, api_names, api_server_files, skip_initial_check};
use crate::model::etcd::MemberState;
use crate::model::etcd::founding::{ClusterSecrets, Founding, FoundingMember, Marker};
use crate::model::host::machine::{ETCD_MARKER, Facts, Service, Volume};
use crate::model::ids::HostId;
use crate::model::plan::Blocker;
use crate::model::program::Program;
use crate::planner::cluster::founding::host_blockers;

pub fn member<'a>(founding: &'a Founding, host: &HostId) -> Result<&'a FoundingMember, Error> {
    founding.member(host).ok_or_else(|| Error::Stale(format!("{} is not a member", host.name)))
}

/// Asks one service whether it is up.
pub enum Probe {
    Etcd(Prober),
    Kubernetes(Box<ClusterClient>),
}

impl Probe {
    pub async fn new(
        route: Route,
        keys: &Keys,
        member: &FoundingMember,
        program: Program,
    ) -> Result<Self, Error> {
        Ok(match program {
            Program::Etcd => Self::Etcd(Prober::new(keys, &[(member.clone(), route)])?),
            _ => Self::Kubernetes(Box::new(
                ClusterClient::through(&route, keys, member.address, program, Access::ReadOnly).await?,
            )),
        })
    }

    fn awaited(&self) -> &'static str {
        match self {
            Self::Etcd(_) => "an answer",
            Self::Kubernetes(component) => component.health_path(),
        }
    }

    pub async fn check(&self) -> Result<(), String> {
        match self {
            Self::Etcd(prober) => {
                let members = prober.probe(None).await.members;
                members
                    .iter()
                    .find(|member| member.state() == MemberState::Unreachable)
                    .map_or(Ok(()), |member| Err(member.trouble()))
            }
            Self::Kubernetes(component) => component.check().await,
        }
    }
}

impl BuildSteps {
    /// What the planner's own rules have against work on a host, which must still be this cluster's.
    pub async fn objections(&self, host: &HostId, facts: &Facts) -> Result<Vec<Blocker>, Error> {
        let (uid, _) = tokio::try_join!(self.cluster.uid(), self.cluster.claimed_host(host))?;
        let (identity, founding) =
            (self.cluster.identity_if_recorded().await?, self.ctx.api().founding(&self.cluster.id).await?);
        Ok(host_blockers(
            self.place(host)?,
            facts,
            Some(&uid),
            &ClusterSecrets { identity, founding, ..ClusterSecrets::default() },
            self.work.restore().is_some(),
        ))
    }

    pub async fn refuse_if_objected(&self, host: &HostId, facts: &Facts) -> Result<(), Error> {
        self.objections(host, facts)
            .await?
            .first()
            .map_or(Ok(()), |blocker| Err(Error::Refused(blocker.to_string())))
    }

    pub async fn checked_facts(&self, host: &HostId) -> Result<Facts, Error> {
        let facts = self.hosts.machine(host).await?.facts().await?;
        self.refuse_if_objected(host, &facts).await.map(|()| facts)
    }

    pub async fn reset_for_reuse(&self, host: &HostId) -> Result<Outcome, Error> {
        let former = self.host_work(host)?.clears.clone().ok_or_else(|| unplanned(host))?;
        let (_, founding) = tokio::try_join!(self.cluster.claimed_host(host), async {
            Ok(self.ctx.api().founding(&self.cluster.id).await?)
        })?;
        if founding.is_some_and(|founding| founding.member(host).is_some()) {
            return Err(Error::Stale(format!("{} is an etcd member", host.name)));
        }
        self.hosts.change(host, Change::Reset { owner: former.clone(), stays: true }).await?;
        if self.host_work(host)?.reach.is_some() && former != self.cluster.uid().await? {
            self.hosts.change(host, Change::Disown(former)).await?;
        }
        Ok(Outcome::Done)
    }

    pub async fn write_certificates(&self, host: &HostId) -> Result<Outcome, Error> {
        if self.hosts.machine(host).await?.facts().await?.is_configured() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let founding = self.founding().await?;
        let address = member(&founding, host)?.address;
        let api_names = &api_names(&founding.layout_or_default(address), self.setup());
        let files = self.cluster.keys().await?.host_files(&Holder {
            name: &host.name,
            address,
            api_names,
            life: LEAF_LIFE,
        })?;
        self.hosts.change(host, Change::PutFiles(files)).await
    }

    pub async fn mark_volume(&self, host: &HostId) -> Result<Outcome, Error> {
        if self.checked_facts(host).await?.volume != Volume::Empty {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.write_marker(host, &self.founding().await?.marker(host, None)).await
    }

    pub async fn write_marker(&self, host: &HostId, marker: &Marker) -> Result<Outcome, Error> {
        self.hosts
            .change(
                host,
                Change::PutFiles(vec![HostFile::new(ETCD_MARKER, serde_json::json!(marker).to_string())]),
            )
            .await
    }

    async fn service(
        &self,
        host: &HostId,
        founding: &Founding,
        program: Program,
        facts: &Facts,
    ) -> Result<Service, Error> {
        let (machine, has_ids) =
            (self.hosts.machine(host).await?, self.cluster.identity_if_recorded().await?.is_some());
        let setup = self.proven_setup().await?;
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

    /// With the files that it reads, which a host that has not been rolled yet may lack.
    async fn ensure(
        &self,
        host: &HostId,
        founding: &Founding,
        mut service: Service,
    ) -> Result<Outcome, Error> {
        if service.program == Program::KubeApiserver && founding.layout.is_some() {
            let setup = self.proven_setup().await?;
            let source = authentication_source(self.hosts.machine(host).await?.as_ref(), &setup).await?;
            let authentication =
                Authentication::of(&setup, service.version, source.as_deref()).map_err(|why| {
                    Error::Failed(format!("the API server on {} cannot start: {why}", host.name))
                })?;
            authentication.apply_to(&mut service);
            let files =
                api_server_files(authentication).into_iter().map(|(path, text)| HostFile::new(path, text));
            self.hosts.change(host, Change::PutFiles(files.collect())).await?;
        }
        self.hosts.change(host, Change::EnsureService(service)).await
    }

    /// Starts a service if it is not running, and waits until it answers.
    pub async fn start(&self, host: &HostId, program: Program, notes: &Notes) -> Result<Outcome, Error> {
        let (machine, founding, keys) =
            (self.hosts.machine(host).await?, self.founding().await?, self.cluster.keys().await?);
        let facts = self.checked_facts(host).await?;
        let service = self.service(host, &founding, program, &facts).await?;
        let probe = Probe::new(machine.route(), &keys, member(&founding, host)?, program).await?;
        let (outcome, exits) = match facts.services.get(&program).filter(|state| state.running) {
            // One that keeps exiting on a wrong flag takes up the corrected one at its next try.
            Some(state) if state.definition != service && probe.check().await.is_err() => {
                (self.ensure(host, &founding, service).await?, state.exits)
            }
            Some(state) => (Outcome::Skipped("already running"), state.exits),
            None => (self.ensure(host, &founding, service).await?, 0),
        };

        let (awaited, diagnoses) = (probe.awaited(), Diagnoses::new(machine.as_ref(), program, exits));
        let answers = || async {
            match probe.check().await {
                Err(symptom) => Err(diagnoses.of(symptom).await),
                Ok(()) => Ok(()),
            }
        };
        let what = format!("{awaited} from {program} on {}", host.name);
        wait::until(
            &what,
            self.ctx.engine.timeout,
            |why| notes.say(format!("waiting for {awaited}: {why}")),
            answers,
        )
        .await?;
        Ok(outcome)
    }

    /// Gives the volume its member id, and the service a definition that can never found a cluster.
    pub async fn seal(&self, host: &HostId) -> Result<Outcome, Error> {
        let facts = self.checked_facts(host).await?;
        if facts.is_sealed() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let founding = self.founding().await?;
        self.write_marker(host, &founding.marker(host, Some(&self.cluster.identity().await?))).await?;
        self.hosts
            .change(host, Change::EnsureService(self.service(host, &founding, Program::Etcd, &facts).await?))
            .await
    }

    pub async fn grant_admin(&self, notes: &Notes) -> Result<Outcome, Error> {
        Ok(Outcome::of(self.cluster.api_server(notes).await?.grant_admin().await?))
    }
}
