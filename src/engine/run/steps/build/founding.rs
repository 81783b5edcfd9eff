//! Steps that decide something once: the keys, the first members, and etcd's identity.

use std::collections::BTreeMap;

use super::BuildSteps;
use crate::drivers::backup::OpenBackup;
use crate::drivers::pki::{Keys, random};
use crate::drivers::wait::NotYet;
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result};
use crate::hostconf::node::{api_url, has_own_serving_certificate};
use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::{EtcdIdentity, Founding, FoundingMember};
use crate::model::plan::restore::Restore;
use crate::model::program::without_tools;

impl BuildSteps {
    /// Every byte has been checked by the time that this returns.
    pub async fn opened_backup(&self, notes: &Notes) -> Result<&OpenBackup> {
        let manifest = self.work.restore().and_then(Restore::backup);
        let manifest = manifest.ok_or_else(|| Error::Refused("this plan has no backup".into()))?;
        let (backups, say) = (self.ctx.engine.backups(), |note: &str| notes.say(note));
        let open = || backups.open_backup(&self.cluster.id, &self.work.subject.spec, manifest, &say);
        self.backup.get_or_try_init(open).await
    }

    pub async fn first_revision(&self) -> Result<u64> {
        let Some(restore) = self.work.restore() else { return Ok(0) };
        Ok(restore.first_revision(self.ctx.record().await?.spec.proposed_at))
    }

    /// The stored decision, which must be the one that this plan was approved for.
    pub async fn founding(&self) -> Result<Founding> {
        let (uid, build) = (self.cluster.uid().await?, &self.build);
        let founding = self.cluster.founding().await?.filter(|founding| founding.cluster_uid == uid);
        let founding = founding.ok_or_else(|| self.cluster.lost("founding"))?;
        // A later plan may pin more, for hosts of another architecture.
        let has_same_binaries = founding.programs.iter().all(|(architecture, pins)| {
            let ours = build.programs.get(architecture);
            pins.iter().all(|(program, pin)| ours.and_then(|ours| ours.get(program)) == Some(pin))
        });
        let has_same_members = build.membership.is_some() || founding.members == build.members;
        let is_ours = |restore: &Restore| founding.restored && founding.incarnation == restore.incarnation;
        let is_same_start = build.restore.as_ref().is_none_or(is_ours);
        if !has_same_binaries || !is_same_start || !has_same_members || founding.layout != build.layout {
            return Err(Error::Stale("the cluster was founded with other members or binaries".into()));
        }
        Ok(founding)
    }

    /// Whether anything says that a decision was stored before, in which case no Secret may be created again.
    async fn was_founded(&self) -> Result<bool> {
        let secrets = self.ctx.api().cluster_secrets(&self.cluster.id).await?;
        let is_founding = self.cluster.read().await?.status.phase >= ClusterPhase::Founding;
        Ok(self.build.founded || is_founding || secrets.founding.is_some() || secrets.identity.is_some())
    }

    pub async fn store_keys(&self, notes: &Notes) -> Result<Outcome> {
        let mut outcome = Outcome::ALREADY_DONE;
        if self.ctx.api().keys(&self.cluster.id).await?.is_none() && !self.was_founded().await? {
            let keys = match self.work.restore() {
                Some(_) => self.opened_backup(notes).await?.keys.clone(),
                None => Keys::generate()?,
            };
            self.ctx.api().create_keys(&self.cluster.id, &self.cluster.uid().await?, &keys).await?;
            outcome = Outcome::Done;
        }
        let stored = self.cluster.keys().await?.fingerprint();
        if let Some(backup) = self.work.restore().and_then(Restore::backup) {
            if backup.authority != stored {
                return Err(Error::Stale("the cluster has other keys than its backup".into()));
            }
            let (spec, attachments) =
                (&self.work.subject.spec, &self.opened_backup(notes).await?.attachments);
            self.ctx.engine.backups().restore_login(&self.cluster.id, spec, backup, attachments).await?;
        }
        Ok(outcome)
    }

    pub async fn store_founding(&self) -> Result<Outcome> {
        let mut outcome = Outcome::ALREADY_DONE;
        if !self.was_founded().await? {
            let build = &self.build;
            let decision = Founding {
                cluster_uid: self.cluster.uid().await?,
                incarnation: build.restore.as_ref().map_or(1, |restore| restore.incarnation),
                token: hex::encode(random::<16>()),
                members: build.members.clone(),
                programs: without_tools(&build.programs),
                layout: build.layout.clone(),
                amendments: 0,
                restored: build.restore.is_some(),
                first_revision: self.first_revision().await?,
                verifies_kubelets: build.layout.is_some() && !has_own_serving_certificate(self.setup()),
            };
            self.ctx.api().create_founding(&self.cluster.id, &decision).await?;
            outcome = Outcome::Done;
        }
        let founding = self.founding().await?;
        let recorded = self.cluster.change_status(|status| {
            status.phase = ClusterPhase::Founding;
            status.programs = founding.programs.clone();
            status.endpoint = api_url(&founding);
        });
        recorded.await?;
        Ok(outcome)
    }

    /// Waits until every member serves a linearizable read, and gives the ids that they report.
    pub async fn await_members(&self, notes: &Notes) -> Result<EtcdIdentity> {
        let founding = self.founding().await?;
        let recorded = self.ctx.api().identity(&self.cluster.id).await?;
        let prober = self.cluster.founded().await?.prober;
        let all_serve = || async {
            let report = prober.probe(recorded.as_ref()).await;
            let mut members = BTreeMap::new();
            for FoundingMember { host, .. } in &founding.members {
                let member = report.members.iter().find(|member| member.host.as_ref() == Some(host));
                let member = member.ok_or_else(|| NotYet::Never(format!("{host} was removed from etcd")))?;
                let id = member.id.filter(|_| member.healthy == Some(true));
                let unhealthy = || NotYet::Because(format!("{}: {}", member.name, member.trouble()));
                members.insert(host.clone(), id.ok_or_else(unhealthy)?);
            }
            let cluster_id = report.cluster_id.ok_or_else(|| NotYet::Because("no member answers".into()))?;
            Ok(EtcdIdentity { cluster_id, members })
        };
        self.ctx.wait("every etcd member to serve", notes, all_serve).await
    }

    pub async fn record_identity(&self, notes: &Notes) -> Result<Outcome> {
        let live = self.await_members(notes).await?;
        let mut outcome = Outcome::ALREADY_DONE;
        if self.ctx.api().identity(&self.cluster.id).await?.is_none() {
            if self.founding().await?.amendments == 0 {
                self.ctx.api().create_identity(&self.cluster.id, &live).await?;
            } else {
                self.cluster.amend(|record| _ = record.identity.get_or_insert_with(|| live.clone())).await?;
            }
            outcome = Outcome::Done;
        }
        if self.cluster.identity().await? != live {
            return Err(Error::Refused("etcd's ids are not the recorded ones; compare `quorate etcd members` with the identity Secret".into()));
        }
        self.cluster.change_status(|status| status.etcd_cluster_id = Some(live.cluster_id)).await?;
        Ok(outcome)
    }
}
