//! The four things that must never happen. They are judged by what the world saw, whatever the engine says.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use super::fleet::Number;
use super::store::{Key, Reply};
use super::world::World;
use crate::model::ids::Uid;
use crate::model::program::Program;

/// One incarnation of a cluster.
#[derive(Clone)]
pub struct History {
    incarnation: u32,
    pub etcd: u64,
    /// How many writes the client has been told are safe.
    pub acknowledged: u64,
    started: BTreeSet<u64>,
}

#[derive(Clone, Default)]
pub struct Promises {
    pub histories: BTreeMap<Uid, History>,
    /// The clusters for which a disruptive plan has been approved.
    pub disrupted: BTreeSet<Uid>,
    pub writes: u64,
    /// How often a quorum went with a member that died between an engine's check and its change.
    pub unlucky: u64,
    pub broken: Option<String>,
}

impl World {
    pub fn breaks(&mut self, promise: impl Display) {
        self.note(format_args!("BROKEN: {promise}"));
        self.promises.broken.get_or_insert(promise.to_string());
    }

    /// The UID of the cluster that has claimed a host.
    pub fn holder(&self, host: &Key) -> Option<Uid> {
        Some(Uid(self.management.get(host)?["spec"]["consumerRef"]["uid"].as_str()?.to_owned()))
    }

    pub fn checking_claims(&mut self, object: &Key, write: impl FnOnce(&mut Self) -> Reply) -> Reply {
        let (before, reply) = (self.holder(object), write(self));
        if before.zip(self.holder(object)).is_some_and(|(before, after)| before != after) {
            self.breaks(format_args!(
                "a host was given to two clusters: the claim on {} was overwritten",
                object.2
            ));
        }
        reply
    }

    pub fn check_owner(&mut self, changed: Number, by: &str) {
        if self.holder(&changed.key()).is_some_and(|holder| holder.0 != by) {
            self.breaks(format_args!(
                "a host was given to two clusters: {} was changed by another",
                changed.name()
            ));
        }
    }

    /// After etcd has started on a host, with data that it has just made or that it found.
    pub fn check_start(&mut self, number: Number, is_new: bool) {
        let (host, name) = (&self.hosts[&number], number.name());
        let (Some(marker), Some(data)) = (host.marker.clone(), host.data.clone()) else {
            return self
                .breaks(format_args!("a cluster was founded twice, or could be: {name} has unmarked data"));
        };
        let fresh = History {
            incarnation: marker.incarnation,
            etcd: data.cluster,
            acknowledged: data.log.writes,
            started: BTreeSet::new(),
        };
        let history = self.promises.histories.entry(marker.cluster_uid.clone()).or_insert(fresh.clone());
        if marker.incarnation > history.incarnation && self.promises.disrupted.contains(&marker.cluster_uid) {
            *history = fresh;
        }
        // A member that a restore gave up on may come back, and is harmless unless it takes a write.
        if marker.incarnation < history.incarnation {
            return;
        }
        let has_forgotten = !history.started.insert(data.member) && is_new;
        if history.etcd != data.cluster {
            self.breaks(format_args!("a cluster was founded twice: {name} started with another cluster id"));
        } else if has_forgotten {
            self.breaks(format_args!("a cluster was founded twice: {name} started empty under its old id"));
        }
    }

    /// A client writes to this host's cluster, through any API server that takes it.
    pub fn client_writes(&mut self, near: Number) {
        let Some(etcd) = self.hosts[&near].data.as_ref().map(|data| data.cluster) else { return };
        let takes_it =
            |number: &Number| self.hosts[number].runs(Program::KubeApiserver) && self.serves(*number);
        let Some(server) = self.quorum(etcd).into_iter().find(takes_it) else { return };
        let mut found = 0;
        self.commit(etcd, |log| (found, log.writes) = (log.writes, log.writes + 1));
        self.promises.writes += 1;
        match self.hosts[&server].cluster_uid().and_then(|uid| self.promises.histories.get_mut(uid)) {
            Some(history) if history.etcd == etcd && found >= history.acknowledged => {
                history.acknowledged = found + 1
            }
            _ => self
                .breaks(format_args!("an acknowledged write was lost: {} serves without it", server.name())),
        }
    }

    /// Does something to a host or its etcd. An engine cannot be blamed for the members that it has just
    /// `seen_healthy`, should one of them have died since.
    pub fn checking_etcd<T>(
        &mut self,
        number: Number,
        seen_healthy: &[Number],
        title: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.settle(number);
        self.client_writes(number);
        let uid =
            self.hosts[&number].cluster_uid().filter(|uid| !self.promises.disrupted.contains(uid)).cloned();
        let etcd = uid.as_ref().and_then(|uid| self.promises.histories.get(uid)).map(|history| history.etcd);
        let before = etcd.map(|etcd| self.quorum(etcd)).unwrap_or_default();
        let peers =
            before.first().and_then(|first| self.hosts[first].member()).map(|data| data.log.peers.clone());
        let result = title(self);
        // A member that restarts is back at once here, and in life takes its time.
        let was_interrupted = etcd.is_some_and(|etcd| self.quorum(etcd).is_empty());
        self.settle(number);

        let Some(History { etcd, acknowledged, .. }) =
            uid.and_then(|uid| self.promises.histories.get(&uid)).cloned()
        else {
            return result;
        };
        if let Some(peers) = peers.filter(|_| was_interrupted || self.quorum(etcd).is_empty()) {
            if peers.iter().any(|peer| !before.contains(&peer.host) && seen_healthy.contains(&peer.host)) {
                self.promises.unlucky += 1;
            } else {
                self.breaks(format_args!(
                    "the quorum was lost by the engine's own action on {}",
                    number.name()
                ));
            }
        }
        if !self.disks_of(etcd).any(|data| data.log.writes >= acknowledged) {
            self.breaks("an acknowledged write was lost: no disk has it");
        }
        result
    }
}
