//! Plans the Helm release of a chart component. Its objects are compared like any others.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::LiveObjects;
use super::judging::{holds_data, maker};
use crate::manifests::kinds::{self, Class};
use crate::manifests::release::{is_kept, runs_at};
use crate::manifests::{complete, diff, fields};
use crate::model::components::ledger::{Ledger, MADE_BY, Made};
use crate::model::components::part::{Bundle, Object, ObjectId, Part};
use crate::model::components::release::{
    History, Hook, LiveRelease, ObjectSource, PartRelease, PlannedChart, ReleaseAction, ReleaseId,
    ReleaseStatus, ReleaseWork,
};
use crate::model::components::work::{ComponentWork, PartWork, Verb};

/// Changes what was read, so that each object of a release looks as if Quorate had applied it. Then no verdict on an
/// object has to know of Helm.
pub fn regard_as_applied(
    bundle: &Bundle,
    work: &ComponentWork,
    LiveObjects { ledger, live, releases, .. }: &mut LiveObjects,
) {
    for (id, LiveRelease { history, record, .. }) in releases {
        let wanted = bundle.releases().find(|(_, release)| release.id == *id).map(|(part, _)| &part.name);
        let Some(part) = wanted.or(record.as_ref().map(|record| &record.part)) else { continue };
        if history.was_deployed && record.is_none() {
            ledger.parts.entry(part.clone()).or_default().has_worked = true;
        }
        for object in &history.objects {
            let id = object.id();
            let Some(Some(live)) = live.get_mut(&id) else { continue };
            live["metadata"]["managedFields"] = fields::united(live, &object.value, fields::MANAGER);
            regard_as_made(live, work);
            // A Job would otherwise run again only because it has a new owner.
            let applied = id.is_job().then(|| diff::applied(&object.value, live));
            ledger.objects.entry(id).or_insert(Made { part: part.clone(), applied });
        }
    }
}

/// Marks an object of a release as the owner's to delete, unless it is to be kept or is someone else's.
pub fn regard_as_made(live: &mut Value, work: &ComponentWork) {
    if maker(live).map_or(!is_kept(live), |maker| work.may_manage(maker)) {
        live["metadata"]["annotations"][MADE_BY] = work.owner.as_str().into();
    }
}

/// The revisions that workloads need not be given, because Helm installed them just as they are wanted.
pub fn unstamped(part: &Part, complete: &[Object], bundle: &Bundle, found: &LiveObjects) -> BTreeSet<String> {
    let Some(release) = part.release.as_ref().and_then(|release| found.releases.get(&release.id)) else {
        return BTreeSet::new();
    };
    if let Some(record) = &release.record {
        return record.unstamped.clone();
    }
    let live = |id: &ObjectId| found.live.get(id).and_then(Option::as_ref);
    let differs = |object: &&Object| {
        let entries = |object: &Value| {
            ["data", "binaryData"].map(|key| object[key].as_object().cloned().unwrap_or_default())
        };
        found
            .live
            .get(&object.id())
            .is_some_and(|live| live.as_ref().is_none_or(|live| entries(live) != entries(&object.value)))
    };
    let changed =
        bundle.needs(part).into_iter().flat_map(|part| &part.objects).filter(differs).map(Object::id);
    let changed = BTreeSet::from_iter(changed.map(|id| (id.kind, id.name)));
    let is_unchanged = |plain: &Object| {
        let (id, template) = (plain.id(), &plain.value["spec"]["template"]);
        release
            .history
            .objects
            .iter()
            .rfind(|old| old.id() == id)
            .is_some_and(|old| old.value["spec"]["template"] == *template)
            && live(&id).is_some_and(|live| complete::revision(live).is_none())
            && complete::mounts(&template["spec"])
                .iter()
                .all(|(kind, name, _)| !changed.contains(&((*kind).into(), (*name).into())))
    };
    let revisions = part.objects.iter().zip(complete).filter_map(|(plain, complete)| {
        complete::revision(&complete.value).filter(|_| is_unchanged(plain)).map(str::to_owned)
    });
    revisions.collect()
}

/// `work` has the part's changes, and `needed` is the work on all that it depends on. `None` if Helm need not run.
pub fn plan(
    part: &Part,
    release: &PartRelease,
    work: &PartWork,
    needed: &[&PartWork],
    is_seen: bool,
    found: &LiveObjects,
) -> Option<ReleaseWork> {
    let none = LiveRelease::default();
    let live @ LiveRelease { history, record, .. } = found.releases.get(&release.id).unwrap_or(&none);
    let is_installed = live.installed(release).is_some();
    let is_changed = is_changed(part, work, history);
    let changes = || needed.iter().flat_map(|other| &other.changes);
    let is_deferred =
        |other: &&PartWork| other.release.as_ref().is_some_and(|it| it.action == ReleaseAction::Install);
    let gains = changes().any(|change| change.verb != Verb::Update) || needed.iter().any(is_deferred);
    let action = match record {
        _ if converts(part, live, &found.ledger) => ReleaseAction::Convert,
        None if history.was_deployed => ReleaseAction::TakeOver,
        _ if !history.was_deployed => ReleaseAction::Install,
        Some(record) if history.revision >= record.revision && !live.is_ours() => ReleaseAction::Restore,
        _ if is_changed || !is_installed || !live.is_deployed_by_us() => ReleaseAction::Upgrade,
        _ if gains && !found.keeps_installed => ReleaseAction::Check,
        _ => return None,
    };
    let is_current =
        is_seen && found.is_from_file && release.is_rendered && live.is_next(release.rendered_after.as_ref());
    // Helm installs the `crds` folders before it renders, and templates ask which kinds are served.
    let brings_kinds = part.objects.iter().any(|object| {
        let id = object.id();
        let is_new = || work.change(&id).is_some_and(|change| change.verb == Verb::Create);
        kinds::class(&id) == Class::Definition && !part.leaves_to_helm(object) && is_new()
    });
    let objects = match action {
        _ if gains || brings_kinds => ObjectSource::Deferred,
        ReleaseAction::Install if release.is_upgrade => ObjectSource::Deferred,
        _ if is_installed && history.was_deployed => ObjectSource::Installed,
        _ if is_current && changes().next().is_none() => ObjectSource::DryRun,
        _ => ObjectSource::Deferred,
    };
    let (title, kept_values) = (release.title.clone(), release.inherited.clone());
    Some(ReleaseWork {
        id: release.id.clone(),
        action,
        revision: history.revision,
        chart: Some(PlannedChart { title, sha256: release.checksum, objects, kept_values }),
        hooks: due_hooks(release, action, is_changed, found),
    })
}

/// Whether Quorate has applied the chart's objects itself, so that its install hooks must not run again.
pub fn converts(part: &Part, live: &LiveRelease, ledger: &Ledger) -> bool {
    if let Some(record) = &live.record {
        return record.converts;
    }
    // Objects outside any namespace are also shared by releases that have nothing else in common.
    let mut ids = released(part);
    if ids.iter().any(|id| !id.namespace.is_empty()) {
        ids.retain(|id| !id.namespace.is_empty());
    }
    let made =
        ids.iter().filter_map(|id| ledger.objects.get(id)).filter(|made| ledger.has_worked(&made.part));
    let parts = Vec::from_iter(made.map(|made| &made.part));
    live.history.status == ReleaseStatus::Absent
        && (parts.contains(&&part.name) || parts.len() * 2 > ids.len())
}

fn released(part: &Part) -> BTreeSet<ObjectId> {
    part.objects.iter().filter(|object| part.leaves_to_helm(object)).map(Object::id).collect()
}

/// Whether Helm has an object to change or to drop.
pub fn is_changed(part: &Part, work: &PartWork, history: &History) -> bool {
    let released = released(part);
    work.changes.iter().any(|change| released.contains(&change.id))
        || history.objects.iter().any(|object| !released.contains(&object.id()))
}

pub fn due_hooks(
    release: &PartRelease,
    action: ReleaseAction,
    is_changed: bool,
    found: &LiveObjects,
) -> Vec<Hook> {
    match action {
        ReleaseAction::Install => due(&release.hooks, "install", &found.live),
        ReleaseAction::Convert if !is_changed => Vec::new(),
        _ => due(&release.hooks, "upgrade", &found.live),
    }
}

/// `wanted` are the objects that components still have.
pub fn uninstall(
    id: &ReleaseId,
    release: &LiveRelease,
    wanted: &BTreeSet<ObjectId>,
    found: &LiveObjects,
) -> ReleaseWork {
    let history = &release.history;
    // Hooks that clean up after a release would destroy what lives on under another name.
    let lives_on = history.objects.iter().any(|object| wanted.contains(&object.id()));
    let hooks = if lives_on { Vec::new() } else { due(&history.hooks, "delete", &found.live) };
    ReleaseWork {
        id: id.clone(),
        action: ReleaseAction::Uninstall,
        revision: history.revision,
        chart: None,
        hooks,
    }
}

/// Whether running a hook loses data in its live object. Every policy deletes that object at some point.
pub fn holds_hooks_data(id: &ObjectId, live: &Value) -> bool {
    holds_data(id, live) || kinds::class(id) == Class::Namespace
}

fn due(hooks: &[Object], occasion: &str, live: &BTreeMap<ObjectId, Option<Value>>) -> Vec<Hook> {
    let mut due = Vec::new();
    for event in ["pre", "post"].map(|when| format!("{when}-{occasion}")) {
        due.extend(hooks.iter().filter(|hook| runs_at(&hook.value, &event)).map(|hook| {
            let id = hook.id();
            // Helm deletes no CRD.
            let old =
                live.get(&id).and_then(Option::as_ref).filter(|_| kinds::class(&id) != Class::Definition);
            let (replaces, loses_data) = (old.is_some(), old.is_some_and(|old| holds_hooks_data(&id, old)));
            Hook {
                id,
                event: event.clone(),
                replaces,
                loses_data,
                cascade: None,
                manifest: diff::manifest(hook),
            }
        }));
    }
    due
}
