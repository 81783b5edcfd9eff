//! Looks for backups in every store that applies. None of it needs a stored cluster.

use futures::future::join_all;

use super::{BackupSettings, Backups, home_store, this_machine};
use crate::drivers::backup::{BackupStore, Entry, Fault, OpenBackup, Stored};
use crate::drivers::home::Home;
use crate::engine::controller::Say;
use crate::engine::{Error, Result};
use crate::model::backup::{BackupName, Manifest};
use crate::model::cluster::Cluster;
use crate::model::ids::ClusterId;
use crate::model::spec::ClusterSpec;
use crate::model::text::{list, size};

/// In order of precedence. Each is a store, or why it cannot be used.
pub struct Stores(Vec<Result<BackupStore, String>>);

#[derive(Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    /// The stores that could not be read, and so may hold more.
    pub troubles: Vec<String>,
}

pub(super) fn refused(place: &str, fault: &Fault) -> Error {
    Error::Refused(format!("the backup {place} {fault}"))
}

fn readable(entry: Entry) -> Result<Stored> {
    entry.stored.map_err(|fault| refused(&entry.place, &fault))
}

impl Stores {
    /// The caller's store, then those that specs name, then the home.
    pub fn new(settings: &BackupSettings, of_specs: Vec<Result<BackupStore, String>>, home: &Home) -> Self {
        let mut all: Vec<Result<BackupStore, String>> = Vec::new();
        let shown = |store: &Result<BackupStore, String>| store.clone().map(|store| store.to_string());
        let given = settings.store.iter().map(BackupStore::at);
        for store in given.chain(of_specs).chain([Ok(home_store(home))]) {
            if !all.iter().any(|earlier| shown(earlier) == shown(&store)) {
                all.push(store);
            }
        }
        Self(all)
    }

    pub fn describe(&self) -> String {
        list(self.0.iter().flatten())
    }

    pub async fn list(&self, namespace: Option<&str>, name: Option<&BackupName>) -> Listing {
        let lists: Vec<_> = self.0.iter().map(|store| entries(store, namespace, name)).collect();
        let mut listing = Listing::default();
        for listed in join_all(lists).await {
            match listed {
                Ok(entries) => listing.entries.extend(entries),
                Err(why) => listing.troubles.push(why),
            }
        }
        listing
    }

    /// The first of this name in `namespace`, or else the only one in any other.
    pub async fn named(&self, namespace: Option<&str>, name: &BackupName) -> Result<Stored> {
        // One at a time, so that a later store that is down costs nothing.
        for store in self.0.iter().filter(|_| namespace.is_some()) {
            if let Some(entry) = entries(store, namespace, Some(name)).await.unwrap_or_default().pop() {
                return readable(entry);
            }
        }
        let Listing { entries, troubles } = self.list(None, Some(name)).await;
        if entries.windows(2).any(|pair| pair[0].namespace != pair[1].namespace) {
            return Err(Error::Refused(format!(
                "several backups are named {name}: {}. Use the namespace of the one you mean",
                list(entries.iter().map(|entry| &entry.place))
            )));
        }
        match (entries.into_iter().next(), troubles.first()) {
            (Some(entry), _) => readable(entry),
            (None, Some(why)) => Err(Error::Refused(format!("the backup {name} was not found, and {why}"))),
            (None, None) => Err(self.none(&format!("backup {name}"))),
        }
    }

    /// An older backup must never pass for the latest because a newer one could not be read.
    async fn latest(&self, cluster: &ClusterId) -> Result<Stored> {
        let Listing { entries, troubles } = self.list(Some(&cluster.namespace), None).await;
        if let Some(why) = troubles.first() {
            return Err(Error::Refused(format!("the latest backup is unknown, so name one: {why}")));
        }
        let valid = entries.iter().filter_map(|entry| entry.stored.as_ref().ok());
        let ours = valid.filter(|stored| stored.manifest.cluster == *cluster);
        let latest = ours.rev().max_by_key(|stored| stored.manifest.taken_at).cloned();
        let since = latest.as_ref().and_then(|stored| BackupName::of(cluster, stored.manifest.taken_at).ok());
        let may_be_later = |entry: &Entry| {
            let time = entry.name.as_str().strip_prefix(&format!("{}-", cluster.name));
            time.is_some_and(|time| time.get(8..9) == Some("t")) && Some(&entry.name) > since.as_ref()
        };
        match entries.into_iter().find(|entry| entry.stored.is_err() && may_be_later(entry)) {
            Some(damaged) => readable(damaged),
            None => latest.ok_or_else(|| self.none(&format!("backup of {cluster}"))),
        }
    }

    fn none(&self, what: &str) -> Error {
        Error::Refused(format!(
            "there is no {what} in {}. Name its store with --backups; `quorate etcd backups` lists what is there",
            self.describe()
        ))
    }
}

async fn entries(
    store: &Result<BackupStore, String>,
    namespace: Option<&str>,
    name: Option<&BackupName>,
) -> Result<Vec<Entry>, String> {
    let store = store.as_ref().map_err(Clone::clone)?;
    store.list(namespace, name).await.map_err(|fault| format!("listing the backups in {store} {fault}"))
}

impl Backups<'_> {
    pub async fn backup_stores(self, specs: &[(&ClusterId, &ClusterSpec)]) -> Stores {
        let mut of_specs = Vec::new();
        for (id, spec) in specs {
            if let Some(s3) = &spec.backups.s3 {
                of_specs.push(self.spec_store(id, s3).await);
            }
        }
        Stores::new(self.settings, of_specs, &self.engine.home)
    }

    pub async fn stores_of(self, cluster: &Cluster) -> Stores {
        self.backup_stores(&Vec::from_iter(cluster.standing_spec().map(|spec| (&cluster.id, spec)))).await
    }

    /// The named backup, or the latest of this cluster's name. All but the snapshot's content is checked.
    pub async fn find_backup(
        self,
        cluster: &ClusterId,
        spec: &ClusterSpec,
        name: Option<&BackupName>,
    ) -> Result<Manifest> {
        let stores = self.backup_stores(&[(cluster, spec)]).await;
        let stored = match name {
            Some(name) => stores.named(Some(&cluster.namespace), name).await?,
            None => stores.latest(cluster).await?,
        };
        // Whoever can write to a store can forge one that is not encrypted.
        if name.is_none() && spec.backups.encrypt && !stored.manifest.encrypted {
            return Err(Error::Refused(format!(
                "the latest backup, {}, is not encrypted, though the spec asks for that. If you trust it, name it: {}",
                stored.place(),
                stored.manifest.name
            )));
        }
        let checked = stored.check(self.settings.passphrase.as_ref()).await;
        checked.map_err(|fault| refused(&stored.place(), &fault))?;
        Ok(stored.manifest)
    }

    /// Whether the backup that the status names has gone from its store. One on another machine, or in a store that
    /// this engine was not given, is assumed to exist.
    pub(in crate::engine) async fn is_last_backup_gone(self, cluster: &Cluster) -> Result<bool, String> {
        let (id, Some(last)) = (&cluster.id, &cluster.status.last_backup) else { return Ok(false) };
        let stores = self.stores_of(cluster).await;
        let is_its_store = |store: &BackupStore| {
            last.place == format!("{store}/{}/{}", id.namespace, last.name)
                && (!store.is_local() || last.machine == Some(this_machine()))
        };
        match stores.0.iter().find(|store| store.as_ref().is_ok_and(is_its_store)) {
            Some(store) => Ok(entries(store, Some(&id.namespace), Some(&last.name)).await?.is_empty()),
            None => Ok(false),
        }
    }

    /// Verifies every byte of exactly the backup that `manifest` describes.
    pub async fn open_backup(
        self,
        cluster: &ClusterId,
        spec: &ClusterSpec,
        manifest: &Manifest,
        note: Say<'_>,
    ) -> Result<OpenBackup> {
        let stores = self.backup_stores(&[(cluster, spec)]).await;
        let stored = stores.named(Some(&cluster.namespace), &manifest.name).await?;
        let (place, total) = (stored.place(), size(manifest.bytes));
        if stored.manifest != *manifest {
            return Err(Error::Refused(format!(
                "the backup {place} is not the one that was planned with. Check --backups, or plan again"
            )));
        }
        note(&format!("verifying {total} in {place}"));
        let progress = |bytes| note(&format!("verified {} of {total}", size(bytes)));
        let (passphrase, scratch) = (self.settings.passphrase.as_ref(), self.engine.home.snapshots());
        stored.open(passphrase, scratch, &progress).await.map_err(|fault| refused(&place, &fault))
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::drivers::backup::tests::{draft, snapshot, write};

    #[tokio::test]
    async fn the_latest_is_known_or_refused_and_a_name_is_found_anywhere() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = ["first", "second"].map(|name| BackupStore::folder(dir.path().join(name)));
        for (store, cluster, second) in [
            (&first, "fleet/edge", 1),
            (&second, "fleet/edge", 2),
            (&first, "fleet/edge-b", 3),
            (&second, "far/edge", 4),
        ] {
            let mut draft = draft(None);
            let manifest = &mut draft.manifest;
            manifest.cluster = cluster.parse().unwrap();
            manifest.taken_at = Timestamp::from_second(second).unwrap();
            manifest.name = BackupName::of(&manifest.cluster, manifest.taken_at).unwrap();
            write(store, draft, &snapshot(512)).await.unwrap();
        }
        let (mut stores, edge) = (Stores(vec![Ok(first), Ok(second)]), ClusterId::new("fleet", "edge"));
        let name = |second| format!("edge-19700101t00000{second}z").parse::<BackupName>().unwrap();
        let refusal = |found: Result<Stored>| match found {
            Err(Error::Refused(why)) => why,
            _ => panic!("it was not refused"),
        };
        assert_eq!(stores.latest(&edge).await.unwrap().manifest.name, name(2));
        assert_eq!(stores.named(Some("fleet"), &name(4)).await.unwrap().manifest.cluster.namespace, "far");
        assert!(refusal(stores.named(Some("fleet"), &name(9)).await).contains("--backups"));

        std::fs::write(dir.path().join(format!("second/fleet/{}/backup.json", name(2))), "{").unwrap();
        assert!(refusal(stores.latest(&edge).await).contains("is damaged"));
        stores.0.insert(0, Err("it is down".into()));
        assert!(refusal(stores.latest(&edge).await).contains("it is down"));
        assert_eq!(stores.named(Some("fleet"), &name(1)).await.unwrap().manifest.name, name(1));
    }
}
