//! A cluster's certificates, as they lie on its hosts and as they are served.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::host::installed::KUBELET_CLIENT;
use super::ids::HostId;
use super::program::Program;
use super::text::age;

const NOTICE: SignedDuration = SignedDuration::from_hours(60 * 24);
/// Quorate cannot replace a CA, so operators need more notice.
const CA_NOTICE: SignedDuration = SignedDuration::from_hours(365 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub subject: String,
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub names: BTreeSet<String>,
}

impl Certificate {
    /// When `1/part` of its life is left.
    pub fn last(&self, part: i32) -> Timestamp {
        let left = self.not_after.duration_since(self.not_before) / part;
        self.not_after.checked_sub(left).unwrap_or(self.not_after)
    }
}

/// One certificate of one host, or one of the cluster's CAs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertStatus {
    /// Both are `None` for a CA.
    pub host: Option<HostId>,
    pub program: Option<Program>,
    pub file: String,
    /// `None` if it is missing, or is no certificate.
    pub on_disk: Option<Certificate>,
    /// `None` for one that is not served.
    pub served: Option<Result<Certificate, String>>,
    /// Whether the file is not as Quorate issued it.
    pub edited: bool,
}

/// The most serious comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Valid,
    Edited,
    NotServed,
    /// The service presents a different certificate from the one on the disk.
    Differs,
    Due,
    Missing,
    Expired,
}

impl CertStatus {
    fn known(&self) -> impl Iterator<Item = &Certificate> {
        self.on_disk.iter().chain(self.served.iter().flatten())
    }

    /// The earlier expiry of the file and of the certificate that is served.
    pub fn expires_at(&self) -> Option<Timestamp> {
        self.known().map(|certificate| certificate.not_after).min()
    }

    pub fn due_at(&self) -> Option<Timestamp> {
        let notice = if self.host.is_some() { NOTICE } else { CA_NOTICE };
        let due = |certificate: &Certificate| match self.file.as_str() {
            // A kubelet has renewed its own by then, unless something keeps it from that.
            KUBELET_CLIENT => certificate.last(10),
            _ => certificate.last(3).max(certificate.not_after.checked_sub(notice).unwrap_or(Timestamp::MIN)),
        };
        self.known().map(due).min()
    }

    pub fn state(&self, now: Timestamp) -> State {
        match (&self.on_disk, &self.served) {
            _ if self.expires_at().is_some_and(|end| end <= now) => State::Expired,
            (None, _) => State::Missing,
            _ if self.due_at().is_some_and(|due| due <= now) => State::Due,
            (Some(on_disk), Some(Ok(served))) if on_disk != served => State::Differs,
            (_, Some(Err(_))) => State::NotServed,
            _ if self.edited => State::Edited,
            _ => State::Valid,
        }
    }

    /// `lab-01's pki/apiserver.crt`.
    pub fn title(&self) -> String {
        match &self.host {
            Some(host) => format!("{}'s {}", host.name, self.short_file()),
            None => format!("the CA {}", self.file),
        }
    }

    pub fn short_file(&self) -> &str {
        self.file.trim_start_matches("etc/kubernetes/").trim_start_matches("var/lib/")
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Valid => "valid",
            Self::Edited => "replaced by hand, so the old one may still be in use",
            Self::NotServed => "not served",
            Self::Differs => "the service presents a different one",
            Self::Due => "due for renewal",
            Self::Missing => "missing or unreadable",
            Self::Expired => "EXPIRED",
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct CertReport {
    pub certs: Vec<CertStatus>,
    /// The hosts that could not be read, and why.
    pub unread: BTreeMap<HostId, String>,
    pub taken_at: Timestamp,
}

impl CertReport {
    pub fn is_healthy(&self) -> bool {
        self.unread.is_empty() && self.certs.iter().all(|seen| seen.state(self.taken_at) == State::Valid)
    }

    /// What is known of a host that was not read stays as it was `before`, since it has not become any better.
    pub fn expiry(&self, before: Option<&Expiry>) -> Option<Expiry> {
        let dated = self.certs.iter().filter_map(|seen| {
            Some(Expiry {
                certificate: seen.title(),
                host: seen.host.clone(),
                expires_at: seen.expires_at()?,
                due_at: seen.due_at()?,
                checked_at: self.taken_at,
                unread_hosts: self.unread.len(),
            })
        });
        let is_unread =
            |before: &&Expiry| before.host.as_ref().is_some_and(|host| self.unread.contains_key(host));
        let kept = before.filter(is_unread).map(|before| Expiry {
            checked_at: self.taken_at,
            unread_hosts: self.unread.len(),
            ..before.clone()
        });
        // One that is due comes before one that ends sooner and will be renewed by its kubelet.
        dated.chain(kept).min_by_key(|expiry| (expiry.due_at.max(self.taken_at), expiry.expires_at))
    }
}

/// The certificate that needs attention first. It is kept in the cluster's status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expiry {
    pub certificate: String,
    /// `None` for a CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostId>,
    pub expires_at: Timestamp,
    pub due_at: Timestamp,
    pub checked_at: Timestamp,
    #[serde(default)]
    pub unread_hosts: usize,
}

impl Expiry {
    pub fn is_due(&self, now: Timestamp) -> bool {
        self.due_at <= now
    }

    pub fn has_passed(&self, now: Timestamp) -> bool {
        self.expires_at <= now
    }

    pub fn wants_renewal(&self, now: Timestamp) -> bool {
        self.is_due(now) && self.host.is_some()
    }
}

/// `expires in 12d`, `expired 3h ago`.
pub fn remaining(end: Timestamp, now: Timestamp) -> String {
    if end <= now {
        format!("expired {} ago", age(now.duration_since(end)))
    } else {
        format!("expires in {}", age(end.duration_since(now)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(number * 86_400).unwrap()
    }

    fn lasting(days: i64) -> Certificate {
        let (subject, serial, names) = (String::new(), days.to_string(), BTreeSet::new());
        Certificate { subject, serial, not_before: day(0), not_after: day(days), names }
    }

    fn seen(file: &str, on_disk: i64, served: Option<i64>) -> CertStatus {
        CertStatus {
            host: Some(HostId::new("fleet", "a")),
            program: Some(Program::Kubelet),
            file: file.into(),
            on_disk: Some(lasting(on_disk)),
            served: served.map(|days| Ok(lasting(days))),
            edited: false,
        }
    }

    #[test]
    fn the_worse_of_the_file_and_what_is_served_counts() {
        for (file, on_disk, served, today, state) in [
            ("a", 365, Some(365), 304, State::Valid),
            ("a", 365, Some(365), 305, State::Due),
            ("a", 30, None, 19, State::Valid),
            ("a", 30, None, 20, State::Due),
            ("a", 730, Some(365), 10, State::Differs),
            ("a", 730, Some(365), 365, State::Expired),
            ("a", 365, Some(730), 365, State::Expired),
            (KUBELET_CLIENT, 365, None, 328, State::Valid),
            (KUBELET_CLIENT, 365, None, 329, State::Due),
        ] {
            let found = seen(file, on_disk, served).state(day(today));
            assert_eq!(found, state, "{on_disk} {served:?} on {today}");
        }
    }

    #[test]
    fn a_host_that_cannot_be_read_keeps_its_warning() {
        let first =
            CertReport { certs: vec![seen("a", 30, None)], ..CertReport::default() }.expiry(None).unwrap();
        let mut later =
            CertReport { certs: vec![seen("b", 365, None)], taken_at: day(25), ..CertReport::default() };
        assert!(!later.expiry(Some(&first)).unwrap().is_due(day(25)));
        later.unread.insert(HostId::new("fleet", "a"), "no answer".into());
        let kept = later.expiry(Some(&first)).unwrap();
        assert_eq!((kept.expires_at, kept.checked_at, kept.unread_hosts), (day(30), day(25), 1));
    }
}
