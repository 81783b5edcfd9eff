//! `quorate reject`, `pause` and `cancel`: the ways to stop a plan.

use super::prelude::*;
use crate::model::ids::PlanId;
use crate::model::plan::record::{HaltAction, PlanPhase};

/// Reject a waiting plan
#[derive(Args)]
pub struct Reject {
    #[arg(value_parser = object_name)]
    plan: String,
    /// The reason, for the history
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
}

impl Op for Reject {
    fn writing(&self) -> Option<&'static str> {
        Some("rejecting the plan")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, id) = session.plan(&self.plan).await?;
        reject(session, &engine, &id, &self.reason).await
    }
}

pub async fn reject(session: &Session, engine: &Engine, id: &PlanId, reason: &str) -> Result<Exit> {
    let phase = engine.plans().reject(id, reason).await?.phase();
    session.done(format!("Plan {} is {phase}, and will not run.", id.name));
    session.json(json!({"name": id.name, "phase": phase}));
    Ok(Exit::Done)
}

/// Pause a running plan once the steps under way have ended
#[derive(Args)]
pub struct Pause {
    #[arg(value_parser = object_name)]
    plan: String,
}

impl Op for Pause {
    fn writing(&self) -> Option<&'static str> {
        Some("pausing the plan")
    }

    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, id) = session.plan(&self.plan).await?;
        halt(session, &engine, &id, HaltAction::Pause).await
    }
}

/// End a plan for good. What it has done stays done
#[derive(Args)]
pub struct Cancel {
    #[arg(value_parser = object_name)]
    plan: String,
}

impl Op for Cancel {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (engine, id) = session.plan(&self.plan).await?;
        let answer = session.frontend.review(Proposal::Cancel(id.clone()), &Consent::default()).await?;
        if answer != Answer::Approve {
            return Ok(Exit::Done);
        }
        if engine.plans().cancel_if_unreadable(&id).await? {
            session.done(format!("Plan {} is cancelled. What it did stays done.", id.name));
            session.json(json!({"name": id.name, "phase": PlanPhase::Cancelled, "halt": null}));
            return Ok(Exit::Done);
        }
        halt(session, &engine, &id, HaltAction::Cancel).await
    }
}

async fn halt(session: &Session, engine: &Engine, id: &PlanId, action: HaltAction) -> Result<Exit> {
    let record = engine.plans().halt(id, action).await?;
    session.done(record.after_halt());
    session.json(json!({"name": id.name, "phase": record.phase(), "halt": record.halt()}));
    Ok(Exit::Done)
}
