//! Steps that give the API its one address, and keep that in step with the members.

use std::time::Duration;

use futures::future::try_join_all;

use super::BuildSteps;
use crate::drivers::access::Access;
use crate::drivers::deadline;
use crate::drivers::machine::{Change, Diagnoses, HostFile};
use crate::drivers::wait::{self, NotYet};
use crate::engine::Error;
use crate::engine::run::context::unplanned;
use crate::engine::run::executor::{Notes, Outcome};
use crate::hostconf::balancer;
use crate::model::etcd::founding::Founding;
use crate::model::host::machine::Volume;
use crate::model::host::system::System;
use crate::model::ids::HostId;
use crate::model::program::Program;
use crate::model::spec::setup::Layout;
use crate::planner::cluster::troubles;

/// Many times what an election takes.
const TO_AGREE: Duration = Duration::from_secs(30);

fn config(founding: &Founding, host: &HostId, system: &System, program: Program) -> Result<HostFile, Error> {
    let (path, text) = balancer::config(founding, host, system, program)
        .ok_or_else(|| Error::Refused(format!("{} no longer has its address, or has no bash", host.name)))?;
    Ok(HostFile::new(path, text))
}

impl BuildSteps {
    pub async fn start_balancer(
        &self,
        host: &HostId,
        program: Program,
        notes: &Notes,
    ) -> Result<Outcome, Error> {
        let (founding, (facts, system)) = (self.founding().await?, self.checked_survey(host).await?);
        let endpoint = self.layout()?.endpoint.as_ref().ok_or_else(|| unplanned(host))?;
        let is_healthy = !system.troubles.contains_key(&program);
        if is_healthy
            && facts.is_running(program)
            && balancer::is_listening(program, endpoint, &facts.listeners)
        {
            return Ok(Outcome::Skipped("already running"));
        }
        let (check, script) = balancer::MAY_HOLD;
        self.hosts.change(host, Change::PutFiles(vec![HostFile::new(check, script)])).await?;
        self.hosts
            .change(host, Change::Reconfigure(program, config(&founding, host, &system, program)?))
            .await?;
        self.hosts.change(host, Change::EnsureService(balancer::service(program))).await?;

        let machine = self.hosts.machine(host).await?;
        let diagnoses = Diagnoses::new(machine.as_ref(), program, facts.exits(program));
        let listens = || async {
            match machine.survey(Access::ReadOnly).await {
                Ok(ref facts)
                    if let Some(said) = facts.disabled_check().filter(|_| program == Program::Keepalived) =>
                {
                    Err(NotYet::Never(said.to_owned()))
                }
                Ok(facts) if balancer::is_listening(program, endpoint, &facts.listeners) => Ok(Outcome::Done),
                Ok(_) => Err(diagnoses.of("it does not listen".into()).await),
                Err(error) => Err(NotYet::Because(error.to_string())),
            }
        };
        let what = format!("{program} on {}", host.name);
        Ok(wait::slowly(&what, self.ctx.engine.timeout, |why| notes.say(why), listens).await?)
    }

    /// Control planes that do not hear each other all take the virtual address, and the API seems to work.
    pub async fn await_one_holder(&self, notes: &Notes) -> Result<(), Error> {
        let build = &self.build;
        let Some(address) = self.layout()?.virtual_address().filter(|_| !build.founded) else {
            return Ok(());
        };
        let holds = async |host: &HostId| {
            let facts = self.hosts.machine(host).await?.survey(Access::ReadOnly).await?;
            Ok::<_, Error>(facts.system.is_some_and(|system| system.has_address(address)))
        };
        let agree = || async {
            let each =
                try_join_all(Vec::from_iter(build.members.iter().map(|member| holds(&member.host)))).await;
            let each = each.map_err(|error| NotYet::Because(error.to_string()))?;
            let holders = build.members.iter().zip(each).filter(|(_, holds)| *holds);
            troubles::several_holders(&Vec::from_iter(holders.map(|(member, _)| member.host.name.as_str())))
                .map_or(Ok(()), |fault| Err(NotYet::Because(fault.to_string())))
        };
        let limit = self.ctx.engine.timeout.min(deadline::of(TO_AGREE));
        Ok(wait::slowly("one holder of the virtual address", limit, |why| notes.say(why), agree).await?)
    }

    /// Gives a member's marker and balancers the members as they are now. Nothing is restarted.
    pub async fn follow_members(&self, host: &HostId) -> Result<Outcome, Error> {
        let (founding, identity) = (self.founding().await?, self.cluster.identity().await?);
        if founding.member(host).is_none()
            || self.work.teardown().get(host).is_some_and(|teardown| teardown.down)
        {
            return Ok(Outcome::Skipped("it is leaving"));
        }
        let facts = self.hosts.machine(host).await?.survey(Access::ReadOnly).await?;
        let balancers = founding.layout.iter().flat_map(Layout::balancers).copied();
        let defined: Vec<Program> =
            balancers.filter(|program| facts.services.contains_key(program)).collect();
        let system = facts.system.unwrap_or_default();
        if !defined.is_empty() {
            let (check, script) = balancer::MAY_HOLD;
            self.hosts.change(host, Change::PutFiles(vec![HostFile::new(check, script)])).await?;
        }
        for program in defined {
            self.hosts
                .change(host, Change::Reconfigure(program, config(&founding, host, &system, program)?))
                .await?;
        }
        // Last, since it is how a later plan tells that this was done.
        if matches!(&facts.volume, Volume::Marked { marker, .. } if founding.owns(host, marker, Some(&identity)))
        {
            self.write_marker(host, &founding.marker(host, Some(&identity))).await?;
        }
        Ok(Outcome::Done)
    }
}
