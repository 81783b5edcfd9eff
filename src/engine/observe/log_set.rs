//! Plans for MatrixOne log sets, and their two steps.

use serde_json::Value;

use crate::drivers::kube::{Kind, Scope};
use crate::engine::error::on_conflict;
use crate::engine::run::executor::Outcome;
use crate::engine::{Engine, Error};
use crate::interop::log_set;
use crate::model::ids::ClusterId;
use crate::model::log_set::{Bootstrap, LogSet, LogSetWork, StoredConfig, config_map_name};
use crate::model::plan::{Inputs, Plan};
use crate::model::text::list;
use crate::planner;

impl Engine {
    pub async fn log_sets(&self, scope: &Scope) -> Result<Vec<LogSet>, Error> {
        Ok(self.api.list(Kind::LOG_SET, scope, "", log_set::parse).await?)
    }

    pub async fn plan_log_set(&self, id: &ClusterId) -> Result<Plan, Error> {
        // The ConfigMap is written last and so is read first: a run in progress never looks like a lost decision.
        let config = self.log_config(id).await?;
        let Some(object) = self.api.get(Kind::LOG_SET, &id.namespace, &id.name).await? else {
            let others = self.log_sets(&Scope::Namespace(id.namespace.clone())).await.unwrap_or_default();
            let advice = match list(others.iter().map(|other| &other.id.name)).as_str() {
                "" => "Choose another namespace with -n".to_owned(),
                names => format!("The log sets there are: {names}"),
            };
            return Err(Error::BadInput(format!(
                "there is no log set {} in namespace {}. {advice}",
                id.name, id.namespace
            )));
        };
        Ok(planner::log_set::plan(&log_set::parse(&object), config.as_ref()))
    }

    async fn log_config(&self, id: &ClusterId) -> Result<Option<StoredConfig>, Error> {
        let config_map = self.api.get(Kind::CONFIG_MAP, &id.namespace, &config_map_name(&id.name)).await?;
        Ok(config_map.as_ref().map(log_set::stored_config))
    }

    /// The log set that the plan was made for, read afresh, and what was approved for it.
    async fn log_subject<'a>(&self, inputs: &'a Inputs) -> Result<(Value, LogSet, &'a Bootstrap), Error> {
        let Some(LogSetWork { name, bootstrap: Some(approved), decided }) = &inputs.log_set else {
            return Err(Error::Refused("this plan founds no log set".into()));
        };
        let stale = |why: &str| Error::Stale(format!("log set {name} {why}"));
        let object = self.api.get(Kind::LOG_SET, &inputs.subject.cluster.namespace, name).await?;
        let object = object.ok_or_else(|| stale("was deleted"))?;
        let found = log_set::parse(&object);
        if found.deleting || Some(&found.uid) != inputs.subject.uid.as_ref() {
            Err(stale("was deleted or created anew"))
        } else if *decided && found.decision.is_none() {
            Err(stale("has lost its decision"))
        } else if !planner::log_set::bootstrap(&found).is_ok_and(|(now, _)| now == *approved) {
            Err(stale("was edited, or was founded with other members"))
        } else {
            Ok((object, found, approved))
        }
    }

    pub async fn store_log_decision(&self, inputs: &Inputs) -> Result<Outcome, Error> {
        on_conflict(|| async {
            let (object, found, approved) = self.log_subject(inputs).await?;
            if found.decision.is_some() {
                return Ok(Outcome::ALREADY_DONE);
            }
            self.api.patch(Kind::LOG_SET, &object, log_set::decision_patch(&approved.members)).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    pub async fn write_log_config(&self, inputs: &Inputs) -> Result<Outcome, Error> {
        let (_, found, approved) = self.log_subject(inputs).await?;
        if found.decision.is_none() {
            return Err(Error::Stale(format!(
                "the decision of log set {} did not stay stored",
                found.id.name
            )));
        }
        on_conflict(|| async {
            let Some(config) = self.log_config(&found.id).await? else {
                self.api
                    .create(Kind::CONFIG_MAP, &found.id.namespace, log_set::config_map(&found, approved))
                    .await?;
                return Ok(Outcome::Done);
            };
            let conflict = planner::log_set::config_conflict(&found, Some(&approved.members), &config);
            conflict.map_or(Ok(Outcome::ALREADY_DONE), |blocker| Err(Error::Stale(blocker.detail)))
        })
        .await
    }
}
