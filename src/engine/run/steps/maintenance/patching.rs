//! Updates a host and reboots it, each at most once. The host itself keeps the record of that.

use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;

use super::MaintenanceSteps;
use crate::drivers::access::Access;
use crate::drivers::machine::{Change, MachineError};
use crate::drivers::wait::NotYet;
use crate::drivers::{deadline, wait};
use crate::engine::observe::own_boot_id;
use crate::engine::run::context::{not_yet, unplanned};
use crate::engine::run::executor::{Notes, Outcome};
use crate::engine::{Error, Result};
use crate::hostconf::os;
use crate::model::host::patching::{PatchRun, PatchState};
use crate::model::host::power::PowerAction;
use crate::model::ids::HostId;
use crate::model::plan::maintenance::{Update, When};
use crate::model::plan::step::{Action, MaintenanceStep};

/// The engine then stops waiting. The patch itself goes on, because killing a package manager does harm.
const LONGEST_PATCH: Duration = Duration::from_hours(1);
/// A kubelet renews its lease every ten seconds.
const SIGN_OF_LIFE: Duration = Duration::from_secs(30);

fn refuse_own_machine(host: &HostId, state: &PatchState) -> Result<()> {
    if Some(&state.boot_id) != own_boot_id().as_ref() {
        return Ok(());
    }
    let why = "is this engine's own machine, where no script runs. Resume the plan from another";
    Err(Error::Refused(format!("{} {why}", host.name)))
}

impl MaintenanceSteps {
    /// A host on which the script is sure to be refused is not drained first.
    pub(super) async fn begin_batch(&self, batch: usize) -> Result<Outcome> {
        let has_script = self.patch().is_some_and(|patch| matches!(patch.update, Some(Update::Script(_))));
        let hosts = self
            .work
            .as_ref()
            .filter(|_| has_script)
            .and_then(|work| work.batches.get(batch.checked_sub(1)?));
        let check = async |host: &HostId| match async {
            Ok::<_, Error>(self.machine(host).await?.patch_state().await?)
        }
        .await
        {
            Ok(state) => refuse_own_machine(host, &state),
            // The host's own steps report that.
            Err(_) => Ok(()),
        };
        try_join_all(Vec::from_iter(hosts.into_iter().flatten().map(check))).await.map(|_| Outcome::Done)
    }

    /// A resumed plan may find the host in the middle of a reboot.
    async fn await_state(&self, host: &HostId, notes: &Notes) -> Result<PatchState> {
        let machine = self.machine(host).await?;
        let answers = || async { machine.patch_state().await.map_err(not_yet) };
        Ok(wait::slowly(&format!("{} to answer", host.name), self.patience(), |why| notes.say(why), answers)
            .await?)
    }

    /// `None` if the script is yet to be started. A run that has failed is repeated only once its failure is in the
    /// journal, so that it takes a person to resume the plan.
    fn own_run<'a>(&self, state: &'a PatchState, failures: usize) -> Option<&'a PatchRun> {
        let run = state.patch.as_ref().filter(|run| run.plan == self.ctx.plan.name)?;
        (state.is_patching || run.status == Some(0) || run.failures >= failures).then_some(run)
    }

    pub(super) async fn update(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let update = self.patch().and_then(|patch| patch.update.as_ref()).ok_or_else(|| unplanned(host))?;
        let step = Action::from(MaintenanceStep::Update { host: host.clone() }).id();
        let failures = self.ctx.history.failures.get(&step).copied().unwrap_or(0);
        let state = self.await_state(host, notes).await?;
        if self.own_run(&state, failures).is_none() {
            let script = match (update, state.family) {
                (Update::Script(text), _) => refuse_own_machine(host, &state).map(|()| text.clone())?,
                (Update::Packages, Some(family)) => os::update_script(family),
                (Update::Packages, None) => return Err(Error::Failed("it has neither apt nor dnf".into())),
            };
            if state.is_patching {
                return Err(Error::Failed(
                    "the patch of an earlier plan is still running there, in a unit named quorate-patch-*"
                        .into(),
                ));
            }
            self.vacate(host, notes).await?;
            let (owner, plan) = (self.reference.uid.clone(), self.ctx.plan.name.clone());
            self.change(host, Change::StartPatch { owner, plan, failures, script }).await?;
        }
        let run = self.await_run(host, notes).await?;
        let what = if *update == Update::Packages { "the package update" } else { "the script" };
        let how = match run.status {
            Some(0) => return Ok(Outcome::Done),
            Some(status) => format!("exited with {status}"),
            None => {
                "was cut short. If it rebooted the host, have it create /run/reboot-required instead".into()
            }
        };
        let output = if run.output.is_empty() { "It printed nothing" } else { &run.output };
        Err(Error::Failed(format!("{what} {how}:\n{output}")))
    }

    async fn await_run(&self, host: &HostId, notes: &Notes) -> Result<PatchRun> {
        let machine = self.machine(host).await?;
        let has_ended = || async {
            let PatchState { patch, is_patching, .. } = machine.patch_state().await.map_err(not_yet)?;
            match patch.filter(|run| run.plan == self.ctx.plan.name) {
                Some(run) if !is_patching => Ok(run),
                None if !is_patching => {
                    Err(NotYet::Never("it did not start. See `journalctl -u 'quorate-patch-*'` there".into()))
                }
                _ => Err(not_yet("it is running")),
            }
        };
        Ok(wait::slowly("the patch to end", deadline::of(LONGEST_PATCH), |why| notes.say(why), has_ended)
            .await?)
    }

    pub(super) async fn reboot(&self, host: &HostId, notes: &Notes) -> Result<Outcome> {
        let plan = &self.ctx.plan.name;
        let step = Action::from(MaintenanceStep::RebootHost { host: host.clone() }).id();
        let before = match self.await_state(host, notes).await {
            // An earlier attempt told it to reboot, for all that is known.
            Err(error @ Error::Wait(_)) if self.ctx.history.begun.contains(&step) => {
                return self.power_cycle(host, None, error, notes).await;
            }
            other => other?,
        };
        if before.has_rebooted_for(plan) {
            return Ok(Outcome::ALREADY_DONE);
        }
        if !before.needs_reboot && self.patch().is_some_and(|patch| patch.reboot == When::Auto) {
            return Ok(Outcome::Skipped("it does not need one"));
        }
        self.vacate(host, notes).await?;
        match self.change(host, Change::Reboot(plan.clone())).await {
            // It may go down before it has answered.
            Ok(()) | Err(Error::Machine(MachineError::Unreachable { .. })) => {}
            Err(error) => return Err(error),
        }
        match self.await_boot(host, Some(&before.boot_id), notes).await {
            Err(error @ Error::Wait(_)) => self.power_cycle(host, Some(&before.boot_id), error, notes).await,
            other => other.map(|()| Outcome::Done),
        }
    }

    async fn await_boot(&self, host: &HostId, before: Option<&str>, notes: &Notes) -> Result<()> {
        let (machine, fence) = (self.machine(host).await?, self.cluster.host_fence().await?);
        let has_booted = || async {
            let now = machine.patch_state().await.map_err(|_| not_yet("it is down"))?;
            if Some(now.boot_id.as_str()) != before {
                return Ok(());
            }
            // The request may have been lost on its way.
            if now.reboot.is_none_or(|(asker, _)| asker != self.ctx.plan.name) {
                let _ = machine.change(&fence, Change::Reboot(self.ctx.plan.name.clone())).await;
            }
            Err(not_yet("it has not gone down yet"))
        };
        Ok(wait::slowly(&format!("{} to boot", host.name), self.patience(), |why| notes.say(why), has_booted)
            .await?)
    }

    async fn has_heartbeat(&self, host: &HostId) -> bool {
        let last = async {
            let server =
                self.cluster.founded_as_planned().await.ok()?.api_server(Access::ReadOnly).await.ok()?;
            server.heartbeat(&host.name).await.ok()?
        };
        last.await.is_some_and(|at| at + SIGN_OF_LIFE > Timestamp::now())
    }

    /// For a host that hangs. Its power is cut only if the quorum holds without it.
    async fn power_cycle(
        &self,
        host: &HostId,
        before: Option<&str>,
        hang: Error,
        notes: &Notes,
    ) -> Result<Outcome> {
        let Some(route) = &self.planned(host)?.power else {
            return Err(Error::Failed(format!("{hang}\nIt has no BMC, so look at its console")));
        };
        match self.machine(host).await?.patch_state().await {
            // Its login fails for some other reason, which no power cycle mends.
            Err(error) if !matches!(error, MachineError::Unreachable { .. }) => return Err(error.into()),
            Err(error) if self.has_heartbeat(host).await => {
                return Err(Error::Failed(format!(
                    "{error}\nIts kubelet reports, so it is not power-cycled"
                )));
            }
            _ => {}
        }
        notes.say(format!("it hangs, so it is power-cycled through {route}"));
        let power = self.power(host, PowerAction::Reboot, true).await?;
        power.power_off(notes).await?;
        power.power_on(notes).await?;
        self.await_boot(host, before, notes).await?;
        Ok(Outcome::Warned(format!("it did not come back by itself, and was power-cycled through {route}")))
    }
}
