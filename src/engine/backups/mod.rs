//! Takes backups, and finds and opens them again.

mod attachments;
mod finding;
mod rendered;

use std::collections::BTreeSet;

use jiff::Timestamp;
use secrecy::SecretString;

pub use self::finding::{Listing, Stores};
use super::controller::Say;
use super::{Engine, Error, Result};
use crate::drivers::backup::{BackupStore, Draft, Fault, Location, Stored};
use crate::drivers::home::Home;
use crate::drivers::kube::{Api, Kind};
use crate::model::backup::{BackupName, BackupRequest, FORMAT, LastBackup, Manifest, Occasion, S3Spec};
use crate::model::cluster::{Cluster, ClusterStatus};
use crate::model::ids::{ClusterId, Digest, HostId, is_object_name};
use crate::model::plan::Plan;
use crate::model::spec::ClusterSpec;
use crate::model::text::size;
use crate::parse::object;
use crate::planner;

/// The backup store and the passphrase that the caller gave.
#[derive(Clone, Default)]
pub struct BackupSettings {
    pub store: Option<Location>,
    pub passphrase: Option<SecretString>,
}

impl BackupSettings {
    /// The request that only an engine with these settings can meet.
    pub fn request(&self) -> BackupRequest {
        BackupRequest {
            to: self.store.as_ref().map(ToString::to_string),
            encrypted: self.passphrase.is_some(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Order {
    pub occasion: Occasion,
    /// The member to take it from, with or without a quorum.
    pub from: Option<HostId>,
    /// Members that must not be contacted.
    pub avoid: BTreeSet<HostId>,
}

impl Order {
    pub fn new(occasion: Occasion) -> Self {
        Self { occasion, from: None, avoid: BTreeSet::new() }
    }
}

pub struct Taken {
    pub stored: Stored,
    pub is_recorded: bool,
    pub place: String,
    pub warning: Option<String>,
}

fn this_machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn home_store(home: &Home) -> BackupStore {
    BackupStore::folder(home.backups())
}

/// Takes backups, and finds them in their stores.
#[derive(Clone, Copy)]
pub struct Backups<'a> {
    api: &'a Api,
    settings: &'a BackupSettings,
    engine: &'a Engine,
}

impl Engine {
    pub fn backups(&self) -> Backups<'_> {
        Backups { api: &self.api, settings: &self.backup_settings, engine: self }
    }
}

impl Backups<'_> {
    pub(super) async fn plan_backup(self, id: &ClusterId, request: &BackupRequest) -> Result<Plan> {
        let cluster = self.engine.cluster(id).await?;
        Ok(planner::backup::plan(&cluster, request, &self.settings.request()))
    }

    pub async fn take_backup(self, cluster: &Cluster, order: Order, note: Say<'_>) -> Result<Taken> {
        let (id, writable) = (&cluster.id, self.api.access().writable()?);
        let founded = self.engine.require_founded(cluster).await?;
        let spec = cluster.status.applied.as_ref().map(|applied| &applied.spec).ok_or_else(|| {
            Error::Refused(format!("{0} has no applied spec. Run `quorate apply {0}`", id.name))
        })?;
        if spec.backups.encrypt && self.settings.passphrase.is_none() {
            return Err(Error::Refused(format!(
                "backups of {} must be encrypted, and this engine has no passphrase. Give --backup-passphrase-file, or set QUORATE_BACKUP_PASSPHRASE",
                id.name
            )));
        }
        let etcd_id = founded.identity.as_ref().map(|identity| identity.cluster_id);
        let donor = founded.prober.donor(etcd_id, order.from.as_ref(), &order.avoid).await;
        let donor = donor.map_err(|refusals| no_donor(id, order.from.as_ref(), &refusals))?;
        let (taken_at, unknown) = (Timestamp::now(), Digest::of(&[]));
        let pinned = &cluster.status.programs;
        let manifest = Manifest {
            format: FORMAT,
            name: BackupName::of(id, taken_at).map_err(Error::BadInput)?,
            cluster: id.clone(),
            cluster_uid: cluster.uid.clone(),
            incarnation: founded.founding.incarnation,
            taken_at,
            occasion: order.occasion,
            member: donor.host.name.clone(),
            etcd_cluster_id: donor.cluster_id,
            etcd_version: donor.version,
            revision: donor.revision,
            had_quorum: donor.had_quorum,
            bytes: 0,
            snapshot: unknown,
            keys: unknown,
            authority: founded.keys.fingerprint(),
            encrypted: false,
            attachments: None,
            programs: if pinned.is_empty() { &founded.founding.programs } else { pinned }.clone(),
            layout: founded.founding.layout.clone(),
            spec: cluster.status.as_run(spec),
        };
        let (keys, passphrase) = (founded.keys.clone(), self.settings.passphrase.clone());
        let mut warnings = Vec::new();
        let attachments = self.attachments(id, spec, order.occasion, &mut warnings).await?;
        let draft = Draft { manifest, keys, attachments, passphrase };
        let (member, total) = (&donor.host.name, size(donor.db_size));
        note(&format!("taking {total} from {member}"));
        let progress = |bytes| note(&format!("{} of {total} from {member}", size(bytes)));
        let failed = |to: &BackupStore, fault: &Fault| format!("the backup from {member} to {to} {fault}");

        let withheld_from = self.bucket(spec).filter(|_| !spec.backups.may_leave(draft.passphrase.is_some()));
        let store = if withheld_from.is_some() { None } else { self.preferred_store(id, spec).await };
        let preferred = match store {
            Some(Ok(store)) => {
                match store.write(writable, draft.clone(), donor.snapshot(), &progress).await {
                    Err(fault @ Fault::Source(_)) => return Err(Error::Failed(failed(&store, &fault))),
                    other => other.map(Some).map_err(|fault| failed(&store, &fault)),
                }
            }
            Some(Err(why)) => Err(why),
            None => Ok(None),
        };
        let stored = match preferred {
            Ok(Some(stored)) => stored,
            Err(why) if matches!(order.occasion, Occasion::Asked | Occasion::Scheduled) => {
                return Err(Error::Failed(why));
            }
            // A store that is down must not hold up a repair.
            other => {
                let home = home_store(&self.engine.home);
                warnings.extend(other.err().map(|why| format!("the backup is in {home} instead, as {why}")));
                let written = home.write(writable, draft, donor.snapshot(), &progress).await;
                written.map_err(|fault| Error::Failed(failed(&home, &fault)))?
            }
        };

        let (place, Manifest { name, occasion, bytes, .. }) = (stored.place(), stored.manifest.clone());
        let machine = stored.store.is_local().then(this_machine);
        let last =
            LastBackup { name, taken_at, occasion, place: place.clone(), bytes, machine, withheld_from };
        warnings.extend(last.withholding().map(|text| format!("{text}. Set QUORATE_BACKUP_PASSPHRASE")));
        let record = |status: &mut ClusterStatus| {
            status.last_backup = Some(last.clone());
            if occasion == Occasion::Scheduled {
                status.backup_failure = None;
            }
        };
        let recorded = self.engine.change_status(cluster, record).await;
        let is_recorded = recorded.is_ok();
        match recorded {
            Err(error) if error.is_fenced() => return Err(error),
            Err(error) => warnings.push(format!("the backup is saved, but is not in the status: {error}")),
            Ok(()) => {}
        }
        Ok(Taken { stored, is_recorded, place, warning: (!warnings.is_empty()).then(|| warnings.join("; ")) })
    }

    /// The store that a backup is meant for, if that is in S3.
    fn bucket(self, spec: &ClusterSpec) -> Option<String> {
        let of_spec = spec.backups.s3.as_ref().map(|s3| Location::S3 {
            bucket: s3.bucket.clone(),
            prefix: s3.prefix.trim_matches('/').to_owned(),
        });
        let store = self.settings.store.clone().or(of_spec)?;
        matches!(store, Location::S3 { .. }).then(|| store.to_string())
    }

    /// The caller's store, else the spec's. `None` means the home folder.
    async fn preferred_store(
        self,
        id: &ClusterId,
        spec: &ClusterSpec,
    ) -> Option<Result<BackupStore, String>> {
        match &self.settings.store {
            Some(location) => Some(BackupStore::at(location)),
            None => Some(self.spec_store(id, spec.backups.s3.as_ref()?).await),
        }
    }

    /// The engine's own login is never used here, or a spec could send it to a server of its choosing.
    async fn spec_store(self, id: &ClusterId, s3: &S3Spec) -> Result<BackupStore, String> {
        let source = format!("the Secret {}/{}", id.namespace, s3.credentials);
        let stored = if is_object_name(&s3.credentials) {
            let read = self.api.get(Kind::SECRET, &id.namespace, &s3.credentials).await;
            read.map_err(|error| format!("{source}, for s3://{}, cannot be read: {error}", s3.bucket))?
        } else {
            None
        };
        BackupStore::s3(s3, &source, |name| String::from_utf8(object::entry(stored.as_ref()?, name)?).ok())
    }
}

fn no_donor(ClusterId { name, .. }: &ClusterId, from: Option<&HostId>, refusals: &[String]) -> Error {
    let why = if refusals.is_empty() { "there is no such member to ask" } else { &refusals.join("; ") };
    Error::Failed(match from {
        Some(host) => {
            format!("{} cannot give a snapshot ({why}). See `quorate etcd members {name}`", host.name)
        }
        None => format!(
            "no member of {name} is healthy ({why}). If its quorum is lost for good, run `quorate etcd recover {name}`"
        ),
    })
}
