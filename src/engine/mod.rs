//! The loop: observe, plan, approve, run, journal. The console and the CLI drive this same engine.

pub mod backups;
pub mod bundle;
mod clusters;
mod components;
pub mod controller;
pub mod doctor;
mod error;
mod founded;
pub mod import;
pub mod input;
mod logins;
pub mod logs;
mod machines;
pub mod observe;
mod parallel;
pub mod queue;
mod run;
pub mod spec_files;
pub mod state;
mod stop;
mod tunnel;
pub mod watch;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use components::{LocalSources, check_offline};
pub use error::{Error, Result};
pub use run::report_unschedulable;
pub use stop::Stop;

use self::error::on_conflict;
use self::founded::Founded;
pub use self::observe::plan_offline;
use crate::drivers::access::Fence;
use crate::drivers::artifacts::Sources;
use crate::drivers::home::Home;
use crate::drivers::kube::Api;
use crate::drivers::machine::HostConnector;
use crate::drivers::ssh::Ssh;
use crate::model::plan::journal::Entry;

/// The drivers and settings that the parts share. Each folder here has one part, such as [`Self::plans`] or
/// [`Self::observer`], and the files beside this one find clusters and reach their hosts.
#[derive(Clone)]
pub struct Engine {
    pub api: Api,
    pub home: Home,
    pub sources: Sources,
    pub ssh: Ssh,
    pub connector: Arc<dyn HostConnector>,
    pub backup_settings: backups::BackupSettings,
    pub local_sources: Arc<LocalSources>,
    /// How long a step waits for something to come up.
    pub timeout: Duration,
    /// How long a plan that this engine proposes may wait.
    pub plan_lifetime: Duration,
    /// Whether it runs plans outside their maintenance window.
    pub ignores_window: bool,
    pub stop: Stop,
}

impl Engine {
    /// The same engine, which refuses to write once the lease is lost.
    fn fenced(&self, fence: &Fence) -> Self {
        Self { api: self.api.fenced(fence), ..self.clone() }
    }
}

/// What a run tells its caller as it goes.
pub enum Report<'a> {
    /// Something outside the journal, such as waiting for the lease.
    Note(&'a str),
    Event(&'a Entry),
}

pub type Listener<'a> = &'a (dyn Fn(Report) + Sync);

/// No update under these locks can be left half done, so a lock that a panic has poisoned is still usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How this process is named in leases and journals.
pub fn engine_name() -> String {
    format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id())
}
