//! What the console is opened on.

use super::theme::Themes;
use crate::drivers::artifacts::Sources;
use crate::drivers::etcd::Endpoints;
use crate::drivers::kube::Scope;
use crate::engine::observe::discovery::Search;
use crate::engine::{Engine, Stop, };
use crate::interop::inventory::Inventory;
use crate::lab::{Embedded, Lab};

pub struct Start {
    pub api: Option<Management>,
    /// A cluster file to lay over the stored cluster of its name.
    pub file: Option<Target>,
    pub saved: Option<Saved>,
    pub outside: Outside,
    pub themes: Themes,
    pub sources: Sources,
    pub stop: Stop,
}

pub struct Management {
    pub engine: Engine,
    pub scope: Scope,
    pub lab: Option<Lab>,
    pub embedded: Option<Embedded>,
}

/// Hosts from files, in place of an API.
pub struct Saved {
    pub name: String,
    pub namespace: String,
    pub inventory: Inventory,
}

/// What can be watched with no management API.
#[derive(Default)]
pub struct Outside {
    pub endpoints: Option<Endpoints>,
    pub search: Option<Search>,
}

impl Outside {
    pub fn is_empty(&self) -> bool {
        self.endpoints.is_none() && self.search.is_none()
    }
}
