//! The hosts that a run works on: how each is reached, and the files that are uploaded to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::OnceCell;

use super::cluster::ClusterHandle;
use super::context::unplanned;
use super::executor::{Notes, Outcome};
use crate::drivers::artifacts::{Artifacts, describe_progress};
use crate::drivers::machine::{Change, Machine};
use crate::engine::Error;
use crate::model::host::machine::{Facts, program_path};
use crate::model::host::ssh::Reach;
use crate::model::ids::{Digest, HostId, Uid};
use crate::model::plan::ClusterWork;
use crate::model::plan::rollout::{HostTarget, Rollout};
use crate::model::program::{Architecture, Builds, Images, Pin, Program, version_in};
use crate::model::runtime::{RuntimePart, Runtimes};
use crate::planner::cluster::build;

pub struct PlanHosts {
    cluster: ClusterHandle,
    routes: BTreeMap<HostId, Route>,
    uploads: Uploads,
    artifacts: OnceCell<PlanArtifacts>,
}

struct Route {
    uid: Uid,
    address: IpAddr,
    /// The login and the host key that were approved, if the plan has any.
    reach: Option<Reach>,
}

/// What the plan pins, and which of the binaries some host lacks.
#[derive(Default)]
struct Uploads {
    binaries: Builds,
    needed: BTreeMap<Architecture, BTreeSet<Program>>,
    runtimes: Runtimes,
    images: Images,
}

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

impl PlanHosts {
    pub fn of_rollout(cluster: ClusterHandle, rollout: &Rollout) -> Self {
        let route = |target: &HostTarget| Route {
            uid: target.host_uid.clone(),
            address: target.address,
            reach: None,
        };
        Self {
            cluster,
            routes: rollout.hosts.iter().map(|(host, work)| (host.clone(), route(&work.target))).collect(),
            uploads: Uploads {
                binaries: rollout.programs.clone(),
                needed: rollout.uploads(),
                runtimes: rollout.runtimes.clone(),
                images: Images::new(),
            },
            artifacts: OnceCell::new(),
        }
    }

    pub fn of_cluster(cluster: ClusterHandle, work: &ClusterWork) -> Self {
        let mut hosts = match work.rollout() {
            Some(rollout) => Self::of_rollout(cluster, rollout),
            None => Self {
                cluster,
                routes: BTreeMap::new(),
                uploads: Uploads::default(),
                artifacts: OnceCell::new(),
            },
        };
        for (host, teardown) in work.teardown() {
            if let Some(address) = teardown.address {
                let route = Route { uid: teardown.host_uid.clone(), address, reach: teardown.reach.clone() };
                hosts.routes.insert(host.clone(), route);
            }
        }
        for place in &work.placements {
            let Some(address) = place.address else { continue };
            let built = work.build().and_then(|build| build.hosts.get(&place.host));
            let route = Route {
                uid: place.host_uid.clone(),
                address,
                reach: built.and_then(|built| built.reach.clone()),
            };
            if built.is_some() || !hosts.routes.contains_key(&place.host) {
                hosts.routes.insert(place.host.clone(), route);
            }
        }
        if let Some(build) = work.build() {
            hosts.uploads = Uploads {
                binaries: build.programs.clone(),
                needed: build::uploads(build, &work.placements),
                runtimes: build.runtimes.clone(),
                images: build.images.clone(),
            };
        }
        hosts
    }

    fn route(&self, host: &HostId) -> Result<&Route, Error> {
        self.routes.get(host).ok_or_else(|| unplanned(host))
    }

    pub fn address(&self, host: &HostId) -> Result<IpAddr, Error> {
        Ok(self.route(host)?.address)
    }

    /// With the host key that was approved, or else the one that is pinned.
    pub async fn machine(&self, host: &HostId) -> Result<Arc<dyn Machine>, Error> {
        let (engine, route) = (&self.cluster.ctx.engine, self.route(host)?);
        match route.reach.as_ref().filter(|reach| reach.host_key.is_some() && !reach.address.is_loopback()) {
            Some(reach) => Ok(engine.connector.over_ssh(host, reach)),
            None => engine.machine(host, &route.uid, route.address).await,
        }
    }

    /// Shuts every earlier engine out of these hosts.
    pub async fn raise_fences(&self, hosts: BTreeSet<&HostId>) -> Result<(), Error> {
        let raise = async |host: &HostId| {
            // A host that is not yet claimed may go to another cluster, and one that is not pinned has no work on it.
            self.cluster.claimed_host(host).await.ok()?;
            let route = self.route(host).ok()?;
            let machine = self.cluster.ctx.engine.machine(host, &route.uid, route.address).await.ok()?;
            machine.change(&self.cluster.host_fence().await.ok()?, Change::RaiseFence).await.err()
        };
        // Any other fault of a host is for that host's own steps to report.
        let refusals = join_all(hosts.into_iter().map(raise).collect::<Vec<_>>()).await.into_iter().flatten();
        refusals.map(Error::from).find(Error::is_fenced).map_or(Ok(()), Err)
    }

    pub async fn change(&self, host: &HostId, change: Change) -> Result<Outcome, Error> {
        self.machine(host).await?.change(&self.cluster.host_fence().await?, change).await?;
        Ok(Outcome::Done)
    }

    pub async fn artifacts(&self, notes: &Notes) -> Result<&PlanArtifacts, Error> {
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
            let (sources, mut artifacts) = (&self.cluster.ctx.engine.sources, PlanArtifacts::default());
            let Uploads { binaries: builds, needed: uploads, runtimes, images } = &self.uploads;
            for (&architecture, needed) in uploads {
                let mut pins = builds.get(&architecture).cloned().unwrap_or_default();
                pins.retain(|program, _| needed.contains(program));
                artifacts
                    .programs
                    .insert(architecture, sources.pinned_for(architecture, &pins, &progress).await?);
            }
            for (architecture, pins) in runtimes {
                let Some(kubernetes) = version_in(builds, Program::Kubelet) else { continue };
                let found = sources.runtime(*architecture, kubernetes, Some(pins), &progress).await?;
                artifacts.runtimes.insert(*architecture, found);
            }
            for (architecture, archives) in images {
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

    pub async fn upload(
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
