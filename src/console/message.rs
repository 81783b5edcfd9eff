//! What passes between the screen and the background tasks: effects go out, and messages come back.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use crossterm::event::Event;

use super::commands::{Request as Typed, Transfer};
use super::data::preview::{self, Preview};
use super::terminal::Request;
use crate::drivers::kube::Scope;
use crate::drivers::shell::Shell;
use crate::engine::Target;
use crate::engine::import::Import;
use crate::engine::queue::run_view::RunView;
use crate::engine::state::StateImport;
use crate::engine::watch::{Fault, Observation};
use crate::model::cluster::Cluster;
use crate::model::etcd::EtcdReport;
use crate::model::etcd::discovery::Discovery;
use crate::model::health::Health;
use crate::model::host::power::PowerRequest;
use crate::model::host::{Host, SecretsByHost};
use crate::model::ids::{ClusterId, HostId, PlanId, Uid};
use crate::model::plan::record::{HaltAction, PlanPhase, PlanRecord};
use crate::model::plan::step::Action;
use crate::model::plan::{Intent, Plan, Subject};
use crate::render::kubectl_line::KubectlLine;
use crate::render::plan::{Lines, Tone};

/// Numbers a request, so that a late answer is never shown for a newer one.
pub type Ticket = u64;

pub enum Effect {
    Terminal(Request),
    /// Lends the terminal to a shell.
    Shell(Box<Shell>),
    Preview(Box<preview::Job>),
    Observe(Scope),
    Probe(Option<Box<Cluster>>),
    ReadRun(Box<PlanRecord>),
    Call(Call),
    Job(Ticket, Job),
}

/// Work that the operator waits for behind a dialog.
pub enum Job {
    Plan(Box<Target>, Intent),
    Import(PathBuf),
    Power(PowerRequest),
    Review(PlanId),
    Shell(HostId),
    Typed(Box<Typed>),
}

/// Work that nobody waits for.
pub enum Call {
    PowerStatus(HostId),
    Import(Box<Import>),
    ImportState(Box<StateImport>),
    /// With the reason, if it is an emergency.
    Approve(Box<PlanReview>, Option<String>),
    Propose(Box<Plan>),
    Reject(PlanId, String),
    Halt(PlanId, HaltAction),
    Append(Ticket, Appendix),
    Inspect(Vec<Arc<Host>>),
    Namespaces,
    Kubectl(ClusterId),
    SetFailed(HostId, bool),
}

/// The part of a page that is fetched once it is open.
pub enum Appendix {
    HostYaml(HostId),
    Balancer(Box<Target>),
    SshConfig(Box<Target>),
    Backups(Box<Cluster>),
    Service(Box<PlanRecord>, Action),
}

/// Something that `y` would set in motion.
pub enum Proposal {
    Plan(Box<PlanReview>),
    Import(Box<Import>),
    State(Box<StateImport>),
    Cancel(PlanId),
}

pub struct PlanReview {
    pub plan: Plan,
    /// `None` for a plan that is not stored yet.
    pub record: Option<PlanRecord>,
    /// Which engine would run it, in words.
    pub runner: String,
}

pub enum Msg {
    Input(Event, Instant),
    Observed(Observation),
    User(String),
    Namespaces(Vec<String>),
    Secrets(SecretsByHost),
    Previewed(Box<(Subject, Preview)>),
    ReadyToPreview,
    Etcd(Uid, Result<EtcdReport, Fault>),
    Health(Uid, Box<Result<Health, Fault>>),
    OutsideEtcd(EtcdReport),
    Searched(Result<Discovery, String>),
    Run(Box<Result<RunView, String>>),
    Waiting(Ticket, String),
    Appendix(Ticket, Result<Vec<String>, String>),
    Ended(Ticket, Result<Outcome, String>),
    Notice(Tone, String),
    /// From the work that the console does unasked. It may name a plan that waits.
    News(String),
    RunEnded(Result<Ending, String>),
    /// How to reach a built cluster now, and once the console has closed.
    Kubectl {
        command: KubectlLine,
        later: String,
        warning: Option<String>,
    },
    ShellReady(Ticket, Result<Box<Shell>, String>),
    ShellEnded(Result<String, String>),
}

/// How far something that was approved here has come, in words.
pub enum Ending {
    Done(String),
    Warned(String),
    /// It is in this phase until someone else acts.
    Waits(PlanPhase, String),
}

pub enum Outcome {
    /// A title, what was done, and what was only read or can be done without.
    Report(&'static str, Lines, Lines),
    NeedsPassphrase(Transfer),
    Proposal(Box<Proposal>),
}

pub fn joined(lines: &Lines) -> String {
    Vec::from_iter(lines.iter().map(|(_, line)| line.as_str())).join("\n")
}

impl Job {
    pub fn note(&self) -> String {
        match self {
            Self::Plan(..) | Self::Power(_) => "planning".into(),
            Self::Import(_) => "reading the file".into(),
            Self::Review(_) => "reading the plan".into(),
            Self::Shell(host) => format!("reaching {}", host.name),
            Self::Typed(request) => request.note().into(),
        }
    }
}
