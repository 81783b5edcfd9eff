//! Fits rendered parts to their target: namespaces, what waits for what, and what is skipped.

use std::collections::{BTreeMap, BTreeSet};

use crate::manifests::kinds::{self, Class, Definitions};
use crate::manifests::readiness::has_no_replicas;
use crate::manifests::release::runs_at;
use crate::model::components::part::{Absence, Bundle, Object, ObjectId, Part};
use crate::model::components::spec::in_order;
use crate::model::components::work::Setting;

/// As [`Setting::unserved`] has it.
pub fn served_as(object: &Object) -> String {
    format!("{} in {}", object.id().kind, object.api_version())
}

/// The same parts, each after those that it needs.
pub fn arrange(mut bundle: Bundle, setting: &Setting) -> Result<Bundle, String> {
    give_namespaces(&mut bundle, setting);
    let providers = providers(&bundle)?;
    for part in &mut bundle.parts {
        let implied = part.objects.iter().flat_map(|object| {
            let id = object.id();
            [Provided::Kind(id.inner, kinds::qualified(&id)), Provided::Namespace(id.inner, id.namespace)]
        });
        let implied = implied.filter_map(|needed| providers.get(&needed)).filter(|name| **name != part.name);
        part.after = implied.chain(&part.after).cloned().collect::<BTreeSet<_>>().into_iter().collect();
    }
    let needs =
        bundle.parts.iter().map(|part| (part.name.as_str(), part.after.iter().map(String::as_str).collect()));
    let cause = "these components wait for each other, counting the CRDs and namespaces that they use";
    let order =
        in_order(&Vec::from_iter(needs)).map_err(|cycle| format!("{cause}: {}", cycle.join(" → ")))?;
    let order: BTreeMap<String, usize> = order.into_iter().map(str::to_owned).zip(0..).collect();
    bundle.parts.sort_by_key(|part| order.get(&part.name).copied());

    let defined = Definitions::among(bundle.parts.iter().flat_map(|part| &part.objects));
    let first_unserved = |part: &Part| {
        let undefined = part.objects.iter().filter(|object| !object.inner && !defined.serve(object));
        undefined.map(served_as).find(|kind| setting.unserved.contains(kind))
    };
    let unserved = Vec::from_iter(bundle.parts.iter().map(first_unserved));
    let mut absent = BTreeSet::new();
    for (part, unserved) in bundle.parts.iter_mut().zip(unserved) {
        // The reason is part of the plan's digest.
        let why = if let Some(need) = part.after.iter().find(|need| absent.contains(*need)) {
            Some(format!("it needs {need}, which is skipped"))
        } else if setting.no_pods.is_some() && needs_pods(part) {
            setting.no_pods.clone()
        } else {
            unserved.filter(|_| part.optional).map(|kind| format!("the target serves no {kind}"))
        };
        part.absent = part.absent.take().or(why.map(Absence::Missing));
        if part.absent.is_some() {
            absent.insert(part.name.clone());
        } else if is_scaled_to_zero(part) && part.objects.iter().any(|object| object.late) {
            let name = &part.name;
            bundle
                .warnings
                .push(format!("{name} has no replicas, so it is not registered: nothing would answer"));
            part.objects.retain(|object| !object.late);
        }
        part.objects.sort_by_key(|object| kinds::class(&object.id()));
    }
    Ok(bundle)
}

pub fn workloads(part: &Part) -> impl Iterator<Item = &Object> {
    part.objects.iter().filter(|object| !object.inner && kinds::class(&object.id()) == Class::Workload)
}

fn needs_pods(part: &Part) -> bool {
    let events = ["pre-install", "post-install", "pre-upgrade", "post-upgrade"];
    let mut hooks = part.hooks().filter(|hook| events.iter().any(|event| runs_at(&hook.value, event)));
    workloads(part).any(|object| !has_no_replicas(&object.value))
        || hooks.any(|hook| kinds::class(&hook.id()) == Class::Workload)
}

pub fn is_scaled_to_zero(part: &Part) -> bool {
    workloads(part).next().is_some() && workloads(part).all(|object| has_no_replicas(&object.value))
}

fn give_namespaces(bundle: &mut Bundle, setting: &Setting) {
    let objects = bundle.parts.iter().flat_map(|part| &part.objects);
    let defined = objects
        .filter(|crd| crd.value["spec"]["scope"] == "Cluster")
        .filter_map(|crd| kinds::defined_by(&crd.value));
    let cluster_kinds: BTreeSet<String> = defined.chain(setting.cluster_kinds.iter().cloned()).collect();
    for Part { objects, namespace, release, .. } in &mut bundle.parts {
        for object in objects.iter_mut().chain(release.iter_mut().flat_map(|release| &mut release.hooks)) {
            let id = object.id();
            let Some(metadata) = object.value["metadata"].as_object_mut() else { continue };
            if kinds::is_cluster_scoped(&id) || cluster_kinds.contains(&kinds::qualified(&id)) {
                metadata.remove("namespace");
            } else if id.namespace.is_empty() && !id.inner {
                metadata.insert("namespace".into(), namespace.as_str().into());
            }
        }
    }
}

/// In the target, or in the inner API.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Provided {
    Kind(bool, String),
    Namespace(bool, String),
}

fn providers(bundle: &Bundle) -> Result<BTreeMap<Provided, String>, String> {
    let (mut providers, mut owners) = (BTreeMap::new(), BTreeMap::<ObjectId, &str>::new());
    let objects = bundle.parts.iter().flat_map(|part| part.objects.iter().map(move |object| (part, object)));
    let mut releases = BTreeMap::new();
    for (part, release) in bundle.releases() {
        if let Some(other) = releases.insert(&release.id, &part.name) {
            return Err(format!(
                "components {other} and {} are both the release {}. Set helm.release in one",
                part.name, release.id
            ));
        }
    }
    for (part, object) in objects {
        let id = object.id();
        let namespace =
            (kinds::class(&id) == Class::Namespace).then(|| Provided::Namespace(id.inner, id.name.clone()));
        let provided =
            kinds::defined_by(&object.value).map(|kind| Provided::Kind(id.inner, kind)).or(namespace);
        providers.extend(provided.map(|provided| (provided, part.name.clone())));
        match owners.insert(id.clone(), &part.name) {
            Some(other) if other == part.name => return Err(format!("component {other} has {id} twice")),
            Some(other) => return Err(format!("components {other} and {} both have {id}", part.name)),
            None => {}
        }
    }
    Ok(providers)
}
