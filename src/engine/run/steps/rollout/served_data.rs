//! Checks that a restarted API server serves all that it served before.

use std::collections::BTreeSet;

use super::RolloutContext;
use crate::drivers::wait::NotYet;
use crate::drivers::workload::{ClusterClient, Resource, View};
use crate::engine::Result;
use crate::engine::run::steps::build::member;
use crate::engine::run::{Notes, not_yet};
use crate::model::etcd::founding::FoundingMember;
use crate::model::program::Program::KubeApiserver;

/// What a host's API server served before it was stopped.
pub(super) struct Before {
    view: View,
    resources: BTreeSet<Resource>,
}

impl RolloutContext<'_> {
    async fn view_through(&self, member: &FoundingMember) -> Result<(ClusterClient, View), NotYet> {
        let access = self.run.ctx.api().access();
        let mut server =
            self.founded.connect(member, KubeApiserver, access).await.map_err(NotYet::Because)?;
        server.api = server.api.fenced(&self.run.ctx.fence);
        let admin = self.founded.connect_as_admin(member).await.map_err(NotYet::Because)?;
        let view = server.view(&admin).await.map_err(not_yet)?;
        Ok((server, view))
    }

    /// `None` if the server is down, or an earlier attempt has restarted it already.
    pub(super) async fn before(&self, is_ready: bool, notes: &Notes) -> Result<Option<Before>> {
        if !is_ready || self.facts.is_rolling(KubeApiserver) || self.renews() {
            return Ok(None);
        }
        let own = member(&self.target, self.host)?;
        let read = || async {
            let (server, view) = self.view_through(own).await?;
            Ok(Before { view, resources: server.unstable_resources().await.map_err(not_yet)? })
        };
        let what = format!("a read through the API server on {}", self.host.name);
        self.run.ctx.wait(&what, notes, read).await.map(Some)
    }

    /// Waits until the server is ready, and fails if it serves less than before.
    pub(super) async fn await_api_server(&self, before: Option<&Before>, notes: &Notes) -> Result<()> {
        self.await_program(KubeApiserver, notes).await?;
        // A renewal changes no flag, and may be what lets any client in again.
        if self.renews() {
            return Ok(());
        }
        let own = member(&self.target, self.host)?;
        let what = format!("the API server on {} to serve the cluster's data", self.host.name);
        self.run.ctx.wait(&what, notes, || self.serves_all(own, before)).await
    }

    async fn serves_all(&self, own: &FoundingMember, before: Option<&Before>) -> Result<(), NotYet> {
        let (server, now) = self.view_through(own).await?;
        for stored in before.iter().flat_map(|before| &before.resources) {
            if !server.serves(stored).await.map_err(not_yet)? {
                let (resource, group) = stored;
                return Err(NotYet::Never(format!(
                    "it no longer serves {resource}.{group}, of which the cluster has objects. Keep that API on, or delete them first"
                )));
            }
        }
        let mut lack = None;
        if let Some(before) = before {
            let Some(found) = self.lack(&server, &now, &before.view).await? else { return Ok(()) };
            lack = Some(found);
        }
        // It may have differed from the others, after an edit by hand or a rollout that stopped halfway.
        for other in self.target.members.iter().filter(|other| other.host != own.host) {
            let Ok((_, theirs)) = self.view_through(other).await else { continue };
            let Some(found) = self.lack(&server, &now, &theirs).await? else { return Ok(()) };
            lack.get_or_insert(found);
        }
        // With nothing to compare it to, there is still the binding that the founding made.
        if lack.is_none() && self.facts.is_rolling(KubeApiserver) && !now.admits_admin {
            lack = Some("an admin's kubeconfig cannot read through it");
        }
        lack.map_or(Ok(()), |lack| Err(NotYet::Never(lack.to_owned())))
    }

    /// What `server`, which shows `now`, lacks of `known`.
    async fn lack(
        &self,
        server: &ClusterClient,
        now: &View,
        known: &View,
    ) -> Result<Option<&'static str>, NotYet> {
        if now.origin != known.origin {
            // The older store is the cluster's own, and the other is what a wrong flag once made beside it.
            let is_older =
                now.origin.as_ref().zip(known.origin.as_ref()).is_some_and(|(now, known)| now.0 < known.0);
            return Ok((!is_older).then_some("it serves other data than the cluster's"));
        }
        if known.admits_admin && !now.admits_admin {
            return Ok(Some("an admin's kubeconfig can no longer read through it"));
        }
        if known.reads_secrets && !now.reads_secrets {
            return Ok(Some("it can no longer read Secrets"));
        }
        let Some(token) = &known.token else { return Ok(None) };
        if now.token.is_none() {
            return Ok(Some("it does not accept the service-account tokens that it issues"));
        }
        let is_confirmed = !self.run.rollout.forfeits.is_empty();
        let is_kept = is_confirmed || server.accepts(token).await.map_err(not_yet)?;
        Ok((!is_kept).then_some("it no longer accepts the service-account tokens that are in use"))
    }
}
