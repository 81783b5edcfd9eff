//! Keeps a few objects current through a watch, for a step that waits on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::objects::plainly;
use super::{Api, ApiError, Watched};
use crate::parse::object::namespace_and_name;

const AFTER_A_FAILURE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Seen {
    objects: BTreeMap<String, Value>,
    last_deleted: Option<Value>,
    /// Whether the list is whole, or why it is not. `None` before the first answer.
    standing: Option<Result<(), ApiError>>,
}

/// The watch ends when this is dropped.
pub struct Followed {
    seen: Arc<Mutex<Seen>>,
    _task: AbortOnDropHandle<()>,
}

impl Followed {
    pub fn last_deleted(&self) -> Option<Value> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner).last_deleted.clone()
    }

    /// `None` until the first answer.
    pub fn now(&self) -> Option<Result<Vec<Value>, ApiError>> {
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.standing.clone().map(|standing| standing.map(|()| seen.objects.values().cloned().collect()))
    }
}

impl Api {
    /// `changed` hears of every change, and of every failure.
    pub fn follow(
        &self,
        collection: String,
        labels: String,
        fields: String,
        changed: &Arc<Notify>,
    ) -> Followed {
        let (api, changed, seen) = (self.clone(), changed.clone(), Arc::<Mutex<Seen>>::default());
        let shared = seen.clone();
        let task = tokio::spawn(async move {
            let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
            let tell = |event| {
                let mut seen = lock();
                match event {
                    Watched::Listed(object) | Watched::Changed(object) => {
                        drop(seen.objects.insert(namespace_and_name(&object).1, object))
                    }
                    Watched::Deleted(object) => {
                        seen.objects.remove(&namespace_and_name(&object).1);
                        seen.last_deleted = Some(object);
                    }
                    Watched::Synced => seen.standing = Some(Ok(())),
                }
                changed.notify_one();
                std::future::ready(())
            };
            loop {
                let Err(error) = api.watch_path(None, &collection, &labels, &fields, tell).await;
                *lock() = Seen { standing: Some(Err(plainly(error))), ..Seen::default() };
                changed.notify_one();
                tokio::time::sleep(AFTER_A_FAILURE).await;
            }
        });
        Followed { seen, _task: AbortOnDropHandle::new(task) }
    }
}
