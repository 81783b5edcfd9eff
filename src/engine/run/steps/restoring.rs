//! Steps that put a copy of etcd's database in the place of its data. The old data is moved aside.

use std::collections::BTreeSet;

use super::Run;
use super::hosts::member;
use crate::drivers::backup::OpenBackup;
use crate::drivers::kube::Scope;
use crate::drivers::machine::{Change, Staging};
use crate::engine::Error;
use crate::engine::backups::Order;
use crate::engine::run::executor::{Notes, Outcome};
use crate::hostconf::services::restore_arguments;
use crate::model::backup::Occasion;
use crate::model::etcd::founding::{Founding, MemberRecord};
use crate::model::host::machine::program_path;
use crate::model::ids::{Digest, HostId};
use crate::model::plan::restore::{Restore, Source};
use crate::model::program::{Program, version_in, without_tools};
use crate::model::releases::etcd_bumps_revisions;

impl Run {
    fn restore(&self) -> Result<&Restore, Error> {
        self.inputs.restore().ok_or_else(|| Error::Refused("this plan restores nothing".into()))
    }

    /// Every byte has been checked by the time that this returns.
    pub(super) async fn opened_backup(&self, notes: &Notes) -> Result<&OpenBackup, Error> {
        let manifest =
            self.restore()?.backup().ok_or_else(|| Error::Refused("this plan has no backup".into()))?;
        let say = |note: &str| notes.say(note);
        let open = || self.engine.open_backup(self.cluster(), &self.inputs.subject.spec, manifest, &say);
        self.backup.get_or_try_init(open).await
    }

    /// A recovery asks this as each attempt starts, before its first stop, and before it resets any host.
    pub(super) async fn confirm_loss(&self) -> Result<Outcome, Error> {
        let restore = self.restore()?;
        let (now, identity) = self.api().decision(self.cluster()).await?;
        let now = now.ok_or_else(|| self.lost("founding"))?;
        // With no ids, what may have a quorum is an unfinished restore, which has served nobody.
        if restore.backup().is_some() || now.incarnation >= restore.incarnation || identity.is_none() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let etcd = self.engine.membership(Some(&self.subject().await?.cluster)).await?;
        if etcd.is_some_and(|etcd| etcd.report.quorum().holds()) {
            return Err(Error::Stale("etcd has its quorum back".into()));
        }
        Ok(Outcome::Done)
    }

    /// A repair never waits for a backup, and neither does a plan that was told not to.
    pub(super) async fn back_up_first(&self, notes: &Notes) -> Result<Outcome, Error> {
        let order = match self.inputs.restore().map(|restore| &restore.source) {
            Some(Source::Survivor(host)) => {
                Order { from: Some(host.clone()), ..Order::new(Occasion::Recovery) }
            }
            _ => Order {
                avoid: self.inputs.given_up().cloned().collect(),
                ..Order::new(Occasion::BeforeChange)
            },
        };
        let is_needed = self.inputs.membership().is_some_and(|work| !work.waives_backup)
            || (self.inputs.rollout.is_some() && !self.inputs.options.waive_backup);
        match self.back_up(order, notes).await {
            Ok(taken) => Ok(taken.warning.map_or(Outcome::Done, Outcome::Warned)),
            Err(error) if error.is_fenced() || is_needed => Err(error),
            Err(error) => Ok(Outcome::Warned(format!("there is no backup: {error}"))),
        }
    }

    /// The decision that the restored etcd starts under. Data is made for it before it is stored, so its
    /// token comes from the plan, which no other incarnation shares.
    async fn next_founding(&self) -> Result<Founding, Error> {
        let (restore, build) = (self.restore()?, self.build()?);
        if !restore.in_place {
            return self.founding().await;
        }
        let now = self.api().founding(self.cluster()).await?.ok_or_else(|| self.lost("founding"))?;
        let plan = self.engine.record(&self.plan).await?.uid;
        let token = Digest::of(plan.0.as_bytes()).to_string()[..32].to_owned();
        if now.token != token && now.incarnation >= restore.incarnation {
            return Err(Error::Stale("the cluster has been restored since the plan was made".into()));
        }
        let (members, programs) = (build.members.clone(), without_tools(&build.programs));
        let (incarnation, first_revision) = (restore.incarnation, self.first_revision().await?);
        Ok(Founding { incarnation, token, members, programs, restored: true, first_revision, ..now })
    }

    pub(super) async fn first_revision(&self) -> Result<u64, Error> {
        let Some(restore) = self.inputs.restore() else { return Ok(0) };
        Ok(restore.first_revision(self.engine.record(&self.plan).await?.spec.proposed_at))
    }

    pub(super) async fn stage_data(&self, host: &HostId, notes: &Notes) -> Result<Outcome, Error> {
        let (restore, build, founding) = (self.restore()?, self.build()?, self.next_founding().await?);
        let snapshot = match restore.backup() {
            Some(_) => Some(self.opened_backup(notes).await?.snapshot().to_owned()),
            None => None,
        };
        let pins = build.programs.get(&self.work(host)?.architecture);
        let tool = build.restorer().and_then(|tool| Some(program_path(tool, pins?.get(&tool)?)));
        let bumps = version_in(&build.programs, Program::Etcd).is_some_and(etcd_bumps_revisions);
        let bump = restore.bump(self.engine.record(&self.plan).await?.spec.proposed_at);
        let staging = Staging {
            tool: tool.ok_or_else(|| Error::Refused("the plan pins no tool to restore with".into()))?,
            arguments: restore_arguments(&founding, member(&founding, host)?, bumps.then_some(bump)),
            token: founding.token,
            snapshot,
        };
        self.checked_facts(host).await?;
        self.change(host, Change::StageData(staging)).await?;
        if restore.backup().is_none() {
            self.confirm_loss().await?;
        }
        Ok(Outcome::Done)
    }

    pub(super) async fn raise_incarnation(&self) -> Result<Outcome, Error> {
        let next = self.next_founding().await?;
        let raise = |record: &mut MemberRecord| {
            if record.founding.token != next.token {
                *record = MemberRecord {
                    founding: Founding { amendments: record.founding.amendments, ..next.clone() },
                    identity: None,
                };
            }
        };
        self.amend(raise).await.map(Outcome::of)
    }

    pub(super) async fn swap_data(&self, host: &HostId) -> Result<Outcome, Error> {
        let (founding, _) = (self.founding().await?, self.checked_facts(host).await?);
        let marker = serde_json::json!(founding.marker(host, None)).to_string();
        self.change(host, Change::SwapData { token: founding.token, marker }).await
    }

    /// The backup has the Nodes of its day.
    pub(super) async fn prune_nodes(&self, notes: &Notes) -> Result<Outcome, Error> {
        let server = self.workload(notes).await?;
        let active = self.inputs.placements.iter().filter(|place| !place.standby);
        let wanted: BTreeSet<&str> = active.map(|place| place.host.name.as_str()).collect();
        let (found, mut changed) = (server.node_names().await?, false);
        // It also lacks the bars on the hosts that were removed since.
        let hosts = self.api().hosts(&Scope::Namespace(self.cluster().namespace.clone())).await?;
        for host in hosts.values().filter(|host| self.has_removed(host)) {
            server.bar_node(&host.id.name).await?;
        }
        for name in found.iter().filter(|name| !wanted.contains(name.as_str())) {
            changed |= server.delete_node(name).await?;
        }
        for name in wanted.into_iter().filter(|name| !found.contains(*name)) {
            server.unbar_node(name).await?;
        }
        Ok(Outcome::of(changed))
    }

    pub(super) async fn restart_node(&self, host: &HostId) -> Result<Outcome, Error> {
        match self.change(host, Change::RestartServices(self.layout()?.node_services())).await {
            Err(error) if !error.is_fenced() => {
                Ok(Outcome::Warned(format!("restart its kubelet yourself: {error}")))
            }
            other => other,
        }
    }
}
