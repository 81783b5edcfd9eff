//! Steps that take a host out of a cluster, and a cluster away.

use std::time::Duration;

use tokio::time::timeout;

use super::Run;
use crate::drivers::deadline;
use crate::drivers::kube::{Kind, Right};
use crate::drivers::machine::Change;
use crate::drivers::wait::{self, NotYet};
use crate::drivers::workload::ClusterClient;
use crate::engine::Error;
use crate::engine::error::on_conflict;
use crate::engine::run::executor::{Notes, Outcome};
use crate::model::etcd::Member;
use crate::model::host::Host;
use crate::model::host::machine::Volume;
use crate::model::ids::HostId;
use crate::model::text::list;

const TO_ANSWER: Duration = Duration::from_secs(5);
/// For every member to hear of a removal.
const TO_AGREE: Duration = Duration::from_secs(20);
const TO_DESTROY: [Right; 2] = [Right("delete", Kind::CLUSTER, ""), Right("delete", Kind::SECRET, "")];

impl Run {
    pub(super) async fn delete_cluster(&self) -> Result<Outcome, Error> {
        self.api().require(&self.cluster().namespace, &TO_DESTROY).await?;
        on_conflict(|| async {
            let Some(seen) = self.stored().await? else { return Ok(Outcome::ALREADY_DONE) };
            // The finalizer keeps it, and so a way to go on, until the last step.
            let seen = self.api().allow_deletion(&seen).await?;
            if seen.cluster.deleting {
                return Ok(Outcome::ALREADY_DONE);
            }
            self.api().delete_cluster(&seen).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    /// Whether a host that is to leave is still the cluster's. A resumed plan may have released it already.
    pub(super) async fn still_holds(&self, id: &HostId) -> Result<bool, Error> {
        Ok(self.host(id).await?.is_some_and(|(_, host)| self.inputs.subject.holds(&host)))
    }

    pub(super) async fn drain(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        if !self.still_holds(host).await? {
            return Ok(Outcome::ALREADY_DONE);
        }
        let is_down = self.inputs.teardown.get(host).is_some_and(|teardown| teardown.down);
        // With etcd and SSH both silent, there is no need to wait until the node controller has noticed too.
        if is_down && !self.given_up().is_empty() && !self.answers(host).await {
            return Ok(Outcome::Skipped("it is down"));
        }
        let server = self.workload(notes).await?;
        // All of them, so that no pod moves to a node that is about to go too.
        for leaving in self.inputs.teardown.keys().chain([host]) {
            on_conflict(|| async { Ok(server.cordon(&leaving.name).await?) }).await?;
        }
        self.evict(&server, host, is_down, notes).await
    }

    /// Waits until a cordoned node has no pod left that can go.
    pub(super) async fn evict(
        &self,
        server: &ClusterClient,
        host: &HostId,
        is_down: bool,
        notes: &Notes,
    ) -> Result<Outcome, Error> {
        let is_empty = || async {
            if is_down && server.is_reporting(&host.name).await.is_ok_and(|reports| !reports) {
                return Ok(Outcome::Skipped("its kubelet is silent"));
            }
            match server.drain(&host.name).await {
                Ok(left) if left.is_empty() => Ok(Outcome::Done),
                Ok(left) => Err(NotYet::Because(list(left))),
                Err(error) => Err(NotYet::Because(error.to_string())),
            }
        };
        let what = format!("the pods to leave {}", host.name);
        Ok(wait::slowly(&what, self.engine.timeout, |why| notes.say(why), is_empty).await?)
    }

    async fn answers(&self, host: &HostId) -> bool {
        let ask = async { Ok::<_, Error>(self.machine(host).await?.volume().await?) };
        timeout(deadline::of(TO_ANSWER), ask).await.is_ok_and(|answer| answer.is_ok())
    }

    /// Whatever the stored state says, etcd has the last word on whether a host with its data can be spared.
    pub(super) async fn refuse_if_voter(&self, host: &HostId, notes: &Notes) -> Result<(), Error> {
        if self.inputs.intent.destroys() || self.inputs.restore().is_some() {
            return Ok(());
        }
        // A resumed plan may have released it already, and the reset itself then passes over it.
        if self
            .host(host)
            .await?
            .is_none_or(|(_, found)| !self.inputs.subject.holds(&found) && !self.has_removed(&found))
        {
            return Ok(());
        }
        let Volume::Marked { marker, has_data: true } = self.machine(host).await?.volume().await? else {
            return Ok(());
        };
        let founded = self.engine.founded(&self.subject().await?.cluster).await?;
        let Some(founded) = founded.filter(|founded| founded.founding.cluster_uid == marker.cluster_uid)
        else {
            return Ok(());
        };
        let is_spared = || async {
            let report = founded.prober.probe(founded.identity.as_ref()).await;
            let is_it = |member: &Member| member.id == marker.member_id || member.name == host.name;
            match report.members.iter().any(|member| is_it(member) && !member.learner) {
                _ if !report.listed => Err(NotYet::Because("etcd does not list its members".into())),
                true => Err(NotYet::Because(format!("etcd lists {} as a voter", host.name))),
                false => Ok(()),
            }
        };
        let limit = self.engine.timeout.min(deadline::of(TO_AGREE));
        Ok(wait::slowly("etcd to do without it", limit, |why| notes.say(why), is_spared).await?)
    }

    pub(super) async fn reset(&self, id: &HostId) -> Result<Outcome, Error> {
        let is_ours = |host: &Host| {
            self.inputs.subject.holds(host) || (self.has_removed(host) && host.consumer.is_none())
        };
        let held = on_conflict(|| self.host_if(id, is_ours)).await?;
        // One that Metal3 is erasing by now was reset before that.
        let is_erased = |(_, host): &(_, Host)| {
            self.inputs.teardown.get(id).is_some_and(|teardown| teardown.deprovisions) && !host.has_image
        };
        let (Some(owner), Some(_)) = (self.inputs.subject.uid.clone(), held.filter(|held| !is_erased(held)))
        else {
            return Ok(Outcome::ALREADY_DONE);
        };
        self.change(id, Change::Reset { owner, stays: self.place(id).is_ok() }).await
    }

    pub(super) async fn delete_node(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (server, now) = (self.workload(notes).await?, self.host(host).await?);
        let is_lost =
            self.inputs.membership().is_some_and(|work| work.removal(host).is_some()) && now.is_none();
        if is_lost || now.is_some_and(|(_, host)| self.has_removed(&host)) {
            server.bar_node(&host.name).await?;
        }
        Ok(Outcome::of(server.delete_node(&host.name).await?))
    }

    pub(super) async fn retire_secrets(&self) -> Result<Outcome, Error> {
        let Some(owner) = &self.inputs.subject.uid else { return Ok(Outcome::ALREADY_DONE) };
        Ok(Outcome::of(self.api().retire_cluster_secrets(self.cluster(), owner).await?))
    }
}
