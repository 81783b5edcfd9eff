//! Deletes what a component no longer has, in the opposite order to applying it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::Task;
use crate::drivers::kube::{Objects, Resource};
use crate::drivers::wait::{self};
use crate::engine::components::lineage;
use crate::engine::components::observing::instances;
use crate::engine::run::{Outcome, not_yet};
use crate::engine::{Error, Result};
use crate::manifests::kinds::{self, Class, items};
use crate::manifests::release::belongs_to;
use crate::model::components::ledger::MADE_BY;
use crate::model::components::part::{ObjectId, Part};
use crate::model::components::work::{Cascade, Prune};
use crate::model::text::list;
use crate::parse::object::text;
use crate::planner::components::cascade::{self, unshown};
use crate::planner::components::judging::{holds_data, maker, reprieve};
use crate::planner::components::release::regard_as_made;

impl Task<'_> {
    pub(super) async fn prune(&self) -> Result<Outcome> {
        // A chart that its step rendered again may have kept an object after all.
        let wanted = BTreeSet::from_iter(self.bundle.kept().flat_map(Part::ids));
        let prunes = Vec::from_iter(self.work.prunes.iter().filter(|prune| !wanted.contains(&prune.id)));
        let mut due = Vec::from_iter(prunes.iter().copied().filter(|prune| prune.stays.is_none()));
        // Helm would delete an operator together with the objects that it has to finalize. A chart with a hook for
        // the occasion sees to that itself.
        let mut hooks = self.work.uninstalls.iter().flat_map(|release| &release.hooks);
        if hooks.all(|hook| hook.event != "pre-delete") {
            let is_custom = |prune: &mut &Prune| !prune.id.inner && kinds::class(&prune.id) == Class::Custom;
            let custom = Vec::from_iter(
                due.extract_if(.., |prune| !self.work.uninstalls.is_empty() && is_custom(prune)),
            );
            self.delete_all(custom).await?;
        }
        for release in &self.work.uninstalls {
            self.uninstall(release).await?;
        }
        let in_use = self.delete_all(due).await?;
        for prune in prunes.iter().filter(|prune| prune.stays.is_some() && !prune.id.inner) {
            self.retry(&prune.id.to_string(), || self.disown(&self.all.target, &prune.id)).await?;
        }
        let written = self.all.ledger_writer.write(|ledger| {
            for prune in &prunes {
                ledger.objects.remove(&prune.id);
            }
            let mut users = ledger
                .objects
                .values()
                .map(|made| &made.part)
                .chain(ledger.releases.values().map(|it| &it.part));
            if users.all(|part| *part != self.part.name) {
                ledger.parts.remove(&self.part.name);
            }
        });
        written.await?;
        let why = "these CRDs are kept, as they have got objects since the plan was made";
        Ok(if in_use.is_empty() {
            Outcome::Done
        } else {
            Outcome::Warned(format!("{why}: {}", list(in_use)))
        })
    }

    /// Gives the names of the CRDs that are kept because they have objects.
    async fn delete_all(&self, prunes: Vec<&Prune>) -> Result<Vec<String>> {
        let mut groups = BTreeMap::<Reverse<(bool, Class)>, Vec<&Prune>>::new();
        for prune in prunes {
            groups.entry(Reverse((prune.id.inner, kinds::class(&prune.id)))).or_default().push(prune);
        }
        let mut in_use = Vec::new();
        for (Reverse((inner, _)), prunes) in groups {
            let api_target = self.api_target(inner).await?;
            for prunes in prunes.chunks(8) {
                let ids = || prunes.iter().map(|prune| prune.id.clone()).collect();
                self.retry("what would go with it", || self.check_cascade(api_target.objects(), ids()))
                    .await?;
                let each: Vec<_> =
                    prunes.iter().map(|prune| self.delete(api_target.objects(), prune)).collect();
                in_use.extend(try_join_all(each).await?.into_iter().flatten());
            }
        }
        Ok(in_use)
    }

    /// Stops the plan if deleting these would now take data that it did not show.
    pub async fn check_cascade(&self, objects: &Objects, mut ids: BTreeSet<ObjectId>) -> Result<()> {
        // For these, the loss of whatever they own has been confirmed.
        for (id, _) in self.whole.deletions().filter(|(_, cascade)| *cascade == Some(&Cascade::Unknown)) {
            ids.remove(id);
        }
        if ids.is_empty() {
            return Ok(());
        }
        let lineage = lineage::read(objects, &ids).await?;
        // Another step may be deleting the other owner of something at the same time.
        ids.extend(cascade::pruned(self.whole));
        match unshown(self.whole, &ids, &lineage).as_slice() {
            [] => Ok(()),
            data => Err(more_data(list(data))),
        }
    }

    /// Takes Quorate's mark off an object that stays, so that another set can have it.
    async fn disown(&self, objects: &Objects, id: &ObjectId) -> Result<()> {
        match look(objects, id).await? {
            Some((resource, live)) if maker(&live) == Some(self.owner) => {
                Ok(objects.amend(&resource, id, &live, json!({"annotations": {MADE_BY: null}})).await?)
            }
            _ => Ok(()),
        }
    }

    /// Waits for those objects of a CRD to go that this plan deletes.
    async fn is_in_use(&self, objects: &Objects, id: &ObjectId, crd: &Value) -> Result<bool> {
        let deleted = cascade::pruned(self.whole);
        let settled = || async {
            match instances(objects, crd, id.inner).await.map_err(not_yet)? {
                Some(ids) if ids.is_empty() => Ok(false),
                Some(ids) if ids.iter().all(|id| deleted.contains(id)) => {
                    Err(not_yet(format!("{} must go first", list(ids))))
                }
                _ => Ok(true),
            }
        };
        Ok(wait::until(&format!("the objects of {id} to go"), self.limit, |why| self.say(why), settled)
            .await?)
    }

    /// Gives the name of a CRD that is kept because deleting it would delete other people's objects.
    pub(super) async fn delete(&self, objects: &Objects, prune: &Prune) -> Result<Option<String>> {
        let (id, what) = (&prune.id, prune.id.to_string());
        let Some((resource, mut live)) = self.retry(&what, || look(objects, id)).await? else {
            return Ok(None);
        };
        // What a release had when it was taken over has no mark of Quorate's.
        if self.work.release.iter().chain(&self.work.uninstalls).any(|release| belongs_to(&live, &release.id))
        {
            regard_as_made(&mut live, self.whole);
        }
        let is_reprieved = reprieve(id, Some(&live), self.owner).is_some();
        let is_in_use = !is_reprieved
            && kinds::class(id) == Class::Definition
            && self.is_in_use(objects, id, &live).await?;
        if is_reprieved || is_in_use {
            self.retry(&what, || self.disown(objects, id)).await?;
            return Ok(is_in_use.then(|| id.name.clone()));
        }
        if holds_data(id, &live) && !prune.loses_data {
            return Err(more_data(id));
        }
        self.retry(&what, || async { Ok(objects.delete(&resource, id, &live).await?) }).await?;
        let is_gone = || async {
            let now = objects.get(&resource, id).await.map_err(not_yet)?;
            let Some(now) = now.filter(|now| now["metadata"]["uid"] == live["metadata"]["uid"]) else {
                return Ok(None);
            };
            Err(not_yet(format!("{id} is held by {}", list(items(&now["metadata"]["finalizers"]).map(text)))))
        };
        Ok(wait::until(&format!("{id} to go"), self.limit, |why| self.say(why), is_gone).await?)
    }
}

pub(super) fn more_data(what: impl Display) -> Error {
    Error::Stale(format!("the data of {what} would be lost too, which the plan did not show"))
}

pub(super) async fn look(objects: &Objects, id: &ObjectId) -> Result<Option<(Resource, Value)>> {
    // A hook with `generateName` has no name yet.
    let Some(resource) = objects.resource_of(id).await?.filter(|_| !id.name.is_empty()) else {
        return Ok(None);
    };
    Ok(objects.get(&resource, id).await?.map(|live| (resource, live)))
}
