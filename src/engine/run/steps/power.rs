//! Steps that switch a host off and on.
//!
//! A reboot is one after the other, never a single request. Each half can then be repeated safely, and the
//! journal says whether the first is over.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Steps;
use crate::drivers::bmc::{BmcError, Switch};
use crate::drivers::kube::Kind;
use crate::drivers::machine::agent::Outage;
use crate::drivers::wait::{self, NotYet, WaitError};
use crate::engine::observe::power::Control;
use crate::engine::run::{Notes, Outcome, StepContext};
use crate::engine::{Error, Result, on_conflict};
use crate::interop::metal3::power::{off_patch, on_patch, pin_patch};
use crate::model::host::power::{NoReading, Power, PowerAction, PowerWork};
use crate::model::ids::HostId;
use crate::model::plan::ClusterRef;
use crate::model::plan::step::{Action, PowerStep};
use crate::planner::membership::quorum::{Stopping, may_stop};
use crate::planner::power::Switchable;

/// BMCs are slow, and some lock out a caller who asks too often.
const BMC_POLL: Duration = Duration::from_millis(850);

pub struct PowerSteps {
    pub ctx: Arc<StepContext>,
    /// The cluster that had claimed the host when the plan was made.
    pub cluster: Option<ClusterRef>,
    pub work: PowerWork,
    /// False only for the shutdown of a whole cluster.
    pub keeps_quorum: bool,
}

impl Steps for PowerSteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            match action {
                Action::Power(PowerStep::Off { .. }) => self.power_off(notes).await,
                Action::Power(PowerStep::On { .. }) => self.power_on(notes).await,
                _ => super::maintenance::MaintenanceSteps::of_power(self).perform(action, notes).await,
            }
        })
    }
}

impl PowerSteps {
    pub(super) async fn power_off(&self, notes: &Notes) -> Result<Outcome> {
        let work = &self.work;
        let (seen, control, now) = self.power_now().await?;
        let is_half_way =
            work.request.action == PowerAction::Reboot && seen.settings.rebooting && now == Power::Off;
        if is_half_way || seen.is_settled(now, Power::Off) {
            return Ok(Outcome::ALREADY_DONE);
        }
        self.check_quorum(&seen, notes).await?;
        let timeout = self.ctx.engine.timeout;
        if matches!(control, Control::Metal3) {
            self.ask_metal3(work.request.action, off_patch(&work.request)).await?;
            // Metal3 gives the OS a while of its own before it cuts the power.
            self.await_power(&control, Power::Off, timeout * 2, notes).await?;
            return Ok(Outcome::Done);
        }
        if !work.request.hard {
            let declined = self.ask_to_shut_down(&control).await?;
            // A BMC may also decline because the host is on its way down already.
            let may_go_down = declined.is_none() || now == Power::Changing;
            if may_go_down && self.await_power(&control, Power::Off, timeout, notes).await.is_ok() {
                return Ok(Outcome::Done);
            }
            // Minutes may have passed, and only a host that is seen to be still on has its power cut.
            let (seen, _, now) = self.power_now().await?;
            if now == Power::Off {
                return Ok(Outcome::Done);
            }
            self.check_quorum(&seen, notes).await?;
            notes.say(match declined {
                Some(why) => format!("the OS cannot be asked to shut down, so its power is cut: {why}"),
                None => format!("it did not shut down within {}s, so its power is cut", timeout.as_secs()),
            });
        }
        switch(&self.ctx, &seen.host.id, &control, Switch::Cut).await?;
        self.await_power(&control, Power::Off, timeout, notes).await?;
        Ok(Outcome::Done)
    }

    /// Gives the BMC's reason if it cannot pass that on.
    async fn ask_to_shut_down(&self, control: &Control) -> Result<Option<String>> {
        let id = &self.work.request.host;
        let Control::Bmc(bmc) = control else {
            return switch(&self.ctx, id, control, Switch::Shutdown).await.map(|()| None);
        };
        match bmc.switch(&self.ctx.fence, Switch::Shutdown).await {
            Err(BmcError::Declined(why)) => Ok(Some(why)),
            other => other.map(|()| None).map_err(|error| bmc_failure(id, error)),
        }
    }

    pub(super) async fn power_on(&self, notes: &Notes) -> Result<Outcome> {
        let (seen, control, now) = self.power_now().await?;
        if seen.is_settled(now, Power::On) {
            return Ok(Outcome::ALREADY_DONE);
        }
        match control {
            Control::Metal3 => self.ask_metal3(PowerAction::On, on_patch()).await?,
            _ => switch(&self.ctx, &seen.host.id, &control, Switch::On).await?,
        }
        self.await_power(&control, Power::On, self.ctx.engine.timeout, notes).await?;
        Ok(Outcome::Done)
    }

    /// The host, if it is still the one that was approved, with the same holder and the same way to its power.
    async fn approved_host(&self) -> Result<(Switchable, Value)> {
        let work = &self.work;
        let stale = |why| Error::Stale(format!("{} {why}", work.request.host.name));
        let (seen, object) = match self.ctx.observer().switchable(&work.request.host).await {
            Err(Error::BadInput(_)) => return Err(stale("was deleted")),
            other => other?,
        };
        let cluster_uid = seen.cluster.as_ref().map(|cluster| &cluster.uid);
        if seen.host.uid != work.host_uid {
            Err(stale("was recreated"))
        } else if seen.holder() != work.holder || cluster_uid != self.cluster.as_ref().map(|then| &then.uid) {
            Err(stale("was claimed or released"))
        } else if seen.route().ok() != work.route {
            Err(stale("has another BMC now, or Metal3 has started or stopped managing it"))
        } else {
            Ok((seen, object))
        }
    }

    /// The approved host, once the certificate that the plan showed is pinned for its BMC.
    async fn pinned_host(&self) -> Result<Switchable> {
        on_conflict(|| async {
            let (mut seen, object) = self.approved_host().await?;
            let Some(approved) = self.work.certificate else { return Ok(seen) };
            if seen.settings.pin.is_none() {
                self.ctx.patch_host(&object, pin_patch(approved)).await?;
                seen.settings.pin = Some(approved.to_string());
            }
            if seen.pin() != Ok(Some(approved)) {
                let name = &seen.host.id.name;
                return Err(Error::Stale(format!("another certificate was pinned for the BMC of {name}")));
            }
            Ok(seen)
        })
        .await
    }

    async fn power_now(&self) -> Result<(Switchable, Control, Power)> {
        let seen = self.pinned_host().await?;
        let unknown = |why: NoReading| Error::Failed(format!("its power is unknown: {why}"));
        let control = self.ctx.observer().control(&seen).await?.map_err(unknown)?;
        let now = control.read(&seen).await.map_err(unknown)?;
        Ok((seen, control, now))
    }

    async fn check_quorum(&self, seen: &Switchable, notes: &Notes) -> Result<()> {
        if let Some(blocker) = seen.refusal(PowerAction::Off) {
            return Err(blocker.into());
        }
        let Some(membership) =
            self.ctx.observer().membership(seen.cluster.as_ref().filter(|_| self.keeps_quorum)).await?
        else {
            return Ok(());
        };
        match may_stop(&seen.host.id, &membership)? {
            Stopping::Lone if !self.work.disruptive => {
                let why = "the host is the only voter now, and the plan is not marked disruptive";
                return Err(Error::Stale(why.into()));
            }
            Stopping::Safe { arithmetic, .. } => notes.say(arithmetic),
            Stopping::Lone | Stopping::NotAVoter => {}
        }
        Ok(())
    }

    /// The patch carries the version that was checked, so an image that is set meanwhile cannot slip past.
    async fn ask_metal3(&self, action: PowerAction, patch: Value) -> Result<()> {
        on_conflict(|| async {
            let (seen, object) = self.approved_host().await?;
            if let Some(blocker) = seen.refusal(action) {
                return Err(blocker.into());
            }
            self.ctx.patch_host(&object, patch.clone()).await
        })
        .await
    }

    async fn await_power(
        &self,
        control: &Control,
        wanted: Power,
        limit: Duration,
        notes: &Notes,
    ) -> Result<(), WaitError> {
        let reached = || async {
            let now = match self.approved_host().await {
                Ok((seen, _)) => control.read(&seen).await.map_err(|why| why.to_string()),
                Err(Error::Stale(why)) => return Err(NotYet::Never(why)),
                Err(error) => Err(error.to_string()),
            };
            if now == Ok(wanted) {
                return Ok(());
            }
            sleep(if matches!(control, Control::Bmc(_)) { BMC_POLL } else { Duration::ZERO }).await;
            Err(NotYet::Because(now.map_or_else(|why| why, |now| format!("it is still {now}"))))
        };
        wait::until(&format!("the host to be {wanted}"), limit, |why| notes.say(why), reached).await
    }
}

fn bmc_failure(id: &HostId, error: BmcError) -> Error {
    match error {
        BmcError::Fenced(fenced) => fenced.into(),
        BmcError::Distrusted(why) => Error::Failed(NoReading::distrusted(id, why).to_string()),
        BmcError::Failed(why) | BmcError::Declined(why) => Error::Failed(why),
    }
}

pub async fn switch(ctx: &StepContext, id: &HostId, control: &Control, switch: Switch) -> Result<()> {
    let host = match control {
        Control::Lab(host) => host,
        Control::Metal3 => return Err(Error::Refused("Metal3 manages its power".into())),
        Control::Bmc(bmc) => {
            return bmc.switch(&ctx.fence, switch).await.map_err(|error| bmc_failure(id, error));
        }
    };
    let writable = ctx.api().access().writable()?;
    ctx.fence.check()?;
    if switch == Switch::Shutdown {
        host.power_off(writable, Outage::Stopped).await?;
    }
    match switch {
        Switch::On => host.power_on(writable, Outage::Failed).await?,
        Switch::Shutdown | Switch::Cut => host.power_off(writable, Outage::Failed).await?,
    }
    // Metal3 would record this for a real host. The power has changed even if the caller may not record it.
    if let Ok(Some((object, _))) = ctx.host(id).await {
        let _ = ctx.api().patch_status(Kind::HOST, &object, json!({"poweredOn": switch == Switch::On})).await;
    }
    Ok(())
}
