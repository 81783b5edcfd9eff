//! The step that brings the stored state up to date with the hosts.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::{Steps, unexpected_step};
use crate::engine::run::{ClusterHandle, Notes, Outcome, StepContext};
use crate::engine::{Error, Result, on_conflict};
use crate::interop::metal3::host::{release_patch, role_patch};
use crate::interop::metal3::provisioning::pin_patch;
use crate::model::ids::HostId;
use crate::model::plan::ClusterSubject;
use crate::model::plan::catch_up::{CatchUp, Claim, Record};
use crate::model::plan::step::{Action, CatchUpStep};
use crate::parse::object::ORIGINAL_UID;

pub struct CatchUpSteps {
    pub ctx: Arc<StepContext>,
    pub cluster: ClusterHandle,
    pub subject: ClusterSubject,
    pub found: CatchUp,
}

impl Steps for CatchUpSteps {
    fn perform<'a>(&'a self, action: &'a Action, _: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            let Action::CatchUp(CatchUpStep::CatchUp) = action else { return Err(unexpected_step(action)) };
            self.catch_up().await
        })
    }
}

impl CatchUpSteps {
    /// The members come last, since they are how a later plan tells that there is more to do.
    pub(super) async fn catch_up(&self) -> Result<Outcome> {
        let work = &self.found;
        let founded = self.cluster.founded().await?;
        let now = founded.identity.as_ref().map(|identity| Record::of(&founded.founding, identity));
        if now.as_ref() != Some(&work.stored) && now.as_ref() != Some(&work.found) {
            return Err(Error::Stale("the members have changed since the plan was made".into()));
        }
        on_conflict(|| self.raise_spec(work)).await?;
        for (host, uid) in &work.releases {
            on_conflict(|| async {
                match self.ctx.host(host).await? {
                    Some((object, host)) if host.uid == *uid && self.subject.holds(&host) => {
                        self.ctx.patch_host(&object, release_patch(&self.subject, &host)).await
                    }
                    _ => Ok(()),
                }
            })
            .await?;
        }
        for (host, claim) in &work.claims {
            on_conflict(|| self.claim_again(host, claim)).await?;
        }
        self.cluster.amend(|record| work.found.write_to(record)).await?;
        Ok(Outcome::Done)
    }

    /// If the stored spec has an edit that is not applied yet, it stays as it is.
    async fn raise_spec(&self, work: &CatchUp) -> Result<()> {
        let mut seen = self.cluster.current().await?;
        let mut status = seen.cluster.status.clone();
        let Some(applied) = &mut status.applied else { return Ok(()) };
        let old = applied.spec.clone();
        work.raise(&mut applied.spec);
        if applied.spec == old {
            return Ok(());
        }
        if seen.cluster.spec.as_ref() == Ok(&old) {
            let raised = ClusterSubject::stored(&seen.cluster, applied.spec.clone());
            seen = self.ctx.api().hold_cluster(&seen, Some(&raised)).await?;
        }
        Ok(self.ctx.api().set_cluster_status(&seen, &status).await?)
    }

    async fn claim_again(&self, id: &HostId, claim: &Claim) -> Result<()> {
        let subject = &self.subject;
        let found = self.ctx.host(id).await?.filter(|(_, host)| {
            let is_same = host.uid == claim.host_uid || Some(&host.uid) == claim.original_uid.as_ref();
            is_same && (host.consumer.is_none() || subject.holds(host))
        });
        let (object, _) =
            found.ok_or_else(|| Error::Stale(format!("{} was recreated, or claimed", id.name)))?;
        let mut patch = role_patch(subject, &claim.group(), false);
        if let Some(reach) = &claim.reach {
            patch["metadata"]["annotations"] = pin_patch(reach)["metadata"]["annotations"].take();
        }
        if let Some(uid) = &claim.original_uid {
            patch["metadata"]["annotations"][ORIGINAL_UID] = uid.0.clone().into();
        }
        self.ctx.patch_host(&object, patch).await
    }
}
