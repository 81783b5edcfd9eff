//! Reads etcd for a plan that maintains it.

use super::Observer;
use crate::engine::{Error, Result};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::ids::ClusterId;
use crate::model::plan::Plan;
use crate::planner::etcd_maintenance;

impl Observer<'_> {
    pub(super) async fn plan_etcd_maintenance(self, id: &ClusterId, task: EtcdTask) -> Result<Plan> {
        let cluster = self.engine.cluster(id).await?;
        let founded = self.engine.require_founded(&cluster).await?;
        let unfinished =
            || Error::Refused(format!("etcd is not running yet. See `quorate status {}`", id.name));
        let identity = founded.identity.as_ref().ok_or_else(unfinished)?;
        let membership = self.read_membership(&founded, &[]).await?;
        Ok(etcd_maintenance::plan(&cluster, task, identity.cluster_id, &membership))
    }
}
