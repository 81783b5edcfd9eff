//! `quorate explain`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::args::TargetArgs;
use super::exit::Exit;
use super::names::{host, target};
use super::output::{self, note, say};
use super::session::Session;
use crate::drivers::kube::{Kind, Scope};
use crate::engine::{Error, };
use crate::model::ids::HostId;
use crate::model::plan::{Intent, Plan, Standing};

#[derive(Args)]
pub struct ExplainArgs {
    #[arg(value_parser = host)]
    pub host: String,
    /// The cluster to judge it for [default: all in its namespace]
    #[arg(long, value_name = "NAME", value_parser = target, conflicts_with = "file")]
    pub cluster: Option<String>,
    /// A cluster file to judge it for
    #[arg(short, long, value_name = "FILE")]
    pub file: Option<PathBuf>,
    /// Read hosts and Secrets from a file, and contact nothing
    #[arg(long, value_name = "FILE", requires = "file")]
    pub hosts: Vec<PathBuf>,
}

pub async fn run(session: &Session, args: &ExplainArgs) -> Result<Exit> {
    let plans = plans(session, args).await?;
    let is_meant = |id: &HostId| id.name == args.host || id.to_string() == args.host;
    let mut found: Vec<_> = plans
        .iter()
        .flat_map(|plan| {
            plan.explanations()
                .filter(|(id, _)| is_meant(id))
                .map(move |(id, explanation)| (id, plan, explanation))
        })
        .collect();
    // The cluster that holds the host, or would take it, comes first.
    found.sort_by_key(|(.., explanation)| {
        [Standing::Scheduled, Standing::Selected, Standing::UnableToSchedule]
            .map(|state| explanation.state != state)
    });
    let Some((host, ..)) = found.first() else {
        return Err(Error::BadInput(format!(
            "no cluster here considers a host {}. `quorate hosts` lists them",
            args.host
        ))
        .into());
    };

    if session.json() {
        let each = found.iter().map(|(id, plan, explanation)| {
            let mut entry = json!(explanation);
            (entry["host"], entry["cluster"]) = (json!(id), json!(plan.content.inputs.subject.cluster));
            entry
        });
        let each: Vec<_> = each.collect();
        let mut document = each[0].clone();
        document["clusters"] = each.into();
        output::json(&document);
        return Ok(Exit::Done);
    }
    say(format!("Host {host}"));
    for (id, plan, explanation) in &found {
        say(format!(
            "  for {}: {}; {}",
            plan.content.inputs.subject.cluster.name, explanation.state, explanation.why.detail
        ));
        let other_roles =
            plan.passed_over.iter().filter(|entry| entry.host == **id && entry.why != explanation.why);
        other_roles.for_each(|entry| say(format!("    as {}: {}", entry.role, entry.why.detail)));
    }
    Ok(Exit::Done)
}

/// The placement of the cluster that was named, or else of every cluster in the host's namespace.
async fn plans(session: &Session, args: &ExplainArgs) -> Result<Vec<Plan>> {
    let target = TargetArgs { name: args.cluster.clone(), file: args.file.clone() };
    if !args.hosts.is_empty() {
        return Ok(vec![session.plan_offline(&target, &args.hosts).await?]);
    }
    if target.name.is_some() || target.file.is_some() {
        let (engine, target) = session.target(&target).await?;
        return Ok(vec![engine.preview(&target, Intent::Schedule, &|_, _| {}).await?]);
    }
    let engine = session.engine().await?;
    let host = args.host.parse().unwrap_or(HostId::new(session.namespace(&engine)?, &args.host));
    if engine.api.get(Kind::HOST, &host.namespace, &host.name).await?.is_none() {
        return Err(Error::BadInput(format!("there is no host {host}. `quorate hosts` lists them")).into());
    }
    let clusters = engine.visible_clusters(&Scope::Namespace(host.namespace.clone())).await;
    if clusters.is_empty() {
        return Err(Error::BadInput(format!(
            "you can see no cluster in namespace {} to judge {} for. Give one with -f",
            host.namespace, host.name
        ))
        .into());
    }
    let mut plans = Vec::new();
    for cluster in &clusters {
        match engine.preview(&Target::stored(cluster), Intent::Schedule, &|_, _| {}).await {
            Err(Error::BadInput(why)) => note(format!("warning: {why}")),
            other => plans.push(other?),
        }
    }
    Ok(plans)
}
