//! Reads what a target serves, and what it has of a bundle.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{OWN, PARALLEL_READS};
use crate::drivers::kube::{ApiError, Objects};
use crate::manifests::readiness::{self, State};
use crate::manifests::{kinds, names};
use crate::model::components::ledger::Ledger;
use crate::model::components::part::{Bundle, Object, ObjectId, Part};
use crate::model::components::work::ComponentWork;
use crate::model::text::list;
use crate::parse::object::{namespace_and_name, text};
use crate::planner::components::LiveObjects;
use crate::planner::components::arrange::served_as;

fn objects(bundle: &Bundle) -> impl Iterator<Item = &Object> {
    bundle.parts.iter().flat_map(|part| &part.objects)
}

/// Whether the group of `id` is served by these components themselves, and is down. The plan may be what repairs it.
fn is_own_outage(error: &ApiError, id: &ObjectId, bundle: &Bundle, ledger: &Ledger) -> bool {
    let wanted = objects(bundle).map(Object::id);
    // The name of either kind ends in its group.
    let registers = |other: ObjectId| {
        matches!(other.kind.as_str(), "APIService" | "CustomResourceDefinition")
            && other.name.split_once('.').is_some_and(|(_, group)| group == id.group)
    };
    matches!(error, ApiError::Rejected { code: 500.., .. })
        && wanted.chain(ledger.objects.keys().cloned()).any(registers)
}

/// Fills in what rendering has to know of the target.
pub async fn learn(
    target: &Objects,
    bundle: &Bundle,
    ledger: &Ledger,
    work: &mut ComponentWork,
) -> Result<(), ApiError> {
    let objects =
        || objects(bundle).chain(bundle.parts.iter().flat_map(Part::hooks)).filter(|object| !object.inner);
    let mut asked = BTreeSet::new();
    for object in objects().filter(|object| asked.insert(served_as(object))).collect::<Vec<_>>() {
        let id = object.id();
        let mut resource = match target.resource(object.api_version(), &id.kind).await {
            Err(error) if is_own_outage(&error, &id, bundle, ledger) => {
                let kind = kinds::qualified(&id);
                let mut made = ledger.objects.keys();
                if made.any(|made| kinds::qualified(made) == kind && made.namespace.is_empty()) {
                    work.setting.cluster_kinds.insert(kind);
                }
                continue;
            }
            other => other?,
        };
        if resource.is_none() {
            work.setting.unserved.insert(served_as(object));
            // Its scope is the same in every version.
            resource = target.resource_of(&id).await?;
        }
        if resource.is_some_and(|resource| !resource.namespaced) {
            work.setting.cluster_kinds.insert(kinds::qualified(&id));
        }
    }
    // A cluster of Quorate's own may be about to get its nodes.
    if work.owner != OWN && objects().any(|object| kinds::pod_spec(&object.id()).is_some()) {
        let nodes = async { target.has_any(&target.resource("v1", "Node").await.ok()??).await.ok() };
        work.setting.no_pods = (nodes.await == Some(false)).then(|| format!("{} has no nodes", work.site));
    }
    Ok(())
}

pub fn absent(bundle: &Bundle, inner: bool) -> BTreeMap<ObjectId, Option<Value>> {
    let ids = bundle.parts.iter().flat_map(|part| part.objects.iter().map(Object::id).chain(part.store()));
    ids.filter(|id| id.inner == inner).map(|id| (id, None)).collect()
}

/// Everything that is wanted, in the version that it is written in, and everything that the ledger or a release has.
/// What the components' own API cannot say is left out, as unknown.
pub async fn read(
    target: &Objects,
    bundle: &Bundle,
    LiveObjects { ledger, releases, .. }: &LiveObjects,
    inner: bool,
) -> Result<BTreeMap<ObjectId, Option<Value>>, ApiError> {
    let released =
        releases.values().flat_map(|release| release.history.objects.iter().chain(&release.history.hooks));
    let released = released
        .chain(bundle.parts.iter().flat_map(Part::hooks))
        .map(Object::id)
        .filter(|id| !id.name.is_empty());
    let mut versions: BTreeMap<ObjectId, Option<String>> =
        ledger.objects.keys().cloned().chain(released).map(|id| (id, None)).collect();
    for part in bundle.parts.iter().filter(|part| part.absent.is_none()) {
        versions.extend(part.objects.iter().map(|object| (object.id(), Some(object.api_version().into()))));
        versions.extend(part.store().map(|id| (id, None)));
    }
    let get = async |id: &ObjectId, version: Option<String>| {
        let written = match version {
            Some(version) => target.resource(&version, &id.kind).await?,
            None => None,
        };
        match if written.is_some() { written } else { target.resource_of(id).await? } {
            Some(resource) => target.get(&resource, id).await,
            None => Ok(None),
        }
    };
    let get = async |(id, version)| match get(&id, version).await {
        Err(error) if is_own_outage(&error, &id, bundle, ledger) => Ok(None),
        live => live.map(|live| Some((id, live))),
    };
    let reads: Vec<_> = versions.into_iter().filter(|(id, _)| id.inner == inner).map(get).collect();
    let found: Vec<_> = stream::iter(reads).buffer_unordered(PARALLEL_READS).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

/// Where each custom kind that has live objects keeps its replicas.
pub async fn scales(
    target: &Objects,
    bundle: &Bundle,
    live: &BTreeMap<ObjectId, Option<Value>>,
) -> Result<BTreeMap<String, String>, ApiError> {
    let (mut asked, mut scales) = (BTreeSet::new(), BTreeMap::new());
    for object in objects(bundle).collect::<Vec<_>>() {
        let id = object.id();
        if !id.inner
            && live.get(&id).is_some_and(Option::is_some)
            && asked.insert(kinds::qualified(&id))
            && let Some(resource) = target.resource(object.api_version(), &id.kind).await?
            && let Some(field) = target.scale_field(&resource, object).await?
        {
            scales.insert(kinds::qualified(&id), field);
        }
    }
    Ok(scales)
}

/// The target's version, if the verdict on any name depends on it.
pub async fn release(target: &Objects, bundle: &Bundle) -> Result<Option<(u32, u32)>, ApiError> {
    let matters = objects(bundle).any(|object| names::depends_on_release(&object.id()));
    if matters { target.release().await } else { Ok(None) }
}

/// Says which of the objects that were asked for stayed unknown.
pub fn unanswered(bundle: &Bundle, live: &BTreeMap<ObjectId, Option<Value>>) -> Option<String> {
    let asked = bundle.parts.iter().filter(|part| part.absent.is_none()).flat_map(|part| &part.objects);
    let unknown = list(asked.map(Object::id).filter(|id| !id.inner && !live.contains_key(id)));
    (!unknown.is_empty()).then(|| format!("the API of {unknown} is down, so drift in it is unknown"))
}

/// The objects of the kind that a live CRD defines. `None` if they cannot be listed, as it serves no version.
pub async fn instances(
    target: &Objects,
    crd: &Value,
    inner: bool,
) -> Result<Option<Vec<ObjectId>>, ApiError> {
    let (group, kind) = (text(&crd["spec"]["group"]), text(&crd["spec"]["names"]["kind"]));
    let kind = ObjectId { inner, group, kind, ..ObjectId::default() };
    let Some(resource) = target.resource_of(&kind).await? else {
        let is_established = readiness::state("CustomResourceDefinition", crd) == State::Ready;
        return Ok((!is_established).then(Vec::new));
    };
    let id = |object: Value| {
        let (namespace, name) = namespace_and_name(&object);
        ObjectId { namespace, name, ..kind.clone() }
    };
    target.list(&resource, "", id).await.map(Some)
}
