//! Checks on the names and digests that commands take.

use crate::model::components::set;
use crate::model::ids::{DNS_LABEL_RULE, Digest, HostId, is_dns_label, is_object_name};

pub fn label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text).then(|| text.to_owned()).ok_or(DNS_LABEL_RULE)
}

pub const SIP_PREFIX: &str = "sipcluster/";

pub fn target_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or(DNS_LABEL_RULE)
}

pub fn target(text: &str) -> Result<String, &'static str> {
    target_name(text.strip_prefix(SIP_PREFIX).or(set::named(text)).unwrap_or(text)).map(|_| text.to_owned())
}

pub fn cluster_or_set(text: &str) -> Result<String, &'static str> {
    label(set::named(text).unwrap_or(text)).map(|_| text.to_owned())
}

pub fn host(text: &str) -> Result<String, &'static str> {
    (is_object_name(text) || text.parse::<HostId>().is_ok())
        .then(|| text.to_owned())
        .ok_or("give NAME or NAMESPACE/NAME")
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("give a name from `quorate plans`")
}

pub fn digest_prefix(text: &str) -> Result<String, String> {
    let valid =
        (Digest::SHORT..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    valid
        .then(|| text.to_lowercase())
        .ok_or_else(|| format!("give at least {} of the digest's hexadecimal digits", Digest::SHORT))
}
