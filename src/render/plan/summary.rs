//! What an approver reads first: what changes, the quorum, what is pinned, how long it takes and what is at risk.

use std::collections::BTreeSet;

use super::{Lines, Row, Tone, Topic, cluster};
use crate::model::components::release::ReleaseAction;
use crate::model::components::work::{ComponentWork, Verb};
use crate::model::etcd::maintenance::EtcdTask;
use crate::model::etcd::membership::Tally;
use crate::model::host::power::PowerWork;
use crate::model::host::spec_files::FileChange;
use crate::model::ids::HostId;
use crate::model::log_set::config_map_name;
use crate::model::plan::restore::Source;
use crate::model::plan::rollout::Rollout;
use crate::model::plan::step::{Action, BackupStep};
use crate::model::plan::{ClusterWork, Inputs, Placement, Plan, Work};
use crate::model::program::{Product, Program, versions};
use crate::model::runtime::RuntimePart;
use crate::model::spec::Role;
use crate::model::spec::marks::{Effect, MarksChange};
use crate::model::text::{count, list};
use crate::render::review::spec_changes;
use crate::render::{backup, maintenance, power, rollout};

const QUORUM_UNTOUCHED: &str = "no etcd member is started, stopped, added or removed";
/// More than these are only counted. The details name them all.
const MOST_NAMED: usize = 3;

/// All rows but that of the risks. A plan with no steps has none.
pub fn rows(plan: &Plan) -> Vec<Row> {
    let Some(estimate) = plan.content.estimate() else { return Vec::new() };
    let rows = [
        (Topic::Changes, changes(plan)),
        (Topic::Quorum, quorum(plan)),
        (Topic::Pins, plan.cluster_work().map(pins).unwrap_or_default()),
        (Topic::Time, vec![estimate.to_string()]),
    ];
    let row = |(topic, lines): (Topic, Vec<String>)| Row {
        topic,
        lines: lines.into_iter().map(|line| (Tone::Plain, line)).collect(),
    };
    rows.into_iter().filter(|(_, lines)| !lines.is_empty()).map(row).collect()
}

/// `a, b`, or `7 hosts`. `None` if there are none.
fn few<T: ToString>(items: impl IntoIterator<Item = T>, noun: &str) -> Option<String> {
    let items = Vec::from_iter(items);
    match items.len() {
        0 => None,
        1..=MOST_NAMED => Some(list(items.iter().map(T::to_string))),
        many => Some(count(many, noun)),
    }
}

pub fn named<'a>(hosts: impl IntoIterator<Item = &'a HostId>) -> Option<String> {
    few(hosts.into_iter().map(|host| &host.name), "host")
}

/// One line of those that apply, each a verb and its object.
fn clauses<const N: usize>(all: [(&str, Option<String>); N]) -> Option<String> {
    let said = Vec::from_iter(all.into_iter().filter_map(|(verb, what)| Some(format!("{verb} {}", what?))));
    (!said.is_empty()).then(|| said.join("; "))
}

fn changes(plan: &Plan) -> Vec<String> {
    let inputs = &plan.content.inputs;
    let mut lines = match &inputs.work {
        Work::Cluster(work) => Vec::from_iter([etcd(work), build(work), claims(work)].into_iter().flatten()),
        Work::CatchUp { .. } => {
            vec!["brings the stored state up to date, and changes nothing on a host".into()]
        }
        Work::LogSet { work, .. } => {
            let members =
                count(work.bootstrap.as_ref().map_or(0, |decision| decision.members.len()), "member");
            vec![format!("creates the ConfigMap {}, with {members}", config_map_name(&work.name))]
        }
        Work::Backup { request, .. } => backup::plan_lines(request),
        Work::Etcd { task, work, .. } => {
            let verb = match task {
                EtcdTask::Defragment => "defragments",
                EtcdTask::ClearNoSpace => "disarms the alarm, after compacting and defragmenting",
                EtcdTask::MoveLeader => "moves leadership away from",
            };
            Vec::from_iter(clauses([(verb, named(&work.members))]))
        }
        Work::Power { work: PowerWork { request, .. }, .. } => {
            let (stops, name) = (request.action.stops(), &request.host.name);
            let stop = if request.hard { "cuts the power of" } else { "shuts down" };
            let own = |applies: bool| applies.then(|| name.clone());
            Vec::from_iter(clauses([(stop, own(stops)), ("powers on", own(request.action.starts()))]))
        }
        Work::Maintenance { work, .. } => maintenance::changes(work),
        Work::Inventory { work, .. } => vec![crate::render::inventory::changes(work)],
        Work::Renewal { .. } | Work::Components(_) => Vec::new(),
    };
    lines.extend(inputs.rollout().into_iter().flat_map(restarts));
    lines.extend(inputs.components().and_then(objects));
    lines.extend(spec(inputs));
    if lines.is_empty() {
        lines.push(list(plan.content.steps.iter().map(|step| &step.action)));
    }
    lines
}

fn etcd(work: &ClusterWork) -> Option<String> {
    if let Some(restore) = work.restore() {
        return Some(match &restore.source {
            Source::Backup(backup) => format!("restores etcd from the backup {}", backup.name),
            Source::Survivor(host) => format!("starts a new etcd from the data on {}", host.name),
        });
    }
    let members = work.membership()?;
    let strays = (!members.strays.is_empty()).then(|| count(members.strays.len(), "unknown learner"));
    let leavers = named(members.removals().map(|removal| &removal.host));
    let said = clauses([("removes", strays), ("removes", leavers), ("adds", named(&members.joins))]);
    said.map(|said| format!("in etcd, {said}"))
}

fn build(work: &ClusterWork) -> Option<String> {
    let built = work.build().and_then(|build| {
        if build.founded {
            return named(build.hosts.keys());
        }
        let having = |noun: &str, which: fn(&Placement) -> bool| {
            let placed = work.placements.iter().filter(|place| !work.left_out.contains(&place.host));
            Some(placed.filter(|place| which(place)).count()).filter(|n| *n > 0).map(|n| count(n, noun))
        };
        let kinds = [
            having("control plane", Placement::is_voter),
            having("worker", |place| place.role == Role::Worker && !place.standby),
            having("standby", |place| place.standby),
        ];
        Some(list(kinds.into_iter().flatten()))
    });
    let reset = named(work.teardown().iter().filter(|(_, teardown)| teardown.resets).map(|(host, _)| host));
    let deleted = work.deletes.then(|| format!("cluster {}", work.subject.cluster.name));
    clauses([("sets up", built), ("resets", reset), ("deletes", deleted)])
}

fn claims(work: &ClusterWork) -> Option<String> {
    let placed = |which: fn(&Placement) -> bool| {
        named(work.placements.iter().filter(|place| which(place)).map(|place| &place.host))
    };
    clauses([
        ("claims", placed(|place| !place.held)),
        ("reassigns", placed(|place| place.reassigned)),
        ("changes the address of", placed(|place| !place.reassigned && place.moved_from.is_some())),
        ("sets the labels and taints of", named(work.marks.keys())),
        ("releases", named(work.releases.iter().map(|release| &release.host))),
    ])
}

fn restarts(work: &Rollout) -> Vec<String> {
    let upgrades = (!work.upgrades.is_empty()).then(|| list(&work.upgrades));
    let is_restarted = |program: &Program| work.hosts.values().any(|host| host.restarts(*program));
    let services = few(Program::SERVICES.into_iter().filter(is_restarted), "service");
    let hosts = named(work.hosts_that(|host| Program::SERVICES.into_iter().any(|it| host.restarts(it))));
    let restarted = services.zip(hosts).map(|(services, hosts)| format!("{services} on {hosts}"));
    let reissued = work.hosts_that(|host| Program::SERVICES.into_iter().any(|it| host.reissues(it)));
    let prepared = work.hosts_that(|host| !host.preparation.preps.is_empty());
    let verifiers = named(work.verifiers());
    let others = BTreeSet::from_iter(
        work.hosts.values().flat_map(|host| &host.files).flat_map(FileChange::other_units),
    );
    let lines = [
        clauses([("upgrades", upgrades)]),
        clauses([("changes files on", named(work.hosts_that(|host| !host.files.is_empty())))]),
        clauses([("restarts", restarted)]),
        clauses([("restarts", few(others, "other unit"))]),
        clauses([("issues new certificates for", named(reissued)), ("changes the OS of", named(prepared))]),
        clauses([("restarts the API server, to verify kubelets, on", verifiers)]),
    ];
    lines.into_iter().flatten().collect()
}

fn objects(work: &ComponentWork) -> Option<String> {
    let changes = || work.parts.iter().flat_map(|part| &part.changes);
    let created = changes().filter(|change| change.verb == Verb::Create).count();
    let deleted = work.parts.iter().map(|part| part.deletes().count()).sum();
    let hooks = work.parts.iter().flat_map(|part| part.hooks()).count();
    let releases = work.parts.iter().flat_map(|part| &part.release);
    let taken = releases.filter(|release| release.action == ReleaseAction::TakeOver).count();
    let some = |n: usize| (n > 0).then(|| count(n, "object"));
    let said = clauses([
        ("takes over", (taken > 0).then(|| count(taken, "Helm release"))),
        ("creates", some(created)),
        ("changes", some(changes().count() - created)),
        ("deletes", some(deleted)),
        ("runs", (hooks > 0).then(|| count(hooks, "hook"))),
    ]);
    let parts =
        work.parts.iter().filter(|part| part.has_work() && (part.skipped.is_none() || part.removes()));
    let parts = few(parts.map(|part| &part.name), "component")?;
    Some(said.map_or_else(|| format!("finishes installing {parts}"), |said| format!("in {parts}, {said}")))
}

fn spec(inputs: &Inputs) -> Option<String> {
    match spec_changes(inputs).as_slice() {
        [] => None,
        [only] if !only.from.is_null() && !only.to.is_null() && only.to_string().len() < 60 => {
            Some(format!("sets {}", only.to_string().trim_start_matches("~ ")))
        }
        all => few(all.iter().map(|change| &change.field), "field")
            .map(|fields| format!("sets {fields} in the spec")),
    }
}

fn quorum(plan: &Plan) -> Vec<String> {
    let said = match &plan.content.inputs.work {
        Work::Cluster(work) if work.intent.destroys() => Some("every etcd member is stopped".to_owned()),
        Work::Cluster(work) if let Some(lines) = cluster::quorum_in_short(plan, work) => return lines,
        Work::Etcd { task, .. } => Some(task.effect().to_owned()),
        Work::Power { work, .. } if work.disruptive && work.voters.is_none() => {
            Some("unknown, as the host is not in a Quorate cluster".to_owned())
        }
        Work::Power { work, .. } if !work.request.action.stops() => {
            Some("no etcd member is stopped".to_owned())
        }
        Work::Power { work, .. } => power::quorum_line(work),
        Work::Maintenance { work, .. } => maintenance::quorum(work),
        Work::Components(_) => Some("the target's own etcd members are not touched".to_owned()),
        _ => plan.content.inputs.rollout().and_then(rollout::quorum),
    };
    vec![said.unwrap_or_else(|| QUORUM_UNTOUCHED.to_owned())]
}

fn pins(work: &ClusterWork) -> Vec<String> {
    let reached = work.built_hosts().filter(|(_, work)| work.reach.is_some()).map(|(host, _)| host);
    let images = work.build().map_or(0, |build| build.images.values().flatten().count());
    let mut binaries = Vec::new();
    if let Some(pinned) = work.new_binaries() {
        let span = |product: Product| Some(format!("{product} {}", product.span(versions(pinned))?.1));
        binaries.extend(Product::ALL.into_iter().filter_map(span));
    }
    let runtimes = work.runtimes().into_iter().flat_map(|runtimes| runtimes.values().flatten());
    let runtimes = runtimes.map(|(part, pin)| match part {
        RuntimePart::Containerd => format!("containerd {}", pin.version),
        other => other.name().to_owned(),
    });
    binaries.extend(BTreeSet::from_iter(runtimes));
    binaries.extend((images > 0).then(|| count(images, "image")));
    let binaries = (!binaries.is_empty()).then(|| list(binaries));
    [clauses([("the SSH host keys of", named(reached))]), clauses([("the binaries of", binaries)])]
        .into_iter()
        .flatten()
        .collect()
}

/// What follows from the plan's own work, and then its `warnings`.
pub fn risks(plan: &Plan, warnings: Vec<String>) -> Row {
    let inputs = &plan.content.inputs;
    let mut risks = plan.cluster_work().map(|work| cluster_risks(plan, work)).unwrap_or_default();
    risks.extend(inputs.maintenance().into_iter().flat_map(maintenance::risks));
    risks.extend(named(&inputs.drained()).map(|hosts| format!("the pods on {hosts} are evicted")));
    let in_turn = match &inputs.work {
        Work::Maintenance { work, .. } => {
            work.patch().filter(|_| !work.members().is_empty()).map(|_| work.voters)
        }
        Work::Etcd { task, work, .. } if *task != EtcdTask::MoveLeader => Some(work.members.len()),
        _ => inputs.rollout().filter(|rollout| !rollout.members().is_empty()).map(|rollout| rollout.voters),
    };
    if in_turn.is_some_and(|voters| Tally { voters, healthy: voters.saturating_sub(1) }.margin() == Some(0)) {
        risks.push("while each member is out, one more failure would cost the quorum".to_owned());
    }
    let deleted =
        inputs.components().into_iter().flat_map(|work| &work.parts).flat_map(|part| part.deletes());
    risks
        .extend(few(deleted.map(|prune| &prune.id), "object").map(|objects| format!("it deletes {objects}")));
    match &inputs.work {
        Work::LogSet { work, .. } if !work.decided => {
            risks.push("the first members cannot be changed later".into())
        }
        Work::Power { work, .. } if work.request.action.stops() && warnings.is_empty() => {
            risks.push(format!("whatever runs on {} stops", work.request.host.name));
        }
        _ => {}
    }
    let loss =
        plan.confirmation().map(|_| (Tone::Bad, "✗ the data that is named under Destroys data".to_owned()));
    let marked = risks.into_iter().chain(warnings).map(|risk| (Tone::Warning, format!("! {risk}")));
    let mut lines = Lines::from_iter(marked);
    if lines.is_empty() {
        lines.push(loss.unwrap_or_else(|| (Tone::Plain, "nothing that Quorate knows of".to_owned())));
    }
    Row { topic: Topic::Risks, lines }
}

fn cluster_risks(plan: &Plan, work: &ClusterWork) -> Vec<String> {
    let mut risks = Vec::new();
    if work.restore().is_some_and(|restore| restore.in_place) {
        risks.push("the cluster's API is down until the new etcd serves".to_owned());
    }
    let backs_up =
        plan.content.steps.iter().any(|step| step.action == Action::Backup(BackupStep::BackUpFirst));
    if backs_up && work.membership().map_or(work.options.waive_backup, |members| members.waives_backup) {
        risks.push("the plan goes on even if its backup fails".to_owned());
    }
    if work.membership().is_some()
        && cluster::lowest(plan, work).is_some_and(|tally| tally.margin() == Some(0))
    {
        risks.push("during the change, one more failure could cost the quorum".to_owned());
    }
    let evicts =
        |change: &MarksChange| change.sets.taints.iter().any(|taint| taint.effect == Effect::NoExecute);
    let tainted = named(work.marks.iter().filter(|(_, change)| evicts(change)).map(|(host, _)| host));
    risks.extend(tainted.map(|hosts| {
        format!("a NoExecute taint evicts the pods on {hosts} that do not tolerate it, all at once and whatever their budgets say")
    }));
    let fenced = work.teardown().iter().filter(|(_, teardown)| teardown.down).map(|(host, _)| host);
    risks.extend(named(fenced).map(|hosts| format!("it fences {hosts}, unless a reset gets through")));

    risks
}
