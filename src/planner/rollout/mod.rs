//! Plans to bring the running services of a built cluster to its spec.

pub mod drift;
pub mod fixed_flags;
pub mod skew;

use std::collections::{BTreeMap, BTreeSet};

use super::Observed;
use super::certs::kubelets;
use super::cluster::files;
use super::cluster::founding::phase;
use super::cluster::host_prep::{self, Candidate};
use super::cluster::preflight;
use super::membership::quorum;
use super::membership::quorum::{Membership, Stopping, may_stop, tally};
use crate::hostconf::desired::DesiredHostConfig;
use crate::model::cluster::ClusterPhase;
use crate::model::etcd::founding::Founding;
use crate::model::host::installed::Installed;
use crate::model::host::machine::{Facts, program_path};
use crate::model::host::spec_files::WantedFiles;
use crate::model::ids::HostId;
use crate::model::plan::rollout::{BatchSizes, Cause, HostRollout, HostTarget, Rollout, Upgrade};
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject, Placement};
use crate::model::program::{Architecture, Pin, PinnedBinaries, Pins, Product, Program, Version, versions};
use crate::model::spec::ClusterSpec;
use crate::model::text::list;

#[derive(Default)]
pub struct Survey {
    /// `None` if every host follows the spec.
    pub rollout: Option<Rollout>,
    pub blockers: Vec<Blocker>,
    pub warnings: Vec<String>,
}

/// The pinned binaries that are not of the wanted version.
pub fn outdated(spec: &ClusterSpec, pinned: &PinnedBinaries) -> BTreeMap<Architecture, Vec<Program>> {
    let is_old = |(program, pin): &(&Program, &Pin)| {
        skew::wanted(spec, pinned, program.product()) != Some(pin.version)
    };
    let among = |pins: &Pins| pins.iter().filter(is_old).map(|(program, _)| *program).collect();
    pinned.iter().map(|(architecture, pins)| (*architecture, among(pins))).collect()
}

/// The workers that are `left_out` get no step, and keep the rollout from counting as finished.
pub fn survey(
    subject: &ClusterSubject,
    observed: &Observed,
    placements: &[Placement],
    left_out: &BTreeMap<HostId, Vec<Blocker>>,
) -> Survey {
    let (Some((founding, identity)), ClusterPhase::Built) = (observed.established(), phase(observed)) else {
        return Survey::default();
    };
    let mut target = founding.clone();
    for (architecture, pins) in &observed.upgraded {
        target.programs.entry(*architecture).or_default().extend(pins);
    }
    let active = || placements.iter().filter(|place| !place.standby);
    let included = placements.iter().filter(|place| !left_out.contains_key(&place.host));
    let seen = Vec::from_iter(included.filter_map(|place| {
        Some((place, observed.facts(&place.host)?, observed.installed.get(&place.host)?))
    }));
    let reaches_all = seen.iter().filter(|(place, ..)| !place.standby).count() == active().count();
    let verifying = kubelets::starts_verifying(founding, &subject.spec.setup, reaches_all);
    let mut wanted_files = BTreeMap::new();
    for (place, ..) in &seen {
        match files::wanted(&subject.spec.setup, &observed.file_secrets, place) {
            Ok(wanted) => wanted_files.entry(place.group()).or_insert(wanted),
            Err(blocker) => return Survey { blockers: vec![blocker], ..Survey::default() },
        };
    }
    let work = |&(place, facts, installed): &(&Placement, &Facts, &Installed)| {
        let verifies = verifying == Ok(true) && founding.member(&place.host).is_some();
        let mut work = host_rollout(
            subject,
            &target,
            place,
            (facts, installed),
            wanted_files.get(&place.group())?,
            verifies,
        )?;
        // A lone member that is down leaves nobody to list it.
        let is_lone = matches!(&founding.members[..], [member] if member.host == place.host);
        work.down = observed.is_down(&place.host) || (is_lone && observed.leaver(&place.host).is_none());
        // With no other node, the pods have nowhere to go.
        work.drains &= active().count() > 1;
        Some((place.host.clone(), work))
    };
    let running = seen.iter().flat_map(|(_, facts, _)| facts.versions());
    let known: Vec<(Program, Version)> = running.chain(versions(&founding.programs)).collect();
    let wanted = |product| skew::wanted(&subject.spec, &founding.programs, product);
    let upgrade = |product: Product| {
        let (from, to) = (product.span(known.clone())?.0, wanted(product)?);
        (from < to).then_some(Upgrade { product, from, to })
    };
    let hosts: BTreeMap<HostId, HostRollout> = seen.iter().filter_map(work).collect();
    let preparations = hosts.values().map(|work| (work.architecture, &work.preparation));
    let rollout = Rollout {
        cluster_id: identity.cluster_id,
        upgrades: Product::ALL.into_iter().filter_map(upgrade).collect(),
        voters: founding.members.len(),
        sizes: BatchSizes::of(&subject.spec, active().map(Placement::group)),
        runtimes: host_prep::pins(&observed.runtimes, preparations),
        hosts,
        programs: target.programs,
        forfeits: fixed_flags::forfeits(subject, observed),
    };

    let edited = seen.iter().flat_map(|(place, _, installed)| {
        installed.edited(None).into_iter().map(|path| {
            format!(
                "{} has a /{path} that differs from the cluster's, and no plan overwrites it",
                place.host.name
            )
        })
    });
    let mut warnings: Vec<String> = edited.chain(verifying.err().map(str::to_owned)).collect();
    let members = seen.iter().filter(|(place, ..)| founding.layout.is_some() && place.is_voter());
    let unusable =
        members.filter_map(|(place, _, installed)| drift::unusable_flags(subject, place, installed));
    let mut blockers = Vec::new();
    let proven = observed.proven_setup().unwrap_or_default();
    for (place, facts, _) in &seen {
        let absent = files::absent(&subject.spec.setup, observed, place, false);
        for named in files::lacking(&subject.spec.setup, place, facts, &absent) {
            // A lack that the cluster has already holds up only the restart that it would break.
            let is_new = !files::lacking(&proven, place, facts, &absent).contains(&named);
            let fault = files::blocker(&place.host, &named);
            if is_new || rollout.hosts.get(&place.host).is_some_and(|work| work.restarts(named.program)) {
                blockers.push(fault);
            } else {
                warnings.push(fault.to_string());
            }
        }
    }
    if blockers.is_empty() {
        blockers.extend(unusable.chain(kubelets::would_be_refused(founding, &subject.spec.setup)));
    }
    if !blockers.is_empty() {
        return Survey { blockers, warnings, rollout: None };
    }
    let is_marked = observed.status().is_some_and(|status| {
        status.rolling || status.applied.as_ref().is_some_and(|applied| applied.spec.retunes(&subject.spec))
    });
    if rollout.hosts.is_empty() && rollout.upgrades.is_empty() && !(is_marked && left_out.is_empty()) {
        return Survey { warnings, ..Survey::default() };
    }

    warnings.extend(about(&rollout, observed, wanted(Product::Etcd)));
    let mut blockers = Vec::from_iter(skews(&rollout, &known, wanted));
    blockers.extend(stops(&subject.cluster.name, &rollout, observed.etcd.as_ref()).err());
    for (Placement { host, .. }, facts, _) in &seen {
        if rollout.hosts.get(host).is_some_and(|work| rollout.lacks_builds(work, facts)) {
            blockers.extend(preflight::cannot_stage(&host.name, facts));
        }
    }
    Survey { blockers, rollout: Some(rollout), warnings }
}

fn host_rollout(
    subject: &ClusterSubject,
    founding: &Founding,
    place: &Placement,
    (facts, installed): (&Facts, &Installed),
    spec_files: &WantedFiles,
    verifies: bool,
) -> Option<HostRollout> {
    let (host_uid, domain) = (place.host_uid.clone(), place.domain.clone());
    let target =
        HostTarget { host_uid, address: place.address?, role: place.role, pool: place.pool.clone(), domain };
    let (spec, host, architecture) = (&subject.spec, &place.host, facts.architecture());
    let causes = drift::all(&DesiredHostConfig {
        founding,
        spec,
        host,
        target: &target,
        facts,
        installed,
        spec_files,
    });
    let is_new = |program: &Program| {
        let of_its_build = causes.iter().filter(|(service, _)| service.build() == Some(*program));
        of_its_build.flat_map(|(_, causes)| causes).any(|cause| matches!(cause, Cause::Version { .. }))
    };
    let pins = founding.programs.get(&architecture)?;
    let lacks = |program: &Program| {
        pins.get(program).is_some_and(|pin| !facts.files.contains(&program_path(*program, pin)))
    };
    let uploads = Program::uploads(place.role, founding.layout.is_some()).into_iter();
    let stages: BTreeSet<Program> = uploads.filter(|program| lacks(program) || is_new(program)).collect();
    let drains = is_new(&Program::Kubelet);
    let files = crate::hostconf::spec_files::changes(spec_files, facts);
    let mut work =
        HostRollout { stages, drains, verifies, files, ..HostRollout::new(target, architecture, causes) };
    if let Some((system, layout)) = facts.system.as_deref().zip(founding.layout.as_ref()) {
        let kubernetes = pins.get(&Program::Kubelet).map(|pin| pin.version);
        let HostTarget { role, address, .. } = work.target;
        let candidate = Candidate { system, role, address, layout, setup: &spec.setup, kubernetes };
        work.preparation = candidate.routine_preparation(work.stages.contains(&Program::Kubelet));
    }
    let is_done = work.stages.is_empty()
        && work.files.is_empty()
        && work.causes.is_empty()
        && work.preparation.preps.is_empty();
    (verifies || !is_done).then_some(work)
}

/// The version of etcd that a member has, if that is of a later minor than `wanted`.
fn ahead_of(work: &HostRollout, wanted: Version) -> Option<Version> {
    work.causes_of(Program::Etcd).iter().find_map(|cause| match cause {
        Cause::Version { from, .. } => from.filter(|from| from.line() > wanted.line()),
        _ => None,
    })
}

/// A lone member that a rollout left down. Its new binary may never have run, and then only the old one can bring
/// it back.
fn is_stranded(rollout: &Rollout, work: &HostRollout) -> bool {
    rollout.voters == 1 && work.down && work.causes_of(Program::Etcd).contains(&Cause::Unfinished)
}

/// The pins were checked before, but a host may be behind them, or ahead.
fn skews<'a>(
    rollout: &'a Rollout,
    known: &'a [(Program, Version)],
    wanted: impl Fn(Product) -> Option<Version> + 'a,
) -> impl Iterator<Item = Blocker> + 'a {
    Product::ALL.into_iter().filter_map(move |product| {
        let control_plane =
            known.iter().copied().filter(|(program, _)| Program::CONTROL_PLANE.contains(program));
        let ((oldest, newest), to) = (product.span(control_plane)?, wanted(product)?);
        let is_ahead = |work: &HostRollout| ahead_of(work, to).is_some() && !is_stranded(rollout, work);
        // Once every member runs a minor release, the data is that release's.
        if product == Product::Etcd && rollout.hosts_that(is_ahead).len() == rollout.voters {
            return Some(BlockerKind::VersionChange.blocks(
                format!("every member runs etcd {newest}, which is never downgraded to {to}"),
                format!("Set {} to {newest}", product.field()),
            ));
        }
        skew::hop(product, oldest, newest.min(to), to).err()
    })
}

/// Goes through the restarts of members in their order.
fn stops(cluster: &str, rollout: &Rollout, etcd: Option<&Membership>) -> Result<(), Blocker> {
    for host in rollout.hosts_that(|work| work.files.iter().any(|file| file.other_units().next().is_some())) {
        may_stop(host, etcd.ok_or_else(quorum::not_asked)?)?;
    }
    if !rollout.backs_up() {
        return Ok(());
    }
    let mut etcd = etcd.ok_or_else(quorum::not_asked)?.clone();
    // A lone member that is down may be down for the very reason that this fixes.
    let is_unfinished = |work: &HostRollout| work.causes_of(Program::Etcd).contains(&Cause::Unfinished);
    if rollout.voters > 1 || (!rollout.upgrades.is_empty() && rollout.hosts_that(is_unfinished).is_empty()) {
        tally(cluster, &etcd)?;
    }
    let alarms: BTreeSet<&String> = etcd.report.members.iter().flat_map(|member| &member.alarms).collect();
    if !alarms.is_empty() && !rollout.upgrades.is_empty() {
        let detail = format!("etcd has the alarm {}, and only a healthy cluster is upgraded", list(alarms));
        return Err(BlockerKind::Alarm.blocks(detail, format!("See `quorate doctor {cluster}`")));
    }
    for host in rollout.members() {
        may_restart(host, &etcd, rollout.is_disruptive())?;
        let own = etcd.report.members.iter_mut().filter(|member| member.host.as_ref() == Some(host));
        own.for_each(|member| member.healthy = Some(true));
    }
    Ok(())
}

/// The only member is restarted only by a plan that was approved as `disruptive`.
pub fn may_restart(host: &HostId, etcd: &Membership, disruptive: bool) -> Result<(), Blocker> {
    if may_stop(host, etcd)? == Stopping::Lone && !disruptive {
        let detail = format!("{} is the only voter that etcd lists", host.name);
        return Err(BlockerKind::QuorumAtRisk.blocks(detail, "See `quorate etcd members`"));
    }
    Ok(())
}

fn about(rollout: &Rollout, observed: &Observed, etcd: Option<Version>) -> Vec<String> {
    let mut warnings = rollout.forfeits.clone();
    warnings.extend(lone_api_server(rollout));
    if !rollout.hosts_that(|work| work.causes_of(Program::KubeProxy).contains(&Cause::Unwanted)).is_empty() {
        warnings.push(
            "once kube-proxy is gone, no Service works unless your CNI plugin forwards them".to_owned(),
        );
    }
    let stranded = rollout.hosts.values().filter(|work| is_stranded(rollout, work));
    for newer in stranded.filter_map(|work| ahead_of(work, etcd?)) {
        warnings.push(format!("if etcd {newer} has run on this data, the older version will not start. In that case, upgrade again"));
    }
    let moves_api_server = |work: &HostRollout| work.stages.contains(&Program::KubeApiserver);
    for Upgrade { product, from, to } in &rollout.upgrades {
        match (product, &observed.deprecated_apis) {
            (Product::Etcd, _) => warnings.extend(to.old_etcd_warning()),
            // Once the API servers have moved, it is too late to say.
            _ if from.line() == to.line() || rollout.hosts_that(moves_api_server).is_empty() => {}
            (_, Some(apis)) => warnings.extend(
                apis.iter()
                    .filter(|api| api.removed_in <= to.line())
                    .map(|api| format!("something still uses {}, which Kubernetes {to} drops", api.name)),
            ),
            (_, None) => warnings.push(format!(
                "it could not be checked whether anything uses an API that Kubernetes {to} drops"
            )),
        }
    }
    warnings
}

pub fn lone_api_server(rollout: &Rollout) -> Option<String> {
    (rollout.voters == 1
        && !rollout.hosts_that(|work| work.restarts(Program::KubeApiserver) || work.verifies).is_empty())
    .then(|| "the only API server is unavailable while it restarts".to_owned())
}
