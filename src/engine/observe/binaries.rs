//! Picks the builds of the programs that a plan pins.

use std::collections::BTreeMap;

use super::Observer;
use crate::drivers::artifacts::{self, Progress, Standard};
use crate::engine::Error;
use crate::model::plan::{ClusterWork, Inputs, Intent};
use crate::model::program::{Architecture, Product, Program, version_in};
use crate::model::spec::Versions;
use crate::planner::cluster::build;
use crate::planner::rollout::{self, skew};
use crate::planner::{self, Goal, Observed};

impl Observer<'_> {
    /// An `approved` plan keeps the builds that it has pinned, whatever else is at hand by now.
    pub(super) async fn choose_binaries(
        self,
        goal: Goal<'_>,
        approved: Option<&Inputs>,
        observed: &mut Observed,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        let planned = approved.and_then(Inputs::cluster_work);
        if let Some(build) = planned.and_then(ClusterWork::build) {
            observed.programs = build.programs.clone();
            observed.images = build.images.clone();
        } else if goal.intent.builds() {
            self.choose_for_build(goal, observed, progress).await?;
        }
        if let Some(rollout) = planned.and_then(ClusterWork::rollout) {
            observed.upgraded = rollout.programs.clone();
        } else if goal.intent == Intent::Apply {
            self.choose_upgrade(goal, observed, progress).await?;
        }
        if approved.is_none() {
            return self.choose_runtimes(goal, observed, progress).await;
        }
        observed.runtimes = planned.and_then(ClusterWork::runtimes).cloned().unwrap_or_default();
        Ok(())
    }

    /// Picks the builds that are not pinned yet. Nothing is fetched for a plan that is blocked anyway.
    async fn choose_for_build(
        self,
        goal: Goal<'_>,
        observed: &mut Observed,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        for architecture in [Architecture::Amd64, Architecture::Arm64] {
            let archives = self.engine.sources.images(architecture).await?.into_iter();
            let named =
                archives.map(|(sum, path)| (sum, path.file_name().unwrap_or_default().display().to_string()));
            let named: BTreeMap<_, _> = named.collect();
            observed.images.extend((!named.is_empty()).then_some((architecture, named)));
        }
        self.pin_missing(goal, observed, progress).await?;
        // Which tool restores is known only once etcd is chosen.
        if observed.backup.is_some() {
            self.pin_missing(goal, observed, progress).await?;
        }
        Ok(())
    }

    /// Picks the builds that an upgrade goes to, unless it is blocked or has to wait anyway.
    async fn choose_upgrade(
        self,
        goal: Goal<'_>,
        observed: &mut Observed,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        let draft = planner::plan(goal, observed);
        let upgrades = draft.content.inputs.rollout().is_some_and(|rollout| !rollout.upgrades.is_empty());
        let Some(founding) =
            observed.cluster_secrets.founding.as_ref().filter(|_| upgrades && !draft.is_blocked())
        else {
            return Ok(());
        };
        let [kubernetes, etcd] =
            Product::ALL.map(|product| skew::wanted(&goal.subject.spec, &founding.programs, product));
        let mut versions = Versions { kubernetes, etcd, ..goal.subject.spec.versions.unwrap_or_default() };
        let standard = Standard::for_real_hosts(versions.allow_old_etcd);
        let standard = if founding.layout.is_some() { standard } else { Standard::ANY };
        for (architecture, programs) in rollout::outdated(&goal.subject.spec, &founding.programs) {
            let chosen = self
                .engine
                .sources
                .choose_for(architecture, &programs, &mut versions, standard, progress)
                .await?;
            observed.upgraded.insert(architecture, artifacts::pins(&chosen));
        }
        Ok(())
    }

    /// Picks upstream's container runtime for the hosts that need it, which is known only once Kubernetes is chosen.
    async fn choose_runtimes(
        self,
        goal: Goal<'_>,
        observed: &mut Observed,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        let draft = planner::plan(goal, observed);
        let (Some(work), false) = (draft.cluster_work(), draft.is_blocked()) else { return Ok(()) };
        let kubernetes = work.binaries().and_then(|builds| version_in(builds, Program::Kubelet));
        let Some((runtimes, kubernetes)) = work.runtimes().zip(kubernetes) else { return Ok(()) };
        for architecture in runtimes.keys() {
            let found = self.engine.sources.runtime(*architecture, kubernetes, None, progress).await?;
            observed
                .runtimes
                .insert(*architecture, found.into_iter().map(|(part, (pin, _))| (part, pin)).collect());
        }
        Ok(())
    }

    async fn pin_missing(
        self,
        goal: Goal<'_>,
        observed: &mut Observed,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        let draft = planner::plan(goal, observed);
        let Some(build) = draft.cluster_work().and_then(ClusterWork::build) else { return Ok(()) };
        let mut versions = goal.subject.spec.versions.unwrap_or_default();
        versions.etcd = version_in(&build.programs, Program::Etcd).or(versions.etcd);
        versions.kubernetes = version_in(&build.programs, Program::KubeApiserver).or(versions.kubernetes);
        if let Some(backup) = &observed.backup {
            versions.etcd = versions.etcd.or(Some(backup.etcd_version));
            versions.kubernetes =
                versions.kubernetes.or(version_in(&backup.programs, Program::KubeApiserver));
        }
        let standard = Standard::for_real_hosts(versions.allow_old_etcd);
        let standard = if build.layout.is_some() && !build.founded { standard } else { Standard::ANY };
        for (architecture, programs) in build::uploads(build, draft.placements()) {
            let is_pinned = |program: &Program| {
                build.programs.get(&architecture).is_some_and(|pins| pins.contains_key(program))
            };
            let missing: Vec<Program> = programs.into_iter().filter(|program| !is_pinned(program)).collect();
            let chosen = self
                .engine
                .sources
                .choose_for(architecture, &missing, &mut versions, standard, progress)
                .await?;
            observed.programs.entry(architecture).or_default().extend(artifacts::pins(&chosen));
        }
        Ok(())
    }
}
