//! Reads MatrixOne log sets for their plans.

use super::Observer;
use crate::drivers::kube::{Kind, Scope};
use crate::engine::{Error, Result};
use crate::interop::log_set;
use crate::model::ids::LogSetId;
use crate::model::log_set::{LogSet, StoredConfig, config_map_name};
use crate::model::plan::Plan;
use crate::model::text::list;
use crate::planner;

impl Observer<'_> {
    pub async fn log_sets(self, scope: &Scope) -> Result<Vec<LogSet>> {
        Ok(self.api.list(Kind::LOG_SET, scope, "", log_set::parse).await?)
    }

    pub(super) async fn plan_log_set(self, id: &LogSetId) -> Result<Plan> {
        // The ConfigMap is written last and so is read first: a run in progress never looks like a lost decision.
        let config = self.log_config(id).await?;
        let Some(object) = self.api.get(Kind::LOG_SET, &id.namespace, &id.name).await? else {
            let others = self.log_sets(&Scope::Namespace(id.namespace.clone())).await.unwrap_or_default();
            let advice = match list(others.iter().map(|other| &other.id.name)).as_str() {
                "" => "Choose another namespace with -n".to_owned(),
                names => format!("The log sets there are: {names}"),
            };
            let LogSetId { namespace, name } = id;
            let why = format!("there is no log set {name} in namespace {namespace}. {advice}");
            return Err(Error::BadInput(why));
        };
        Ok(planner::log_set::plan(&log_set::parse(&object), config.as_ref()))
    }

    pub async fn log_config(self, id: &LogSetId) -> Result<Option<StoredConfig>> {
        let config_map = self.api.get(Kind::CONFIG_MAP, &id.namespace, &config_map_name(&id.name)).await?;
        Ok(config_map.as_ref().map(log_set::stored_config))
    }
}
