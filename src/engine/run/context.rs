//! What every step of a run has at hand.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::drivers::access::Fence;
use crate::drivers::kube::{Api, Kind};
use crate::engine::{Engine, Error};
use crate::interop::metal3::host;
use crate::model::host::Host;
use crate::model::ids::{HostId, PlanId};
use crate::model::plan::step::StepId;

pub struct StepContext {
    /// Its API refuses to write once the lease is lost.
    pub engine: Engine,
    pub fence: Fence,
    pub plan: PlanId,
    /// The steps that earlier attempts finished, each with its warning if it had one.
    pub settled: BTreeMap<StepId, Option<String>>,
}

impl StepContext {
    pub fn api(&self) -> &Api {
        &self.engine.api
    }

    pub async fn host(&self, id: &HostId) -> Result<Option<(Value, Host)>, Error> {
        Ok(self.api().get(Kind::HOST, &id.namespace, &id.name).await?.map(|object| {
            let host = host::parse(&object);
            (object, host)
        }))
    }

    /// To pass over a host on a stale read would free it with its data, so an empty patch first shows that the read was current.
    pub async fn host_if(
        &self,
        id: &HostId,
        wanted: impl Fn(&Host) -> bool,
    ) -> Result<Option<(Value, Host)>, Error> {
        match self.host(id).await? {
            Some((object, host)) if !wanted(&host) => {
                Ok(self.api().patch(Kind::HOST, &object, serde_json::json!({})).await.map(|_| None)?)
            }
            found => Ok(found),
        }
    }
}

pub fn unplanned(host: &HostId) -> Error {
    Error::Refused(format!("this plan has no work for {}", host.name))
}
