//! Every host, with its role, its health and its figures. The list can be filtered and sorted.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use jiff::SignedDuration;
use tui_input::{Input, InputRequest};

use super::pane::Pane;
use crate::console::data::Data;
use crate::console::data::watched::Freshness;
use crate::console::dialogs::host::HostPage;
use crate::console::keymap::Command;
use crate::console::message::{Call, Effect};
use crate::console::view::Response;
use crate::console::widgets::listing::{
    Cell, Column, Listing, OPTIONAL, columns, describe, is_stale, why_empty,
};
use crate::console::widgets::marks::{self, claim};
use crate::console::widgets::table::Table;
use crate::console::widgets::text;
use crate::drivers::kube::Scope;
use crate::engine::watch::Fault;
use crate::model::health::Health;
use crate::model::host::Host;
use crate::model::host::figures::Figures;
use crate::model::program::brief;
use crate::model::spec::selector::{Requirement, Selector, terms};
use crate::model::text::{age, or_dash};
use crate::render::host::usage;
use crate::render::plan::{Lines, Tone};

/// Secrets are read for this many hosts on either side of the cursor, and again after this long.
const INSPECT_ROWS: usize = 60;
const INSPECT_EVERY: SignedDuration = SignedDuration::from_secs(60);

/// Each with its position among the columns.
pub const SORT_COLUMNS: [(&str, usize); 8] = [
    ("name", 0),
    ("rack", 1),
    ("role", 2),
    ("health", HEALTH),
    ("cpu", 5),
    ("memory", 6),
    ("disk", 7),
    ("address", 8),
];
const HEALTH: usize = 3;

#[derive(Default)]
pub struct Hosts {
    filter: Input,
    is_typing: bool,
    /// An index into `SORT_COLUMNS`.
    sort: usize,
    is_reversed: bool,
    /// The hosts that pass the filter, in order. `None` while that is simply all of them by name.
    rows: Option<Vec<Arc<Host>>>,
    /// What is wrong with the filter, if it cannot be used.
    mistake: Option<String>,
    must_arrange: bool,
    was_edited: bool,
    goes_to_top: bool,
}

impl Pane for Hosts {
    fn listing<'a>(&'a self, data: &'a Data, _: bool) -> Listing<'a> {
        let hosts = self.rows(data);
        let all = data.hosts.items.len();
        let freshness = &data.hosts.freshness;
        let counted = match freshness {
            Freshness::Failed(_) if all == 0 => String::new(),
            Freshness::Loading => format!("{all} so far…"),
            _ => all.to_string(),
        };
        let mut title = match self.filter.value() {
            "" => format!("Hosts {counted}"),
            filter => format!("Hosts {} of {counted}  /{filter}", hosts.len()),
        };
        if !data.choices.marked.is_empty() {
            title += &format!("  {} marked", data.choices.marked.len());
        }
        if let Some(published) = data.published() {
            title +=
                &format!("  health as of {} ago", age(data.now.duration_since(published.etcd.observed_at)));
        }
        if hosts.is_empty() {
            let none = format!(
                "There are no hosts {}.{}",
                data.place.scope.describe(),
                data.offer(" i imports some.")
            );
            let (tone, text) = match (all, &self.mistake) {
                (0, _) => why_empty(data, freshness, none),
                (_, Some(mistake)) => (Tone::Warning, format!("! {mistake}")),
                _ => (Tone::Quiet, "No host matches the filter. Esc clears it.".into()),
            };
            let stale = all > 0 && is_stale(data, freshness);
            return Listing { stale, ..Listing::saying(title, tone, text) };
        }

        let rack = data.fleet.rack_label.as_deref().unwrap_or("rack");
        let heading = rack.rsplit('/').next().unwrap_or(rack).to_uppercase();
        let is_upgrading = data.cluster().is_some_and(|cluster| cluster.status.rolling);
        let mut columns = columns([
            ("NAME", 0),
            (&heading, 6),
            ("ROLE", 1),
            ("HEALTH", 0),
            ("VERSION", if is_upgrading { 0 } else { 5 }),
            (" CPU", 4),
            (" MEM", 3),
            ("DISK", 2),
            ("ADDRESS", OPTIONAL),
            ("HARDWARE", OPTIONAL),
        ]);
        if self.is_sorted() {
            let sorted = &mut columns[SORT_COLUMNS[self.sort].1];
            *sorted = Column(format!("{}{}", sorted.0, if self.is_reversed { '↓' } else { '↑' }), 0);
        }
        Listing {
            title,
            stale: is_stale(data, freshness),
            preface: preface(data),
            columns,
            flexible: Some(HEALTH),
            rows: hosts.len(),
            key: Box::new(|index| hosts[index].id.to_string()),
            hosts: Box::new(|index| vec![&hosts[index].id]),
            cells: Box::new(move |index| cells(data, &hosts[index], rack)),
            ..Listing::default()
        }
    }

    fn command(&mut self, command: Command, _: Option<usize>, _: &mut Data) -> Option<Response> {
        match command {
            Command::Filter => self.is_typing = true,
            Command::Open => self.is_typing = false,
            Command::Sort => self.sort_by((self.sort + 1) % SORT_COLUMNS.len(), self.is_reversed),
            Command::SortBy(column) => self.sort_by(column, false),
            Command::Reverse => self.sort_by(self.sort, !self.is_reversed),
            Command::Problems => {
                self.clear_filter();
                self.sort_by(HEALTH, false);
                self.goes_to_top = true;
            }
            _ => {}
        }
        None
    }

    fn open(&self, row: usize, data: &Data) -> Option<Response> {
        Some(HostPage::open(self.rows(data).get(row)?, data))
    }

    fn refresh(
        &mut self,
        table: &mut Table,
        data: &mut Data,
        hosts_changed: bool,
        effects: &mut Vec<Effect>,
    ) {
        if take(&mut self.must_arrange) || hosts_changed {
            self.arrange(data);
        }
        let cursor = &mut table.cursor;
        if take(&mut self.goes_to_top) {
            cursor.move_by(&self.listing(data, false), isize::MIN);
        }
        // Until the list is whole, its first row may still change.
        if !self.rows(data).is_empty() && (cursor.is_placed() || data.hosts.freshness != Freshness::Loading) {
            let was_edited = take(&mut self.was_edited);
            cursor.anchor(&self.listing(data, false), was_edited);
        }
        let Some(row) = cursor.position(&self.listing(data, false)) else { return };
        effects.extend(self.inspect_around(row, data));

        let in_view = table.in_view().filter_map(|index| self.rows(data).get(index));
        let rows =
            BTreeSet::from_iter(in_view.filter(|host| data.holds(host)).map(|host| host.id.name.clone()));
        if rows != data.following.rows {
            data.following.rows.clone_from(&rows);
            effects.push(Effect::ReadFigures(rows));
        }
    }

    fn selects_one_host(&self) -> bool {
        true
    }

    fn typing(&self) -> Option<(&Input, &'static str)> {
        self.is_typing.then_some((&self.filter, "text, or a selector such as rack in (r1,r2),class!=gpu"))
    }

    fn edit(&mut self, edit: InputRequest) {
        if self.is_typing {
            text::edit(&mut self.filter, edit);
            self.must_arrange = true;
            self.was_edited = true;
        }
    }

    fn clear_filter(&mut self) -> bool {
        let had_one = self.is_typing || !self.filter.value().is_empty();
        self.filter = Input::default();
        self.is_typing = false;
        self.must_arrange |= had_one;
        had_one
    }
}

impl Hosts {
    fn rows<'a>(&'a self, data: &'a Data) -> &'a [Arc<Host>] {
        self.rows.as_ref().unwrap_or(&data.fleet.all)
    }

    fn is_sorted(&self) -> bool {
        self.sort != 0 || self.is_reversed
    }

    fn sort_by(&mut self, column: usize, is_reversed: bool) {
        self.sort = column;
        self.is_reversed = is_reversed;
        self.must_arrange = true;
    }

    fn arrange(&mut self, data: &Data) {
        self.mistake = None;
        if self.filter.value().is_empty() && !self.is_sorted() {
            self.rows = None;
            return;
        }
        let mut rows = matching(data, self.filter.value()).unwrap_or_else(|mistake| {
            self.mistake = Some(mistake);
            Vec::new()
        });
        // They come by name, and the sorts are stable. What has no value is an error, which sorts last.
        let rack = |host: &Host| host.labels.get(data.fleet.rack_label.as_ref()?).cloned();
        let usage = |host: &Host, percent: fn(&Figures) -> Option<u8>| {
            Reverse(data.owner(host).and_then(|owner| owner.figures(host)).and_then(percent))
        };
        let worst = data
            .verdict()
            .and_then(|verdict| verdict.problems.iter().find_map(|problem| problem.host.as_ref()));
        match SORT_COLUMNS[self.sort].0 {
            "rack" => rows.sort_by_cached_key(|host| rack(host).ok_or(())),
            "health" => rows.sort_by_cached_key(|host| {
                let is_worst = data.holds(host) && worst == Some(&host.id.name);
                (!is_worst, marks::level(data, host), !data.holds(host))
            }),
            "cpu" => rows.sort_by_cached_key(|host| usage(host, |figures| figures.cpu_percent)),
            "memory" => rows.sort_by_cached_key(|host| usage(host, |figures| figures.memory.percent())),
            "disk" => {
                rows.sort_by_cached_key(|host| usage(host, |figures| figures.fullest_disk()?.percent()))
            }
            "address" => rows.sort_by_cached_key(|host| data.host_address(host).map_err(drop)),
            "role" => rows.sort_by_cached_key(|host| {
                let claim = claim(data, host).ok_or(());
                claim.map(|(cluster, role)| (cluster.to_owned(), role, host.group(), host.is_standby()))
            }),
            _ => {}
        }
        if self.is_reversed {
            rows.reverse();
        }
        self.rows = Some(rows);
    }

    /// Reads the Secrets of the hosts near the cursor. It waits for the list, so as not to slow that down.
    fn inspect_around(&self, row: usize, data: &mut Data) -> Option<Effect> {
        if !data.is_connected() || data.hosts.freshness != Freshness::Live {
            return None;
        }
        if data.now.duration_since(data.following.inspected_at) > INSPECT_EVERY {
            data.following.inspected.clear();
            data.following.inspected_at = data.now;
        }
        let first = row.saturating_sub(INSPECT_ROWS);
        let near = self.rows(data).iter().skip(first).take(2 * INSPECT_ROWS);
        let unread: Vec<_> =
            near.filter(|host| !data.following.inspected.contains(&host.id)).cloned().collect();
        data.following.inspected.extend(unread.iter().map(|host| host.id.clone()));
        (!unread.is_empty()).then_some(Effect::Call(Call::Inspect(unread)))
    }
}

fn preface(data: &Data) -> Lines {
    match (&data.hosts.freshness, data.current_health()) {
        (Freshness::Failed(fault @ Fault::Forbidden(_)), _) => vec![describe(fault)],
        (_, Some(Health { nodes: None, .. }))
            if data.cluster().is_some_and(|cluster| cluster.status.endpoint.is_none()) =>
        {
            vec![(Tone::Quiet, "Lab hosts have no kubelets, so there are no Nodes or pods.".into())]
        }
        _ => Vec::new(),
    }
}

fn cells(data: &Data, host: &Host, rack: &str) -> Vec<Cell> {
    let name = if data.place.scope == Scope::All { host.id.to_string() } else { host.id.name.clone() };
    let owner = data.owner(host);
    let version = owner.and_then(|owner| {
        // In an upgrade, a host's programs move one by one.
        let each = Some(brief(&owner.cluster.versions_on(host)))
            .filter(|each| owner.cluster.status.rolling && !each.is_empty());
        each.or_else(|| owner.version(host))
    });
    let [cpu, memory, disk] = usage(owner.and_then(|owner| owner.figures(host)));
    vec![
        if data.choices.marked.contains(&host.id) {
            (Tone::Heading, format!("* {name}"))
        } else {
            (Tone::Plain, name)
        },
        (Tone::Plain, or_dash(host.labels.get(rack))),
        marks::role(data, host),
        marks::health(data, host),
        (if version.is_some() { Tone::Plain } else { Tone::Quiet }, or_dash(version)),
        cpu,
        memory,
        disk,
        (Tone::Plain, or_dash(data.host_address(host).ok())),
        (Tone::Quiet, host.hardware.brief()),
    ]
}

fn matching(data: &Data, filter: &str) -> Result<Vec<Arc<Host>>, String> {
    let (words, selector) = parse_filter(filter)?;
    let selector = selector.prepared();
    let passes = |host: &&Arc<Host>| {
        selector.matches(&host.labels) && words.iter().all(|word| mentions(data, host, word))
    };
    Ok(data.fleet.all.iter().filter(passes).cloned().collect())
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

fn mentions(data: &Data, host: &Host, word: &str) -> bool {
    let has = |text: &str| {
        text.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    };
    [host.id.name.as_str(), &host.id.namespace, host.state_word()].into_iter().any(has)
        || (host.error.is_some() && has("error"))
        || data.health_of(host).is_some_and(|health| has(&health.words))
        || host.labels.iter().any(|(key, value)| has(key) || has(value))
        || claim(data, host)
            .is_some_and(|(cluster, role)| has(cluster) || role.is_some_and(|role| has(role.label())))
        || (word.starts_with(|c: char| c.is_ascii_digit())
            && data.host_address(host).is_ok_and(|address| has(&address.to_string())))
}
