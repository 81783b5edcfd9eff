//! `quorate logset`.

use super::prelude::*;
use crate::drivers::kube::Scope;
use crate::engine::import::{read_spec, shown};
use crate::interop::log_set;
use crate::model::ids::LogSetId;
use crate::planner;
use crate::render::etcd::store_state;
use crate::render::table;

/// Decide a LogSet's first members once, and write its bootstrap ConfigMap
#[derive(Args)]
pub struct Bootstrap {
    #[arg(value_name = "NAME", value_parser = target_name)]
    log_set: String,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Bootstrap {
    async fn run(self, session: &Session) -> Result<Exit> {
        session.require_planning()?;
        let engine = session.engine().await?;
        let subject = Subject::LogSet(LogSetId::new(session.namespace(&engine)?, self.log_set));
        workflow::change(session, engine, Request::new(subject, Intent::Bootstrap), self.approval).await
    }
}

/// Print the bootstrap.toml for a file, and contact nothing
#[derive(Args)]
pub struct Render {
    /// A LogSet or MatrixOneCluster, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
}

impl Op for Render {
    async fn run(self, session: &Session) -> Result<Exit> {
        let path = &self.file;
        let found = log_set::from_file(&shown(path), &read_spec(path).await?)?;
        let (bootstrap, warnings) = planner::log_set::bootstrap(&found).map_err(|blockers| {
            let each: String = blockers.iter().map(|blocker| format!("\n  {blocker}")).collect();
            Error::BadInput(format!("the log service would refuse {}:{each}", shown(path)))
        })?;
        session.warn(&warnings);
        let toml = log_set::toml(&bootstrap);
        session.json(json!({"members": bootstrap.members, "toml": toml, "warnings": warnings}));
        session.data(toml);
        Ok(Exit::Done)
    }
}

/// List log sets and their first members
#[derive(Args)]
pub struct List;

impl Op for List {
    async fn run(self, session: &Session) -> Result<Exit> {
        let engine = session.engine().await?;
        let scope = session.scope(&engine);
        let all = engine.observer().log_sets(&scope).await?;
        let (mut documents, mut rows) = (Vec::new(), Vec::new());
        for found in &all {
            let decision = planner::log_set::decided(found);
            let problem = decision.clone().and_then(Result::err).map(|blocker| blocker.detail);
            let members = decision.and_then(Result::ok).unwrap_or_default();
            let name = if scope == Scope::All { found.id.to_string() } else { found.id.name.clone() };
            if members.is_empty() {
                let state = problem.clone().unwrap_or("no stored decision".into());
                rows.push([name.clone(), "-".into(), "-".into(), state]);
            }
            let mut listed = Vec::new();
            for member in members {
                let (pod, up) = (member.pod(&found.id.name), found.is_up(member));
                listed.push(json!({"ordinal": member.ordinal, "replicaId": member.replica_id, "uuid": member.uuid(), "pod": pod, "up": up}));
                rows.push([name.clone(), pod, member.replica_id.to_string(), store_state(up).to_owned()]);
            }
            documents.push(json!({"logSet": found.id, "decided": found.decision.is_some(), "members": listed, "problem": problem}));
        }
        session.json(json!({"logSets": documents}));
        if all.is_empty() {
            session.say_none(format!("There are no log sets {}.", scope.describe()));
        } else {
            session.say_all(table::headed(["LOG SET", "MEMBER", "REPLICA ID", "STATE"], rows));
        }
        Ok(Exit::Done)
    }
}
