//! Members of every kind: of the shown cluster's etcd, of one named by its endpoints, of those found from
//! volumes, and of log sets.

use std::rc::Rc;

use super::pane::Pane;
use super::trend::{KEPT, Sample, Trends};
use crate::console::data::watched::Freshness;
use crate::console::data::{Data, Searched};
use crate::console::keymap::Command;
use crate::console::message::{Effect, Job};
use crate::console::view::{Page, Response, facts};
use crate::console::widgets::listing::{Cell, Listing, columns, describe, is_stale};
use crate::console::widgets::table::Table;
use crate::engine::observe::health::NOT_PUBLISHED;
use crate::engine::watch::Fault;
use crate::engine::watch::probes::SEARCH_CLOUD;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::disagreement::VolumeState;
use crate::model::etcd::discovery::FoundMember;
use crate::model::etcd::{EtcdReport, Member, MemberState};
use crate::model::ids::{HostId, LogSetId};
use crate::model::log_set::LogSet;
use crate::model::plan::Subject;
use crate::model::remedy::{Next, complete};
use crate::model::text::{age, list, or_dash, size};
use crate::planner::doctor::verdict::Problem;
use crate::planner::log_set::decided;
use crate::render::etcd::store_state;
use crate::render::findings::mark;
use crate::render::plan::Tone;

const SPARKLINE: usize = 6;
/// No real log set has more members than this.
const MOST_STORES: usize = 64;
const MOST_PROBLEMS: usize = 50;
const BACKUP_ROW: &str = "backup";

#[derive(Default)]
struct Row<'a> {
    host: Option<&'a HostId>,
    key: String,
    cells: Vec<Cell>,
    details: Vec<(&'static str, String)>,
    log_set: Option<&'a LogSetId>,
}

impl Row<'_> {
    /// A line across the pane. Its details have the whole text, which the pane may cut.
    fn line(tone: Tone, text: String) -> Self {
        let details = vec![("", text.clone())];
        Self { key: text.clone(), details, cells: vec![(tone, text)], ..Self::default() }
    }

    fn heading(name: &str, (tone, state): Cell) -> Self {
        Self { key: name.to_owned(), ..Self::line(tone, format!("{name}: {state}")) }
    }

    /// A member that nobody has asked, and so has no lag or size.
    fn unasked(key: String, name: &str, id: String, state: Cell, volume: Cell) -> Self {
        let none = || (Tone::Quiet, "-".to_owned());
        let details = vec![("Member", name.to_owned()), ("State", state.1.clone())];
        let cells =
            vec![(Tone::Plain, name.to_owned()), (Tone::Plain, id), state, none(), none(), none(), volume];
        Self { key, cells, details, ..Self::default() }
    }
}

#[derive(Default)]
pub struct Etcd {
    trends: Trends,
}

impl Pane for Etcd {
    fn listing<'a>(&'a self, data: &'a Data, _: bool) -> Listing<'a> {
        let rows = rows(data, &self.trends);
        if rows.is_empty() {
            let (tone, text) = why_no_members(data);
            return Listing::saying("etcd", tone, text);
        }
        let alone = if has_others(data) { None } else { data.report() };
        let current = alone.filter(|(_, is_current)| *is_current);
        let rows: Rc<[Row]> = rows.into();
        let [for_key, for_hosts, for_details] = [(); 3].map(|()| rows.clone());
        let published = data.published().and_then(|health| health.provenance(data.now));
        let headings =
            [("MEMBER", 0), ("ID", 3), ("STATE", 0), ("LAG", 1), ("LATENCY", 2), ("DB", 4), ("VOLUME", 0)];
        Listing {
            title: current.map_or("etcd".into(), |(report, _)| format!("etcd  {}", report.quorum())),
            stale: alone.is_some_and(|(_, is_current)| !is_current),
            preface: Vec::from_iter(published.map(|source| (Tone::Quiet, source))),
            columns: columns(headings),
            rows: rows.len(),
            key: Box::new(move |index| for_key[index].key.clone()),
            hosts: Box::new(move |index| Vec::from_iter(for_hosts[index].host)),
            cells: Box::new(move |index| rows[index].cells.clone()),
            details: Box::new(move |index| match for_details[index].details.as_slice() {
                [(_, text)] => Page::new("etcd", vec![(Tone::Plain, text.clone())]),
                details => facts("etcd", details.to_vec()),
            }),
            ..Listing::default()
        }
    }

    fn command(&mut self, command: Command, selected: Option<usize>, data: &mut Data) -> Option<Response> {
        if command != Command::FoundLogSet {
            return None;
        }
        let sets = &data.log_sets;
        let only = if sets.items.len() == 1 { sets.items.keys().next() } else { None };
        if let Some(id) = selected.and_then(|row| rows(data, &self.trends).get(row)?.log_set).or(only) {
            return Some(Response::Start(Job::on("logset bootstrap", &id.namespace, &id.name)));
        }
        data.warn(match &sets.freshness {
            Freshness::Failed(why) => why.to_string(),
            Freshness::Loading => "Log sets are still loading.".into(),
            Freshness::Live if sets.items.is_empty() => "There is no log set here.".into(),
            Freshness::Live => "Select a log set in the etcd pane first.".into(),
        })
    }

    fn open(&self, row: usize, data: &Data) -> Option<Response> {
        let id = data.shown_cluster.as_ref()?;
        let is_backup = rows(data, &self.trends).get(row)?.key == BACKUP_ROW
            && data.cluster()?.status.last_backup.is_some();
        (is_backup && data.may_propose())
            .then(|| Response::Start(Job::on("etcd backups", &id.namespace, &id.name)))
    }

    fn refresh(&mut self, _: &mut Table, data: &mut Data, _: bool, _: &mut Vec<Effect>) {
        let outside = data.outside.as_ref().and_then(|outside| outside.report.as_ref());
        for report in data.report().map(|(report, _)| report).into_iter().chain(outside) {
            self.trends.record(report);
        }
    }

    fn selects_one_host(&self) -> bool {
        true
    }
}

fn has_others(data: &Data) -> bool {
    data.outside.is_some() || data.searched.is_some() || !data.log_sets.items.is_empty()
}

fn why_no_members(data: &Data) -> Cell {
    match (&data.etcd, data.cluster()) {
        (Some(Err(Fault::Forbidden(_))), _) => describe(&Fault::Forbidden(NOT_PUBLISHED.into())),
        (Some(Err(why)), _) => (Tone::Bad, format!("✗ Members are unknown: {why}")),
        (_, None) => (Tone::Quiet, "No cluster is shown.".into()),
        _ if data.following.etcd.is_some() => (Tone::Quiet, "Asking the members…".into()),
        _ => (Tone::Quiet, format!("Not founded yet.{}", data.offer(" b plans the bootstrap."))),
    }
}

/// What was asked for by a flag comes first.
fn rows<'a>(data: &'a Data, trends: &Trends) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    if let Some(outside) = &data.outside {
        match &outside.report {
            None => rows.push(Row::heading(&outside.name, (Tone::Quiet, "asking…".to_owned()))),
            Some(report) => {
                let dated = (report, data.is_fresh(report.observed_at));
                rows.push(Row::heading(&outside.name, summary(data, dated)));
                rows.extend(members(trends, dated));
                rows.extend(disagreements(report));
            }
        }
    }
    rows.extend(data.searched.iter().flat_map(|searched| discovered(data, searched)));
    if let Some(cluster) = data.cluster() {
        if has_others(data) {
            let state = data.report().map_or_else(|| why_no_members(data), |report| summary(data, report));
            rows.push(Row::heading(&cluster.id.name, state));
        }
        if let Some(report) = data.report() {
            rows.extend(members(trends, report));
            rows.extend(problems_and_backups(data, cluster));
        }
    }
    rows.extend(data.log_sets.items.values().flat_map(|found| log_set(data, found)));
    rows
}

/// How the console asks for it.
fn keys(next: &Next) -> String {
    match next {
        Next::Apply => "p plans".into(),
        Next::Replace(_) => "r here replaces".into(),
        Next::Recover => "see :recover".into(),
        Next::ClearNoSpace => ":repair ends that".into(),
        Next::Renew => ":renew fixes that".into(),
        Next::Destroy => ":destroy finishes that".into(),
        Next::Startup => ":startup starts it".into(),
        Next::Doctor => "see :doctor".into(),
    }
}

/// No key is advised while a plan is under way.
fn problem<'a>(data: &'a Data, cluster: &Cluster, problem: &Problem) -> Row<'a> {
    let is_busy = data.followed_plan().is_some_and(|plan| data.phase(plan).is_unfinished());
    let keys = match &problem.remedy.next {
        Some(next) if !is_busy && data.may_propose() => keys(next),
        _ => "enter says more".into(),
    };
    let remedy = problem.remedy.text(&cluster.id.name);
    let remedy = complete(&remedy, &Subject::stored(cluster), &data.place.home_namespace);
    let (tone, sign) = mark(problem.severity);
    let host = problem.host.as_ref().map(|name| HostId::new(&cluster.id.namespace, name));
    Row {
        key: problem.summary.clone(),
        // So that the key that it names works on it.
        host: host.and_then(|id| Some(data.hosts.items.get_key_value(&id)?.0)),
        details: vec![("Problem", problem.detail()), ("Remedy", remedy)],
        ..Row::line(tone, format!("{sign} {}: {keys}", problem.summary))
    }
}

/// What is wrong, and the last backup.
fn problems_and_backups<'a>(data: &'a Data, cluster: &Cluster) -> Vec<Row<'a>> {
    let line = |key: &str, tone, text| Row { key: key.to_owned(), ..Row::line(tone, text) };
    let mut rows = Vec::new();
    // Until the first probe of the whole cluster has ended, there is nothing to explain.
    if let (Some(verdict), Some(_)) = (data.verdict(), data.worst_problem()) {
        rows.extend(verdict.problems.iter().take(MOST_PROBLEMS).map(|found| problem(data, cluster, found)));
    }
    let ago = |at| age(data.now.duration_since(at));
    match &cluster.status.last_backup {
        Some(last) => rows.push(Row {
            details: vec![
                ("Last backup", last.name.to_string()),
                ("Size", size(last.bytes)),
                ("In", last.place.clone()),
            ],
            ..line(
                BACKUP_ROW,
                Tone::Quiet,
                format!("last backup {} ago{}", ago(last.taken_at), data.offer(": enter lists all")),
            )
        }),
        None if cluster.status.phase == ClusterPhase::Built => {
            rows.push(line(BACKUP_ROW, Tone::Quiet, format!("no backup yet{}", data.offer(": B takes one"))))
        }
        None => {}
    }
    let withholding = cluster.status.last_backup.as_ref().and_then(|last| last.withholding());
    rows.extend(withholding.map(|text| line("backup withheld", Tone::Warning, format!("! {text}"))));
    if let Some(failure) = cluster.backup_failure() {
        let text = format!("✗ the scheduled backup failed {} ago: {}", ago(failure.at), failure.error);
        rows.push(line("backup failure", Tone::Bad, text));
    }
    rows
}

fn summary(data: &Data, (report, is_current): (&EtcdReport, bool)) -> Cell {
    match report.quorum() {
        _ if !is_current => {
            (Tone::Warning, format!("! STALE, {} old", age(data.now.duration_since(report.observed_at))))
        }
        quorum if quorum.holds() => (Tone::Heading, quorum.to_string()),
        quorum => (Tone::Bad, format!("✗ {quorum}")),
    }
}

fn members<'a>(trends: &Trends, (report, is_current): (&'a EtcdReport, bool)) -> Vec<Row<'a>> {
    let mut rows = Vec::from_iter(report.members.iter().map(|each| member(trends, report, each)));
    if !is_current {
        for (tone, _) in rows.iter_mut().flat_map(|row| &mut row.cells) {
            *tone = Tone::Quiet;
        }
    }
    if !report.listed {
        rows.push(Row::line(Tone::Warning, "? etcd gives no member list: these are as last known".into()));
    }
    rows
}

/// For an etcd that has no verdict.
fn disagreements(report: &EtcdReport) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for member in report.members.iter().filter(|member| !member.alarms.is_empty()) {
        rows.push(Row::line(Tone::Bad, format!("! {} has the alarm {}", member.name, list(&member.alarms))));
    }
    for found in &report.disagreements {
        let details = vec![("Problem", found.detail.clone()), ("Remedy", found.remedy.clone())];
        rows.push(Row { details: details.clone(), ..Row::line(Tone::Bad, format!("! {}", found.detail)) });
        let remedy = Row::line(Tone::Plain, format!("  {}", found.remedy));
        rows.push(Row { key: format!("remedy {}", found.detail), details, ..remedy });
    }
    rows
}

fn member<'a>(trends: &Trends, report: &EtcdReport, member: &'a Member) -> Row<'a> {
    let volume = match member.volume {
        None => (Tone::Quiet, "-".to_owned()),
        Some(state @ (VolumeState::Present | VolumeState::New)) => (Tone::Good, format!("✓ {state}")),
        Some(state @ VolumeState::Unknown) => (Tone::Warning, format!("? {state}")),
        Some(state) => (Tone::Bad, format!("✗ {state}")),
    };
    let (id, lag) = (or_dash(member.id), or_dash(member.lag));
    let trend = |width, pick: fn(&Sample) -> _, now: Option<String>| {
        format!("{} {}", trends.line(member, width, pick), or_dash(now))
    };
    let millis = member.latency_micros.map(|micros| format!("{}ms", micros.div_ceil(1000)));
    let latency = |width| trend(width, |sample| sample.latency, millis.clone());
    let decided = member.decided.map_or("", |decided| if decided { "yes" } else { "no" });
    let database = |width| trend(width, |sample| sample.size, member.db_size.map(size));
    let details = vec![
        ("Member", member.name.clone()),
        ("State", state(member).1),
        ("Trouble", member.trouble()),
        ("Member id", id.clone()),
        ("Cluster id", or_dash(report.cluster_id)),
        ("Endpoint", or_dash(member.endpoint.as_ref())),
        ("In the decision", decided.to_owned()),
        ("Volume", volume.1.clone()),
        ("Version", or_dash(member.version.as_ref())),
        ("Entries behind", lag.clone()),
        ("Read latency", latency(KEPT)),
        ("Database", database(KEPT)),
        ("As of", format!("{:.0}", report.observed_at)),
    ];
    let key = member.host.as_ref().map_or_else(|| format!("{} {id}", member.name), ToString::to_string);
    let [name, id, lag, latency, database] =
        [member.name.clone(), id, lag, latency(SPARKLINE), database(SPARKLINE)]
            .map(|text| (Tone::Plain, text));
    let cells = vec![name, id, state(member), lag, latency, database, volume];
    Row { key, cells, details, host: member.host.as_ref(), log_set: None }
}

fn state(member: &Member) -> Cell {
    let (tone, symbol) = match member.state() {
        MemberState::Leader | MemberState::Follower => (Tone::Good, '✓'),
        MemberState::Learner => (Tone::Warning, '◐'),
        MemberState::Unhealthy | MemberState::Unreachable | MemberState::Unstarted => (Tone::Bad, '✗'),
        MemberState::NotProbed => (Tone::Warning, '?'),
    };
    (tone, format!("{symbol} {}", member.state()))
}

fn discovered<'a>(data: &Data, searched: &Searched) -> Vec<Row<'a>> {
    let old = |at| data.now.duration_since(at);
    let is_outdated = |at| searched.failure.is_some() || old(at).unsigned_abs() > SEARCH_CLOUD * 2;
    let state = match &searched.found {
        None if searched.failure.is_some() => (Tone::Bad, "✗ unknown".to_owned()),
        None => (Tone::Quiet, "searching…".to_owned()),
        Some((_, at)) if !searched.is_saved && is_outdated(*at) => {
            (Tone::Warning, format!("! STALE, {} old", age(old(*at))))
        }
        Some((found, _)) if found.incomplete => (Tone::Warning, "! incomplete".to_owned()),
        Some(_) if searched.is_saved => (Tone::Heading, "as saved".to_owned()),
        Some((_, at)) => (Tone::Heading, format!("{} ago", age(old(*at)))),
    };
    let mut rows = vec![Row::heading(&searched.name, state)];
    rows.extend(searched.failure.iter().map(|why| Row::line(Tone::Bad, format!("✗ {why}"))));
    let Some((found, _)) = &searched.found else { return rows };
    for cluster in &found.etcd_clusters {
        let row = |member: &str, state, volume: Cell| {
            let name = format!("{}/{member}", cluster.name);
            Row::unasked(format!("{name} {}", volume.1), &name, "-".into(), state, volume)
        };
        for FoundMember { name, location } in &cluster.etcd_members {
            let mut row =
                row(name, (Tone::Quiet, "? not probed".into()), (Tone::Plain, location.to_string()));
            row.details.extend([
                ("Volume", location.to_string()),
                ("Its state", location.state.clone().unwrap_or_default()),
                ("Attached to", list(&location.attached_to)),
            ]);
            rows.push(row);
        }
        let missing = |name: &String| row(name, (Tone::Bad, "✗ no volume".into()), (Tone::Quiet, "-".into()));
        rows.extend(cluster.missing.iter().map(missing));
        let unknown =
            |name: &String| row(name, (Tone::Warning, "? unknown".into()), (Tone::Quiet, "-".into()));
        rows.extend(cluster.unknown.iter().map(unknown));
    }
    rows.extend(found.warnings.iter().map(|warning| Row::line(Tone::Warning, format!("! {warning}"))));
    rows
}

fn log_set<'a>(data: &Data, found: &'a LogSet) -> Vec<Row<'a>> {
    let (stale, decision) = (is_stale(data, &data.log_sets.freshness), decided(found));
    let state = match &decision {
        _ if stale => (Tone::Warning, "! STALE".to_owned()),
        None => (Tone::Heading, format!("no stored decision{}", data.offer(". L plans"))),
        Some(Err(blocker)) => (Tone::Bad, format!("✗ {blocker}")),
        Some(Ok(_)) => (Tone::Heading, format!("decided{}", data.offer(". L checks its ConfigMap"))),
    };
    let mut rows = vec![Row::heading(&format!("log set {}", found.id), state)];
    for member in decision.into_iter().flatten().flatten().take(MOST_STORES) {
        let (pod, up) = (member.pod(&found.id.name), found.is_up(member));
        let (tone, symbol) =
            up.map_or((Tone::Quiet, '?'), |up| if up { (Tone::Good, '✓') } else { (Tone::Bad, '✗') });
        let state = (if stale { Tone::Quiet } else { tone }, format!("{symbol} {}", store_state(up)));
        let key = format!("pod {} {pod}", found.id.namespace);
        let mut row =
            Row::unasked(key, &pod, member.replica_id.to_string(), state, (Tone::Quiet, "-".into()));
        row.details.push(("In bootstrap.toml", member.member()));
        rows.push(row);
    }
    rows.into_iter().map(|row| Row { log_set: Some(&found.id), ..row }).collect()
}
