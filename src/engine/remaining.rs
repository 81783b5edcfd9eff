//! What is left to do once a plan of `apply` has run.

use super::{Engine, Error, Target, TargetKind};
use crate::drivers::artifacts::Progress;
use crate::model::plan::{Inputs, Intent, Plan};

impl Engine {
    /// A fresh plan for the same spec, since some work on hosts can begin only when other work is done. `None` if
    /// nothing of that kind can be left, or if the stored spec has become another, which nobody here has seen.
    pub async fn plan_after(&self, ran: &Inputs, progress: Progress<'_>) -> Result<Option<Plan>, Error> {
        if ran.intent != Intent::Apply || ran.deletes || ran.subject.sip.is_some() || !ran.changes_hosts() {
            return Ok(None);
        }
        let target = Target {
            wishes: ran.wishes.clone(),
            ..Target::named(ran.subject.cluster.clone(), TargetKind::Cluster)
        };
        if !ran.subject.is_stored_as(&self.cluster(&target.cluster).await?) {
            return Ok(None);
        }
        let plan = self.plan(&target, Intent::Apply, progress).await?;
        Ok((plan.content.inputs.subject.spec == ran.subject.spec).then_some(plan))
    }
}
