//! Whether a host has the spec's files, and those that its services' flags name.

use std::collections::{BTreeMap, BTreeSet};

use crate::hostconf::spec_files::{self, NamedFile};
use crate::model::host::machine::Facts;
use crate::model::host::spec_files::{FileChange, FileDrift, WantedFiles};
use crate::model::ids::HostId;
use crate::model::plan::{Blocker, BlockerKind, Placement};
use crate::model::program::Program;
use crate::model::spec::files::is_within;
use crate::model::spec::setup::Setup;
use crate::planner::Observed;

fn unreadable(why: String) -> Blocker {
    BlockerKind::MissingFile
        .blocks(why, "Create or correct that Secret in the cluster's namespace, or change files in the spec")
}

pub fn wanted(setup: &Setup, observed: &Observed, place: &Placement) -> Result<WantedFiles, Blocker> {
    let is_in_lab = place.address.is_some_and(|address| address.is_loopback());
    spec_files::wanted(setup, &place.group(), &observed.file_secrets, is_in_lab).map_err(unreadable)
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
    if !setup.files.is_empty()
        && placements.iter().any(|place| observed.lab_addresses.contains_key(&place.host))
    {
        // Such a file can be a kubeconfig, or name one, and a kubeconfig can run a command.
        for (program, flags) in &setup.extra_flags {
            let is_unsafe = |flag: &&String| {
                flag.contains("config")
                    && !["authentication-config", "runtime-config"].contains(&flag.as_str())
            };
            blockers.extend(flags.keys().filter(is_unsafe).map(|flag| {
                BlockerKind::BadFlag.blocks(
                    format!(
                        "with files in the spec, {program}'s --{flag} could run a command on this machine"
                    ),
                    "Leave that flag out in the lab, or try it on real hosts",
                )
            }));
        }
    }
    blockers
}

/// A host that is in service gets only the files that it lacks from a build. The rest is a rollout's work.
pub fn for_build(wanted: &WantedFiles, facts: &Facts) -> Vec<FileChange> {
    let mut changes = spec_files::changes(wanted, facts);
    changes.retain(|change| {
        facts.services.is_empty() || (change.change == FileDrift::Added && change.restarts.is_empty())
    });
    changes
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
        "Add it to files in the spec, so that every host gets it, or put it on that host by hand",
    )
}
