//! QuorateComponents, and the rendered objects that specs name.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::clusters::{CREATED_BY, finalizers, replacing};
use super::{Api, Kind, Result, Scope};
use crate::manifests::stored;
use crate::model::components::set::{ComponentSet, SetSpec, SetStatus};
use crate::model::components::spec::Payload;
use crate::model::ids::{Digest, QueueId, SetId};
use crate::spec::component_set::{self, FINALIZER};

/// A set with the object that it was read from, against which changes are made.
pub struct SetObject {
    pub set: ComponentSet,
    object: Value,
}

impl SetObject {
    fn new(object: Value) -> Result<Self> {
        Ok(Self { set: component_set::stored(&object)?, object })
    }

    pub fn was_created_by(&self, plan: &str) -> bool {
        self.object["metadata"]["annotations"][CREATED_BY] == plan
    }
}

impl Api {
    pub async fn set(&self, id: &SetId) -> Result<Option<SetObject>> {
        self.get(Kind::SET, &id.namespace, &id.name).await?.map(SetObject::new).transpose()
    }

    /// Those that can be read.
    pub async fn sets(&self, scope: &Scope) -> Result<Vec<ComponentSet>> {
        Ok(self.list(Kind::SET, scope, "", component_set::stored).await?.into_iter().flatten().collect())
    }

    pub async fn create_set(&self, id: &SetId, spec: &SetSpec, plan: &str) -> Result<()> {
        let metadata = json!({"name": id.name, "annotations": {CREATED_BY: plan}, "finalizers": [FINALIZER]});
        self.create(Kind::SET, &id.namespace, json!({"metadata": metadata, "spec": spec})).await.map(drop)
    }

    /// Adds the finalizer, replaces the spec if one is given, and sets the status.
    pub async fn hold_set(&self, seen: &SetObject, spec: Option<&SetSpec>, status: &SetStatus) -> Result<()> {
        let mut patch = finalizers(&seen.object, FINALIZER, true);
        if let Some(spec) = spec {
            patch["spec"] = replacing(&seen.object["spec"], json!(spec));
        }
        let held = self.patch(Kind::SET, &seen.object, patch).await?;
        self.patch_status(Kind::SET, &held, replacing(&held["status"], json!(status))).await.map(drop)
    }

    pub async fn delete_set(&self, seen: &SetObject) -> Result<()> {
        let free = self.patch(Kind::SET, &seen.object, finalizers(&seen.object, FINALIZER, false)).await?;
        self.delete(Kind::SET, &free).await
    }

    /// `None` unless every piece is there.
    pub async fn payload(&self, queue: &QueueId, sum: Digest) -> Result<Option<Payload>> {
        self.assembled(queue, sum).await
    }

    /// The same for anything else that is stored in pieces.
    pub async fn assembled<T: Serialize + DeserializeOwned>(
        &self,
        queue: &QueueId,
        sum: Digest,
    ) -> Result<Option<T>> {
        let pieces = self.pieces(queue, sum).await?;
        let is_whole = pieces.first().is_some_and(|first| stored::piece_count(first) == pieces.len());
        Ok(is_whole.then(|| stored::payload(&pieces, sum)).transpose()?)
    }

    pub async fn put_payload(&self, queue: &QueueId, payload: &impl Serialize) -> Result<()> {
        for piece in stored::pieces(queue, payload) {
            self.create_if_absent(Kind::SECRET, &queue.namespace, piece).await?;
        }
        Ok(())
    }

    pub async fn delete_payload(&self, queue: &QueueId, sum: Digest) -> Result<()> {
        for piece in self.pieces(queue, sum).await?.iter().rev() {
            self.delete(Kind::SECRET, piece).await?;
        }
        Ok(())
    }

    pub async fn pieces(&self, queue: &QueueId, sum: Digest) -> Result<Vec<Value>> {
        let mut pieces = Vec::new();
        while pieces.first().is_none_or(|first| pieces.len() < stored::piece_count(first)) {
            let name = stored::piece_name(queue, sum, pieces.len());
            let Some(piece) = self.get(Kind::SECRET, &queue.namespace, &name).await? else { break };
            pieces.push(piece);
        }
        Ok(pieces)
    }
}
