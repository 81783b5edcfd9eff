//! Steps that give the API its one address, and keep that in step with the members.

use std::time::Duration;

use futures::future::try_join_all;

use super::BuildSteps;
use crate::drivers::access::Access;
use crate::drivers::deadline;
use crate::drivers::machine::{Change, Diagnoses, HostFile};
use crate::drivers::wait::{self, NotYet};
use crate::engine::run::{Notes, Outcome, not_yet, unplanned};
use crate::engine::{Error, Result};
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

fn reconfigure(founding: &Founding, host: &HostId, system: &System, program: Program) -> Result<Change> {
    let (path, text) = balancer::config(founding, host, system, program)
        .ok_or_else(|| Error::Refused(format!("{} no longer has its address, or has no bash", host.name)))?;
    Ok(Change::Reconfigure(program, HostFile::new(path, text)))
}

impl BuildSteps {
    pub async fn start_balancer(&self, host: &HostId, program: Program, notes: &Notes) -> Result<Outcome> {
        let (founding, (facts, system)) = (self.founding().await?, self.checked_survey(host).await?);
        let endpoint = self.layout()?.endpoint.as_ref().ok_or_else(|| unplanned(host))?;
        let is_healthy = !system.troubles.contains_key(&program);
        let listens = balancer::is_listening(program, endpoint, &facts.listeners);
        if is_healthy && listens && facts.is_running(program) {
            return Ok(Outcome::Skipped("already running"));
        }
        let (check, script) = balancer::MAY_HOLD;
        self.hosts.change(host, Change::PutFiles(vec![HostFile::new(check, script)])).await?;
        self.hosts.change(host, reconfigure(&founding, host, &system, program)?).await?;
        self.hosts.change(host, Change::EnsureService(balancer::service(program))).await?;

        let machine = self.hosts.machine(host).await?;
        let diagnoses = Diagnoses::new(machine.as_ref(), program, facts.exits(program));
        let listens = || async {
            let facts = machine.survey(Access::ReadOnly).await.map_err(not_yet)?;
            if program == Program::Keepalived
                && let Some(said) = facts.disabled_check()
            {
                return Err(NotYet::Never(said.to_owned()));
            }
            if !balancer::is_listening(program, endpoint, &facts.listeners) {
                return Err(diagnoses.of("it does not listen".into()).await);
            }
            Ok(Outcome::Done)
        };
        let what = format!("{program} on {}", host.name);
        Ok(wait::slowly(&what, self.ctx.engine.timeout, |why| notes.say(why), listens).await?)
    }

    /// Control planes that cannot reach each other all take the virtual address, and the API seems to work.
    pub async fn await_one_holder(&self, notes: &Notes) -> Result<()> {
        let build = &self.build;
        let Some(address) = self.layout()?.virtual_address().filter(|_| !build.founded) else {
            return Ok(());
        };
        let holds = async |host: &HostId| {
            let facts = self.hosts.survey(host).await?;
            Ok::<_, Error>(facts.system.is_some_and(|system| system.has_address(address)))
        };
        let agree = || async {
            let each = Vec::from_iter(build.members.iter().map(|member| holds(&member.host)));
            let each = try_join_all(each).await.map_err(not_yet)?;
            let holders = build.members.iter().zip(each).filter(|(_, holds)| *holds);
            let names = Vec::from_iter(holders.map(|(member, _)| member.host.name.as_str()));
            troubles::several_holders(&names).map_or(Ok(()), |fault| Err(not_yet(fault)))
        };
        let limit = self.ctx.engine.timeout.min(deadline::of(TO_AGREE));
        Ok(wait::slowly("one holder of the virtual address", limit, |why| notes.say(why), agree).await?)
    }

    /// Gives a member's marker and balancers the members as they are now. Nothing is restarted.
    pub async fn follow_members(&self, host: &HostId) -> Result<Outcome> {
        let (founding, identity) = (self.founding().await?, self.cluster.identity().await?);
        let is_down = self.work.teardown().get(host).is_some_and(|teardown| teardown.down);
        if is_down || founding.member(host).is_none() {
            return Ok(Outcome::Skipped("it is leaving"));
        }
        let facts = self.hosts.survey(host).await?;
        let balancers = founding.layout.iter().flat_map(Layout::balancers).copied();
        let defined = Vec::from_iter(balancers.filter(|program| facts.services.contains_key(program)));
        let system = facts.system.unwrap_or_default();
        if !defined.is_empty() {
            let (check, script) = balancer::MAY_HOLD;
            self.hosts.change(host, Change::PutFiles(vec![HostFile::new(check, script)])).await?;
        }
        for program in defined {
            self.hosts.change(host, reconfigure(&founding, host, &system, program)?).await?;
        }
        // Last, since it is how a later plan tells that this was done.
        if matches!(&facts.volume, Volume::Marked { marker, .. } if founding.owns(host, marker, Some(&identity)))
        {
            self.write_marker(host, &founding.marker(host, Some(&identity))).await?;
        }
        Ok(Outcome::Done)
    }
}
