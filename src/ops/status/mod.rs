//! `quorate status`: one cluster in full, or a line for each, once or whenever it changes.

mod report;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;

use self::report::Report;
use super::prelude::*;
use crate::model::ids::ClusterId;

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Show the health of one cluster, or of all
///
/// It exits with 1 if one is degraded or unknown.
#[derive(Args)]
pub struct Status {
    /// The cluster
    #[arg(value_parser = label)]
    name: Option<String>,
    /// Print a line whenever something changes
    #[arg(short, long)]
    watch: bool,
}

impl Op for Status {
    async fn run(self, session: &Session) -> Result<Exit> {
        let engine = session.engine().await?;
        if self.watch {
            session.require_shell("--watch")?;
            return self.watch(session, &engine).await;
        }
        let all = self.read(session, &engine).await?;
        if let (Some(_), [report]) = (&self.name, all.as_slice()) {
            session.json(report.json());
            session.say_all(report.lines());
        } else {
            session.json(json!({"clusters": Vec::from_iter(all.iter().map(Report::json))}));
            session.say_all(all.iter().map(Report::line));
        }
        if all.is_empty() {
            session.say_none(none(session, &engine));
        }
        Ok(Exit::of_check(!all.iter().any(Report::is_troubled)))
    }
}

fn none(session: &Session, engine: &Engine) -> String {
    format!("There are no clusters {}.", session.scope(engine).describe())
}

impl Status {
    async fn read(&self, session: &Session, engine: &Engine) -> Result<Vec<Report>> {
        let clusters = match &self.name {
            Some(name) => vec![engine.cluster(&ClusterId::new(session.namespace(engine)?, name)).await?],
            None => {
                let all = engine.api.every_cluster(&session.scope(engine)).await?;
                all.into_iter().collect::<Result<_, _>>().map_err(Error::from)?
            }
        };
        Ok(try_join_all(clusters.into_iter().map(|cluster| Report::read(session, engine, cluster))).await?)
    }

    async fn watch(&self, session: &Session, engine: &Engine) -> Result<Exit> {
        let mut found = self.read(session, engine).await;
        if found.as_ref().is_err_and(|error| matches!(error.downcast_ref(), Some(Error::BadInput(_)))) {
            return found.map(|_| Exit::BadInput);
        }
        let (_busy, mut said) = (session.stop.busy(), BTreeSet::new());
        loop {
            let lines: Vec<(String, Value)> = match &found {
                Ok(all) if all.is_empty() => vec![(none(session, engine), json!({}))],
                Ok(all) => all.iter().map(|report| (report.line(), report.json())).collect(),
                Err(error) => vec![(format!("unknown: {error}"), json!({"error": error.to_string()}))],
            };
            let now = Timestamp::now();
            for (line, mut document) in lines.iter().filter(|(line, _)| !said.contains(line)).cloned() {
                session.say(format!("{now:.0} {line}"));
                if session.is_json() {
                    document["at"] = json!(now);
                    document["summary"] = json!(line);
                    session.frontend.report(Event::DocumentLine(&document));
                }
            }
            said = lines.into_iter().map(|(line, _)| line).collect();
            let next = async {
                tokio::time::sleep(LOOK_EVERY).await;
                self.read(session, engine).await
            };
            let next =
                if session.frontend.is_closed() { None } else { session.stop.unless_requested(next).await };
            let Some(next) = next else {
                return Ok(Exit::of_check(found.is_ok_and(|all| !all.iter().any(Report::is_troubled))));
            };
            found = next;
        }
    }
}
