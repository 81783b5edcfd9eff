//! A watched collection that knows whether it is live.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::watch::{Fault, Feed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Freshness {
    Loading,
    Live,
    /// What is held may be out of date.
    Failed(Fault),
}

impl Freshness {
    /// A type that is not installed has no objects, so nothing is missed.
    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Failed(Fault::Forbidden(_) | Fault::Broken(_)))
    }

    pub fn is_not_installed(&self) -> bool {
        matches!(self, Self::Failed(Fault::NotInstalled(_)))
    }
}

pub struct Watched<K, V> {
    pub items: BTreeMap<K, V>,
    pub unreadable: BTreeMap<K, String>,
    pub freshness: Freshness,
    /// What the list in progress has named so far.
    listed: BTreeSet<K>,
}

impl<K, V> Default for Watched<K, V> {
    fn default() -> Self {
        Self {
            items: BTreeMap::new(),
            unreadable: BTreeMap::new(),
            freshness: Freshness::Loading,
            listed: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone, V> Watched<K, V> {
    pub fn is_left_over(&self) -> bool {
        self.freshness.has_failed() && !self.items.is_empty()
    }

    pub fn fixed(items: BTreeMap<K, V>) -> Self {
        Self { items, freshness: Freshness::Live, ..Self::default() }
    }

    pub fn fold(&mut self, feed: Feed<K, V>) {
        match feed {
            Feed::Listed(key, value) => {
                self.listed.insert(key.clone());
                self.fold(Feed::Changed(key, value));
            }
            Feed::Synced => {
                let listed = std::mem::take(&mut self.listed);
                self.items.retain(|key, _| listed.contains(key));
                self.unreadable.retain(|key, _| listed.contains(key));
                self.freshness = Freshness::Live;
            }
            Feed::Changed(key, value) => {
                self.unreadable.remove(&key);
                self.items.insert(key, value);
            }
            Feed::Deleted(key) => {
                self.unreadable.remove(&key);
                self.items.remove(&key);
            }
            Feed::Unreadable(key, why) => {
                self.listed.insert(key.clone());
                self.items.remove(&key);
                self.unreadable.insert(key, why);
            }
            Feed::Failed(why) => {
                self.listed.clear();
                if matches!(why, Fault::NotInstalled(_)) {
                    self.items.clear();
                }
                self.freshness = Freshness::Failed(why);
            }
        }
    }
}
