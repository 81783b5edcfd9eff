//! The Secrets that record a cluster's history. None has an owner, so that no deletion cascades to it. Three are
//! written once and are immutable. The fourth has the founding and the ids as amended, and overrides theirs.

use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Api, ApiError, Kind, Result};
use crate::drivers::pki::Keys;
use crate::manifests::stored::Entries;
use crate::model::etcd::founding::{ClusterSecrets, EtcdIdentity, Founding, MemberRecord};
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{ClusterId, Digest, Uid};
use crate::parse::object::{Unreadable, metadata, typed};
use crate::spec::resources::DESTROYED_LABEL;

const KEYS: &str = "keys";
const FOUNDING: &str = "founding";
const IDENTITY: &str = "identity";
const MEMBERS: &str = "members";
const OWNER_ENTRY: &str = "cluster-uid";

fn unreadable(cluster: &ClusterId, part: &str, cause: impl ToString) -> ApiError {
    Unreadable { what: format!("Secret {}.{part}", cluster.name), cause: cause.to_string() }.into()
}

impl Api {
    pub async fn cluster_secrets(&self, cluster: &ClusterId) -> Result<ClusterSecrets> {
        // Newest first: each is written after the next, so a run in progress never looks like a lost Secret.
        let (founding, identity) = self.decision(cluster).await?;
        let keys = self.keys(cluster).await?.map(|(owner, keys)| (owner, keys.fingerprint()));
        let (keys_owner, ca_fingerprint) = keys.unzip();
        Ok(ClusterSecrets { identity, founding, keys_owner, ca_fingerprint })
    }

    /// The keys, and the cluster that they were made for.
    pub async fn keys(&self, cluster: &ClusterId) -> Result<Option<(Uid, Keys)>> {
        let Some(secret) = self.part(cluster, KEYS).await? else { return Ok(None) };
        let mut entries = entries(&secret)?;
        let owner = entries.remove(OWNER_ENTRY);
        let owner = owner.ok_or_else(|| unreadable(cluster, KEYS, "it names no cluster"))?;
        let keys = Keys::from_entries(&entries).map_err(|error| unreadable(cluster, KEYS, error))?;
        Ok(Some((Uid(owner), keys)))
    }

    pub async fn decision(&self, cluster: &ClusterId) -> Result<(Option<Founding>, Option<EtcdIdentity>)> {
        let (amended, identity) =
            tokio::try_join!(self.document(cluster, MEMBERS), self.document(cluster, IDENTITY))?;
        Ok(match amended {
            Some(MemberRecord { founding, identity }) => (Some(founding), identity),
            None => (self.document(cluster, FOUNDING).await?, identity),
        })
    }

    pub async fn founding(&self, cluster: &ClusterId) -> Result<Option<Founding>> {
        let amended = self.document::<MemberRecord>(cluster, MEMBERS);
        let (amended, first) = tokio::try_join!(amended, self.document(cluster, FOUNDING))?;
        Ok(amended.map(|record| record.founding).or(first))
    }

    pub async fn identity(&self, cluster: &ClusterId) -> Result<Option<EtcdIdentity>> {
        let amended = self.document::<MemberRecord>(cluster, MEMBERS);
        let (amended, first) = tokio::try_join!(amended, self.document(cluster, IDENTITY))?;
        Ok(amended.map_or(first, |record| record.identity))
    }

    /// With the Secret that an amendment is made against, if there has been one before.
    pub async fn member_record(&self, cluster: &ClusterId) -> Result<Option<(MemberRecord, Option<Value>)>> {
        if let Some(secret) = self.part(cluster, MEMBERS).await? {
            return Ok(Some((parse(cluster, MEMBERS, &secret)?, Some(secret))));
        }
        let identity = self.document(cluster, IDENTITY).await?;
        let founding = self.document(cluster, FOUNDING).await?;
        Ok(founding.map(|founding| (MemberRecord { founding, identity }, None)))
    }

    pub async fn amend_member_record(
        &self,
        cluster: &ClusterId,
        seen: Option<&Value>,
        record: &MemberRecord,
    ) -> Result<()> {
        let entries = entries_of(MEMBERS, record);
        match seen {
            Some(seen) => self.patch(Kind::SECRET, seen, json!({"stringData": entries})).await,
            None => self.create(Kind::SECRET, &cluster.namespace, secret(cluster, MEMBERS, entries)).await,
        }
        .map(drop)
    }

    /// Like the two below, this leaves an existing Secret as it is. Callers read back the one that was stored.
    pub async fn create_keys(&self, cluster: &ClusterId, owner: &Uid, keys: &Keys) -> Result<()> {
        let mut entries = keys.expose();
        entries.insert(OWNER_ENTRY.into(), owner.0.clone());
        self.create_part(cluster, KEYS, entries).await
    }

    pub async fn create_founding(&self, cluster: &ClusterId, founding: &Founding) -> Result<()> {
        self.create_part(cluster, FOUNDING, entries_of(FOUNDING, founding)).await
    }

    pub async fn create_identity(&self, cluster: &ClusterId, identity: &EtcdIdentity) -> Result<()> {
        self.create_part(cluster, IDENTITY, entries_of(IDENTITY, identity)).await
    }

    /// Frees a destroyed cluster's name. Its keys still open the data that was moved aside, so they are kept.
    pub async fn retire_cluster_secrets(&self, cluster: &ClusterId, owner: &Uid) -> Result<bool> {
        // The keys say whose the Secrets are, so they go last.
        if self.keys(cluster).await?.is_none_or(|(made_for, _)| made_for != *owner) {
            return Ok(false);
        }
        let suffix = Digest::of(owner.0.as_bytes()).short();
        for part in [MEMBERS, IDENTITY, FOUNDING, KEYS] {
            let Some(secret) = self.part(cluster, part).await? else { continue };
            let name = format!("{}.destroyed-{suffix}.{part}", cluster.name);
            let metadata = metadata(&name, Some((DESTROYED_LABEL, &cluster.name)));
            let copy = Secret { metadata, immutable: Some(true), ..typed(&secret)? };
            self.create_if_absent(Kind::SECRET, &cluster.namespace, json!(copy)).await?;
            self.delete(Kind::SECRET, &secret).await?;
        }
        Ok(true)
    }

    async fn part(&self, cluster: &ClusterId, part: &str) -> Result<Option<Value>> {
        self.get(Kind::SECRET, &cluster.namespace, &format!("{}.{part}", cluster.name)).await
    }

    async fn document<T: DeserializeOwned>(&self, cluster: &ClusterId, part: &str) -> Result<Option<T>> {
        self.part(cluster, part).await?.map(|secret| parse(cluster, part, &secret)).transpose()
    }

    async fn create_part(&self, cluster: &ClusterId, part: &str, entries: Entries) -> Result<()> {
        self.create_if_absent(Kind::SECRET, &cluster.namespace, secret(cluster, part, entries)).await?;
        Ok(())
    }
}

fn entries(secret: &Value) -> Result<Entries, Unreadable> {
    let data = typed::<Secret>(secret)?.data.into_iter().flatten();
    Ok(data.filter_map(|(key, bytes)| Some((key, String::from_utf8(bytes.0).ok()?))).collect())
}

fn parse<T: DeserializeOwned>(cluster: &ClusterId, part: &str, secret: &Value) -> Result<T> {
    let json = entries(secret)?.remove(&format!("{part}.json")).unwrap_or_default();
    serde_json::from_str(&json).map_err(|error| unreadable(cluster, part, error))
}

fn entries_of(part: &str, document: &impl Serialize) -> Entries {
    [(format!("{part}.json"), json!(document).to_string())].into()
}

fn secret(cluster: &ClusterId, part: &str, entries: Entries) -> Value {
    let metadata = metadata(&format!("{}.{part}", cluster.name), Some((CLUSTER_LABEL, &cluster.name)));
    let (type_, immutable) = (Some(format!("quorate.dev/{part}")), Some(part != MEMBERS));
    json!(Secret { metadata, type_, immutable, string_data: Some(entries), data: None })
}
