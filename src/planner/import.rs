//! What importing a host would do.

use serde::Serialize;

use crate::model::host::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Create,
    /// A real Metal3 reboots a new host that has a BMC, and clears its partition tables.
    CreateAndWipe,
    /// Only its labels and annotations change.
    Update,
    Unchanged,
    /// It exists, and is Metal3's or was put there by someone else.
    LeftAlone,
}

impl Verdict {
    pub fn writes(self) -> bool {
        matches!(self, Self::Create | Self::CreateAndWipe | Self::Update)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::CreateAndWipe => {
                "create; DESTROYS DATA: Metal3 will reboot it and clear its partition tables"
            }
            Self::Update => "update",
            Self::Unchanged => "unchanged",
            Self::LeftAlone => "left alone: Metal3 manages it, or it was not imported",
        }
    }
}

/// `wanted` is the host as it would be stored.
pub fn decide(wanted: &Host, existing: Option<&Host>) -> Verdict {
    let Some(existing) = existing else {
        let is_wiped = wanted.bmc.is_some() && !wanted.externally_provisioned;
        return if is_wiped { Verdict::CreateAndWipe } else { Verdict::Create };
    };
    let same = changes(wanted, existing).is_empty();
    match (existing.is_imported(), same, existing.managed) {
        (true, true, _) => Verdict::Unchanged,
        (true, false, false) => Verdict::Update,
        _ => Verdict::LeftAlone,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// A label's key, `address` or `ssh`.
    pub field: String,
    pub from: Option<String>,
    pub to: String,
}

/// What an update would write. What the file leaves out stays as it is.
pub fn changes(wanted: &Host, existing: &Host) -> Vec<Change> {
    let labels = wanted.labels.iter().filter(|(key, _)| Host::is_inventory_label(key));
    let labels = labels.map(|(key, value)| (key.as_str(), existing.labels.get(key), Some(value)));
    let others = [
        ("address", existing.address_annotation.as_ref(), wanted.address_annotation.as_ref()),
        ("ssh", existing.ssh.as_ref(), wanted.ssh.as_ref()),
    ];
    let change = |(field, from, to): (&str, Option<&String>, Option<&String>)| {
        Some(Change { field: field.to_owned(), from: from.cloned(), to: to?.clone() })
    };
    others.into_iter().chain(labels).filter(|(_, from, to)| from != to).filter_map(change).collect()
}

/// Whether the file differs from an imported host in what an import never changes.
pub fn differs_for_good(wanted: &Host, existing: &Host) -> bool {
    let other_bmc = wanted.bmc.is_some() && wanted.bmc != existing.bmc;
    existing.is_imported() && (other_bmc || wanted.externally_provisioned != existing.externally_provisioned)
}
