//! What a reviewer needs beyond a plan's own lists: how the spec changes, and what happens to quorum.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::model::etcd::membership::Tally;
use crate::model::ids::Digest;
use crate::model::plan::step::{Action, BuildStep, MemberStep, Step, StepId};
use crate::model::plan::{ClusterWork, Content, Inputs, Work};
use crate::model::program::Program;
use crate::model::spec::ClusterSpec;
use crate::model::spec::files::FileSpec;
use crate::model::text::count;
use crate::parse::yaml::{field, flow};

/// Null stands for a field that is not set.
#[derive(Debug, PartialEq, Serialize)]
pub struct SpecChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

impl std::fmt::Display for SpecChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { field, from: Value::Null, to } => write!(f, "+ {field}: {}", flow(to)),
            Self { field, from, to: Value::Null } => write!(f, "- {field}: {}", flow(from)),
            Self { field, from, to } => write!(f, "~ {field}: {} → {}", flow(from), flow(to)),
        }
    }
}

/// Against the applied spec. A first plan adds all of it.
pub fn spec_changes(inputs: &Inputs) -> Vec<SpecChange> {
    let mut changes = Vec::new();
    let mut compare_specs =
        |old, new| compare("", &by_name(old, "components"), &by_name(new, "components"), &mut changes);
    if let Work::CatchUp { subject, found, .. } = &inputs.work
        && !subject.from_file
    {
        let mut raised = subject.spec.clone();
        found.raise(&mut raised);
        compare_specs(json!(subject.spec), json!(raised));
    }
    if let Some(work) = inputs.cluster_work().filter(|work| work.records_spec) {
        compare_specs(
            work.replaces.as_ref().map_or(json!({"roles": {}}), by_path),
            by_path(&work.subject.spec),
        );
    }
    if let Some(work) = inputs.set_work().filter(|work| work.records_spec) {
        compare_specs(json!(work.applied.clone().unwrap_or_default()), json!(work.spec));
    }
    changes
}

/// Files are compared one by one. Their content has a section of its own, and here is only summed up.
fn by_path(spec: &ClusterSpec) -> Value {
    let mut value = json!(spec);
    value["files"].take();
    for file in &spec.setup.files {
        let summary = |text: &String| {
            format!("{} ({})", count(text.lines().count(), "line"), Digest::of(text.as_bytes()).short())
        };
        let mut entry = json!(FileSpec { content: file.content.as_ref().map(summary), ..file.clone() });
        if let Some(fields) = entry.as_object_mut() {
            fields.retain(|key, _| key != "path" && key != "roles");
        }
        value[format!("files[{}]", super::spec_files::name(file))] = entry;
    }
    value
}

/// Components are compared one by one. Their objects have a section of their own, and here are only summed up.
fn by_name(mut spec: Value, list: &str) -> Value {
    let Some(fields) = spec.as_object_mut() else { return spec };
    let components = fields.remove(list).and_then(|list| list.as_array().cloned()).unwrap_or_default();
    for mut component in components.into_iter().map(|component| by_name(component, "children")) {
        let name = component.as_object_mut().and_then(|fields| fields.remove("name")).unwrap_or_default();
        if let Some(objects) = component["objects"].as_array() {
            let sum = Digest::of(json!(objects).to_string().as_bytes());
            component["objects"] = format!("{} ({})", count(objects.len(), "object"), sum.short()).into();
        }
        if let Some(sum) = component["rendered"]["sha256"].as_str().and_then(|sum| sum.get(..Digest::SHORT)) {
            component["rendered"] = format!("{} ({sum})", flow(&component["rendered"]["from"])).into();
        }
        fields.insert(field(list, &flow(&name)), component);
    }
    spec
}

fn compare(path: &str, old: &Value, new: &Value, changes: &mut Vec<SpecChange>) {
    if let (Value::Object(before), Value::Object(after)) = (old, new) {
        for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            compare(&field(path, key), &old[key], &new[key], changes);
        }
    } else if old != new {
        changes.push(SpecChange { field: path.to_owned(), from: old.clone(), to: new.clone() });
    }
}

#[derive(Serialize)]
pub struct QuorumAfter<'a> {
    pub step: &'a StepId,
    #[serde(skip)]
    pub action: &'a Action,
    pub voters: usize,
    pub up: usize,
    /// How many may then fail. `None` while there is no quorum.
    pub survives: Option<usize>,
}

/// One entry for each step that starts, promotes or removes a voter.
pub fn quorum_steps(Content { inputs, steps }: &Content) -> Vec<QuorumAfter<'_>> {
    let Some(build) = inputs.cluster_work().and_then(ClusterWork::build) else { return Vec::new() };
    let running = &build.running;
    let is_start = |action: &Action| matches!(action, Action::Build(BuildStep::Start { program: Program::Etcd, host }) if !running.contains(host));
    let (work, voters) = (build.membership.as_ref(), build.members.len());
    let mut tally = work.map_or(Tally { voters, healthy: running.len() }, |work| work.before);
    let each = steps.iter().filter_map(|Step { id, action, .. }| {
        tally = match (action, work) {
            (Action::Member(MemberStep::RemoveMember { host }), Some(work)) => {
                tally.without(work.removal(host)?.state)
            }
            (Action::Member(MemberStep::Promote { .. }), _) => tally.with_newcomer(),
            (_, None) if is_start(action) => Tally { healthy: tally.healthy + 1, ..tally },
            _ => return None,
        };
        let Tally { voters, healthy: up } = tally;
        Some(QuorumAfter { step: id, action, voters, up, survives: tally.margin() })
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::plan::Intent;
    use crate::planner::fixtures::{plan, subject, three_racks, three_voters};

    #[test]
    fn a_review_has_the_changed_fields_and_the_quorum_after_each_start() {
        let mut content = plan(&three_voters(), Intent::Bootstrap, &three_racks()).content;
        let lines =
            |inputs: &Inputs| spec_changes(inputs).iter().map(ToString::to_string).collect::<Vec<_>>();
        assert_eq!(lines(&content.inputs), ["+ roles.controlPlane: {active: 3, spreadBy: rack, standby: 0}"]);
        let Work::Cluster(work) = &mut content.inputs.work else { panic!("not a plan for a cluster") };
        work.replaces = Some(subject(json!({"controlPlane": {"active": 1}, "worker": {"active": 2}})).spec);
        let expected = [
            "~ roles.controlPlane.active: 1 → 3",
            "+ roles.controlPlane.spreadBy: rack",
            "- roles.worker: {active: 2, standby: 0}",
        ];
        assert_eq!(lines(&content.inputs), expected);
        let after: Vec<_> = quorum_steps(&content).iter().map(|after| (after.up, after.survives)).collect();
        assert_eq!(after, [(1, None), (2, Some(0)), (3, Some(1))]);
    }
}
