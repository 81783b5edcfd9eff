//! What Kubernetes' garbage collector takes after a deletion. An object goes once all its owners have gone, and
//! with its Namespace or its CRD.

use std::collections::{BTreeMap, BTreeSet};

use crate::manifests::kinds::{self, Class};
use crate::model::components::part::ObjectId;
use crate::model::components::work::{Cascade, ComponentWork, PartWork};

/// The objects that hold data, and all their owners however far up.
#[derive(Default)]
pub struct Lineage {
    /// By UID.
    pub objects: BTreeMap<String, Dependent>,
    /// The UIDs of owners that no longer exist.
    pub gone: BTreeSet<String>,
}

pub struct Dependent {
    pub id: ObjectId,
    pub holds_data: bool,
    pub owners: BTreeSet<String>,
    /// Its Namespace and its CRD.
    pub within: Vec<ObjectId>,
}

impl Lineage {
    /// For each of the `deleted`, the data that follows it. What needs several to go is put down to one of them.
    pub fn takings(&self, deleted: &BTreeSet<ObjectId>) -> BTreeMap<ObjectId, BTreeSet<ObjectId>> {
        let (mut owned, mut contained) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut owners_left = BTreeMap::new();
        for (uid, object) in &self.objects {
            object.owners.iter().for_each(|owner| owned.entry(owner).or_default().push(uid));
            object.within.iter().for_each(|outer| contained.entry(outer).or_default().push(uid));
            owners_left.insert(uid, object.owners.iter().filter(|owner| !self.gone.contains(*owner)).count());
        }
        // Each that goes, with the deletion that causes it, and whether the collector takes it.
        let first = self.objects.iter().filter(|(_, object)| deleted.contains(&object.id));
        let mut next: Vec<_> = first.map(|(uid, object)| (uid, &object.id, false)).collect();
        let (mut takings, mut going, mut collected) =
            (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new(), BTreeSet::new());
        while let Some((uid, cause, is_collected)) = next.pop() {
            let object = &self.objects[uid];
            // Quorate itself deletes no Namespace, and only a CRD that has no objects. The garbage collector
            // deletes both.
            if is_collected && collected.insert(uid) {
                let is_shown = deleted.contains(&object.id) && kinds::class(&object.id) != Class::Definition;
                if object.holds_data && !is_shown {
                    takings.entry(cause.clone()).or_default().insert(object.id.clone());
                }
                let inside = contained.get(&object.id).into_iter().flatten();
                next.extend(inside.map(|inner| (*inner, cause, true)));
            }
            for dependent in going.insert(uid).then(|| owned.get(uid)).into_iter().flatten().flatten() {
                let left = owners_left.entry(dependent).or_insert(1);
                *left = left.saturating_sub(1);
                next.extend((*left == 0).then_some((*dependent, cause, true)));
            }
        }
        takings
    }
}

/// What a plan deletes in the target, or in its `inner` API.
pub fn deleted(work: &ComponentWork, inner: bool) -> BTreeSet<ObjectId> {
    work.deletions().map(|(id, _)| id).filter(|id| id.inner == inner).cloned().collect()
}

/// What a plan deletes and does not make again.
pub fn pruned(work: &ComponentWork) -> BTreeSet<ObjectId> {
    work.parts.iter().flat_map(PartWork::deletes).map(|prune| prune.id.clone()).collect()
}

/// Adds what follows these deletions to the plan. With no `lineage` it is unknown, which counts as a loss.
pub fn show(work: &mut ComponentWork, deleted: &BTreeSet<ObjectId>, lineage: Option<&Lineage>) {
    let mut takings = lineage.map(|lineage| lineage.takings(deleted));
    for part in &mut work.parts {
        let changes = part.changes.iter_mut().map(|change| (&change.id, &mut change.cascade));
        let prunes = part.prunes.iter_mut().map(|prune| (&prune.id, &mut prune.cascade));
        let hooks =
            part.release.iter_mut().chain(&mut part.uninstalls).flat_map(|release| &mut release.hooks);
        let hooks = hooks.map(|hook| (&hook.id, &mut hook.cascade));
        for (id, cascade) in changes.chain(hooks).chain(prunes).filter(|(id, _)| deleted.contains(id)) {
            *cascade = match &mut takings {
                Some(takings) => takings.remove(id).map(Cascade::Takes),
                None => Some(Cascade::Unknown),
            };
        }
    }
}

/// Data that would now follow the `deleted`, and that the plan did not show.
pub fn unshown(work: &ComponentWork, deleted: &BTreeSet<ObjectId>, lineage: &Lineage) -> Vec<ObjectId> {
    let mut shown: BTreeSet<&ObjectId> = work.emptied().collect();
    for (_, cascade) in work.deletions() {
        if let Some(Cascade::Takes(ids)) = cascade {
            shown.extend(ids);
        }
    }
    lineage.takings(deleted).into_values().flatten().filter(|id| !shown.contains(id)).collect()
}
