//! The Lease that says which engine may act on a cluster.

use super::api::as_seen;
use super::{Api, ApiError, Kind, Scope};
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::QueueId;
use crate::model::plan::record::{Lease, LeaseKind};
use crate::spec::resources::{self, lease_name, lease_object};

impl Api {
    /// The lease under which the queue's plans run.
    pub async fn lease(&self, queue: &QueueId) -> Result<Option<Lease>, ApiError> {
        self.lease_for(queue, LeaseKind::Run).await
    }

    pub async fn lease_for(&self, queue: &QueueId, kind: LeaseKind) -> Result<Option<Lease>, ApiError> {
        Ok(self
            .get(Kind::LEASE, &queue.namespace, &lease_name(queue, kind))
            .await?
            .as_ref()
            .map(resources::lease))
    }

    pub async fn leases(&self, scope: &Scope) -> Result<Vec<Lease>, ApiError> {
        self.list(Kind::LEASE, scope, CLUSTER_LABEL, resources::lease).await
    }

    /// Compare and swap: `None` if anyone has written the lease since it was read.
    pub async fn swap_lease(&self, lease: &Lease) -> Result<Option<Lease>, ApiError> {
        let (namespace, object) = (&lease.queue.namespace, lease_object(lease));
        let written = match &lease.resource_version {
            Some(version) => {
                self.patch(
                    Kind::LEASE,
                    &as_seen(namespace, &lease_name(&lease.queue, lease.kind), version),
                    object,
                )
                .await
            }
            None => self.create(Kind::LEASE, namespace, object).await,
        };
        match written {
            Err(ApiError::Conflict(_) | ApiError::Exists(_) | ApiError::Gone(_)) => Ok(None),
            other => Ok(Some(resources::lease(&other?))),
        }
    }
}
