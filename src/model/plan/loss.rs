//! Which of a plan's steps destroy data, and how much of that is still to come.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::step::{Action, DataLoss, StepId};
use super::{Content, Inputs, Plan, PlanKind};

/// What has happened since a plan was first started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resumption {
    /// The steps that earlier attempts finished.
    pub settled: BTreeSet<StepId>,
    /// How old the backup that it restores is by now.
    pub backup_age: Option<SignedDuration>,
}

impl Inputs {
    fn destroys_with(&self, action: &Action) -> bool {
        let (info, cluster) = (action.info(), self.cluster_work());
        let destroys = || matches!(self.kind(), PlanKind::Change(intent) if intent.destroys());
        match info.loss {
            DataLoss::Never => false,
            DataLoss::Always => true,
            DataLoss::IfDestroying => destroys(),
            DataLoss::IfTakenOver => {
                cluster.is_some_and(|work| work.taken_over().any(|host| Some(host) == info.host))
            }
            DataLoss::IfComponentsLose => {
                destroys() || self.components().is_some_and(|work| work.losses().next().is_some())
            }
            DataLoss::IfFlagsForfeit => cluster.is_some_and(|work| !work.forfeits().is_empty()),
        }
    }
}

impl Content {
    /// The steps that destroy data, apart from those that are `settled`.
    pub fn losses_ahead(&self, settled: &BTreeSet<StepId>) -> BTreeSet<StepId> {
        let ahead = self.steps.iter().filter(|step| !settled.contains(&step.id));
        ahead.filter(|step| self.inputs.destroys_with(&step.action)).map(|step| step.id.clone()).collect()
    }
}

impl Plan {
    /// The name that must be typed to run it from where it stands.
    pub fn confirmation(&self) -> Option<String> {
        let is_over = self.resumption.as_ref().is_some_and(|Resumption { settled, .. }| {
            let all = self.content.losses_ahead(&BTreeSet::new());
            !all.is_empty() && all.is_subset(settled)
        });
        if is_over { None } else { self.content.inputs.confirmation() }
    }

    pub fn has_done(&self, action: impl Into<Action>) -> bool {
        self.resumption.as_ref().is_some_and(|earlier| earlier.settled.contains(&action.into().id()))
    }
}
