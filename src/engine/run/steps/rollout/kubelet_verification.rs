//! Has the API servers verify kubelets, once none would fail that.

use std::net::SocketAddr;

use futures::{StreamExt, TryStreamExt, stream};

use super::RolloutSteps;
use crate::drivers::pki::served;
use crate::drivers::wait::{self, NotYet};
use crate::engine::Result;
use crate::engine::observe::contact::PARALLEL_SURVEYS;
use crate::engine::run::{Notes, Outcome, not_yet};
use crate::model::host::installed::KUBELET_PORT;
use crate::model::ids::HostId;

impl RolloutSteps {
    /// From here on, an API server that is restarted or built verifies them.
    pub async fn check_kubelets(&self, notes: &Notes) -> Result<Outcome> {
        if self.cluster.founded_as_planned().await?.founding.verifies_kubelets {
            return Ok(Outcome::ALREADY_DONE);
        }
        let each = Vec::from_iter(self.nodes.iter().map(|host| self.await_signed(host, notes)));
        stream::iter(each).buffer_unordered(PARALLEL_SURVEYS).try_collect::<()>().await?;
        self.cluster.amend(|record| record.founding.verifies_kubelets = true).await.map(Outcome::of)
    }

    async fn await_signed(&self, host: &HostId, notes: &Notes) -> Result<()> {
        let (machine, address) = (self.hosts.machine(host).await?, self.hosts.address(host)?);
        let serves_it = || async {
            let installed = machine.installed().await.map_err(not_yet)?;
            let shown = served::at(&machine.route(), SocketAddr::new(address, KUBELET_PORT)).await;
            let shown = shown.map_err(NotYet::Because)?;
            let own = installed.certificates.get(installed.kubelet_serving());
            let is_signed = installed.has_signed_kubelet() && own == Some(&shown);
            is_signed
                .then_some(())
                .ok_or_else(|| not_yet(format!("it serves another, for {}", shown.subject)))
        };
        let what = format!("the kubelet of {} to serve the cluster's certificate", host.name);
        let say = |why: &str| notes.say(format!("{}: {why}", host.name));
        Ok(wait::slowly(&what, self.ctx.engine.timeout, say, serves_it).await?)
    }
}
