//! Which of a plan's steps destroy data, and how much of that is still to come.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::step::{Action, StepId};
use super::{Content, Inputs, Plan};
use crate::model::components::work::{ComponentWork, Stage};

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
        match action {
            // Until then the old data can be started again, and afterwards only the restore can go on.
            Action::RaiseIncarnation => true,
            Action::Provision { .. } | Action::Deprovision { .. } => true,
            Action::Clear { host } => self.taken_over().any(|taken| taken == host),
            Action::DeleteCluster | Action::DeleteSet | Action::ResetHost { .. } => self.intent.destroys(),
            Action::Component { stage: Stage::Deploy | Stage::Register | Stage::Prune, .. } => {
                self.intent.destroys()
                    || self.components.iter().flat_map(ComponentWork::losses).next().is_some()
            }
            Action::Roll { .. } | Action::RollLeader | Action::RollNode { .. } => !self.forfeits().is_empty(),
            _ => false,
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
    pub fn confirmation(&self) -> Option<&str> {
        let is_over = self.resumption.as_ref().is_some_and(|Resumption { settled, .. }| {
            let all = self.content.losses_ahead(&BTreeSet::new());
            !all.is_empty() && all.is_subset(settled)
        });
        self.content.inputs.confirmation().filter(|_| !is_over)
    }

    pub fn has_done(&self, action: &Action) -> bool {
        self.resumption.as_ref().is_some_and(|earlier| earlier.settled.contains(&action.id()))
    }
}
