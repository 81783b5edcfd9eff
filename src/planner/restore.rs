//! What a restore starts from, and what rules it out.

use super::Observed;
use super::membership::quorum;
use crate::model::backup::{BackupName, Manifest};
use crate::model::etcd::founding::{Founding, FoundingMember};
use crate::model::host::machine::{Facts, Volume};
use crate::model::ids::HostId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::restore::{Restore, Source};
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject, Intent, Placement};
use crate::model::program::{PinnedBinaries, Program, version_in};
use crate::model::releases::etcd_bumps_revisions;
use crate::model::spec::setup::{Layout, Setup};
use crate::model::text::{count, list};
use crate::planner::Goal;

/// The backup that a plan starts from.
#[derive(Clone, Copy)]
pub enum WantedBackup<'a> {
    Latest,
    Named(&'a BackupName),
}

impl<'a> WantedBackup<'a> {
    pub fn name(self) -> Option<&'a BackupName> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }

    /// Refuses to take an older backup for the latest when the latest is in a store that was not searched.
    pub fn check(self, found: &Manifest, observed: &Observed) -> Result<(), String> {
        let last = observed.status().and_then(|status| status.last_backup.as_ref());
        match (self, last) {
            (Self::Latest, Some(last)) if last.taken_at > found.taken_at => Err(format!(
                "the latest backup is {}, which was not found here. Give its store with --backups, or name {} to restore that one",
                last.place, found.name
            )),
            _ => Ok(()),
        }
    }
}

pub fn wanted_backup<'a>(
    Goal { subject, intent, options, .. }: Goal<'a>,
    observed: &Observed,
) -> Option<WantedBackup<'a>> {
    let is_first = |founding: &Founding| founding.restored && founding.amendments == 0;
    let founds = observed.cluster_secrets.identity.is_none() && observed.founding().is_none_or(is_first);
    if subject.sip.is_some() {
        None
    } else if intent == Intent::Restore {
        Some(options.backup.as_ref().map_or(WantedBackup::Latest, WantedBackup::Named))
    } else if intent.builds() && !intent.is_repair() && founds {
        subject.spec.restore_from.as_ref().map(WantedBackup::Named)
    } else {
        None
    }
}

/// The options as the plan keeps them. It names its backup, so that it means the same one when there is a later.
pub fn settled_options(Goal { intent, options, .. }: Goal, observed: &Observed) -> PlanOptions {
    let mut options = options.clone();
    if intent.restores() {
        options.replaced = options.abandoned.clone();
    }
    if let Some(backup) = &observed.backup {
        options.backup = intent.restores().then(|| backup.name.clone());
    }
    options
}

/// What can be told before any host is contacted.
pub fn refusal(goal: Goal, observed: &Observed) -> Option<Blocker> {
    let intent = goal.intent;
    let (name, cluster_secrets) = (&goal.subject.cluster.name, &observed.cluster_secrets);
    let refuse = |detail: String, remedy: String| Some(BlockerKind::BadBackup.blocks(detail, remedy));
    if intent.restores() && cluster_secrets.founding.is_none() {
        let remedy = format!("Set restoreFrom in its spec, and run `quorate bootstrap {name}`");
        return refuse(format!("{name} is not founded"), remedy);
    }
    if intent == Intent::Recover
        && let Some(etcd) = &observed.etcd
    {
        let quorum = etcd.report.quorum();
        if quorum.holds() {
            return Some(BlockerKind::HasQuorum.blocks(
                format!("{name} has its quorum ({quorum}), so there is nothing to recover from"),
                format!("Replace a member that is down with `quorate replace {name} HOST`"),
            ));
        } else if let Some(blocker) = quorum::expired(name, &etcd.report) {
            return Some(blocker);
        }
    }
    let is_unfinished = cluster_secrets.identity.is_none()
        && cluster_secrets.founding.as_ref().is_some_and(|founding| founding.restored);
    match &observed.backup {
        None if is_unfinished && intent.builds() && !intent.restores() => refuse(
            format!("a restore of {name} was not finished, and its etcd must not start empty"),
            format!("Run `quorate etcd restore {name}` or `quorate etcd recover {name}` again"),
        ),
        Some(backup) if cluster_secrets.ca_fingerprint.is_some_and(|own| own != backup.authority) => refuse(
            format!("the backup {} was taken with keys other than those of {name}", backup.name),
            "Found a cluster of another name from it, with restoreFrom".into(),
        ),
        Some(backup) if intent == Intent::Restore => {
            other_cluster(goal.subject, backup, goal.options.from_cluster.as_deref())
        }
        _ => None,
    }
}

/// A clone has the keys of its original, so each could be given the other's backup by a slip.
fn other_cluster(subject: &ClusterSubject, backup: &Manifest, named: Option<&str>) -> Option<Blocker> {
    let (name, theirs) = (&subject.cluster.name, &backup.cluster.name);
    let is_own = Some(&backup.cluster_uid) == subject.uid.as_ref();
    let command = format!("quorate etcd restore {name} {}", backup.name);
    match named {
        None if is_own => None,
        Some(named) if !is_own && named == theirs => None,
        Some(named) if is_own => Some(BlockerKind::BadBackup.blocks(
            format!("the backup {} is of {name} itself, not of another cluster named {named}", backup.name),
            format!("Run `{command}`"),
        )),
        _ => {
            let whose = if theirs == name {
                "an earlier cluster of the same name".to_owned()
            } else {
                format!("another cluster, {theirs}")
            };
            Some(BlockerKind::BadBackup.blocks(
                format!("the backup {} is of {whose}, and would replace all of {name}'s data", backup.name),
                format!("Choose another from `quorate etcd backups {name}`. If this one is meant, run `{command} --from-cluster {theirs}`"),
            ))
        }
    }
}

/// The restore, if this plan is one, with the members that it starts.
pub fn plan(
    goal: Goal,
    observed: &Observed,
    placements: &[Placement],
) -> Result<Option<(Restore, Vec<FoundingMember>)>, Blocker> {
    let source = match &observed.backup {
        Some(backup) => Source::Backup(Box::new(backup.clone())),
        None if goal.intent == Intent::Recover => Source::Survivor(survivor(goal, observed, placements)?),
        None => return Ok(None),
    };
    let starts = |place: &&Placement| match &source {
        Source::Survivor(host) => place.host == *host,
        Source::Backup(_) => place.is_voter(),
    };
    let members =
        placements.iter().filter(starts).zip(0..).filter_map(|(place, ordinal)| place.as_member(ordinal));
    let (members, in_place) = (members.collect(), goal.intent.restores());
    let own = observed.founding().map(|founding| founding.incarnation);
    let incarnation = match own {
        Some(decided) if !in_place => decided,
        _ => {
            own.max(observed.backup.as_ref().map(|backup| backup.incarnation)).unwrap_or(0).saturating_add(1)
        }
    };
    let replaced = observed.founding().filter(|_| in_place);
    let floor = replaced.map_or(0, |founding| founding.first_revision);
    Ok(Some((Restore { source, incarnation, in_place, floor }, members)))
}

fn has_own_data(observed: &Observed, host: &HostId) -> bool {
    let Some(Facts { volume: Volume::Marked { marker, has_data: true }, .. }) = observed.facts(host) else {
        return false;
    };
    let identity = observed.cluster_secrets.identity.as_ref();
    observed.founding().is_some_and(|founding| {
        // A restore that stopped before its swap has left the earlier incarnation's data in place.
        let is_unswapped = identity.is_none() && founding.may_lack_identity();
        founding.owns(host, marker, identity) || (is_unswapped && marker.cluster_uid == founding.cluster_uid)
    })
}

/// The voter with the latest data. Where that cannot be told, the operator must say.
pub fn survivor(goal: Goal, observed: &Observed, placements: &[Placement]) -> Result<HostId, Blocker> {
    let name = &goal.subject.cluster.name;
    let has_voted = |host: &&HostId| {
        observed.member(host).is_some_and(|member| !member.joining) && has_own_data(observed, host)
    };
    let able: Vec<&HostId> = placements.iter().map(|place| &place.host).filter(has_voted).collect();
    let applied = |host: &&HostId| observed.etcd.as_ref()?.report.member(host)?.applied;
    let names = list(able.iter().map(|host| &host.name));
    let chosen = match (&goal.options.survivor, &able[..]) {
        (_, []) => {
            let mut remedy = format!("Restore a backup with `quorate etcd restore {name}`");
            if let Some(last) = observed.status().and_then(|status| status.last_backup.as_ref()) {
                remedy += &format!(". The last is {}, of {:.0}", last.name, last.taken_at);
            }
            return Err(BlockerKind::NoSurvivor.blocks("no member that answers has its data", remedy));
        }
        (Some(named), _) => able.iter().find(|host| host.name == *named),
        (None, [only]) => Some(only),
        (None, _) if able.iter().all(|host| applied(host).is_some()) => {
            able.iter().rev().max_by_key(|host| applied(host))
        }
        (None, _) => None,
    };
    chosen.map(|host| (*host).clone()).ok_or_else(|| {
        BlockerKind::NoSurvivor.blocks(
            format!("{names} have their data, and it is not known whose is the latest"),
            format!(
                "Try `quorate apply {name}`, which starts what is stopped. Or choose one of them with --from"
            ),
        )
    })
}

/// Where the cluster that would run a backup does not fit it.
pub fn misfits(backup: &Manifest, programs: &PinnedBinaries, layout: &Layout) -> Vec<Blocker> {
    let mut blockers = Vec::new();
    let kubernetes = version_in(&backup.programs, Program::KubeApiserver);
    for (field, program, was) in [
        ("etcd", Program::Etcd, Some(backup.etcd_version)),
        ("kubernetes", Program::KubeApiserver, kubernetes),
    ] {
        if let Some((was, now)) = was.zip(version_in(programs, program))
            && now.line() != was.line()
            && now.line() != (was.major, was.minor + 1)
        {
            blockers.push(BlockerKind::BadBackup.blocks(
                format!("the backup is of {field} {was}, and {now} cannot start from its data"),
                format!("Found a cluster from it with versions.{field} set to {was}"),
            ));
        }
    }
    let lab = Setup::default().layout([127, 0, 0, 1].into());
    let was = backup.layout.as_ref().unwrap_or(&lab).services;
    if was != layout.services {
        blockers.push(BlockerKind::BadBackup.blocks(
            format!("the Services in the backup have addresses in {was}, not in {}", layout.services),
            format!("Set network.serviceRange to {was}"),
        ));
    }
    blockers
}

pub fn warnings(
    subject: &ClusterSubject,
    observed: &Observed,
    restore: &Restore,
    programs: &PinnedBinaries,
    members: usize,
) -> Vec<String> {
    let (name, wanted) = (&subject.cluster.name, subject.spec.roles.control_plane.count(false));
    let mut warnings = Vec::new();
    if let Some(etcd) = version_in(programs, Program::Etcd).filter(|etcd| !etcd_bumps_revisions(*etcd)) {
        warnings.push(format!(
            "etcd {etcd} cannot raise its revision in a restore, so clients may miss changes: restart every controller that watches this cluster"
        ));
    }
    if members < wanted {
        let members = count(members, "member");
        warnings
            .push(format!("it comes back with {members}; `quorate apply {name}` then grows it to {wanted}"));
    }
    if !restore.in_place {
        let warning =
            "stop any hosts of the old cluster that this plan does not take: they have the same keys";
        warnings.push(warning.to_owned());
    } else if observed.etcd.as_ref().is_some_and(|etcd| etcd.report.quorum().holds()) {
        warnings.push(format!(
            "{name} has its quorum; to be able to undo this, run `quorate etcd backup {name}` first"
        ));
    } else if let Some(founding) = &observed.cluster_secrets.founding {
        let whole = founding.members.iter().filter(|member| has_own_data(observed, &member.host)).count();
        if whole * 2 > founding.members.len() {
            warnings.push(format!("a majority of the members have their data, so try `quorate apply {name}` first: it loses nothing"));
        }
    }
    warnings
}
