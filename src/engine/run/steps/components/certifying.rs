//! Issues a component's keys and certificates. A CA is created only after a definite 404.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use super::Task;
use crate::drivers::kube::Kind;
use crate::drivers::pki::issue::{credential, fill};
use crate::engine::run::Outcome;
use crate::engine::{Error, Result};
use crate::manifests::stored;
use crate::model::components::ledger::MADE_BY;
use crate::planner::components::judging::{kept_entries, maker};

impl Task<'_> {
    pub(super) async fn certify(&self) -> Result<Outcome> {
        let approved =
            self.part.issue.as_ref().zip(self.part.store()).filter(|_| self.part.issue == self.work.issue);
        let (issue, id) = approved
            .ok_or_else(|| Error::Stale("other certificates are wanted than were approved".into()))?;
        let api = &self.all.target.api;
        let attempt = || async {
            let live = api.get(Kind::SECRET, &id.namespace, &id.name).await?;
            let mut entries = kept_entries(self.part, live.as_ref(), self.whole, Timestamp::now())?;
            if !stored::lacks_any(issue, &entries) && live.as_ref().and_then(maker) == Some(self.owner) {
                return Ok(Outcome::ALREADY_DONE);
            }
            let mut given = BTreeMap::new();
            for wish in issue.authorities.iter().filter(|wish| credential(&entries, &wish.name).is_err()) {
                let Some((namespace, name)) = &wish.from else { continue };
                let secret = api.get(Kind::SECRET, namespace, name).await?.unwrap_or_default();
                let why =
                    format!("its CA comes from Secret {namespace}/{name}, which needs tls.crt and tls.key");
                let pair = credential(&stored::entries(&secret), "tls").map_err(|_| Error::Refused(why))?;
                given.insert(wish.name.clone(), pair);
            }
            fill(issue, &mut entries, &given)?;
            self.all.target.ensure_namespace(&id.namespace).await?;
            self.all.ledger_writer.write(|ledger| self.enter(ledger, &id)).await?;
            let metadata = json!({"name": id.name, "annotations": {MADE_BY: self.owner}});
            let secret = json!({"metadata": metadata, "stringData": entries});
            match &live {
                Some(seen) => api.patch(Kind::SECRET, seen, secret).await?,
                None => api.create(Kind::SECRET, &id.namespace, secret).await?,
            };
            Ok(Outcome::Done)
        };
        self.retry(&id.to_string(), attempt).await
    }
}
