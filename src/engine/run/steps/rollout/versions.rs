//! Stages the binaries of an upgrade, and keeps the record of which host runs what.

use std::collections::BTreeMap;

use super::RolloutSteps;
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, Machine};
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result, on_conflict, parallel};
use crate::interop::metal3::host::versions_patch;
use crate::model::etcd::founding::Founding;
use crate::model::host::machine::{PROGRAM_DIR, program_path};
use crate::model::ids::HostId;
use crate::model::plan::rollout::{Cause, HostRollout};
use crate::model::program::{PinnedBinaries, Program, Version, versions};
use crate::planner::cluster::preflight;

const PARALLEL_PATCHES: usize = 16;

impl RolloutSteps {
    pub async fn stage(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (work, rollout) = (self.host_rollout(host)?, &self.rollout);
        let (founded, machine) = self.reach(host).await?;
        let facts = machine.facts().await?;
        // Binaries of earlier versions are deleted to make room, unless a rollback may need them.
        let pinned = [&founded.founding.programs, &rollout.programs]
            .into_iter()
            .flat_map(PinnedBinaries::values)
            .flatten();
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

    pub(super) async fn note_versions(&self, host: &HostId, machine: &dyn Machine) -> Result<()> {
        if self.rollout.upgrades.is_empty() {
            return Ok(());
        }
        self.annotate(host, &machine.facts().await?.versions()).await
    }

    async fn annotate(&self, id: &HostId, versions: &BTreeMap<Program, Version>) -> Result<()> {
        on_conflict(|| async {
            let (object, host) = self.cluster.claimed_host(id).await?;
            if host.versions != *versions {
                self.ctx.patch_host(&object, versions_patch(versions)).await?;
            }
            Ok(())
        })
        .await
    }

    /// The workers that are left out keep the versions that are pinned until now.
    async fn note_left_out(&self, pinned: &PinnedBinaries) -> Result<()> {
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

    /// From here on, a host that is built or repaired gets the plan's binaries of these programs.
    pub(super) async fn pin(&self, founding: &Founding, programs: &[Program]) -> Result<()> {
        let wanted = &self.rollout.programs;
        let moved = |builds: &PinnedBinaries| {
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

    pub async fn record_rollout(&self, notes: &Notes) -> Result<Outcome> {
        let founded = self.cluster.founded_as_planned().await?;
        let cluster = self.cluster.read().await?;
        if self.renewal.is_none() {
            // Whatever a crash came between, the status then has the decision's pins.
            self.cluster.amend(|record| record.founding.programs = self.rollout.programs.clone()).await?;
            let mut noted = self.ctx.engine.labelled_hosts(&cluster.id).await?;
            noted.retain(|id, host| {
                cluster.holds(host) && !host.versions.is_empty() && !self.left_out.contains(id)
            });
            let cleared =
                noted.into_keys().map(|id| async move { self.annotate(&id, &BTreeMap::new()).await });
            parallel::try_all(PARALLEL_PATCHES, cleared).await?;
            let recorded = self.cluster.change_status(|status| {
                status.rolling = !self.left_out.is_empty();
                status.proven_flags.clear();
                status.proven_settings.clear();
            });
            recorded.await?;
        }
        self.cluster.approve_waiting_kubelets(notes).await;
        let reissues = |work: &HostRollout| work.causes.values().flatten().any(Cause::reissues);
        let (reissues, controller) =
            (self.rollout.hosts.values().any(reissues), self.ctx.engine.controller());
        if reissues && let Err(error) = controller.publish_expiry(&cluster, &founded).await {
            return Ok(Outcome::Warned(format!("the certificates were not read again: {error}")));
        }
        if self.renewal.is_some() {
            // A renewal goes on past hosts that were already unhealthy, and that may have been all of them.
            self.cluster.api_server(notes).await?;
        }
        Ok(Outcome::Done)
    }
}
