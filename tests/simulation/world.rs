//! Everything outside the engines, and the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use tokio::time::Instant;

use super::disk::{Condition, Host};
use super::etcd::Raft;
use super::fleet::{Number, Site};
use super::promises::Promises;
use super::store::Store;
use crate::drivers::kube::Kind;
use crate::model::ids::Uid;

#[derive(Clone, Default)]
pub struct World {
    pub site: Site,
    pub management: Store,
    /// By the cluster's UID. A restore does not take these back.
    pub workloads: BTreeMap<Uid, Store>,
    pub hosts: BTreeMap<Number, Host>,
    pub rafts: BTreeMap<u64, Raft>,
    /// The hosts whose etcd keeps exiting.
    pub starting: BTreeSet<Number>,
    /// The hosts that may be in the middle of a patch or a boot.
    pub patching: BTreeSet<Number>,
    pub promises: Promises,
    pub trace: Vec<String>,
    /// The time that it had when it was last paused, and when it was resumed.
    clock: (Duration, Option<Instant>),
}

impl World {
    /// Hosts are numbered from 1, in the order of their classes.
    pub fn new<'a>(site: Site, classes: impl IntoIterator<Item = &'a str>) -> Self {
        let mut world = Self { site, ..Self::default() };
        for (class, number) in classes.into_iter().zip((1..).map(|number| Number(site, number))) {
            world.management.put(Kind::HOST, number.object(class));
            world.hosts.insert(number, Host::new(number));
        }
        world
    }

    pub fn now(&self) -> Duration {
        self.clock.0 + self.clock.1.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn start_clock(&mut self) {
        self.clock.1 = Some(Instant::now());
    }

    pub fn stop_clock(&mut self) {
        self.clock = (self.now(), None);
    }

    pub fn note(&mut self, what: impl Display) {
        self.trace.push(format!("{:8.3} {what}", self.now().as_secs_f64()));
    }

    pub fn set_condition(&mut self, number: Number, condition: Condition) {
        self.note(format_args!("{} is {condition:?}", number.name()));
        self.client_writes(number);
        let now = self.now();
        self.hosts.get_mut(&number).unwrap().set_condition(condition, now);
        self.settle(number);
    }
}
