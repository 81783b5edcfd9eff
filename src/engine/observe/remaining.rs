//! What keeps a cluster from its spec, beyond the steps of one plan.

use jiff::Timestamp;

use super::ReadMode;
use crate::drivers::artifacts::Progress;
use crate::engine::{Engine, Error, Target, TargetKind};
use crate::model::cluster::ClusterPhase;
use crate::model::finding::{Check, Severity};
use crate::model::health::lacks_pod_network;
use crate::model::plan::{BlockerKind, Inputs, Intent, Plan};
use crate::model::remedy::Next;
use crate::model::spec::setup::PodNetwork;
use crate::planner::doctor::verdict::{self, Problem};

impl Engine {
    /// A plan with no work must not pass for a sound cluster, so it says what is wrong with this one.
    pub async fn add_problems(&self, plan: &mut Plan) -> Result<(), Error> {
        let Inputs { intent, subject, deletes, .. } = &plan.content.inputs;
        if *intent != Intent::Apply
            || *deletes
            || plan.has_work()
            || plan.is_blocked()
            || subject.sip.is_some()
        {
            return Ok(());
        }
        let found = match self.api.cluster(&subject.cluster).await {
            Ok(found) if plan.content.inputs.set().is_none() => found.map(|found| found.cluster),
            _ => None,
        };
        let Some(mut cluster) = found.filter(|cluster| cluster.status.phase == ClusterPhase::Built) else {
            return Ok(());
        };
        let Some(health) = self.health(&cluster).await? else { return Ok(()) };
        self.forget_ended_silences(&mut cluster, Some(&health)).await?;
        // Until its owner has installed a pod network, no Node of such a cluster is Ready.
        let is_expected = |problem: &Problem| {
            problem.cause.as_deref().is_some_and(lacks_pod_network)
                && subject.spec.setup.network.pod_network != PodNetwork::Bridge
        };
        for problem in verdict::judge(&cluster, Ok(&health), false, Timestamp::now()).problems {
            let remedy = match problem.remedy.next {
                Some(Next::Apply) => {
                    let clause =
                        problem.remedy.otherwise.as_deref().unwrap_or("`quorate doctor` may say why");
                    format!("No plan can put that right, but {clause}")
                }
                _ => problem.remedy.text(&cluster.id.name),
            };
            let said = BlockerKind::ServiceFailing.blocks(problem.detail(), remedy);
            if !plan.warnings.iter().any(|warning| warning.starts_with(&problem.summary))
                && problem.check != Check::Plans
            {
                plan.troubles.push(said.clone());
            }
            if problem.severity != Severity::Warning && !is_expected(&problem) {
                plan.unmet.push(said);
            }
        }
        Ok(())
    }

    /// A fresh plan for the same spec, since some work on hosts can begin only when other work is done. `None` if
    /// nothing of that kind can be left, or if the stored spec has become another, which nobody here has seen.
    pub async fn plan_after(&self, ran: &Inputs, progress: Progress<'_>) -> Result<Option<Plan>, Error> {
        if ran.intent != Intent::Apply || ran.deletes || ran.subject.sip.is_some() || !ran.changes_hosts() {
            return Ok(None);
        }
        let target = Target {
            options: ran.options.clone(),
            ..Target::named(ran.subject.cluster.clone(), TargetKind::Cluster)
        };
        let mut expected = ran.subject.clone();
        if let Some(work) = &ran.catch_up {
            work.raise(&mut expected.spec);
        }
        if !expected.is_stored_as(&self.cluster(&target.cluster).await?) {
            return Ok(None);
        }
        let mut plan =
            self.plan_with(&target, Intent::Apply, ReadMode::Full { approved: None }, progress).await?;
        plan.complete_advice(&self.api.namespace);
        Ok((plan.content.inputs.subject.spec == expected.spec).then_some(plan))
    }
}
