//! Whether a host has the spec's files, and those that its services' flags name.

use std::collections::{BTreeMap, BTreeSet};

use crate::hostconf::spec_files::{self, NamedFile};
use crate::model::host::machine::Facts;
use crate::model::host::spec_files::{FileChange, FileDrift, FileSecrets, WantedFiles};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Placement};
use crate::model::program::Program;
use crate::model::spec::files::{FileSpec, is_within};
use crate::model::spec::setup::Setup;
use crate::planner::Observed;

fn unreadable(why: String) -> Blocker {
    BlockerKind::MissingFile.blocks(why, "Create or correct that Secret in the cluster's namespace")
}

pub fn wanted(setup: &Setup, secrets: &FileSecrets, place: &Placement) -> Result<WantedFiles, Blocker> {
    let is_in_lab = place.address.is_some_and(|address| address.is_loopback());
    spec_files::wanted(setup, &place.group(), secrets, is_in_lab).map_err(unreadable)
}

/// The versions of the Secrets that the plan's files come from.
pub fn pins(observed: &Observed) -> BTreeMap<String, String> {
    let read = observed.file_secrets.iter();
    read.filter_map(|(name, secret)| Some((name.clone(), secret.as_ref().ok()?.version.clone()))).collect()
}

/// What is wrong with the spec's files on any host.
pub fn blockers(setup: &Setup, observed: &Observed, placements: &[Placement]) -> Vec<Blocker> {
    let unread =
        setup.files.iter().filter_map(|file| spec_files::content(file, &observed.file_secrets).err());
    let mut blockers = Vec::from_iter(unread.map(unreadable));
    if placements.iter().any(|place| observed.lab_addresses.contains_key(&place.host)) {
        // Such a file can be a kubeconfig, or name one, and a kubeconfig can run a command.
        for (program, flags) in
            setup.extra_flags.iter().filter(|(program, _)| Program::CONTROL_PLANE.contains(program))
        {
            let is_unsafe = |flag: &&String| {
                flag.contains("config")
                    && !["authentication-config", "runtime-config"].contains(&flag.replace('_', "-").as_str())
            };
            blockers.extend(flags.keys().filter(is_unsafe).map(|flag| {
                BlockerKind::BadFlag.blocks(
                    format!("in the lab, {program}'s --{flag} could run a command on this machine"),
                    "Leave that flag out, or try it on real hosts",
                )
            }));
        }
    }
    blockers
}

/// What a build writes. In a cluster that `is_built`, a host that is in service is left to the rollout, but for new files
/// that restart nothing.
pub fn for_build(
    setup: &Setup,
    secrets: &FileSecrets,
    place: &Placement,
    facts: &Facts,
    is_built: bool,
) -> Result<(WantedFiles, Vec<FileChange>), Blocker> {
    // A repair does not wait for a lost Secret if the host has its file.
    let is_kept = |file: &FileSpec| {
        let has_it =
            facts.spec_files.get(&file.path).is_some_and(|now| !now.is_edited && now.fingerprint.is_some());
        has_it && file.is_for(&place.group()) && spec_files::content(file, secrets).is_err()
    };
    let (kept, files): (Vec<_>, _) = setup.files.iter().cloned().partition(is_kept);
    let wanted = wanted(&Setup { files, ..setup.clone() }, secrets, place)?;
    let mut changes = spec_files::changes(&wanted, facts);
    changes.retain(|change| {
        let is_harmless = change.change == FileDrift::Added && change.restarts.is_empty();
        kept.iter().all(|file| file.path != change.path)
            && (facts.services.is_empty() || !is_built || is_harmless)
    });
    Ok((wanted, changes))
}

/// The files that flags name and that a host will not have. `absent` are those that it has not now.
pub fn lacking(setup: &Setup, place: &Placement, facts: &Facts, absent: &BTreeSet<String>) -> Vec<NamedFile> {
    let is_wanted =
        |path: &String| setup.files.iter().any(|file| file.path == *path && file.is_for(&place.group()));
    let mut named = spec_files::named_by_flags(setup, place.role);
    named.retain(|NamedFile { program, path, .. }| {
        let runs = facts.system.is_some() || Program::CONTROL_PLANE.contains(program);
        runs && !is_wanted(path) && (absent.contains(path) || facts.spec_files.contains_key(path))
    });
    named
}

/// Of the files that flags name, those that a host has not, or loses as it `is_reset`.
pub fn absent(setup: &Setup, observed: &Observed, place: &Placement, is_reset: bool) -> BTreeSet<String> {
    let named = spec_files::named_by_flags(setup, place.role).into_iter().map(|named| named.path);
    let erased = named.filter(|path| is_reset && is_within(path, "/etc/kubernetes"));
    observed.absent_files.get(&place.host).into_iter().flatten().cloned().chain(erased).collect()
}

pub fn blocker(host: &HostId, NamedFile { program, flag, path }: &NamedFile) -> Blocker {
    BlockerKind::MissingFile.blocks(
        format!("{} would lack {path}, which {program}'s --{flag} names", host.name),
        "Have it under files in the spec, so that every host gets it. If it never was there, you can also copy it to that host",
    )
}
