//! The interface through which steps read and change a host.

pub mod agent;
pub mod connector;
mod diagnosis;
mod lab_figures;
mod lab_log;
pub mod local;
pub mod remote;
mod scripts;
pub mod supervisor;
#[cfg(test)]
#[path = "../../../tests/hosts/mod.rs"]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

pub use self::connector::{DefaultConnector, HostConnector, Machines};
pub use self::diagnosis::{Diagnoses, diagnose};
use super::access::{Access, Fence, Fenced};
use super::artifacts::Artifact;
use super::route::Route;
use super::ssh::SshError;
use crate::hostconf::containerd;
use crate::model::host::figures::Figures;
use crate::model::host::firewall::Opening;
use crate::model::host::installed::Installed;
use crate::model::host::log::{LogBatch, LogRequest};
use crate::model::host::machine::{Contact, Facts, Service, Volume};
use crate::model::host::patching::PatchState;
use crate::model::host::spec_files::{FileChange, WantedFile};
use crate::model::host::system::{Family, Package};
use crate::model::ids::{Digest, Uid};
use crate::model::program::Program;
use crate::parse::{log_cause, redact};

#[derive(Debug, thiserror::Error)]
pub enum MachineError {
    #[error("{host} is unreachable: {why}")]
    Unreachable { host: String, why: String },
    #[error(transparent)]
    Fenced(#[from] Fenced),
    #[error("on {host}: {cause}")]
    Failed { host: String, cause: String },
    #[error("{host} cannot be used: {error}. Run `quorate plan` to see what to do")]
    Refused { host: String, error: SshError },
}

impl From<MachineError> for Contact {
    fn from(error: MachineError) -> Self {
        match error {
            MachineError::Refused { error: SshError::NoSudo { user, why }, .. } => Self::NoSudo { user, why },
            MachineError::Refused { error: SshError::KeyChanged { shown, is_pinned }, .. } => {
                Self::KeyChanged { shown, is_pinned }
            }
            other => Self::Unreachable(other.to_string()),
        }
    }
}

/// A private file, at a path relative to the host's root. It has no `Debug`, as it may hold a key.
#[derive(Serialize, Deserialize)]
pub struct HostFile {
    pub path: String,
    pub contents: String,
}

impl HostFile {
    pub fn new(path: impl Into<String>, contents: impl Into<String>) -> Self {
        Self { path: path.into(), contents: contents.into() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Staging {
    pub token: String,
    /// A file on this machine. `None` stands for the host's own database.
    pub snapshot: Option<PathBuf>,
    /// Relative to the host's root.
    pub tool: String,
    pub arguments: Vec<String>,
}

/// One of the spec's files. Without a `file`, it is removed.
#[derive(Clone, Serialize, Deserialize)]
pub struct FileEdit {
    pub change: FileChange,
    pub file: Option<WantedFile>,
}

/// A running service as it should be from now on.
#[derive(Serialize, Deserialize)]
pub struct Swap {
    pub program: Program,
    /// Without one, the unit and its drop-ins stay as they are.
    pub service: Option<Service>,
    pub files: Vec<HostFile>,
    pub edits: Vec<FileEdit>,
    /// Deleted while it is stopped.
    pub removes: Vec<String>,
    /// For a balancer, which is then told to read its files again instead of being restarted.
    pub reloads: bool,
}

/// Something done to a host. Each is safe to repeat.
#[derive(Serialize, Deserialize)]
pub enum Change {
    /// Only records the epoch, after which the host refuses every earlier engine.
    RaiseFence,
    /// Writes the files in order, each in one step.
    PutFiles(Vec<HostFile>),
    /// Restarts the units that are not Quorate's, and goes back if one fails. Quorate's own count as unfinished.
    EditFiles(Vec<FileEdit>),
    /// Until this follows `EditFiles`, the files count as not yet written.
    RecordFiles(Vec<FileEdit>),
    /// Installs a binary, if it has the pinned checksum.
    Install(Artifact),
    /// Stores the definition and starts the service if it is not running. It never restarts one.
    EnsureService(Service),
    /// Stops a service gracefully, until it is started or the host boots.
    StopService(Program),
    StartService(Program),
    /// Saves the files that it replaces, and restarts the service.
    Swap(Swap),
    /// Restarts the service on the files that `Swap` saved.
    PutBack(Program),
    /// Ends the rollout of a service once it is healthy.
    Settle(Program),
    /// Deletes binaries, given by their paths.
    RemoveBuilds(Vec<String>),
    /// Stops and removes these services, in order.
    RemoveServices(Vec<Program>),
    /// Has etcd's tool make a data directory, beside the one in use.
    StageData(Staging),
    /// Moves etcd's data aside, and what was staged under this token into its place.
    SwapData {
        token: String,
        marker: String,
    },
    /// Stops every service, deletes the keys and moves etcd's data aside, if they are this cluster's.
    /// A host that `stays` keeps its binaries.
    Reset {
        owner: Uid,
        stays: bool,
    },

    /// Reboots the host, unless it has done so for the plan of this name.
    Reboot(String),
    // The rest are for real hosts only.
    /// Starts a script that goes on without the engine, unless this run has begun already or any other is under way.
    StartPatch {
        owner: Uid,
        plan: String,
        failures: usize,
        script: String,
    },
    /// Undoes `EditFiles`, and restarts these units again.
    PutFilesBack(BTreeSet<String>),
    /// Takes kube-proxy, its rules and its login off a node. It holds the path of the binary.
    RemoveProxy(String),
    /// Stops the containers that a stopped kubelet has left.
    StopContainers,
    PowerOff,
    /// Claims the host for a cluster, unless another has claimed it.
    Claim(Uid),
    /// Removes this cluster's claim.
    Disown(Uid),
    /// Restarts those that are running.
    RestartServices(Vec<Program>),
    /// Writes a balancer's configuration, and reloads it if it is running.
    Reconfigure(Program, HostFile),
    /// With the `names` that this family has for them.
    InstallPackages {
        family: Family,
        packages: BTreeSet<Package>,
        names: Vec<String>,
    },
    SwapOff,
    LoadModules,
    SetSysctls,
    /// Sets the SELinux booleans of HAProxy and keepalived.
    AllowBalancers,
    HoldBackUnattended,
    /// By their names in `/etc/cni/net.d`.
    SetCniConfigsAside(Vec<String>),
    OpenFirewall(Opening),
    /// Listens on these for a while, in place of the services that will.
    BeginPortCheck(Vec<SocketAddr>),
    EndPortCheck,
    Runtime(RuntimeChange),
}

/// Only the name of the variant and the program that it is about, because the rest may hold keys.
impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::json!(self);
        let Some((name, fields)) = json.as_object().and_then(|variant| variant.iter().next()) else {
            return f.write_str(json.as_str().unwrap_or_default());
        };
        match Program::deserialize(fields.get("program").unwrap_or(fields)) {
            Ok(program) => write!(f, "{name} {program}"),
            Err(_) => f.write_str(name),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum RuntimeChange {
    /// Uploads a file, which `InstallPlugins` and `Install` then name by its checksum.
    Upload(Digest, PathBuf),
    InstallPlugins(Digest),
    /// Restarts containerd on upstream's binary, and rolls back if that fails.
    Install {
        archive: Digest,
        runc: Digest,
    },
    /// Restarts containerd if a file has changed, and rolls back if that fails.
    Configure(containerd::Settings),
    LoadImage(Digest, PathBuf),
}

pub type Answer<'a, T> = BoxFuture<'a, Result<T, MachineError>>;

pub trait Machine: Send + Sync {
    /// What the paths in a service's arguments start with.
    fn root(&self) -> &Path;
    fn facts(&self) -> Answer<'_, Facts>;
    /// The facts, and what the operating system is like. Where it may write, it also times the disk.
    fn survey(&self, _: Access) -> Answer<'_, Facts> {
        self.facts()
    }
    fn route(&self) -> Route {
        Route::Direct
    }
    /// Like the figures, it is cheap enough to ask for in the background.
    fn volume(&self) -> Answer<'_, Volume>;
    fn installed(&self) -> Answer<'_, Installed>;
    fn figures(&self) -> Answer<'_, Figures>;

    fn patch_state(&self) -> Answer<'_, PatchState>;
    fn log<'a>(&'a self, request: &'a LogRequest) -> Answer<'a, LogBatch>;
    /// A file that a spec names, if it is there. A lab host is this machine, so it has none.
    fn read<'a>(&'a self, _path: &'a str) -> Answer<'a, Option<String>> {
        Box::pin(async { Ok(None) })
    }
    /// Those of these absolute paths that a service would not find.
    fn absent<'a>(&'a self, _paths: &'a BTreeSet<String>) -> Answer<'a, BTreeSet<String>> {
        Box::pin(async { Ok(BTreeSet::new()) })
    }

    /// The output of the binary at this path, relative to the root. The arguments must make it exit at once.
    /// A simulated machine returns nothing.
    fn said_by<'a>(&'a self, _build: &'a str, _arguments: &'a [String]) -> Answer<'a, String> {
        Box::pin(async { Ok(String::new()) })
    }
    /// The last lines. Only what they quote of a file from a Secret is sure to be masked.
    fn raw_log(&self, program: Program, lines: usize) -> Answer<'_, String>;
    /// The end of the log, with secrets masked and long lines cut.
    fn log_tail(&self, program: Program) -> Answer<'_, String> {
        Box::pin(async move {
            let log = redact::text(&self.raw_log(program, 20).await?);
            Ok(Vec::from_iter(log.lines().map(|line| &line[..line.floor_char_boundary(300)])).join("\n"))
        })
    }
    /// The line of the log that says why the program failed.
    fn failure_cause(&self, program: Program) -> BoxFuture<'_, String> {
        Box::pin(async move {
            match self.raw_log(program, log_cause::LINES).await {
                Ok(log) => log_cause::of(&log).unwrap_or_else(|| "its log is empty".to_owned()),
                Err(error) => format!("its log cannot be read: {error}"),
            }
        })
    }
    /// Which of another host's TCP ports this one cannot connect to. Between lab hosts, none.
    fn closed_ports<'a>(&'a self, _: IpAddr, _: &'a [u16]) -> Answer<'a, Vec<u16>> {
        Box::pin(async { Ok(Vec::new()) })
    }
    /// The MAC address of a machine on this host's link that has this address.
    fn neighbour(&self, _: IpAddr) -> Answer<'_, Option<String>> {
        Box::pin(async { Ok(None) })
    }
    fn change<'a>(&'a self, fence: &'a Fence, change: Change) -> Answer<'a, ()>;
}
