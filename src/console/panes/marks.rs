//! A host's role as a symbol and in words, for the hosts and roles panes.

use crate::console::data::Data;
use crate::console::widgets::listing::Cell;
use crate::model::etcd::MemberState;
use crate::model::finding::Severity;
use crate::model::host::Host;
use crate::model::plan::{Explanation, Standing};
use crate::model::spec::Role;
use crate::model::text::age;
use crate::planner::membership::liveness;
use crate::planner::placement::eligibility;
use crate::render::plan::Tone;

/// The mark that the roles pane draws for a host.
pub fn symbol(data: &Data, host: &Host) -> (Tone, char) {
    use Role::{ControlPlane, Worker};
    if data.cluster().is_none()
        && let Some((_, role)) = data.cluster_api(host)
    {
        return (if host.error.is_some() { Tone::Bad } else { Tone::Plain }, role_symbol(role));
    }
    let explanation = data.preview.explanations.get(&host.id);
    let is_unable = explanation.is_some_and(|explanation| explanation.state == Standing::UnableToSchedule);
    let has_problem = data.problem_of(host).is_some_and(|problem| problem.severity == Severity::Problem);
    match (claimed_role(data, host), host.is_standby()) {
        (Some(_), _) if host.is_live() == Some(false) => (Tone::Bad, '✗'),
        _ if data.member(&host.id).is_some_and(|member| member.is_down()) => (Tone::Bad, '✗'),
        _ if has_problem => (Tone::Bad, '✗'),
        (Some(ControlPlane), false) => (Tone::Good, '◆'),
        (Some(ControlPlane), true) => (Tone::Plain, '◇'),
        (Some(Worker), false) => (Tone::Good, '■'),
        (Some(Worker), true) => (Tone::Plain, '□'),
        (None, _) if host.error.is_some() && data.cluster().is_none() => (Tone::Bad, '✗'),
        (None, _) if host.cluster().is_none() && host.consumer.is_none() && !is_unable => (Tone::Quiet, '·'),
        (None, _) => (Tone::Quiet, '×'),
    }
}

pub fn role_symbol(role: Option<Role>) -> char {
    role.map_or('●', |role| if role == Role::ControlPlane { '◆' } else { '■' })
}

pub fn role(data: &Data, host: &Host) -> Cell {
    if let Some((cluster, role)) = data.cluster_api(host) {
        let rank = role.map_or(", role unknown".to_owned(), |role| format!(" {role}"));
        return (Tone::Plain, format!("{} {cluster}{rank}", role_symbol(role)));
    }
    let (tone, symbol) = symbol(data, host);
    let Some(role) = claimed_role(data, host) else {
        return match data.preview.explanations.get(&host.id) {
            Some(Explanation { state: Standing::Selected, standby: true, .. }) => {
                (Tone::Plain, "· selected as standby".into())
            }
            Some(Explanation { state: Standing::Selected, role, .. }) => {
                (Tone::Plain, format!("· selected as {role}"))
            }
            Some(Explanation { state: Standing::UnableToSchedule, why, .. }) => {
                (Tone::Warning, format!("! {}", why.detail))
            }
            Some(explanation) => (Tone::Quiet, format!("- {}", explanation.why.detail)),
            None => eligibility::free(host).map_or_else(
                |unfit| (Tone::Quiet, format!("- {}", unfit.detail)),
                |()| (Tone::Plain, "· free".into()),
            ),
        };
    };
    let outage = data.cluster().and_then(|cluster| liveness::silent_for(cluster, &host.id.name, data.now));
    if let Some(time) = outage
        && host.is_live() == Some(false)
    {
        return (Tone::Bad, format!("✗ down for {}, {role}", age(time)));
    }
    let rank = match data.member(&host.id).map(|member| member.state()) {
        Some(state @ (MemberState::Unreachable | MemberState::Unhealthy)) => format!(", {state}"),
        _ if host.is_live() == Some(false) => ", off".to_owned(),
        _ if host.is_standby() => ", standby".to_owned(),
        _ => String::new(),
    };
    (tone, format!("{symbol} {role}{rank}"))
}

/// Its role in the shown cluster.
pub fn claimed_role(data: &Data, host: &Host) -> Option<Role> {
    if data.holds(host) { host.role() } else { None }
}
