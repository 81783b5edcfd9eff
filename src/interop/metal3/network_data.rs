//! OpenStack's `network_data.json`, as Metal3 keeps it in a Secret.

use serde_json::Value;

use crate::model::host::NamedAddress;
use crate::parse::yaml;

/// The fixed addresses by network id. Ids need not be unique, and DHCP networks have no address.
pub fn addresses(bytes: &[u8]) -> Result<Vec<NamedAddress>, String> {
    let document = match serde_json::from_slice::<Value>(bytes) {
        Ok(document) => document,
        // The parser's own words are left out: they could quote the Secret.
        Err(_) => match yaml::documents(bytes) {
            Ok(documents) => documents.into_iter().next().ok_or("is empty")?.value,
            Err(error) => return Err(format!("is not JSON or YAML (line {})", error.line.unwrap_or(1))),
        },
    };
    let networks = document["networks"].as_array().ok_or("has no list of networks")?;
    let mut found = Vec::new();
    for network in networks {
        let name = network["id"].as_str().unwrap_or_default().to_owned();
        let address = match &network["ip_address"] {
            Value::Null => continue,
            Value::String(text) if text.is_empty() => continue,
            other => other.as_str().and_then(|text| text.split('/').next()?.trim().parse().ok()),
        };
        let address = address.ok_or_else(|| format!("has a bad ip_address for network {name:?}"))?;
        found.push(NamedAddress { name, address });
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_bare_and_cidr_addresses_and_skips_dhcp() {
        let json =
            br#"{"networks": [{"id": "a", "ip_address": "192.0.2.5"}, {"id": "dhcp", "type": "ipv4_dhcp"},
            {"id": "a", "ip_address": "2001:db8:0:0::5/64"}]}"#;
        let found: Vec<_> =
            addresses(json).unwrap().iter().map(|a| format!("{} {}", a.name, a.address)).collect();
        assert_eq!(found, ["a 192.0.2.5", "a 2001:db8::5"]);
        assert_eq!(addresses(b"networks:\n- {id: a, ip_address: 192.0.2.5}").unwrap().len(), 1);
    }

    #[test]
    fn damage_is_named_without_quoting_the_secret() {
        assert_eq!(addresses(b"").unwrap_err(), "is empty");
        assert_eq!(addresses(b"{}").unwrap_err(), "has no list of networks");
        assert_eq!(addresses(b"{\"hunter2\": [").unwrap_err(), "is not JSON or YAML (line 1)");
        let bad = br#"{"networks": [{"id": "a", "ip_address": "192.0.2"}]}"#;
        assert_eq!(addresses(bad).unwrap_err(), "has a bad ip_address for network \"a\"");
    }
}
