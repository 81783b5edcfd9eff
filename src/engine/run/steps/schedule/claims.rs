//! Steps that write hosts: claiming all of a plan's or none, changing their roles, and releasing them.

use super::ScheduleSteps;
use crate::drivers::kube::{ApiError, Kind};
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result, on_conflict};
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
    pub async fn claim_hosts(&self, notes: &Notes) -> Result<Outcome> {
        let subject = self.claimant().await?;
        let judge = Judge::new(&subject).requested_options(&self.work.options);
        let mut wanted: Vec<&Placement> = self.work.placements.iter().filter(|place| !place.held).collect();
        // Everyone claims in one order, so of two rivals one wins outright instead of each taking half.
        wanted.sort_by_key(|place| &place.host);
        let was_claimed =
            self.ctx.history.settled.contains_key(&Action::Schedule(ScheduleStep::ClaimHosts).id());
        let mut changed = false;
        for (index, place) in wanted.iter().enumerate() {
            if index % 50 == 49 {
                notes.say(format!("{index} of {}", wanted.len()));
            }
            match on_conflict(|| self.claim(place, &judge)).await {
                Ok(claimed) => changed |= claimed,
                // Later steps rest on the claims of an earlier attempt, so those are never undone.
                Err(error) if error.is_fenced() || was_claimed => return Err(error),
                Err(error) => {
                    let hosts: Vec<&HostId> = wanted.iter().rev().map(|place| &place.host).collect();
                    let Err(second) = self.release(&hosts, &subject).await else { return Err(error) };
                    let why =
                        format!("{}. Giving back the hosts taken so far failed too: {second}", error.cause());
                    return Err(Error::Failed(why));
                }
            }
        }
        if subject.sip.is_none() {
            self.cluster.change_status(|status| status.phase = ClusterPhase::Scheduled).await?;
        }
        Ok(Outcome::of(changed))
    }

    /// Checks the host and its Secrets again, and returns whether it was still to be claimed.
    async fn claim(&self, place: &Placement, judge: &Judge<'_>) -> Result<bool> {
        let id = &place.host;
        let (object, mut host) = self.ctx.host(id).await?.ok_or_else(|| lost(id, "it is gone"))?;
        if host.uid != place.host_uid {
            return Err(lost(id, "it was recreated"));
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
            .suits(&host, &place.group())
            .and_then(|domain| Ok((domain, judge.secret_facts(&host, secrets.get(id))?.address)));
        if now.map_err(|unfit| lost(id, &unfit.detail))? != (&place.domain, place.address) {
            return Err(lost(id, "its failure domain or its address has changed"));
        }
        self.ctx.patch_host(&object, claim_patch(judge.subject, place)).await?;
        Ok(true)
    }

    pub async fn reassign_hosts(&self) -> Result<Outcome> {
        let (subject, mut changed) = (self.claimant().await?, false);
        for place in self.work.placements.iter().filter(|place| place.reassigned) {
            changed |= on_conflict(|| async {
                let held = self.ctx.host(&place.host).await?.filter(|(_, host)| subject.holds(host));
                let (object, host) =
                    held.ok_or_else(|| lost(&place.host, "the cluster has not claimed it"))?;
                let differs = (host.group(), host.is_standby()) != (Some(place.group()), place.standby);
                if differs {
                    self.ctx.patch_host(&object, claim_patch(&subject, place)).await?;
                }
                Ok(differs)
            })
            .await?;
        }
        Ok(Outcome::of(changed))
    }

    pub async fn release_hosts(&self) -> Result<Outcome> {
        let hosts: Vec<&HostId> = self.work.releases.iter().map(|release| &release.host).collect();
        // First, so that no record outlasts its host and applies to it when it is claimed again.
        let cluster =
            if self.is_sip() { None } else { self.cluster.stored().await?.map(|found| found.cluster) };
        if cluster.is_some_and(|it| {
            !it.deleting && hosts.iter().any(|host| it.status.maintenance.contains_key(&host.name))
        }) {
            let stays = |name: &String| hosts.iter().all(|host| host.name != *name);
            self.cluster.change_status(|status| status.maintenance.retain(|name, _| stays(name))).await?;
        }
        self.release(&hosts, &self.work.subject).await.map(Outcome::of)
    }

    /// Releases those of `hosts` that the subject has claimed, except members of an etcd that keeps running. A host that
    /// cannot be released does not stop the others, and the error names each that is left.
    async fn release(&self, hosts: &[&HostId], subject: &ClusterSubject) -> Result<bool> {
        let founding = if subject.sip.is_none() { self.cluster.founding().await? } else { None };
        let founding = founding.filter(|founding| {
            Some(&founding.cluster_uid) == subject.uid.as_ref() && !self.work.intent.destroys()
        });
        let is_member = |id: &HostId| founding.as_ref().is_some_and(|founding| founding.member(id).is_some());
        let (mut changed, mut left) = (false, Vec::new());
        for id in hosts.iter().filter(|id| !is_member(id)) {
            let attempt = || async {
                let claimed = self.ctx.host(id).await?.filter(|(_, host)| subject.holds(host));
                let Some((object, host)) = claimed else { return Ok(false) };
                self.ctx.patch_host(&object, release_patch(subject, &host)).await.map(|()| true)
            };
            match on_conflict(attempt).await {
                Ok(released) => changed |= released,
                Err(error) if error.is_fenced() => return Err(error),
                Err(error) => left.push(format!("{}: {error}", id.name)),
            }
        }
        if !left.is_empty() {
            return Err(Error::Failed(format!("still claimed: {}", list(left))));
        }
        Ok(changed)
    }
}
