//! What importing a host would do.

use serde::Serialize;

use crate::model::host::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Create,
    /// A real Metal3 reboots a new host that has a BMC, and clears its partition tables.
    CreateAndWipe,
    /// Only its labels, its annotations and whether its BMC is self-signed change.
    Update,
    Unchanged,
    /// It exists, and was put there by someone else.
    LeftAlone,
    /// The API would not take it, or it would get another Secret than the file's.
    Refused,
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
            Self::LeftAlone => "left alone: it was not imported",
            Self::Refused => "refused",
        }
    }
}

/// `wanted` is the host as it would be stored.
pub fn decide(wanted: &Host, existing: Option<&Host>) -> Verdict {
    let Some(existing) = existing else {
        let is_wiped = wanted.bmc.is_some() && !wanted.externally_provisioned;
        return if is_wiped { Verdict::CreateAndWipe } else { Verdict::Create };
    };
    match (existing.is_imported(), changes(wanted, existing).is_empty()) {
        (true, true) => Verdict::Unchanged,
        (true, false) => Verdict::Update,
        (false, _) => Verdict::LeftAlone,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// A label's key, `address`, `ssh` or `bmc-self-signed`.
    pub field: String,
    pub from: Option<String>,
    pub to: String,
}

/// What an update would write. What the file leaves out stays as it is.
pub fn changes(wanted: &Host, existing: &Host) -> Vec<Change> {
    let labels = wanted.labels.iter().filter(|(key, _)| Host::is_inventory_label(key));
    let labels = labels.map(|(key, value)| (key.as_str(), existing.labels.get(key), Some(value)));
    let word = |yes: bool| if yes { "yes" } else { "no" }.to_owned();
    let signed = self_signed_change(wanted, existing);
    let (was_self_signed, is_self_signed) = (signed.map(|now| word(!now)), signed.map(word));
    let others = [
        ("address", existing.address_annotation.as_ref(), wanted.address_annotation.as_ref()),
        ("ssh", existing.ssh.as_ref(), wanted.ssh.as_ref()),
        ("bmc-self-signed", was_self_signed.as_ref(), is_self_signed.as_ref()),
    ];
    let change = |(field, from, to): (&str, Option<&String>, Option<&String>)| {
        Some(Change { field: field.to_owned(), from: from.cloned(), to: to?.clone() })
    };
    others.into_iter().chain(labels).filter(|(_, from, to)| from != to).filter_map(change).collect()
}

/// What the file newly says of the certificate of the BMC that the host has already.
pub fn self_signed_change(wanted: &Host, existing: &Host) -> Option<bool> {
    let (wanted, existing) = wanted.bmc.as_ref().zip(existing.bmc.as_ref())?;
    let is_news = |said: &bool| *said != existing.is_self_signed.unwrap_or_default();
    wanted.is_self_signed.filter(|said| wanted.address == existing.address && is_news(said))
}

/// Whether the file differs from an imported host in what an import never changes.
pub fn differs_for_good(wanted: &Host, existing: &Host) -> bool {
    let bmc = |host: &Host| host.bmc.clone().map(|bmc| (bmc.address, bmc.credentials));
    let other_bmc = wanted.bmc.is_some() && bmc(wanted) != bmc(existing);
    existing.is_imported() && (other_bmc || wanted.externally_provisioned != existing.externally_provisioned)
}
