//! Steps that write the QuorateComponents, and delete the rendered objects that no spec names.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;

use super::Installer;
use crate::drivers::kube::SetObject;
use crate::engine::run::steps::{Steps, spec_was_edited, unexpected_step};
use crate::engine::run::{Notes, Outcome, StepContext};
use crate::engine::{Error, Result, on_conflict};
use crate::model::components::owner::{ComponentOwner, SetWork};
use crate::model::components::set::SetStatus;
use crate::model::ids::Epoch;
use crate::model::plan::record::PlanPhase;
use crate::model::plan::step::{Action, ComponentStep};

pub struct SetSteps {
    ctx: Arc<StepContext>,
    work: SetWork,
    installer: Installer,
}

impl Steps for SetSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Action::Component(step) = action else { return Err(unexpected_step(action)) };
            match step {
                ComponentStep::Install { component, stage } => {
                    self.installer.install(ComponentOwner::Set(&self.work), component, *stage, notes).await
                }
                ComponentStep::RecordSet => self.record_set().await,
                ComponentStep::DeleteSet => self.delete_set().await,
            }
        })
    }
}

impl SetSteps {
    pub fn new(ctx: Arc<StepContext>, work: SetWork) -> Self {
        Self { installer: Installer::new(ctx.clone(), None), ctx, work }
    }

    fn is_own_set(&self, found: &SetObject) -> bool {
        self.work.uid.as_ref().map_or(found.was_created_by(&self.ctx.plan.name), |uid| found.set.uid == *uid)
    }

    async fn record_set(&self) -> Result<Outcome> {
        let SetWork { id, spec, components, .. } = &self.work;
        let (api, plan) = (self.ctx.api(), &self.ctx.plan.name);
        let identity = components.identity.clone();
        let status = SetStatus { applied: Some(spec.clone()), plan: plan.clone(), identity };
        let outcome = on_conflict(|| async {
            if self.work.uid.is_none() && api.set(id).await?.is_none() {
                api.create_set(id, spec, plan).await?;
            }
            let seen = api.set(id).await?.filter(|found| self.is_own_set(found) && !found.set.deleting);
            let seen = seen.ok_or_else(|| Error::Stale(format!("{} was deleted or recreated", id.name)))?;
            if seen.set.status == status {
                return Ok(Outcome::ALREADY_DONE);
            }
            let replaces = self.work.from_file && seen.set.spec.as_ref() != Ok(spec);
            if replaces && seen.set.generation != self.work.generation {
                return Err(spec_was_edited());
            }
            api.hold_set(&seen, replaces.then_some(spec), &status).await?;
            Ok(Outcome::Done)
        })
        .await?;
        drop_payloads(&self.ctx, ComponentOwner::Set(&self.work)).await?;
        Ok(outcome)
    }

    async fn delete_set(&self) -> Result<Outcome> {
        let id = &self.work.id;
        let outcome = on_conflict(|| async {
            let Some(seen) = self.ctx.api().set(id).await?.filter(|found| self.is_own_set(found)) else {
                return Ok(Outcome::ALREADY_DONE);
            };
            self.ctx.api().delete_set(&seen).await?;
            Ok(Outcome::Done)
        })
        .await?;
        drop_payloads(&self.ctx, ComponentOwner::Set(&self.work)).await?;
        Ok(outcome)
    }
}

/// Deletes the rendered objects that no spec names any longer. They may hold Secrets, so they do not outlast their use.
pub async fn drop_payloads(ctx: &StepContext, owner: ComponentOwner<'_>) -> Result<()> {
    let queue = owner.queue();
    let (mut spent, mut needed) = (owner.earlier_payloads(), owner.payloads());
    if owner.is_deleted() {
        spent.append(&mut needed);
    }
    // Those of plans that never ran, as far back as the last that did.
    let plans = ctx.engine.plans().plans_of(&queue).await?;
    let since =
        plans.iter().rposition(|plan| plan.phase() == PlanPhase::Done && plan.spec.kind.follows_spec());
    for (index, plan) in plans.iter().enumerate().filter(|(_, plan)| plan.status.epoch == Epoch(0)) {
        let waits = plan.phase_at(Timestamp::now()).is_pending();
        if (waits || Some(index) > since)
            && let Some(content) = ctx.engine.plans().verified_content(plan).await?
        {
            if waits { &mut needed } else { &mut spent }.extend(content.inputs.payloads());
        }
    }
    for sum in spent.into_iter().filter(|sum| !needed.contains(sum)).collect::<BTreeSet<_>>() {
        ctx.api().delete_payload(&queue, sum).await?;
    }
    Ok(())
}
