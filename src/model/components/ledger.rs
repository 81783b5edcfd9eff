//! What has been applied to a target. It is kept in the target, so that a restore takes it back with the objects.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::part::ObjectId;
use super::release::{ReleaseId, ReleaseRecord};
use crate::model::ids::Digest;

/// On an object that Quorate created: whose it is. Only such an object is ever deleted.
pub const MADE_BY: &str = "quorate.dev/made-by";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// Keeps the checksums on pods from telling anything about the Secrets that they mount.
    pub salt: String,
    pub parts: BTreeMap<String, PartRecord>,
    #[serde(with = "pairs")]
    pub objects: BTreeMap<ObjectId, Made>,
    #[serde(with = "pairs", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub releases: BTreeMap<ReleaseId, ReleaseRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartRecord {
    pub after: Vec<String>,
    /// Whether all that was applied has been seen working since.
    pub ready: bool,
    /// Whether it ever was, and so may hold data.
    pub has_worked: bool,
}

/// It is written before the object is, so that no crash leaves an object unrecorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Made {
    pub part: String,
    pub applied: Option<Applied>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub sent: Digest,
    /// A checksum of each way in which the server's copy differed at once, by a default or a spelling. Those are no drift.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub respelt: Vec<String>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.releases.is_empty()
    }

    pub fn is_ready(&self, part: &str) -> bool {
        self.parts.get(part).is_some_and(|record| record.ready)
    }

    pub fn has_worked(&self, part: &str) -> bool {
        self.parts.get(part).is_some_and(|record| record.has_worked)
    }

    /// An object that moves to another part is applied again, so that it goes and stays with that one.
    pub fn applied(&self, id: &ObjectId, part: &str) -> Option<&Applied> {
        self.objects.get(id).filter(|made| made.part == part)?.applied.as_ref()
    }
}

mod pairs {
    use serde::{Deserializer, Serializer};

    use super::{BTreeMap, Deserialize, Serialize};

    pub fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<K, V>, D::Error> {
        Vec::<(K, V)>::deserialize(from).map(BTreeMap::from_iter)
    }
}
