//! What a plan does about components, as people read it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};

use super::plan::{Lines, Tone};
use super::table::headed;
use crate::model::components::release::{ObjectSource, ReleaseAction, ReleaseWork};
use crate::model::components::set::ComponentSet;
use crate::model::components::work::{Cascade, Change, ComponentWork, FieldChange, PartWork, Verb};
use crate::model::text::{count, list, or_dash};

/// For each object. JSON has them all.
const MOST_LINES: usize = 60;
const MOST_COMPARED: usize = 10_000;
const LONGEST_VALUE: usize = 200;

/// A word for how it stands, and what there is to add.
fn standing(part: &PartWork) -> (&'static str, String) {
    let having = |verb| part.changes.iter().filter(|change| change.verb == verb).count();
    let tally = [
        (having(Verb::Create), "new"),
        (having(Verb::Update) + having(Verb::Rerun), "changed"),
        (having(Verb::Restore), "drifted"),
        (having(Verb::Apply), "unread"),
        (part.deletes().count(), "to delete"),
        (part.unchanged, "unchanged"),
    ];
    let tally =
        list(tally.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
    let action = part.release.as_ref().map(|release| release.action);
    match &part.skipped {
        Some(why) if tally.is_empty() => ("skipped", why.clone()),
        Some(why) => ("skipped", format!("{why}; {tally}")),
        None if !part.has_work() => ("installed", tally),
        None if action == Some(ReleaseAction::Restore) => {
            ("drifted", format!("someone changed its release with Helm; {tally}"))
        }
        None if action.is_none()
            && part.uninstalls.is_empty()
            && part.changes.is_empty()
            && part.prunes.is_empty()
            && part.issue.is_none() =>
        {
            ("unfinished", "applied, and never seen ready".into())
        }
        None if having(Verb::Restore) > 0 => ("drifted", tally),
        None if part.stages.is_empty() && part.unchanged == 0 => ("removed", tally),
        None => ("pending", tally),
    }
}

#[derive(Serialize)]
pub struct Standing<'a> {
    name: &'a str,
    state: &'static str,
    detail: String,
    changes: &'a [Change],
}

impl std::fmt::Display for Standing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is {}: {}", self.name, self.state, self.detail)
    }
}

impl Standing<'_> {
    pub fn is_well(&self) -> bool {
        ["installed", "skipped"].contains(&self.state)
    }
}

/// `troubles` say why those that were installed do not work now.
pub fn standings<'a>(work: &'a ComponentWork, troubles: &BTreeMap<String, String>) -> Vec<Standing<'a>> {
    let of = |part: &'a PartWork| {
        let (state, detail) = match (standing(part), troubles.get(&part.name)) {
            (("installed", _), Some(why)) => ("not-ready", why.clone()),
            (standing, _) => standing,
        };
        Standing { name: &part.name, state, detail, changes: &part.changes }
    };
    work.parts.iter().map(of).collect()
}

/// A table, and then whatever has drifted.
pub fn report(work: &ComponentWork, standings: &[Standing]) -> Lines {
    if standings.is_empty() {
        return vec![(Tone::Quiet, "There are no components.".into())];
    }
    let rows = standings.iter().map(|row| [row.name.to_owned(), row.state.to_owned(), row.detail.clone()]);
    let tones = standings.iter().map(|row| match row.state {
        "installed" => Tone::Good,
        "skipped" => Tone::Quiet,
        _ => Tone::Warning,
    });
    let table = headed(["COMPONENT", "STATE", "DETAIL"], rows);
    let mut lines: Lines = [Tone::Heading].into_iter().chain(tones).zip(table).collect();
    let changes = work.parts.iter().flat_map(|part| &part.changes);
    let drifted = Vec::from_iter(changes.filter(|change| change.verb == Verb::Restore));
    if !drifted.is_empty() {
        lines.push((Tone::Plain, String::new()));
    }
    lines.extend(drifted.into_iter().flat_map(|change| changed(change, false)));
    lines
}

fn set_state(set: &ComponentSet) -> &'static str {
    match (&set.spec, &set.status.applied) {
        _ if set.deleting => "deleting",
        (Err(_), _) => "wrong-spec",
        (_, None) => "not-applied",
        (Ok(spec), Some(applied)) if spec != applied => "edited",
        _ => "applied",
    }
}

pub fn set_json(set: &ComponentSet) -> Value {
    let spec = set.status.applied.as_ref().or(set.spec.as_ref().ok());
    let is_karmada = spec.is_some_and(|spec| spec.karmada.is_some());
    json!({"set": set.id, "karmada": is_karmada, "target": spec.map(|spec| spec.site()), "state": set_state(set), "plan": set.status.plan})
}

pub fn set_rows(sets: &[ComponentSet]) -> Vec<String> {
    if sets.is_empty() {
        return vec!["There are no sets of components. Name a cluster to see its own.".into()];
    }
    let row = |set: &ComponentSet| {
        let spec = set.status.applied.as_ref().or(set.spec.as_ref().ok());
        let kind = if spec.is_some_and(|spec| spec.karmada.is_some()) { "karmada" } else { "components" };
        let plan = Some(&set.status.plan).filter(|plan| !plan.is_empty());
        let (name, target) = (format!("{kind}/{}", set.id.name), or_dash(spec.map(|spec| spec.site())));
        [set.id.namespace.clone(), name, target, set_state(set).into(), or_dash(plan)]
    };
    headed(["NAMESPACE", "SET", "TARGET", "SPEC", "LAST PLAN"], sets.iter().map(row))
}

pub fn lines(work: &ComponentWork) -> Lines {
    let mut lines = Lines::new();
    let is_shown = |part: &&PartWork| part.skipped.is_some() || part.has_work() || part.unchanged > 0;
    for part in work.parts.iter().filter(is_shown) {
        lines.push(match standing(part) {
            ("pending" | "installed", detail) if !detail.is_empty() => {
                (if part.has_work() { Tone::Plain } else { Tone::Quiet }, format!("{}: {detail}", part.name))
            }
            ("pending", _) => (Tone::Plain, format!("{}:", part.name)),
            ("skipped", why) => (Tone::Quiet, format!("{}: skipped: {why}", part.name)),
            (word, detail) => (Tone::Warning, format!("{}: {word}: {detail}", part.name)),
        });
        if let Some(issue) = &part.issue {
            lines.push((Tone::Good, format!("  + certificates, kept in Secret {}", issue.store)));
        }
        lines.extend(part.release.iter().chain(&part.uninstalls).flat_map(release));
        lines.extend(part.changes.iter().flat_map(|change| changed(change, part.built_in)));
        for prune in &part.prunes {
            lines.push(match &prune.stays {
                Some(why) => (Tone::Quiet, format!("  = {} {why}", prune.id)),
                None => (Tone::Bad, format!("  - {}", prune.id)),
            });
            lines.extend(collected(prune.cascade.as_ref()));
        }
    }
    lines
}

fn release(ReleaseWork { id, action, chart, hooks, .. }: &ReleaseWork) -> Lines {
    let to = chart
        .as_ref()
        .map(|chart| format!("{} (sha256 {})", chart.title, chart.sha256.short()))
        .unwrap_or_default();
    let heading = match action {
        ReleaseAction::Install => format!("installs {to} as the release {id}"),
        ReleaseAction::Upgrade => format!("upgrades the release {id} to {to}"),
        ReleaseAction::TakeOver => format!("upgrades the release {id}, which Quorate takes over, to {to}"),
        ReleaseAction::Convert => format!("makes these objects the release {id} of {to}"),
        ReleaseAction::Restore => format!("brings the release {id} back to {to}"),
        ReleaseAction::Check => format!("upgrades the release {id} if {to} renders differently by then"),
        ReleaseAction::Uninstall => format!("uninstalls the release {id}"),
    };
    let mut lines = vec![(Tone::Plain, format!("  Helm {heading}"))];
    if let Some(chart) = chart {
        if chart.objects == ObjectSource::Deferred {
            let note =
                "  The chart is rendered when its turn comes, so its objects may differ from those below";
            lines.push((Tone::Warning, note.into()));
        }
        if !chart.kept_values.is_empty() {
            lines.push((
                Tone::Plain,
                format!("  It keeps these values, which the spec does not set: {}", list(&chart.kept_values)),
            ));
        }
    }
    for hook in hooks {
        let (tone, note) =
            if hook.loses_data { (Tone::Bad, " (it is deleted with its data)") } else { (Tone::Plain, "") };
        lines.push((tone, format!("  > {} hook: {}{note}", hook.event, hook.id)));
        lines.extend(collected(hook.cascade.as_ref()));
        if matches!(hook.id.kind.as_str(), "Job" | "Pod") {
            lines.extend(indented(hook.manifest.lines().map(cut).collect()));
        }
    }
    lines
}

fn indented(mut body: Vec<String>) -> impl Iterator<Item = (Tone, String)> {
    if body.len() > MOST_LINES {
        let more = count(body.split_off(MOST_LINES).len(), "more line");
        body.push(format!("and {more}; -o json has them all"));
    }
    body.into_iter().map(|line| (Tone::Quiet, format!("      {line}")))
}

fn collected(cascade: Option<&Cascade>) -> Lines {
    match cascade {
        None => Vec::new(),
        Some(Cascade::Unknown) => vec![(Tone::Bad, "      ? whatever it owns goes with it".into())],
        Some(Cascade::Takes(ids)) => {
            ids.iter().map(|id| (Tone::Bad, format!("      - {id} goes with it"))).collect()
        }
    }
}

fn changed(change: &Change, built_in: bool) -> Lines {
    let (tone, mark, note) = match change.verb {
        Verb::Create => (Tone::Good, '+', ""),
        Verb::Update if change.foreign => {
            (Tone::Warning, '~', " (Quorate did not make it, and never deletes it)")
        }
        Verb::Update => (Tone::Warning, '~', ""),
        Verb::Restore if change.fields.is_empty() => (Tone::Warning, '!', " (drift: it was deleted)"),
        Verb::Restore => (Tone::Warning, '!', " (drift: it was edited)"),
        Verb::Apply => (Tone::Warning, '?', " (the live object could not be read)"),
        Verb::Rerun => (Tone::Warning, '~', " (it failed, and runs again)"),
    };
    let manifest = change.manifest.lines();
    let body: Vec<String> = match change.verb {
        // These are long, and the same for everyone but for the images.
        Verb::Create | Verb::Apply if built_in || change.id.kind == "CustomResourceDefinition" => {
            let fields = manifest.map(|line| line.trim_start_matches([' ', '-']));
            fields.filter(|line| built_in && line.starts_with("image: ")).map(str::to_owned).collect()
        }
        Verb::Create | Verb::Apply => manifest.map(cut).collect(),
        _ => change.fields.iter().flat_map(field).collect(),
    };
    let mut lines = vec![(tone, format!("  {mark} {}{note}", change.id))];
    lines.extend(indented(body));
    lines.extend(collected(change.cascade.as_ref()));
    lines
}

fn field(FieldChange { field, from, to }: &FieldChange) -> Vec<String> {
    let [old, new] = [from, to].map(|side| side.as_deref().unwrap_or_default());
    if old.contains('\n') || new.contains('\n') {
        // Finding the fewest changes takes time by the square of their number.
        if old.lines().count() + new.lines().count() > MOST_COMPARED {
            let only_in = |mark: char, text: &str, other: &str| {
                let known: BTreeSet<&str> = other.lines().collect();
                let lines = text.lines().filter(|line| !known.contains(line));
                lines.map(|line| format!("  {mark} {}", cut(line.trim_end()))).collect::<Vec<_>>()
            };
            let heading = format!("~ {field}, without the lines that only moved or are repeated:");
            return [vec![heading], only_in('-', old, new), only_in('+', new, old)].concat();
        }
        let diff = similar::TextDiff::from_lines(old, new);
        let changed = diff.iter_all_changes().filter(|line| line.tag() != similar::ChangeTag::Equal);
        let changed = changed.map(|line| format!("  {} {}", line.tag(), cut(line.value().trim_end())));
        return [format!("~ {field}:")].into_iter().chain(changed).collect();
    }
    vec![match (from, to) {
        (None, _) => format!("+ {field}: {}", cut(new)),
        (_, None) => format!("- {field}: {}", cut(old)),
        _ => format!("~ {field}: {} → {}", cut(old), cut(new)),
    }]
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}… (-o json has the rest)", &text[..end]),
        None => text.to_owned(),
    }
}
