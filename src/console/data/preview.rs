//! What a plan made now would say of the shown cluster, or of the one in the form.
//! It is worked out in the background, since it takes longer than a key may on a large fleet.

use std::collections::BTreeMap;

use crate::model::ids::HostId;
use crate::model::plan::{Blocker, Explanation, Intent, Loss, Placement, Plan, Release, Subject};
use crate::planner::{self, Observed};

#[derive(Default)]
pub struct Preview {
    pub explanations: BTreeMap<HostId, Explanation>,
    pub placements: Vec<Placement>,
    pub releases: Vec<Release>,
    pub losses: Vec<Loss>,
    pub blockers: Vec<Blocker>,
}

pub struct Job {
    pub subject: Subject,
    pub observed: Observed,
}

impl Job {
    pub fn plan(&self) -> Plan {
        planner::plan(&self.subject, Intent::Schedule, &self.observed)
    }

    pub fn run(self) -> (Subject, Preview) {
        let plan = self.plan();
        let explanations = plan.explanations().map(|(id, explanation)| (id.clone(), explanation)).collect();
        let Plan { content, losses, blockers, .. } = plan;
        (
            self.subject,
            Preview {
                explanations,
                placements: content.inputs.placements,
                releases: content.inputs.releases,
                losses,
                blockers,
            },
        )
    }
}
