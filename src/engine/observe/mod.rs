//! Reads the current state that a plan depends on, and passes it to the planner.

mod balancer;
mod binaries;
mod catch_up;
mod certificates;
mod checks;
mod cluster;
pub(super) mod contact;
pub mod discovery;
mod drains;
mod etcd_maintenance;
mod flags;
pub mod hardware;
pub mod health;
mod inventory;
mod log_set;
mod maintenance;
mod moves;
pub(super) mod power;
mod remaining;
mod sip_services;

use super::{Engine, Error, Result};
use crate::drivers::artifacts::Progress;
use crate::drivers::kube::{Api, ApiError};
use crate::interop::inventory::Inventory;
use crate::model::ids::ClusterId;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterSubject, Inputs, Intent, Operation, Plan, Request, Subject};
use crate::model::spec::Written;
use crate::planner::{self, Goal, Observed};

pub(super) use self::maintenance::own_boot_id;

/// What must be readable for a plan to be made, and which hosts may be contacted.
#[derive(Clone, Copy)]
pub(super) enum ReadMode<'a> {
    /// Everything must be readable. An approved plan keeps the binaries that it pins, whatever is available by now.
    Full { approved: Option<&'a Inputs> },
    /// Like `Full`, for an engine's own proposal: a host is contacted only if its SSH key is pinned.
    Background,
    /// Like `Background`, for a plan that is only inspected, so no binary is fetched.
    Inspect,
    /// Only the BareMetalHosts must be readable. What is forbidden or not installed is marked as unverified.
    Preview,
}

impl<'a> ReadMode<'a> {
    fn approved(self) -> Option<&'a Inputs> {
        if let Self::Full { approved } = self { approved } else { None }
    }

    /// Whether hosts that no plan has pinned may be contacted.
    fn is_asked(self) -> bool {
        !matches!(self, Self::Background | Self::Inspect)
    }

    /// `None` for a failure that this mode tolerates, which is then noted among the gaps.
    pub fn allow<T>(
        self,
        result: Result<T, ApiError>,
        what: &str,
        gaps: &mut Vec<String>,
    ) -> Result<Option<T>> {
        match (result, self) {
            (Err(ApiError::Forbidden(_)), Self::Preview) => {
                gaps.push(format!("unverified, as you may not read it: {what}"));
                Ok(None)
            }
            (Err(ApiError::MissingKind { kind, .. }), Self::Preview) => {
                gaps.push(format!("the API has no {kind}; run `quorate init` before scheduling"));
                Ok(None)
            }
            (other, _) => Ok(Some(other?)),
        }
    }
}

/// Plans from files alone. It contacts nothing, so it stops at the placement.
pub fn plan_offline(cluster: ClusterId, written: Written, inventory: &Inventory) -> Plan {
    let gaps = [&inventory.problems[..], &inventory.warnings].concat();
    let (hosts, secrets) = (inventory.to_hosts(), inventory.host_secrets());
    let observed = Observed { hosts, secrets, gaps, ..Observed::default() };
    let mut subject = ClusterSubject::written(cluster, written, None);
    subject.infer_uid(&observed.hosts);
    planner::plan(Goal::new(&subject, Intent::Schedule, &PlanOptions::default(), &observed), &observed)
}

/// Reads clusters and hosts, and passes what it reads to the planner. It writes nothing.
#[derive(Clone, Copy)]
pub struct Observer<'a> {
    api: &'a Api,
    engine: &'a Engine,
}

impl Engine {
    pub fn observer(&self) -> Observer<'_> {
        Observer { api: &self.api, engine: self }
    }
}

impl Observer<'_> {
    /// A plan that may be approved. Making it changes nothing in the API or on any host.
    pub async fn plan(self, request: &Request, progress: Progress<'_>) -> Result<Plan> {
        self.for_review(self.plan_with(request, ReadMode::Full { approved: None }, progress).await?).await
    }

    /// A plan to look at. With a file, it needs no more than the right to list hosts.
    pub async fn preview(self, request: &Request, progress: Progress<'_>) -> Result<Plan> {
        self.for_review(self.plan_with(request, ReadMode::Preview, progress).await?).await
    }

    async fn for_review(self, mut plan: Plan) -> Result<Plan> {
        Box::pin(self.add_problems(&mut plan)).await?;

        let mut plan = self.engine.state().warn_of_one_copy(plan).await;
        plan.complete_advice(&self.api.namespace);
        Ok(plan)
    }

    pub(super) async fn plan_with(
        self,
        request: &Request,
        mode: ReadMode<'_>,
        progress: Progress<'_>,
    ) -> Result<Plan> {
        let is_unread = |file: &Written| {
            !file.sources.is_empty() || file.spec.setup.files.iter().any(|it| it.source.is_some())
        };
        if request.file.as_ref().is_some_and(is_unread) {
            let why = "the files that it names have not been read. Give the spec with -f";
            return Err(Error::BadInput(why.into()));
        }
        let subject = &request.subject;
        let mut plan = match &request.operation {
            Operation::Change(intent, options) => match subject {
                Subject::Cluster(_) | Subject::Sip(_) => {
                    Box::pin(self.plan_cluster(request, *intent, options, mode, progress)).await
                }
                Subject::Components(id) => {
                    self.engine.components().plan_set(id, request.file.as_ref(), *intent, options).await
                }
                Subject::LogSet(id) => self.plan_log_set(id).await,
                Subject::Host(_) => Err(no_cluster(subject)),
            },
            Operation::RenewCerts { valid_for } => self.plan_renewal(cluster_of(subject)?, *valid_for).await,
            Operation::Backup(backup) => {
                self.engine.backups().plan_backup(cluster_of(subject)?, backup).await
            }
            Operation::Etcd(task) => self.plan_etcd_maintenance(cluster_of(subject)?, *task).await,
            Operation::Inventory(edit) => Box::pin(self.plan_inventory(edit)).await,
            Operation::Power(power) => Box::pin(self.plan_power(power)).await,
            Operation::Maintenance(asked) => {
                let approved = mode.approved().and_then(Inputs::maintenance);
                Box::pin(self.plan_maintenance(cluster_of(subject)?, asked, approved)).await
            }
        }?;
        if plan.has_work() && mode.approved().is_none() && !matches!(mode, ReadMode::Inspect) {
            Box::pin(self.warn_of_lost_volumes(&mut plan)).await;
            plan.window = self.window(&plan.content.inputs).await?;
            let binding = plan.window.as_ref().filter(|_| !self.engine.ignores_window);
            plan.warn(binding.map(|it| planner::maintenance::window::notice(it, jiff::Timestamp::now())));
        }
        let (steps, blockers) = (plan.content.steps.len(), plan.blockers.len());
        tracing::debug!(at = %subject.queue(), steps, blockers, "planned {}", request.operation.kind());
        Ok(plan)
    }
}

pub fn cluster_of(subject: &Subject) -> Result<&ClusterId> {
    subject.cluster().ok_or_else(|| no_cluster(subject))
}

fn no_cluster(subject: &Subject) -> Error {
    let name = subject.name();
    Error::BadInput(format!("{name} is not a cluster, and has no hosts of its own. Name a cluster"))
}
