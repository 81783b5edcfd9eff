//! Settles which objects a release is to have: those that the plan showed, or those that its chart renders to now.

use serde_json::Value;

use super::pruning::more_data;
use super::uninstalling::changed_meanwhile;
use super::{Current, Task};
use crate::drivers::kube::{Kind, plainly};
use crate::engine::components::charts::{ChartTarget, Renderer};
use crate::engine::components::observing::{learn, read};
use crate::engine::run::Outcome;
use crate::engine::{Error, Result, lock};
use crate::manifests::release::is_hook;
use crate::manifests::{complete, diff};
use crate::model::components::owner::ComponentOwner;
use crate::model::components::part::{Bundle, Object};
use crate::model::components::release::{
    LiveRelease, ObjectSource, ReleaseAction, ReleaseId, ReleaseStatus, ReleaseWork, Rendering, StoredChart,
};
use crate::model::components::work::{PartWork, Verb};
use crate::parse::object::text;
use crate::planner::components::{LiveObjects, Survey, release};

/// One release as its step finds it.
pub(super) struct Deployment<'a> {
    pub planned: &'a ReleaseWork,
    pub chart: &'a StoredChart,
    pub is_own: bool,
    pub rendering: Rendering,
    /// Whether Quorate has installed this rendering before.
    is_installed: bool,
    /// Whether the chart would still render to it.
    is_current: bool,
    pub live: LiveRelease,
}

impl Task<'_> {
    pub(super) async fn release(&self, owner: ComponentOwner<'_>) -> Result<Outcome> {
        let changed = || Error::Stale(format!("{} is no longer the chart that was approved", self.part.name));
        let (planned, release) =
            self.work.release.as_ref().zip(self.part.release.as_ref()).ok_or_else(changed)?;
        let chart = self.all.parts.payloads.get(&release.payload).and_then(|payload| payload.chart.as_ref());
        let shown = planned.chart.as_ref().filter(|shown| shown.sha256 == release.checksum);
        let (chart, shown) = chart.zip(shown).ok_or_else(changed)?;
        let (live, is_own) =
            (self.read_release(planned).await?, self.ctx.engine.local_sources.is_own(release.payload));
        let rendering = chart.rendering.clone().unwrap_or_default();
        let mut deployment =
            Deployment { planned, chart, is_own, rendering, is_installed: false, is_current: true, live };
        // As in Helm, the templates see the kinds of the chart's `crds` folders.
        self.apply(false).await?;
        self.choose_rendering(&mut deployment, shown.objects).await?;

        // A kind that the plan did not know may have no namespace.
        let (mut whole, ledger) = (self.whole.clone(), self.all.ledger_writer.read().clone());
        let renderings = [(planned.id.clone(), deployment.rendering.clone())].into();
        let mut own = self.all.parts.with(owner, &whole.setting, &renderings)?;
        own.parts.retain(|part| part.name == self.part.name);
        learn(&self.all.target, &own, &ledger, &mut whole).await?;
        let bundle = {
            let mut current = lock(&self.all.current);
            let (mut all, mut setting) = (current.renderings.clone(), current.setting.clone());
            all.extend(renderings);
            setting.cluster_kinds.extend(whole.setting.cluster_kinds);
            *current = Current::new(&self.all.parts, owner, all, setting)?;
            current.bundle.clone()
        };
        let part = bundle.parts.iter().find(|part| part.name == self.part.name && part.absent.is_none());
        let part = part.ok_or_else(|| {
            Error::Stale(format!("{} has pods after all, and none can run", self.part.name))
        })?;
        let objects = self.all.complete(part, &bundle).await?;
        Task { bundle: &bundle, part, objects: &objects, ..*self }.compare_and_deploy(deployment).await
    }

    fn is_by_this_plan(&self, live: &LiveRelease) -> bool {
        live.record.as_ref().is_some_and(|record| record.plan == self.ctx.plan.name)
    }

    /// Also clears away a revision that Quorate's Helm left unfinished, as Helm would refuse to go on from it.
    async fn read_release(&self, ReleaseWork { id, revision, .. }: &ReleaseWork) -> Result<LiveRelease> {
        let (records, ledger) = (self.records(), self.all.ledger_writer.read().clone());
        let live = records.release(id, &ledger).await?;
        let is_expected = !self.whole.is_seen
            || live.history.revision == *revision
            || (self.is_by_this_plan(&live) && (live.is_ours() || live.history.revision == 0));
        let is_pending = live.history.status == ReleaseStatus::Pending;
        if !is_expected
            || live.history.status == ReleaseStatus::Uninstalling
            || (is_pending && !live.is_ours())
        {
            return Err(changed_meanwhile(id));
        }
        if !is_pending {
            return Ok(live);
        }
        let is_latest = |secret: &&Value| {
            text(&secret["metadata"]["labels"]["version"]) == live.history.revision.to_string()
        };
        for secret in records.revisions(id).await?.iter().filter(is_latest).collect::<Vec<_>>() {
            records.target.api.delete(Kind::SECRET, secret).await.map_err(plainly)?;
        }
        Ok(records.release(id, &ledger).await?)
    }

    async fn renderer<'a>(
        &'a self,
        Deployment { planned, chart, is_own, rendering, .. }: &'a Deployment<'a>,
        live: &'a LiveRelease,
    ) -> Result<Renderer<'a>> {
        let is_upgrade = planned.action == ReleaseAction::Convert && rendering.is_upgrade;
        let (helm, target) = (self.helm().await?, ChartTarget::Built(&self.all.target));
        Ok(Renderer { helm, target, id: &planned.id, chart, live, is_own: *is_own, is_upgrade })
    }

    async fn choose_rendering(&self, deployment: &mut Deployment<'_>, source: ObjectSource) -> Result<()> {
        let installed = deployment.live.rendering_of(deployment.chart.inputs()).cloned();
        if let Some(begun) = installed.clone().filter(|_| self.is_by_this_plan(&deployment.live)) {
            (deployment.rendering, deployment.is_installed) = (begun, true);
            deployment.is_current = source != ObjectSource::Installed;
            return Ok(());
        }
        self.say("Helm is rendering the chart");
        let renderer = self.renderer(deployment, &deployment.live).await?;
        let fresh = renderer.fresh(&deployment.rendering.templates).await;
        let fresh = fresh.map_err(|error| Error::Failed(error.to_string()))?;
        if source == ObjectSource::DryRun {
            deployment.is_current = fresh.is_as_earlier;
            return Ok(());
        }
        let keeps_objects = source == ObjectSource::Installed || fresh.is_installed;
        deployment.rendering = fresh.rendering;
        // Some charts render their hooks for an upgrade only when it is one.
        if let Some(mut installed) =
            installed.filter(|_| keeps_objects && deployment.live.history.was_deployed)
        {
            installed.templates.retain(|object| !is_hook(object));
            installed.templates.extend(deployment.rendering.templates.drain(..).filter(is_hook));
            (deployment.rendering, deployment.is_installed) = (installed, true);
            deployment.is_current = fresh.is_installed;
        }
        Ok(())
    }

    /// Applies what was held back from Helm until the pods were ready. The plan may not have known of it.
    pub(super) async fn register_release(&self) -> Result<Outcome> {
        let Some(release) = &self.part.release else { return self.apply(true).await };
        let ledger = self.all.ledger_writer.read().clone();
        let found =
            self.read_objects(&release.id, self.records().release(&release.id, &ledger).await?).await?;
        Task { work: &self.plan_again(self.objects, &found)?, ..*self }.apply(true).await
    }

    async fn read_objects(&self, id: &ReleaseId, live: LiveRelease) -> Result<LiveObjects> {
        let own = Bundle { parts: vec![self.part.clone()], ..Bundle::default() };
        let mut found = LiveObjects { releases: [(id.clone(), live)].into(), ..LiveObjects::default() };
        found.live = read(&self.all.target, &own, &found, false).await?;
        found.ledger = self.all.ledger_writer.read().clone();
        release::regard_as_applied(&own, self.whole, &mut found);
        Ok(found)
    }

    /// Compares the objects with what is live now. It fails if they would do harm that the plan did not show.
    fn plan_again(&self, objects: &[Object], found: &LiveObjects) -> Result<PartWork> {
        let (mut survey, mut work) = (Survey::new(self.whole.clone(), &found.ledger), PartWork::default());
        survey.compare(self.part, objects, found, &mut work);
        if let Some(blocker) = survey.blockers.pop() {
            return Err(blocker.into());
        }
        for change in &work.changes {
            let (id, shown) = (&change.id, self.work.change(&change.id));
            if change.loses_data && !shown.is_some_and(|shown| shown.loses_data) {
                return Err(more_data(id));
            }
            if change.foreign && self.whole.is_seen && shown.is_none_or(|shown| shown.verb == Verb::Create) {
                return Err(Error::Stale(format!(
                    "something else has made {id}, which the plan did not show"
                )));
            }
        }
        Ok(work)
    }

    async fn compare_and_deploy(&self, mut deployment: Deployment<'_>) -> Result<Outcome> {
        let (part, found) =
            (self.part, self.read_objects(&deployment.planned.id, deployment.live.clone()).await?);
        let mut unstamped = release::unstamped(part, self.objects, self.bundle, &found);
        if deployment.live.record.is_none() {
            // What a dependency has changed is live by now, so only the plan knows that it calls for a restart.
            let restarts = |object: &&Object| {
                self.work
                    .change(&object.id())
                    .is_some_and(|change| change.fields.iter().any(|it| it.field == diff::RESTART))
            };
            for revision in
                self.objects.iter().filter(restarts).filter_map(|object| complete::revision(&object.value))
            {
                unstamped.remove(revision);
            }
        }
        let mut objects = self.objects.to_vec();
        complete::unstamp(&mut objects, &unstamped);
        let work = self.plan_again(&objects, &found)?;
        let task = Task { objects: &objects, work: &work, ..*self };
        // These are the CRDs of a chart that the plan could not render, so its templates have not seen them.
        deployment.is_current &= !matches!(task.apply(false).await?, Outcome::Done);
        let live = &deployment.live;
        let is_due = !deployment.is_installed
            || !live.is_deployed_by_us()
            || release::is_changed(part, &work, &live.history);
        // An attempt that was cut off after Helm had finished must not run the hooks again.
        let has_run = self.is_by_this_plan(live) && live.is_deployed_by_us();
        if is_due && !has_run {
            task.deploy(&deployment, &found, unstamped).await?;
        } else if !has_run && !live.record.as_ref().is_some_and(|record| record.converts) {
            return Ok(Outcome::ALREADY_DONE);
        }
        task.record_objects().await?;
        self.record_baseline(&deployment).await.map(|()| Outcome::Done)
    }

    async fn record_baseline(&self, deployment: &Deployment<'_>) -> Result<()> {
        let (id, ledger) = (&deployment.planned.id, self.all.ledger_writer.read().clone());
        let live = self.records().release(id, &ledger).await?;
        // Without one, the next plan compares with what was installed.
        let mut baseline = None;
        if deployment.is_current {
            baseline =
                self.renderer(deployment, &live).await?.baseline(&deployment.rendering).await.ok().flatten();
        }
        let written = self.all.ledger_writer.write(|ledger| {
            if let Some(record) = ledger.releases.get_mut(id) {
                (record.baseline, record.converts) = (baseline, false);
            }
        });
        Ok(written.await?)
    }
}
