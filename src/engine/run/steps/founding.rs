//! Steps that decide something once: the keys, the first members, and etcd's identity.

use super::Run;
use crate::drivers::pki::{Keys, random};
use crate::drivers::wait::{self, NotYet};
use crate::engine::Error;
use crate::engine::run::executor::{Notes, Outcome};
use crate::hostconf::node::{api_url, has_own_serving_certificate};
use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::{EtcdIdentity, Founding};
use crate::model::ids::Uid;
use crate::model::plan::restore::Restore;
use crate::model::program::without_tools;

impl Run {
    pub(super) fn lost(&self, part: &str) -> Error {
        let name = &self.cluster().name;
        Error::Refused(format!(
            "Secret {name}.{part} is gone or is another cluster's; restore it from a backup"
        ))
    }

    pub(super) async fn uid(&self) -> Result<Uid, Error> {
        Ok(self.subject().await?.cluster.uid)
    }

    pub(super) async fn keys(&self) -> Result<Keys, Error> {
        let uid = self.uid().await?;
        let keys = self.api().keys(self.cluster()).await?.filter(|(owner, _)| *owner == uid);
        keys.map(|(_, keys)| keys).ok_or_else(|| self.lost("keys"))
    }

    /// The stored decision, which must be the one that this plan was approved for.
    pub(super) async fn founding(&self) -> Result<Founding, Error> {
        let (uid, build) = (self.uid().await?, self.build()?);
        let founding =
            self.api().founding(self.cluster()).await?.filter(|founding| founding.cluster_uid == uid);
        let founding = founding.ok_or_else(|| self.lost("founding"))?;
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
        let cluster_secrets = self.api().cluster_secrets(self.cluster()).await?;
        let phase = self.subject().await?.cluster.status.phase;
        Ok(self.build()?.founded
            || phase >= ClusterPhase::Founding
            || cluster_secrets.founding.is_some()
            || cluster_secrets.identity.is_some())
    }

    pub(super) async fn store_keys(&self, notes: &Notes) -> Result<Outcome, Error> {
        let mut outcome = Outcome::ALREADY_DONE;
        if self.api().keys(self.cluster()).await?.is_none() && !self.was_founded().await? {
            let keys = match self.inputs.restore() {
                Some(_) => self.opened_backup(notes).await?.keys.clone(),
                None => Keys::generate()?,
            };
            self.api().offer_keys(self.cluster(), &self.uid().await?, &keys).await?;
            outcome = Outcome::Done;
        }
        let (stored, backup) =
            (self.keys().await?.fingerprint(), self.inputs.restore().and_then(Restore::backup));
        if backup.is_some_and(|backup| backup.authority != stored) {
            return Err(Error::Stale("the cluster has other keys than its backup".into()));
        }
        if let Some(backup) = backup {
            let (spec, attachments) =
                (&self.inputs.subject.spec, &self.opened_backup(notes).await?.attachments);
            self.engine.restore_login(self.cluster(), spec, backup, attachments).await?;
        }
        Ok(outcome)
    }

    pub(super) async fn store_founding(&self) -> Result<Outcome, Error> {
        let mut outcome = Outcome::ALREADY_DONE;
        if !self.was_founded().await? {
            let build = self.build()?;
            let decision = Founding {
                cluster_uid: self.uid().await?,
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
            self.api().offer_founding(self.cluster(), &decision).await?;
            outcome = Outcome::Done;
        }
        let founding = self.founding().await?;
        self.change_status(|status| {
            (status.phase, status.programs) = (ClusterPhase::Founding, founding.programs.clone());
            status.endpoint = api_url(&founding);
        })
        .await?;
        Ok(outcome)
    }

    /// Waits until every member serves a linearizable read, and gives the ids that they report.
    pub(super) async fn await_members(&self, notes: &Notes) -> Result<EtcdIdentity, Error> {
        let founding = self.founding().await?;
        let recorded = self.api().identity(self.cluster()).await?;
        let prober = self.engine.require_founded(&self.subject().await?.cluster).await?.prober;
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
        Ok(wait::until("every etcd member to serve", self.engine.timeout, |why| notes.say(why), all_serve)
            .await?)
    }

    pub(super) async fn record_identity(&self, notes: &Notes) -> Result<Outcome, Error> {
        let live = self.await_members(notes).await?;
        let mut outcome = Outcome::ALREADY_DONE;
        if self.api().identity(self.cluster()).await?.is_none() {
            if self.founding().await?.amendments == 0 {
                self.api().offer_identity(self.cluster(), &live).await?;
            } else {
                self.amend(|record| _ = record.identity.get_or_insert_with(|| live.clone())).await?;
            }
            outcome = Outcome::Done;
        }
        if self.identity().await? != live {
            return Err(Error::Refused("etcd's ids are not the recorded ones; compare `quorate etcd members` with the identity Secret".into()));
        }
        self.change_status(|status| status.etcd_cluster_id = Some(live.cluster_id)).await?;
        Ok(outcome)
    }

    pub(super) async fn identity(&self) -> Result<EtcdIdentity, Error> {
        self.api().identity(self.cluster()).await?.ok_or_else(|| self.lost("identity"))
    }

    /// `None` only for an incarnation that has never had one: losing the Secret must not reopen the founding.
    pub(super) async fn identity_if_recorded(&self) -> Result<Option<EtcdIdentity>, Error> {
        let recorded = self.subject().await?.cluster.status.etcd_cluster_id.is_some();
        match self.api().identity(self.cluster()).await? {
            None if recorded => match self.api().founding(self.cluster()).await? {
                Some(founding) if founding.may_lack_identity() => Ok(None),
                _ => Err(self.lost("identity")),
            },
            identity => Ok(identity),
        }
    }
}
