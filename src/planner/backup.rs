//! The plan for a backup that a person asks for.

use super::steps;
use crate::model::backup::BackupRequest;
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::plan::{Content, Inputs, Intent, Obstacle, Plan};

/// `offered` is how this engine is set up. The plan takes one approval whatever the spec says, since
/// whoever can run it can read the keys anyway.
pub fn plan(cluster: &Cluster, request: &BackupRequest, offered: &BackupRequest) -> Plan {
    let name = &cluster.id.name;
    let must_encrypt = request.encrypted
        || cluster.status.applied.as_ref().is_some_and(|applied| applied.spec.backups.encrypt);
    let mut blockers = Vec::new();
    if cluster.status.phase < ClusterPhase::Founding {
        let remedy = format!("Run `quorate bootstrap {name}`");
        blockers
            .push(Obstacle::NotBuildable.blocks(format!("{name} is not built, so it has no data"), remedy));
    }
    if let Some(to) = request.to.as_ref().filter(|_| request.to != offered.to) {
        blockers.push(Obstacle::BackupSettings.blocks(
            format!("the backup is to go to {to}, which is not this engine's store"),
            "Run the plan with --backups set to that",
        ));
    }
    if must_encrypt && !offered.encrypted {
        blockers.push(Obstacle::BackupSettings.blocks(
            "the backup must be encrypted, and this engine has no passphrase".to_owned(),
            "Give --backup-passphrase-file, or set QUORATE_BACKUP_PASSPHRASE",
        ));
    }
    let exposed =
        "without a passphrase the backup is not encrypted, and whoever reads it has every Secret and key";
    let warnings = Vec::from_iter((!must_encrypt).then(|| exposed.to_owned()));
    let queued = Inputs::queued(Intent::Backup, cluster.id.clone(), Some(cluster.uid.clone()));
    let inputs = Inputs { backup: Some(request.clone()), ..queued };
    Plan { blockers, ..Plan::stored(Content { steps: steps::derive(&inputs), inputs }, warnings) }
}
