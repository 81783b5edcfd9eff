//! Steps that write the QuorateCluster or the SIPCluster.

mod claims;

use std::sync::Arc;

use super::components::drop_payloads;
use super::spec_was_edited;
use crate::drivers::kube::{Api, ApiError, Kind, Right, Scope};
use crate::engine::run::{ClusterHandle, Notes, Outcome, StepContext};
use crate::engine::{Error, Result, on_conflict, parallel};
use crate::interop::sip::Readiness;
use crate::model::cluster::{Applied, ClusterPhase};
use crate::model::components::owner::ComponentOwner;
use crate::model::plan::step::ScheduleStep;
use crate::model::plan::{ClusterSubject, ClusterWork, Intent, Plan};
use crate::model::text::{count, list};

const TO_DESTROY: [Right; 2] = [Right("delete", Kind::CLUSTER, ""), Right("delete", Kind::SECRET, "")];
const PARALLEL_PATCHES: usize = 16;
const NOT_STORED: Outcome = Outcome::Skipped("the API has no SIPCluster CRD");

/// Sets the `Ready` condition of a stored SIPCluster, and says whether there is one.
async fn set_readiness(
    api: &Api,
    subject: &ClusterSubject,
    readiness: Readiness,
    message: &str,
) -> Result<bool> {
    on_conflict(|| async {
        match api.cluster_of_kind(&subject.cluster, true).await {
            Ok(Some(seen)) => Ok(api.set_readiness(&seen, readiness, message).await.map(|()| true)?),
            Ok(None) | Err(ApiError::MissingKind { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    })
    .await
}

/// Tells whoever watches a stored SIPCluster that its hosts cannot be found, as SIP does.
pub async fn report_unschedulable(api: &Api, plan: &Plan) -> Result<()> {
    if let Some((ClusterWork { subject, .. }, blocker)) = plan.cluster_work().zip(plan.blockers.first())
        && subject.sip.is_some()
        && !subject.from_file
    {
        set_readiness(api, subject, Readiness::Unschedulable, &blocker.to_string()).await?;
    }
    Ok(())
}

pub struct ScheduleSteps {
    ctx: Arc<StepContext>,
    cluster: ClusterHandle,
    work: Arc<ClusterWork>,
}

impl ScheduleSteps {
    pub fn new(cluster: &ClusterHandle, work: &Arc<ClusterWork>) -> Self {
        Self { ctx: cluster.ctx.clone(), cluster: cluster.clone(), work: work.clone() }
    }

    pub async fn perform(&self, step: &ScheduleStep, notes: &Notes) -> Result<Outcome> {
        let drop_payloads = || drop_payloads(&self.ctx, ComponentOwner::Cluster(&self.work));
        match step {
            ScheduleStep::RecordSpec => {
                let outcome = self.record_spec().await?;
                drop_payloads().await?;
                Ok(outcome)
            }
            ScheduleStep::ClaimHosts => {
                self.reported(Readiness::UnableToApplyLabels, self.claim_hosts(notes).await).await
            }
            ScheduleStep::ReassignHosts => self.reassign_hosts().await,
            ScheduleStep::LabelNodes => self.label_nodes(notes).await,
            ScheduleStep::ReleaseHosts => {
                self.reported(Readiness::UnableToDecommission, self.release_hosts().await).await
            }
            ScheduleStep::ReportReady => self.report_ready().await,
            ScheduleStep::DeleteCluster => self.delete_cluster().await,
            ScheduleStep::RetireSecrets => self.retire_secrets().await,
            ScheduleStep::RemoveFinalizer => {
                drop_payloads().await?;
                self.remove_finalizer().await
            }
        }
    }

    fn is_sip(&self) -> bool {
        self.work.subject.sip.is_some()
    }

    /// Whether the plan is for a SIPCluster that this API has no type for.
    async fn is_unstorable(&self) -> bool {
        let stored = self.ctx.api().cluster_of_kind(&self.cluster.id, true);
        self.is_sip() && matches!(stored.await, Err(ApiError::MissingKind { .. }))
    }

    /// The plan's subject as claims must name it, with the UID that it has by now.
    async fn claimant(&self) -> Result<ClusterSubject> {
        let uid = if self.is_unstorable().await { None } else { Some(self.cluster.uid().await?) };
        Ok(ClusterSubject { uid, ..self.work.subject.clone() })
    }

    async fn record_spec(&self) -> Result<Outcome> {
        if self.is_unstorable().await {
            return Ok(NOT_STORED);
        }
        let (api, plan, subject) = (self.ctx.api(), &self.ctx.plan.name, &self.work.subject);
        let applied = Applied { spec: subject.spec.clone(), plan: plan.clone() };
        on_conflict(|| async {
            if subject.uid.is_none() && api.cluster_of_kind(&self.cluster.id, self.is_sip()).await?.is_none()
            {
                api.create_cluster(subject, plan).await?;
            }
            let seen = self.cluster.current().await?;
            if seen.cluster.status.applied.as_ref() == Some(&applied) {
                return Ok(Outcome::ALREADY_DONE);
            }
            let replaces = subject.from_file && !subject.is_stored_as(&seen.cluster);
            if replaces && seen.cluster.generation != subject.generation {
                return Err(spec_was_edited());
            }
            let seen = api.hold_cluster(&seen, replaces.then_some(subject)).await?;
            if replaces && !self.is_sip() && !subject.is_stored_as(&seen.cluster) {
                let why = "the API dropped fields of the spec, as its CRD is older than this Quorate. Run `quorate init`, and apply the file again";
                return Err(Error::Failed(why.into()));
            }
            if self.is_sip() {
                api.set_readiness(&seen, Readiness::Progressing, &format!("plan {plan} is running")).await?;
            } else {
                let mut status = seen.cluster.status.clone();
                status.apply(applied.clone());
                status.rolling |= self.work.rollout_waits() || self.work.rollout().is_some();
                // Nothing else would show that the hosts which it claims have yet to be built on.
                status.rolling |= self.work.intent == Intent::Schedule
                    && status.phase == ClusterPhase::Built
                    && self.work.placements.iter().any(|place| !place.held);
                api.set_cluster_status(&seen, &status).await?;
            }
            Ok(Outcome::Done)
        })
        .await
    }

    async fn label_nodes(&self, notes: &Notes) -> Result<Outcome> {
        let (server, work) = (&self.cluster.api_server(notes).await?, &self.work);
        let each = work.placements.iter().filter(|place| work.marks.contains_key(&place.host)).map(
            |place| async move {
                let wanted = work.subject.spec.marks(&place.group());
                on_conflict(|| async {
                    Ok(server
                        .set_marks(&place.host.name, &wanted, &work.marks[&place.host].removes.taints)
                        .await?)
                })
                .await
            },
        );
        Ok(Outcome::of(parallel::try_all(PARALLEL_PATCHES, each).await?.contains(&true)))
    }

    async fn report_ready(&self) -> Result<Outcome> {
        let subject = &self.work.subject;
        // Ready speaks for the spec as it is stored, which must still be the one that was approved.
        if !self.is_unstorable().await && self.cluster.read().await?.spec.as_ref() != Ok(&subject.spec) {
            return Err(Error::Stale("the SIPCluster was edited while its hosts were labelled".into()));
        }
        let work = self.work.components.iter().filter(|work| work.setting.no_pods.is_none());
        let parts = work.flat_map(|work| &work.parts);
        let lacking =
            list(parts.filter_map(|part| Some(format!("{}: {}", part.name, part.skipped.as_ref()?))));
        if !lacking.is_empty() {
            set_readiness(self.ctx.api(), subject, Readiness::InfraServiceFailure, &lacking).await?;
            return Ok(Outcome::Warned("it is not Ready, as a service is skipped".into()));
        }
        let message = format!("{} labelled", count(self.work.placements.len(), "host"));
        let stored =
            set_readiness(self.ctx.api(), subject, Readiness::ReconciliationSucceeded, &message).await?;
        Ok(if stored { Outcome::Done } else { NOT_STORED })
    }

    /// Puts a step's failure into a SIPCluster's condition too. The journal has it either way.
    pub(super) async fn reported(&self, readiness: Readiness, result: Result<Outcome>) -> Result<Outcome> {
        if let Some(error) = result.as_ref().err().filter(|_| self.is_sip()) {
            let _ = set_readiness(self.ctx.api(), &self.work.subject, readiness, &error.cause()).await;
        }
        result
    }

    async fn remove_finalizer(&self) -> Result<Outcome> {
        let subject = &self.work.subject;
        let scope =
            if self.is_sip() { Scope::All } else { Scope::Namespace(subject.cluster.namespace.clone()) };
        if let Some(host) = self.ctx.api().hosts(&scope).await?.values().find(|host| subject.holds(host)) {
            return Err(Error::Stale(format!("{} is still claimed by the cluster", host.id.name)));
        }
        on_conflict(|| async {
            let Some(seen) = self.cluster.stored().await? else { return Ok(Outcome::ALREADY_DONE) };
            self.ctx.api().let_cluster_go(&seen).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    async fn delete_cluster(&self) -> Result<Outcome> {
        self.ctx.api().require(&self.cluster.id.namespace, &TO_DESTROY).await?;
        on_conflict(|| async {
            let Some(seen) = self.cluster.stored().await? else { return Ok(Outcome::ALREADY_DONE) };
            // The finalizer keeps it, and so a way to go on, until the last step.
            let seen = self.ctx.api().allow_deletion(&seen).await?;
            if seen.cluster.deleting {
                return Ok(Outcome::ALREADY_DONE);
            }
            self.ctx.api().delete_cluster(&seen).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    async fn retire_secrets(&self) -> Result<Outcome> {
        let Some(owner) = &self.work.subject.uid else { return Ok(Outcome::ALREADY_DONE) };
        Ok(Outcome::of(self.ctx.api().retire_cluster_secrets(&self.cluster.id, owner).await?))
    }
}
