//! A backup of a cluster's etcd and keys: its name, its manifest, and when one is due or has expired.

use std::fmt;
use std::net::IpAddr;
use std::ops::Not;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, ClusterPhase};
use super::ids::{
    ClusterId, Digest, EtcdClusterId, Uid, displayed_as_stored, is_object_name, stored_as_text,
};
use super::program::{PinnedBinaries, Version};
use super::spec::ClusterSpec;
use super::spec::setup::Layout;

pub const FORMAT: u32 = 1;
/// The `every` that turns the schedule off.
pub const NEVER: &str = "never";
const DAILY: SignedDuration = SignedDuration::from_hours(24);

/// The name of a backup. It is never a path, so it is safe to take from an API.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackupName(String);

impl BackupName {
    pub fn of(cluster: &ClusterId, at: Timestamp) -> Result<Self, String> {
        format!("{}-{}", cluster.name, at.strftime("%Y%m%dt%H%M%Sz")).parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// This name, and then those to try if it is taken.
    pub fn and_suffixed(&self) -> impl Iterator<Item = Self> {
        let suffixed = (2..100).filter_map(move |number| format!("{self}-{number}").parse().ok());
        [self.clone()].into_iter().chain(suffixed)
    }
}

impl fmt::Display for BackupName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for BackupName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if is_object_name(text) {
            Ok(Self(text.to_owned()))
        } else if text.contains('/') {
            Err(format!("{text:?} is a path. Give only the backup's name, and its store with --backups"))
        } else {
            Err(format!("{text:?} is not the name of a backup. `quorate etcd backups` lists them"))
        }
    }
}

stored_as_text!(BackupName);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    Asked,
    Scheduled,
    BeforeChange,
    Recovery,
}

displayed_as_stored!(Occasion);

/// It goes into plans, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub name: BackupName,
    pub cluster: ClusterId,
    pub cluster_uid: Uid,
    pub incarnation: u32,
    pub taken_at: Timestamp,
    pub occasion: Occasion,
    pub member: String,
    pub etcd_cluster_id: EtcdClusterId,
    pub etcd_version: Version,
    /// The member's revision just before. The snapshot holds at least this one.
    pub revision: i64,
    pub had_quorum: bool,
    /// The size of the snapshot with its trailing checksum, unencrypted.
    pub bytes: u64,
    /// That trailing checksum, which covers all before it.
    pub snapshot: Digest,
    /// Of `keys.json`, unencrypted.
    pub keys: Digest,
    /// Of the cluster's CA certificate.
    pub authority: Digest,
    pub encrypted: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachments: Option<Attached>,
    pub programs: PinnedBinaries,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// The applied one.
    pub spec: ClusterSpec,
}

/// `attachments.json`, unencrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attached {
    pub bytes: u64,
    pub sha256: Digest,
}

/// The `backups` of a spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupSpec {
    /// How often `quorate run` takes a backup, such as `30m`, or `never`. Default: `24h`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
    /// How many scheduled backups are kept, and separately how many taken before changes. Default: 14.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000))]
    pub keep: Option<usize>,
    /// Makes an engine without a passphrase refuse to take a backup. Default: `false`.
    #[serde(skip_serializing_if = "Not::not")]
    pub encrypt: bool,
    /// Lets backups go to S3 with the keys unencrypted. Default: `false`.
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_unencrypted: bool,
    /// An S3 store. It needs `encrypt` or `allowUnencrypted`. Default: the engine's home.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub s3: Option<S3Spec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("required" = ["bucket", "credentials"]))]
pub struct S3Spec {
    /// The bucket's name.
    pub bucket: String,
    /// A path within the bucket.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub prefix: String,
    /// The URL of an S3-compatible service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The bucket's region.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// The name of a Secret in the cluster's namespace.
    pub credentials: String,
}

impl BackupSpec {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// `None` if the spec turns the schedule off.
    pub fn every(&self) -> Option<SignedDuration> {
        match self.every.as_deref() {
            Some(NEVER) => None,
            given => Some(given.and_then(|text| text.parse().ok()).unwrap_or(DAILY)),
        }
    }

    /// Whether a backup may go to S3, be that the spec's store or the caller's.
    pub fn may_leave(&self, is_encrypted: bool) -> bool {
        is_encrypted || self.allow_unencrypted
    }

    pub fn keep(&self) -> usize {
        self.keep.unwrap_or(14)
    }
}

pub fn is_bucket(text: &str) -> bool {
    (3..=63).contains(&text.len()) && is_object_name(text)
}

pub fn is_prefix(text: &str) -> bool {
    let is_part = |part: &str| {
        !["", ".", ".."].contains(&part)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    text.trim_matches('/').is_empty() || text.trim_matches('/').split('/').all(is_part)
}

/// Whether a URL's host is where clouds serve their machines' credentials.
pub fn is_metadata_host(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_link_local() || address.octets() == [100, 100, 100, 200],
        Ok(IpAddr::V6(address)) => {
            address.is_unicast_link_local() || address.segments()[..2] == [0xfd00, 0xec2]
        }
        Err(_) => ["metadata", "metadata.google.internal"].contains(&host.trim_end_matches('.')),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastBackup {
    pub name: BackupName,
    pub taken_at: Timestamp,
    pub occasion: Occasion,
    /// For people to read. It is never opened.
    pub place: String,
    pub bytes: u64,
    /// The machine that has it, if it is in a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
    /// The S3 store that it did not go to, because it is not encrypted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld_from: Option<String>,
}

impl LastBackup {
    pub fn withholding(&self) -> Option<String> {
        let store = self.withheld_from.as_ref()?;
        Some(format!(
            "the last backup is on the engine's disk and not in {store}, because the engine has no passphrase to encrypt it"
        ))
    }
}

/// Why the last scheduled backup failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupFailure {
    pub at: Timestamp,
    pub error: String,
}

/// What the person who asked for a backup counts on. An engine that is set up otherwise leaves the plan alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupRequest {
    /// Only ever compared with the engine's own `--backups`, and never opened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    pub encrypted: bool,
}

impl BackupRequest {
    pub fn bucket(&self) -> Option<&str> {
        self.to.as_deref().filter(|to| to.starts_with("s3://"))
    }
}

impl Cluster {
    /// By the applied spec, so that an edit does nothing until it is approved.
    pub fn backup_interval(&self) -> Option<SignedDuration> {
        self.status.applied.as_ref()?.spec.backups.every()
    }

    /// It stops mattering once the schedule is gone.
    pub fn backup_failure(&self) -> Option<&BackupFailure> {
        self.backup_interval().and(self.status.backup_failure.as_ref())
    }

    pub fn is_backup_due(&self, now: Timestamp, can_encrypt: bool) -> bool {
        let Some(every) = self.backup_interval() else { return false };
        if self.status.phase != ClusterPhase::Built || self.is_shut_down() {
            return false;
        }
        // A time far ahead, from a wrong clock, must not put backups off until then.
        let is_old = |last: &LastBackup| now.duration_since(last.taken_at).abs() >= every;
        let may_leave = self.standing_spec().is_some_and(|spec| spec.backups.may_leave(can_encrypt));
        let can_be_sent_now = |last: &LastBackup| last.withheld_from.is_some() && may_leave;
        self.status.backup_failure.is_some()
            || self.status.last_backup.as_ref().is_none_or(|last| is_old(last) || can_be_sent_now(last))
    }
}

/// The backups of one cluster that are past `keep`. Each kind that the engine takes unasked has its own count.
pub fn expired<'a>(all: &[&'a Manifest], cluster: &Uid, keep: usize) -> Vec<&'a BackupName> {
    let past_keep = |occasion| {
        let is_of_kind = |found: &&Manifest| found.cluster_uid == *cluster && found.occasion == occasion;
        let mut kind: Vec<&Manifest> = all.iter().copied().filter(is_of_kind).collect();
        kind.sort_by_key(|found| (found.taken_at, &found.name));
        kind.into_iter().rev().skip(keep.max(1)).map(|found| &found.name)
    };
    [Occasion::Scheduled, Occasion::BeforeChange].into_iter().flat_map(past_keep).collect()
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn manifest(name: &str) -> Manifest {
        Manifest {
            format: FORMAT,
            name: name.parse().unwrap(),
            cluster: ClusterId::new("fleet", "edge"),
            cluster_uid: Uid("ours".into()),
            incarnation: 1,
            taken_at: Timestamp::UNIX_EPOCH,
            occasion: Occasion::Asked,
            member: "a".into(),
            etcd_cluster_id: EtcdClusterId(7),
            etcd_version: Version::new(3, 5, 0),
            revision: 1,
            had_quorum: true,
            bytes: 0,
            snapshot: Digest::of(b""),
            keys: Digest::of(b""),
            authority: Digest::of(b""),
            encrypted: false,
            attachments: None,
            programs: PinnedBinaries::new(),
            layout: None,
            spec: ClusterSpec::default(),
        }
    }

    #[test]
    fn a_name_is_never_a_path() {
        let at = "2026-12-25T17:41:00.9Z".parse().unwrap();
        let name = BackupName::of(&ClusterId::new("fleet", "edge"), at).unwrap();
        assert_eq!(name.and_suffixed().nth(1).unwrap().as_str(), "edge-20261225t174100z-2");
        assert!("../x".parse::<BackupName>().unwrap_err().contains("--backups"));
        assert!("..".parse::<BackupName>().is_err());
    }

    #[test]
    fn retention_counts_each_kind_apart_and_spares_other_kinds_and_clusters() {
        use Occasion::*;
        let mut all = Vec::new();
        let kinds = [Scheduled, BeforeChange, Asked, Recovery].map(|occasion| ("ours", occasion));
        for (uid, occasion) in kinds.into_iter().chain([("old", Scheduled)]) {
            // By name, the oldest would come last.
            all.extend([("z", 0), ("a", 2), ("b", 1)].map(|(name, second)| Manifest {
                cluster_uid: Uid(uid.into()),
                occasion,
                taken_at: Timestamp::from_second(second).unwrap(),
                ..manifest(&format!("{uid}-{occasion}-{name}"))
            }));
        }
        let all: Vec<&Manifest> = all.iter().collect();
        let past =
            |keep| Vec::from_iter(expired(&all, &Uid("ours".into()), keep).iter().map(|name| name.as_str()));
        assert_eq!(past(2), ["ours-scheduled-z", "ours-before-change-z"]);
        assert_eq!((past(3).len(), past(0).len()), (0, 4));
    }
}
