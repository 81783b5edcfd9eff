//! A host's role and health, as a symbol and in words.

use super::listing::Cell;
use crate::console::data::Data;
use crate::model::host::Host;
use crate::model::host::health::Level;
use crate::model::plan::{Explanation, Standing};
use crate::model::spec::Role;
use crate::planner::placement::eligibility;
use crate::render;
use crate::render::plan::Tone;

/// The mark that the roles pane draws for a host.
pub fn symbol(data: &Data, host: &Host) -> (Tone, char) {
    let is_claimed = data.holds(host);
    match level(data, host) {
        Level::Problem if is_claimed || data.cluster().is_none() => return (Tone::Bad, '✗'),
        Level::Warning if is_claimed => return (Tone::Warning, '!'),
        _ => {}
    }
    let is_unable = || {
        data.preview.explanations.get(&host.id).is_some_and(|found| found.state == Standing::UnableToSchedule)
    };
    match data.cluster_api(host) {
        _ if is_claimed => (Tone::Plain, role_symbol(host.role(), host.is_standby())),
        Some((_, role)) if data.cluster().is_none() => (Tone::Plain, role_symbol(role, false)),
        _ if host.cluster().is_none() && host.consumer.is_none() && !is_unable() => (Tone::Quiet, '·'),
        _ => (Tone::Quiet, '×'),
    }
}

pub fn role_symbol(role: Option<Role>, is_standby: bool) -> char {
    match (role, is_standby) {
        (Some(Role::ControlPlane), false) => '◆',
        (Some(Role::ControlPlane), true) => '◇',
        (Some(Role::Worker), false) => '■',
        (Some(Role::Worker), true) => '□',
        (None, _) => '●',
    }
}

/// The cluster that has claimed a host, whether Cluster API's or Quorate's, and the host's role there.
pub fn claim<'a>(data: &'a Data, host: &'a Host) -> Option<(&'a str, Option<Role>)> {
    data.cluster_api(host).or_else(|| Some((host.cluster()?, host.role())))
}

/// It names the cluster, unless that is the shown one.
pub fn role(data: &Data, host: &Host) -> Cell {
    if let Some((cluster, role)) = claim(data, host) {
        let symbol = role_symbol(role, host.is_standby());
        let rank = if host.is_standby() {
            "standby".to_owned()
        } else {
            role.map_or("role unknown".into(), |role| role.to_string())
        };
        let pool = host.group().and_then(|group| group.pool);
        let rank = pool.map_or_else(|| rank.clone(), |pool| format!("{rank}, {pool}"));
        return (
            Tone::Plain,
            if data.holds(host) { format!("{symbol} {rank}") } else { format!("{symbol} {cluster} {rank}") },
        );
    }
    match data.preview.explanations.get(&host.id) {
        Some(Explanation { state: Standing::Selected, standby: true, .. }) => {
            (Tone::Plain, "· selected as standby".into())
        }
        Some(Explanation { state: Standing::Selected, group, .. }) => {
            (Tone::Plain, format!("· selected as {}", group.rank()))
        }
        _ if host.consumer.is_some() => (Tone::Quiet, "× claimed".into()),
        _ => (Tone::Quiet, "· free".into()),
    }
}

pub fn level(data: &Data, host: &Host) -> Level {
    match data.health_of(host).map_or(Level::Idle, |health| health.level) {
        Level::Idle if host.error.is_some() => Level::Problem,
        Level::Idle if host.cluster().is_some() && host.is_live() == Some(false) => Level::Problem,
        level => level,
    }
}

/// For a host outside Quorate's clusters, this is Metal3's state and why a plan would not pick it.
pub fn health(data: &Data, host: &Host) -> Cell {
    let own = data.health_of(host);
    if let Some(error) =
        host.error.as_ref().filter(|_| own.as_ref().is_none_or(|health| health.level == Level::Idle))
    {
        return (Tone::Bad, format!("✗ error: {error}"));
    }
    if let Some(health) = own {
        return render::host::health(&health);
    }
    if level(data, host) == Level::Problem {
        return (Tone::Bad, "✗ powered off".into());
    }
    // Every imported host is in that state, dead or alive.
    let state = Some(host.state_word()).filter(|state| *state != "externally provisioned");
    let is_placing = data.verdict().is_none();
    let (tone, sign, why) = match data.preview.explanations.get(&host.id) {
        _ if claim(data, host).is_some() => (Tone::Quiet, '-', None),
        Some(Explanation { state: Standing::Selected, .. }) => (Tone::Quiet, '-', None),
        Some(Explanation { state: Standing::UnableToSchedule, why, .. }) if is_placing => {
            (Tone::Warning, '!', Some(why.detail.to_string()))
        }
        Some(explanation) => (Tone::Quiet, '-', Some(explanation.why.detail.to_string())),
        None => (Tone::Quiet, '-', eligibility::free(host).err().map(|unfit| unfit.detail.to_string())),
    };
    let words = match (state, why) {
        (Some(state), Some(why)) if !why.contains(state) => format!("{state}; {why}"),
        (_, Some(why)) => why,
        (state, None) => state.unwrap_or("not checked").to_owned(),
    };
    (tone, format!("{sign} {words}"))
}
