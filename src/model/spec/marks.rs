//! The labels and taints that a spec gives Nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a Node, the labels and taints that Quorate has set there. It removes no others.
pub const MARKS_ANNOTATION: &str = "quorate.dev/marks";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// Such as `gpu` or `example.org/gpu`.
    pub key: String,
    /// What a toleration with the operator `Equal` must have. Default: none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// `NoExecute` also evicts the running pods that do not tolerate the taint.
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Taint {
    /// A Node has only one taint for each key and effect.
    pub fn clashes_with(&self, other: &Self) -> bool {
        (&self.key, self.effect) == (&other.key, other.effect)
    }
}

/// As kubectl writes it.
impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{:?}", self.key, self.value, self.effect)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub taints: BTreeSet<Taint>,
}

/// What one Node gains and loses.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MarksChange {
    pub sets: Marks,
    pub removes: Marks,
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.taints.is_empty()
    }

    /// Each in words, such as `label tier=web`.
    pub fn each(&self) -> impl Iterator<Item = String> {
        let labels = self.labels.iter().map(|(key, value)| format!("label {key}={value}"));
        labels.chain(self.taints.iter().map(|taint| format!("taint {taint}")))
    }
}

/// What a Node has, and which of that Quorate has set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeMarks {
    pub present: Marks,
    pub owned: Marks,
    /// Whether Quorate has marked this Node. One that has registered again does not know what it owns.
    pub has_record: bool,
}

impl NodeMarks {
    /// Counts these as Quorate's, if the Node has them and no record.
    pub fn owning<'a>(mut self, taints: impl IntoIterator<Item = &'a Taint>) -> Self {
        let found =
            taints.into_iter().filter(|taint| !self.has_record && self.present.taints.contains(taint));
        self.owned.taints.extend(found.cloned());
        self
    }

    /// `None` if the Node is as `wanted`. What someone has changed since Quorate set it is theirs, unless it is wanted.
    pub fn change_to(&self, wanted: &Marks) -> Option<MarksChange> {
        let Self { present, owned, .. } = self;
        let (mut sets, mut removes) = (wanted.clone(), owned.clone());
        let has = |key: &String, value: &String| present.labels.get(key) == Some(value);
        sets.labels.retain(|key, value| !has(key, value));
        sets.taints.retain(|taint| !present.taints.contains(taint));
        removes.labels.retain(|key, value| has(key, value) && !wanted.labels.contains_key(key));
        removes.taints.retain(|taint| present.taints.contains(taint) && !wanted.taints.contains(taint));
        (!sets.is_empty() || owned != wanted).then_some(MarksChange { sets, removes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(labels: &[(&str, &str)], taints: &[(&str, &str)]) -> Marks {
        let taint = |&(key, value): &(&str, &str)| Taint {
            key: key.into(),
            value: value.into(),
            effect: Effect::NoSchedule,
        };
        Marks {
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            taints: taints.iter().map(taint).collect(),
        }
    }

    #[test]
    fn only_what_quorate_set_and_nobody_changed_is_removed() {
        let node = NodeMarks {
            present: marks(
                &[("ours", "1"), ("edited", "2"), ("theirs", "1")],
                &[("ours", ""), ("theirs", "")],
            ),
            owned: marks(&[("ours", "1"), ("edited", "1")], &[("ours", ""), ("gone", "")]),
            has_record: true,
        };
        let wanted = marks(&[("new", "1")], &[]);
        let removes = marks(&[("ours", "1")], &[("ours", "")]);
        assert_eq!(node.change_to(&wanted), Some(MarksChange { sets: wanted, removes }));

        let sets = marks(&[("edited", "1")], &[("gone", "")]);
        assert_eq!(node.change_to(&node.owned), Some(MarksChange { sets, removes: Marks::default() }));
        let settled = NodeMarks { owned: marks(&[("ours", "1")], &[]), ..node };
        assert_eq!(settled.change_to(&settled.owned), None);

        let (theirs, nothing) = (marks(&[], &[("theirs", "")]), Marks::default());
        let registered_again = NodeMarks { present: settled.present.clone(), ..NodeMarks::default() };
        assert_eq!(registered_again.owning(&theirs.taints).change_to(&nothing).unwrap().removes, theirs);
        assert!(settled.owning(&theirs.taints).change_to(&nothing).unwrap().removes.taints.is_empty());
    }
}
