//! Steps for a host that leaves while it is down, and for its return.

use std::time::Duration;

use serde_json::Value;

use super::TeardownSteps;
use crate::drivers::bmc::Switch;
use crate::drivers::wait::{self};
use crate::engine::observe::power::Control;
use crate::engine::run::steps::power::switch;
use crate::engine::run::{Notes, Outcome, not_yet};
use crate::engine::{Error, Result, on_conflict};
use crate::interop::metal3::host::{freed_patch, removed_patch};
use crate::interop::metal3::power::off_patch;
use crate::model::host::Host;
use crate::model::host::power::{NoReading, Power, PowerAction, PowerRequest};
use crate::model::ids::HostId;

/// The cluster is safe from the host by now, so the plan does not wait long to see its power go.
const TO_GO_OFF: Duration = Duration::from_secs(45);

impl TeardownSteps {
    pub async fn fence_host(&self, id: &HostId, notes: &Notes) -> Result<Outcome> {
        let failure = match self.reset(id).await {
            Ok(outcome) => return self.unquarantine(id).await.map(|_| outcome),
            Err(error @ Error::Api(_)) => return Err(error),
            Err(error) if error.is_fenced() => return Err(error),
            Err(failure) => failure,
        };
        notes.say(failure.to_string());
        let cluster = self.cluster.uid().await?;
        self.patch_host(id, |host| self.work.subject.holds(host), removed_patch(&cluster)).await?;
        Ok(Outcome::Warned(match self.cut_power(id, notes).await {
            Ok(()) => "it keeps its data and keys, and is powered off".to_owned(),
            Err(error) if error.is_fenced() => return Err(error),
            Err(error) => format!("it keeps its data and keys, and could not be powered off: {error}"),
        }))
    }

    pub async fn unquarantine(&self, id: &HostId) -> Result<Outcome> {
        self.patch_host(id, |host| self.work.subject.has_removed(host), freed_patch()).await
    }

    async fn patch_host(
        &self,
        id: &HostId,
        only_if: impl Fn(&Host) -> bool,
        patch: Value,
    ) -> Result<Outcome> {
        on_conflict(|| async {
            let Some((object, _)) = self.ctx.host_if(id, &only_if).await? else {
                return Ok(Outcome::ALREADY_DONE);
            };
            self.ctx.patch_host(&object, patch.clone()).await.map(|()| Outcome::Done)
        })
        .await
    }

    async fn cut_power(&self, id: &HostId, notes: &Notes) -> Result<()> {
        let (seen, _) = self.ctx.observer().switchable(id).await?;
        let approved = self.work.teardown().get(id).and_then(|teardown| teardown.bmc.as_ref());
        let bmc = seen.host.bmc.as_ref().map(|bmc| &bmc.address);
        if !self.work.subject.holds(&seen.host) || bmc != approved {
            return Err(Error::Refused("its claim or its BMC has changed since the plan was made".into()));
        }
        if let Some(blocker) = seen.refusal(PowerAction::Off) {
            return Err(Error::Refused(blocker.detail));
        }
        let unknown = |why: NoReading| Error::Failed(why.to_string());
        let control = self.ctx.observer().control(&seen).await?.map_err(unknown)?;
        match control {
            Control::Metal3 => {
                let request =
                    PowerRequest { host: id.clone(), action: PowerAction::Off, hard: true, drains: false };
                self.patch_host(id, |host| self.work.subject.holds(host), off_patch(&request)).await?;
            }
            _ if control.read(&seen).await.map_err(unknown)? == Power::Off => return Ok(()),
            _ => switch(&self.ctx, id, &control, Switch::Cut).await?,
        }
        let is_off = || async {
            let (seen, _) = self.ctx.observer().switchable(id).await.map_err(not_yet)?;
            match control.read(&seen).await.map_err(not_yet)? {
                Power::Off => Ok(()),
                now => Err(not_yet(format!("it is still {now}"))),
            }
        };
        Ok(wait::slowly("it to power off", TO_GO_OFF, |why| notes.say(why), is_off).await?)
    }
}
