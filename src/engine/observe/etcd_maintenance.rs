//! Takes the picture that a defragmentation or a repair rests on.

use crate::engine::{Engine, Error};
use crate::model::ids::ClusterId;
use crate::model::plan::{Intent, Plan};
use crate::planner::etcd_maintenance;

impl Engine {
    pub async fn plan_etcd_maintenance(&self, id: &ClusterId, intent: Intent) -> Result<Plan, Error> {
        let cluster = self.cluster(id).await?;
        let founded = self.require_founded(&cluster).await?;
        let unfinished =
            || Error::Refused(format!("etcd is not running yet. See `quorate status {}`", id.name));
        let identity = founded.identity.as_ref().ok_or_else(unfinished)?;
        Ok(etcd_maintenance::plan(
            &cluster,
            intent,
            identity.cluster_id,
            &self.read_membership(&founded, &[]).await?,
        ))
    }
}
