//! The spec's files as an approver reads them.

use std::collections::BTreeMap;

use similar::{ChangeTag, TextDiff};

use super::plan::{Lines, Tone};
use crate::model::host::spec_files::{FileChange, FileDrift};
use crate::model::plan::ClusterWork;
use crate::model::plan::rollout::Rollout;
use crate::model::spec::files::FileSpec;
use crate::model::text::list;
use crate::parse::redact;

/// Its path, and its roles if it has any, as those tell two entries for one path apart.
pub fn name(file: &FileSpec) -> String {
    if file.roles.is_empty() {
        file.path.clone()
    } else {
        format!("{} on {}", file.path, file.roles.join(", "))
    }
}

/// Every line that the plan adds to the spec's files or takes from them. Secrets have no content there.
pub fn contents(work: &ClusterWork) -> Lines {
    let mut lines = Lines::new();
    let before = work.replaces.as_ref().map_or(&[][..], |spec| &spec.setup.files);
    for file in work.subject.spec.setup.files.iter().filter(|_| work.records_spec) {
        let old = before.iter().find(|old| name(old) == name(file)).and_then(|old| old.content.as_deref());
        let Some(new) = file.content.as_deref().filter(|new| Some(*new) != old) else { continue };
        lines.push((Tone::Plain, name(file)));
        let (old, new) = (redact::text(old.unwrap_or_default()), redact::text(new));
        for change in TextDiff::from_lines(&old, &new).iter_all_changes() {
            let line = format!("  {} {}", change.tag(), change.value().trim_end_matches(['\r', '\n']));
            match change.tag() {
                ChangeTag::Equal => {}
                ChangeTag::Delete => lines.push((Tone::Warning, line)),
                ChangeTag::Insert => lines.push((Tone::Good, line)),
            }
        }
    }
    lines
}

/// One line for each change, however many hosts it is on.
pub fn on_hosts(rollout: &Rollout) -> Lines {
    let mut hosts = BTreeMap::<&FileChange, Vec<&str>>::new();
    for (host, work) in &rollout.hosts {
        for change in &work.files {
            hosts.entry(change).or_default().push(&host.name);
        }
    }
    let line = |(FileChange { path, change, restarts }, hosts): (&FileChange, Vec<&str>)| {
        let (tone, sign) = match change {
            FileDrift::Added => (Tone::Plain, '+'),
            FileDrift::Changed => (Tone::Plain, '~'),
            FileDrift::Edited => (Tone::Warning, '~'),
            FileDrift::Removed => (Tone::Warning, '-'),
        };
        let restarted = if restarts.is_empty() { "nothing".to_owned() } else { list(restarts) };
        (tone, format!("{sign} {path} on {}: it {change}; this restarts {restarted}", list(hosts)))
    };
    hosts.into_iter().map(line).collect()
}
