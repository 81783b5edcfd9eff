//! Steps that decide something once: the keys, the first members, and etcd's identity.

use super::BuildSteps;
use crate::drivers::backup::OpenBackup;
use crate::drivers::pki::{Keys, random};
use crate::drivers::wait::{self, NotYet};
use crate::engine::Error;
use crate::engine::run::executor::{Notes, Outcome};
use crate::hostconf::node::{api_url, has_own_serving_certificate};
use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::{EtcdIdentity, Founding};
use crate::model::plan::restore::Restore;
use crate::model::program::without_tools;

impl BuildSteps {
    /// Every byte has been checked by the time that this returns.
    pub async fn opened_backup(&self, notes: &Notes) -> Result<&OpenBackup, Error> {
        let manifest = self
            .work
            .restore()
            .and_then(Restore::backup)
            .ok_or_else(|| Error::Refused("this plan has no backup".into()))?;
        let say = |note: &str| notes.say(note);
        let open = || {
            self.ctx.engine.backups().open_backup(&self.cluster.id, &self.work.subject.spec, manifest, &say)
        };
        self.backup.get_or_try_init(open).await
    }

    pub async fn first_revision(&self) -> Result<u64, Error> {
        let Some(restore) = self.work.restore() else { return Ok(0) };
        Ok(restore.first_revision(self.ctx.engine.plans().record(&self.ctx.plan).await?.spec.proposed_at))
    }

    /// The stored decision, which must be the one that this plan was approved for.
    pub async fn founding(&self) -> Result<Founding, Error> {
        let (uid, build) = (self.cluster.uid().await?, &self.build);
        let founding =
            self.ctx.api().founding(&self.cluster.id).await?.filter(|founding| founding.cluster_uid == uid);
        let founding = founding.ok_or_else(|| self.cluster.lost("founding"))?;
        // A later plan may pin more, for hosts of another architecture.
        let has_same_builds = founding.programs.iter().all(|(architecture, pins)| {
            pins.iter().all(|(program, pin)| {
                build.programs.get(architecture).and_then(|ours| ours.get(program)) == Some(pin)
            })
        });
        let has_same_members = build.membership.is_some() || founding.members == build.members;
        let is_same_start = build
            .restore
            .as_ref()
            .is_none_or(|restore| founding.restored && founding.incarnation == restore.incarnation);
        if !has_same_builds || !is_same_start || !has_same_members || founding.layout != build.layout {
            return Err(Error::Stale("the cluster was founded with other members or builds".into()));
        }
        Ok(founding)
    }

    /// Whether anything says that a decision was stored before, in which case no Secret may be made anew.
    async fn was_founded(&self) -> Result<bool, Error> {
        let cluster_secrets = self.ctx.api().cluster_secrets(&self.cluster.id).await?;
        let phase = self.cluster.current().await?.cluster.status.phase;
        Ok(self.build.founded
            || phase >= ClusterPhase::Founding
            || cluster_secrets.founding.is_some()
            || cluster_secrets.identity.is_some())
    }

    pub async fn store_keys(&self, notes: &Notes) -> Result<Outcome, Error> {
        let mut outcome = Outcome::ALREADY_DONE;
        if self.ctx.api().keys(&self.cluster.id).await?.is_none() && !self.was_founded().await? {
            let keys = match self.work.restore() {
                Some(_) => self.opened_backup(notes).await?.keys.clone(),
                None => Keys::generate()?,
            };
            self.ctx.api().offer_keys(&self.cluster.id, &self.cluster.uid().await?, &keys).await?;
            outcome = Outcome::Done;
        }
        let (stored, backup) =
            (self.cluster.keys().await?.fingerprint(), self.work.restore().and_then(Restore::backup));
        if backup.is_some_and(|backup| backup.authority != stored) {
            return Err(Error::Stale("the cluster has other keys than its backup".into()));
        }
        if let Some(backup) = backup {
            let (spec, attachments) =
                (&self.work.subject.spec, &self.opened_backup(notes).await?.attachments);
            self.ctx.engine.backups().restore_login(&self.cluster.id, spec, backup, attachments).await?;
        }
        Ok(outcome)
    }

    pub async fn store_founding(&self) -> Result<Outcome, Error> {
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
            self.ctx.api().offer_founding(&self.cluster.id, &decision).await?;
            outcome = Outcome::Done;
        }
        let founding = self.founding().await?;
        self.cluster
            .change_status(|status| {
                (status.phase, status.programs) = (ClusterPhase::Founding, founding.programs.clone());
                status.endpoint = api_url(&founding);
            })
            .await?;
        Ok(outcome)
    }

    /// Waits until every member serves a linearizable read, and gives the ids that they report.
    pub async fn await_members(&self, notes: &Notes) -> Result<EtcdIdentity, Error> {
        let founding = self.founding().await?;
        let recorded = self.ctx.api().identity(&self.cluster.id).await?;
        let prober = self.ctx.engine.require_founded(&self.cluster.current().await?.cluster).await?.prober;
        let all_serve = || async {
            let report = prober.probe(recorded.as_ref()).await;
            let id_of = |host| match report.members.iter().find(|member| member.host.as_ref() == Some(host)) {
                Some(member) => member
                    .id
                    .filter(|_| member.healthy == Some(true))
                    .ok_or_else(|| NotYet::Because(format!("{}: {}", member.name, member.trouble()))),
                None => Err(NotYet::Never(format!("{host} was removed from etcd"))),
            };
            let members = founding
                .members
                .iter()
                .map(|member| Ok((member.host.clone(), id_of(&member.host)?)))
                .collect::<Result<_, _>>()?;
            let cluster_id = report.cluster_id.ok_or_else(|| NotYet::Because("no member answers".into()))?;
            Ok(EtcdIdentity { cluster_id, members })
        };
        Ok(wait::until(
            "every etcd member to serve",
            self.ctx.engine.timeout,
            |why| notes.say(why),
            all_serve,
        )
        .await?)
    }

    pub async fn record_identity(&self, notes: &Notes) -> Result<Outcome, Error> {
        let live = self.await_members(notes).await?;
        let mut outcome = Outcome::ALREADY_DONE;
        if self.ctx.api().identity(&self.cluster.id).await?.is_none() {
            if self.founding().await?.amendments == 0 {
                self.ctx.api().offer_identity(&self.cluster.id, &live).await?;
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
