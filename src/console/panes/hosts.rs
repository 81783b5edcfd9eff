//! Every host, with its role or the reason that it has none.

use std::net::IpAddr;

use super::{Cell, Column, LUXURY, Listing, facts, is_stale, why_empty};
use crate::console::dialog::{Anchor, Appendix, Page};
use crate::console::fleet::{Order, cluster_api};
use crate::console::model::Model;
use crate::console::watched::Freshness;
use crate::drivers::kube::Scope;
use crate::interop::metal3::host::for_display;
use crate::model::etcd::MemberState;
use crate::model::finding::Severity;
use crate::model::host::{Host, Lookup, NamedAddress};
use crate::model::ids::ClusterId;
use crate::model::plan::{Explanation, Standing, Unfit};
use crate::model::program::brief;
use crate::model::spec::Role;
use crate::model::text::{age, list, or_dash};
use crate::planner::doctor::verdict::Problem;
use crate::planner::membership::liveness;
use crate::planner::placement::{address, eligibility};
use crate::render::plan::Tone;

pub fn listing(model: &Model) -> Listing<'_> {
    let (fleet, all, freshness) = (&model.fleet, model.hosts.items.len(), &model.hosts.freshness);
    let hosts = &fleet.rows;
    let counted = match freshness {
        Freshness::Failed(_) if all == 0 => String::new(),
        Freshness::Loading => format!("{all} so far…"),
        _ => all.to_string(),
    };
    let title = match model.filter.value() {
        "" => format!("Hosts {counted}"),
        filter => format!("Hosts {} of {counted}  /{filter}", hosts.len()),
    };
    if hosts.is_empty() {
        let (tone, text) = match (all, &fleet.mistake) {
            (0, _) => why_empty(
                model,
                freshness,
                format!("There are no hosts {}. i imports some.", model.place.scope.describe()),
            ),
            (_, Some(mistake)) => (Tone::Warning, format!("! {mistake}")),
            _ => (Tone::Quiet, "No host matches the filter. Esc clears it.".into()),
        };
        return Listing {
            stale: all > 0 && is_stale(model, freshness),
            ..Listing::saying(title, tone, text)
        };
    }

    let rack = fleet.rack_label.as_deref().unwrap_or("rack");
    let heading = rack.rsplit('/').next().unwrap_or(rack).to_uppercase();
    let columns =
        [("NAME", 0), (&heading, 2), ("STATE", 1), ("ADDRESS", 3), ("HARDWARE", LUXURY), ("ROLE", 0)];
    let mut columns = Vec::from(columns.map(|(title, drop)| Column(title.to_owned(), drop)));
    let is_upgrading = model.cluster().is_some_and(|cluster| cluster.status.rolling);
    columns.extend(is_upgrading.then(|| Column("VERSIONS".to_owned(), 0)));
    if model.order != Order::default() {
        let sorted = &mut columns[[0, 1, 2, 3, 5][model.order.by as usize]];
        *sorted = Column(format!("{}{}", sorted.0, if model.order.reversed { '↓' } else { '↑' }), 0);
    }
    Listing {
        title,
        stale: is_stale(model, freshness),
        columns,
        rows: hosts.len(),
        key: Box::new(|index| hosts[index].id.to_string()),
        hosts: Box::new(|index| vec![&hosts[index].id]),
        cells: Box::new(move |index| {
            let host = &hosts[index];
            let mut cells = vec![
                (
                    Tone::Plain,
                    if model.place.scope == Scope::All { host.id.to_string() } else { host.id.name.clone() },
                ),
                (Tone::Plain, or_dash(host.labels.get(rack))),
                if host.error.is_some() {
                    (Tone::Bad, "✗ error".into())
                } else {
                    (Tone::Plain, host.state_word().replace("externally", "ext."))
                },
                (Tone::Plain, or_dash(host_address(model, host).ok())),
                (Tone::Quiet, host.hardware.brief()),
                role(model, host),
            ];
            cells.extend(is_upgrading.then(|| (Tone::Plain, versions(model, host))));
            cells
        }),
        details: Box::new(|index| details(model, &hosts[index])),
        ..Listing::default()
    }
}

fn versions(model: &Model, host: &Host) -> String {
    model.cluster().map(|cluster| brief(&cluster.versions_on(host))).unwrap_or_default()
}

pub fn host_address(model: &Model, host: &Host) -> Result<IpAddr, Unfit> {
    let owner =
        host.cluster().and_then(|name| model.all_clusters.get(&ClusterId::new(&host.id.namespace, name)));
    let spec = owner.map(AsRef::as_ref).or(model.cluster()).and_then(|cluster| cluster.standing_spec());
    address::resolve(host, model.secrets.get(&host.id), spec.and_then(|spec| spec.host_network.as_deref()))
}

/// The mark that the roles pane draws for a host.
pub fn symbol(model: &Model, host: &Host) -> (Tone, char) {
    use Role::{ControlPlane, Worker};
    if let Some((_, role)) = cluster_api(model, host).filter(|_| model.cluster().is_none()) {
        return (if host.error.is_some() { Tone::Bad } else { Tone::Plain }, role_symbol(role));
    }
    let is_unable = model
        .preview
        .explanations
        .get(&host.id)
        .is_some_and(|explanation| explanation.state == Standing::UnableToSchedule);
    match (host.role().filter(|_| model.holds(host)), host.is_standby()) {
        (Some(_), _) if host.is_live() == Some(false) => (Tone::Bad, '✗'),
        _ if model.member(&host.id).is_some_and(|member| member.is_down()) => (Tone::Bad, '✗'),
        _ if model.problem_of(host).is_some_and(|problem| problem.severity == Severity::Problem) => {
            (Tone::Bad, '✗')
        }
        (Some(ControlPlane), false) => (Tone::Good, '◆'),
        (Some(ControlPlane), true) => (Tone::Plain, '◇'),
        (Some(Worker), false) => (Tone::Good, '■'),
        (Some(Worker), true) => (Tone::Plain, '□'),
        (None, _) if host.error.is_some() && model.cluster().is_none() => (Tone::Bad, '✗'),
        (None, _) if host.cluster().is_none() && host.consumer.is_none() && !is_unable => (Tone::Quiet, '·'),
        (None, _) => (Tone::Quiet, '×'),
    }
}

pub fn role_symbol(role: Option<Role>) -> char {
    role.map_or('●', |role| if role == Role::ControlPlane { '◆' } else { '■' })
}

pub fn role(model: &Model, host: &Host) -> Cell {
    if let Some((cluster, role)) = cluster_api(model, host) {
        let rank = role.map_or(", role unknown".to_owned(), |role| format!(" {role}"));
        return (Tone::Plain, format!("{} {cluster}{rank}", role_symbol(role)));
    }
    let (tone, symbol) = symbol(model, host);
    let Some(role) = host.role().filter(|_| model.holds(host)) else {
        return match model.preview.explanations.get(&host.id) {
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
    let silence = model.cluster().and_then(|cluster| liveness::silent_for(cluster, &host.id.name, model.now));
    if let Some(time) = silence.filter(|_| host.is_live() == Some(false)) {
        return (Tone::Bad, format!("✗ silent for {}, {role}", age(time)));
    }
    let rank = match model.member(&host.id).map(|member| member.state()) {
        Some(state @ (MemberState::Unreachable | MemberState::Unhealthy)) => format!(", {state}"),
        _ if host.is_live() == Some(false) => ", off".to_owned(),
        _ if host.is_standby() => ", standby".to_owned(),
        _ => String::new(),
    };
    (tone, format!("{symbol} {role}{rank}"))
}

fn details(model: &Model, host: &Host) -> Page {
    let explanation = model.preview.explanations.get(&host.id);
    let named =
        |all: &[NamedAddress]| list(all.iter().map(|found| format!("{} {}", found.name, found.address)));
    let declared = match model.secrets.get(&host.id).and_then(|secrets| secrets.network.as_ref()) {
        Some(Lookup::Found(all)) => named(all),
        _ => String::new(),
    };
    let mut page = facts(
        format!("Host {}, as of {}", host.id, model.now.strftime("%H:%M:%S UTC")),
        [
            ("State", host.state_word().to_owned()),
            ("Power", host.is_live().map_or("unknown", |on| if on { "on" } else { "off" }).to_owned()),
            ("Error", host.error.clone().unwrap_or_default()),
            ("Role", role(model, host).1),
            ("Problem", model.problem_of(host).map(Problem::detail).unwrap_or_default()),
            ("Versions", versions(model, host)),
            ("Scheduling", explanation.map(|explanation| explanation.state.to_string()).unwrap_or_default()),
            ("Because", explanation.map(|explanation| explanation.why.detail.clone()).unwrap_or_default()),
            ("Claimed by", host.consumer.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("Hardware", host.hardware.to_string()),
            (
                "Address",
                host_address(model, host).map_or_else(|unfit| unfit.detail, |address| address.to_string()),
            ),
            ("Network data", declared),
            ("NICs", named(&host.nic_addresses)),
            ("SSH", host.ssh.clone().unwrap_or_default()),
            (
                "BMC",
                host.bmc
                    .as_ref()
                    .map(|bmc| format!("{}, with the login in Secret {}", bmc.address, bmc.credentials))
                    .unwrap_or_default(),
            ),
            (
                "Labels",
                host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" "),
            ),
        ],
    );
    page.lines.extend([(Tone::Plain, String::new()), (Tone::Heading, "YAML".to_owned())]);
    match model.saved.as_ref().and_then(|saved| saved.hosts.get(&host.id)) {
        Some(listed) => {
            page.lines.extend(for_display(listed.manifest()).into_iter().map(|line| (Tone::Plain, line)))
        }
        None => page.appendix = Some(Appendix::HostYaml(host.id.clone())),
    }
    Page { anchor: Some(Anchor::Host(host.id.clone(), host.uid.clone())), ..page }
}
