//! The steps of a rollout. Each waits for all before it, so the first host that fails is the last one touched.

use super::{Added, ByHost, Tree, all};
use crate::model::host::spec_files::FileTurn;
use crate::model::host::system::HostPrep;
use crate::model::ids::HostId;
use crate::model::plan::rollout::{HostRollout, Rollout};
use crate::model::plan::step::{BackupStep, HostStep, RolloutStep};
use crate::model::program::Program;

/// The balancers come first, as the others rely on them while they are away.
const BALANCERS: [Program; 2] = [Program::Haproxy, Program::Keepalived];

fn among<'a>(
    rollout: &Rollout,
    hosts: &[&'a HostId],
    which: impl Fn(&HostRollout) -> bool,
) -> Vec<&'a HostId> {
    hosts.iter().copied().filter(|host| rollout.hosts.get(host).is_some_and(&which)).collect()
}

impl Tree {
    pub(super) fn rollout(&mut self, rollout: &Rollout, after: Added) -> Added {
        let staging = rollout.hosts_that(|work| !work.stages.is_empty());
        let found = self.chain(after, [(!staging.is_empty(), HostStep::FindBinaries)]);
        let staged = all(self.each(&staging, |host| RolloutStep::Stage { host }, &[&found], &[]));
        let expiring = rollout.hosts_that(|work| work.reissues(Program::Etcd));
        let renewed = all(self.each(&expiring, |host| RolloutStep::RenewMember { host }, &[&found], &[]));

        let each = |program: Program| {
            let restarted = || rollout.hosts_that(|work| work.restarts(program));
            let hosts = if program == Program::Etcd { rollout.members() } else { restarted() };
            hosts.into_iter().map(move |host| (true, RolloutStep::Restart { host: host.clone(), program }))
        };
        let backed_up =
            self.chain([found, staged, renewed].concat(), [(rollout.backs_up(), BackupStep::BackUpFirst)]);
        let backed_up = self.edit_files(rollout, FileTurn::First, backed_up);
        let in_turn = BALANCERS
            .into_iter()
            .chain([Program::Etcd])
            .flat_map(each)
            .chain([(rollout.members().len() > 1, RolloutStep::RestartLeader)])
            .chain(Program::CONTROL_PLANE[1..].iter().copied().flat_map(each));
        let mut last = self.chain(backed_up, in_turn);
        for (hosts, batch) in rollout.batches().into_iter().zip(1..) {
            let mut rolled = ByHost::new();
            for prep in [&HostPrep::FIRST[..], &HostPrep::UPLOADS, &HostPrep::LAST].concat() {
                let needy = among(rollout, &hosts, |work| {
                    work.preparation.preps.contains(&prep) && !work.preps_when_drained().contains(&prep)
                });
                rolled.extend(self.each(
                    &needy,
                    |host| HostStep::Prepare { host, prep },
                    &[&last],
                    &[&rolled],
                ));
            }
            let nodes = among(rollout, &hosts, HostRollout::rolls_node);
            rolled.extend(self.each(&nodes, |host| RolloutStep::UpdateNode { host }, &[&last], &[&rolled]));
            let rolled = all(rolled);
            last = self.chain(rolled, [(hosts.len() > 1, RolloutStep::EndBatch { batch })]);
        }
        // An API server that verified a kubelet before its turn would lose that node's logs and shells.
        last = self.chain(last, [(!rollout.verifiers().is_empty(), RolloutStep::CheckKubelets)]);
        for host in rollout.verifiers() {
            last = self.add(RolloutStep::VerifyKubelets { host: host.clone() }, &[&last]);
        }
        last = self.edit_files(rollout, FileTurn::Last, last);
        self.add(RolloutStep::RecordRollout, &[&last])
    }

    /// Control planes one by one, and workers in their batches.
    fn edit_files(&mut self, rollout: &Rollout, turn: FileTurn, after: Added) -> Added {
        let step = |host| {
            if turn == FileTurn::First {
                RolloutStep::UpdateFiles { host }
            } else {
                RolloutStep::RemoveFiles { host }
            }
        };
        let hosts = rollout.hosts.iter().filter(|(_, work)| work.edits_files(turn));
        let batches = rollout.sizes.batches(hosts.map(|(host, work)| (host, &work.target)));
        batches.iter().fold(after, |last, hosts| all(self.each(hosts, step, &[&last], &[])))
    }
}
