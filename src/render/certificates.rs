//! A cluster's certificates as people and scripts read them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::plan::{Lines, Tone};
use super::table;
use crate::model::certificates::{CertReport, CertStatus, Certificate, Expiry, State, remaining};
use crate::model::text::{age, count, or_dash};

pub fn json(cert_report: &CertReport) -> Value {
    let one = |seen: &CertStatus| {
        json!({
            "host": seen.host, "program": seen.program, "file": seen.file, "state": seen.state(cert_report.taken_at),
            "expiresAt": seen.expires_at(), "dueAt": seen.due_at(), "onDisk": seen.on_disk,
            "served": seen.served.as_ref().and_then(|served| served.as_ref().ok()),
            "servedError": seen.served.as_ref().and_then(|served| served.as_ref().err()),
        })
    };
    json!({
        "certificates": cert_report.certs.iter().map(one).collect::<Vec<_>>(),
        "unread": cert_report.unread,
        "checkedAt": cert_report.taken_at,
    })
}

pub fn lines(cert_report: &CertReport) -> Lines {
    let now = cert_report.taken_at;
    let end = |Certificate { not_after, .. }: &Certificate| {
        format!("{} ({})", not_after.strftime("%Y-%m-%d"), left(*not_after, now))
    };
    let rows = cert_report.certs.iter().map(|seen| {
        [
            holder(seen),
            seen.short_file().to_owned(),
            or_dash(seen.program),
            or_dash(seen.on_disk.as_ref().map(end)),
            or_dash(seen.served.as_ref().map(|served| served.as_ref().map_or("?".to_owned(), end))),
            state(seen, now),
        ]
    });
    toned(cert_report, table::headed(["HOST", "CERTIFICATE", "SERVICE", "ON DISK", "SERVED", "STATE"], rows))
}

/// Narrow enough for 80 columns.
pub fn brief(cert_report: &CertReport) -> Lines {
    let now = cert_report.taken_at;
    let rows = cert_report.certs.iter().map(|seen| {
        let time = or_dash(seen.expires_at().map(|end| left(end, now)));
        // Two services use one file, and may be serving different versions of it.
        let shares = |other: &&CertStatus| (&other.host, &other.file) == (&seen.host, &seen.file);
        let name = match seen.program {
            Some(program) if cert_report.certs.iter().filter(shares).count() > 1 => {
                format!("{program}'s certificate")
            }
            _ => seen.short_file().to_owned(),
        };
        [holder(seen), name, time, state(seen, now)]
    });
    toned(cert_report, table::headed(["HOST", "CERTIFICATE", "LEFT", "STATE"], rows))
}

fn holder(seen: &CertStatus) -> String {
    seen.host.as_ref().map_or("(CA)", |host| &host.name).to_owned()
}

fn left(end: Timestamp, now: Timestamp) -> String {
    if end > now { age(end.duration_since(now)) } else { "expired".to_owned() }
}

fn state(seen: &CertStatus, now: Timestamp) -> String {
    match (seen.state(now), &seen.served) {
        (State::NotServed, Some(Err(why))) => format!("not served: {why}"),
        (state, _) => state.to_string(),
    }
}

fn toned(cert_report: &CertReport, table: Vec<String>) -> Lines {
    let tones = cert_report.certs.iter().map(|seen| match seen.state(cert_report.taken_at) {
        State::Valid => Tone::Plain,
        State::Expired | State::Missing => Tone::Bad,
        _ => Tone::Warning,
    });
    let unread = cert_report.unread.iter();
    let unread = unread.map(|(host, why)| (Tone::Bad, format!("✗ {} was not read: {why}", host.name)));
    [Tone::Heading].into_iter().chain(tones).zip(table).chain(unread).collect()
}

/// `lab-01's pki/apiserver.crt expires in 12d`.
pub fn first_to_go(expiry: &Expiry, now: Timestamp) -> String {
    let unread = match expiry.unread_hosts {
        0 => String::new(),
        hosts => format!("; {} could not be read", count(hosts, "host")),
    };
    format!("{} {}{unread}", expiry.certificate, remaining(expiry.expires_at, now))
}
