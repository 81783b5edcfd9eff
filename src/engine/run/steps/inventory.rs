//! Steps that label hosts, and remove them from the inventory.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::{Steps, unexpected_step};
use crate::drivers::kube::{Kind, Right};
use crate::engine::run::context::{not_yet, unplanned};
use crate::engine::run::{Notes, Outcome, StepContext};
use crate::engine::{Error, Result, on_conflict};
use crate::interop::metal3::host::{DETACHED_ANNOTATION, has_finalizer};
use crate::model::host::{Hold, Host};
use crate::model::ids::HostId;
use crate::model::plan::inventory::{InventoryEdit, InventoryWork};
use crate::model::plan::step::{Action, InventoryStep};
use crate::planner::inventory::{UNREACHED, against_removal};

const TO_REMOVE: [Right; 1] = [Right("delete", Kind::HOST, "")];

pub struct InventorySteps {
    pub ctx: Arc<StepContext>,
    pub work: InventoryWork,
}

impl Steps for InventorySteps {
    fn perform<'a>(&'a self, action: &'a Action, notes: &'a Notes) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            match action {
                Action::Inventory(InventoryStep::LabelHost { host }) => self.label(host).await,
                Action::Inventory(InventoryStep::DetachHost { host }) => self.detach(host, notes).await,
                Action::Inventory(InventoryStep::DeleteHost { host }) => self.delete(host, notes).await,
                _ => Err(unexpected_step(action)),
            }
        })
    }
}

/// Whether Metal3 would leave the machine alone if the host were deleted now.
fn is_let_go(object: &Value, host: &Host) -> bool {
    !has_finalizer(object)
        || object["status"]["operationalStatus"] == "detached"
        || UNREACHED.contains(&host.state.as_str())
        || host.hold == Some(Hold::Deleting)
}

impl InventorySteps {
    /// `None` once the host that was planned for is gone.
    async fn host(&self, id: &HostId) -> Result<Option<(Value, Host)>> {
        let planned = self.work.hosts.get(id).ok_or_else(|| unplanned(id))?;
        self.ctx.host_if(id, |host| host.uid == planned.host_uid).await
    }

    /// The same, unless it may no longer be removed.
    async fn removable(&self, id: &HostId) -> Result<Option<(Value, Host)>> {
        let found = self.host(id).await?;
        match found.as_ref().and_then(|(object, host)| against_removal(host, has_finalizer(object))) {
            Some(blocker) => Err(blocker.into()),
            None => Ok(found),
        }
    }

    async fn label(&self, id: &HostId) -> Result<Outcome> {
        let InventoryEdit::Label { sets, removes } = &self.work.request.edit else {
            return Err(unplanned(id));
        };
        let mut labels = json!(sets);
        for key in removes {
            labels[key] = Value::Null;
        }
        on_conflict(|| async {
            let gone = || Error::Stale(format!("{} is gone from the inventory", id.name));
            let (object, _) = self.host(id).await?.ok_or_else(gone)?;
            self.ctx
                .patch_host(&object, json!({"metadata": {"labels": labels}}))
                .await
                .map(|()| Outcome::Done)
        })
        .await
    }

    async fn detach(&self, id: &HostId, notes: &Notes) -> Result<Outcome> {
        self.ctx.api().require(&id.namespace, &TO_REMOVE).await?;
        // An earlier value may ask Metal3 to put the deletion off.
        let patch = json!({"metadata": {"annotations": {DETACHED_ANNOTATION: ""}}});
        on_conflict(|| async {
            let Some((object, _)) = self.removable(id).await? else { return Ok(()) };
            self.ctx.patch_host(&object, patch.clone()).await
        })
        .await?;
        let is_detached = || async {
            match self.host(id).await.map_err(not_yet)? {
                Some((object, host)) if !is_let_go(&object, &host) => {
                    Err(not_yet(format!("it is still {}", host.state)))
                }
                _ => Ok(Outcome::Done),
            }
        };
        self.ctx.wait(&format!("Metal3 to detach {}", id.name), notes, is_detached).await
    }

    async fn delete(&self, id: &HostId, notes: &Notes) -> Result<Outcome> {
        let api = self.ctx.api();
        on_conflict(|| async {
            match self.removable(id).await? {
                None => Ok(()),
                Some((object, host)) if is_let_go(&object, &host) => {
                    Ok(api.delete_unchanged(Kind::HOST, &object).await?)
                }
                Some(_) => {
                    Err(Error::Stale(format!("Metal3 manages {} again, and would switch it off", id.name)))
                }
            }
        })
        .await?;
        let is_gone = || async {
            self.host(id).await.map_err(not_yet)?.map_or(Ok(()), |_| Err(not_yet("a finalizer holds it")))
        };
        self.ctx.wait(&format!("{} to be deleted", id.name), notes, is_gone).await?;
        // A host of this name that was imported since has taken its Secrets over.
        if self.ctx.host(id).await?.is_none() {
            for name in self.work.hosts.get(id).into_iter().flat_map(|planned| &planned.secrets) {
                if let Some(secret) = api.get(Kind::SECRET, &id.namespace, name).await? {
                    api.delete(Kind::SECRET, &secret).await?;
                }
            }
        }
        Ok(Outcome::Done)
    }
}
