//! Derives the task tree from a plan's inputs. The engine derives it again before it runs a plan.

use std::collections::BTreeMap;

use crate::model::build::{Build, Provisioning, Teardown, Work};
use crate::model::ids::HostId;
use crate::model::plan::{Inputs, Intent, Placement};
use crate::model::power::PowerWork;
use crate::model::program::Program;
use crate::model::setup::Layout;
use crate::model::spec::Role;
use crate::model::step::{Action, Step, StepId};
use crate::model::system::Chore;

pub fn derive(inputs: &Inputs) -> Vec<Step> {
    let claims = inputs.placements.iter().any(|place| !place.held);
    let reassigns = inputs.placements.iter().any(|place| place.reassigned);
    let releases = !inputs.releases.is_empty();
    let mut tree = Tree::default();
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
    let touches_hosts = inputs.build.is_some() || !inputs.teardown.is_empty();
    if !(inputs.records_spec || claims || reassigns || releases || inputs.deletes || touches_hosts) {
        return tree.0;
    }
    // Claims come first: they can be lost to a rival, and then nothing has been given up yet.
    let scheduled = tree.chain(
        Vec::new(),
        [
            (inputs.intent.destroys(), Action::DeleteCluster),
            (!inputs.deletes && inputs.intent != Intent::Refill, Action::RecordSpec),
            (claims, Action::ClaimHosts),
            (releases && inputs.teardown.is_empty(), Action::ReleaseHosts),
            (reassigns, Action::ReassignHosts),
        ],
    );
    let joined = inputs.build.as_ref().map(|build| tree.build(inputs, build, &scheduled)).unwrap_or_default();
    let cleared = tree.teardown(inputs, &scheduled, &joined);
    tree.chain(
        [scheduled, cleared].concat(),
        [
            (releases && !inputs.teardown.is_empty(), Action::ReleaseHosts),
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
        self.0.push(Step { id: id.clone(), after: after.concat(), action });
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

    /// Gives the steps after which each new worker is a node.
    fn build(&mut self, inputs: &Inputs, build: &Build, scheduled: &[StepId]) -> Added {
        let hosts = |which: &dyn Fn(&Placement, &Work) -> bool| -> Vec<&HostId> {
            let places = inputs.placements.iter();
            let chosen =
                places.filter(|place| build.hosts.get(&place.host).is_some_and(|work| which(place, work)));
            chosen.map(|place| &place.host).collect()
        };
        let voters = hosts(&|place, _| place.is_voter());
        let workers = hosts(&|place, _| place.role == Role::Worker && !place.standby);
        let staged = hosts(&|place, work| place.role == Role::ControlPlane || work.reach.is_some());

        // No disk is erased for a build whose programs turn out to be missing.
        let found = self.chain(Vec::new(), [(!staged.is_empty(), Action::FindPrograms)]);
        let blank = hosts(&|_, work| work.provisioning == Some(Provisioning::Start));
        let imaged = self.each(&blank, |host| Action::Provision { host }, &[scheduled, &found], &[]);
        let booting = hosts(&|_, work| work.provisioning.is_some());
        let booted = self.each(&booting, |host| Action::AwaitProvisioning { host }, &[scheduled], &[&imaged]);
        let checked = self.each(&staged, |host| Action::CheckHost { host }, &[scheduled], &[&booted]);
        let real = hosts(&|_, work| work.reach.is_some());
        let pinned = self.each(&real, |host| Action::PinHost { host }, &[], &[&checked]);
        let mut prepared = pinned.clone();
        let needing = |chore| hosts(&|_, work| work.chores.contains(&chore));
        let chore = |chore| move |host| Action::Prepare { host, chore };
        prepared.extend(self.each(&needing(Chore::Packages), chore(Chore::Packages), &[], &[&pinned]));
        let has_packages = prepared.clone();
        prepared.extend(self.each(&needing(Chore::Images), chore(Chore::Images), &[], &[&has_packages]));
        let installed =
            self.each(&staged, |host| Action::InstallPrograms { host }, &[&found], &[&checked, &pinned]);

        let (mut api, mut finished) = (ByHost::new(), Vec::new());
        if !voters.is_empty() {
            // The decision cannot be taken back, so it waits until every host and build is known to be good.
            let control_planes = hosts(&|place, _| place.role == Role::ControlPlane);
            let sound = control_planes.iter().filter_map(|host| pinned.get(host).or(checked.get(host)));
            let keys = self.add(Action::StoreKeys, &[&sound.cloned().collect::<Added>()]);
            let equipped = voters.iter().flat_map(|host| [has_packages.get(host), installed.get(host)]);
            let decided =
                self.add(Action::StoreFounding, &[&keys, &equipped.flatten().cloned().collect::<Added>()]);
            (api, finished) = self.control_plane(&voters, &decided, &installed);
        }

        // Only kubelets need the rest, and none can join before the controllers are up. So on a voter
        // it is done while those start, and takes nothing from etcd and the API server.
        let mut balancers = ByHost::new();
        for &program in build.layout.iter().flat_map(Layout::balancers) {
            balancers = self.each(&voters, |host| Action::Start { host, program }, &[], &[&api, &balancers]);
        }
        for quick in [Chore::Swap, Chore::Modules, Chore::Sysctls, Chore::Runtime] {
            prepared.extend(self.each(&needing(quick), chore(quick), &[], &[&prepared, &api]));
        }
        let answering = all(api);
        let addons = self.chain(
            answering.clone(),
            [(build.layout.is_some() && !voters.is_empty(), Action::InstallAddons)],
        );
        let serving = [scheduled, &addons, &all(balancers)].concat();

        let join = |host| Action::JoinNode { host };
        if build.layout.is_some() {
            let nodes = all(self.each(&voters, join, &[&serving], &[&prepared]));
            finished.extend(self.add(Action::MarkNodes, &[scheduled, &nodes]));
        }
        let joined = all(self.each(&workers, join, &[&serving], &[&prepared, &installed]));
        if !voters.is_empty() {
            let granted = self.add(Action::GrantAdmin, &[&answering]);
            self.add(Action::RecordBuilt, &[&granted, &finished]);
        }
        joined
    }

    /// Gives the steps after which the API servers answer, and those after which the controllers do.
    fn control_plane<'a>(
        &mut self,
        voters: &[&'a HostId],
        decided: &[StepId],
        installed: &ByHost,
    ) -> (ByHost<'a>, Added) {
        let start = |program| move |host| Action::Start { host, program };
        let certified = self.each(voters, |host| Action::WriteCertificates { host }, &[decided], &[]);
        let marked = self.each(voters, |host| Action::MarkVolume { host }, &[decided], &[]);
        let etcd = all(self.each(voters, start(Program::Etcd), &[], &[installed, &certified, &marked]));
        let quorum = self.add(Action::AwaitQuorum, &[&etcd]);
        let identity = self.add(Action::RecordIdentity, &[&quorum]);
        let sealed = all(self.each(voters, |host| Action::SealMember { host }, &[&identity], &[]));

        // No API server writes anything until a second founding is impossible on every member.
        let api = self.each(voters, start(Program::KubeApiserver), &[&sealed], &[]);
        let controllers = [Program::KubeControllerManager, Program::KubeScheduler]
            .map(|program| all(self.each(voters, start(program), &[], &[&api])));
        (api, controllers.concat())
    }

    /// A node is drained only once those that replace it have `joined`. Gives each host's last step.
    fn teardown(&mut self, inputs: &Inputs, scheduled: &[StepId], joined: &[StepId]) -> Added {
        let hosts = |which: fn(&Teardown) -> bool| -> Vec<&HostId> {
            inputs.teardown.iter().filter(|(_, teardown)| which(teardown)).map(|(host, _)| host).collect()
        };
        let nodes = hosts(|teardown| teardown.drains);
        let mut last = self.each(&nodes, |host| Action::Drain { host }, &[scheduled, joined], &[]);
        let reset = hosts(|teardown| teardown.resets);
        last.extend(self.each(&reset, |host| Action::ResetHost { host }, &[scheduled], &[&last]));
        last.extend(self.each(&nodes, |host| Action::DeleteNode { host }, &[], &[&last]));
        let wiped = hosts(|teardown| teardown.deprovisions);
        last.extend(self.each(&wiped, |host| Action::Deprovision { host }, &[scheduled], &[&last]));
        all(last)
    }
}
