//! Brings a host back into service.

use std::sync::OnceLock;

use jiff::Timestamp;

use super::MaintenanceSteps;
use crate::drivers::access::Access;
use crate::drivers::machine::Change;
use crate::drivers::wait;
use crate::drivers::wait::NotYet;
use crate::engine::error::on_conflict;
use crate::engine::run::context::not_yet;
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::{Founded, Result};
use crate::model::host::figures::{Activity, HostService};
use crate::model::ids::HostId;
use crate::model::program::Program;
use crate::model::spec::setup::PodNetwork;
use crate::model::text::list;

impl MaintenanceSteps {
    pub(super) async fn start_services(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let machine = self.machine(host).await?;
        let answers = || async { machine.facts().await.map_err(not_yet) };
        let what = format!("{} to answer", host.name);
        let facts = wait::slowly(&what, self.patience(), |why| notes.say(why), answers).await?;
        let is_stopped = |program: &Program| facts.services.get(program).is_some_and(|state| !state.running);
        let mut outcome = Outcome::Skipped("they are running");
        for program in Program::SERVICES.into_iter().filter(is_stopped) {
            self.change(host, Change::StartService(program)).await?;
            outcome = Outcome::Done;
        }
        Ok(outcome)
    }

    pub(super) async fn await_healthy(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let (machine, founded) = (self.machine(host).await?, self.cluster.founded_as_planned().await?);
        let heartbeat = OnceLock::new();
        let is_healthy = || async {
            let figures = machine.figures().await.map_err(not_yet)?;
            let down = figures.services.iter().filter(|(_, status)| status.state != Activity::Running);
            let down = list(down.map(|(service, status)| match &status.cause {
                Some(cause) => format!("{service} is down: {cause}"),
                None => format!("{service} is down"),
            }));
            if !down.is_empty() {
                return Err(NotYet::Because(down));
            }
            self.check_member(host, &founded).await.map_err(NotYet::Because)?;
            if figures.services.contains_key(&HostService::Own(Program::Kubelet)) {
                let boot_id = machine.patch_state().await.map_err(not_yet)?.boot_id;
                self.check_node(host, &founded, &boot_id, &heartbeat).await.map_err(NotYet::Because)?;
            }
            Ok(Outcome::Done)
        };
        Ok(wait::slowly(
            &format!("{} to be healthy", host.name),
            self.patience(),
            |why| notes.say(why),
            is_healthy,
        )
        .await?)
    }

    async fn check_member(&self, host: &HostId, founded: &Founded) -> Result<(), String> {
        let Some(member) = founded.founding.member(host) else { return Ok(()) };
        let own =
            founded.prober.probe(founded.identity.as_ref()).await.member(host).cloned().unwrap_or_default();
        if own.healthy != Some(true) {
            return Err(format!("etcd: {}", own.trouble()));
        }
        for program in &Program::CONTROL_PLANE[1..] {
            founded
                .connect(member, *program, Access::ReadOnly)
                .await
                .map_err(|why| format!("{program}: {why}"))?;
        }
        Ok(())
    }

    /// A Node's status outlasts its kubelet. So it must be of this boot, and the lease must be renewed after `first`.
    async fn check_node(
        &self,
        host: &HostId,
        founded: &Founded,
        boot_id: &str,
        first: &OnceLock<Option<Timestamp>>,
    ) -> Result<(), String> {
        let (server, name) = (founded.api_server(Access::ReadOnly).await?, &host.name);
        let read = tokio::try_join!(
            server.node(name),
            server.heartbeat(name),
            server.was_ready_before(name, &self.ctx.plan.name)
        );
        let (node, heartbeat, was_ready) = read.map_err(|error| error.to_string())?;
        if *first.get_or_init(|| heartbeat) == heartbeat {
            return Err("its kubelet has yet to renew its lease".into());
        }
        if node.is_some_and(|node| node.boot_id.as_deref() != Some(boot_id)) {
            return Err("its kubelet has not reported since the boot".into());
        }
        // Without Quorate's pod network it may never have been Ready.
        let has_network =
            founded.founding.layout.as_ref().is_some_and(|it| it.pod_network == PodNetwork::Bridge);
        server.check_node(name, was_ready || has_network).await
    }

    pub(super) async fn uncordon(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let server = self.cluster.api_server(notes).await?;
        let takes_pods =
            on_conflict(|| async { Ok(server.uncordon(&host.name, self.cordon).await?) }).await?;
        Ok(if takes_pods { Outcome::Done } else { Outcome::Skipped("it stays cordoned, as it was before") })
    }

    pub(super) async fn await_workloads(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let server = self.cluster.api_server(notes).await?;
        let are_ready = || async {
            let left =
                server.unrecovered_workloads(&host.name, &self.ctx.plan.name).await.map_err(not_yet)?;
            if left.is_empty() { Ok(Outcome::Done) } else { Err(NotYet::Because(list(left))) }
        };
        let what = format!("the workloads from {}", host.name);
        Ok(wait::slowly(&what, self.patience(), |why| notes.say(why), are_ready).await?)
    }
}
