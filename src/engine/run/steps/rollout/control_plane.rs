//! Restarts an API server, a controller or a balancer.

use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;

use super::{RolloutContext, RolloutSteps};
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, Swap};
use crate::drivers::wait::{self, NotYet};
use crate::engine::run::steps::build::{Probe, member};
use crate::engine::run::{Notes, Outcome};
use crate::engine::{Error, Result};
use crate::hostconf::balancer;
use crate::model::ids::HostId;
use crate::model::plan::rollout::Cause;
use crate::model::program::Program;

/// Someone else's balancer cannot be asked whether it has taken back the server that was restarted last.
const READMISSION: Duration = Duration::from_secs(10);

impl RolloutSteps {
    pub async fn restart_service(&self, host: &HostId, program: Program, notes: &Notes) -> Result<Outcome> {
        let context = self.context(host).await?;
        let causes = context.causes(program);
        if causes.is_empty() {
            return Ok(Outcome::ALREADY_DONE);
        }
        let (is_api_server, was_healthy) =
            (program == Program::KubeApiserver, context.check(program).await.is_ok());
        if is_api_server && was_healthy {
            context.await_another_api_server(notes).await?;
        }
        let reissues = causes.iter().any(Cause::reissues);
        let swap =
            context.swap(program, if reissues { context.fresh_credentials(program)? } else { Vec::new() })?;
        // A balancer that reloads keeps its connections.
        let reloads = program.build().is_none()
            && context.facts.is_running(program)
            && causes.iter().all(|cause| matches!(cause, Cause::File { .. }));
        let could_work =
            was_healthy && (!context.renews() || context.check(Program::KubeApiserver).await.is_ok());
        let before = context.before(is_api_server && was_healthy, notes).await?;
        let rolled = async {
            context.change(Change::Swap(Swap { reloads, ..swap })).await?;
            if is_api_server {
                context.await_api_server(before.as_ref(), notes).await
            } else {
                context.await_program(program, notes).await
            }
        };
        match rolled.await {
            Ok(()) => context.settle(&[program]).await.map(|()| Outcome::Done),
            Err(Error::Wait(error)) if context.renews() && !could_work => {
                context.accept_unhealthy(&[program], &error).await
            }
            Err(error) => {
                Err(context.roll_back(&[program], error, context.await_program(program, notes)).await)
            }
        }
    }
}

impl RolloutContext<'_> {
    pub(super) async fn check(&self, program: Program) -> Result<(), String> {
        let endpoint = self.target.layout.as_ref().and_then(|layout| layout.endpoint.as_ref());
        if let Some(endpoint) = endpoint.filter(|_| program.build().is_none()) {
            let facts = self.machine.survey(Access::ReadOnly).await.map_err(|error| error.to_string())?;
            if let Some(said) = facts.disabled_check().filter(|_| program == Program::Keepalived) {
                return Err(said.to_owned());
            }
            let listens = balancer::is_listening(program, endpoint, &facts.listeners);
            return listens.then_some(()).ok_or("it does not listen".into());
        }
        let own = member(&self.target, self.host).map_err(|error| error.cause())?;
        let probe = Probe::new(self.machine.route(), &self.founded.keys, own, program).await;
        probe.map_err(|error| error.to_string())?.check().await
    }

    pub(super) async fn await_program(&self, program: Program, notes: &Notes) -> Result<()> {
        self.await_healthy(program, notes, || self.check(program)).await
    }

    /// The last API server that is ready is never stopped, unless it is the only one there is.
    pub(super) async fn await_another_api_server(&self, notes: &Notes) -> Result<()> {
        let others = || self.target.members.iter().filter(|member| member.host != *self.host);
        if others().next().is_none() {
            return Ok(());
        }
        let endpoint = self.target.layout.as_ref().and_then(|layout| layout.endpoint.as_ref());
        if endpoint.is_some_and(|endpoint| endpoint.balancer.is_some()) {
            notes.say("giving the balancer time to take the others back".to_owned());
            tokio::time::sleep(READMISSION).await;
        }
        let any = || async {
            let each = others()
                .map(|other| self.founded.connect(other, Program::KubeApiserver, Access::ReadOnly).boxed());
            select_ok(each.collect::<Vec<_>>()).await.map(drop).map_err(NotYet::Because)
        };
        let say = |why: &str| notes.say(format!("no other API server is ready: {why}"));
        Ok(wait::until("another API server to be ready", self.run.ctx.engine.timeout, say, any).await?)
    }
}
