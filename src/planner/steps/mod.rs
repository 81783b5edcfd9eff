//! Derives the task tree from a plan's inputs. The engine derives it again before it runs a plan.

mod build;
mod components;
mod maintenance;
mod membership;
mod restore;
pub mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use self::build::Site;
use super::{etcd_maintenance, log_set, power};
use crate::model::components::work::ComponentWork;
use crate::model::ids::HostId;
use crate::model::plan::build::Teardown;
use crate::model::plan::step::{
    Action, BackupStep, BuildStep, CatchUpStep, ScheduleStep, Step, StepId, TeardownStep,
};
use crate::model::plan::{ClusterWork, Inputs, Work};

pub fn derive(inputs: &Inputs) -> Vec<Step> {
    let mut tree = Tree::default();
    match &inputs.work {
        Work::Cluster(work) => cluster_steps(&mut tree, work),
        Work::CatchUp { .. } => _ = tree.add(CatchUpStep::CatchUp, &[]),
        Work::Renewal { rollout: Some(rollout), .. } => _ = tree.rollout(rollout, Vec::new()),
        Work::Renewal { rollout: None, .. } => {}
        Work::Components(work) => tree.set(work),
        Work::LogSet { work, .. } => log_set::steps(&mut tree, work),
        Work::Backup { .. } => _ = tree.add(BackupStep::Backup, &[]),
        Work::Etcd { task, work, .. } => etcd_maintenance::steps(&mut tree, *task, work),
        Work::Inventory { work, .. } => super::inventory::steps(&mut tree, work),
        Work::Power { work, .. } => power::steps(&mut tree, work),
        Work::Maintenance { work, .. } => tree.maintenance(work),
    }
    tree.steps
}

fn cluster_steps(tree: &mut Tree, cluster: &ClusterWork) {
    let claims = cluster.concludes_claims || cluster.placements.iter().any(|place| !place.held);
    let reassigns = cluster.placements.iter().any(|place| place.reassigned);
    let releases = !cluster.releases.is_empty();
    let components = cluster.components.as_ref();
    let installs = components.is_some_and(ComponentWork::has_work);
    if !(cluster.records_spec || claims || cluster.deletes || cluster.changes_hosts() || installs) {
        return;
    }
    let releases_last =
        !cluster.teardown().is_empty() || cluster.membership().is_some() || cluster.restore().is_some();
    // Claims come first: if another cluster wins a host, this one has not released anything yet.
    let checked = tree.restore_checks(cluster);
    let first = [
        (cluster.intent.destroys(), ScheduleStep::DeleteCluster),
        (!cluster.deletes && cluster.intent.follows_spec(), ScheduleStep::RecordSpec),
        (claims, ScheduleStep::ClaimHosts),
        (releases && !releases_last, ScheduleStep::ReleaseHosts),
        (reassigns, ScheduleStep::ReassignHosts),
        (!cluster.marks.is_empty(), ScheduleStep::LabelNodes),
    ];
    let scheduled = tree.chain(checked, first);
    let site = cluster.build().map(|build| Site { cluster, build });
    let cleared = if let Some((site, work)) = site.zip(cluster.membership()) {
        tree.change_members(site, work, &scheduled)
    } else if let Some((site, restore)) = site.zip(cluster.restore()) {
        tree.restore(site, restore, &scheduled)
    } else if let Some(rollout) = cluster.rollout() {
        tree.rollout(rollout, scheduled.clone())
    } else {
        // A node is drained only once those that replace it have joined.
        let joined = site.map(|site| tree.build(site, &scheduled)).unwrap_or_default();
        let drained = tree.drain(cluster, &[&scheduled, &joined]);
        all(tree.take_down(cluster, &scheduled, drained))
    };
    let is_built = Action::from(BuildStep::RecordBuilt).id();
    // A worker that fails to join holds up no component.
    let start = if tree.ids.contains(&is_built) && cluster.membership().is_none() {
        vec![is_built]
    } else {
        [&scheduled[..], &cleared].concat()
    };
    let released =
        tree.chain([scheduled, cleared].concat(), [(releases && releases_last, ScheduleStep::ReleaseHosts)]);
    let installed = tree.components(components, &start);
    let last = [
        (cluster.intent.destroys(), ScheduleStep::RetireSecrets),
        (cluster.deletes, ScheduleStep::RemoveFinalizer),
        (!cluster.deletes && cluster.subject.sip.is_some(), ScheduleStep::ReportReady),
    ];
    tree.chain([released, installed].concat(), last);
}

#[derive(Default)]
pub struct Tree {
    steps: Vec<Step>,
    ids: BTreeSet<StepId>,
}

/// The steps that one call added, for later ones to wait on.
type Added = Vec<StepId>;
type ByHost<'a> = BTreeMap<&'a HostId, StepId>;

fn all(steps: ByHost) -> Added {
    steps.into_values().collect()
}

impl Tree {
    pub fn add(&mut self, action: impl Into<Action>, after: &[&[StepId]]) -> Added {
        let action = action.into();
        let id = action.id();
        // The journal knows a step only by its id. A stored plan is untrusted, so a release build must not panic here.
        let is_new = self.ids.insert(id.clone());
        debug_assert!(is_new, "two steps have the id {id}");
        let mut after = after.concat();
        after.sort();
        after.dedup();
        self.steps.push(Step { id: id.clone(), after, action });
        vec![id]
    }

    /// The needed steps, one after the other. Gives the last, or `after` if there is none.
    pub fn chain(
        &mut self,
        after: Added,
        steps: impl IntoIterator<Item = (bool, impl Into<Action>)>,
    ) -> Added {
        let mut last = after;
        for (is_needed, action) in steps {
            if is_needed {
                last = self.add(action, &[&last]);
            }
        }
        last
    }

    /// One step for each host. It waits for `shared`, and for its own host's step among each of `own`.
    fn each<'a, A: Into<Action>>(
        &mut self,
        hosts: &[&'a HostId],
        action: impl Fn(HostId) -> A,
        shared: &[&[StepId]],
        own: &[&ByHost],
    ) -> ByHost<'a> {
        let add = |host: &&'a HostId| {
            let own = own.iter().filter_map(|steps| steps.get(host)).cloned().collect::<Added>();
            (*host, self.add(action((*host).clone()), &[&shared.concat(), &own]).remove(0))
        };
        hosts.iter().map(add).collect()
    }

    fn drain<'a>(&mut self, cluster: &'a ClusterWork, after: &[&[StepId]]) -> ByHost<'a> {
        let nodes = leaving(cluster, |teardown| teardown.drains);
        self.each(&nodes, |host| TeardownStep::Drain { host }, after, &[])
    }

    /// Adds the teardown steps after each leaving host's `last` step, and returns each host's final step.
    fn take_down<'a>(&mut self, cluster: &'a ClusterWork, after: &[StepId], last: ByHost<'a>) -> ByHost<'a> {
        let stopped = self.stages(cluster, &STOP, after, last);
        self.stages(cluster, &FORGET, after, stopped)
    }

    fn stages<'a>(
        &mut self,
        cluster: &'a ClusterWork,
        stages: &[Stage],
        after: &[StepId],
        mut last: ByHost<'a>,
    ) -> ByHost<'a> {
        for &(which, action) in stages {
            let done = self.each(&leaving(cluster, which), action, &[after], &[&last]);
            last.extend(done);
        }
        last
    }
}

/// Which of the leaving hosts get a step, and that step.
type Stage = (fn(&Teardown) -> bool, fn(HostId) -> TeardownStep);

const STOP: [Stage; 2] = [
    (|teardown| teardown.resets, |host| TeardownStep::ResetHost { host }),
    (|teardown| teardown.down, |host| TeardownStep::FenceHost { host }),
];
const FORGET: [Stage; 3] = [
    (|teardown| teardown.drains, |host| TeardownStep::DeleteNode { host }),
    (|teardown| teardown.deprovisions, |host| TeardownStep::Deprovision { host }),
    (|teardown| teardown.returned, |host| TeardownStep::UnquarantineHost { host }),
];

fn leaving(cluster: &ClusterWork, which: fn(&Teardown) -> bool) -> Vec<&HostId> {
    cluster.teardown().iter().filter(|(_, teardown)| which(teardown)).map(|(host, _)| host).collect()
}
