//! Steps that write the QuorateCluster or the SIPCluster.

use super::Run;
use crate::drivers::kube::{ApiError, ClusterObject, Scope};
use crate::engine::error::on_conflict;
use crate::engine::run::executor::Outcome;
use crate::engine::{Engine, Error};
use crate::interop::sip::Readiness;
use crate::model::cluster::{Applied, ClusterStatus};
use crate::model::plan::{ClusterSubject, Plan};
use crate::model::text::{count, list};

const NOT_STORED: Outcome = Outcome::Skipped("the API has no SIPCluster CRD");

impl Engine {
    /// Sets the `Ready` condition of a stored SIPCluster, and says whether there is one.
    async fn set_readiness(
        &self,
        subject: &ClusterSubject,
        readiness: Readiness,
        message: &str,
    ) -> Result<bool, Error> {
        on_conflict(|| async {
            match self.api.cluster_of_kind(&subject.cluster, true).await {
                Ok(Some(seen)) => {
                    Ok(self.api.set_readiness(&seen, readiness, message).await.map(|()| true)?)
                }
                Ok(None) | Err(ApiError::MissingKind { .. }) => Ok(false),
                Err(error) => Err(error.into()),
            }
        })
        .await
    }

    /// Tells whoever watches a stored SIPCluster that its hosts cannot be found, as SIP does.
    pub async fn report_unschedulable(&self, plan: &Plan) -> Result<(), Error> {
        let subject = &plan.content.inputs.subject;
        if let Some(blocker) = plan.blockers.first().filter(|_| subject.sip.is_some() && !subject.from_file) {
            self.set_readiness(subject, Readiness::Unschedulable, &blocker.to_string()).await?;
        }
        Ok(())
    }
}

impl Run {
    fn is_sip(&self) -> bool {
        self.inputs.subject.sip.is_some()
    }

    /// Whether the plan is for a SIPCluster that this API has no type for.
    async fn is_unstorable(&self) -> bool {
        self.is_sip()
            && matches!(
                self.api().cluster_of_kind(self.cluster(), true).await,
                Err(ApiError::MissingKind { .. })
            )
    }

    pub(super) async fn stored(&self) -> Result<Option<ClusterObject>, Error> {
        let ours = |found: &ClusterObject| match &self.inputs.subject.uid {
            Some(uid) => found.cluster.uid == *uid,
            None => found.was_created_by(&self.plan.name),
        };
        Ok(self.api().cluster_of_kind(self.cluster(), self.is_sip()).await?.filter(ours))
    }

    /// The cluster that the plan was made for, or made, and no later one of the same name. One that is being deleted
    /// can still be backed up and repaired.
    pub(super) async fn subject(&self) -> Result<ClusterObject, Error> {
        let found = self
            .stored()
            .await?
            .filter(|found| !found.cluster.deleting || !self.inputs.intent.follows_spec());
        found.ok_or_else(|| {
            Error::Stale(format!("cluster {} was deleted or created anew", self.cluster().name))
        })
    }

    /// The plan's subject as claims must name it, with the UID that it has by now.
    pub(super) async fn claimant(&self) -> Result<ClusterSubject, Error> {
        let uid = if self.is_unstorable().await { None } else { Some(self.subject().await?.cluster.uid) };
        Ok(ClusterSubject { uid, ..self.inputs.subject.clone() })
    }

    pub(super) async fn record_spec(&self) -> Result<Outcome, Error> {
        if self.is_unstorable().await {
            return Ok(NOT_STORED);
        }
        let subject = &self.inputs.subject;
        let applied = Applied { spec: subject.spec.clone(), plan: self.plan.name.clone() };
        on_conflict(|| async {
            if subject.uid.is_none()
                && self.api().cluster_of_kind(self.cluster(), self.is_sip()).await?.is_none()
            {
                self.api().create_cluster(subject, &self.plan.name).await?;
            }
            let seen = self.subject().await?;
            if seen.cluster.status.applied.as_ref() == Some(&applied) {
                return Ok(Outcome::ALREADY_DONE);
            }
            let replaces = subject.from_file && !subject.is_stored_as(&seen.cluster);
            if replaces && seen.cluster.generation != subject.generation {
                return Err(Error::Stale(
                    "someone edited the stored spec, and the file would overwrite that".into(),
                ));
            }
            let seen = self.api().hold_cluster(&seen, replaces.then_some(subject)).await?;
            if self.is_sip() {
                self.api()
                    .set_readiness(
                        &seen,
                        Readiness::Progressing,
                        &format!("plan {} is running", self.plan.name),
                    )
                    .await?;
            } else {
                let mut status = seen.cluster.status.clone();
                status.apply(applied.clone());
                status.rolling |= self.inputs.rollout_waits || self.inputs.rollout.is_some();
                self.api().set_cluster_status(&seen, &status).await?;
            }
            Ok(Outcome::Done)
        })
        .await
    }

    pub(super) async fn report_ready(&self) -> Result<Outcome, Error> {
        let subject = &self.inputs.subject;
        // Ready speaks for the spec as it is stored, which must still be the one that was approved.
        if !self.is_unstorable().await && self.subject().await?.cluster.spec.as_ref() != Ok(&subject.spec) {
            return Err(Error::Stale("the SIPCluster was edited while its hosts were labelled".into()));
        }
        let work = self.inputs.components.iter().filter(|work| work.setting.no_pods.is_none());
        let lacking = list(
            work.flat_map(|work| &work.parts)
                .filter_map(|part| Some(format!("{}: {}", part.name, part.skipped.as_ref()?))),
        );
        if !lacking.is_empty() {
            self.engine.set_readiness(subject, Readiness::InfraServiceFailure, &lacking).await?;
            return Ok(Outcome::Warned("it is not Ready, as a service is skipped".into()));
        }
        let message = format!("{} labelled", count(self.inputs.placements.len(), "host"));
        let stored = self.engine.set_readiness(subject, Readiness::ReconciliationSucceeded, &message).await?;
        Ok(if stored { Outcome::Done } else { NOT_STORED })
    }

    /// Puts a step's failure into a SIPCluster's condition too. The journal has it either way.
    pub(super) async fn reported(
        &self,
        readiness: Readiness,
        result: Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        if let Some(error) = result.as_ref().err().filter(|_| self.is_sip()) {
            let _ = self.engine.set_readiness(&self.inputs.subject, readiness, &error.to_string()).await;
        }
        result
    }

    pub(super) async fn remove_finalizer(&self) -> Result<Outcome, Error> {
        let subject = &self.inputs.subject;
        let scope =
            if self.is_sip() { Scope::All } else { Scope::Namespace(subject.cluster.namespace.clone()) };
        if let Some(host) = self.api().hosts(&scope).await?.values().find(|host| subject.holds(host)) {
            return Err(Error::Stale(format!("the cluster still holds {}", host.id.name)));
        }
        on_conflict(|| async {
            let Some(seen) = self.stored().await? else { return Ok(Outcome::ALREADY_DONE) };
            self.api().let_cluster_go(&seen).await?;
            Ok(Outcome::Done)
        })
        .await
    }

    pub(super) async fn change_status(&self, change: impl Fn(&mut ClusterStatus)) -> Result<Outcome, Error> {
        on_conflict(|| async {
            let seen = self.subject().await?;
            let mut status = seen.cluster.status.clone();
            change(&mut status);
            // A resumed run passes the early steps again, and must not take the phase back.
            status.phase = status.phase.max(seen.cluster.status.phase);
            if status == seen.cluster.status {
                return Ok(Outcome::ALREADY_DONE);
            }
            self.api().set_cluster_status(&seen, &status).await?;
            Ok(Outcome::Done)
        })
        .await
    }
}
