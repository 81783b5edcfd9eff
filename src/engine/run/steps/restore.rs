//! Steps that put a copy of etcd's database in the place of its data. The old data is moved aside.

use std::collections::BTreeSet;

use super::build::BuildSteps;
use super::members::stop_serving;
use crate::drivers::kube::Scope;
use crate::drivers::machine::{Change, Staging};
use crate::engine::run::steps::build::member;
use crate::engine::run::{ClusterHandle, Notes, Outcome, PlanHosts, StepContext};
use crate::engine::{Error, Result};
use crate::hostconf::services::restore_arguments;
use crate::model::etcd::founding::{Founding, MemberRecord};
use crate::model::host::machine::program_path;
use crate::model::ids::{Digest, HostId};
use crate::model::plan::ClusterWork;
use crate::model::plan::restore::Restore;
use crate::model::plan::step::RestoreStep;
use crate::model::program::{Program, version_in, without_tools};
use crate::model::releases::etcd_bumps_revisions;

pub struct RestoreSteps<'a> {
    ctx: &'a StepContext,
    cluster: &'a ClusterHandle,
    hosts: &'a PlanHosts,
    work: &'a ClusterWork,
    builder: &'a BuildSteps,
    restore: &'a Restore,
}

impl<'a> RestoreSteps<'a> {
    pub fn new(builder: &'a BuildSteps, restore: &'a Restore) -> Self {
        let BuildSteps { ctx, cluster, hosts, work, .. } = builder;
        Self { ctx, cluster, hosts, work, builder, restore }
    }

    pub async fn perform(&self, step: &RestoreStep, notes: &Notes) -> Result<Outcome> {
        match step {
            RestoreStep::VerifyBackup => self.builder.opened_backup(notes).await.map(|_| Outcome::Done),
            RestoreStep::ConfirmLoss => self.confirm_loss().await,
            RestoreStep::StageData { host } => self.stage_data(host, notes).await,
            RestoreStep::StopServing { host } => {
                self.confirm_loss().await?;
                stop_serving(self.hosts, host).await
            }
            RestoreStep::StopEtcd { host } => {
                self.hosts.change(host, Change::RemoveServices(vec![Program::Etcd])).await
            }
            RestoreStep::RaiseIncarnation => self.raise_incarnation().await,
            RestoreStep::SwapData { host } => self.swap_data(host).await,
            RestoreStep::PruneNodes => self.prune_nodes(notes).await,
            RestoreStep::RestartNode { host } => self.restart_node(host).await,
        }
    }

    /// A recovery asks this as each attempt starts, before its first stop, and before it resets any host.
    async fn confirm_loss(&self) -> Result<Outcome> {
        let restore = self.restore;
        let (now, identity) = self.ctx.api().decision(&self.cluster.id).await?;
        let now = now.ok_or_else(|| self.cluster.lost("founding"))?;
        // With no ids, what may have a quorum is an unfinished restore, which has served nobody.
        if restore.backup().is_some() || now.incarnation >= restore.incarnation || identity.is_none() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let etcd = self.ctx.observer().membership(Some(&self.cluster.read().await?)).await?;
        if etcd.is_some_and(|etcd| etcd.report.quorum().holds()) {
            return Err(Error::Stale("etcd has its quorum back".into()));
        }
        Ok(Outcome::Done)
    }

    /// The decision that the restored etcd starts under. Data is made for it before it is stored, so its
    /// token comes from the plan, which no other incarnation shares.
    async fn next_founding(&self) -> Result<Founding> {
        let (restore, build) = (self.restore, &self.builder.build);
        if !restore.in_place {
            return self.builder.founding().await;
        }
        let now = self.cluster.founding().await?.ok_or_else(|| self.cluster.lost("founding"))?;
        let plan = self.ctx.record().await?.uid;
        let token = Digest::of(plan.0.as_bytes()).to_string()[..32].to_owned();
        if now.token != token && now.incarnation >= restore.incarnation {
            return Err(Error::Stale("the cluster has been restored since the plan was made".into()));
        }
        let (members, programs) = (build.members.clone(), without_tools(&build.programs));
        let (incarnation, first_revision) = (restore.incarnation, self.builder.first_revision().await?);
        Ok(Founding { incarnation, token, members, programs, restored: true, first_revision, ..now })
    }

    async fn stage_data(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (restore, build, founding) = (self.restore, &self.builder.build, self.next_founding().await?);
        let snapshot = match restore.backup() {
            Some(_) => Some(self.builder.opened_backup(notes).await?.snapshot.clone()),
            None => None,
        };
        let pins = build.programs.get(&self.builder.host_work(host)?.architecture);
        let tool = build.restorer().and_then(|tool| Some(program_path(tool, pins?.get(&tool)?)));
        let bumps = version_in(&build.programs, Program::Etcd).is_some_and(etcd_bumps_revisions);
        let bump = restore.bump(self.ctx.record().await?.spec.proposed_at);
        let staging = Staging {
            tool: tool.ok_or_else(|| Error::Refused("the plan pins no tool to restore with".into()))?,
            arguments: restore_arguments(&founding, member(&founding, host)?, bumps.then_some(bump)),
            token: founding.token,
            snapshot,
        };
        self.builder.checked_facts(host).await?;
        self.hosts.change(host, Change::StageData(staging)).await?;
        if restore.backup().is_none() {
            self.confirm_loss().await?;
        }
        Ok(Outcome::Done)
    }

    async fn raise_incarnation(&self) -> Result<Outcome> {
        let next = self.next_founding().await?;
        let raise = |record: &mut MemberRecord| {
            if record.founding.token != next.token {
                record.founding = Founding { amendments: record.founding.amendments, ..next.clone() };
                record.identity = None;
            }
        };
        self.cluster.amend(raise).await.map(Outcome::of)
    }

    async fn swap_data(&self, host: &HostId) -> Result<Outcome> {
        let (founding, _) = (self.builder.founding().await?, self.builder.checked_facts(host).await?);
        let marker = serde_json::json!(founding.marker(host, None)).to_string();
        self.hosts.change(host, Change::SwapData { token: founding.token, marker }).await
    }

    /// The backup has the Nodes that existed when it was taken.
    async fn prune_nodes(&self, notes: &Notes) -> Result<Outcome> {
        let server = self.cluster.api_server(notes).await?;
        let active = self.work.placements.iter().filter(|place| !place.standby);
        let wanted: BTreeSet<&str> = active.map(|place| place.host.name.as_str()).collect();
        let (found, mut changed) = (server.node_names().await?, false);
        // It also lacks the bars on the hosts that were removed since.
        let hosts = self.ctx.api().hosts(&Scope::Namespace(self.cluster.id.namespace.clone())).await?;
        for host in hosts.values().filter(|host| self.work.subject.has_removed(host)) {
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

    async fn restart_node(&self, host: &HostId) -> Result<Outcome> {
        let services = self.builder.layout()?.node_services(&self.builder.work.subject.spec.setup);
        match self.hosts.change(host, Change::RestartServices(services)).await {
            Err(error) if !error.is_fenced() => {
                Ok(Outcome::Warned(format!("restart its kubelet yourself: {error}")))
            }
            other => other,
        }
    }
}
