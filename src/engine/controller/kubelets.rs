//! Approves the requests with which kubelets rotate their serving certificates. Kubernetes never does, as it
//! cannot know which address is whose.

use std::time::Duration;

use tokio::time::sleep;

use super::{Controller, Say};
use crate::drivers::kube::ApiError;
use crate::engine::{Error, Founded, Result};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::ids::ClusterId;
use crate::planner::certs::kubelets::to_approve;

/// A kubelet asks weeks before it must, and waits a quarter of an hour for each answer.
const POLL: Duration = Duration::from_secs(30);

impl Controller<'_> {
    pub async fn approve_kubelets(self, cluster: &Cluster, founded: &Founded) -> Result<()> {
        if founded.founding.layout.is_none() {
            return Ok(());
        }
        let mut server = founded.api_server(self.api.access()).await.map_err(Error::Failed)?;
        server.api = server.api.fenced_like(self.api);
        let requests = server.signing_requests().await?;
        if !requests.iter().any(|(request, _)| request.is_pending) {
            return Ok(());
        }
        let hosts = self.engine.reached_hosts(cluster, founded).await?.into_iter();
        let nodes =
            hosts.filter_map(|(host, reached)| Some((host.name.clone(), reached.ok()?.0.address))).collect();
        for request in to_approve(&requests, &nodes) {
            match server.approve(request).await {
                // Someone else has decided on it meanwhile.
                Ok(()) | Err(ApiError::Conflict(_) | ApiError::Gone(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Never returns.
    pub(super) async fn watch_kubelets(self, id: &ClusterId, say: Say<'_>) {
        let mut said = None;
        loop {
            let round = async {
                let cluster = self.engine.cluster(id).await?;
                if cluster.status.phase != ClusterPhase::Built {
                    return Ok(());
                }
                self.approve_kubelets(&cluster, &self.engine.require_founded(&cluster).await?).await
            };
            // That an API does not answer is in the published health already.
            let refusal = match round.await {
                Err(Error::Api(
                    error @ (ApiError::Rejected { .. } | ApiError::Forbidden(_) | ApiError::Denied(_)),
                )) => Some(format!(
                    "{}: its kubelets' certificate requests were not approved: {error}",
                    id.name
                )),
                _ => None,
            };
            if refusal != said
                && let Some(refusal) = &refusal
            {
                say(refusal);
            }
            said = refusal;
            sleep(POLL).await;
        }
    }
}
