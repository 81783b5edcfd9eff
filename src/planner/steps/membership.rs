//! The steps that change etcd's members. No two changes ever run side by side.

use super::build::{ReadySteps, Site, start};
use super::{Added, ByHost, Tree, all};
use crate::model::etcd::membership::{LeavingState, MembershipWork, Removal};
use crate::model::ids::HostId;
use crate::model::plan::step::{BackupStep, BuildStep, HostStep, MemberStep, StepId, TeardownStep};
use crate::model::program::Program;

/// A member can be healthy although its host is abandoned, or gone from the inventory. No step may run there.
fn is_reached(site: Site, host: &HostId) -> bool {
    site.cluster.teardown().get(host).is_none_or(|teardown| teardown.resets || teardown.down)
}

impl Tree {
    /// Gives the steps after which every host that leaves has been taken down.
    pub(super) fn change_members(
        &mut self,
        site: Site,
        work: &MembershipWork,
        scheduled: &[StepId],
    ) -> Added {
        let rejoins = |host: &HostId| work.removal(host).is_some();
        // A standby has its binaries, and a repair does not wait to learn that they could be found again.
        let erased = site
            .hosts(|place, work| place.is_voter() && (work.provisioning.is_some() || work.clears.is_some()));
        let found = self.chain(Vec::new(), [(!erased.is_empty(), HostStep::FindBinaries)]);
        let new_hosts = site.staged(|place| place.is_voter() && !rejoins(&place.host));
        let mut readied = ReadySteps::default();
        self.ready(site, &new_hosts, scheduled, &found, &mut readied);
        let backed_up = self.add(BackupStep::BackUpFirst, &[]);

        // Nothing is removed before the new hosts are ready.
        let ready = [scheduled, &found, &backed_up, &readied.equipped(&new_hosts)].concat();
        let mut last = self.chain(ready, [(!work.strays.is_empty(), MemberStep::RemoveStrays)]);
        for removal in &work.first {
            let host = removal.host.clone();
            let drains = site.build.hosts.get(&host).is_some_and(|work| work.drains);
            last = self.chain(last, [(drains, TeardownStep::Drain { host })]);
            last = self.remove(site, removal, last);
        }
        let rejoining = site.staged(|place| place.is_voter() && rejoins(&place.host));
        self.ready(site, &rejoining, &last, &[], &mut readied);
        let mut api = ByHost::new();
        for host in &work.joins {
            last = self.join(host, &[last, readied.equipped(&[host])].concat());
            api.extend(self.each(&[host], start(Program::KubeApiserver), &[&last], &[]));
        }
        let controllers = self.controllers(&site.voters(), &api);

        // A newcomer that the others did not know would get no VRRP adverts, and would take the virtual address.
        let stayers: Vec<&HostId> = site.build.members.iter().map(|member| &member.host).collect();
        let leavers = work.last.iter().map(|removal| &removal.host).filter(|host| is_reached(site, host));
        let mut reached: Vec<&HostId> = stayers.iter().copied().chain(leavers).collect();
        reached.retain(|host| !work.joins.is_empty() && work.joins.last() != Some(host));
        let serving = [last, all(api.clone())].concat();
        let known = all(self.each(&reached, |host| MemberStep::SyncNewPeers { host }, &[&serving], &[]));
        let known = [serving.clone(), known].concat();

        // Staging a standby would take time from the repair.
        self.ready(site, &site.staged(|place| !place.is_voter()), &serving, &[], &mut readied);
        let (nodes, workers) = self.nodes(site, &api, &known, readied);

        let joined = [known, controllers, nodes, workers].concat();
        let mut gone = self.drain(site.cluster, &[&joined]);
        let mut last = joined;
        for removal in &work.last {
            last.extend(gone.get(&removal.host).cloned());
            last = self.remove(site, removal, last);
            gone.extend(last.first().map(|step| (&removal.host, step.clone())));
        }
        let to_tell = if !work.last.is_empty() || work.joins.is_empty() { &stayers[..] } else { &[] };
        let told = all(self.each(to_tell, |host| MemberStep::SyncRemovedPeers { host }, &[&last], &[]));
        self.add(MemberStep::PublishHealth, &[&last, &told]);
        [all(self.take_down(site.cluster, &serving, gone)), last].concat()
    }

    fn remove(&mut self, site: Site, Removal { host, state, .. }: &Removal, after: Added) -> Added {
        let serves = *state == LeavingState::Healthy;
        let steps = [
            // Its API server knows no other member, so it stops while it can still finish its requests.
            (serves && is_reached(site, host), MemberStep::StopApiServer { host: host.clone() }),
            (serves, MemberStep::HandOver { host: host.clone() }),
            (true, MemberStep::RemoveMember { host: host.clone() }),
        ];
        self.chain(after, steps)
    }

    fn join(&mut self, host: &HostId, after: &[StepId]) -> Added {
        let host = || host.clone();
        let added = self.add(MemberStep::AddLearner { host: host() }, &[after]);
        let certified = self.add(BuildStep::WriteCertificates { host: host() }, &[&added]);
        let marked = self.add(BuildStep::MarkVolume { host: host() }, &[&added]);
        let started = self.add(start(Program::Etcd)(host()), &[&certified, &marked]);
        // A voter must never start empty, so the seal comes before the promotion.
        let sealed = self.add(BuildStep::SealMember { host: host() }, &[&started]);
        self.add(MemberStep::Promote { host: host() }, &[&sealed])
    }
}
