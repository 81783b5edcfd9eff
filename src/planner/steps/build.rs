//! The steps that get hosts ready, found a cluster, and make nodes.

use super::{Added, ByHost, Tree, all};
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::plan::build::{Build, HostWork, Provisioning};
use crate::model::plan::step::{BuildStep, HostStep, MemberStep, StepId, TeardownStep};
use crate::model::plan::{ClusterWork, Placement};
use crate::model::program::Program;
use crate::model::spec::Role;
use crate::model::spec::setup::Layout;

/// The hosts that a build works on.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub cluster: &'a ClusterWork,
    pub build: &'a Build,
}

impl<'a> Site<'a> {
    pub fn hosts(self, which: impl Fn(&Placement, &HostWork) -> bool) -> Vec<&'a HostId> {
        let is_chosen =
            |place: &&Placement| self.build.hosts.get(&place.host).is_some_and(|work| which(place, work));
        self.cluster.placements.iter().filter(is_chosen).map(|place| &place.host).collect()
    }

    /// Those of `hosts` whose work is of this kind.
    pub fn among(self, hosts: &[&'a HostId], which: impl Fn(&HostWork) -> bool) -> Vec<&'a HostId> {
        hosts.iter().copied().filter(|host| self.build.hosts.get(host).is_some_and(&which)).collect()
    }

    pub fn voters(self) -> Vec<&'a HostId> {
        self.hosts(|place, _| place.is_voter())
    }

    /// A worker of the lab gets nothing.
    pub fn staged(self, which: impl Fn(&Placement) -> bool) -> Vec<&'a HostId> {
        self.hosts(|place, work| which(place) && (place.role == Role::ControlPlane || work.reach.is_some()))
    }
}

/// For each host, the steps after which it has come this far.
#[derive(Default)]
pub struct ReadySteps<'a> {
    /// Checked, and pinned if it is a real one.
    pub checked_and_pinned: ByHost<'a>,
    pub has_packages: ByHost<'a>,
    pub prepared: ByHost<'a>,
    pub installed: ByHost<'a>,
}

impl ReadySteps<'_> {
    /// The steps after which these hosts have all that etcd and the API server need.
    pub fn equipped(&self, hosts: &[&HostId]) -> Added {
        let steps = hosts.iter().flat_map(|host| [self.has_packages.get(host), self.installed.get(host)]);
        steps.flatten().cloned().collect()
    }
}

pub fn start(program: Program) -> impl Fn(HostId) -> BuildStep {
    move |host| BuildStep::Start { host, program }
}

impl Tree {
    /// Gives the steps after which each new worker is a node.
    pub(super) fn build(&mut self, site: Site, scheduled: &[StepId]) -> Added {
        let (voters, staged, mut readied) = (site.voters(), site.staged(|_| true), ReadySteps::default());
        let found = self.chain(Vec::new(), [(!staged.is_empty(), HostStep::FindBinaries)]);
        self.ready(site, &staged, scheduled, &found, &mut readied);
        let (mut api, mut finished) = (ByHost::new(), Vec::new());
        if !voters.is_empty() {
            let decided = self.decide(site, &readied);
            let certified =
                self.each(&voters, |host| BuildStep::WriteCertificates { host }, &[&decided], &[]);
            let marked = self.each(&voters, |host| BuildStep::MarkVolume { host }, &[&decided], &[]);
            (api, finished) = self.control_plane(&voters, &[&readied.installed, &certified, &marked]);
        }
        // A member that the others do not know of would take the virtual address from them.
        let behind: Vec<&HostId> = site.build.behind.iter().collect();
        let known = all(self.each(&behind, |host| MemberStep::SyncNewPeers { host }, &[scheduled], &[]));
        let (nodes, workers) = self.nodes(site, &api, &[scheduled, &known].concat(), readied);
        finished.extend(nodes);
        if !voters.is_empty() {
            let granted = self.add(BuildStep::GrantAdmin, &[&all(api)]);
            self.add(BuildStep::RecordBuilt, &[&granted, &finished]);
        }
        workers
    }

    /// The decision cannot be taken back, so it waits until every host and binary is known to be good.
    pub(super) fn decide(&mut self, site: Site, readied: &ReadySteps) -> Added {
        let control_planes = site.hosts(|place, _| place.role == Role::ControlPlane);
        let checked_and_pinned: Added =
            control_planes.iter().filter_map(|host| readied.checked_and_pinned.get(host)).cloned().collect();
        let keys = self.add(BuildStep::StoreKeys, &[&checked_and_pinned]);
        self.add(BuildStep::StoreFounding, &[&keys, &readied.equipped(&site.voters())])
    }

    /// No disk is erased and no service stopped before the binaries have been `found`.
    pub(super) fn ready<'a>(
        &mut self,
        site: Site<'a>,
        hosts: &[&'a HostId],
        after: &[StepId],
        found: &[StepId],
        readied: &mut ReadySteps<'a>,
    ) {
        let blank = site.among(hosts, |work| work.provisioning == Some(Provisioning::Start));
        let imaged = self.each(&blank, |host| HostStep::Provision { host }, &[after, found], &[]);
        let booting = site.among(hosts, |work| work.provisioning.is_some());
        let booted = self.each(&booting, |host| HostStep::AwaitProvisioning { host }, &[after], &[&imaged]);
        // A member is drained before it leaves etcd, and so has been by now.
        let mut nodes = site.among(hosts, |work| work.drains);
        nodes.retain(|host| site.cluster.membership().is_none_or(|work| work.removal(host).is_none()));
        let drained = self.each(&nodes, |host| TeardownStep::Drain { host }, &[after, found], &[]);
        let used = site.among(hosts, |work| work.clears.is_some());
        let cleared = self.each(&used, |host| HostStep::ResetForReuse { host }, &[after, found], &[&drained]);
        let checked = self.each(hosts, |host| HostStep::CheckHost { host }, &[after], &[&booted, &cleared]);
        let real = site.among(hosts, |work| work.reach.is_some());
        let pinned = self.each(&real, |host| HostStep::PinHost { host }, &[], &[&checked]);
        // Packages and images may need them, for a proxy or a CA.
        let lacking = site.among(hosts, |work| work.files);
        let written = self.each(&lacking, |host| HostStep::WriteFiles { host }, &[], &[&checked, &pinned]);
        let mut prepared = pinned.clone();
        prepared.extend(
            written
                .iter()
                .filter(|(host, _)| pinned.contains_key(*host))
                .map(|(host, step)| (*host, step.clone())),
        );
        // The members try a host's ports, so they must have booted.
        let members: Added = site.voters().iter().filter_map(|host| pinned.get(host)).cloned().collect();
        for (preps, reached) in
            [(&HostPrep::FIRST[..], &mut readied.has_packages), (&HostPrep::UPLOADS, &mut readied.prepared)]
        {
            for &prep in preps {
                let needy = site.among(hosts, |work| work.preparation.preps.contains(&prep));
                let after = if prep == HostPrep::Ports { &members[..] } else { &[] };
                let step = |host| HostStep::Prepare { host, prep };
                prepared.extend(self.each(&needy, step, &[after], &[&prepared]));
            }
            reached.extend(prepared.clone());
        }
        let installed = self.each(
            hosts,
            |host| HostStep::InstallBinaries { host },
            &[found],
            &[&checked, &pinned, &written],
        );
        readied.installed.extend(installed);
        readied.checked_and_pinned.extend(checked.into_iter().chain(pinned));
    }

    /// Gives the steps after which the API servers answer, and those after which the controllers do.
    pub(super) fn control_plane<'a>(
        &mut self,
        voters: &[&'a HostId],
        after: &[&ByHost],
    ) -> (ByHost<'a>, Added) {
        let etcd = all(self.each(voters, start(Program::Etcd), &[], after));
        let quorum = self.add(BuildStep::AwaitQuorum, &[&etcd]);
        let identity = self.add(BuildStep::RecordIdentity, &[&quorum]);
        let sealed = all(self.each(voters, |host| BuildStep::SealMember { host }, &[&identity], &[]));
        // No API server writes anything until a second founding is impossible on every member.
        let api = self.each(voters, start(Program::KubeApiserver), &[&sealed], &[]);
        let controllers = self.controllers(voters, &api);
        (api, controllers)
    }

    pub(super) fn controllers(&mut self, voters: &[&HostId], api: &ByHost) -> Added {
        [Program::KubeControllerManager, Program::KubeScheduler]
            .map(|program| all(self.each(voters, start(program), &[], &[api])))
            .concat()
    }

    /// Only kubelets need these, and none can join before the controllers are up. So on a voter they are
    /// done while those start, and take nothing from etcd and the API server.
    pub(super) fn quick_preps<'a>(&mut self, site: Site<'a>, api: &ByHost, prepared: &mut ByHost<'a>) {
        let hosts: Vec<&HostId> = site.hosts(|place, _| prepared.contains_key(&place.host));
        for prep in HostPrep::LAST {
            let needy = site.among(&hosts, |work| work.preparation.preps.contains(&prep));
            let done = self.each(&needy, |host| HostStep::Prepare { host, prep }, &[], &[prepared, api]);
            prepared.extend(done);
        }
    }

    /// Gives the steps after which the voters are nodes, and those after which the workers are.
    pub(super) fn nodes<'a>(
        &mut self,
        site: Site<'a>,
        api: &ByHost,
        after: &[StepId],
        ReadySteps { mut prepared, installed, .. }: ReadySteps<'a>,
    ) -> (Added, Added) {
        let (voters, layout) = (site.voters(), site.build.layout.as_ref());
        let mut balancers = ByHost::new();
        for &program in layout.into_iter().flat_map(Layout::balancers) {
            balancers = self.each(&voters, start(program), &[after], &[api, &balancers]);
        }
        self.quick_preps(site, api, &mut prepared);
        let first = if api.is_empty() { after.to_vec() } else { all(api.clone()) };
        let addons = self.admit_kubelets(site.cluster.components.as_ref(), first);
        let serving = [after, &addons, &all(balancers)].concat();

        let (join, mut marked) = (|host| BuildStep::JoinNode { host }, Vec::new());
        if layout.is_some() {
            let nodes = all(self.each(&voters, join, &[&serving], &[&prepared]));
            marked = self.add(BuildStep::MarkNodes, &[after, &nodes]);
        }
        let workers = site.hosts(|place, _| place.role == Role::Worker && !place.standby);
        (marked, all(self.each(&workers, join, &[&serving], &[&prepared, &installed])))
    }
}
