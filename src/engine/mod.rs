//! The loop: observe, plan, approve, run, journal. The console and the CLI drive this same engine.

mod approvals;
pub mod backups;
mod builds;
pub mod bundle;
mod catch_up;
mod certificates;
mod checks;
mod components;
mod contact;
pub mod discovery;
pub mod doctor;
mod drains;
mod duties;
mod error;
mod executor;
mod flags;
mod founded;
mod halting;
pub mod health;
pub mod import;
mod inspect;
mod journal;
mod kubelets;
mod lease;
mod log_set;
mod logins;
pub mod observer;
mod picture;
mod power;
pub mod probes;
mod remaining;
pub mod requests;
mod resuming;
mod rights;
mod run;
pub mod run_view;
mod serve;
mod sip_services;
pub mod state;
mod steps;
mod stop;
mod tunnel;
mod upkeep;
mod vigil;

use std::sync::Arc;
use std::time::Duration;

pub use components::{Brought, check_offline};
pub use error::Error;
pub use picture::{Target, TargetKind, plan_offline};
pub use stop::Stop;

use crate::drivers::artifacts::Sources;
use crate::drivers::home::Home;
use crate::drivers::kube::Api;
use crate::drivers::machine::Machinery;
use crate::drivers::ssh::Ssh;
use crate::model::journal::Entry;

#[derive(Clone)]
pub struct Engine {
    pub api: Api,
    pub home: Home,
    pub sources: Sources,
    pub ssh: Ssh,
    pub machinery: Arc<dyn Machinery>,
    pub backups: backups::BackupSettings,
    pub brought: Arc<Brought>,
    /// How long a step waits for something to come up.
    pub patience: Duration,
    /// How long a plan that this engine proposes may wait.
    pub plan_lifetime: Duration,
    pub stop: Stop,
}

/// What a run tells its caller as it goes.
pub enum Report<'a> {
    /// Something outside the journal, such as waiting for the lease.
    Note(&'a str),
    Event(&'a Entry),
}

pub type Listener<'a> = &'a (dyn Fn(Report) + Sync);

/// How this process is named in leases and journals.
pub fn engine_name() -> String {
    format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
