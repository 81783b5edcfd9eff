//! A power plan, and the power of a host, as people read them.

use super::table::align;
use crate::model::etcd::Quorum;
use crate::model::host::power::{Power, PowerAction, PowerWork, Route};
use crate::model::ids::HostId;

pub fn heading(PowerWork { request, disruptive, .. }: &PowerWork) -> String {
    let mark = if *disruptive { " (DISRUPTIVE)" } else { "" };
    format!("Plan to {} host {}{mark}", request.action.name().replace('-', " "), request.host.name)
}

pub fn host_lines(PowerWork { request, holder, route, .. }: &PowerWork) -> Vec<String> {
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

pub fn status_line(host: &HostId, route: Option<&Route>, reading: &Result<Power, String>) -> String {
    match (reading, route) {
        (Ok(power), Some(route)) => format!("{} is {power}, says {route}.", host.name),
        (Ok(power), None) => format!("{} is {power}.", host.name),
        (Err(why), _) => format!("The power of {} is unknown: {why}.", host.name),
    }
}
