//! What a plan made now would say of the shown cluster, or of the one in the form.
//! It is worked out in the background, since it takes longer than a key may on a large fleet.

use std::collections::BTreeMap;

use crate::model::ids::HostId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{
    Blocker, ClusterSubject, DomainLoss, Explanation, Intent, Placement, Plan, Release,
};
use crate::planner::{self, Goal, Observed};

#[derive(Default)]
pub struct Preview {
    pub explanations: BTreeMap<HostId, Explanation>,
    pub placements: Vec<Placement>,
    pub releases: Vec<Release>,
    pub losses: Vec<DomainLoss>,
    pub blockers: Vec<Blocker>,
}

pub struct Job {
    pub subject: ClusterSubject,
    pub observed: Observed,
}

impl Job {
    pub fn plan(&self) -> Plan {
        let options = PlanOptions::default();
        planner::plan(Goal::new(&self.subject, Intent::Schedule, &options, &self.observed), &self.observed)
    }

    pub fn run(self) -> (ClusterSubject, Preview) {
        let plan = self.plan();
        let explanations = plan.explanations().map(|(id, explanation)| (id.clone(), explanation)).collect();
        let (placements, releases) = (plan.placements().to_vec(), plan.releases().to_vec());
        let Plan { losses, blockers, .. } = plan;
        (self.subject, Preview { explanations, placements, releases, losses, blockers })
    }
}
