//! Whether one host, taken alone, could serve in a role.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::address;
use crate::model::host::hardware::{Needs, architecture};
use crate::model::host::{Hold, Host, HostSecrets};
use crate::model::ids::HostId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterSubject, Placement, Reason, Unfit};
use crate::model::spec::selector::Prepared;
use crate::model::spec::{ClusterSpec, Group, RoleSpec};
use crate::model::text::{abridged, size};
use crate::planner::inspection;

/// Whether a Quorate cluster could take the host, as far as its own object tells.
pub fn free(host: &Host) -> Result<(), Unfit> {
    unclaimed(host)?;
    if host.runs_an_os() {
        return Ok(());
    }
    Err(Reason::WrongState.because(format!("is {}; only hosts that run an OS are taken", host.state_word())))
}

/// Installing an image erases the disks, so only a host that Metal3 says is empty will do.
fn free_for_image(host: &Host) -> Result<(), Unfit> {
    unclaimed(host)?;
    let why = match host.state_word() {
        "available" | "ready" if host.has_image || host.externally_provisioned => "has an image already",
        "available" | "ready" => return Ok(()),
        state => &format!("is {state}; with an image, only available hosts are taken"),
    };
    Err(Reason::WrongState.because(why))
}

/// SIP hands hosts on to Cluster API, which installs them, so here a free host is an empty one.
fn free_for_sip(host: &Host) -> Result<(), Unfit> {
    unclaimed(host)?;
    let why = match host.state_word() {
        "available" | "ready" | "unregistered" if !host.has_image => return Ok(()),
        "available" | "ready" | "unregistered" => "has an image to install already",
        state => &format!("is {state}; a SIPCluster takes only available hosts"),
    };
    Err(Reason::WrongState.because(why))
}

fn unclaimed(host: &Host) -> Result<(), Unfit> {
    if let Some(claim) = &host.sip {
        return Err(Reason::Claimed.because(format!("claimed by SIPCluster {}", claim.cluster.name)));
    }
    if let Some(consumer) = &host.consumer {
        return Err(Reason::Claimed.because(format!("claimed by {consumer}")));
    }
    if host.removed_from.is_some() {
        let detail = "was removed while down; once it is back, `quorate apply` resets it";
        return Err(Reason::Removed.because(detail));
    }
    usable(host)
}

/// Whether the host is free of errors and of the marks that keep hands off it.
pub fn usable(host: &Host) -> Result<(), Unfit> {
    if let Some(hold) = host.hold {
        return Err(match hold {
            Hold::Deleting => Reason::Deleting.because("is being deleted"),
            Hold::Paused => Reason::Paused.because("paused in Metal3"),
            Hold::Detached => Reason::Detached.because("detached from Metal3"),
            Hold::Unhealthy => Reason::Unhealthy.because("marked unhealthy"),
            Hold::Reserved => Reason::Claimed.because("kept for reuse by Cluster API"),
        });
    }
    host.error.as_ref().map_or(Ok(()), |error| Err(Reason::HostError.because(format!("error: {error}"))))
}

fn meets(host: &Host, needs: &Needs, spec: &ClusterSpec) -> Result<(), Unfit> {
    let hardware = &host.hardware;
    let unknown = |what| {
        let next = inspection::would_help(host).then(|| format!("; run `{}`", inspection::command(spec)));
        Reason::Hardware.because(format!("has not been inspected for {what}{}", next.unwrap_or_default()))
    };
    if let Some(needed) = needs.architecture.as_deref().map(architecture) {
        let has = hardware.architecture.as_deref().ok_or_else(|| unknown("architecture"))?;
        if has != needed {
            return Err(Reason::Hardware.because(format!("is {has}, not {needed}")));
        }
    }
    if let Some(needed) = needs.cpus {
        let has = hardware.cpus.ok_or_else(|| unknown("CPUs"))?;
        if has < needed {
            return Err(Reason::Hardware.because(format!("has {has} CPUs, and {needed} are needed")));
        }
    }
    let sizes = [("memory", hardware.memory, &needs.memory), ("disk", hardware.disk, &needs.disk)];
    for (what, has, needed) in sizes {
        let Some(needed) = needed else { continue };
        let has = has.ok_or_else(|| unknown(what))?;
        if has < needed.bytes {
            let detail = format!("has {} of {what}, and {needed} is needed", size(has));
            return Err(Reason::Hardware.because(detail));
        }
    }
    Ok(())
}

/// What a host's Secrets gave. One that could not be read rules nothing out, but is named.
#[derive(Clone, Debug, Default)]
pub struct HostSecretFacts {
    pub address: Option<IpAddr>,
    pub unverified: Vec<&'static str>,
}

impl HostSecretFacts {
    /// An active slot on a host that is still to be claimed.
    pub fn place(&self, host: &Host, group: &Group, domain: &str) -> Placement {
        Placement {
            host: host.id.clone(),
            host_uid: host.uid.clone(),
            role: group.role,
            pool: group.pool.clone(),
            moved_from: None,
            standby: false,
            founder: false,
            domain: domain.to_owned(),
            address: self.address,
            held: false,
            reassigned: false,
            unverified: self.unverified.iter().map(|what| (*what).to_owned()).collect(),
        }
    }

    fn check<T>(&mut self, what: &'static str, result: Result<T, Unfit>) -> Result<Option<T>, Unfit> {
        match result {
            Err(Unfit { reason: Reason::Unverified, .. }) => {
                self.unverified.push(what);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

/// The host's address, if its Secrets are in order.
pub fn secret_facts(
    host: &Host,
    secrets: Option<&HostSecrets>,
    host_network: Option<&str>,
) -> Result<HostSecretFacts, Unfit> {
    with_login(host, secrets, address::resolve(host, secrets, host_network).map(Some))
}

fn with_login(
    host: &Host,
    secrets: Option<&HostSecrets>,
    address: Result<Option<IpAddr>, Unfit>,
) -> Result<HostSecretFacts, Unfit> {
    let mut secret_facts = HostSecretFacts::default();
    secret_facts.address = secret_facts.check("network data", address)?.flatten();
    if let Some(bmc) = &host.bmc {
        let login = secrets.and_then(|secrets| secrets.bmc_login.as_ref());
        secret_facts
            .check("BMC login", address::found(login, "BMC", &bmc.credentials, Reason::BmcCredentials))?;
    }
    Ok(secret_facts)
}

/// One subject's rules, prepared for many hosts.
pub struct Judge<'a> {
    pub subject: &'a ClusterSubject,
    pinned: BTreeMap<&'a str, Group>,
    excluded: BTreeSet<&'a str>,
    /// Each group's selector, and what is said of a host that it does not match.
    selectors: BTreeMap<Group, (Prepared<'a>, String)>,
    /// The host that the operator named, which no selector keeps out.
    named: Option<&'a str>,
}

impl<'a> Judge<'a> {
    pub fn new(subject: &'a ClusterSubject) -> Self {
        let spec = &subject.spec;
        let pinned = spec
            .wanted_groups()
            .flat_map(|(group, wanted)| wanted.hosts.iter().map(move |name| (name.as_str(), group.clone())));
        let selectors = spec.groups().map(|(group, RoleSpec { selector, .. })| {
            (group, (selector.prepared(), format!("does not match {}", abridged(&selector.to_string()))))
        });
        Self {
            subject,
            pinned: pinned.collect(),
            excluded: spec.exclude.iter().map(String::as_str).collect(),
            selectors: selectors.collect(),
            named: None,
        }
    }

    pub fn requested_options(self, options: &'a PlanOptions) -> Self {
        Self { named: options.with.as_deref(), ..self }
    }

    pub fn pinned_group(&self, host: &HostId) -> Option<&Group> {
        self.pinned.get(host.name.as_str())
    }

    pub fn selects(&self, group: &Group, host: &Host) -> bool {
        self.selectors.get(group).is_some_and(|(selector, _)| selector.matches(&host.labels))
    }

    pub fn is_excluded(&self, host: &HostId) -> bool {
        self.excluded.contains(host.name.as_str())
    }

    /// What the group asks for, if the spec lets the host be in it.
    fn admits(&self, host: &Host, group: &Group) -> Result<&'a RoleSpec, Unfit> {
        let absent = || Reason::NotNeeded.because(format!("the spec has no {group}"));
        let (wanted, (_, mismatch)) =
            self.subject.spec.group(group).zip(self.selectors.get(group)).ok_or_else(absent)?;
        let pinned = self.pinned_group(&host.id);
        if let Some(other) = pinned.filter(|other| *other != group) {
            Err(Reason::Pinned.because(format!("is pinned as {}", other.rank())))
        } else if pinned.is_none() && !self.selects(group, host) && self.named != Some(&host.id.name) {
            Err(Reason::SelectorMismatch.because(mismatch))
        } else if self.is_excluded(&host.id) {
            Err(Reason::Excluded.because("is excluded by the spec"))
        } else {
            Ok(wanted)
        }
    }

    /// The same as [`Self::suits`], for a host that the cluster has claimed already.
    pub fn fits<'h>(&self, host: &'h Host, group: &Group) -> Result<&'h str, Unfit> {
        self.domain_if_equipped(host, self.admits(host, group)?)
    }

    /// The host's failure domain, if everything that can be told without its Secrets suits the group.
    pub fn suits<'h>(&self, host: &'h Host, group: &Group) -> Result<&'h str, Unfit> {
        let wanted = self.admits(host, group)?;
        match (&self.subject.sip, &self.subject.spec.setup.image) {
            (Some(_), _) => free_for_sip(host),
            (_, Some(_)) => free_for_image(host),
            _ => free(host),
        }?;
        self.domain_if_equipped(host, wanted)
    }

    fn domain_if_equipped<'h>(&self, host: &'h Host, wanted: &RoleSpec) -> Result<&'h str, Unfit> {
        wanted.hardware.as_ref().map_or(Ok(()), |needs| meets(host, needs, &self.subject.spec))?;
        let key = wanted.spread_by.as_deref();
        host.domain(key)
            .ok_or_else(|| Reason::NoDomain.because(format!("has no {} label", key.unwrap_or_default())))
    }

    fn address(&self, host: &Host, secrets: Option<&HostSecrets>) -> Result<Option<IpAddr>, Unfit> {
        match &self.subject.sip {
            Some(sip) => address::for_sip(host, secrets, &sip.networks),
            None => address::resolve(host, secrets, self.subject.spec.host_network.as_deref()).map(Some),
        }
    }

    pub fn secret_facts(&self, host: &Host, secrets: Option<&HostSecrets>) -> Result<HostSecretFacts, Unfit> {
        with_login(host, secrets, self.address(host, secrets))
    }

    /// A claimed host keeps its slot and its address whatever is wrong with it. What is wrong goes to `faults`.
    pub fn claimed_equipment(
        &self,
        host: &Host,
        secrets: Option<&HostSecrets>,
        faults: &mut Vec<String>,
    ) -> HostSecretFacts {
        self.secret_facts(host, secrets).unwrap_or_else(|unfit| {
            faults.push(unfit.detail);
            let address = self.address(host, secrets).ok().flatten();
            HostSecretFacts { address, unverified: Vec::new() }
        })
    }
}
