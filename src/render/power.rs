//! A power plan, and the power of a host, as people read them.

use super::plan::{Lines, Tone};
use super::table::align;
use crate::model::etcd::Quorum;
use crate::model::host::power::{NoReading, Power, PowerAction, PowerWork, Route};
use crate::model::ids::{Digest, HostId};

pub fn heading(PowerWork { request, disruptive, .. }: &PowerWork) -> String {
    let mark = if *disruptive { " (DISRUPTIVE)" } else { "" };
    format!("Plan to {} host {}{mark}", request.action.name().replace('-', " "), request.host.name)
}

pub fn host_lines(PowerWork { request, holder, route, certificate, .. }: &PowerWork) -> Vec<String> {
    let manner = match (request.hard, route) {
        (true, Some(Route::Metal3)) if request.action == PowerAction::Off => {
            "Metal3 asks the OS to shut down first, even with --hard"
        }
        (true, _) => "the power is cut at once",
        (false, _) => "the OS is asked to shut down, and the power is cut if it does not",
    };
    let rows = [
        ("claimed by", Some(holder.clone().unwrap_or_else(|| "nobody".into()))),
        ("through", route.as_ref().map(Route::to_string)),
        ("certificate", certificate.map(|sum| format!("SHA-256 {sum}"))),
        ("stopping", request.action.stops().then(|| manner.to_owned())),
    ];
    align(rows.into_iter().filter_map(|(label, text)| Some([label.to_owned(), text?])))
}

pub fn quorum_line(work: &PowerWork) -> Option<String> {
    Some(match work.voters? {
        1 => "it is the only voter, so the cluster is down while it is off".to_owned(),
        voters => format!(
            "it is one of {voters} voters; {} others must be healthy, which is checked again just before it goes off",
            Quorum::majority(voters)
        ),
    })
}

/// The review of `power trust`. `pinned` is the pin as it is stored.
pub fn trust_lines(host: &HostId, address: &str, shown: Digest, pinned: Option<&str>) -> Lines {
    let mut lines = vec![(Tone::Heading, format!("Plan to pin the certificate of {}'s BMC", host.name))];
    let rows = [("BMC", Some(address.to_owned())), ("shows", Some(format!("SHA-256 {shown}")))];
    let rows = rows.into_iter().chain([("pinned", pinned.map(|pinned| format!("SHA-256 {pinned}")))]);
    let rows = align(rows.filter_map(|(label, text)| Some([format!("  {label}"), text?])));
    lines.extend(rows.into_iter().map(|row| (Tone::Plain, row)));
    lines.push(if pinned == Some(&shown.to_string()) {
        (Tone::Good, "Nothing to do.".to_owned())
    } else {
        let risk = "! Compare it with the fingerprint on the BMC itself. Whoever has this certificate will be sent the BMC's password.";
        (Tone::Warning, risk.to_owned())
    });
    lines
}

pub fn status_line(host: &HostId, route: Option<&Route>, reading: &Result<Power, NoReading>) -> String {
    match (reading, route) {
        (Ok(power), Some(route)) => format!("{} is {power}, says {route}.", host.name),
        (Ok(power), None) => format!("{} is {power}.", host.name),
        (Err(why), _) => format!("The power of {} is unknown: {why}.", host.name),
    }
}
