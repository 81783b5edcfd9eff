//! `quorate plans`: the queue and its history.

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::{self, note, say};
use super::running::JournalPrinter;
use super::session::Session;
use crate::drivers::kube::Scope;
use crate::engine::Error;
use crate::engine::queue::run_view::RunReader;
use crate::model::plan::Plan;
use crate::model::plan::journal::Task;
use crate::model::plan::record::{Lease, LeaseKind, PlanRecord};
use crate::model::text::{self, age, or_dash, took};
use crate::render::{plan, table};

pub async fn run(session: &Session, name: Option<&str>, step: Option<&str>) -> Result<Exit> {
    match (name, step) {
        (Some(name), Some(step)) => show_step(session, name, step).await?,
        (Some(name), None) => show(session, name).await?,
        (None, _) => list(session).await?,
    }
    Ok(Exit::Done)
}

pub fn summary(record: &PlanRecord, lease: Option<&Lease>) -> Value {
    json!({
        "name": record.id.name, "namespace": record.id.namespace, "cluster": record.queue(), "intent": record.spec.kind,
        "phase": record.shown_phase(lease, Timestamp::now()), "note": record.note(), "stepWarnings": record.status.warnings, "digest": record.spec.digest,
        "proposer": record.spec.proposer, "proposedAt": record.spec.proposed_at,
        "expiresAt": record.spec.expires_at,
        "approvers": record.approvers(),
        "approvals": record.spec.approvals,
        "urgent": record.spec.urgent, "emergency": record.emergency(),
        "rejection": record.spec.rejection,
        "halt": record.spec.halt, "approvalsNeeded": record.spec.approvals_needed, "engine": record.status.engine,
    })
}

async fn list(session: &Session) -> Result<()> {
    let engine = session.engine().await?;
    let scope = session.scope(&engine);
    let plans = engine.api.plans(&scope, None).await?;
    let plans: Vec<PlanRecord> = plans
        .into_iter()
        .filter_map(|plan| plan.map_err(|error| note(format!("warning: {error}"))).ok())
        .collect();
    let leases = engine.api.leases(&scope).await?;
    let lease = |plan: &PlanRecord| {
        leases.iter().find(|lease| lease.queue == plan.queue() && lease.kind == LeaseKind::Run)
    };
    let now = Timestamp::now();
    if session.json() {
        output::json(
            &json!({"plans": plans.iter().map(|plan| summary(plan, lease(plan))).collect::<Vec<_>>()}),
        );
    } else if plans.is_empty() {
        note(format!("There are no plans {}.", scope.describe()));
    } else {
        let rows = plans.iter().map(|plan| {
            [
                if scope == Scope::All { plan.id.to_string() } else { plan.id.name.clone() },
                plan.shown_phase(lease(plan), now).to_string(),
                format!(
                    "{}/{}{}",
                    plan.approvers().len(),
                    plan.spec.approvals_needed,
                    plan.emergency().map_or("", |_| " EMERGENCY")
                ),
                plan.spec.proposer.clone(),
                or_dash(Some(text::list(plan.approvers())).filter(|names| !names.is_empty())),
                age(now.duration_since(plan.spec.proposed_at)),
                plan.spec.digest.short(),
                plan.note()
                    .lines()
                    .next()
                    .map(str::to_owned)
                    .or_else(|| plan.emergency()?.reason())
                    .unwrap_or_default(),
            ]
        });
        table::headed(
            ["NAME", "PHASE", "APPROVALS", "PROPOSER", "APPROVED BY", "AGE", "DIGEST", "NOTE"],
            rows,
        )
        .iter()
        .for_each(say);
    }
    Ok(())
}

async fn show(session: &Session, name: &str) -> Result<()> {
    let (engine, id) = session.plan(name).await?;
    let record = engine.record(&id).await?;
    let plan = Plan::stored(engine.api.plan_content(&record).await?, record.spec.warnings.clone());
    if let Err(error) = engine.content(&record).await {
        note(format!("warning: {error}"));
    }
    let journal = RunReader::default().journal(&engine, &record).await?;
    let lease = engine.api.lease(&record.queue()).await?;
    if session.json() {
        let mut document = plan::json(&plan);
        for (key, value) in summary(&record, lease.as_ref()).as_object().into_iter().flatten() {
            document[key] = value.clone();
        }
        document["journal"] = json!(journal);
        output::json(&document);
        return Ok(());
    }
    session.show(&engine, &plan);
    record.trail().iter().for_each(say);
    let mut narrator = JournalPrinter::new(&plan.content.steps);
    journal
        .iter()
        .filter_map(|entry| Some(format!("{:.0} {}", entry.at, narrator.line(entry)?)))
        .for_each(say);
    say(format!("The plan is {}. {}", record.shown_phase(lease.as_ref(), Timestamp::now()), record.note())
        .trim_end());
    Ok(())
}

async fn show_step(session: &Session, name: &str, step: &str) -> Result<()> {
    let (engine, id) = session.plan(name).await?;
    let run = RunReader::default().read(&engine, engine.record(&id).await?).await?;
    let unknown = || {
        Error::BadInput(format!(
            "plan {name} has no step {step}. Its steps are {}",
            text::list(run.steps.iter().map(|step| &step.id))
        ))
    };
    let step = run.steps.iter().find(|found| found.id.0 == step).ok_or_else(unknown)?;
    let task = run.progress.tasks.get(&step.id);
    let (state, detail) = task.map_or(("not started", ""), |task| task.state.describe());
    let time = task.map(|task| task.elapsed(run.progress.last_event.unwrap_or(task.started)));
    let remedy = task
        .is_some_and(Task::has_failed)
        .then(|| engine.advice(&run.record.queue(), step.action.remedy()));
    let trace = engine
        .service_trace(&run.record, &step.action)
        .await
        .unwrap_or_else(|error| vec![format!("Its log is unknown: {error}")]);
    if session.json() {
        let seconds = time.map(|time| time.as_secs_f64());
        output::json(
            &json!({"step": step.id, "state": state, "detail": detail, "seconds": seconds, "remedy": remedy, "service": trace}),
        );
    } else {
        say(format!("{}: {state} {}", step.action, time.map(took).unwrap_or_default()).trim_end());
        detail.lines().chain(remedy.as_deref()).chain(trace.iter().map(String::as_str)).for_each(say);
    }
    Ok(())
}
