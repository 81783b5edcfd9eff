//! Everything that the console knows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crossterm::event::KeyCode;
use jiff::{SignedDuration, Timestamp};
use tui_input::Input;

use super::command_line::CommandLine;
use super::dialog::{Dialog, Page};
use super::fleet::{Fleet, Order};
use super::panes::Pane;
use super::preview::Preview;
use super::selection::Cursor;
use super::start::{Management, Saved, Start};
use super::theme::Themes;
use super::trend::Trends;
use super::view::Drawn;
use super::watched::Watched;
use crate::drivers::access::Access;
use crate::drivers::kube::Scope;
use crate::engine::queue::run_view::RunView;
use crate::engine::watch::Fault;
use crate::interop::inventory::Inventory;
use crate::model::cluster::Cluster;
use crate::model::etcd::discovery::Discovery;
use crate::model::etcd::{EtcdReport, Member};
use crate::model::health::Health;
use crate::model::host::{Host, Inspection, Machine, SecretsByHost};
use crate::model::ids::{ClusterId, EtcdClusterId, HostId, PlanId, Uid};
use crate::model::log_set::LogSet;
use crate::model::plan::record::{Lease, LeaseKind, PlanPhase, PlanRecord};
use crate::model::text::list;
use crate::planner::doctor::verdict::{Problem, Verdict};
use crate::render::plan::Tone;

/// Anything older than this is not shown as live.
const FRESH_FOR: SignedDuration = SignedDuration::from_secs(5);

/// What the console was opened on.
#[derive(Default)]
pub struct Place {
    /// Whether there is a management API at all.
    pub has_api: bool,
    pub context: String,
    pub server: String,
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
    pub etcd: Option<(Uid, Option<EtcdClusterId>, Option<u32>)>,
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

/// What the footer is being used to type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Typing {
    Filter,
    Command,
}

#[derive(Default)]
pub struct Model {
    pub place: Place,
    pub now: Timestamp,
    pub user: Option<String>,
    pub answered_at: Option<Timestamp>,
    /// Why the API does not answer, while it does not.
    pub silence: Option<String>,

    /// With their HardwareData laid over them.
    pub hosts: Watched<HostId, Arc<Host>>,
    pub clusters: Watched<ClusterId, Arc<Cluster>>,
    pub plans: Watched<PlanId, Arc<PlanRecord>>,
    pub leases: Watched<(ClusterId, LeaseKind), Lease>,
    pub sip_clusters: Watched<ClusterId, Arc<Cluster>>,
    pub hardware: Watched<HostId, Inspection>,
    pub machines: Watched<(String, String), Machine>,
    pub log_sets: Watched<ClusterId, Arc<LogSet>>,
    pub namespaces: BTreeSet<String>,
    pub outside: Option<OutsideEtcd>,
    pub searched: Option<Searched>,
    /// The files that the hosts came from, if not from an API.
    pub saved: Option<Inventory>,
    /// The cluster file that the console was opened on.
    pub file: Option<Target>,
    /// The cluster of its name, and its generation, when that was first looked for. The inner `None` is for none.
    pub stored_under_file: Option<Option<(Uid, i64)>>,
    pub secrets: SecretsByHost,
    pub etcd: Option<Result<EtcdReport, Fault>>,
    /// It comes less often than `etcd`, whose report takes the place of the one in this.
    pub health: Option<Result<Health, Fault>>,
    /// Of the shown cluster, once it is founded.
    pub verdict: Option<Verdict>,
    pub trends: Trends,
    pub run: Option<Result<RunView, String>>,
    pub following: Following,

    /// Both kinds of cluster, with the console's file laid over the stored one of its name.
    pub all_clusters: BTreeMap<ClusterId, Arc<Cluster>>,
    pub fleet: Fleet,
    pub preview: Preview,
    pub current: Current,
    /// Whether `fleet` is behind the hosts. That can wait for the next frame that is not a key's.
    pub has_news: bool,

    pub shown_cluster: Option<ClusterId>,
    /// The log set whose plans the tasks pane shows in place of the cluster's, by the name of its queue.
    pub shown_queue: Option<ClusterId>,
    pub focus: Pane,
    pub zoomed: bool,
    pub cursors: [Cursor; 4],
    pub filter: Input,
    pub filter_changed: bool,
    pub order: Order,
    /// The label that the operator chose to draw racks by.
    pub rack_label: Option<String>,
    /// The hosts that the next plans may let go without a reset.
    pub abandoned: BTreeSet<HostId>,
    pub command_line: CommandLine,
    pub typing: Option<Typing>,
    pub dialogs: Vec<Dialog>,
    /// Stays until it is dismissed or replaced.
    pub notice: Option<(Tone, String)>,
    /// A notice that is true only while the plan that it names is in this phase.
    pub transient_notice: Option<(PlanPhase, String)>,
    pub themes: Themes,
    pub ascii: bool,
    pub mouse_released: bool,
    pub drawn: Drawn,
    /// The key before this one, unless that asked for what is now on screen.
    pub last_key: Option<(KeyCode, Instant)>,
    pub kubectl: Option<String>,
    /// Counts requests, so that a late answer is never shown for a newer question.
    pub ticket: u64,
    /// Plans that this console is submitting or running.
    pub runs: usize,
    pub quit: bool,
}

impl Model {
    pub fn opening(Start { api, file, saved, outside, themes, .. }: &mut Start, now: Timestamp) -> Self {
        let place = match api {
            Some(Management { engine, scope, lab, embedded }) => Place {
                has_api: true,
                context: engine.api.context.clone(),
                server: engine.api.server.clone(),
                scope: scope.clone(),
                home_namespace: engine.api.namespace.clone(),
                read_only: engine.api.access() == Access::ReadOnly,
                in_lab: lab.is_some(),
                in_embedded: embedded.is_some(),
            },
            None => Place { context: "no API".into(), read_only: true, ..Place::default() },
        };
        let mut model = Self {
            place,
            now,
            shown_cluster: file.as_ref().map(|file| file.cluster.clone()),
            file: file.take(),
            outside: outside
                .endpoints
                .as_ref()
                .map(|endpoints| OutsideEtcd { name: list(endpoints.urls()), report: None }),
            searched: outside.search.as_ref().map(|search| Searched {
                name: search.describe(),
                is_saved: search.is_saved(),
                found: None,
                failure: None,
            }),
            focus: if outside.is_empty() { Pane::Hosts } else { Pane::Etcd },
            zoomed: api.is_none() && saved.is_none(),
            notice: themes.broken.values().next().map(|why| (Tone::Warning, why.clone())),
            themes: std::mem::take(themes),
            ascii: !super::charset::is_utf8(),
            ..Self::default()
        };
        if let Some(Saved { name, namespace, inventory }) = saved.take() {
            if inventory.hosts.keys().all(|id| id.namespace == namespace) {
                model.place.scope = Scope::Namespace(namespace.clone());
            }
            (model.place.context, model.place.home_namespace) = (name, namespace);
            (model.hosts, model.secrets) = (Watched::fixed(inventory.to_hosts()), inventory.host_secrets());
            model.machines = Watched::fixed(inventory.machines.clone());
            if !inventory.problems.is_empty() {
                model.notice = Some((Tone::Warning, format!("Left out: {}", list(&inventory.problems))));
            }
            model.saved = Some(inventory);
        }
        model
    }

    /// Forgets all that was seen in the old scope.
    pub fn rescope(&mut self, scope: Scope) {
        (self.hosts, self.clusters, self.plans, self.leases) = Default::default();
        (self.sip_clusters, self.hardware, self.machines, self.log_sets) = Default::default();
        (self.secrets, self.following.inspected, self.current, self.cursors) = Default::default();
        (self.shown_cluster, self.shown_queue, self.preview) = Default::default();
        self.place.scope = scope;
    }

    pub fn show_cluster(&mut self, id: Option<ClusterId>) {
        if id != self.shown_cluster {
            (self.shown_cluster, self.preview, self.current) = (id, Preview::default(), Current::default());
        }
        self.shown_queue = None;
    }

    pub fn warn<T>(&mut self, text: impl Into<String>) -> Option<T> {
        self.notice = Some((Tone::Warning, text.into()));
        None
    }

    pub fn tell_while(&mut self, phase: PlanPhase, text: String) {
        self.notice = Some((Tone::Warning, text.clone()));
        self.transient_notice = Some((phase, text));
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
        self.silence.is_none() && self.answered_at.is_some_and(|at| self.is_fresh(at))
    }

    /// What an engine has published, where this console cannot probe for itself.
    pub fn published(&self) -> Option<&Health> {
        self.cluster()?.status.health.as_deref().filter(|_| matches!(self.etcd, Some(Err(_))))
    }

    /// The shown cluster's etcd, and whether that is recent enough to go by.
    pub fn report(&self) -> Option<(&EtcdReport, bool)> {
        match &self.etcd {
            Some(Ok(report)) => Some((report, self.is_fresh(report.observed_at))),
            _ => self.published().map(|health| (&health.etcd, health.is_current(self.now))),
        }
    }

    /// The shown cluster's health, if that is recent enough to go by.
    pub fn current_health(&self) -> Option<&Health> {
        match &self.health {
            Some(Ok(probed)) => Some(probed).filter(|probed| probed.is_recent(self.now)),
            _ => self.published().filter(|published| published.is_current(self.now)),
        }
    }

    /// The gravest thing that is wrong with one of the shown cluster's hosts.
    pub fn problem_of(&self, host: &Host) -> Option<&Problem> {
        let problems = &self.verdict.as_ref().filter(|_| self.holds(host))?.problems;
        problems.iter().find(|problem| problem.host.as_ref() == Some(&host.id.name))
    }

    /// What etcd says of a host right now.
    pub fn member(&self, host: &HostId) -> Option<&Member> {
        let (report, _) = self.report().filter(|(_, is_current)| *is_current)?;
        report.members.iter().find(|member| member.host.as_ref() == Some(host))
    }

    pub fn phase(&self, plan: &PlanRecord) -> PlanPhase {
        plan.shown_phase(self.leases.items.get(&(plan.queue(), LeaseKind::Run)), self.now)
    }

    /// The plan in the tasks pane.
    pub fn followed_plan(&self) -> Option<&PlanRecord> {
        self.plans.items.get(&self.following.run.as_ref()?.0).map(AsRef::as_ref)
    }

    pub fn is_animated(&self) -> bool {
        let running = self.followed_plan().is_some_and(|plan| self.phase(plan) == PlanPhase::Running);
        running
            || matches!(
                self.dialogs.last(),
                Some(Dialog::Waiting { .. } | Dialog::Page(Page { proposal: Some(_), is_armed: false, .. }))
            )
    }

    pub fn spinner(&self) -> char {
        const FRAMES: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
        FRAMES[self.now.subsec_millisecond().unsigned_abs() as usize / 100]
    }
}
