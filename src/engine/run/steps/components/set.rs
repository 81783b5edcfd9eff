//! Steps that write the QuorateComponents, and the clearing away of rendered objects that no spec names.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::drivers::kube::SetObject;
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::Outcome;
use crate::engine::run::steps::Run;
use crate::model::components::set::{SetStatus, queued_as};
use crate::model::ids::{ClusterId, Epoch};
use crate::model::plan::record::PlanPhase;

impl Run {
    fn set_id(&self) -> Result<ClusterId, Error> {
        queued_as(self.cluster())
            .ok_or_else(|| Error::Refused("this plan is not for a set of components".into()))
    }

    fn is_own_set(&self, found: &SetObject) -> bool {
        self.inputs
            .subject
            .uid
            .as_ref()
            .map_or(found.was_created_by(&self.plan.name), |uid| found.set.uid == *uid)
    }

    pub(in crate::engine::run::steps) async fn record_set(&self) -> Result<Outcome, Error> {
        let (id, work, subject) = (self.set_id()?, self.component_work()?, &self.inputs.subject);
        let spec = work.set.as_ref().map(|set| set.spec.clone()).unwrap_or_default();
        let status = SetStatus {
            applied: Some(spec.clone()),
            plan: self.plan.name.clone(),
            identity: work.identity.clone(),
        };
        let outcome = on_conflict(|| async {
            if subject.uid.is_none() && self.api().set(&id).await?.is_none() {
                self.api().create_set(&id, &spec, &self.plan.name).await?;
            }
            let seen =
                self.api().set(&id).await?.filter(|found| self.is_own_set(found) && !found.set.deleting);
            let seen =
                seen.ok_or_else(|| Error::Stale(format!("{} was deleted or created anew", id.name)))?;
            if seen.set.status == status {
                return Ok(Outcome::ALREADY_DONE);
            }
            let replaces = subject.from_file && seen.set.spec.as_ref() != Ok(&spec);
            if replaces && seen.set.generation != subject.generation {
                return Err(Error::Stale(
                    "someone edited the stored spec, and the file would overwrite that".into(),
                ));
            }
            self.api().hold_set(&seen, replaces.then_some(&spec), &status).await?;
            Ok(Outcome::Done)
        })
        .await?;
        self.drop_payloads().await.map(|()| outcome)
    }

    pub(in crate::engine::run::steps) async fn delete_set(&self) -> Result<Outcome, Error> {
        let id = self.set_id()?;
        let outcome = on_conflict(|| async {
            let Some(seen) = self.api().set(&id).await?.filter(|found| self.is_own_set(found)) else {
                return Ok(Outcome::ALREADY_DONE);
            };
            self.api().delete_set(&seen).await?;
            Ok(Outcome::Done)
        })
        .await?;
        self.drop_payloads().await.map(|()| outcome)
    }

    /// They may hold Secrets, so they do not outlast their use.
    pub(in crate::engine::run::steps) async fn drop_payloads(&self) -> Result<(), Error> {
        let (mut spent, mut needed) = (self.inputs.spent_payloads(), self.inputs.payloads());
        needed.retain(|_| !self.inputs.deletes);
        // Those of plans that never ran, as far back as the last that did.
        let plans = self.engine.plans_of(self.cluster()).await?;
        let since =
            plans.iter().rposition(|plan| plan.phase() == PlanPhase::Done && plan.spec.intent.follows_spec());
        for (index, plan) in plans.iter().enumerate().filter(|(_, plan)| plan.status.epoch == Epoch(0)) {
            let waits = plan.phase_at(Timestamp::now()).is_pending();
            if (waits || Some(index) > since)
                && let Some(content) = self.engine.verified_content(plan).await?
            {
                if waits { &mut needed } else { &mut spent }.extend(content.inputs.payloads());
            }
        }
        for sum in spent.into_iter().filter(|sum| !needed.contains(sum)).collect::<BTreeSet<_>>() {
            self.api().delete_payload(self.cluster(), sum).await?;
        }
        Ok(())
    }
}
