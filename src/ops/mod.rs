//! Every command, once, for both front ends: its flags, what it does and what it reports.
//!
//! To add one, write a file with a type that implements [`Op`], and give it a row in [`jobs`]. It then works in the
//! CLI and after the console's `:`, and is in the help and the completions. `move_leader.rs` is the smallest example,
//! and `docs/internals/architecture.md` has all the steps.

mod access;
mod apply;
mod approve;
mod backup;
mod backups;
mod balancer;
mod bundle;
mod certs;
pub mod clusters;
mod components;
mod convert;
mod defrag;
pub mod describe;
mod destroy;
mod discover;
mod doctor;
mod embedded;
mod exit;
mod explain;
mod flags;
pub mod frontend;
mod halt;
mod hosts;
mod hosts_edit;
mod hosts_import;
mod hosts_inspect;
mod init;
mod kubeconfig;
mod lab;
mod log_set;
mod logs;
mod maintenance;
mod members;
mod move_leader;
mod patch;
mod plan;
mod plans;
mod power;
mod prelude;
mod repair;
mod replace;
mod restore;
mod run;
mod session;
mod shutdown;
mod spec;
mod ssh_config;
pub mod state;
mod status;
#[cfg(test)]
mod tests;
pub mod tree;
mod tunnel;
mod upgrade;
mod workflow;

pub use self::approve::review;
pub use self::exit::Exit;
pub use self::flags::{ConsoleFlags, Global, Target};
pub use self::lab::ways_to_stop;
pub use self::session::{NO_API, Session};
use self::tree::Uses::*;
use self::tree::{Entry, Op, Uses, local, op, parent};
pub use self::workflow::{change_from_file, change_interactively};

// Sets of `Uses` that several commands share. `ANSWERS` is for commands that approve or resume a stored plan.
const READS_HOSTS: &[Uses] = &[Api, Ssh];
const PLANS: &[Uses] = &[Api, Ssh, Timing];
const BUILDS: &[Uses] = &[Api, Ssh, Timing, Binaries, Backups];
const APPLIES: &[Uses] = &[Api, Ssh, Timing, Binaries, Backups, Targets];
const ANSWERS: &[Uses] = &[Api, Ssh, Timing, Binaries, Backups, Targets, Writes];
const OPENS_CONSOLE: &[Uses] = &[Api, Lists, Ssh, Timing, Binaries, Backups, Targets];

/// The commands, grouped by job as the help lists them. A command comes after its parent.
fn jobs() -> [(&'static str, Vec<Entry>); 6] {
    let start = vec![
        local("console", OPENS_CONSOLE),
        local("lab", &[Binaries]),
        op::<lab::Up>("lab up", &[Binaries, Shell]),
        op::<lab::Stop>("lab stop", &[Shell]),
        op::<lab::Down>("lab down", &[Shell]),
        op::<lab::Kubeconfig>("lab kubeconfig", &[]),
        op::<lab::Fail>("lab fail", &[MayWrite]),
        op::<lab::Recover>("lab recover", &[MayWrite]),
        op::<init::Init>("init", &[Api, Binaries, MayWrite]),
        op::<hosts::Hosts>("hosts", &[Api, Lists]),
        op::<hosts_import::Import>("hosts import", &[Api, MayWrite]),
        op::<describe::Describe>("hosts describe", READS_HOSTS),
        op::<hosts_inspect::Inspect>("hosts inspect", &[Api, Ssh, Writes]),
        op::<hosts_edit::Labels>("hosts label", PLANS),
        op::<hosts_edit::Remove>("hosts remove", PLANS),
        op::<explain::Explain>("explain", &[Api]),
        op::<convert::Convert>("convert", &[]),
    ];
    let build = vec![
        op::<plan::Plan>("plan", &[Api, Ssh, Binaries, Backups, Targets]),
        op::<spec::Spec>("spec", &[Api]),
        op::<apply::Schedule>("schedule", &[Api, Timing]),
        op::<apply::Bootstrap>("bootstrap", APPLIES),
        op::<apply::Apply>("apply", APPLIES),
        op::<upgrade::Upgrade>("upgrade", BUILDS),
        op::<destroy::Destroy>("destroy", &[Api, Ssh, Timing, Backups, Targets]),
        parent("logset", "List MatrixOne log sets, or bootstrap one"),
        op::<log_set::List>("logset list", &[Api, Lists]),
        op::<log_set::Bootstrap>("logset bootstrap", &[Api, Timing]),
        op::<log_set::Render>("logset render", &[]),
    ];
    let plans = vec![
        op::<plans::Plans>("plans", &[Api, Lists, Ssh]),
        op::<approve::Approve>("approve", ANSWERS),
        op::<halt::Reject>("reject", &[Api, Writes]),
        op::<halt::Pause>("pause", &[Api, Writes]),
        op::<approve::Resume>("resume", ANSWERS),
        op::<halt::Cancel>("cancel", &[Api, Writes]),
        op::<run::Run>("run", &[Api, Lists, Ssh, Timing, Binaries, Backups, Targets, Writes, Shell]),
    ];
    let inspect = vec![
        op::<status::Status>("status", &[Api, Lists, Ssh]),
        op::<clusters::Clusters>("clusters", &[Api, Lists]),
        op::<logs::Logs>("logs", READS_HOSTS),
        op::<doctor::Doctor>("doctor", &[Api, Ssh, Backups]),
        op::<components::Components>("components", &[Api, Lists, Ssh, Targets]),
        op::<kubeconfig::Kubeconfig>("kubeconfig", &[Api, Writes]),
        op::<tunnel::Tunnel>("tunnel", &[Api, Ssh, Writes]),
        op::<ssh_config::SshConfig>("ssh-config", READS_HOSTS),
        op::<balancer::Balancer>("balancer", &[Api]),
    ];
    let repair = vec![
        op::<patch::Patch>("patch", PLANS),
        op::<patch::Reboot>("reboot", PLANS),
        parent("maintenance", "Take a host out of service, or bring it back"),
        op::<maintenance::Start>("maintenance start", PLANS),
        op::<maintenance::End>("maintenance end", PLANS),
        op::<shutdown::Shutdown>("shutdown", &[Api, Ssh, Timing, Backups]),
        op::<shutdown::Startup>("startup", PLANS),
        op::<replace::Replace>("replace", BUILDS),
        parent("etcd", "Inspect, back up, restore or maintain a cluster's etcd"),
        op::<members::Members>("etcd members", READS_HOSTS),
        op::<discover::Discover>("etcd discover", READS_HOSTS),
        op::<backup::Backup>("etcd backup", &[Api, Ssh, Timing, Backups]),
        op::<backups::Backups>("etcd backups", &[Api, Lists, Backups]),
        op::<restore::Restore>("etcd restore", BUILDS),
        op::<restore::Recover>("etcd recover", BUILDS),
        op::<defrag::Defrag>("etcd defrag", PLANS),
        op::<repair::Repair>("etcd repair", PLANS),
        op::<move_leader::MoveLeader>("etcd move-leader", PLANS),
        op::<certs::Certs>("certs", READS_HOSTS),
        op::<certs::Renew>("certs renew", PLANS),
        parent("power", "Show or switch a host's power"),
        op::<power::Status>("power status", &[Api]),
        op::<power::On>("power on", PLANS),
        op::<power::Off>("power off", PLANS),
        op::<power::Reboot>("power reboot", PLANS),
        op::<power::Trust>("power trust", &[Api, Writes]),
    ];
    let administer = vec![
        parent("embedded", "Check or stop the embedded management API"),
        op::<embedded::Status>("embedded status", &[]),
        op::<embedded::Stop>("embedded stop", &[Shell]),
        parent("access", "Let other people use the embedded management API"),
        op::<access::Add>("access add", &[Api, Lists, Embedded, Writes]),
        op::<access::List>("access list", &[Embedded]),
        op::<access::Remove>("access remove", &[Embedded, Writes]),
        parent("state", "Back up or move the management API's state, keys included"),
        op::<state::Export>("state export", &[Api, Writes]),
        op::<state::Import>("state import", &[Api, Writes]),
        op::<bundle::Bundle>("bundle", &[Binaries]),
        local("completions", &[]),
        local("man", &[]),
        local("schema", &[]),
    ];
    [
        ("Get started", start),
        ("Build and change clusters", build),
        ("Review and run plans", plans),
        ("Inspect and connect", inspect),
        ("Maintain and repair", repair),
        ("Administer Quorate", administer),
    ]
}
