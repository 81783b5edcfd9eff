//! How a host differs from its desired configuration. The planner checks this, and so does each step before it
//! restarts anything.

use std::collections::BTreeMap;

use similar::{ChangeTag, TextDiff};

use crate::hostconf::authentication::Authentication;
use crate::hostconf::desired::DesiredHostConfig;
use crate::hostconf::unit;
use crate::model::host::installed::{API_CERTIFICATE, Installed};
use crate::model::plan::rollout::Cause;
use crate::model::plan::{Blocker, BlockerKind, ClusterSubject, Placement};
use crate::model::program::Program;
use crate::model::spec::setup::ProxyMode;
use crate::parse::redact;

/// Of the services that the host has. Adding one is a build's work.
pub fn all(desired_config: &DesiredHostConfig) -> BTreeMap<Program, Vec<Cause>> {
    let each = Program::SERVICES.into_iter().map(|program| (program, causes(desired_config, program)));
    each.filter(|(_, causes)| !causes.is_empty()).collect()
}

/// For a member whose desired configuration is unknown, because its API server's authentication cannot be made.
pub fn unusable_flags(subject: &ClusterSubject, place: &Placement, installed: &Installed) -> Option<Blocker> {
    let why =
        Authentication::of(&subject.spec.setup, None, installed.authentication_source.as_deref()).err()?;
    let detail = format!("the API server on {} would not work: {why}", place.host.name);
    Some(BlockerKind::UnsupportedHost.blocks(detail, "Fix extraFlags, or the file on every control plane"))
}

pub fn causes(desired_config: &DesiredHostConfig, program: Program) -> Vec<Cause> {
    let DesiredHostConfig { facts, installed, spec, spec_files, .. } = desired_config;
    if program == Program::KubeProxy && spec.setup.kube_proxy == ProxyMode::None {
        return Vec::from_iter(facts.definition(program).map(|_| Cause::Unwanted));
    }
    let (Some(now), Some(wanted)) = (facts.definition(program), desired_config.service(program)) else {
        return Vec::new();
    };
    let text = |path: &str| installed.texts.get(path).map_or("", String::as_str);
    let path = desired_config.unit_path(program);
    let (mut causes, mut unit_text) = (Vec::new(), text(&path).to_owned());
    if let (Some(old), Some(new), Some(to)) = (now.build_path(), wanted.build_path(), wanted.version)
        && old != new
    {
        causes.push(Cause::Version { from: now.version, to });
        unit_text = unit_text.replace(old, new);
    }
    causes.extend(diff(&unit_text, &unit::render(&wanted)).map(|diff| Cause::Unit { path, diff }));
    let folder = format!("{}.d/", unit::path(program));
    let drop_ins = installed.drop_ins.iter().filter(|path| path.starts_with(&folder));
    causes.extend(drop_ins.map(|path| Cause::DropIn { path: path.clone() }));
    // The API server's authentication can be made from one of the spec's files.
    let has_secrets = spec_files.values().any(|file| file.is_secret)
        || facts.spec_files.values().any(|file| file.is_secret);
    for (path, wanted) in desired_config.files(program) {
        let is_hidden = has_secrets && path == crate::hostconf::authentication::PATH;
        let shown = |diff| {
            if is_hidden { vec!["~ not shown, as it may come from a Secret".to_owned()] } else { diff }
        };
        causes.extend(
            diff(text(path), &wanted).map(|diff| Cause::File { path: path.to_owned(), diff: shown(diff) }),
        );
    }
    let changes = crate::hostconf::spec_files::changes(spec_files, facts).into_iter();
    let own = changes.filter(|change| change.services().any(|service| service == program));
    causes.extend(own.map(|change| Cause::SpecFile { path: change.path }));
    let edited = installed.edited(Some(program));
    causes.extend(edited.into_iter().map(|path| Cause::Credential { path: path.to_owned() }));
    if program == Program::KubeApiserver
        && let Some(certificate) = installed.certificates.get(API_CERTIFICATE)
    {
        let (has, wanted) = (&certificate.names, desired_config.certified_names());
        if *has != wanted {
            let added = wanted.difference(has).cloned().collect();
            causes.push(Cause::Names { added, removed: has.difference(&wanted).cloned().collect() });
        }
    }
    if program == Program::Kubelet && facts.has_moved_to(desired_config.target.address) {
        causes.push(Cause::Names {
            added: vec![desired_config.target.address.to_string()],
            removed: Vec::new(),
        });
    }
    if facts.is_rolling(program) {
        causes.push(Cause::Unfinished);
    }
    causes
}

/// Without the lines around them, which name the host, so that one change on many hosts reads as one.
fn diff(old: &str, new: &str) -> Option<Vec<String>> {
    if old == new {
        return None;
    }
    let (old, new) = (redact::text(old), redact::text(new));
    let changes = TextDiff::from_lines(&old, &new);
    let lines = changes.iter_all_changes().filter(|change| change.tag() != ChangeTag::Equal);
    let shown = |text: &str| text.trim().trim_end_matches(" \\").to_owned();
    let lines: Vec<String> =
        lines.map(|change| format!("{} {}", change.tag(), shown(change.value()))).collect();
    Some(if lines.is_empty() { vec!["~ only in a value that is hidden".to_owned()] } else { lines })
}
