//! The step that brings the stored state up to date with the hosts.

use super::Run;
use crate::drivers::kube::Kind;
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::Outcome;
use crate::interop::metal3::host::{release_patch, role_patch};
use crate::interop::metal3::provisioning::pin_patch;
use crate::model::ids::HostId;
use crate::model::plan::ClusterSubject;
use crate::model::plan::catch_up::{CatchUp, Claim, Record};
use crate::parse::object::ORIGINAL_UID;

impl Run {
    /// The members come last, since they are how a later plan tells that there is more to do.
    pub(super) async fn catch_up(&self) -> Result<Outcome, Error> {
        let work = self
            .inputs
            .catch_up
            .as_ref()
            .ok_or_else(|| Error::Refused("this plan brings nothing up to date".into()))?;
        let founded = self.engine.require_founded(&self.subject().await?.cluster).await?;
        let now = founded.identity.as_ref().map(|identity| Record::of(&founded.founding, identity));
        if now.as_ref() != Some(&work.stored) && now.as_ref() != Some(&work.found) {
            return Err(Error::Stale("the members have changed since the plan was made".into()));
        }
        on_conflict(|| self.raise_spec(work)).await?;
        for (host, uid) in &work.releases {
            on_conflict(|| async {
                let held = self
                    .host(host)
                    .await?
                    .filter(|(_, host)| host.uid == *uid && self.inputs.subject.holds(host));
                if let Some((object, host)) = held {
                    self.api().patch(Kind::HOST, &object, release_patch(&self.inputs.subject, &host)).await?;
                }
                Ok(())
            })
            .await?;
        }
        for (host, claim) in &work.claims {
            on_conflict(|| self.claim_again(host, claim)).await?;
        }
        self.amend(|record| work.found.write_to(record)).await?;
        Ok(Outcome::Done)
    }

    /// An edit that waits to be applied is someone's wish, and stays as it is.
    async fn raise_spec(&self, work: &CatchUp) -> Result<(), Error> {
        let mut seen = self.subject().await?;
        let mut status = seen.cluster.status.clone();
        let Some(applied) = &mut status.applied else { return Ok(()) };
        let old = applied.spec.clone();
        work.raise(&mut applied.spec);
        if applied.spec == old {
            return Ok(());
        }
        if seen.cluster.spec.as_ref() == Ok(&old) {
            seen = self
                .api()
                .hold_cluster(&seen, Some(&ClusterSubject::stored(&seen.cluster, applied.spec.clone())))
                .await?;
        }
        Ok(self.api().set_cluster_status(&seen, &status).await?)
    }

    async fn claim_again(&self, id: &HostId, claim: &Claim) -> Result<(), Error> {
        let subject = &self.inputs.subject;
        let found = self.host(id).await?.filter(|(_, host)| {
            let is_same = host.uid == claim.host_uid || Some(&host.uid) == claim.original_uid.as_ref();
            is_same && (host.consumer.is_none() || subject.holds(host))
        });
        let (object, _) =
            found.ok_or_else(|| Error::Stale(format!("{} was created anew, or claimed", id.name)))?;
        let mut patch = role_patch(subject, claim.role, false);
        if let Some(reach) = &claim.reach {
            patch["metadata"]["annotations"] = pin_patch(reach)["metadata"]["annotations"].take();
        }
        if let Some(uid) = &claim.original_uid {
            patch["metadata"]["annotations"][ORIGINAL_UID] = uid.0.clone().into();
        }
        Ok(self.api().patch(Kind::HOST, &object, patch).await.map(drop)?)
    }
}
