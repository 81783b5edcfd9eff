//! Takes a fresh picture of everything that a plan rests on, and hands it to the planner.

pub mod binaries;
pub mod catch_up;
pub mod contact;
pub mod discovery;
pub mod drains;
pub mod etcd_maintenance;
pub mod flags;
pub mod log_set;
pub mod power;
pub mod remaining;
pub mod sip_services;

use jiff::Timestamp;

use super::{Engine, Error};
use crate::drivers::artifacts::Progress;
use crate::drivers::kube::{ApiError, Scope};
use crate::hostconf::balancer;
use crate::interop::inventory::Inventory;
use crate::model::backup::BackupRequest;
use crate::model::cluster::Cluster;
use crate::model::components::set;
use crate::model::host::power::PowerRequest;
use crate::model::ids::ClusterId;
use crate::model::lifecycle;
use crate::model::log_set::{queue_of, queued_as};
use crate::model::plan::options::PlanOptions;
use crate::model::plan::{BlockerKind, ClusterSubject, Inputs, Intent, Plan};
use crate::model::program::{Product, Program, version_in};
use crate::model::remedy::complete;
use crate::model::spec::Written;
use crate::model::text::list;
use crate::planner::cluster::build;
use crate::planner::membership::liveness;
use crate::planner::rollout::skew;
use crate::planner::{self, Observed, placement, restore};

/// How many spares a repair tries, when one after another fails preflight.
const SPARES_TRIED: usize = 4;

/// A stored cluster, or one given by a file.
#[derive(Clone, Debug)]
pub struct Target {
    pub cluster: ClusterId,
    pub file: Option<Written>,
    pub kind: TargetKind,
    pub options: PlanOptions,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetKind {
    /// The QuorateCluster, or the SIPCluster if there is none.
    Cluster,
    Sip,
    Backup(BackupRequest),
    LogSet,
    Components,
    Power(PowerRequest),
}

impl TargetKind {
    pub fn of_cluster(sip: bool) -> Self {
        if sip { Self::Sip } else { Self::Cluster }
    }

    pub fn of(inputs: &Inputs) -> Self {
        if let Some(work) = &inputs.power {
            return Self::Power(work.request.clone());
        }
        if let Some(request) = &inputs.backup {
            return Self::Backup(request.clone());
        }
        if inputs.set().is_some() {
            return Self::Components;
        }
        if inputs.log_set.is_some() { Self::LogSet } else { Self::of_cluster(inputs.subject.sip.is_some()) }
    }
}

impl Target {
    pub fn named(cluster: ClusterId, kind: TargetKind) -> Self {
        Self { cluster, file: None, kind, options: PlanOptions::default() }
    }

    pub fn stored(cluster: &Cluster) -> Self {
        Self::named(cluster.id.clone(), TargetKind::of_cluster(cluster.sip.is_some()))
    }

    pub fn written(cluster: ClusterId, written: Written) -> Self {
        let named = match written.set {
            Some(_) => Self::components(&cluster),
            None => Self::named(cluster, TargetKind::of_cluster(written.sip.is_some())),
        };
        Self { file: Some(written), ..named }
    }

    pub fn components(id: &ClusterId) -> Self {
        Self::named(set::queue_of(id), TargetKind::Components)
    }

    pub fn log_set(id: &ClusterId) -> Self {
        Self::named(queue_of(id), TargetKind::LogSet)
    }
}

/// How much of the picture must be readable.
#[derive(Clone, Copy)]
pub(super) enum ReadMode<'a> {
    /// All of it. A stored plan brings its own builds, whatever else is at hand by now.
    Full { approved: Option<&'a Inputs> },
    /// The same, for an engine's own proposal: a host is contacted only if a plan has pinned it.
    Unasked,
    /// The same again, for a plan that is only looked at, and for which no build is fetched.
    Examining,
    /// Only the hosts. What is forbidden or not installed is marked as unverified.
    HostsOnly,
}

impl ReadMode<'_> {
    /// Whether hosts that no plan has pinned may be contacted.
    fn is_asked(self) -> bool {
        !matches!(self, Self::Unasked | Self::Examining)
    }

    /// `None` for a failure that may be overlooked, which is then noted in the picture.
    fn allow<T>(
        self,
        result: Result<T, ApiError>,
        what: &str,
        gaps: &mut Vec<String>,
    ) -> Result<Option<T>, Error> {
        match (result, self) {
            (Err(ApiError::Forbidden(_)), Self::HostsOnly) => {
                gaps.push(format!("unverified, as you may not read it: {what}"));
                Ok(None)
            }
            (Err(ApiError::MissingKind { kind, .. }), Self::HostsOnly) => {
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
    let observed = Observed {
        hosts: inventory.to_hosts(),
        secrets: inventory.host_secrets(),
        gaps,
        ..Observed::default()
    };
    let mut subject = ClusterSubject::written(cluster, written, None);
    subject.infer_uid(&observed.hosts);
    planner::plan(&subject, Intent::Schedule, &observed)
}

impl Engine {
    pub async fn cluster(&self, id: &ClusterId) -> Result<Cluster, Error> {
        match self.api.cluster(id).await? {
            Some(found) => Ok(found.cluster),
            None => Err(self.no_such_cluster(id).await),
        }
    }

    /// The clusters of both kinds, as far as the caller may list them. For hints and explanations only.
    pub async fn visible_clusters(&self, scope: &Scope) -> Vec<Cluster> {
        let (own, sip) = tokio::join!(self.api.clusters(scope), self.api.sip_clusters(scope));
        own.into_iter().chain(sip).flatten().collect()
    }

    async fn no_such_cluster(&self, id: &ClusterId) -> Error {
        let clusters = self.visible_clusters(&Scope::Namespace(id.namespace.clone())).await;
        let name = |cluster: &Cluster| {
            format!("{}{}", if cluster.sip.is_some() { "sipcluster/" } else { "" }, cluster.id.name)
        };
        let is_set = matches!(self.api.set(id).await, Ok(Some(_)));
        let advice = match clusters.as_slice() {
            [] => "Choose another namespace with -n, or give a spec with -f".to_owned(),
            clusters => format!("The clusters there are: {}", list(clusters.iter().map(name))),
        };
        let ClusterId { namespace, name } = id;
        let set = if is_set {
            format!(" It is a set of components, which plan and apply know as components/{name}.")
        } else {
            String::new()
        };
        Error::BadInput(format!("there is no cluster {name} in namespace {namespace}.{set} {advice}"))
    }

    /// A plan that may be approved. Making it changes nothing in the API or on any host.
    pub async fn plan(&self, target: &Target, intent: Intent, progress: Progress<'_>) -> Result<Plan, Error> {
        self.for_people(self.plan_with(target, intent, ReadMode::Full { approved: None }, progress).await?)
            .await
    }

    /// A plan to look at. With a file, it needs no more than the right to list hosts.
    pub async fn preview(
        &self,
        target: &Target,
        intent: Intent,
        progress: Progress<'_>,
    ) -> Result<Plan, Error> {
        self.for_people(self.plan_with(target, intent, ReadMode::HostsOnly, progress).await?).await
    }

    async fn for_people(&self, mut plan: Plan) -> Result<Plan, Error> {
        Box::pin(self.add_problems(&mut plan)).await?;
        let mut plan = self.warn_of_one_copy(plan).await;
        plan.complete_advice(&self.api.namespace);
        Ok(plan)
    }

    /// Advice about this cluster, with commands that can be pasted as they are.
    pub fn advice(&self, cluster: &ClusterId, text: &str) -> String {
        complete(text, cluster, &self.api.namespace)
    }

    /// An HAProxy config for a balancer of one's own. It contacts no host.
    pub async fn balancer_config(&self, target: &Target) -> Result<String, Error> {
        let plan = self.preview(target, Intent::Schedule, &|_, _| {}).await?;
        let inputs = &plan.content.inputs;
        if let Some(blocker) = plan.blockers.iter().find(|blocker| blocker.reason != BlockerKind::WouldRemove)
        {
            return Err(Error::Refused(blocker.to_string()));
        }
        let endpoint =
            inputs.subject.spec.setup.endpoint.as_ref().filter(|endpoint| endpoint.balancer.is_some());
        let endpoint = endpoint.ok_or_else(|| {
            Error::BadInput("the spec names no balancer of your own. Set endpoint.balancer".into())
        })?;
        let servers = inputs.placements.iter().filter(|place| place.is_voter()).map(|place| {
            let unknown = || {
                Error::Refused(format!("the address of {} is unknown. See `quorate plan`", place.host.name))
            };
            Ok((place.host.name.as_str(), place.address.ok_or_else(unknown)?))
        });
        Ok(balancer::haproxy(endpoint, servers.collect::<Result<Vec<_>, Error>>()?.into_iter()))
    }

    pub(super) async fn plan_with(
        &self,
        target: &Target,
        mut intent: Intent,
        mode: ReadMode<'_>,
        progress: Progress<'_>,
    ) -> Result<Plan, Error> {
        if let TargetKind::Power(request) = &target.kind {
            return self.plan_power(request).await;
        }
        if let TargetKind::Backup(request) = &target.kind {
            return self.plan_backup(&target.cluster, request).await;
        }
        if let Some(log_set) = queued_as(&target.cluster).filter(|_| target.kind == TargetKind::LogSet) {
            return self.plan_log_set(&log_set).await;
        }
        if target.file.as_ref().is_some_and(|file| !file.sources.is_empty()) {
            return Err(Error::BadInput(
                "the files of its components have not been read. Give the spec with -f".into(),
            ));
        }
        if let Some(id) = set::queued_as(&target.cluster).filter(|_| target.kind == TargetKind::Components) {
            return self.plan_set(&id, target, intent).await;
        }
        if matches!(intent, Intent::Defragment | Intent::Repair) {
            return self.plan_etcd_maintenance(&target.cluster, intent).await;
        }
        if intent == Intent::Renew {
            return self.plan_renewal(&target.cluster, &target.options).await;
        }
        let mut observed = Observed {
            options: target.options.clone(),
            destroys: intent.destroys(),
            repairs: intent.is_repair(),
            ..Observed::default()
        };
        observed.today = Some(lifecycle::date(Timestamp::now()));
        let (mut subject, is_known) = self.subject(target, intent, mode, &mut observed).await?;
        if subject.sip.is_none() {
            let cluster_secrets = self.api.cluster_secrets(&subject.cluster).await;
            observed.cluster_secrets = mode
                .allow(cluster_secrets, "whether the cluster was founded", &mut observed.gaps)?
                .unwrap_or_default();
        }
        // Without its past, nothing can be said about building it.
        if !observed.gaps.is_empty() && intent.builds() {
            intent = Intent::Schedule;
        }

        let scope = if subject.sip.is_some() {
            Scope::All
        } else {
            Scope::Namespace(subject.cluster.namespace.clone())
        };
        observed.hosts = self.api.hosts(&scope).await?;
        let hardware = self.api.add_hardware_data(&scope, &mut observed.hosts).await;
        ReadMode::HostsOnly.allow(
            hardware,
            "HardwareData, so each host's own status was used",
            &mut observed.gaps,
        )?;
        if !is_known {
            subject.infer_uid(&observed.hosts);
        }
        if let Some(stored) = observed.stored.as_ref().filter(|_| intent == Intent::Refill) {
            observed.overdue =
                liveness::overdue(stored, &observed.hosts, Timestamp::now()).map_err(Error::Refused)?;
        }

        if subject.sip.is_none() {
            self.find_in_lab(&mut observed)?;
        }
        let approved = if let ReadMode::Full { approved } = mode { approved } else { None };
        let stored = observed
            .stored
            .as_ref()
            .filter(|stored| observed.cluster_secrets.keys_owner.as_ref() == Some(&stored.uid));
        let is_running =
            |stored: &&Cluster| observed.is_established() && (observed.repairs || !stored.deleting);
        if let Some(stored) = stored.filter(is_running).filter(|_| intent.builds() || intent.destroys()) {
            let doubted: Vec<_> = approved.into_iter().flat_map(Inputs::given_up).cloned().collect();
            match self.founded(stored).await {
                Ok(Some(founded)) => {
                    let (etcd, asked) = (self.read_membership(&founded, &doubted).await?, mode.is_asked());
                    // A repair has no business with the workers.
                    if founded.founding.layout.is_some()
                        && !intent.is_repair()
                        && etcd.report.quorum().holds()
                    {
                        observed.nodes = founded.nodes().await;
                    }
                    let newer =
                        Box::pin(self.find_catch_up(&subject, asked, (&founded, &etcd.report), &observed));
                    if let Some(work) = newer.await? {
                        return Ok(planner::cluster::catch_up::plan(&subject, intent, &observed, work));
                    }
                    let pinned = &founded.founding.programs;
                    let wanted = skew::wanted(&subject.spec, pinned, Product::Kubernetes);
                    if intent.builds() && wanted != version_in(pinned, Program::KubeScheduler) {
                        observed.deprecated_apis = founded.deprecated_apis().await;
                    }
                    observed.etcd = intent.builds().then_some(etcd);
                }
                // The planner says which Secret is lost.
                Ok(None) | Err(Error::Failed(_)) => {}
                Err(error) => return Err(error),
            }
        }

        if intent.follows_spec() && !observed.is_deleting() {
            observed.has_older_objects = Box::pin(self.has_older_objects(&subject, &observed)).await?;
        }
        if intent.restores() {
            observed.options.replaced = observed.options.abandoned.clone();
        }
        if subject.sip.is_none() && restore::wants_backup(&subject, intent, &observed) {
            let name = if intent.restores() { &observed.options.backup } else { &subject.spec.restore_from };
            let backup = self.find_backup(&subject.cluster, &subject.spec, name.as_ref()).await?;
            let last = observed.stored.as_ref().and_then(|cluster| cluster.status.last_backup.as_ref());
            if let Some(last) = last.filter(|last| name.is_none() && last.taken_at > backup.taken_at) {
                return Err(Error::Refused(format!(
                    "the latest backup is {}, which was not found here. Give its store with --backups, or name {} to take that",
                    last.place, backup.name
                )));
            }
            // The plan goes on meaning this one when there is a later.
            observed.options.backup = intent.restores().then(|| backup.name.clone());
            observed.backup = Some(backup);
        }

        for _ in 0..SPARES_TRIED {
            // Only hosts that a sound placement picks are contacted.
            let draft = self.place(&subject, intent, mode, &mut observed).await?;
            if subject.sip.is_some() || !(intent.destroys() || (intent.builds() && !draft.is_blocked())) {
                break;
            }
            let draft = draft.content.inputs;
            self.contact(&draft, mode.is_asked(), &mut observed).await?;
            if matches!(mode, ReadMode::Examining) {
                break;
            }
            match approved.and_then(|inputs| inputs.build.as_ref()) {
                Some(build) => {
                    (observed.programs, observed.images) = (build.programs.clone(), build.images.clone())
                }
                None if intent.builds() => {
                    self.choose_builds(&subject, intent, &mut observed, progress).await?
                }
                None => {}
            }
            match approved.and_then(|inputs| inputs.rollout.as_ref()) {
                Some(rollout) => observed.upgraded = rollout.programs.clone(),
                None if intent == Intent::Apply => {
                    self.choose_upgrade(&subject, &mut observed, progress).await?
                }
                None => {}
            }
            match approved {
                Some(inputs) => observed.runtimes = inputs.runtimes().cloned().unwrap_or_default(),
                None => self.choose_runtimes(&subject, intent, &mut observed, progress).await?,
            }
            let mut unfit = if intent.is_repair() {
                build::survey(&subject, intent, &observed, &draft.placements).unfit
            } else {
                break;
            };
            unfit.retain(|host, _| !observed.unfit.contains_key(host));
            if unfit.is_empty() {
                break;
            }
            observed.unfit.extend(unfit);
        }
        let mut plan = planner::plan(&subject, intent, &observed);
        if !plan.is_blocked() && !matches!(mode, ReadMode::Examining) {
            observed.unknown_flags = Box::pin(self.flag_blockers(&plan.content.inputs, &observed)).await;
        }
        if !observed.unknown_flags.is_empty() {
            plan = planner::plan(&subject, intent, &observed);
        }
        self.add_components(&mut plan, &observed).await?;
        if approved.is_none() && !matches!(mode, ReadMode::Examining) {
            Box::pin(self.warn_of_lost_volumes(&mut plan, &observed)).await;
        }
        Ok(plan)
    }

    /// What the plan is for, and whether it is known if the cluster is stored.
    pub(super) async fn subject(
        &self,
        target: &Target,
        intent: Intent,
        mode: ReadMode<'_>,
        observed: &mut Observed,
    ) -> Result<(ClusterSubject, bool), Error> {
        let id = &target.cluster;
        let read =
            async |sip| self.api.cluster_of_kind(id, sip).await.map(|found| found.map(|found| found.cluster));
        let Some(written) = &target.file else {
            let sip = target.kind == TargetKind::Sip;
            let stored = match read(sip).await {
                Ok(Some(stored)) => Some(stored),
                first if sip => first?,
                first @ (Ok(None) | Err(ApiError::MissingKind { .. })) => {
                    read(true).await.ok().flatten().map_or(first, |sip| Ok(Some(sip)))?
                }
                Err(error) => return Err(error.into()),
            };
            let Some(stored) = stored else { return Err(self.no_such_cluster(id).await) };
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

    /// Places hosts as if their Secrets were sound, reads those of the hosts picked, and repeats until it holds.
    async fn place(
        &self,
        subject: &ClusterSubject,
        intent: Intent,
        mode: ReadMode<'_>,
        observed: &mut Observed,
    ) -> Result<Plan, Error> {
        let mut failure = None;
        loop {
            let plan = planner::draft(subject, intent, observed);
            let unread = placement::unread(&plan, observed);
            if unread.is_empty() {
                // A failed read matters only for a host that is placed, and each of those says so itself.
                let matters = plan.content.inputs.placements.iter().any(|place| !place.unverified.is_empty());
                mode.allow(failure.filter(|_| matters).map_or(Ok(()), Err), "", &mut Vec::new())?;
                return Ok(plan);
            }
            let (secrets, failed) = self.api.host_secrets(&unread).await;
            observed.secrets.extend(secrets);
            failure = failure.or(failed);
        }
    }
}

fn stored_subject(stored: &Cluster, intent: Intent) -> Result<ClusterSubject, Error> {
    match (&stored.spec, &stored.status.applied) {
        (_, Some(applied)) if !intent.follows_spec() => {
            Ok(ClusterSubject { generation: 0, ..ClusterSubject::stored(stored, applied.spec.clone()) })
        }
        (Ok(spec), _) => Ok(ClusterSubject::stored(stored, spec.clone())),
        (Err(_), _) if stored.deleting => Ok(ClusterSubject::stored(stored, Default::default())),
        (Err(mistakes), _) => Err(Error::BadInput(format!(
            "cluster {} has a wrong spec: {mistakes}. Mend it with `kubectl edit`",
            stored.id
        ))),
    }
}
