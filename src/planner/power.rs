//! Plans to switch one host on or off, or to reboot it.

use super::membership::quorum::{Membership, Stopping, may_stop};
use super::steps::Tree;
use crate::model::cluster::Cluster;
use crate::model::host::power::{
    NoReading, Power, PowerAction, PowerRequest, PowerSettings, PowerWork, PoweredNode, Route,
};
use crate::model::host::{Hold, Host};
use crate::model::ids::Digest;
use crate::model::plan::step::{Action, MaintenanceStep, PowerStep};
use crate::model::plan::{Blocker, BlockerKind, ClusterRef, Plan, Work};
use crate::model::spec::ClusterSpec;
use crate::model::text::list;
use crate::planner::simple_plan;

/// A host as it is stored, and what holds it.
#[derive(Clone, Debug)]
pub struct Switchable {
    pub host: Host,
    pub settings: PowerSettings,
    pub in_lab: bool,
    /// Only a Quorate cluster that exists.
    pub cluster: Option<Cluster>,
}

impl Switchable {
    /// Going around Metal3 would be no use, because it would undo the change.
    pub fn is_metal3s(&self) -> bool {
        let host = &self.host;
        !self.in_lab && host.managed && host.bmc.is_some() && host.hold != Some(Hold::Detached)
    }

    pub fn route(&self) -> Result<Route, Blocker> {
        match &self.host.bmc {
            _ if self.in_lab => Ok(Route::Lab),
            _ if self.is_metal3s() => Ok(Route::Metal3),
            Some(bmc) => Ok(Route::Bmc { address: bmc.address.clone() }),
            None => Err(BlockerKind::NoBmc.blocks(
                format!("{} has no BMC", self.host.id.name),
                "Set spec.bmc.address and spec.bmc.credentialsName on its BareMetalHost",
            )),
        }
    }

    /// The certificate that is pinned for a BMC that Quorate itself talks to.
    pub fn pin(&self) -> Result<Option<Digest>, NoReading> {
        let pin = self.settings.pin.as_ref().filter(|_| matches!(self.route(), Ok(Route::Bmc { .. })));
        let damaged =
            |_| NoReading::distrusted(&self.host.id, "the pin of its BMC's certificate is damaged".into());
        pin.map(|pin| pin.parse()).transpose().map_err(damaged)
    }

    /// What Metal3 last saw, as long as it is still looking.
    pub fn reported(&self) -> Result<Power, NoReading> {
        let unknown = self.host.error.as_deref().unwrap_or("Metal3 is not in touch with its BMC");
        match self.settings.powered_on {
            _ if self.host.hold == Some(Hold::Paused) => {
                Err(NoReading::Failed("Metal3 is paused for it".into()))
            }
            Some(on) => Ok(if on { Power::On } else { Power::Off }),
            None => Err(NoReading::Failed(unknown.to_owned())),
        }
    }

    pub fn holder(&self) -> Option<String> {
        let sip = || self.host.sip.as_ref().map(|claim| format!("SIPCluster {}", claim.cluster));
        self.host.consumer.as_ref().map(ToString::to_string).or_else(sip)
    }

    /// What the stored host forbids. A step asks again, of the very version that it patches.
    pub fn refusal(&self, action: PowerAction) -> Option<Blocker> {
        let (host, settings, state) = (&self.host, &self.settings, self.host.state.as_str());
        let is_installed = ["provisioned", "externally provisioned"].contains(&state);
        let locked = |fact: &str, remedy: &str| {
            Some(BlockerKind::PowerLocked.blocks(format!("{} {fact}", host.id.name), remedy))
        };
        if action.stops() && settings.never_off {
            locked("has disablePowerOff set", "Unset that, if the machine may be powered off")
        } else if !self.is_metal3s() {
            None
        } else if matches!(host.hold, Some(Hold::Paused | Hold::Deleting)) {
            locked("is paused or being deleted, so Metal3 would not act", "Remove the paused annotation")
        } else if !is_installed && !["available", "ready"].contains(&state) {
            let fact = format!("is {}, and Metal3 needs its power for that", host.state_word());
            locked(&fact, "Wait until Metal3 has finished")
        } else if action.starts() && !is_installed && host.has_image {
            let name = &host.id.name;
            Some(BlockerKind::WouldProvision.blocks(
                format!(
                    "{name} is {state} and has an image, so Metal3 would overwrite its disks as it came on"
                ),
                "Remove spec.image and spec.customDeploy from it first",
            ))
        } else if action == PowerAction::Reboot && !is_installed {
            locked(&format!("is {state}, and Metal3 reboots only provisioned hosts"), "Power it off, then on")
        } else if action.starts() && !settings.held_off_by.is_empty() {
            let fact = format!("is kept off by {}", list(&settings.held_off_by));
            locked(&fact, "Ask whoever set that annotation to remove it")
        } else {
            None
        }
    }

    /// Whether it is as wanted, and going to stay so.
    pub fn is_settled(&self, now: Power, wanted: Power) -> bool {
        let asked = if wanted == Power::On { !self.settings.is_wanted_off() } else { !self.settings.online };
        now == wanted && (asked || !self.is_metal3s())
    }
}

/// `reading` is the power as it is now, `shown` the certificate of a BMC that is still to be pinned, and
/// `membership` the etcd of the founded cluster that holds the host. `node` is the Node to drain or uncordon, or why
/// that is unknown.
pub fn plan(
    request: &PowerRequest,
    seen: &Switchable,
    reading: Result<Power, NoReading>,
    shown: Option<Result<Digest, String>>,
    membership: Option<&Membership>,
    node: Result<Option<PoweredNode>, String>,
) -> Plan {
    let (name, action, route) = (&request.host.name, request.action, seen.route());
    let mut work = PowerWork {
        request: request.clone(),
        host_uid: seen.host.uid.clone(),
        holder: seen.holder(),
        route: route.clone().ok(),
        certificate: seen.pin().ok().flatten().or(shown.clone().and_then(Result::ok)),
        voters: None,
        disruptive: false,
        needed: false,
        node: node.clone().ok().flatten(),
    };
    let mut warnings = Vec::new();
    let decide = || {
        let route = route?;
        seen.refusal(action).map_or(Ok(()), Err)?;
        let now = reading.map_err(|unread| match unread {
            NoReading::Failed(why) => {
                let detail = format!("the power of {name} is unknown: {why}");
                BlockerKind::PowerUnknown.blocks(detail, format!("Fix that through {route}"))
            }
            NoReading::Distrusted { why, remedy } => {
                BlockerKind::BmcCertificate.blocks(format!("{name}: {why}"), remedy)
            }
        })?;
        match action {
            PowerAction::Reboot if now == Power::Off || (seen.is_metal3s() && !seen.settings.online) => {
                return Err(BlockerKind::PowerLocked
                    .blocks(format!("{name} is off"), format!("Run `quorate power on {name}`")));
            }
            PowerAction::On if seen.is_settled(now, Power::On) => return Ok(work.node.is_some()),
            PowerAction::Off if seen.is_settled(now, Power::Off) => return Ok(false),
            PowerAction::On => return Ok(true),
            // Even if Metal3 reports the host as off, since that may lag.
            _ => {}
        }
        match membership.map(|membership| may_stop(&request.host, membership)).transpose()? {
            Some(Stopping::Safe { voters, arithmetic }) => {
                work.voters = Some(voters);
                warnings.push(arithmetic);
            }
            Some(Stopping::Lone) => {
                work.voters = Some(1);
                work.disruptive = true;
                warnings.push(format!(
                    "{name} is its cluster's only etcd member, so the cluster's API goes down with it"
                ));
            }
            None if seen.cluster.is_none() && work.holder.is_some() => {
                work.disruptive = true;
                warnings.push(format!(
                    "{name} is not in a Quorate cluster, so nothing checks whether its cluster can do without it"
                ));
            }
            _ => {}
        }
        if let Err(why) = &node {
            return Err(BlockerKind::TargetUnknown.blocks(
                format!("{name} cannot be drained, because its cluster's API does not answer: {why}"),
                "Bring the API back, or pass --no-drain to stop its pods where they are",
            ));
        }
        if seen.cluster.is_some() && membership.is_some() && work.node.is_none() {
            warnings.push(format!("{name} is not drained: any pods on it stop"));
        }
        Ok(true)
    };
    let outcome: Result<bool, Blocker> = decide();
    work.needed = outcome == Ok(true);
    if work.needed && seen.host.hold == Some(Hold::Detached) {
        warnings.push(format!(
            "{name} is detached; once it is attached again, Metal3 sets its power by spec.online"
        ));
    }
    warnings.extend(shown.filter(|_| work.needed).map(|shown| match shown {
        Ok(_) => format!("nobody vouches for the certificate of {name}'s BMC. Running this plan pins it"),
        Err(why) => format!("the certificate of {name}'s BMC is not checked, and cannot be pinned: {why}"),
    }));
    // The spec is left out: editing it has no bearing on this plan.
    let cluster = seen.cluster.as_ref();
    let approvals_needed = cluster.and_then(Cluster::standing_spec).map_or(1, ClusterSpec::approvals);
    let work = Work::Power { cluster: cluster.map(ClusterRef::of), work };
    simple_plan(work, approvals_needed, Vec::from_iter(outcome.err()), warnings)
}

pub(super) fn steps(tree: &mut Tree, PowerWork { request, needed, node, .. }: &PowerWork) {
    let (host, stops, starts) = (|| request.host.clone(), request.action.stops(), request.action.starts());
    let (is_node, is_member) = (node.is_some(), node.as_ref().is_some_and(|node| node.host.is_member()));
    let steps: [(bool, Action); 6] = [
        (stops && is_member, MaintenanceStep::HandOverDuties { host: host() }.into()),
        (stops && is_node, MaintenanceStep::Evict { host: host() }.into()),
        (stops, PowerStep::Off { host: host() }.into()),
        (starts, PowerStep::On { host: host() }.into()),
        (starts && is_node, MaintenanceStep::AwaitHealthy { host: host() }.into()),
        (starts && is_node, MaintenanceStep::Uncordon { host: host() }.into()),
    ];
    tree.chain(Vec::new(), steps.into_iter().filter(|_| *needed));
}
