//! The shown cluster's roles, and how they lie across failure domains.

use std::sync::Arc;

use super::pane::Pane;
use crate::console::data::watched::Freshness;
use crate::console::data::{Data, Tally};
use crate::console::view::facts;
use crate::console::widgets::listing::{Cell, Listing, columns, is_stale, why_empty};
use crate::console::widgets::marks;
use crate::drivers::kube::Scope;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::host::{Host, HostSecrets, Lookup};
use crate::model::lifecycle;
use crate::model::plan::{Cover, DomainLoss};
use crate::model::spec::Count;
use crate::model::text::{count, list};
use crate::render::plan::{Lines, Tone};

/// Past this many, a rack's hosts are drawn close together and without names.
const ROOMY: usize = 8;
/// More than this are neither drawn nor listed.
const MOST_DRAWN: usize = 200;

pub struct Roles;

impl Pane for Roles {
    fn listing<'a>(&'a self, data: &'a Data, _: bool) -> Listing<'a> {
        let (racks, groups) = (&data.fleet.racks, &data.fleet.groups);
        // Cluster API's clusters come first only where there is none of Quorate's.
        let first_rack = if data.cluster().is_some() { 0 } else { groups.len() };
        let group = move |index: usize| {
            groups.get(if first_rack == 0 { index.checked_sub(racks.len())? } else { index })
        };
        let members = move |index: usize| {
            group(index).map_or_else(|| &racks[index - first_rack].1, |(.., hosts)| hosts)
        };
        let name = move |index: usize| match group(index) {
            Some((cluster, ..)) if data.place.scope == Scope::All => cluster.to_string(),
            Some((cluster, ..)) => cluster.name.clone(),
            None => racks[index - first_rack].0.clone(),
        };
        let rank = move |index: usize| {
            group(index).map(|(_, role, _)| role.map_or("role unknown".to_owned(), |role| role.to_string()))
        };
        let cluster = data.cluster();
        let is_sip = cluster.is_some_and(|cluster| cluster.sip.is_some());
        let watched = if is_sip { &data.sip_clusters } else { &data.clusters };
        let is_cluster_stale = cluster.is_some() && is_stale(data, &watched.freshness);
        Listing {
            title: cluster.map_or("Roles".into(), |cluster| {
                format!("Roles  {}, {}", cluster.id.name, cluster.status.phase)
            }),
            stale: is_cluster_stale || (!racks.is_empty() && is_stale(data, &data.hosts.freshness)),
            preface: cluster.map_or_else(|| vec![why_no_cluster(data)], |cluster| summary(data, cluster)),
            columns: columns([("", 0), ("", 0)]),
            rows: racks.len() + groups.len(),
            key: Box::new(move |index| format!("{} {:?}", name(index), rank(index))),
            hosts: Box::new(move |index| members(index).iter().map(|host| &host.id).collect()),
            cells: Box::new(move |index| {
                let members = members(index);
                let hosts = match (group(index), rank(index)) {
                    (Some((_, role, _)), Some(rank)) => (
                        Tone::Plain,
                        format!("{} {} {rank}", marks::role_symbol(*role, false), members.len()),
                    ),
                    _ => drawn(data, members),
                };
                vec![(Tone::Heading, name(index)), hosts]
            }),
            details: Box::new(move |index| {
                let (name, members) = (name(index), members(index));
                let has_what_if = group(index).is_none() && !data.has_a_voter_down();
                let loss = data.preview.losses.iter().find(|loss| has_what_if && loss.domain == name);
                let title = rank(index)
                    .map_or(format!("Rack {name}"), |rank| format!("Cluster API cluster {name}, {rank}"));
                let listed = members.iter().take(MOST_DRAWN);
                let each = listed.map(|host| {
                    (
                        host.id.name.as_str(),
                        format!("{}  {}", marks::role(data, host).1, marks::health(data, host).1),
                    )
                });
                let loss = loss.map(|loss| ("If it is lost", loss.to_string()));
                facts(format!("{title}: {}", count(members.len(), "host")), loss.into_iter().chain(each))
            }),
            ..Listing::default()
        }
    }
}

fn why_no_cluster(data: &Data) -> Cell {
    match data.clusters.unreadable.values().next() {
        Some(why) => (Tone::Bad, format!("✗ {why}")),
        None if data.saved.is_some() => (Tone::Quiet, "N tries a cluster on these hosts.".into()),
        None if data.clusters.freshness.is_not_installed() => {
            (Tone::Quiet, "Quorate is not installed here.".into())
        }
        None => why_empty(
            data,
            &data.clusters.freshness,
            format!("No cluster yet.{}", data.offer(" N creates one.")),
        ),
    }
}

fn healthy_share(Tally { claimed, working, unchecked }: Tally, asked: Count) -> Cell {
    let wanted = if let Count::Exactly(number) = asked { number.max(claimed) } else { claimed };
    let text = format!("{working}/{wanted} healthy");
    match unchecked {
        _ if working == wanted => (Tone::Good, text),
        0 => (Tone::Warning, text),
        _ if unchecked == wanted => (Tone::Quiet, format!("{claimed}/{wanted} not checked")),
        _ => (Tone::Warning, format!("{text}, {unchecked} not checked")),
    }
}

fn summary(data: &Data, cluster: &Cluster) -> Lines {
    let mut preface = Vec::new();
    for (role, wanted) in cluster.standing_spec().iter().flat_map(|spec| spec.wanted_groups()) {
        let tally = |standby| data.tallies.get(&(role.clone(), standby)).copied().unwrap_or_default();
        let claimed = |standby| tally(standby).claimed;
        // SIP does not say which of its hosts stand by.
        let standing_by =
            if cluster.sip.is_some() { claimed(false).saturating_sub(wanted.count(false)) } else { 0 };
        for (kind, claimed, asked) in [
            ("", claimed(false) - standing_by, wanted.active),
            (" standby", claimed(true) + standing_by, Count::Exactly(wanted.standby)),
        ] {
            if (claimed, asked) != (0, Count::Exactly(0)) {
                let (tone, share) = match data.verdict() {
                    Some(verdict) if !verdict.is_building => healthy_share(tally(!kind.is_empty()), asked),
                    _ => (Tone::Plain, format!("{claimed}/{asked} claimed")),
                };
                preface.push((tone, format!("{role}{kind} {share}")));
            }
        }
    }
    let is_founded = cluster.status.phase >= ClusterPhase::Founding;
    if data.hosts.freshness == Freshness::Live && !is_founded {
        let blocker = data.preview.blockers.first();
        preface.extend(blocker.map(|blocker| (Tone::Bad, format!("✗ {}", blocker.detail))));
    }
    let from_file = data.choices.file.as_ref().and_then(|file| file.subject.cluster());
    match (&cluster.spec, &cluster.status.applied) {
        _ if cluster.deleting => {
            let next = data.offer(if is_founded {
                "; :destroy finishes that"
            } else {
                "; p plans the release of its hosts"
            });
            preface.push((Tone::Warning, format!("! being deleted{next}")))
        }
        (Err(mistakes), _) => preface.push((Tone::Bad, format!("✗ the spec is invalid: {mistakes}"))),
        (Ok(spec), Some(applied)) if *spec != applied.spec && from_file == Some(&cluster.id) => preface.push(
            (Tone::Warning, format!("! the file differs from what runs{}", data.offer("; p plans it"))),
        ),
        (Ok(spec), Some(applied)) if *spec != applied.spec => {
            preface.push((Tone::Warning, format!("! the spec was edited{}", data.offer("; p plans that"))))
        }
        _ if cluster.status.phase == ClusterPhase::Unbuilt
            && (data.may_propose() || data.saved.is_some()) =>
        {
            preface.push((Tone::Quiet, "s plans which hosts to claim".into()))
        }
        _ => {}
    }

    preface.extend(what_if(data));
    let is_unknown = |read: &HostSecrets| {
        matches!(read.network, Some(Lookup::Unknown(_))) || matches!(read.bmc_login, Some(Lookup::Unknown(_)))
    };
    if data.may_propose() && data.secrets.values().take(MOST_DRAWN).any(is_unknown) {
        preface.push((Tone::Warning, "? hosts' Secrets are not checked".to_owned()));
    }
    let notices = cluster.version_notices(data.now);
    preface.extend(lifecycle::summary(&notices).map(|text| (Tone::Warning, format!("! {text}"))));
    preface
}

/// The what-if in short. A domain's details have its own.
fn what_if(data: &Data) -> Lines {
    let losses = &data.preview.losses;
    let domains = |which: fn(&DomainLoss) -> bool| {
        list(losses.iter().filter(|loss| which(loss)).map(|loss| &loss.domain))
    };
    let (fatal, covered) =
        (domains(|loss| !loss.quorum_survives), domains(|loss| loss.standby == Cover::Covers));
    let survives = (Tone::Good, "any one domain may fail".to_owned());
    if losses.is_empty() {
        Vec::new()
    } else if data.has_a_voter_down() {
        vec![(Tone::Warning, "! a voter is down already".into())]
    } else if !fatal.is_empty() {
        vec![(Tone::Warning, format!("! quorum is lost with {fatal}"))]
    } else if covered.is_empty() {
        let over_limit = losses.iter().any(|loss| loss.standby == Cover::OverLimit);
        let cover = if over_limit { "standby exceeds maxPerDomain" } else { "no standby covers" };
        vec![survives, (Tone::Quiet, cover.into())]
    } else {
        vec![survives, (Tone::Good, format!("a standby covers {covered}"))]
    }
}

/// One mark for each host, with the cluster's own first.
fn drawn(data: &Data, members: &[Arc<Host>]) -> Cell {
    let marked =
        members.iter().take(MOST_DRAWN).map(|host| (host, data.holds(host), marks::symbol(data, host)));
    let mut marked = Vec::from_iter(marked);
    let has_fault = marked.iter().any(|(.., (tone, _))| *tone == Tone::Bad);
    let tone = if has_fault { Tone::Warning } else { Tone::Plain };
    if members.len() > MOST_DRAWN {
        return (tone, count(members.len(), "host"));
    }
    marked.sort_by_cached_key(|(host, is_own, _)| (!is_own, host.group(), host.is_standby()));
    let mut text = String::new();
    for (host, is_own, (_, symbol)) in marked {
        text.push(symbol);
        if members.len() <= ROOMY {
            text += &if is_own { format!(" {}  ", host.id.name) } else { " ".to_owned() };
        }
    }
    (tone, text.trim_end().to_owned())
}
