//! Steps that write hosts: claiming all of a plan's or none, changing their places, and releasing them.

use super::ScheduleSteps;
use crate::drivers::kube::{ApiError, Kind};
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::{Notes, Outcome};
use crate::interop::metal3::host::{self, claim_patch, release_patch};
use crate::model::cluster::ClusterPhase;
use crate::model::ids::HostId;
use crate::model::plan::step::{Action, ScheduleStep};
use crate::model::plan::{ClusterSubject, Placement};
use crate::model::text::list;
use crate::planner::placement::eligibility::Judge;

fn lost(host: &HostId, why: &str) -> Error {
    Error::Stale(format!("{} is no longer as planned: {why}", host.name))
}

impl ScheduleSteps {
    pub async fn claim_hosts(&self, notes: &Notes) -> Result<Outcome, Error> {
        let subject = self.claimant().await?;
        let judge = Judge::new(&subject).requested_options(&self.work.options);
        let mut wanted: Vec<&Placement> = self.work.placements.iter().filter(|place| !place.held).collect();
        // Everyone claims in one order, so of two rivals one wins outright instead of each taking half.
        wanted.sort_by_key(|place| &place.host);
        let mut changed = false;
        for (index, place) in wanted.iter().enumerate() {
            if index % 50 == 49 {
                notes.say(format!("{index} of {}", wanted.len()));
            }
            match on_conflict(|| self.claim(place, &judge)).await {
                Ok(claimed) => changed |= claimed,
                // Later steps rest on the claims of an earlier attempt, so those are never undone.
                Err(error)
                    if error.is_fenced()
                        || self
                            .ctx
                            .settled
                            .contains_key(&Action::Schedule(ScheduleStep::ClaimHosts).id()) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    let hosts: Vec<&HostId> = wanted.iter().rev().map(|place| &place.host).collect();
                    return Err(match self.release(&hosts, &subject).await {
                        Ok(_) => error,
                        Err(second) => Error::Failed(format!(
                            "{error}. Giving back the hosts taken so far failed too: {second}"
                        )),
                    });
                }
            }
        }
        if subject.sip.is_none() {
            self.cluster.change_status(|status| status.phase = ClusterPhase::Scheduled).await?;
        }
        Ok(Outcome::of(changed))
    }

    /// Judges the host afresh, Secrets and all, and says whether it was still to be claimed.
    async fn claim(&self, place: &Placement, judge: &Judge<'_>) -> Result<bool, Error> {
        let id = &place.host;
        let (object, mut host) = self.ctx.host(id).await?.ok_or_else(|| lost(id, "it is gone"))?;
        if host.uid != place.host_uid {
            return Err(lost(id, "it was created anew"));
        }
        if judge.subject.holds(&host) {
            return Ok(false);
        }
        match self.ctx.api().get(Kind::HARDWARE, &id.namespace, &id.name).await {
            Ok(Some(data)) => host.inspected(&host::hardware_data(&data)),
            Ok(None) | Err(ApiError::MissingKind { .. } | ApiError::Forbidden(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let (secrets, failure) = self.ctx.api().host_secrets(&[&host]).await;
        failure.map_or(Ok(()), Err)?;
        let now = judge
            .suits(&host, place.role)
            .and_then(|domain| Ok((domain, judge.equipment(&host, secrets.get(id))?.address)));
        if now.map_err(|unfit| lost(id, &unfit.detail))? != (&place.domain, place.address) {
            return Err(lost(id, "its failure domain or its address has changed"));
        }
        self.ctx.api().patch(Kind::HOST, &object, claim_patch(judge.subject, place)).await?;
        Ok(true)
    }

    pub async fn reassign_hosts(&self) -> Result<Outcome, Error> {
        let (subject, mut changed) = (self.claimant().await?, false);
        for place in self.work.placements.iter().filter(|place| place.reassigned) {
            changed |= on_conflict(|| async {
                let held = self.ctx.host(&place.host).await?.filter(|(_, host)| subject.holds(host));
                let (object, host) = held.ok_or_else(|| lost(&place.host, "the cluster does not hold it"))?;
                let differs = (host.role(), host.is_standby()) != (Some(place.role), place.standby);
                if differs {
                    self.ctx.api().patch(Kind::HOST, &object, claim_patch(&subject, place)).await?;
                }
                Ok(differs)
            })
            .await?;
        }
        Ok(Outcome::of(changed))
    }

    pub async fn release_hosts(&self) -> Result<Outcome, Error> {
        let hosts: Vec<&HostId> = self.work.releases.iter().map(|release| &release.host).collect();
        self.release(&hosts, &self.work.subject).await.map(Outcome::of)
    }

    /// Frees those of `hosts` that the subject holds, except members of an etcd that goes on. One host that cannot be
    /// freed does not stop the others, and the error names each that is left.
    async fn release(&self, hosts: &[&HostId], subject: &ClusterSubject) -> Result<bool, Error> {
        let founding =
            if subject.sip.is_none() { self.ctx.api().founding(&self.cluster.id).await? } else { None };
        let founding = founding.filter(|founding| {
            Some(&founding.cluster_uid) == subject.uid.as_ref() && !self.work.intent.destroys()
        });
        let (mut changed, mut left) = (false, Vec::new());
        for id in
            hosts.iter().filter(|id| founding.as_ref().is_none_or(|founding| founding.member(id).is_none()))
        {
            let attempt = || async {
                let Some((object, host)) = self.ctx.host(id).await?.filter(|(_, host)| subject.holds(host))
                else {
                    return Ok(false);
                };
                Ok(self
                    .ctx
                    .api()
                    .patch(Kind::HOST, &object, release_patch(subject, &host))
                    .await
                    .map(|_| true)?)
            };
            match on_conflict(attempt).await {
                Ok(released) => changed |= released,
                Err(error) if error.is_fenced() => return Err(error),
                Err(error) => left.push(format!("{}: {error}", id.name)),
            }
        }
        if left.is_empty() {
            Ok(changed)
        } else {
            Err(Error::Failed(format!("still claimed: {}", list(left))))
        }
    }
}
