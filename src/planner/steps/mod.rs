//! Derives the task tree from a plan's inputs. The engine derives it again before it runs a plan.

mod build;
mod components;
mod membership;
mod restore;
pub mod rollout;

use std::collections::BTreeMap;

use self::build::Site;
use crate::model::components::work::ComponentWork;
use crate::model::etcd::membership::EtcdMaintenance;
use crate::model::host::power::PowerWork;
use crate::model::ids::HostId;
use crate::model::plan::build::Teardown;
use crate::model::plan::step::{Action, Step, StepId};
use crate::model::plan::{Inputs, Intent};

pub fn derive(inputs: &Inputs) -> Vec<Step> {
    let claims = inputs.concludes_claims || inputs.placements.iter().any(|place| !place.held);
    let reassigns = inputs.placements.iter().any(|place| place.reassigned);
    let releases = !inputs.releases.is_empty();
    let mut tree = Tree::default();
    if inputs.catch_up.is_some() {
        tree.add(Action::CatchUp, &[]);
        return tree.0;
    }
    // It takes only one approval, so nothing else may ride along.
    if inputs.intent == Intent::Backup {
        tree.add(Action::Backup, &[]);
        return tree.0;
    }
    if let Some(PowerWork { request, needed: true, .. }) = &inputs.power {
        let host = || request.host.clone();
        let off = request.action.stops().then(|| tree.add(Action::PowerOff { host: host() }, &[]));
        if request.action.starts() {
            tree.add(Action::PowerOn { host: host() }, &[&off.unwrap_or_default()]);
        }
    }
    if inputs.log_set.as_ref().is_some_and(|work| work.bootstrap.is_some()) {
        let decided = tree.add(Action::StoreLogDecision, &[]);
        tree.add(Action::WriteLogConfig, &[&decided]);
    }
    if let Some(work) = inputs.etcd_maintenance.as_ref().filter(|work| !work.members.is_empty()) {
        tree.etcd_maintenance(inputs.intent, work);
    }
    if let Some(rollout) = inputs.rollout.as_ref().filter(|_| inputs.intent == Intent::Renew) {
        tree.rollout(rollout, Vec::new());
        return tree.0;
    }
    let components = inputs.components.as_ref();
    let installs = components.is_some_and(ComponentWork::has_work);
    if inputs.set().is_some() {
        if inputs.records_spec || inputs.deletes || installs {
            let recorded = tree.chain(Vec::new(), [(!inputs.deletes, Action::RecordSet)]);
            let done = tree.components(components, &recorded);
            tree.chain(done, [(inputs.deletes, Action::DeleteSet)]);
        }
        return tree.0;
    }
    let touches_hosts = inputs.build.is_some() || inputs.rollout.is_some() || !inputs.teardown.is_empty();
    if !(inputs.records_spec
        || claims
        || reassigns
        || releases
        || inputs.deletes
        || touches_hosts
        || installs)
    {
        return tree.0;
    }
    let releases_last =
        !inputs.teardown.is_empty() || inputs.membership().is_some() || inputs.restore().is_some();
    // Claims come first: they can be lost to a rival, and then nothing has been given up yet.
    let checked = tree.restore_checks(inputs);
    let scheduled = tree.chain(
        checked,
        [
            (inputs.intent.destroys(), Action::DeleteCluster),
            (!inputs.deletes && inputs.intent.follows_spec(), Action::RecordSpec),
            (claims, Action::ClaimHosts),
            (releases && !releases_last, Action::ReleaseHosts),
            (reassigns, Action::ReassignHosts),
        ],
    );
    let site = inputs.build.as_ref().map(|build| Site { inputs, build });
    let cleared = if let Some((site, work)) = site.zip(inputs.membership()) {
        tree.change_members(site, work, &scheduled)
    } else if let Some((site, restore)) = site.zip(inputs.restore()) {
        tree.restore(site, restore, &scheduled)
    } else if let Some(rollout) = &inputs.rollout {
        tree.rollout(rollout, scheduled.clone())
    } else {
        // A node is drained only once those that replace it have joined.
        let joined = site.map(|site| tree.build(site, &scheduled)).unwrap_or_default();
        let drained = tree.drain(inputs, &[&scheduled, &joined]);
        all(tree.take_down(inputs, &scheduled, drained))
    };
    let is_built = Action::RecordBuilt.id();
    let start = match tree.0.iter().any(|step| step.id == is_built) {
        // A worker that fails to join holds up no component.
        true if inputs.membership().is_none() => vec![is_built],
        _ => [scheduled.clone(), cleared.clone()].concat(),
    };
    let released =
        tree.chain([scheduled, cleared].concat(), [(releases && releases_last, Action::ReleaseHosts)]);
    let installed = tree.components(components, &start);
    tree.chain(
        [released, installed].concat(),
        [
            (inputs.intent.destroys(), Action::RetireSecrets),
            (inputs.deletes, Action::RemoveFinalizer),
            (!inputs.deletes && inputs.subject.sip.is_some(), Action::ReportReady),
        ],
    );
    tree.0
}

#[derive(Default)]
struct Tree(Vec<Step>);

/// The steps that one call added, for later ones to wait on.
type Added = Vec<StepId>;
type ByHost<'a> = BTreeMap<&'a HostId, StepId>;

fn all(steps: ByHost) -> Added {
    steps.into_values().collect()
}

impl Tree {
    fn add(&mut self, action: Action, after: &[&[StepId]]) -> Added {
        let id = action.id();
        let mut after = after.concat();
        after.sort();
        after.dedup();
        self.0.push(Step { id: id.clone(), after, action });
        vec![id]
    }

    /// The needed steps, one after the other. Gives the last, or `after` if there is none.
    fn chain(&mut self, after: Added, steps: impl IntoIterator<Item = (bool, Action)>) -> Added {
        steps
            .into_iter()
            .filter(|(needed, _)| *needed)
            .fold(after, |last, (_, action)| self.add(action, &[&last]))
    }

    /// One step for each host. It waits for `shared`, and for its own host's step among each of `own`.
    fn each<'a>(
        &mut self,
        hosts: &[&'a HostId],
        action: impl Fn(HostId) -> Action,
        shared: &[&[StepId]],
        own: &[&ByHost],
    ) -> ByHost<'a> {
        let add = |host: &&'a HostId| {
            let own = own.iter().filter_map(|steps| steps.get(host)).cloned().collect::<Added>();
            (*host, self.add(action((*host).clone()), &[&shared.concat(), &own]).remove(0))
        };
        hosts.iter().map(add).collect()
    }

    fn etcd_maintenance(&mut self, intent: Intent, EtcdMaintenance { members, .. }: &EtcdMaintenance) {
        let repairs = intent == Intent::Repair;
        let each = members.iter().map(|host| (true, Action::Defragment { host: host.clone() }));
        let ending = [(true, Action::DefragmentLeader), (repairs, Action::Disarm)];
        self.chain(Vec::new(), [(repairs, Action::Compact)].into_iter().chain(each).chain(ending));
    }

    fn drain<'a>(&mut self, inputs: &'a Inputs, after: &[&[StepId]]) -> ByHost<'a> {
        self.each(&leaving(inputs, |teardown| teardown.drains), |host| Action::Drain { host }, after, &[])
    }

    /// These three carry on from each host's `last` step, and give its very last.
    fn take_down<'a>(&mut self, inputs: &'a Inputs, after: &[StepId], last: ByHost<'a>) -> ByHost<'a> {
        let stopped = self.stop_leavers(inputs, after, last);
        self.forget_leavers(inputs, after, stopped)
    }

    fn stop_leavers<'a>(&mut self, inputs: &'a Inputs, after: &[StepId], last: ByHost<'a>) -> ByHost<'a> {
        let stages: [Stage; 2] = [
            (|teardown| teardown.resets, |host| Action::ResetHost { host }),
            (|teardown| teardown.down, |host| Action::Retire { host }),
        ];
        self.stages(inputs, &stages, after, last)
    }

    fn forget_leavers<'a>(&mut self, inputs: &'a Inputs, after: &[StepId], last: ByHost<'a>) -> ByHost<'a> {
        let stages: [Stage; 3] = [
            (|teardown| teardown.drains, |host| Action::DeleteNode { host }),
            (|teardown| teardown.deprovisions, |host| Action::Deprovision { host }),
            (|teardown| teardown.returned, |host| Action::Free { host }),
        ];
        self.stages(inputs, &stages, after, last)
    }

    fn stages<'a>(
        &mut self,
        inputs: &'a Inputs,
        stages: &[Stage],
        after: &[StepId],
        mut last: ByHost<'a>,
    ) -> ByHost<'a> {
        for &(which, action) in stages {
            let done = self.each(&leaving(inputs, which), action, &[after], &[&last]);
            last.extend(done);
        }
        last
    }
}

type Stage = (fn(&Teardown) -> bool, fn(HostId) -> Action);

fn leaving(inputs: &Inputs, which: fn(&Teardown) -> bool) -> Vec<&HostId> {
    inputs.teardown.iter().filter(|(_, teardown)| which(teardown)).map(|(host, _)| host).collect()
}
