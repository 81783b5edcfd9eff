//! What every step of a run needs: the fenced engine, the plan, and the steps that are already done.

use std::fmt::Display;

use serde_json::{Value, json};

use super::Notes;
use crate::drivers::access::Fence;
use crate::drivers::kube::{Api, Kind};
use crate::drivers::machine::Diagnoses;
use crate::drivers::wait::{self, NotYet};
use crate::engine::observe::Observer;
use crate::engine::{Engine, Error, Result};
use crate::interop::metal3::host;
use crate::model::host::Host;
use crate::model::ids::{HostId, PlanId};
use crate::model::plan::journal::History;
use crate::model::plan::record::PlanRecord;

pub struct StepContext {
    /// Its API refuses to write once the lease is lost.
    pub engine: Engine,
    pub fence: Fence,
    pub plan: PlanId,
    pub history: History,
}

impl StepContext {
    pub fn api(&self) -> &Api {
        &self.engine.api
    }

    pub fn observer(&self) -> Observer<'_> {
        self.engine.observer()
    }

    pub async fn record(&self) -> Result<PlanRecord> {
        self.engine.plans().record(&self.plan).await
    }

    /// Polls `check` until the step times out, and notes each new reason why it has not passed.
    pub async fn wait<T, F>(&self, what: &str, notes: &Notes, check: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, NotYet>>,
    {
        Ok(wait::until(what, self.engine.timeout, |why| notes.say(why), check).await?)
    }

    pub async fn host(&self, id: &HostId) -> Result<Option<(Value, Host)>> {
        let Some(object) = self.api().get(Kind::HOST, &id.namespace, &id.name).await? else {
            return Ok(None);
        };
        let host = host::parse(&object);
        Ok(Some((object, host)))
    }

    /// Fails with a conflict if the host has changed since `seen` was read.
    pub async fn patch_host(&self, seen: &Value, patch: Value) -> Result<()> {
        Ok(self.api().patch(Kind::HOST, seen, patch).await.map(drop)?)
    }

    /// Skipping a host because of a stale read would release it with its data. So before this returns `None` for a
    /// host that exists, an empty patch proves that the read was current.
    pub async fn host_if(
        &self,
        id: &HostId,
        wanted: impl Fn(&Host) -> bool,
    ) -> Result<Option<(Value, Host)>> {
        match self.host(id).await? {
            Some((object, host)) if !wanted(&host) => {
                self.patch_host(&object, json!({})).await?;
                Ok(None)
            }
            found => Ok(found),
        }
    }
}

pub fn not_yet(error: impl Display) -> NotYet {
    NotYet::Because(error.to_string())
}

/// Explains a failed check from the state and the logs of the services.
pub async fn diagnose(diagnoses: &Diagnoses<'_>, checked: Result<(), String>) -> Result<(), NotYet> {
    let Err(symptom) = checked else { return Ok(()) };
    Err(diagnoses.of(symptom).await)
}

pub fn unplanned(host: &HostId) -> Error {
    Error::Refused(format!("this plan has no work for {}", host.name))
}
