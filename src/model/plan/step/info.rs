//! All that is known of a step apart from how it is carried out.

use std::borrow::Cow;

use crate::model::ids::HostId;
use crate::model::program::Program;

pub const CHECK_RIGHTS: &str =
    "Check your rights, and any admission policy or webhook, in the management API";
pub const CHECK_MEMBERS: &str = "See `quorate etcd members`, and bring back any member that is down";
pub const CHECK_PEERS: &str = "Check that the members reach each other on port 2380; `quorate etcd members` shows which member is not serving";
pub const CHECK_API_SERVERS: &str = "Check the API servers with `quorate status`";
pub const CHECK_DISK: &str = "Check that the host is up and has room on its disk";
pub const CHECK_SSH: &str = "Check that the host is up, and that SSH reaches it";
pub const CHECK_BINARIES: &str =
    "Check where the binaries come from, including --binaries, and that the disk has room for them";
pub const CHECK_METAL3: &str = "Look at the BareMetalHost's status, and at the host's console";
/// The title of the steps that reset a host.
pub const RESET: &str = "stop everything, delete the keys, and move data aside";

pub struct StepInfo<'a> {
    /// With the place, it makes the step's id. Journals name steps by id, so it never changes.
    pub verb: Cow<'static, str>,
    /// The name of the host or the component that it is for.
    pub place: Option<&'a str>,
    pub host: Option<&'a HostId>,
    /// The branch of the task tree that shows it.
    pub group: &'a str,
    /// What is done, without saying where.
    pub title: Cow<'static, str>,
    /// What to look at when it has failed.
    pub remedy: &'static str,
    pub replay: Replay,
    pub loss: DataLoss,
}

/// What a resumed plan does about a step that an earlier attempt finished.
#[derive(Clone, Copy, PartialEq)]
pub enum Replay {
    /// It runs again, and finds out for itself that there is nothing to do.
    Repeat,
    /// It is passed over, because it would undo later steps or restart something again.
    Skip,
}

/// When a step destroys data.
#[derive(Clone, Copy)]
pub enum DataLoss {
    Never,
    Always,
    /// The plan destroys its subject.
    IfDestroying,
    /// The host is taken from another cluster.
    IfTakenOver,
    IfComponentsLose,
    /// New flags give up data or credentials.
    IfFlagsForfeit,
}

pub fn repeatable<'a>(
    verb: impl Into<Cow<'static, str>>,
    group: &'a str,
    title: impl Into<Cow<'static, str>>,
    remedy: &'static str,
) -> StepInfo<'a> {
    let (verb, title, replay) = (verb.into(), title.into(), Replay::Repeat);
    StepInfo { verb, place: None, host: None, group, title, remedy, replay, loss: DataLoss::Never }
}

pub fn once<'a>(
    verb: impl Into<Cow<'static, str>>,
    group: &'a str,
    title: impl Into<Cow<'static, str>>,
    remedy: &'static str,
) -> StepInfo<'a> {
    StepInfo { replay: Replay::Skip, ..repeatable(verb, group, title, remedy) }
}

impl<'a> StepInfo<'a> {
    pub fn on(self, host: &'a HostId) -> Self {
        Self { place: Some(&host.name), host: Some(host), ..self }
    }

    pub fn loses(self, loss: DataLoss) -> Self {
        Self { loss, ..self }
    }
}

/// The group of the steps that start or restart a service.
pub fn group_of(program: Program) -> &'static str {
    match program {
        Program::Etcd => "etcd",
        Program::Haproxy | Program::Keepalived => "endpoint",
        Program::KubeApiserver => "API servers",
        _ => "controllers",
    }
}
