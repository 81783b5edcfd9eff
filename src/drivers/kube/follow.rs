//! Keeps a few objects current through a watch, for a step that waits on them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::objects::plainly;
use super::{Api, Result, Watched};
use crate::parse::object::name_of;

const AFTER_A_FAILURE: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Seen {
    objects: BTreeMap<String, Value>,
    last_deleted: Option<Value>,
    /// Whether the list is complete, or why it is not. `None` before the first answer.
    synced: Option<Result<()>>,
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
    pub fn now(&self) -> Option<Result<Vec<Value>>> {
        let seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.synced.clone().map(|synced| synced.map(|()| seen.objects.values().cloned().collect()))
    }
}

impl Api {
    /// Notifies `changed` of every change and every failure.
    pub fn follow(&self, path: String, labels: String, fields: String, changed: &Arc<Notify>) -> Followed {
        let (api, changed, seen) = (self.clone(), changed.clone(), Arc::<Mutex<Seen>>::default());
        let shared = seen.clone();
        let task = tokio::spawn(async move {
            let lock = || shared.lock().unwrap_or_else(PoisonError::into_inner);
            let tell = |event| {
                let mut seen = lock();
                match event {
                    Watched::Listed(object) | Watched::Changed(object) => {
                        seen.objects.insert(name_of(&object), object);
                    }
                    Watched::Deleted(object) => {
                        seen.objects.remove(&name_of(&object));
                        seen.last_deleted = Some(object);
                    }
                    Watched::Synced => seen.synced = Some(Ok(())),
                }
                changed.notify_one();
                std::future::ready(())
            };
            loop {
                let Err(error) = api.watch_path(None, &path, &labels, &fields, tell).await;
                *lock() = Seen { synced: Some(Err(plainly(error))), ..Seen::default() };
                changed.notify_one();
                tokio::time::sleep(AFTER_A_FAILURE).await;
            }
        });
        Followed { seen, _task: AbortOnDropHandle::new(task) }
    }
}
