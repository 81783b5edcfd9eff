//! Finds the objects that hold data, and follows their owner references upwards. Going downwards would take a list
//! of every object of every kind.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::PARALLEL_READS;
use crate::drivers::kube::{ApiError, Objects, Resource};
use crate::engine::parallel;
use crate::manifests::kinds::{self, Class, items};
use crate::model::components::part::ObjectId;
use crate::parse::object::{namespace_and_name, text};
use crate::planner::components::cascade::{Dependent, Lineage};
use crate::planner::components::judging::{STORAGE, holds_data};

const NAMESPACE: (&str, &str) = ("", "Namespace");
const DEFINITION: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");

/// An owner, as the objects in one namespace name it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reference {
    uid: String,
    api_version: String,
    id: ObjectId,
}

struct Found {
    uid: String,
    object: Dependent,
    owners: Vec<Reference>,
}

fn id_of((group, kind): (&str, &str), inner: bool, namespace: &str, name: &str) -> ObjectId {
    ObjectId { inner, group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
}

fn found(resource: &Resource, kind: &ObjectId, mut live: Value) -> Found {
    let ((namespace, name), inner) = (namespace_and_name(&live), kind.inner);
    let id = id_of((&kind.group, &kind.kind), inner, &namespace, &name);
    // The items of a list need not say it.
    if let Some(fields) = live.as_object_mut() {
        fields.insert("kind".into(), kind.kind.as_str().into());
    }
    let reference = |owner: &Value| {
        let api_version = text(&owner["apiVersion"]);
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        let id = id_of((group, &text(&owner["kind"])), inner, &namespace, &text(&owner["name"]));
        Reference { uid: text(&owner["uid"]), api_version, id }
    };
    let owners: Vec<_> = items(&live["metadata"]["ownerReferences"]).map(reference).collect();
    let object = Dependent {
        holds_data: holds_data(&id, &live)
            || matches!(kinds::class(&id), Class::Namespace | Class::Definition),
        owners: owners.iter().map(|owner| owner.uid.clone()).collect(),
        within: vec![
            id_of(NAMESPACE, inner, "", &namespace),
            id_of(DEFINITION, inner, "", &resource.definition(&id.group)),
        ],
        id,
    };
    Found { uid: text(&live["metadata"]["uid"]), object, owners }
}

/// Reads everything that deleting these objects could delete too. An object in a namespace can own only what is in that namespace.
pub async fn read(target: &Objects, deleted: &BTreeSet<ObjectId>) -> Result<Lineage, ApiError> {
    let mut namespaces: BTreeSet<&str> = deleted.iter().map(|id| id.namespace.as_str()).collect();
    let (inner, is_everywhere) = (deleted.iter().any(|id| id.inner), namespaces.contains(""));
    namespaces.retain(|namespace| !is_everywhere || namespace.is_empty());
    let mut next = Vec::new();
    for kind in [&STORAGE[..], &[("apps", "StatefulSet"), NAMESPACE, DEFINITION]].concat() {
        let kind = id_of(kind, inner, "", "");
        let Some(resource) = target.resource_of(&kind).await? else { continue };
        if resource.namespaced || is_everywhere {
            for namespace in &namespaces {
                next.extend(target.list(&resource, namespace, |live| found(&resource, &kind, live)).await?);
            }
        }
    }
    next.retain(|found| found.object.holds_data);

    let mut lineage = Lineage::default();
    while !next.is_empty() {
        let mut owners = BTreeMap::new();
        for found in next.drain(..) {
            owners.extend(found.owners.into_iter().map(|owner| (owner.uid.clone(), owner)));
            lineage.objects.insert(found.uid, found.object);
        }
        owners.retain(|uid, _| !lineage.objects.contains_key(uid) && !lineage.gone.contains(uid));
        let reads = owners.into_values().map(|owner| look_up(target, owner));
        let owners = parallel::try_all(PARALLEL_READS, reads).await?;
        for (uid, owner) in owners.into_iter().flatten() {
            match owner.filter(|owner| owner.uid == uid) {
                Some(owner) => next.push(owner),
                None => drop(lineage.gone.insert(uid)),
            }
        }
    }
    Ok(lineage)
}

/// The UID that was meant, and what has that name now. `None` for a reference that the collector cannot follow
/// either, and so never acts on.
async fn look_up(target: &Objects, owner: Reference) -> Result<Option<(String, Option<Found>)>, ApiError> {
    let resource = target.resource(&owner.api_version, &owner.id.kind).await?;
    let can_follow = |resource: &Resource| !(resource.namespaced && owner.id.namespace.is_empty());
    let Some(resource) = resource.filter(can_follow) else { return Ok(None) };
    let live = target.get(&resource, &owner.id).await?;
    Ok(Some((owner.uid, live.map(|live| found(&resource, &owner.id, live)))))
}
