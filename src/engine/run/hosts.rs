//! The hosts that a run works on: how each is reached, and the files that are uploaded to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures::future::join_all;
use tokio::sync::OnceCell;

use super::{ClusterHandle, Notes, Outcome, unplanned};
use crate::drivers::access::Access;
use crate::drivers::artifacts::{Artifacts, describe_progress};
use crate::drivers::machine::{Change, Machine};
use crate::engine::{Error, Result, lock};
use crate::model::host::machine::{Facts, program_path};
use crate::model::host::ssh::Reach;
use crate::model::ids::{Digest, HostId, Uid};
use crate::model::plan::ClusterWork;
use crate::model::plan::rollout::{HostRollout, Rollout};
use crate::model::program::{Architecture, Images, Pin, PinnedBinaries, Program, version_in};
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
    binaries: PinnedBinaries,
    needed: BTreeMap<Architecture, BTreeSet<Program>>,
    runtimes: Runtimes,
    images: Images,
}

/// The files on this machine that a plan pins.
#[derive(Default)]
pub struct PlanArtifacts {
    programs: BTreeMap<Architecture, Artifacts>,
    pub images: BTreeMap<Digest, PathBuf>,
    pub runtimes: BTreeMap<Architecture, BTreeMap<RuntimePart, (Pin, PathBuf)>>,
}

impl PlanHosts {
    pub fn of_rollout(cluster: ClusterHandle, rollout: Option<&Rollout>) -> Self {
        let (mut routes, mut uploads) = (BTreeMap::new(), Uploads::default());
        if let Some(rollout) = rollout {
            for (host, HostRollout { target, .. }) in &rollout.hosts {
                let route = Route { uid: target.host_uid.clone(), address: target.address, reach: None };
                routes.insert(host.clone(), route);
            }
            uploads.binaries = rollout.programs.clone();
            uploads.needed = rollout.uploads();
            uploads.runtimes = rollout.runtimes.clone();
        }
        Self { cluster, routes, uploads, artifacts: OnceCell::new() }
    }

    /// A host that is built is reached as it is placed. One that is only taken down is reached as it was pinned.
    pub fn of_cluster(cluster: ClusterHandle, work: &ClusterWork) -> Self {
        let mut hosts = Self::of_rollout(cluster, work.rollout());
        for (host, teardown) in work.teardown() {
            if let Some(address) = teardown.address {
                let route = Route { uid: teardown.host_uid.clone(), address, reach: teardown.reach.clone() };
                hosts.routes.insert(host.clone(), route);
            }
        }
        for place in &work.placements {
            let Some(address) = place.address else { continue };
            let built = work.build().and_then(|build| build.hosts.get(&place.host));
            if built.is_some() || !hosts.routes.contains_key(&place.host) {
                let reach = built.and_then(|built| built.reach.clone());
                let route = Route { uid: place.host_uid.clone(), address, reach };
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

    fn route(&self, host: &HostId) -> Result<&Route> {
        self.routes.get(host).ok_or_else(|| unplanned(host))
    }

    pub fn address(&self, host: &HostId) -> Result<IpAddr> {
        Ok(self.route(host)?.address)
    }

    /// With the host key that was approved, or else the one that is pinned.
    pub async fn machine(&self, host: &HostId) -> Result<Arc<dyn Machine>> {
        let (engine, route) = (&self.cluster.ctx.engine, self.route(host)?);
        match route.reach.as_ref().filter(|reach| reach.host_key.is_some() && !reach.address.is_loopback()) {
            Some(reach) => Ok(engine.connector.over_ssh(host, reach)),
            None => engine.machine(host, &route.uid, route.address).await,
        }
    }

    pub async fn facts(&self, host: &HostId) -> Result<Facts> {
        Ok(self.machine(host).await?.facts().await?)
    }

    pub async fn survey(&self, host: &HostId) -> Result<Facts> {
        Ok(self.machine(host).await?.survey(Access::ReadOnly).await?)
    }

    /// Shuts every earlier engine out of these hosts.
    pub async fn raise_fences(&self, hosts: BTreeSet<&HostId>) -> Result<()> {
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

    pub async fn change(&self, host: &HostId, change: Change) -> Result<Outcome> {
        self.machine(host).await?.change(&self.cluster.host_fence().await?, change).await?;
        Ok(Outcome::Done)
    }

    pub async fn artifacts(&self, notes: &Notes) -> Result<&PlanArtifacts> {
        let said = Mutex::new(String::new());
        let progress = |what: &str, bytes| {
            let note = describe_progress(what, bytes);
            let mut said = lock(&said);
            if *said != note {
                notes.say(&note);
                *said = note;
            }
        };
        let find = async || {
            let (sources, mut artifacts) = (&self.cluster.ctx.engine.sources, PlanArtifacts::default());
            let Uploads { binaries, needed, runtimes, images } = &self.uploads;
            for (&architecture, needed) in needed {
                let mut pins = binaries.get(&architecture).cloned().unwrap_or_default();
                pins.retain(|program, _| needed.contains(program));
                let found = sources.pinned_for(architecture, &pins, &progress).await?;
                artifacts.programs.insert(architecture, found);
            }
            for (architecture, pins) in runtimes {
                let Some(kubernetes) = version_in(binaries, Program::Kubelet) else { continue };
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
    ) -> Result<Outcome> {
        let mut outcome = Outcome::ALREADY_DONE;
        let artifacts = self.artifacts(notes).await?.programs.get(&architecture);
        for (program, artifact) in artifacts.into_iter().flatten() {
            if needed.contains(program) && !facts.files.contains(&program_path(*program, &artifact.pin)) {
                outcome = self.change(host, Change::Install(artifact.clone())).await?;
            }
        }
        Ok(outcome)
    }
}
