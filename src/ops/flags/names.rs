//! Checks on the names, digests and times that commands take.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::model::components::set;
use crate::model::ids::{DNS_LABEL_RULE, Digest, HostId, is_dns_label, is_object_name};
use crate::model::plan::maintenance::When;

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
    let is_valid = is_object_name(text) || text.parse::<HostId>().is_ok();
    is_valid.then(|| text.to_owned()).ok_or("give NAME or NAMESPACE/NAME")
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("give a name from `quorate plans`")
}

pub fn digest_prefix(text: &str) -> Result<String, String> {
    let valid =
        (Digest::SHORT..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let rule = || format!("give at least {} of the digest's hexadecimal digits", Digest::SHORT);
    valid.then(|| text.to_lowercase()).ok_or_else(rule)
}

pub fn when() -> impl TypedValueParser<Value = When> {
    PossibleValuesParser::new(["auto", "always", "never"]).map(|word| match word.as_str() {
        "always" => When::Always,
        "never" => When::Never,
        _ => When::Auto,
    })
}

/// `90m`, `8h`, `30d`.
pub fn duration(text: &str, most_days: u64) -> Result<Duration, String> {
    let span = text.parse::<jiff::Span>();
    let time = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let time = time.ok().and_then(|time| Duration::try_from(time).ok());
    time.filter(|time| (1..=most_days * 86_400).contains(&time.as_secs()))
        .ok_or_else(|| format!("give a time from 1s to {most_days}d, such as 8h"))
}
