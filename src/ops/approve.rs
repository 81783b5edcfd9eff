//! `quorate approve`, `reject`, `pause`, `cancel` and `resume`: the answers to a stored plan.
//!
//! Naming a stored plan is itself the answer, so these need no `--yes` in a script. On a terminal they ask.

use anyhow::Result;
use serde_json::json;

use super::exit::Exit;
use super::output::{self, confirm, is_interactive};
use super::running::{Shown, carry_out};
use super::session::Session;
use crate::engine::{Engine, Error};
use crate::model::ids::PlanId;
use crate::model::plan::record::{HaltAction, PlanPhase, PlanRecord};

pub async fn approve(
    session: &Session,
    name: &str,
    digest: Option<&str>,
    emergency: Option<&str>,
    name_given: Option<&str>,
    yes: bool,
) -> Result<Exit> {
    let (engine, record, mut shown) = review(session, name).await?;
    let result = async {
        if digest.is_some_and(|digest| !record.spec.digest.to_string().starts_with(digest)) {
            let actual = record.spec.digest.short();
            return Err(Error::Refused(format!(
                "plan {name} has the digest {actual}, not the one given. Review it again"
            ))
            .into());
        }
        let question =
            emergency.map_or("Approve this plan?", |_| "Approve this plan alone, as an emergency?");
        ask(yes || digest.is_some() || !record.phase().is_pending(), question).await?;
        if record.phase().is_pending() {
            output::confirm_loss(&shown.plan, name_given, yes).await?;
        }
        let record = match emergency {
            Some(reason) => engine.approve_emergency(&record.id, record.spec.digest, reason).await?,
            None => engine.approve(&record.id, record.spec.digest).await?,
        };
        if record.phase() == PlanPhase::Approved && !engine.may_run(&record.queue()).await? {
            shown.describe(&record);
            let confirm = shown.plan.confirmation().map(|name| format!(" --confirm {name}"));
            let resume = record.resume_command() + &confirm.unwrap_or_default();
            let runner = engine.who_would_run(&record.queue()).await;
            session.tell(format!(
                "Approved. You may not run plans. {runner}\nAn operator can start it with: {resume}"
            ));
            return Ok(Exit::Waiting);
        }
        run_and_look_ahead(session, &engine, &mut shown, record).await
    };
    let result = result.await;
    finish(session, &shown, result)
}

pub async fn resume(session: &Session, name: &str, name_given: Option<&str>, yes: bool) -> Result<Exit> {
    let (engine, record, mut shown) = review(session, name).await?;
    let result = async {
        if record.phase() == PlanPhase::Waiting {
            return Err(Error::Refused(format!(
                "plan {name} is not approved yet. See `quorate approve {name}`"
            ))
            .into());
        }
        let is_resumable = record.phase_at(jiff::Timestamp::now()).is_resumable();
        if is_resumable {
            ask(yes, "Run this plan?").await?;
            output::confirm_loss(&shown.plan, name_given, yes).await?;
        }
        if is_resumable && !engine.may_run(&record.queue()).await? {
            session.tell(format!("You may not run plans. {}", engine.leave_to_engine(&record).await?));
            return Ok(Exit::Waiting);
        }
        let record = engine.confirm_again(record, &shown.plan).await?;
        run_and_look_ahead(session, &engine, &mut shown, record).await
    };
    let result = result.await;
    finish(session, &shown, result)
}

/// An answer covers one plan. If the spec takes another, that is queued for an answer of its own.
async fn run_and_look_ahead(
    session: &Session,
    engine: &Engine,
    shown: &mut Shown,
    record: PlanRecord,
) -> Result<Exit> {
    let exit = carry_out(session, engine, shown, record).await?;
    if exit != Exit::Done {
        return Ok(exit);
    }
    let Some(next) = engine.plan_after(&shown.plan.content.inputs, &output::progress()).await? else {
        return Ok(exit);
    };
    for short in &next.unmet {
        output::note(format!("warning: the cluster falls short of its spec: {short}"));
    }
    if let Some(blocker) = next.blockers.first() {
        return Err(Error::Failed(format!(
            "the spec is not reached yet, and the next plan is blocked: {blocker}"
        ))
        .into());
    }
    if !next.goes_beyond(&shown.plan.content.inputs) {
        return Ok(exit);
    }
    let PlanId { name, namespace } = engine.propose(&next).await?.id;
    session.tell(format!(
        "The spec is not reached yet. The next plan waits: quorate approve {name} -n {namespace}"
    ));
    shown.document["nextPlan"] = name.into();
    Ok(Exit::Waiting)
}

pub async fn reject(session: &Session, name: &str, reason: &str) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.plan(name).await?;
    let record = engine.reject(&id, reason).await?;
    session.tell(format!("Plan {name} is {}, and will not run.", record.phase()));
    if session.json() {
        output::json(&json!({"name": name, "phase": record.phase()}));
    }
    Ok(Exit::Done)
}

pub async fn halt(session: &Session, name: &str, action: HaltAction) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.plan(name).await?;
    if action == HaltAction::Cancel && engine.cancel_if_unreadable(&id).await? {
        session.tell(format!("Plan {name} is cancelled. What it did stays done."));
        if session.json() {
            output::json(&json!({"name": name, "phase": PlanPhase::Cancelled, "halt": null}));
        }
        return Ok(Exit::Done);
    }
    let record = engine.halt(&id, action).await?;
    session.tell(record.after_halt());
    if session.json() {
        output::json(&json!({"name": name, "phase": record.phase(), "halt": record.halt()}));
    }
    Ok(Exit::Done)
}

async fn review(session: &Session, name: &str) -> Result<(Engine, PlanRecord, Shown)> {
    session.access().writable()?;
    let (engine, id) = session.plan(name).await?;
    let record = engine.record(&id).await?;
    let mut shown = Shown::new(session, &engine, engine.stored_plan(&record).await?);
    shown.describe(&record);
    record.trail().iter().for_each(|line| session.tell(line));
    if record.phase().is_pending() {
        session.tell(engine.who_would_run(&record.queue()).await);
    }
    Ok((engine, record, shown))
}

async fn ask(settled: bool, question: &str) -> Result<()> {
    if settled || !is_interactive() || confirm(question).await? {
        return Ok(());
    }
    Err(Error::Refused("nothing was changed".into()).into())
}

fn finish(session: &Session, shown: &Shown, result: Result<Exit>) -> Result<Exit> {
    if session.json() {
        output::json(&shown.document);
    }
    result
}
