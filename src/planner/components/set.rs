//! The plan for a QuorateComponents, before its target has been looked at.

use crate::interop::karmada;
use crate::model::components::set::{ComponentSet, SetSpec, queue_of};
use crate::model::ids::ClusterId;
use crate::model::plan::{BlockerKind, Content, Inputs, Intent, Plan};

/// `floor` is how many approvals the target cluster itself asks for.
pub fn draft(
    id: &ClusterId,
    spec: &SetSpec,
    from_file: bool,
    stored: Option<&ComponentSet>,
    intent: Intent,
    floor: usize,
) -> Plan {
    let (name, applied) = (&id.name, stored.and_then(|stored| stored.status.applied.as_ref()));
    let stored_spec = stored.and_then(|stored| stored.spec.as_ref().ok());
    let mut inputs = Inputs::queued(intent, queue_of(id), stored.map(|stored| stored.uid.clone()));
    (inputs.subject.from_file, inputs.subject.generation) =
        (from_file, stored.map_or(0, |stored| stored.generation));
    inputs.deletes = intent == Intent::Destroy || stored.is_some_and(|stored| stored.deleting);
    inputs.records_spec = !inputs.deletes && (applied != Some(spec) || stored_spec != Some(spec));
    inputs.approvals_needed = [applied, stored_spec, Some(spec)]
        .into_iter()
        .flatten()
        .map(SetSpec::approvals)
        .fold(floor, usize::max);

    let blocker = if !matches!(intent, Intent::Apply | Intent::Destroy) {
        Some(BlockerKind::NotBuildable.blocks(
            format!("{name} is a set of components, and has no hosts"),
            "Use `quorate apply` or `quorate destroy`",
        ))
    } else if inputs.deletes && from_file {
        Some(BlockerKind::ClusterDeleting.blocks(
            format!("{name} is being deleted"),
            format!("Finish that with `{}`", applied.unwrap_or(spec).command("apply", id)),
        ))
    } else if !inputs.deletes && spec.karmada.as_ref().is_some_and(|given| karmada::is_suspended(&given.spec))
    {
        Some(BlockerKind::NotBuildable.blocks(format!("{name} is suspended"), "Take spec.suspend out"))
    } else if let Some(applied) =
        applied.filter(|applied| applied.karmada.is_some() != spec.karmada.is_some())
    {
        let kind =
            if applied.karmada.is_some() { "a Karmada control plane" } else { "a set of other components" };
        Some(BlockerKind::ForeignObject.blocks(format!("{name} is {kind} already"), "Choose another name"))
    } else {
        let destroy = applied.unwrap_or(spec).command("destroy", id);
        let fixed = applied
            .and_then(|applied| karmada::fixed_change(applied.karmada.as_ref()?, spec.karmada.as_ref()?));
        fixed.map(|field| BlockerKind::FixedField.blocks(
            format!("Karmada {name} is installed, and its {field} cannot be changed"),
            format!("Put that back, or give another control plane another name. `{destroy}` makes way for a new one"),
        ))
    };
    Plan {
        blockers: Vec::from_iter(blocker),
        ..Plan::stored(Content { inputs, steps: Vec::new() }, Vec::new())
    }
}
