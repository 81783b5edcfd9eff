//! Reads a host's power, and everything else that a power plan rests on.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::Value;

use super::Observer;
use crate::drivers::access::Access;
use crate::drivers::bmc::{self, Bmc, BmcError, Login, Trust};
use crate::drivers::kube::Kind;
use crate::drivers::machine::local::LocalHost;
use crate::drivers::machine::{Machine, MachineError, Machines};
use crate::drivers::workload::Cordon;
use crate::engine::{Error, Founded, Result};
use crate::interop::metal3::{host, power, secret};
use crate::model::cluster::Cluster;
use crate::model::etcd::Member;
use crate::model::host::Host;
use crate::model::host::power::{NoReading, Power, PowerAction, PowerRequest, PoweredNode, Route};
use crate::model::ids::{ClusterId, Digest, HostId};
use crate::model::plan::{Operation, Plan, Request, Subject};
use crate::parse::object;
use crate::planner;
use crate::planner::membership::quorum::Membership;
use crate::planner::power::Switchable;

/// What reads and changes one host's power.
pub enum Control {
    Lab(Arc<LocalHost>),
    Metal3,
    Bmc(Box<Bmc>),
}

impl Observer<'_> {
    /// The route, if there is one, and the power or why it is unknown.
    pub async fn power_status(self, id: &HostId) -> Result<(Option<Route>, Result<Power, NoReading>)> {
        let (seen, _) = self.switchable(id).await?;
        Ok((seen.route().ok(), self.reading(&seen).await?))
    }

    /// A host that a cluster has claimed queues under that cluster, so its lease keeps two members from going at once.
    pub async fn power_request(self, power: PowerRequest) -> Result<Request> {
        let (seen, _) = self.switchable(&power.host).await?;
        let subject = seen.cluster.map_or(Subject::Host(power.host.clone()), |its| Subject::Cluster(its.id));
        Ok(Request::new(subject, Operation::Power(power)))
    }

    pub(super) async fn plan_power(self, request: &PowerRequest) -> Result<Plan> {
        let (seen, _) = self.switchable(&request.host).await?;
        // Only where the host says that its BMC is self-signed. Anywhere else, approving a plan must not be enough
        // to put an unknown certificate in the place of one that a CA has signed.
        let is_to_pin = seen.settings.skips_verification && seen.settings.pin.is_none();
        let shown = match seen.route() {
            Ok(Route::Bmc { address }) if is_to_pin => {
                bmc::certificate(&address).await.map_err(|error| error.to_string()).transpose()
            }
            _ => None,
        };
        // The login goes only to the holder of the certificate that the plan shows.
        let mut pinned = seen.clone();
        if let Some(Ok(shown)) = &shown {
            pinned.settings.pin = Some(shown.to_string());
        }
        let reading = self.reading(&pinned).await?;
        let membership = self.membership(seen.cluster.as_ref().filter(|_| request.action.stops())).await?;
        let node = self.powered_node(request, &seen).await?;
        Ok(planner::power::plan(request, &seen, reading, shown, membership.as_ref(), node))
    }

    /// The node that a power plan drains or uncordons, or why its cluster cannot be asked about that.
    async fn powered_node(
        self,
        request: &PowerRequest,
        seen: &Switchable,
    ) -> Result<Result<Option<PoweredNode>, String>> {
        let Some(cluster) = seen.cluster.as_ref().filter(|_| request.drains) else { return Ok(Ok(None)) };
        let Some(founded) = self.engine.founded(cluster).await? else { return Ok(Ok(None)) };
        let host = self.maintained_host(cluster, &founded, &seen.host)?.filter(|host| !host.standby);
        let (Some(host), Some(identity), Some(_)) = (host, &founded.identity, &founded.founding.layout)
        else {
            return Ok(Ok(None));
        };
        let is_affected = async {
            let (server, name) = (founded.api_server(Access::ReadOnly).await?, &request.host.name);
            let found = match request.action {
                PowerAction::On => server.is_cordoned_for(name, Cordon::Power).await,
                // The pods of an only node have nowhere to go.
                _ => server.node_names().await.map(|names| names.contains(name) && names.len() > 1),
            };
            found.map_err(|error| error.to_string())
        };
        Ok(is_affected.await.map(|is| is.then_some(PoweredNode { cluster_id: identity.cluster_id, host })))
    }

    /// The address of a BMC that Quorate itself talks to, and the certificate that it shows.
    pub async fn bmc_certificate(self, seen: &Switchable) -> Result<(String, Digest)> {
        let nothing_to_pin =
            |why: String| Error::Refused(format!("{why}, so there is no certificate to pin"));
        let address = match seen.route()? {
            Route::Bmc { address } => address,
            other => {
                return Err(nothing_to_pin(format!("{} is switched through {other}", seen.host.id.name)));
            }
        };
        let shown = bmc::certificate(&address).await.map_err(|error| Error::Failed(error.to_string()))?;
        let shown =
            shown.ok_or_else(|| nothing_to_pin(format!("the BMC at {address} is not reached by HTTPS")))?;
        Ok((address, shown))
    }

    /// The host as it is now, and the object against which it is patched.
    pub async fn switchable(self, id: &HostId) -> Result<(Switchable, Value)> {
        let (namespace, name) = (&id.namespace, &id.name);
        let missing = format!("there is no host {name} in namespace {namespace}. `quorate hosts` lists them");
        let object = self.api.get(Kind::HOST, namespace, name).await?.ok_or(Error::BadInput(missing))?;
        let mut seen = self.switchable_of(&object)?;
        if let Some(claim) = seen.host.consumer.as_ref().filter(|claim| claim.kind == Kind::CLUSTER.kind) {
            // The name comes from the API, and is about to be part of a path.
            if let Ok(named) = format!("{}/{}", id.namespace, claim.name).parse::<ClusterId>() {
                let found = self.api.cluster(&named).await?.map(|found| found.cluster);
                seen.cluster = found.filter(|cluster| cluster.holds(&seen.host));
            }
        }
        Ok((seen, object))
    }

    fn switchable_of(self, object: &Value) -> Result<Switchable> {
        let host = host::parse(object);
        let in_lab = self.lab_host(&host)?.is_some();
        Ok(Switchable { in_lab, host, settings: power::settings(object), cluster: None })
    }

    pub(super) fn lab_host(self, host: &Host) -> Result<Option<Arc<LocalHost>>> {
        let machines = Machines::load(&self.engine.home)?;
        let mut all = machines.lab_hosts();
        Ok(all.find(|local| local.identity.id == host.id && local.identity.uid == host.uid).cloned())
    }

    /// `None` for a cluster that has no etcd yet.
    pub async fn membership(self, cluster: Option<&Cluster>) -> Result<Option<Membership>> {
        let Some(cluster) = cluster else { return Ok(None) };
        let Some(founded) = self.engine.founded(cluster).await? else { return Ok(None) };
        self.read_membership(&founded, &[]).await.map(Some)
    }

    /// etcd as it is now. The answer does not wait for a `doubted` member.
    pub async fn read_membership(self, founded: &Founded, doubted: &[HostId]) -> Result<Membership> {
        let is_leaving = async |id: HostId| {
            let Some(object) = self.api.get(Kind::HOST, &id.namespace, &id.name).await? else {
                return Ok(None);
            };
            let seen = self.switchable_of(&object)?;
            Ok::<_, Error>((seen.is_metal3s() && seen.settings.is_wanted_off()).then_some(id))
        };
        let each =
            Vec::from_iter(founded.founding.members.iter().map(|member| is_leaving(member.host.clone())));
        let leaving = try_join_all(each).await?.into_iter().flatten().collect();
        let probe = || founded.prober.probe_doubting(founded.identity.as_ref(), doubted);
        let is_stalled = |member: &Member| {
            (member.reachable, member.healthy, member.learner) == (Some(true), Some(false), false)
                && member.host.as_ref().is_some_and(|host| !doubted.contains(host))
        };
        let mut report = probe().await;
        // A read that meets an election says nothing against its member. Older etcds then answer none for
        // seven seconds, which four more probes outlast. Without a quorum, one more is enough to be sure.
        for tried in 0..4 {
            if !report.members.iter().any(is_stalled) || (tried > 0 && !report.quorum().holds()) {
                break;
            }
            report = probe().await;
        }
        Ok(Membership { report, leaving, in_maintenance: founded.in_maintenance.clone() })
    }

    /// The outer error is the API's. The inner one says what is wrong with this host.
    pub async fn control(self, seen: &Switchable) -> Result<Result<Control, NoReading>> {
        let trust = match seen.pin() {
            Ok(Some(pinned)) => Trust::Pinned(pinned),
            Ok(None) if seen.settings.skips_verification => Trust::Any,
            Ok(None) => Trust::Authorities,
            Err(damaged) => return Ok(Err(damaged)),
        };
        let control = match seen.route() {
            Err(blocker) => Err(blocker.to_string()),
            Ok(Route::Metal3) => Ok(Control::Metal3),
            Ok(Route::Lab) => {
                self.lab_host(&seen.host)?.map(Control::Lab).ok_or_else(|| "the lab is gone".to_owned())
            }
            Ok(Route::Bmc { address }) => self.bmc_login(&seen.host).await?.and_then(|login| {
                let bmc = Bmc::new(&address, login, trust);
                bmc.map(|bmc| Control::Bmc(Box::new(bmc))).map_err(|error| error.to_string())
            }),
        };
        Ok(control.map_err(NoReading::Failed))
    }

    pub async fn bmc_login(self, host: &Host) -> Result<Result<Login, String>> {
        let [_, Some(id)] = secret::named_by(host) else {
            return Ok(Err("it names no Secret for its BMC".into()));
        };
        let Some(stored) = self.api.get(Kind::SECRET, &id.namespace, &id.name).await? else {
            return Ok(Err(format!("its BMC Secret {} does not exist", id.name)));
        };
        // Trimmed, as Metal3 does.
        let entry = |key| {
            let text = String::from_utf8(object::entry(&stored, key)?).ok()?;
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let login = entry("username").zip(entry("password"));
        let login = login.map(|(user, password)| Login { user, password: password.into() });
        Ok(login.ok_or_else(|| format!("its BMC Secret {} lacks a username or a password", id.name)))
    }

    async fn reading(self, seen: &Switchable) -> Result<Result<Power, NoReading>> {
        Ok(match self.control(seen).await? {
            Ok(control) => control.read(seen).await,
            Err(why) => Err(why),
        })
    }
}

impl Control {
    /// `seen` is where Metal3's answer comes from, so it must be fresh.
    pub async fn read(&self, seen: &Switchable) -> Result<Power, NoReading> {
        match self {
            Self::Metal3 => seen.reported(),
            Self::Bmc(bmc) => bmc.power().await.map_err(|error| match error {
                BmcError::Distrusted(why) => NoReading::distrusted(&seen.host.id, why),
                other => NoReading::Failed(other.to_string()),
            }),
            Self::Lab(host) => match host.volume().await {
                Ok(_) => Ok(Power::On),
                Err(MachineError::Unreachable { .. }) => Ok(Power::Off),
                Err(error) => Err(NoReading::Failed(error.to_string())),
            },
        }
    }
}
