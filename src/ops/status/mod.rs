//! `quorate status` for several clusters, or over time: one plain line for each.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::exit::Exit;
use super::output::{self, note, say};
use super::session::Session;
use super::status::Status;
use crate::drivers::kube::Scope;
use crate::engine::{Engine, Error};
use crate::model::ids::ClusterId;

const LOOK_EVERY: Duration = Duration::from_secs(2);

async fn read(engine: &Engine, scope: &Scope, only: Option<&ClusterId>) -> Result<Vec<Status>, Error> {
    let clusters = match only {
        Some(id) => vec![engine.cluster(id).await?],
        None => engine.api.every_cluster(scope).await?.into_iter().collect::<Result<_, _>>()?,
    };
    try_join_all(clusters.into_iter().map(|cluster| Status::read(engine, cluster))).await
}

pub async fn run(session: &Session, name: Option<&str>, watch: bool) -> Result<Exit> {
    let engine = session.engine().await?;
    let scope = session.scope(&engine);
    let only = name.map(|name| anyhow::Ok(ClusterId::new(session.namespace(&engine)?, name))).transpose()?;
    let none = format!("There are no clusters {}.", scope.describe());
    let mut found = read(&engine, &scope, only.as_ref()).await;
    if !watch {
        let all = found?;
        match (session.json(), all.is_empty()) {
            (true, _) => output::json(&json!({"clusters": all.iter().map(Status::json).collect::<Vec<_>>()})),
            (_, true) => note(none),
            _ => all.iter().for_each(|status| say(status.line())),
        }
        return Ok(if all.iter().any(Status::is_troubled) { Exit::Failed } else { Exit::Done });
    }
    if let Err(error @ Error::BadInput(_)) = found {
        return Err(error.into());
    }

    let (_busy, mut said) = (session.stop.busy(), BTreeSet::new());
    loop {
        let lines: Vec<(String, Value)> = match &found {
            Ok(all) if all.is_empty() => vec![(none.clone(), json!({}))],
            Ok(all) => all.iter().map(|status| (status.line(), status.json())).collect(),
            Err(error) => vec![(format!("unknown: {error}"), json!({"error": error.to_string()}))],
        };
        let (now, mut is_heard) = (Timestamp::now(), true);
        for (line, mut document) in lines.iter().filter(|(line, _)| !said.contains(line)).cloned() {
            (document["at"], document["summary"]) = (json!(now), json!(line));
            is_heard &= output::try_say(&if session.json() {
                output::escaped(&document.to_string())
            } else {
                format!("{now:.0} {line}")
            });
        }
        said = lines.into_iter().map(|(line, _)| line).collect();
        let next = async {
            tokio::time::sleep(LOOK_EVERY).await;
            read(&engine, &scope, only.as_ref()).await
        };
        match if is_heard { session.stop.unless_requested(next).await } else { None } {
            Some(next) => found = next,
            None if found.is_ok_and(|all| !all.iter().any(Status::is_troubled)) => return Ok(Exit::Done),
            None => return Ok(Exit::Failed),
        }
    }
}
