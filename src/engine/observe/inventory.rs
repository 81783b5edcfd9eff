//! Reads the hosts that an edit of the inventory names.

use super::Observer;
use crate::drivers::kube::Scope;
use crate::engine::{Error, Result, parallel};
use crate::interop::metal3::host::has_finalizer;
use crate::model::cluster::Cluster;
use crate::model::host::Hosts;
use crate::model::plan::inventory::{InventoryEdit, InventoryRequest};
use crate::model::plan::{Operation, Plan, Request, Subject};
use crate::planner::inventory::{self, Seen};
use crate::planner::power::Switchable;

const PARALLEL_READS: usize = 16;

impl Observer<'_> {
    /// With the cluster whose approvals the edit takes.
    async fn edited_hosts(self, request: &InventoryRequest) -> Result<(Vec<Seen>, Option<Cluster>)> {
        let found =
            parallel::try_all(PARALLEL_READS, request.hosts.iter().map(|id| self.switchable(id))).await?;
        // The removal of a claimed host is refused in any case.
        let holder =
            |seen: &Switchable| seen.cluster.clone().filter(|_| request.edit != InventoryEdit::Remove);
        let place =
            |seen: &Switchable| (seen.host.id.namespace.clone(), holder(seen).map(|cluster| cluster.uid));
        if let Some([(one, _), (other, _)]) =
            found.array_windows().find(|[(one, _), (other, _)]| place(one) != place(other))
        {
            return Err(Error::BadInput(format!(
                "{} and {} differ in their cluster or their namespace, so they need separate approvals. Give each its own command",
                one.host.id.name, other.host.id.name
            )));
        }
        let cluster = found.first().and_then(|(seen, _)| holder(seen));
        let seen = found
            .into_iter()
            .map(|(seen, object)| Seen { host: seen.host, has_finalizer: has_finalizer(&object) });
        Ok((seen.collect(), cluster))
    }

    pub async fn inventory_request(self, request: InventoryRequest) -> Result<Request> {
        let (_, cluster) = self.edited_hosts(&request).await?;
        let subject = cluster.map_or(Subject::Host(request.first()), |its| Subject::Cluster(its.id));
        Ok(Request::new(subject, Operation::Inventory(request)))
    }

    pub(super) async fn plan_inventory(self, request: &InventoryRequest) -> Result<Plan> {
        let (seen, cluster) = self.edited_hosts(request).await?;
        let all = match request.edit {
            InventoryEdit::Remove => {
                self.api.hosts(&Scope::Namespace(request.first().namespace.clone())).await?
            }
            InventoryEdit::Label { .. } => Hosts::new(),
        };
        Ok(inventory::plan(request, &seen, cluster.as_ref(), &all))
    }
}
