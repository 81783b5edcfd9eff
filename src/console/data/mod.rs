//! What the console knows about the fleet. Every view reads it, and it knows nothing of any view.

pub mod fleet;
pub mod follow;
pub mod health;
mod notice;
pub mod observe;
pub mod preview;
pub mod watched;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use self::notice::Notice;
use self::preview::{Job, Preview};
use self::watched::Watched;
use crate::drivers::kube::Scope;
use crate::engine::queue::rights::Rights;
use crate::engine::queue::run_view::RunView;
use crate::engine::watch::Fault;
use crate::engine::watch::health::Basis;
use crate::interop::inventory::Inventory;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::etcd::EtcdReport;
use crate::model::etcd::discovery::Discovery;
use crate::model::health::Health;
use crate::model::host::{CAPI_CLUSTER_LABEL, Host, Inspection, MACHINE_KIND, Machine, SecretsByHost};
use crate::model::ids::{ClusterId, HostId, LogSetId, PlanId, QueueId, Uid};
use crate::model::log_set::LogSet;
use crate::model::plan::record::{Lease, LeaseKind, PlanPhase, PlanRecord};
use crate::model::plan::{ClusterSubject, Request, Unfit};
use crate::model::spec::{Group, Role};
use crate::planner::Observed;
use crate::planner::doctor::verdict::Verdict;
use crate::planner::placement::address;

/// Anything older than this is not shown as live.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(5);

/// What the console was opened on.
#[derive(Default)]
pub struct Place {
    /// Whether there is a management API at all.
    pub has_api: bool,
    pub context: String,
    pub scope: Scope,
    /// Where a new cluster goes while all namespaces are shown.
    pub home_namespace: String,
    pub read_only: bool,
    pub in_lab: bool,
    pub in_embedded: bool,
}

/// An etcd that was named by its endpoints.
pub struct OutsideEtcd {
    pub name: String,
    pub report: Option<EtcdReport>,
}

/// A search of a cloud's volumes, or of a saved list.
pub struct Searched {
    pub name: String,
    pub is_saved: bool,
    /// The last result, and when it came. A later failure does not take it away.
    pub found: Option<(Discovery, Timestamp)>,
    pub failure: Option<String>,
}

/// What the background tasks were last asked to follow.
#[derive(Default)]
pub struct Following {
    pub etcd: Option<Basis>,
    /// The shown cluster's hosts whose rows are on screen.
    pub rows: BTreeSet<String>,
    /// The namespace that the rights were last asked for, and when.
    pub rights: Option<(String, Timestamp)>,
    pub run: Option<(PlanId, String)>,
    pub inspected: BTreeSet<HostId>,
    pub inspected_at: Timestamp,
    pub is_previewing: bool,
}

/// Which of the things that are worked out from the rest are up to date.
#[derive(Default)]
pub struct Current {
    pub clusters: bool,
    pub fleet: bool,
    pub preview: bool,
}

/// The hosts, grouped when they change, so that a key press costs only the rows on screen.
#[derive(Default)]
pub struct Fleet {
    /// By name.
    pub all: Vec<Arc<Host>>,
    pub rack_label: Option<String>,
    pub racks: Vec<(String, Vec<Arc<Host>>)>,
    /// By Cluster API cluster and role.
    pub groups: Vec<(ClusterId, Option<Role>, Vec<Arc<Host>>)>,
    /// The shown cluster's hosts.
    pub claimed: Vec<Arc<Host>>,
}

/// The shown cluster's hosts of one role, either active or standing by.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub claimed: usize,
    pub working: usize,
    pub unchecked: usize,
}

#[derive(Default)]
pub struct Connection {
    pub user: Option<String>,
    pub answered_at: Option<Timestamp>,
    /// Why the API does not answer, while it does not.
    pub failure: Option<String>,
    pub namespaces: BTreeSet<String>,
    pub contexts: Vec<String>,
    /// `None` until the API has said.
    pub rights: Option<Rights>,
}

/// What the operator has chosen, apart from the cluster that is shown.
#[derive(Default)]
pub struct Choices {
    /// The cluster file that the console was opened on.
    pub file: Option<Request>,
    /// The stored cluster of the file's name, and its generation, as first seen. The inner `None` means there was none.
    stored_under_file: Option<Option<(Uid, i64)>>,
    /// The label to draw racks by.
    pub rack_label: Option<String>,
    /// The hosts that the next plans may release without a reset.
    pub abandoned: BTreeSet<HostId>,
    /// The hosts that an action applies to, in place of the selected one.
    pub marked: BTreeSet<HostId>,
}

#[derive(Default)]
pub struct Data {
    pub place: Place,
    pub now: Timestamp,
    pub connection: Connection,
    pub choices: Choices,
    pub notice: Notice,
    /// How many approved plans and imports this console is submitting or running.
    pub runs: usize,
    pub outside: Option<OutsideEtcd>,
    pub searched: Option<Searched>,
    /// The files that the hosts came from, if not from an API.
    pub saved: Option<Inventory>,

    /// With their HardwareData laid over them.
    pub hosts: Watched<HostId, Arc<Host>>,
    pub clusters: Watched<ClusterId, Arc<Cluster>>,
    pub plans: Watched<PlanId, Arc<PlanRecord>>,
    pub leases: Watched<(QueueId, LeaseKind), Lease>,
    pub sip_clusters: Watched<ClusterId, Arc<Cluster>>,
    pub hardware: Watched<HostId, Inspection>,
    pub machines: Watched<(String, String), Machine>,
    pub log_sets: Watched<LogSetId, Arc<LogSet>>,
    pub secrets: SecretsByHost,
    /// Both kinds of cluster, with the console's file in place of the stored one of its name.
    pub all_clusters: BTreeMap<ClusterId, Arc<Cluster>>,
    pub fleet: Fleet,

    pub shown_cluster: Option<ClusterId>,
    /// What the tasks pane shows the plans of, if not the shown cluster.
    pub shown_queue: Option<QueueId>,
    pub etcd: Option<Result<EtcdReport, Fault>>,
    /// It comes less often than `etcd`, whose report replaces the one in this.
    pub health: Option<Result<Health, Fault>>,
    /// Whether a probe has ended since the hosts were last sorted.
    pub has_new_figures: bool,
    /// Of every cluster that is founded.
    pub verdicts: BTreeMap<ClusterId, Verdict>,
    /// By role, and whether they stand by.
    pub tallies: BTreeMap<(Group, bool), Tally>,
    pub run: Option<Result<RunView, String>>,
    pub preview: Preview,

    pub following: Following,
    pub current: Current,
    news: News,
}

/// How far the hosts have changed since the last frame that was not a key's.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum News {
    #[default]
    None,
    /// `fleet` has been updated already.
    InPlace,
    Regroup,
}

impl Data {
    /// Forgets everything but what is named here, so nothing from the old scope can stay by oversight.
    pub fn rescope(&mut self, scope: Scope) {
        let Self { place, now, connection, choices, notice, runs, outside, searched, .. } =
            std::mem::take(self);
        let place = Place { scope, ..place };
        let choices = Choices { marked: BTreeSet::new(), ..choices };
        *self = Self { place, now, connection, choices, notice, runs, outside, searched, ..Self::default() };
    }

    pub fn show_cluster(&mut self, id: Option<ClusterId>) {
        if id != self.shown_cluster {
            self.shown_cluster = id;
            self.preview = Preview::default();
            self.current = Current::default();
        }
        self.shown_queue = None;
    }

    /// Gives `None`, so that a command can warn and end in one line.
    pub fn warn<T>(&mut self, text: impl Into<String>) -> Option<T> {
        self.notice.answer_key(text);
        None
    }

    pub fn may_propose(&self) -> bool {
        !self.place.read_only && self.connection.rights.is_none_or(|rights| rights.may_propose)
    }

    pub fn may_approve(&self) -> bool {
        !self.place.read_only && self.connection.rights.is_none_or(|rights| rights.may_approve)
    }

    /// Advice about a key that leads to a plan, or nothing for someone who cannot make one.
    pub fn offer(&self, advice: &'static str) -> &'static str {
        if self.may_propose() { advice } else { "" }
    }

    pub fn namespace(&self) -> &str {
        match &self.place.scope {
            Scope::Namespace(namespace) => namespace,
            Scope::All => &self.place.home_namespace,
        }
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.all_clusters.get(self.shown_cluster.as_ref()?).map(AsRef::as_ref)
    }

    pub fn holds(&self, host: &Host) -> bool {
        self.cluster().is_some_and(|cluster| cluster.holds(host))
    }

    pub fn is_fresh(&self, at: Timestamp) -> bool {
        self.now.duration_since(at) < FRESH_FOR
    }

    pub fn is_connected(&self) -> bool {
        self.connection.failure.is_none() && self.connection.answered_at.is_some_and(|at| self.is_fresh(at))
    }

    pub fn phase(&self, plan: &PlanRecord) -> PlanPhase {
        plan.shown_phase(self.leases.items.get(&(plan.queue(), LeaseKind::Run)), self.now)
    }

    /// The plan in the tasks pane.
    pub fn followed_plan(&self) -> Option<&PlanRecord> {
        self.plans.items.get(&self.following.run.as_ref()?.0).map(AsRef::as_ref)
    }

    /// The Cluster API cluster that has claimed a host, and its role there if its Metal3Machine can be read.
    pub fn cluster_api<'a>(&'a self, host: &'a Host) -> Option<(&'a str, Option<Role>)> {
        let consumer = host.consumer.as_ref().filter(|consumer| consumer.kind == MACHINE_KIND)?;
        let machine = self.machines.items.get(&(consumer.namespace.clone(), consumer.name.clone()));
        let label = host.labels.get(CAPI_CLUSTER_LABEL);
        let cluster = machine.and_then(|machine| machine.cluster.as_ref()).or(label)?;
        Some((cluster, machine.map(|machine| machine.role)))
    }

    pub fn host_address(&self, host: &Host) -> Result<IpAddr, Unfit> {
        let owner =
            host.cluster().and_then(|name| self.all_clusters.get(&ClusterId::new(&host.id.namespace, name)));
        let spec = owner.map(AsRef::as_ref).or(self.cluster()).and_then(|cluster| cluster.standing_spec());
        address::resolve(host, self.secrets.get(&host.id), spec.and_then(|spec| spec.host_network.as_deref()))
    }

    pub fn preview_job(&self, mut subject: ClusterSubject) -> Job {
        // What stops a founded cluster depends on its Secrets, which only a real plan reads.
        let stored = self.all_clusters.get(&subject.cluster);
        let stored = stored.filter(|stored| stored.status.phase < ClusterPhase::Founding);
        let observed = Observed {
            hosts: self.hosts.items.clone(),
            secrets: self.secrets.clone(),
            stored: stored.map(|stored| Cluster::clone(stored)),
            ..Observed::default()
        };
        if self.saved.is_some() {
            subject.infer_uid(&observed.hosts);
        }
        Job { subject, observed }
    }

    pub fn spinner(&self) -> char {
        const FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
        FRAMES[self.now.subsec_millisecond().unsigned_abs() as usize / 100]
    }
}
