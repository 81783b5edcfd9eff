//! `quorate logset`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

use super::args::ApprovalArgs;
use super::change;
use super::exit::Exit;
use super::names::target_name;
use super::output::{self, note, say};
use super::session::Session;
use crate::engine::import::{read_spec, shown};
use crate::engine::{Error, };
use crate::interop::log_set;
use crate::model::log_set::LogSet;
use crate::model::plan::Intent;
use crate::planner;
use crate::render::etcd::store_state;
use crate::render::table;

#[derive(Subcommand)]
pub enum LogSetCommand {
    /// List log sets and their first members
    List,
    /// Decide a LogSet's first members once, and write its bootstrap ConfigMap
    Bootstrap {
        #[arg(value_parser = target_name)]
        name: String,
        #[command(flatten)]
        approval: ApprovalArgs,
    },
    /// Print the bootstrap.toml for a file, and contact nothing
    Render {
        /// A LogSet or MatrixOneCluster, or - for standard input
        #[arg(short, long)]
        file: PathBuf,
    },
}

pub async fn run(session: &Session, command: LogSetCommand) -> Result<Exit> {
    match command {
        LogSetCommand::List => list(session).await,
        LogSetCommand::Bootstrap { name, approval } => bootstrap(session, &name, approval).await,
        LogSetCommand::Render { file } => render(session, &file).await,
    }
}

async fn bootstrap(session: &Session, name: &str, approval: ApprovalArgs) -> Result<Exit> {
    session.access().writable()?;
    let (engine, id) = session.cluster(name).await?;
    change::change(session, engine, Target::log_set(&id), Intent::Bootstrap, approval).await
}

async fn render(session: &Session, path: &Path) -> Result<Exit> {
    let found = log_set::from_file(&shown(path), &read_spec(path).await?)?;
    let (bootstrap, warnings) = planner::log_set::bootstrap(&found).map_err(|blockers| {
        let each: String = blockers.iter().map(|blocker| format!("\n  {blocker}")).collect();
        Error::BadInput(format!("the log service would refuse {}:{each}", shown(path)))
    })?;
    warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    let toml = log_set::toml(&bootstrap);
    if session.json() {
        output::json(&json!({"members": bootstrap.members, "toml": toml, "warnings": warnings}));
    } else {
        output::data(toml);
    }
    Ok(Exit::Done)
}

async fn list(session: &Session) -> Result<Exit> {
    let engine = session.engine().await?;
    let scope = session.scope(&engine);
    let all = engine.log_sets(&scope).await?;
    let (mut documents, mut rows) = (Vec::new(), Vec::new());
    for found in &all {
        let decision = planner::log_set::decided(found);
        let problem = decision.clone().and_then(Result::err).map(|blocker| blocker.detail);
        let members = decision.and_then(Result::ok).unwrap_or_default();
        let name = |found: &LogSet| {
            if session.all_namespaces() { found.id.to_string() } else { found.id.name.clone() }
        };
        if members.is_empty() {
            rows.push([
                name(found),
                "-".into(),
                "-".into(),
                problem.clone().unwrap_or("no stored decision".into()),
            ]);
        }
        let mut listed = Vec::new();
        for member in members {
            let (pod, up) = (member.pod(&found.id.name), found.is_up(member));
            listed.push(json!({"ordinal": member.ordinal, "replicaId": member.replica_id, "uuid": member.uuid(), "pod": pod, "up": up}));
            rows.push([name(found), pod, member.replica_id.to_string(), store_state(up).to_owned()]);
        }
        documents.push(json!({"logSet": found.id, "decided": found.decision.is_some(), "members": listed, "problem": problem}));
    }
    if session.json() {
        output::json(&json!({"logSets": documents}));
    } else if all.is_empty() {
        note(format!("There are no log sets {}.", scope.describe()));
    } else {
        table::headed(["LOG SET", "MEMBER", "REPLICA ID", "STATE"], rows).iter().for_each(say);
    }
    Ok(Exit::Done)
}
