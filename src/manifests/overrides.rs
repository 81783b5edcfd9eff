//! Sets a component's replicas, images, feature gates and extra arguments in its workloads.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat;

use serde_json::Value;

use super::kinds;
use crate::model::components::part::Object;
use crate::model::components::spec::ComponentSpec;
use crate::model::text::list;
use crate::parse::object::{text, texts};

/// A chart's `hooks` take the images, and one of them can be the `workload` that is named.
/// A setting that reaches nothing is a mistake: the field, and what is wrong with it.
pub fn apply(
    spec: &ComponentSpec,
    objects: &mut [Object],
    hooks: &mut [Object],
) -> Result<(), (&'static str, String)> {
    let (mut workloads, mut containers) = (Vec::new(), BTreeSet::new());
    let mut unused = BTreeSet::from_iter(spec.images.keys());
    let (mut scaled, mut chosen) = (0, 0);
    for (object, is_hook) in objects.iter_mut().zip(repeat(false)).chain(hooks.iter_mut().zip(repeat(true))) {
        let id = object.id();
        let is_chosen = spec.workload.as_ref().map_or(!is_hook, |name| *name == id.name);
        let Some(pod) = kinds::pod_spec(&id).and_then(|pod| object.value.pointer_mut(pod)) else { continue };
        for field in ["containers", "initContainers"] {
            for container in pod.get_mut(field).and_then(Value::as_array_mut).into_iter().flatten() {
                let [name, image] = ["name", "image"].map(|key| text(&container[key]));
                let keys = [name.as_str(), repository(&image)];
                if let Some((key, new)) = keys.into_iter().find_map(|key| spec.images.get_key_value(key)) {
                    container["image"] = new.as_str().into();
                    unused.remove(key);
                }
                containers.insert(name);
            }
        }
        if is_chosen && let Some(main) = pod.pointer_mut("/containers/0") {
            set_flags(main, spec);
            chosen += 1;
        }
        let is_scalable = is_chosen && kinds::rolls(&id) && id.kind != "DaemonSet";
        if is_scalable && let Some(replicas) = spec.replicas {
            object.value["spec"]["replicas"] = replicas.into();
            scaled += 1;
        }
        workloads.push(id.name);
    }
    let flags = if spec.extra_args.is_empty() { "featureGates" } else { "extraArgs" };
    let has_flags = !(spec.extra_args.is_empty() && spec.feature_gates.is_empty());
    let or_none = |names: String| if names.is_empty() { "none".into() } else { names };
    let (workloads, containers) = (or_none(list(workloads)), or_none(list(containers)));
    if let Some(key) = unused.first() {
        Err(("images", format!("no container or image is called {key:?}; its containers are {containers}")))
    } else if spec.workload.is_some() && chosen == 0 {
        Err(("workload", format!("there is no such workload; it has {workloads}")))
    } else if spec.replicas.is_some() && scaled == 0 {
        Err(("replicas", "there is no Deployment or StatefulSet to scale".into()))
    } else if has_flags && chosen != 1 {
        Err((flags, format!("these are for one workload, named by workload; it has {workloads}")))
    } else {
        Ok(())
    }
}

fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}

fn set_flags(container: &mut Value, spec: &ComponentSpec) {
    for (name, value) in &spec.extra_args {
        set_flag(container, name, |_| value.clone());
    }
    if !spec.feature_gates.is_empty() {
        set_flag(container, "feature-gates", |old| {
            let old = old.split(',').filter_map(|gate| gate.split_once('='));
            let mut gates = BTreeMap::from_iter(old.map(|(gate, on)| (gate.trim(), on.to_owned())));
            gates.extend(spec.feature_gates.iter().map(|(gate, on)| (gate.as_str(), on.to_string())));
            gates.iter().map(|(gate, on)| format!("{gate}={on}")).collect::<Vec<_>>().join(",")
        });
    }
}

/// Replaces the flag where it stands, in either spelling, or adds it at the end.
fn set_flag(container: &mut Value, name: &str, value: impl Fn(&str) -> String) {
    let (bare, joined) = (format!("--{name}"), format!("--{name}="));
    let words = |field: &str| Vec::from_iter(texts(&container[field]));
    let is_it = |word: &String| *word == bare || word.starts_with(&joined);
    let field = if words("command").iter().any(is_it) { "command" } else { "args" };
    let mut words = words(field);
    match words.iter().rposition(is_it) {
        Some(at) => {
            let has_value_after =
                words[at] == bare && words.get(at + 1).is_some_and(|next| !next.starts_with('-'));
            let old = if has_value_after { words.remove(at + 1) } else { words[at].replacen(&joined, "", 1) };
            words[at] = format!("{joined}{}", value(&old));
        }
        None => words.push(format!("{joined}{}", value(""))),
    }
    container[field] = words.into();
}
