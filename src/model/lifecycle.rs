//! What is worth a warning about the versions that a cluster runs, or is about to.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::program::{Product, Program, Version};
use super::releases::{self, Minor};
use super::text::list;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Notice {
    pub product: Product,
    pub version: Version,
    pub reason: Concern,
    pub detail: String,
    /// The version to go to next, if there is one that Quorate knows.
    pub next: Option<Version>,
}

/// The most serious comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Concern {
    EndOfLife,
    DenialOfService,
    NewerThanKnown,
}

impl Notice {
    /// The command that goes to the next version, for a cluster named as on a command line.
    pub fn upgrade(&self, cluster: &str) -> Option<String> {
        let flag = self.product.to_string().to_lowercase();
        self.next.map(|next| format!("quorate upgrade {cluster} --{flag} {next}"))
    }
}

/// The most serious kind of them, short enough for a pane or for a line about a whole cluster.
pub fn summary(notices: &[Notice]) -> Option<String> {
    let gravest = notices.iter().map(|notice| notice.reason).min()?;
    let alike = notices.iter().filter(|notice| notice.reason == gravest);
    let names = list(alike.map(|notice| format!("{} {}", notice.product, Minor::of(notice.version))));
    Some(match gravest {
        Concern::EndOfLife => format!("past end of life: {names}"),
        Concern::DenialOfService => format!("needs a security patch: {names}"),
        Concern::NewerThanKnown => format!("newer than Quorate knows: {names}"),
    })
}

/// Dates of releases are taken to be in UTC.
pub fn date(now: Timestamp) -> Date {
    now.to_zoned(TimeZone::UTC).date()
}

pub fn has_ended(product: Product, version: Version, today: Date) -> bool {
    releases::end_of_life(product, version).is_some_and(|last| last < today)
}

pub fn newer_than_known(product: Product, version: Version) -> Option<Notice> {
    let [_, newest] = releases::known_minors(product);
    let detail = format!("{product} {version} is newer than {newest}, the newest that this Quorate knows");
    let reason = Concern::NewerThanKnown;
    (Minor::of(version) > newest).then_some(Notice { product, version, reason, detail, next: None })
}

/// The most serious thing to say about one version.
pub fn notice(product: Product, version: Version, today: Date) -> Option<Notice> {
    let Minor(major, minor) = Minor::of(version);
    let flaw = if product == Product::Etcd { releases::etcd_denial_of_service(version) } else { None };
    let flaw = flaw
        .map(|(advisory, to)| format!("has a denial of service vulnerability ({advisory}), fixed in {to}"));
    let (reason, detail, next) = match releases::end_of_life(product, version) {
        Some(last) if has_ended(product, version, today) => {
            let too = flaw.map(|flaw| format!(", and {flaw}")).unwrap_or_default();
            // Some patches cannot go straight to the next minor.
            let is_short = product == Product::Etcd
                && releases::etcd_upgrades_from(Minor(major, minor)).is_some_and(|first| version < first);
            let next = Minor(major, minor + u32::from(!is_short));
            (Concern::EndOfLife, format!("is past its end of life ({last}){too}"), next)
        }
        _ => match flaw {
            Some(flaw) => (Concern::DenialOfService, flaw, Minor(major, minor)),
            None => return newer_than_known(product, version),
        },
    };
    let (detail, next) = (format!("{product} {version} {detail}"), releases::latest(product, next));
    Some(Notice { product, version, reason, detail, next })
}

/// A product that is half upgraded is judged by its oldest program.
pub fn notices(versions: &BTreeMap<Program, Version>, today: Date) -> Vec<Notice> {
    let of = |product: Product| notice(product, product.span(versions.clone())?.0, today);
    Product::ALL.into_iter().filter_map(of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::planner::rollout::skew::hop;

    #[test]
    fn a_minor_ends_after_its_last_day_and_the_remedy_is_one_upgrade_away() {
        use Concern::*;
        use Product::*;
        for (product, version, today, expected) in [
            (Kubernetes, "1.34.3", "2026-10-27", None),
            (Kubernetes, "1.34.3", "2026-10-28", Some((EndOfLife, Some(35)))),
            (Kubernetes, "1.37.0", "2030-01-01", Some((EndOfLife, None))),
            (Kubernetes, "1.99.0", "2030-01-01", Some((NewerThanKnown, None))),
            (Etcd, "3.4.45", "2026-12-31", Some((EndOfLife, Some(5)))),
            (Etcd, "3.5.32", "2026-12-31", Some((DenialOfService, Some(5)))),
            (Etcd, "3.5.33", "2026-12-31", None),
            (Etcd, "3.5.16", "2027-07-09", Some((EndOfLife, Some(5)))),
            (Etcd, "3.5.33", "2027-07-09", Some((EndOfLife, Some(6)))),
        ] {
            let version = version.parse().unwrap();
            let found = notice(product, version, today.parse().unwrap());
            let next = found.as_ref().and_then(|found| found.next);
            let told = found.map(|found| (found.reason, next.map(|next| next.minor)));
            assert_eq!(told, expected, "{version} on {today}");
            assert!(next.is_none_or(|next| next > version && hop(product, version, version, next).is_ok()));
        }
    }
}
