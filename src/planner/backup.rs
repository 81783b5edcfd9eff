//! The plan for a backup that a person asks for, and what other plans and the doctor have to say of backups.

use jiff::{SignedDuration, Timestamp};

use super::Observed;
use crate::model::backup::{BackupRequest, S3Spec};
use crate::model::cluster::{Cluster, ClusterPhase};
use crate::model::finding::{Check, Finding, Severity};
use crate::model::plan::{Blocker, BlockerKind, ClusterRef, Plan, Work};
use crate::model::text::age;
use crate::planner::{Goal, simple_plan};

/// How old the last backup of a cluster with no schedule may be.
const OLD_BACKUP: SignedDuration = SignedDuration::from_hours(7 * 24);

/// `offered` is how this engine is set up. The plan takes one approval whatever the spec says, since
/// whoever can run it can read the keys anyway.
pub fn plan(cluster: &Cluster, request: &BackupRequest, offered: &BackupRequest) -> Plan {
    let name = &cluster.id.name;
    let applied = cluster.status.applied.as_ref();
    let spec = applied.map(|applied| applied.spec.backups.clone()).unwrap_or_default();
    let must_encrypt = request.encrypted || spec.encrypt;
    let may_leave = spec.may_leave(offered.encrypted);
    let mut blockers = Vec::new();
    if cluster.status.phase < ClusterPhase::Founding {
        let detail = format!("{name} is not built, so it has no data");
        blockers.push(BlockerKind::NotBuildable.blocks(detail, format!("Run `quorate bootstrap {name}`")));
    }
    if let Some(to) = &request.to
        && request.to != offered.to
    {
        let detail = format!("the plan sends the backup to {to}, which is not this engine's store");
        blockers.push(
            BlockerKind::BackupSettings.blocks(detail, "Run the plan with --backups set to that store"),
        );
    }
    if must_encrypt && !offered.encrypted {
        let detail = "the backup must be encrypted, and this engine has no passphrase";
        let remedy = "Give --backup-passphrase-file, or set QUORATE_BACKUP_PASSPHRASE";
        blockers.push(BlockerKind::BackupSettings.blocks(detail, remedy));
    } else if !may_leave && let Some(bucket) = request.bucket() {
        blockers.push(BlockerKind::BackupSettings.blocks(
    format!("the cluster's keys would go to {bucket} unencrypted, as this engine has no passphrase"),
    "Set QUORATE_BACKUP_PASSPHRASE, or give a folder with --to, or apply a spec with backups.allowUnencrypted",
    ));
    }
    let mut warnings = Vec::new();
    if !must_encrypt {
        warnings.push(
            "without a passphrase the backup is not encrypted, and whoever reads it has every Secret and key"
                .to_owned(),
        );
        if let Some(S3Spec { bucket, .. }) = &spec.s3
            && offered.to.is_none()
            && !may_leave
        {
            warnings.push(format!("this engine keeps the unencrypted backup on its own disk, and does not send it to s3://{bucket}"));
        }
    }
    let work = Work::Backup { cluster: ClusterRef::of(cluster), request: request.clone() };
    simple_plan(work, 1, blockers, warnings)
}

/// Refuses a spec that sends backups to S3 and says nothing about encryption. Settings that are applied already, or
/// that come with the backup being restored, block no plan: the engine keeps such backups on its own disk.
pub fn unprotected(goal: Goal, observed: &Observed) -> Option<Blocker> {
    let wanted = &goal.subject.spec.backups;
    let s3 = wanted.s3.as_ref()?;
    let restored = observed.backup.as_ref().map(|backup| &backup.spec);
    let is_old = observed.applied_spec().into_iter().chain(restored).any(|spec| spec.backups == *wanted);
    if is_old || goal.deletes || wanted.may_leave(wanted.encrypt) {
        return None;
    }
    Some(BlockerKind::BackupSettings.blocks(
        format!("backups contain the cluster's keys, and the spec does not ask for the backups in s3://{} to be encrypted", s3.bucket),
        "Set backups.encrypt to true, and QUORATE_BACKUP_PASSPHRASE wherever Quorate runs. To send the keys in the clear, set backups.allowUnencrypted to true instead",
    ))
}

/// `is_gone` says that the last backup is no longer where the status has it.
pub fn findings(cluster: &Cluster, is_gone: bool, now: Timestamp) -> Vec<Finding> {
    let (name, mut findings) = (&cluster.id.name, Vec::new());
    let mut problem = |detail, remedy| {
        findings.push(Finding { check: Check::Backups, severity: Severity::Problem, detail, remedy })
    };
    let mut take = format!("Run `quorate etcd backup {name}`");
    if cluster.standing_spec().is_some_and(|spec| spec.backups.encrypt) {
        take += ", with the passphrase in QUORATE_BACKUP_PASSPHRASE";
    }
    take += match cluster.backup_interval() {
        Some(_) => ". Scheduled backups are taken only while an engine serves this namespace",
        None => ". The spec turns the schedule off",
    };
    let oldest = cluster.backup_interval().map_or(OLD_BACKUP, |every| every.saturating_mul(2));
    match &cluster.status.last_backup {
        None => problem("there is no backup".to_owned(), take),
        Some(last) if is_gone => problem(format!("the last backup is no longer in {}", last.place), take),
        Some(last) if now.duration_since(last.taken_at) > oldest => {
            problem(format!("the last backup is {} old", age(now.duration_since(last.taken_at))), take)
        }
        Some(_) => {}
    }
    if let Some(withholding) = cluster.status.last_backup.as_ref().and_then(|last| last.withholding()) {
        let remedy = format!(
            "Set QUORATE_BACKUP_PASSPHRASE, here and for any serving engine, and run `quorate etcd backup {name}`"
        );
        problem(withholding, remedy);
    }
    if let Some(failure) = cluster.backup_failure() {
        let remedy = "Fix that. The engine then tries again within a minute";
        problem(format!("the scheduled backup failed: {}", failure.error), remedy.to_owned());
    }
    findings
}
