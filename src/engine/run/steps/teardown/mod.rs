//! Steps that take a host out of a cluster.

mod quarantine;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::build::{await_state, delete_user_data};
use crate::drivers::deadline;
use crate::drivers::machine::Change;
use crate::drivers::wait::{self, NotYet};
use crate::drivers::workload::{ClusterClient, Cordon};
use crate::engine::run::{ClusterHandle, Notes, Outcome, PlanHosts, StepContext, not_yet};
use crate::engine::{Error, Result, on_conflict};
use crate::interop::metal3::provisioning::deprovision_patch;
use crate::model::etcd::Member;
use crate::model::host::Host;
use crate::model::host::machine::Volume;
use crate::model::ids::HostId;
use crate::model::plan::ClusterWork;
use crate::model::plan::step::TeardownStep;
use crate::model::text::list;

const TO_ANSWER: Duration = Duration::from_secs(5);
/// How long every member may take to learn of a removal.
const TO_AGREE: Duration = Duration::from_secs(20);

pub struct TeardownSteps {
    ctx: Arc<StepContext>,
    cluster: ClusterHandle,
    hosts: Arc<PlanHosts>,
    work: Arc<ClusterWork>,
}

impl TeardownSteps {
    pub fn new(cluster: &ClusterHandle, hosts: &Arc<PlanHosts>, work: &Arc<ClusterWork>) -> Self {
        Self { ctx: cluster.ctx.clone(), cluster: cluster.clone(), hosts: hosts.clone(), work: work.clone() }
    }

    pub async fn perform(&self, step: &TeardownStep, notes: &Notes) -> Result<Outcome> {
        match step {
            TeardownStep::Drain { host } => self.drain(host, notes).await,
            TeardownStep::ResetHost { host } => {
                self.refuse_if_voter(host, notes).await?;
                self.reset(host).await
            }
            TeardownStep::FenceHost { host } => self.fence_host(host, notes).await,
            TeardownStep::DeleteNode { host } => self.delete_node(host, notes).await,
            TeardownStep::Deprovision { host } => self.deprovision(host, notes).await,
            TeardownStep::UnquarantineHost { host } => self.unquarantine(host).await,
        }
    }

    async fn deprovision(&self, id: &HostId, notes: &Notes) -> Result<Outcome> {
        if !self.is_still_claimed(id).await? {
            return Ok(Outcome::ALREADY_DONE);
        }
        let spares_disks = self.work.teardown().get(id).is_some_and(|teardown| teardown.skips_cleaning);
        on_conflict(|| async {
            match self.cluster.claimed_host(id).await? {
                (_, host) if host.was_provisioned_by_quorate() && spares_disks && !host.skips_cleaning => {
                    Err(Error::Stale(format!("the cleaning of {} has been turned on", id.name)))
                }
                (object, host) if host.was_provisioned_by_quorate() => {
                    self.ctx.patch_host(&object, deprovision_patch(&object)).await
                }
                (_, host) if host.has_image => {
                    Err(Error::Stale(format!("someone else has set the image of {}", id.name)))
                }
                _ => Ok(()),
            }
        })
        .await?;
        await_state(&self.cluster, id, &["available", "ready"], notes).await?;
        delete_user_data(self.ctx.api(), id).await.map(|()| Outcome::Done)
    }

    /// Whether a host that is to leave is still the cluster's. A resumed plan may have released it already.
    async fn is_still_claimed(&self, id: &HostId) -> Result<bool> {
        Ok(self.ctx.host(id).await?.is_some_and(|(_, host)| self.work.subject.holds(&host)))
    }

    pub(super) async fn drain(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        if !self.is_still_claimed(host).await? {
            return Ok(Outcome::ALREADY_DONE);
        }
        let is_down = self.work.teardown().get(host).is_some_and(|teardown| teardown.down);
        // With etcd and SSH both silent, there is no need to wait until the node controller has noticed too.
        if is_down && self.work.given_up().next().is_some() && !self.answers(host).await {
            return Ok(Outcome::Skipped("it is down"));
        }
        let server = self.cluster.api_server(notes).await?;
        // All of them, so that no pod moves to a node that is about to go too.
        for leaving in self.work.teardown().keys().chain([host]) {
            on_conflict(|| async { Ok(server.cordon(&leaving.name, Cordon::Plan).await?) }).await?;
        }
        evict(self.ctx.engine.timeout, &server, host, is_down, notes).await
    }

    async fn answers(&self, host: &HostId) -> bool {
        let ask = async { Ok::<_, Error>(self.hosts.machine(host).await?.volume().await?) };
        timeout(deadline::of(TO_ANSWER), ask).await.is_ok_and(|answer| answer.is_ok())
    }

    /// Whatever the stored state says, a host with etcd's data is not reset while etcd lists it as a voter.
    pub(super) async fn refuse_if_voter(&self, host: &HostId, notes: &Notes) -> Result<()> {
        if self.work.intent.destroys() || self.work.restore().is_some() {
            return Ok(());
        }
        // A resumed plan may have released it already, and the reset itself then skips it.
        let subject = &self.work.subject;
        if !self.ctx.host(host).await?.is_some_and(|(_, it)| subject.holds(&it) || subject.has_removed(&it)) {
            return Ok(());
        }
        let volume = self.hosts.machine(host).await?.volume().await?;
        let Volume::Marked { marker, has_data: true } = volume else { return Ok(()) };
        let founded = self.ctx.engine.founded(&self.cluster.read().await?).await?;
        let founded = founded.filter(|founded| founded.founding.cluster_uid == marker.cluster_uid);
        let Some(founded) = founded else { return Ok(()) };
        let is_removed = || async {
            let report = founded.prober.probe(founded.identity.as_ref()).await;
            let is_it = |member: &Member| member.id == marker.member_id || member.name == host.name;
            match report.members.iter().any(|member| is_it(member) && !member.learner) {
                _ if !report.listed => Err(NotYet::Because("etcd does not list its members".into())),
                true => Err(NotYet::Because(format!("etcd lists {} as a voter", host.name))),
                false => Ok(()),
            }
        };
        let limit = self.ctx.engine.timeout.min(deadline::of(TO_AGREE));
        Ok(wait::slowly("etcd to do without it", limit, |why| notes.say(why), is_removed).await?)
    }

    async fn reset(&self, id: &HostId) -> Result<Outcome> {
        let is_ours = |host: &Host| {
            self.work.subject.holds(host) || (self.work.subject.has_removed(host) && host.consumer.is_none())
        };
        let held = on_conflict(|| self.ctx.host_if(id, is_ours)).await?;
        // One that Metal3 is erasing by now was reset before that.
        let is_erased = |(_, host): &(_, Host)| {
            self.work.teardown().get(id).is_some_and(|teardown| teardown.deprovisions) && !host.has_image
        };
        let is_due = held.is_some_and(|held| !is_erased(&held));
        let Some(owner) = self.work.subject.uid.clone().filter(|_| is_due) else {
            return Ok(Outcome::ALREADY_DONE);
        };
        let stays = self.work.placements.iter().any(|place| place.host == *id);
        self.hosts.change(id, Change::Reset { owner, stays }).await
    }

    pub(super) async fn delete_node(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (server, now) = (self.cluster.api_server(notes).await?, self.ctx.host(host).await?);
        let is_lost =
            self.work.membership().is_some_and(|work| work.removal(host).is_some()) && now.is_none();
        if is_lost || now.is_some_and(|(_, host)| self.work.subject.has_removed(&host)) {
            server.bar_node(&host.name).await?;
        }
        Ok(Outcome::of(server.delete_node(&host.name).await?))
    }
}

/// Waits until a cordoned node has no pod left that can go.
pub(super) async fn evict(
    limit: Duration,
    server: &ClusterClient,
    host: &HostId,
    is_down: bool,
    notes: &Notes,
) -> Result<Outcome> {
    let is_empty = || async {
        if is_down && server.is_reporting(&host.name).await.is_ok_and(|reports| !reports) {
            return Ok(Outcome::Skipped("its kubelet is silent"));
        }
        let left = server.drain(&host.name).await.map_err(not_yet)?;
        if left.is_empty() { Ok(Outcome::Done) } else { Err(NotYet::Because(list(left))) }
    };
    let what = format!("the pods to leave {}", host.name);
    Ok(wait::slowly(&what, limit, |why| notes.say(why), is_empty).await?)
}
