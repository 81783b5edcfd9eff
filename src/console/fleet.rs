//! The hosts as the panes list them: filtered, sorted, by rack and by Cluster API cluster.
//! It is worked out when they change, so that a key press costs only the rows on screen.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::model::Model;
use super::panes::hosts::host_address;
use crate::model::host::{CAPI_CLUSTER_LABEL, Host, MACHINE_KIND};
use crate::model::ids::ClusterId;
use crate::model::spec::Role;
use crate::model::spec::selector::{Requirement, Selector, terms};

/// How many hosts are looked at to guess which label names a rack.
const GUESS_FROM: usize = 200;
const WIDER_DOMAINS: [&str; 2] =
    ["infrastructure.cluster.x-k8s.io/failure-domain", "topology.kubernetes.io/zone"];

#[derive(Default)]
pub struct Fleet {
    pub rows: Vec<Arc<Host>>,
    /// What is wrong with the filter, if it cannot be used.
    pub mistake: Option<String>,
    pub rack_label: Option<String>,
    pub racks: Vec<(String, Vec<Arc<Host>>)>,
    /// By Cluster API cluster and role.
    pub groups: Vec<(ClusterId, Option<Role>, Vec<Arc<Host>>)>,
    /// The shown cluster's hosts.
    pub held: Vec<Arc<Host>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SortBy {
    #[default]
    Name,
    Rack,
    State,
    Address,
    Role,
}

impl SortBy {
    /// In the order of the columns.
    pub const ALL: [(&str, Self); 5] = [
        ("name", Self::Name),
        ("rack", Self::Rack),
        ("state", Self::State),
        ("address", Self::Address),
        ("role", Self::Role),
    ];
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Order {
    pub by: SortBy,
    pub reversed: bool,
}

/// The Cluster API cluster that holds a host, and its role there if its Metal3Machine can be read.
pub fn cluster_api<'a>(model: &'a Model, host: &'a Host) -> Option<(&'a str, Option<Role>)> {
    let consumer = host.consumer.as_ref().filter(|consumer| consumer.kind == MACHINE_KIND)?;
    let machine = model.machines.items.get(&(consumer.namespace.clone(), consumer.name.clone()));
    let cluster = machine
        .and_then(|machine| machine.cluster.as_ref())
        .or_else(|| host.labels.get(CAPI_CLUSTER_LABEL))?;
    Some((cluster, machine.map(|machine| machine.role)))
}

/// Words to find anywhere, and requirements on labels. After `-l`, as in k9s, all of it is a selector.
fn parse_filter(text: &str) -> Result<(Vec<String>, Selector), String> {
    if let Some(selector) = text.trim_start().strip_prefix("-l ") {
        return Ok((Vec::new(), selector.parse()?));
    }
    let (requirements, words): (Vec<String>, _) =
        terms(text).into_iter().partition(|term| term.contains(['=', '!', '(']));
    let match_expressions =
        requirements.iter().map(|term| term.parse::<Requirement>()).collect::<Result<_, _>>()?;
    Ok((words, Selector { match_expressions, ..Selector::default() }))
}

fn mentions(model: &Model, host: &Host, word: &str) -> bool {
    let has = |text: &str| {
        text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    let held_as = cluster_api(model, host).or_else(|| Some((host.cluster()?, host.role())));
    [
        host.id.name.as_str(),
        &host.id.namespace,
        host.state_word(),
        if host.error.is_some() { "error" } else { "" },
    ]
    .into_iter()
    .any(has)
        || host.labels.iter().any(|(key, value)| has(key) || has(value))
        || held_as.is_some_and(|(cluster, role)| has(cluster) || role.is_some_and(|role| has(role.label())))
        || (word.starts_with(|c: char| c.is_ascii_digit())
            && host_address(model, host).is_ok_and(|address| has(&address.to_string())))
}

fn rack_label(model: &Model) -> Option<String> {
    let spread = || model.cluster()?.standing_spec()?.roles.control_plane.spread_by.as_ref();
    let keys = || model.hosts.items.values().take(GUESS_FROM).flat_map(|host| host.labels.keys());
    let named = || keys().find(|key| key.rsplit('/').next() == Some("rack"));
    let wider = || WIDER_DOMAINS.iter().find_map(|wanted| keys().find(|key| key == wanted));
    model.rack_label.as_ref().or_else(spread).or_else(named).or_else(wider).cloned()
}

/// Puts a changed host in place of its old self, and says so, if that cannot move it in any list.
pub fn replace_in_place(model: &mut Model, old: &Host, new: &Arc<Host>) -> bool {
    let fleet = &mut model.fleet;
    let same_label = |key: &str| old.labels.get(key) == new.labels.get(key);
    let stays = model.order == Order::default()
        && model.filter.value().is_empty()
        && (&old.consumer, &old.sip) == (&new.consumer, &new.sip)
        && same_label(CAPI_CLUSTER_LABEL)
        && fleet.rack_label.as_deref().is_some_and(same_label);
    let grouped = fleet
        .racks
        .iter_mut()
        .map(|(_, hosts)| hosts)
        .chain(fleet.groups.iter_mut().map(|(.., hosts)| hosts));
    for hosts in grouped.chain([&mut fleet.rows, &mut fleet.held]).filter(|_| stays) {
        if let Ok(index) = hosts.binary_search_by(|host| host.id.cmp(&new.id)) {
            hosts[index] = new.clone();
        }
    }
    stays
}

impl Fleet {
    pub fn of(model: &Model) -> Self {
        let (rack_label, filter) = (rack_label(model), parse_filter(model.filter.value()));
        let rack = |host: &'_ Host| host.labels.get(rack_label.as_ref()?).cloned();
        let prepared = filter.as_ref().map(|(words, selector)| (words, selector.prepared()));
        let passes = |host: &&Arc<Host>| {
            prepared.as_ref().is_ok_and(|(words, selector)| {
                selector.matches(&host.labels) && words.iter().all(|word| mentions(model, host, word))
            })
        };
        // They come by name, and the sorts are stable. What has no value goes last.
        let mut rows: Vec<Arc<Host>> = model.hosts.items.values().filter(passes).cloned().collect();
        match model.order.by {
            SortBy::Name => {}
            SortBy::Rack => rows.sort_by_cached_key(|host| rack(host).ok_or(())),
            SortBy::State => rows.sort_by(|a, b| {
                (a.error.is_none(), a.state_word()).cmp(&(b.error.is_none(), b.state_word()))
            }),
            SortBy::Address => rows.sort_by_cached_key(|host| host_address(model, host).map_err(drop)),
            SortBy::Role => rows.sort_by_cached_key(|host| {
                let held_as = cluster_api(model, host).or_else(|| Some((host.cluster()?, host.role())));
                held_as.map(|(cluster, role)| (cluster.to_owned(), role, host.is_standby())).ok_or(())
            }),
        }
        if model.order.reversed {
            rows.reverse();
        }

        let (mut racks, mut groups, mut held) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let cluster = model.cluster();
        for host in model.hosts.items.values() {
            if let Some((name, role)) = cluster_api(model, host) {
                groups.entry((&host.id.namespace, name, role)).or_default().push(host.clone());
            }
            if cluster
                .is_none_or(|cluster| cluster.sip.is_some() || cluster.id.namespace == host.id.namespace)
            {
                let rack = rack_label.as_ref().and_then(|label| host.labels.get(label));
                racks.entry(rack.ok_or(())).or_default().push(host.clone());
            }
            held.extend(cluster.is_some_and(|cluster| cluster.holds(host)).then(|| host.clone()));
        }
        Self {
            rows,
            racks: racks
                .into_iter()
                .map(|(name, hosts)| (name.map_or("(no rack)", String::as_str).to_owned(), hosts))
                .collect(),
            groups: groups
                .into_iter()
                .map(|((namespace, name, role), hosts)| (ClusterId::new(namespace, name), role, hosts))
                .collect(),
            mistake: filter.err(),
            rack_label,
            held,
        }
    }
}
