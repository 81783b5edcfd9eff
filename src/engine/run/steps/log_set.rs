//! Steps that found a MatrixOne log set.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::Value;

use super::{Steps, unexpected_step};
use crate::drivers::kube::Kind;
use crate::engine::run::{Notes, Outcome, StepContext};
use crate::engine::{Error, Result, on_conflict};
use crate::interop::log_set;
use crate::model::ids::{LogSetId, Uid};
use crate::model::log_set::{Bootstrap, LogSet, LogSetWork};
use crate::model::plan::step::{Action, LogSetStep};
use crate::planner;

pub struct LogSetSteps {
    pub ctx: Arc<StepContext>,
    pub id: LogSetId,
    pub uid: Uid,
    pub work: LogSetWork,
}

impl Steps for LogSetSteps {
    fn perform<'a>(&'a self, action: &'a Action, _: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Action::LogSet(step) = action else { return Err(unexpected_step(action)) };
            match step {
                LogSetStep::StoreDecision => self.store_log_decision().await,
                LogSetStep::WriteConfig => self.write_log_config().await,
            }
        })
    }
}

impl LogSetSteps {
    /// The log set that the plan was made for, read afresh, and what was approved for it.
    async fn log_subject(&self) -> Result<(Value, LogSet, &Bootstrap)> {
        let LogSetWork { name, bootstrap: Some(approved), decided } = &self.work else {
            return Err(Error::Refused("this plan founds no log set".into()));
        };
        let stale = |why: &str| Error::Stale(format!("log set {name} {why}"));
        let object = self.ctx.api().get(Kind::LOG_SET, &self.id.namespace, name).await?;
        let object = object.ok_or_else(|| stale("was deleted"))?;
        let found = log_set::parse(&object);
        if found.deleting || found.uid != self.uid {
            Err(stale("was deleted or recreated"))
        } else if *decided && found.decision.is_none() {
            Err(stale("has lost its decision"))
        } else if !planner::log_set::bootstrap(&found).is_ok_and(|(now, _)| now == *approved) {
            Err(stale("was edited, or was founded with other members"))
        } else {
            Ok((object, found, approved))
        }
    }

    async fn store_log_decision(&self) -> Result<Outcome> {
        on_conflict(|| async {
            let (object, found, approved) = self.log_subject().await?;
            if found.decision.is_some() {
                return Ok(Outcome::ALREADY_DONE);
            }
            self.ctx.api().patch(Kind::LOG_SET, &object, log_set::decision_patch(&approved.members)).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    async fn write_log_config(&self) -> Result<Outcome> {
        let (_, found, approved) = self.log_subject().await?;
        if found.decision.is_none() {
            let why = format!("the decision of log set {} did not stay stored", found.id.name);
            return Err(Error::Stale(why));
        }
        on_conflict(|| async {
            let Some(config) = self.ctx.observer().log_config(&found.id).await? else {
                let config = log_set::config_map(&found, approved);
                self.ctx.api().create(Kind::CONFIG_MAP, &found.id.namespace, config).await?;
                return Ok(Outcome::Done);
            };
            let conflict = planner::log_set::config_conflict(&found, Some(&approved.members), &config);
            conflict.map_or(Ok(Outcome::ALREADY_DONE), |blocker| Err(Error::Stale(blocker.detail)))
        })
        .await
    }
}
