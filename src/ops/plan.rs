//! `quorate plan`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::args::TargetArgs;
use super::exit::Exit;
use super::output::{self, progress, say};
use super::session::Session;
use crate::model::plan::{BlockerKind, Intent, Plan};
use crate::render::plan;

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub target: TargetArgs,
    /// Plan only the placement, and contact no host
    #[arg(long)]
    pub schedule_only: bool,
    /// Read hosts and Secrets from a file, and contact nothing
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    pub hosts: Vec<PathBuf>,
}

pub async fn run(session: &Session, args: &PlanArgs) -> Result<Exit> {
    let (plan, source) = match args.hosts.as_slice() {
        [] => live(session, args).await?,
        files => (session.plan_offline(&args.target, files).await?, "From files only".to_owned()),
    };
    if session.json() {
        output::json(&plan::json(&plan));
    } else {
        plan::lines(&plan, &source).iter().for_each(|(_, line)| say(line));
    }
    Ok(if plan.is_blocked() { Exit::Refused } else { Exit::Done })
}

async fn live(session: &Session, args: &PlanArgs) -> Result<(Plan, String)> {
    let (engine, target) = session.target(&args.target).await?;
    let intent = if args.schedule_only { Intent::Schedule } else { Intent::Apply };
    let mut plan = engine.preview(&target, intent, &progress()).await?;
    // Hosts that cannot be built on can still be scheduled, and that is the plan worth seeing.
    if let [blocker] = plan.blockers.as_slice()
        && blocker.reason == BlockerKind::NoHostDriver
    {
        let warning = format!("this plan only schedules: {}", blocker.detail);
        plan = engine.preview(&target, Intent::Schedule, &progress()).await?;
        plan.warn([warning]);
    }
    Ok((plan, format!("API {}", engine.api.server)))
}
