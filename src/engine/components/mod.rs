//! Plans components: renders them, reads their target, and hands both to the planner.

mod dns;
pub(super) mod lineage;
pub mod local_sources;
mod observing;
mod offline;
mod reaching;
mod reading;
mod sets;
mod trying;

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

pub use self::local_sources::LocalSources;
use self::observing::{absent, learn, read, release, scales, unanswered};
pub use self::offline::check_offline;
pub(super) use self::reaching::{Inner, ledger_namespace};
use super::{Engine, Error, Target, TargetKind};
use crate::drivers::kube::{ApiError, Kind, Objects, plainly};
use crate::interop::karmada;
use crate::manifests::kinds::{self, Class};
use crate::manifests::{parts, stored};
use crate::model::cluster::ClusterPhase;
use crate::model::components::part::Bundle;
use crate::model::components::set::{Site, queued_as};
use crate::model::components::spec::{Payload, payloads};
use crate::model::components::work::{Addons, ComponentWork, Setting};
use crate::model::ids::{ClusterId, Digest};
use crate::model::plan::{Inputs, Intent, Plan};
use crate::model::program::{Program, version_in};
use crate::model::releases::coredns_image;
use crate::model::spec::setup::{Layout, PodNetwork};
use crate::model::spec::{Role, Written};
use crate::model::text::list;
use crate::planner::Observed;
use crate::planner::components::arrange::arrange;
use crate::planner::components::{self as planner, LiveObjects, Survey, cascade};

const PARALLEL_READS: usize = 16;
/// The owner of a cluster's own components. It is the same for all, so that it holds after a restore under another name.
const OWN: &str = "cluster";

/// How much can be known of a target.
enum Sight {
    Seen(Box<Objects>),
    /// It is not built yet.
    Empty,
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
fn layout<'a>(inputs: &'a Inputs, observed: &'a Observed) -> Option<&'a Layout> {
    let founded = observed.cluster_secrets.founding.as_ref().and_then(|founding| founding.layout.as_ref());
    founded.or(inputs.build.as_ref().and_then(|build| build.layout.as_ref()))
}

/// The major and minor version of the Kubernetes that is to be built.
fn release_in(inputs: &Inputs) -> (u32, u32) {
    let planned = inputs.build.as_ref().and_then(|build| version_in(&build.programs, Program::KubeApiserver));
    let named = inputs.subject.spec.versions.and_then(|versions| versions.kubernetes);
    planned.or(named).unwrap_or(Program::KubeApiserver.default_version()).line()
}

/// Adds the data that would follow the plan's deletions.
async fn follow_owners(target: &Objects, bundle: &Bundle, survey: &mut Survey) -> Result<(), ApiError> {
    for inner in [false, true] {
        let deleted = cascade::deleted(&survey.work, inner);
        let read = match bundle.inner.as_ref().filter(|_| inner) {
            _ if deleted.is_empty() => continue,
            // The plan may be what mends it. Its step then stops at any data that was not shown.
            Some(api) => match Inner::reach(target, api).await {
                Ok(inner) => lineage::read(&inner.objects, &deleted).await,
                Err(_) => continue,
            },
            None => lineage::read(target, &deleted).await,
        };
        let lineage = match read {
            Ok(lineage) => Some(lineage),
            Err(error @ ApiError::Rejected { .. }) => {
                survey.warnings.push(format!("the data that goes with what is deleted is unknown: {error}"));
                None
            }
            Err(_) if inner => continue,
            Err(error) => return Err(error),
        };
        cascade::show(&mut survey.work, &deleted, lineage.as_ref());
    }
    Ok(())
}

fn wrong(inputs: &Inputs, why: impl std::fmt::Display) -> Error {
    Error::BadInput(format!(
        "the components of {} cannot be rendered, and nothing was changed: {why}",
        inputs.subject_name()
    ))
}

impl Engine {
    /// Adds the components of a cluster, or the services of a SIPCluster, to its plan.
    pub(super) async fn add_components(&self, plan: &mut Plan, observed: &Observed) -> Result<(), Error> {
        let inputs = &plan.content.inputs;
        let installs = matches!(inputs.intent, Intent::Bootstrap | Intent::Apply) && !inputs.deletes;
        if plan.is_blocked() || !(installs || (inputs.subject.sip.is_some() && inputs.deletes)) {
            return Ok(());
        }
        let specs = [Some(&inputs.subject.spec), inputs.replaces.as_ref()];
        let is_in_lab = inputs.subject.sip.is_none() && layout(inputs, observed).is_none();
        let has_none = is_in_lab && specs.into_iter().flatten().all(|spec| spec.components.is_empty());
        match self.survey_cluster(inputs, observed).await {
            Ok(survey) if survey.work.parts.is_empty() => {}
            Ok(survey) => survey.join(plan),
            Err(SurveyError::Unreadable(_)) if has_none => {}
            Err(SurveyError::Unreadable(why)) => planner::leave_out(plan, &why),
            Err(SurveyError::Other(error)) => return Err(error),
        }
        Ok(())
    }

    /// How the components stand against the applied spec, or the stored one if none was applied. It contacts only their target.
    pub async fn components(&self, target: &Target) -> Result<Survey, Error> {
        let survey = match queued_as(&target.cluster).filter(|_| target.kind == TargetKind::Components) {
            Some(id) => {
                let file = self
                    .set(&id)
                    .await?
                    .status
                    .applied
                    .map(|set| Written { set: Some(set), ..Written::default() });
                let (plan, survey) =
                    self.survey_set(&id, &Target { file, ..target.clone() }, Intent::Apply).await?;
                survey.ok_or_else(|| Error::Refused(list(&plan.blockers)))?
            }
            None => {
                let mut inputs = self.preview(target, Intent::Schedule, &|_, _| {}).await?.content.inputs;
                let (id, is_sip) = (&target.cluster, inputs.subject.sip.is_some());
                let stored = self.api.cluster_of_kind(id, is_sip).await?.map(|found| found.cluster);
                let cluster_secrets =
                    if is_sip { Default::default() } else { self.api.cluster_secrets(id).await? };
                inputs.subject.spec = inputs.replaces.take().unwrap_or(inputs.subject.spec);
                self.survey_cluster(&inputs, &Observed { stored, cluster_secrets, ..Observed::default() })
                    .await
            }
        };
        survey.map_err(|lack| match lack {
            SurveyError::Unreadable(why) => Error::Failed(format!("{}: {why}", planner::UNKNOWN)),
            SurveyError::Other(error) => error,
        })
    }

    async fn survey_cluster(&self, inputs: &Inputs, observed: &Observed) -> Result<Survey, SurveyError> {
        let (subject, is_sip) = (&inputs.subject, inputs.subject.sip.is_some());
        let addons = layout(inputs, observed).map(|layout| {
            let nodes = inputs.placements.iter().filter(|place| !place.standby);
            let nodes = nodes
                .filter(|place| place.role == Role::ControlPlane || !inputs.left_out.contains(&place.host));
            let nodes = nodes.count();
            let planned = inputs
                .rollout
                .as_ref()
                .map(|rollout| &rollout.programs)
                .or(inputs.build.as_ref().map(|build| &build.programs));
            let builds =
                planned.or(observed.cluster_secrets.founding.as_ref().map(|founding| &founding.programs));
            let kubernetes = builds.and_then(|builds| version_in(builds, Program::KubeApiserver));
            Addons {
                dns_address: layout.dns_service(),
                dns_replicas: nodes.min(2),
                dns_image: coredns_image(
                    kubernetes.unwrap_or_else(|| Program::KubeApiserver.default_version()),
                ),
                has_third_node: nodes > 2,
                old_dns_port: None,
                has_other_dns_budget: false,
                has_pod_network: layout.pod_network == PodNetwork::Bridge,
            }
        });
        let (site, owner) = match is_sip {
            true => (Site::Management {}, subject.cluster.to_string()),
            false => (Site::Cluster(subject.cluster.name.clone()), OWN.to_owned()),
        };
        let is_built =
            observed.stored.as_ref().is_some_and(|stored| stored.status.phase == ClusterPhase::Built);
        let setting = Setting {
            no_pods: (!is_sip && addons.is_none()).then(|| parts::NO_KUBELETS.into()),
            addons,
            ..Setting::default()
        };
        let mut work = ComponentWork {
            site,
            identity: None,
            owner,
            is_seen: false,
            setting,
            parts: Vec::new(),
            set: None,
        };
        let sight = match () {
            () if is_sip || is_built => self
                .reach(&work.site, &subject.cluster.namespace)
                .await
                .map(|target| Sight::Seen(target.into())),
            () if inputs.restore().is_some() => Ok(Sight::Unknown),
            () => Ok(Sight::Empty),
        };
        if let (Some(addons), Ok(Sight::Seen(target))) = (&mut work.setting.addons, &sight) {
            addons.old_dns_port = dns::old_port(target).await?;
            addons.has_other_dns_budget = dns::has_other_budget(target).await?;
        }
        self.survey(inputs, work, sight).await
    }

    async fn survey(
        &self,
        inputs: &Inputs,
        mut work: ComponentWork,
        sight: Result<Sight, Error>,
    ) -> Result<Survey, SurveyError> {
        // A mistake in the spec is told whether or not the target answers.
        let bundle = self.render(inputs, &work).await.map_err(|error| match error {
            Error::Api(error) => error.into(),
            other => SurveyError::Other(other),
        })?;
        let sight = sight.map_err(|error| match error {
            Error::BadInput(_) => SurveyError::Other(error),
            other => SurveyError::Unreadable(other.to_string()),
        })?;
        let mut live_objects = LiveObjects { now: Timestamp::now(), ..LiveObjects::default() };
        if let Sight::Seen(target) = &sight {
            work.is_seen = true;
            let namespace = ledger_namespace(&work.site, &inputs.subject.cluster);
            let secret = target.api.get(Kind::SECRET, namespace, &stored::ledger_name(&work.owner)).await?;
            live_objects.ledger =
                secret.as_ref().map(stored::ledger).transpose().map_err(ApiError::from)?.unwrap_or_default();
            learn(target, &bundle, &live_objects.ledger, &mut work).await?;
        }
        let bundle = arrange(bundle, &work.setting).map_err(|why| SurveyError::Other(wrong(inputs, why)))?;
        let sums = work
            .set
            .as_ref()
            .map_or_else(|| payloads(&inputs.subject.spec.components), |set| set.spec.payloads());
        let mut warnings = self.local_sources.warnings(&sums);
        match &sight {
            Sight::Seen(target) => {
                live_objects.live = read(target, &bundle, &live_objects.ledger, false).await?;
                live_objects.scales = scales(target, &bundle, &live_objects.live).await?;
                live_objects.release = release(target, &bundle).await?;
                warnings.extend(unanswered(&bundle, &live_objects.live));
                warnings.extend(self.read_inner(target, &bundle, &mut live_objects).await.err());
            }
            Sight::Empty => {
                (live_objects.live, live_objects.release) = (absent(&bundle, false), Some(release_in(inputs)))
            }
            Sight::Unknown => {}
        }
        let mut survey = planner::survey(&bundle, work, &live_objects);
        survey.warnings.extend(warnings);
        if let Sight::Seen(target) = &sight {
            follow_owners(target, &bundle, &mut survey).await?;
            trying::try_out(target, &mut survey).await;
        }
        Ok(survey)
    }

    /// What it could not read stays unknown, and the error says so.
    async fn read_inner(
        &self,
        target: &Objects,
        bundle: &Bundle,
        live_objects: &mut LiveObjects,
    ) -> Result<(), String> {
        let Some(api) = &bundle.inner else { return Ok(()) };
        if !live_objects.ledger.objects.keys().any(|id| id.inner) {
            live_objects.live.extend(absent(bundle, true));
            return Ok(());
        }
        let read = async {
            let inner = Inner::reach(target, api).await?;
            read(&inner.objects, bundle, &live_objects.ledger, true).await.map_err(|error| error.to_string())
        };
        let live = read
            .await
            .map_err(|why| format!("{} cannot be read, {}: {why}", api.title, planner::DRIFT_UNKNOWN))?;
        live_objects.live.extend(live);
        Ok(())
    }

    /// The parts that these inputs stand for, as they were planned.
    pub(super) async fn bundle_of(&self, inputs: &Inputs, work: &ComponentWork) -> Result<Bundle, Error> {
        arrange(self.render(inputs, work).await?, &work.setting).map_err(|why| wrong(inputs, why))
    }

    async fn render(&self, inputs: &Inputs, work: &ComponentWork) -> Result<Bundle, Error> {
        let (subject, set) = (&inputs.subject, work.set.as_ref().map(|set| &set.spec));
        let components = set.map_or(&subject.spec.components, |set| &set.components);
        let own = |mut bundle: Bundle| {
            bundle.parts.iter_mut().for_each(|part| part.own_templates = true);
            bundle
        };
        if inputs.deletes {
            return Ok(Bundle::default());
        }
        if subject.sip.is_some() {
            return self.sip_bundle(subject, &inputs.placements).await.map(own);
        }
        let mut payloads = self
            .payloads(&subject.cluster, set.map_or_else(|| payloads(components), |set| set.payloads()))
            .await?;
        if set.is_none() {
            Box::pin(self.add_backed_up(&subject.cluster, &subject.spec, &mut payloads)).await?;
        }
        if let Some((given, id)) = set.and_then(|set| set.karmada.as_ref()).zip(queued_as(&subject.cluster)) {
            let crds = given.crds.as_ref().and_then(|crds| payloads.get(&crds.sha256));
            let crds =
                crds.ok_or_else(|| wrong(inputs, "Karmada's CRDs are not stored. Apply its file with -f"))?;
            let is_crd = |object| {
                crate::manifests::reading::identify(object)
                    .is_ok_and(|id| kinds::class(&id) == Class::Definition)
            };
            if !crds.objects.iter().all(is_crd) {
                return Err(wrong(
                    inputs,
                    "one of Karmada's CRDs is broken. Give the tarball of a release with --karmada-crds",
                ));
            }
            return karmada::bundle(&id.name, &given.namespace, &given.spec, &crds.objects)
                .map(own)
                .map_err(|why| wrong(inputs, why));
        }
        parts::bundle(components, &payloads, work.setting.addons.as_ref())
            .map_err(|mistake| wrong(inputs, mistake))
    }

    /// Those that the caller brought or that are stored.
    async fn payloads(
        &self,
        queue: &ClusterId,
        sums: Vec<Digest>,
    ) -> Result<BTreeMap<Digest, Payload>, ApiError> {
        let fetch = async |sum| match self.local_sources.payload(sum) {
            Some(payload) => Ok(Some((sum, payload))),
            None => self.api.payload(queue, sum).await.map(|found| found.map(|payload| (sum, payload))),
        };
        let found: Vec<_> = stream::iter(sums.into_iter().map(fetch).collect::<Vec<_>>())
            .buffered(PARALLEL_READS)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }
}
