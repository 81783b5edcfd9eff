//! Takes from a host what the others can do in its place: leadership, the virtual address and its pods.

use futures::FutureExt;
use futures::future::{join_all, select_ok};

use super::MaintenanceSteps;
use crate::drivers::access::Access;
use crate::drivers::machine::Change;
use crate::drivers::wait::NotYet;
use crate::engine::error::on_conflict;
use crate::engine::run::context::not_yet;
use crate::engine::run::etcd::MemberChangeError;
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::run::steps::teardown::evict;
use crate::engine::{Founded, Result};
use crate::model::ids::HostId;
use crate::model::program::Program;
use crate::model::spec::setup::Layout;
use crate::planner::membership::quorum::{Stopping, may_stop, may_take_turn};

impl MaintenanceSteps {
    /// Comes just before anything that may stop the host. Earlier steps did the same, but that may be long ago.
    pub(super) async fn vacate(&self, host: &HostId, notes: &Notes) -> Result<()> {
        let planned = self.planned(host)?;
        if !planned.standby && self.work.as_ref().is_some_and(|work| work.drains) {
            self.evict(host, notes).await?;
        }
        if planned.is_member() {
            self.hand_over(host, notes).await?;
        }
        Ok(())
    }

    pub(super) async fn hand_over(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let founded = self.cluster.founded_as_planned().await?;
        if founded.founding.members.len() == 1 && self.is_disruptive {
            return Ok(Outcome::Skipped("it is the only member"));
        }
        self.await_another_api_server(host, &founded, notes).await?;
        self.release_address(host, &founded, notes).await?;
        // The quorum is checked last, so that the answer is fresh when the host goes.
        let may_go = if self.patch().is_some() { may_take_turn } else { may_stop };
        let handed = self.cluster.on_etcd("a quorum without it", &[], notes, |now| {
            let verdict = may_go(host, &now.etcd);
            let leader = now.etcd.report.member(host).filter(|own| own.leader);
            async move {
                if verdict? == Stopping::Lone {
                    return Err(MemberChangeError::Unsafe("it is the only voter that etcd lists".into()));
                }
                let Some(leader) = leader else { return Ok(Outcome::Done) };
                now.hand_over(leader, |_| true).await?;
                Err(MemberChangeError::Waiting("it has handed leadership over".into()))
            }
            .boxed()
        });
        handed.await
    }

    async fn await_another_api_server(&self, host: &HostId, founded: &Founded, notes: &Notes) -> Result<()> {
        let any = || async {
            let others = founded.founding.members.iter();
            let others = others.filter(|it| it.host != *host && !founded.in_maintenance.contains(&it.host));
            let each = Vec::from_iter(
                others.map(|it| founded.connect(it, Program::KubeApiserver, Access::ReadOnly).boxed()),
            );
            if each.is_empty() {
                return Err(NotYet::Never("no other member is in service".into()));
            }
            select_ok(each).await.map(drop).map_err(NotYet::Because)
        };
        self.ctx.wait("another API server to be ready", notes, any).await
    }

    /// A keepalived that restarts gives the address up, and never takes it from a host that serves.
    async fn release_address(&self, host: &HostId, founded: &Founded, notes: &Notes) -> Result<()> {
        let Some(address) = founded.founding.layout.as_ref().and_then(Layout::virtual_address) else {
            return Ok(());
        };
        let holds = async |id: &HostId| {
            let facts = founded.drivers.get(id)?.as_ref().ok()?.survey(Access::ReadOnly).await.ok()?;
            Some(facts.system?.has_address(address))
        };
        if holds(host).await != Some(true) {
            return Ok(());
        }
        self.change(host, Change::RestartServices(vec![Program::Keepalived])).await?;
        let has_moved = || async {
            let others = founded.founding.members.iter().filter(|member| member.host != *host);
            let taken = join_all(Vec::from_iter(others.map(|member| holds(&member.host))))
                .await
                .contains(&Some(true));
            if taken && holds(host).await != Some(true) {
                Ok(())
            } else {
                Err(not_yet("no other member has it"))
            }
        };
        self.ctx.wait(&format!("{address} to move"), notes, has_moved).await
    }

    pub(super) async fn evict(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (server, name) = (self.cluster.api_server(notes).await?, &host.name);
        if self.patch().is_some() {
            on_conflict(|| async { Ok(server.record_workloads(name, &self.ctx.plan.name).await?) }).await?;
        }
        on_conflict(|| async { Ok(server.cordon(name, self.cordon).await?) }).await?;
        // A node that is down already must not keep its host from being repaired.
        evict(self.patience(), &server, host, self.patch().is_none(), notes).await
    }
}
