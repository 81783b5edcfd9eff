//! Plans components: renders them, reads their target, and hands both to the planner.

pub(super) mod charts;
mod deletions;
mod dns;
mod dry_run;
pub(super) mod lineage;
mod loading;
pub mod local_sources;
pub(super) mod observing;
mod offline;
mod reaching;
mod reading;
pub(super) mod releases;
mod rendering;
mod sets;

use jiff::Timestamp;

pub use self::local_sources::LocalSources;
use self::observing::{absent, learn, read, release, scales, unanswered};
pub use self::offline::check_offline;
pub(super) use self::reaching::Inner;
pub(super) use self::releases::Records;
pub(super) use self::rendering::Unarranged;
use super::observe::cluster_of;
use super::{Engine, Error, Result};
use crate::drivers::kube::{Api, ApiError, Objects, plainly};
use crate::manifests::parts;
use crate::model::cluster::ClusterPhase;
use crate::model::components::owner::ComponentOwner;
use crate::model::components::part::Bundle;
use crate::model::components::part::Part;
use crate::model::components::set::Site;
use crate::model::components::work::{Addons, ComponentWork, Setting};
use crate::model::ids::{QueueId, is_dns_label, is_object_name};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterWork, Intent, Placement, Plan, Request, Subject, Work};
use crate::model::program::{Program, version_in};
use crate::model::releases::coredns_image;
use crate::model::spec::Role;
use crate::model::spec::setup::{Layout, PodNetwork};
use crate::model::text::list;
use crate::planner::Observed;
use crate::planner::components::arrange::arrange;
use crate::planner::components::judging::maker;
use crate::planner::components::{self as planner, LiveObjects, Survey};
use std::collections::BTreeSet;

const PARALLEL_READS: usize = 16;
/// The owner of a cluster's own components. It is the same for all, so that it is still valid after a restore under another name.
const OWN: &str = "cluster";

/// How much can be known of a target.
enum TargetState {
    Seen(Box<Objects>),
    /// It is not built yet, and is to run this release of Kubernetes.
    Empty {
        release: (u32, u32),
    },
    /// It is about to be made from a backup.
    Unknown,
}

/// Why there is no survey.
pub(super) enum SurveyError {
    Unreadable(String),
    Other(Error),
}

impl From<ApiError> for SurveyError {
    fn from(error: ApiError) -> Self {
        Self::Unreadable(plainly(error).to_string())
    }
}

/// `None` in the lab.
fn layout<'a>(cluster: &'a ClusterWork, observed: &'a Observed) -> Option<&'a Layout> {
    let founded = observed.cluster_secrets.founding.as_ref().and_then(|founding| founding.layout.as_ref());
    founded.or(cluster.build().and_then(|build| build.layout.as_ref()))
}

/// The major and minor version of the Kubernetes that is to be built.
fn release_in(cluster: &ClusterWork) -> (u32, u32) {
    let planned = cluster.build().and_then(|build| version_in(&build.programs, Program::KubeApiserver));
    let named = cluster.subject.spec.versions.and_then(|versions| versions.kubernetes);
    planned.or(named).unwrap_or(Program::KubeApiserver.default_version()).line()
}

/// What it could not read stays unknown, and the error says so.
async fn read_inner(target: &Objects, bundle: &Bundle, found: &mut LiveObjects) -> Result<(), String> {
    let Some(api) = &bundle.inner else { return Ok(()) };
    if !found.ledger.objects.keys().any(|id| id.inner) {
        found.live.extend(absent(bundle, true));
        return Ok(());
    }
    let unknown = |why: String| format!("{} cannot be read, so drift in it is unknown: {why}", api.title);
    let inner = Inner::reach(target, api).await.map_err(unknown)?;
    let live = read(&inner.objects, bundle, found, true).await;
    found.live.extend(live.map_err(|error| unknown(error.to_string()))?);
    Ok(())
}

fn wrong(owner: ComponentOwner, why: impl std::fmt::Display) -> Error {
    let name = owner.name();
    Error::BadInput(format!("the components of {name} cannot be rendered, and nothing was changed: {why}"))
}

/// Renders components, and reads how they stand in their target.
#[derive(Clone, Copy)]
pub struct Components<'a> {
    api: &'a Api,
    engine: &'a Engine,
}

impl Engine {
    pub fn components(&self) -> Components<'_> {
        Components { api: &self.api, engine: self }
    }
}

impl Components<'_> {
    /// Adds the components of a cluster, or the services of a SIPCluster, to its plan.
    pub(super) async fn add_components(self, plan: &mut Plan, observed: &Observed) -> Result<()> {
        let Some(cluster) = plan.cluster_work() else { return Ok(()) };
        let installs = matches!(cluster.intent, Intent::Bootstrap | Intent::Apply) && !cluster.deletes;
        if plan.is_blocked() || !(installs || (cluster.subject.sip.is_some() && cluster.deletes)) {
            return Ok(());
        }
        let specs = [Some(&cluster.subject.spec), cluster.replaces.as_ref()];
        let is_in_lab = cluster.subject.sip.is_none() && layout(cluster, observed).is_none();
        let has_none = is_in_lab && specs.into_iter().flatten().all(|spec| spec.components.is_empty());
        match self.survey_cluster(cluster, observed).await {
            Ok(survey) if survey.work.parts.is_empty() => {}
            Ok(survey) => survey.join(plan),
            Err(SurveyError::Unreadable(_)) if has_none => {}
            Err(SurveyError::Unreadable(why)) => planner::leave_out(plan, &why),
            Err(SurveyError::Other(error)) => return Err(error),
        }
        Ok(())
    }

    /// How the components stand against the applied spec, or the stored one if none was applied. It contacts only their target.
    pub async fn status(self, subject: &Subject) -> Result<Survey> {
        let survey = if let Subject::Components(id) = subject {
            let applied = self.set(id).await?.status.applied;
            let options = PlanOptions::default();
            let (plan, survey) = self.survey_set(id, applied.as_ref(), Intent::Apply, &options).await?;
            survey.ok_or_else(|| Error::Refused(list(&plan.blockers)))?
        } else {
            let id = cluster_of(subject)?;
            let request = Request::new(subject.clone(), Intent::Schedule);
            let plan = self.engine.observer().preview(&request, &|_, _| {}).await?;
            let Work::Cluster(mut work) = plan.content.inputs.work else {
                return Err(Error::Refused(list(&plan.blockers)));
            };
            let is_sip = work.subject.sip.is_some();
            let stored = self.api.cluster_of_kind(id, is_sip).await?.map(|found| found.cluster);
            let secrets = if is_sip { Default::default() } else { self.api.cluster_secrets(id).await? };
            work.subject.spec = work.replaces.take().unwrap_or(work.subject.spec);
            let observed = Observed { stored, cluster_secrets: secrets, ..Observed::default() };
            self.survey_cluster(&work, &observed).await
        };
        survey.map_err(|lack| match lack {
            SurveyError::Unreadable(why) => Error::Failed(format!("{}: {why}", planner::UNKNOWN)),
            SurveyError::Other(error) => error,
        })
    }

    async fn survey_cluster(self, cluster: &ClusterWork, observed: &Observed) -> Result<Survey, SurveyError> {
        let (subject, is_sip) = (&cluster.subject, cluster.subject.sip.is_some());
        let addons = layout(cluster, observed).map(|layout| {
            let active = cluster.placements.iter().filter(|place| !place.standby);
            let is_node = |place: &&Placement| {
                place.role == Role::ControlPlane || !cluster.left_out.contains(&place.host)
            };
            let nodes = active.filter(is_node).count();
            let pinned = observed.cluster_secrets.founding.as_ref().map(|founding| &founding.programs);
            let kubernetes =
                cluster.binaries().or(pinned).and_then(|all| version_in(all, Program::KubeApiserver));
            Addons {
                dns_address: layout.dns_service(),
                dns_replicas: nodes.min(2),
                dns_image: coredns_image(kubernetes.unwrap_or(Program::KubeApiserver.default_version())),
                has_third_node: nodes > 2,
                old_dns_port: None,
                has_other_dns_budget: false,
                has_pod_network: layout.pod_network == PodNetwork::Bridge,
            }
        });
        let site = if is_sip { Site::Management {} } else { Site::Cluster(subject.cluster.name.clone()) };
        let owner = if is_sip { subject.cluster.to_string() } else { OWN.to_owned() };
        let is_built =
            observed.stored.as_ref().map(|stored| stored.status.phase) == Some(ClusterPhase::Built);
        let no_pods = (!is_sip && addons.is_none()).then(|| parts::NO_KUBELETS.into());
        let setting = Setting { no_pods, addons, ..Setting::default() };
        let mut work = ComponentWork { setting, ..ComponentWork::empty(site, owner) };
        let state = if is_sip || is_built {
            let target = self.reach(&work.site, &subject.cluster.namespace).await;
            target.map(|target| TargetState::Seen(target.into()))
        } else if cluster.restore().is_some() {
            Ok(TargetState::Unknown)
        } else {
            Ok(TargetState::Empty { release: release_in(cluster) })
        };
        if let (Some(addons), Ok(TargetState::Seen(target))) = (&mut work.setting.addons, &state) {
            addons.old_dns_port = dns::old_port(target).await?;
            addons.has_other_dns_budget = dns::has_other_budget(target).await?;
        }
        self.survey(ComponentOwner::Cluster(cluster), work, state).await
    }

    /// The owners of wanted objects that no longer exist. One that cannot be looked up counts as existing.
    async fn former_owners(
        self,
        bundle: &Bundle,
        found: &LiveObjects,
        own: &str,
    ) -> Result<BTreeSet<String>, ApiError> {
        let wanted = bundle.parts.iter().flat_map(Part::ids).filter_map(|id| found.live.get(&id)?.as_ref());
        let mut gone = BTreeSet::new();
        for owner in BTreeSet::from_iter(wanted.filter_map(maker).filter(|maker| *maker != own)) {
            let Some((namespace, name)) = owner
                .split_once('/')
                .filter(|(namespace, name)| is_dns_label(namespace) && is_object_name(name))
            else {
                continue;
            };
            let exists = match QueueId::new(namespace, name).subject() {
                Subject::Components(id) => self.api.set(&id).await.map(|found| found.is_some()),
                Subject::Cluster(id) => {
                    self.api.cluster_of_kind(&id, true).await.map(|found| found.is_some())
                }
                _ => continue,
            };
            match exists {
                Ok(false) | Err(ApiError::MissingNamespace(_)) => _ = gone.insert(owner.to_owned()),
                Ok(true) | Err(ApiError::Forbidden(_) | ApiError::MissingKind { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(gone)
    }

    async fn survey(
        self,
        owner: ComponentOwner<'_>,
        mut work: ComponentWork,
        state: Result<TargetState>,
    ) -> Result<Survey, SurveyError> {
        // A mistake in the spec is reported whether or not the target answers.
        let parts = self.render(owner, &work).await.map_err(|error| match error {
            Error::Api(error) => error.into(),
            other => SurveyError::Other(other),
        })?;
        let state = state.map_err(|error| match error {
            Error::BadInput(_) => SurveyError::Other(error),
            other => SurveyError::Unreadable(other.to_string()),
        })?;
        let (is_from_file, keeps_installed) = (owner.is_from_file(), owner.is_bootstrapped());
        let mut live_objects =
            LiveObjects { now: Timestamp::now(), is_from_file, keeps_installed, ..LiveObjects::default() };
        if let TargetState::Seen(target) = &state {
            work.is_seen = true;
            let queue = owner.queue();
            let records = Records::new(target, &work.site, &queue, &work.owner);
            live_objects.ledger = records.ledger().await?;
            live_objects.releases = records.releases(&parts.bundle, &live_objects.ledger).await?;
        }
        let installed = releases::installed(&parts.bundle, &live_objects.releases);
        let bundle = parts.with(owner, &work.setting, &installed).map_err(SurveyError::Other)?;
        if let TargetState::Seen(target) = &state {
            learn(target, &bundle, &live_objects.ledger, &mut work).await?;
        }
        let bundle = arrange(bundle, &work.setting).map_err(|why| SurveyError::Other(wrong(owner, why)))?;
        let mut warnings = self.engine.local_sources.warnings(&owner.payloads());
        let mut unread = Vec::new();
        match &state {
            TargetState::Seen(target) => {
                live_objects.live = read(target, &bundle, &live_objects, false).await?;
                work.former_owners = self.former_owners(&bundle, &live_objects, &work.owner).await?;
                planner::release::regard_as_applied(&bundle, &work, &mut live_objects);
                live_objects.scales = scales(target, &bundle, &live_objects.live).await?;
                live_objects.release = release(target, &bundle).await?;
                unread.extend(unanswered(&bundle, &live_objects.live));
                unread.extend(read_inner(target, &bundle, &mut live_objects).await.err());
            }
            TargetState::Empty { release } => {
                live_objects.live = absent(&bundle, false);
                live_objects.release = Some(*release);
            }
            TargetState::Unknown => {}
        }
        warnings.extend(work.former_owners.iter().map(|owner| {
            format!(
                "it takes over objects that Quorate made for {owner}, which this management API does not have"
            )
        }));
        let mut survey = planner::survey(&bundle, work, &owner.destroy_command(), &live_objects);
        // An approved plan keeps its approvals while an API that it needs is down.
        survey.unread = unread.first().cloned();
        survey.warnings.extend(warnings.into_iter().chain(unread));
        if let TargetState::Seen(target) = &state {
            deletions::follow(target, &bundle, &live_objects.live, &mut survey).await?;
            dry_run::try_out(target, &mut survey).await;
        }
        Ok(survey)
    }
}
