//! The sections of a plan for a cluster's hosts.

use std::collections::BTreeMap;

use super::{Sections, Tone};
use crate::interop::metal3::provisioning;
use crate::model::backup::Manifest;
use crate::model::etcd::membership::{LeavingState, Removal, Tally};
use crate::model::ids::{Digest, HostId, MemberId};
use crate::model::plan::restore::{Restore, Source};
use crate::model::plan::step::{HostStep, TeardownStep};
use crate::model::plan::{ClusterWork, Placement, Plan, Release, telling_reasons};
use crate::model::program::{Architecture, Images, PinnedBinaries};
use crate::model::runtime::Runtimes;
use crate::model::spec::marks::MarksChange;
use crate::model::text::{age, list, or_dash, size};
use crate::render::review::quorum_steps;
use crate::render::table::align;
use crate::render::{preparation, rollout};

/// How many passed-over hosts are named in text. JSON has them all.
const MOST_REASONS: usize = 40;

pub fn details(plan: &Plan, cluster: &ClusterWork) -> Sections {
    let mut text = Sections::default();
    let restored = cluster.restore().and_then(Restore::backup);
    text.add("Backup", Tone::Plain, restored.map(backup).unwrap_or_default());
    text.add("etcd", Tone::Plain, members(cluster));
    text.add_spec(&plan.content.inputs);
    text.add_lines("Files", crate::render::spec_files::contents(cluster));
    if let Some(work) = cluster.rollout() {
        text.add_rollout(work, cluster.options.waive_backup);
    }
    let released =
        |release: &Release| [format!("- {}", release.host.name), release.group().rank(), release.why.clone()];
    text.add("Released", Tone::Warning, align(cluster.releases.iter().map(released)));
    text.add("Hosts", Tone::Plain, align(cluster.placements.iter().map(placement)));
    text.add("Labels and taints", Tone::Plain, marks(cluster));
    let endpoint = cluster.build().and_then(|build| build.layout.as_ref()?.endpoint.as_ref());
    text.add("Endpoint", Tone::Plain, endpoint.map(ToString::to_string));
    text.add("Host keys, pinned on approval", Tone::Plain, host_keys(cluster));
    text.add("Operating system", Tone::Plain, preparation::lines(cluster));
    text.add("Quorum after each step", Tone::Plain, quorum(plan, cluster));
    let domains = plan.losses.iter().map(|loss| [loss.domain.clone(), loss.to_string()]);
    text.add("If a domain is lost", Tone::Plain, align(domains));
    let reasons = passed_over(plan).into_iter().map(|line| (Tone::Quiet, line)).collect();
    text.add_counted("Passed over", telling_reasons(&plan.passed_over).count(), reasons);
    if let Some(builds) = cluster.new_binaries() {
        let images = cluster.build().map(|build| &build.images);
        text.add("Binaries", Tone::Plain, binaries(builds, images, cluster.runtimes()));
    }
    text
}

/// The data that the plan destroys. For a plan that has started, this is only what is still to come.
pub fn losses(plan: &Plan, cluster: &ClusterWork) -> Vec<String> {
    let (name, mut losses) = (&cluster.subject.cluster.name, Vec::new());
    if cluster.intent.destroys() {
        losses
            .push(format!("{name} and everything that runs on it end for good. etcd's data is moved aside"));
    }
    losses.extend_from_slice(cluster.forfeits());
    if let Some(restore) = cluster.restore().filter(|restore| restore.in_place) {
        let lost = match &restore.source {
            Source::Backup(backup) if cluster.options.from_cluster.is_some() => format!(
                "ALL of {name}'s data is lost, and replaced with that of {} as of {:.0}",
                backup.cluster, backup.taken_at
            ),
            Source::Backup(backup) => {
                let span = plan.resumption.as_ref().and_then(|earlier| earlier.backup_age);
                let span =
                    span.map(|span| format!(", which by now is {} of writes", age(span))).unwrap_or_default();
                format!("all that was written after {:.0} is lost{span}", backup.taken_at)
            }
            Source::Survivor(host) => format!("any write that had not reached {} is lost", host.name),
        };
        losses.push(format!("{lost}. The data is moved aside"));
    }
    for host in cluster.taken_over() {
        if !plan.has_done(HostStep::ResetForReuse { host: host.clone() }) {
            losses.push(format!("the old cluster is stopped on {}, and its data moved aside", host.name));
        }
    }
    // Every one is named, however many there are.
    for host in cluster.wiped_hosts() {
        let is_erased = plan.has_done(HostStep::Provision { host: host.clone() })
            || plan.has_done(TeardownStep::Deprovision { host: host.clone() });
        if !is_erased {
            let is_cleaned = cluster.built_hosts().any(|(id, work)| id == host && work.cleans_disks);
            losses.extend(is_cleaned.then(|| provisioning::cleaning(host)));
            losses.push(provisioning::loss(host, cluster.teardown().get(host)));
        }
    }
    losses
}

/// One line for each change, however many Nodes it is on.
fn marks(cluster: &ClusterWork) -> Vec<String> {
    let mut nodes = BTreeMap::<String, Vec<&str>>::new();
    for (host, MarksChange { sets, removes }) in &cluster.marks {
        for change in
            sets.each().map(|mark| format!("+ {mark}")).chain(removes.each().map(|mark| format!("- {mark}")))
        {
            nodes.entry(change).or_default().push(&host.name);
        }
    }
    align(nodes.into_iter().map(|(change, names)| [change, list(names)]))
}

fn passed_over(plan: &Plan) -> Vec<String> {
    let mut reasons = telling_reasons(&plan.passed_over);
    let named =
        reasons.by_ref().take(MOST_REASONS).map(|entry| [entry.host.name.clone(), entry.why.detail.clone()]);
    let mut lines = align(named);
    if let more @ 1.. = reasons.count() {
        lines.push(format!("and {more} more; -o json lists them all"));
    }
    lines
}

/// The members as they are before the plan, if any is known to run.
fn tally_now(cluster: &ClusterWork) -> Option<Tally> {
    let build = cluster.build().filter(|build| !build.running.is_empty());
    let running = build.map(|build| Tally { voters: build.members.len(), healthy: build.running.len() });
    cluster.membership().map(|work| work.before).or(running)
}

fn tallies(plan: &Plan) -> Vec<Tally> {
    quorum_steps(&plan.content)
        .iter()
        .map(|after| Tally { voters: after.voters, healthy: after.up })
        .collect()
}

/// The members when they survive the least, from now to the end. `None` if none runs now.
pub fn lowest(plan: &Plan, cluster: &ClusterWork) -> Option<Tally> {
    [tally_now(cluster)?].into_iter().chain(tallies(plan)).min_by_key(|tally| tally.margin())
}

/// From now to the end, and the low point if that lies between. `None` if the plan builds on no member.
pub fn quorum_in_short(plan: &Plan, cluster: &ClusterWork) -> Option<Vec<String>> {
    let now = tally_now(cluster);
    let Some(end) = tallies(plan).pop() else { return Some(vec![format!("stays at {}", standing(now?))]) };
    let start = match now {
        _ if cluster.restore().is_some_and(|restore| restore.in_place) => {
            "every member is stopped".to_owned()
        }
        Some(now) => format!("now {}", standing(now)),
        None if cluster.build()?.founded => "no member runs now".to_owned(),
        None => "no etcd yet".to_owned(),
    };
    let dip = lowest(plan, cluster).filter(|lowest| Some(*lowest) != now && lowest.margin() < end.margin());
    let dip = dip.map(|lowest| format!("at its lowest {}", standing(lowest)));
    Some([format!("{start} → {}", standing(end))].into_iter().chain(dip).collect())
}

fn quorum(plan: &Plan, cluster: &ClusterWork) -> Vec<String> {
    let steps = quorum_steps(&plan.content);
    if steps.is_empty() {
        return Vec::new();
    }
    let mut rows = Vec::from_iter(tally_now(cluster).map(|tally| ["now".to_owned(), standing(tally)]));
    if cluster.restore().is_some_and(|restore| restore.in_place) {
        rows.push(["first".to_owned(), "every member is stopped".to_owned()]);
    }
    for after in steps {
        let tally = Tally { voters: after.voters, healthy: after.up };
        rows.push([format!("after {}", after.action), standing(tally)]);
    }
    align(rows)
}

fn backup(Manifest { name, cluster, taken_at, member, revision, bytes, .. }: &Manifest) -> Vec<String> {
    let size = size(*bytes);
    let origin = format!("of {cluster} at {taken_at:.0}, from {member}: revision {revision}, {size}");
    vec![name.to_string(), origin]
}

/// The changes of members, in their order.
fn members(cluster: &ClusterWork) -> Vec<String> {
    let Some(work) = cluster.membership() else { return Vec::new() };
    let leaves = |Removal { host, id, state, .. }: &Removal| {
        let why = match state {
            LeavingState::Unlisted => "etcd does not list it",
            LeavingState::Learner => "a learner that was never promoted",
            LeavingState::Down => "is down, and leaves first",
            LeavingState::Healthy => "is healthy",
        };
        [format!("- {}", host.name), or_dash(*id), why.to_owned()]
    };
    let stray =
        |id: &MemberId| ["- (learner)".to_owned(), id.to_string(), "Quorate did not add it".to_owned()];
    let joins = |host: &HostId| [format!("+ {}", host.name), "new id".into(), "joins as a learner".into()];
    let first = work.strays.iter().map(stray).chain(work.first.iter().map(leaves));
    let mut lines = align(first.chain(work.joins.iter().map(joins)).chain(work.last.iter().map(leaves)));
    lines.push(rollout::backup_first(work.waives_backup));
    lines
}

fn host_keys(cluster: &ClusterWork) -> Vec<String> {
    align(cluster.built_hosts().filter_map(|(host, work)| {
        let reach = work.reach.as_ref()?;
        let key =
            reach.host_key.as_ref().map_or("a new key, sent with the image".to_owned(), ToString::to_string);
        Some([host.name.clone(), key, reach.login.to_string()])
    }))
}

fn binaries(builds: &PinnedBinaries, images: Option<&Images>, runtimes: Option<&Runtimes>) -> Vec<String> {
    let row = |name: String, architecture: &Architecture, sum: Digest| {
        [name, architecture.to_string(), format!("sha256:{}", sum.short())]
    };
    let pins = builds.iter().flat_map(|(architecture, pins)| {
        pins.iter()
            .map(move |(program, pin)| row(format!("{program} {}", pin.version), architecture, pin.sha256))
    });
    let images = images.into_iter().flatten().flat_map(|(architecture, archives)| {
        archives.iter().map(move |(sum, name)| row(name.clone(), architecture, *sum))
    });
    let runtimes = runtimes.into_iter().flatten().flat_map(|(architecture, pins)| {
        pins.iter()
            .map(move |(part, pin)| row(format!("{} {}", part.name(), pin.version), architecture, pin.sha256))
    });
    align(pins.chain(runtimes).chain(images))
}

fn standing(tally: Tally) -> String {
    let margin =
        tally.margin().map_or("no quorum yet".to_owned(), |margin| format!("quorum, survives {margin}"));
    format!("{}/{} up, {margin}", tally.healthy, tally.voters)
}

fn placement(place: &Placement) -> [String; 5] {
    let (mark, mut change) = match (place.held, place.reassigned) {
        (false, _) => ('+', "claim".to_owned()),
        _ if let Some(former) = &place.moved_from => ('~', format!("moves from {former}")),
        (_, true) => ('~', if place.standby { "was active" } else { "steps in" }.to_owned()),
        _ => ('=', "claimed".to_owned()),
    };
    if !place.unverified.is_empty() {
        change += &format!("; unverified: {}", list(&place.unverified));
    }
    let name = format!("{mark} {}", place.host.name);
    [name, place.rank(), place.domain.clone(), or_dash(place.address), change]
}
