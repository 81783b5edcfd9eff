//! The configuration for a load balancer of the operator's own.

use super::Observer;
use crate::engine::{Error, Result};
use crate::hostconf::balancer;
use crate::model::plan::{BlockerKind, Intent, Request};

impl Observer<'_> {
    /// An HAProxy config for a balancer of one's own. It contacts no host.
    pub async fn balancer_config(self, request: &Request) -> Result<String> {
        let plan = self.preview(&request.with(Intent::Schedule), &|_, _| {}).await?;
        if let Some(blocker) = plan.blockers.iter().find(|found| found.reason != BlockerKind::WouldRemove) {
            return Err(Error::Refused(blocker.to_string()));
        }
        let endpoint = plan.cluster_work().and_then(|work| work.subject.spec.setup.endpoint.as_ref());
        let endpoint = endpoint.filter(|endpoint| endpoint.balancer.is_some());
        let endpoint = endpoint.ok_or_else(|| {
            Error::BadInput("the spec names no balancer of your own. Set endpoint.balancer".into())
        })?;
        let mut servers = Vec::new();
        for place in plan.placements().iter().filter(|place| place.is_voter()) {
            let name = place.host.name.as_str();
            let unknown = || Error::Refused(format!("the address of {name} is unknown. See `quorate plan`"));
            servers.push((name, place.address.ok_or_else(unknown)?));
        }
        Ok(balancer::haproxy(endpoint, servers.into_iter()))
    }
}
