//! Puts a state export into this API. Like `hosts import` it is shown and approved, but never queued.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::export::keys_in;
use super::{PARALLEL_CALLS, StateTransfer};
use crate::drivers::kube::{ApiError, Kind, Right, Scope};
use crate::engine::{Error, Result, parallel};
use crate::interop::metal3::host;
use crate::model::host::SecretRef;
use crate::model::ids::Uid;
use crate::model::plan::record::{Lease, LeaseKind};
use crate::model::text::{count, list};
use crate::parse::object::{self, namespace_and_name, text};
use crate::planner::import::{self, Verdict};
use crate::planner::state_import::{Found, ImportOutcome, decide, epoch};
use crate::render::plan::{Lines, Tone};
use crate::render::table;
use crate::spec::resources;
use crate::spec::state::{self, EXPORTED_KEYS, State};

/// Each rests on those before it. So Metal3 never sees a host without its Secrets, and no engine sees a
/// cluster without its epoch, keys and hosts.
const ORDER: [Kind; 7] =
    [Kind::NAMESPACE, Kind::LEASE, Kind::SECRET, Kind::HOST, Kind::CLUSTER, Kind::SET, Kind::PLAN];

/// One object of the export. It has no `Debug`, as it may hold keys.
pub struct Item {
    pub kind: Kind,
    /// Empty for a namespace.
    pub namespace: String,
    pub name: String,
    pub fate: ImportOutcome,
    /// Whether later objects rest on it.
    essential: bool,
    /// What the API said against it in a dry run.
    refusal: Option<ApiError>,
    object: Value,
    status: Value,
    chunks: Vec<String>,
    /// For one that is to be finished: just enough of it to patch it, as it was when that was decided.
    seen: Value,
}

impl Item {
    fn new(kind: Kind, object: Value, found: Found, essential: bool) -> Self {
        let ((namespace, name), fate) = (namespace_and_name(&object), decide(found, essential));
        let (status, seen) = (Value::Null, Value::Null);
        Self {
            kind,
            namespace,
            name,
            fate,
            essential,
            refusal: None,
            object,
            status,
            chunks: Vec::new(),
            seen,
        }
    }

    #[cfg(test)]
    pub fn host(name: &str, fate: ImportOutcome) -> Self {
        let object = json!({"metadata": {"namespace": "fleet", "name": name}});
        Self { fate, ..Self::new(Kind::HOST, object, Found::Nothing, true) }
    }

    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name).trim_start_matches('/').to_owned()
    }
}

#[cfg_attr(test, derive(Default))]
pub struct StateImport {
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
    origin: String,
}

impl StateImport {
    pub fn with(&self, fate: ImportOutcome) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.fate == fate && item.refusal.is_none())
    }

    pub fn writes(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.fate.writes() && item.refusal.is_none())
    }

    fn refused(&self) -> impl Iterator<Item = (&Item, &ApiError)> {
        self.items.iter().filter_map(|item| Some((item, item.refusal.as_ref()?)))
    }

    /// Why it may not be carried out, whoever approves.
    pub fn refusal(&self) -> Option<String> {
        let needed = list(self.refused().filter(|(item, _)| item.essential).map(|(item, _)| item.id()));
        if !needed.is_empty() {
            return Some(format!(
                "this API refuses hosts that a cluster has claimed, so nothing was changed: {needed}. Fix them in the old API, and export again"
            ));
        }
        let conflicts =
            list(self.with(ImportOutcome::Conflict).map(|item| format!("{} {}", item.kind.kind, item.id())));
        (!conflicts.is_empty()).then(|| {
            format!(
                "this API has others by these names, and an import replaces nothing, so nothing was changed: {conflicts}. Import into an API that does not have them"
            )
        })
    }

    pub fn namespaces(&self) -> String {
        list(self.items.iter().filter(|item| item.kind == Kind::NAMESPACE).map(|item| &item.name))
    }

    pub fn lines(&self, server: &str) -> Lines {
        let heading = format!("Plan to import the state of {}", self.origin);
        let mut lines = vec![(Tone::Heading, heading), (Tone::Quiet, format!("API {server}"))];
        lines.extend(self.warnings.iter().map(|warning| (Tone::Warning, format!("! {warning}"))));
        lines.extend(
            self.refused().map(|(item, why)| (Tone::Bad, format!("✗ {} is refused: {why}", item.id()))),
        );
        let mut rows = Vec::new();
        for kind in ORDER {
            let mut groups = BTreeMap::<ImportOutcome, Vec<String>>::new();
            for item in self.items.iter().filter(|item| item.kind == kind && item.refusal.is_none()) {
                groups.entry(item.fate).or_default().push(item.id());
            }
            rows.extend(groups.into_iter().map(|(fate, ids)| {
                [format!("  {}", count(ids.len(), kind.kind)), fate.describe().to_owned(), list(ids)]
            }));
        }
        lines.extend(table::align(rows).into_iter().map(|row| (Tone::Plain, row)));
        if self.writes().next().is_none() && self.refused().next().is_none() {
            lines.push((Tone::Good, "Nothing to do.".to_owned()));
        }
        lines
    }
}

/// What this API has of one type, by namespace and name.
struct Existing(BTreeMap<(String, String), Stored>);

struct Stored {
    uid: Uid,
    has_status: bool,
    seen: Value,
}

impl Existing {
    fn item(&self, kind: Kind, object: Value, status: Value, essential: bool) -> Item {
        let stored = self.0.get(&namespace_and_name(&object));
        let found = match stored {
            None => Found::Nothing,
            Some(stored) if stored.uid != object::uid(&object) => Found::Other,
            Some(stored) if !stored.has_status && !status.is_null() => Found::Unfinished,
            Some(_) => Found::Same,
        };
        let seen = stored.map(|stored| stored.seen.clone()).unwrap_or_default();
        Item { status, seen, ..Item::new(kind, object, found, essential) }
    }
}

impl StateTransfer<'_> {
    /// `running` says that every host runs an OS, whatever the export says.
    pub async fn plan_state_import(self, state: &State, running: bool) -> Result<StateImport> {
        let objects =
            [&state.hosts, &state.clusters, &state.sets, &state.secrets, &state.plans].into_iter().flatten();
        let mut namespaces = BTreeSet::from_iter(objects.map(|object| namespace_and_name(object).0));
        namespaces.extend(state.epochs.keys().map(|queue| queue.namespace.clone()));
        let origin = format!("{} at {:.0}", state.server, state.exported_at);
        let mut import =
            StateImport { items: Vec::new(), warnings: super::export::left_behind(&state.sets), origin };
        for namespace in &namespaces {
            let found = match self.api.get(Kind::NAMESPACE, "", namespace).await {
                Ok(None) => Found::Nothing,
                // Whoever has rights only within a namespace may not read it. Writing there will tell.
                Ok(Some(_)) | Err(ApiError::Forbidden(_)) => Found::Same,
                Err(error) => return Err(error.into()),
            };
            let object = json!({"metadata": {"name": namespace}});
            import.items.push(Item::new(Kind::NAMESPACE, object, found, true));
        }
        self.plan_epochs(state, &mut import).await?;
        plan_hosts(state, running, &self.existing(Kind::HOST, &namespaces).await?, &mut import);
        self.try_hosts(&mut import).await?;
        let new_hosts = import.writes().filter(|item| item.kind == Kind::HOST);
        let mut named = BTreeSet::from_iter(new_hosts.flat_map(|item| state::secrets_named_by(&item.object)));
        named.extend(state.clusters.iter().chain(&state.sets).flat_map(state::secrets_in_spec));
        self.plan_secrets(state, &named, &mut import).await?;
        let existing = self.existing(Kind::CLUSTER, &namespaces).await?;
        for old in &state.clusters {
            let (mut object, status) = state::cluster(old);
            if let Some(keys) = keys_in(state, old) {
                object["metadata"]["annotations"][EXPORTED_KEYS] = keys.into();
            }
            import.items.push(existing.item(Kind::CLUSTER, object, status, true));
        }
        let existing = self.existing(Kind::SET, &namespaces).await?;
        for (object, status) in state.sets.iter().map(state::cluster) {
            import.items.push(existing.item(Kind::SET, object, status, true));
        }
        let user = self.api.user().await?;
        plan_history(state, &user, &self.existing(Kind::PLAN, &namespaces).await?, &mut import);
        Ok(import)
    }

    /// Sends each new host as a dry run, since Metal3's webhook refuses some that an API without it has taken.
    async fn try_hosts(self, import: &mut StateImport) -> Result<()> {
        let hosts = import.items.iter_mut().filter(|item| item.kind == Kind::HOST && item.fate.writes());
        let trials = hosts.map(|item| async move {
            let mut tried = self.api.try_create(Kind::HOST, &item.namespace, item.object.clone()).await;
            if matches!(tried, Err(ApiError::MissingNamespace(_))) {
                tried = self.api.try_create(Kind::HOST, "default", without_namespace(&item.object)).await;
            }
            match tried {
                // Nothing can be tried without the right to write it.
                Ok(()) | Err(ApiError::Exists(_) | ApiError::Forbidden(_) | ApiError::ReadOnly(_)) => {}
                Err(error) if error.is_refusal() => item.refusal = Some(error),
                Err(error) => return Err(error),
            }
            Ok(())
        });
        Ok(parallel::try_all(PARALLEL_CALLS, trials).await.map(drop)?)
    }

    async fn existing(self, kind: Kind, namespaces: &BTreeSet<String>) -> Result<Existing> {
        let read = |object: &Value| {
            let (namespace, name) = namespace_and_name(object);
            let version = object::resource_version(object);
            let seen = json!({"metadata": {"namespace": namespace, "name": name, "resourceVersion": version, "uid": object["metadata"]["uid"]}});
            let stored = Stored { uid: object::uid(object), has_status: !object["status"].is_null(), seen };
            ((namespace, name), stored)
        };
        let mut all = BTreeMap::new();
        for namespace in namespaces {
            all.extend(self.api.list(kind, &Scope::Namespace(namespace.clone()), "", read).await?);
        }
        Ok(Existing(all))
    }

    async fn plan_epochs(self, state: &State, import: &mut StateImport) -> Result<()> {
        for (queue, exported) in &state.epochs {
            let stored = self.api.lease(queue).await?;
            let next = epoch(*exported, stored.as_ref().map(|lease| lease.epoch));
            let found = match (next, &stored) {
                (None, _) => Found::Same,
                (_, None) => Found::Nothing,
                (_, Some(lease)) if lease.is_live(Timestamp::now()) => Found::Other,
                _ => Found::Unfinished,
            };
            let mut object = resources::lease_object(&Lease {
                queue: queue.clone(),
                kind: LeaseKind::Run,
                holder: None,
                epoch: next.unwrap_or_default(),
                renewed: Timestamp::now(),
                resource_version: None,
            });
            object["metadata"]["namespace"] = queue.namespace.clone().into();
            let mut seen = json!({"metadata": object["metadata"]});
            seen["metadata"]["resourceVersion"] = json!(stored.and_then(|lease| lease.resource_version));
            import.items.push(Item { seen, ..Item::new(Kind::LEASE, object, found, true) });
        }
        Ok(())
    }

    /// The clusters' own, and those that are `named` by a spec, or by a host that is to be created.
    async fn plan_secrets(
        self,
        state: &State,
        named: &BTreeSet<SecretRef>,
        import: &mut StateImport,
    ) -> Result<()> {
        let is_wanted = |old: &&Value| state::is_a_clusters(old) || named.contains(&state::secret_ref(old));
        let items = state.secrets.iter().filter(is_wanted).map(|old| async move {
            let id = state::secret_ref(old);
            let found = match self.api.get(Kind::SECRET, &id.namespace, &id.name).await? {
                None => Found::Nothing,
                Some(stored) if stored["data"] == old["data"] => Found::Same,
                Some(_) => Found::Other,
            };
            Ok::<_, Error>(Item::new(Kind::SECRET, state::secret(old), found, true))
        });
        import.items.extend(parallel::try_all(PARALLEL_CALLS, items).await?);
        Ok(())
    }

    /// Gives what could not be written, with the cause. If others rest on that, they are not tried.
    pub async fn import_state(self, import: &StateImport) -> Result<Vec<(&Item, Error)>> {
        let mut rights = BTreeMap::<&str, BTreeMap<_, Right>>::new();
        for item in import.writes() {
            let status = (!item.status.is_null()).then_some(Right("patch", item.kind, "status"));
            let chunks = (!item.chunks.is_empty()).then_some(Right("create", Kind::CHUNK, ""));
            for right in [Some(Right("create", item.kind, "")), status, chunks].into_iter().flatten() {
                rights.entry(&item.namespace).or_default().insert((right.0, right.1.plural), right);
            }
        }
        for (namespace, rights) in rights {
            self.api.require(namespace, &Vec::from_iter(rights.into_values())).await?;
        }
        let mut failures =
            Vec::from_iter(import.refused().map(|(item, why)| (item, Error::from(why.clone()))));
        for kind in ORDER {
            let writes = import.writes().filter(|item| item.kind == kind);
            let writes = writes
                .map(|item| async move { self.write_item(item).await.err().map(|error| (item, error)) });
            failures.extend(parallel::all(PARALLEL_CALLS, writes).await.into_iter().flatten());
            if failures.iter().any(|(item, _)| item.essential) {
                break;
            }
        }
        Ok(failures)
    }

    async fn write_item(self, item: &Item) -> Result<()> {
        let stored = match (item.fate, item.kind) {
            (ImportOutcome::Finish, Kind::LEASE) => {
                self.api.patch(item.kind, &item.seen, item.object.clone()).await?
            }
            (ImportOutcome::Finish, _) => item.seen.clone(),
            _ => self.api.create(item.kind, &item.namespace, item.object.clone()).await?,
        };
        if !item.chunks.is_empty() {
            let record =
                resources::plan(&json!({"metadata": stored["metadata"], "spec": item.object["spec"]}))?;
            for chunk in &item.chunks {
                self.api.put_chunk(&record, chunk).await?;
            }
        }
        // Last, since it is what tells a second import that the first got this far.
        if !item.status.is_null() {
            self.api.patch_status(item.kind, &stored, item.status.clone()).await?;
        }
        Ok(())
    }
}

/// A host as it can be tried elsewhere, while its own namespace is still to be made.
fn without_namespace(host: &Value) -> Value {
    let mut host = host.clone();
    for pointer in ["/metadata", "/spec/networkData", "/spec/userData", "/spec/metaData"] {
        host.pointer_mut(pointer).into_iter().for_each(|part| object::remove_field(part, "namespace"));
    }
    host
}

fn plan_hosts(state: &State, running: bool, existing: &Existing, import: &mut StateImport) {
    let mut managed = Vec::new();
    for old in &state.hosts {
        let was = host::parse(old);
        let object = match state::host(old, running) {
            Ok(object) => object,
            Err(why) => {
                import.warnings.push(format!("{} is left out: {why}", was.id));
                continue;
            }
        };
        let wipes = import::decide(&host::parse(&object), None) == Verdict::CreateAndWipe;
        let mut item =
            existing.item(Kind::HOST, object, Value::Null, was.cluster().is_some() && was.sip.is_none());
        if item.fate == ImportOutcome::Create {
            managed.extend(was.managed.then(|| was.id.name.clone()));
            item.fate = if wipes { ImportOutcome::CreateAndWipe } else { ImportOutcome::Create };
        }
        import.items.push(item);
    }
    if !managed.is_empty() {
        import.warnings.push(format!(
            "Metal3 manages these in the old API: {}. Annotate them there with baremetalhost.metal3.io/detached, and wait until their operationalStatus is detached. Deleting one before that cuts its power, and deprovisions it if Metal3 installed it",
            list(managed)
        ));
    }
}

fn plan_history(state: &State, user: &str, existing: &Existing, import: &mut StateImport) {
    let mut chunks = BTreeMap::<(String, String), Vec<String>>::new();
    for chunk in &state.chunks {
        let owner = (namespace_and_name(chunk).0, text(&chunk["metadata"]["ownerReferences"][0]["name"]));
        chunks.entry(owner).or_default().push(text(&chunk["data"]));
    }
    for old in &state.plans {
        match resources::plan(old) {
            Ok(mut record) => {
                record.uid = object::uid(old);
                let (object, status) = state::plan(&record, user, state.exported_at);
                let chunks = chunks.remove(&namespace_and_name(old)).unwrap_or_default();
                import.items.push(Item { chunks, ..existing.item(Kind::PLAN, object, json!(status), false) });
            }
            Err(error) => import.warnings.push(format!("a plan is left out: {error}")),
        }
    }
}
