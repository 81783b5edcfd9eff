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
use crate::model::components::ledger::MADE_BY;
use crate::model::components::part::{ObjectId, Part};
use crate::model::components::work::{Cascade, PartWork, Prune};
use crate::model::text::list;
use crate::parse::object::text;
use crate::planner::components::cascade::{self, unshown};
use crate::planner::components::judging::{holds_data, maker, reprieve};

impl Task<'_> {
    pub(super) async fn prune(&self) -> Result<Outcome> {
        for release in &self.work.uninstalls {
            self.uninstall(release).await?;
        }
        // A chart that its step rendered again may have kept an object after all.
        let wanted = BTreeSet::from_iter(self.bundle.kept().flat_map(Part::ids));
        let prunes = Vec::from_iter(self.work.prunes.iter().filter(|prune| !wanted.contains(&prune.id)));
        let mut groups = BTreeMap::<Reverse<(bool, Class)>, Vec<&Prune>>::new();
        for prune in prunes.iter().filter(|prune| prune.stays.is_none()) {
            groups.entry(Reverse((prune.id.inner, kinds::class(&prune.id)))).or_default().push(prune);
        }
        let mut in_use = Vec::new();
        for (Reverse((inner, _)), prunes) in groups {
            let api_target = self.api_target(inner).await?;
            for prunes in prunes.chunks(8) {
                let ids = prunes.iter().filter(|prune| prune.cascade != Some(Cascade::Unknown));
                let ids = ids.map(|prune| prune.id.clone()).collect();
                self.retry("what would go with it", || self.check_cascade(api_target.objects(), &ids))
                    .await?;
                let each: Vec<_> =
                    prunes.iter().map(|prune| self.delete(api_target.objects(), prune)).collect();
                in_use.extend(try_join_all(each).await?.into_iter().flatten());
            }
        }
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

    /// Stops the plan if deleting these would now take data that it did not show.
    pub async fn check_cascade(&self, objects: &Objects, ids: &BTreeSet<ObjectId>) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let lineage = lineage::read(objects, ids).await?;
        // Another step may be deleting the other owner of something at the same time.
        let pruned = self.whole.parts.iter().flat_map(PartWork::deletes).map(|prune| &prune.id);
        match unshown(self.whole, &pruned.chain(ids).cloned().collect(), &lineage).as_slice() {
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
        let deleted = cascade::deleted(self.whole, id.inner);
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
        let Some((resource, live)) = self.retry(&what, || look(objects, id)).await? else {
            return Ok(None);
        };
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
    let Some(resource) = objects.resource_of(id).await? else { return Ok(None) };
    Ok(objects.get(&resource, id).await?.map(|live| (resource, live)))
}
