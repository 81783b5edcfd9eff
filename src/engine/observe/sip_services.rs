//! Reads what a SIPCluster's services are made from.

use super::Observer;
use crate::drivers::kube::Kind;
use crate::engine::{Error, Result, parallel};
use crate::interop::metal3::{host, power};
use crate::interop::sip::services::spec::Services;
use crate::interop::sip::services::{self, BmcLogin, Facts, HostFacts};
use crate::model::components::part::Bundle;
use crate::model::plan::{ClusterSubject, Placement};
use crate::model::text::list;
use crate::parse::checker::{Checker, Field};
use crate::planner::placement::address;

const PARALLEL_READS: usize = 16;

impl Observer<'_> {
    /// The services for these hosts, as things are now. The same objects in the API give the same bundle.
    pub async fn sip_bundle(self, subject: &ClusterSubject, placements: &[Placement]) -> Result<Bundle> {
        let Some(sip) = &subject.sip else { return Ok(Bundle::default()) };
        let mut checker = Checker::default();
        let services = Services::read(&mut checker, &Field::root(&sip.spec).child("services"));
        if !checker.mistakes.is_empty() {
            let (cluster, mistakes) = (&subject.cluster, list(checker.mistakes));
            return Err(Error::BadInput(format!("SIPCluster {cluster} has an invalid spec: {mistakes}")));
        }
        let mut facts = Facts::default();
        if !services.entries.is_empty() {
            let reads = placements.iter().map(|place| self.host_facts(place, &services));
            facts.hosts = parallel::try_all(PARALLEL_READS, reads).await?;
        }
        let secrets: Vec<String> = services.jump_hosts().map(|wanted| wanted.keys_secret.clone()).collect();
        for name in secrets {
            if let Some(secret) = self.api.get(Kind::SECRET, &subject.cluster.namespace, &name).await? {
                let keys = secret["data"].as_object().into_iter().flatten().map(|(key, _)| key.clone());
                facts.key_names.insert(name, keys.collect());
            }
        }
        services::bundle(&subject.cluster, &services, &facts).map_err(Error::BadInput)
    }

    async fn host_facts(self, place: &Placement, services: &Services) -> Result<HostFacts> {
        let id = &place.host;
        let replaced = || Error::Stale(format!("host {id} was deleted or recreated"));
        let object = self.api.get(Kind::HOST, &id.namespace, &id.name).await?.ok_or_else(replaced)?;
        let host = host::parse(&object);
        if host.uid != place.host_uid {
            return Err(replaced());
        }
        let (secrets, failure) = self.api.host_secrets(&[&host]).await;
        failure.map_or(Ok(()), Err)?;
        let on = |network: String| {
            let found = address::for_sip(&host, secrets.get(id), std::slice::from_ref(&network));
            let found = found.map_err(|unfit| unfit.detail);
            (network, found.and_then(|address| address.ok_or_else(|| "no address".to_owned())))
        };
        let addresses = services.networks().into_iter().map(on).collect();
        let needs_login = services.jump_hosts().next().is_some();
        let bmc = match host.bmc.as_ref().filter(|_| needs_login) {
            Some(bmc) => Some(self.bmc_login(&host).await?.map(|login| BmcLogin {
                address: bmc.address.clone(),
                user: login.user,
                password: login.password,
                verify: !power::settings(&object).skips_verification,
            })),
            None => None,
        };
        Ok(HostFacts { id: id.clone(), role: place.role, addresses, bmc })
    }
}
