//! Requests that the command line and the console take in the same words.

use std::time::Duration;

use super::{Engine, Error};
use crate::drivers::pki::{LEAF_LIFE, Person};
use crate::model::ids::ClusterId;
use crate::model::plan::{Intent, Request};
use crate::model::program::{Product, Version};
use crate::model::spec::{Versions, Written};

const SHORT_LIFE: Duration = Duration::from_hours(8);

/// `90m`, `8h`, `30d`.
pub fn duration(text: &str, most_days: u64) -> Result<Duration, String> {
    let time = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let time = time.ok().and_then(|time| Duration::try_from(time).ok());
    time.filter(|time| (1..=most_days * 86_400).contains(&time.as_secs()))
        .ok_or_else(|| format!("give a time from 1s to {most_days}d, such as 8h"))
}

fn identity(text: &str) -> Result<String, &'static str> {
    if text.starts_with("system:") {
        return Err("names that start with system: are Kubernetes' own, and some pass every check");
    }
    let is_plain = (1..=64).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control);
    is_plain
        .then(|| text.to_owned())
        .ok_or("give 1 to 64 bytes, with no control characters or spaces around them")
}

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct PersonRequest {
    /// Issue it to this user, who has only the rights that RBAC gives [default: the admin]
    #[arg(long, value_name = "NAME", value_parser = identity)]
    user: Option<String>,
    /// The user's group
    #[arg(long, requires = "user", value_parser = identity)]
    group: Option<String>,
    /// How long it lasts; it cannot be revoked [default: 8h for a user, 365d for the admin]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| duration(text, 365))]
    ttl: Option<Duration>,
}

impl From<PersonRequest> for Person {
    fn from(PersonRequest { user, group, ttl }: PersonRequest) -> Self {
        match user {
            Some(user) => Self { user, group, life: ttl.unwrap_or(SHORT_LIFE) },
            None => Self { life: ttl.unwrap_or(LEAF_LIFE), ..Self::admin() },
        }
    }
}

#[derive(Clone, Copy, clap::Args)]
pub struct RenewalRequest {
    /// How long the new certificates last [default: 365d]
    #[arg(long, value_name = "TIME", value_parser = certificate_life)]
    pub valid_for: Option<Duration>,
}

fn certificate_life(text: &str) -> Result<Duration, &'static str> {
    duration(text, 3650)
        .ok()
        .filter(|life| life.as_secs() >= 30)
        .ok_or("give a time from 30s to 3650d, such as 90d")
}

#[derive(Clone, Copy, clap::Args)]
#[group(required = true)]
pub struct UpgradeRequest {
    /// The Kubernetes version to go to
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<Version>,
    /// The etcd version to go to
    #[arg(long, value_name = "VERSION")]
    etcd: Option<Version>,
}

impl Engine {
    /// The stored cluster, as a file with these versions in it would give it.
    pub async fn upgrade_request(&self, id: &ClusterId, request: UpgradeRequest) -> Result<Request, Error> {
        let mut spec = self.cluster(id).await?.spec.map_err(|mistakes| {
            Error::BadInput(format!("cluster {id} has a wrong spec: {mistakes}. Mend it with `kubectl edit`"))
        })?;
        for (product, version) in [(Product::Kubernetes, request.kubernetes), (Product::Etcd, request.etcd)] {
            if let Some(version) = version.filter(|version| !product.accepts(*version)) {
                let range = product.known_range();
                return Err(Error::BadInput(format!(
                    "{product} {version} is not supported. Give a version of {range}"
                )));
            }
        }
        let now = spec.versions.unwrap_or_default();
        spec.versions = Some(Versions {
            kubernetes: request.kubernetes.or(now.kubernetes),
            etcd: request.etcd.or(now.etcd),
            ..now
        });
        Ok(Request::written(&id.namespace, &id.name, Written { spec, ..Written::default() }, Intent::Apply))
    }
}
