//! Brings what is derived from the watched objects up to date, once for each batch of messages.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

use super::preview::Preview;
use super::watched::Freshness;
use super::{Data, News, fleet};
use crate::console::message::Effect;
use crate::engine::observe::health::NOT_PUBLISHED;
use crate::engine::watch::Fault;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::health::Health;
use crate::model::ids::{ClusterId, Epoch};
use crate::model::plan::record::LeaseKind;
use crate::model::plan::{ClusterSubject, Subject};
use crate::model::spec::Written;
use crate::planner::doctor::verdict::{self, Verdict};
use crate::planner::membership::liveness;
use crate::render::plan::Tone;

/// Lets the next [`settle`] take a pass over the whole fleet. Says whether any host has changed.
pub fn take_news(data: &mut Data) -> bool {
    let news = std::mem::take(&mut data.news);
    if news == News::Regroup {
        data.current.fleet = false;
    }
    news != News::None
}

/// Says whether the hosts were grouped again.
pub fn settle(data: &mut Data, effects: &mut Vec<Effect>) -> bool {
    if !replace(&mut data.current.clusters, true) {
        set_file_aside(data);
        data.all_clusters = clusters(data);
        // The first cluster is known only once all have loaded. A running plan may be creating the shown one.
        let is_loading = data.place.has_api && data.clusters.freshness == Freshness::Loading;
        let first = data.all_clusters.keys().next().cloned();
        if data.cluster().is_none() && data.runs == 0 && !is_loading && first != data.shown_cluster {
            data.shown_cluster = first;
            data.preview = Preview::default();
            data.current.fleet = false;
        }
    }
    let regroups = !replace(&mut data.current.fleet, true);
    if regroups {
        data.fleet = fleet::group(data);
    }
    effects.extend(follow_etcd(data));
    effects.extend(follow_run(data));
    data.notice
        .expire(data.plans.items.values().map(|plan| (plan.id.name.as_str(), plan.phase_at(data.now))));
    regroups
}

/// The file that the console was opened on, if its cluster is in the scope on screen.
fn file_in_scope(data: &Data) -> Option<(&ClusterId, &Written)> {
    let request =
        data.choices.file.as_ref().filter(|file| data.place.scope.includes(file.subject.namespace()))?;
    request.subject.cluster().zip(request.file.as_ref())
}

/// The file stands for the cluster only until the stored spec changes. After that it would undo the change.
fn set_file_aside(data: &mut Data) {
    let Some((id, file)) = file_in_scope(data) else { return };
    let watched = if file.sip.is_some() { &data.sip_clusters } else { &data.clusters };
    if watched.freshness != Freshness::Live {
        return;
    }
    let stored = watched.items.get(id);
    let is_edited = stored.is_some_and(|stored| stored.spec.as_ref() != Ok(&file.spec));
    let now = stored.map(|stored| (stored.uid.clone(), stored.generation));
    if *data.choices.stored_under_file.get_or_insert_with(|| now.clone()) == now {
        return;
    }
    if is_edited {
        let said =
            "The stored spec has changed since the console was opened. Plans now use it, not the file.";
        data.notice.set(Tone::Warning, said);
    }
    data.choices.file = None;
}

pub fn verdict(data: &Data) -> Option<Verdict> {
    let mut cluster =
        data.cluster().filter(|cluster| cluster.status.phase >= ClusterPhase::Founding)?.clone();
    let report = data.report().filter(|(_, is_current)| *is_current).map(|(report, _)| report);
    let health = data.current_health().zip(report).map(|(health, report)| {
        let mut etcd = report.clone();
        // Only the slower probe reads the standbys' volumes.
        if etcd.disagreements.is_empty() {
            etcd.disagreements.clone_from(&health.etcd.disagreements);
        }
        Health { etcd, ..health.clone() }
    });
    cluster.status.silent_since =
        liveness::still_silent(&cluster, &data.hosts.items, health.as_ref(), data.now);
    let why = match &data.health {
        Some(Err(Fault::Forbidden(_))) => NOT_PUBLISHED.to_owned(),
        Some(Err(fault)) => fault.to_string(),
        _ => "there is no recent answer".to_owned(),
    };
    let lease = data.leases.items.get(&(cluster.id.queue(), LeaseKind::Run));
    let is_running = lease.is_some_and(|lease| lease.is_live(data.now));
    Some(verdict::judge(&cluster, health.as_ref().ok_or(&why), is_running, data.now))
}

fn clusters(data: &Data) -> BTreeMap<ClusterId, Arc<Cluster>> {
    let mut clusters = data.sip_clusters.items.clone();
    clusters.extend(data.clusters.items.clone());
    if let Some((id, written)) = file_in_scope(data) {
        let stored = if written.sip.is_some() { &data.sip_clusters } else { &data.clusters }.items.get(id);
        let mut subject = ClusterSubject::written(id.clone(), written.clone(), stored.map(AsRef::as_ref));
        if data.saved.is_some() {
            subject.infer_uid(&data.hosts.items);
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

fn follow_etcd(data: &mut Data) -> Option<Effect> {
    let founded = data.cluster().filter(|cluster| cluster.status.phase >= ClusterPhase::Founding);
    let wanted = founded
        .map(|cluster| (cluster.uid.clone(), cluster.status.etcd_cluster_id, cluster.status.amendments));
    if wanted == data.following.etcd {
        return None;
    }
    let probe = Effect::Probe(founded.cloned().map(Box::new));
    if wanted.as_ref().map(|(uid, ..)| uid) != data.following.etcd.as_ref().map(|(uid, ..)| uid) {
        data.etcd = None;
        data.health = None;
        data.verdict = None;
    }
    data.following.etcd = wanted;
    Some(probe)
}

/// The tasks pane shows the plan that is unfinished, or else started last, whichever engine runs it.
fn follow_run(data: &mut Data) -> Option<Effect> {
    let queue = data.shown_queue.clone().or(data.shown_cluster.as_ref().map(ClusterId::queue));
    let started = || data.plans.items.values().filter(|plan| plan.status.epoch > Epoch(0));
    let mut latest = started()
        .filter(|plan| Some(plan.queue()) == queue)
        .max_by_key(|plan| (data.phase(plan).is_unfinished(), plan.status.epoch));
    // A set of components has no pane of its own, so its plan shows unless the cluster's needs watching.
    if data.shown_queue.is_none() && latest.is_none_or(|plan| !plan.phase().is_resumable()) {
        let of_sets = started().filter(|plan| matches!(plan.queue().subject(), Subject::Components(_)));
        let near =
            of_sets.filter(|plan| queue.as_ref().is_none_or(|shown| shown.namespace == plan.id.namespace));
        latest = near.chain(latest).max_by_key(|plan| plan.spec.proposed_at);
    }
    let wanted = latest.map(|plan| (plan.id.clone(), plan.resource_version.clone()));
    if wanted == data.following.run {
        return None;
    }
    if wanted.as_ref().map(|(id, _)| id) != data.following.run.as_ref().map(|(id, _)| id) {
        data.run = None;
    }
    data.following.run = wanted;
    Some(Effect::ReadRun(Box::new(latest?.as_ref().clone())))
}
