//! Picks the binaries that a plan pins.

use crate::drivers::artifacts::{self, Progress, Sources, Standard};
use crate::engine::Result;
use crate::model::plan::{ClusterWork, Inputs, Intent};
use crate::model::program::{Architecture, Product, Program, version_in};
use crate::model::spec::Versions;
use crate::planner::cluster::build;
use crate::planner::rollout::{self, skew};
use crate::planner::{self, Goal, Observed};

#[derive(Clone, Copy)]
pub struct Binaries<'a> {
    pub sources: &'a Sources,
    pub goal: Goal<'a>,
    pub progress: Progress<'a>,
}

impl Binaries<'_> {
    /// An `approved` plan keeps the binaries that it has pinned, whatever is available by now.
    pub async fn choose(self, approved: Option<&Inputs>, observed: &mut Observed) -> Result<()> {
        let planned = approved.and_then(Inputs::cluster_work);
        if let Some(build) = planned.and_then(ClusterWork::build) {
            observed.programs = build.programs.clone();
            observed.images = build.images.clone();
        } else if self.goal.intent.builds() {
            self.choose_for_build(observed).await?;
        }
        if let Some(rollout) = planned.and_then(ClusterWork::rollout) {
            observed.upgraded = rollout.programs.clone();
        } else if self.goal.intent == Intent::Apply {
            self.choose_upgrade(observed).await?;
        }
        if approved.is_none() {
            return self.choose_runtimes(observed).await;
        }
        observed.runtimes = planned.and_then(ClusterWork::runtimes).cloned().unwrap_or_default();
        Ok(())
    }

    /// Picks the binaries that are not pinned yet. Nothing is fetched for a plan that is blocked anyway.
    async fn choose_for_build(self, observed: &mut Observed) -> Result<()> {
        for architecture in [Architecture::Amd64, Architecture::Arm64] {
            let archives = self.sources.images(architecture).await?.into_iter();
            for (sum, path) in archives {
                let name = path.file_name().unwrap_or_default().display().to_string();
                observed.images.entry(architecture).or_default().insert(sum, name);
            }
        }
        self.pin_missing(observed).await?;
        // Which tool restores is known only once etcd is chosen.
        if observed.backup.is_some() {
            self.pin_missing(observed).await?;
        }
        Ok(())
    }

    /// Picks the binaries that an upgrade goes to, unless it is blocked or has to wait anyway.
    async fn choose_upgrade(self, observed: &mut Observed) -> Result<()> {
        let Self { sources, goal, progress } = self;
        let draft = planner::plan(goal, observed);
        let upgrades = draft.content.inputs.rollout().is_some_and(|rollout| !rollout.upgrades.is_empty());
        let founding = observed.cluster_secrets.founding.as_ref();
        let Some(founding) = founding.filter(|_| upgrades && !draft.is_blocked()) else { return Ok(()) };
        let [kubernetes, etcd] =
            Product::ALL.map(|product| skew::wanted(&goal.subject.spec, &founding.programs, product));
        let mut versions = Versions { kubernetes, etcd, ..goal.subject.spec.versions.unwrap_or_default() };
        let standard = Standard::for_real_hosts(versions.allow_old_etcd);
        let standard = if founding.layout.is_some() { standard } else { Standard::ANY };
        for (architecture, programs) in rollout::outdated(&goal.subject.spec, &founding.programs) {
            let chosen =
                sources.choose_for(architecture, &programs, &mut versions, standard, progress).await?;
            observed.upgraded.insert(architecture, artifacts::pins(&chosen));
        }
        Ok(())
    }

    /// Picks upstream's container runtime for the hosts that need it, which is known only once Kubernetes is chosen.
    async fn choose_runtimes(self, observed: &mut Observed) -> Result<()> {
        let Self { sources, goal, progress } = self;
        let draft = planner::plan(goal, observed);
        let (Some(work), false) = (draft.cluster_work(), draft.is_blocked()) else { return Ok(()) };
        let kubernetes = work.binaries().and_then(|builds| version_in(builds, Program::Kubelet));
        let Some((runtimes, kubernetes)) = work.runtimes().zip(kubernetes) else { return Ok(()) };
        for architecture in runtimes.keys() {
            let found = sources.runtime(*architecture, kubernetes, None, progress).await?;
            let pins = found.into_iter().map(|(part, (pin, _))| (part, pin));
            observed.runtimes.insert(*architecture, pins.collect());
        }
        Ok(())
    }

    async fn pin_missing(self, observed: &mut Observed) -> Result<()> {
        let Self { sources, goal, progress } = self;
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
            let chosen =
                sources.choose_for(architecture, &missing, &mut versions, standard, progress).await?;
            observed.programs.entry(architecture).or_default().extend(artifacts::pins(&chosen));
        }
        Ok(())
    }
}
