//! Has Helm install or upgrade a release, with the objects that the plan showed or that the chart renders to now.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::pruning::{look, more_data};
use super::{Current, Task};
use crate::drivers::helm::{Cluster, Operation, Request};
use crate::drivers::kube::{Kind, plainly};
use crate::engine::components::charts::{self, ChartTarget, Renderer};
use crate::engine::components::observing::{learn, read};
use crate::engine::run::Outcome;
use crate::engine::{Error, Result, lock};
use crate::manifests::complete::{self, TO_BE_ISSUED};
use crate::manifests::kinds::{self, Class};
use crate::manifests::release::{POLICY, TEMPLATE, is_hook};
use crate::manifests::{diff, fields, stored};
use crate::model::components::ledger::{MADE_BY, Made};
use crate::model::components::owner::ComponentOwner;
use crate::model::components::part::{Bundle, Object, ObjectId};
use crate::model::components::release::{
    LiveRelease, ObjectSource, ReleaseAction, ReleaseId, ReleaseRecord, ReleaseStatus, ReleaseWork,
    Rendering, StoredChart,
};
use crate::model::components::work::{Cascade, PartWork, Verb};
use crate::parse::object::text;
use crate::planner::components::judging::maker;
use crate::planner::components::{LiveObjects, Survey, release};

/// One release as its step finds it.
struct Deployment<'a> {
    planned: &'a ReleaseWork,
    chart: &'a StoredChart,
    is_own: bool,
    rendering: Rendering,
    /// Whether the chart renders as it did when Quorate installed it.
    is_installed: bool,
    live: LiveRelease,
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
        let mut deployment = Deployment { planned, chart, is_own, rendering, is_installed: false, live };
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
        let made = live.record.as_ref().filter(|_| self.is_by_this_plan(&live)).map(|record| record.revision);
        let is_expected = made.map_or(!self.whole.is_seen || live.history.revision == *revision, |made| {
            live.history.revision <= made
        });
        let is_pending = live.history.status == ReleaseStatus::Pending;
        if !is_expected || (is_pending && made.is_none() && !live.is_ours()) {
            return Err(Error::Stale(format!("someone has changed the release {id} with Helm meanwhile")));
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
        } else if source != ObjectSource::DryRun {
            self.say("Helm is rendering the chart");
            let renderer = self.renderer(deployment, &deployment.live).await?;
            let fresh = renderer.fresh(&deployment.rendering.templates).await;
            let fresh = fresh.map_err(|error| Error::Failed(error.to_string()))?;
            let keeps_objects = source == ObjectSource::Installed || fresh.is_installed;
            deployment.rendering = fresh.rendering;
            // Some charts render their hooks for an upgrade only when it is one.
            if let Some(mut installed) =
                installed.filter(|_| keeps_objects && deployment.live.history.was_deployed)
            {
                installed.templates.retain(|object| !is_hook(object));
                installed.templates.extend(deployment.rendering.templates.drain(..).filter(is_hook));
                (deployment.rendering, deployment.is_installed) = (installed, true);
            }
        }
        Ok(())
    }

    /// Plans the part again with what is live now, and goes on if that does no harm which the plan did not show.
    async fn compare_and_deploy(&self, deployment: Deployment<'_>) -> Result<Outcome> {
        let (part, id, ledger) = (self.part, &deployment.planned.id, self.all.ledger_writer.read().clone());
        let own = Bundle { parts: vec![part.clone()], ..Bundle::default() };
        let mut found = LiveObjects {
            releases: [(id.clone(), deployment.live.clone())].into(),
            ..LiveObjects::default()
        };
        found.live = read(&self.all.target, &own, &found, false).await?;
        found.ledger = ledger;
        release::regard_as_applied(&own, self.whole, &mut found);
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
        let (mut survey, mut work) = (Survey::new(self.whole.clone(), &found.ledger), PartWork::default());
        survey.compare(part, &objects, &found, &mut work);
        if let Some(blocker) = survey.blockers.pop() {
            return Err(blocker.into());
        }
        for change in &work.changes {
            let shown = self.work.change(&change.id);
            if change.loses_data && !shown.is_some_and(|shown| shown.loses_data) {
                return Err(more_data(&change.id));
            }
            if change.foreign && self.whole.is_seen && shown.is_none_or(|shown| shown.verb == Verb::Create) {
                return Err(Error::Stale(format!(
                    "something else has made {}, which the plan did not show",
                    change.id
                )));
            }
        }
        let task = Task { objects: &objects, work: &work, ..*self };
        let applied = task.apply(false).await?;
        let Some(release) = &part.release else { return Ok(applied) };
        let is_due = !deployment.is_installed
            || !deployment.live.is_deployed_by_us()
            || release::is_changed(part, &work, &deployment.live.history);
        // An attempt that was cut off after Helm had finished must not run the hooks again.
        let has_run = self.is_by_this_plan(&deployment.live) && deployment.live.is_deployed_by_us();
        if is_due && !has_run {
            let is_changed = release::is_changed(part, &work, &deployment.live.history);
            let hooks = release::due_hooks(release, deployment.planned.action, is_changed, &found);
            task.check_hooks(&hooks).await?;
            task.deploy(&deployment, &found, unstamped).await?;
        } else if !has_run {
            return Ok(applied);
        }
        task.record_objects().await?;
        self.record_baseline(&deployment).await.map(|()| Outcome::Done)
    }

    async fn deploy(
        &self,
        deployment: &Deployment<'_>,
        found: &LiveObjects,
        unstamped: BTreeSet<String>,
    ) -> Result<()> {
        let Deployment { planned: ReleaseWork { id, action, .. }, chart, rendering, live, .. } = deployment;
        let (history, helm) = (&live.history, self.helm().await?);
        let converts = *action == ReleaseAction::Convert;
        let operations: &[Operation] = match history.was_deployed {
            true => &[Operation::Upgrade],
            false if !converts => &[Operation::Install { hooks: true }],
            false if self.released().any(|object| self.work.change(&object.id()).is_some()) => {
                &[Operation::Install { hooks: false }, Operation::Upgrade]
            }
            false => &[Operation::Install { hooks: false }],
        };
        let record = ReleaseRecord {
            part: self.part.name.clone(),
            plan: self.ctx.plan.name.clone(),
            revision: history.revision.saturating_add(operations.len() as u32),
            inputs: chart.inputs(),
            rendering: stored::checksum(rendering),
            baseline: None,
            converts,
            unstamped,
        };
        let objects = self.for_helm(found)?;
        let mut relay = self.relay(history, &self.released().map(Object::id).collect()).await?;
        self.all.target.ensure_namespace(&id.namespace).await?;
        self.record_start(id, record, rendering, found).await?;
        let manifests =
            BTreeMap::from_iter(history.objects.iter().map(|object| (object.id(), &object.value)));
        for object in Vec::from_iter(self.released()) {
            let id = object.id();
            self.retry(&id.to_string(), || self.prepare(object, manifests.get(&id).copied())).await?;
        }
        let (url, values) = (relay.url.clone(), charts::values(chart, &rendering.inherited));
        let request = Request {
            id,
            chart,
            values: &values,
            cluster: Cluster::At(&url),
            checks_schema: deployment.is_own,
        };
        let description = format!("Quorate plan {}", self.ctx.plan.name);
        self.say(&format!("Helm is {} {id}", if history.was_deployed { "upgrading" } else { "installing" }));
        let run = async {
            for (index, operation) in operations.iter().enumerate() {
                // Before an upgrade, the first revision only gives Helm something to upgrade.
                let objects = if index + 1 == operations.len() { &objects[..] } else { &[] };
                helm.deploy(request, *operation, objects, &description, self.limit).await?;
            }
            Ok(())
        };
        self.beside_hooks(&mut relay, &Vec::from_iter(self.part.hooks().cloned()), run).await
    }

    fn released(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| self.part.leaves_to_helm(object))
    }

    /// The objects and hooks, marked for who may delete them.
    fn for_helm(&self, found: &LiveObjects) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        for object in self.released().chain(self.part.hooks()) {
            let (id, mut value) = (object.id(), object.value.clone());
            if value.to_string().contains(TO_BE_ISSUED) {
                return Err(Error::Failed("a certificate that it needs is gone. Plan again".into()));
            }
            let annotations = &mut value["metadata"]["annotations"];
            annotations[TEMPLATE] =
                json!(self.part.release.as_ref().and_then(|release| release.template(object)));
            match found.live.get(&id).and_then(Option::as_ref) {
                _ if is_hook(&object.value) => {}
                // It has run and cleared itself away.
                None if id.is_job() && self.work.change(&id).is_none() => continue,
                _ if kinds::class(&id) == Class::Namespace => annotations[POLICY] = "keep".into(),
                Some(live) if maker(live).is_none() => annotations[POLICY] = "keep".into(),
                _ => annotations[MADE_BY] = self.owner.into(),
            }
            all.push(value);
        }
        Ok(all)
    }

    /// Gives Helm the fields that Quorate has set, but for those that are left to another manager.
    async fn prepare(&self, wanted: &Object, manifest: Option<&Value>) -> Result<()> {
        let (target, id) = (&self.all.target, wanted.id());
        let Some((resource, mut live)) = look(target, &id).await? else { return Ok(()) };
        if let Some(change) = self.work.change(&id).filter(|change| change.deletes_first()) {
            let shown = self.whole.deletions().find(|(shown, _)| **shown == change.id);
            if shown.is_none_or(|(_, cascade)| cascade != Some(&Cascade::Unknown)) {
                self.check_cascade(target, &[id.clone()].into()).await?;
            }
            return Ok(target.delete(&resource, &id, &live).await?);
        }
        let (before, manifest) =
            (live["metadata"]["managedFields"].clone(), manifest.unwrap_or(&wanted.value));
        live["metadata"]["managedFields"] = fields::united(&live, manifest, fields::MANAGER);
        let scale = target.scale_field(&resource, wanted).await?;
        if let Some(handover) = fields::handover(&wanted.value, &live, scale.as_deref()) {
            live["metadata"]["managedFields"] = handover.record;
        }
        let after = fields::united(&live, manifest, fields::HELM);
        if !fields::is_same_record(&before, &after) {
            target.amend(&resource, &id, &live, json!({"managedFields": after})).await?;
        }
        Ok(())
    }

    /// Enters the release and its objects before Helm runs, so that no crash leaves any unrecorded.
    async fn record_start(
        &self,
        id: &ReleaseId,
        record: ReleaseRecord,
        rendering: &Rendering,
        found: &LiveObjects,
    ) -> Result<()> {
        let (api, queue) = (&self.all.target.api, self.records().queue(id));
        api.put_payload(&queue, rendering).await.map_err(plainly)?;
        let old =
            found.ledger.releases.get(id).map(|old| old.rendering).filter(|old| *old != record.rendering);
        let name = &self.part.name;
        let written = self.all.ledger_writer.write(|ledger| {
            // What the release had when it was taken over.
            for (id, made) in found.ledger.objects.iter().filter(|(_, made)| made.part == *name) {
                ledger.objects.entry(id.clone()).or_insert(made.clone());
            }
            let part = ledger.parts.entry(name.clone()).or_default();
            (part.ready, part.has_worked) = (false, part.has_worked || found.ledger.has_worked(name));
            self.released().for_each(|object| self.enter(ledger, &object.id()));
            ledger.releases.insert(id.clone(), record);
        });
        written.await?;
        match old {
            Some(old) => Ok(api.delete_payload(&queue, old).await.map_err(plainly)?),
            None => Ok(()),
        }
    }

    /// Notes how the server and the hooks have left each object, which is no drift.
    async fn record_objects(&self) -> Result<()> {
        let mut made = Vec::<(ObjectId, Made)>::new();
        for object in Vec::from_iter(self.released()) {
            let id = object.id();
            let live = self.retry(&id.to_string(), || look(&self.all.target, &id)).await?;
            let mut live = live.map_or_else(|| object.value.clone(), |(_, live)| live);
            live["metadata"]["managedFields"] = fields::united(&live, &object.value, fields::MANAGER);
            made.push((
                id,
                Made { part: self.part.name.clone(), applied: Some(diff::applied(&object.value, &live)) },
            ));
        }
        Ok(self.all.ledger_writer.write(|ledger| ledger.objects.extend(made)).await?)
    }

    async fn record_baseline(&self, deployment: &Deployment<'_>) -> Result<()> {
        let (id, ledger) = (&deployment.planned.id, self.all.ledger_writer.read().clone());
        let live = self.records().release(id, &ledger).await?;
        // Without one, the next plan compares with what was installed.
        let baseline = self.renderer(deployment, &live).await?.baseline().await.ok();
        let written = self.all.ledger_writer.write(|ledger| {
            if let Some(record) = ledger.releases.get_mut(id) {
                (record.baseline, record.converts) = (baseline, false);
            }
        });
        Ok(written.await?)
    }
}
