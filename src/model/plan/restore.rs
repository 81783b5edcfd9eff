//! The part of a plan that starts a new etcd from a copy of its database.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::backup::Manifest;
use crate::model::ids::HostId;

/// Covers a week at 1,500 writes a second.
const BUMP: u64 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Restore {
    pub source: Source,
    pub incarnation: u32,
    /// Whether it replaces a founded etcd, rather than founding the cluster.
    pub in_place: bool,
    /// The first revision of the incarnation that it replaces.
    pub floor: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Source {
    Backup(Box<Manifest>),
    /// The database of a member that has lost its quorum.
    Survivor(HostId),
}

impl Restore {
    pub fn backup(&self) -> Option<&Manifest> {
        match &self.source {
            Source::Backup(manifest) => Some(manifest),
            Source::Survivor(_) => None,
        }
    }

    /// How far the revision is raised, to pass any that a client can have seen: in the weeks since the
    /// backup, or in an earlier restore of it or of another.
    pub fn bump(&self, planned_at: Timestamp) -> u64 {
        let Some(backup) = self.backup() else { return BUMP };
        let weeks = (planned_at.duration_since(backup.taken_at).as_hours() / (7 * 24)).clamp(0, 5_200);
        let restores = self.incarnation.saturating_sub(backup.incarnation).clamp(1, 100_000);
        let behind = self.floor.saturating_sub(backup.revision.unsigned_abs());
        behind.saturating_add(BUMP * u64::from(restores) * (1 + weeks.unsigned_abs()))
    }

    pub fn first_revision(&self, planned_at: Timestamp) -> u64 {
        let from = self.backup().map_or(self.floor, |backup| backup.revision.unsigned_abs());
        from.saturating_add(self.bump(planned_at))
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;
    use crate::model::backup::tests::manifest;

    #[test]
    fn undoing_the_restore_of_an_old_backup_does_not_lower_the_revision() {
        let now = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * 30);
        let of = |taken_at, revision, incarnation, floor| {
            let backup = Manifest { taken_at, revision, incarnation: 1, ..manifest("a") };
            Restore { source: Source::Backup(backup.into()), incarnation, in_place: true, floor }
        };
        let first = of(Timestamp::UNIX_EPOCH, 100, 2, 0).first_revision(now);
        assert_eq!(first, 5 * BUMP + 100);
        assert!(of(now, 900, 3, first).first_revision(now) >= first + BUMP);
    }
}
