//! Every host, with its role or the reason that it has none. The list can be filtered and sorted.

use std::mem::take;
use std::sync::Arc;

use jiff::SignedDuration;
use tui_input::{Input, InputRequest};

use super::marks::role;
use super::pane::Pane;
use crate::console::data::Data;
use crate::console::data::watched::Freshness;
use crate::console::keymap::Command;
use crate::console::message::{Appendix, Call, Effect};
use crate::console::view::{Anchor, Page, Response, facts};
use crate::console::widgets::listing::{Column, Cursor, Listing, OPTIONAL, is_stale, why_empty};
use crate::console::widgets::text;
use crate::drivers::kube::Scope;
use crate::interop::metal3::host::for_display;
use crate::model::host::{Host, Lookup, NamedAddress};
use crate::model::program::brief;
use crate::model::spec::Role;
use crate::model::spec::selector::{Requirement, Selector, terms};
use crate::model::text::{list, or_dash};
use crate::planner::doctor::verdict::Problem;
use crate::render::plan::Tone;

/// Secrets are read for this many hosts on either side of the cursor, and again after this long.
const INSPECT_ROWS: usize = 60;
const INSPECT_EVERY: SignedDuration = SignedDuration::from_secs(60);

/// Each with its position among the columns.
pub const SORT_COLUMNS: [(&str, usize); 5] =
    [("name", 0), ("rack", 1), ("state", 2), ("address", 3), ("role", 5)];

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
        let title = match self.filter.value() {
            "" => format!("Hosts {counted}"),
            filter => format!("Hosts {} of {counted}  /{filter}", hosts.len()),
        };
        if hosts.is_empty() {
            let none = format!("There are no hosts {}. i imports some.", data.place.scope.describe());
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
        let columns =
            [("NAME", 0), (&heading, 2), ("STATE", 1), ("ADDRESS", 3), ("HARDWARE", OPTIONAL), ("ROLE", 0)];
        let mut columns = Vec::from(columns.map(|(title, drop)| Column(title.to_owned(), drop)));
        let is_upgrading = data.cluster().is_some_and(|cluster| cluster.status.rolling);
        if is_upgrading {
            columns.push(Column("VERSIONS".to_owned(), 0));
        }
        if self.is_sorted() {
            let sorted = &mut columns[SORT_COLUMNS[self.sort].1];
            *sorted = Column(format!("{}{}", sorted.0, if self.is_reversed { '↓' } else { '↑' }), 0);
        }
        Listing {
            title,
            stale: is_stale(data, freshness),
            columns,
            rows: hosts.len(),
            key: Box::new(|index| hosts[index].id.to_string()),
            hosts: Box::new(|index| vec![&hosts[index].id]),
            cells: Box::new(move |index| {
                let host = &hosts[index];
                let name =
                    if data.place.scope == Scope::All { host.id.to_string() } else { host.id.name.clone() };
                let state = match host.error {
                    Some(_) => (Tone::Bad, "✗ error".into()),
                    None => (Tone::Plain, host.state_word().replace("externally", "ext.")),
                };
                let mut cells = vec![
                    (Tone::Plain, name),
                    (Tone::Plain, or_dash(host.labels.get(rack))),
                    state,
                    (Tone::Plain, or_dash(data.host_address(host).ok())),
                    (Tone::Quiet, host.hardware.brief()),
                    role(data, host),
                ];
                if is_upgrading {
                    cells.push((Tone::Plain, versions(data, host)));
                }
                cells
            }),
            details: Box::new(|index| details(data, &hosts[index])),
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
            _ => {}
        }
        None
    }

    fn refresh(&mut self, cursor: &mut Cursor, data: &mut Data, hosts_changed: bool) -> Option<Effect> {
        if take(&mut self.must_arrange) || hosts_changed {
            self.arrange(data);
        }
        // Until the list is whole, its first row may still change.
        if !self.rows(data).is_empty() && (cursor.is_placed() || data.hosts.freshness != Freshness::Loading) {
            let was_edited = take(&mut self.was_edited);
            cursor.anchor(&self.listing(data, false), was_edited);
        }
        let row = cursor.position(&self.listing(data, false))?;
        self.inspect_around(row, data)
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
        match SORT_COLUMNS[self.sort].0 {
            "rack" => rows.sort_by_cached_key(|host| rack(host).ok_or(())),
            "state" => rows.sort_by_cached_key(|host| (host.error.is_none(), host.state_word().to_owned())),
            "address" => rows.sort_by_cached_key(|host| data.host_address(host).map_err(drop)),
            "role" => rows.sort_by_cached_key(|host| {
                let claim = claim(data, host).ok_or(());
                claim.map(|(cluster, role)| (cluster.to_owned(), role, host.is_standby()))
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

/// The cluster that has claimed a host, whether Cluster API's or Quorate's, and the host's role there.
fn claim<'a>(data: &'a Data, host: &'a Host) -> Option<(&'a str, Option<Role>)> {
    data.cluster_api(host).or_else(|| Some((host.cluster()?, host.role())))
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
        || host.labels.iter().any(|(key, value)| has(key) || has(value))
        || claim(data, host)
            .is_some_and(|(cluster, role)| has(cluster) || role.is_some_and(|role| has(role.label())))
        || (word.starts_with(|c: char| c.is_ascii_digit())
            && data.host_address(host).is_ok_and(|address| has(&address.to_string())))
}

fn versions(data: &Data, host: &Host) -> String {
    data.cluster().map(|cluster| brief(&cluster.versions_on(host))).unwrap_or_default()
}

fn details(data: &Data, host: &Host) -> Page {
    let explanation = data.preview.explanations.get(&host.id);
    let named =
        |all: &[NamedAddress]| list(all.iter().map(|found| format!("{} {}", found.name, found.address)));
    let declared = match data.secrets.get(&host.id).and_then(|secrets| secrets.network.as_ref()) {
        Some(Lookup::Found(all)) => named(all),
        _ => String::new(),
    };
    let address = data.host_address(host).map_or_else(|unfit| unfit.detail, |address| address.to_string());
    let bmc =
        host.bmc.as_ref().map(|bmc| format!("{}, with the login in Secret {}", bmc.address, bmc.credentials));
    let labels = Vec::from_iter(host.labels.iter().map(|(key, value)| format!("{key}={value}")));
    let mut page = facts(
        format!("Host {}, as of {}", host.id, data.now.strftime("%H:%M:%S UTC")),
        [
            ("State", host.state_word().to_owned()),
            ("Power", host.is_live().map_or("unknown", |on| if on { "on" } else { "off" }).to_owned()),
            ("Error", host.error.clone().unwrap_or_default()),
            ("Role", role(data, host).1),
            ("Problem", data.problem_of(host).map(Problem::detail).unwrap_or_default()),
            ("Versions", versions(data, host)),
            ("Scheduling", explanation.map(|explanation| explanation.state.to_string()).unwrap_or_default()),
            ("Because", explanation.map(|explanation| explanation.why.detail.clone()).unwrap_or_default()),
            ("Claimed by", host.consumer.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("Hardware", host.hardware.to_string()),
            ("Address", address),
            ("Network data", declared),
            ("NICs", named(&host.nic_addresses)),
            ("SSH", host.ssh.clone().unwrap_or_default()),
            ("BMC", bmc.unwrap_or_default()),
            ("Labels", labels.join(" ")),
        ],
    );
    page.lines.extend([(Tone::Plain, String::new()), (Tone::Heading, "YAML".to_owned())]);
    match data.saved.as_ref().and_then(|saved| saved.hosts.get(&host.id)) {
        Some(listed) => {
            page.lines.extend(for_display(listed.manifest()).into_iter().map(|line| (Tone::Plain, line)))
        }
        None => page.appendix = Some(Appendix::HostYaml(host.id.clone())),
    }
    Page { anchor: Some(Anchor::Host(host.id.clone(), host.uid.clone())), ..page }
}
