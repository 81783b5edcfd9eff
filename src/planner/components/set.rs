//! The plan for a QuorateComponents, before its target has been looked at.

use crate::interop::karmada;
use crate::model::components::owner::SetWork;
use crate::model::components::set::{ComponentSet, SetSpec, SetStatus, Site};
use crate::model::components::work::ComponentWork;
use crate::model::ids::{SetId, Uid};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{Blocker, BlockerKind, Intent};

/// `floor` is how many approvals the target cluster itself asks for.
pub fn approvals_needed(spec: &SetSpec, stored: Option<&ComponentSet>, floor: usize) -> usize {
    let applied = stored.and_then(|stored| stored.status.applied.as_ref());
    let stored = stored.and_then(|stored| stored.spec.as_ref().ok());
    [applied, stored, Some(spec)].into_iter().flatten().map(SetSpec::approvals).fold(floor, usize::max)
}

/// It has no parts yet. The error is why a stored spec cannot be used.
pub fn draft(
    id: &SetId,
    file: Option<&SetSpec>,
    stored: Option<&ComponentSet>,
    intent: Intent,
    options: &PlanOptions,
) -> Result<SetWork, String> {
    let applied = stored.and_then(|stored| stored.status.applied.clone());
    let deletes = intent == Intent::Destroy || stored.is_some_and(|stored| stored.deleting);
    let spec = match file {
        Some(spec) => spec.clone(),
        // An edit that nobody approved must not point an uninstall at another cluster.
        None if deletes => applied.clone().unwrap_or_default(),
        None => stored.ok_or_else(String::new)?.spec.clone()?,
    };
    let is_recorded =
        applied.as_ref() == Some(&spec) && stored.is_some_and(|stored| stored.spec.as_ref() == Ok(&spec));
    Ok(SetWork {
        id: id.clone(),
        uid: stored.map(|stored| stored.uid.clone()),
        generation: stored.map_or(0, |stored| stored.generation),
        from_file: file.is_some(),
        intent,
        options: options.clone(),
        records_spec: !deletes && !is_recorded,
        deletes,
        components: ComponentWork::empty(spec.site(), id.queue().to_string()),
        spec,
        applied,
    })
}

/// The command that forgets a set whose target is gone.
pub fn abandon_command(SetId { namespace, name }: &SetId) -> String {
    format!("quorate destroy components/{name} -n {namespace} --abandon {name}")
}

/// Whether the target, which has this `identity`, is another cluster than the one that the set was installed in.
/// That blocks the plan, or else gives a warning.
pub fn check_target(
    work: &SetWork,
    status: &SetStatus,
    identity: Option<&Uid>,
) -> Result<Option<String>, Blocker> {
    let (site, Some(old)) = (&work.components.site, status.applied.as_ref().map(SetSpec::site)) else {
        return Ok(None);
    };
    if status.identity.as_ref() == identity && (identity.is_some() || old == *site) {
        return Ok(None);
    }
    if !work.deletes && (work.from_file || !matches!(site, Site::Context(_))) {
        return Ok(Some(format!(
            "this may not be the cluster that it was installed in ({old}). Nothing is changed in that one"
        )));
    }
    let remedy = match site {
        Site::KubeconfigSecret(name) => format!("Put that cluster's kubeconfig back in Secret {name}"),
        _ => "Name that cluster with --target-context".to_owned(),
    };
    Err(BlockerKind::TargetUnknown.blocks(
        format!("{site} is not the cluster that {} was installed in", work.id.name),
        format!("{remedy}. If it is gone, run `{}`", abandon_command(&work.id)),
    ))
}

/// What rules the plan out, whatever its target has.
pub fn refusal(work: &SetWork) -> Option<Blocker> {
    let SetWork { id, spec, intent, from_file, deletes, .. } = work;
    let (name, applied) = (&id.name, work.applied.as_ref());
    if !matches!(intent, Intent::Apply | Intent::Destroy) {
        let detail = format!("{name} is a set of components, and has no hosts");
        Some(BlockerKind::NotBuildable.blocks(detail, "Use `quorate apply` or `quorate destroy`"))
    } else if *deletes && *from_file {
        let remedy = format!("Finish that with `{}`", applied.unwrap_or(spec).command("apply", id));
        Some(BlockerKind::ClusterDeleting.blocks(format!("{name} is being deleted"), remedy))
    } else if !deletes && spec.karmada.as_ref().is_some_and(|given| karmada::is_suspended(&given.spec)) {
        Some(BlockerKind::NotBuildable.blocks(format!("{name} is suspended"), "Remove spec.suspend"))
    } else if applied?.karmada.is_some() != spec.karmada.is_some() {
        let kind =
            if spec.karmada.is_none() { "a Karmada control plane" } else { "a set of other components" };
        Some(BlockerKind::ForeignObject.blocks(format!("{name} is {kind} already"), "Choose another name"))
    } else {
        let field = karmada::fixed_change(applied?.karmada.as_ref()?, spec.karmada.as_ref()?)?;
        let destroy = applied?.command("destroy", id);
        Some(BlockerKind::FixedField.blocks(
    format!("Karmada {name} is installed, and its {field} cannot be changed"),
    format!("Undo that change, or give the new control plane another name. `{destroy}` removes the old one"),
    ))
    }
}
