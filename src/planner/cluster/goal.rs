//! What a plan for a cluster's hosts is asked to do. What was observed is kept apart, in `Observed`.

use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterSubject, Intent};
use crate::planner::Observed;

#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub subject: &'a ClusterSubject,
    pub intent: Intent,
    pub options: &'a PlanOptions,
    /// Whether the plan releases every host and lets the cluster go.
    pub deletes: bool,
}

impl<'a> Goal<'a> {
    /// This reads only `observed.stored` and `observed.gaps`, so it can be called before the rest has been observed.
    pub fn new(
        subject: &'a ClusterSubject,
        intent: Intent,
        options: &'a PlanOptions,
        observed: &Observed,
    ) -> Self {
        // A cluster can be repaired for as long as it runs, even after someone has deleted its resource.
        let deletes = intent.destroys() || (observed.is_deleted() && !intent.is_repair());
        // Nothing can be said about building a cluster whose past is unknown.
        let intent = if intent.builds() && !observed.gaps.is_empty() { Intent::Schedule } else { intent };
        Self { subject, intent, options, deletes }
    }
}
