//! `quorate plans`: the queue and its history.

use jiff::Timestamp;

use super::prelude::*;
use super::workflow::JournalPrinter;
use crate::drivers::kube::Scope;
use crate::engine::queue::run_view::RunReader;
use crate::model::plan::Plan;
use crate::model::plan::journal::Task;
use crate::model::plan::record::{Lease, LeaseKind, PlanRecord};
use crate::model::text::{age, list, took};
use crate::render::{plan, table};

/// List plans, or show one with its journal
#[derive(Args)]
pub struct Plans {
    #[arg(value_name = "PLAN", value_parser = object_name)]
    only: Option<String>,
    /// Show one step: how it went, and its service's log and command line
    #[arg(long, value_name = "ID", requires = "only")]
    step: Option<String>,
}

impl Op for Plans {
    async fn run(self, session: &Session) -> Result<Exit> {
        match (&self.only, &self.step) {
            (Some(name), Some(step)) => show_step(session, name, step).await?,
            (Some(name), None) => show(session, name).await?,
            (None, _) => show_all(session).await?,
        }
        Ok(Exit::Done)
    }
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

async fn show_all(session: &Session) -> Result<()> {
    let engine = session.engine().await?;
    let scope = session.scope(&engine);
    let mut plans = Vec::new();
    for plan in engine.api.plans(&scope, None).await? {
        match plan {
            Ok(plan) => plans.push(plan),
            Err(error) => session.warn([error]),
        }
    }
    let (leases, now) = (engine.api.leases(&scope).await?, Timestamp::now());
    let (mut documents, mut rows) = (Vec::new(), Vec::new());
    for plan in &plans {
        let lease = leases.iter().find(|lease| lease.queue == plan.queue() && lease.kind == LeaseKind::Run);
        let approvers = plan.approvers();
        let flag = if plan.emergency().is_some() { " EMERGENCY" } else { "" };
        let note = plan.note().lines().next().map(str::to_owned).or_else(|| plan.emergency()?.reason());
        documents.push(summary(plan, lease));
        rows.push([
            if scope == Scope::All { plan.id.to_string() } else { plan.id.name.clone() },
            plan.shown_phase(lease, now).to_string(),
            format!("{}/{}{flag}", approvers.len(), plan.spec.approvals_needed),
            plan.spec.proposer.clone(),
            if approvers.is_empty() { "-".into() } else { list(approvers) },
            age(now.duration_since(plan.spec.proposed_at)),
            plan.spec.digest.short(),
            note.unwrap_or_default(),
        ]);
    }
    session.json(json!({"plans": documents}));
    if plans.is_empty() {
        session.say_none(format!("There are no plans {}.", scope.describe()));
    } else {
        let header = ["NAME", "PHASE", "APPROVALS", "PROPOSER", "APPROVED BY", "AGE", "DIGEST", "NOTE"];
        session.say_all(table::headed(header, rows));
    }
    Ok(())
}

async fn show(session: &Session, name: &str) -> Result<()> {
    let (engine, id) = session.plan(name).await?;
    let record = engine.plans().record(&id).await?;
    let plan = Plan::stored(engine.api.plan_content(&record).await?, record.spec.warnings.clone());
    session.warn(engine.plans().content(&record).await.err());
    let journal = RunReader::default().journal(&engine.api, &record).await?;
    let lease = engine.api.lease(&record.queue()).await?;
    let mut document = plan::json(&plan);
    for (key, value) in summary(&record, lease.as_ref()).as_object().into_iter().flatten() {
        document[key] = value.clone();
    }
    document["journal"] = json!(journal);
    session.json(document);

    session.show(plan::lines(&plan, &format!("API {}", engine.api.server)));
    session.say_all(record.trail());
    let mut printer = JournalPrinter::new(&plan.content.steps);
    let lines = journal.iter().filter_map(|entry| Some(format!("{:.0} {}", entry.at, printer.line(entry)?)));
    session.say_all(lines);
    let phase = record.shown_phase(lease.as_ref(), Timestamp::now());
    session.say(format!("The plan is {phase}. {}", record.note()).trim_end());
    Ok(())
}

async fn show_step(session: &Session, name: &str, step: &str) -> Result<()> {
    let (engine, id) = session.plan(name).await?;
    let run = RunReader::default().read(&engine.api, engine.plans().record(&id).await?).await?;
    let Some(step) = run.steps.iter().find(|found| found.id.0 == step) else {
        let all = list(run.steps.iter().map(|step| &step.id));
        bail!(Error::BadInput(format!("plan {name} has no step {step}. Its steps are {all}")));
    };
    let task = run.progress.tasks.get(&step.id);
    let (state, detail) = task.map_or(("not started", ""), |task| task.state.describe());
    let time = task.map(|task| task.elapsed(run.progress.last_event.unwrap_or(task.started)));
    let has_failed = task.is_some_and(Task::has_failed);
    let remedy = has_failed.then(|| engine.advice(&run.record.queue().subject(), step.action.info().remedy));
    let trace = engine.watcher().service_trace(&run.record, &step.action).await;
    let trace = trace.unwrap_or_else(|error| vec![format!("Its log is unknown: {error}")]);
    let seconds = time.map(|time| time.as_secs_f64());
    session.json(json!({"step": step.id, "state": state, "detail": detail, "seconds": seconds, "remedy": remedy, "service": trace}));
    session.say(format!("{}: {state} {}", step.action, time.map(took).unwrap_or_default()).trim_end());
    session.say_all(detail.lines().chain(remedy.as_deref()));
    session.say_all(trace);
    Ok(())
}
