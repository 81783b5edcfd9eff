//! The closed set of things that a plan can do. A step is a value: never shell text or a path.
//!
//! Steps come in families. Each family's file lists its steps, and describes each of them once, in `info`.

mod backup;
mod build;
mod catch_up;
mod component;
mod etcd;
mod host;
mod info;
mod inventory;
mod log_set;
mod maintenance;
mod member;
mod power;
mod restore;
mod rollout;
mod schedule;
mod teardown;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::host::system::HostPrep;

pub use self::backup::BackupStep;
pub use self::build::BuildStep;
pub use self::catch_up::CatchUpStep;
pub use self::component::ComponentStep;
pub use self::etcd::EtcdStep;
pub use self::host::HostStep;
pub use self::info::{DataLoss, Replay, StepInfo};
pub use self::inventory::InventoryStep;
pub use self::log_set::LogSetStep;
pub use self::maintenance::MaintenanceStep;
pub use self::member::MemberStep;
pub use self::power::PowerStep;
pub use self::restore::RestoreStep;
pub use self::rollout::RolloutStep;
pub use self::schedule::ScheduleStep;
pub use self::teardown::TeardownStep;

/// The most steps of one plan that run at a time.
pub const PARALLEL_STEPS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepId(pub String);

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub id: StepId,
    /// The steps that must finish first. They always come earlier in the plan.
    pub after: Vec<StepId>,
    #[serde(flatten)]
    pub action: Action,
}

macro_rules! families {
    ($($family:ident($step:ty),)*) => {
        /// A stored step does not name its family, so no two families may use one name for a step.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(untagged)]
        pub enum Action {
            $($family($step),)*
        }

        impl Action {
            pub fn info(&self) -> StepInfo<'_> {
                match self {
                    $(Self::$family(step) => step.info(),)*
                }
            }
        }

        $(impl From<$step> for Action {
            fn from(step: $step) -> Self {
                Self::$family(step)
            }
        })*
    };
}

families! {
    Schedule(ScheduleStep),
    Host(HostStep),
    Build(BuildStep),
    Member(MemberStep),
    Restore(RestoreStep),
    Teardown(TeardownStep),
    Rollout(RolloutStep),
    Component(ComponentStep),
    Etcd(EtcdStep),
    Backup(BackupStep),
    Power(PowerStep),
    Maintenance(MaintenanceStep),
    Inventory(InventoryStep),
    LogSet(LogSetStep),
    CatchUp(CatchUpStep),
}

impl Action {
    /// Whether it is the first to disturb a host, so that a plan can stop before it and leave none half done.
    pub fn begins_a_turn(&self) -> bool {
        match self {
            Self::Rollout(step) => step.stops_a_service() || matches!(step, RolloutStep::UpdateFiles { .. }),
            Self::Host(HostStep::Prepare { prep: HostPrep::Runtime, .. })
            | Self::Teardown(TeardownStep::Drain { .. })
            | Self::Maintenance(MaintenanceStep::BeginBatch { .. }) => true,
            _ => false,
        }
    }

    pub fn id(&self) -> StepId {
        let StepInfo { verb, place, .. } = self.info();
        StepId(place.map_or_else(|| verb.to_string(), |place| format!("{verb}/{place}")))
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.info() {
            StepInfo { place: Some(place), title, .. } => write!(f, "{place}: {title}"),
            StepInfo { title, .. } => f.write_str(&title),
        }
    }
}

/// Steps by branch of the task tree, both in the plan's order.
pub fn branches(steps: &[Step]) -> Vec<(&str, Vec<&Step>)> {
    let mut branches: Vec<(&str, Vec<&Step>)> = Vec::new();
    for step in steps {
        let group = step.action.info().group;
        match branches.iter_mut().find(|(name, _)| *name == group) {
            Some((_, members)) => members.push(step),
            None => branches.push((group, vec![step])),
        }
    }
    branches
}
