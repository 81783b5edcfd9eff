//! Stages the builds of an upgrade, and keeps the record of which host runs what.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};

use super::RolloutSteps;
use crate::drivers::access::Access;
use crate::drivers::kube::{Kind, Scope};
use crate::drivers::machine::{Change, Machine};
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::{Notes, Outcome};
use crate::interop::metal3::host::versions_patch;
use crate::model::etcd::founding::Founding;
use crate::model::host::CLUSTER_LABEL;
use crate::model::host::machine::{PROGRAM_DIR, program_path};
use crate::model::ids::HostId;
use crate::model::program::{Builds, Program, Version, versions};
use crate::planner::cluster::preflight;

const PARALLEL_PATCHES: usize = 16;

impl RolloutSteps {
    pub async fn stage(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (work, rollout) = (self.host_rollout(host)?, &self.rollout);
        let (founded, machine, _) = tokio::try_join!(
            self.cluster.founded_as_planned(),
            self.hosts.machine(host),
            self.cluster.claimed_host(host)
        )?;
        let facts = machine.facts().await?;
        // What the upgrade before this one left behind makes room, unless a way back may lead to it.
        let pinned =
            [&founded.founding.programs, &rollout.programs].into_iter().flat_map(Builds::values).flatten();
        let used =
            facts.services.values().filter_map(|state| state.definition.build_path().map(str::to_owned));
        let kept: Vec<String> =
            pinned.map(|(program, pin)| program_path(*program, pin)).chain(used).collect();
        let spent = facts.files.iter().filter(|path| path.starts_with(PROGRAM_DIR) && !kept.contains(path));
        let spent: Vec<String> = spent.cloned().collect();
        if !spent.is_empty() && !Program::SERVICES.into_iter().any(|program| facts.is_rolling(program)) {
            self.hosts.change(host, Change::RemoveBuilds(spent)).await?;
        }
        if rollout.lacks_builds(work, &facts)
            && let Some(fault) = preflight::cannot_stage(&host.name, &machine.survey(Access::ReadOnly).await?)
        {
            return Err(Error::Failed(fault.to_string()));
        }
        let needed = Vec::from_iter(work.stages.iter().copied());
        let outcome = self.hosts.upload(host, work.architecture, &needed, &facts, notes).await?;
        self.annotate(host, &facts.versions()).await.map(|()| outcome)
    }

    pub(super) async fn note_versions(&self, host: &HostId, machine: &dyn Machine) -> Result<(), Error> {
        if self.rollout.upgrades.is_empty() {
            return Ok(());
        }
        self.annotate(host, &machine.facts().await?.versions()).await
    }

    async fn annotate(&self, id: &HostId, versions: &BTreeMap<Program, Version>) -> Result<(), Error> {
        on_conflict(|| async {
            let (object, host) = self.cluster.claimed_host(id).await?;
            if host.versions != *versions {
                self.ctx.api().patch(Kind::HOST, &object, versions_patch(versions)).await?;
            }
            Ok(())
        })
        .await
    }

    /// The workers that are left out keep the versions that are pinned until now.
    async fn note_left_out(&self, pinned: &Builds) -> Result<(), Error> {
        let mut old = versions(pinned);
        old.retain(|program, _| Program::NODE.contains(program));
        for id in &self.left_out {
            match self.cluster.claimed_host(id).await {
                Ok((_, host)) if host.ssh_pin.is_some() && host.versions.is_empty() => {
                    self.annotate(id, &old).await?
                }
                Ok(_) | Err(Error::Stale(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// From here on, a host that is built or mended gets these programs in the plan's builds.
    pub(super) async fn pin(&self, founding: &Founding, programs: &[Program]) -> Result<(), Error> {
        let wanted = &self.rollout.programs;
        let moved = |builds: &Builds| {
            let mut builds = builds.clone();
            for (architecture, pins) in wanted {
                let own = pins.iter().filter(|(program, _)| programs.contains(program));
                builds.entry(*architecture).or_default().extend(own);
            }
            builds
        };
        if moved(&founding.programs) != founding.programs {
            self.note_left_out(&founding.programs).await?;
            self.cluster.amend(|record| record.founding.programs = moved(&record.founding.programs)).await?;
        }
        Ok(())
    }

    pub async fn record_rollout(&self, notes: &Notes) -> Result<Outcome, Error> {
        let (founded, cluster) =
            (self.cluster.founded_as_planned().await?, self.cluster.current().await?.cluster);
        if self.renewal.is_none() {
            // Whatever a crash came between, the status then has the decision's pins.
            self.cluster.amend(|record| record.founding.programs = self.rollout.programs.clone()).await?;
            let (scope, labels) = (
                Scope::Namespace(cluster.id.namespace.clone()),
                format!("{CLUSTER_LABEL}={}", cluster.id.name),
            );
            let mut noted = self.ctx.api().hosts_labelled(&scope, &labels).await?;
            noted.retain(|id, host| {
                cluster.holds(host) && !host.versions.is_empty() && !self.left_out.contains(id)
            });
            let cleared =
                noted.into_keys().map(|id| async move { self.annotate(&id, &BTreeMap::new()).await });
            stream::iter(cleared.collect::<Vec<_>>())
                .buffer_unordered(PARALLEL_PATCHES)
                .try_collect::<()>()
                .await?;
            self.cluster
                .change_status(|status| {
                    (status.rolling, status.proven_flags) = (!self.left_out.is_empty(), BTreeMap::new())
                })
                .await?;
        }
        self.cluster.approve_waiting_kubelets(notes).await;
        let reissues = self
            .rollout
            .hosts
            .values()
            .flat_map(|work| work.causes.values().flatten())
            .any(|cause| cause.reissues());
        if reissues && let Err(error) = self.ctx.engine.controller().publish_expiry(&cluster, &founded).await
        {
            return Ok(Outcome::Warned(format!("the certificates were not read again: {error}")));
        }
        if self.renewal.is_some() {
            // Its steps go on past a host that was not healthy before, which every one may have been.
            self.cluster.api_server(notes).await?;
        }
        Ok(Outcome::Done)
    }
}
