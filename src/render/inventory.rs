//! An edit of the inventory as its approver reads it.

use super::plan::named;
use super::table::align;
use crate::model::plan::inventory::{InventoryEdit, InventoryWork};
use crate::model::text::list;

pub fn title(work: &InventoryWork) -> String {
    let hosts = named(&work.request.hosts).unwrap_or_default();
    match work.request.edit {
        InventoryEdit::Label { .. } => format!("label {hosts}"),
        InventoryEdit::Remove => format!("remove {hosts} from the inventory"),
    }
}

pub fn changes(work: &InventoryWork) -> String {
    let hosts = named(work.hosts.keys()).unwrap_or_default();
    match &work.request.edit {
        InventoryEdit::Label { sets, removes } => {
            format!("changes {} on {hosts}", list(sets.keys().chain(removes)))
        }
        InventoryEdit::Remove => {
            format!("deletes the record of {hosts}; no machine is switched off or wiped")
        }
    }
}

pub fn hosts(work: &InventoryWork) -> Vec<String> {
    align(work.hosts.iter().map(|(host, edited)| match &work.request.edit {
        InventoryEdit::Label { sets, removes } => {
            let change = |key: &String| match (edited.labels.get(key), sets.get(key)) {
                (None, Some(new)) => Some(format!("+ {key}={new}")),
                (Some(old), None) => Some(format!("- {key}={old}")),
                (Some(old), Some(new)) if old != new => Some(format!("~ {key}: {old} → {new}")),
                _ => None,
            };
            [host.name.clone(), Vec::from_iter(sets.keys().chain(removes).filter_map(change)).join(", ")]
        }
        InventoryEdit::Remove => {
            let detached = edited.detaches.then(|| "is detached from Metal3 first".to_owned());
            let secrets = edited.secrets.iter().map(|name| format!("its Secret {name} is deleted"));
            [format!("- {}", host.name), list(detached.into_iter().chain(secrets))]
        }
    }))
}
