//! The steps that start a new etcd from a backup, or from a survivor's database.

use super::build::{ReadySteps, Site};
use super::{Added, ByHost, FORGET, STOP, Tree, all};
use crate::model::plan::ClusterWork;
use crate::model::plan::restore::{Restore, Source};
use crate::model::plan::step::{BackupStep, BuildStep, HostStep, RestoreStep, StepId};

impl Tree {
    /// What must hold before a restore changes anything at all.
    pub(super) fn restore_checks(&mut self, cluster: &ClusterWork) -> Added {
        match cluster.restore().map(|restore| &restore.source) {
            Some(Source::Backup(_)) => self.add(RestoreStep::VerifyBackup, &[]),
            Some(Source::Survivor(_)) => self.add(RestoreStep::ConfirmLoss, &[]),
            None => Vec::new(),
        }
    }

    /// Gives the steps after which every host that leaves has been taken down.
    pub(super) fn restore(&mut self, site: Site, restore: &Restore, scheduled: &[StepId]) -> Added {
        let (voters, mut readied) = (site.voters(), ReadySteps::default());
        let found = self.add(HostStep::FindBinaries, &[]);
        self.ready(site, &site.staged(|_| true), scheduled, &found, &mut readied);
        let mut ready = [scheduled, &readied.equipped(&voters)].concat();
        if !restore.in_place {
            ready = self.decide(site, &readied);
        }

        // etcd's own tool has made every data directory from a backup before anything stops. A survivor's
        // database is whole only once its member has.
        let (stage, from_backup) = (|host| RestoreStep::StageData { host }, restore.backup().is_some());
        let mut gone = ByHost::new();
        if from_backup {
            ready = all(self.each(&voters, stage, &[&ready], &[]));
            gone = self.stages(site.cluster, &STOP, &ready, gone);
        } else {
            ready = self.add(BackupStep::BackUpFirst, &[&ready]);
        }
        if site.build.founded {
            let quiet = all(self.each(&voters, |host| RestoreStep::StopServing { host }, &[&ready], &[]));
            ready = all(self.each(&voters, |host| RestoreStep::StopEtcd { host }, &[&quiet], &[]));
        }
        // No other survivor's data is moved before the chosen database is known to be usable.
        if !from_backup {
            ready = all(self.each(&voters, stage, &[&ready], &[]));
            gone = self.stages(site.cluster, &STOP, &ready, gone);
        }
        ready.extend(all(gone.clone()));
        let decided = self.chain(ready, [(restore.in_place, RestoreStep::RaiseIncarnation)]);
        let certified = self.each(&voters, |host| BuildStep::WriteCertificates { host }, &[&decided], &[]);
        let swapped = self.each(&voters, |host| RestoreStep::SwapData { host }, &[&decided], &[]);
        let (api, controllers) = self.control_plane(&voters, &[&certified, &swapped]);

        // Kubelets hold what they watched before, and one that joined after the backup must register again.
        let has_nodes = site.build.layout.is_some();
        let pruned = self.chain(all(api.clone()), [(has_nodes, RestoreStep::PruneNodes)]);
        let is_node = |host| has_nodes && restore.in_place && !site.cluster.teardown().contains_key(host);
        let nodes =
            site.cluster.placements.iter().filter(|place| place.held && !place.standby && !place.reassigned);
        let nodes: Vec<_> = nodes.map(|place| &place.host).filter(|host| is_node(*host)).collect();
        let restarted = self.each(&nodes, |host| RestoreStep::RestartNode { host }, &[&pruned], &[]);
        readied.prepared.extend(restarted.into_iter().filter(|(host, _)| voters.contains(host)));
        let (joined, _) = self.nodes(site, &api, &pruned, readied);
        let granted = self.add(BuildStep::GrantAdmin, &[&all(api)]);
        self.add(BuildStep::RecordBuilt, &[&granted, &controllers, &joined]);
        [all(self.stages(site.cluster, &FORGET, &pruned, gone)), pruned].concat()
    }
}
