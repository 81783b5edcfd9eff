//! Reads what may be shown of an X.509 certificate, from wherever a host keeps one.

use std::net::IpAddr;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use regex::Regex;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::Pem;

use super::redact::pattern;
use crate::model::certificates::Certificate;

static EMBEDDED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"client-certificate-data"?: *(?:[>|]-?\s+)?"?([A-Za-z0-9+/=]+)"#));

pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub fn from_der(der: &[u8]) -> Option<Certificate> {
    let (_, parsed) = x509_parser::parse_x509_certificate(der).ok()?;
    let name = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => Some(address(bytes)?.to_string()),
        _ => None,
    };
    let names = parsed.subject_alternative_name().ok().flatten();
    Some(Certificate {
        subject: parsed.subject().to_string(),
        serial: hex::encode(parsed.raw_serial()),
        not_before: Timestamp::from_second(parsed.validity().not_before.timestamp()).ok()?,
        not_after: Timestamp::from_second(parsed.validity().not_after.timestamp()).ok()?,
        names: names.iter().flat_map(|names| &names.value.general_names).filter_map(name).collect(),
    })
}

/// The first certificate of a PEM file, or the client's of a kubeconfig.
pub fn in_file(text: &str) -> Option<Certificate> {
    let embedded = EMBEDDED.captures(text).and_then(|found| BASE64_STANDARD.decode(&found[1]).ok());
    let pem = embedded.as_deref().unwrap_or(text.as_bytes());
    let mut blocks = Pem::iter_from_buffer(pem).map_while(Result::ok);
    from_der(&blocks.find(|block| block.label == "CERTIFICATE")?.contents)
}

/// A name as [`from_der`] would give it back.
pub fn canonical(name: &str) -> String {
    name.parse::<IpAddr>().map_or_else(|_| name.to_owned(), |address| address.to_string())
}
