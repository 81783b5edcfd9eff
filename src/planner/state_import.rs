//! What importing a state export would do to each object. Nothing that exists is ever replaced.

use serde::Serialize;

use crate::model::ids::Epoch;

/// Hosts refuse an epoch below one that they have seen, and the old API may have run plans since the export.
/// The gap also shuts the old API out of each host that the new one has reached.
const EPOCH_GAP: u32 = 10_000;

/// What the API has under an object's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Found {
    Nothing,
    /// This very object, which an interrupted import left without its status.
    Unfinished,
    Same,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ImportOutcome {
    /// The name is taken, and a cluster or a host would be wrong with what is there.
    Conflict,
    CreateAndWipe,
    Create,
    Finish,
    LeftAlone,
    Present,
}

impl ImportOutcome {
    pub fn writes(self) -> bool {
        matches!(self, Self::Create | Self::CreateAndWipe | Self::Finish)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Conflict => "CONFLICT: another of this name exists",
            Self::CreateAndWipe => {
                "create; DESTROYS DATA: Metal3 will reboot it and clear its partition tables"
            }
            Self::Create => "create",
            Self::Finish => "bring up to date",
            Self::LeftAlone => "left alone: another of this name exists",
            Self::Present => "there already",
        }
    }
}

/// `essential` says that other objects of the export rest on this one.
pub fn decide(found: Found, essential: bool) -> ImportOutcome {
    match found {
        Found::Nothing => ImportOutcome::Create,
        Found::Unfinished => ImportOutcome::Finish,
        Found::Same => ImportOutcome::Present,
        Found::Other if essential => ImportOutcome::Conflict,
        Found::Other => ImportOutcome::LeftAlone,
    }
}

/// The epoch to continue from, unless the API's own will do.
pub fn epoch(exported: Epoch, stored: Option<Epoch>) -> Option<Epoch> {
    // A Lease counts in 31 bits.
    let next = Epoch(exported.0.saturating_add(EPOCH_GAP).min(u32::MAX >> 1));
    stored.is_none_or(|stored| stored < next).then_some(next)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_is_raised_once_and_never_lowered() {
        for (stored, expected) in
            [(None, Some(10_007)), (Some(3), Some(10_007)), (Some(10_007), None), (Some(20_000), None)]
        {
            assert_eq!(epoch(Epoch(7), stored.map(Epoch)), expected.map(Epoch), "{stored:?}");
        }
    }
}
