//! Plans components, by comparing their rendered objects with those in the target cluster.

pub mod arrange;
pub mod cascade;
pub mod judging;
pub mod release;
pub mod remedies;
pub mod set;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use self::arrange::{is_scaled_to_zero, served_as, workloads};
use self::judging::{holds_data, judge, kept_entries, loses_data, maker, reprieve};
use super::steps;
use crate::manifests::complete::{self, Stores};
use crate::manifests::kinds::{self, Class, Definitions};
use crate::manifests::readiness::{self, State};
use crate::manifests::release::is_hook;
use crate::manifests::{diff, stored, webhooks};
use crate::model::components::ledger::Ledger;
use crate::model::components::owner::ComponentOwner;
use crate::model::components::part::{Absence, Bundle, Object, ObjectId, Part};
use crate::model::components::release::{
    LiveRelease, ObjectSource, ReleaseAction, ReleaseId, ReleaseStatus, ReleaseWork,
};
use crate::model::components::work::{Change, ComponentWork, PartWork, Prune, Stage, Verb};
use crate::model::plan::{Blocker, BlockerKind, Intent, Plan, Subject, Unread, Work};

pub const UNKNOWN: &str = "the state of the components is unknown";
/// What a target has. An object that is not in `live` is unknown, and one that is `None` there is absent.
#[derive(Default)]
pub struct LiveObjects {
    pub ledger: Ledger,
    pub live: BTreeMap<ObjectId, Option<Value>>,
    /// By `Kind.group`: where a custom kind that can be scaled has its replicas.
    pub scales: BTreeMap<String, String>,
    /// The major and minor version of Kubernetes, if it is known and matters.
    pub release: Option<(u32, u32)>,
    pub now: Timestamp,
    /// Each that a part is, or that the ledger has.
    pub releases: BTreeMap<ReleaseId, LiveRelease>,
    /// Whether the charts were rendered for this plan.
    pub is_from_file: bool,
    /// Whether what is installed must stay as it is.
    pub keeps_installed: bool,
}

/// A changed object as it would be sent, for the target to try. It may be a Secret with its values.
pub struct Trial {
    pub part: String,
    pub optional: bool,
    /// Whether the live one is deleted first.
    pub is_remade: bool,
    /// What to do if it is refused.
    pub remedy: String,
    pub object: Object,
}

pub struct Survey {
    pub work: ComponentWork,
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<String>,
    /// By part: why one that was installed does not work now. No plan rests on it.
    pub troubles: BTreeMap<String, String>,
    pub trials: Vec<Trial>,
    /// Why an API inside the target could not be read.
    pub unread: Option<String>,
    /// The parts that have been seen working.
    installed: BTreeSet<String>,
}

/// `bundle` is arranged, and `work` has no parts yet. `destroy` is the command that uninstalls it.
pub fn survey(bundle: &Bundle, work: ComponentWork, destroy: &str, live_objects: &LiveObjects) -> Survey {
    let mut survey = Survey::new(work, &live_objects.ledger);
    survey.warnings.clone_from(&bundle.warnings);
    let mut stores = Stores::new();
    for part in &bundle.parts {
        let mut work = PartWork {
            name: part.name.clone(),
            after: part.after.clone(),
            built_in: part.own_templates,
            on_every_node: workloads(part).any(|object| object.value["kind"] == "DaemonSet"),
            ..PartWork::default()
        };
        match &part.absent {
            Some(Absence::Missing(why) | Absence::Unwanted(why)) => work.skipped = Some(why.clone()),
            None => {
                if let Some((issue, id)) = part.issue.as_ref().zip(part.store()) {
                    let live = live_objects.live.get(&id).and_then(Option::as_ref);
                    let kept = kept_entries(part, live, &survey.work, live_objects.now);
                    let kept = kept.map_err(|blocker| survey.blockers.push(blocker)).unwrap_or_default();
                    let is_inherited = live.and_then(maker).is_some_and(|maker| maker != survey.work.owner);
                    work.issue = (is_inherited || stored::lacks_any(issue, &kept)).then(|| issue.clone());
                    stores.insert(issue.store.clone(), kept);
                    survey.blockers.extend(remedies::misnamed_store(part));
                }
                let mut objects = complete::objects(part, bundle, &stores, &live_objects.ledger.salt);
                let unstamped = release::unstamped(part, &objects, bundle, live_objects);
                complete::unstamp(&mut objects, &unstamped);
                survey.compare(part, &objects, live_objects, &mut work);
                survey.plan_release(part, bundle, live_objects, &mut work);
                survey.check_kinds(part, bundle);
                work.stages = stages(part, &work, live_objects.ledger.is_ready(&part.name));
            }
        }
        survey.work.parts.push(work);
    }
    // Its API server would go on serving what it has cached, and nothing would be put back.
    let wiped = survey.work.parts.iter().flat_map(|part| &part.changes).find(|change| change.loses_data);
    if let Some((api, wiped)) = bundle.inner.as_ref().zip(wiped) {
        survey.blockers.push(remedies::emptied(&survey.work, wiped, &api.title, destroy));
    }
    survey.prune(bundle, live_objects);
    survey
}

fn stages(part: &Part, work: &PartWork, was_ready: bool) -> Vec<Stage> {
    let changed: BTreeSet<_> = work.changes.iter().map(|change| &change.id).collect();
    let changes =
        |late: bool| part.objects.iter().any(|object| object.late == late && changed.contains(&object.id()));
    let chart = work.release.as_ref().and_then(|release| release.chart.as_ref());
    let is_open = chart.is_some_and(|chart| chart.objects == ObjectSource::Deferred);
    let is_new = !was_ready || !changed.is_empty() || chart.is_some();
    let waits = !part.unawaited && !is_scaled_to_zero(part) && is_new;
    let has_pods =
        part.serves_inner || workloads(part).any(|object| readiness::is_awaited(&object.id().kind));
    let stages = [
        (work.issue.is_some(), Stage::Certify),
        (changes(false) || chart.is_some(), Stage::Deploy),
        (waits && (has_pods || is_open), Stage::Await),
        (changes(true) || (is_open && part.issue.is_some()), Stage::Register),
        (waits && (is_open || part.objects.iter().any(kinds::becomes_available)), Stage::AwaitApis),
    ];
    stages.into_iter().filter(|(needed, _)| *needed).map(|(_, stage)| stage).collect()
}

impl Survey {
    pub fn new(work: ComponentWork, ledger: &Ledger) -> Self {
        let worked = ledger.parts.iter().filter(|(_, record)| record.has_worked);
        let installed = worked.map(|(name, _)| name.clone()).collect();
        let (blockers, warnings, troubles, trials, unread) = Default::default();
        Self { work, blockers, warnings, troubles, trials, unread, installed }
    }

    /// An optional part's fault is only a warning.
    pub fn object_to(&mut self, is_optional: bool, blocker: Blocker) {
        if is_optional { self.warnings.push(blocker.detail) } else { self.blockers.push(blocker) }
    }

    /// Adds the changes to the part's objects, which are `complete`, to its `work`.
    pub fn compare(
        &mut self,
        part: &Part,
        complete: &[Object],
        LiveObjects { ledger, live, scales, release, .. }: &LiveObjects,
        work: &mut PartWork,
    ) {
        for (plain, wanted) in part.objects.iter().zip(complete) {
            let id = wanted.id();
            let (is_known, live) = (live.contains_key(&id), live.get(&id).and_then(Option::as_ref));
            let verb = match judge(wanted, live, ledger, &part.name) {
                // It was applied just as it is wanted, and nothing says that it is gone.
                Some(Verb::Restore) if !is_known => None,
                Some(_) if !is_known => Some(Verb::Apply),
                verb => verb,
            };
            if let Some(other) = live.and_then(maker).filter(|maker| !self.work.may_manage(maker)) {
                self.blockers.push(remedies::kept_for_another(part, &id, other));
            }
            let state = live.filter(|_| verb.is_none() && ledger.is_ready(&part.name) && !part.unawaited);
            if let Some(State::Waiting(why) | State::Failed(why)) =
                state.map(|live| readiness::state(&id.kind, live))
            {
                self.troubles.entry(part.name.clone()).or_insert(format!("{id}: {why}"));
            }
            let Some(verb) = verb else {
                work.unchanged += 1;
                continue;
            };
            if let Some(blocker) = remedies::misnamed(part, plain, live.is_some(), *release) {
                self.object_to(part.optional, blocker);
            } else if is_known && !id.inner {
                self.trials.push(Trial {
                    part: part.name.clone(),
                    optional: part.optional,
                    is_remade: id.is_job() && live.and_then(maker).is_some(),
                    remedy: remedies::for_a_refusal(&id, live, &self.work.owner),
                    object: wanted.clone(),
                });
            }
            let scale = scales.get(&kinds::qualified(&id)).map(String::as_str);
            let fields = live.map(|live| diff::planned(wanted, live, ledger.applied(&id, &part.name), scale));
            let is_namespace = kinds::class(&id) == Class::Namespace;
            if live
                .zip(fields.as_ref())
                .is_some_and(|(live, fields)| webhooks::relaxed(live, &wanted.value, fields).is_some())
            {
                work.relaxes.push(id.clone());
            }
            work.changes.push(Change {
                verb,
                foreign: live.is_some_and(|live| maker(live).is_none()) && !is_namespace,
                loses_data: live.is_some_and(|live| loses_data(wanted, live, ledger, &part.name)),
                cascade: None,
                fields: fields.unwrap_or_default(),
                manifest: diff::manifest(plain),
                id,
            });
        }
    }

    fn plan_release(&mut self, part: &Part, bundle: &Bundle, found: &LiveObjects, work: &mut PartWork) {
        let Some(release) = &part.release else { return };
        let needed =
            Vec::from_iter(bundle.needs(part).into_iter().filter_map(|other| self.work.part(&other.name)));
        work.release = release::plan(part, release, work, &needed, self.work.is_seen, found);
        let Some(live) = found.releases.get(&release.id) else { return };
        self.blockers.extend(match live.history.status {
            ReleaseStatus::Pending if !live.is_ours() => Some(remedies::pending(part, &release.id)),
            ReleaseStatus::Uninstalling => {
                Some(remedies::uninstalling(part, &release.id, live.history.revision))
            }
            _ => None,
        });
    }

    fn check_kinds(&mut self, part: &Part, bundle: &Bundle) {
        if self.work.setting.unserved.is_empty() {
            return;
        }
        let needed = bundle.needs(part);
        let defined = Definitions::among(needed.iter().flat_map(|part| &part.objects));
        let unknown = part.objects.iter().filter(|object| {
            !object.inner && self.work.setting.unserved.contains(&served_as(object)) && !defined.serve(object)
        });
        // A running operator may add its own.
        let has_an_operator = needed.iter().any(|other| {
            other.name != part.name && (workloads(other).next().is_some() || other.is_unrendered())
        });
        for kind in unknown.map(served_as).collect::<BTreeSet<_>>() {
            let detail = format!("{} has a {kind}, which the target does not serve", part.name);
            if has_an_operator {
                self.warnings.push(format!("{detail} yet; the plan waits until it does"));
            } else {
                let remedy =
                    "Check its apiVersion and kind, or add a CRD that serves that version to a component";
                self.blockers.push(BlockerKind::UnknownKind.blocks(detail, remedy));
            }
        }
    }

    fn prune(&mut self, bundle: &Bundle, found @ LiveObjects { ledger, live, releases, .. }: &LiveObjects) {
        let wanted: BTreeSet<ObjectId> = bundle.kept().flat_map(Part::ids).collect();
        let kept = |name: &String| bundle.kept().find(|part| part.name == *name);
        let is_unknown =
            |name: &String| kept(name).is_some_and(|part| part.absent.is_some() || part.is_unrendered());
        let work_on = |parts: &mut Vec<PartWork>, name: &String| {
            let index = parts.iter().position(|part| part.name == *name).unwrap_or_else(|| {
                parts.push(PartWork { name: name.clone(), ..PartWork::default() });
                parts.len() - 1
            });
            if kept(name).is_none() {
                parts[index].after =
                    ledger.parts.get(name).map(|record| record.after.clone()).unwrap_or_default();
            }
            index
        };
        let ComponentWork { parts, owner, .. } = &mut self.work;
        for (id, made) in
            ledger.objects.iter().filter(|(id, made)| !wanted.contains(id) && !is_unknown(&made.part))
        {
            let stays = match live.get(id) {
                _ if id.inner && bundle.inner.is_none() => Some("goes with its API"),
                // A chart may render a hook only until it exists, as with a key that is generated once.
                Some(Some(live))
                    if is_hook(live) && kept(&made.part).is_some_and(|part| part.release.is_some()) =>
                {
                    Some("stays, as Helm leaves its hooks")
                }
                Some(live) => reprieve(id, live.as_ref(), owner),
                None => None,
            };
            let (live, index) = (live.get(id).and_then(Option::as_ref), work_on(parts, &made.part));
            if stays.is_none() && !id.inner && live.is_some_and(webhooks::can_block) {
                parts[index].relaxes.push(id.clone());
            }
            let (stays, loses_data) =
                (stays.map(str::to_owned), live.is_some_and(|live| holds_data(id, live)));
            parts[index].prunes.push(Prune { id: id.clone(), stays, loses_data, cascade: None });
        }
        for (id, release) in
            releases.iter().filter(|(id, _)| bundle.releases().all(|(_, kept)| kept.id != **id))
        {
            if let Some(record) = release.record.as_ref().filter(|record| !is_unknown(&record.part)) {
                let index = work_on(parts, &record.part);
                parts[index].uninstalls.push(release::uninstall(id, release, &wanted, found));
            }
        }
    }

    /// Adds this to a plan that is not blocked.
    pub fn join(self, plan: &mut Plan) {
        let inputs = &mut plan.content.inputs;
        let upgrades = |release: &ReleaseWork| {
            let is_repair = release.chart.as_ref().is_some_and(|it| it.objects == ObjectSource::Installed);
            matches!(release.action, ReleaseAction::Upgrade | ReleaseAction::TakeOver) && !is_repair
        };
        // Cluster DNS follows the number of nodes, which bootstrap may raise.
        let alters = |part: &&PartWork| {
            part.deletes().next().is_some()
                || !part.uninstalls.is_empty()
                || (self.installed.contains(&part.name)
                    && !part.built_in
                    && (part.changes.iter().any(|change| change.verb == Verb::Update)
                        || part.release.as_ref().is_some_and(upgrades)))
        };
        if let Some(cluster) = inputs.cluster_work()
            && cluster.intent == Intent::Bootstrap
            && let Some(part) = self.work.parts.iter().find(alters)
        {
            let detail = format!("this would change or remove {}, which bootstrap never does", part.name);
            plan.blockers.push(BlockerKind::WouldRemove.blocks(detail, cluster.subject.use_apply()));
        }
        plan.blockers.extend(self.blockers);

        let troubles =
            self.troubles.iter().map(|(part, why)| format!("{part} is installed, but not ready now: {why}"));
        plan.warnings.extend(self.warnings.into_iter().chain(troubles).map(Into::into));
        plan.unread = self.unread.map(Unread::InnerApi);
        if let Work::Cluster(cluster) = &mut inputs.work {
            cluster.components = Some(self.work);
        } else if let Work::Components(set) = &mut inputs.work {
            set.components = self.work;
        }
        plan.content.steps = if plan.blockers.is_empty() { steps::derive(inputs) } else { Vec::new() };
    }
}

/// For a plan whose components' target could not be read. Other work goes on, but it cannot pass for finished.
pub fn leave_out(plan: &mut Plan, why: &str) {
    let mut remedy = "Fix that, and plan again".to_owned();
    if let Subject::Cluster(id) = plan.content.inputs.subject() {
        remedy = format!("`quorate status {}` says what is down. {remedy}", id.name);
    }
    let blocker = BlockerKind::TargetUnknown.blocks(format!("{UNKNOWN}: {why}"), remedy);
    plan.unread = Some(Unread::Target);
    if plan.has_work() && !plan.content.inputs.component_owner().is_some_and(ComponentOwner::is_deleted) {
        plan.warn([format!("{}. They are left for a later plan", blocker.detail)]);
        plan.unmet.push(blocker);
    } else {
        plan.block(blocker);
    }
}
