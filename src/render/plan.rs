//! A plan as people and scripts read it. The console and the CLI show the same lines.

use serde_json::{Value, json};

use super::review::{quorum_steps, spec_changes};
use super::table::align;
use super::{backup, catch_up, components, power, preparation, rollout};
use crate::interop::log_set;
use crate::interop::metal3::provisioning;
use crate::model::backup::Manifest;
use crate::model::components::work::ComponentWork;
use crate::model::etcd::membership::{LeavingState, Removal, Tally};
use crate::model::ids::{Digest, HostId};
use crate::model::log_set::{LogSetWork, config_map_name};
use crate::model::plan::restore::{Restore, Source};
use crate::model::plan::rollout::Rollout;
use crate::model::plan::step::{Action, Step, branches};
use crate::model::plan::{Content, Inputs, Intent, Placement, Plan, Standing, telling_reasons};
use crate::model::program::{Architecture, Builds, Images};
use crate::model::runtime::Runtimes;
use crate::model::text::{age, count, list, or_dash, size};

/// How many passed-over hosts are named in text. JSON has them all.
const MOST_REASONS: usize = 40;

/// What a line means, for whoever can colour it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Quiet,
    Good,
    Warning,
    Bad,
}

pub type Lines = Vec<(Tone, String)>;

pub fn json(plan: &Plan) -> Value {
    let Content { inputs, steps } = &plan.content;
    let step = |step: &Step| {
        let mut value = json!(step);
        (value["branch"], value["title"]) = (step.action.branch().into(), step.action.to_string().into());
        value
    };
    let with_state = |mut value: Value, state: Standing| {
        value["state"] = json!(state);
        value
    };
    let mut document = json!({ "cluster": inputs.subject.cluster,
        "intent": inputs.intent,
        "approvalsNeeded": inputs.approvals_needed,
        "placements": inputs.placements.iter().map(|place| with_state(json!(place), if place.held { Standing::Scheduled } else { Standing::Selected })).collect::<Vec<_>>(),
        "specChanges": spec_changes(inputs),
        "quorum": quorum_steps(&plan.content),
        "releases": inputs.releases,
        "passedOver": plan.passed_over.iter().map(|entry| with_state(json!(entry), entry.why.reason.standing())).collect::<Vec<_>>(),
        "whatIf": plan.losses,
        "blockers": plan.blockers,
        "offers": plan.offers,
        "restore": inputs.restore(),
        "disruptive": inputs.is_disruptive(),
        "membership": inputs.membership(),
        "warnings": warnings(plan),
        "programs": builds(inputs).map_or(json!({}), |builds| json!(builds)),
        "runtimes": inputs.runtimes().map_or(json!({}), |runtimes| json!(runtimes)),
        "roll": inputs.rollout,
        "rollWaits": inputs.rollout_waits,
        "work": inputs.build.as_ref().map_or(json!({}), |build| json!(build.hosts)),
        "leftOut": inputs.left_out,
        "teardown": inputs.teardown,
        "catchUp": inputs.catch_up,
    "confirm": plan.confirmation(), "unmet": plan.unmet,
        "steps": steps.iter().map(step).collect::<Vec<_>>(),
        "digest": plan.content.digest(),
    });
    if let Some(work) = &inputs.log_set {
        document["logSet"] = json!(work);
    }
    if let Some(work) = &inputs.components {
        document["components"] = json!(work.parts);
        document["target"] = json!(work.site);
    }
    if let Some(work) = &inputs.power {
        document["power"] = json!(work);
    }
    document
}

/// What stops the plan or deserves a thought comes first, so that it is on the first screen.
pub fn lines(plan: &Plan, source: &str) -> Lines {
    let inputs = &plan.content.inputs;
    let cluster = &inputs.subject.cluster;
    let new = if inputs.subject.uid.is_none() {
        "new "
    } else if inputs.deletes && !inputs.intent.destroys() {
        "deleted "
    } else {
        ""
    };
    let (kind, name) = match (&inputs.log_set, &inputs.subject.sip) {
        (Some(work), _) => ("log set", work.name.as_str()),
        (_, Some(_)) => ("SIPCluster", inputs.subject_name()),
        _ => match inputs.set() {
            Some(set) if set.spec.karmada.is_some() => ("Karmada", inputs.subject_name()),
            Some(_) => ("components", inputs.subject_name()),
            None => ("cluster", inputs.subject_name()),
        },
    };
    let mut lines = vec![
        (Tone::Heading, format!("Plan to {} {new}{kind} {name}", inputs.intent)),
        (Tone::Quiet, format!("{source}, namespace {}", cluster.namespace)),
    ];
    if let Some(set) = inputs.set() {
        lines[0].1 += &format!(" in {}", set.spec.site());
    }
    match inputs.intent {
        Intent::Replace => {
            lines[0].1 = format!("Plan to replace {} in cluster {name}", list(&inputs.options.replaced))
        }
        Intent::Repair => lines[0].1 = format!("Plan to end the NOSPACE alarm of cluster {name}"),
        Intent::Renew => lines[0].1 = format!("Plan to renew the certificates of cluster {name}"),
        intent if intent.restores() || inputs.rollout.as_ref().is_some_and(Rollout::is_disruptive) => {
            lines[0] = (Tone::Bad, format!("{} (DISRUPTIVE)", lines[0].1))
        }
        _ => {}
    }
    if let Some(work) = &inputs.power {
        lines[0] = (if work.disruptive { Tone::Bad } else { Tone::Heading }, power::heading(work));
    }
    if inputs.backup.is_some() {
        lines[0].1 = format!("Plan to back up cluster {name}");
    }
    let mut section = |title: &str, tone: Tone, body: Vec<String>| lines.extend(toned(title, tone, body));

    let blockers = plan
        .blockers
        .iter()
        .flat_map(|blocker| [format!("✗ {}", blocker.detail), format!("  {}.", blocker.remedy)]);
    section("Blocked", Tone::Bad, blockers.collect());
    let offers =
        plan.offers.iter().zip(1..).flat_map(|(offer, number)| {
            [format!("{number} {}", offer.text), format!("    {}", offer.command)]
        });
    section("What is left", Tone::Warning, offers.collect());
    section(
        "The hosts are ahead of the stored state",
        Tone::Warning,
        inputs.catch_up.iter().flat_map(catch_up::lines).collect(),
    );
    section("Destroys data", Tone::Bad, losses(plan));
    section("Warnings", Tone::Warning, warnings(plan).iter().map(|warning| format!("! {warning}")).collect());
    if let Some(LogSetWork { name, bootstrap: Some(bootstrap), decided }) = &inputs.log_set {
        let mark = if *decided { '=' } else { '+' };
        let members =
            bootstrap.members.iter().map(|member| [format!("{mark} {}", member.pod(name)), member.member()]);
        section(
            if *decided { "Members, as decided before" } else { "Members, decided for good" },
            Tone::Plain,
            align(members),
        );
        let toml = log_set::toml(bootstrap);
        section(
            &format!("ConfigMap {}", config_map_name(name)),
            Tone::Plain,
            toml.trim().lines().map(str::to_owned).collect(),
        );
    }
    section(
        "Backup",
        Tone::Plain,
        inputs.restore().and_then(Restore::backup).map(backup).unwrap_or_default(),
    );
    section("etcd", Tone::Plain, members(inputs));
    section("Backup", Tone::Plain, inputs.backup.iter().flat_map(backup::plan_lines).collect());
    section("Host", Tone::Plain, inputs.power.iter().flat_map(power::host_lines).collect());
    section("Spec", Tone::Plain, spec_changes(inputs).iter().map(ToString::to_string).collect());
    let upgrade =
        inputs.rollout.iter().flat_map(|rollout| rollout::upgrade(rollout, inputs.options.waive_backup));
    section("Roll", Tone::Plain, upgrade.collect());
    lines.extend(titled("Changes on hosts", inputs.rollout.iter().flat_map(rollout::changes).collect()));
    let mut section = |title: &str, tone: Tone, body: Vec<String>| lines.extend(toned(title, tone, body));
    section("Batches of nodes", Tone::Plain, inputs.rollout.iter().flat_map(rollout::batches).collect());
    let released = inputs
        .releases
        .iter()
        .map(|release| [format!("- {}", release.host.name), release.role.to_string(), release.why.clone()]);
    section("Released", Tone::Warning, align(released));
    section("Hosts", Tone::Plain, align(inputs.placements.iter().map(placement)));
    let endpoint = inputs.build.iter().filter_map(|build| build.layout.as_ref()?.endpoint.as_ref());
    section("Endpoint", Tone::Plain, endpoint.map(ToString::to_string).collect());
    section("Host keys, pinned on approval", Tone::Plain, host_keys(inputs));
    section("Operating system", Tone::Plain, preparation::lines(inputs));
    section("Quorum", Tone::Plain, quorum(plan));
    section(
        "If a domain is lost",
        Tone::Plain,
        align(plan.losses.iter().map(|loss| [loss.domain.clone(), loss.to_string()])),
    );

    let mut reasons = telling_reasons(&plan.passed_over);
    let mut passed = align(
        reasons.by_ref().take(MOST_REASONS).map(|entry| [entry.host.name.clone(), entry.why.detail.clone()]),
    );
    passed.extend(
        Some(reasons.count())
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more; -o json lists them all")),
    );
    section("Passed over", Tone::Quiet, passed);

    let images = inputs.build.as_ref().map(|build| &build.images);
    section(
        "Programs",
        Tone::Plain,
        builds(inputs).map(|builds| programs(builds, images, inputs.runtimes())).unwrap_or_default(),
    );
    lines.extend(titled("Components", inputs.components.iter().flat_map(components::lines).collect()));
    lines.extend(titled(
        "Steps",
        steps(&plan.content.steps).into_iter().map(|line| (Tone::Plain, line)).collect(),
    ));

    lines.push((Tone::Plain, String::new()));
    lines.push(match (plan.is_blocked(), plan.has_work()) {
        (true, _) => (Tone::Bad, "This plan cannot run. The reasons are at its top.".to_owned()),
        (_, false) if !plan.unmet.is_empty() => (
            Tone::Warning,
            "Nothing to do now, but the cluster falls short of its spec. See the warnings.".to_owned(),
        ),
        (_, false) => (Tone::Good, "Nothing to do.".to_owned()),
        _ => {
            let (steps, approvals) =
                (count(plan.content.steps.len(), "step"), count(inputs.approvals_needed, "approval"));
            (Tone::Plain, format!("{steps}; needs {approvals}; digest {}", plan.content.digest().short()))
        }
    });
    lines
}

fn warnings(plan: &Plan) -> Vec<String> {
    plan.troubles.iter().map(ToString::to_string).chain(plan.warnings.clone()).collect()
}

fn toned(title: &str, tone: Tone, body: Vec<String>) -> Lines {
    titled(title, body.into_iter().map(|line| (tone, line)).collect())
}

fn titled(title: &str, body: Lines) -> Lines {
    let heading =
        (!body.is_empty()).then(|| [(Tone::Plain, String::new()), (Tone::Heading, title.to_owned())]);
    heading
        .into_iter()
        .flatten()
        .chain(body.into_iter().map(|(tone, line)| (tone, format!("  {line}"))))
        .collect()
}

/// Of a plan that has started, only what is still to come.
fn losses(plan: &Plan) -> Vec<String> {
    let (inputs, Some(name)) = (&plan.content.inputs, plan.confirmation()) else { return Vec::new() };
    let objects = inputs
        .components
        .iter()
        .flat_map(ComponentWork::losses)
        .map(|id| format!("✗ the data of {id} is lost"));
    let cluster = inputs.intent.destroys().then(|| {
        if inputs.set().is_some() {
            return format!("✗ {} is uninstalled, with its keys", inputs.subject_name());
        }
        format!(
            "✗ {} and all that runs on it end for good. etcd's data is moved aside",
            inputs.subject.cluster.name
        )
    });
    // Every one is named, however many there are.
    let is_erased = |host: &HostId| {
        plan.has_done(&Action::Provision { host: host.clone() })
            || plan.has_done(&Action::Deprovision { host: host.clone() })
    };
    let disks = inputs
        .wiped_hosts()
        .filter(|host| !is_erased(host))
        .map(|host| provisioning::loss(host, inputs.teardown.get(host)));
    let restored = inputs.restore().filter(|restore| restore.in_place).map(|restore| match &restore.source {
        Source::Backup(backup) if inputs.options.from_cluster.is_some() => format!(
            "✗ ALL of {name}'s data is lost, and replaced with that of {} as of {:.0}. The data is moved aside",
            backup.cluster, backup.taken_at
        ),
        Source::Backup(backup) => {
            let span = plan.resumption.as_ref().and_then(|earlier| earlier.backup_age);
            let span = span.map(|span| format!(", which by now is {} of writes", age(span))).unwrap_or_default();
            format!("✗ all that was written after {:.0} is lost{span}. The data is moved aside", backup.taken_at)
        }
        Source::Survivor(host) => {
            format!("✗ any write that had not reached {} is lost. The data is moved aside", host.name)
        }
    });
    let taken = inputs
        .taken_over()
        .filter(|host| !plan.has_done(&Action::Clear { host: (*host).clone() }))
        .map(|host| format!("✗ the old cluster is stopped on {}, and its data moved aside", host.name));
    let forfeits = inputs.forfeits().iter().map(|forfeit| format!("✗ {forfeit}"));
    cluster.into_iter().chain(forfeits).chain(restored).chain(taken).chain(disks).chain(objects).collect()
}

fn backup(Manifest { name, cluster, taken_at, member, revision, bytes, .. }: &Manifest) -> Vec<String> {
    vec![
        name.to_string(),
        format!("of {cluster} at {taken_at:.0}, from {member}: revision {revision}, {}", size(*bytes)),
    ]
}

/// The changes of members, in their order.
fn members(inputs: &Inputs) -> Vec<String> {
    let Some(work) = inputs.membership() else { return Vec::new() };
    let leaves = |Removal { host, id, state, .. }: &Removal| {
        let why = match state {
            LeavingState::Unlisted => "etcd does not list it",
            LeavingState::Learner => "a learner that was never promoted",
            LeavingState::Down => "is down, and leaves first",
            LeavingState::Healthy => "is healthy",
        };
        [format!("- {}", host.name), or_dash(*id), why.to_owned()]
    };
    let strays = work
        .strays
        .iter()
        .map(|id| ["- (learner)".to_owned(), id.to_string(), "Quorate did not add it".to_owned()]);
    let joins = work
        .joins
        .iter()
        .map(|host| [format!("+ {}", host.name), "new id".to_owned(), "joins as a learner".to_owned()]);
    let mut lines =
        align(strays.chain(work.first.iter().map(leaves)).chain(joins).chain(work.last.iter().map(leaves)));
    let if_it_fails = if work.waives_backup { "goes on" } else { "stops" };
    lines.push(format!("A backup is taken first; if that fails, the plan {if_it_fails}."));
    lines
}

fn host_keys(inputs: &Inputs) -> Vec<String> {
    let work = inputs.build.iter().flat_map(|build| &build.hosts);
    align(work.filter_map(|(host, work)| {
        let reach = work.reach.as_ref()?;
        let key =
            reach.host_key.as_ref().map_or("a new key, sent with the image".to_owned(), ToString::to_string);
        Some([host.name.clone(), key, reach.login.to_string()])
    }))
}

/// Those that the plan installs.
fn builds(inputs: &Inputs) -> Option<&Builds> {
    let upgraded = inputs
        .rollout
        .as_ref()
        .filter(|rollout| !rollout.upgrades.is_empty())
        .map(|rollout| &rollout.programs);
    inputs.build.as_ref().map(|build| &build.programs).or(upgraded)
}

fn programs(builds: &Builds, images: Option<&Images>, runtimes: Option<&Runtimes>) -> Vec<String> {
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

fn quorum(plan: &Plan) -> Vec<String> {
    if plan.content.inputs.set().is_some() || plan.content.inputs.catch_up.is_some() {
        return Vec::new();
    }
    if let Some(work) = &plan.content.inputs.power {
        return Vec::from_iter(power::quorum_line(work));
    }
    if plan.content.inputs.intent.destroys() {
        return vec!["every etcd member is stopped".to_owned()];
    }
    if let Some(line) = plan.content.inputs.rollout.as_ref().and_then(rollout::quorum) {
        return vec![line];
    }
    if plan.content.inputs.etcd_maintenance.is_some() {
        return Vec::from_iter(plan.has_work().then(|| "one member at a time answers nothing".to_owned()));
    }
    let build = plan.content.inputs.build.as_ref().filter(|build| !build.running.is_empty());
    let running = build.map(|build| Tally { voters: build.members.len(), healthy: build.running.len() });
    let now = plan.content.inputs.membership().map(|work| work.before).or(running);
    let now = now.map(|tally| ["now".to_owned(), standing(tally)]);
    let stopped = plan
        .content
        .inputs
        .restore()
        .filter(|restore| restore.in_place)
        .map(|_| ["first".to_owned(), "every member is stopped".to_owned()]);
    let rows =
        align(now.into_iter().chain(stopped).chain(quorum_steps(&plan.content).into_iter().map(|after| {
            [format!("after {}", after.action), standing(Tally { voters: after.voters, healthy: after.up })]
        })));
    if rows.is_empty() && plan.has_work() && plan.content.inputs.log_set.is_none() {
        return vec!["no etcd member is started, stopped, added or removed".to_owned()];
    }
    rows
}

fn placement(place: &Placement) -> [String; 5] {
    let (mark, mut change) = match (place.held, place.reassigned) {
        (false, _) => ('+', "claim".to_owned()),
        (_, true) => ('~', if place.standby { "was active" } else { "steps in" }.to_owned()),
        _ => ('=', "held".to_owned()),
    };
    if !place.unverified.is_empty() {
        change += &format!("; unverified: {}", list(&place.unverified));
    }
    [
        format!("{mark} {}", place.host.name),
        place.rank(),
        place.domain.clone(),
        or_dash(place.address),
        change,
    ]
}

/// One line for each thing done, however many hosts it is done on.
fn steps(steps: &[Step]) -> Vec<String> {
    let mut rows = Vec::new();
    for (branch, steps) in branches(steps) {
        for (index, alike) in steps.chunk_by(|a, b| a.action.title() == b.action.title()).enumerate() {
            let hosts =
                list(alike.iter().filter_map(|step| step.action.place()).filter(|place| *place != branch));
            rows.push([
                if index == 0 { branch } else { "" }.to_owned(),
                alike[0].action.title().into_owned(),
                hosts,
            ]);
        }
    }
    align(rows)
}
