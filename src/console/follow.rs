//! Brings what follows from the model up to date, once for each batch of messages.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

use jiff::SignedDuration;

use super::dialog;
use super::effects::{Call, Effect};
use super::fleet::Fleet;
use super::model::Model;
use super::panes::Pane;
use super::preview::{self, Job, Preview};
use super::selection::{self, Cursor};
use super::watched::Freshness;
use crate::engine::controller::health::NOT_PUBLISHED;
use crate::engine::watch::Fault;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::components::set::set_name;
use crate::model::health::Health;
use crate::model::ids::{ClusterId, Epoch};
use crate::model::plan::ClusterSubject;
use crate::model::plan::record::{LeaseKind, PlanPhase, PlanRecord};
use crate::planner::doctor::verdict::{self, Verdict};
use crate::planner::membership::liveness;
use crate::render::plan::Tone;

/// Secrets are read for this many hosts on either side of the cursor, and again after this long.
const INSPECT_ROWS: usize = 60;
const INSPECT_EVERY: SignedDuration = SignedDuration::from_secs(60);

/// As [`settle`], and also all that takes a pass over the whole fleet and that no key has asked for.
pub fn catch_up(model: &mut Model) -> Vec<Effect> {
    model.current.fleet &= !replace(&mut model.has_news, false);
    let mut effects = settle(model);
    model.verdict = verdict(model);
    effects.extend(preview_again(model));
    effects
}

pub fn settle(model: &mut Model) -> Vec<Effect> {
    if !replace(&mut model.current.clusters, true) {
        set_file_aside(model);
        model.all_clusters = clusters(model);
        // Which comes first is known only once they are all there. A run may be creating the one that is shown.
        let is_loading = model.place.has_api && model.clusters.freshness == Freshness::Loading;
        if model.cluster().is_none() && model.runs == 0 && !is_loading {
            let first = model.all_clusters.keys().next().cloned();
            if first != model.shown_cluster {
                (model.shown_cluster, model.preview, model.current.fleet) =
                    (first, Preview::default(), false);
            }
        }
        if let Some(health) = model.published().cloned() {
            model.trends.record(&health.etcd);
        }
    }
    if !replace(&mut model.current.fleet, true) {
        model.fleet = Fleet::of(model);
    }
    let effects = [follow_etcd(model), follow_run(model), inspect_hosts(model)];
    drop_outdated_notice(model);
    selection::anchor(model);
    dialog::close_if_gone(model);
    effects.into_iter().flatten().collect()
}

/// The file stands for the cluster only until the stored spec changes. After that it would undo the change.
fn set_file_aside(model: &mut Model) {
    let Some(target) = model.file.as_ref().filter(|file| model.place.scope.includes(&file.cluster.namespace))
    else {
        return;
    };
    let watched = if target.kind == TargetKind::Sip { &model.sip_clusters } else { &model.clusters };
    if watched.freshness != Freshness::Live {
        return;
    }
    let stored = watched.items.get(&target.cluster);
    let now = stored.map(|stored| (stored.uid.clone(), stored.generation));
    if *model.stored_under_file.get_or_insert_with(|| now.clone()) == now {
        return;
    }
    if stored.zip(target.file.as_ref()).is_some_and(|(stored, file)| stored.spec.as_ref() != Ok(&file.spec)) {
        let said =
            "The stored spec has changed since the console was opened. Plans now go by it, not by the file.";
        model.notice = Some((Tone::Warning, said.to_owned()));
    }
    model.file = None;
}

fn verdict(model: &Model) -> Option<Verdict> {
    let mut cluster =
        model.cluster().filter(|cluster| cluster.status.phase >= ClusterPhase::Founding)?.clone();
    let report = model.report().filter(|(_, is_current)| *is_current).map(|(report, _)| report);
    let health = model.current_health().zip(report).map(|(health, report)| {
        let mut etcd = report.clone();
        // Only the slower probe reads the standbys' volumes.
        if etcd.disagreements.is_empty() {
            etcd.disagreements.clone_from(&health.etcd.disagreements);
        }
        Health { etcd, ..health.clone() }
    });
    cluster.status.silent_since =
        liveness::still_silent(&cluster, &model.hosts.items, health.as_ref(), model.now);
    let why = match &model.health {
        Some(Err(Fault::Forbidden(_))) => NOT_PUBLISHED.to_owned(),
        Some(Err(fault)) => fault.to_string(),
        _ => "there is no recent answer".to_owned(),
    };
    let lease = model.leases.items.get(&(cluster.id.clone(), LeaseKind::Run));
    let is_running = lease.is_some_and(|lease| lease.is_live(model.now));
    Some(verdict::judge(&cluster, health.as_ref().ok_or(&why), is_running, model.now))
}

fn drop_outdated_notice(model: &mut Model) {
    let Some((phase, text)) = &model.transient_notice else { return };
    let is_shown = model.notice.as_ref().is_some_and(|(_, shown)| shown == text);
    let has_moved_on = |plan: &Arc<PlanRecord>| {
        // The watch may be a moment behind an approval.
        text.contains(&plan.id.name) && ![*phase, PlanPhase::Waiting].contains(&plan.phase_at(model.now))
    };
    if !is_shown {
        model.transient_notice = None;
    } else if model.plans.items.values().any(has_moved_on) {
        (model.notice, model.transient_notice) = (None, None);
    }
}

fn clusters(model: &Model) -> BTreeMap<ClusterId, Arc<Cluster>> {
    let mut clusters = model.sip_clusters.items.clone();
    clusters.extend(model.clusters.items.clone());
    let in_scope = model.file.as_ref().filter(|target| model.place.scope.includes(&target.cluster.namespace));
    if let Some((id, written)) = in_scope.and_then(|target| Some((&target.cluster, target.file.as_ref()?))) {
        let stored = if written.sip.is_some() { &model.sip_clusters } else { &model.clusters }.items.get(id);
        let mut subject = ClusterSubject::written(id.clone(), written.clone(), stored.map(AsRef::as_ref));
        if model.saved.is_some() {
            subject.infer_uid(&model.hosts.items);
        }
        let cluster = Cluster {
            id: id.clone(),
            uid: subject.uid.unwrap_or_default(),
            generation: 0,
            deleting: stored.is_some_and(|stored| stored.deleting),
            spec: Ok(subject.spec),
            sip: subject.sip,
            status: stored.map(|stored| stored.status.clone()).unwrap_or_default(),
        };
        clusters.insert(id.clone(), Arc::new(cluster));
    }
    clusters
}

/// Part of a fleet would give a wrong placement, so this waits for all of it.
fn preview_again(model: &mut Model) -> Option<Effect> {
    if model.following.is_previewing
        || model.hosts.freshness != Freshness::Live
        || replace(&mut model.current.preview, true)
    {
        return None;
    }
    let Some(subject) = preview::subject(model) else {
        model.preview = Preview::default();
        return None;
    };
    model.following.is_previewing = true;
    Some(Effect::Preview(Box::new(Job::new(model, subject))))
}

fn follow_etcd(model: &mut Model) -> Option<Effect> {
    let founded = model.cluster().filter(|cluster| cluster.status.phase >= ClusterPhase::Founding);
    let wanted = founded
        .map(|cluster| (cluster.uid.clone(), cluster.status.etcd_cluster_id, cluster.status.amendments));
    if wanted == model.following.etcd {
        return None;
    }
    let probe = Effect::Probe(founded.cloned().map(Box::new));
    if wanted.as_ref().map(|(uid, ..)| uid) != model.following.etcd.as_ref().map(|(uid, ..)| uid) {
        (model.etcd, model.health, model.verdict) = (None, None, None);
    }
    model.following.etcd = wanted;
    Some(probe)
}

/// The tasks pane shows the plan that is unfinished, or else started last, whichever engine runs it.
fn follow_run(model: &mut Model) -> Option<Effect> {
    let queue = model.shown_queue.as_ref().or(model.shown_cluster.as_ref());
    let started = || model.plans.items.values().filter(|plan| plan.status.epoch > Epoch(0));
    let mut latest = started()
        .filter(|plan| Some(&plan.queue()) == queue)
        .max_by_key(|plan| (model.phase(plan).is_unfinished(), plan.status.epoch));
    // A set of components has no pane of its own, so its plan shows unless the cluster's needs watching.
    if model.shown_queue.is_none() && latest.is_none_or(|plan| !plan.phase().is_resumable()) {
        let is_near = |id: ClusterId| {
            set_name(&id).is_some() && queue.is_none_or(|shown| shown.namespace == id.namespace)
        };
        latest = started()
            .filter(|plan| is_near(plan.queue()))
            .chain(latest)
            .max_by_key(|plan| plan.spec.proposed_at);
    }
    let wanted = latest.map(|plan| (plan.id.clone(), plan.resource_version.clone()));
    if wanted == model.following.run {
        return None;
    }
    if wanted.as_ref().map(|(id, _)| id) != model.following.run.as_ref().map(|(id, _)| id) {
        (model.run, model.cursors[Pane::Tasks as usize]) = (None, Cursor::default());
    }
    model.following.run = wanted;
    Some(Effect::ReadRun(Box::new(latest?.as_ref().clone())))
}

/// It waits for the list, so as not to slow that down.
fn inspect_hosts(model: &mut Model) -> Option<Effect> {
    if !model.is_connected() || model.hosts.freshness != Freshness::Live {
        return None;
    }
    if model.now.duration_since(model.following.inspected_at) > INSPECT_EVERY {
        model.following.inspected.clear();
        model.following.inspected_at = model.now;
    }
    let first = model.cursors[Pane::Hosts as usize].index.saturating_sub(INSPECT_ROWS);
    let near = model.fleet.rows.iter().skip(first).take(2 * INSPECT_ROWS);
    let unread: Vec<_> = near.filter(|host| !model.following.inspected.contains(&host.id)).cloned().collect();
    model.following.inspected.extend(unread.iter().map(|host| host.id.clone()));
    (!unread.is_empty()).then_some(Effect::Call(Call::Inspect(unread)))
}
