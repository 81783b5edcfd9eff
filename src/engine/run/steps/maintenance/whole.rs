//! Stops a whole cluster, and starts it again.

use std::sync::OnceLock;

use super::MaintenanceSteps;
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, MachineError};
use crate::drivers::wait;
use crate::drivers::wait::NotYet;
use crate::engine::error::on_conflict;
use crate::engine::run::context::not_yet;
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::{Result, parallel};
use crate::model::host::power::PowerAction;
use crate::model::ids::HostId;
use crate::model::program::Program;
use crate::model::text::list;

const PARALLEL_CALLS: usize = 16;

impl MaintenanceSteps {
    fn nodes(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().filter(|(_, host)| !host.standby).map(|(id, _)| id.name.as_str())
    }

    /// No budget can hold when every node goes, and a pod that will not stop does not keep the power on.
    pub(super) async fn stop_workloads(&self, notes: &Notes) -> Result<Outcome> {
        let server = &self.cluster.api_server(notes).await?;
        let cordon = |name| on_conflict(move || async move { Ok(server.cordon(name, self.cordon).await?) });
        parallel::try_all(PARALLEL_CALLS, self.nodes().map(cordon)).await?;
        let have_stopped = || async {
            let each = self.nodes().map(|name| server.delete_pods_on(name));
            let left: Result<Vec<_>, _> = parallel::all(PARALLEL_CALLS, each).await.into_iter().collect();
            let left = left.map_err(not_yet)?.concat();
            if left.is_empty() { Ok(()) } else { Err(NotYet::Because(list(left))) }
        };
        let stopped =
            wait::slowly("the pods to stop", self.ctx.engine.timeout, |why| notes.say(why), have_stopped)
                .await;
        Ok(stopped.map_or_else(|error| Outcome::Warned(error.to_string()), |()| Outcome::Done))
    }

    /// In the reverse of the order that they start in.
    pub(super) async fn stop(&self, host: &HostId, programs: &[Program]) -> Result<Outcome> {
        let facts = self.machine(host).await?.facts().await?;
        let mut outcome = Outcome::ALREADY_DONE;
        for program in programs.iter().rev().filter(|program| facts.is_running(**program)) {
            self.change(host, Change::StopService(*program)).await?;
            outcome = Outcome::Done;
        }
        Ok(outcome)
    }

    pub(super) async fn stop_node(&self, host: &HostId) -> Result<Outcome> {
        self.stop(host, &Program::NODE_SERVICES).await?;
        self.change(host, Change::StopContainers).await.map(|()| Outcome::Done)
    }

    pub(super) async fn stop_control_plane(&self, host: &HostId) -> Result<Outcome> {
        self.stop(host, &[&Program::CONTROL_PLANE[1..], &[Program::Haproxy, Program::Keepalived]].concat())
            .await
    }

    pub(super) async fn switch_off(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        if self.planned(host)?.power.is_some() {
            return self.power(host, PowerAction::Off, false).await?.power_off(notes).await;
        }
        let (machine, fence) = (self.machine(host).await?, self.cluster.host_fence().await?);
        let is_gone = || async {
            match machine.change(&fence, Change::PowerOff).await {
                Err(MachineError::Unreachable { .. }) => Ok(Outcome::Done),
                Err(error) => Err(not_yet(error)),
                Ok(()) => Err(not_yet("it is shutting down")),
            }
        };
        Ok(wait::slowly(
            &format!("{} to go off", host.name),
            self.ctx.engine.timeout,
            |why| notes.say(why),
            is_gone,
        )
        .await?)
    }

    /// A BMC that fails does not stop the plan, because someone can still press the button.
    pub(super) async fn switch_on(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        match self.power(host, PowerAction::On, false).await?.power_on(notes).await {
            Err(error) if !error.is_fenced() => {
                Ok(Outcome::Warned(format!("switch it on by hand: {}", error.cause())))
            }
            other => other,
        }
    }

    pub(super) async fn await_api(&self, notes: &Notes) -> Result<Outcome> {
        let founded = self.cluster.founded_as_planned().await?;
        let serves = || async { founded.api_server(Access::ReadOnly).await.map_err(NotYet::Because) };
        wait::slowly("a ready API server", self.patience(), |why| notes.say(why), serves).await?;
        Ok(Outcome::Done)
    }

    /// All together, or the first node to return would get every pod. A node that is late is not waited for long.
    pub(super) async fn uncordon_all(&self, notes: &Notes) -> Result<Outcome> {
        let server = &self.cluster.api_server(notes).await?;
        let first = OnceLock::new();
        let have_returned = || async {
            let each = self.nodes().map(|name| server.heartbeat(name));
            let now = Vec::from_iter(
                parallel::all(PARALLEL_CALLS, each).await.into_iter().map(|beat| beat.ok().flatten()),
            );
            let beats = first.get_or_init(|| now.clone()).iter().zip(&now);
            let late =
                list(self.nodes().zip(beats).filter(|(_, (first, now))| first == now).map(|(name, _)| name));
            if late.is_empty() { Ok(()) } else { Err(not_yet(format!("waiting for {late}"))) }
        };
        let _ =
            wait::slowly("the nodes", self.ctx.engine.timeout * 2, |why| notes.say(why), have_returned).await;
        let uncordon = |name: String| async move {
            on_conflict(|| async { Ok(server.uncordon(&name, self.cordon).await.map(drop)?) }).await
        };
        parallel::try_all(PARALLEL_CALLS, server.node_names().await?.into_iter().map(uncordon)).await?;
        Ok(Outcome::Done)
    }
}
