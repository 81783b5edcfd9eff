//! Has the API servers verify kubelets, once none would fail that.

use std::net::SocketAddr;

use futures::{StreamExt, TryStreamExt, stream};

use super::Run;
use crate::drivers::pki::served;
use crate::drivers::wait::{self, NotYet};
use crate::engine::Error;
use crate::engine::observe::contact::PARALLEL_SURVEYS;
use crate::engine::run::executor::{Notes, Outcome};
use crate::model::host::installed::KUBELET_PORT;
use crate::model::plan::Placement;

impl Run {
    /// From here on, an API server that is rolled or built verifies them.
    pub(in super::super) async fn check_kubelets(&self, notes: &Notes) -> Result<Outcome, Error> {
        if self.founded_as_planned().await?.founding.verifies_kubelets {
            return Ok(Outcome::ALREADY_DONE);
        }
        let nodes = self.inputs.placements.iter().filter(|place| !place.standby);
        let each = Vec::from_iter(nodes.map(|place| self.await_signed(place, notes)));
        stream::iter(each).buffer_unordered(PARALLEL_SURVEYS).try_collect::<()>().await?;
        self.amend(|record| record.founding.verifies_kubelets = true).await.map(Outcome::of)
    }

    async fn await_signed(&self, Placement { host, .. }: &Placement, notes: &Notes) -> Result<(), Error> {
        let (machine, (_, address)) = (self.machine(host).await?, self.whereabouts(host)?);
        let serves_it = || async {
            let installed = machine.installed().await.map_err(|error| NotYet::Because(error.to_string()))?;
            let shown = served::at(&machine.route(), SocketAddr::new(address, KUBELET_PORT)).await;
            let shown = shown.map_err(NotYet::Because)?;
            let own = installed.certificates.get(installed.kubelet_serving());
            (installed.has_signed_kubelet() && own == Some(&shown))
                .then_some(())
                .ok_or_else(|| NotYet::Because(format!("it serves another, for {}", shown.subject)))
        };
        let what = format!("the kubelet of {} to serve the cluster's certificate", host.name);
        let say = |why: &str| notes.say(format!("{}: {why}", host.name));
        Ok(wait::slowly(&what, self.engine.timeout, say, serves_it).await?)
    }
}
