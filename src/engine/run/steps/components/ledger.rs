//! The ledger during a run. Steps that write at the same time share one request.

use std::sync::{Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::drivers::kube::{Api, ApiError, Kind, plainly};
use crate::drivers::pki::random;
use crate::engine::lock;
use crate::manifests::stored;
use crate::model::components::ledger::Ledger;
use crate::model::components::part::ObjectId;

pub struct LedgerWriter {
    api: Api,
    namespace: String,
    owner: String,
    wanted: Mutex<Ledger>,
    stored: tokio::sync::Mutex<Stored>,
}

struct Stored {
    ledger: Ledger,
    secret: Option<Value>,
    /// What was sent since, and may have arrived although no reply did.
    in_doubt: Vec<Ledger>,
}

impl LedgerWriter {
    pub async fn open(api: &Api, namespace: &str, owner: &str) -> Result<Self, ApiError> {
        let secret = api.get(Kind::SECRET, namespace, &stored::ledger_name(owner)).await.map_err(plainly)?;
        let fresh = || Ledger { salt: hex::encode(random::<16>()), ..Ledger::default() };
        let ledger = secret.as_ref().map(stored::ledger).transpose()?.unwrap_or_else(fresh);
        Ok(Self {
            api: api.clone(),
            namespace: namespace.to_owned(),
            owner: owner.to_owned(),
            wanted: Mutex::new(ledger.clone()),
            stored: Stored { ledger, secret, in_doubt: Vec::new() }.into(),
        })
    }

    pub fn read(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.wanted)
    }

    /// It is stored with the next write.
    pub fn note(&self, change: impl FnOnce(&mut Ledger)) {
        change(&mut self.read());
    }

    /// Whether what is stored has this object in this part already, and the part as not ready.
    pub async fn has_stored(&self, id: &ObjectId, part: &str) -> bool {
        let stored = self.stored.lock().await;
        let is_entered = stored.ledger.objects.get(id).is_some_and(|made| made.part == part);
        is_entered && stored.in_doubt.is_empty() && !stored.ledger.is_ready(part)
    }

    /// Returns once the change is stored. A ledger with nothing in it is deleted.
    pub async fn write(&self, change: impl FnOnce(&mut Ledger)) -> Result<(), ApiError> {
        self.note(change);
        let mut stored = self.stored.lock().await;
        self.settle_doubt(&mut stored).await?;
        let wanted = self.read().clone();
        if wanted == stored.ledger {
            return Ok(());
        }
        let secret = stored::ledger_secret(&self.owner, &wanted);
        stored.in_doubt.push(wanted.clone());
        let written = match (&stored.secret, wanted.is_empty()) {
            (Some(seen), true) => self.api.delete(Kind::SECRET, seen).await.map(|()| None),
            (None, true) => Ok(None),
            (Some(seen), _) => {
                self.api.patch(Kind::SECRET, seen, json!({"data": secret["data"]})).await.map(Some)
            }
            (None, _) => self.api.create(Kind::SECRET, &self.namespace, secret).await.map(Some),
        };
        *stored = Stored { ledger: wanted, secret: written.map_err(plainly)?, in_doubt: Vec::new() };
        Ok(())
    }

    /// Finds out whether an unanswered write arrived. A write by anyone else stays a conflict.
    async fn settle_doubt(&self, known: &mut Stored) -> Result<(), ApiError> {
        if known.in_doubt.is_empty() {
            return Ok(());
        }
        let name = stored::ledger_name(&self.owner);
        let secret = self.api.get(Kind::SECRET, &self.namespace, &name).await.map_err(plainly)?;
        let found = secret.as_ref().map(stored::ledger).transpose()?;
        let is_there = |sent: &&Ledger| found.as_ref().map_or(sent.is_empty(), |found| found == *sent);
        if let Some(ledger) = known.in_doubt.iter().find(is_there).cloned() {
            *known = Stored { ledger, secret, in_doubt: Vec::new() };
        }
        Ok(())
    }
}
