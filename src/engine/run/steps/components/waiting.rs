//! Waits for objects to become ready by watching them and their pods, and reports why they are not.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Task;
use super::applying::resource;
use crate::drivers::deadline;
use crate::drivers::helm::HelmError;
use crate::drivers::kube::ObjectPath;
use crate::drivers::kube::{ApiError, Followed, Kind, Objects};
use crate::drivers::wait::WaitError;
use crate::engine::run::Outcome;
use crate::engine::{Error, Result, lock};
use crate::manifests::kinds::{self, Class};
use crate::manifests::readiness::{self, HasReady, State, Trouble};
use crate::model::components::part::Object;
use crate::parse::object::text;
use futures::stream::FuturesUnordered;
use std::pin::pin;
use tokio::sync::mpsc::UnboundedReceiver;

const PARALLEL_WAITS: usize = 32;
/// Each note is a write to the journal.
const BETWEEN_NOTES: Duration = Duration::from_millis(100);

const FOR_A_LOG: Duration = Duration::from_secs(3);
/// How long a controller has to give a custom object a `Ready` condition, if its CRD does not promise one.
const FOR_A_FIRST_STATUS: Duration = Duration::from_secs(5);

/// Why something is not ready. A fault is reported in preference to a count of pods.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Fault(String),
    Progress(String),
}

/// The causes of all that one step waits for.
struct Causes<'a> {
    task: &'a Task<'a>,
    causes: Mutex<(BTreeMap<String, Cause>, String)>,
}

impl Causes<'_> {
    fn post(&self, what: &str, cause: Option<Cause>) {
        let (causes, told) = &mut *lock(&self.causes);
        match cause {
            Some(cause) => causes.insert(what.to_owned(), cause),
            None => causes.remove(what),
        };
        let gravest = causes.iter().min_by_key(|(_, cause)| matches!(cause, Cause::Progress(_)));
        let note = gravest.map(|(what, Cause::Fault(why) | Cause::Progress(why))| format!("{what}: {why}"));
        if let Some(note) = note.filter(|note| note != told) {
            self.task.say(&note);
            *told = note;
        }
    }
}

fn by_name(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\="))
}

impl Task<'_> {
    pub(super) async fn await_pods(&self) -> Result<Outcome> {
        let is_awaited = |object: &&Object| {
            let id = object.id();
            !id.inner && kinds::class(&id) == Class::Workload && readiness::is_awaited(&id.kind)
        };
        let each = self.objects.iter().filter(is_awaited).map(|object| (&self.all.target, object));
        self.await_all(each.collect()).await?;
        self.api_target(self.part.serves_inner).await.map(|_| Outcome::Done)
    }

    pub(super) async fn await_apis(&self) -> Result<Outcome> {
        let called: Vec<&Object> =
            self.objects.iter().filter(|object| kinds::becomes_available(object)).collect();
        let api_target = self.api_target(called.iter().any(|object| object.inner)).await?;
        let api_of = |object: &Object| if object.inner { api_target.objects() } else { &self.all.target };
        let each = called.into_iter().map(|object| (api_of(object), object));
        self.await_all(each.collect()).await.map(|()| Outcome::Done)
    }

    pub(super) async fn await_all(&self, awaited: Vec<(&Objects, &Object)>) -> Result<()> {
        let causes = Causes { task: self, causes: Mutex::default() };
        let wait = async |(objects, object): (&Objects, &Object)| {
            if !object.value["webhooks"].is_array() {
                return self.await_object(objects, object, &causes).await;
            }
            let clients = kinds::clients(&object.value).into_iter();
            let services = clients.filter_map(|client| object.value.pointer(&client)?.get("service"));
            let services =
                BTreeSet::from_iter(services.map(|it| (text(&it["namespace"]), text(&it["name"]))));
            let each =
                services.iter().map(|(namespace, name)| await_service(objects, namespace, name, &causes));
            try_join_all(Vec::from_iter(each)).await.map(drop)
        };
        let each = Vec::from_iter(awaited.into_iter().map(wait));
        let all = stream::iter(each).buffer_unordered(PARALLEL_WAITS).try_collect();
        let ended = timeout_at(Instant::now() + self.limit, all).await;
        ended.unwrap_or_else(|_| {
            let last = lock(&causes.causes).1.clone();
            let last = if last.is_empty() { "no answer".into() } else { last };
            Err(WaitError::TimedOut { what: self.part.name.clone(), limit: self.limit, last }.into())
        })
    }

    /// Waits for `helm`, and reports on each of these hooks once Helm has `applied` it. A failure has the last cause.
    pub(super) async fn report_hooks(
        &self,
        applied: &mut UnboundedReceiver<ObjectPath>,
        hooks: &[(ObjectPath, &Object)],
        helm: impl Future<Output = Result<(), HelmError>>,
    ) -> Result<(), String> {
        let causes = Causes { task: self, causes: Mutex::default() };
        let (mut waits, mut failure, mut helm) = (FuturesUnordered::new(), None, pin!(helm));
        let error = loop {
            tokio::select! {
                ended = &mut helm => match ended {
                    Ok(()) => return Ok(()),
                    Err(error) => break error,
                },
                Some(path) = applied.recv() => {
                    let hook = hooks.iter().find(|(own, _)| *own == path);
                    waits.extend(hook.map(|(_, hook)| self.await_object(&self.all.target, hook, &causes)));
                }
                Some(ended) = waits.next() => failure = Result::err(ended).or(failure),
            }
        };
        // Helm may have seen a failure before its log was read.
        if failure.is_none() {
            failure = timeout(FOR_A_LOG, waits.next()).await.ok().flatten().and_then(Result::err);
        }
        let (waiting, last) = lock(&causes.causes).clone();
        let cause = failure.map(|failure| failure.to_string()).or((!waiting.is_empty()).then_some(last));
        Err(cause.map_or_else(|| error.to_string(), |cause| format!("{cause}. Then {error}")))
    }

    /// Whether a Job that is not there may have run, as this plan leaves it alone.
    fn may_be_over(&self, job: &Object) -> bool {
        let id = job.id();
        self.work.changes.iter().all(|change| change.id != id)
    }

    async fn await_object(&self, objects: &Objects, object: &Object, causes: &Causes<'_>) -> Result<()> {
        let (id, changed) = (object.id(), Arc::new(Notify::new()));
        let what = id.to_string();
        let resource = self.retry(&what, || async { Ok(resource(objects, object).await?) }).await?;
        let path = resource.collection(&id.namespace);
        let own = objects.api.follow(path, String::new(), by_name(&id.name), &changed);
        let (mut pods, mut logged) = (None::<Pods>, None);
        let mut has_ready = match kinds::class(&id) {
            Class::Custom => readiness::has_ready(
                &self
                    .retry(&what, || async { Ok(objects.defining_version(&resource, object).await?) })
                    .await?,
            ),
            _ => HasReady::Never,
        };
        let patience = Instant::now() + deadline::of(FOR_A_FIRST_STATUS);
        loop {
            if has_ready != HasReady::Perhaps {
                changed.notified().await;
            } else if timeout_at(patience, changed.notified()).await.is_err() {
                has_ready = HasReady::Never;
            }
            let live = match own.now().map(|seen| seen.map(|mut found| found.pop())) {
                None => continue,
                Some(Ok(Some(live))) => live,
                // A Job may be deleted as soon as it ends.
                Some(Ok(None)) if let Some(last) = own.last_deleted().filter(|_| id.is_job()) => last,
                Some(Ok(None)) if id.is_job() && self.may_be_over(object) => return Ok(()),
                Some(other) => {
                    let why = other.err().map_or("it does not exist".into(), |error| error.to_string());
                    causes.post(&what, Some(Cause::Fault(why)));
                    continue;
                }
            };
            let state = match readiness::state(&id.kind, &live) {
                State::Ready if !readiness::is_current(&live["spec"]["template"], &object.value) => {
                    State::Waiting("someone has replaced it with another revision".into())
                }
                State::Ready
                    if has_ready != HasReady::Never && readiness::by_ready_condition(&live).is_none() =>
                {
                    State::Waiting("it has no Ready condition yet".into())
                }
                state => state,
            };
            let (State::Waiting(why) | State::Failed(why)) = &state else {
                causes.post(&what, None);
                return Ok(());
            };
            if pods.is_none() && readiness::is_awaited(&id.kind) {
                pods = Some(Pods::of(objects, &id.namespace, &id.kind, &live, &changed));
            }
            let found = match &pods {
                Some(pods) => pods.trouble(objects, &id.kind, &live).await,
                None => Some(Ok(None)),
            };
            let cause = match found {
                // The pods are not listed yet, and a failure is reported with its pod's log.
                None => continue,
                Some(Err(error)) => Cause::Fault(format!("{why}; its pods cannot be read: {error}")),
                Some(Ok(Some(trouble))) => {
                    let told = match logged.take().filter(|(known, _)| *known == trouble) {
                        Some((_, told)) => told,
                        None => with_log(objects, &id.namespace, &trouble).await,
                    };
                    Cause::Fault(logged.insert((trouble, told)).1.clone())
                }
                Some(Ok(None)) => {
                    let warning = pods.as_ref().and_then(|pods| readiness::warning(&live, &pods.events()));
                    warning.map_or(Cause::Progress(why.clone()), Cause::Fault)
                }
            };
            if let (State::Failed(why), Cause::Fault(cause) | Cause::Progress(cause)) = (&state, &cause) {
                let detail = if why == cause { String::new() } else { format!("; {cause}") };
                return Err(Error::Failed(format!("{what}: {why}{detail}")));
            }
            causes.post(&what, Some(cause));
            sleep(BETWEEN_NOTES).await;
        }
    }
}

async fn with_log(objects: &Objects, namespace: &str, Trouble { pod, cause, crashed }: &Trouble) -> String {
    let Some((container, previous)) = crashed else { return format!("pod {pod}: {cause}") };
    match objects.log_tail(namespace, pod, container, *previous).await {
        Ok(log) if log.trim().is_empty() => format!("pod {pod}: {cause}, and logged nothing"),
        Ok(log) => format!("pod {pod}: {cause}. Its last lines:\n{}", log.trim_end()),
        Err(error) => format!("pod {pod}: {cause}. Its log cannot be read: {error}"),
    }
}

/// The pods of one workload, and the warnings of their namespace.
struct Pods {
    pods: Followed,
    events: Followed,
}

impl Pods {
    fn of(objects: &Objects, namespace: &str, kind: &str, live: &Value, changed: &Arc<Notify>) -> Self {
        let (labels, fields) = match readiness::selector(live).filter(|_| kind != "Pod") {
            Some(labels) => (labels, String::new()),
            None => (String::new(), by_name(&text(&live["metadata"]["name"]))),
        };
        let follow =
            |kind: Kind, labels, fields| objects.api.follow(kind.path(namespace), labels, fields, changed);
        let pods = follow(Kind::POD, labels, fields);
        Self { pods, events: follow(Kind::EVENT, String::new(), "type=Warning".into()) }
    }

    /// They only add detail, so it is no fault if they cannot be read.
    fn events(&self) -> Vec<Value> {
        self.events.now().and_then(Result::ok).unwrap_or_default()
    }

    /// `None` until the pods have been listed.
    async fn trouble(
        &self,
        objects: &Objects,
        kind: &str,
        workload: &Value,
    ) -> Option<Result<Option<Trouble>, ApiError>> {
        let pods = match self.pods.now()? {
            Ok(pods) => pods,
            Err(error) => return Some(Err(error)),
        };
        let (current, old): (Vec<_>, Vec<_>) =
            pods.iter().partition(|pod| readiness::is_current(pod, workload));
        // A StatefulSet never replaces a pod that is not ready, so a corrected image would wait for ever.
        let is_stuck = |pod: &&Value| {
            kind == "StatefulSet" && readiness::is_observed(workload) && readiness::is_stuck(pod, workload)
        };
        for pod in old.into_iter().filter(is_stuck).collect::<Vec<_>>() {
            if let Err(error) = objects.api.delete(Kind::POD, pod).await {
                return Some(Err(error));
            }
        }
        let events = self.events();
        Some(Ok(current.into_iter().find_map(|pod| readiness::trouble(pod, &events))))
    }
}

/// A webhook has no status of its own. It can be called once its Service leads somewhere.
async fn await_service(objects: &Objects, namespace: &str, name: &str, causes: &Causes<'_>) -> Result<()> {
    let (what, changed) = (format!("the webhook's Service {namespace}/{name}"), Arc::new(Notify::new()));
    let service = objects.api.follow(Kind::SERVICE.path(namespace), String::new(), by_name(name), &changed);
    let labels = format!("kubernetes.io/service-name={name}");
    let slices = objects.api.follow(Kind::ENDPOINT_SLICE.path(namespace), labels, String::new(), &changed);
    loop {
        changed.notified().await;
        let cause = match service.now().zip(slices.now()) {
            None => continue,
            Some((Ok(found), _)) if found.iter().any(|service| service["spec"]["type"] == "ExternalName") => {
                None
            }
            Some((Ok(found), _)) if found.is_empty() => Some("it does not exist".to_owned()),
            Some((Ok(_), Ok(slices))) => {
                (!readiness::has_endpoint(&slices)).then(|| "it has no ready endpoint".to_owned())
            }
            Some((Err(error), _) | (_, Err(error))) => Some(error.to_string()),
        };
        let is_ready = cause.is_none();
        causes.post(&what, cause.map(Cause::Fault));
        if is_ready {
            return Ok(());
        }
    }
}
