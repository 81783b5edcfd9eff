//! `quorate hosts label` and `quorate hosts remove`.

use std::collections::{BTreeMap, BTreeSet};

use super::flags::names::host;
use super::prelude::*;
use crate::model::ids::{is_label_key, is_label_word};
use crate::model::plan::inventory::{InventoryEdit, InventoryRequest};
use crate::planner::inventory::label_fault;

/// A key, and its new value or none.
type Label = (String, Option<String>);

fn label(text: &str) -> Result<Label, String> {
    let (key, value) = match (text.split_once('='), text.strip_suffix('-')) {
        (Some((key, value)), _) => (key, Some(value)),
        (None, Some(key)) => (key, None),
        (None, None) => return Err("give KEY=VALUE to set a label, or KEY- to remove it".into()),
    };
    if !is_label_key(key) {
        return Err("the key must be like rack or example.org/rack".into());
    }
    if value.is_some_and(|value| !value.is_empty() && !is_label_word(value)) {
        return Err("the value must be at most 63 letters, digits, '-', '_' and '.'".into());
    }
    label_fault(key).map_or(Ok((key.to_owned(), value.map(str::to_owned))), Err)
}

fn hosts(text: &str) -> Result<BTreeSet<String>, &'static str> {
    text.split(',').map(host).collect()
}

/// Set or remove labels of hosts
///
/// The labels of a claimed host take its cluster's approvals.
#[derive(Args)]
pub struct Labels {
    /// One host, or several with commas between them
    #[arg(value_parser = hosts)]
    host: BTreeSet<String>,
    /// KEY=VALUE sets a label, and KEY- removes it
    #[arg(required = true, value_name = "LABEL", value_parser = label)]
    labels: Vec<Label>,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Labels {
    async fn run(self, session: &Session) -> Result<Exit> {
        let (mut sets, mut removes) = (BTreeMap::new(), BTreeSet::new());
        for (key, value) in self.labels {
            if sets.contains_key(&key) || removes.contains(&key) {
                bail!(Error::BadInput(format!("the label {key} is given twice. Keep one")));
            }
            match value {
                Some(value) => _ = sets.insert(key, value),
                None => _ = removes.insert(key),
            }
        }
        change(session, self.host, InventoryEdit::Label { sets, removes }, self.approval).await
    }
}

/// Remove free hosts from the inventory
///
/// A host that Metal3 manages is detached first, so that no machine is switched off or wiped.
#[derive(Args)]
pub struct Remove {
    #[arg(required = true, value_parser = host, value_delimiter = ',')]
    host: Vec<String>,
    #[command(flatten)]
    approval: Approval,
}

impl Op for Remove {
    async fn run(self, session: &Session) -> Result<Exit> {
        change(session, self.host.into_iter().collect(), InventoryEdit::Remove, self.approval).await
    }
}

async fn change(
    session: &Session,
    names: BTreeSet<String>,
    edit: InventoryEdit,
    approval: Approval,
) -> Result<Exit> {
    session.require_planning()?;
    let engine = session.engine().await?;
    let hosts = names.iter().map(|name| session.host_id(&engine, name)).collect::<Result<_>>()?;
    let request = engine.observer().inventory_request(InventoryRequest { hosts, edit }).await?;
    workflow::change(session, engine, request, approval).await
}
