//! The steps of routine work on hosts.

use super::{Added, Tree, all};
use crate::model::ids::HostId;
use crate::model::plan::maintenance::{MaintainedHost, MaintenanceRequest, MaintenanceWork, Patch, When};
use crate::model::plan::step::MaintenanceStep::*;
use crate::model::plan::step::{Action, BackupStep, StepId};

impl Tree {
    pub(super) fn maintenance(&mut self, work: &MaintenanceWork) {
        let Some((id, host)) = work.in_order().next() else { return };
        let host_id = || id.clone();
        let is_node = !host.standby && !host.target.address.is_loopback();
        match &work.request {
            MaintenanceRequest::Patch(patch) => self.patch(patch, work),
            MaintenanceRequest::Start { .. } => {
                // The record comes last, so that it means that the host can be worked on.
                let steps = [
                    (host.is_member(), HandOverDuties { host: host_id() }),
                    (is_node, Evict { host: host_id() }),
                    (true, RecordMaintenance),
                ];
                self.chain(Vec::new(), steps);
            }
            MaintenanceRequest::End { .. } => {
                let steps = [
                    (true, StartServices { host: host_id() }),
                    (true, AwaitHealthy { host: host_id() }),
                    (is_node, Uncordon { host: host_id() }),
                    (true, RecordMaintenance),
                ];
                self.chain(Vec::new(), steps);
            }
            MaintenanceRequest::Shutdown { .. } => self.shutdown(work),
            MaintenanceRequest::Startup => self.startup(work),
        }
    }

    /// Each batch waits for all before it, so the first that fails is the last one touched.
    fn patch(&mut self, patch: &Patch, work: &MaintenanceWork) {
        let mut last = Added::new();
        for (hosts, batch) in work.batches.iter().zip(1..) {
            last = self.chain(last, [(batch > 1 && patch.pause.is_some(), Pause { batch: batch - 1 })]);
            let begun = self.add(BeginBatch { batch }, &[&last]);
            last.clear();
            for (id, planned) in hosts.iter().filter_map(|id| work.hosts.get_key_value(id)) {
                let (host, drains) = (|| id.clone(), work.drains && !planned.standby);
                let steps = [
                    (planned.is_member(), HandOverDuties { host: host() }),
                    (drains, Evict { host: host() }),
                    (patch.update.is_some(), Update { host: host() }),
                    (patch.reboot != When::Never, RebootHost { host: host() }),
                    (true, AwaitHealthy { host: host() }),
                    (drains, Uncordon { host: host() }),
                    (drains, AwaitWorkloads { host: host() }),
                ];
                last.extend(self.chain(begun.clone(), steps));
            }
        }
    }

    /// Nothing is stopped while something that needs it still runs.
    fn shutdown(&mut self, work: &MaintenanceWork) {
        let first: [(bool, Action); 3] = [
            (!work.is_down, BackupStep::BackUpFirst.into()),
            (true, RecordShutdown.into()),
            (work.drains, StopWorkloads.into()),
        ];
        let mut last = self.chain(Vec::new(), first);
        let members = work.members();
        let is_node = |host: &MaintainedHost| !host.standby && !host.target.address.is_loopback();
        for is_member in [false, true] {
            let nodes = hosts_that(work, |host| is_node(host) && host.is_member() == is_member);
            last.extend(all(self.each(&nodes, |host| StopNode { host }, &[&last], &[])));
            // One step stands for them all, or each later step would list thousands.
            if !is_member && nodes.len() > 1 {
                last = self.add(BeginBatch { batch: 2 }, &[&last]);
            }
        }
        last.extend(all(self.each(&members, |host| StopControlPlane { host }, &[&last], &[])));
        let last = self.chain(last, members.iter().map(|host| (true, StopMember { host: (*host).clone() })));
        self.each(&hosts_that(work, |host| work.powers_off(host)), |host| SwitchOff { host }, &[&last], &[]);
    }

    /// No step waits for one host, so a host that stays down holds up no other.
    fn startup(&mut self, work: &MaintenanceWork) {
        // From here on, whatever is wrong is reported again.
        let recorded = self.add(RecordShutdown, &[]);
        let (members, others) = (work.members(), hosts_that(work, |host| !host.is_member()));
        let start = |tree: &mut Self, hosts: &[&HostId], after: &[StepId]| {
            let switched = Vec::from_iter(hosts.iter().copied().filter(|id| work.hosts[*id].power.is_some()));
            let on = tree.each(&switched, |host| SwitchOn { host }, &[after], &[]);
            let started = tree.each(hosts, |host| StartServices { host }, &[after], &[&on]);
            tree.each(hosts, |host| AwaitHealthy { host }, &[], &[&started]);
        };
        start(self, &members, &recorded);
        let serves = self.add(AwaitApi, &[&recorded]);
        start(self, &others, &serves);
        self.chain(serves, [(work.drains, UncordonAll)]);
    }
}

fn hosts_that(work: &MaintenanceWork, which: impl Fn(&MaintainedHost) -> bool) -> Vec<&HostId> {
    work.in_order().filter(|(_, host)| which(host)).map(|(id, _)| id).collect()
}
