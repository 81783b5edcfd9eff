//! Reads all that the plan for a cluster's hosts rests on.

use jiff::Timestamp;

use super::binaries::Binaries;
use super::{Observer, ReadMode};
use crate::drivers::artifacts::Progress;
use crate::drivers::kube::{ApiError, Scope};
use crate::engine::spec_files::read_secrets;
use crate::engine::{Error, Result};
use crate::model::cluster::Cluster;
use crate::model::lifecycle;
use crate::model::plan::catch_up::CatchUp;
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{ClusterSubject, ClusterWork, Inputs, Intent, Plan, Request, Subject};
use crate::model::program::{Product, Program, version_in};
use crate::planner::membership::liveness;
use crate::planner::rollout::skew;
use crate::planner::{self, Goal, Observed, placement, restore};

/// How many free hosts a repair tries, if each fails preflight.
const SPARES_TRIED: usize = 4;

impl Observer<'_> {
    pub(super) async fn plan_cluster(
        self,
        request: &Request,
        intent: Intent,
        options: &PlanOptions,
        mode: ReadMode<'_>,
        progress: Progress<'_>,
    ) -> Result<Plan> {
        let mut observed = Observed { today: Some(lifecycle::date(Timestamp::now())), ..Observed::default() };
        let (mut subject, is_known) = self.subject(request, intent, mode, &mut observed).await?;
        if subject.sip.is_none() {
            let secrets = self.api.cluster_secrets(&subject.cluster).await;
            let secrets = mode.allow(secrets, "whether the cluster was founded", &mut observed.gaps)?;
            observed.cluster_secrets = secrets.unwrap_or_default();
        }
        let inventory_gaps = self.read_inventory(&subject, &mut observed).await?;
        if !is_known {
            subject.infer_uid(&observed.hosts);
        }
        let goal = Goal::new(&subject, intent, options, &observed);
        observed.gaps.extend(inventory_gaps);
        if let Some(stored) = observed.stored.as_ref().filter(|_| goal.intent == Intent::Refill) {
            observed.overdue =
                liveness::overdue(stored, &observed.hosts, Timestamp::now()).map_err(Error::Refused)?;
        }
        if let Some(found) = Box::pin(self.read_running_cluster(goal, mode, &mut observed)).await? {
            return Ok(planner::cluster::catch_up::plan(goal, &observed, found));
        }
        if goal.intent.follows_spec() && !goal.deletes {
            observed.has_older_objects = Box::pin(self.has_older_objects(&subject, &observed)).await?;
        }
        if let Some(wanted) = restore::wanted_backup(goal, &observed) {
            let backup =
                self.engine.backups().find_backup(&subject.cluster, &subject.spec, wanted.name()).await?;
            wanted.check(&backup, &observed).map_err(Error::Refused)?;
            observed.backup = Some(backup);
        }
        let goal = Goal { options: &restore::settled_options(goal, &observed), ..goal };
        if goal.intent.builds() && !goal.deletes {
            let specs = [&subject.spec, &observed.to_build_with(&subject.spec)];
            observed.file_secrets = read_secrets(self.api, &subject.cluster.namespace, &specs).await?;
        }
        Box::pin(self.read_hosts(goal, mode, &mut observed, progress)).await?;

        let is_inspecting = matches!(mode, ReadMode::Inspect);
        let mut plan = planner::plan(goal, &observed);
        if let Some(work) = plan.cluster_work().filter(|_| !plan.is_blocked() && !is_inspecting) {
            observed.unknown_flags = Box::pin(self.flag_blockers(work, &observed)).await;
        }
        if !observed.unknown_flags.is_empty() {
            plan = planner::plan(goal, &observed);
        }
        self.engine.components().add_components(&mut plan, &observed).await?;

        Ok(plan)
    }

    /// Returns what could not be read.
    async fn read_inventory(self, subject: &ClusterSubject, observed: &mut Observed) -> Result<Vec<String>> {
        let is_sip = subject.sip.is_some();
        let scope = if is_sip { Scope::All } else { Scope::Namespace(subject.cluster.namespace.clone()) };
        observed.hosts = self.api.hosts(&scope).await?;
        let hardware = self.api.add_hardware_data(&scope, &mut observed.hosts).await;
        let mut gaps = Vec::new();
        ReadMode::Preview.allow(hardware, "HardwareData, so each host's own status was used", &mut gaps)?;
        if !is_sip {
            self.find_in_lab(observed)?;
        }
        Ok(gaps)
    }

    /// Reads etcd and the Nodes, if the cluster runs. Returns what the stored state lacks, if it is older than they are.
    async fn read_running_cluster(
        self,
        goal: Goal<'_>,
        mode: ReadMode<'_>,
        observed: &mut Observed,
    ) -> Result<Option<CatchUp>> {
        let Some(stored) = planner::cluster::cluster_to_probe(goal, observed) else { return Ok(None) };
        let founded = match self.engine.founded(stored).await {
            Ok(Some(founded)) => founded,
            // The planner says which Secret is lost.
            Ok(None) | Err(Error::Failed(_)) => return Ok(None),
            Err(error) => return Err(error),
        };
        let planned = mode.approved().and_then(Inputs::cluster_work);
        let doubted: Vec<_> = planned.into_iter().flat_map(ClusterWork::given_up).cloned().collect();
        let etcd = self.read_membership(&founded, &doubted).await?;
        // A repair does not touch the workers.
        if founded.founding.layout.is_some() && !goal.intent.is_repair() && etcd.report.quorum().holds() {
            observed.nodes = founded.nodes().await;
        }
        let newer =
            Box::pin(self.find_catch_up(goal, mode.is_asked(), (&founded, &etcd.report), observed)).await?;
        if newer.is_none() && goal.intent.builds() {
            let pinned = &founded.founding.programs;
            if skew::wanted(&goal.subject.spec, pinned, Product::Kubernetes)
                != version_in(pinned, Program::KubeScheduler)
            {
                observed.deprecated_apis = founded.deprecated_apis().await;
            }
            observed.etcd = Some(etcd);
        }
        Ok(newer)
    }

    /// Contacts the hosts that a valid placement picks, and no others, and finds the binaries for them.
    async fn read_hosts(
        self,
        goal: Goal<'_>,
        mode: ReadMode<'_>,
        observed: &mut Observed,
        progress: Progress<'_>,
    ) -> Result<()> {
        if goal.intent == Intent::Apply && observed.is_established() && mode.is_asked() {
            // The placement reads the Secrets that addresses come from.
            self.place(goal, mode, observed).await?;
            self.find_moves(goal, observed).await;
        }
        for _ in 0..SPARES_TRIED {
            let draft = self.place(goal, mode, observed).await?;
            let Some(draft) = planner::cluster::to_contact(goal, &draft) else { break };
            self.contact(goal, draft, mode.is_asked(), observed).await?;
            if matches!(mode, ReadMode::Inspect) {
                break;
            }
            Binaries { sources: &self.engine.sources, goal, progress }
                .choose(mode.approved(), observed)
                .await?;
            let unfit = planner::cluster::newly_unfit(goal, observed, draft);
            if unfit.is_empty() {
                break;
            }
            observed.unfit.extend(unfit);
        }
        Ok(())
    }

    /// What the plan is for, and whether it is known if the cluster is stored.
    pub(in crate::engine) async fn subject(
        self,
        request: &Request,
        intent: Intent,
        mode: ReadMode<'_>,
        observed: &mut Observed,
    ) -> Result<(ClusterSubject, bool)> {
        let id = super::cluster_of(&request.subject)?;
        let read =
            async |sip| self.api.cluster_of_kind(id, sip).await.map(|found| found.map(|found| found.cluster));
        let Some(written) = &request.file else {
            let sip = matches!(request.subject, Subject::Sip(_));
            let stored = match read(sip).await {
                Ok(Some(stored)) => Some(stored),
                first if sip => first?,
                first @ (Ok(None) | Err(ApiError::MissingKind { .. })) => {
                    read(true).await.ok().flatten().map_or(first, |sip| Ok(Some(sip)))?
                }
                Err(error) => return Err(error.into()),
            };
            let Some(stored) = stored else { return Err(self.engine.no_such_cluster(id).await) };
            let subject = stored_subject(&stored, intent)?;
            observed.stored = Some(stored);
            return Ok((subject, true));
        };
        let stored = match read(written.sip.is_some()).await {
            Err(ApiError::MissingKind { .. }) if written.sip.is_some() => {
                observed.cannot_store = true;
                Some(None)
            }
            other => mode.allow(other, "the stored cluster", &mut observed.gaps)?,
        };
        observed.stored = stored.clone().flatten();
        Ok((ClusterSubject::written(id.clone(), written.clone(), observed.stored.as_ref()), stored.is_some()))
    }

    /// Addresses hosts as if their Secrets were valid, reads those of the hosts picked, and repeats until all are read.
    async fn place(self, goal: Goal<'_>, mode: ReadMode<'_>, observed: &mut Observed) -> Result<Plan> {
        let mut failure = None;
        loop {
            let plan = planner::draft(goal, observed);
            let unread = placement::unread(&plan, observed);
            if unread.is_empty() {
                // A failed read matters only for a host that is placed, and each of those says so itself.
                let matters = plan.placements().iter().any(|place| !place.unverified.is_empty());
                mode.allow(failure.filter(|_| matters).map_or(Ok(()), Err), "", &mut Vec::new())?;
                return Ok(plan);
            }
            let (secrets, failed) = self.api.host_secrets(&unread).await;
            observed.secrets.extend(secrets);
            failure = failure.or(failed);
        }
    }
}

fn stored_subject(stored: &Cluster, intent: Intent) -> Result<ClusterSubject> {
    match (&stored.spec, &stored.status.applied) {
        (_, Some(applied)) if !intent.follows_spec() => {
            Ok(ClusterSubject { generation: 0, ..ClusterSubject::stored(stored, applied.spec.clone()) })
        }
        (Ok(spec), _) => Ok(ClusterSubject::stored(stored, spec.clone())),
        (Err(_), _) if stored.deleting => Ok(ClusterSubject::stored(stored, Default::default())),
        (Err(mistakes), _) => Err(Error::BadInput(format!(
            "cluster {} has an invalid spec: {mistakes}. Fix it with `kubectl edit`",
            stored.id
        ))),
    }
}
