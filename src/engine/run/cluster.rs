//! The cluster that a run is for. Every call reads it afresh, and refuses a later cluster of the same name.

use std::sync::Arc;

use serde_json::Value;

use super::{Notes, Outcome, StepContext};
use crate::drivers::access::Fence;
use crate::drivers::kube::ClusterObject;
use crate::drivers::pki::Keys;
use crate::drivers::wait::NotYet;
use crate::drivers::workload::ClusterClient;
use crate::engine::backups::{Order, Taken};
use crate::engine::{Error, Founded, Result, on_conflict};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::etcd::founding::{EtcdIdentity, Founding};
use crate::model::host::Host;
use crate::model::ids::{ClusterId, EtcdClusterId, HostId, Uid};
use crate::model::plan::{ClusterRef, ClusterSubject};

#[derive(Clone)]
pub struct ClusterHandle {
    pub ctx: Arc<StepContext>,
    pub id: ClusterId,
    /// `None` when the plan creates the cluster.
    planned_uid: Option<Uid>,
    is_sip: bool,
    follows_spec: bool,
    /// The id of the etcd cluster that the plan changes.
    pub(super) etcd_id: Option<EtcdClusterId>,
}

impl ClusterHandle {
    pub fn of_subject(ctx: Arc<StepContext>, subject: &ClusterSubject, follows_spec: bool) -> Self {
        let (id, planned_uid) = (subject.cluster.clone(), subject.uid.clone());
        Self { ctx, id, planned_uid, is_sip: subject.sip.is_some(), follows_spec, etcd_id: None }
    }

    pub fn of_ref(ctx: Arc<StepContext>, ClusterRef { id, uid }: ClusterRef) -> Self {
        Self { ctx, id, planned_uid: Some(uid), is_sip: false, follows_spec: false, etcd_id: None }
    }

    pub fn with_etcd(self, etcd_id: Option<EtcdClusterId>) -> Self {
        Self { etcd_id, ..self }
    }

    pub async fn stored(&self) -> Result<Option<ClusterObject>> {
        let ours = |found: &ClusterObject| match &self.planned_uid {
            Some(uid) => found.cluster.uid == *uid,
            None => found.was_created_by(&self.ctx.plan.name),
        };
        Ok(self.ctx.api().cluster_of_kind(&self.id, self.is_sip).await?.filter(ours))
    }

    /// The cluster that the plan was made for, or made, and no later one of the same name. One that is being deleted
    /// can still be backed up and repaired.
    pub async fn current(&self) -> Result<ClusterObject> {
        let found = self.stored().await?.filter(|found| !found.cluster.deleting || !self.follows_spec);
        found.ok_or_else(|| Error::Stale(format!("cluster {} was deleted or recreated", self.id.name)))
    }

    pub async fn read(&self) -> Result<Cluster> {
        Ok(self.current().await?.cluster)
    }

    pub async fn founded(&self) -> Result<Founded> {
        self.ctx.engine.require_founded(&self.read().await?).await
    }

    /// It may belong to an earlier cluster of the same name.
    pub async fn founding(&self) -> Result<Option<Founding>> {
        Ok(self.ctx.api().founding(&self.id).await?)
    }

    pub async fn change_status(&self, change: impl Fn(&mut ClusterStatus)) -> Result<Outcome> {
        on_conflict(|| async {
            let seen = self.current().await?;
            let mut status = seen.cluster.status.clone();
            change(&mut status);
            // A resumed run passes the early steps again, and must not take the phase back.
            status.phase = status.phase.max(seen.cluster.status.phase);
            if status == seen.cluster.status {
                return Ok(Outcome::ALREADY_DONE);
            }
            self.ctx.api().set_cluster_status(&seen, &status).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    pub fn lost(&self, part: &str) -> Error {
        let name = &self.id.name;
        Error::Refused(format!(
            "Secret {name}.{part} is gone or is another cluster's; restore it from a backup"
        ))
    }

    pub async fn uid(&self) -> Result<Uid> {
        Ok(self.read().await?.uid)
    }

    pub async fn keys(&self) -> Result<Keys> {
        let uid = self.uid().await?;
        let keys = self.ctx.api().keys(&self.id).await?.filter(|(owner, _)| *owner == uid);
        keys.map(|(_, keys)| keys).ok_or_else(|| self.lost("keys"))
    }

    pub async fn identity(&self) -> Result<EtcdIdentity> {
        self.ctx.api().identity(&self.id).await?.ok_or_else(|| self.lost("identity"))
    }

    /// `None` only for an incarnation that has never had one: losing the Secret must not reopen the founding.
    pub async fn identity_if_recorded(&self) -> Result<Option<EtcdIdentity>> {
        let recorded = self.read().await?.status.etcd_cluster_id.is_some();
        match self.ctx.api().identity(&self.id).await? {
            None if recorded => match self.founding().await? {
                Some(founding) if founding.may_lack_identity() => Ok(None),
                _ => Err(self.lost("identity")),
            },
            identity => Ok(identity),
        }
    }

    pub async fn claimed_host(&self, id: &HostId) -> Result<(Value, Host)> {
        let uid = self.stored().await?.map(|found| found.cluster.uid);
        let held = self.ctx.host(id).await?.filter(|(_, host)| host.is_held_by(&self.id, uid.as_ref()));
        held.ok_or_else(|| Error::Stale(format!("{} no longer belongs to this cluster", id.name)))
    }

    /// An API server of the cluster that is ready now.
    pub async fn api_server(&self, notes: &Notes) -> Result<ClusterClient> {
        let founded = self.founded().await?;
        let find = || async { founded.api_server(self.ctx.api().access()).await.map_err(NotYet::Because) };
        let mut server = self.ctx.wait("a ready API server", notes, find).await?;
        server.api = server.api.fenced(&self.ctx.fence);
        Ok(server)
    }

    /// A failure does not fail the plan: each kubelet keeps its certificate, and `certs` reports when that expires.
    pub async fn approve_waiting_kubelets(&self, notes: &Notes) {
        let approved = async {
            let (engine, cluster) = (&self.ctx.engine, self.read().await?);
            engine.controller().approve_kubelets(&cluster, &engine.require_founded(&cluster).await?).await
        };
        if let Err(error) = approved.await {
            notes.say(format!("the kubelets' certificate requests were not approved: {error}"));
        }
    }

    /// The journal's last note says where it went.
    pub async fn back_up(&self, order: Order, notes: &Notes) -> Result<Taken> {
        let cluster = self.read().await?;
        self.ctx.fence.check()?;
        let taken = self.ctx.engine.backups().take_backup(&cluster, order, &|note| notes.say(note)).await?;
        let warning = taken.warning.as_ref().map(|warning| format!("; {warning}")).unwrap_or_default();
        notes.say(format!("saved in {}{warning}", taken.place));
        Ok(taken)
    }

    /// Hosts store epochs under the cluster's UID, so that a later cluster of the same name starts afresh.
    pub async fn host_fence(&self) -> Result<Fence> {
        let uid = if let Some(uid) = &self.planned_uid { uid.clone() } else { self.uid().await? };
        Ok(self.ctx.fence.owned_by(uid.0))
    }
}
