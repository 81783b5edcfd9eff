//! The steps that start etcd anew from a backup, or from a survivor's database.

use super::build::{ReadySteps, Site};
use super::{Added, ByHost, Tree, all};
use crate::model::plan::Inputs;
use crate::model::plan::restore::{Restore, Source};
use crate::model::plan::step::{Action, StepId};

impl Tree {
    /// What must hold before a restore changes anything at all.
    pub(super) fn restore_checks(&mut self, inputs: &Inputs) -> Added {
        match inputs.restore().map(|restore| &restore.source) {
            Some(Source::Backup(_)) => self.add(Action::VerifyBackup, &[]),
            Some(Source::Survivor(_)) => self.add(Action::ConfirmLoss, &[]),
            None => Vec::new(),
        }
    }

    /// Gives the steps after which every host that leaves has been taken down.
    pub(super) fn restore(&mut self, site: Site, restore: &Restore, scheduled: &[StepId]) -> Added {
        let (voters, mut readied) = (site.voters(), ReadySteps::default());
        let found = self.add(Action::FindPrograms, &[]);
        self.ready(site, &site.staged(|_| true), scheduled, &found, &mut readied);
        let mut ready = [scheduled, &readied.equipped(&voters)].concat();
        if !restore.in_place {
            ready = self.decide(site, &readied);
        }

        // etcd's own tool has made every data directory from a backup before anything stops. A survivor's
        // database is whole only once its member has.
        let (stage, from_backup) = (|host| Action::StageData { host }, restore.backup().is_some());
        if from_backup {
            ready = all(self.each(&voters, stage, &[&ready], &[]));
        } else {
            ready = self.add(Action::BackUpFirst, &[&ready]);
        }
        // Nor is another survivor's data moved before the chosen database is known to be of use.
        let mut gone = from_backup.then(|| self.stop_leavers(site.inputs, &ready, ByHost::new()));
        if site.build.founded {
            let quiet = all(self.each(&voters, |host| Action::StopServing { host }, &[&ready], &[]));
            ready = all(self.each(&voters, |host| Action::StopEtcd { host }, &[&quiet], &[]));
        }
        if !from_backup {
            ready = all(self.each(&voters, stage, &[&ready], &[]));
            gone = Some(self.stop_leavers(site.inputs, &ready, ByHost::new()));
        }
        let gone = gone.unwrap_or_default();
        let decided =
            self.chain([ready, all(gone.clone())].concat(), [(restore.in_place, Action::RaiseIncarnation)]);
        let certified = self.each(&voters, |host| Action::WriteCertificates { host }, &[&decided], &[]);
        let swapped = self.each(&voters, |host| Action::SwapData { host }, &[&decided], &[]);
        let (api, controllers) = self.control_plane(&voters, &[&certified, &swapped]);

        // Kubelets hold what they watched before, and one that joined after the backup must register again.
        let has_nodes = site.build.layout.is_some();
        let pruned = self.chain(all(api.clone()), [(has_nodes, Action::PruneNodes)]);
        let is_node = |host| has_nodes && restore.in_place && !site.inputs.teardown.contains_key(host);
        let nodes =
            site.inputs.placements.iter().filter(|place| place.held && !place.standby && !place.reassigned);
        let nodes: Vec<_> = nodes.map(|place| &place.host).filter(|host| is_node(*host)).collect();
        let restarted = self.each(&nodes, |host| Action::RestartNode { host }, &[&pruned], &[]);
        readied.prepared.extend(restarted.into_iter().filter(|(host, _)| voters.contains(host)));
        let (joined, _) = self.nodes(site, &api, &pruned, readied);
        let granted = self.add(Action::GrantAdmin, &[&all(api)]);
        self.add(Action::RecordBuilt, &[&granted, &controllers, &joined]);
        [all(self.forget_leavers(site.inputs, &pruned, gone)), pruned].concat()
    }
}
