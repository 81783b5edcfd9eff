//! Steps that install components, wait for them and prune them.

mod applying;
mod certifying;
mod deploying;
mod ledger;
mod pruning;
mod relaxing;
mod releasing;
mod set;
mod uninstalling;
mod waiting;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OnceCell;

use self::ledger::LedgerWriter;
pub use self::set::{SetSteps, drop_payloads};
use crate::drivers::helm::Helm;
use crate::drivers::kube::{ApiError, Kind, Objects, plainly};
use crate::drivers::wait::{self, NotYet};
use crate::engine::components::{Inner, Records, Unarranged, releases};
use crate::engine::run::{ClusterHandle, Notes, Outcome, StepContext, not_yet};
use crate::engine::{Error, Result, lock};
use crate::manifests::complete::{self, Stores};
use crate::manifests::parts::Renderings;
use crate::manifests::stored;
use crate::model::components::ledger::PartRecord;
use crate::model::components::owner::ComponentOwner;
use crate::model::components::part::{Bundle, Object, Part};
use crate::model::components::work::{ComponentWork, PartWork, Setting, Stage};
use crate::planner::components::arrange::arrange;

/// What the component steps of one run share.
struct Installation {
    parts: Unarranged,
    current: Mutex<Current>,
    target: Objects,
    /// Where the ledger is.
    namespace: String,
    helm: OnceCell<Helm>,
    ledger_writer: LedgerWriter,
    /// The optional parts that failed.
    given_up: Mutex<BTreeSet<String>>,
}

/// The parts as they stand. A chart may be rendered again by its step.
struct Current {
    renderings: Renderings,
    setting: Setting,
    bundle: Arc<Bundle>,
}

impl Current {
    fn new(
        parts: &Unarranged,
        owner: ComponentOwner,
        renderings: Renderings,
        setting: Setting,
    ) -> Result<Self> {
        let bundle = arrange(parts.with(owner, &setting, &renderings)?, &setting).map_err(Error::Failed)?;
        Ok(Self { renderings, setting, bundle: bundle.into() })
    }
}

/// One stage of one part.
#[derive(Clone, Copy)]
struct Task<'a> {
    ctx: &'a StepContext,
    all: &'a Installation,
    bundle: &'a Bundle,
    whole: &'a ComponentWork,
    owner: &'a str,
    part: &'a Part,
    work: &'a PartWork,
    /// Whether another part may give up a node port, which this one may be about to take.
    awaits_ports: bool,
    /// The part's objects, complete.
    objects: &'a [Object],
    limit: Duration,
    notes: &'a Notes,
}

/// Installs the components of one plan.
pub struct Installer {
    ctx: Arc<StepContext>,
    /// Set for a cluster's own components, which go through one of its API servers.
    cluster: Option<ClusterHandle>,
    installation: OnceCell<Installation>,
}

impl Installer {
    pub fn new(ctx: Arc<StepContext>, cluster: Option<ClusterHandle>) -> Self {
        Self { ctx, cluster, installation: OnceCell::new() }
    }

    async fn installation(
        &self,
        owner: ComponentOwner<'_>,
        work: &ComponentWork,
        notes: &Notes,
    ) -> Result<&Installation> {
        let open = || async {
            let (queue, site, components) = (&owner.queue(), &work.site, self.ctx.engine.components());
            let parts = components.render(owner, work).await?;
            let mut target = match &self.cluster {
                Some(cluster) => Objects::new(cluster.api_server(notes).await?.api),
                None => components.reach(site, &queue.namespace).await?,
            };
            target.api = target.api.fenced(&self.ctx.fence);
            if components.identify(site, &target).await? != work.identity {
                let why = format!("{site} is not the cluster that this plan was approved for");
                return Err(Error::Refused(why));
            }
            let records = Records::new(&target, site, queue, &work.owner);
            let ledger_writer = LedgerWriter::open(&target.api, records.namespace, &work.owner).await?;
            let (ledger, namespace) = (ledger_writer.read().clone(), records.namespace.to_owned());
            let installed =
                releases::installed(&parts.bundle, &records.releases(&parts.bundle, &ledger).await?);
            let current = Current::new(&parts, owner, installed, work.setting.clone())?.into();
            let (helm, given_up) = Default::default();
            Ok(Installation { parts, current, target, namespace, helm, ledger_writer, given_up })
        };
        self.installation.get_or_try_init(open).await
    }

    pub async fn install(
        &self,
        owner: ComponentOwner<'_>,
        name: &str,
        stage: Stage,
        notes: &Notes,
    ) -> Result<Outcome> {
        let whole = owner.work().ok_or_else(|| Error::Refused("this plan has no components".into()))?;
        let work =
            whole.part(name).ok_or_else(|| Error::Refused(format!("this plan has no component {name}")))?;
        if stage == Stage::Skip {
            return Ok(Outcome::Omitted(work.skipped.clone().unwrap_or_default()));
        }
        let all = self.installation(owner, whole, notes).await?;
        let bundle = &*lock(&all.current).bundle.clone();
        let removed = Part { name: name.to_owned(), ..Part::default() };
        let part = match bundle.parts.iter().find(|part| part.name == name && part.absent.is_none()) {
            Some(part) => part,
            None if matches!(stage, Stage::Relax | Stage::Prune) => &removed,
            None => return Err(Error::Stale(format!("{name} can no longer be rendered as it was approved"))),
        };
        let given_up = || lock(&all.given_up);
        if let Some(failed) = bundle.needs(part).iter().find(|need| given_up().contains(&need.name)) {
            return Ok(Outcome::Omitted(format!("{} failed", failed.name)));
        }
        let limit = part.timeout_seconds.map_or(self.ctx.engine.timeout, Duration::from_secs);
        let mut objects = all.complete(part, bundle).await?;
        if let Some(record) =
            part.release.as_ref().and_then(|it| all.ledger_writer.read().releases.get(&it.id).cloned())
        {
            complete::unstamp(&mut objects, &record.unstamped);
        }
        let (ctx, objects) = (&*self.ctx, &objects);
        let awaits_ports = whole.parts.iter().any(|other| other.name != name && other.may_free_ports());
        let task = Task {
            ctx,
            all,
            bundle,
            owner: &whole.owner,
            whole,
            part,
            work,
            awaits_ports,
            objects,
            limit,
            notes,
        };
        match task.perform(owner, stage).await {
            Err(error) if error.is_fenced() || matches!(error, Error::Stale(_)) => Err(error),
            Err(error) if part.optional => {
                given_up().insert(name.to_owned());
                Ok(Outcome::Warned(format!("it is optional, and failed: {}", task.scrub(&error.to_string()))))
            }
            other => other.map_err(|error| Error::Failed(task.scrub(&error.to_string()))),
        }
    }
}

impl Installation {
    /// The part's objects, with the keys and certificates as they are now.
    async fn complete(&self, part: &Part, bundle: &Bundle) -> Result<Vec<Object>> {
        let mut stores = Stores::new();
        for id in bundle.needs(part).into_iter().filter_map(Part::store) {
            let secret = self.target.api.get(Kind::SECRET, &id.namespace, &id.name).await.map_err(plainly)?;
            stores.extend(secret.map(|secret| (id.name, stored::entries(&secret))));
        }
        Ok(complete::objects(part, bundle, &stores, &self.ledger_writer.read().salt))
    }
}

/// The target, or the API inside it.
enum ApiTarget<'a> {
    Target(&'a Objects),
    Inner(Box<Inner>),
}

impl ApiTarget<'_> {
    fn objects(&self) -> &Objects {
        match self {
            Self::Target(objects) => objects,
            Self::Inner(inner) => &inner.objects,
        }
    }
}

impl Task<'_> {
    async fn perform(&self, owner: ComponentOwner<'_>, stage: Stage) -> Result<Outcome> {
        let (name, ledger_writer) = (&self.part.name, &self.all.ledger_writer);
        let outcome = match stage {
            Stage::Certify => self.certify().await?,
            Stage::Relax => return self.relax().await,
            Stage::Deploy if self.work.release.is_some() => Box::pin(self.release(owner)).await?,
            Stage::Register if self.work.release.is_some() => Box::pin(self.register_release()).await?,
            Stage::Deploy | Stage::Register => self.apply(stage == Stage::Register).await?,
            Stage::Await | Stage::AwaitApis if ledger_writer.read().is_ready(name) => Outcome::ALREADY_DONE,
            Stage::Await => self.await_pods().await?,
            Stage::AwaitApis => self.await_apis().await?,
            Stage::Prune | Stage::Skip => return Box::pin(self.prune()).await,
        };
        if self.work.stages.last() == Some(&stage) {
            let record = PartRecord { after: self.part.after.clone(), ready: true, has_worked: true };
            ledger_writer.write(|ledger| _ = ledger.parts.insert(name.clone(), record)).await?;
        }
        Ok(outcome)
    }

    fn scrub(&self, text: &str) -> String {
        let others = self.bundle.parts.iter().flat_map(|part| part.objects.iter().chain(part.hooks()));
        complete::scrub(text, self.objects.iter().chain(others))
    }

    fn say(&self, note: &str) {
        self.notes.say(self.scrub(note));
    }

    async fn api_target(&self, inner: bool) -> Result<ApiTarget<'_>> {
        let Some(api) = self.bundle.inner.as_ref().filter(|_| inner) else {
            return Ok(ApiTarget::Target(&self.all.target));
        };
        let answers = || async {
            let inner = Inner::reach(&self.all.target, api).await.map_err(NotYet::Because)?;
            inner.objects.api.ping("/readyz").await.map_err(not_yet)?;
            Ok(ApiTarget::Inner(inner.into()))
        };
        let say = |why: &str| self.say(&format!("{}: {why}", api.title));
        Ok(wait::slowly(&api.title, self.limit, say, answers).await?)
    }

    /// Repeats a call for as long as it fails in a way that may be temporary, such as a webhook that is not up yet.
    async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        mut call: impl FnMut() -> F,
    ) -> Result<T> {
        let attempt = || {
            let call = call();
            async {
                match call.await {
                    Err(Error::Api(error))
                        if is_retryable(&error) || (self.awaits_ports && is_port_taken(&error)) =>
                    {
                        Err(NotYet::Because(format!("{what}: {error}")))
                    }
                    Err(error) if error.is_fenced() || matches!(error, Error::Stale(_)) => Ok(Err(error)),
                    settled => Ok(settled.map_err(|error| Error::Failed(format!("{what}: {error}")))),
                }
            }
        };
        wait::until(what, self.limit, |why| self.say(why), attempt).await?
    }
}

fn is_port_taken(error: &ApiError) -> bool {
    matches!(error, ApiError::Rejected { code: 422, message } if message.contains("port is already allocated"))
}

fn is_retryable(error: &ApiError) -> bool {
    match error {
        // An object that does not fit its schema is answered with a 500 too.
        ApiError::Rejected { message, .. } if message.contains("typed patch object") => false,
        ApiError::Rejected { code: 404, .. } => true,
        other => other.is_transient(),
    }
}
