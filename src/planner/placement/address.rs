//! Picks the one address that a cluster uses for a host. It never guesses between two.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::host::{ADDRESS_ANNOTATION, Host, HostSecrets, Lookup, NamedAddress};
use crate::model::plan::{Reason, Unfit};
use crate::model::text::list;

/// The annotation wins, then network data, then the inspected NICs.
pub fn resolve(
    host: &Host,
    secrets: Option<&HostSecrets>,
    host_network: Option<&str>,
) -> Result<IpAddr, Unfit> {
    if let Some(text) = &host.address_annotation {
        let unusable = || format!("annotation {ADDRESS_ANNOTATION} is not a usable IP address: {text:?}");
        let parsed = text.trim().parse().ok().filter(is_usable);
        return parsed.ok_or_else(|| Reason::NoAddress.because(unusable()));
    }
    let declared = declared_addresses(host, secrets)?;
    // Network data that is all DHCP leaves only what inspection saw.
    let known = if declared.is_empty() { &host.nic_addresses } else { declared };
    let range = host_network.and_then(|text| text.parse::<IpNet>().ok());
    let on_network = |candidate: &&NamedAddress| match (range, host_network) {
        (Some(range), _) => range.contains(&candidate.address),
        (None, Some(id)) => candidate.name == id,
        (None, None) => true,
    };
    let candidates: BTreeSet<IpAddr> =
        known.iter().filter(on_network).map(|found| found.address).filter(is_usable).collect();
    let all = || list(known.iter().map(|found| format!("{} {}", found.name, found.address)));
    let none = |detail| Err(Reason::NoAddress.because(detail));
    let several = |detail| Err(Reason::AmbiguousAddress.because(detail));
    match (candidates.first(), candidates.len(), host_network) {
        (Some(address), 1, _) => Ok(*address),
        (None, _, Some(network)) if !known.is_empty() => {
            none(format!("no address on {network}; it has {}", all()))
        }
        (None, ..) => none(format!("no known address; annotate it with {ADDRESS_ANNOTATION}")),
        (Some(_), _, None) => several(format!("has {}; set hostNetwork", all())),
        (Some(_), _, Some(network)) => {
            several(format!("has {} on {network}; set hostNetwork to a narrower CIDR", list(&candidates)))
        }
    }
}

fn declared_addresses<'a>(
    host: &Host,
    secrets: Option<&'a HostSecrets>,
) -> Result<&'a [NamedAddress], Unfit> {
    let Some(secret) = &host.network_data else { return Ok(&[]) };
    let lookup = secrets.and_then(|secrets| secrets.network.as_ref());
    found(lookup, "network data", &secret.name, Reason::NetworkData).map(Vec::as_slice)
}

/// The value in a Secret, or the reason that its absence gives for passing the host over.
pub fn found<'a, T>(
    lookup: Option<&'a Lookup<T>>,
    what: &str,
    secret: &str,
    reason: Reason,
) -> Result<&'a T, Unfit> {
    match lookup {
        Some(Lookup::Found(value)) => Ok(value),
        Some(Lookup::Missing) => Err(reason.because(format!("{what} Secret {secret} is missing"))),
        Some(Lookup::Broken(how)) => Err(reason.because(format!("{what} Secret {secret} {how}"))),
        Some(Lookup::Unknown(why)) => Err(Reason::Unverified.because(format!("{what} is unknown: {why}"))),
        None => Err(Reason::Unverified.because(format!("{what} has not been read"))),
    }
}

fn is_usable(address: &IpAddr) -> bool {
    let needs_a_zone = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    !(needs_a_zone || address.is_unspecified() || address.is_multicast())
}

/// SIP's rule: the host needs network data with an address on every network that a service names.
/// Its address is the one on the first.
pub fn for_sip(
    host: &Host,
    secrets: Option<&HostSecrets>,
    networks: &[String],
) -> Result<Option<IpAddr>, Unfit> {
    if host.network_data.is_none() {
        return Err(Reason::NetworkData.because("has no networkData"));
    }
    let declared = declared_addresses(host, secrets)?;
    let on = |id: &String| match declared.iter().find(|found| found.name == *id && is_usable(&found.address))
    {
        Some(found) => Ok(found.address),
        None => Err(Reason::NoAddress.because(format!("no address on {id}"))),
    };
    Ok(networks.iter().map(on).collect::<Result<Vec<_>, _>>()?.first().copied())
}
