//! BMC addresses, as Metal3 writes them.

use std::net::Ipv6Addr;

const IPMI_PORT: u16 = 623;
const IPMI: [&str; 2] = ["ipmi", "libvirt"];
const PRIVILEGES: [&str; 4] = ["CALLBACK", "USER", "OPERATOR", "ADMINISTRATOR"];
const REDFISH: [&str; 7] = [
    "redfish",
    "redfish-virtualmedia",
    "redfish-uefihttp",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];

/// The host is an address or a DNS name, so it cannot be taken for an option. `system` is `None` if the address
/// does not say which of the BMC's systems is meant.
#[derive(Debug, PartialEq, Eq)]
pub enum BmcAddress {
    Ipmi { host: String, port: u16, privilege: &'static str },
    Redfish { origin: String, system: Option<String> },
}

pub fn parse(address: &str) -> Result<BmcAddress, String> {
    let (scheme, rest) = address.split_once("://").unwrap_or((IPMI[0], address));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = host_and_port(authority).ok_or("it has no valid host and port")?;
    if IPMI.contains(&scheme) {
        let level = query.split('&').find_map(|pair| pair.strip_prefix("privilegelevel="));
        let privilege =
            PRIVILEGES.into_iter().find(|known| known.eq_ignore_ascii_case(level.unwrap_or(PRIVILEGES[3])));
        let privilege = privilege.ok_or("its privilegelevel is not one of IPMI's")?;
        return Ok(BmcAddress::Ipmi { host: host.to_owned(), port: port.unwrap_or(IPMI_PORT), privilege });
    }
    let (driver, transport) = scheme.split_once('+').unwrap_or((scheme, "https"));
    if !REDFISH.contains(&driver) || !["http", "https"].contains(&transport) {
        return Err(format!("{scheme} is neither IPMI nor one of Metal3's Redfish schemes"));
    }
    // Some BMCs serve a system only with its trailing slash, so that is kept.
    let system = Some(path)
        .filter(|path| !["", "/redfish/v1", "/redfish/v1/Systems"].contains(&path.trim_end_matches('/')));
    let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let origin = format!("{transport}://{host}{port}");
    Ok(BmcAddress::Redfish { origin, system: system.map(str::to_owned) })
}

/// The host and any port, as they are written, whatever the scheme.
pub fn authority(address: &str) -> &str {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    rest.split(['/', '?']).next().unwrap_or(rest)
}

fn host_and_port(authority: &str) -> Option<(&str, Option<u16>)> {
    if authority.parse::<Ipv6Addr>().is_ok() {
        return Some((authority, None));
    }
    let is_name = |host: &str| {
        host.starts_with(|c: char| c.is_ascii_alphanumeric())
            && host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-_".contains(&b))
    };
    let (host, rest) = match authority.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None => Some(authority.split_at(authority.find(':').unwrap_or(authority.len())))
            .filter(|it| is_name(it.0))?,
    };
    if rest.is_empty() {
        return Some((host, None));
    }
    Some((host, Some(rest.strip_prefix(':')?.parse().ok().filter(|port| *port > 0)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_that_metal3_takes() {
        let ipmi = |host: &str, port, privilege| BmcAddress::Ipmi { host: host.into(), port, privilege };
        let redfish = |origin: &str, system: Option<&str>| BmcAddress::Redfish {
            origin: origin.into(),
            system: system.map(Into::into),
        };
        for (address, expected) in [
            ("192.0.2.7", ipmi("192.0.2.7", 623, "ADMINISTRATOR")),
            ("bmc.example:6230", ipmi("bmc.example", 6230, "ADMINISTRATOR")),
            ("2001:db8::7", ipmi("2001:db8::7", 623, "ADMINISTRATOR")),
            ("ipmi://[2001:db8::7]:624?privilegelevel=operator", ipmi("2001:db8::7", 624, "OPERATOR")),
            ("libvirt://192.0.2.7:6233/", ipmi("192.0.2.7", 6233, "ADMINISTRATOR")),
            ("redfish://ilo/redfish/v1/Systems/1/", redfish("https://ilo", Some("/redfish/v1/Systems/1/"))),
            ("redfish://192.0.2.7", redfish("https://192.0.2.7", None)),
            ("ilo5-redfish://[2001:db8::7]/redfish/v1/Systems/", redfish("https://[2001:db8::7]", None)),
            (
                "idrac-virtualmedia+http://bmc:8000/redfish/v1/Systems/1",
                redfish("http://bmc:8000", Some("/redfish/v1/Systems/1")),
            ),
        ] {
            assert_eq!(parse(address), Ok(expected), "{address}");
        }
    }

    #[test]
    fn nothing_that_could_be_an_option_or_another_protocol() {
        let hosts = ["", "-I", "ipmi://-o", "ipmi://a b", "ipmi://a;b", "[a]", "redfish:///x", "é"];
        let settings = ["a:0", "a:99999", "a:1:2", "ipmi://a?privilegelevel=-f"];
        let schemes = ["ilo4://a", "redfish+file://a", "https://a", "ipmi+http://a"];
        for address in hosts.into_iter().chain(settings).chain(schemes) {
            assert!(parse(address).is_err(), "{address}");
        }
    }
}
