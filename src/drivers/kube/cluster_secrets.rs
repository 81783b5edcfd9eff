//! The Secrets that hold a cluster's past. None has an owner, so that no deletion cascades to it. Three are
//! written once and are immutable. The fourth has the decision and the ids as amended, and outranks theirs.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Api, ApiError, Kind};
use crate::drivers::pki::Keys;
use crate::model::etcd::founding::{ClusterSecrets, EtcdIdentity, Founding, MemberRecord};
use crate::model::host::CLUSTER_LABEL;
use crate::model::ids::{ClusterId, Digest, Uid};
use crate::parse::object::{Unreadable, entry};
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
    pub async fn cluster_secrets(&self, cluster: &ClusterId) -> Result<ClusterSecrets, ApiError> {
        // Newest first: each is written after the next, so a run in progress never looks like a lost Secret.
        let (founding, identity) = self.decision(cluster).await?;
        let keys = self.keys(cluster).await?.map(|(owner, keys)| (owner, keys.fingerprint()));
        let (keys_owner, authority) = keys.unzip();
        Ok(ClusterSecrets { identity, founding, keys_owner, authority })
    }

    /// The keys, and the cluster that they were made for.
    pub async fn keys(&self, cluster: &ClusterId) -> Result<Option<(Uid, Keys)>, ApiError> {
        let Some(secret) = self.part(cluster, KEYS).await? else { return Ok(None) };
        let names = secret["data"].as_object().into_iter().flatten().map(|(name, _)| name);
        let mut entries: BTreeMap<String, String> = names
            .filter_map(|name| Some((name.clone(), String::from_utf8(entry(&secret, name)?).ok()?)))
            .collect();
        let owner =
            entries.remove(OWNER_ENTRY).ok_or_else(|| unreadable(cluster, KEYS, "it names no cluster"))?;
        Ok(Some((
            Uid(owner),
            Keys::from_entries(&entries).map_err(|error| unreadable(cluster, KEYS, error))?,
        )))
    }

    pub async fn decision(
        &self,
        cluster: &ClusterId,
    ) -> Result<(Option<Founding>, Option<EtcdIdentity>), ApiError> {
        let (amended, identity) =
            tokio::try_join!(self.document(cluster, MEMBERS), self.document(cluster, IDENTITY))?;
        Ok(match amended {
            Some(MemberRecord { founding, identity }) => (Some(founding), identity),
            None => (self.document(cluster, FOUNDING).await?, identity),
        })
    }

    pub async fn founding(&self, cluster: &ClusterId) -> Result<Option<Founding>, ApiError> {
        let (amended, first) = tokio::try_join!(
            self.document::<MemberRecord>(cluster, MEMBERS),
            self.document(cluster, FOUNDING)
        )?;
        Ok(amended.map(|roster| roster.founding).or(first))
    }

    pub async fn identity(&self, cluster: &ClusterId) -> Result<Option<EtcdIdentity>, ApiError> {
        let (amended, first) = tokio::try_join!(
            self.document::<MemberRecord>(cluster, MEMBERS),
            self.document(cluster, IDENTITY)
        )?;
        Ok(amended.map_or(first, |roster| roster.identity))
    }

    /// With the Secret that an amendment is made against, if there has been one before.
    pub async fn member_record(
        &self,
        cluster: &ClusterId,
    ) -> Result<Option<(MemberRecord, Option<Value>)>, ApiError> {
        if let Some(secret) = self.part(cluster, MEMBERS).await? {
            return Ok(Some((parse(cluster, MEMBERS, &secret)?, Some(secret))));
        }
        let identity = self.document(cluster, IDENTITY).await?;
        Ok(self
            .document(cluster, FOUNDING)
            .await?
            .map(|founding| (MemberRecord { founding, identity }, None)))
    }

    pub async fn amend_member_record(
        &self,
        cluster: &ClusterId,
        seen: Option<&Value>,
        roster: &MemberRecord,
    ) -> Result<(), ApiError> {
        let entries = entries_of(MEMBERS, roster);
        match seen {
            Some(seen) => self.patch(Kind::SECRET, seen, json!({"stringData": entries})).await,
            None => self.create(Kind::SECRET, &cluster.namespace, secret(cluster, MEMBERS, entries)).await,
        }
        .map(drop)
    }

    /// Like the two below, this leaves a Secret that exists as it is. Callers read back what won.
    pub async fn offer_keys(&self, cluster: &ClusterId, owner: &Uid, keys: &Keys) -> Result<(), ApiError> {
        let mut entries = keys.expose();
        entries.insert(OWNER_ENTRY.into(), owner.0.clone());
        self.offer(cluster, KEYS, json!(entries)).await
    }

    pub async fn offer_founding(&self, cluster: &ClusterId, founding: &Founding) -> Result<(), ApiError> {
        self.offer(cluster, FOUNDING, entries_of(FOUNDING, founding)).await
    }

    pub async fn offer_identity(&self, cluster: &ClusterId, identity: &EtcdIdentity) -> Result<(), ApiError> {
        self.offer(cluster, IDENTITY, entries_of(IDENTITY, identity)).await
    }

    /// Frees a destroyed cluster's name. Its keys still open the data that was moved aside, so they are kept.
    pub async fn retire_cluster_secrets(&self, cluster: &ClusterId, owner: &Uid) -> Result<bool, ApiError> {
        // The keys say whose the Secrets are, so they go last.
        if self.keys(cluster).await?.is_none_or(|(made_for, _)| made_for != *owner) {
            return Ok(false);
        }
        for part in [MEMBERS, IDENTITY, FOUNDING, KEYS] {
            let Some(secret) = self.part(cluster, part).await? else { continue };
            let name =
                format!("{}.destroyed-{}.{part}", cluster.name, Digest::of(owner.0.as_bytes()).short());
            let metadata = json!({"name": name, "labels": {DESTROYED_LABEL: cluster.name}});
            let copy = json!({"metadata": metadata, "type": secret["type"], "immutable": true, "data": secret["data"]});
            self.create_if_absent(Kind::SECRET, &cluster.namespace, copy).await?;
            self.delete(Kind::SECRET, &secret).await?;
        }
        Ok(true)
    }

    async fn part(&self, cluster: &ClusterId, part: &str) -> Result<Option<Value>, ApiError> {
        self.get(Kind::SECRET, &cluster.namespace, &format!("{}.{part}", cluster.name)).await
    }

    async fn document<T: DeserializeOwned>(
        &self,
        cluster: &ClusterId,
        part: &str,
    ) -> Result<Option<T>, ApiError> {
        self.part(cluster, part).await?.map(|secret| parse(cluster, part, &secret)).transpose()
    }

    async fn offer(&self, cluster: &ClusterId, part: &str, entries: Value) -> Result<(), ApiError> {
        self.create_if_absent(Kind::SECRET, &cluster.namespace, secret(cluster, part, entries))
            .await
            .map(drop)
    }
}

fn parse<T: DeserializeOwned>(cluster: &ClusterId, part: &str, secret: &Value) -> Result<T, ApiError> {
    let bytes = entry(secret, &format!("{part}.json")).unwrap_or_default();
    serde_json::from_slice(&bytes).map_err(|error| unreadable(cluster, part, error))
}

fn entries_of(part: &str, document: &impl Serialize) -> Value {
    json!({format!("{part}.json"): json!(document).to_string()})
}

fn secret(cluster: &ClusterId, part: &str, entries: Value) -> Value {
    json!({
        "metadata": {"name": format!("{}.{part}", cluster.name), "labels": {CLUSTER_LABEL: cluster.name}},
        "type": format!("quorate.dev/{part}"),
        "immutable": part != MEMBERS,
        "stringData": entries,
    })
}
