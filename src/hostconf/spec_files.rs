//! Which of the spec's files a host should have, and which files its flags name.

use std::collections::BTreeSet;

use super::extra_flags::Extra;
use crate::model::host::machine::Facts;
use crate::model::host::spec_files::{FileChange, FileDrift, FileSecrets, WantedFile, WantedFiles};
use crate::model::program::Program;
use crate::model::spec::files::{FileSpec, is_quorates, own_service, path_fault, permissions};
use crate::model::spec::setup::{ProxyMode, Setup};
use crate::model::spec::{Group, Role};

pub fn content(file: &FileSpec, secrets: &FileSecrets) -> Result<Vec<u8>, String> {
    let Some(entry) = &file.secret else { return Ok(file.content.clone().unwrap_or_default().into()) };
    let why = match secrets.get(&entry.name) {
        Some(Ok(secret)) => match secret.entries.get(&entry.key) {
            Some(content) => return Ok(content.clone()),
            None => format!("has no key {}", entry.key),
        },
        Some(Err(why)) => why.clone(),
        None => "has not been read".to_owned(),
    };
    Err(format!("{} comes from the Secret {}, which {why}", file.path, entry.name))
}

pub fn wanted(
    setup: &Setup,
    group: &Group,
    secrets: &FileSecrets,
    is_in_lab: bool,
) -> Result<WantedFiles, String> {
    let named = named_by_flags(setup, group.role);
    let want = |file: &FileSpec| {
        // A stored plan is not trusted to have a spec that was checked.
        if let Some(why) = path_fault(&file.path) {
            return Err(format!("{:?} {why}", file.path));
        }
        let is_secret = file.secret.is_some();
        // A lab host is the engine's own machine, where nothing from a spec may be run.
        let given = file.mode.as_deref().filter(|_| !is_in_lab).and_then(permissions);
        let mode = given.unwrap_or(if is_secret { 0o600 } else { 0o644 });
        // Otherwise a bad file would reach every host, and show only when its service next starts.
        let readers = named.iter().filter(|named| named.path == file.path).map(|named| named.program.name());
        let applies = |name: &&str| match own_service(name) {
            Some(program) => program != Program::KubeProxy || setup.kube_proxy != ProxyMode::None,
            None => !is_in_lab,
        };
        let restarts =
            BTreeSet::from_iter(file.restarts.iter().map(String::as_str).chain(readers).filter(applies));
        let restarts = restarts.into_iter().map(str::to_owned).collect();
        Ok((file.path.clone(), WantedFile { content: content(file, secrets)?, mode, is_secret, restarts }))
    };
    setup.files.iter().filter(|file| file.is_for(group)).map(want).collect()
}

pub fn changes(wanted: &WantedFiles, facts: &Facts) -> Vec<FileChange> {
    let differs = |path: &String| {
        let (change, restarts) = match (wanted.get(path), facts.spec_files.get(path)) {
            (Some(file), None) => (FileDrift::Added, &file.restarts),
            (Some(file), Some(now)) if now.is_edited => (FileDrift::Edited, &file.restarts),
            (Some(file), Some(now))
                if now.fingerprint != Some(file.fingerprint())
                    || now.restarts != file.restarts
                    || now.is_secret != file.is_secret =>
            {
                (FileDrift::Changed, &file.restarts)
            }
            (None, Some(now)) => (FileDrift::Removed, &now.restarts),
            _ => return None,
        };
        let is_there =
            |name: &&String| own_service(name).is_none_or(|program| facts.services.contains_key(&program));
        Some(FileChange {
            path: path.clone(),
            change,
            restarts: restarts.iter().filter(is_there).cloned().collect(),
        })
    };
    BTreeSet::from_iter(wanted.keys().chain(facts.spec_files.keys()))
        .into_iter()
        .filter_map(differs)
        .collect()
}

/// A file that a service reads because of an extra flag, and that Quorate does not write by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFile {
    pub program: Program,
    pub flag: String,
    pub path: String,
}

fn names_a_file(flag: &str) -> bool {
    let is_written = ["log-file", "lock-file", "debug-socket-path"].contains(&flag);
    !is_written
        && ["file", "config", "-certificate", "-key", "-authority"].iter().any(|end| flag.ends_with(end))
}

/// Those of the services that a host in this role runs.
pub fn named_by_flags(setup: &Setup, role: Role) -> Vec<NamedFile> {
    let control_plane = Program::CONTROL_PLANE.into_iter().filter(|_| role == Role::ControlPlane);
    let mut named = Vec::new();
    for program in control_plane.chain([Program::Kubelet, Program::KubeProxy]) {
        let extra = Extra::of(setup, program);
        for flag in extra.names().filter(|flag| names_a_file(flag)) {
            // `tls-sni-cert-key` has two paths, and names after a colon.
            let paths = extra.each(flag).into_iter().flat_map(|value| value.split([',', ':']));
            let paths =
                paths.filter(|path| path.starts_with('/') && !path.starts_with("//") && !is_quorates(path));
            named.extend(paths.map(|path| NamedFile { program, flag: flag.into(), path: path.into() }));
        }
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hostconf::desired::text_paths;
    use crate::model::host::installed::credential_paths;

    #[test]
    fn no_spec_can_overwrite_a_file_of_quorates() {
        for path in text_paths().into_iter().chain(credential_paths()) {
            assert!(is_quorates(&format!("/{path}")), "{path}");
        }
    }
}
